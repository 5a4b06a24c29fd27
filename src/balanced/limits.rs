//! The limits on the clusters' loads: as a user gives them, and in the solver's integers.
//!
//! Every supply is a whole number of *units*, where a unit is the greatest power of two that divides all
//! weights. So is every load, and limits are rounded inwards to whole units.

use super::integers::{Integer, Widest, sum};
use crate::base::{Error, MIN_EXPONENT, Result, collect, filled, require_shape, round_ratio, split_float};
use crate::data::{Rows, Stats};
use crate::exec::Executor;

/// What the limits of a [`BalancedKMeans`](crate::BalancedKMeans) count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Balance {
    /// The rows of a cluster, whatever their weights.
    #[default]
    Rows,
    /// The sum of their weights.
    Weight,
}

/// A limit on the size of a cluster.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SizeLimit {
    /// The same count for all clusters.
    All(usize),
    /// A count for each cluster.
    Each(Vec<usize>),
    /// The same real number for all clusters. Only [`Balance::Weight`] takes one that is not whole.
    AllReal(f64),
    /// A real number for each cluster.
    EachReal(Vec<f64>),
}

impl From<usize> for SizeLimit {
    fn from(count: usize) -> Self {
        Self::All(count)
    }
}

impl From<Vec<usize>> for SizeLimit {
    fn from(counts: Vec<usize>) -> Self {
        Self::Each(counts)
    }
}

impl From<f64> for SizeLimit {
    fn from(limit: f64) -> Self {
        Self::AllReal(limit)
    }
}

impl From<Vec<f64>> for SizeLimit {
    fn from(limits: Vec<f64>) -> Self {
        Self::EachReal(limits)
    }
}

impl SizeLimit {
    fn of(&self, cluster: usize) -> f64 {
        match self {
            Self::All(count) => *count as f64,
            Self::Each(counts) => counts[cluster] as f64,
            Self::AllReal(limit) => *limit,
            Self::EachReal(limits) => limits[cluster],
        }
    }

    /// The number of its values, unless it is one for all clusters.
    fn len(&self) -> Option<usize> {
        match self {
            Self::Each(counts) => Some(counts.len()),
            Self::EachReal(limits) => Some(limits.len()),
            Self::All(_) | Self::AllReal(_) => None,
        }
    }
}

/// The limits as a user gives them. With neither, the loads are as equal as they can be.
#[derive(Clone, Debug, Default)]
pub(crate) struct SizeOptions {
    pub balance: Balance,
    pub min: Option<SizeLimit>,
    pub max: Option<SizeLimit>,
}

/// The least and the greatest load of one cluster, in units.
#[derive(Clone, Copy)]
pub(super) struct Limits<I> {
    pub min: I,
    pub max: I,
}

/// What the rows add to the loads.
#[derive(Clone, Copy)]
pub(super) struct Supplies {
    pub by_weight: bool,
    /// A unit is two to this power.
    exponent: i32,
    pub total: Widest,
    pub heaviest: Widest,
    heaviest_row: usize,
}

impl Supplies {
    fn of_rows(n_rows: usize) -> Self {
        Self {
            by_weight: false,
            exponent: 0,
            total: Widest::from_u64(n_rows as u64),
            heaviest: Widest::ONE,
            heaviest_row: 0,
        }
    }

    pub fn new(balance: Balance, rows: &Rows, stats: &Stats, exec: &Executor) -> Result<Self> {
        let Some((exponent, _)) = stats.weight_bits.filter(|_| balance == Balance::Weight) else {
            return Ok(Self::of_rows(rows.len()));
        };
        if stats.total_weight.is_zero() {
            return Err(Error::ZeroWeights);
        }
        let mut heaviest_row = 0;
        exec.for_each(1, 0..rows.len(), |row| {
            if rows.weight(row) > rows.weight(heaviest_row) {
                heaviest_row = row
            }
        })?;
        let total = (stats.total_weight.to_integer() >> (exponent - MIN_EXPONENT)).to_signed_bytes_le();
        let total = Widest::from_le_slice(&total).expect("the type holds any sum of weights");
        let heaviest = Widest::from_float(rows.weight(heaviest_row), exponent);
        Ok(Self { by_weight: true, exponent, total, heaviest, heaviest_row })
    }

    #[inline(always)]
    pub fn of<I: Integer>(&self, rows: &Rows, row: usize) -> I {
        if self.by_weight { I::from_float(rows.weight(row), self.exponent) } else { I::ONE }
    }

    #[inline(always)]
    pub fn has(&self, rows: &Rows, row: usize) -> bool {
        !self.by_weight || rows.weight(row) > 0.0
    }

