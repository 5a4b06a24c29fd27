//! The update step: each centre moves to the mean or the median of its rows.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::median::Medians;
use super::sums::ClusterSums;
use crate::base::{Result, collect, filled, require_unchanged};
use crate::data::{Centers, round_to_dtype};
use crate::exec::{Executor, blocks};
use crate::kernel::float64;
use crate::metric::Metric;

/// Where a cluster's centre goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Center {
    /// The weighted mean.
    #[default]
    Mean,
    /// The weighted median of each column: k-medians, for [`Metric::Manhattan`] only.
    Median,
}

pub(crate) struct CenterUpdate {
    pub centers: Centers,
    pub moved: bool,
    /// The sum of the centres' squared moves. The order of its additions depends on k and the width alone,
    /// not on threads.
    pub shift: f64,
    /// Equal to [`hash_centers`] of `centers`.
    pub hash: u128,
}

/// What the new centres are computed from.
pub(crate) struct UpdateRule<'a> {
    pub sums: &'a ClusterSums,
    /// `None` for means.
    pub medians: Option<Medians<'a>>,
    pub metric: Metric,
    pub float32: bool,
}

/// The outcome of one task, which updates [`part_size`] centres.
#[derive(Clone, Default)]
struct Part {
    moved: bool,
    shift: f64,
    hash: u128,
}

fn part_size(centers: &Centers) -> usize {
    (1024 / centers.stride()).clamp(1, 16)
}

fn join_hashes(parts: &[u128]) -> u128 {
    xxh3_128(bytemuck::cast_slice(parts))
}

/// A hash of the centres' bits, by which a cycle is recognised.
pub(crate) fn hash_centers(centers: &Centers, exec: &Executor) -> Result<u128> {
    let len = part_size(centers) * centers.stride();
    let mut parts = filled(centers.values().len().div_ceil(len), 0)?;
    let tasks = parts.iter_mut().zip(centers.values().chunks(len));
    exec.par_for_each(centers.values().len(), tasks, |(part, values)| {
        *part = xxh3_128(bytemuck::cast_slice(values));
        Ok(())
    })?;
    Ok(join_hashes(&parts))
}

impl CenterUpdate {
    /// Recomputes the `stale` centres, whose clusters have gained or lost a row, and copies the others.
    ///
    /// `write_center` takes `center_work`, and returns false if the old centre must stay.
    pub fn new(
        old: &Centers,
        stale: &[bool],
        center_work: usize,
        write_center: impl Fn(usize, &mut [f64]) -> Result<bool> + Sync,
        squared_move: impl Fn(&[f64], &[f64]) -> f64 + Sync,
        exec: &Executor,
    ) -> Result<Self> {
        let size = part_size(old);
        let stride = old.stride();
        let mut centers = Centers::zeroed(old.len(), old.n_features())?;
        let mut parts = filled(old.len().div_ceil(size), Part::default())?;
        let tasks =
            blocks(0..old.len(), size).zip(centers.values_mut().chunks_mut(size * stride)).zip(&mut parts);
        let work = old.values().len() + center_work * stale.iter().filter(|&&stale| stale).count();
        exec.par_for_each(work, tasks, |((clusters, values), part)| {
            for (cluster, center) in clusters.zip(values.chunks_exact_mut(stride)) {
                let before = old.get(cluster);
                if stale[cluster] && write_center(cluster, center)? {
                    part.moved |= center != before;
                    part.shift += squared_move(center, before);
                } else {
                    center.copy_from_slice(before);
                }
            }
            part.hash = xxh3_128(bytemuck::cast_slice(values));
            Ok(())
        })?;
        let moved = parts.iter().any(|part| part.moved);
        let shift = parts.iter().map(|part| part.shift).sum();
        let hash = join_hashes(&collect(parts.iter().map(|part| part.hash))?);
        Ok(Self { centers, moved, shift: require_unchanged(shift)?, hash })
    }
}

impl UpdateRule<'_> {
    pub fn apply(&self, old: &Centers, stale: &[bool], exec: &Executor) -> Result<CenterUpdate> {
        let center_work = self
            .medians
            .as_ref()
            .map_or(16 * old.stride() + 256, |medians| 8 * medians.rows.read_work() / old.len());
        let write_center = |cluster, center: &mut [f64]| self.write_center(cluster, center, exec);
        let squared_move = |new: &[f64], old: &[f64]| float64::cost(exec.cpu, Metric::Euclidean, new, old);
        CenterUpdate::new(old, stale, center_work, write_center, squared_move, exec)
    }

    /// Writes a cluster's new centre. Returns false for a zero mean under cosine, in which case the old
    /// centre must stay.
    fn write_center(&self, cluster: usize, center: &mut [f64], exec: &Executor) -> Result<bool> {
        match &self.medians {
            Some(medians) => medians.median(cluster, center, exec)?,
            None => self.sums.format.mean(self.sums.record(cluster), center, exec)?,
        }
        if self.metric == Metric::Cosine && float64::normalize(exec.cpu, center).is_zero() {
            return Ok(false);
        }
        round_to_dtype(center, self.float32);
        Ok(true)
    }
}
