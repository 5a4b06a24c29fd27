//! The clusters of the lowest sum of squares, for one feature: Grønlund, Larsen, Mathiasen, Nielsen,
//! Schneider and Song, "Fast exact k-means, k-medians and Bregman divergence clustering in 1D" (2017).
//!
//! The best clusters are *segments* of the sorted values. The limit of k segments is replaced by a *penalty*
//! for each segment (Lagrangian relaxation). A partition that is best under some penalty is also best among
//! those with the same number of segments. The least cost is convex in that number, so there is a penalty
//! that makes k the best number.
//!
//! ```text
//! keep a best partition with fewer than k segments, and one with more
//! repeat:
//!     find the best partition under a penalty between theirs, and let it replace one of them
//! until it has k segments, or the two tie under one penalty and are spliced
//! ```
//!
//! All arithmetic is scalar, correctly rounded and in a fixed order, so the result is the same everywhere.

mod penalized;
mod segments;
mod sorted;

use self::penalized::{Partition, best_partition};
use self::segments::{Point, Segments};
use self::sorted::distinct_values;
use crate::base::{Error, Result, collect, push, require, require_unchanged};
use crate::data::{Centers, Rows};
use crate::exec::{Executor, blocks};
use crate::metric::Metric;

/// The first penalty to try comes from a smaller problem, in which this many neighbouring values are merged
/// into one.
const COARSENING: usize = 16;

/// The means of the best clusters, in rising order. With too few distinct values, the last is repeated.
pub(crate) fn optimal_centers(rows: &Rows, n_clusters: usize, exec: &Executor) -> Result<Centers> {
    if rows.n_features() != 1 {
        let message = format!("init='optimal' takes one feature, but X has {}.", rows.n_features());
        return Err(Error::InvalidOption(message));
    }
    require(
        matches!(rows.metric, Metric::Euclidean | Metric::SqEuclidean),
        "init='optimal' minimises squared distances, and so needs metric='euclidean' or 'sqeuclidean'.",
    )?;
    let points = distinct_values(rows, exec)?;
    let segments = Segments::new(&points, exec)?;
    let (cuts, _) = best_cuts(&segments, n_clusters.min(points.len()), exec)?;
    let mut centers = Centers::zeroed(n_clusters, 1)?;
    exec.try_for_each(64, centers.iter_mut().enumerate(), |(index, center)| {
        let index = index.min(cuts.len() - 2);
        center[0] = require_unchanged(segments.merged(cuts[index] as usize..cuts[index + 1] as usize).value)?;
        Ok(())
    })?;
    Ok(centers)
}

/// Where each of the `count` best segments begins, and where the last ends. Also the last penalty that was
/// tried.
fn best_cuts(segments: &Segments, count: usize, exec: &Executor) -> Result<(Vec<u32>, f64)> {
    let len = segments.len();
    let total = segments.get(0..len).cost;
    let mut fewer = Partition { cuts: vec![0, len as u32], cost: total, penalty: total };
    if count == 1 {
        return Ok((fewer.cuts, total));
    }
    let mut more = Partition { cuts: collect(0..len as u32 + 1)?, cost: 0.0, penalty: 0.0 };
    if count == len {
        return Ok((more.cuts, 0.0));
    }
    // On smooth data the least cost is about `total / count^2`, and the penalty is its slope.
    let cube = |value: f64| value * value * value;
    let mut guess = Some(if len >= 8 * COARSENING * count {
        best_cuts(&Segments::new(&coarsened(segments, exec)?, exec)?, count, exec)?.1
    } else {
        total / cube(count as f64) * 2.0
    });
    loop {
        // Under this penalty `fewer` and `more` tie. So if any number of segments between theirs is better,
        // it will be found.
        let chord = (fewer.cost - more.cost) / (more.count() - fewer.count()) as f64;
        let between = guess.filter(|&guess| more.penalty < guess && guess < fewer.penalty);
        let penalty = between.unwrap_or(chord);
        let found = best_partition(segments, penalty, exec)?;
        let is_new = fewer.count() < found.count() && found.count() < more.count();
        if found.count() == count {
            return Ok((found.cuts, penalty));
        } else if !is_new && between.is_none() {
            return Ok((splice(&fewer.cuts, &more.cuts, count)?, penalty));
        }
        guess = is_new.then(|| penalty * cube(found.count() as f64 / count as f64));
        if is_new && found.count() < count {
            fewer = found;
        } else if is_new {
            more = found;
        }
    }
}

/// Fewer points with about the same best costs. Values that lie far apart, as in a tail, are not merged.
fn coarsened(segments: &Segments, exec: &Executor) -> Result<Vec<Point>> {
    let points = segments.points;
    let span = |points: &[Point]| points[points.len() - 1].value - points[0].value;
    // At most an eighth of the blocks can be wider than this.
    let widest = span(points) / points.len() as f64 * (8 * COARSENING) as f64;
    let mut coarse = Vec::new();
    exec.try_for_each(8 * COARSENING, blocks(0..points.len(), COARSENING), |block| {
        if span(&points[block.clone()]) <= widest {
            push(&mut coarse, segments.merged(block))
        } else {
            points[block].iter().try_for_each(|&point| push(&mut coarse, point))
        }
    })?;
    Ok(coarse)
}

/// A best partition into `count` segments, from two that tie under one penalty.
///
/// Where a segment of `more` lies within one of `fewer`, the quadrangle inequality lets them swap their ends
/// at no cost. The first such place with the right offset gives `count`.
fn splice(fewer: &[u32], more: &[u32], count: usize) -> Result<Vec<u32>> {
    let offset = count + 1 - fewer.len();
    let join =
        (1..fewer.len()).find(|&end| more[end + offset] <= fewer[end]).expect("the last end is the highest");
    collect((0..count + 1).map(|cut| if cut < join + offset { more[cut] } else { fewer[cut - offset] }))
}
