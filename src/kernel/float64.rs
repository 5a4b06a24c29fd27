//! The referee's arithmetic: float64 without FMA, in the order of the contract's first rule.
//!
//! ```text
//! cost(x, c):
//!     lane[0..8] = 0
//!     for j in 0..n_features:
//!         lane[j % 8] = join(lane[j % 8], term(x[j], c[j]))
//!     return cost_factor * (((lane0 + lane4) + (lane2 + lane6)) + ((lane1 + lane5) + (lane3 + lane7)))
//! ```
//!
//! Every kernel here gives these bits, with `join` for `+`. A *padded* point has zeros up to a multiple of
//! eight columns. With few features it is faster to transpose eight points, so that each takes a vector lane,
//! and to make the same additions in the same order.

use fearless_simd::{f64x8, prelude::*};

use super::scattered::Scattered;
use super::{Cpu, precondition, vectorized};
use crate::base::{MAX_FEATURES, ROUNDOFF_64, Result, ensure_len};
use crate::metric::{Distance, Euclidean, Length, Metric, with_distance};

/// Up to this many features, it is faster to give each point a vector lane.
pub(crate) const FEW_FEATURES: usize = 16;

/// The relative error of a cost at the largest width: a lane's additions, a term's four roundings, and the
/// reduction's three. It is about 2^-32.
pub(crate) const REFEREE_ERROR: f64 = (MAX_FEATURES / 8 + 8) as f64 * ROUNDOFF_64;

pub(crate) fn padded(n_features: usize) -> usize {
    n_features.next_multiple_of(8)
}

/// Several points, in the layout that suits their width.
#[derive(Clone, Copy)]
pub(crate) enum Points<'a> {
    /// For each eight points, one array per feature.
    Transposed {
        columns: &'a [[f64; 8]],
        n_features: usize,
    },
    Padded {
        values: &'a [f64],
        stride: usize,
    },
}

impl Points<'_> {
    /// The length of a padded point of this width.
    fn stride(self) -> usize {
        match self {
            Self::Transposed { n_features, .. } => padded(n_features),
            Self::Padded { stride, .. } => stride,
        }
    }

    /// The costs that a kernel may write for these points.
    fn n_costs(self) -> usize {
        match self {
            Self::Transposed { columns, n_features } => 8 * (columns.len() / n_features),
            Self::Padded { values, stride } => (values.len() / stride).next_multiple_of(4),
        }
    }
}

/// Transposes points that lie `stride` apart in `values`. Spare lanes repeat the last point.
///
/// ```text
/// columns[p / 8 * n_features + j][p % 8] = values[p * stride + j]
/// ```
pub(crate) fn transpose<'a>(
    values: &[f64],
    stride: usize,
    n_features: usize,
    columns: &'a mut Vec<[f64; 8]>,
) -> Result<Points<'a>> {
    precondition!(n_features <= stride && values.len().is_multiple_of(stride));
    let count = values.len() / stride;
    let columns = ensure_len(columns, count.div_ceil(8) * n_features)?;
    for (eight, columns) in values.chunks(8 * stride).zip(columns.chunks_exact_mut(n_features)) {
        let last = eight.len() - stride;
        let points: [&[f64]; 8] = std::array::from_fn(|lane| &eight[last.min(lane * stride)..][..n_features]);
        for (feature, column) in (0..n_features).zip(columns) {
            *column = points.map(|point| point[feature]);
        }
    }
    Ok(Points::Transposed { columns, n_features })
}

/// The cost between two padded points.
pub(crate) fn cost(cpu: Cpu, metric: Metric, a: &[f64], b: &[f64]) -> f64 {
    precondition!(a.len() == b.len() && a.len().is_multiple_of(8));
    metric.cost_factor()
        * with_distance!(metric, |D| vectorized!(cpu, |simd| totals::<_, D, 1>(simd, [a], b)[0]))
}

/// The same from four points to one, which is faster because their additions overlap.
pub(crate) fn four_costs(cpu: Cpu, metric: Metric, points: [&[f64]; 4], target: &[f64]) -> [f64; 4] {
    precondition!(points.iter().all(|point| point.len() == target.len()) && target.len().is_multiple_of(8));
    with_distance!(metric, |D| vectorized!(cpu, |simd| totals::<_, D, 4>(simd, points, target)))
        .map(|total| total * metric.cost_factor())
}

/// The squared distance from a padded point to the origin.
pub(crate) fn squared_length(cpu: Cpu, point: &[f64]) -> f64 {
    squared_length_times(cpu, point, 1.0)
}

/// The same for the point times a `factor`.
fn squared_length_times(cpu: Cpu, point: &[f64], factor: f64) -> f64 {
    precondition!(point.len().is_multiple_of(8));
    vectorized!(cpu, |simd| {
        let origin = f64x8::splat(simd, 0.0);
        let mut lanes = origin;
        for eight in point.as_chunks::<8>().0 {
            lanes += Euclidean::term(f64x8::load_array_ref(simd, eight) * factor, origin);
        }
        reduce_lanes::<_, Euclidean>(lanes)
    })
}

/// Scales a padded point to unit length, and returns the length that it had.
pub(crate) fn normalize(cpu: Cpu, point: &mut [f64]) -> Length {
    let squared = squared_length(cpu, point);
    let factor = Length::factor_for(squared);
    let length =
        Length::new(if factor == 1.0 { squared } else { squared_length_times(cpu, point, factor) }, factor);
    length.normalize(point);
    length
}

