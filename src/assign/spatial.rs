//! Sorts rows into the order of a k-d tree's leaves, so that consecutive rows are close in space and their
//! boxes are small.
//!
//! Every split falls on a power of two, so each aligned range of 2^i rows is a node.

use bytemuck::{Pod, Zeroable};

use super::kdtree::LEAF;
use crate::base::{Buffer, Result, zeros};
use crate::data::{Order, RowSet, Rows, rows_per_buffer};
use crate::exec::{Executor, blocks};
use crate::search::Scaling;

pub(crate) const MAX_SPATIAL_FEATURES: usize = 4;

/// Rows are sorted in chunks of this many, which keeps every split short enough to interrupt.
const CHUNK: usize = 1 << 21;
/// One thread sorts the whole subtree of a node with this many rows.
const SUBTREE: usize = 1 << 14;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LocatedRow {
    coordinates: [f32; MAX_SPATIAL_FEATURES],
    row: u32,
}

pub(crate) fn sort_in_space(rows: &Rows, scaling: &Scaling, exec: &Executor) -> Result<Order> {
    let n_features = rows.n_features();
    let size = rows_per_buffer(rows.n_features());
    let mut points = Buffer::<LocatedRow>::zeroed(rows.len())?;
    let tasks = blocks(0..rows.len(), 16 * size).zip(points.chunks_mut(16 * size));
    exec.par_fold(rows.read_work(), tasks, Vec::new, |scratch, (block, points)| {
        let values = rows.read(exec.cpu, RowSet::Range(block.clone()), scratch)?;
        for ((point, values), row) in points.iter_mut().zip(values.chunks_exact(n_features)).zip(block) {
            scaling.apply(values, &mut point.coordinates);
            point.row = row as u32;
        }
        Ok(())
    })?;
    let mut node = rows.len().next_power_of_two().min(CHUNK);
    while node > SUBTREE {
        exec.par_for_each(8 * rows.len(), points.chunks_mut(node), |points| {
            split(points, node / 2);
            Ok(())
        })?;
        node /= 2;
    }
    exec.par_for_each(64 * rows.len(), points.chunks_mut(node), |points| {
        for level in (LEAF.ilog2()..node.ilog2()).rev() {
            points.chunks_mut(2 << level).for_each(|points| split(points, 1 << level));
        }
        Ok(())
    })?;
    let points = &points[..];
    let mut sorted = zeros(rows.len())?;
    exec.fill(&mut sorted, |position| points[position].row)?;
    Order::new(rows, sorted, exec)
}

/// Puts first the `count` points that lie lowest along the axis on which a sample spreads most.
fn split(points: &mut [LocatedRow], count: usize) {
    if count >= points.len() {
        return;
    }
    let mut low = points[0].coordinates;
    let mut high = points[0].coordinates;
    for point in points.iter().step_by((points.len() / 32).max(1)) {
        for axis in 0..MAX_SPATIAL_FEATURES {
            low[axis] = if point.coordinates[axis] < low[axis] { point.coordinates[axis] } else { low[axis] };
            high[axis] =
                if point.coordinates[axis] > high[axis] { point.coordinates[axis] } else { high[axis] };
        }
    }
    let spread = |axis: &usize| high[*axis] - low[*axis];
    let axis = (0..MAX_SPATIAL_FEATURES).max_by(|a, b| spread(a).total_cmp(&spread(b))).unwrap_or(0);
    points.select_nth_unstable_by(count, |a, b| a.coordinates[axis].total_cmp(&b.coordinates[axis]));
}
