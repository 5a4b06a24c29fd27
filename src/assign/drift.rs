//! What bounds need to know of the centres: how far each moved, and how far apart they are.

use crate::base::{Result, ensure_len, zeros};
use crate::data::Centers;
use crate::exec::Executor;
use crate::kernel::float64::{self, padded};
use crate::kernel::scan::table_len;
use crate::search::{Scaling, SearchContext};

/// How far the centres moved in the last update.
pub(crate) struct Drift {
    /// An upper bound on each centre's move, padded with zeros for `lookup`.
    pub moves: Vec<f32>,
    pub largest: f32,
    /// The centre that moved farthest.
    pub fastest: u32,
    /// The largest move of any other centre.
    pub second_largest: f32,
}

impl Drift {
    pub fn between(scaling: &Scaling, old: &Centers, new: &Centers, exec: &Executor) -> Result<Self> {
        let mut moves = zeros(table_len(new.len()))?;
        let tasks = new.blocks().zip(moves.chunks_mut(new.block_size()));
        exec.par_for_each(new.values().len(), tasks, |(block, moves)| {
            for (center, bound) in block.zip(moves) {
                if old.get(center) != new.get(center) {
                    let cost = float64::cost(exec.cpu, scaling.metric, old.get(center), new.get(center));
                    *bound = scaling.upper_bound(cost);
                }
            }
            Ok(())
        })?;
        let mut largest = 0.0;
        let mut second_largest = 0.0_f32;
        let mut fastest = 0;
        for (center, &moved) in (0..).zip(&moves) {
            second_largest = second_largest.max(moved.min(largest));
            if moved > largest {
                largest = moved;
                fastest = center;
            }
        }
        Ok(Self { moves, largest, fastest, second_largest })
    }
}

/// For each centre, gives `visit` that centre's item of `chunks` and its costs to all centres. The cost to
/// itself is set to infinity.
pub(super) fn for_each_center_costs<Chunk: Send>(
    context: &SearchContext,
    centers: &Centers,
    chunks: impl Iterator<Item = Chunk> + Send,
    visit: impl Fn(Chunk, &[f64]) + Sync,
) -> Result<()> {
    let SearchContext { rows, exec, .. } = context;
    let count = centers.len();
    let tasks = (0..count).zip(chunks);
    exec.par_fold(count * centers.values().len(), tasks, Vec::new, |costs, (center, chunk)| {
        let costs = ensure_len(costs, padded(count))?;
        centers.costs_from(exec.cpu, rows.metric, centers.get(center), costs, &mut exec.poller())?;
        costs[center] = f64::INFINITY;
        visit(chunk, &costs[..count]);
        Ok(())
    })?;
    Ok(())
}
