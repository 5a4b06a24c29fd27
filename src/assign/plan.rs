//! The cost model: the choice of an algorithm and an encoding, from the data's shape and the memory budget.

use super::algorithm::{Algorithm, AssignOptions, Assigner, FilterUse, Setup};
use super::spatial::MAX_SPATIAL_FEATURES;
use crate::base::error::{Error, Result};
use crate::data::stats::Stats;
use crate::search::encoding::Encoding;
use crate::search::scaling::Scaling;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub n_rows: usize,
    pub n_features: usize,
    pub n_clusters: usize,
    /// The bytes that bounds and encoded rows may take.
    pub budget: usize,
    /// Whether the user set the budget, which then binds a named algorithm too.
    pub strict: bool,
    /// Whether rows may be read out of order, which a file would punish.
    pub in_memory: bool,
    /// The encoding for a search of all centres.
    pub search_encoding: Encoding,
    /// The encoding for panels of centres.
    pub panel_encoding: Encoding,
    /// The encoding for tiles of rows.
    pub tile_encoding: Encoding,
    /// The time of a search by panels over that by tiles, if it was measured, and else infinite.
    pub panel_time: f64,
    /// Whether bounds for single rows have been seen to skip little.
    pub row_bounds_failed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub algorithm: Algorithm,
    pub encoding: Encoding,
    /// The bytes that encoded rows may take.
    pub encoded_budget: usize,
    pub shape: Shape,
}

/// The share of a budget that encoded rows have first claim to.
pub(crate) fn encoded_share(budget: usize) -> usize {
    budget / 4 * 3
}

impl Shape {
    /// The fastest algorithm that fits the budget: tiles, but for the shapes that they suit least.
    ///
    /// `python -m benches.report engine.shapes` compares the choice with the best.
    fn fastest(&self) -> Algorithm {
        let Self { n_rows, n_features, n_clusters, .. } = *self;
        // The first passes of tiles score every centre, and a tree never does.
        let boxes_pay = n_features <= 3
            && n_clusters >= 64 << n_features
            && (n_features <= 2 || n_rows >= 64 * n_clusters)
            && self.in_memory;
        // A search of all centres is so short that only the rows that it skips count.
        let search_is_short =
            n_features <= 5 && (8..=32).contains(&n_clusters) && n_features * n_clusters <= 128;
        // Rows that are not cached cannot be sorted, and are encoded again for each visit.
        // The scores of one visit to thousands of centres overflow the processor's caches.
        let tiles_pay = self.tile_encoding != Encoding::None
            && n_clusters < 4096
            && (n_clusters < 48
                || n_features <= 16
                || self.encoded_bytes(self.tile_encoding) / 2 <= encoded_share(self.budget));
        // Bounds for single rows skip more than those for strips, by less the more strips a cluster fills.
        let row_bounds_cost = (0.7 + (n_rows / n_clusters) as f64 / 640.0).max(0.9);
        let panels_win = self.panel_time * row_bounds_cost < 1.0;
        let pairs_are_slow = self.tile_encoding == Encoding::F32Tiles && n_features >= 64;
        let byte_bounds_pay = (!tiles_pay || ((panels_win || pairs_are_slow) && !self.row_bounds_failed))
            && n_clusters > 16
            && matches!(self.search_encoding, Encoding::Int8 | Encoding::F32Panels)
            && self.bytes(Algorithm::Elkan8) <= self.bytes_beside(self.panel_encoding);
        let choices = [
            (boxes_pay, Algorithm::KdTree),
            (search_is_short, Algorithm::Hamerly),
            (byte_bounds_pay, Algorithm::Elkan8),
            (tiles_pay, Algorithm::Tiles),
            (self.search_encoding != Encoding::None, Algorithm::Yinyang),
            (true, Algorithm::Hamerly),
        ];
        let mut paying = choices.into_iter().filter_map(|(pays, algorithm)| pays.then_some(algorithm));
        paying.find(|&algorithm| self.bytes(algorithm) <= self.budget).unwrap_or(Algorithm::Lloyd)
    }

    /// The bytes of the budget that the rows leave once they are encoded.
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
    pub fn new(asked: Algorithm, shape: Shape) -> Result<Self> {
        let algorithm = match asked.spec().filter {
            _ if asked == Algorithm::Auto => shape.fastest(),
            FilterUse::Tiles if shape.tile_encoding == Encoding::None => {
                return Self::new(Algorithm::Yinyang, shape);
            }
            FilterUse::Panels if shape.panel_encoding == Encoding::None => Algorithm::Hamerly,
            FilterUse::SortedTiles if shape.n_features > MAX_SPATIAL_FEATURES => {
                let name = <&str>::from(asked);
                let message = format!("algorithm='{name}' takes at most {MAX_SPATIAL_FEATURES} features.");
                return Err(Error::InvalidOption(message));
            }
            _ => asked,
        };
        let filter = algorithm.spec().filter;
        let encoding = match filter {
            FilterUse::Nearest => shape.search_encoding,
            FilterUse::AllBounds if shape.search_encoding == Encoding::None => Encoding::None,
            FilterUse::AllBounds | FilterUse::Panels => shape.panel_encoding,
            FilterUse::Tiles => shape.tile_encoding,
            FilterUse::SortedTiles => Encoding::F32Tiles,
        };
        let bytes = shape.bytes(algorithm);
        let encoded_budget = if shape.strict || asked == Algorithm::Auto {
            encoded_share(shape.budget).min(shape.budget.saturating_sub(bytes))
        } else {
            encoded_share(shape.budget)
        };
        let plan = Self { algorithm, encoding, encoded_budget, shape };
        if shape.strict && bytes > shape.budget { Err(plan.too_large()) } else { Ok(plan) }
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

    /// The bytes of the budget that those leave.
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
