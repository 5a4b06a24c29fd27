//! Neighbour lists with a *skin*, after Verlet, "Computer 'experiments' on classical fluids" (1967).
//!
//! A row keeps Elkan's bound for its few dozen nearest centres, and one *radius* for all others. So its memory
//! does not grow with k. Each centre keeps its `drift`: the sum of its moves since all rows last scored it.
//!
//! Invariant, in the [notation](super) of this folder:
//!
//! ```text
//! d(i, a) <= upper[i]
//! d(i, j) >= lower[i][j]               if row i lists centre j
//! d(i, j) >= radius[i] - drift[j]      if it does not
//! ```
//!
//! A pass does this:
//!
//! 1. Choose a skin that is below `radius - upper` for most rows. Each centre whose drift is beyond the
//!    skin is *renewed*: all rows score it, list it if it is within their radius, and its drift is zero again.
//! 2. If `upper[i] < radius[i] - skin`, no other unlisted centre can be row i's nearest. Otherwise the row
//!    also scores the centres whose drift is beyond its own `radius - upper`. If those are many, it scores all
//!    centres, and gets a new list.
//! 3. The listed centres with `lower <= upper` are settled ([`block`]).
//!
//! Most centres move little or not at all when k is large. The centres are packed in the order of their drifts,
//! so each row scores a prefix of the panels, at the kernel's full rate.

mod block;
mod projected;

use self::block::{Bounds, Stop, VerletPass};
use self::projected::ProjectionSchedule;
use super::algorithm::{Assigner, FilterUse, Spec};
use super::drift::Drift;
use super::pass::Pass;
use super::plan::Shape;
use crate::base::{Buffer, ROUND_UP, Result, WorkCounts, collect, zeros};
use crate::search::{Grouping, Index, Neighbor, NeighborLists, Neighborhood, Projection, SlotOrder};

pub(super) const SPEC: Spec = Spec {
    filter: FilterUse::Panels,
    bytes: |shape| shape.n_rows.saturating_mul(list_bytes(capacity(shape)) + projection_bytes(shape)),
    build: |setup| Ok(Box::new(Verlet::new(&setup.shape)?)),
};

/// The room in a row's list. Longer lists allow a thicker skin, but take longer to fill and to update. With
/// less than `USEFUL_CAPACITY`, other algorithms are faster.
const MAX_CAPACITY: usize = 64;
const USEFUL_CAPACITY: usize = 24;
const MIN_CAPACITY: usize = 8;
/// A thicker skin renews fewer centres, and makes more rows score others too. The total is least where those
/// rows are about this share. It is estimated from about `SAMPLE_ROWS`.
const SHARE_OUTSIDE_SKIN: f64 = 0.2;
const SAMPLE_ROWS: usize = 1024;
/// If this share of the centres must be renewed, all are. That gives every row a new list, and so a wider
/// radius.
const MAX_RENEWED_SHARE: f64 = 0.75;
/// A row can end its scan at about this many places in the first half of the other centres. If it needs more than
/// that half, a new list is worth the rest.
const N_STOPS: usize = 8;
/// It is above any k, so its multiples modulo k are a permutation.
const PRIME: u64 = 2_654_435_761;

struct Verlet {
    capacity: usize,
    neighborhoods: Buffer<Neighborhood>,
    lists: Buffer<Neighbor>,
    drifts: Vec<f32>,
    projections: ProjectionSchedule,
    /// Projections are kept block by block, so all passes take the blocks of the first.
    block_size: Option<usize>,
}

/// The bytes of the budget that each row may take.
fn room(shape: &Shape) -> usize {
    shape.bytes_beside(shape.panel_encoding) / shape.n_rows.max(1)
}

/// The bytes for each row's projection, if they leave as many for its list.
fn projection_bytes(shape: &Shape) -> usize {
    let width = Projection::max_width(shape.n_features, shape.n_clusters)
        .filter(|_| shape.panel_encoding.is_quantized);
    width.map(Projection::bytes_per_row).filter(|bytes| 2 * bytes <= room(shape)).unwrap_or(0)
}

fn list_bytes(capacity: usize) -> usize {
    size_of::<Neighborhood>() + capacity * size_of::<Neighbor>()
}

fn capacity(shape: &Shape) -> usize {
    let fitting = room(shape).saturating_sub(list_bytes(0) + projection_bytes(shape)) / size_of::<Neighbor>();
    fitting.clamp(MIN_CAPACITY, MAX_CAPACITY).min(shape.n_clusters)
}

/// Whether the budget has room for lists that are long enough to pay.
pub(super) fn has_room(shape: &Shape) -> bool {
    capacity(shape) >= USEFUL_CAPACITY
}

