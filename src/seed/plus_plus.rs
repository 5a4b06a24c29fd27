//! Greedy k-means++: Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding" (2007).
//!
//! ```text
//! pick a row, drawn by effective weight
//! until there are k picks:
//!     draw a few candidates by D² weight
//!     pick the first that leaves the least total D² weight, summed exactly and rounded once
//! ```
//!
//! Fixed centres count as earlier picks, and take the place of the first line.
//!
//! A row's *D² weight* is its weight times its cost for the nearest pick, and a candidate's *gain* is the
//! amount by which it would lower their total. Invariant, for every row `i` and every pick `p`, with equality
//! in the first line for its nearest pick:
//!
//! ```text
//! d2_weights[i] <= weight[i] * cost(i, p)
//! nearest_upper[i] >= min over p of d(i, p)
//! ```
//!
//! A [filter](crate::search::sink::gains) bounds each candidate's gain, and finds the rows that it might
//! take. The referee computes the costs of only those, and only for candidates that might win.

use std::ops::Range;

use num_bigint::BigInt;

use super::d2_weights::{CHUNK, D2Weights, rounded_sum};
use super::seeder::Seeder;
use crate::base::{
    Buffer, Error, ExactSum, ROUNDOFF_64, Result, WorkCounts, collect, filled, push, require, reserve,
    round_units, zeros,
};
use crate::data::{Centers, RowSet};
use crate::exact::{CostEvaluator, Referee};
use crate::exec::{Callbacks, blocks};
use crate::kernel::scan::IndexList;
use crate::kernel::tile::TILE;
use crate::kernel::{Cpu, vectorized};
use crate::search::{
    BlockState, GAIN_ERROR, Gain, GainScratch, Index, RoundedWeights, SearchContext, SlotOrder, Use,
    ZERO_WEIGHT,
};

/// If two gains differ by less than this share of the total D² weight, the totals that they leave may round
/// to the same float, and so tie. That rounding needs `2 ROUNDOFF_64`, the rounding of the weights another
/// `2 ROUNDOFF_64`, and the rest is spare.
const TIE_TOLERANCE: f64 = 128.0 * ROUNDOFF_64;

/// The number of candidates for each of `count` picks, as in scikit-learn.
pub(crate) fn default_trials(count: usize) -> usize {
    2 + (count as f64).ln() as usize
}

pub(crate) struct Seeded {
    pub picks: Vec<u32>,
    /// For each row, the first pick that leaves it the least D² weight. Empty unless asked for.
    pub labels: Buffer<u32>,
}

/// What is known of the rows between two picks.
struct Picking {
    d2_weights: D2Weights,
    nearest_upper: Buffer<f32>,
    labels: Buffer<u32>,
    /// For each tile, for each candidate, a bit for each row that it might take.
    hits: Buffer<u16>,
    weights: RoundedWeights,
    /// The rows of a task: whole chunks of D² weights.
    block_size: usize,
    /// How many costs the referee computed for this pick that a more precise codec would have saved.
    wasted: u64,
}

