//! The choice of an algorithm and of a filter, from the data's shape and the memory budget.

use super::Assigner;
use super::drake::Drake;
use super::elkan::Elkan;
use super::elkan8::Elkan8;
use super::hamerly::Hamerly;
use super::kdtree::KdTree;
use super::lloyd::Lloyd;
use super::pkmeans::PKMeans;
use super::yinyang::Yinyang;
use crate::Algorithm;
use crate::data::MOST_SPATIAL_FEATURES;
use crate::error::{Error, Result, require};
use crate::filter::{Form, Grouping};

/// With more groups than this, scanning their bounds costs more than the finer bounds save.
const MOST_GROUPS: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub n_rows: usize,
    pub n_features: usize,
    pub n_clusters: usize,
    /// The bytes that bounds and codes may take.
    pub budget: usize,
    /// Whether the user set the budget, which then binds a named algorithm too.
    pub strict: bool,
    /// Whether rows may be read out of order, which a file would punish.
    pub in_memory: bool,
    /// The form for a search of all centres.
    pub search_form: Form,
    /// The form for a centre per lane.
    pub panel_form: Form,
}

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub algorithm: Algorithm,
    pub form: Form,
    /// The bytes left for the sketch.
    pub sketch_budget: usize,
    span: usize,
    shape: Shape,
}

impl Shape {
    /// The share of the budget that codes have first claim to.
    pub fn sketch_share(budget: usize) -> usize {
        budget / 4 * 3
    }

    /// The fastest algorithm that fits the budget. `benches.report engine.shapes` measures the thresholds.
    fn fastest(&self) -> Algorithm {
        let Self { n_rows, n_features, n_clusters, .. } = *self;
        let boxes_pay = n_features <= MOST_SPATIAL_FEATURES
            && n_clusters >= 48
            && (n_features <= 2 || n_rows >= 32 * n_clusters)
            && self.in_memory;
        let groups_pay = match self.search_form {
            Form::Referee => false,
            Form::Lanes => n_clusters >= 128 && n_clusters * n_features > 1024,
            Form::Floats | Form::Bytes | Form::Entries => true,
        };
        let bytes_pay = groups_pay
            && self.panel_form != Form::Entries
            && n_clusters > 16
            && self.codes_fit(Algorithm::Elkan8);
        let choices = [
            (boxes_pay, Algorithm::KdTree),
            (bytes_pay, Algorithm::Elkan8),
            (groups_pay, Algorithm::Yinyang),
            (true, Algorithm::Hamerly),
        ];
        let mut paying = choices.into_iter().filter_map(|(pays, algorithm)| pays.then_some(algorithm));
        paying
            .find(|&algorithm| self.bytes(algorithm, self.span()) <= self.budget)
            .unwrap_or(Algorithm::Lloyd)
    }

    /// Whether an algorithm's bounds leave room for as many codes as would be kept without them.
    fn codes_fit(&self, algorithm: Algorithm) -> bool {
        self.bytes(algorithm, 1) <= self.room()
    }

    /// The bytes that the codes leave.
    fn room(&self) -> usize {
        let codes = self.n_rows.saturating_mul(self.panel_form.bytes_per_row(self.n_features));
        self.budget - codes.min(Self::sketch_share(self.budget))
    }

    /// The fewest panels to a group whose bounds fit beside the codes.
    fn span(&self) -> usize {
        let groups = (self.room() / (4 * self.n_rows.max(1))).saturating_sub(1).clamp(1, MOST_GROUPS);
        self.n_clusters.div_ceil(16 * groups).min(Grouping::MOST_SPAN)
    }

    fn bytes(&self, algorithm: Algorithm, span: usize) -> usize {
        match algorithm {
            Algorithm::Auto | Algorithm::Lloyd => 0,
            Algorithm::Hamerly => self.n_rows * Hamerly::BYTES_PER_ROW,
            Algorithm::PKMeans => self.n_rows * PKMeans::MOST_BYTES_PER_ROW,
            Algorithm::Elkan => Elkan::bytes(self.n_rows, self.n_clusters),
            Algorithm::Elkan8 => Elkan8::bytes(self.n_rows, self.n_clusters),
            Algorithm::Drake => Drake::bytes(self.n_rows, self.n_clusters),
            Algorithm::Yinyang => Yinyang::bytes(self.n_rows, self.n_clusters, span),
            Algorithm::KdTree => self.n_rows * KdTree::BYTES_PER_ROW,
        }
    }
}

