//! The labels and the inertia of a source's rows, for centres that are used only once, so that bounds would
//! not pay.

use crate::base::{ExactSum, Result, require_shape, require_unchanged, zeros};
use crate::data::{Centers, Rows, Stats, WeightScale};
use crate::exact::Labels;
use crate::exec::Executor;
use crate::search::{CodecChooser, EncodedRows, Index, Scaling, SearchContext, SlotOrder, Use};
use crate::source::{LocalSource, RowScans};

/// Rows that have been checked, and the centres to label them with.
#[derive(Clone, Copy)]
pub(crate) struct Labelling<'a> {
    pub rows: Rows<'a>,
    /// The statistics of these rows, or of a superset of them.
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
    pub fn label(&self, chooser: &mut CodecChooser, labels: &mut [u32]) -> Result<()> {
        let Self { ref rows, scaling, centers, exec, .. } = *self;
        require_shape("labels", labels.len(), rows.len())?;
        let index = &Index::new(scaling, SlotOrder::Fastest);
        let encoding = chooser.choose_by_trial(Use::Labels(centers.len()), rows, index, centers, exec)?;
        let context =
            SearchContext { rows, scaling, encoded_rows: &EncodedRows::uncached(encoding, rows)?, exec };
        let work = index.search(context, centers)?.label_rows(labels)?;
        chooser.record_pass(encoding, work, rows, centers.len());
        Ok(())
    }

    pub fn labels(&self, chooser: &mut CodecChooser) -> Result<Vec<u32>> {
        let mut labels = zeros(self.rows.len())?;
        self.label(chooser, &mut labels)?;
        Ok(labels)
    }

    pub fn inertia(&self, labels: &[u32]) -> Result<f64> {
        let mut inertia = Inertia::new(self.stats, self.max_cost, self.rows.weights.is_some())?;
        inertia.add(&self.rows, self.centers, labels, self.exec)?;
        inertia.total()
    }
}

/// The weighted costs of rows, added exactly, so that their total does not depend on how they are batched.
pub(crate) struct Inertia {
    sum: ExactSum,
    weight_scale: WeightScale,
}

impl Inertia {
    /// `stats` must cover all rows that will be added, and `max_cost` must bound their costs.
    pub fn new(stats: &Stats, max_cost: f64, is_weighted: bool) -> Result<Self> {
        stats.check_sum(max_cost, 1)?;
        let weight_scale = if is_weighted { stats.weight_scale_for(max_cost) } else { WeightScale::ONE };
        Ok(Self { sum: ExactSum::default(), weight_scale })
    }

    pub fn add(&mut self, rows: &Rows, centers: &Centers, labels: &[u32], exec: &Executor) -> Result<()> {
        let rows = Rows { weight_scale: self.weight_scale, ..*rows };
        self.sum.merge(&RowScans::new(&rows, exec).inertia(centers, Labels { labels, positions: None })?.sum);
        Ok(())
    }

    pub fn total(&self) -> Result<f64> {
        require_unchanged(self.sum.to_f64())?;
        Ok(self.sum.to_f64_scaled(-self.weight_scale.exponent))
    }
}

/// Writes each row's nearest centre, and returns the inertia.
pub(crate) fn label_and_score(
    source: &mut LocalSource,
    centers: &Centers,
    labels: &mut [u32],
) -> Result<f64> {
    let labelling = Labelling::new(source, centers)?;
    labelling.label(&mut source.caches.chooser, labels)?;
    labelling.inertia(labels)
}

/// The number of clusters that have an active row.
pub(crate) fn count_occupied(
    is_active: impl Fn(usize) -> bool,
    labels: &[u32],
    (n_clusters, n_fixed): (usize, usize),
    exec: &Executor,
) -> Result<usize> {
    let mut occupied = zeros::<bool>(n_clusters)?;
    occupied[..n_fixed].fill(true);
    exec.for_each(2, labels.iter().enumerate(), |(row, &label)| occupied[label as usize] |= is_active(row))?;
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

/// The same, with `term(cost)` in place of each cost.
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
    exec.for_each(1024, totals.iter_mut().zip(&sums), |(total, sum)| *total = sum.to_f64())?;
    Ok(totals)
}
