//! Draws a row in proportion to its *D² weight*. The draw is defined by exact prefix sums, so it does not
//! depend on the order of any addition.
//!
//! A row's D² weight is its weight times its cost for the nearest pick. Before the first pick it is the
//! weight alone. Under cosine, a zero row has no weight.

use num_bigint::BigInt;

use crate::base::{Buffer, Error, ExactSum, ROUNDOFF_64, Result, split_float, zeros};
use crate::data::Rows;
use crate::exec::{Executor, blocks};

/// The weights are summed in chunks of this many rows, so that a draw scans the chunks' sums and then one
/// chunk.
pub(super) const CHUNK: usize = 256;

pub(crate) struct D2Weights {
    pub values: Buffer<f64>,
    /// The rounded sum of each chunk.
    pub sums: Vec<f64>,
}

/// A sum in any order, as the error bound of [`D2Weights::draw`] allows.
#[inline]
pub(super) fn rounded_sum(values: &[f64]) -> f64 {
    let (eights, rest) = values.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for eight in eights {
        (0..8).for_each(|lane| lanes[lane] += eight[lane]);
    }
    lanes.iter().chain(rest).sum()
}

impl D2Weights {
    pub fn initial(rows: &Rows, exec: &Executor) -> Result<Self> {
        Self::new(rows.len(), |row| rows.scaled_weight(row), exec)
    }

    pub fn new(n_rows: usize, d2_weight: impl Fn(usize) -> f64 + Sync, exec: &Executor) -> Result<Self> {
        let mut values = Buffer::zeroed(n_rows)?;
        let mut sums = zeros(n_rows.div_ceil(CHUNK))?;
        let tasks =
            blocks(0..n_rows, 1024 * CHUNK).zip(values.chunks_mut(1024 * CHUNK).zip(sums.chunks_mut(1024)));
        exec.par_for_each(n_rows, tasks, |(block, (values, sums))| {
            values.iter_mut().zip(block).for_each(|(value, row)| *value = d2_weight(row));
            sums.iter_mut().zip(values.chunks(CHUNK)).for_each(|(sum, values)| *sum = rounded_sum(values));
            Ok(())
        })?;
        Ok(Self { values, sums })
    }

    /// The total, rounded. It is zero only if every weight is.
    pub fn total(&self) -> f64 {
        rounded_sum(&self.sums)
    }

    pub fn exact_total(&self, exec: &Executor) -> Result<BigInt> {
        Ok(exec.exact_sum(self.values.iter().copied())?.to_integer())
    }

    /// Sets a row's weight to zero, and returns whether it had any.
    pub fn remove(&mut self, row: usize) -> bool {
        let was_positive = std::mem::take(&mut self.values[row]) > 0.0;
        self.sums[row / CHUNK] = self.values.chunks(CHUNK).nth(row / CHUNK).map_or(0.0, rounded_sum);
        was_positive
    }

    /// The first row of positive weight with `prefix_sum >= uniform * total`, exactly. There must be one.
    ///
    /// A rounded prefix sum is off by less than `ROUNDOFF_64 * total` for each addition. The exact sums are
    /// needed only if the goal lies within four times that error of a prefix sum.
    pub fn draw(&self, uniform: f64, exec: &Executor) -> Result<u32> {
        exec.checkpoint()?;
        let total = self.total();
        let goal = uniform * total;
        let max_error =
            total * ((2 * CHUNK + self.sums.len()) as f64 * 4.0 * ROUNDOFF_64) + f64::MIN_POSITIVE;
        let mut before = 0.0;
        let mut passes_goal = |d2_weight: &f64| {
            let passes = before + d2_weight >= goal;
            before += if passes { 0.0 } else { *d2_weight };
            passes
        };
        let chunk = self.sums.iter().position(&mut passes_goal);
        let row = chunk.and_then(|chunk| {
            Some(chunk * CHUNK + self.values[chunk * CHUNK..].iter().take(CHUNK).position(passes_goal)?)
        });
        match row {
            Some(row) if before + max_error < goal && goal + max_error < before + self.values[row] => {
                Ok(row as u32)
            }
            _ => self.draw_exactly(uniform, exec),
        }
    }

    #[cold]
    fn draw_exactly(&self, uniform: f64, exec: &Executor) -> Result<u32> {
        let (digits, exponent) = split_float(uniform);
        let goal = self.exact_total(exec)? * digits;
        let mut before = ExactSum::default();
        let mut start = 0;
        // First by long chunks, and then row by row.
        for size in [16 * CHUNK, 1] {
            for d2_weights in self.values[start..].chunks(size) {
                exec.checkpoint()?;
                let mut after = before;
                after.add_all(d2_weights);
                if d2_weights.iter().any(|&d2_weight| d2_weight > 0.0)
                    && after.to_integer() << exponent.unsigned_abs() >= goal
                {
                    break;
                }
                before = after;
                start += d2_weights.len();
            }
        }
        if start < self.values.len() { Ok(start as u32) } else { Err(Error::ZeroWeights) }
    }
}
