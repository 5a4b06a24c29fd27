//! A tree of boxes over rows in spatial order, after Pelleg and Moore (1999).
//!
//! A centre is dropped for a box if its distance to the box's nearest point exceeds some other centre's
//! distance to the farthest. Each box inherits its parent's survivors, so a leaf of 32 rows meets only a
//! few. Nothing is carried from pass to pass, so large moves cost no more than small ones.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x8, prelude::*};

use super::{Assigner, Pass, Worker};
use crate::buffer::{Buffer, collect, reserve, room};
use crate::data::MOST_SPATIAL_FEATURES;
use crate::error::Result;
use crate::filter::{Columns, Found, Scene};
use crate::history::Work;
use crate::kernel::lanes::{self, Candidates, Column, Slack, TILE};
use crate::kernel::{set_bits, vectorized};
use crate::metric::{Distance, with_distance};
use crate::team::Pace;

/// The leaves of a tree. Node 1 is its root, and node `i` has the children `2 i` and `2 i + 1`.
const LEAVES: usize = 128;
const BLOCK: usize = LEAVES * TILE;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Extent {
    low: [f32; MOST_SPATIAL_FEATURES],
    high: [f32; MOST_SPATIAL_FEATURES],
}

pub(super) struct KdTree {
    columns: Buffer<Column>,
    extents: Buffer<Extent>,
}

/// The centres that survive in one box, laid out as [`Candidates`].
#[derive(Default)]
struct Survivors {
    values: Vec<f32>,
    centers: Vec<u32>,
}

impl KdTree {
    /// The tree, the order, and the sort that makes it.
    pub const BYTES_PER_ROW: usize = 52;

    pub fn new(n_rows: usize, n_features: usize) -> Result<Self> {
        let columns = Buffer::zeroed(n_rows.div_ceil(TILE) * n_features)?;
        Ok(Self { columns, extents: Buffer::zeroed(n_rows.div_ceil(BLOCK) * 2 * LEAVES)? })
    }
}

impl Assigner for KdTree {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        let n_features = pass.centers.n_features();
        let centers = Columns::new(pass.centers, pass.scene.frame, pass.scene.team)?;
        let numbers = collect(0..pass.centers.len() as u32)?;
        let trees = self.columns.chunks_mut(LEAVES * n_features).zip(self.extents.chunks_mut(2 * LEAVES));
        pass.run(BLOCK, labels.chunks_mut(BLOCK).zip(trees), |worker, scratch: &mut Scratch, block, (labels, (columns, extents))| {
            if pass.drift.is_none() {
                build(pass, worker, block.clone(), columns, extents)?;
            }
            let mut walk = Walk { scene: pass.scene, worker, block, labels, columns, extents, slack: centers.slack, near: &mut scratch.near, pace: pass.scene.team.pace() };
            with_distance!(pass.scene.rows.metric, D => walk.descend::<D>(1, centers.candidates(), &numbers, &mut scratch.levels))
        })
    }
}

#[derive(Default)]
struct Scratch {
    levels: [Survivors; LEAVES.ilog2() as usize + 1],
    near: Vec<[f32; 8]>,
}

fn build(
    pass: &Pass,
    worker: &mut Worker,
    block: Range<usize>,
    columns: &mut [Column],
    extents: &mut [Extent],
) -> Result<()> {
    let n_features = pass.centers.n_features();
    worker.list.set(0..block.len())?;
    let coded = pass.scene.coded(block, &worker.list, &mut worker.searcher.sketch)?;
    worker.searcher.tile.reserve(&coded)?;
    extents.fill(Extent { low: [f32::MAX; _], high: [f32::MIN; _] });
    for ((rows, columns), extent) in
        worker.list.chunks(TILE).zip(columns.chunks_exact_mut(n_features)).zip(&mut extents[LEAVES..])
    {
        columns.copy_from_slice(worker.searcher.tile.load(pass.scene.team.cpu, &coded, rows, n_features));
        for (axis, column) in columns.iter().enumerate() {
            extent.low[axis] = column[..rows.len()].iter().copied().fold(f32::MAX, f32::min);
            extent.high[axis] = column[..rows.len()].iter().copied().fold(f32::MIN, f32::max);
        }
    }
    for node in (1..LEAVES).rev() {
        let (a, b) = (extents[2 * node], extents[2 * node + 1]);
        extents[node].low = std::array::from_fn(|axis| a.low[axis].min(b.low[axis]));
        extents[node].high = std::array::from_fn(|axis| a.high[axis].max(b.high[axis]));
    }
    Ok(())
}

struct Walk<'a, 'w> {
    scene: Scene<'a>,
    worker: &'a mut Worker<'w>,
    block: Range<usize>,
    labels: &'a mut [u32],
    columns: &'a [Column],
    extents: &'a [Extent],
    slack: Slack,
    near: &'a mut Vec<[f32; 8]>,
    pace: Pace<'a>,
}

