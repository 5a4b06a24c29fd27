//! What is learned once about some rows, whatever is later asked of them.

use super::caches::Caches;
use super::local::{LocalSource, Location};
use crate::assign::algorithm::AssignOptions;
use crate::base::error::Result;
use crate::data::lengths::measure_lengths;
use crate::data::rows::Rows;
use crate::data::stats::Stats;
use crate::exec::executor::Executor;
use crate::filter::scaling::Scaling;
use crate::metric::Metric;

/// It borrows nothing, so it can outlive a call. It owns the caches, so they can never serve other rows.
pub(crate) struct PreparedData {
    view_id: u64,
    /// Under cosine, unless the rows came with their lengths.
    lengths: Option<Vec<f64>>,
    pub stats: Stats,
    pub scaling: Scaling,
    caches: Caches,
}

impl PreparedData {
    /// Checks the rows. A worker passes the `stats` of all rows instead, so that all share
    /// one format of sums.
    pub fn new(rows: &Rows, stats: Option<Stats>, exec: &Executor) -> Result<Self> {
        let needs_lengths = rows.metric == Metric::Cosine && rows.lengths.is_none();
        let lengths = needs_lengths.then(|| measure_lengths(rows, exec)).transpose()?;
        let rows = Rows { lengths: lengths.as_deref().or(rows.lengths), ..*rows };
        let stats = stats.map_or_else(|| Stats::new(&rows, exec), Ok)?;
        let scaling = Scaling::new(&rows, &stats, exec)?;
        Ok(Self { view_id: rows.view_id, lengths, stats, scaling, caches: Caches::default() })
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
