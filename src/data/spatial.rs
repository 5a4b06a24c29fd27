//! An order in which rows that are close in number are close in space: the leaves of a k-d tree.
//!
//! Every split falls on a power of two, so each aligned run of 2^i rows is a node.

use bytemuck::{Pod, Zeroable};

use super::{Order, Pick, Rows, Tile};
use crate::buffer::{Buffer, zeros};
use crate::error::Result;
use crate::filter::Frame;
use crate::kernel::lanes::TILE;
use crate::team::{Team, blocks};

pub(crate) const MOST_SPATIAL_FEATURES: usize = 4;

/// Rows are sorted in runs of this many, which keeps every step short enough to interrupt.
const RUN: usize = 1 << 21;
/// A node of this size is finished by one thread.
const SUBTREE: usize = 1 << 14;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Point {
    place: [f32; MOST_SPATIAL_FEATURES],
    row: u32,
}

pub(crate) fn sort_in_space(rows: &Rows, frame: &Frame, team: &Team) -> Result<Order> {
    let (n_features, size) = (rows.n_features(), Tile::capacity(rows.n_features()));
    let mut points = Buffer::<Point>::zeroed(rows.len())?;
    let tasks = blocks(0..rows.len(), 16 * size).zip(points.chunks_mut(16 * size));
    team.run(rows.size(), tasks, Vec::new, |scratch, (block, points)| {
        let values = rows.read(team.cpu, Pick::Range(block.clone()), scratch)?;
        for ((point, values), row) in points.iter_mut().zip(values.chunks_exact(n_features)).zip(block) {
            frame.place(values, &mut point.place);
            point.row = row as u32;
        }
        Ok(())
    })?;
    let mut node = rows.len().next_power_of_two().min(RUN);
    while node > SUBTREE {
        team.run(
            8 * rows.len(),
            points.chunks_mut(node),
            || (),
            |(), points| {
                split(points, node / 2);
                Ok(())
            },
        )?;
        node /= 2;
    }
    team.run(
        64 * rows.len(),
        points.chunks_mut(node),
        || (),
        |(), points| {
            for level in (TILE.ilog2()..node.ilog2()).rev() {
                points.chunks_mut(2 << level).for_each(|points| split(points, 1 << level));
            }
            Ok(())
        },
    )?;
    let (points, mut sorted) = (&points[..], zeros(rows.len())?);
    team.fill(&mut sorted, |place| points[place].row)?;
    Order::new(sorted, rows.len(), team)
}

/// Puts first the `count` points that lie lowest along the axis on which a sample spreads most.
fn split(points: &mut [Point], count: usize) {
    if count >= points.len() {
        return;
    }
    let (mut low, mut high) = (points[0].place, points[0].place);
    for point in points.iter().step_by((points.len() / 32).max(1)) {
        for axis in 0..MOST_SPATIAL_FEATURES {
            low[axis] = if point.place[axis] < low[axis] { point.place[axis] } else { low[axis] };
            high[axis] = if point.place[axis] > high[axis] { point.place[axis] } else { high[axis] };
        }
    }
    let spread = |axis: &usize| high[*axis] - low[*axis];
    let axis = (0..MOST_SPATIAL_FEATURES).max_by(|a, b| spread(a).total_cmp(&spread(b))).unwrap_or(0);
    points.select_nth_unstable_by(count, |a, b| a.place[axis].total_cmp(&b.place[axis]));
}
