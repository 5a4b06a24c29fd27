//! Greedy k-means++ for a table, by the rule of [`seed`](crate::seed). A candidate is the centre of a cluster
//! that has only one row.
//!
//! Each pick reads all rows that it may choose from, and no filter shortens that. So a long table is seeded
//! from a weighted sample, drawn as in Bachem, Lucic and Krause, "Scalable k-means clustering via lightweight
//! coresets" (2018). Costly rows are likelier to be in it, so that it keeps small, distant clusters.

use super::costs::{Evaluator, PackedCenters};
use super::scale::Table;
use crate::base::{Buffer, ExactSum, Result, collect, ensure_len, push};
use crate::data::Centers;
use crate::exec::{Callbacks, Executor, blocks};
use crate::seed::{D2Weights, default_trials};

/// A sample has `max(MIN_SAMPLE, SAMPLE_PER_CLUSTER * k)` draws.
const MIN_SAMPLE: usize = 1 << 14;
const SAMPLE_PER_CLUSTER: usize = 64;

/// The rows that seeding chooses from, with their weights.
type Sample = Vec<(u32, f64)>;

pub(super) fn plus_plus(
    table: &Table,
    count: usize,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Centers> {
    let sample = &sample(table, MIN_SAMPLE.max(SAMPLE_PER_CLUSTER * count), callbacks, exec)?;
    let trials = default_trials(count);
    let uniforms = callbacks.uniforms((count - 1) * trials + 1)?;
    let mut centers = Centers::zeroed(count, table.scale.layout.width)?;
    let by_weight = D2Weights::new(sample.len(), |index| sample[index].1, exec)?;
    let mut d2_weights: Option<D2Weights> = None;
    let mut lowered = Buffer::zeroed(sample.len() * trials)?;
    let draws = std::iter::once(&uniforms[..1]).chain(uniforms[1..].chunks_exact(trials));
    for (pick, uniforms) in draws.enumerate() {
        // If every row coincides with a pick, all candidates tie, and the first wins.
        let source = d2_weights.as_ref().filter(|d2_weights| d2_weights.total() > 0.0).unwrap_or(&by_weight);
        let mut candidates = Centers::zeroed(uniforms.len(), centers.n_features())?;
        for (candidate, &uniform) in candidates.iter_mut().zip(uniforms) {
            table.write_center_at(sample[source.draw(uniform, exec)? as usize].0 as usize, candidate);
        }
        let old = d2_weights.as_ref().map(|d2_weights| &*d2_weights.values);
        let lowered = &mut lowered[..sample.len() * uniforms.len()];
        let winner = best_candidate(table, sample, old, &candidates, lowered, exec)?;
        centers.get_mut(pick).copy_from_slice(candidates.get(winner));
        d2_weights =
            Some(D2Weights::new(sample.len(), |index| lowered[index * uniforms.len() + winner], exec)?);
        callbacks.on_seeding(pick + 1, count)?;
    }
    Ok(centers)
}

/// The first candidate that leaves the least total D² weight, summed exactly and rounded once.
///
/// `lowered` gets the D² weight that each candidate would leave to each row, in place of the `old` one.
fn best_candidate(
    table: &Table,
    sample: &Sample,
    old: Option<&[f64]>,
    candidates: &Centers,
    lowered: &mut [f64],
    exec: &Executor,
) -> Result<usize> {
    let (packed, count) = (&PackedCenters::new(&table.scale, candidates, exec)?, candidates.len());
    let work = sample.len() * (2 * table.cells.row_work() + 8 * count);
    let size = exec.task_size(sample.len(), work, 1024);
    let tasks = blocks(0..sample.len(), size).zip(lowered.chunks_mut(size * count));
    let new_state = || (Evaluator::new(table, packed, exec), Vec::<ExactSum>::new());
    let parts = exec.par_fold(work, tasks, new_state, |(evaluator, totals), (block, lowered)| {
        let (totals, rows) = (ensure_len(totals, count)?, &sample[block.clone()]);
        evaluator.all_costs(rows.iter().map(|&(row, _)| row as usize), |index, costs| {
            let old = old.map_or(f64::INFINITY, |old| old[block.start + index]);
            for ((cost, lowered), total) in costs.iter().zip(&mut lowered[index * count..]).zip(&mut *totals)
            {
                *lowered = old.min(rows[index].1 * cost);
                total.add(*lowered);
            }
        })
    })?;
    let total = |candidate: usize| {
        let mut total = ExactSum::default();
        parts.iter().filter_map(|(_, totals)| totals.get(candidate)).for_each(|part| total.merge(part));
        total.to_f64()
    };
    let totals = collect((0..count).map(total))?;
    Ok((1..count).fold(0, |best, candidate| if totals[candidate] < totals[best] { candidate } else { best }))
}

/// All rows that count towards a centre, if there are at most `size`. Otherwise one draw from each of `size`
/// equal parts of the running sum of the rows' masses.
///
/// With `mean` for the cost that a complete row has for the overall centre on average, a row's mass is
/// `weight * (cost + mean)`. A draw gets the weight `mean / (cost + mean)`, which makes up for that.
fn sample(table: &Table, size: usize, callbacks: &mut dyn Callbacks, exec: &Executor) -> Result<Sample> {
    let active = || {
        (0..table.n_rows())
            .map(|row| (row as u32, table.scaled_weight(row)))
            .filter(|(_, weight)| *weight > 0.0)
    };
    let mut sample = Vec::new();
    if active().nth(size).is_none() {
        return active().try_for_each(|row| push(&mut sample, row)).map(|()| sample);
    }
    let mut costs = Buffer::zeroed(table.n_rows())?;
    table.overall_costs(&mut costs, exec)?;
    let (costs, mean) = (&*costs, table.column_weights.0);
    let masses = || active().map(|(row, weight)| (row, weight * (costs[row as usize] + mean)));
    let mut total = 0.0;
    exec.for_each(4, masses(), |(_, mass)| total += mass)?;
    let (uniforms, step, mut sum) = (callbacks.uniforms(size)?, total / size as f64, 0.0);
    let mut goals =
        uniforms.iter().enumerate().map(|(part, uniform)| (part as f64 + uniform) * step).peekable();
    exec.try_for_each(4, masses(), |(row, mass)| {
        sum += mass;
        while goals.next_if(|&goal| goal <= sum).is_some() {
            push(&mut sample, (row, mean / (costs[row as usize] + mean)))?;
        }
        Ok(())
    })?;
    Ok(sample)
}
