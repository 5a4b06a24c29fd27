//! A tree of boxes over rows in spatial order, after Pelleg and Moore, "Accelerating exact k-means algorithms
//! with geometric reasoning" (1999).
//!
//! Invariant, in the [notation](super) of this folder, for every row `i` in a box and every centre `j`:
//!
//! ```text
//! near(box, j) <= d(i, j) <= far(box, j)
//! ```
//!
//! where `near` is the distance to the box's nearest point, and `far` to its farthest corner. So centre `j`
//! is dropped for the box if `near(box, j) > far(box, k)` for some centre `k`.
//!
//! Each box inherits the candidates that its parent kept, so a leaf of 32 rows is scored against only a few.
//! No bound is carried from pass to pass, so large moves cost no more than small ones.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x8, prelude::*};

use super::algorithm::{Assigner, FilterUse, Spec};
use super::pass::{Pass, ThreadState};
use super::spatial::MAX_SPATIAL_FEATURES;
use crate::base::{Buffer, Result, WorkCounts, collect, ensure_len, reserve, zeros};
use crate::data::RowSet;
use crate::exec::Poller;
use crate::kernel::tile::TILE;
use crate::kernel::{precondition, set_bits, vectorized};
use crate::metric::{Distance, root, with_distance};
use crate::search::{BATCH_SCORES, SearchContext, TileCenters, Wanted};

/// Each block of rows has a tree of its own, with this many leaves. Node 1 is the root, and node `i` has the
/// children `2 i` and `2 i + 1`.
const LEAVES: usize = 128;
/// The rows of a leaf.
pub(super) const LEAF: usize = 2 * TILE;
const BLOCK: usize = LEAVES * LEAF;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BoundingBox {
    low: [f32; MAX_SPATIAL_FEATURES],
    high: [f32; MAX_SPATIAL_FEATURES],
}

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::SortedTiles,
    bytes: |shape| shape.n_rows * KdTree::BYTES_PER_ROW,
    build: |setup| Ok(Box::new(KdTree::new(setup.shape.n_rows)?)),
};

struct KdTree {
    boxes: Buffer<BoundingBox>,
}

/// Centres by feature: feature `j` of centre `c` is at `j * stride + c`.
#[derive(Clone, Copy)]
struct ColumnsView<'a> {
    values: &'a [f32],
    stride: usize,
    count: usize,
}

/// The centres that survive in one box, laid out as [`ColumnsView`].
#[derive(Default)]
struct KeptCandidates {
    values: Vec<f32>,
    centers: Vec<u32>,
}

impl KdTree {
    /// This covers the boxes, the rows' order, and the working space of the sort.
    const BYTES_PER_ROW: usize = 36;

    fn new(n_rows: usize) -> Result<Self> {
        Ok(Self { boxes: Buffer::zeroed(n_rows.div_ceil(BLOCK) * 2 * LEAVES)? })
    }
}

impl Assigner for KdTree {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let n_features = pass.centers.n_features();
        let centers = pass.tile_centers()?;
        let count = pass.centers.len();
        let stride = count.next_multiple_of(8);
        let mut values = zeros(stride * n_features)?;
        for (axis, column) in values.chunks_exact_mut(stride).enumerate() {
            pass.context
                .exec
                .fill(&mut column[..count], |center| centers.words().get(center as u32)[axis])?;
        }
        let columns = ColumnsView { values: &values, stride, count };
        let numbers = collect(0..pass.centers.len() as u32)?;
        let trees = self.boxes.chunks_mut(2 * LEAVES);
        let chunks = labels.chunks_mut(BLOCK).zip(trees);
        pass.for_each_block(BLOCK, chunks, |thread, scratch: &mut Scratch, block, chunk| {
            let (labels, boxes) = chunk;
            if pass.drift.is_none() {
                build(pass, thread, block.clone(), boxes)?;
            }
            let mut walk = Walk {
                context: pass.context,
                thread,
                block,
                labels,
                boxes,
                centers,
                near: &mut scratch.near,
                poller: pass.context.exec.poller(),
            };
            walk.thread.search_scratch.tiles.scan.reset(BATCH_SCORES + count)?;
            with_distance!(pass.context.rows.metric, |D| {
                walk.descend::<D>(1, columns, &numbers, &mut scratch.levels)
            })?;
            walk.search_leaves()
        })
    }
}

