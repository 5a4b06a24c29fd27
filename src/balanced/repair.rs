//! Heuristics for limits that are too tight for the rounding's guarantee. Meeting those is bin packing, which
//! is NP-hard, so these may fail where a solution exists. They depend on the rows and the centres alone.

use super::costs::{CostMatrix, RowCosts};
use super::integers::{Integer, Widest};
use super::limits::{Limits, Supplies};
use crate::base::{Result, collect, filled, push};
use crate::data::Rows;

/// An exchange between two clusters considers this many rows of each.
const MAX_OFFERS: usize = 128;
/// A repair gives up after this many exchanges for each cluster.
const MAX_EXCHANGES: usize = 32;

pub(super) struct Repair<'a> {
    /// Its costs are those of one unit of weight.
    pub matrix: CostMatrix<'a>,
    /// The rows with their weights.
    pub rows: &'a Rows<'a>,
    pub supplies: &'a Supplies,
    pub limits: &'a [Limits<Widest>],
}

/// A row and its cluster.
type Placed = (u32, u32);
/// A row that a cluster could give to another, with its weight and the rise of the total cost. `None` is no
/// row.
type Offer = (Option<u32>, f64, f64);

impl Repair<'_> {
    /// Chooses a cluster for each row whose supply is above `threshold`, heaviest first. A row keeps its
    /// label while that cluster has room beside the heavier rows, and else takes the nearest that has, or the
    /// one with the most room. Returns those, and the clusters' loads from them.
    pub fn place_heavy_rows(&self, threshold: Widest, labels: &[u32]) -> Result<(Vec<Placed>, Vec<Widest>)> {
        let (rows, least) = (self.rows, self.supplies.to_weight(threshold));
        let mut heavy = rows.filter(|row| rows.weight(row) > least, self.matrix.exec)?;
        heavy.sort_unstable_by_key(|&row| (std::cmp::Reverse(rows.weight(row as usize).to_bits()), row));
        let (mut costs, mut placed) = (RowCosts::new(self.matrix), Vec::new());
        let mut rooms = collect(self.limits.iter().map(|limits| limits.max))?;
        self.matrix.exec.try_for_each(256, heavy, |row| {
            let (supply, mut cluster) =
                (self.supplies.of::<Widest>(rows, row as usize), labels[row as usize] as usize);
            if rooms[cluster] < supply {
                costs.load(row)?;
                let mut best = (Widest::INFINITY, 0, 0);
                for (other, &room) in rooms.iter().enumerate() {
                    best = best.min((
                        (supply - room).max(Widest::ZERO),
                        costs.cost(other as u32)?.to_bits(),
                        other,
                    ));
                }
                cluster = best.2;
            }
            rooms[cluster] -= supply;
            push(&mut placed, (row, cluster as u32))
        })?;
        Ok((placed, collect(self.limits.iter().zip(rooms).map(|(limits, room)| limits.max - room))?))
    }

    /// Moves and swaps rows while that brings the `loads` nearer to the limits. Each cluster that is off
    /// exchanges rows with the nearest one that can help.
    pub fn exchange_rows(&self, labels: &mut [u32], loads: &mut [Widest]) -> Result<()> {
        let CostMatrix { centers, exec, .. } = self.matrix;
        let mut members = filled(loads.len(), Vec::new())?;
        let weighted = (0..labels.len()).filter(|&row| self.rows.weight(row) > 0.0);
        exec.try_for_each(8, weighted, |row| push(&mut members[labels[row] as usize], row as u32))?;
        let (mut costs, mut n_left, mut has_gained) =
            (RowCosts::new(self.matrix), MAX_EXCHANGES * loads.len(), true);
        let center_rows = &Rows { metric: self.rows.metric, ..centers.as_rows() };
        let mut between = RowCosts::new(CostMatrix { rows: center_rows, ..self.matrix });
        while std::mem::take(&mut has_gained) {
            for own in 0..loads.len() {
                if self.limits[own].excess(loads[own]) == Widest::ZERO {
                    continue;
                }
                between.load(own as u32)?;
                let mut others = collect((0..loads.len()).map(|other| (0, other)))?;
                others.iter_mut().try_for_each(|(cost, other)| {
                    between.cost(*other as u32).map(|found| *cost = found.to_bits())
                })?;
                others.sort_unstable();
                for (_, other) in others.into_iter().filter(|&(_, other)| other != own) {
                    while n_left > 0
                        && self.exchange([own, other], &mut members, labels, loads, &mut costs)?
                    {
                        (n_left, has_gained) = (n_left - 1, true);
                    }
                }
            }
        }
        Ok(())
    }

    /// Makes the move or the swap that leaves two clusters nearest to their limits, and of several the
    /// cheapest. Returns whether that was a gain.
    fn exchange(
        &self,
        pair: [usize; 2],
        members: &mut [Vec<u32>],
        labels: &mut [u32],
        loads: &mut [Widest],
        costs: &mut RowCosts,
    ) -> Result<bool> {
        let [own, other] = pair;
        let (excess, limits) = (self.limits[own].excess(loads[own]), self.limits[other]);
        if excess == Widest::ZERO
            || if excess > Widest::ZERO { loads[other] >= limits.max } else { loads[other] <= limits.min }
        {
            return Ok(false);
        }
        self.matrix.exec.checkpoint()?;
        // The weights that each of the two may gain.
        let [own_range, other_range] = pair.map(|cluster| {
            [self.limits[cluster].min, self.limits[cluster].max]
                .map(|limit| self.supplies.to_weight(limit - loads[cluster]))
        });
        let outside = |gain: f64, [least, most]: [f64; 2]| (least - gain).max(gain - most).max(0.0);
        let left_after = |gain: f64| outside(gain, own_range) + outside(-gain, other_range);
        let (mut best, mut rows) = ((left_after(0.0), f64::NEG_INFINITY), [None; 2]);
        let taken = self.offers(&members[other], [other, own], costs)?;
        for (given, given_weight, given_cost) in self.offers(&members[own], pair, costs)? {
            for &(taken, taken_weight, taken_cost) in &taken {
                let outcome = (left_after(taken_weight - given_weight), given_cost + taken_cost);
                if outcome < best {
                    (best, rows) = (outcome, [given, taken]);
                }
            }
        }
        for (row, [from, to]) in rows.into_iter().zip([pair, [other, own]]) {
            let Some(row) = row else { continue };
            let supply: Widest = self.supplies.of(self.rows, row as usize);
            (loads[from], loads[to], labels[row as usize]) =
                (loads[from] - supply, loads[to] + supply, to as u32);
            members[from].retain(|&member| member != row);
            push(&mut members[to], row)?;
        }
        Ok(rows != [None; 2])
    }

    /// No row, and the `members` of the cluster `from` that are cheapest to move to `to`, for each unit of
    /// weight.
    fn offers(&self, members: &[u32], [from, to]: [usize; 2], costs: &mut RowCosts) -> Result<Vec<Offer>> {
        let mut rises = collect(members.iter().map(|&row| (0.0, row)))?;
        for (rise, row) in &mut rises {
            costs.load(*row)?;
            *rise = costs.cost(to as u32)? - costs.cost(from as u32)?;
        }
        rises.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let weight = |row: u32| self.rows.weight(row as usize);
        let scaled = |row: u32| self.rows.weight_scale.apply(weight(row));
        let mut offers = collect(
            rises.iter().take(MAX_OFFERS).map(|&(rise, row)| (Some(row), weight(row), scaled(row) * rise)),
        )?;
        push(&mut offers, (None, 0.0, 0.0))?;
        Ok(offers)
    }
}

impl Limits<Widest> {
    /// How far a load is above the maximum. It is negative below the minimum.
    pub fn excess(&self, load: Widest) -> Widest {
        load - load.clamp(self.min, self.max)
    }
}