/// `costs[p] = cost(points[p], target)`. It writes whole vectors, so `costs` needs spare room.
pub(crate) fn costs_to(cpu: Cpu, metric: Metric, points: Points, target: &[f64], costs: &mut [f64]) {
    precondition!(target.len() == points.stride() && costs.len() >= points.n_costs());
    let factor = metric.cost_factor();
    with_distance!(metric, |D| {
        vectorized!(cpu, |simd| match points {
            // The first two arms fix the number of features, so that the compiler unrolls the commonest
            // shapes.
            Points::Transposed { columns, n_features: 2 } =>
                transposed_costs::<_, D>(simd, columns, &target[..2], factor, costs),
            Points::Transposed { columns, n_features: 3 } =>
                transposed_costs::<_, D>(simd, columns, &target[..3], factor, costs),
            Points::Transposed { columns, n_features } => {
                transposed_costs::<_, D>(simd, columns, &target[..n_features], factor, costs);
            }
            Points::Padded { values, stride } => {
                let last = values.len() - stride;
                for (start, costs) in (0..values.len()).step_by(4 * stride).zip(costs.as_chunks_mut::<4>().0)
                {
                    let four =
                        [0, 1, 2, 3].map(|point| &values[last.min(start + point * stride)..][..stride]);
                    *costs = totals::<_, D, 4>(simd, four, target).map(|total| total * factor);
                }
            }
        })
    });
}

/// `costs[p] = cost(points[p], centers[labels[p]])`, for padded centres.
pub(crate) fn costs_to_own(
    cpu: Cpu,
    metric: Metric,
    points: Scattered,
    centers: &[f64],
    labels: &[u32],
    costs: &mut [f64],
) {
    let factor = metric.cost_factor();
    with_distance!(metric, |D| vectorized!(cpu, |simd| {
        let eights = points.n_features.div_ceil(8);
        for ((point, &label), cost) in points.iter().zip(labels).zip(costs) {
            let center = &centers.as_chunks::<8>().0[label as usize * eights..][..eights];
            let mut lanes = f64x8::splat(simd, 0.0);
            point.for_each_eight(
                simd,
                #[inline(always)]
                |index, values| {
                    lanes = D::join(lanes, D::term(values, f64x8::load_array_ref(simd, &center[index])));
                },
            );
            *cost = factor * reduce_lanes::<_, D>(lanes);
        }
    }));
}

#[inline(always)]
fn totals<S: Simd, D: Distance, const N: usize>(simd: S, points: [&[f64]; N], target: &[f64]) -> [f64; N] {
    let target = target.as_chunks::<8>().0;
    let points = points.map(|point| &point.as_chunks::<8>().0[..target.len()]);
    let mut lanes = [f64x8::splat(simd, 0.0); N];
    for (index, target) in target.iter().enumerate() {
        let target = f64x8::load_array_ref(simd, target);
        for (lanes, point) in lanes.iter_mut().zip(points) {
            *lanes = D::join(*lanes, D::term(f64x8::load_array_ref(simd, &point[index]), target));
        }
    }
    let mut totals = [0.0; N];
    for (total, lanes) in totals.iter_mut().zip(lanes) {
        *total = reduce_lanes::<S, D>(lanes);
    }
    totals
}

#[inline(always)]
fn reduce_lanes<S: Simd, D: Distance>(lanes: f64x8<S>) -> f64 {
    let (low, high) = lanes.split();
    let (low, high) = D::join(low, high).split();
    let pair = D::join(low, high);
    D::join(pair, pair.reverse())[0]
}

#[inline(always)]
fn transposed_costs<S: Simd, D: Distance>(
    simd: S,
    columns: &[[f64; 8]],
    target: &[f64],
    factor: f64,
    costs: &mut [f64],
) {
    for (columns, costs) in columns.chunks_exact(target.len()).zip(costs.as_chunks_mut::<8>().0) {
        let total = transposed_total::<S, D>(simd, columns, target);
        (total * factor).store_array(costs);
    }
}

/// The sums of the lanes and their [reduction](reduce_lanes), written out as a tree. Lanes past the last
/// feature hold zero and are left out.
#[inline(always)]
fn transposed_total<S: Simd, D: Distance>(simd: S, columns: &[[f64; 8]], target: &[f64]) -> f64x8<S> {
    macro_rules! tree {
        ([$lane:literal]) => {{
            let term =
                D::term(f64x8::load_array_ref(simd, &columns[$lane]), f64x8::splat(simd, target[$lane]));
            match columns.get($lane + 8) {
                Some(column) => D::join(
                    term,
                    D::term(f64x8::load_array_ref(simd, column), f64x8::splat(simd, target[$lane + 8])),
                ),
                None => term,
            }
        }};
        ([$left:tt, $first_of_right:literal: $right:tt]) => {{
            let left = tree!($left);
            if $first_of_right < columns.len() { D::join(left, tree!($right)) } else { left }
        }};
    }
    const { assert!(FEW_FEATURES <= 16, "a lane takes two columns at most") };
    tree!([[[[0], 4: [4]], 2: [[2], 6: [6]]], 1: [[[1], 5: [5]], 3: [[3], 7: [7]]]])
}
