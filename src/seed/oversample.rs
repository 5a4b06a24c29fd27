//! The rows' side of k-means||, whose driver is `driver::scalable`: each row's nearest candidate so far.

use std::ops::Range;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::seeder::Seeder;
use crate::base::{Buffer, Result, zeros};
use crate::data::{Centers, CopiedRows, RankedRows, RowSet, Rows};
use crate::exact::{Labels, cost_block_size, for_each_cost_block};
use crate::exec::{Executor, blocks};
use crate::search::{Index, SlotOrder};

/// The rows drawn so far.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CandidateRounds {
    values: CopiedRows,
    /// The number of candidates at the start whose values are left out, because the worker has seen them
    /// already.
    left_out: usize,
    /// The candidates of each round.
    rounds: Vec<Range<usize>>,
}

impl CandidateRounds {
    pub fn push_round(&mut self, drawn: &RankedRows, exec: &Executor) -> Result<()> {
        self.rounds.push(self.values.len()..self.values.len() + drawn.rows.len());
        self.values.extend(&drawn.values.rows(), RowSet::Range(0..drawn.rows.len()), exec)
    }

    pub fn n_rounds(&self) -> usize {
        self.rounds.len()
    }

    /// A copy without the values of the first `seen` rounds, of which there is at least one.
    pub fn after(&self, seen: usize, exec: &Executor) -> Result<Self> {
        let left_out = self.rounds[seen - 1].end;
        let mut values = CopiedRows::default();
        values.extend(&self.rows(), RowSet::Range(left_out..self.values.len()), exec)?;
        Ok(Self { values, left_out, rounds: self.rounds.clone() })
    }

    pub fn rows(&self) -> Rows<'_> {
        self.values.rows()
    }
}

/// Each row's nearest candidate so far.
pub(crate) struct NearestCandidates {
    pub seed: u64,
    pub rounds: usize,
    pub candidates: usize,
    pub labels: Buffer<u32>,
    pub costs: Buffer<f64>,
}

/// A row's nearest candidate in the groups of one round so far.
#[derive(Clone, Copy, Zeroable)]
struct BestCandidate {
    label: u32,
    estimate: f64,
    /// The referee's cost. Groups are compared by it, so that the result does not depend on their size.
    cost: f64,
}

impl NearestCandidates {
    /// Brings `known` up to date with the rounds that it has not seen. It takes them one by one, so that a
    /// lost cache is rebuilt to the same bits.
    pub fn advance(
        known: Option<Self>,
        seed: u64,
        candidates: &CandidateRounds,
        n_clusters: usize,
        mut seeder: Seeder,
    ) -> Result<Self> {
        let rows = seeder.rows;
        let rounds = &candidates.rounds;
        let mut nearest = match known.filter(|known| known.seed == seed && known.rounds <= rounds.len()) {
            Some(known) => known,
            None => Self {
                seed,
                rounds: 0,
                candidates: 0,
                labels: Buffer::zeroed(rows.len())?,
                costs: Buffer::zeroed(rows.len())?,
            },
        };
        // A search needs dense centres, which with their panels take 16 bytes a value. So sparse candidates
        // are searched in groups that fit the budget.
        let group_size = match rows.matrix.is_compressed() {
            true => (seeder.budget / 4 / (16 * rows.n_features())).max(n_clusters.div_ceil(2)),
            false => usize::MAX / 2,
        };
        for round in &rounds[nearest.rounds..] {
            nearest.add_round(candidates, round.clone(), group_size, &mut seeder)?;
        }
        nearest.rounds = rounds.len();
        nearest.candidates = candidates.left_out + candidates.values.len();
        Ok(nearest)
    }

    fn add_round(
        &mut self,
        candidates: &CandidateRounds,
        round: Range<usize>,
        group_size: usize,
        seeder: &mut Seeder,
    ) -> Result<()> {
        let rows = seeder.rows;
        let scaling = seeder.scaling;
        let exec = seeder.exec;
        let size = cost_block_size(seeder.rows);
        let mut bests = zeros::<BestCandidate>(if round.len() > group_size { rows.len() } else { 0 })?;
        let mut found = zeros(rows.len())?;
        for group in blocks(round.clone(), group_size) {
            let held = group.start - candidates.left_out..group.end - candidates.left_out;
            let centers = &Centers::from_rows(&candidates.rows(), RowSet::Range(held), exec)?;
            seeder.search(&Index::new(scaling, SlotOrder::Fastest), centers)?.label_rows(&mut found)?;
            let bests = bests.chunks_mut(size).chain(std::iter::repeat_with(Default::default));
            let outputs = self.labels.chunks_mut(size).zip(self.costs.chunks_mut(size)).zip(bests);
            let found = Labels { labels: &found, positions: None };
            for_each_cost_block(rows, centers, found, exec, outputs, |(), output, costed| {
                let ((labels, costs), bests) = output;
                for (index, row) in costed.block.enumerate() {
                    let center = costed.labels[index];
                    let estimate = costed.costs[index];
                    let mut best = BestCandidate { label: group.start as u32 + center, estimate, cost: 0.0 };
                    if let Some(so_far) = bests.get_mut(index) {
                        costed.referee.load(row)?;
                        best.cost = costed.referee.cost(center as usize)?;
                        if group.start == round.start || best.cost < so_far.cost {
                            *so_far = best;
                        }
                        best = *so_far;
                    }
                    if group.end == round.end && (round.start == 0 || best.estimate < costs[index]) {
                        labels[index] = best.label;
                        costs[index] = best.estimate;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
