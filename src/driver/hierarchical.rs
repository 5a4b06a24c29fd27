//! A start for large k. A row is only ever compared with about √k centres, so the cost grows with √k and not
//! with k.
//!
//! ```text
//! fit ceil(√k) centres to a sample, and group all rows by their nearest one
//! divide the k centres among the groups, in proportion to the groups' costs
//! fit each group's centres to a sample of its own rows
//! ```
//!
//! Every draw depends only on one seed and on the group's number, so the groups may be fitted in any order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use super::fit::FitOptions;
use super::fit_source::FitSource;
use super::refine::RefineOptions;
use super::restarts::best_passes;
use super::start::{Start, Starts};
use crate::base::{CounterRandom, Result, collect, mix, reserve};
use crate::data::Centers;
use crate::exec::{Callbacks, Executor};
use crate::query::{Labelling, cluster_costs};
use crate::seed::{Chooser, Init, choose};
use crate::source::{LocalSource, Parent, ViewStats};
use crate::update::Members;

/// The size of a fit's sample, for each of its centres.
const ROWS_PER_CENTER: usize = 256;
/// The passes of each fit. Further time gains more in the full passes that follow the start.
const PASSES: usize = 5;

/// The centres of each group, or `None` for a group without rows.
pub(crate) type GroupCenters = Vec<Option<Arc<Centers>>>;

/// The active rows of a source, divided into groups. At first there is one group.
pub(crate) trait Groups {
    fn size(&self, group: usize) -> usize;

    /// Groups the rows by their nearest centre, and returns each group's weighted sum of costs.
    fn regroup(&mut self, centers: &Arc<Centers>) -> Result<Vec<f64>>;

    /// Calls [`GroupFits::fit`] for all groups, at once or in batches.
    fn fit(&mut self, fits: GroupFits) -> Result<GroupCenters>;
}

pub(super) fn hierarchical(
    source: &mut dyn FitSource,
    n_clusters: usize,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Centers> {
    let mut centers = Centers::zeroed(n_clusters, source.stats().n_features())?;
    let mut groups = source.groups()?;
    let seed = callbacks.uniforms(1)?[0].to_bits();
    let n_groups = ((n_clusters - 1).isqrt() + 1).min(groups.size(0));
    let coarse = groups.fit(GroupFits { n_centers: &[n_groups], seed, first_fit: 0 })?.swap_remove(0);
    callbacks.on_seeding(1, 2)?;
    let costs = groups.regroup(&coarse.expect("some row is active"))?;
    let n_centers = &apportion(n_clusters, &costs, |group| groups.size(group), exec)?;
    let fine = groups.fit(GroupFits { n_centers, seed, first_fit: 1 })?;
    callbacks.on_seeding(2, 2)?;
    // With fewer active rows than clusters, the first centres are repeated.
    let found = fine.iter().flatten().flat_map(|centers| centers.iter()).cycle();
    exec.for_each(centers.stride(), centers.iter_mut().zip(found), |(center, found)| {
        center.copy_from_slice(found)
    })?;
    Ok(centers)
}

/// The fits of one level: a short fit of `n_centers[group]` centres to a sample of each group.
#[derive(Clone, Copy)]
pub(crate) struct GroupFits<'a> {
    pub n_centers: &'a [usize],
    seed: u64,
    /// Added to a group's number before it is hashed, so that the two levels use different seeds.
    first_fit: usize,
}

