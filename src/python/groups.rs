//! The calls behind the metrics and summaries, which take rows with labels from any clustering.

use ndarray::ArrayView1;
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::arrays::CenterArray;
use super::call::on_this_thread;
use super::codebook::PyCodebook;
use super::data::{Data, with_source};
use crate::analysis::{
    Classification, Groups, MatchScores, check_groups, check_labels, groups, match_scores, silhouette,
};
use crate::base::{Result, zeros};
use crate::exec::Executor;
use crate::source::LocalSource;

/// Labels are used as indices, so they are copied before they are checked: another thread could change the
/// original.
pub(super) fn copy_labels(given: ArrayView1<i32>, exec: &Executor) -> Result<Vec<u32>> {
    let mut copy = zeros(given.len())?;
    exec.par_fill(&mut copy, |row| given[row] as u32)?;
    Ok(copy)
}

/// Runs `work` on a checked copy of the labels.
fn with_groups<T: Send>(
    data: &Bound<Data>,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
    work: impl FnOnce(&LocalSource, &[u32]) -> Result<T> + Send,
) -> PyResult<T> {
    let given = labels.as_array();
    with_source(data, |source| {
        let labels = copy_labels(given, source.exec)?;
        check_groups(source, &labels, n_groups)?;
        work(source, &labels)
    })
}

/// The accuracy and the F1 score. Each argument pairs an array of labels with the number of distinct labels.
#[pyfunction]
pub(super) fn matching_scores(
    py: Python,
    classes: (PyReadonlyArray1<i32>, usize),
    clusters: (PyReadonlyArray1<i32>, usize),
) -> PyResult<(f64, f64)> {
    let [classes, clusters] = [&classes, &clusters].map(|(labels, count)| (labels.as_array(), *count));
    on_this_thread(py, |exec| {
        let copies = [copy_labels(classes.0, exec)?, copy_labels(clusters.0, exec)?];
        let both @ [classes, clusters] = [(&copies[0], classes.1), (&copies[1], clusters.1)]
            .map(|(labels, count)| Classification { labels, count });
        both.iter().try_for_each(|groups| check_labels(groups.labels, copies[0].len(), groups.count))?;
        match_scores(classes, clusters, exec).map(|MatchScores { accuracy, f1 }| (accuracy, f1))
    })
}

#[pyfunction]
pub(super) fn within_sum_of_squares(
    data: &Bound<Data>,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
) -> PyResult<f64> {
    with_groups(data, labels, n_groups, |source, labels| {
        groups::within_sum_of_squares(source, labels, n_groups)
    })
}

#[pyfunction]
pub(super) fn group_means(
    data: &Bound<Data>,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
) -> PyResult<CenterArray> {
    with_groups(data, labels, n_groups, |source, labels| {
        let groups = Groups::new(source.rows, source.stats, labels, n_groups, source.exec)?;
        CenterArray::new(&groups.means, false, source.exec)
    })
}

#[pyfunction]
pub(super) fn group_scores(
    data: &Bound<Data>,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
) -> PyResult<(f64, f64)> {
    with_groups(data, labels, n_groups, |source, labels| {
        let scores = Groups::new(source.rows, source.stats, labels, n_groups, source.exec)?.scores()?;
        Ok((scores.calinski_harabasz, scores.davies_bouldin))
    })
}

#[pyfunction]
pub(super) fn silhouettes(
    data: &Bound<Data>,
    labels: PyReadonlyArray1<i32>,
    n_groups: usize,
    mut values: PyReadwriteArray1<f64>,
) -> PyResult<()> {
    let values = values.as_slice_mut()?;
    with_groups(data, labels, n_groups, |source, labels| {
        silhouette::silhouettes(source, labels, n_groups, values)
    })
}

#[pyfunction]
pub(super) fn distances_to_own(
    data: &Bound<Data>,
    codebook: &PyCodebook,
    labels: PyReadonlyArray1<i32>,
    mut distances: PyReadwriteArray1<f64>,
) -> PyResult<()> {
    let distances = distances.as_slice_mut()?;
    let given = labels.as_array();
    with_source(data, |source| {
        let labels = copy_labels(given, source.exec)?;
        check_labels(&labels, source.rows.len(), codebook.0.centers.len())?;
        codebook.0.distances_to(source, &labels, distances)
    })
}
