//! Vector kernels, written once over `fearless_simd`, and the choice of a back end at run time.
//!
//! A generic function that takes a `Simd` token must be `inline(always)`: only code inlined into
//! [`vectorized!`] is compiled for the back end's instructions.
//!
//! Each kernel's doc gives the scalar code that it equals. `tests::kernels` runs every back end against that.

pub(crate) mod accurate;
pub(crate) mod digits;
pub(crate) mod float64;
pub(crate) mod int8;
pub(crate) mod pairs;
pub(crate) mod panel;
pub(crate) mod scan;
pub(crate) mod tile;

use fearless_simd::{Fallback, Level};

use crate::base::error::{Error, Result};

/// A back end. Holding one proves that the processor has its instructions.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cpu {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Portable(Fallback),
}

const NAMES_BEST_FIRST: [&str; 4] = ["avx512", "avx2", "neon", "portable"];

impl Cpu {
    /// The back ends that this processor runs, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        let _level = Level::new();
        [
            #[cfg(target_arch = "x86_64")]
            _level.as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            _level.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            _level.as_neon().map(Self::Neon),
            Some(Self::Portable(Fallback::new())),
        ]
        .into_iter()
        .flatten()
    }

    /// The best back end that is no better than `cap`.
    pub fn best(cap: Option<&str>) -> Result<Self> {
        let allowed = NAMES_BEST_FIRST.iter().skip_while(|&&name| cap.is_some_and(|cap| name != cap));
        Self::available().find(|cpu| allowed.clone().any(|&name| name == cpu.name())).ok_or_else(|| {
            let cap = cap.unwrap_or_default();
            Error::InvalidOption(format!("BRISKMEANS_SIMD must be one of {NAMES_BEST_FIRST:?}, not {cap:?}."))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable(_) => "portable",
        }
    }
}

/// Evaluates `$body`, compiled for the back end `$cpu`, with `$simd` bound to its token.
macro_rules! vectorized {
    ($cpu:expr, |$simd:ident| $body:expr) => {
        match $cpu {
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Cpu::Avx512($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Cpu::Avx2($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            $crate::kernel::Cpu::Neon($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            $crate::kernel::Cpu::Portable($simd) => fearless_simd::Simd::vectorize(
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

/// Starts to load the head of `values` into the cache. The hardware follows on from there.
#[inline(always)]
pub(crate) fn prefetch<T>(_values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for value in _values.iter().step_by(64 / size_of::<T>()).take(16) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        #[allow(unsafe_code)]
        // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
        unsafe {
            _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(value).cast());
        }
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