impl Seeder<'_> {
    /// Picks `count` rows. Each is the best of `trials` candidates.
    pub fn plus_plus(
        &mut self,
        count: usize,
        trials: Option<usize>,
        callbacks: &mut dyn Callbacks,
    ) -> Result<Vec<u32>> {
        Ok(self.pick_rows(None, count, trials, false, callbacks)?.picks)
    }

    /// The same beside some `fixed` centres, or with each row's nearest pick if it is to be `labelled`.
    pub fn pick_rows(
        &mut self,
        fixed: Option<&Centers>,
        count: usize,
        trials: Option<usize>,
        labelled: bool,
        callbacks: &mut dyn Callbacks,
    ) -> Result<Seeded> {
        let rows = self.rows;
        let exec = self.exec;
        let trials = trials.unwrap_or(default_trials(count + fixed.map_or(0, Centers::len)));
        require(trials > 0, "n_local_trials must be at least 1.")?;
        let n_plain = usize::from(fixed.is_none());
        let uniforms =
            callbacks.uniforms((count - n_plain).saturating_mul(trials).saturating_add(n_plain))?;
        let d2_weights = D2Weights::initial(rows, exec)?;
        let mut picks = Vec::new();
        reserve(&mut picks, count)?;
        if fixed.is_none() {
            picks.push(d2_weights.draw(uniforms[0], exec)?);
        }
        let tiles = rows.len().div_ceil(TILE);
        let nearest_upper = Buffer::zeroed(tiles * TILE)?;
        let hits = Buffer::zeroed(tiles.saturating_mul(trials))?;
        let block_size = exec
            .task_size(rows.len(), trials * rows.read_work(), (1 << 17) / rows.row_work())
            .next_multiple_of(CHUNK);
        let weights = RoundedWeights::new(rows, exec)?;
        let labels = Buffer::zeroed(if labelled { rows.len() } else { 0 })?;
        let mut state = Picking { d2_weights, nearest_upper, labels, hits, weights, block_size, wasted: 0 };
        state.nearest_upper[rows.len()..].fill(ZERO_WEIGHT);
        if let Some(fixed) = fixed {
            self.start_from(fixed, &mut state)?;
        }
        let mut initial = None;
        // This is a copy, because how a codec does in seeding says little about how it will do in the passes.
        let mut chooser = *self.chooser;
        for uniforms in uniforms[n_plain..].chunks_exact(trials) {
            let encoding =
                chooser.choose(Use::Seeding { n_picked: picks.len(), n_clusters: count }, rows, exec);
            let context = self.encoded_rows.context(encoding, rows, self.scaling, self.budget, exec)?;
            if picks.len() == 1 && fixed.is_none() {
                state.commit(&context, &Centers::from_rows(rows, RowSet::List(&picks), exec)?, None, 0)?;
            }
            if state.d2_weights.total() > 0.0 {
                let label = (labelled || picks.len() + 1 < count).then_some(picks.len() as u32);
                picks.push(state.pick(&context, uniforms, label, !picks.is_empty())?);
            } else {
                // Every row coincides with a pick, so all candidates tie, and the first wins.
                let initial = match &mut initial {
                    Some(initial) => initial,
                    None => initial.insert(D2Weights::initial(rows, exec)?),
                };
                picks.push(initial.draw(uniforms[0], exec)?);
            }
            let work = WorkCounts {
                rows_visited: rows.len() as u64,
                filter_distances: (trials * rows.len()) as u64,
                referee_distances: std::mem::take(&mut state.wasted),
                ..WorkCounts::default()
            };
            chooser.record_pick(encoding, work, rows, count - picks.len());
            callbacks.on_seeding(picks.len(), count)?;
        }
        Ok(Seeded { picks, labels: state.labels })
    }

    /// Gives each row the D² weight of its nearest `fixed` centre.
    fn start_from(&mut self, fixed: &Centers, state: &mut Picking) -> Result<()> {
        let Self { rows, scaling, exec, .. } = *self;
        let mut nearest = zeros(rows.len())?;
        self.search(&Index::new(scaling, SlotOrder::Fastest), fixed)?.label_rows(&mut nearest)?;
        let (size, mut values) = (state.block_size, zeros::<f64>(rows.len())?);
        let tasks = blocks(0..rows.len(), size)
            .zip(values.chunks_mut(size).zip(state.nearest_upper.chunks_mut(size)));
        let new_state = || Referee::new(rows, fixed, exec);
        exec.par_fold(
            4 * rows.read_work(),
            tasks,
            new_state,
            |referee, (block, (values, nearest_upper))| {
                for ((row, value), upper) in block.zip(values).zip(nearest_upper) {
                    referee.load(row)?;
                    let cost = referee.cost(nearest[row] as usize)?;
                    *value = rows.scaled_weight(row) * cost;
                    *upper = if *value > 0.0 { scaling.upper_bound(cost) } else { ZERO_WEIGHT };
                }
                Ok(())
            },
        )?;
        state.d2_weights = D2Weights::new(rows.len(), |row| values[row], exec)?;
        // The scale of the weights has room for costs far above those among the rows, but not for any.
        if (2.0 * state.d2_weights.total()).is_finite() { Ok(()) } else { Err(Error::TooLarge) }
    }
}

