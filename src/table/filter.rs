//! The filter for tables. It scores rows in float32, with sixteen centres to a vector, and proves a margin
//! for nearly all of them. docs/internals/error-bounds.md derives its error bound.
//!
//! Numbers are *standardised* first: `z = (x - overall mean) * factor`. The low bits of each score are
//! replaced by its centre's number, so that integer minima find the least two scores and the nearest centre
//! at once.

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::cells::Cells;
use super::costs::PackedCenters;
use super::scale::{Scale, Table};
use crate::base::{Buffer, ROUNDOFF_32, Result};
use crate::exec::{Executor, rows_per_task};
use crate::kernel::{Cpu, prefetch, vectorized};

/// The rows of one call of [`FilterCenters::margins`].
pub(super) const BATCH: usize = 16;
/// The rows whose sums are kept in registers together, so that their additions overlap.
const ROWS_AT_ONCE: usize = 4;
/// Scores are capped at this, so that one that overflowed is still a lower bound.
const MAX_SCORE: f32 = 1e37;
/// A bound on what underflow takes from the root of a score: the root of 2^-149 for each of 2^25 operations.
const UNDERFLOW: f32 = 1e-18;

/// [`PackedCenters`] in float32, in groups of sixteen. A numeric column has the centres' standardised means,
/// negated.
pub(super) struct FilterCenters {
    vectors: Buffer<[f32; 16]>,
    group_len: usize,
    /// The bits of a score that hold the number of its centre.
    label_mask: u32,
    /// The root of a score is off by at most `relative_error` of itself, plus `absolute_error`.
    relative_error: f32,
    absolute_error: f32,
}

/// The rows' standardised numbers, row by row. NaN is a missing value.
pub(super) fn standardise(cells: &Cells, scale: &Scale, exec: &Executor) -> Result<Buffer<f32>> {
    let rows = cells.rows();
    let mut values = Buffer::zeroed(cells.n_rows * rows.n_numbers)?;
    let (width, size) = (rows.n_numbers.max(1), rows_per_task(cells.row_work()));
    exec.par_for_each(
        values.len(),
        (0..).step_by(size).zip(values.chunks_mut(size * width)),
        |(first, values)| {
            for (row, values) in (first..).zip(values.chunks_exact_mut(width)) {
                for ((value, number), (mean, factor)) in
                    values.iter_mut().zip(rows.numbers(row)).zip(scale.overall.iter().zip(&scale.factors))
                {
                    *value = ((number - mean) * factor) as f32;
                }
            }
            Ok(())
        },
    )?;
    Ok(values)
}

impl FilterCenters {
    pub fn new(centers: &PackedCenters, exec: &Executor) -> Result<Self> {
        let Scale { layout, overall, factors } = &*centers.scale;
        let group_len = layout.n_slots() + 1;
        let mut vectors = Buffer::<[f32; 16]>::zeroed(centers.n_clusters.div_ceil(16) * group_len)?;
        let mut max_squared_length = 0.0_f64;
        let mut poller = exec.poller();
        for half in 0..centers.n_clusters.div_ceil(16) * 2 {
            let mut squared_lengths = [0.0; 8];
            for (slot, vector) in vectors[half / 2 * group_len..][..group_len].iter_mut().enumerate() {
                poller.tick(8)?;
                let mut values =
                    if half < centers.n_groups() { centers.group(half)[slot] } else { [f64::INFINITY; 8] };
                if slot < layout.n_numbers {
                    for (lane, (value, sum)) in values.iter_mut().zip(&mut squared_lengths).enumerate() {
                        let is_center = 8 * half + lane < centers.n_clusters;
                        *value = if is_center { (overall[slot] - *value) * factors[slot] } else { 0.0 };
                        *sum += *value * *value;
                    }
                }
                vector.as_chunks_mut().0[half % 2] = values.map(|value| value as f32);
            }
            max_squared_length = squared_lengths.into_iter().fold(max_squared_length, f64::max);
        }
        let n_labels = centers.n_clusters.next_multiple_of(16).next_power_of_two();
        Ok(Self {
            vectors,
            group_len,
            label_mask: (n_labels - 1) as u32,
            relative_error: (factors.len() + 16 + 2 * n_labels) as f32 * ROUNDOFF_32,
            absolute_error: 4.0 * ROUNDOFF_32 * max_squared_length.sqrt() as f32 + UNDERFLOW,
        })
    }

