//! The choice of an algorithm, from the data's shape and the memory budget, and the split of that budget.

use super::algorithm::{Algorithm, AssignOptions, Assigner, FilterUse, Setup};
use super::spatial::MAX_SPATIAL_FEATURES;
use super::verlet;
use crate::base::{Error, Result, WorkCounts};
use crate::data::Stats;
use crate::search::{Encoding, Index, Scaling, SlotOrder, Use, encoded_share};

/// Unless the shape favours panels, a pass of `elkan8` is futile if it scores more than this share of all pairs.
const FUTILE_SHARE: f64 = 0.75;
/// To rescore a pair takes at least as long as to score this many in panels.
const RESCORE_COST: u64 = 8;

/// All that the choice depends on.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub n_rows: usize,
    pub n_features: usize,
    pub n_clusters: usize,
    /// The bytes that bounds and encoded rows may take.
    pub budget: usize,
    /// Whether the user set the budget. If so, even an algorithm that the user named must keep within it.
    pub strict: bool,
    /// Whether rows may be read out of order. In a mapped file that would be slow.
    pub in_memory: bool,
    /// The encodings that the rows would get for tiles, for panels, and for a search of scattered rows.
    pub tile_encoding: Encoding,
    pub panel_encoding: Encoding,
    pub scattered_encoding: Encoding,
    /// The time of a search by panels over that by tiles. It is infinite if it was not measured, and zero if
    /// a codec for panels is pinned.
    pub panel_time: f64,
    /// Whether the shape alone shows that panels are faster.
    pub panels_win: bool,
    /// Whether bounds for single rows have been seen to skip little.
    pub row_bounds_failed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub algorithm: Algorithm,
    /// What the algorithm does with the encoded rows, and the encoding that was chosen for that.
    pub usage: Use,
    pub encoding: Encoding,
    /// The bytes that encoded rows may take.
    pub encoded_budget: usize,
    pub shape: Shape,
}

impl Shape {
    /// The fastest algorithm that fits the budget. That is `tiles`, except for the shapes that suit it least.
    ///
    /// `python -m benches.report engine.shapes` compares the choice with the best.
    fn fastest(&self) -> Algorithm {
        let Self { n_rows, n_features, n_clusters, .. } = *self;
        // The first passes of `tiles` score every centre, which a k-d tree never does.
        let boxes_pay = n_features <= 3
            && n_clusters >= 64 << n_features
            && (n_features <= 2 || n_rows >= 64 * n_clusters)
            && self.in_memory;
        // A search of all centres costs so little here that only skipping whole rows saves time.
        let search_is_short =
            n_features <= 5 && (8..=32).contains(&n_clusters) && n_features * n_clusters <= 128;
        // `tiles` needs most rows cached, since the others cannot be sorted and are encoded again in each
        // pass. And if clusters are smaller than strips, a strip has too many candidates.
        let tiles_pay = self.tile_encoding.is_tiled()
            && self.panel_time > 0.0
            && (n_clusters < 2048 || n_rows >= 32 * n_clusters)
            && (n_clusters < 48
                || n_features <= 16
                || self.encoded_bytes(self.tile_encoding) / 2 <= encoded_share(self.budget));
        // Bounds for single rows skip more pairs than bounds for strips do. That advantage shrinks as
        // clusters grow, since a strip of sorted rows then lies within one cluster. This is the ratio of the
        // pairs that the two score.
        let row_bounds_cost = (0.7 + (n_rows / n_clusters) as f64 / 640.0).clamp(0.9, 1.5);
        let panels_are_timed_faster = self.panel_time * row_bounds_cost < 1.0;
        let tiles_are_slow = !self.tile_encoding.is_quantized && n_features >= 64;
        let row_bounds_pay = !tiles_pay
            || ((self.panels_win || panels_are_timed_faster || tiles_are_slow) && !self.row_bounds_failed);
        let byte_bounds_pay = row_bounds_pay
            && n_clusters > 16
            && self.scattered_encoding.scores_pairs()
            && self.bytes(Algorithm::Elkan8) <= self.bytes_beside(self.panel_encoding);
        // Lists take as little memory for any k, but skip fewer pairs than a byte for each centre.
        let lists_pay = row_bounds_pay && self.panels_win && verlet::has_room(self);
        let choices = [
            (boxes_pay, Algorithm::KdTree),
            (search_is_short, Algorithm::Hamerly),
            (byte_bounds_pay, Algorithm::Elkan8),
            (lists_pay, Algorithm::Verlet),
            (tiles_pay, Algorithm::Tiles),
            (self.scattered_encoding != Encoding::NONE, Algorithm::Yinyang),
            (true, Algorithm::Hamerly),
        ];
        let mut paying = choices.into_iter().filter_map(|(pays, algorithm)| pays.then_some(algorithm));
        paying.find(|&algorithm| self.bytes(algorithm) <= self.budget).unwrap_or(Algorithm::Lloyd)
    }

