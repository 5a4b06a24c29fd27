//! The `tiles` algorithm: Elkan's bound for each centre ("Using the triangle inequality to accelerate
//! k-means", 2003), but shared by a *strip* of consecutive rows instead of kept for each row. A strip is one
//! tile of sixteen rows, or several.
//!
//! A centre's *margin* for a row is how much farther it is than the row's own centre. Each strip keeps a
//! lower bound on every centre's margin. In the [notation](super) of this folder, for every row `i` of strip
//! `s` and centre `j != a`:
//!
//! ```text
//! margins[s][j] <= d(i, j) - d(i, a)
//! ```
//! Like every bound here, a margin has room to spare for the referee's rounding, so a positive one proves the
//! referee's order. Centre `j`'s margin ignores the rows whose label is `j`. So if all of a strip's rows have
//! that label, no row limits the margin.
//!
//! A strip also keeps the set of its rows' labels. One pass does this for each strip ([`strip`]):
//!
//! 1. Lower the margins by the centres' moves, which keeps the invariant:
//!    `margins[s][j] -= move[j] + max of move[a] over the strip's labels a`.
//! 2. If all margins are still positive, no label can have changed, and the strip's rows are not even read.
//! 3. Otherwise search the strip's tiles among its *candidates*: its labels, and the centres whose margins
//!    are gone. That is a [tile search](crate::search::sink::tile_search). A row whose best scores are too
//!    close to call is *disputed*, and is [settled](crate::search::settle) by a sharper bound or the referee.
//! 4. Give the candidates new margins, from their scores and from the settled disputes. The other centres'
//!    margins stay true, since a row changes its label only for a nearer centre.
//!
//! The first pass has no margins, so every centre is a candidate, unless [`gaps`] rules it out.
//!
//! This scores more pairs than bounds for single rows would. But no rows have to be gathered or transposed,
//! so each pair costs little more than its multiply-adds. A strip has the fewest candidates when its rows are
//! neighbours, so the rows are sorted by label once that pays ([`sorting`]).

mod gaps;
mod sorting;
mod strip;

use self::gaps::Gaps;
use self::sorting::SortSchedule;
use self::strip::{Bounds, TilesPass};
use super::algorithm::{Assigner, FilterUse, Setup, Spec};
use super::pass::Pass;
use super::plan::Shape;
use crate::base::{Buffer, ROUND_UP, Result, WorkCounts, collect};
use crate::exec::Executor;
use crate::kernel::tile::{Line, TILE};
use crate::update::UNLABELLED;

pub(super) const SPEC: Spec =
    Spec { filter: FilterUse::Tiles, bytes, build: |setup| Ok(Box::new(Tiles::new(setup)?)) };

/// The most rows in a strip. One thread searches a whole strip at once, so its buffers grow with the strip.
const MAX_STRIP: usize = 1024;

struct Tiles {
    /// The rows of a strip: [`TILE`] times a power of two.
    strip_size: usize,
    /// The [`Line`]s that one strip's margins take. Each holds those of sixteen centres.
    stride: usize,
    margins: Buffer<Line>,
    /// For each strip, a bit for each centre, which is set if one of the strip's rows has that label.
    label_sets: Buffer<u16>,
    schedule: SortSchedule,
}

fn bytes(shape: &Shape) -> usize {
    shape.n_rows.div_ceil(strip_size(shape)).saturating_mul(strip_bytes(shape.n_clusters))
}

fn strip_bytes(n_clusters: usize) -> usize {
    n_clusters.div_ceil(16) * (size_of::<Line>() + size_of::<u16>())
}

/// Longer strips have more candidates, whose cost grows with the 32-bit `words` of an encoded row. Shorter
/// strips mean more margins to update and to store. The total time is least at about `256 / sqrt(words)`
/// rows, if the budget allows that.
fn strip_size(shape: &Shape) -> usize {
    let words = (shape.tile_encoding.stride)(shape.n_features);
    let fastest = 1 << ((1 << 16) / words.max(4)).isqrt().ilog2();
    let most_strips = (shape.bytes_beside(shape.tile_encoding) / strip_bytes(shape.n_clusters)).max(1);
    fastest.max(shape.n_rows.div_ceil(most_strips)).max(TILE).next_power_of_two().min(MAX_STRIP)
}

impl Tiles {
    fn new(Setup { shape, .. }: &Setup) -> Result<Self> {
        let strip_size = strip_size(shape);
        let stride = shape.n_clusters.div_ceil(16);
        let len = shape.n_rows.div_ceil(strip_size) * stride;
        Ok(Self {
            strip_size,
            stride,
            margins: Buffer::zeroed(len)?,
            label_sets: Buffer::zeroed(len)?,
            schedule: SortSchedule::new(shape),
        })
    }
}

impl Assigner for Tiles {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let context = pass.context;
        let centers = pass.tile_centers()?;
        let round_up = |moves: &[f32; 16]| Line(moves.map(|moved| moved * ROUND_UP));
        let moves =
            pass.drift.map(|drift| collect(drift.moves.as_chunks().0.iter().map(round_up))).transpose()?;
        let uses_gaps =
            pass.drift.is_none() && labels[0] != UNLABELLED && centers.error_bound.absolute.is_finite();
        let gaps = uses_gaps.then(|| Gaps::new(&context, pass.centers)).transpose()?;
        let shared = TilesPass {
            context,
            centers,
            n_clusters: pass.centers.len(),
            moves: moves.as_deref(),
            gaps: gaps.as_ref(),
            strip_size: self.strip_size,
        };
        let words = context.encoded_rows.stride;
        let size = ((1 << 17) / words).clamp(256, 8192);
        let size = context.exec.task_size(context.rows.len(), context.work(pass.centers.len()), size);
        let strips = size.div_ceil(self.strip_size);
        let size = strips * self.strip_size;
        let bounds = self
            .margins
            .chunks_mut(strips * self.stride)
            .zip(self.label_sets.chunks_mut(strips * self.stride));
        let chunks = labels.chunks_mut(size).zip(bounds);
        let work =
            pass.for_each_block(size, chunks, |thread, scratch, block, (labels, (margins, label_sets))| {
                shared.visit_block(thread, scratch, block, Bounds { labels, margins, label_sets })
            })?;
        if pass.drift.is_some() {
            self.schedule.record(work);
        }
        Ok(work)
    }

    fn better_order(&self, labels: &[u32], exec: &Executor) -> Result<Option<Vec<u32>>> {
        let pays = self.schedule.sort_pays();
        pays.then(|| sorting::by_label(labels, self.schedule.n_clusters, self.strip_size, exec)).transpose()
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let first = row / self.strip_size * self.stride;
        let margin = |center: usize| f64::from(self.margins[first + center / 16].0[center % 16]);
        let proved = |center| center == label || margin(center) <= distances[center] - distances[label];
        self.label_sets[first + label / 16] >> (label % 16) & 1 == 1 && (0..distances.len()).all(proved)
    }
}
