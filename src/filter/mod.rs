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

pub(crate) use codes::{CodeReview, LEAST_BUDGET};
pub(crate) use frame::Frame;
pub(crate) use grouping::Grouping;
pub(crate) use panels::{NO_CENTER, Panels, Root};
pub(crate) use search::{Found, Search, Searcher};
pub(crate) use singles::{Singles, with_pairing};
pub(crate) use sketch::{Coded, Form, Sketch, SketchScratch};
pub(crate) use sweep::Sweep;
pub(crate) use tiles::{Columns, RowTile};

use crate::data::Rows;
use crate::error::Result;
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
    ) -> Result<Coded<'s>> {
        self.sketch.block(self, block, needed, scratch)
    }

    /// The rows of a task that meets `n_clusters` centres: a multiple of 32 whose codes stay in the second cache.
    pub fn block_size(&self, n_clusters: usize) -> usize {
        let words = self.sketch.form.stride(self.rows.n_features()).max(16);
        let by_cache = ((1 << 15) / words).clamp(256, 2048);
        by_cache.min(self.most_rows(n_clusters)).min(self.rows.len() / 4).max(1).next_multiple_of(32)
    }

    /// The most rows, a multiple of 32, whose codes take about 8 MB and whose search takes a few milliseconds.
    pub fn most_rows(&self, n_clusters: usize) -> usize {
        let words = match self.sketch.form {
            Form::Entries => self.rows.row_size() / 2,
            form => form.stride(self.rows.n_features()),
        };
        let (by_memory, by_time) = ((1 << 21) / words.max(16), (1 << 28) / (n_clusters * words.max(16)));
        by_memory.min(by_time).max(1).next_multiple_of(32)
    }
}