    /// The bytes of the budget that are left for bounds, once the rows are cached in this encoding.
    pub(super) fn bytes_beside(&self, encoding: Encoding) -> usize {
        self.budget - self.encoded_bytes(encoding).min(encoded_share(self.budget))
    }

    pub(super) fn encoded_bytes(&self, encoding: Encoding) -> usize {
        self.n_rows.saturating_mul(encoding.bytes_per_row(self.n_features))
    }

    fn bytes(&self, algorithm: Algorithm) -> usize {
        (algorithm.spec().bytes)(self)
    }
}

impl Plan {
    pub fn new(asked: Algorithm, shape: Shape, choose: &dyn Fn(Use) -> Encoding) -> Result<Self> {
        let algorithm = match asked.spec().filter {
            _ if asked == Algorithm::Auto => shape.fastest(),
            FilterUse::Tiles if !shape.tile_encoding.is_tiled() => {
                return Self::new(Algorithm::Yinyang, shape, choose);
            }
            FilterUse::Panels if !shape.panel_encoding.has_panels() => Algorithm::Hamerly,
            FilterUse::SortedTiles if shape.n_features > MAX_SPATIAL_FEATURES => {
                let name = <&str>::from(asked);
                let message = format!("algorithm='{name}' takes at most {MAX_SPATIAL_FEATURES} features.");
                return Err(Error::InvalidOption(message));
            }
            _ => asked,
        };
        let usage = match algorithm.spec().filter {
            FilterUse::Nearest => Use::ScatteredRows(shape.n_clusters),
            FilterUse::LowerBounds | FilterUse::Panels => Use::Panels,
            FilterUse::Tiles => Use::Tiles,
            FilterUse::SortedTiles => Use::Coordinates,
        };
        let bytes = shape.bytes(algorithm);
        let encoded_budget = if shape.strict || asked == Algorithm::Auto {
            encoded_share(shape.budget).min(shape.budget.saturating_sub(bytes))
        } else {
            encoded_share(shape.budget)
        };
        let plan = Self { algorithm, usage, encoding: choose(usage), encoded_budget, shape };
        if shape.strict && bytes > shape.budget { Err(plan.too_large()) } else { Ok(plan) }
    }

    /// An index for the centres of one pass, in the order that the algorithm's search needs.
    pub fn index(&self, scaling: &Scaling) -> Index {
        let is_free = self.algorithm.spec().filter == FilterUse::Nearest;
        Index::new(scaling, if is_free { SlotOrder::Fastest } else { SlotOrder::ByNumber })
    }

    /// Whether the bounds of `elkan8` or `verlet` saved too little in a pass to beat `tiles`. That happens if
    /// the codec's error is as large as the rows' margins, as in noise.
    ///
    /// Where the shape [favours panels](Shape::panels_win), the pass must have cost more than scoring each of
    /// the `n_rows * n_clusters` pairs once. Elsewhere it must have scored more than [`FUTILE_SHARE`] of them.
    pub fn was_futile(&self, work: WorkCounts) -> bool {
        let n_pairs = self.shape.n_rows as u64 * self.shape.n_clusters as u64;
        match self.algorithm {
            Algorithm::Elkan8 | Algorithm::Verlet if self.shape.panels_win => {
                work.filter_distances + RESCORE_COST * work.rescored_distances > n_pairs
            }
            Algorithm::Elkan8 => work.filter_distances as f64 > FUTILE_SHARE * n_pairs as f64,
            _ => false,
        }
    }

    /// Whether the rows must be sorted in space.
    pub fn is_spatial(&self) -> bool {
        self.algorithm.spec().filter == FilterUse::SortedTiles
    }

    pub fn bounds_bytes(&self) -> usize {
        self.shape.bytes(self.algorithm)
    }

    /// The bytes of bounds and encoded rows.
    pub fn bytes(&self) -> usize {
        self.bounds_bytes().saturating_add(self.shape.encoded_bytes(self.encoding).min(self.encoded_budget))
    }

    /// The bytes of the budget that bounds and encoded rows leave unused.
    pub fn spare_bytes(&self) -> usize {
        self.shape.budget.saturating_sub(self.bytes())
    }

    /// Allocates the algorithm's state.
    pub fn assigner(
        &self,
        options: &AssignOptions,
        stats: &Stats,
        scaling: &Scaling,
    ) -> Result<Box<dyn Assigner>> {
        let setup = Setup { shape: self.shape, options, stats, scaling };
        (self.algorithm.spec().build)(&setup).map_err(|_| self.too_large())
    }

    fn too_large(&self) -> Error {
        let bytes = self.bounds_bytes();
        let hamerly = self.shape.bytes(Algorithm::Hamerly);
        let alternative = if hamerly < bytes && hamerly <= self.shape.budget {
            Algorithm::Hamerly
        } else {
            Algorithm::Lloyd
        };
        Error::BoundsTooLarge { algorithm: self.algorithm.into(), bytes, alternative: alternative.into() }
    }
}
