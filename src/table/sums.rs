//! Exact sums of a table's rows, and the centres that they give.
//!
//! A missing number adds zero to its column's sum. Each column's divisor is the cluster's weight less the
//! tally of the rows in which that column is missing. There is a tally for each slot, which covers the levels
//! and the missing categorical cells. After those come the numeric columns' tallies, in whole vectors.

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::cells::{CellRows, Cells, Layout};
use crate::base::{Entry, MIN_EXPONENT, Result, collect, ensure_len, magnitude_bits, reserve};
use crate::exec::{Executor, blocks};
use crate::kernel::digits::Transfer;
use crate::kernel::scattered::Point;
use crate::kernel::vectorized;
use crate::update::{ClusterSums, FixedPoint, LabelChanges, SharedSums, UNLABELLED};

/// Any float of at least this magnitude is a multiple of `2^lowest_bit`. Zero and infinity stand for no
/// value.
pub(super) fn lowest_bit(magnitude: f64) -> i32 {
    if magnitude > 0.0 && magnitude.is_finite() {
        (magnitude_bits(magnitude) - f64::MANTISSA_DIGITS as i32).max(MIN_EXPONENT)
    } else {
        f64::MAX_EXP
    }
}

impl Cells {
    /// The format of the sums of these rows.
    pub fn format(&self, layout: &Layout) -> FixedPoint {
        let lowest = self.extents.iter().map(|extent| lowest_bit(extent.smallest)).fold(0, i32::min);
        let magnitude = self.extents.iter().map(|extent| extent.magnitude()).fold(1.0, f64::max);
        FixedPoint::for_values(self.n_rows, layout.n_numbers, lowest, magnitude, self.weight_bits)
            .with_tallies(layout.n_tallies())
    }
}

/// What a row adds to a sum.
#[derive(Clone, Copy)]
pub(super) enum Summand<'a> {
    Row,
    /// `((x - mean) * unit)^2` for each number, and nothing for its levels. It has the means and the units,
    /// in whole vectors.
    Squares(&'a [[[f64; 8]; 2]]),
}

/// One thread's buffers for moving rows between sums.
#[derive(Default)]
pub(super) struct RowMover {
    numbers: Vec<[f64; 8]>,
    /// -1 for each missing number, and else 0.
    missing: Vec<[i64; 8]>,
    entries: Vec<Entry>,
}

impl RowMover {
    /// Must be called before [`move_row`](Self::move_row), which then allocates nothing.
    pub fn reserve(&mut self, cells: &Cells) -> Result<()> {
        ensure_len(&mut self.numbers, cells.extents.len().div_ceil(8))?;
        ensure_len(&mut self.missing, self.numbers.len())?;
        self.entries.clear();
        reserve(&mut self.entries, cells.extents.len())
    }

    #[inline(always)]
    pub fn move_row<S: Simd>(
        &mut self,
        simd: S,
        format: &FixedPoint,
        (cells, row): (CellRows, usize),
        summand: Summand,
        mut transfer: Transfer,
    ) {
        let Self { numbers, missing, entries } = self;
        let (n_numbers, zero) = (cells.n_numbers, f64x8::splat(simd, 0.0));
        let lanes = f64x8::load_array(simd, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
        for (index, ((kept, missing), values)) in
            numbers.iter_mut().zip(&mut *missing).zip(cells.number_vectors(row)).enumerate()
        {
            let mut values = f64x8::load_array_ref(simd, values);
            if let Summand::Squares(standard) = summand {
                let [means, units] = &standard[index];
                values = (values - f64x8::load_array_ref(simd, means)) * f64x8::load_array_ref(simd, units);
                values *= values;
            }
            values = lanes.simd_lt((n_numbers - 8 * index) as f64).select(values, zero);
            let is_observed = values.simd_eq(values);
            is_observed.select(i64x8::splat(simd, 0), i64x8::splat(simd, -1)).store_array(missing);
            is_observed.select(values, zero).store_array(kept);
        }
        let slots = if matches!(summand, Summand::Row) { cells.slots(row) } else { &[] };
        format.move_tallies(simd, slots, missing, &mut transfer);
        if format.has_vector_path() && n_numbers > 0 {
            format.move_point(simd, Point::new(numbers.as_flattened()), transfer);
        } else {
            entries.clear();
            entries.extend(
                (0..n_numbers as u32)
                    .zip(numbers.as_flattened())
                    .map(|(column, &value)| Entry { column, value }),
            );
            format.move_entries(entries, transfer);
        }
    }

    /// Applies a thread's recorded changes of label to the sums.
    pub fn apply(
        &mut self,
        changes: &mut LabelChanges,
        cells: &Cells,
        summand: Summand,
        shared: &SharedSums,
        exec: &Executor,
    ) -> Result<()> {
        self.reserve(cells)?;
        let rows = cells.rows();
        vectorized!(exec.cpu, |simd| changes.apply_with(
            shared,
            |row| cells.weight(row),
            4 * cells.row_work(),
            #[inline(always)]
            |row, transfer| self.move_row(simd, shared.format, (rows, row), summand, transfer),
            exec,
        ))
    }
}

/// The sums of the rows by `label`, which may be [`UNLABELLED`].
pub(super) fn sum_rows(
    cells: &Cells,
    format: FixedPoint,
    n_clusters: usize,
    label: impl Fn(usize) -> u32 + Sync,
    summand: Summand,
    exec: &Executor,
) -> Result<ClusterSums> {
    let mut sums = ClusterSums::new(format, n_clusters)?;
    let (shared, work) = (SharedSums::new(&mut sums, None)?, 4 * cells.n_rows * cells.row_work());
    exec.par_fold_and_finish(
        work,
        blocks(0..cells.n_rows, exec.task_size(cells.n_rows, work, 1024)),
        <(LabelChanges, RowMover)>::default,
        |(changes, mover), block| {
            changes.reserve(block.len())?;
            block.for_each(|row| changes.relabel(row, &mut { UNLABELLED }, label(row)));
            mover.apply(changes, cells, summand, &shared, exec)
        },
        |(changes, _)| changes.finish(&shared),
    )?;
    drop(shared);
    Ok(sums)
}

/// Divides a cluster's sums into its centre.
pub(super) struct CenterRule {
    /// For each feature, the tally of the rows in which its column is missing.
    missing: Vec<u32>,
}

impl CenterRule {
    pub fn new(layout: &Layout) -> Result<Self> {
        let mut missing = collect((0..layout.width).map(|feature| (layout.n_slots() + feature) as u32))?;
        for (slot, levels) in (layout.width as u32..).zip(layout.categories()) {
            missing[levels.clone()].fill(slot);
        }
        Ok(Self { missing })
    }

    /// The features of a column that no row of the cluster has are set to `default(feature)`.
    pub fn write(
        &self,
        sums: &ClusterSums,
        cluster: usize,
        default: impl Fn(usize) -> f64,
        center: &mut [f64],
        exec: &Executor,
    ) -> Result<()> {
        sums.format.observed_means(sums.record(cluster), &self.missing, center, exec)?;
        for (feature, value) in center.iter_mut().enumerate().filter(|(_, value)| value.is_nan()) {
            *value = default(feature);
        }
        Ok(())
    }
}
