//! What is computed from rows and any labels for them.

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::arrays::CenterArray;
use super::codebook::PyCodebook;
use super::data::Data;
use crate::assign::algorithm::AssignOptions;
use crate::base::alloc::zeros;
use crate::base::error::Result;
use crate::driver::groups::{Groups, Scores};
use crate::driver::silhouette;
use crate::source::local::LocalSource;

/// Runs `work` on a copy of the labels, which are used as indices and so must not change meanwhile.
fn with_labels<T: Send>(
    data: &Data,
    labels: PyReadonlyArray1<i32>,
    work: impl FnOnce(&LocalSource, &[u32]) -> Result<T> + Send,
) -> PyResult<T> {
    let given = labels.as_array();
    data.with_source(labels.py(), AssignOptions::default(), |source, _| {
        let mut copy = zeros(given.len())?;
        source.exec.par_fill(&mut copy, |row| given[row] as u32)?;
        work(source, &copy)
    })
}

#[pyfunction]
pub(super) fn within_sum_of_squares(
    data: &Data,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
) -> PyResult<f64> {
    with_labels(data, labels, |source, labels| {
        Groups::new(source.rows, source.stats, labels, n_groups, source.exec)?.within_sum_of_squares()
    })
}

#[pyfunction]
pub(super) fn group_means(
    data: &Data,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
) -> PyResult<CenterArray> {
    with_labels(data, labels, |source, labels| {
        let groups = Groups::new(source.rows, source.stats, labels, n_groups, source.exec)?;
        CenterArray::new(&groups.means, false, source.exec)
    })
}

#[pyfunction]
pub(super) fn group_scores(
    data: &Data,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
) -> PyResult<(f64, f64)> {
    let Scores { calinski_harabasz, davies_bouldin } = with_labels(data, labels, |source, labels| {
        Groups::new(source.rows, source.stats, labels, n_groups, source.exec)?.scores()
    })?;
    Ok((calinski_harabasz, davies_bouldin))
}

#[pyfunction]
pub(super) fn silhouettes(
    data: &Data,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
    mut values: PyReadwriteArray1<f64>,
) -> PyResult<()> {
    let values = values.as_slice_mut()?;
    with_labels(data, labels, |source, labels| silhouette::silhouettes(source, labels, n_groups, values))
}

#[pyfunction]
pub(super) fn distances_to_own(
    data: &Data,
    codebook: &PyCodebook,
    labels: PyReadonlyArray1<i32>,
    mut distances: PyReadwriteArray1<f64>,
) -> PyResult<()> {
    let distances = distances.as_slice_mut()?;
    with_labels(data, labels, |source, labels| codebook.0.distances_to(source, labels, distances))
}