impl Picking {
    /// Draws a candidate for each of the `uniforms`, and returns the best. The rows that it takes get its
    /// `label`. Without a label they are not updated, which saves time on the last pick.
    ///
    /// The filter needs each row's nearest pick to be within the range of the data. Fixed centres may be any
    /// distance away, so the first pick after them is not `filtered`.
    fn pick(
        &mut self,
        context: &SearchContext,
        uniforms: &[f64],
        label: Option<u32>,
        filtered: bool,
    ) -> Result<u32> {
        let mut drawn = Vec::new();
        for &uniform in uniforms {
            let row = self.d2_weights.draw(uniform, context.exec)?;
            if !drawn.contains(&row) {
                push(&mut drawn, row)?;
            }
        }
        let candidates = Centers::from_rows(context.rows, RowSet::List(&drawn), context.exec)?;
        let tie_tolerance =
            self.d2_weights.total() * TIE_TOLERANCE + context.rows.len() as f64 * f64::MIN_POSITIVE;
        let mut undecided = collect(0..drawn.len())?;
        if filtered {
            let gains = self.bound_gains(context, &candidates)?;
            let best_lower = gains.iter().map(|gain| gain.low).fold(0.0, f64::max) * (1.0 - GAIN_ERROR)
                - self.weights.as_gain(tie_tolerance, context);
            undecided.retain(|&candidate| gains[candidate].high * (1.0 + GAIN_ERROR) >= best_lower);
        } else {
            let tiles = blocks(0..context.rows.len(), TILE).zip(self.hits.chunks_mut(drawn.len()));
            context
                .exec
                .for_each(drawn.len(), tiles, |(tile, hits)| hits.fill(u16::MAX >> (TILE - tile.len())))?;
        }
        let winner = if let [only] = undecided[..] {
            only
        } else {
            self.rerank(context, &candidates, &undecided, tie_tolerance)?
        };
        if let Some(label) = label {
            self.commit(context, &candidates, Some(winner), label)?;
        }
        Ok(drawn[winner])
    }

    fn bound_gains(&mut self, context: &SearchContext, candidates: &Centers) -> Result<Vec<Gain>> {
        let count = candidates.len();
        let index = Index::new(context.scaling, SlotOrder::ByNumber);
        let search = index.search(*context, candidates)?;
        let size = self.block_size.min(context.max_rows(count));
        let (nearest_upper, weights) = (&self.nearest_upper[..], &self.weights);
        let tasks = blocks(0..context.rows.len(), size).zip(self.hits.chunks_mut(size / TILE * count));
        let work = context.rows.read_work() * count;
        let parts = context.exec.par_fold(work, tasks, GainScratch::default, |scratch, (block, hits)| {
            search.bound_gains(scratch, BlockState { block, weights, nearest_upper, hits })
        })?;
        let add = |sum: Gain, part: &Gain| Gain { low: sum.low + part.low, high: sum.high + part.high };
        let gain =
            |candidate| parts.iter().filter_map(|part| part.gains.get(candidate)).fold(Gain::default(), add);
        collect((0..count).map(gain))
    }

