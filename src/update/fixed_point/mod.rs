//! Exact cluster sums in fixed point, so that a mean depends neither on the order of its rows nor on their
//! past moves.
//!
//! A sum is a few `i64` *limbs*, lowest first. Each row adds a *digit* of `limb_bits` bits to each limb. A
//! limb has room for the digits of all rows, so it never carries, and a row that leaves subtracts exactly
//! what it added.
//!
//! One cluster's *record* is a slice of `i64`:
//!
//! ```text
//! for each block of eight columns: `limbs` vectors of eight limbs, one lane per column
//! `weight_limbs` limbs for the total weight
//! for a table only, its tallies
//! padding
//! the number of rows
//! the touched flag, which is not zero if a row has been added or removed
//! ```

mod tallies;

use fearless_simd::prelude::*;
use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

use crate::base::{Entry, Result, magnitude_bits, power_of_two, round_ratio, split_float};
use crate::data::{Stats, WeightScale};
use crate::exec::{Executor, Poller};
use crate::kernel::digits::{self, DoubleDouble, MAX_DOUBLE_DOUBLE_LIMBS, Transfer};
use crate::kernel::float64::padded;
use crate::kernel::scattered::{Point, Scattered};
use crate::kernel::{set_bits, vectorized};

/// The label of a row that is in no cluster sum yet.
pub(crate) const UNLABELLED: u32 = u32::MAX;

/// The records of the clusters `from` and `to`, among `records` of `len` limbs each. There is none for
/// [`UNLABELLED`].
#[inline(always)]
pub(crate) fn records_of_move(
    records: &mut [i64],
    len: usize,
    from: u32,
    to: u32,
) -> (Option<&mut [i64]>, &mut [i64]) {
    let span = |cluster: u32| cluster as usize * len..cluster as usize * len + len;
    if from == UNLABELLED {
        return (None, &mut records[span(to)]);
    }
    let [from, to] = records.get_disjoint_mut([span(from), span(to)]).expect("the clusters differ");
    (Some(from), to)
}

/// The format of a record, which is chosen from the data's range.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FixedPoint {
    n_features: usize,
    limb_bits: u32,
    limbs: usize,
    /// A column's lowest limb counts units of `2^(value_unit + weight_unit)`, and the weight's counts
    /// `2^weight_unit`.
    value_unit: i32,
    weight_unit: i32,
    /// Zero without weights, since the number of rows is then the total weight.
    weight_limbs: usize,
    n_tallies: usize,
    /// For each limb, the constant with which [`digits::move_point`] splits a float into digits. It is empty
    /// if the data's range would make that underflow or overflow.
    rounders: Vec<f64>,
}

impl FixedPoint {
    pub fn new(stats: &Stats) -> Self {
        Self::for_values(
            stats.n_rows,
            stats.n_features(),
            stats.lowest_bit,
            stats.magnitude,
            stats.weight_bits,
        )
    }

    /// The arguments are as in [`Stats`].
    pub fn for_values(
        n_rows: usize,
        n_features: usize,
        lowest_bit: i32,
        magnitude: f64,
        weight_bits: Option<(i32, i32)>,
    ) -> Self {
        // `weight * x` is split into its rounded value and its rounding error, so a weighted row adds up to
        // two digits to a limb. One more bit is the sign.
        let limb_bits = (61 - n_rows.next_power_of_two().ilog2()).min(50);
        let limbs_for = |bits: i32| (bits.max(1) as u32).div_ceil(limb_bits) as usize;
        let (weight_unit, weight_top) = weight_bits.unwrap_or((0, 0));
        let unit = lowest_bit + weight_unit;
        let top = magnitude_bits(magnitude) + weight_top;
        let limbs = limbs_for(top - unit);
        let exponents = (0..limbs as i32).map(|limb| unit + 52 + limb * limb_bits as i32);
        let in_range = unit >= -1074 && exponents.clone().all(|exponent| exponent < 1023);
        Self {
            n_features,
            n_tallies: 0,
            limb_bits,
            limbs,
            value_unit: lowest_bit,
            weight_unit,
            weight_limbs: weight_bits.map_or(0, |_| limbs_for(weight_top - weight_unit)),
            rounders: exponents.filter(|_| in_range).map(|exponent| 1.5 * power_of_two(exponent)).collect(),
        }
    }

    /// The format of a record that holds only the weight and the number of rows.
    pub fn without_columns(&self) -> Self {
        Self { n_features: 0, ..self.clone() }
    }

