//! The inner loops, and all `unsafe` code, which includes that of mapped files. Most are written once over `fearless_simd`, and compiled for every
//! *back end*, which is an instruction set such as AVX2. The back end is chosen at run time. The integer
//! products also have versions for particular processors.
//!
//! A generic function that takes a `Simd` token must be `inline(always)`: only code inlined into
//! [`vectorized!`] is compiled for the back end's instructions.
//!
//! Each kernel's doc gives the scalar code that it equals. `tests::kernels` runs every back end against that.

pub(crate) mod accurate;
mod cpu;
pub(crate) mod digits;
pub(crate) mod float64;
pub(crate) mod int16;
pub(crate) mod int8;
#[cfg(feature = "python")]
pub(crate) mod mapping;
pub(crate) mod pages;
pub(crate) mod pairs;
pub(crate) mod panel;
pub(crate) mod products;
pub(crate) mod scan;
pub(crate) mod scattered;
pub(crate) mod tile;

pub(crate) use self::cpu::{Cpu, Vectors};

/// Evaluates `$body`, compiled for the back end `$cpu`, with `$simd` bound to its token.
macro_rules! vectorized {
    ($cpu:expr, |$simd:ident| $body:expr) => {
        match $cpu.vectors {
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Vectors::Avx512($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Vectors::Avx2($simd) | $crate::kernel::Vectors::Skylake($simd, _) => {
                fearless_simd::Simd::vectorize(
                    $simd,
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(target_arch = "aarch64")]
            $crate::kernel::Vectors::Neon($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            $crate::kernel::Vectors::Portable($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub(crate) use vectorized;

/// Asserts what a kernel needs of its arguments, in tests and debug builds.
///
/// It is about shapes and indices, and never about values, which another thread may overwrite.
macro_rules! precondition {
    ($condition:expr) => {
        if cfg!(any(test, debug_assertions)) {
            assert!($condition);
        }
    };
}
pub(crate) use precondition;

/// Prefetches the start of `values`. The hardware's own prefetcher follows on from there.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T]) {
    prefetch_from(values.as_ptr(), values.len());
}

/// The same for `len` values at an address, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_from<T>(first: *const T, len: usize) {
    let bytes = (len * size_of::<T>()).min(1024);
    for offset in (0..bytes).step_by(64) {
        prefetch_line(first.cast::<u8>().wrapping_add(offset));
    }
    prefetch_line(first.cast::<u8>().wrapping_add(bytes).wrapping_sub(1));
}

#[inline(always)]
fn prefetch_line(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}

/// Prefetches the memory that is needed next, a little at each step of a loop, so that loading overlaps
/// computing.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    address: *const u8,
    stride: usize,
}

impl Lookahead {
    /// Covers all of `next` in the given number of `steps`.
    #[inline(always)]
    pub fn new<T>(next: &[T], steps: usize) -> Self {
        Self { address: next.as_ptr().cast(), stride: size_of_val(next).div_ceil(steps.max(1)) }
    }

    /// Starts at `next`, and advances by at least one cache line in every `steps` steps.
    #[inline(always)]
    pub fn by_lines<T>(next: *const T, steps: usize) -> Self {
        Self { address: next.cast(), stride: usize::from(64_u8.div_ceil(steps.clamp(1, 64) as u8)) }
    }

    /// Prefetches nothing new.
    pub fn idle() -> Self {
        Self { address: &0, stride: 0 }
    }

    #[inline(always)]
    pub fn step(&mut self) {
        prefetch_line(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(crate) fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}
