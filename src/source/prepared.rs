//! The checks, statistics and caches of some rows, which several calls on those rows can share.

use std::borrow::Borrow;

use super::caches::Caches;
use super::local::LocalSource;
use super::location::Location;
use crate::assign::AssignOptions;
use crate::base::Result;
use crate::data::{Rows, Stats, check_shape, measure_lengths};
use crate::exec::Executor;
use crate::metric::{Length, Metric};
use crate::search::{CodecChooser, EncodedRowsCache, Scaling, Use, default_budget, encoded_share};

/// Fewer rows give too small a sample to guess a scaling from.
const MIN_GUESSED_ROWS: usize = 1024;

/// What is known about some checked rows.
///
/// It does not borrow the rows, so it can outlive a call. It owns the caches, so they can never serve other
/// rows.
///
/// `S` is a pointer if the statistics are those of a larger set of rows.
pub(crate) struct PreparedData<S = Stats> {
    view_id: u64,
    /// The rows' lengths under cosine, unless the rows came with them.
    lengths: Option<Vec<Length>>,
    pub stats: S,
    pub scaling: Scaling,
    caches: Caches,
}

impl PreparedData {
    /// Checks the rows, and takes their statistics.
    pub fn new(rows: &Rows, exec: &Executor) -> Result<Self> {
        Self::prepare(rows, |rows| Stats::new(rows, exec), exec)
    }

    /// The same before a fit with these options, which has `n_clusters` if it makes passes over all these rows.
    ///
    /// If that fit is sure to encode all rows and to keep them, the read that checks the rows encodes them
    /// too.
    pub fn for_fit(
        rows: &Rows,
        location: Location,
        options: &AssignOptions,
        n_clusters: Option<usize>,
        exec: &Executor,
    ) -> Result<Self> {
        let Some(n_clusters) = n_clusters.filter(|_| location == Location::Memory && options.are_default())
        else {
            return Self::new(rows, exec);
        };
        check_shape(rows)?;
        let chooser = CodecChooser::default();
        let encoding = chooser.choose(Use::AllRows, rows, exec);
        let bytes = rows.len().saturating_mul(encoding.bytes_per_row(rows.n_features()));
        let fits = bytes <= encoded_share(default_budget(rows.len(), rows.bytes()));
        let is_kept = encoding.is_tiled()
            && encoding.is_quantized
            && fits
            && !chooser.panels_win(n_clusters, rows, exec);
        if !is_kept || rows.matrix.is_compressed() || rows.len() < MIN_GUESSED_ROWS {
            return Self::new(rows, exec);
        }
        let lengths = missing_lengths(rows, exec)?;
        let rows = Rows { lengths: lengths.as_deref().or(rows.lengths), ..*rows };
        // Encoding needs a scaling before the statistics exist. If the guess proves too narrow, the codes are
        // dropped.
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
}

impl<S: Borrow<Stats>> PreparedData<S> {
    /// For checked rows that are a part of those which `stats` describe. All parts then have one format of
    /// sums.
    pub fn with_stats(rows: &Rows, stats: S, exec: &Executor) -> Result<Self> {
        Self::prepare(rows, |_| Ok(stats), exec)
    }

    fn prepare(rows: &Rows, stats: impl FnOnce(&Rows) -> Result<S>, exec: &Executor) -> Result<Self> {
        let lengths = missing_lengths(rows, exec)?;
        let rows = Rows { lengths: lengths.as_deref().or(rows.lengths), ..*rows };
        let stats = stats(&rows)?;
        let scaling = Scaling::new(&rows, stats.borrow(), exec)?;
        Ok(Self { view_id: rows.view_id, lengths, stats, scaling, caches: Caches::default() })
    }

    /// The memory that grows with the number of rows.
    pub fn bytes(&self) -> usize {
        self.caches.bytes() + self.lengths.as_deref().map_or(0, size_of_val)
    }

    /// A source over `rows`, which must be the rows that were prepared.
    pub fn source<'a>(
        &'a mut self,
        rows: Rows<'a>,
        location: Location,
        options: AssignOptions,
        exec: &'a Executor<'a>,
    ) -> LocalSource<'a> {
        let Self { view_id, lengths, stats, scaling, caches } = self;
        let stats = S::borrow(stats);
        assert_eq!(rows.view_id, *view_id, "other rows were prepared");
        let rows =
            Rows { lengths: lengths.as_deref().or(rows.lengths), weight_scale: stats.weight_scale(), ..rows };
        LocalSource { rows, stats, scaling, caches, location, options, exec }
    }
}

/// The rows' lengths, if the metric is cosine and the rows do not have them yet.
pub(crate) fn missing_lengths(rows: &Rows, exec: &Executor) -> Result<Option<Vec<Length>>> {
    (rows.metric == Metric::Cosine && rows.lengths.is_none()).then(|| measure_lengths(rows, exec)).transpose()
}