    #[inline]
    fn column_limbs(&self) -> usize {
        padded(self.n_features) * self.limbs
    }

    #[inline]
    pub fn record_len(&self) -> usize {
        self.column_limbs() + padded(self.weight_limbs + self.n_tallies * self.tally_limbs() + 2)
    }

    #[inline]
    pub fn size(record: &[i64]) -> i64 {
        record[record.len() - 2]
    }

    /// Whether a row has been added or removed.
    pub fn is_touched(record: &[i64]) -> bool {
        record[record.len() - 1] != 0
    }

    /// Returns the touched flag, and clears it.
    #[inline]
    pub fn take_touched(record: &mut [i64]) -> bool {
        std::mem::take(&mut record[record.len() - 1]) != 0
    }

    pub fn merge(record: &mut [i64], other: &[i64]) {
        record.iter_mut().zip(other).for_each(|(limb, other)| *limb = limb.wrapping_add(*other));
    }

    /// Whether [`move_point`](Self::move_point) is exact for the data's range. If not, use
    /// [`move_entries`](Self::move_entries).
    pub fn has_vector_path(&self) -> bool {
        !self.rounders.is_empty()
    }

    /// Moves a dense row from one record to another.
    #[inline(always)]
    pub fn move_point<S: Simd>(&self, simd: S, point: Point, mut transfer: Transfer) {
        digits::move_point(simd, point, &self.rounders, &mut transfer);
        if let Some(from) = transfer.from {
            self.add_weight(from, transfer.weight, -i64::from(transfer.copies));
        }
        self.add_weight(transfer.to, transfer.weight, transfer.copies.into());
    }

    /// Moves many dense rows that have no weights or copies, among the `records` of all clusters. For short
    /// rows it is twice as fast as [`move_point`](Self::move_point), since the number of limbs is matched
    /// once, outside the loop.
    #[inline(always)]
    pub fn move_plain_points<S: Simd>(
        &self,
        simd: S,
        points: Scattered,
        moves: &[(u32, u32)],
        records: &mut [i64],
    ) {
        let len = self.record_len();
        macro_rules! move_all {
            ($rounders:expr) => {
                for (point, &(from, to)) in points.iter().zip(moves) {
                    let (from, to) = records_of_move(records, len, from, to);
                    let mut transfer = Transfer { from, to, weight: 1.0, copies: 1 };
                    digits::move_point(simd, point, $rounders, &mut transfer);
                    if let Some(from) = transfer.from {
                        Self::count(from, -1);
                    }
                    Self::count(transfer.to, 1);
                }
            };
        }
        match self.rounders[..] {
            [low] => move_all!(&[low]),
            [low, high] => move_all!(&[low, high]),
            _ => move_all!(&self.rounders),
        }
    }

    /// Moves a row given as its non-zeros. It uses integer arithmetic, which works for data of any range.
    pub fn move_entries(&self, entries: &[Entry], Transfer { from, to, weight, copies }: Transfer) {
        if let Some(from) = from {
            self.add_entries(from, entries, weight, -i64::from(copies));
        }
        self.add_entries(to, entries, weight, copies.into());
    }

    /// Adds a weighted row to a record `times` times. A negative `times` subtracts it.
    #[inline(never)]
    pub fn add_entries(&self, record: &mut [i64], entries: &[Entry], weight: f64, times: i64) {
        let (weight_mantissa, weight_exponent) = split_float(weight);
        for &Entry { column, value } in entries.iter().filter(|entry| entry.value != 0.0) {
            let (mantissa, exponent) = split_float(value);
            let column = column as usize;
            let limbs = &mut record[column / 8 * 8 * self.limbs + column % 8..][..8 * self.limbs - 7];
            let shift = exponent + weight_exponent - self.value_unit - self.weight_unit;
            let times = if value < 0.0 { -times } else { times };
            let product = u128::from(mantissa) * u128::from(weight_mantissa);
            self.deposit(limbs.iter_mut().step_by(8), product, shift, times);
        }
        self.add_weight(record, weight, times);
    }

    /// Adds `times` to the number of rows, and sets the touched flag.
    #[inline(always)]
    pub(super) fn count(record: &mut [i64], times: i64) {
        let [.., size, touched] = record else { unreachable!("a record ends with two counters") };
        *size += times;
        *touched = 1;
    }

