//! 8-bit products on Arm, with the widening multiplies that every NEON unit has.
//!
//! [`Products`] has the scalar code that each kernel here equals.

use std::arch::aarch64::*;

use bytemuck::cast;
use fearless_simd::{Neon, kernel};

use super::{Products, Quad, Quads, check_operands};

impl Products for Neon {
    const ROWS: usize = 4;

    #[inline(always)]
    fn products<const N: usize>(self, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N] {
        check_operands(self, &rows, centers);
        widening(self, rows, &centers[..rows[0].len()])
    }

    #[inline(always)]
    fn add_products(self, totals: [i32; 8], row: &[Quad; 8], center: &[Quad; 8]) -> [i32; 8] {
        add_widened(self, totals, row, center)
    }
}

kernel!(
    /// A pair of products is at most 2 * 127^2, which fits the 16 bits in which pairs are added.
    #[inline(always)]
    fn widening<const N: usize>(_simd: Neon, rows: [&[Quad]; N], centers: &[Quads]) -> [[i32; 16]; N] {
        let rows = rows.map(|row| &row[..centers.len()]);
        let mut totals = [[vdupq_n_s32(0); 4]; N];
        for (quad, centers) in centers.iter().enumerate() {
            let centers: [int8x16_t; 4] = cast(*centers);
            for (totals, row) in totals.iter_mut().zip(rows) {
                let row = vreinterpretq_s8_s32(vdupq_n_s32(cast(row[quad])));
                for (total, four) in totals.iter_mut().zip(centers) {
                    let low = vmull_s8(vget_low_s8(four), vget_low_s8(row));
                    *total = vpadalq_s16(*total, vpaddq_s16(low, vmull_high_s8(four, row)));
                }
            }
        }
        cast(totals)
    }
);

kernel!(
    #[inline(always)]
    fn add_widened(_simd: Neon, totals: [i32; 8], row: &[Quad; 8], center: &[Quad; 8]) -> [i32; 8] {
        let (mut totals, row, center): ([int32x4_t; 2], [int8x16_t; 2], [int8x16_t; 2]) =
            (cast(totals), cast(*row), cast(*center));
        for (total, (row, center)) in totals.iter_mut().zip(row.into_iter().zip(center)) {
            let low = vmull_s8(vget_low_s8(row), vget_low_s8(center));
            *total = vpadalq_s16(*total, vmlal_high_s8(low, row, center));
        }
        cast(totals)
    }
);
