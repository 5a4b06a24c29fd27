//! What a move needs to know of each cluster: what its rows cost, and what they would lose without their centre.

use std::ops::Deref;
use std::sync::Arc;

use super::settling::{Settled, Settler};
use crate::base::alloc::{filled, zeros};
use crate::base::error::Result;
use crate::base::random::{mix, uniform_at};
use crate::data::centers::Centers;
use crate::exact::referee::{CenterCost, Referee};
use crate::exec::executor::Executor;
use crate::metric::Metric;
use crate::query::codebook::Codebook;
use crate::source::local::LocalSource;
use crate::update::members::Members;

/// The most rows that stand for a cluster.
const DRAWS: usize = 32;
/// A row's second nearest centre is sought among so many of those nearest to its own, that one included.
const NEIGHBORS: usize = 8;

pub(super) struct Survey {
    pub centers: Arc<Centers>,
    pub scaled_inertia: f64,
    pub clusters: Vec<Cluster>,
}

#[derive(Clone, Default)]
pub(super) struct Cluster {
    /// The weighted sum of its rows' costs.
    pub cost: f64,
    /// An estimate of the rise in inertia if its rows went to their second nearest centres.
    pub loss: f64,
    /// The centre that would get most of them.
    pub heir: usize,
    /// Rows drawn by their weighted cost.
    pub by_cost: Draws,
}

/// A systematic sample: the rows at even steps of a running sum of their masses. No mass gives no row.
#[derive(Clone, Default)]
pub(super) struct Draws {
    rows: [u32; DRAWS],
    len: usize,
    total_mass: f64,
}

impl Survey {
    /// Of the centres at which `settler` has just `settled`. `labels` is scratch.
    pub fn new(settler: &Settler, settled: &Settled, labels: &mut [u32], seed: u64) -> Result<Self> {
        let LocalSource { ref rows, exec, .. } = *settler.source;
        let (centers, costs) = (&*settled.centers, &*settler.costs);
        settler.source.copy_labels(labels)?;
        let members = Members::new(rows, labels, centers.len(), exec)?;
        let count = NEIGHBORS.min(centers.len());
        let neighbors = nearest_centers(centers, rows.metric, count, exec)?;
        let mut clusters = filled(centers.len(), Cluster::default())?;
        let tasks = clusters.iter_mut().zip(neighbors.chunks_exact(count)).enumerate();
        let work = 8 * rows.len() + rows.len().min(DRAWS * centers.len()) * count * rows.row_size();
        let new_referee = || Referee::new(rows, centers, exec);
        exec.par_fold(work, tasks, new_referee, |referee, (label, (cluster, neighbors))| {
            let (members, offset) = (members.of(label), uniform_at(mix(seed, 4), label as u64));
            let by_cost = Draws::new(members, |row| costs[row], offset, exec)?;
            let by_weight = Draws::new(members, |row| rows.scaled_weight(row), offset, exec)?;
            let (loss, heir) = estimate_loss(label, neighbors, &by_weight, referee)?;
            *cluster = Cluster { cost: by_cost.total_mass, loss, heir, by_cost };
            Ok(())
        })?;
        Ok(Self { centers: settled.centers.clone(), scaled_inertia: settled.scaled_inertia, clusters })
    }
}

/// The `count` nearest centres to each, one after another.
fn nearest_centers(centers: &Centers, metric: Metric, count: usize, exec: &Executor) -> Result<Vec<u32>> {
    let matrix = centers.as_rows().matrix;
    let mut nearest = zeros(centers.len() * count)?;
    let mut distances = zeros::<f64>(nearest.len())?;
    Codebook::new(matrix, metric, exec)?.nearest(matrix, count, &mut nearest, &mut distances, exec)?;
    Ok(nearest)
}

/// A cluster's loss and heir, from rows drawn by weight.
fn estimate_loss(
    label: usize,
    neighbors: &[u32],
    drawn: &Draws,
    referee: &mut Referee,
) -> Result<(f64, usize)> {
    let mut listed = [CenterCost { center: label, cost: 0.0 }; NEIGHBORS];
    let others = neighbors.iter().map(|&center| center as usize).filter(|&center| center != label);
    listed[1..].iter_mut().zip(others).for_each(|(listed, center)| listed.center = center);
    let listed = &mut listed[..neighbors.len()];
    let mut inherited = [0; NEIGHBORS];
    let mut loss = 0.0;
    for &row in drawn.iter() {
        referee.load_by_values(row as usize)?;
        referee.estimate_each(listed)?;
        let second = (2..listed.len())
            .fold(1, |best, other| if listed[other].cost < listed[best].cost { other } else { best });
        loss += (listed[second].cost - listed[0].cost).max(0.0) * (drawn.total_mass / drawn.len() as f64);
        inherited[second] += 1;
    }
    let heir = (2..listed.len())
        .fold(1, |best, other| if inherited[other] > inherited[best] { other } else { best });
    Ok((loss, listed[heir].center))
}

impl Draws {
    /// `offset` is in [0, 1).
    fn new(members: &[u32], mass: impl Fn(usize) -> f64, offset: f64, exec: &Executor) -> Result<Self> {
        let mut draws = Self::default();
        exec.for_each(4, members, |&row| {
            draws.total_mass += mass(row as usize);
            Ok(())
        })?;
        let count = members.len().min(DRAWS);
        let step = draws.total_mass / count as f64;
        let mut sum = 0.0;
        let mut next = offset * step;
        exec.for_each(4, members, |&row| {
            sum += mass(row as usize);
            while sum > next && draws.len < count {
                draws.rows[draws.len] = row;
                draws.len += 1;
                next += step;
            }
            Ok(())
        })?;
        Ok(draws)
    }
}

impl Deref for Draws {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.rows[..self.len]
    }
}
