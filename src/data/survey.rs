//! One read of the data that checks it and finds the ranges from which all scales are chosen.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::extremes::Extremes;
use super::{Pick, Rows, Tile, WeightScale};
use crate::Metric;
use crate::buffer::{Buffer, room, zeros};
use crate::centers::Centers;
use crate::error::{Error, Result, require_shape};
use crate::kernel::exact;
use crate::metric::euclidean;
use crate::team::{Team, blocks};
use crate::update::{ExactSum, split_float};

/// Labels are int32, so this limits the clusters as well.
const MOST_ROWS: usize = i32::MAX as usize;
const MOST_FEATURES: usize = 1 << 24;

/// Surveys of disjoint rows merge into the survey of their union, in any order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    pub n_rows: usize,
    pub single: bool,
    #[serde(with = "crate::wire")]
    pub least: Buffer<f64>,
    #[serde(with = "crate::wire")]
    pub most: Buffer<f64>,
    /// The largest magnitude of any value.
    pub magnitude: f64,
    /// The largest expanse of a column.
    range: f64,
    /// The sum of the squared expanses.
    pub squared_diagonal: f64,
    /// Every value is a multiple of two to this power.
    pub lowest_bit: i32,
    /// The lowest bit of any positive weight, and the bit above the heaviest. `None` without weights.
    pub weight_bits: Option<(i32, i32)>,
    pub weight: ExactSum,
    pub any_pull: bool,
}

/// The least power of two above a finite `value`'s magnitude.
pub(crate) fn magnitude_bits(value: f64) -> i32 {
    let (digits, exponent) = split_float(value);
    exponent + (u64::BITS - digits.leading_zeros()) as i32
}

/// The referee's length of every row, which cosine divides by.
pub(crate) fn measure_lengths(rows: &Rows, team: &Team) -> Result<Vec<f64>> {
    check_shape(rows)?;
    let mut lengths = zeros(rows.len())?;
    let size = 8 * Tile::capacity(rows.row_size());
    let tasks = blocks(0..rows.len(), size).zip(lengths.chunks_mut(size));
    team.run(rows.size(), tasks, <(Vec<_>, Vec<_>)>::default, |(values, entries), (block, lengths)| {
        team.in_turn(rows.row_size(), block.zip(lengths), |(row, length)| {
            let squared = if rows.is_sparse() {
                entries.clear();
                rows.push_entries(row, entries)?;
                euclidean::sparse_squared(entries, &[])
            } else {
                exact::squared_length(team.cpu, rows.gather(team.cpu, Pick::Range(row..row + 1), values)?)
            };
            *length = squared.sqrt();
            Ok(())
        })
    })?;
    match lengths.iter().position(|length: &f64| !length.is_finite()) {
        // If all of its values are finite, their squares overflowed.
        Some(row) => Err(first_fault(rows, row..row + 1, team).unwrap_or(Error::TooLarge)),
        None => Ok(lengths),
    }
}

pub(crate) fn check_limits(n_samples: usize, n_features: usize) -> Result<()> {
    for (what, count, limit) in [("rows", n_samples, MOST_ROWS), ("features", n_features, MOST_FEATURES)] {
        if count > limit {
            return Err(Error::PastLimit { what, count, limit });
        }
    }
    Ok(())
}

fn check_shape(rows: &Rows) -> Result<()> {
    let (n_samples, n_features) = rows.matrix.shape();
    check_limits(n_samples, n_features)?;
    if n_samples == 0 || n_features == 0 {
        return Err(Error::Empty { n_samples, n_features });
    }
    require_shape("weights", rows.weights.map_or(n_samples, <[f64]>::len), n_samples)
}

/// The first value of some rows that is not finite, or else an interrupt.
fn first_fault(rows: &Rows, block: Range<usize>, team: &Team) -> Option<Error> {
    let checked = team.in_turn(rows.row_size(), block, |row| {
        let mut fault = None;
        rows.matrix.for_each_stored(row, |column, value| {
            if !value.is_finite() {
                fault.get_or_insert(Error::NotFinite { row, column: column as usize, value });
            }
        });
        fault.map_or(Ok(()), Err)
    });
    checked.err()
}

impl Survey {
    pub fn new(rows: &Rows, team: &Team) -> Result<Self> {
        check_shape(rows)?;
        let fault = |start: usize| {
            let block = start..rows.len().min(start + Extremes::block_size(rows));
            first_fault(rows, block, team).unwrap_or(Error::Changed)
        };
        let Extremes { least, most, smallest } = Extremes::of(rows, team)?.map_err(fault)?;
        let smallest = smallest.iter().copied().reduce(f64::min).filter(|smallest| smallest.is_finite());
        let precision = if rows.lengths.is_some() { f64::MANTISSA_DIGITS } else { rows.matrix.precision() };
        let mut survey = Self {
            n_rows: rows.len(),
            single: rows.matrix.is_single(),
            least,
            most,
            magnitude: 0.0,
            range: 0.0,
            squared_diagonal: 0.0,
            lowest_bit: smallest
                .map_or(0, |smallest| (magnitude_bits(smallest) - precision as i32).max(-1074)),
            weight_bits: None,
            weight: ExactSum::default(),
            any_pull: (0..rows.len()).any(|row| rows.pull(row) > 0.0),
        };
        survey.measure_box(team)?;
        survey.take_weights(rows.weights, team)?;
        Ok(survey)
    }

    fn measure_box(&mut self, team: &Team) -> Result<()> {
        let (mut magnitude, mut range, mut squares) = (0.0_f64, 0.0_f64, 0.0);
        team.in_turn(4, self.least.iter().zip(&*self.most), |(least, most)| {
            magnitude = magnitude.max(least.abs().max(most.abs()));
            range = range.max(most - least);
            squares += (most - least).powi(2);
            Ok(())
        })?;
        (self.magnitude, self.range, self.squared_diagonal) = (magnitude, range, squares);
        Ok(())
    }