impl Plan {
    pub fn new(asked: Algorithm, shape: Shape) -> Result<Self> {
        require(
            asked != Algorithm::KdTree || shape.n_features <= MOST_SPATIAL_FEATURES,
            "algorithm='kdtree' takes at most 4 features.",
        )?;
        let algorithm = match asked {
            Algorithm::Auto => shape.fastest(),
            // Their bounds come from a filter, and these rows are too wide for one.
            Algorithm::Yinyang | Algorithm::Elkan8 if shape.panel_form == Form::Referee => Algorithm::Hamerly,
            named => named,
        };
        let form = match algorithm {
            Algorithm::KdTree => Form::Lanes,
            Algorithm::Yinyang | Algorithm::Elkan8 => shape.panel_form,
            Algorithm::Elkan | Algorithm::Drake if shape.search_form != Form::Referee => shape.panel_form,
            _ => shape.search_form,
        };
        let span = shape.span();
        let bytes = shape.bytes(algorithm, span);
        let sketch_budget = match algorithm {
            // The tree keeps the rows itself.
            Algorithm::KdTree => 0,
            _ if shape.strict || asked == Algorithm::Auto => {
                Shape::sketch_share(shape.budget).min(shape.budget.saturating_sub(bytes))
            }
            _ => Shape::sketch_share(shape.budget),
        };
        let plan = Self { algorithm, form, sketch_budget, span, shape };
        if shape.strict && bytes > shape.budget { Err(plan.too_large()) } else { Ok(plan) }
    }

    /// The bytes of the budget that bounds and codes leave.
    pub fn spare_bytes(&self) -> usize {
        let Shape { n_rows, n_features, budget, .. } = self.shape;
        let codes = n_rows.saturating_mul(self.form.bytes_per_row(n_features)).min(self.sketch_budget);
        budget.saturating_sub(self.shape.bytes(self.algorithm, self.span)).saturating_sub(codes)
    }

    /// The algorithm's state. `width` gives P-Kmeans' interval width, in the frame's units.
    pub fn assigner(&self, width: impl FnOnce() -> f64) -> Result<Box<dyn Assigner + Sync>> {
        let Shape { n_rows, n_features, n_clusters, .. } = self.shape;
        let build = || -> Result<Box<dyn Assigner + Sync>> {
            Ok(match self.algorithm {
                Algorithm::Auto | Algorithm::Lloyd => Box::new(Lloyd),
                Algorithm::Hamerly => Box::new(Hamerly::new(n_rows)?),
                Algorithm::PKMeans => Box::new(PKMeans::new(width())),
                Algorithm::Elkan => Box::new(Elkan::new(n_rows, n_clusters)?),
                Algorithm::Elkan8 => Box::new(Elkan8::new(n_rows, n_clusters)?),
                Algorithm::Drake => Box::new(Drake::new(n_rows, n_clusters)?),
                Algorithm::Yinyang => Box::new(Yinyang::new(n_rows, n_clusters, self.span)?),
                Algorithm::KdTree => Box::new(KdTree::new(n_rows, n_features)?),
            })
        };
        build().map_err(|_| self.too_large())
    }

    fn too_large(&self) -> Error {
        let bytes = self.shape.bytes(self.algorithm, self.span);
        let hamerly = self.shape.bytes(Algorithm::Hamerly, 1);
        let alternative = if hamerly < bytes && hamerly <= self.shape.budget {
            Algorithm::Hamerly
        } else {
            Algorithm::Lloyd
        };
        Error::BoundsTooLarge { algorithm: self.algorithm.into(), bytes, alternative: alternative.into() }
    }
}
