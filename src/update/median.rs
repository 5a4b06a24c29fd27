//! The centres of k-medians: the weighted median of each column, and the midpoint where it is not unique.
//!
//! A median cannot be updated row by row as a sum can, so a cluster's columns are copied out and selected
//! from each time.

use super::members::Members;
use crate::base::{Buffer, Result, mix};
use crate::data::Rows;
use crate::exec::Executor;

/// Up to this many columns are copied at once, since they share a cache line in each row.
const MAX_COLUMNS: usize = 8;
/// The copied columns may take this many bytes whatever the budget.
const FREE_BYTES: usize = 1 << 20;
/// `select_nth_unstable` cannot be interrupted, so it gets at most this many values.
const MAX_AT_ONCE: usize = 1 << 20;

pub(crate) struct Medians<'a> {
    pub rows: Rows<'a>,
    pub members: Members,
    /// The bytes that all threads together may take for copied columns. One column each is copied even beyond
    /// that.
    pub budget: usize,
}

impl Medians<'_> {
    /// Writes the median of a cluster that is not empty.
    pub fn median(&self, cluster: usize, median: &mut [f64], exec: &Executor) -> Result<()> {
        let members = self.members.of(cluster);
        let with_weight = |value, row| [value, self.rows.weight(row)];
        match self.rows.weights {
            None => self.by_column_blocks(members, median, |value, _| [value], plain_median, exec),
            Some(_) => self.by_column_blocks(members, median, with_weight, weighted_median, exec),
        }
    }

    fn by_column_blocks<T: bytemuck::Pod>(
        &self,
        members: &[u32],
        median: &mut [f64],
        item: impl Fn(f64, usize) -> T,
        median_of: fn(&mut [T], &Executor) -> Result<f64>,
        exec: &Executor,
    ) -> Result<()> {
        let rows = &self.rows;
        let len = members.len();
        let affordable = (self.budget / rows.len()).max(FREE_BYTES / len) / size_of::<T>();
        let width = affordable.clamp(1, MAX_COLUMNS).min(rows.n_features());
        let mut columns = Buffer::<T>::zeroed(len * width)?;
        let mut poller = exec.poller();
        let columns = &mut columns[..];
        for (first, medians) in (0..).step_by(width).zip(median[..rows.n_features()].chunks_mut(width)) {
            for (index, row) in members.iter().map(|&row| row as usize).enumerate() {
                poller.tick(16 * width)?;
                for offset in 0..medians.len() {
                    // Adding zero turns -0 into 0, whose order would otherwise depend on the selection.
                    columns[offset * len + index] =
                        item(rows.matrix.get(rows.matrix_row(row), first + offset) + 0.0, row);
                }
            }
            for (median, column) in medians.iter_mut().zip(columns.chunks_exact_mut(len)) {
                poller.tick(16 * len)?;
                *median = median_of(column, exec)?;
            }
        }
        Ok(())
    }
}

fn plain_median(values: &mut [[f64; 1]], exec: &Executor) -> Result<f64> {
    let middle = values.len() / 2;
    select(values, middle, exec)?;
    if values.len() % 2 == 1 {
        return Ok(values[middle][0]);
    }
    Ok(extreme(&values[..middle], f64::max, exec)?.midpoint(values[middle][0]))
}

/// Each item is a value and its weight.
fn weighted_median(items: &mut [[f64; 2]], exec: &Executor) -> Result<f64> {
    let weigh =
        |items: &[[f64; 2]]| exec.exact_sum(items.iter().map(|item| item[1])).map(|sum| sum.to_integer());
    // Bisect for the first value, in sorted order, at which twice the cumulative weight reaches the total.
    // `missing` is the total minus twice the weight of `items[..low]`.
    let mut missing = weigh(items)?;
    let mut low = 0;
    let mut high = items.len();
    while high - low > 1 {
        let middle = low.midpoint(high);
        select(&mut items[low..high], middle - low, exec)?;
        let lower = weigh(&items[low..middle])? * 2;
        if lower >= missing {
            high = middle;
        } else {
            missing -= lower;
            low = middle;
        }
    }
    if weigh(&items[low..high])? * 2 == missing {
        Ok(items[low][0].midpoint(extreme(&items[high..], f64::min, exec)?))
    } else {
        Ok(items[low][0])
    }
}

/// Reduces the items' values with `pick`, which is `f64::min` or `f64::max`.
fn extreme<const N: usize>(
    items: &[[f64; N]],
    pick: impl Fn(f64, f64) -> f64,
    exec: &Executor,
) -> Result<f64> {
    let mut extreme = items[0][0];
    exec.for_each(2, items, |item| extreme = pick(extreme, item[0]))?;
    Ok(extreme)
}

/// An interruptible quickselect by the items' first values. Afterwards none before `index` is greater than
/// the one at `index`, and none after it is less.
fn select<const N: usize>(mut items: &mut [[f64; N]], mut index: usize, exec: &Executor) -> Result<()> {
    while items.len() > MAX_AT_ONCE {
        let len = items.len() as u64;
        let mut sample: [f64; 31] =
            std::array::from_fn(|draw| items[(mix(len, draw as u64) % len) as usize][0]);
        let pivot = *sample.select_nth_unstable_by(15, f64::total_cmp).1;
        let less = partition(items, |value| value.total_cmp(&pivot).is_lt(), exec)?;
        if index < less {
            items = &mut items[..less];
            continue;
        }
        let n_at_most = less + partition(&mut items[less..], |value| value.total_cmp(&pivot).is_eq(), exec)?;
        if index < n_at_most {
            return Ok(());
        }
        items = &mut items[n_at_most..];
        index -= n_at_most;
    }
    items.select_nth_unstable_by(index, |a, b| a[0].total_cmp(&b[0]));
    Ok(())
}

/// Puts first the items whose values pass a test, and returns their number.
fn partition<const N: usize>(
    items: &mut [[f64; N]],
    goes_first: impl Fn(f64) -> bool,
    exec: &Executor,
) -> Result<usize> {
    let mut count = 0;
    exec.for_each(2, 0..items.len(), |index| {
        let is_first = goes_first(items[index][0]);
        items.swap(count, index);
        count += usize::from(is_first);
    })?;
    Ok(count)
}
