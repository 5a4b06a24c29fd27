//! k-medians: the weighted median of each column, and the midpoint where it is not unique.

use super::members::Members;
use crate::base::alloc::Buffer;
use crate::base::error::Result;
use crate::base::random::mix;
use crate::data::rows::Rows;
use crate::exec::executor::Executor;

/// A band of columns is copied at once, since its values share each row's cache line.
const WIDEST_BAND: usize = 8;
/// The bytes of a band that need no budget.
const FREE_BYTES: usize = 1 << 20;
/// The standard library cannot be interrupted, so it selects among this many values at most.
const MAX_AT_ONCE: usize = 1 << 20;

pub(crate) struct Medians<'a> {
    pub rows: Rows<'a>,
    pub members: Members,
    /// The bytes that the bands of all threads may take, where they are wider than one column.
    pub budget: usize,
}

impl Medians<'_> {
    /// Writes the median of a cluster that is not empty.
    pub fn median(&self, cluster: usize, median: &mut [f64], exec: &Executor) -> Result<()> {
        let members = self.members.of(cluster);
        match self.rows.weights {
            None => self.by_bands(members, median, |value, _| [value], plain_median, exec),
            Some(_) => self.by_bands(
                members,
                median,
                |value, row| [value, self.rows.weight(row)],
                weighted_median,
                exec,
            ),
        }
    }

    fn by_bands<T: bytemuck::Pod>(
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
        let width = affordable.clamp(1, WIDEST_BAND).min(rows.n_features());
        let mut band = Buffer::<T>::zeroed(len * width)?;
        let mut poller = exec.poller();
        let band = &mut band[..];
        for (first, medians) in (0..).step_by(width).zip(median[..rows.n_features()].chunks_mut(width)) {
            for (index, row) in members.iter().map(|&row| row as usize).enumerate() {
                poller.tick(16 * width)?;
                for offset in 0..medians.len() {
                    // Adding zero turns -0 into 0, whose order would otherwise depend on the selection.
                    band[offset * len + index] =
                        item(rows.matrix.get(rows.matrix_row(row), first + offset) + 0.0, row);
                }
            }
            for (median, column) in medians.iter_mut().zip(band.chunks_exact_mut(len)) {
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
    // Narrows to the first value at which twice the weight so far reaches the total.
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

/// The least or the greatest of some items' values, as `pick` is `min` or `max`.
fn extreme<const N: usize>(
    items: &[[f64; N]],
    pick: impl Fn(f64, f64) -> f64,
    exec: &Executor,
) -> Result<f64> {
    let mut extreme = items[0][0];
    exec.for_each(2, items, |item| {
        extreme = pick(extreme, item[0]);
        Ok(())
    })?;
    Ok(extreme)
}

/// Quickselect by the items' first values: afterwards none before `index` is greater, and none after it less.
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
        let up_to = less + partition(&mut items[less..], |value| value.total_cmp(&pivot).is_eq(), exec)?;
        if index < up_to {
            return Ok(());
        }
        items = &mut items[up_to..];
        index -= up_to;
    }
    items.select_nth_unstable_by(index, |a, b| a[0].total_cmp(&b[0]));
    Ok(())
}

/// Puts first the items whose values pass a test, and returns their number.
fn partition<const N: usize>(
    items: &mut [[f64; N]],
    passes: impl Fn(f64) -> bool,
    exec: &Executor,
) -> Result<usize> {
    let mut count = 0;
    exec.for_each(2, 0..items.len(), |index| {
        let passed = passes(items[index][0]);
        items.swap(count, index);
        count += usize::from(passed);
        Ok(())
    })?;
    Ok(count)
}
