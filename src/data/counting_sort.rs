//! The counting sort by label, for all code that needs the rows of each cluster side by side.
//!
//! It is two functions, because a caller may already know the cluster sizes, or may need them to allocate the
//! output.

use crate::base::{Result, zeros};
use crate::exec::Executor;

/// Counts how often each label occurs.
#[inline]
pub(crate) fn count_labels(
    labels: impl Iterator<Item = u32>,
    n_clusters: usize,
    exec: &Executor,
) -> Result<Vec<usize>> {
    let mut sizes = zeros::<usize>(n_clusters)?;
    exec.for_each(4, labels, |label| sizes[label as usize] += 1)?;
    Ok(sizes)
}

/// Writes the values of the `(label, value)` pairs to `sorted`, in order of label. The sort is stable.
///
/// `sizes` must count the pairs of each label. Returns the position in `sorted` at which each label's values
/// end.
#[inline]
pub(crate) fn sort_by_label<T>(
    pairs: impl Iterator<Item = (u32, T)>,
    sizes: Vec<usize>,
    sorted: &mut [T],
    exec: &Executor,
) -> Result<Vec<usize>> {
    let mut next = sizes;
    next.iter_mut().fold(0, |start, size| start + std::mem::replace(size, start));
    exec.for_each(8, pairs, |(label, value)| {
        let position = &mut next[label as usize];
        sorted[*position] = value;
        *position += 1;
    })?;
    Ok(next)
}
