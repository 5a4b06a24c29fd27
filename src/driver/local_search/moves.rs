//! The moves: which centres leave, and where they go.
//!
//! A swap is that of Fränti, "Efficiency of random swap clustering" (2018). Its two ends are chosen as in Fritzke,
//! "Breathing k-means" (2020).

use super::survey::{Cluster, Survey};
use crate::base::alloc::{collect, zeros};
use crate::base::error::Result;
use crate::base::random::{index_below, mix, uniform_at};
use crate::data::centers::Centers;
use crate::data::rows::RowSet;
use crate::source::local::LocalSource;

pub(super) enum Move {
    /// The `count` centres of the least loss go to the `count` costliest clusters, which are their *hosts*.
    Swaps {
        count: usize,
        /// Each loss and cost is first multiplied by `(1 + noise * uniform)^4`.
        noise: f64,
        /// How far a centre lands from its host's towards a row. With many features, one that lands on the row
        /// wins that row alone. It is never a half, where opposite unit vectors would cancel.
        reach: f64,
    },
    /// Any centre goes to a row of its own cluster, which shakes up the borders around it.
    Jump,
}

impl Move {
    /// The centres after the move, or `None` if no row has a cost.
    pub fn apply(&self, survey: &Survey, source: &LocalSource, seed: u64) -> Result<Option<Centers>> {
        let LocalSource { rows, exec, .. } = *source;
        let Survey { centers, clusters, .. } = survey;
        let can_host = |&cluster: &usize| !clusters[cluster].by_cost.is_empty();
        let (pairs, reach) = match *self {
            Self::Swaps { count, noise, reach } => {
                let leavers = rising(clusters, |cluster| cluster.loss, noise, mix(seed, 1))?;
                let hosts = rising(clusters, |cluster| cluster.cost, noise, mix(seed, 2))?;
                (pair_up(clusters, &leavers, hosts.into_iter().rev().filter(can_host), count)?, reach)
            }
            Self::Jump => {
                let first = index_below(clusters.len(), uniform_at(mix(seed, 1), 0)) as usize;
                let jumper = (first..clusters.len()).chain(0..first).find(can_host);
                (jumper.map(|center| (center, center)).into_iter().collect(), 1.0)
            }
        };
        let mut moved = centers.copy(exec)?;
        for &(leaver, host) in &pairs {
            let drawn = &clusters[host].by_cost;
            let row = drawn[index_below(drawn.len(), uniform_at(mix(seed, 3), host as u64)) as usize];
            let mut place = Centers::from_rows(&rows, RowSet::List(&[row]), exec)?;
            for (value, center) in place.values_mut().iter_mut().zip(centers.get(host)) {
                *value += (1.0 - reach) * (center - *value);
            }
            let place = place.into_start(rows.metric, source.stats.float32, exec)?;
            moved.get_mut(leaver).copy_from_slice(place.values());
        }
        Ok((!pairs.is_empty()).then_some(moved))
    }
}

/// The clusters in the order of a `key` that is not negative, with noise. Ties go by number.
fn rising(clusters: &[Cluster], key: impl Fn(&Cluster) -> f64, noise: f64, seed: u64) -> Result<Vec<usize>> {
    let mut keyed = collect(clusters.iter().enumerate().map(|(label, cluster)| {
        let factor = 1.0 + noise * uniform_at(seed, label as u64);
        ((key(cluster) * (factor * factor) * (factor * factor)).to_bits(), label)
    }))?;
    keyed.sort_unstable();
    collect(keyed.into_iter().map(|(_, label)| label))
}

/// Up to `count` pairs of a centre that leaves and its host, each as early in its list as it can be.
///
/// A loss assumes that the centre's heir stays, so no two leave of which one is the other's heir.
fn pair_up(
    clusters: &[Cluster],
    leavers: &[usize],
    hosts: impl Iterator<Item = usize>,
    count: usize,
) -> Result<Vec<(usize, usize)>> {
    let mut leaves = zeros::<bool>(clusters.len())?;
    let mut stays = zeros::<bool>(clusters.len())?;
    let mut pairs = Vec::new();
    for host in hosts {
        if leaves[host] {
            continue;
        }
        stays[host] = true;
        let may_leave =
            |&&center: &&usize| !leaves[center] && !stays[center] && !leaves[clusters[center].heir];
        let Some(&leaver) = leavers.iter().find(may_leave) else { break };
        leaves[leaver] = true;
        stays[clusters[leaver].heir] = true;
        pairs.push((leaver, host));
        if pairs.len() == count {
            break;
        }
    }
    Ok(pairs)
}
