//! The move of the centres.

use xxhash_rust::xxh3::xxh3_128;

use super::{Medians, Totals};
use crate::Metric;
use crate::buffer::{collect, filled};
use crate::centers::{Centers, round};
use crate::error::{Result, require_unchanged};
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
    /// `None` for means.
    pub medians: Option<Medians<'a>>,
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

fn join_digests(parts: &[u128]) -> u128 {
    xxh3_128(bytemuck::cast_slice(parts))
}

/// A hash of the centres' bits, by which a cycle is recognised.
pub(crate) fn digest(centers: &Centers, team: &Team) -> Result<u128> {
    let len = part_size(centers) * centers.stride();
    let mut parts = filled(centers.values().len().div_ceil(len), 0)?;
    team.in_turn(len, parts.iter_mut().zip(centers.values().chunks(len)), |(part, values)| {
        *part = xxh3_128(bytemuck::cast_slice(values));
        Ok(())
    })?;
    Ok(join_digests(&parts))
}

impl Rule<'_> {
    /// Moves the `stale` centres, and copies the others.
    pub fn apply(&self, old: &Centers, stale: &[bool], team: &Team) -> Result<Step> {
        let (size, stride) = (part_size(old), old.stride());
        let mut centers = Centers::zeroed(old.len(), old.n_features())?;
        let mut parts = filled(old.len().div_ceil(size), Part::default())?;
        let tasks =
            blocks(0..old.len(), size).zip(centers.values_mut().chunks_mut(size * stride)).zip(&mut parts);
        let per_center =
            self.medians.as_ref().map_or(16 * stride + 256, |medians| 8 * medians.rows.size() / old.len());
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
        let digest = join_digests(&collect(parts.iter().map(|part| part.digest))?);
        Ok(Step { centers, moved, shift: require_unchanged(shift)?, digest })
    }

    /// Writes a cluster's centre. Returns false for a mean with no direction, which leaves the centre in place.
    fn place(&self, cluster: usize, center: &mut [f64], team: &Team) -> Result<bool> {
        match &self.medians {
            Some(medians) => medians.median(cluster, center, team)?,
            None => self.totals.grid.mean(self.totals.record(cluster), center, team)?,
        }
        if self.metric == Metric::Cosine && cosine::normalize(team.cpu, center) == 0.0 {
            return Ok(false);
        }
        round(center, self.single);
        Ok(true)
    }
}
