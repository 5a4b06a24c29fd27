//! Cheap arithmetic that proves which centres cannot be the nearest, and leaves the rest to the referee.
//!
//! Every bound here is a float32 in the units of a [`Frame`], and has room to spare for the referee's
//! own rounding. So where an upper bound is below a lower bound, the referee agrees, and sees no tie.
//! Upper bounds may be infinite. Lower bounds may be negative, but never plus infinity.

mod codes;
mod frame;
mod grouping;
mod panels;
mod search;
mod singles;
mod sketch;
mod sweep;
mod tiles;

pub(crate) use codes::CodeReview;
pub(crate) use frame::Frame;
pub(crate) use grouping::Grouping;
pub(crate) use panels::{NO_CENTER, Panels, Root};
pub(crate) use search::{Found, Search, Searcher};
pub(crate) use singles::{Singles, with_pairing};
pub(crate) use sketch::{Coded, Form, Sketch, SketchScratch};
pub(crate) use sweep::Sweep;
pub(crate) use tiles::{Columns, RowTile};

use crate::data::Rows;
use crate::team::Team;

/// What every filter works with.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub rows: &'a Rows<'a>,
    pub frame: &'a Frame,
    pub sketch: &'a Sketch,
    pub team: &'a Team<'a>,
}

impl<'a> Scene<'a> {
    /// A block, in which at least the `needed` rows are valid. They rise, and count from the block's start.
    #[inline]
    pub fn coded<'s>(
        &'s self,
        block: std::ops::Range<usize>,
        needed: &[u32],
        scratch: &'s mut SketchScratch,
    ) -> Coded<'s> {
        self.sketch.block(self, block, needed, scratch)
    }

    /// The rows of a task that meets `n_clusters` centres: a multiple of 32 whose codes stay in the second cache.
    pub fn block_size(&self, n_clusters: usize) -> usize {
        let words = self.sketch.form.stride(self.rows.n_features()).max(16);
        let by_cache = ((1 << 15) / words).clamp(256, 2048);
        let by_time = (1 << 28) / (n_clusters * words);
        by_cache.min(by_time).min(self.rows.len() / 4).max(1).next_multiple_of(32)
    }
}
