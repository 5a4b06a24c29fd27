//! What bounds need to know of the centres: how far each moved, and how far apart they are.

use crate::buffer::{room, zeros};
use crate::centers::Centers;
use crate::error::Result;
use crate::filter::Scene;
use crate::kernel::exact::{self, padded};
use crate::kernel::scan::table_len;
use crate::team::blocks;

pub(crate) struct Drift {
    /// An upper bound on each centre's move, padded with zeros for `lookup`.
    pub moves: Vec<f32>,
    pub largest: f32,
    /// The centre that moved most, and the largest move of any other.
    pub fastest: (u32, f32),
}

impl Drift {
    pub fn between(scene: &Scene, old: &Centers, new: &Centers) -> Result<Self> {
        let Scene { rows, frame, team, .. } = scene;
        let mut moves = zeros(table_len(new.len()))?;
        let size = (1 << 14) / new.stride() + 1;
        let tasks = blocks(0..new.len(), size).zip(moves.chunks_mut(size));
        team.run(
            new.values().len(),
            tasks,
            || (),
            |(), (block, moves)| {
                for (center, bound) in block.zip(moves) {
                    if old.get(center) != new.get(center) {
                        *bound =
                            frame.above(exact::cost(team.cpu, rows.metric, old.get(center), new.get(center)));
                    }
                }
                Ok(())
            },
        )?;
        let (mut largest, mut fastest) = (0.0, (0, 0.0_f32));
        for (center, &step) in (0..).zip(&moves) {
            (largest, fastest) = if step > largest {
                (step, (center, largest))
            } else {
                (largest, (fastest.0, fastest.1.max(step)))
            };
        }
        Ok(Self { moves, largest, fastest })
    }
}

/// Shows `take` each centre's share of some output, with its costs to all centres. Its cost to itself is infinite.
pub(super) fn for_each_center_costs<Share: Send>(
    scene: &Scene,
    centers: &Centers,
    shares: impl Iterator<Item = Share> + Send,
    take: impl Fn(Share, &[f64]) + Sync,
) -> Result<()> {
    let (team, count) = (scene.team, centers.len());
    team.run(count * centers.values().len(), (0..count).zip(shares), Vec::new, |costs, (center, share)| {
        let costs = room(costs, padded(count))?;
        centers.costs_from(team.cpu, scene.rows.metric, centers.get(center), costs, &mut team.pace())?;
        costs[center] = f64::INFINITY;
        take(share, &costs[..count]);
        Ok(())
    })?;
    Ok(())
}
