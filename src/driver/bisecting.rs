//! Bisecting k-means, which builds a binary tree of clusters by splitting one leaf at a time with 2-means.
//!
//! Steinbach, Karypis and Kumar, "A comparison of document clustering techniques" (2000), with scikit-learn's
//! rules and its order of random draws. The two halves of a split are its *sides*: split `s` has the sides
//! `2 s` and `2 s + 1`.
//!
//! ```text
//! until there are k leaves:
//!     take the leaf of the highest score, or of several the leftmost
//!     fit two centres to its rows, and give each side its nearest rows
//! number the leaves from left to right
//! ```
//!
//! Invariant: a leaf holds the rows that [reach it](crate::query::descend).

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use super::fit::FitOptions;
use super::restarts::best_passes;
use super::start::{Start, Starts, check_seeding};
use crate::base::{CounterRandom, Result, collect, push, reserve, zeros};
use crate::data::Centers;
use crate::exec::{Callbacks, Executor, InnerFit};
use crate::metric::Metric;
use crate::query::{Labelling, cluster_costs, count_occupied};
use crate::source::{LocalSource, RandomAccess, Source, ViewStats};
use crate::update::FixedPoint;

/// Which cluster is split next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum BisectingStrategy {
    /// The one with the largest weighted sum of costs.
    #[default]
    BiggestInertia,
    /// The one with the most rows.
    LargestCluster,
}

pub(crate) struct Bisected {
    /// The centres of the leaves.
    pub centers: Centers,
    /// The [tree](crate::query::check_tree): the centre of each side, and in `children` what it leads
    /// to.
    pub sides: Centers,
    pub children: Vec<i32>,
    pub inertia: f64,
    pub occupied: usize,
}

/// The fields are in order of priority, and the greatest leaf is split next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Leaf {
    /// A leaf is split by a fit only if this and `may_separate` hold. Otherwise its second side is empty, and
    /// both sides get a copy of its centre.
    has_two_active: bool,
    /// False if the leaf's cost is zero, or if a fit has already failed to separate its rows.
    may_separate: bool,
    /// The bits of the score. Floats that are not negative have the same order as their bits.
    score: u64,
    /// The leaf's rows are `order[start..end]`, where `order` lists the rows leaf by leaf, from left to
    /// right.
    start: Reverse<usize>,
    end: usize,
    /// The side that this leaf is, or `None` for the root.
    side: Option<usize>,
}

impl Leaf {
    /// A copy of the leaf's centre. No split has computed that of the root, so it takes a fit of one cluster.
    fn center(&self, sides: &Centers, source: &mut LocalSource) -> Result<Vec<f64>> {
        source.exec.checkpoint()?;
        match self.side {
            Some(side) => collect(sides.get(side).iter().copied()),
            None => collect(overall_mean(source)?.get(0).iter().copied()),
        }
    }
}

/// `options.n_clusters` is the number of leaves, and the other options apply to each split. The splits are
/// counted through [`Callbacks::on_seeding`].
pub(crate) fn bisect(
    source: &mut LocalSource,
    options: &FitOptions,
    strategy: BisectingStrategy,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
) -> Result<Bisected> {
    let LocalSource { rows, stats, exec, .. } = *source;
    let n_splits = options.n_clusters - 1;
    check_seeding(stats, options.n_clusters)?;
    let mut split_options = FitOptions { n_clusters: 2, ..*options };
    split_options.refine.tol_is_absolute = true;
    let mut sides = Centers::zeroed(2 * n_splits, rows.n_features())?;
    let mut children = zeros::<i32>(2 * n_splits)?;
    let mut order = rows.filter(|_| true, exec)?;
    let mut leaves = Vec::new();
    reserve(&mut leaves, options.n_clusters)?;
    let mut leaves = BinaryHeap::from(leaves);
    let new_leaf = |order: &[u32], part: Range<usize>, may_separate, score: f64, side| Leaf {
        has_two_active: order[part.clone()]
            .iter()
            .filter(|&&row| rows.is_active(row as usize))
            .nth(1)
            .is_some(),
        may_separate,
        score: score.to_bits(),
        start: Reverse(part.start),
        end: part.end,
        side,
    };
    leaves.push(new_leaf(&order, 0..rows.len(), true, 0.0, None));

    let mut split = 0;
    while split < n_splits {
        let leaf = leaves.pop().expect("there is always a leaf");
        let members = &mut order[leaf.start.0..leaf.end];
        let (n_first, costs) = if leaf.has_two_active && leaf.may_separate {
            let own = &mut labels[..members.len()];
            let Some((centers, costs)) = fit_two(source, members, &split_options, starts, callbacks, own)?
            else {
                leaves.push(Leaf { may_separate: false, ..leaf });
                continue;
            };
            (0..2).for_each(|side| sides.get_mut(2 * split + side).copy_from_slice(centers.get(side)));
            (partition(members, own, exec)?, costs)
        } else {
            let center = leaf.center(&sides, source)?;
            (0..2).for_each(|side| sides.get_mut(2 * split + side).copy_from_slice(&center));
            (members.len(), [0.0; 2])
        };
        leaf.side.inspect(|&side| children[side] = split as i32);
        let middle = leaf.start.0 + n_first;
        for (side, (part, cost)) in
            [leaf.start.0..middle, middle..leaf.end].into_iter().zip(costs).enumerate()
        {
            let score = if strategy == BisectingStrategy::BiggestInertia { cost } else { part.len() as f64 };
            leaves.push(new_leaf(&order, part, cost > 0.0, score, Some(2 * split + side)));
        }
        split += 1;
        callbacks.on_seeding(split, n_splits)?;
    }

    let mut centers = Centers::zeroed(options.n_clusters, rows.n_features())?;
    number_leaves(&mut children, exec)?;
    for leaf in leaves {
        let label = leaf.side.map_or(0, |side| (-1 - children[side]) as usize);
        centers.get_mut(label).copy_from_slice(&leaf.center(&sides, source)?);
        exec.for_each(8, &order[leaf.start.0..leaf.end], |&row| labels[row as usize] = label as u32)?;
    }
    let inertia = Labelling::new(source, &centers)?.inertia(labels)?;
    let occupied = count_occupied(|row| rows.is_active(row), labels, (options.n_clusters, 0), exec)?;
    Ok(Bisected { centers, sides, children, inertia, occupied })
}

