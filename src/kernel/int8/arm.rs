//! 8-bit products on Arm, where both operands are signed.
//!
//! Each instruction set is a private unit type. It is made only inside a function that is compiled for those
//! instructions, so holding one proves that the processor has them. The intrinsics for `sdot` and `smmla` are
//! not stable, so they are written in assembly.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{Zeroable, cast};

use super::loops::{Block, Dot, pair_products, panel_products};
use super::{Format, Instructions, PanelJob, Quad, Quads};
use crate::kernel::Lookahead;
use crate::kernel::pairs::PairJob;

/// The widening multiplies that every NEON unit has.
pub(in crate::kernel) static NEON: Instructions = Instructions {
    format: Format::SIGNED,
    is_available: || is_aarch64_feature_detected!("neon"),
    panels: neon_panels,
    pairs: neon_pairs,
};

#[derive(Clone, Copy)]
struct Neon;

impl Dot for Neon {
    type Sums = [int32x4_t; 4];

    /// A pair of products is at most 2 * 127^2, which fits the 16 bits in which pairs are added.
    #[inline(always)]
    fn add_products(self, mut sums: Self::Sums, row: Quads, centers: Quads) -> Self::Sums {
        let (row, centers): ([int8x16_t; 4], [int8x16_t; 4]) = (cast(row), cast(centers));
        for part in 0..4 {
            // SAFETY: `self` proves NEON.
            unsafe {
                let low = vmull_s8(vget_low_s8(row[part]), vget_low_s8(centers[part]));
                sums[part] =
                    vpadalq_s16(sums[part], vpaddq_s16(low, vmull_high_s8(row[part], centers[part])));
            }
        }
        sums
    }
}

#[target_feature(enable = "neon")]
fn neon_panels(job: PanelJob) {
    match job.rows.len() {
        1 => panel_products::<_, 1, 1, 1>(Neon, job),
        _ => panel_products::<_, 4, 2, 1>(Neon, job),
    }
}

#[target_feature(enable = "neon")]
fn neon_pairs(job: PairJob<Quad>, products: &mut [i32]) {
    pair_products(Neon, job, products);
}

pub(in crate::kernel) static DOTPROD: Instructions = Instructions {
    format: Format::SIGNED,
    is_available: || is_aarch64_feature_detected!("dotprod"),
    panels: dotprod_panels,
    pairs: dotprod_pairs,
};

#[derive(Clone, Copy)]
struct Dotprod;

impl Dot for Dotprod {
    type Sums = [int32x4_t; 4];

    #[inline(always)]
    fn add_products(self, mut sums: Self::Sums, row: Quads, centers: Quads) -> Self::Sums {
        let (row, centers): ([int8x16_t; 4], [int8x16_t; 4]) = (cast(row), cast(centers));
        for part in 0..4 {
            // SAFETY: `self` proves the dot product extension.
            sums[part] = unsafe { sdot(sums[part], row[part], centers[part]) };
        }
        sums
    }
}

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction reads and writes only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}

#[target_feature(enable = "dotprod")]
fn dotprod_panels(job: PanelJob) {
    match job.rows.len() {
        1 => panel_products::<_, 1, 1, 2>(Dotprod, job),
        _ => panel_products::<_, 4, 2, 1>(Dotprod, job),
    }
}

#[target_feature(enable = "dotprod")]
fn dotprod_pairs(job: PairJob<Quad>, products: &mut [i32]) {
    pair_products(Dotprod, job, products);
}

/// `smmla` multiplies two rows with two centres, so single rows and pairs take `sdot`.
pub(in crate::kernel) static I8MM: Instructions = Instructions {
    is_available: || is_aarch64_feature_detected!("dotprod") && is_aarch64_feature_detected!("i8mm"),
    panels: i8mm_panels,
    ..DOTPROD
};

#[derive(Clone, Copy)]
struct I8mm;

impl Block for I8mm {
    #[inline(always)]
    fn products<const R: usize, const P: usize>(
        self,
        rows: [&[Quad]; R],
        panels: [&[Quads]; P],
        ahead: &mut Lookahead,
    ) -> [[[i32; 16]; R]; P] {
        let mut products = [[[0; 16]; R]; P];
        for panel in 0..P {
            for half in 0..2 {
                // SAFETY: `self` proves the 8-bit matrix extension.
                unsafe { half_panel_products(rows, panels[panel], half, &mut products[panel], ahead) };
            }
        }
        products
    }
}

/// The products of an even number of rows with the first or the second eight centres of a panel.
///
/// An operand of `smmla` holds eight codes of one point and then eight of another. So two rows are
/// interleaved by 64 bits, and two lines of the panel by 32.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn half_panel_products<const R: usize>(
    rows: [&[Quad]; R],
    panel: &[Quads],
    half: usize,
    products: &mut [[i32; 16]; R],
    ahead: &mut Lookahead,
) {
    const { assert!(R.is_multiple_of(2) && R <= 8) };
    let lines = panel[..rows[0].len()].as_chunks::<4>().0;
    // `sums[a][b]` is the 2 x 2 block of the rows `2 a` and `2 a + 1`, and the centres `2 b` and `2 b + 1`.
    let mut sums = [[int32x4_t::zeroed(); 4]; 4];
    for (index, lines) in lines.iter().enumerate() {
        let lines: [[int32x4_t; 4]; 4] = cast(*lines);
        for step in 0..2 {
            ahead.step();
            let mut centers = [int32x4_t::zeroed(); 4];
            for four in 0..2 {
                let (first, second) =
                    (lines[2 * step][2 * half + four], lines[2 * step + 1][2 * half + four]);
                (centers[2 * four], centers[2 * four + 1]) =
                    (vzip1q_s32(first, second), vzip2q_s32(first, second));
            }
            for a in 0..R / 2 {
                let first: int64x2_t = cast(rows[2 * a].as_chunks::<4>().0[index]);
                let second: int64x2_t = cast(rows[2 * a + 1].as_chunks::<4>().0[index]);
                let two_rows = if step == 0 { vzip1q_s64(first, second) } else { vzip2q_s64(first, second) };
                for b in 0..4 {
                    // SAFETY: the instruction reads and writes only these registers.
                    unsafe {
                        asm!(
                            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                            inout(vreg) sums[a][b],
                            in(vreg) two_rows,
                            in(vreg) centers[b],
                            options(pure, nomem, nostack, preserves_flags)
                        );
                    }
                }
            }
        }
    }
    for row in 0..R {
        for b in 0..4 {
            let block: [[i32; 2]; 2] = cast(sums[row / 2][b]);
            products[row][8 * half + 2 * b..][..2].copy_from_slice(&block[row % 2]);
        }
    }
}

#[target_feature(enable = "dotprod,i8mm")]
fn i8mm_panels(job: PanelJob) {
    match job.rows.len() {
        ..=4 => dotprod_panels(job),
        _ => panel_products::<_, 8, 4, 1>(I8mm, job),
    }
}
