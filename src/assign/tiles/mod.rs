//! Elkan's bound for each centre ("Using the triangle inequality to accelerate k-means", 2003), kept for a
//! *strip* of consecutive tiles instead of for each row.
//!
//! Invariant, in the [notation](super) of this folder, for every row `i` of strip `s` and centre `j != a`:
//!
//! ```text
//! margins[s][j] <= d(i, j) - d(i, a)
//! ```
//!
//! The strip's *owners* are the labels of its rows. The invariant still holds after an update, once
//!
//! ```text
//! margins[s][j] -= move[j] + max of move[a] over the owners a
//! ```
//!
//! A strip whose margins are all positive is not read. Any other is scored against its owners and the centres
//! without a margin, whose margins are then renewed. The other margins stay true, since a row changes its
//! label only for a nearer centre.
//!
//! That scores more pairs than bounds for single rows do. But it needs no list of rows, no gather and no
//! transpose, and so each pair costs little more than its multiply-adds.

mod gaps;
mod sorting;
mod strip;

use self::gaps::Gaps;
use self::sorting::Forecast;
use self::strip::{Bounds, TilesPass};
use super::algorithm::{Assigner, FilterUse, Setup, Spec};
use super::pass::Pass;
use super::plan::Shape;
use crate::base::alloc::{Buffer, collect};
use crate::base::error::Result;
use crate::base::float::ROUND_UP;
use crate::base::history::WorkCounts;
use crate::exec::executor::Executor;
use crate::kernel::tile::{Line, TILE};
use crate::search::tile_centers::TileCenters;
use crate::update::fixed_point::UNLABELLED;

pub(super) const SPEC: Spec =
    Spec { filter: FilterUse::Tiles, bytes, build: |setup| Ok(Box::new(Tiles::new(setup)?)) };

/// A strip is searched at once by one thread, whose working space grows with it.
const MAX_STRIP: usize = 1024;

struct Tiles {
    /// The rows of a strip: [`TILE`] times a power of two.
    strip_size: usize,
    /// The lines of a strip's margins.
    stride: usize,
    margins: Buffer<Line>,
    /// A bit for each margin.
    owners: Buffer<u16>,
    forecast: Forecast,
}

fn bytes(shape: &Shape) -> usize {
    shape.n_rows.div_ceil(strip_size(shape)).saturating_mul(strip_bytes(shape.n_clusters))
}

fn strip_bytes(n_clusters: usize) -> usize {
    n_clusters.div_ceil(16) * (size_of::<Line>() + size_of::<u16>())
}

/// Long strips score more pairs, at a cost that grows with the width. Short ones take longer to scan, and more
/// memory. The sum is least at about `256 / sqrt(words)` rows.
fn strip_size(shape: &Shape) -> usize {
    let words = shape.tile_encoding.stride(shape.n_features);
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
            owners: Buffer::zeroed(len)?,
            forecast: Forecast::new(shape),
        })
    }
}

impl Assigner for Tiles {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let context = pass.context;
        let centers = TileCenters::new(&context, pass.centers)?;
        let round_up = |moves: &[f32; 16]| Line(moves.map(|moved| moved * ROUND_UP));
        let moves =
            pass.drift.map(|drift| collect(drift.moves.as_chunks().0.iter().map(round_up))).transpose()?;
        let uses_gaps =
            pass.drift.is_none() && labels[0] != UNLABELLED && centers.error_bound.absolute.is_finite();
        let gaps = uses_gaps.then(|| Gaps::new(&context, pass.centers)).transpose()?;
        let shared = TilesPass {
            context,
            centers: &centers,
            n_clusters: pass.centers.len(),
            moves: moves.as_deref(),
            gaps: gaps.as_ref(),
            strip_size: self.strip_size,
        };
        let words = context.encoded_rows.stride;
        let size = ((1 << 17) / words).clamp(256, 8192).min(context.rows.len() / 16).max(1);
        let strips = size.div_ceil(self.strip_size);
        let size = strips * self.strip_size;
        let bounds =
            self.margins.chunks_mut(strips * self.stride).zip(self.owners.chunks_mut(strips * self.stride));
        let chunks = labels.chunks_mut(size).zip(bounds);
        let work =
            pass.for_each_block(size, chunks, |thread, scratch, block, (labels, (margins, owners))| {
                shared.visit_block(thread, scratch, block, Bounds { labels, margins, owners })
            })?;
        if pass.drift.is_some() {
            self.forecast.record(work);
        }
        Ok(work)
    }

    fn better_order(&self, labels: &[u32], exec: &Executor) -> Result<Option<Vec<u32>>> {
        let pays = self.forecast.sort_pays();
        pays.then(|| sorting::by_label(labels, self.forecast.n_clusters, self.strip_size, exec)).transpose()
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        let first = row / self.strip_size * self.stride;
        let margin = |center: usize| f64::from(self.margins[first + center / 16].0[center % 16]);
        let proved = |center| center == label || margin(center) <= distances[center] - distances[label];
        self.owners[first + label / 16] >> (label % 16) & 1 == 1 && (0..distances.len()).all(proved)
    }
}
