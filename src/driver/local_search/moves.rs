//! The moves of local search: which centres are removed, and where they are put.
//!
//! A swap is that of Fränti, "Efficiency of random swap clustering" (2018). The centre to remove and the
//! cluster that gets it are chosen as in Fritzke, "Breathing k-means" (2020).

use super::steps::SearchSteps;
use super::summary::{Cluster, Summary};
use crate::base::{Result, collect, index_below, mix, uniform_at, zeros};
use crate::data::Centers;
use crate::exec::Executor;

pub(super) enum Move {
    /// The `count` centres that are cheapest to remove go to the `count` costliest clusters, which are the
    /// targets.
    Swaps {
        count: usize,
        /// Each cluster's cost and removal cost are first multiplied by `(1 + noise * uniform)^4`.
        noise: f64,
        /// A centre lands this fraction of the way from the target's centre to one of the target's rows. With
        /// many features, a centre that lands on the row itself wins no other row. The fraction is never 1/2,
        /// where opposite unit vectors would cancel.
        fraction: f64,
    },
    /// A random centre moves to a row of its own cluster, which perturbs the boundaries around it. If it
    /// is fixed, a random other one goes there instead.
    Jump,
}

impl Move {
    /// The centres after the move, or `None` if every row's cost is zero. The first `n_fixed` stay, but their
    /// clusters can be targets.
    pub fn apply(
        &self,
        summary: &Summary,
        n_fixed: usize,
        source: &(impl SearchSteps + ?Sized),
        seed: u64,
        exec: &Executor,
    ) -> Result<Option<Centers>> {
        let Summary { centers, clusters, .. } = summary;
        let can_be_target = |&cluster: &usize| !clusters[cluster].by_cost.is_empty();
        let (pairs, fraction) = match *self {
            Self::Swaps { count, noise, fraction } => {
                let mut removals = ascending(clusters, |cluster| cluster.removal_cost, noise, mix(seed, 1))?;
                removals.retain(|&center| center >= n_fixed);
                let targets = ascending(clusters, |cluster| cluster.cost, noise, mix(seed, 2))?;
                let targets = targets.into_iter().rev().filter(can_be_target);
                (pair_up(clusters, &removals, targets, count)?, fraction)
            }
            Self::Jump => {
                let first = index_below(clusters.len(), uniform_at(mix(seed, 1), 0)) as usize;
                let target = (first..clusters.len()).chain(0..first).find(can_be_target);
                let stand_in =
                    n_fixed + index_below(clusters.len() - n_fixed, uniform_at(mix(seed, 1), 1)) as usize;
                let pair = |target| (if target < n_fixed { stand_in } else { target }, target);
                (target.map(pair).into_iter().collect(), 1.0)
            }
        };
        let mut moved = centers.copy(exec)?;
        for &(removed, target) in &pairs {
            let drawn = &clusters[target].by_cost;
            let row = drawn[index_below(drawn.len(), uniform_at(mix(seed, 3), target as u64)) as usize];
            let mut place = source.center_at(row)?;
            for (value, center) in place.values_mut().iter_mut().zip(centers.get(target)) {
                *value += (1.0 - fraction) * (center - *value);
            }
            moved.get_mut(removed).copy_from_slice(source.as_start(place)?.values());
        }
        Ok((!pairs.is_empty()).then_some(moved))
    }
}

/// The clusters, sorted by `key` times a random factor, and then by index. `key` must not be negative.
fn ascending(
    clusters: &[Cluster],
    key: impl Fn(&Cluster) -> f64,
    noise: f64,
    seed: u64,
) -> Result<Vec<usize>> {
    let mut keyed = collect(clusters.iter().enumerate().map(|(label, cluster)| {
        let factor = 1.0 + noise * uniform_at(seed, label as u64);
        ((key(cluster) * (factor * factor) * (factor * factor)).to_bits(), label)
    }))?;
    keyed.sort_unstable();
    collect(keyed.into_iter().map(|(_, label)| label))
}

/// Up to `count` pairs of a centre to remove and its target, taken greedily from the front of the two lists.
///
/// A centre's removal cost assumes that its runner-up stays, so a centre and its runner-up are never both
/// removed.
fn pair_up(
    clusters: &[Cluster],
    removals: &[usize],
    targets: impl Iterator<Item = usize>,
    count: usize,
) -> Result<Vec<(usize, usize)>> {
    let mut leaves = zeros::<bool>(clusters.len())?;
    let mut stays = zeros::<bool>(clusters.len())?;
    let mut pairs = Vec::new();
    for target in targets {
        if leaves[target] {
            continue;
        }
        let may_leave = |&&center: &&usize| {
            center != target && !leaves[center] && !stays[center] && !leaves[clusters[center].runner_up]
        };
        let Some(&removed) = removals.iter().find(may_leave) else { continue };
        (leaves[removed], stays[target]) = (true, true);
        stays[clusters[removed].runner_up] = true;
        pairs.push((removed, target));
        if pairs.len() == count {
            break;
        }
    }
    Ok(pairs)
}
