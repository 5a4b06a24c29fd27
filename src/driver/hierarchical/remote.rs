//! The groups of rows on workers. Their samples come to the client, a batch at a time, and are fitted there.

use std::ops::Range;
use std::sync::Arc;

use super::{Fitted, GroupFits, Groups};
use crate::base::alloc::{collect, reserve};
use crate::base::error::Result;
use crate::base::exact_sum::ExactSum;
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::exec::executor::Executor;
use crate::source::census::Census;
use crate::source::local::Parts;
use crate::source::prepared::missing_lengths;
use crate::source::protocol::{Request, Source};
use crate::update::members::Members;

/// The most values of a batch, unless one group's sample has more.
const BATCH_VALUES: usize = if cfg!(test) { 1 << 11 } else { 1 << 23 };

pub(super) struct RemoteGroups<'a> {
    source: &'a mut dyn Source,
    exec: &'a Executor<'a>,
    centers: Option<Arc<Centers>>,
    census: Census,
    sizes: Vec<usize>,
}

impl<'a> RemoteGroups<'a> {
    pub fn new(source: &'a mut dyn Source, exec: &'a Executor<'a>) -> Result<Self> {
        let census = Census::new(source.send(&Request::Census { centers: None })?.counts);
        Ok(Self { source, exec, centers: None, sizes: census.sizes(1)?, census })
    }

    /// The longest batch from the group `first` on.
    fn batch(&self, first: usize, fits: GroupFits) -> Range<usize> {
        let mut values = 0;
        let fitting = (first..self.sizes.len()).take_while(|&group| {
            values +=
                fits.chooser(group, self.sizes[group]).wanted as usize * self.source.stats().n_features();
            values <= BATCH_VALUES
        });
        first..first + fitting.count().max(1)
    }

    fn fit_batch(&mut self, batch: Range<usize>, fits: GroupFits) -> Result<Fitted> {
        let exec = self.exec;
        let mut choosers = collect(batch.clone().map(|group| fits.chooser(group, self.sizes[group])))?;
        let plan = Arc::new(self.census.plan(batch.start, &mut choosers, exec)?);
        if plan.is_empty() {
            return collect(batch.map(|_| None));
        }
        let sample = self.source.send(&Request::Chosen { centers: self.centers.clone(), plan })?.ranked;
        let stats = self.source.stats();
        let labels = collect(sample.rows.iter().map(|row| row.label as u32))?;
        let weights = collect(sample.rows.iter().map(|row| row.effective_weight))?;
        let rows = Rows::new(sample.values.rows().matrix, stats.metric, stats.weight_bits.map(|_| &*weights));
        let lengths = missing_lengths(&rows, exec)?;
        let rows = Rows { lengths: lengths.as_deref(), weight_scale: stats.weight_scale(), ..rows };
        let members = Members::new(&rows, &labels, self.sizes.len(), exec)?;
        fits.fit(batch, Parts::in_memory(rows, stats, *self.source.options()), &members, exec)
    }
}

impl Groups for RemoteGroups<'_> {
    fn size(&self, group: usize) -> usize {
        self.sizes[group]
    }

    fn regroup(&mut self, centers: &Arc<Centers>) -> Result<Vec<f64>> {
        self.centers = Some(centers.clone());
        let response = self.source.send(&Request::Census { centers: self.centers.clone() })?;
        self.census = Census::new(response.counts);
        self.sizes = self.census.sizes(centers.len())?;
        collect(response.costs.iter().map(ExactSum::to_f64))
    }

    fn fit(&mut self, fits: GroupFits) -> Result<Fitted> {
        let mut fitted = Vec::new();
        reserve(&mut fitted, self.sizes.len())?;
        while fitted.len() < self.sizes.len() {
            fitted.extend(self.fit_batch(self.batch(fitted.len(), fits), fits)?);
        }
        Ok(fitted)
    }
}