/// Fits two centres to some `members`, writes their `labels`, and returns the centres with their costs.
///
/// Under cosine it returns `None` if a side gets no active row, because the leaf's cost is then only the
/// rounding error of its centre. Other metrics need no such rule: equal rows cost exactly zero, and a later
/// start may separate unequal ones.
fn fit_two(
    source: &LocalSource,
    members: &[u32],
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
) -> Result<Option<(Arc<Centers>, [f64; 2])>> {
    let LocalSource { rows, exec, .. } = *source;
    let members = rows.select(collect(members.iter().copied())?, exec)?;
    source.as_parent().with_view(rows.view(&members), ViewStats::Inherited, exec, |part| {
        let callbacks = &mut InnerFit { outer: callbacks, random: None };
        let centers = best_passes(part, options, starts, callbacks, exec)?.centers;
        part.label_rows(&centers)?;
        if part.rows.metric == Metric::Cosine
            && part.sums().iter().any(|record| FixedPoint::size(record) == 0)
        {
            return Ok(None);
        }
        part.copy_labels(labels)?;
        let costs = cluster_costs(&part.rows, &centers, labels, exec)?;
        Ok(Some((centers, [costs[0], costs[1]])))
    })
}

/// The centre of all rows. It draws no random number.
fn overall_mean(source: &mut LocalSource) -> Result<Arc<Centers>> {
    let LocalSource { rows, exec, .. } = *source;
    let first = (0..rows.len() as u32).find(|&row| rows.is_active(row as usize)).unwrap_or(0);
    let starts: Starts = &mut |_| Centers::from_raw_rows(&rows, &[first], exec).map(Start::Given);
    Ok(best_passes(source, &FitOptions::new(1), starts, &mut CounterRandom::new(0), exec)?.centers)
}

/// A stable partition that puts the members with label 0 first, and returns their number. It overwrites
/// `labels`.
fn partition(members: &mut [u32], labels: &mut [u32], exec: &Executor) -> Result<usize> {
    let mut counts = [0, 0];
    // The members with label 1 are parked in the part of `labels` that has been read.
    exec.for_each(4, 0..members.len(), |position| {
        let (row, side) = (members[position], labels[position] as usize);
        members[counts[0]] = row;
        labels[counts[1]] = row;
        counts[side] += 1;
    })?;
    members[counts[0]..].copy_from_slice(&labels[..counts[1]]);
    Ok(counts[0])
}

/// Numbers the leaves from left to right. On entry, `children[side]` is 0 for a leaf. This replaces it with
/// `-1 - label`.
fn number_leaves(children: &mut [i32], exec: &Executor) -> Result<()> {
    let mut stack = if children.is_empty() { Vec::new() } else { vec![1, 0] };
    let mut label = 0;
    let mut poller = exec.poller();
    while let Some(side) = stack.pop() {
        poller.tick(8)?;
        if let split @ 1.. = children[side] as usize {
            push(&mut stack, 2 * split + 1)?;
            push(&mut stack, 2 * split)?;
        } else {
            children[side] = -1 - label;
            label += 1;
        }
    }
    Ok(())
}
