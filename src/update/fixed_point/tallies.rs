//! The part of a record that only tables use. A *tally* is the exact weight of some of a cluster's rows:
//! those that have one level of a categorical column, or those in which one column is missing.
//!
//! A tally has as many limbs as the total weight. The lowest limbs of all tallies come first. Without weights
//! a tally is one limb, which counts rows.

use std::ops::Range;

use fearless_simd::{i64x8, prelude::*};

use super::FixedPoint;
use crate::base::{Result, split_float, zeros};
use crate::exec::{Executor, blocks};
use crate::kernel::digits::Transfer;
use crate::kernel::vectorized;

impl FixedPoint {
    pub fn with_tallies(self, n_tallies: usize) -> Self {
        Self { n_tallies, ..self }
    }

    pub(super) fn tally_limbs(&self) -> usize {
        self.weight_limbs.max(1)
    }

    fn tallies(&self) -> Range<usize> {
        let start = self.column_limbs() + self.weight_limbs;
        start..start + self.n_tallies * self.tally_limbs()
    }

    /// Moves a row's weight from some tallies of one record to those of another: the `listed` ones, and those
    /// of the last `masks.len()` vectors whose lane in `masks` is -1 and not 0.
    #[inline(always)]
    pub fn move_tallies<S: Simd>(
        &self,
        simd: S,
        listed: &[u32],
        masks: &[[i64; 8]],
        transfer: &mut Transfer,
    ) {
        let tallies = self.tallies();
        let (mantissa, exponent) = split_float(transfer.weight);
        for limb in 0..self.tally_limbs() {
            let mut digit = i64::from(self.weight_limbs == 0);
            if self.weight_limbs > 0 {
                let shift = exponent - self.weight_unit - limb as i32 * self.limb_bits as i32;
                self.deposit([&mut digit].into_iter(), mantissa.into(), shift, 1);
            }
            let tallies = tallies.start + limb * self.n_tallies..tallies.start + (limb + 1) * self.n_tallies;
            add_digit(simd, &mut transfer.to[tallies.clone()], listed, masks, digit);
            if let Some(from) = &mut transfer.from {
                add_digit(simd, &mut from[tallies], listed, masks, -digit);
            }
        }
    }

    /// Writes the correctly rounded mean of each column, and after those the share of each later tally.
    ///
    /// `means[i]` is over the rows that are not in the tally `missing[i]`. It is NaN if there are none.
    pub fn observed_means(
        &self,
        record: &[i64],
        missing: &[u32],
        means: &mut [f64],
        exec: &Executor,
    ) -> Result<()> {
        let (limbs, total) = (self.tally_limbs(), self.weight_limbs(record));
        let tallies = &record[self.tallies()];
        let mut columns = record[..self.column_limbs()].as_chunks::<8>().0.chunks_exact(self.limbs);
        let mut scratch = zeros::<[i64; 8]>(2 * limbs)?;
        let (divisors, weights) = scratch.split_at_mut(limbs);
        let mut poller = exec.poller();
        let (numbers, levels) = (0..self.n_features, self.n_features..missing.len());
        vectorized!(exec.cpu, |simd| {
            for block in blocks(numbers, 8).chain(blocks(levels, 8)) {
                let feature = |lane: usize| (block.start + lane).min(block.end - 1);
                let mut is_observed = [false; 8];
                for lane in 0..8 {
                    for limb in 0..limbs {
                        let observed =
                            total[limb] - tallies[limb * self.n_tallies + missing[feature(lane)] as usize];
                        divisors[limb][lane] = observed;
                        weights[limb][lane] = tallies[limb * self.n_tallies + feature(lane)];
                        is_observed[lane] |= observed != 0;
                    }
                    // This avoids a division by zero, whose result is not used.
                    divisors[0][lane] += i64::from(!is_observed[lane]);
                }
                let dividends = columns.next().map_or((&*weights, 0), |sums| (sums, self.value_unit));
                let exact_divisor = |lane| self.lane_integer(divisors, lane);
                let mut quotients = [0.0; 8];
                self.divide(
                    simd,
                    dividends,
                    self.rounded(simd, divisors),
                    exact_divisor,
                    &mut quotients,
                    &mut poller,
                )?;
                for (lane, mean) in means[block].iter_mut().enumerate() {
                    *mean = if is_observed[lane] { quotients[lane] } else { f64::NAN };
                }
            }
            Ok(())
        })
    }
}

#[inline(always)]
fn add_digit<S: Simd>(simd: S, tallies: &mut [i64], listed: &[u32], masks: &[[i64; 8]], digit: i64) {
    let (single, vectors) = tallies.split_at_mut(tallies.len() - 8 * masks.len());
    for &tally in listed {
        single[tally as usize] += digit;
    }
    for (vector, mask) in vectors.as_chunks_mut().0.iter_mut().zip(masks) {
        (i64x8::load_array_ref(simd, vector) + (i64x8::load_array_ref(simd, mask) & digit))
            .store_array(vector);
    }
}