#[derive(Default)]
struct Scratch {
    levels: [KeptCandidates; LEAVES.ilog2() as usize + 1],
    near: Vec<[f32; 8]>,
}

fn build(
    pass: &Pass,
    thread: &mut ThreadState,
    block: Range<usize>,
    boxes: &mut [BoundingBox],
) -> Result<()> {
    let n_features = pass.centers.n_features();
    boxes.fill(BoundingBox { low: [f32::MAX; _], high: [f32::MIN; _] });
    let tiles = pass.context.tiles(RowSet::Range(block), &mut thread.search_scratch.encode)?;
    for (tiles, leaf) in tiles.chunks(LEAF / TILE * n_features).zip(&mut boxes[LEAVES..]) {
        for (line, axis) in tiles.iter().zip((0..n_features).cycle()) {
            leaf.low[axis] = line.0.into_iter().fold(leaf.low[axis], f32::min);
            leaf.high[axis] = line.0.into_iter().fold(leaf.high[axis], f32::max);
        }
    }
    for node in (1..LEAVES).rev() {
        let a = boxes[2 * node];
        let b = boxes[2 * node + 1];
        boxes[node].low = std::array::from_fn(|axis| a.low[axis].min(b.low[axis]));
        boxes[node].high = std::array::from_fn(|axis| a.high[axis].max(b.high[axis]));
    }
    Ok(())
}

struct Walk<'a, 'w> {
    context: SearchContext<'a>,
    thread: &'a mut ThreadState<'w>,
    block: Range<usize>,
    labels: &'a mut [u32],
    boxes: &'a [BoundingBox],
    centers: &'a TileCenters,
    near: &'a mut Vec<[f32; 8]>,
    poller: Poller<'a>,
}

impl Walk<'_, '_> {
    /// Prunes the candidates for the box of `node`, and goes on to its descendants. `levels` has a buffer for
    /// each depth.
    fn descend<D: Distance>(
        &mut self,
        node: usize,
        candidates: ColumnsView,
        centers: &[u32],
        levels: &mut [KeptCandidates],
    ) -> Result<()> {
        let height = LEAVES.ilog2() - node.ilog2();
        let start = ((node << height) - LEAVES) * LEAF;
        let rows = start..(start + (LEAF << height)).min(self.block.len());
        let Some((kept, deeper)) = levels.split_first_mut().filter(|_| !rows.is_empty()) else {
            return Ok(());
        };
        self.poller.tick(LEAF * candidates.count)?;
        let candidates = vectorized!(self.context.exec.cpu, |simd| {
            self.prune::<_, D>(simd, node, candidates, centers, &mut kept.values, &mut kept.centers)
        })?;
        let centers = &kept.centers[..];
        // A box keeps at least one candidate, unless another thread overwrote its rows with NaN.
        if centers.len() <= 1 {
            let only = centers.first().copied().unwrap_or(0);
            if self.labels[rows.clone()].iter().fold(false, |any, &label| any | (label != only)) {
                rows.for_each(|row| {
                    self.thread.changes.relabel(self.block.start + row, &mut self.labels[row], only)
                });
            }
            Ok(())
        } else if height == 0 {
            self.add_leaf(rows, centers)
        } else {
            // Pruning pays only every other level.
            let levels_down = height.min(2);
            (node << levels_down..(node + 1) << levels_down)
                .try_for_each(|child| self.descend::<D>(child, candidates, centers, deeper))
        }
    }

