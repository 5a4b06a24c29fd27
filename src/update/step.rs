//! The move of the centres.

use xxhash_rust::xxh3::xxh3_128;

use super::{Members, Totals};
use crate::Metric;
use crate::centers::{Centers, round};
use crate::error::Result;
use crate::kernel::exact;
use crate::metric::cosine;
use crate::team::{Team, blocks};

pub(crate) struct Step {
    pub centers: Centers,
    pub moved: bool,
    /// The sum of the squared moves, added in an order that only the shape decides.
    pub shift: f64,
    pub digest: u128,
}

/// Where centres go.
pub(crate) struct Rule<'a> {
    pub totals: &'a Totals,
    /// Present for medians.
    pub members: Option<Members<'a>>,
    pub metric: Metric,
    pub single: bool,
}

#[derive(Clone, Default)]
struct Part {
    moved: bool,
    shift: f64,
    digest: u128,
}

fn part_size(centers: &Centers) -> usize {
    (1024 / centers.stride()).clamp(1, 16)
}

fn join_digests(parts: impl Iterator<Item = u128>) -> u128 {
    xxh3_128(bytemuck::cast_slice(&Vec::from_iter(parts)))
}

/// A hash of the centres' bits, by which a cycle is recognised.
pub(crate) fn digest(centers: &Centers) -> u128 {
    let parts = centers.values().chunks(part_size(centers) * centers.stride());
    join_digests(parts.map(|values| xxh3_128(bytemuck::cast_slice(values))))
}

impl Rule<'_> {
    /// Moves the `stale` centres, and copies the others.
    pub fn apply(&self, old: &Centers, stale: &[bool], team: &Team) -> Result<Step> {
        let (size, stride) = (part_size(old), old.stride());
        let mut centers = Centers::zeroed(old.len(), old.n_features())?;
        let mut parts = vec![Part::default(); old.len().div_ceil(size)];
        let tasks =
            blocks(0..old.len(), size).zip(centers.values_mut().chunks_mut(size * stride)).zip(&mut parts);
        let per_center = self.members.as_ref().map_or(16 * stride + 256, Members::work_per_cluster);
        let work = old.values().len() + per_center * stale.iter().filter(|&&stale| stale).count();
        team.run(
            work,
            tasks,
            || (),
            |(), ((clusters, values), part)| {
                for (cluster, center) in clusters.zip(values.chunks_exact_mut(stride)) {
                    let before = old.get(cluster);
                    if stale[cluster] && self.place(cluster, center, team)? {
                        part.moved |= center != before;
                        part.shift += exact::cost(team.cpu, Metric::Euclidean, center, before);
                    } else {
                        center.copy_from_slice(before);
                    }
                }
                part.digest = xxh3_128(bytemuck::cast_slice(values));
                Ok(())
            },
        )?;
        let (moved, shift) = (parts.iter().any(|part| part.moved), parts.iter().map(|part| part.shift).sum());
        Ok(Step { centers, moved, shift, digest: join_digests(parts.iter().map(|part| part.digest)) })
    }

    /// Writes a cluster's centre. Returns false for a mean with no direction, which leaves the centre in place.
    fn place(&self, cluster: usize, center: &mut [f64], team: &Team) -> Result<bool> {
        match &self.members {
            Some(members) => members.median(team, cluster, center)?,
            None => self.totals.grid.mean(team.cpu, self.totals.record(cluster), center),
        }
        if self.metric == Metric::Cosine && cosine::normalize(team.cpu, center) == 0.0 {
            return Ok(false);
        }
        round(center, self.single);
        Ok(true)
    }
}
