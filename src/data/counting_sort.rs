//! The counting sort by label, for all code that needs the rows of each cluster side by side.

use crate::base::{Result, collect, filled, reserve, zeros};
use crate::exec::{Executor, blocks};

/// Counts how often each label occurs.
#[inline]
fn count_labels(labels: impl Iterator<Item = u32>, n_clusters: usize, exec: &Executor) -> Result<Vec<usize>> {
    let mut sizes = zeros::<usize>(n_clusters)?;
    exec.for_each(4, labels, |label| sizes[label as usize] += 1)?;
    Ok(sizes)
}

/// Writes the values to the start of `sorted`, in order of label and then of index. `pair` gives the label
/// and the value for each index that has one. Returns the position at which each label's values end.
///
/// Each task counts the labels of a block of indices, and later writes their values to its part of each
/// label.
pub(crate) fn sort_by_label<T: Send>(
    pair: impl Fn(usize) -> Option<(u32, T)> + Sync,
    n_clusters: usize,
    sorted: &mut [T],
    exec: &Executor,
) -> Result<Vec<usize>> {
    let (len, work) = (sorted.len(), 8 * sorted.len());
    // A block's counts and parts take 24 bytes for each cluster, which is less than a byte for each index.
    let size = exec.task_size(len, work, len).max(32 * n_clusters);
    let mut sizes = filled(len.div_ceil(size), Vec::new())?;
    exec.par_for_each(work, blocks(0..len, size).zip(&mut sizes), |(block, sizes)| {
        *sizes = count_labels(block.filter_map(&pair).map(|(label, _)| label), n_clusters, exec)?;
        Ok(())
    })?;
    let mut ends = zeros(n_clusters)?;
    let mut parts = collect(sizes.iter().map(|_| Vec::new()))?;
    parts.iter_mut().try_for_each(|parts| reserve(parts, n_clusters))?;
    let mut rest = sorted;
    exec.for_each(8 * sizes.len(), ends.iter_mut().enumerate(), |(label, end)| {
        for (parts, sizes) in parts.iter_mut().zip(&sizes) {
            parts.push(rest.split_off_mut(..sizes[label]).expect("the sizes add up").iter_mut());
        }
        *end = len - rest.len();
    })?;
    exec.par_for_each(work, blocks(0..len, size).zip(parts), |(block, mut parts)| {
        exec.for_each(8, block.filter_map(&pair), |(label, value)| {
            _ = parts[label as usize].next().map(|place| *place = value)
        })
    })?;
    Ok(ends)
}

/// Each label's values, from the results of [`sort_by_label`].
pub(crate) fn split_by_label<'a, T>(
    mut sorted: &'a mut [T],
    ends: &[usize],
) -> impl ExactSizeIterator<Item = &'a mut [T]> {
    let mut start = 0;
    ends.iter().map(move |&end| {
        sorted.split_off_mut(..end - std::mem::replace(&mut start, end)).expect("the sizes add up")
    })
}
