//! The check, under `BRISKMEANS_CHECK=audit`, of every label and bound against the referee.

use super::Assigner;
use crate::buffer::zeros;
use crate::centers::Centers;
use crate::error::Result;
use crate::filter::Scene;
use crate::referee::Referee;
use crate::team::blocks;

/// # Panics
/// If a label or a bound is wrong, which is a fault in this crate.
pub(crate) fn audit(
    assigner: &(dyn Assigner + Sync),
    scene: Scene,
    centers: &Centers,
    labels: &[u32],
) -> Result<()> {
    let Scene { rows, frame, team, .. } = scene;
    let new_referee = || Referee::new(rows, centers, team);
    team.run(rows.size() * centers.len(), blocks(0..rows.len(), 64), new_referee, |referee, block| {
        for row in block {
            referee.load(row)?;
            let label = labels[row] as usize;
            assert_eq!(label, referee.nearest()?.center, "audit: row {row} has the wrong label");
            let mut distances = zeros(centers.len())?;
            for (center, distance) in distances.iter_mut().enumerate() {
                *distance = frame.distance(referee.cost(center)?);
            }
            assert!(assigner.holds(row, label, &distances), "audit: a bound of row {row} is false");
        }
        Ok(())
    })?;
    Ok(())
}

/// The least distance to any centre but the row's own.
pub(super) fn runner_up(label: usize, distances: &[f64]) -> f64 {
    let others = distances.iter().enumerate().filter(|(center, _)| *center != label);
    others.map(|(_, &distance)| distance).fold(f64::INFINITY, f64::min)
}
