//! A start whose cost grows with √k, since a row only ever meets about √k centres.
//!
//! ```text
//! fit ceil(√k) centres to a sample, and group all rows by them
//! share the k centres among the groups, in proportion to their costs
//! fit each group's centres to its own rows, or to a sample of them
//! ```
//!
//! Every draw depends on one seed and on the group's number, so the groups may be fitted in any order.

mod local;
mod remote;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use self::local::LocalGroups;
use self::remote::RemoteGroups;
use super::refine::RefineOptions;
use super::restarts::{FitOptions, best_passes};
use super::start::Start;
use crate::base::alloc::{collect, reserve};
use crate::base::error::Result;
use crate::base::random::{CounterRandom, mix};
use crate::data::centers::Centers;
use crate::exec::callbacks::Callbacks;
use crate::exec::executor::Executor;
use crate::seed::init::Init;
use crate::seed::sample::{Chooser, choose};
use crate::source::local::Parts;
use crate::source::protocol::Source;
use crate::update::members::Members;

/// Both levels fit at most so many rows for each of their centres.
const ROWS_PER_CENTER: usize = 256;
/// The passes of each fit. More gain less than the same time in the passes that follow.
const PASSES: usize = 5;

/// The centres of each group that has any.
type Fitted = Vec<Option<Arc<Centers>>>;

/// The active rows in groups. At first all are in one.
trait Groups {
    fn size(&self, group: usize) -> usize;

    /// Groups the rows by their nearest centre, and returns each group's cost.
    fn regroup(&mut self, centers: &Arc<Centers>) -> Result<Vec<f64>>;

    fn fit(&mut self, fits: GroupFits) -> Result<Fitted>;
}

pub(super) fn hierarchical(
    source: &mut dyn Source,
    n_clusters: usize,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Centers> {
    let n_features = source.stats().n_features();
    let fitted = match source.local() {
        Some(local) => fit_both_levels(&mut LocalGroups::new(local)?, n_clusters, callbacks, exec)?,
        None => fit_both_levels(&mut RemoteGroups::new(source, exec)?, n_clusters, callbacks, exec)?,
    };
    // With fewer active rows than centres, the first ones are repeated.
    let found = fitted.iter().flatten().flat_map(|centers| centers.iter()).cycle();
    let mut centers = Centers::zeroed(n_clusters, n_features)?;
    exec.for_each(centers.stride(), centers.iter_mut().zip(found), |(center, found)| {
        center.copy_from_slice(found);
        Ok(())
    })?;
    Ok(centers)
}

fn fit_both_levels(
    groups: &mut dyn Groups,
    n_clusters: usize,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Fitted> {
    let seed = callbacks.uniforms(1)?[0].to_bits();
    let n_groups = ((n_clusters - 1).isqrt() + 1).min(groups.size(0));
    let coarse = groups.fit(GroupFits { shares: &[n_groups], seed, first_fit: 0 })?.swap_remove(0);
    callbacks.on_seeding(1, 2)?;
    let costs = groups.regroup(&coarse.expect("some row is active"))?;
    let shares = share_out(n_clusters, &costs, |group| groups.size(group), exec)?;
    let fitted = groups.fit(GroupFits { shares: &shares, seed, first_fit: 1 })?;
    callbacks.on_seeding(2, 2)?;
    Ok(fitted)
}

/// A short fit for each group, of its share of the centres to a sample of its rows.
#[derive(Clone, Copy)]
struct GroupFits<'a> {
    shares: &'a [usize],
    seed: u64,
    /// The number of the first group's fit, among those of both levels.
    first_fit: usize,
}

impl GroupFits<'_> {
    fn seed(&self, group: usize, purpose: u64) -> u64 {
        mix(mix(self.seed, (self.first_fit + group) as u64), purpose)
    }

    fn chooser(&self, group: usize, size: usize) -> Chooser {
        Chooser::new(size, ROWS_PER_CENTER * self.shares[group], self.seed(group, 0))
    }

    /// Fits some `groups`. Their `members` may be all their rows, or those that their choosers took.
    fn fit(&self, groups: Range<usize>, parts: Parts, members: &Members, exec: &Executor) -> Result<Fitted> {
        let parts = parts.side_by_side(exec);
        let work = |group| members.of(group).len() * parts.rows.row_size() * self.shares[group];
        exec.solve_each(&collect(groups.clone().map(work))?, |index, exec| {
            let group = groups.start + index;
            (self.shares[group] > 0).then(|| self.fit_one(group, parts, members.of(group), exec)).transpose()
        })
    }

    fn fit_one(&self, group: usize, parts: Parts, list: &[u32], exec: &Executor) -> Result<Arc<Centers>> {
        let sample = choose(list.iter().copied(), self.chooser(group, list.len()), exec)?;
        let refine = RefineOptions { max_iter: PASSES, tol: 0.0, ..RefineOptions::default() };
        let options = FitOptions { refine, ..FitOptions::new(self.shares[group]) };
        let random = &mut CounterRandom::new(self.seed(group, 1));
        parts.with_group(sample, exec, |part| {
            Ok(best_passes(part, &options, &mut |_| Ok(Start::Init(Init::KMeansPlusPlus)), random)?.centers)
        })
    }
}

/// Gives each group that has a row one centre. Each other goes to the first group of the highest
/// `cost / (centres + 1/2)` that has more rows than centres: Sainte-Laguë's method.
fn share_out(
    n_clusters: usize,
    costs: &[f64],
    size: impl Fn(usize) -> usize,
    exec: &Executor,
) -> Result<Vec<usize>> {
    let mut shares = collect((0..costs.len()).map(|group| size(group).min(1)))?;
    // The bits of floats that are not negative are in their order.
    let claim = |group: usize, share: usize| {
        (share < size(group)).then(|| ((costs[group] / (share as f64 + 0.5)).to_bits(), Reverse(group)))
    };
    let mut claims = Vec::new();
    reserve(&mut claims, costs.len())?;
    claims.extend((0..costs.len()).filter_map(|group| claim(group, shares[group])));
    let mut claims = BinaryHeap::from(claims);
    exec.for_each(64, shares.iter().sum()..n_clusters, |_| {
        if let Some((_, Reverse(group))) = claims.pop() {
            shares[group] += 1;
            claims.extend(claim(group, shares[group]));
        }
        Ok(())
    })?;
    Ok(shares)
}