impl GroupFits<'_> {
    fn seed(&self, group: usize, purpose: u64) -> u64 {
        mix(mix(self.seed, (self.first_fit + group) as u64), purpose)
    }

    /// Draws the sample of a group that has `size` rows.
    pub fn chooser(&self, group: usize, size: usize) -> Chooser {
        Chooser::new(size, ROWS_PER_CENTER * self.n_centers[group], self.seed(group, 0))
    }

    /// Fits some `groups`. `members` lists rows of `parent`: all rows of each group, or only its sample.
    pub fn fit(
        &self,
        groups: Range<usize>,
        parent: Parent,
        members: &Members,
        exec: &Executor,
    ) -> Result<GroupCenters> {
        let parent = parent.for_parallel_fits(exec);
        let work = |group| members.of(group).len() * parent.rows.row_work() * self.n_centers[group];
        exec.solve_each(&collect(groups.clone().map(work))?, |index, exec| {
            let group = groups.start + index;
            (self.n_centers[group] > 0)
                .then(|| self.fit_one(group, parent, members.of(group), exec))
                .transpose()
        })
    }

    fn fit_one(&self, group: usize, parent: Parent, list: &[u32], exec: &Executor) -> Result<Arc<Centers>> {
        let sample = choose(list.iter().copied(), self.chooser(group, list.len()), exec)?;
        let sample = parent.rows.select(sample, exec)?;
        let refine = RefineOptions { max_iter: PASSES, tol: 0.0, ..RefineOptions::default() };
        let options = FitOptions { refine, ..FitOptions::new(self.n_centers[group]) };
        let starts: Starts = &mut |_| Ok(Start::Init(Init::KMeansPlusPlus));
        let random = &mut CounterRandom::new(self.seed(group, 1));
        parent.with_view(parent.rows.view(&sample), ViewStats::Inherited, exec, |sample| {
            Ok(best_passes(sample, &options, starts, random, exec)?.centers)
        })
    }
}

/// The number of centres of each group, by Sainte-Laguë's method.
///
/// Each group that has a row gets one centre. Each further centre goes to the first group of the highest
/// `cost / (centres + 1/2)` among those that have more rows than centres.
fn apportion(
    n_clusters: usize,
    costs: &[f64],
    size: impl Fn(usize) -> usize,
    exec: &Executor,
) -> Result<Vec<usize>> {
    let mut counts = collect((0..costs.len()).map(|group| size(group).min(1)))?;
    // Floats that are not negative have the same order as their bits.
    let priority = |group: usize, count: usize| {
        (count < size(group)).then(|| ((costs[group] / (count as f64 + 0.5)).to_bits(), Reverse(group)))
    };
    let mut queue = Vec::new();
    reserve(&mut queue, costs.len())?;
    queue.extend((0..costs.len()).filter_map(|group| priority(group, counts[group])));
    let mut queue = BinaryHeap::from(queue);
    exec.for_each(64, counts.iter().sum()..n_clusters, |_| {
        if let Some((_, Reverse(group))) = queue.pop() {
            counts[group] += 1;
            queue.extend(priority(group, counts[group]));
        }
    })?;
    Ok(counts)
}

/// Groups of rows in this process, which are fitted as views.
pub(super) struct LocalGroups<'a> {
    source: &'a LocalSource<'a>,
    members: Members,
}

impl<'a> LocalGroups<'a> {
    pub fn new(source: &'a mut LocalSource) -> Result<Self> {
        source.caches.end_run();
        Ok(Self { members: Members::of_one_cluster(&source.rows, source.exec)?, source })
    }
}

impl Groups for LocalGroups<'_> {
    fn size(&self, group: usize) -> usize {
        self.members.of(group).len()
    }

    fn regroup(&mut self, centers: &Arc<Centers>) -> Result<Vec<f64>> {
        let LocalSource { rows, exec, .. } = *self.source;
        let labels = Labelling::new(self.source, centers)?.labels(&mut self.source.caches.chooser.clone())?;
        self.members = Members::new(&rows, &labels, centers.len(), exec)?;
        cluster_costs(&rows, centers, &labels, exec)
    }

    fn fit(&mut self, fits: GroupFits) -> Result<GroupCenters> {
        let (parent, exec) = (self.source.as_parent(), self.source.exec);
        let largest_sample = ROWS_PER_CENTER * fits.n_centers.iter().max().unwrap_or(&0);
        let fit_all = || fits.fit(0..fits.n_centers.len(), parent, &self.members, exec);
        parent.location.with_samples(&parent.rows.matrix, largest_sample, fit_all)
    }
}