    /// The referee's choice among the `undecided` candidates: the first that leaves the least total D²
    /// weight, rounded once.
    fn rerank(
        &mut self,
        context: &SearchContext,
        candidates: &Centers,
        undecided: &[usize],
        tie_tolerance: f64,
    ) -> Result<usize> {
        let SearchContext { rows, exec, .. } = *context;
        let d2_weights = &self.d2_weights.values[..];
        let new_state = || (CostEvaluator::new(rows, candidates, exec), IndexList::default(), Vec::new(), 0);
        let tasks = blocks(0..rows.len(), self.block_size);
        let parts = exec.par_fold(rows.read_work(), tasks, new_state, |thread, block| {
            let (evaluator, list, sums, n_costs) = thread;
            if sums.is_empty() {
                *sums = filled(undecided.len(), <[ExactSum; 2]>::default())?;
            }
            for (&candidate, [removed, added]) in undecided.iter().zip(sums) {
                list_hits(exec.cpu, &self.hits, candidates.len(), candidate, block.clone(), list)?;
                *n_costs += list.len() as u64;
                for (&row, cost) in list.iter().zip(evaluator.costs_to_center(list, candidate)?) {
                    let old = d2_weights[row as usize];
                    let new = rows.scaled_weight(row as usize) * cost;
                    if new < old {
                        removed.add(old);
                        added.add(new);
                    }
                }
            }
            Ok(())
        })?;
        self.wasted += parts.iter().map(|(.., n_costs)| n_costs).sum::<u64>();
        let gain = |index: usize| {
            let sums = parts.iter().filter_map(|(_, _, sums, _)| sums.get(index));
            sums.map(|[removed, added]| removed.to_integer() - added.to_integer()).sum()
        };
        let gains: Vec<BigInt> = collect((0..undecided.len()).map(gain))?;
        let best = gains.iter().max().cloned().unwrap_or_default();
        let winner = if gains.iter().any(|gain| *gain != best && round_units(&best - gain) <= tie_tolerance) {
            let total = self.d2_weights.exact_total(context.exec)?;
            gains.iter().position(|gain| round_units(&total - gain) == round_units(&total - &best))
        } else {
            gains.iter().position(|gain| *gain == best)
        };
        Ok(winner.map_or(0, |index| undecided[index]))
    }

    /// Updates the rows that the `winner` among the candidates takes. With no winner, the only candidate is
    /// the first pick, and takes all rows.
    fn commit(
        &mut self,
        context: &SearchContext,
        candidates: &Centers,
        winner: Option<usize>,
        label: u32,
    ) -> Result<()> {
        let SearchContext { rows, scaling, exec, .. } = *context;
        let size = self.block_size;
        let D2Weights { values, sums } = &mut self.d2_weights;
        let chunks = values
            .chunks_mut(size)
            .zip(sums.chunks_mut(size / CHUNK))
            .zip(self.nearest_upper.chunks_mut(size))
            .zip(self.labels.chunks_mut(size).chain(std::iter::repeat_with(Default::default)));
        let new_state = || (CostEvaluator::new(rows, candidates, exec), IndexList::default(), 0);
        let tasks = blocks(0..rows.len(), size).zip(chunks);
        let parts =
            exec.par_fold(rows.read_work(), tasks, new_state, |(evaluator, list, wasted), task| {
                let (block, (((d2_weights, sums), nearest_upper), labels)) = task;
                match winner {
                    Some(winner) => {
                        list_hits(exec.cpu, &self.hits, candidates.len(), winner, block.clone(), list)?
                    }
                    None => list.set(block.clone())?,
                }
                for (&row, &cost) in list.iter().zip(evaluator.costs_to_center(list, winner.unwrap_or(0))?) {
                    let d2_weight = rows.scaled_weight(row as usize) * cost;
                    let row = row as usize - block.start;
                    if winner.is_none() || d2_weight < d2_weights[row] {
                        d2_weights[row] = d2_weight;
                        nearest_upper[row] =
                            if d2_weight > 0.0 { scaling.upper_bound(cost) } else { ZERO_WEIGHT };
                        if let Some(own) = labels.get_mut(row) {
                            *own = label;
                        }
                        // Marks the chunk to be summed again.
                        sums[row / CHUNK] = f64::NAN;
                    } else {
                        *wasted += 1;
                    }
                }
                for (sum, d2_weights) in
                    sums.iter_mut().zip(d2_weights.chunks(CHUNK)).filter(|(sum, _)| sum.is_nan())
                {
                    *sum = rounded_sum(d2_weights);
                }
                Ok(())
            })?;
        self.wasted += parts.iter().map(|(.., wasted)| wasted).sum::<u64>();
        Ok(())
    }
}

/// Lists the rows of a block that one of `count` candidates might take.
fn list_hits(
    cpu: Cpu,
    hits: &[u16],
    count: usize,
    candidate: usize,
    block: Range<usize>,
    list: &mut IndexList,
) -> Result<()> {
    list.reset(block.len())?;
    vectorized!(cpu, |simd| {
        for tile in block.start / TILE..block.end.div_ceil(TILE) {
            if let bits @ 1.. = hits[tile * count + candidate] {
                list.push_bits(simd, tile * TILE, bits);
            }
        }
    });
    Ok(())
}
