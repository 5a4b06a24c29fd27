//! The loops that the 8-bit kernels share. A kernel supplies its instruction, and says how many rows and
//! panels have room for their sums in its registers.

use bytemuck::{Pod, Zeroable, cast};

use super::{PanelJob, Quad, Quads};
use crate::kernel::Lookahead;
use crate::kernel::pairs::PairJob;

/// An instruction that multiplies a cache line of a row's bytes with one of centres' codes.
pub(super) trait Dot: Copy {
    /// Sixteen `i32`, in the type that keeps them in registers.
    type Sums: Pod;

    /// `sums[lane] += sum over byte in 0..4 of row[lane][byte] * centers[lane][byte]`
    fn add_products(self, sums: Self::Sums, row: Quads, centers: Quads) -> Self::Sums;

    /// The sum of the lanes of each of four vectors.
    #[inline(always)]
    fn totals(self, sums: [Self::Sums; 4]) -> [i32; 4] {
        sums.map(|sums| cast::<_, [i32; 16]>(sums).into_iter().fold(0, i32::wrapping_add))
    }
}

/// The innermost loop for panels.
pub(super) trait Block: Copy {
    /// The products of `R` rows with each of `P` panels. For each word it prefetches one step `ahead`.
    fn products<const R: usize, const P: usize>(
        self,
        rows: [&[Quad]; R],
        panels: [&[Quads]; P],
        ahead: &mut Lookahead,
    ) -> [[[i32; 16]; R]; P];
}

impl<D: Dot> Block for D {
    #[inline(always)]
    fn products<const R: usize, const P: usize>(
        self,
        mut rows: [&[Quad]; R],
        mut panels: [&[Quads]; P],
        ahead: &mut Lookahead,
    ) -> [[[i32; 16]; R]; P] {
        let len = rows[0].len();
        let mut sums = [[D::Sums::zeroed(); R]; P];
        // Slices of one known length need no bounds checks in the loop.
        for panel in 0..P {
            sums[panel] = [cast(panels[panel][len.next_multiple_of(16)]); R];
            panels[panel] = &panels[panel][..len];
        }
        for row in 0..R {
            rows[row] = &rows[row][..len];
        }
        for word in 0..len {
            ahead.step();
            for row in 0..R {
                let repeated = cast([cast::<_, i32>(rows[row][word]); 16]);
                for panel in 0..P {
                    sums[panel][row] = self.add_products(sums[panel][row], repeated, panels[panel][word]);
                }
            }
        }
        cast(sums)
    }
}

/// Does a job in blocks of `R` rows and `P` panels. The last rows take a block of `FEW`, if they fit in one.
#[inline(always)]
pub(super) fn panel_products<B: Block, const R: usize, const FEW: usize, const P: usize>(
    block: B,
    mut job: PanelJob,
) {
    let ahead = &mut match job.next {
        [] => Lookahead::idle(),
        next => Lookahead::new(next, job.len * job.rows.len().div_ceil(R)),
    };
    while job.panels.len() >= P * job.depth {
        take_panels::<B, R, FEW, P>(block, &mut job, ahead);
    }
    while P > 1 && !job.panels.is_empty() {
        take_panels::<B, R, FEW, 1>(block, &mut job, ahead);
    }
}

/// Does the first `P` panels of a job, and removes them from it.
#[inline(always)]
fn take_panels<B: Block, const R: usize, const FEW: usize, const P: usize>(
    block: B,
    job: &mut PanelJob,
    ahead: &mut Lookahead,
) {
    for first in (0..job.rows.len()).step_by(R) {
        if FEW < R && job.rows.len() - first <= FEW {
            multiply::<B, FEW, P>(block, job, first, ahead);
        } else {
            multiply::<B, R, P>(block, job, first, ahead);
        }
    }
    job.panels = &job.panels[P * job.depth..];
    job.products = &mut std::mem::take(&mut job.products)[P * job.lanes..];
}

/// Multiplies the `R` rows from `first` on with the first `P` panels. If fewer are left, the last is repeated.
#[inline(always)]
fn multiply<B: Block, const R: usize, const P: usize>(
    block: B,
    job: &mut PanelJob,
    first: usize,
    ahead: &mut Lookahead,
) {
    let (mut rows, mut panels) = ([job.words; R], [job.panels; P]);
    for row in 0..R {
        let number = job.rows[(first + row).min(job.rows.len() - 1)] as usize;
        rows[row] = &job.words[number * job.stride..][..job.len];
    }
    for panel in 0..P {
        panels[panel] = &job.panels[panel * job.depth..][..job.depth];
    }
    let found = block.products(rows, panels, ahead);
    for panel in 0..P {
        let products = &mut job.products[panel * job.lanes..][first..job.lanes];
        for row in 0..R {
            if let Some(product) = products.get_mut(row) {
                *product = found[panel][row];
            }
        }
    }
}

/// Takes four pairs at a time, so that four chains of additions overlap.
#[inline(always)]
pub(super) fn pair_products<D: Dot>(dot: D, job: PairJob<Quad>, products: &mut [i32]) {
    job.for_each_four(
        products,
        #[inline(always)]
        |rows, centers| {
            let mut sums = [D::Sums::zeroed(); 4];
            for line in 0..centers[0].len() {
                for pair in 0..4 {
                    sums[pair] = dot.add_products(sums[pair], rows[pair][line], centers[pair][line]);
                }
            }
            dot.totals(sums)
        },
    );
}

/// [`Dot`] in plain Rust, for rows whose bytes are signed or `UNSIGNED`.
#[derive(Clone, Copy)]
pub(super) struct Scalar<const UNSIGNED: bool>;

impl<const UNSIGNED: bool> Dot for Scalar<UNSIGNED> {
    type Sums = [i32; 16];

    #[inline(always)]
    fn add_products(self, mut sums: [i32; 16], row: Quads, centers: Quads) -> [i32; 16] {
        let widen = |byte: i8| if UNSIGNED { i32::from(byte as u8) } else { i32::from(byte) };
        for lane in 0..16 {
            sums[lane] +=
                (0..4).map(|byte| widen(row[lane][byte]) * i32::from(centers[lane][byte])).sum::<i32>();
        }
        sums
    }
}