    /// The rows whose weighted costs are those of one unit of flow.
    pub fn cost_rows<'a>(&self, rows: Rows<'a>) -> Rows<'a> {
        Rows { weights: rows.weights.filter(|_| !self.by_weight), ..rows }
    }

    /// A load as users see it: rounded once to float64.
    pub fn to_weight(self, load: Widest) -> f64 {
        round_ratio(num_bigint::BigInt::from_signed_bytes_le(&load.to_le_bytes()), 1.into(), self.exponent)
    }

    /// The greatest load that [rounds](Self::to_weight) to at most `limit`, which must not be negative.
    fn at_most(&self, limit: f64) -> Widest {
        let (digits, exponent) = split_float(limit.min(f64::MAX));
        // This is half way to the next float, and rounds to the even one of the two.
        let middle = Widest::from_u64(2 * digits + 1);
        match exponent - 1 - self.exponent {
            shift @ ..0 => middle >> (-shift).min(64),
            shift => (middle << shift as u32) - Widest::from_u64(digits % 2),
        }
    }
}

impl SizeOptions {
    pub fn is_equal(&self) -> bool {
        self.min.is_none() && self.max.is_none()
    }

    /// Refuses what is wrong whatever the values of the rows and of their weights.
    pub fn check(&self, n_rows: usize, n_clusters: usize) -> Result<()> {
        for (name, what, limit) in
            [("size_min", "values of size_min", &self.min), ("size_max", "values of size_max", &self.max)]
        {
            let Some(limit) = limit else { continue };
            require_shape(what, limit.len().unwrap_or(n_clusters), n_clusters)?;
            let is_valid = |value: f64| {
                let is_whole = value.fract() == 0.0 || self.balance == Balance::Weight;
                value >= 0.0 && if value.is_finite() { is_whole } else { name == "size_max" }
            };
            if let Some(value) =
                (0..limit.len().unwrap_or(1)).map(|cluster| limit.of(cluster)).find(|&value| !is_valid(value))
            {
                let kind = if self.balance == Balance::Weight { "a weight" } else { "a count of rows" };
                let advice = match name {
                    _ if value > 0.0 && value.is_finite() => {
                        "For limits on sample_weight, give balance='weight'."
                    }
                    "size_max" => "For no limit, give np.inf.",
                    _ => "For no limit, give 0.",
                };
                // Python writes `nan` where Rust writes `NaN`.
                let value = value.to_string().to_lowercase();
                return Err(Error::InvalidOption(format!(
                    "{name} must be {kind}, or a list with one for each cluster, but it has {value}. {advice}"
                )));
            }
        }
        if self.balance == Balance::Rows {
            self.limits(&Supplies::of_rows(n_rows), n_clusters).map(drop)
        } else {
            Ok(())
        }
    }

    /// A cluster's `[size_min, size_max]`.
    pub(super) fn of(&self, cluster: usize) -> [f64; 2] {
        [(&self.min, 0.0), (&self.max, f64::INFINITY)]
            .map(|(limit, none)| limit.as_ref().map_or(none, |limit| limit.of(cluster)))
    }

    /// Each cluster's limits, of which no maximum is above the total. Refuses those that divisible rows
    /// cannot meet.
    pub(super) fn limits(&self, supplies: &Supplies, n_clusters: usize) -> Result<Vec<Limits<Widest>>> {
        let (total, count) = (supplies.total, Widest::from_u64(n_clusters as u64));
        if self.is_equal() {
            return filled(
                n_clusters,
                Limits { min: total / count, max: (total + count - Widest::ONE) / count },
            );
        }
        let limits = collect((0..n_clusters).map(|cluster| {
            let [min, max] = self.of(cluster);
            let min = if min == 0.0 { Widest::ZERO } else { supplies.at_most(min.next_down()) + Widest::ONE };
            Limits { min, max: supplies.at_most(max).min(total) }
        }))?;
        if let Some((cluster, [min, max])) =
            (0..n_clusters).map(|cluster| self.of(cluster)).enumerate().find(|(_, [min, max])| min > max)
        {
            return Err(Error::InvalidOption(format!(
                "Cluster {cluster} has size_min={min} above size_max={max}."
            )));
        }
        let (least, most) =
            (sum(limits.iter().map(|limits| limits.min)), sum(limits.iter().map(|limits| limits.max)));
        let unit = if self.balance == Balance::Weight { "in weight" } else { "rows" };
        for (side, is_broken, limit, bound, verb) in [
            (1, most < total, &self.max, "at most", "hold"),
            (0, least > total, &self.min, "at least", "need"),
        ] {
            let Some(limit) = limit.as_ref().filter(|_| is_broken) else { continue };
            let sizes =
                limit.len().map_or(format!("{} {unit}", with_commas(limit.of(0))), |_| "these sizes".into());
            // Loads are whole numbers of units, so limits whose plain sum would do can still fall short.
            let plain: f64 = (0..n_clusters).map(|cluster| limit.of(cluster)).sum();
            let is_plain = [plain > supplies.to_weight(total), plain < supplies.to_weight(total)][side];
            let asked = if is_plain { plain } else { supplies.to_weight([least, most][side]) };
            let [clusters, asked, total] =
                [n_clusters as f64, asked, supplies.to_weight(total)].map(with_commas);
            let subject = match self.balance {
                Balance::Rows => "X has",
                Balance::Weight if supplies.by_weight => "the weights add up to",
                Balance::Weight => "without sample_weight each row weighs 1, and X has",
            };
            let cause =
                format!("{clusters} clusters of {bound} {sizes} {verb} {asked}, but {subject} {total}.");
            return Err(if supplies.by_weight {
                self.refuse_with_advice(&cause, supplies, n_clusters)
            } else {
                Error::InvalidOption(cause)
            });
        }
        if limits.iter().any(|limits| limits.min > limits.max) {
            return Err(self.refuse_with_advice(
                "No sum of the weights lies between size_min and size_max.",
                supplies,
                n_clusters,
            ));
        }
        if limits.iter().all(|limits| limits.max < supplies.heaviest) {
            let cause = format!(
                "The weight of row {} is above every size_max. Split that row into several, or raise the limit.",
                supplies.heaviest_row
            );
            return Err(self.refuse_with_advice(&cause, supplies, n_clusters));
        }
        Ok(limits)
    }

