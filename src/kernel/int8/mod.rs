//! 8-bit codes: making them, and their exact integer products.
//!
//! Processors differ more in these products than in anything else, so each instruction set has a [`Kernel`]
//! of its own. All give the same integers for the same codes:
//!
//! ```text
//! product(row, center) = sum over j of code(row, j) * code(center, j)
//! ```
//!
//! | File | Job |
//! |---|---|
//! | [`quantize`] | Makes the codes, in a kernel's [`Format`] |
//! | [`loops`] | The loops over rows, panels and pairs, which the kernels share |
//! | `x86`, `amx`, `arm` | The instructions |
//! | [`planes`] | Products that use both planes of a row |
#![allow(clippy::needless_range_loop, reason = "a loop over an array by value is not always unrolled")]

#[cfg(any(test, all(target_arch = "x86_64", target_os = "linux")))]
pub(crate) mod amx;
#[cfg(target_arch = "aarch64")]
pub(super) mod arm;
mod loops;
pub(crate) mod planes;
pub(crate) mod quantize;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

use super::pairs::PairJob;
use super::precondition;

/// One 32-bit word of a point: four consecutive codes.
pub(crate) type Quad = [i8; 4];

/// A cache line of codes. In a panel it holds the same word of sixteen centres.
pub(crate) type Quads = [Quad; 16];

/// Products of up to this many codes fit an `i32`, offset included.
pub(crate) const MAX_INT8_FEATURES: usize = 1 << 16;

/// How a kernel wants its codes.
///
/// A row's bytes are its codes plus `offset`, for instructions of which one operand is unsigned. A centre's
/// words are its codes, padded with zeros to whole cache lines, and then its *corrections*, which take out of
/// a product what the offset adds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Format {
    pub offset: i32,
    max_code: f32,
    /// Whether the products of each [chunk](quantize::CHUNK) are added in 16 bits. A chunk's codes are then
    /// limited in length too, and each chunk has a correction of its own.
    has_chunks: bool,
}

impl Format {
    const SIGNED: Self = Self { offset: 0, max_code: 127.0, has_chunks: false };
    #[cfg(any(test, target_arch = "x86_64"))]
    const UNSIGNED: Self = Self { offset: 128, ..Self::SIGNED };

    /// The words of a centre, given those of a row.
    #[inline(always)]
    pub fn center_words(self, row_words: usize) -> usize {
        row_words.next_multiple_of(16) + if self.has_chunks { row_words.div_ceil(quantize::CHUNK) } else { 1 }
    }

    /// The most that they are in any format.
    pub fn max_center_words(row_words: usize) -> usize {
        Self { has_chunks: true, ..Self::SIGNED }.center_words(row_words)
    }
}

/// The products of some rows with some panels.
///
/// ```text
/// products[p * lanes + r][c] = product(row number rows[r], centre c of panel p)
/// ```
pub(crate) struct PanelJob<'a> {
    /// The rows of a block, which lie `stride` apart and have `len` words each. That is a multiple of four. If
    /// there are sixteen `lanes`, the last row must be followed by at least twelve more words.
    pub words: &'a [Quad],
    pub stride: usize,
    pub len: usize,
    /// From one to `lanes` rows. The products of the other lanes may be overwritten.
    pub rows: &'a [u32],
    pub lanes: usize,
    /// The panels, which have `depth` lines each.
    pub panels: &'a [Quads],
    pub depth: usize,
    pub products: &'a mut [[i32; 16]],
    /// What the next job will read from memory. It is prefetched meanwhile.
    pub next: &'a [Quads],
}

/// The products for one instruction set.
#[derive(Debug)]
pub(super) struct Instructions {
    format: Format,
    is_available: fn() -> bool,
    /// These two may be called if `is_available` holds.
    panels: unsafe fn(PanelJob),
    pairs: unsafe fn(PairJob<Quad>, &mut [i32]),
}

/// Plain Rust, which the compiler vectorises as far as it can.
pub(super) static PORTABLE: Instructions = Instructions {
    format: Format::SIGNED,
    is_available: || true,
    panels: |job| loops::panel_products::<_, 1, 1, 1>(loops::Scalar::<false>, job),
    pairs: |job, products| loops::pair_products(loops::Scalar::<false>, job, products),
};

/// Instructions that the processor is known to have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel(&'static Instructions);

#[allow(unsafe_code)]
impl Kernel {
    pub(super) fn detect(instructions: &'static Instructions) -> Option<Self> {
        (instructions.is_available)().then_some(Self(instructions))
    }

    #[inline(always)]
    pub fn format(self) -> Format {
        self.0.format
    }

    #[inline(always)]
    pub fn panel_products(self, job: PanelJob) {
        precondition!(job.len.is_multiple_of(4) && job.depth == self.format().center_words(job.len));
        precondition!((1..=job.lanes).contains(&job.rows.len()));
        precondition!(job.products.len() * job.depth == job.panels.len() * job.lanes);
        // SAFETY: `detect` has found the instructions.
        unsafe { (self.0.panels)(job) }
    }

    /// The products of single pairs. Centres have no corrections here, so each product includes what the
    /// offset adds.
    ///
    /// ```text
    /// products[i] = sum over j of (code(rows[i], j) + offset) * code(centers[i], j)
    /// ```
    #[inline(always)]
    pub fn pair_products(self, job: PairJob<Quad>, products: &mut [i32]) {
        // SAFETY: `detect` has found the instructions.
        unsafe { (self.0.pairs)(job, products) }
    }

    /// Keeps the processor ready for [`panel_products`](Self::panel_products) until the result is dropped,
    /// which saves each call from preparing it. Only AMX needs preparing.
    #[inline(always)]
    pub fn stay_ready(self) -> Ready {
        Ready {
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            _tiles: std::ptr::eq(self.0, &amx::hardware::AMX).then(amx::hardware::Configured::new).flatten(),
        }
    }
}

/// The result of [`Kernel::stay_ready`].
#[derive(Default)]
pub(crate) struct Ready {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    _tiles: Option<amx::hardware::Configured>,
}