    /// For each of the `rows`, a centre and a margin for it as `assignment.rs` defines that. Only a positive
    /// margin proves anything. `ahead` are the rows to prefetch.
    pub fn margins(
        &self,
        cpu: Cpu,
        table: &Table,
        [rows, ahead]: &[[usize; BATCH]; 2],
    ) -> ([u32; BATCH], [f32; BATCH]) {
        let (cells, standardised, vectors) = (table.cells.rows(), &*table.standardised, &*self.vectors);
        let numbers = |row: usize| &standardised[row * cells.n_numbers..][..cells.n_numbers];
        // The processor prefetches rows by itself if most of them are read.
        if ahead[0] - rows[0] > 3 * BATCH / 2 {
            for &row in ahead {
                prefetch(numbers(row));
                prefetch(cells.slots(row));
            }
        }
        vectorized!(cpu, |simd| {
            let mut least = [LeastTwo::none(simd); BATCH];
            let mut labels = u32x16::load_array(simd, std::array::from_fn(|lane| lane as u32));
            for group in vectors.chunks_exact(self.group_len) {
                for (&[a, b, c, d], least) in
                    rows.as_chunks().0.iter().zip(least.as_chunks_mut::<ROWS_AT_ONCE>().0)
                {
                    let of_numbers =
                        number_terms(simd, group, [numbers(a), numbers(b), numbers(c), numbers(d)]);
                    let of_levels = level_terms(
                        simd,
                        group,
                        [cells.slots(a), cells.slots(b), cells.slots(c), cells.slots(d)],
                    );
                    for row in 0..ROWS_AT_ONCE {
                        let bits: u32x16<_> = (of_numbers[row] + of_levels[row]).bitcast();
                        least[row].insert((bits & !self.label_mask) | labels);
                    }
                }
                labels += 16;
            }
            let LeastTwo { first, second } = LeastTwo::of_rows(least);
            let margins = self.root(second) * (1.0 - self.relative_error)
                - (self.root(first) * (1.0 + self.relative_error) + 2.0 * self.absolute_error);
            ((first & self.label_mask).into(), margins.into())
        })
    }

    #[inline(always)]
    fn root<S: Simd>(&self, keys: u32x16<S>) -> f32x16<S> {
        (keys & !self.label_mask).min(MAX_SCORE.to_bits()).bitcast::<f32x16<S>>().sqrt()
    }
}

/// Each row's sum of its numbers' terms, for a `group` of centres.
#[inline(always)]
fn number_terms<S: Simd>(
    simd: S,
    group: &[[f32; 16]],
    [a, b, c, d]: [&[f32]; ROWS_AT_ONCE],
) -> [f32x16<S>; ROWS_AT_ONCE] {
    let mut sums = [f32x16::splat(simd, 0.0); ROWS_AT_ONCE];
    for ((((&a, &b), &c), &d), means) in a.iter().zip(b).zip(c).zip(d).zip(group) {
        let means = f32x16::load_array_ref(simd, means);
        for (sum, value) in sums.iter_mut().zip([a, b, c, d]) {
            let gaps = means + value;
            *sum = gaps.simd_eq(gaps).select(gaps.mul_add(gaps, *sum), *sum);
        }
    }
    sums
}

/// Each row's sum of its levels' terms, for a `group` of centres.
#[inline(always)]
fn level_terms<S: Simd>(
    simd: S,
    group: &[[f32; 16]],
    [a, b, c, d]: [&[u32]; ROWS_AT_ONCE],
) -> [f32x16<S>; ROWS_AT_ONCE] {
    let mut sums = [f32x16::load_array_ref(simd, &group[group.len() - 1]); ROWS_AT_ONCE];
    for (((&a, &b), &c), &d) in a.iter().zip(b).zip(c).zip(d) {
        for (sum, slot) in sums.iter_mut().zip([a, b, c, d]) {
            *sum += f32x16::load_array_ref(simd, &group[slot as usize]);
        }
    }
    sums
}

/// The least two keys that each lane has seen.
#[derive(Clone, Copy)]
struct LeastTwo<S: Simd> {
    first: u32x16<S>,
    second: u32x16<S>,
}

impl<S: Simd> LeastTwo<S> {
    #[inline(always)]
    fn none(simd: S) -> Self {
        Self { first: u32x16::splat(simd, u32::MAX), second: u32x16::splat(simd, u32::MAX) }
    }

    #[inline(always)]
    fn insert(&mut self, keys: u32x16<S>) {
        self.second = self.second.min(self.first.max(keys));
        self.first = self.first.min(keys);
    }

    /// Lane `i` of the result has the least two keys of all lanes of `rows[i]`. Each round merges
    /// neighbouring lanes, and so puts the rows of two vectors into one.
    #[inline(always)]
    fn of_rows(mut rows: [Self; BATCH]) -> Self {
        for count in [8, 4, 2, 1] {
            for index in 0..count {
                let (a, b) = (rows[2 * index], rows[2 * index + 1]);
                let second = a.second.unzip_low(b.second).min(a.second.unzip_high(b.second));
                rows[index] = Self { first: a.first.unzip_low(b.first), second };
                rows[index].insert(a.first.unzip_high(b.first));
            }
        }
        rows[0]
    }
}
