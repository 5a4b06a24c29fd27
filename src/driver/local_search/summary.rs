//! What local search needs to know of each cluster to choose a move: its cost, and the cost of removing its
//! centre.

use std::ops::Deref;
use std::sync::Arc;

use super::refiner::{Refiner, Solution};
use super::steps::{RowCosts, SearchSteps};
use crate::base::{Result, filled, mix, uniform_at};
use crate::data::Centers;
use crate::exact::CenterCost;
use crate::exec::Executor;
use crate::update::Members;

/// The largest sample that is drawn from one cluster.
const SAMPLE_SIZE: usize = 32;
/// A row's second nearest centre is sought among the `NEIGHBORS - 1` centres that are nearest to its own
/// centre.
const NEIGHBORS: usize = 8;

pub(super) struct Summary {
    pub centers: Arc<Centers>,
    pub scaled_inertia: f64,
    pub clusters: Vec<Cluster>,
}

#[derive(Clone, Default)]
pub(super) struct Cluster {
    /// The weighted sum of its rows' costs.
    pub cost: f64,
    /// An estimate of the rise in inertia if its rows went to their second nearest centres.
    pub removal_cost: f64,
    /// The centre that is most often the second nearest for its rows.
    pub runner_up: usize,
    /// A sample of its rows, drawn in proportion to their weighted costs.
    pub by_cost: SystematicSample,
}

/// The rows at equal steps of the running sum of their masses. It is empty if the total mass is zero.
#[derive(Clone, Default)]
pub(super) struct SystematicSample {
    rows: [u32; SAMPLE_SIZE],
    len: usize,
    total_mass: f64,
}

impl Summary {
    /// `solution` must be the last one that `refiner` returned. `labels` is scratch space.
    pub fn new(
        refiner: &Refiner<impl SearchSteps + ?Sized>,
        solution: &Solution,
        labels: &mut [u32],
        seed: u64,
    ) -> Result<Self> {
        let (source, exec) = (&*refiner.source, refiner.exec);
        let (centers, costs, weight) = (&*solution.centers, &*refiner.costs, source.scaled_weights());
        source.write_labels(labels)?;
        let members = Members::sorted(labels, centers.len(), |row| weight(row) > 0.0, exec)?;
        let count = NEIGHBORS.min(centers.len());
        let neighbors = source.neighbors(centers, count)?;
        let mut clusters = filled(centers.len(), Cluster::default())?;
        let tasks = clusters.iter_mut().zip(neighbors.chunks_exact(count)).enumerate();
        let work =
            8 * labels.len() + labels.len().min(SAMPLE_SIZE * centers.len()) * count * source.cost_work();
        source.with_costs(centers, work, tasks, |row_costs, (label, (cluster, neighbors))| {
            let (members, offset) = (members.of(label), uniform_at(mix(seed, 4), label as u64));
            let by_cost = SystematicSample::new(members, |row| costs[row], offset, exec)?;
            let by_weight = SystematicSample::new(members, &weight, offset, exec)?;
            let (removal_cost, runner_up) = estimate_removal_cost(label, neighbors, &by_weight, row_costs)?;
            *cluster = Cluster { cost: by_cost.total_mass, removal_cost, runner_up, by_cost };
            Ok(())
        })?;
        Ok(Self { centers: solution.centers.clone(), scaled_inertia: solution.scaled_inertia, clusters })
    }
}

/// A cluster's removal cost and runner-up, from a sample of its rows that was drawn by weight.
fn estimate_removal_cost(
    label: usize,
    neighbors: &[u32],
    drawn: &SystematicSample,
    row_costs: RowCosts,
) -> Result<(f64, usize)> {
    let mut listed = [CenterCost { center: label, cost: 0.0 }; NEIGHBORS];
    let others = neighbors.iter().map(|&center| center as usize).filter(|&center| center != label);
    listed[1..].iter_mut().zip(others).for_each(|(listed, center)| listed.center = center);
    let listed = &mut listed[..neighbors.len()];
    let mut votes = [0; NEIGHBORS];
    let mut removal_cost = 0.0;
    for &row in drawn.iter() {
        row_costs(row as usize, listed)?;
        let second = (2..listed.len())
            .fold(1, |best, other| if listed[other].cost < listed[best].cost { other } else { best });
        removal_cost +=
            (listed[second].cost - listed[0].cost).max(0.0) * (drawn.total_mass / drawn.len() as f64);
        votes[second] += 1;
    }
    let runner_up =
        (2..listed.len()).fold(1, |best, other| if votes[other] > votes[best] { other } else { best });
    Ok((removal_cost, listed[runner_up].center))
}

impl SystematicSample {
    /// `offset` is in [0, 1).
    fn new(members: &[u32], mass: impl Fn(usize) -> f64, offset: f64, exec: &Executor) -> Result<Self> {
        let mut sample = Self::default();
        exec.for_each(4, members, |&row| sample.total_mass += mass(row as usize))?;
        let count = members.len().min(SAMPLE_SIZE);
        let step = sample.total_mass / count as f64;
        let mut sum = 0.0;
        let mut next = offset * step;
        exec.for_each(4, members, |&row| {
            sum += mass(row as usize);
            while sum > next && sample.len < count {
                sample.rows[sample.len] = row;
                sample.len += 1;
                next += step;
            }
        })?;
        Ok(sample)
    }
}

impl Deref for SystematicSample {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.rows[..self.len]
    }
}