    /// Keeps the candidates that may be nearest to a row in the box of `node`, eight at a time.
    ///
    /// ```text
    /// for each candidate c:
    ///     near[c] = join over axes of term(clamp(c, low, high), c)
    ///     far[c] = join over axes of max(term(low, c), term(high, c))
    /// upper = (root(min(far)) + 2 error) * (1 + 3 relative)
    /// keep each c with root(near[c]) <= upper
    /// ```
    ///
    /// `error` is that of a point with the box's largest coordinates, which covers all its rows. It counts
    /// once for `near` and once for `far`. And `(1 + relative) / (1 - relative) <= 1 + 3 relative`.
    #[inline(always)]
    fn prune<'s, S: Simd, D: Distance>(
        &mut self,
        simd: S,
        node: usize,
        candidates: ColumnsView,
        centers: &[u32],
        values: &'s mut Vec<f32>,
        kept: &mut Vec<u32>,
    ) -> Result<ColumnsView<'s>> {
        precondition!(
            centers.len() == candidates.count && candidates.stride >= candidates.count.next_multiple_of(8)
        );
        let BoundingBox { low, high } = self.boxes[node];
        let n_features = self.context.rows.n_features();
        let nears = ensure_len(self.near, candidates.count.div_ceil(8))?;
        let mut min_far = f32x8::splat(simd, f32::MAX);
        let lanes = f32x8::load_array(simd, std::array::from_fn(|lane| lane as f32));
        for (first, nears) in (0..).step_by(8).zip(nears.iter_mut()) {
            let mut near = f32x8::splat(simd, 0.0);
            let mut far = f32x8::splat(simd, 0.0);
            for axis in 0..n_features {
                let center =
                    f32x8::from_slice(simd, &candidates.values[axis * candidates.stride + first..][..8]);
                let low = f32x8::splat(simd, low[axis]);
                let high = f32x8::splat(simd, high[axis]);
                near = D::join(near, D::term(center.max(low).min(high), center));
                far = D::join(far, D::term(low, center).max(D::term(high, center)));
            }
            let real = lanes.simd_lt((candidates.count - first) as f32);
            min_far = min_far.min(real.select(far, min_far));
            real.select(near, f32x8::splat(simd, f32::NAN)).store_array(nears);
        }
        let l1_norm: f32 = (0..n_features).map(|axis| low[axis].abs().max(high[axis].abs())).sum();
        let upper = (root::<D, _, _>(f32x8::splat(simd, min_far.reduce_min()))
            + 2.0 * self.centers.error_bound.error(l1_norm))
            * (1.0 + 3.0 * self.centers.error_bound.relative);
        let limit = if D::SQUARED { upper * upper } else { upper };
        let stride = candidates.count.next_multiple_of(8);
        let values = ensure_len(values, stride * n_features)?;
        kept.clear();
        reserve(kept, stride)?;
        for (first, nears) in (0..).step_by(8).zip(nears.iter()) {
            for index in set_bits(f32x8::load_array_ref(simd, nears).simd_le(limit).to_bitmask())
                .map(|lane| first + lane)
            {
                (0..n_features).for_each(|axis| {
                    values[axis * stride + kept.len()] = candidates.values[axis * candidates.stride + index]
                });
                kept.push(centers[index]);
            }
        }
        Ok(ColumnsView { values, stride, count: kept.len() })
    }

    /// Queues a leaf's tiles for the search, which runs once a batch is full.
    fn add_leaf(&mut self, rows: Range<usize>, candidates: &[u32]) -> Result<()> {
        let scan = &mut self.thread.search_scratch.tiles.scan;
        let start = scan.candidates.len();
        scan.candidates.extend(candidates);
        (rows.start / TILE..rows.end.div_ceil(TILE)).try_for_each(|tile| scan.add(tile, tile + 8, start))?;
        if scan.candidates.len() < BATCH_SCORES { Ok(()) } else { self.search_leaves() }
    }

    fn search_leaves(&mut self) -> Result<()> {
        self.thread.search_tiles(
            &self.context,
            self.centers,
            self.block.clone(),
            self.labels,
            Wanted::Nothing,
        )?;
        self.thread.search_scratch.tiles.scan.reset(0)
    }
}
