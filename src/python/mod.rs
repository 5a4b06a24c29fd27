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
    use super::arrays::{FloatMatrix, to_python};
    #[pymodule_export]
    use super::data::Data;
    use super::host::parse;
    #[pymodule_export]
    use super::remote::{fit_remote, merge_replies, merge_surveys};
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
    fn codebook<'py>(
        py: Python<'py>,
        centers: FloatMatrix<'py>,
        metric: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        let single = centers.is_single();
        to_python(
            py,
            &centers.to_centers()?.into_codebook(Engine::from_environment()?.cpu, parse(metric)?, single)?,
            single,
        )
    }
}
