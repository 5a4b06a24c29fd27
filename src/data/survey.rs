//! One read of the data that checks it and finds the ranges from which all scales are chosen.

use serde::{Deserialize, Serialize};

use super::extremes::Extremes;
use super::{Pick, Rows, Tile};
use crate::buffer::zeros;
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
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub n_rows: usize,
    pub single: bool,
    pub least: Vec<f64>,
    pub most: Vec<f64>,
    /// Every value is a multiple of two to this power.
    pub lowest_bit: i32,
    /// The lowest bit of any weight, and a bit above them all. `None` without weights.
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
    let size = 8 * Tile::capacity(rows.n_features());
    let tasks = blocks(0..rows.len(), size).zip(lengths.chunks_mut(size));
    team.run(rows.size(), tasks, <(Vec<_>, Vec<_>)>::default, |(values, entries), (block, lengths)| {
        for (row, length) in block.zip(lengths) {
            let squared = if rows.is_sparse() {
                entries.clear();
                rows.push_entries(row, entries);
                euclidean::sparse_squared(entries, &[])
            } else {
                exact::squared_length(team.cpu, rows.gather(team.cpu, Pick::Range(row..row + 1), values))
            };
            *length = squared.sqrt();
        }
        Ok(())
    })?;
    match lengths.iter().position(|length: &f64| !length.is_finite()) {
        Some(row) => Err(first_fault(rows, row)),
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

/// The first value that is not finite, from row `start` on. If there is none, finite values overflowed.
fn first_fault(rows: &Rows, start: usize) -> Error {
    let mut fault = None;
    for row in start..rows.len().min(start + Extremes::block_size(rows)) {
        rows.matrix.for_each_stored(row, |column, value| {
            if !value.is_finite() {
                fault.get_or_insert(Error::NotFinite { row, column: column as usize, value });
            }
        });
    }
    fault.unwrap_or(Error::TooLarge)
}

impl Survey {
    pub fn new(rows: &Rows, team: &Team) -> Result<Self> {
        check_shape(rows)?;
        let Extremes { least, most, smallest } =
            Extremes::of(rows, team)?.map_err(|start| first_fault(rows, start))?;
        let smallest = smallest.into_iter().reduce(f64::min).filter(|smallest| smallest.is_finite());
        let precision = if rows.lengths.is_some() { f64::MANTISSA_DIGITS } else { rows.matrix.precision() };
        let mut survey = Self {
            n_rows: rows.len(),
            single: rows.matrix.is_single(),
            least,
            most,
            lowest_bit: smallest
                .map_or(0, |smallest| (magnitude_bits(smallest) - precision as i32).max(-1074)),
            weight_bits: None,
            weight: ExactSum::default(),
            any_pull: (0..rows.len()).any(|row| rows.pull(row) > 0.0),
        };
        survey.take_weights(rows.weights)?;
        Ok(survey)
    }

    fn take_weights(&mut self, weights: Option<&[f64]>) -> Result<()> {
        let Some(weights) = weights else {
            self.weight.add(self.n_rows as f64);
            return Ok(());
        };
        let (mut lowest, mut heaviest) = (0, 1.0_f64);
        for (row, &weight) in weights.iter().enumerate() {
            if !(weight >= 0.0 && weight.is_finite()) {
                return Err(Error::InvalidWeight { row, weight });
            }
            if weight > 0.0 {
                let (digits, exponent) = split_float(weight);
                lowest = lowest.min(exponent + digits.trailing_zeros() as i32);
                heaviest = heaviest.max(weight);
                self.weight.add(weight);
            }
        }
        self.weight_bits = Some((lowest, magnitude_bits(heaviest)));
        Ok(())
    }

    #[cfg(feature = "python")]
    pub fn merge(mut self, other: Self) -> Self {
        widen(&mut self.least, &mut self.most, &other.least, &other.most);
        self.n_rows += other.n_rows;
        self.lowest_bit = self.lowest_bit.min(other.lowest_bit);
        self.weight_bits = self.weight_bits.zip(other.weight_bits).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        self.weight.merge(&other.weight);
        self.any_pull |= other.any_pull;
        self
    }

    pub fn n_features(&self) -> usize {
        self.least.len()
    }

    /// Each column's maximum minus its minimum.
    pub fn expanses(&self) -> impl Iterator<Item = f64> {
        self.most.iter().zip(&self.least).map(|(most, least)| most - least)
    }

    pub fn magnitude(&self) -> f64 {
        self.most.iter().chain(&self.least).fold(0.0, |largest, value| value.abs().max(largest))
    }

    /// Refuses data that cannot be split into `n_clusters`.
    pub fn check_fit(&self, n_clusters: usize) -> Result<()> {
        let range = self.expanses().fold(0.0, f64::max);
        if self.n_rows < n_clusters {
            Err(Error::TooFewSamples { n_samples: self.n_rows, n_clusters })
        } else if self.weight.is_zero() {
            Err(Error::ZeroWeights)
        } else if !self.any_pull {
            Err(Error::ZeroRows)
        } else if range > 0.0 && range * range < f64::MIN_POSITIVE {
            Err(Error::TooSmall { range })
        } else {
            self.check_reach(None, n_clusters)
        }
    }

    /// Refuses rows and centres whose costs, summed over the rows' weight or `count` times, could overflow.
    pub fn check_reach(&self, centers: Option<&Centers>, count: usize) -> Result<()> {
        let (mut least, mut most) = (self.least.clone(), self.most.clone());
        if let Some(centers) = centers {
            require_shape("features", self.n_features(), centers.n_features())?;
            centers.iter().for_each(|center| widen(&mut least, &mut most, center, center));
        }
        // With one per column added, this bounds the cost under every metric.
        let cost: f64 = most.iter().zip(&least).map(|(most, least)| (most - least).powi(2) + 1.0).sum();
        let total = cost * self.weight.to_f64().max(count as f64);
        if (total * 2.0).is_finite() && (self.magnitude() * 4.0).is_finite() {
            Ok(())
        } else {
            Err(Error::TooLarge)
        }
    }
}

fn widen(least: &mut [f64], most: &mut [f64], lows: &[f64], highs: &[f64]) {
    for ((least, most), (&low, &high)) in least.iter_mut().zip(most).zip(lows.iter().zip(highs)) {
        *least = if low < *least { low } else { *least };
        *most = if high > *most { high } else { *most };
    }
}
