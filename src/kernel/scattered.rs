//! Reads scattered rows in place from the user's array, eight columns at a time, with no copy into a buffer.
//!
//! Such a read mostly waits for memory. So it also prefetches the same columns of a later row.

use bytemuck::Zeroable;
use fearless_simd::{f64x8, prelude::*, u64x8};

use super::{Cpu, prefetch_line, vectorized};
use crate::base::Values;

/// The mask of the first `count` lanes begins at `8 - count`.
const LANE_MASKS: [u64; 16] = [!0, !0, !0, !0, !0, !0, !0, !0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Where a row begins, and what its values are divided by.
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Place {
    pub start: usize,
    pub divisor: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Scattered<'a> {
    pub values: Values<'a>,
    pub n_features: usize,
    /// Whether each row is divided by its divisor, as under cosine.
    pub divided: bool,
    pub places: &'a [Place],
    /// For each row, the row to prefetch while it is read.
    pub ahead: &'a [Place],
}

#[derive(Clone, Copy)]
pub(crate) struct Point<'a> {
    values: Values<'a>,
    n_features: usize,
    start: usize,
    ahead: usize,
    divisor: Option<f64>,
}

impl<'a> Scattered<'a> {
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = Point<'a>> {
        let Self { values, n_features, divided, .. } = self;
        self.places.iter().zip(self.ahead).map(move |(place, ahead)| Point {
            values,
            n_features,
            start: place.start,
            ahead: ahead.start,
            divisor: divided.then_some(place.divisor),
        })
    }

    /// Prefetches the first `count` rows, which no earlier row does.
    pub fn prefetch(&self, count: usize) {
        for place in self.places.iter().take(count) {
            match self.values {
                Values::F64(values) => super::prefetch(&values[place.start..][..self.n_features]),
                Values::F32(values) => super::prefetch(&values[place.start..][..self.n_features]),
            }
        }
    }
}

impl<'a> Point<'a> {
    pub fn new(values: &'a [f64]) -> Self {
        Self { values: Values::F64(values), n_features: values.len(), start: 0, ahead: 0, divisor: None }
    }

    pub fn count_non_zeros(self, cpu: Cpu) -> usize {
        let mut zeros = 0;
        vectorized!(cpu, |simd| self.for_each_eight(
            simd,
            #[inline(always)]
            |_, values| zeros += values.simd_eq(0.0).to_bitmask().count_ones()
        ));
        self.n_features.next_multiple_of(8) - zeros as usize
    }

    /// Gives `visit` each group of eight columns, with its index. The last group is padded with zeros.
    #[inline(always)]
    pub fn for_each_eight<S: Simd>(self, simd: S, visit: impl FnMut(usize, f64x8<S>)) {
        match self.values {
            Values::F64(values) => self.read(simd, values, visit),
            Values::F32(values) => self.read(simd, values, visit),
        }
    }

    #[inline(always)]
    fn read<S: Simd, T: Copy + Default + Into<f64>>(
        self,
        simd: S,
        all: &[T],
        mut visit: impl FnMut(usize, f64x8<S>),
    ) {
        let ahead = all.as_ptr().wrapping_add(self.ahead);
        let whole = (self.n_features - 1) / 8;
        let (eights, rest) = all[self.start..].split_at(8 * whole);
        for (index, eight) in eights.as_chunks().0.iter().enumerate() {
            prefetch_line(ahead.wrapping_add(8 * index).cast());
            visit(index, self.divide(widen(simd, eight)));
        }
        prefetch_line(ahead.wrapping_add(8 * whole).cast());
        prefetch_line(ahead.wrapping_add(self.n_features - 1).cast());
        // The last load reaches into the next row, if there is one, and the mask clears those lanes.
        let last = match rest.first_chunk() {
            Some(eight) => widen(simd, eight),
            None => widen(simd, &pad(rest)),
        };
        let mask = u64x8::from_slice(simd, &LANE_MASKS[7 - (self.n_features - 1) % 8..][..8]);
        visit(whole, self.divide((last.bitcast::<u64x8<S>>() & mask).bitcast()));
    }

    #[inline(always)]
    fn divide<S: Simd>(self, values: f64x8<S>) -> f64x8<S> {
        match self.divisor {
            Some(divisor) => values / divisor,
            None => values,
        }
    }
}

#[inline(always)]
fn widen<S: Simd, T: Copy + Into<f64>>(simd: S, eight: &[T; 8]) -> f64x8<S> {
    let mut wide = [0.0; 8];
    for (wide, &value) in wide.iter_mut().zip(eight) {
        *wide = value.into();
    }
    f64x8::load_array(simd, wide)
}

#[cold]
fn pad<T: Copy + Default>(few: &[T]) -> [T; 8] {
    std::array::from_fn(|lane| few.get(lane).copied().unwrap_or_default())
}
