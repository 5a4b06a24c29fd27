//! The groups of the hierarchical start, for remote rows.
//!
//! A group's rows are spread over the workers, and k-means++ needs them in one place. So the client fetches
//! the groups' samples, in batches of bounded size, and fits them itself.

use std::ops::Range;
use std::sync::Arc;

use super::client::{RemoteSource, Workers};
use super::messages::Task;
use super::sampling::GroupCounts;
use crate::base::{ExactSum, Result, collect, reserve};
use crate::data::{Centers, Rows};
use crate::driver::{GroupCenters, GroupFits, Groups};
use crate::source::{Location, Parent, missing_lengths};
use crate::update::Members;

/// The limit on rows times features in a batch. A single group's sample may exceed it.
const BATCH_VALUES: usize = if cfg!(test) { 1 << 11 } else { 1 << 23 };

pub(super) struct RemoteGroups<'s, 'a, W> {
    pub source: &'s mut RemoteSource<'a, W>,
    /// The centres that define the groups. `None` while all rows are one group.
    pub centers: Option<Arc<Centers>>,
    pub counts: GroupCounts,
}

impl<W: Workers> RemoteGroups<'_, '_, W> {
    /// The groups of the longest batch that begins with the group `first`.
    fn batch(&self, first: usize, fits: GroupFits) -> Range<usize> {
        let mut values = 0;
        let fitting = (first..fits.n_centers.len()).take_while(|&group| {
            values += fits.chooser(group, self.size(group)).wanted as usize * self.source.stats.n_features();
            values <= BATCH_VALUES
        });
        first..first + fitting.count().max(1)
    }

    fn fit_batch(&mut self, batch: Range<usize>, fits: GroupFits) -> Result<GroupCenters> {
        let RemoteSource { stats, options, exec, .. } = *self.source;
        let mut choosers = collect(batch.clone().map(|group| fits.chooser(group, self.size(group))))?;
        let plan = Arc::new(self.counts.plan(batch.start, &mut choosers, exec)?);
        if plan.is_empty() {
            return collect(batch.map(|_| None));
        }
        let sample = self.source.run(&Task::Fetch { centers: self.centers.clone(), plan })?.response.ranked;
        let labels = collect(sample.rows.iter().map(|row| row.label as u32))?;
        let weights = collect(sample.rows.iter().map(|row| row.effective_weight))?;
        let rows = Rows::new(sample.values.rows().matrix, stats.metric, stats.weight_bits.map(|_| &*weights));
        let lengths = missing_lengths(&rows, exec)?;
        let rows = Rows { lengths: lengths.as_deref(), ..rows };
        let members = Members::new(&rows, &labels, fits.n_centers.len(), exec)?;
        fits.fit(batch, Parent { rows, stats, location: Location::Memory, options }, &members, exec)
    }
}

impl<W: Workers> Groups for RemoteGroups<'_, '_, W> {
    fn size(&self, group: usize) -> usize {
        self.counts.sizes[group]
    }

    fn regroup(&mut self, centers: &Arc<Centers>) -> Result<Vec<f64>> {
        self.centers = Some(centers.clone());
        let reply = self.source.run(&Task::Count { centers: self.centers.clone() })?;
        self.counts = GroupCounts::new(reply.counts, centers.len())?;
        collect(reply.costs.iter().map(ExactSum::to_f64))
    }

    fn fit(&mut self, fits: GroupFits) -> Result<GroupCenters> {
        let mut fitted = Vec::new();
        reserve(&mut fitted, fits.n_centers.len())?;
        while fitted.len() < fits.n_centers.len() {
            fitted.extend(self.fit_batch(self.batch(fitted.len(), fits), fits)?);
        }
        Ok(fitted)
    }
}
