//! Fits and assignments within limits on the clusters' sizes.

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::as_labels;
use super::callbacks::PyCallbacks;
use super::codebook::PyCodebook;
use super::data::Data;
use super::options::Options;
use super::report::Report;
use crate::assign::algorithm::{Algorithm, AssignOptions};
use crate::balanced::fit::{assign_balanced, fit_balanced, predict_balanced};
use crate::balanced::limits::{SizeLimit, SizeOptions};
use crate::balanced::predict::ModelPrices;
use crate::base::alloc::collect;

/// From a pair, each of which is `None`, a count or an array of counts.
impl FromPyObject<'_, '_> for SizeOptions {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let limit = |index: usize| -> PyResult<Option<SizeLimit>> {
            let given = object.get_item(index)?;
            Ok(match given.extract::<PyReadonlyArray1<usize>>() {
                Ok(counts) => Some(SizeLimit::Each(collect(counts.as_array().iter().copied())?)),
                Err(_) => given.extract::<Option<usize>>()?.map(SizeLimit::All),
            })
        };
        Ok(Self { min: limit(0)?, max: limit(1)? })
    }
}

#[pyfunction]
pub(super) fn check_sizes(sizes: SizeOptions, n_samples: usize, n_clusters: usize) -> PyResult<()> {
    Ok(sizes.ranges(n_samples, n_clusters).map(drop)?)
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
    let (report, prices) = data.get().with_source(data.py(), options.assign, |source, reentry| {
        let exec = source.exec;
        let mut callbacks = callbacks.bind(reentry);
        let (outcome, prices) =
            fit_balanced(source, &options.fit, &sizes, &mut callbacks.starts(exec), &mut callbacks, labels)?;
        Ok((Report::new(outcome.refined, Algorithm::Lloyd, &options.assign, source.stats, exec)?, prices))
    })?;
    let report = report.into_dict(data.py())?;
    report.set_item("prices", PyArray1::from_vec(data.py(), prices.prices))?;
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
    data.get().with_source(data.py(), AssignOptions::default(), |source, _| {
        assign_balanced(source, &codebook.0.centers, &sizes, labels)
    })
}

#[pyfunction]
pub(super) fn labels_by_prices(
    data: &Bound<Data>,
    codebook: &PyCodebook,
    prices: PyReadonlyArray1<f64>,
    mean_weight: f64,
    mut labels: PyReadwriteArray1<i32>,
) -> PyResult<()> {
    let labels = as_labels(&mut labels)?;
    let prices = ModelPrices { prices: collect(prices.as_array().iter().copied())?, mean_weight };
    data.get().with_source(data.py(), AssignOptions::default(), |source, _| {
        predict_balanced(source, &codebook.0.centers, &prices, labels)
    })
}
