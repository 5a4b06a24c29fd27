//! One transportation problem: some rows, their flow, and the bounds that labelling leaves.
//!
//! The finest level has the distinct rows of X. Each coarser one is a sample of the level before. Within a
//! level, a *row* is a position among its own rows.

use super::flow::{Flow, Share};
use super::lazy_edges::RowByMargin;
use super::strips::Strips;
use crate::balanced::integers::{Integer, sum};
use crate::balanced::limits::Limits;
use crate::base::{Buffer, Result, WorkCounts, collect, filled, push, reserve, uniform_at, zeros};
use crate::data::RowSet;
use crate::exec::Executor;

/// Stored in place of the margin of a row that may have several cheapest centres.
pub(super) const TIED: f32 = -1.0;

pub(super) struct Level<I> {
    /// For a sample, its rows' positions in the finest level, in ascending order.
    pub drawn: Option<Vec<u32>>,
    pub flow: Flow<I>,
    /// A lower bound on each row's margin under the prices that labelled it, in the units of scores, or
    /// [`TIED`].
    pub margins: Buffer<f32>,
    /// Room for the rows, sorted by cluster.
    pub by_cluster: Buffer<RowByMargin>,
    pub strips: Strips<I>,
    pub work: WorkCounts,
    /// The costs that the referee computed for rows that the filter left undecided. A more precise codec
    /// might save them.
    pub disputes: u64,
}

/// What the last paths, on any level, suggest for the next. None of it affects a result.
pub(super) struct Hints {
    /// For each cluster, the [batches](super::lazy_edges) of rows that the paths needed.
    pub n_batches: Vec<usize>,
    /// For each cluster, the margin up to which labelling should tell its rows' margins apart, in the units
    /// of scores.
    pub depths: Vec<f32>,
    /// For each cluster, its neighbours, with the share of the total supply that would move to each if its
    /// price rose by 1. It is empty if the clusters were too small to tell.
    pub densities: Vec<Vec<(u32, f64)>>,
    /// The rows of the finest level that the paths divided, with the fraction that each cluster got.
    pub shares: Vec<Share<f64>>,
}

impl Hints {
    pub fn none(n_clusters: usize) -> Result<Self> {
        Ok(Self {
            n_batches: zeros(n_clusters)?,
            depths: zeros(n_clusters)?,
            densities: Vec::new(),
            shares: Vec::new(),
        })
    }
}

/// The rows of the finest level that a level with these `drawn` rows has.
pub(super) fn rows_of(drawn: &Option<Vec<u32>>, n_rows: usize) -> RowSet<'_> {
    drawn.as_deref().map_or(RowSet::Range(0..n_rows), RowSet::List)
}

impl<I: Integer> Level<I> {
    pub fn new(drawn: Option<Vec<u32>>, flow: Flow<I>) -> Result<Self> {
        let (n_rows, n_clusters) = (flow.labels.len(), flow.loads.len());
        Ok(Self {
            drawn,
            flow,
            margins: Buffer::zeroed(n_rows)?,
            by_cluster: Buffer::zeroed(n_rows)?,
            strips: Strips::new(n_rows, n_clusters)?,
            work: WorkCounts::default(),
            disputes: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.margins.len()
    }

    pub fn total(&self) -> I {
        sum(self.flow.loads.iter().copied())
    }

    /// A stratified sample, with its rows' present labels. The supply is cut into `count` equal parts, in the
    /// order of the rows, and each part gives a supply of 1 to the row at a random point within it.
    ///
    /// So the sample's supplies are small whole numbers, whatever the weights, and its paths divide few rows.
    pub fn sample(&self, count: usize, exec: &Executor) -> Result<Self> {
        let (rows, share) = (rows_of(&self.drawn, self.len()), self.total().shares());
        let (mut drawn, mut supplies, mut labels) = (Vec::new(), Vec::new(), Vec::new());
        reserve(&mut drawn, count)?;
        reserve(&mut labels, count)?;
        let mut loads = filled(self.flow.loads.len(), I::ZERO)?;
        let point = |part: u64| (part as f64 + uniform_at(count as u64, part)) / count as f64;
        let (mut passed, mut part, mut next, unit) = (0.0, 0, point(0), share(I::ONE));
        exec.try_for_each(4, self.flow.labels.iter().enumerate(), |(row, &label)| {
            passed += self.flow.supplies.get(row).map_or(unit, |&supply| share(supply));
            let first = part;
            while next < passed && part < count as u64 {
                (part, next) = (part + 1, point(part + 1));
            }
            if part == first {
                return Ok(());
            }
            drawn.push(rows.get(row) as u32);
            labels.push(label);
            loads[label as usize] += I::from_u64(part - first);
            push(&mut supplies, I::from_u64(part - first))
        })?;
        Self::new(Some(drawn), Flow::new(supplies, labels, loads))
    }

    /// Limits that a new `sample` can meet, and under which its prices approximate this level's.
    ///
    /// Scaling all `limits` alike would treat sampling noise as imbalance. So the part of a limit that a
    /// cluster's present rows fill is scaled by that cluster's own sampling rate. Only the rows that must
    /// change label then add noise to the prices.
    pub fn limits_of(&self, sample: &Self, limits: &[Limits<I>]) -> Result<Vec<Limits<I>>> {
        /// Limits are first computed in these fractions of the sample's unit of supply.
        const PARTS: f64 = 1024.0;
        let (share, n_units) = (self.total().shares(), sample.total().to_float(0));
        // Each cluster's `[min, max - min]`.
        let clusters = limits.iter().zip(&self.flow.loads).zip(&sample.flow.loads);
        let unbiased = collect(clusters.map(|((limits, &load), sampled)| {
            let [min, max] = [limits.min, limits.max].map(|limit| {
                let filled = if limit >= load { 1.0 } else { load.shares()(limit) };
                ((share((limit - load).max(I::ZERO)) * n_units + sampled.to_float(0) * filled) * PARTS).ceil()
                    as u128
            });
            [min, max.saturating_sub(min)]
        }))?;
        let [least, width] = [0, 1].map(|part| unbiased.iter().map(|limits| limits[part]).sum::<u128>());
        // Limits are scaled by `n_units / divisor`. That is `1 / PARTS`, unless the sample could then not
        // meet them.
        let divisor = ((n_units * PARTS) as u128).clamp(least, least + width).max(1);
        // The running totals are rounded, the minimums down and the widths up, so the sums of the limits
        // enclose `n_units` and tight limits stay tight. If each cluster's were rounded outwards on their
        // own, every crowded cluster would get a spare row, and the prices would come out too even.
        let (mut least_rest, mut width_rest) = (0, divisor - 1);
        let scaled = |parts: u128, rest: &mut u128| {
            let total = parts * n_units as u128 + *rest;
            *rest = total % divisor;
            I::from_u64((total / divisor) as u64)
        };
        collect(unbiased.iter().map(|&[least, width]| {
            let min = scaled(least, &mut least_rest);
            Limits { min, max: min + scaled(width, &mut width_rest) }
        }))
    }
}
