//! Lower bounds in one byte each. A byte counts whole *units* of distance, whose size each row chooses.
//!
//! Rounding each move up to a unit would soon use up the byte. So with `s` units for a distance of 1, and
//! `total[j]` for the sum of centre j's moves so far:
//!
//! ```text
//! when it is scored:   byte = min(floor(s * lower), 255)
//! on each pass:        byte = max(byte - (floor(s * total_after) - floor(s * total_before)), 0)
//! ```
//!
//! The losses telescope, so over any number of passes they fall short of `s` times the moves by less than 1.
//! Invariant: `byte > 0` implies `s * distance > byte - 1 - UNIT_SLACK / 2`. A byte of 0 proves nothing.

use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x16, i32x16, prelude::*, u16x16, u32x16};

use crate::assign::drift::Drift;
use crate::base::{ROUNDOFF_32, ROUNDOFF_64, Result, filled, get_or_make, power_of_two, zeros};

/// The highest byte. Distant centres are capped at it, and a row's own centre and the padding are set to it.
pub(super) const FAR: u8 = u8::MAX;
/// Twice the rounding error, in units, of two float32 products below 256 and two totals of up to
/// [`MAX_UNITS`].
const UNIT_SLACK: f32 = 1.0 / 64.0;
const _: () = assert!(UNIT_SLACK as f64 / 2.0 > 2.0 * (256.0 * ROUNDOFF_32 as f64 + MAX_UNITS * ROUNDOFF_64));
/// If a centre's total drift is more units than this, its bytes are set to zero.
const MAX_UNITS: f64 = power_of_two(40);
/// The low bits of a scale's float that are zero. That leaves four scales for each power of two, so rows can
/// share the table of a scale's losses.
const DROPPED_BITS: u32 = 21;

/// The number of units in a distance of 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct BoundScale(f32);

impl BoundScale {
    /// A scale whose 255 units cover at least `length`.
    #[inline(always)]
    #[allow(clippy::manual_clamp, reason = "`clamp` would pass on the NaN of a row that was overwritten")]
    pub fn covering(length: f32) -> Self {
        Self(f32::from_bits((255.0 / length.max(1e-20).min(1e25)).to_bits() >> DROPPED_BITS << DROPPED_BITS))
    }

    /// `clamp(lower * scale, 0, 255)`
    #[inline(always)]
    pub fn to_units<S: Simd, V: SimdFloat<S, Element = f32>>(self, lower: V) -> V {
        (lower * self.0).max(0.0).min(255.0)
    }

    /// [`to_units`](Self::to_units), rounded down to bytes.
    #[inline(always)]
    pub fn bounds<S: Simd>(self, lower: f32x16<S>) -> [u8; 16] {
        let (low, high) = self.to_units(lower).to_int::<i32x16<S>>().bitcast::<u32x16<S>>().split();
        let halved: u16x16<S> = low.relaxed_narrow(high);
        let (low, high) = halved.split();
        low.relaxed_narrow(high).to_array()
    }

    /// The highest byte that does not prove a distance above `upper`.
    #[inline(always)]
    pub fn limit(self, upper: f32) -> u8 {
        (upper * self.0 + (1.0 + UNIT_SLACK)) as u8
    }

    /// The distance that a byte proves.
    pub fn lower(self, bound: u8) -> f64 {
        if bound == 0 {
            f64::NEG_INFINITY
        } else {
            (f64::from(bound) - 1.0 - f64::from(UNIT_SLACK) / 2.0) / f64::from(self.0)
        }
    }
}

/// How far each centre has moved in all, before and after this pass's move.
pub(super) struct TotalDrift {
    before: Vec<f64>,
    after: Vec<f64>,
    /// The [`losses`](Self::losses) for each scale, computed when a row first needs them.
    losses: Vec<OnceLock<Vec<[u8; 32]>>>,
}

impl TotalDrift {
    pub fn new(stride: usize) -> Result<Self> {
        Ok(Self { before: zeros(stride)?, after: zeros(stride)?, losses: Vec::new() })
    }

    /// Whether the totals can take in these moves. A move far longer than the data's extent would use up
    /// their precision.
    pub fn can_follow(drift: &Drift) -> bool {
        f64::from(drift.largest) < MAX_UNITS
    }

    pub fn extend(&mut self, drift: &Drift) -> Result<()> {
        self.before.copy_from_slice(&self.after);
        for (total, &moved) in self.after.iter_mut().zip(&drift.moves).filter(|(_, moved)| **moved > 0.0) {
            *total = (*total + f64::from(moved)) * (1.0 + 4.0 * ROUNDOFF_64);
        }
        self.losses = filled(1 << (31 - DROPPED_BITS), OnceLock::new())?;
        Ok(())
    }

    /// The units that each centre's byte loses in this pass.
    #[inline(always)]
    pub fn losses(&self, scale: BoundScale) -> Result<&Vec<[u8; 32]>> {
        get_or_make(&self.losses[(scale.0.to_bits() >> DROPPED_BITS) as usize], || self.compute_losses(scale))
    }

    #[cold]
    fn compute_losses(&self, scale: BoundScale) -> Result<Vec<[u8; 32]>> {
        let mut losses = zeros::<[u8; 32]>(self.after.len() / 32)?;
        for (loss, (before, after)) in
            losses.as_flattened_mut().iter_mut().zip(self.before.iter().zip(&self.after))
        {
            let before = before * f64::from(scale.0);
            let after = after * f64::from(scale.0);
            *loss = if after < MAX_UNITS { (after as i64 - before as i64).min(255) as u8 } else { FAR };
        }
        Ok(losses)
    }
}
