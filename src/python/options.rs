//! Options, from the named tuples of the Python package.

use std::str::FromStr;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::assign::algorithm::AssignOptions;
use crate::driver::minibatch::MiniBatchOptions;
use crate::driver::refine::RefineOptions;
use crate::driver::restarts::FitOptions;
use crate::metric::Metric;

pub(super) fn parse<T: FromStr>(name: &str) -> PyResult<T> {
    name.parse().map_err(|_| PyValueError::new_err(format!("Unknown option {name:?}.")))
}

fn named<T: FromStr>(name: &Bound<PyAny>) -> PyResult<T> {
    parse(&name.extract::<String>()?)
}

/// The checked options of `KMeans`.
#[derive(Clone, Copy)]
pub(super) struct Options {
    pub fit: FitOptions,
    pub assign: AssignOptions,
    pub metric: Metric,
}

impl FromPyObject<'_, '_> for Options {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let refine = RefineOptions {
            center: named(&object.getattr("center")?)?,
            max_iter: object.getattr("max_iter")?.extract()?,
            tol: object.getattr("tol")?.extract()?,
            tol_is_absolute: false,
        };
        let fit = FitOptions {
            n_clusters: object.getattr("n_clusters")?.extract()?,
            n_init: object.getattr("n_init")?.extract()?,
            refine,
            max_samples: object.getattr("max_samples")?.extract()?,
            local_search: object.getattr("local_search")?.extract()?,
        };
        let assign = AssignOptions {
            algorithm: named(&object.getattr("algorithm")?)?,
            interval_width: object.getattr("interval_width")?.extract()?,
            max_memory: object.getattr("max_memory")?.extract()?,
            room: None,
        };
        let metric = named(&object.getattr("metric")?)?;
        fit.check(metric)?;
        assign.check()?;
        Ok(Self { fit, assign, metric })
    }
}

impl FromPyObject<'_, '_> for MiniBatchOptions {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let options = Self {
            n_clusters: object.getattr("n_clusters")?.extract()?,
            n_init: object.getattr("n_init")?.extract()?,
            max_iter: object.getattr("max_iter")?.extract()?,
            batch_size: object.getattr("batch_size")?.extract()?,
            tol: object.getattr("tol")?.extract()?,
            max_no_improvement: object.getattr("max_no_improvement")?.extract()?,
            init_size: object.getattr("init_size")?.extract()?,
            reassignment_ratio: object.getattr("reassignment_ratio")?.extract()?,
        };
        options.check()?;
        Ok(options)
    }
}
