//! What bounds need to know of the centres: how far each moved, and how far apart they are.

use crate::base::alloc::{ensure_len, zeros};
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::exec::executor::blocks;
use crate::filter::context::SearchContext;
use crate::kernel::float64::{self, padded};
use crate::kernel::scan::table_len;

pub(crate) struct Drift {
    /// An upper bound on each centre's move, padded with zeros for `lookup`.
    pub moves: Vec<f32>,
    pub largest: f32,
    /// The centre that moved most, and the largest move of any other.
    pub fastest: (u32, f32),
}

impl Drift {
    pub fn between(context: &SearchContext, old: &Centers, new: &Centers) -> Result<Self> {
        let SearchContext { rows, scaling, exec, .. } = context;
        let mut moves = zeros(table_len(new.len()))?;
        let size = (1 << 14) / new.stride() + 1;
        let tasks = blocks(0..new.len(), size).zip(moves.chunks_mut(size));
        exec.par_for_each(new.values().len(), tasks, |(block, moves)| {
            for (center, bound) in block.zip(moves) {
                if old.get(center) != new.get(center) {
                    *bound = scaling.upper_bound(float64::cost(
                        exec.cpu,
                        rows.metric,
                        old.get(center),
                        new.get(center),
                    ));
                }
            }
            Ok(())
        })?;
        let mut largest = 0.0;
        let mut fastest = (0, 0.0_f32);
        for (center, &moved) in (0..).zip(&moves) {
            (largest, fastest) = if moved > largest {
                (moved, (center, largest))
            } else {
                (largest, (fastest.0, fastest.1.max(moved)))
            };
        }
        Ok(Self { moves, largest, fastest })
    }
}

/// Shows `visit` each centre's share of some output, with its costs to all centres. Its cost to itself is infinite.
pub(super) fn for_each_center_costs<Chunk: Send>(
    context: &SearchContext,
    centers: &Centers,
    chunks: impl Iterator<Item = Chunk> + Send,
    visit: impl Fn(Chunk, &[f64]) + Sync,
) -> Result<()> {
    let exec = context.exec;
    let count = centers.len();
    exec.par_fold(
        count * centers.values().len(),
        (0..count).zip(chunks),
        Vec::new,
        |costs, (center, chunk)| {
            let costs = ensure_len(costs, padded(count))?;
            centers.costs_from(
                exec.cpu,
                context.rows.metric,
                centers.get(center),
                costs,
                &mut exec.poller(),
            )?;
            costs[center] = f64::INFINITY;
            visit(chunk, &costs[..count]);
            Ok(())
        },
    )?;
    Ok(())
}
