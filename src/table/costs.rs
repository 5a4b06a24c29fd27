//! The costs of a table's rows, with one centre in each vector lane. This arithmetic is the referee for
//! tables: float64 without FMA, in the order of rule 18.
//!
//! ```text
//! numbers = sum over the observed numeric cells of ((x - mean) * factor)^2
//! levels  = sum over the observed categorical cells of term[level]
//! cost    = numbers + levels
//! ```

use std::sync::Arc;

use fearless_simd::{f64x8, prelude::*};

use super::cells::CellRows;
use super::scale::{Scale, Table};
use crate::base::{Buffer, Error, Result, ensure_len, require_shape};
use crate::data::Centers;
use crate::exec::Executor;
use crate::kernel::vectorized;

/// Gives `visit` each level, in order, with the squared distance from its one-hot vector to `shares`.
///
/// That is `1 - 2 share + sum of squared shares`, which would cancel for a share near 1. So it is computed as
/// `(1 - share)^2 + (before + after)`, from the squares of the shares before the level and after it.
pub(super) fn for_each_level_term(
    shares: &[f64],
    scratch: &mut Vec<f64>,
    mut visit: impl FnMut(usize, f64),
) -> Result<()> {
    let after = ensure_len(scratch, shares.len())?;
    let mut sum = 0.0;
    for (after, share) in after.iter_mut().zip(shares).rev() {
        *after = sum;
        sum += share * share;
    }
    let mut before = 0.0;
    for (level, (after, share)) in after.iter().zip(shares).enumerate() {
        visit(level, (1.0 - share).powi(2) + (before + after));
        before += share * share;
    }
    Ok(())
}

/// Centres in *groups* of eight, one to a lane.
///
/// A group has a vector for each slot: the means of a numeric column, the terms of a level, or zeros for a
/// missing cell. A last vector is infinite in the lanes that have no centre, and zero in the others.
pub(crate) struct PackedCenters {
    pub scale: Arc<Scale>,
    pub n_clusters: usize,
    vectors: Buffer<[f64; 8]>,
}

impl PackedCenters {
    pub fn new(scale: &Arc<Scale>, centers: &Centers, exec: &Executor) -> Result<Self> {
        let Scale { layout, factors, .. } = &**scale;
        require_shape("features", centers.n_features(), layout.width)?;
        let group_len = layout.n_slots() + 1;
        let mut vectors = Buffer::<[f64; 8]>::zeroed(centers.len().div_ceil(8) * group_len)?;
        let tasks = vectors.chunks_exact_mut(group_len).zip(centers.values().chunks(8 * centers.stride()));
        exec.par_fold(4 * centers.values().len(), tasks, Vec::new, |scratch, (group, values)| {
            let mut poller = exec.poller();
            group[group_len - 1] = [f64::INFINITY; 8];
            for (lane, center) in values.chunks_exact(centers.stride()).enumerate() {
                group[group_len - 1][lane] = 0.0;
                group
                    .iter_mut()
                    .zip(&center[..layout.n_numbers])
                    .for_each(|(means, &mean)| means[lane] = mean);
                for (levels, factor) in layout.categories().iter().zip(&factors[layout.n_numbers..]) {
                    poller.tick(8 * levels.len())?;
                    let store = |level: usize, term: f64| {
                        group[levels.start + level][lane] = term * (factor * factor)
                    };
                    for_each_level_term(&center[levels.clone()], scratch, store)?;
                }
            }
            Ok(())
        })?;
        Ok(Self { scale: scale.clone(), n_clusters: centers.len(), vectors })
    }

    #[inline(always)]
    pub(super) fn group(&self, group: usize) -> &[[f64; 8]] {
        let len = self.scale.layout.n_slots() + 1;
        &self.vectors[group * len..][..len]
    }

    pub(super) fn n_groups(&self) -> usize {
        self.n_clusters.div_ceil(8)
    }
}

/// A row's nearest centre, which on a tie is the first, and its least two costs.
pub(super) struct Nearest {
    pub label: u32,
    pub cost: f64,
    pub second_cost: f64,
}

/// Computes the costs of many rows on one thread. Each method calls `visit` with a row's index in `rows`.
pub(super) struct Evaluator<'a> {
    operands: Operands<'a>,
    n_clusters: usize,
    row_work: usize,
    exec: &'a Executor<'a>,
    costs: Vec<[f64; 8]>,
}

