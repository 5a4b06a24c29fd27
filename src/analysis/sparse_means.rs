//! The means of groups of rows that are mostly zero, by their non-zeros.
//!
//! A dense table of such means can be thousands of times as large as the rows, as for hashed text.

use crate::base::{Entry, Result, collect, ensure_len, filled, push};
use crate::data::Rows;
use crate::exact::is_mostly_zero;
use crate::exec::Executor;
use crate::kernel::accurate;
use crate::update::Members;

/// Whether the average row [is mostly zero](is_mostly_zero), however the rows are stored.
pub(crate) fn are_mostly_zero(rows: &Rows, exec: &Executor) -> Result<bool> {
    have_few_non_zeros(rows, |non_zeros| is_mostly_zero(non_zeros, rows.n_features()), exec)
}

/// Whether `is_few` holds for the mean number of non-zeros in a row. If it fails for a number, it must fail
/// for all larger.
pub(crate) fn have_few_non_zeros(
    rows: &Rows,
    is_few: impl Fn(usize) -> bool,
    exec: &Executor,
) -> Result<bool> {
    let (mut non_zeros, mut poller) = (0, exec.poller());
    for row in (0..rows.len()).map(|row| rows.matrix_row(row)) {
        if !is_few(non_zeros / rows.len()) {
            return Ok(false);
        }
        poller.tick(8 + rows.matrix.stored_in(row))?;
        rows.matrix.for_each_stored(row, |_, value| non_zeros += usize::from(value != 0.0));
    }
    Ok(is_few(non_zeros / rows.len()))
}

/// The unweighted mean of a group's rows of positive weight.
#[derive(Clone, Default)]
pub(crate) struct SparseMean {
    /// In column order.
    pub entries: Vec<Entry>,
    pub size: f64,
    /// The sum of the rows' squared distances to the mean.
    pub sum_of_squares: f64,
}

/// The running moments of one column's non-zeros, by Welford's method. If all are equal, their mean is exact.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

pub(crate) fn sparse_means(
    rows: &Rows,
    labels: &[u32],
    n_groups: usize,
    exec: &Executor,
) -> Result<Vec<SparseMean>> {
    let members = Members::new(rows, labels, n_groups, exec)?;
    let mut means = filled(n_groups, SparseMean::default())?;
    let new_state = <(Vec<Moments>, Vec<Entry>)>::default;
    exec.par_fold(
        rows.read_work(),
        means.iter_mut().enumerate(),
        new_state,
        |(moments, entries), (group, found)| {
            let (moments, mut used) = (ensure_len(moments, rows.n_features())?, Vec::new());
            exec.try_for_each(rows.matrix.stored() / rows.len() * 8 + 8, members.of(group), |&row| {
                rows.push_entries(row as usize, entries)?;
                for Entry { column, value } in entries.drain(..) {
                    let Moments { count, mean, squares } = &mut moments[column as usize];
                    if *count == 0.0 {
                        push(&mut used, column)?;
                    }
                    let gap = value - *mean;
                    *count += 1.0;
                    *mean += gap / *count;
                    *squares += gap * (value - *mean);
                }
                Ok(())
            })?;
            used.sort_unstable();
            let size = members.of(group).len() as f64;
            // This merges in the column's zeros, as a second group of values whose mean and variance are
            // zero.
            let sum_of_squares = accurate::sum(used.iter().map(|&column| {
                let Moments { count, mean, squares } = moments[column as usize];
                squares + mean * ((size - count) / size) * count * mean
            }));
            let entries = collect(used.iter().map(|&column| {
                let Moments { count, mean, .. } = std::mem::take(&mut moments[column as usize]);
                Entry { column, value: mean * (count / size) }
            }))?;
            *found = SparseMean { entries, size, sum_of_squares };
            Ok(())
        },
    )?;
    Ok(means)
}
