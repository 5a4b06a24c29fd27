//! The groups of rows in this process, which are fitted where they lie.

use std::sync::Arc;

use super::{Fitted, GroupFits, Groups};
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::query::labelling::{Labelling, cluster_costs};
use crate::source::local::LocalSource;
use crate::update::members::Members;

pub(super) struct LocalGroups<'a> {
    source: LocalSource<'a>,
    members: Members,
}

impl<'a> LocalGroups<'a> {
    pub fn new(source: LocalSource<'a>) -> Result<Self> {
        source.caches.end_run();
        Ok(Self { members: Members::of_one_cluster(&source.rows, source.exec)?, source })
    }
}

impl Groups for LocalGroups<'_> {
    fn size(&self, group: usize) -> usize {
        self.members.of(group).len()
    }

    fn regroup(&mut self, centers: &Arc<Centers>) -> Result<Vec<f64>> {
        let LocalSource { rows, exec, .. } = self.source;
        let labels =
            Labelling::new(&self.source, centers)?.labels(&mut self.source.caches.chooser.clone())?;
        self.members = Members::new(&rows, &labels, centers.len(), exec)?;
        cluster_costs(&rows, centers, &labels, exec)
    }

    fn fit(&mut self, fits: GroupFits) -> Result<Fitted> {
        fits.fit(0..fits.shares.len(), self.source.parts(), &self.members, self.source.exec)
    }
}
