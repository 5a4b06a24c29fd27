//! The distinct values of one column in rising order, each with the weight of its rows.
//!
//! Blocks are sorted on all threads and then merged, since one long sort could not be interrupted.

use super::segments::Point;
use crate::base::{Result, collect, require_unchanged, reserve};
use crate::data::{RowSet, Rows};
use crate::exec::{Executor, blocks};

const BLOCK: usize = 1 << 18;

/// Rows without a positive weight are left out. Weights are added in an order that does not depend on the
/// threads.
pub(super) fn distinct_values(rows: &Rows, exec: &Executor) -> Result<Vec<Point>> {
    let mut parts = collect(blocks(0..rows.len(), BLOCK).map(|_| Vec::new()))?;
    exec.par_for_each(16 * rows.len(), blocks(0..rows.len(), BLOCK).zip(&mut parts), |(block, part)| {
        let mut scratch = Vec::new();
        let values = rows.read(exec.cpu, RowSet::Range(block.clone()), &mut scratch)?;
        reserve(part, block.len())?;
        for (row, &value) in block.zip(values).filter(|&(row, _)| rows.is_active(row)) {
            // Adding zero makes -0 the same value as 0.
            let value = require_unchanged(value)? + 0.0;
            part.push(Point { value, weight: rows.scaled_weight(row).max(f64::MIN_POSITIVE) });
        }
        if rows.weights.is_some() {
            part.sort_unstable_by(|a, b| a.value.total_cmp(&b.value).then(a.weight.total_cmp(&b.weight)));
        } else {
            part.sort_unstable_by(|a, b| a.value.total_cmp(&b.value));
        }
        part.dedup_by(|next, kept| {
            let equal = kept.value == next.value;
            kept.weight += next.weight * f64::from(equal);
            equal
        });
        Ok(())
    })?;
    while parts.len() > 1 {
        exec.par_for_each(4 * rows.len(), parts.chunks_exact_mut(2), |pair| {
            pair[0] = merge(&pair[0], &pair[1], exec)?;
            pair[1] = Vec::new();
            Ok(())
        })?;
        parts = collect(parts.into_iter().step_by(2))?;
    }
    Ok(parts.swap_remove(0))
}

fn merge(a: &[Point], b: &[Point], exec: &Executor) -> Result<Vec<Point>> {
    let mut merged = Vec::new();
    reserve(&mut merged, a.len() + b.len())?;
    let mut poller = exec.poller();
    let (mut i, mut j) = (0, 0);
    while let (Some(first), Some(second)) = (a.get(i), b.get(j)) {
        poller.tick(8)?;
        // A branch on which is lower would be mispredicted half of the time.
        let (in_a, in_b) = (first.value <= second.value, second.value <= first.value);
        let weight = first.weight * f64::from(in_a) + second.weight * f64::from(in_b);
        merged.push(Point { value: first.value.min(second.value), weight });
        i += usize::from(in_a);
        j += usize::from(in_b);
    }
    exec.for_each(BLOCK, a[i..].chunks(BLOCK).chain(b[j..].chunks(BLOCK)), |rest| {
        merged.extend_from_slice(rest)
    })?;
    Ok(merged)
}
