//! The float32 search for few features: a *tile* of 32 rows, one to a lane, so that nothing is
//! reduced across lanes.

use fearless_simd::{f32x4, f32x16, prelude::*};

use super::{Cpu, precondition, vectorized};
use crate::metric::distance::{Distance, root};

/// The rows of a tile. Two vectors of rows share each load of a centre.
pub(crate) const TILE: usize = 32;

/// The most features of a tile, which must stay in the first cache.
pub(crate) const MAX_TILE_FEATURES: usize = 64;

/// One feature of a tile's rows.
pub(crate) type Column = [f32; TILE];

/// Centres by feature: feature `j` of centre `c` is at `j * stride + c`.
#[derive(Clone, Copy)]
pub(crate) struct ColumnsView<'a> {
    pub values: &'a [f32],
    pub stride: usize,
    pub count: usize,
}

/// `|d_float32 - d| <= relative * d + per_l1_norm * |row|_1 + absolute`, for a scaled row and any centre.
///
/// docs/error-budgets.md derives the three.
#[derive(Clone, Copy)]
pub(crate) struct ErrorBound {
    pub relative: f32,
    pub per_l1_norm: f32,
    pub absolute: f32,
}

impl ErrorBound {
    /// The part of the error that does not depend on the distance.
    #[inline(always)]
    pub fn error(self, l1_norm: f32) -> f32 {
        l1_norm * self.per_l1_norm + self.absolute
    }
}

/// For each row of a tile, its likely nearest centre, with bounds on the distance to it and to all others.
#[derive(Default)]
pub(crate) struct TileNearest {
    pub index: [u32; TILE],
    pub upper: Column,
    pub lower: Column,
    /// A bit for each row whose bounds overlap, or are NaN because the row was overwritten. Its
    /// index means nothing.
    pub undecided: u64,
}

/// A score carries its centre's index in its low bits, so that one integer minimum finds both.
///
/// This gives the mask of those b bits, and the relative error that they cause: `2^b` units
/// in the last place.
pub(crate) fn index_bits(count: usize) -> (i32, f32) {
    let mask = count.next_power_of_two() - 1;
    (mask as i32, (mask + 1) as f32 * f32::EPSILON)
}

/// `first[r], second[r] = rows[2 r], rows[2 r + 1]`, for the rows of a tile.
#[inline(always)]
pub(crate) fn transpose_twos<S: Simd>(simd: S, rows: &[f32], [first, second]: &mut [Column; 2]) {
    precondition!(rows.len() == 2 * TILE);
    let halves = first.as_chunks_mut().0.iter_mut().zip(second.as_chunks_mut().0);
    for ([low, high], (first, second)) in rows.as_chunks::<16>().0.as_chunks().0.iter().zip(halves) {
        let (even, odd) = f32x16::load_array_ref(simd, low).deinterleave(f32x16::load_array_ref(simd, high));
        *first = even.to_array();
        *second = odd.to_array();
    }
}

/// `columns[j / 4][j % 4][4 * four + r] = rows[r][j]`, for four rows.
#[inline(always)]
pub(crate) fn transpose_fours<S: Simd>(simd: S, rows: [&[f32]; 4], four: usize, columns: &mut [[Column; 4]]) {
    precondition!(4 * four < TILE && rows.iter().all(|row| row.len() >= 4 * columns.len()));
    let rows = rows.map(|row| &row.as_chunks().0[..columns.len()]);
    for (quad, columns) in columns.iter_mut().enumerate() {
        let [a, b, c, d] = [&rows[0][quad], &rows[1][quad], &rows[2][quad], &rows[3][quad]];
        let ab = f32x4::load_array_ref(simd, a).deinterleave(f32x4::load_array_ref(simd, b));
        let cd = f32x4::load_array_ref(simd, c).deinterleave(f32x4::load_array_ref(simd, d));
        let even = ab.0.deinterleave(cd.0);
        let odd = ab.1.deinterleave(cd.1);
        for (column, vector) in columns.iter_mut().zip([even.0, odd.0, even.1, odd.1]) {
            column.as_chunks_mut().0[four] = vector.to_array();
        }
    }
}

/// `error_bound.error(sum_j |columns[j][r]|)`, for one vector of rows `r` from `first` on.
#[inline(always)]
pub(crate) fn row_errors<S: Simd, V: SimdFloat<S, Element = f32>>(
    simd: S,
    columns: &[Column],
    first: usize,
    error_bound: ErrorBound,
) -> V {
    precondition!(first + V::LEN <= TILE);
    let mut l1_norm = V::splat(simd, 0.0);
    for column in columns {
        l1_norm += V::from_slice(simd, &column[first..first + V::LEN]).abs();
    }
    l1_norm * error_bound.per_l1_norm + error_bound.absolute
}

