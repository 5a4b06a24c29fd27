//! The private extension module `briskmeans._native`. Each function borrows its arrays, releases the GIL,
//! calls the crate, and turns errors into exceptions.
//!
//! `python/briskmeans/_native.pyi` describes it.

mod arrays;
mod balanced;
mod bisecting;
mod call;
mod callbacks;
mod codebook;
mod data;
mod groups;
mod many;
mod mapping;
mod minibatch;
mod model_file;
mod numpy_random;
mod options;
mod product;
mod remote;
mod report;
mod streamed;
mod table;
mod worker;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    use super::arrays::{CenterArray, FloatMatrix};
    use super::call::on_this_thread;
    use super::options::Options;
    #[pymodule_export]
    use super::{
        arrays::{copy_in_c_order, is_canonical_csr},
        balanced::{balanced_fit, balanced_labels, check_sizes, labels_by_prices},
        bisecting::{Tree, bisecting_fit},
        codebook::PyCodebook,
        data::Data,
        groups::{
            distances_to_own, group_means, group_scores, matching_scores, silhouettes, within_sum_of_squares,
        },
        many::fit_many,
        mapping::{PyMapping, available_memory},
        minibatch::{minibatch_fit, minibatch_step},
        model_file::{load_model, save_model},
        product::{PySubspaces, check_subspaces, train_subspaces},
        remote::{fit_remote, merge_replies, merge_stats},
        streamed::{fit_streamed, streamed_inertia},
        table::{PyTableCenters, PyTableRows},
        worker::{PyWorker, sampled_rows, shard_stats},
    };
    use crate::data::centers::Centers;
    use crate::exec::config::RuntimeConfig;
    use crate::metric::Metric;
    use crate::search::codec::Encoding;

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MODEL_FORMAT: u32 = crate::api::model_file::FORMAT;

    #[pymodule_export]
    const MIN_BUDGET: usize = crate::search::budget::MIN_BUDGET;

    #[pyfunction]
    fn encoded_share(budget: usize) -> usize {
        crate::search::budget::encoded_share(budget)
    }

    #[pyfunction]
    fn simd_level() -> PyResult<&'static str> {
        Ok(RuntimeConfig::from_environment(Encoding::names())?.cpu.name())
    }

    #[pyfunction]
    fn simd_levels() -> Vec<&'static str> {
        crate::kernel::Cpu::available().map(|cpu| cpu.name()).collect()
    }

    #[pyfunction]
    fn check_limits(n_samples: usize, n_features: usize) -> PyResult<()> {
        Ok(crate::base::limits::check_limits(n_samples, n_features)?)
    }

    #[pyfunction]
    fn check_enough_rows(n_samples: usize, n_clusters: usize) -> PyResult<()> {
        Ok(crate::base::limits::check_enough_rows(n_samples, n_clusters)?)
    }

    /// Extracting the argument checks it.
    #[pyfunction]
    fn check_options(_options: Options) {}

    #[pyfunction]
    fn default_threads() -> usize {
        crate::exec::pool::default_threads()
    }

    /// In seconds.
    #[pyfunction]
    fn simulated_savings() -> f64 {
        crate::exec::simulation::simulated_savings().as_secs_f64()
    }

    #[pyfunction]
    fn normalized_centers(py: Python, centers: FloatMatrix, metric: Metric) -> PyResult<CenterArray> {
        let (float32, centers) = (centers.matrix().is_float32(), centers.matrix());
        on_this_thread(py, |exec| {
            let centers = Centers::from_matrix(centers, exec)?.into_codebook(metric, float32, exec)?;
            CenterArray::new(&centers, float32, exec)
        })
    }
}
