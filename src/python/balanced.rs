//! The calls behind `BalancedKMeans`.

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{NumPy, as_labels};
use super::callbacks::PyCallbacks;
use super::codebook::PyCodebook;
use super::data::{Data, with_callbacks, with_source};
use super::options::Options;
use super::report::Report;
use crate::balanced::{ModelPrices, SizeLimit, SizeOptions, assign_balanced, fit_balanced, predict_balanced};
use crate::base::collect;

/// From `(size_min, size_max, balance)`. A limit is `None`, a float or an array of floats.
impl FromPyObject<'_, '_> for SizeOptions {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let limit = |index: usize| -> PyResult<Option<SizeLimit>> {
            let given = object.get_item(index)?;
            Ok(match given.extract::<PyReadonlyArray1<f64>>() {
                Ok(limits) => Some(SizeLimit::EachReal(collect(limits.as_array().iter().copied())?)),
                Err(_) => given.extract::<Option<f64>>()?.map(SizeLimit::AllReal),
            })
        };
        Ok(Self { balance: object.get_item(2)?.extract()?, min: limit(0)?, max: limit(1)? })
    }
}

#[pyfunction]
pub(super) fn check_sizes(sizes: SizeOptions, n_samples: usize, n_clusters: usize) -> PyResult<()> {
    Ok(sizes.check(n_samples, n_clusters)?)
}

#[pyfunction]
pub(super) fn balanced_fit<'py>(
    data: &Bound<'py, Data>,
    options: Options,
    sizes: SizeOptions,
    callbacks: PyCallbacks,
    mut labels: PyReadwriteArray1<'py, i32>,
) -> PyResult<Bound<'py, PyDict>> {
    let labels = as_labels(&mut labels)?;
    let (report, prices) = with_callbacks(data, options.assign, callbacks, |source, starts, callbacks| {
        let (outcome, prices) = fit_balanced(source, &options.fit, &sizes, starts, callbacks, labels)?;
        Ok((Report::new(outcome, source.stats, &source.options, source.exec)?, prices))
    })?;
    let report = report.into_pyobject(data.py())?;
    report.set_item("prices", NumPy(prices.prices))?;
    report.set_item("mean_weight", prices.mean_weight)?;
    Ok(report)
}

#[pyfunction]
pub(super) fn balanced_labels(
    data: &Bound<Data>,
    codebook: &PyCodebook,
    sizes: SizeOptions,
    mut labels: PyReadwriteArray1<i32>,
) -> PyResult<()> {
    let labels = as_labels(&mut labels)?;
    with_source(data, |source| assign_balanced(source, &codebook.0.centers, &sizes, labels))
}

#[pyfunction]
pub(super) fn labels_by_prices(
    data: &Bound<Data>,
    codebook: &PyCodebook,
    prices: PyReadonlyArray1<f64>,
    mean_weight: Option<f64>,
    mut labels: PyReadwriteArray1<i32>,
) -> PyResult<()> {
    let labels = as_labels(&mut labels)?;
    let prices = ModelPrices { prices: collect(prices.as_array().iter().copied())?, mean_weight };
    with_source(data, |source| predict_balanced(source, &codebook.0.centers, &prices, labels))
}