impl<'a> Evaluator<'a> {
    pub fn new(table: &'a Table, centers: &'a PackedCenters, exec: &'a Executor<'a>) -> Self {
        let (n_groups, group_len) = (centers.n_groups(), centers.scale.layout.n_slots() + 1);
        let operands = Operands {
            cells: table.cells.rows(),
            factors: &centers.scale.factors,
            vectors: &centers.vectors,
            group_len,
            n_groups,
        };
        Self {
            operands,
            n_clusters: centers.n_clusters,
            row_work: table.cells.row_work(),
            exec,
            costs: Vec::new(),
        }
    }

    /// Each row's costs for all centres.
    pub fn all_costs(
        &mut self,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, &[f64]),
    ) -> Result<()> {
        let Self { operands, row_work, exec, .. } = *self;
        let (costs, mut poller) = (ensure_len(&mut self.costs, operands.n_groups)?, exec.poller());
        vectorized!(exec.cpu, |simd| {
            for (index, row) in rows.enumerate() {
                poller.tick(costs.len() * row_work)?;
                for (group, costs) in costs.iter_mut().enumerate() {
                    operands.costs(simd, row, group).store_array(costs);
                }
                visit(index, &costs.as_flattened()[..self.n_clusters]);
            }
            Ok(())
        })
    }

    /// Each row's cost for the centre that it is paired with.
    pub fn own_costs(
        &self,
        pairs: impl Iterator<Item = (usize, usize)>,
        mut visit: impl FnMut(usize, f64),
    ) -> Result<()> {
        let Self { operands, row_work, exec, .. } = *self;
        let mut poller = exec.poller();
        vectorized!(exec.cpu, |simd| {
            for (index, (row, center)) in pairs.enumerate() {
                poller.tick(row_work)?;
                visit(index, operands.costs(simd, row, center / 8)[center % 8]);
            }
            Ok(())
        })
    }

    /// Each row's nearest centre. It fails if the cost for that overflows.
    pub fn nearest(
        &self,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, Nearest),
    ) -> Result<()> {
        let Self { operands, row_work, exec, .. } = *self;
        let mut poller = exec.poller();
        vectorized!(exec.cpu, |simd| {
            for (index, row) in rows.enumerate() {
                poller.tick(operands.n_groups * row_work)?;
                let nearest = operands.nearest(simd, row);
                if !nearest.cost.is_finite() {
                    return Err(Error::TooLarge);
                }
                visit(index, nearest);
            }
            Ok(())
        })
    }
}

/// The rows and the centres as plain slices.
#[derive(Clone, Copy)]
struct Operands<'a> {
    cells: CellRows<'a>,
    factors: &'a [f64],
    vectors: &'a [[f64; 8]],
    group_len: usize,
    n_groups: usize,
}

impl Operands<'_> {
    /// A row's costs for one group of centres.
    #[inline(always)]
    fn costs<S: Simd>(self, simd: S, row: usize, group: usize) -> f64x8<S> {
        let (group, zero) =
            (&self.vectors[group * self.group_len..][..self.group_len], f64x8::splat(simd, 0.0));
        let mut numbers = zero;
        for ((&value, &factor), means) in self.cells.numbers(row).iter().zip(self.factors).zip(group) {
            let gaps = (f64x8::load_array_ref(simd, means) - value) * factor;
            numbers += gaps.simd_eq(gaps).select(gaps * gaps, zero);
        }
        let mut levels = f64x8::load_array_ref(simd, &group[group.len() - 1]);
        for &slot in self.cells.slots(row) {
            levels += f64x8::load_array_ref(simd, &group[slot as usize]);
        }
        numbers + levels
    }

    #[inline(always)]
    fn nearest<S: Simd>(self, simd: S, row: usize) -> Nearest {
        let infinity = f64x8::splat(simd, f64::INFINITY);
        let mut centers = f64x8::load_array(simd, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
        let (mut least, mut second, mut labels) = (infinity, infinity, centers);
        for group in 0..self.n_groups {
            let costs = self.costs(simd, row, group);
            labels = costs.simd_lt(least).select(centers, labels);
            second = second.min(least.max(costs));
            least = least.min(costs);
            centers += 8.0;
        }
        let cost = least.reduce_min();
        let label = least.simd_eq(cost).select(labels, infinity).reduce_min();
        Nearest {
            label: label as u32,
            cost,
            second_cost: labels.simd_eq(label).select(second, least).reduce_min(),
        }
    }
}
