//! For `BRISKMEANS_CHECK=audit`: checks the [optimality condition](super::solver), on exact costs and with no
//! filter.

use super::balancer::{Balancer, Solved};
use super::costs::RowCosts;
use super::integers::{Integer, Widest};
use crate::base::{Result, filled};
use crate::data::Centers;
use crate::source::LocalSource;

/// # Panics
/// If the condition fails, which is a fault in this crate.
pub(super) fn audit(
    source: &LocalSource,
    balancer: &Balancer,
    centers: &Centers,
    solved: &Solved,
) -> Result<()> {
    let (supplies, optimum) = (balancer.supplies, &solved.optimum);
    let rows = &supplies.cost_rows(source.rows);
    let mut costs = RowCosts::new(optimum.matrix(rows, centers, source));
    let mut loads = filled(centers.len(), Widest::ZERO)?;
    let whole = (0..rows.len() as u32)
        .filter(|&row| solved.is_whole(row) && supplies.has(&source.rows, row as usize));
    let whole =
        whole.map(|row| (row, balancer.labels[row as usize], supplies.of(&source.rows, row as usize)));
    for (row, cluster, flow) in
        whole.chain(optimum.shares.iter().map(|share| (share.row, share.cluster, share.flow)))
    {
        loads[cluster as usize] += flow;
        costs.load(row)?;
        let mut value = |center: u32| Ok(costs.int_cost::<Widest>(center)? + optimum.prices[center as usize]);
        let own = value(cluster)?;
        for center in 0..centers.len() as u32 {
            assert!(own <= value(center)?, "audit: row {row} is cheaper in cluster {center}");
        }
    }
    assert!(loads == optimum.loads, "audit: the loads are not those of the rows");
    assert!(
        optimum.shares.chunk_by(|a, b| a.row == b.row).count() < centers.len(),
        "audit: too many rows are divided"
    );
    for (cluster, ((&load, limits), &price)) in
        loads.iter().zip(&solved.limits).zip(&optimum.prices).enumerate()
    {
        assert!(limits.target(load, price) == load, "audit: the load of cluster {cluster}");
    }
    Ok(())
}
