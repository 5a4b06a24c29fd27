//! Scores of a clustering against known classes, under the best one-to-one matching of the two.
//!
//! Only the pairs that share a row are stored, so the memory is linear in the rows. The matching is the
//! Hungarian method with shortest augmenting paths, in which a class may also stay unmatched.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::{Result, filled, out_of_memory, power_of_two, push, zeros};
use crate::exec::Executor;
use crate::update::Members;

/// A label below `count` for each row.
#[derive(Clone, Copy)]
pub(crate) struct Classification<'a> {
    pub labels: &'a [u32],
    pub count: usize,
}

pub(crate) struct MatchScores {
    /// The share of the rows whose cluster is matched to their class.
    pub accuracy: f64,
    /// The harmonic mean of the classes' mean precision and mean recall. An unmatched class has zero of both.
    pub f1: f64,
}

/// The rows that a class shares with a cluster.
#[derive(Clone, Copy)]
struct Overlap {
    cluster: u32,
    n_rows: u32,
    /// Their precision plus their recall, in units of 2^-46.
    shares: u64,
}

impl Overlap {
    /// What the matching maximises. The `shares` of all classes together count for less than one row, so they
    /// only break ties.
    fn gain(self) -> i128 {
        i128::from(self.n_rows) << 80 | i128::from(self.shares)
    }
}

pub(crate) fn match_scores(
    classes: Classification,
    clusters: Classification,
    exec: &Executor,
) -> Result<MatchScores> {
    let members = Members::sorted(classes.labels, classes.count, |_| true, exec)?;
    let mut sizes = zeros::<f64>(clusters.count)?;
    exec.for_each(2, clusters.labels, |&cluster| sizes[cluster as usize] += 1.0)?;
    let precision = |overlap: &Overlap| f64::from(overlap.n_rows) / sizes[overlap.cluster as usize];
    let recall = |overlap: &Overlap, class| f64::from(overlap.n_rows) / members.of(class).len() as f64;
    let mut overlaps = filled(classes.count, Vec::<Overlap>::new())?;
    let (mut counts, mut poller) = (zeros::<u32>(clusters.count)?, exec.poller());
    for (class, overlaps) in overlaps.iter_mut().enumerate() {
        for cluster in members.of(class).iter().map(|&row| clusters.labels[row as usize]) {
            poller.tick(16)?;
            if counts[cluster as usize] == 0 {
                push(overlaps, Overlap { cluster, n_rows: 0, shares: 0 })?;
            }
            counts[cluster as usize] += 1;
        }
        for overlap in overlaps {
            overlap.n_rows = std::mem::take(&mut counts[overlap.cluster as usize]);
            overlap.shares = ((precision(overlap) + recall(overlap, class)) * power_of_two(46)) as u64;
        }
    }
    let matches = best_matching(&overlaps, clusters.count, exec)?;
    let matched =
        || matches.iter().enumerate().filter_map(|(class, overlap)| Some((overlap.as_ref()?, class)));
    let right = matched().map(|(overlap, _)| f64::from(overlap.n_rows)).sum::<f64>();
    let precision = exec.exact_sum(matched().map(|(overlap, _)| precision(overlap)))?.to_f64();
    let recall = exec.exact_sum(matched().map(|(overlap, class)| recall(overlap, class)))?.to_f64();
    Ok(MatchScores {
        accuracy: right / classes.labels.len() as f64,
        f1: 2.0 * precision * recall / (precision + recall) / classes.count as f64,
    })
}

/// The cheapest way found to free a cluster: a path that ends with `class` taking it by `overlap`.
#[derive(Clone, Copy)]
struct Arrival {
    loss: i128,
    class: usize,
    overlap: Overlap,
}

/// The end of an augmenting path, where `class` takes a free cluster or stays unmatched.
struct PathEnd {
    loss: i128,
    class: usize,
    taken: Option<Overlap>,
}

/// For each class, its overlap in the matching of the greatest total gain.
///
/// Classes are added one by one. Invariant: each class so far is matched so as to maximise its overlap's gain
/// less the dual price of the cluster, where staying unmatched counts as zero. An unmatched cluster has the
/// price zero.
fn best_matching(
    overlaps: &[Vec<Overlap>],
    n_clusters: usize,
    exec: &Executor,
) -> Result<Vec<Option<Overlap>>> {
    let mut matches = filled(overlaps.len(), None::<Overlap>)?;
    let mut owners = filled(n_clusters, None::<usize>)?;
    let mut prices = zeros::<i128>(n_clusters)?;
    let mut seen = filled(n_clusters, None::<Arrival>)?;
    let (mut listed, mut queue, mut poller) = (Vec::new(), BinaryHeap::new(), exec.poller());
    for first in 0..overlaps.len() {
        let mut end = PathEnd { loss: 0, class: first, taken: None };
        let mut next = Some((first, 0));
        while let Some((class, loss)) = next {
            poller.tick(16 * overlaps[class].len())?;
            if loss < end.loss {
                end = PathEnd { loss, class, taken: None };
            }
            for &overlap in &overlaps[class] {
                let cluster = overlap.cluster as usize;
                let loss = loss - (overlap.gain() - prices[cluster]);
                if loss >= end.loss || seen[cluster].is_some_and(|seen| loss >= seen.loss) {
                    continue;
                }
                if owners[cluster].is_none() {
                    end = PathEnd { loss, class, taken: Some(overlap) };
                    continue;
                }
                if seen[cluster].replace(Arrival { loss, class, overlap }).is_none() {
                    push(&mut listed, cluster)?;
                }
                queue.try_reserve(1).map_err(|_| out_of_memory::<(i128, usize)>(queue.len()))?;
                queue.push(Reverse((loss, cluster)));
            }
            let is_current =
                |&(loss, cluster): &(i128, usize)| seen[cluster].is_some_and(|seen| seen.loss == loss);
            let nearest = std::iter::from_fn(|| Some(queue.pop()?.0)).find(is_current);
            next = nearest.filter(|&(loss, _)| loss < end.loss).and_then(|(loss, cluster)| {
                let owner = owners[cluster]?;
                Some((owner, loss + matches[owner]?.gain() - prices[cluster]))
            });
        }
        let PathEnd { loss: total, mut class, mut taken } = end;
        loop {
            taken.inspect(|overlap| owners[overlap.cluster as usize] = Some(class));
            let Some(freed) = std::mem::replace(&mut matches[class], taken) else { break };
            let arrival = seen[freed.cluster as usize].expect("the search came through it");
            (class, taken) = (arrival.class, Some(arrival.overlap));
        }
        for cluster in listed.drain(..) {
            prices[cluster] += seen[cluster].take().map_or(0, |seen| (total - seen.loss).max(0));
        }
        queue.clear();
    }
    Ok(matches)
}
