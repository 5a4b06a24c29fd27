//! The check, under `BRISKMEANS_CHECK=audit`, of every label and bound against the referee.

use super::algorithm::Assigner;
use crate::base::{Result, zeros};
use crate::data::Centers;
use crate::exact::Referee;
use crate::exec::blocks;
use crate::search::SearchContext;

/// # Panics
/// If a label or a bound is wrong, which is a fault in this crate.
pub(crate) fn audit(
    assigner: &dyn Assigner,
    context: SearchContext,
    centers: &Centers,
    labels: &[u32],
) -> Result<()> {
    let SearchContext { rows, scaling, exec, .. } = context;
    let new_referee = || Referee::new(rows, centers, exec);
    exec.par_fold(
        rows.read_work() * centers.len(),
        blocks(0..rows.len(), 64),
        new_referee,
        |referee, block| {
            for row in block {
                referee.load(row)?;
                let label = labels[row] as usize;
                assert_eq!(label, referee.nearest()?.center, "audit: row {row} has the wrong label");
                let mut distances = zeros(centers.len())?;
                for (center, distance) in distances.iter_mut().enumerate() {
                    *distance = scaling.distance(referee.cost(center)?);
                }
                assert!(assigner.holds(row, label, &distances), "audit: a bound of row {row} is false");
            }
            Ok(())
        },
    )?;
    Ok(())
}

/// The least distance to any centre but the row's own.
pub(super) fn runner_up(label: usize, distances: &[f64]) -> f64 {
    let others = distances.iter().enumerate().filter(|(center, _)| *center != label);
    others.map(|(_, &distance)| distance).fold(f64::INFINITY, f64::min)
}