/// Searches the centres for a tile of rows.
///
/// ```text
/// for r in 0..TILE:
///     keys = [join over j of term(columns[j][r], centers[j][c]), with c in its low bits, for each c]
///     first, second = the two lowest keys
///     index[r] = the c of first
///     upper[r] = root(first) * (1 + relative) + error(r)
///     lower[r] = root(second) * (1 - relative) - error(r)
///     undecided[r] = not upper[r] < lower[r]
/// ```
#[inline(never)]
pub(crate) fn find<D: Distance>(
    cpu: Cpu,
    columns: &[Column],
    centers: ColumnsView,
    error_bound: ErrorBound,
    found: &mut TileNearest,
) {
    precondition!(!columns.is_empty() && centers.count <= centers.stride);
    precondition!(centers.values.len() >= (columns.len() - 1) * centers.stride + centers.count);
    vectorized!(cpu, |simd| match columns.len() {
        // The literal arms let the compiler keep the shortest rows in registers.
        2 => find_nearest::<_, D>(simd, &columns[..2], centers, error_bound, found),
        3 => find_nearest::<_, D>(simd, &columns[..3], centers, error_bound, found),
        _ => find_nearest::<_, D>(simd, columns, centers, error_bound, found),
    });
}

#[inline(always)]
fn find_nearest<S: Simd, D: Distance>(
    simd: S,
    columns: &[Column],
    centers: ColumnsView,
    error_bound: ErrorBound,
    found: &mut TileNearest,
) {
    let width = S::f32s::LEN;
    let (mask, index_error) = index_bits(centers.count);
    let relative = error_bound.relative + index_error;
    found.undecided = 0;
    for lane in (0..TILE).step_by(2 * width) {
        let none = S::i32s::splat(simd, f32::MAX.to_bits() as i32);
        let mut lowest = TwoLowest::<S> { first: [none; 2], second: [none; 2], mask, lane };
        let whole = centers.count / 4 * 4;
        for center in (0..whole).step_by(4) {
            lowest.score_centers::<D, 4>(simd, columns, centers, center);
        }
        for center in whole..centers.count {
            lowest.score_centers::<D, 1>(simd, columns, centers, center);
        }
        for half in 0..2 {
            let lanes = lane + half * width..lane + (half + 1) * width;
            let error = row_errors::<S, S::f32s>(simd, columns, lanes.start, error_bound);
            let upper = root::<D, _, _>(lowest.first[half].bitcast::<S::f32s>()) * (1.0 + relative) + error;
            let lower = root::<D, _, _>(lowest.second[half].bitcast::<S::f32s>()) * (1.0 - relative) - error;
            (lowest.first[half] & mask).bitcast::<S::u32s>().store_slice(&mut found.index[lanes.clone()]);
            upper.store_slice(&mut found.upper[lanes.clone()]);
            lower.store_slice(&mut found.lower[lanes.clone()]);
            found.undecided |= (!upper.simd_lt(lower)).to_bitmask() << lanes.start;
        }
    }
}

/// The two lowest scores so far of two vectors of rows, from `lane` on.
struct TwoLowest<S: Simd> {
    first: [S::i32s; 2],
    second: [S::i32s; 2],
    mask: i32,
    lane: usize,
}

impl<S: Simd> TwoLowest<S> {
    #[inline(always)]
    fn score_centers<D: Distance, const N: usize>(
        &mut self,
        simd: S,
        columns: &[Column],
        centers: ColumnsView,
        center: usize,
    ) {
        let width = S::f32s::LEN;
        let mut totals = [[S::f32s::splat(simd, 0.0); 2]; N];
        let stride = centers.stride;
        let lanes = self.lane..self.lane + 2 * width;
        let values = &centers.values[center..]
            [..columns.len().saturating_sub(1).saturating_mul(stride).saturating_add(N)];
        assert!(lanes.start < lanes.end && lanes.end <= TILE);
        for (feature, column) in columns.iter().enumerate() {
            let (low, high) = column[lanes.clone()].split_at(width);
            let low = S::f32s::from_slice(simd, low);
            let high = S::f32s::from_slice(simd, high);
            #[allow(unsafe_code)]
            // SAFETY: `values` was sliced to end with these `N` of the last feature.
            let values = unsafe { values.get_unchecked(feature * stride..feature * stride + N) };
            for (totals, &value) in totals.iter_mut().zip(values) {
                let value = S::f32s::splat(simd, value);
                *totals = [D::accumulate(totals[0], low, value), D::accumulate(totals[1], high, value)];
            }
        }
        for (offset, totals) in totals.into_iter().enumerate() {
            for (half, total) in totals.into_iter().enumerate() {
                let score = (total.bitcast::<S::i32s>() & !self.mask) | (center + offset) as i32;
                self.second[half] = self.second[half].min(self.first[half].max(score));
                self.first[half] = self.first[half].min(score);
            }
        }
    }
}