    /// Refuses limits on weight for this `cause`, and names some that are still feasible when tightened by
    /// the heaviest weight, and so are sure to be met.
    pub(super) fn refuse_with_advice(&self, cause: &str, supplies: &Supplies, n_clusters: usize) -> Error {
        let [total, heaviest] = [supplies.total, supplies.heaviest].map(|load| supplies.to_weight(load));
        // Advice is rounded outwards, to about a hundredth of the room that it needs.
        let (mean, room) = (total / n_clusters as f64, heaviest.max(total * 1e-9));
        let places = (2.0 - room.log10().floor()) as i32;
        let rounded = |value: f64, outwards: f64| {
            let digits = ((value / room + outwards * 1e-4)
                * room
                * 10.0_f64.powi(places / 2)
                * 10.0_f64.powi(places - places / 2)
                * outwards)
                .ceil()
                * outwards;
            format!("{digits}e{}", -places).parse().unwrap_or(value)
        };
        let advice = if [&self.min, &self.max].into_iter().flatten().any(|limit| limit.len().is_some()) {
            let [least, most] =
                [0, 1].map(|side| (0..n_clusters).map(|cluster| self.of(cluster)[side]).sum::<f64>());
            let n_open = (0..n_clusters).filter(|&cluster| self.of(cluster)[1] > 0.0).count().max(1);
            // Only the minimums that are positive can be lowered, and one of them may have to take it all.
            let missing = (least - total).max((total - most) / n_open as f64).max(0.0);
            let min = self.min.as_ref().map(|_| "lowering each size_min");
            let max = self.max.as_ref().map(|_| "raising each size_max");
            let changes = [min, max].into_iter().flatten().collect::<Vec<_>>().join(" and ");
            format!("{changes} that is not 0 by {}", with_commas(rounded(room + missing, 1.0)))
        } else {
            let [min, max] = self.of(0);
            let min = self.min.as_ref().map(|_| ("size_min", min.min(rounded(mean - room, -1.0)).max(0.0)));
            let max = self.max.as_ref().map(|_| ("size_max", max.max(rounded(mean + room, 1.0))));
            let named = [min, max]
                .into_iter()
                .flatten()
                .map(|(name, limit)| format!("{name}={}", with_commas(limit).replace(',', "")));
            named.collect::<Vec<_>>().join(" and ")
        };
        Error::InvalidOption(format!(
            "{cause} The heaviest row weighs {}, so {advice} would work for certain, \
             and tighter limits often do.",
            with_commas(heaviest)
        ))
    }
}

/// Formats a number to 15 digits, with a comma between thousands.
pub(super) fn with_commas(value: f64) -> String {
    let value = format!("{value:.14e}").parse().unwrap_or(value);
    if !(1e-5..1e18).contains(&value) && value != 0.0 {
        return format!("{value:e}");
    }
    let mut text = value.to_string();
    let whole = text.find('.').unwrap_or(text.len());
    (1..whole).rev().skip(2).step_by(3).for_each(|position| text.insert(position, ','));
    text
}

impl<I: Integer> Limits<I> {
    /// The load nearest to `load` that the optimality condition allows at this dual price.
    #[inline]
    pub fn target(&self, load: I, price: I) -> I {
        match price.cmp(&I::ZERO) {
            std::cmp::Ordering::Less => self.min,
            std::cmp::Ordering::Equal => load.clamp(self.min, self.max),
            std::cmp::Ordering::Greater => self.max,
        }
    }
}
