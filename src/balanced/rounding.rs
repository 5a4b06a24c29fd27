//! Gives each divided row to one of its clusters, so that no load changes by as much as the heaviest of those
//! rows.
//!
//! The divided rows and their clusters form a forest. Each tree is rooted at its first cluster, and decided
//! from the root down. A cluster has at most one row above it, which leaves its error below that row's
//! weight. It then takes or gives up each row below it, whichever leaves its error nearer to zero. The two
//! choices lie on either side of the error, and one weight apart, so the error never grows beyond half of
//! that weight. This follows Brieden, Gritzmann and Klemm, "Constrained clustering via diagrams" (2017).

use std::cmp::Reverse;

use super::integers::{Integer, Widest, sum};
use super::solver::{Optimum, Share};
use crate::base::{Result, collect, filled, push};

/// Writes the labels of the divided rows. Returns the loads, and the supply of the heaviest of those rows.
pub(super) fn round(
    Optimum { shares, loads, .. }: &Optimum,
    labels: &mut [u32],
) -> Result<(Vec<Widest>, Widest)> {
    let mut rows_of = filled(loads.len(), Vec::<&[Share<Widest>]>::new())?;
    for row in shares.chunk_by(|a, b| a.row == b.row) {
        row.iter().try_for_each(|share| push(&mut rows_of[share.cluster as usize], row))?;
    }
    let (mut errors, mut heaviest) = (filled(loads.len(), Widest::ZERO)?, Widest::ZERO);
    // Each cluster that is still to be decided, with the row above it.
    let mut pending = collect((0..loads.len()).rev().map(|root| (root, None)))?;
    while let Some((cluster, above)) = pending.pop() {
        for row in std::mem::take(&mut rows_of[cluster]).into_iter().filter(|row| Some(row[0].row) != above) {
            let below = || row.iter().filter(|share| share.cluster as usize != cluster);
            let supply = sum(row.iter().map(|share| share.flow));
            row.iter().for_each(|share| errors[share.cluster as usize] -= share.flow);
            let largest =
                below().max_by_key(|share| (share.flow, Reverse(share.cluster))).expect("it is divided");
            let takes = (errors[cluster] + supply).abs() <= errors[cluster].abs();
            let label = if takes { cluster as u32 } else { largest.cluster };
            errors[label as usize] += supply;
            (labels[largest.row as usize], heaviest) = (label, heaviest.max(supply));
            below().try_for_each(|share| push(&mut pending, (share.cluster as usize, Some(share.row))))?;
        }
    }
    Ok((collect(loads.iter().zip(errors).map(|(&load, error)| load + error))?, heaviest))
}
