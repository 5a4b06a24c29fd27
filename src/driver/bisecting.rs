//! Bisecting k-means: Steinbach, Karypis and Kumar, "A comparison of document clustering techniques" (2000), with
//! scikit-learn's rules and its order of random draws.
//!
//! ```text
//! until there are k leaves:
//!     take the leaf of the highest score, or of several the leftmost
//!     fit two centres to its rows, and give each side its nearest rows
//! number the leaves from left to right
//! ```
//!
//! Invariant: a leaf holds the rows that [reach it](crate::query::tree::descend).

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use super::restarts::{FitOptions, best_passes};
use super::start::{Start, Starts, check_seeding};
use crate::base::alloc::{collect, push, reserve, zeros};
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::data::rows::Rows;
use crate::exec::callbacks::{Callbacks, Silent};
use crate::exec::executor::Executor;
use crate::metric::Metric;
use crate::query::labelling::{Labelling, cluster_costs, count_occupied};
use crate::source::local::LocalSource;
use crate::source::protocol::{Request, Source};
use crate::update::fixed_point::FixedPoint;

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
    /// Of the leaves.
    pub centers: Centers,
    /// The [tree](crate::query::tree::check_tree): the centre and the child of each side.
    pub sides: Centers,
    pub children: Vec<i32>,
    pub inertia: f64,
    pub occupied: usize,
}

/// The greatest is split next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Leaf {
    /// Whether it has two active rows, and whether a fit may part them. Any other leaf gets a copy of its centre
    /// and an empty side, with no fit.
    worth_splitting: [bool; 2],
    /// The bits of a float that is not negative, which are in its order.
    score: u64,
    /// Its part of the rows, which are kept in the order of their leaves.
    start: Reverse<usize>,
    end: usize,
    /// `None` for the root.
    side: Option<usize>,
}

impl Leaf {
    /// A copy of its centre. The root has no side, and so its centre is found only here.
    fn center(
        &self,
        sides: &Centers,
        source: &mut LocalSource,
        callbacks: &mut dyn Callbacks,
    ) -> Result<Vec<f64>> {
        source.exec.checkpoint()?;
        match self.side {
            Some(side) => collect(sides.get(side).iter().copied()),
            None => collect(overall_mean(source, callbacks)?.get(0).iter().copied()),
        }
    }
}

/// `options` are those of a split, but for `n_clusters`, which counts the leaves. Seeding hears of each split.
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
    let worth_splitting = [has_two_active(&rows, &order), true];
    leaves.push(Leaf { worth_splitting, score: 0, start: Reverse(0), end: rows.len(), side: None });

    let mut split = 0;
    while split < n_splits {
        let leaf = leaves.pop().expect("there is always a leaf");
        let members = &mut order[leaf.start.0..leaf.end];
        let (n_first, costs) = if leaf.worth_splitting == [true, true] {
            let own = &mut labels[..members.len()];
            let Some((centers, costs)) = fit_two(source, members, &split_options, starts, callbacks, own)?
            else {
                leaves.push(Leaf { worth_splitting: [true, false], ..leaf });
                continue;
            };
            (0..2).for_each(|side| sides.get_mut(2 * split + side).copy_from_slice(centers.get(side)));
            (partition(members, own, exec)?, costs)
        } else {
            let center = leaf.center(&sides, source, callbacks)?;
            (0..2).for_each(|side| sides.get_mut(2 * split + side).copy_from_slice(&center));
            (members.len(), [0.0; 2])
        };
        leaf.side.inspect(|&side| children[side] = split as i32);
        let middle = leaf.start.0 + n_first;
        for (side, (part, cost)) in
            [leaf.start.0..middle, middle..leaf.end].into_iter().zip(costs).enumerate()
        {
            let score = if strategy == BisectingStrategy::BiggestInertia { cost } else { part.len() as f64 };
            leaves.push(Leaf {
                worth_splitting: [has_two_active(&rows, &order[part.clone()]), cost > 0.0],
                score: score.to_bits(),
                start: Reverse(part.start),
                end: part.end,
                side: Some(2 * split + side),
            });
        }
        split += 1;
        callbacks.on_seeding(split, n_splits)?;
    }

    let mut centers = Centers::zeroed(options.n_clusters, rows.n_features())?;
    number_leaves(&mut children, exec)?;
    for leaf in leaves {
        let label = leaf.side.map_or(0, |side| (-1 - children[side]) as usize);
        centers.get_mut(label).copy_from_slice(&leaf.center(&sides, source, callbacks)?);
        set_labels(&order, leaf.start.0..leaf.end, label, labels, exec)?;
    }
    let inertia = Labelling::new(source, &centers)?.inertia(labels)?;
    let occupied = count_occupied(&rows, labels, options.n_clusters, exec)?;
    Ok(Bisected { centers, sides, children, inertia, occupied })
}

