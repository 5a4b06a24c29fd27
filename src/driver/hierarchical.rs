//! A start whose cost grows with √k, since a row only ever meets about √k centres.
//!
//! ```text
//! fit ceil(√k) centres to a sample, and group all rows by them
//! share the k centres among the groups, in proportion to their costs
//! fit each group's centres to its own rows, or to a sample of them
//! ```
//!
//! Every draw depends on one seed and on the group's number, so the groups may be fitted in any order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::labelling::{Labelling, cluster_costs};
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
use crate::seed::sample::choose;
use crate::source::local::{LocalSource, Parts};
use crate::update::members::Members;

/// Both levels fit at most so many rows for each of their centres.
const ROWS_PER_CENTER: usize = 256;
/// The passes of each fit. More gain less than the same time in the passes that follow.
const PASSES: usize = 5;

pub(super) fn hierarchical(
    source: &mut LocalSource,
    n_clusters: usize,
    callbacks: &mut dyn Callbacks,
) -> Result<Centers> {
    let LocalSource { rows, exec, .. } = *source;
    source.caches.end_run();
    let seed = callbacks.uniforms(1)?[0].to_bits();
    let active = rows.filter(|row| rows.is_active(row), exec)?;
    let n_groups = ((n_clusters - 1).isqrt() + 1).min(active.len());
    let coarse = fit_part(source.parts().side_by_side(exec), &active, n_groups, mix(seed, 0), exec)?;
    drop(active);
    callbacks.on_seeding(1, 2)?;

    let labels = Labelling::new(source, &coarse)?.labels(&mut source.caches.policy.clone())?;
    let members = Members::new(&rows, &labels, n_groups, exec)?;
    let costs = cluster_costs(&rows, &coarse, &labels, exec)?;
    drop(labels);
    let shares = share_out(n_clusters, &costs, |group| members.of(group).len(), exec)?;
    let parts = source.parts().side_by_side(exec);
    let work = collect((0..n_groups).map(|group| members.of(group).len() * rows.row_size() * shares[group]))?;
    let fitted = exec.solve_each(&work, |group, exec| {
        let fit = || fit_part(parts, members.of(group), shares[group], mix(seed, 1 + group as u64), exec);
        (shares[group] > 0).then(fit).transpose()
    })?;
    callbacks.on_seeding(2, 2)?;

    // With fewer active rows than centres, the first ones are repeated.
    let found = fitted.iter().flatten().flat_map(|centers| centers.iter()).cycle();
    let mut centers = Centers::zeroed(n_clusters, rows.n_features())?;
    exec.for_each(centers.stride(), centers.iter_mut().zip(found), |(center, found)| {
        center.copy_from_slice(found);
        Ok(())
    })?;
    Ok(centers)
}

/// A short fit of `count` centres to the rows in `list`, or to a sample of them.
fn fit_part(parts: Parts, list: &[u32], count: usize, seed: u64, exec: &Executor) -> Result<Arc<Centers>> {
    let sample = choose(list.iter().copied(), list.len(), ROWS_PER_CENTER * count, mix(seed, 0), exec)?;
    let refine = RefineOptions { max_iter: PASSES, tol: 0.0, ..RefineOptions::default() };
    let options = FitOptions { refine, ..FitOptions::new(count) };
    let random = &mut CounterRandom::new(mix(seed, 1));
    parts.with_group(sample, exec, |part| {
        Ok(best_passes(part, &options, &mut |_| Ok(Start::Init(Init::KMeansPlusPlus)), random)?.centers)
    })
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
