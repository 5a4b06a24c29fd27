//! Labels and inertia of a source's rows, for centres that are used once.

use crate::base::alloc::zeros;
use crate::base::error::{Result, require_shape, require_unchanged};
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::data::stats::Stats;
use crate::data::weight_scale::WeightScale;
use crate::exact::costs::Labels;
use crate::exec::executor::Executor;
use crate::search::context::SearchContext;
use crate::search::encoded_rows::EncodedRows;
use crate::search::label::label_rows;
use crate::search::policy::EncodingPolicy;
use crate::search::scaling::Scaling;
use crate::source::local::LocalSource;
use crate::source::scans::RowScans;

/// Rows that have been checked, and some centres.
#[derive(Clone, Copy)]
pub(crate) struct Labelling<'a> {
    pub rows: Rows<'a>,
    /// Of these rows, or of more rows than these.
    pub stats: &'a Stats,
    pub scaling: &'a Scaling,
    pub centers: &'a Centers,
    pub exec: &'a Executor<'a>,
    /// A bound on the cost between any row and any centre.
    pub max_cost: f64,
}

impl<'a> Labelling<'a> {
    /// Refuses centres of another width, or so far away that a cost could overflow.
    pub fn new<'source: 'a>(source: &LocalSource<'source>, centers: &'a Centers) -> Result<Self> {
        let LocalSource { rows, stats, scaling, exec, .. } = *source;
        let max_cost = stats.max_cost_with(centers, rows.metric, exec)?;
        Ok(Self { rows, stats, scaling, centers, exec, max_cost })
    }

    /// Writes each row's nearest centre. Rows are read once, so none is kept in encoded form.
    pub fn label(&self, policy: &mut EncodingPolicy, labels: &mut [u32]) -> Result<()> {
        let Self { ref rows, scaling, centers, exec, .. } = *self;
        require_shape("labels", labels.len(), rows.len())?;
        let encoding = policy.labelling_encoding(rows, scaling, centers, exec)?;
        let encoded_rows = &EncodedRows::new(encoding, rows, scaling, 0, exec)?;
        let work = label_rows(SearchContext { rows, scaling, encoded_rows, exec }, centers, labels)?;
        policy.record_pass(encoding, work, rows, EncodingPolicy::patience_in_passes(centers.len()));
        Ok(())
    }

    pub fn labels(&self, policy: &mut EncodingPolicy) -> Result<Vec<u32>> {
        let mut labels = zeros(self.rows.len())?;
        self.label(policy, &mut labels)?;
        Ok(labels)
    }

    pub fn inertia(&self, labels: &[u32]) -> Result<f64> {
        self.stats.check_sum(self.max_cost, 1)?;
        let weight_scale =
            self.rows.weights.map_or(WeightScale::ONE, |_| self.stats.weight_scale_for(self.max_cost));
        let rows = Rows { weight_scale, ..self.rows };
        let scans = RowScans::new(&rows, self.exec);
        let sum = scans.inertia(self.centers, Labels { labels, positions: None })?.sum;
        require_unchanged(sum.to_f64())?;
        Ok(sum.to_f64_scaled(-weight_scale.exponent))
    }
}

/// Writes each row's nearest centre, and returns the inertia.
pub(crate) fn label_and_score(
    source: &mut LocalSource,
    centers: &Centers,
    labels: &mut [u32],
) -> Result<f64> {
    let labelling = Labelling::new(source, centers)?;
    labelling.label(&mut source.caches.policy, labels)?;
    labelling.inertia(labels)
}

/// The clusters that have an active row.
pub(crate) fn count_occupied(
    rows: &Rows,
    labels: &[u32],
    n_clusters: usize,
    exec: &Executor,
) -> Result<usize> {
    let mut occupied = zeros::<bool>(n_clusters)?;
    exec.for_each(2, labels.iter().enumerate(), |(row, &label)| {
        occupied[label as usize] |= rows.is_active(row);
        Ok(())
    })?;
    Ok(occupied.into_iter().filter(|&occupied| occupied).count())
}

/// Each cluster's weighted sum of costs, under the rows' [`WeightScale`], rounded once.
pub(crate) fn cluster_costs(
    rows: &Rows,
    centers: &Centers,
    labels: &[u32],
    exec: &Executor,
) -> Result<Vec<f64>> {
    cluster_sums_of(|cost| cost, rows, centers, labels, exec)
}

/// The same for a `term` of each cost.
pub(crate) fn cluster_sums_of(
    term: impl Fn(f64) -> f64 + Sync,
    rows: &Rows,
    centers: &Centers,
    labels: &[u32],
    exec: &Executor,
) -> Result<Vec<f64>> {
    let sums =
        RowScans::new(rows, exec).cluster_sums_of(term, centers, Labels { labels, positions: None })?;
    let mut totals = zeros(centers.len())?;
    exec.for_each(1024, totals.iter_mut().zip(&sums), |(total, sum)| {
        *total = sum.to_f64();
        Ok(())
    })?;
    Ok(totals)
}
