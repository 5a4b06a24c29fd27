//! The private extension module `briskmeans._native`: borrow arrays, release the GIL, call, map errors.
//!
//! `python/briskmeans/_native.pyi` describes it.

mod arrays;
mod call;
mod data;
mod host;
mod remote;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::arrays::is_canonical_csr;
    use super::arrays::{CenterArray, FloatMatrix};
    use super::call::alone;
    #[pymodule_export]
    use super::data::Data;
    use super::host::parse;
    #[pymodule_export]
    use super::remote::{fit_remote, merge_replies, merge_surveys};
    use crate::centers::Centers;
    use crate::engine::Engine;

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn simd_level() -> PyResult<&'static str> {
        Ok(Engine::from_environment()?.cpu.name())
    }

    #[pyfunction]
    fn check_limits(n_samples: usize, n_features: usize) -> PyResult<()> {
        Ok(crate::data::check_limits(n_samples, n_features)?)
    }

    #[pyfunction]
    fn default_threads() -> usize {
        crate::pool::default_threads()
    }

    #[pyfunction]
    fn codebook(py: Python, centers: FloatMatrix, metric: &str) -> PyResult<CenterArray> {
        let (single, centers, metric) = (centers.is_single(), centers.matrix(), parse(metric)?);
        alone(py, |team| {
            CenterArray::new(
                &Centers::from_matrix(centers, team)?.into_codebook(metric, single, team)?,
                single,
                team,
            )
        })
    }
}
