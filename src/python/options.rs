//! Reads the named tuples of options that the Python package passes, and checks them.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::assign::{Algorithm, AssignOptions};
use crate::balanced::Balance;
use crate::driver::{BisectingStrategy, FitOptions, RefineOptions};
use crate::metric::Metric;
use crate::seed::Init;
use crate::source::Location;
use crate::update::Center;

/// Python gives each of these enums as the name of a variant.
macro_rules! extract_by_name {
    ($($choice:ty),+) => {$(
        impl FromPyObject<'_, '_> for $choice {
            type Error = PyErr;

            fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
                let name: &str = object.extract()?;
                name.parse().map_err(|_| PyValueError::new_err(format!("Unknown option {name:?}.")))
            }
        }
    )+};
}

extract_by_name!(Algorithm, Balance, BisectingStrategy, Center, Init, Location, Metric);

/// The Python package's `Options`, which is flat, sorted into the crate's three groups.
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
            center: object.getattr("center")?.extract()?,
            max_iter: object.getattr("max_iter")?.extract()?,
            tol: object.getattr("tol")?.extract()?,
            tol_is_absolute: false,
            n_fixed: object.getattr("n_fixed")?.extract()?,
        };
        let fit = FitOptions {
            n_clusters: object.getattr("n_clusters")?.extract()?,
            n_init: object.getattr("n_init")?.extract()?,
            refine,
            max_samples: object.getattr("max_samples")?.extract()?,
            local_search: object.getattr("local_search")?.extract()?,
        };
        let assign = AssignOptions {
            algorithm: object.getattr("algorithm")?.extract()?,
            interval_width: object.getattr("interval_width")?.extract()?,
            max_memory: object.getattr("max_memory")?.extract()?,
            worker_limit: None,
        };
        let metric = object.getattr("metric")?.extract()?;
        fit.check(metric)?;
        assign.check()?;
        Ok(Self { fit, assign, metric })
    }
}