    fn take_weights(&mut self, weights: Option<&[f64]>, team: &Team) -> Result<()> {
        let Some(weights) = weights else {
            self.weight.add(self.n_rows as f64);
            return Ok(());
        };
        // Weights that are all zero leave these as they are, and so change nothing in a merge.
        let (mut lowest, mut heaviest) = (f64::MAX_EXP, 0.0_f64);
        team.in_turn(4, weights.iter().enumerate(), |(row, &weight)| {
            if !(weight >= 0.0 && weight.is_finite()) {
                return Err(Error::InvalidWeight { row, weight });
            }
            if weight > 0.0 {
                let (digits, exponent) = split_float(weight);
                lowest = lowest.min(exponent + digits.trailing_zeros() as i32);
                heaviest = heaviest.max(weight);
                self.weight.add(weight);
            }
            Ok(())
        })?;
        self.weight_bits = Some((lowest, magnitude_bits(heaviest)));
        Ok(())
    }

    #[cfg(any(test, feature = "python"))]
    pub fn merge(mut self, other: Self, team: &Team) -> Result<Self> {
        require_shape("features", other.n_features(), self.n_features())?;
        widen(&mut self.least, &mut self.most, &other.least, &other.most);
        self.measure_box(team)?;
        self.n_rows += other.n_rows;
        self.single &= other.single;
        self.lowest_bit = self.lowest_bit.min(other.lowest_bit);
        self.weight_bits = self.weight_bits.zip(other.weight_bits).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        self.weight.merge(&other.weight);
        self.any_pull |= other.any_pull;
        Ok(self)
    }

    pub fn n_features(&self) -> usize {
        self.least.len()
    }

    /// Each column's maximum minus its minimum.
    pub fn expanses(&self) -> impl Iterator<Item = f64> {
        self.most.iter().zip(&*self.least).map(|(most, least)| most - least)
    }

    /// A bound on the cost between any two points in the data's box, under every metric.
    pub fn largest_cost(&self) -> f64 {
        self.squared_diagonal + self.n_features() as f64
    }

    /// The scale of the weights in a fit.
    pub fn weight_scale(&self) -> WeightScale {
        self.weight_scale_for(self.largest_cost())
    }

    pub fn weight_scale_for(&self, largest_cost: f64) -> WeightScale {
        self.weight_bits.map_or(WeightScale::ONE, |(_, top)| WeightScale::new(self.n_rows, top, largest_cost))
    }

    /// Refuses data that cannot be split into `n_clusters`.
    pub fn check_fit(&self, n_clusters: usize) -> Result<()> {
        let range = self.range;
        if self.n_rows < n_clusters {
            Err(Error::TooFewSamples { n_samples: self.n_rows, n_clusters })
        } else if self.weight.is_zero() {
            Err(Error::ZeroWeights)
        } else if !self.any_pull {
            Err(Error::ZeroRows)
        } else if range > 0.0 && range * range < f64::MIN_POSITIVE {
            Err(Error::TooSmall { range })
        } else {
            self.check_sum(self.largest_cost(), n_clusters)
        }
    }

    /// Refuses costs that could overflow when they are summed over the rows' weight, or `count` times.
    pub fn check_sum(&self, largest_cost: f64, count: usize) -> Result<()> {
        let total = largest_cost * self.weight.to_f64().max(count as f64);
        if (total * 2.0).is_finite() && (self.magnitude * 4.0).is_finite() {
            Ok(())
        } else {
            Err(Error::TooLarge)
        }
    }

    /// A bound, of at least 1, on the cost between any two points in the box around the rows and `centers`.
    ///
    /// Refuses centres of another width, and a box in which a cost could overflow.
    pub fn largest_cost_with(&self, centers: &Centers, metric: Metric, team: &Team) -> Result<f64> {
        require_shape("features", self.n_features(), centers.n_features())?;
        let (mut cost, mut scratch, mut pace) = (0.0, Vec::new(), team.pace());
        for band in blocks(0..self.n_features(), 1 << 10) {
            let (least, most) = room(&mut scratch, 2 * band.len())?.split_at_mut(band.len());
            least.copy_from_slice(&self.least[band.clone()]);
            most.copy_from_slice(&self.most[band.clone()]);
            for center in centers.iter() {
                pace.spend(band.len())?;
                widen(least, most, &center[band.clone()], &center[band.clone()]);
            }
            for (least, most) in least.iter().zip(most) {
                let expanse = *most - least;
                cost += match metric {
                    Metric::Euclidean | Metric::SqEuclidean | Metric::Cosine => expanse * expanse + 1.0,
                    Metric::Manhattan | Metric::Chebyshev => expanse + 1.0,
                    // A term is at most 1, and its divisor must be finite.
                    Metric::Canberra => {
                        if (2.0 * least.abs().max(most.abs())).is_finite() {
                            1.0
                        } else {
                            f64::INFINITY
                        }
                    }
                };
            }
        }
        // The factor leaves room for the referee's other order of additions.
        if (cost * (1.0 + 1e-6)).is_finite() { Ok(cost) } else { Err(Error::TooLarge) }
    }
}

fn widen(least: &mut [f64], most: &mut [f64], lows: &[f64], highs: &[f64]) {
    for ((least, most), (&low, &high)) in least.iter_mut().zip(most).zip(lows.iter().zip(highs)) {
        *least = if low < *least { low } else { *least };
        *most = if high > *most { high } else { *most };
    }
}
