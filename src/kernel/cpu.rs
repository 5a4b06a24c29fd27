//! The *back ends*, each of which is an instruction set such as AVX2, and the choice among them at run time.

use fearless_simd::{Fallback, Level};

use super::int8::{self, Instructions, Kernel};
#[cfg(target_arch = "x86_64")]
use super::int16::skylake::Skylake;
use crate::base::{Error, Result};

/// The names that `BRISKMEANS_SIMD` may have, on any processor.
const NAMES_BEST_FIRST: [&str; 10] =
    ["amx", "avx512", "avx512vnni", "avx512bw", "avxvnni", "avx2", "i8mm", "dotprod", "neon", "portable"];

/// The back ends that the whole test suite has not run on. They are used only if they are named.
const UNTRIED: [&str; 1] = ["amx"];

/// A back end. Holding one proves that the processor has its instructions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu {
    /// Its position in [`NAMES_BEST_FIRST`].
    rank: u8,
    pub vectors: Vectors,
    pub int8: Kernel,
}

/// The instructions for which [`vectorized!`](super::vectorized) compiles all code but the 8-bit products.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Vectors {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Skylake(fearless_simd::Avx2, Skylake),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Portable(Fallback),
}

impl Cpu {
    /// The back end of this rank, if the processor runs it.
    fn detect(rank: usize) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        let skylake = || Some(Vectors::Skylake(Level::new().as_avx2()?, Skylake::detect()?));
        let (vectors, int8): (_, &Instructions) = match NAMES_BEST_FIRST[rank] {
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            "amx" => (Vectors::Avx512(Level::new().as_avx512()?), &int8::amx::hardware::AMX),
            #[cfg(target_arch = "x86_64")]
            "avx512" => (Vectors::Avx512(Level::new().as_avx512()?), &int8::x86::AVX512_VNNI),
            #[cfg(target_arch = "x86_64")]
            "avx512vnni" => (skylake()?, &int8::x86::AVX512_VNNI),
            #[cfg(target_arch = "x86_64")]
            "avx512bw" => (skylake()?, &int8::x86::AVX2),
            #[cfg(target_arch = "x86_64")]
            "avxvnni" => (Vectors::Avx2(Level::new().as_avx2()?), &int8::x86::AVX_VNNI),
            #[cfg(target_arch = "x86_64")]
            "avx2" => (Vectors::Avx2(Level::new().as_avx2()?), &int8::x86::AVX2),
            #[cfg(target_arch = "aarch64")]
            "i8mm" => (Vectors::Neon(Level::new().as_neon()?), &int8::arm::I8MM),
            #[cfg(target_arch = "aarch64")]
            "dotprod" => (Vectors::Neon(Level::new().as_neon()?), &int8::arm::DOTPROD),
            #[cfg(target_arch = "aarch64")]
            "neon" => (Vectors::Neon(Level::new().as_neon()?), &int8::arm::NEON),
            "portable" => (Vectors::Portable(Fallback::new()), &int8::PORTABLE),
            _ => return None,
        };
        Some(Self { rank: rank as u8, vectors, int8: Kernel::detect(int8)? })
    }

    /// The back ends that this processor runs, best first.
    #[cfg_attr(not(feature = "python"), allow(dead_code, reason = "only tests and benchmarks ask"))]
    pub fn available() -> impl Iterator<Item = Self> {
        (0..NAMES_BEST_FIRST.len()).filter_map(Self::detect)
    }

    /// This back end with AMX's blocking over tile operations in plain Rust.
    #[cfg(test)]
    pub fn with_scalar_amx(self) -> Self {
        Self { rank: 0, int8: Kernel::detect(&int8::amx::scalar::SCALAR_AMX).unwrap(), ..self }
    }

    /// The best back end that is no better than `cap`.
    pub fn best(cap: Option<&str>) -> Result<Self> {
        let ranks = (0..NAMES_BEST_FIRST.len())
            .skip_while(|&rank| cap.is_some_and(|cap| NAMES_BEST_FIRST[rank] != cap));
        let is_allowed = |name: &str| cap == Some(name) || !UNTRIED.contains(&name);
        ranks.filter(|&rank| is_allowed(NAMES_BEST_FIRST[rank])).find_map(Self::detect).ok_or_else(|| {
            let cap = cap.unwrap_or_default();
            Error::InvalidOption(format!("BRISKMEANS_SIMD must be one of {NAMES_BEST_FIRST:?}, not {cap:?}."))
        })
    }

    pub fn name(self) -> &'static str {
        NAMES_BEST_FIRST[usize::from(self.rank)]
    }
}