impl Verlet {
    fn new(shape: &Shape) -> Result<Self> {
        let capacity = capacity(shape);
        Ok(Self {
            capacity,
            neighborhoods: Buffer::zeroed(shape.n_rows)?,
            lists: Buffer::zeroed(shape.n_rows.saturating_mul(capacity))?,
            drifts: zeros(shape.n_clusters)?,
            projections: ProjectionSchedule::new(projection_bytes(shape) > 0),
            block_size: None,
        })
    }

    /// A low quantile of `radius - upper`. Rows that need all centres under any skin do not count.
    fn choose_skin(&self) -> Result<f32> {
        let sample = self.neighborhoods.iter().step_by(self.neighborhoods.len() / SAMPLE_ROWS + 1);
        let mut gaps = collect(sample.map(|near| near.radius - near.upper))?;
        gaps.retain(|&gap| gap > 0.0);
        let rank = (gaps.len() as f64 * SHARE_OUTSIDE_SKIN) as usize;
        Ok(if gaps.is_empty() { 0.0 } else { *gaps.select_nth_unstable_by(rank, f32::total_cmp).1 })
    }

    /// Adds the moves to the drifts. Returns the centres with the largest drifts first, and the number to
    /// renew. Those fill whole panels, or are all centres.
    fn order_by_drift(&mut self, drift: Option<&Drift>) -> Result<(Vec<u32>, usize)> {
        let count = self.drifts.len();
        // A row estimates its radius from the first centres. So these must be spread over all, even after a
        // start that numbers near centres together.
        let mut order = collect((0..count).map(|index| (index as u64 * PRIME % count as u64) as u32))?;
        let Some(drift) = drift else { return Ok((order, count)) };
        self.drifts
            .iter_mut()
            .zip(&drift.moves)
            .for_each(|(total, moved)| *total = (*total + moved) * ROUND_UP);
        let skin = self.choose_skin()?;
        let n_beyond = self.drifts.iter().filter(|&&drift| drift > skin).count();
        if n_beyond as f64 >= MAX_RENEWED_SHARE * count as f64 {
            return Ok((order, count));
        }
        order.sort_unstable_by(|&a, &b| self.drifts[b as usize].total_cmp(&self.drifts[a as usize]));
        Ok((order, n_beyond.next_multiple_of(16).min(count)))
    }

    /// The stops for centres in this `order`. Beyond the first `n_renewed`, their drifts must not rise.
    fn stops(&self, order: &[u32], n_renewed: usize) -> Result<Vec<Stop>> {
        let first = n_renewed.div_ceil(16);
        let half = (order.len().div_ceil(16) - first) / 2;
        collect((first..first + half + 1).step_by(half.div_ceil(N_STOPS).max(4)).map(|end| Stop {
            end,
            skin: order.get(16 * end).map_or(0.0, |&center| self.drifts[center as usize]),
        }))
    }
}

impl Assigner for Verlet {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let size = *self.block_size.get_or_insert_with(|| pass.block_size());
        let (capacity, count) = (self.capacity, self.drifts.len());
        let (order, mut n_renewed) = self.order_by_drift(pass.drift)?;
        let index = Index::new(pass.context.scaling, SlotOrder::Given(Grouping::in_order(order)));
        let search = index.search(pass.context, pass.centers)?;
        let panels = search.panels().expect("the plan gives this algorithm panels");
        let was_projecting = self.projections.is_projecting();
        let projected =
            self.projections.next_pass(&search, pass.drift, self.neighborhoods.len().div_ceil(size))?;
        // The radii that projections have left are too short to keep.
        if was_projecting && projected.is_none() {
            n_renewed = count;
        }
        panels.grouping.members[..n_renewed].iter().for_each(|&center| self.drifts[center as usize] = 0.0);
        let shared = VerletPass {
            search: search.with_projection(projected.as_ref()),
            panels,
            stops: &self.stops(&panels.grouping.members, n_renewed)?,
            moves: pass.drift.filter(|_| n_renewed < count).map(|drift| &drift.moves[..]),
        };
        let lists = self.neighborhoods.chunks_mut(size).zip(self.lists.chunks_mut(size * capacity));
        let kept = self.projections.rows.iter_mut().map(Some).chain(std::iter::repeat_with(|| None));
        let chunks = labels.chunks_mut(size).zip(lists).zip(kept);
        pass.for_each_block(size, chunks, |thread, scratch, block, chunk| {
            let ((labels, (neighborhoods, lists)), projected_rows) = chunk;
            let lists = NeighborLists { neighborhoods, lists, capacity };
            shared.visit(thread, scratch, block, Bounds { labels, lists, projected_rows })
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let near = self.neighborhoods[row];
        let list = &self.lists[row * self.capacity..][..near.len as usize];
        let lower = |center: usize| match list.iter().find(|neighbor| neighbor.center as usize == center) {
            Some(neighbor) => f64::from(neighbor.lower),
            None => f64::from(near.radius) - f64::from(self.drifts[center]),
        };
        distances[label] <= f64::from(near.upper)
            && (0..distances.len()).all(|center| lower(center) <= distances[center])
    }
}