    #[inline(always)]
    fn add_weight(&self, record: &mut [i64], weight: f64, times: i64) {
        Self::count(record, times);
        if self.weight_limbs > 0 {
            let (mantissa, exponent) = split_float(weight);
            let limbs = record[self.column_limbs()..][..self.weight_limbs].iter_mut();
            self.deposit(limbs, mantissa.into(), exponent - self.weight_unit, times);
        }
    }

    /// Adds `times * digits * 2^shift` units. The bits that a negative shift drops are zero.
    #[inline]
    fn deposit<'a>(
        &self,
        limbs: impl Iterator<Item = &'a mut i64>,
        digits: u128,
        mut shift: i32,
        times: i64,
    ) {
        for limb in limbs {
            let aligned = if shift >= 0 {
                digits.unbounded_shl(shift as u32)
            } else {
                digits.unbounded_shr(-shift as u32)
            };
            *limb = limb.wrapping_add((aligned as i64 & ((1 << self.limb_bits) - 1)).wrapping_mul(times));
            shift -= self.limb_bits as i32;
        }
    }

    fn weight_limbs<'a>(&self, record: &'a [i64]) -> &'a [i64] {
        match self.weight_limbs {
            0 => &record[record.len() - 2..][..1],
            limbs => &record[self.column_limbs()..][..limbs],
        }
    }

    fn integer(&self, limbs: impl DoubleEndedIterator<Item = i64>) -> BigInt {
        limbs.rev().fold(BigInt::ZERO, |higher, limb| (higher << self.limb_bits) + limb)
    }

    pub fn scaled_weight(&self, record: &[i64], scale: WeightScale) -> f64 {
        let weight = self.integer(self.weight_limbs(record).iter().copied());
        round_ratio(weight, 1.into(), self.weight_unit + scale.exponent)
    }

    /// Writes the correctly rounded mean of a record that is not empty.
    pub fn mean(&self, record: &[i64], mean: &mut [f64], exec: &Executor) -> Result<()> {
        let mut poller = exec.poller();
        let weight = self.weight_limbs(record);
        let columns = record[..self.column_limbs()].as_chunks::<8>().0.chunks_exact(self.limbs);
        vectorized!(exec.cpu, |simd| {
            let mut broadcast = [[0; 8]; MAX_DOUBLE_DOUBLE_LIMBS];
            broadcast.iter_mut().zip(weight).for_each(|(lanes, &limb)| *lanes = [limb; 8]);
            let divisor = self.rounded(simd, &broadcast[..weight.len().min(broadcast.len())]);
            let divisor = divisor.filter(|_| weight.len() <= broadcast.len());
            for (limbs, mean) in columns.zip(mean.as_chunks_mut::<8>().0) {
                let exact_divisor = |_| self.integer(weight.iter().copied());
                self.divide(simd, (limbs, self.value_unit), divisor, exact_divisor, mean, &mut poller)?;
            }
            Ok(())
        })
    }

    /// Eight sums, unless they have too many limbs for a double-double.
    #[inline(always)]
    fn rounded<S: Simd>(&self, simd: S, limbs: &[[i64; 8]]) -> Option<DoubleDouble<S>> {
        if limbs.len() > MAX_DOUBLE_DOUBLE_LIMBS {
            return None;
        }
        Some(DoubleDouble::from_limbs(simd, limbs, self.limb_bits))
    }

    /// Writes eight correctly rounded quotients, each `limbs * 2^unit` over its positive divisor.
    ///
    /// A double-double division decides the rounding of nearly every lane, and big integers decide the rest.
    #[inline(always)]
    fn divide<S: Simd>(
        &self,
        simd: S,
        (limbs, unit): (&[[i64; 8]], i32),
        divisors: Option<DoubleDouble<S>>,
        exact_divisor: impl Fn(usize) -> BigInt,
        quotients: &mut [f64; 8],
        poller: &mut Poller,
    ) -> Result<()> {
        let mut undecided = 0xff;
        if let (Some(dividends), Some(divisors)) = (self.rounded(simd, limbs), divisors) {
            let found;
            (found, undecided) = dividends.divide(divisors, power_of_two(unit));
            found.store_array(quotients);
        }
        poller.tick(32)?;
        for lane in set_bits(undecided) {
            poller.tick(1024)?;
            quotients[lane] = round_ratio(self.lane_integer(limbs, lane), exact_divisor(lane), unit);
        }
        Ok(())
    }

    #[inline(never)]
    fn lane_integer(&self, limbs: &[[i64; 8]], lane: usize) -> BigInt {
        self.integer(limbs.iter().map(|limb| limb[lane]))
    }
}