/// Fits two centres to some `members`, writes their `labels`, and returns the centres with their costs.
///
/// Under cosine there is no result if a side gets no active row. The rows then differ from their centre by its
/// rounding alone. Under the other metrics equal rows cost nothing, and another start may yet part unequal ones.
fn fit_two(
    source: &LocalSource,
    members: &[u32],
    options: &FitOptions,
    starts: Starts,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
) -> Result<Option<(Arc<Centers>, [f64; 2])>> {
    let exec = source.exec;
    source.parts().with_group(collect(members.iter().copied())?, exec, |part| {
        let matrix_rows = part.rows.selection;
        let centers =
            best_passes(part, options, &mut |_| starts(matrix_rows), &mut Silent(callbacks))?.centers;
        part.send(&Request::Assign { centers: centers.clone(), new_run: false })?;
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

fn set_labels(
    order: &[u32],
    part: Range<usize>,
    label: usize,
    labels: &mut [u32],
    exec: &Executor,
) -> Result<()> {
    exec.for_each(8, &order[part], |&row| {
        labels[row as usize] = label as u32;
        Ok(())
    })
}

fn has_two_active(rows: &Rows, list: &[u32]) -> bool {
    list.iter().filter(|&&row| rows.is_active(row as usize)).nth(1).is_some()
}

/// The centre of all rows, which takes no random number.
fn overall_mean(source: &mut LocalSource, callbacks: &mut dyn Callbacks) -> Result<Arc<Centers>> {
    let LocalSource { rows, exec, .. } = *source;
    let first = (0..rows.len() as u32).find(|&row| rows.is_active(row as usize)).unwrap_or(0);
    let starts: Starts = &mut |_| Centers::from_raw_rows(&rows, &[first], exec).map(Start::Given);
    Ok(best_passes(source, &FitOptions::new(1), starts, &mut Silent(callbacks))?.centers)
}

/// Puts the members of label 0 before the others, each in their order, and returns their number.
fn partition(members: &mut [u32], labels: &mut [u32], exec: &Executor) -> Result<usize> {
    let mut counts = [0, 0];
    // The second side waits in the labels that have been read.
    exec.for_each(4, 0..members.len(), |position| {
        let (row, side) = (members[position], labels[position] as usize);
        members[counts[0]] = row;
        labels[counts[1]] = row;
        counts[side] += 1;
        Ok(())
    })?;
    members[counts[0]..].copy_from_slice(&labels[..counts[1]]);
    Ok(counts[0])
}

/// Gives each side whose child is still 0 the label of a leaf, from left to right.
fn number_leaves(children: &mut [i32], exec: &Executor) -> Result<()> {
    let mut waiting = if children.is_empty() { Vec::new() } else { vec![1, 0] };
    let mut label = 0;
    let mut poller = exec.poller();
    while let Some(side) = waiting.pop() {
        poller.tick(8)?;
        if let split @ 1.. = children[side] as usize {
            push(&mut waiting, 2 * split + 1)?;
            push(&mut waiting, 2 * split)?;
        } else {
            children[side] = -1 - label;
            label += 1;
        }
    }
    Ok(())
}