impl Walk<'_, '_> {
    fn descend<D: Distance>(
        &mut self,
        node: usize,
        candidates: Candidates,
        centers: &[u32],
        levels: &mut [Survivors],
    ) -> Result<()> {
        let height = LEAVES.ilog2() - node.ilog2();
        let start = ((node << height) - LEAVES) * TILE;
        let rows = start..(start + (TILE << height)).min(self.block.len());
        let Some((survivors, deeper)) = levels.split_first_mut().filter(|_| !rows.is_empty()) else {
            return Ok(());
        };
        self.pace.spend(TILE * candidates.count)?;
        let candidates = vectorized!(self.scene.team.cpu, simd => self.prune::<_, D>(simd, node, candidates, centers, &mut survivors.values, &mut survivors.centers))?;
        let centers = &survivors.centers[..];
        if let [only] = *centers {
            if self.labels[rows.clone()].iter().fold(false, |any, &label| any | (label != only)) {
                rows.for_each(|row| {
                    self.worker.ledger.relabel(self.block.start + row, &mut self.labels[row], only)
                });
            }
            Ok(())
        } else if height == 0 {
            self.search_leaf::<D>(rows, candidates, centers)
        } else {
            // Pruning pays only every other level.
            let step = height.min(2);
            (node << step..(node + 1) << step)
                .try_for_each(|child| self.descend::<D>(child, candidates, centers, deeper))
        }
    }

    /// A term never falls as a row moves away from the centre, so the box's nearest point and its
    /// farthest corner bound every row's terms. Both are points in the frame, with a row's error.
    #[inline(always)]
    fn prune<'s, S: Simd, D: Distance>(
        &mut self,
        simd: S,
        node: usize,
        candidates: Candidates,
        centers: &[u32],
        values: &'s mut Vec<f32>,
        survivors: &mut Vec<u32>,
    ) -> Result<Candidates<'s>> {
        let (Extent { low, high }, n_features) = (self.extents[node], self.scene.rows.n_features());
        let nears = room(self.near, candidates.count.div_ceil(8))?;
        let (mut least_far, lanes) =
            (f32x8::splat(simd, f32::MAX), f32x8::load_array(simd, std::array::from_fn(|lane| lane as f32)));
        for (first, nears) in (0..).step_by(8).zip(nears.iter_mut()) {
            let (mut near, mut far) = (f32x8::splat(simd, 0.0), f32x8::splat(simd, 0.0));
            for axis in 0..n_features {
                let center =
                    f32x8::from_slice(simd, &candidates.values[axis * candidates.stride + first..][..8]);
                let (low, high) = (f32x8::splat(simd, low[axis]), f32x8::splat(simd, high[axis]));
                near = D::join(near, D::term(center.max(low).min(high), center));
                far = D::join(far, D::term(low, center).max(D::term(high, center)));
            }
            let real = lanes.simd_lt((candidates.count - first) as f32);
            least_far = least_far.min(real.select(far, least_far));
            real.select(near, f32x8::splat(simd, f32::NAN)).store_array(nears);
        }
        let size: f32 = (0..n_features).map(|axis| low[axis].abs().max(high[axis].abs())).sum();
        let reach = (D::root(f32x8::splat(simd, least_far.reduce_min())) + 2.0 * self.slack.error(size))
            * (1.0 + 3.0 * self.slack.relative);
        let limit = if D::SQUARED { reach * reach } else { reach };
        let stride = candidates.count.next_multiple_of(8);
        let values = room(values, stride * n_features)?;
        survivors.clear();
        reserve(survivors, stride)?;
        for (first, nears) in (0..).step_by(8).zip(nears.iter()) {
            for index in set_bits(f32x8::load_array_ref(simd, nears).simd_le(limit).to_bitmask())
                .map(|lane| first + lane)
            {
                (0..n_features).for_each(|axis| {
                    values[axis * stride + survivors.len()] =
                        candidates.values[axis * candidates.stride + index]
                });
                survivors.push(centers[index]);
            }
        }
        Ok(Candidates { values, stride, count: survivors.len() })
    }

    fn search_leaf<D: Distance>(
        &mut self,
        rows: Range<usize>,
        candidates: Candidates,
        centers: &[u32],
    ) -> Result<()> {
        let (scene, n_features, first) =
            (&self.scene, self.scene.rows.n_features(), self.block.start + rows.start);
        let Worker { referee, searcher, ledger, rows_visited, .. } = self.worker;
        let (columns, closest) =
            (&self.columns[rows.start / TILE * n_features..][..n_features], &mut searcher.closest);
        lanes::find::<D>(scene.team.cpu, columns, candidates, self.slack, closest);
        *rows_visited += rows.len() as u64;
        searcher.sweep.distances += (rows.len() * centers.len()) as u64;
        for (lane, label) in (0..TILE).zip(&mut self.labels[rows]) {
            let nearest = match centers.get(closest.index[lane] as usize) {
                Some(&center) if closest.undecided >> lane & 1 == 0 => center,
                _ => Found::by_referee(referee, scene.frame, first + lane)?.label,
            };
            ledger.relabel(first + lane, label, nearest);
        }
        Ok(())
    }
}
