//! What is learned once about some rows, whatever is later asked of them.

use super::caches::Caches;
use super::local::{LocalSource, Location};
use crate::assign::algorithm::AssignOptions;
use crate::base::error::Result;
use crate::data::checks::check_shape;
use crate::data::lengths::measure_lengths;
use crate::data::rows::Rows;
use crate::data::stats::Stats;
use crate::exec::executor::Executor;
use crate::metric::Metric;
use crate::metric::cosine::Length;
use crate::search::budget::{default_budget, encoded_share};
use crate::search::choose::{CodecChooser, Use};
use crate::search::encoded_rows::EncodedRowsCache;
use crate::search::scaling::Scaling;

/// Fewer rows give too small a sample to guess a scaling from.
const MIN_GUESSED_ROWS: usize = 1024;

/// It borrows nothing, so it can outlive a call. It owns the caches, so they can never serve other rows.
pub(crate) struct PreparedData {
    view_id: u64,
    /// Under cosine, unless the rows came with their lengths.
    lengths: Option<Vec<Length>>,
    pub stats: Stats,
    pub scaling: Scaling,
    caches: Caches,
}

impl PreparedData {
    /// Checks the rows. A worker passes the `stats` of all rows instead, so that all share
    /// one format of sums.
    pub fn new(rows: &Rows, stats: Option<Stats>, exec: &Executor) -> Result<Self> {
        let lengths = missing_lengths(rows, exec)?;
        let rows = Rows { lengths: lengths.as_deref().or(rows.lengths), ..*rows };
        let stats = stats.map_or_else(|| Stats::new(&rows, exec), Ok)?;
        let scaling = Scaling::new(&rows, &stats, exec)?;
        Ok(Self { view_id: rows.view_id, lengths, stats, scaling, caches: Caches::default() })
    }

    /// The same for rows in memory that a fit with default options will follow. Where that fit will want them in
    /// quantised tiles, the one read that checks them encodes them too.
    pub fn for_fit(rows: &Rows, exec: &Executor) -> Result<Self> {
        check_shape(rows)?;
        let encoding = CodecChooser::default().choose(Use::AllRows, rows, exec);
        let bytes = rows.len().saturating_mul(encoding.bytes_per_row(rows.n_features()));
        let fits = bytes <= encoded_share(default_budget(rows.len(), rows.bytes()));
        if !(encoding.is_tiled() && encoding.is_quantized)
            || !fits
            || rows.matrix.is_compressed()
            || rows.len() < MIN_GUESSED_ROWS
        {
            return Self::new(rows, None, exec);
        }
        let lengths = missing_lengths(rows, exec)?;
        let rows = Rows { lengths: lengths.as_deref().or(rows.lengths), ..*rows };
        let mut scaling = Scaling::guess(&rows, exec)?;
        let (encoded_rows, stats) = EncodedRowsCache::with_stats(encoding, &rows, &scaling, exec)?;
        let mut caches = Caches::default();
        if scaling.covers(&stats) {
            caches.encoded_rows = encoded_rows;
        } else {
            scaling = Scaling::new(&rows, &stats, exec)?;
        }
        Ok(Self { view_id: rows.view_id, lengths, stats, scaling, caches })
    }

    /// [`for_fit`](Self::for_fit) where that suits the fit that follows, and else [`new`](Self::new).
    pub fn for_options(
        rows: &Rows,
        location: Location,
        options: &AssignOptions,
        exec: &Executor,
    ) -> Result<Self> {
        if location == Location::Memory && options.are_default() {
            Self::for_fit(rows, exec)
        } else {
            Self::new(rows, None, exec)
        }
    }

    /// What it holds for the rows.
    pub fn bytes(&self) -> usize {
        self.caches.bytes() + self.lengths.as_deref().map_or(0, size_of_val)
    }

    /// A source over the `rows` that [`new`](Self::new) was given.
    pub fn source<'a>(
        &'a mut self,
        rows: Rows<'a>,
        location: Location,
        options: AssignOptions,
        exec: &'a Executor<'a>,
    ) -> LocalSource<'a> {
        let Self { view_id, lengths, stats, scaling, caches } = self;
        assert_eq!(rows.view_id, *view_id, "other rows were prepared");
        let rows =
            Rows { lengths: lengths.as_deref().or(rows.lengths), weight_scale: stats.weight_scale(), ..rows };
        LocalSource { rows, stats, scaling, caches, location, options, exec }
    }
}

/// The lengths that cosine needs, unless the rows have them.
pub(crate) fn missing_lengths(rows: &Rows, exec: &Executor) -> Result<Option<Vec<Length>>> {
    (rows.metric == Metric::Cosine && rows.lengths.is_none()).then(|| measure_lengths(rows, exec)).transpose()
}
