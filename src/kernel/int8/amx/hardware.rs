//! The AMX instructions, on Linux. Their intrinsics are not stable, so they are written in assembly.
//!
//! The compiler never uses the tile registers, so they keep their values from one `asm!` block to the next.
//! Another library may use them between two calls of the kernel. So each call checks the configuration, and
//! what it found is put back afterwards.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::{TILE_ROWS, TileUnit, panel_products, suits_tiles};
use crate::kernel::int8::x86::{avx512_pairs, avx512_panels, has_avx512_vnni};
use crate::kernel::int8::{Format, Instructions, PanelJob, Quad, Quads};

/// Whatever does not fill a tile is left to VNNI, which has the same format.
pub(in crate::kernel) static AMX: Instructions = Instructions {
    format: Format::UNSIGNED,
    is_available: || has_avx512_vnni() && has_amx(),
    panels,
    pairs: avx512_pairs,
};

#[target_feature(enable = "avx512f,avx512vnni")]
fn panels(job: PanelJob) {
    match suits_tiles(&job).then(Configured::new).flatten() {
        Some(mut unit) => panel_products(&mut unit, job),
        None => avx512_panels(job),
    }
}

/// The result of `find`, which is computed once. Unlike a `OnceLock`, this cannot be locked during a fork.
fn remembered(cell: &AtomicU8, find: impl FnOnce() -> bool) -> bool {
    if cell.load(Relaxed) == 0 {
        cell.store(1 + u8::from(find()), Relaxed);
    }
    cell.load(Relaxed) == 2
}

/// Whether the processor has AMX-TILE and AMX-INT8, and the system saves their registers.
fn has_amx() -> bool {
    static KNOWN: AtomicU8 = AtomicU8::new(0);
    #[allow(unused_unsafe, reason = "CPUID is safe from Rust 1.94 on")]
    let find = || {
        // SAFETY: a processor with AVX-512 has CPUID's leaf 7, and its system has enabled XGETBV.
        has_avx512_vnni() && unsafe { __cpuid_count(7, 0).edx >> 24 & 3 == 3 && _xgetbv(0) >> 17 & 3 == 3 }
    };
    remembered(&KNOWN, find)
}

/// Asks Linux to let this process use the tile registers. From then on it refuses signal stacks that are too
/// small for them, so this waits until there is a product to compute.
fn is_permitted() -> bool {
    const ARCH_PRCTL: i64 = 158;
    const ARCH_REQ_XCOMP_PERM: i64 = 0x1023;
    const XFEATURE_XTILEDATA: i64 = 18;
    static KNOWN: AtomicU8 = AtomicU8::new(0);
    let request = || {
        let result: i64;
        // SAFETY: this system call reads and writes none of the process's memory.
        unsafe {
            asm!(
                "syscall",
                inout("rax") ARCH_PRCTL => result,
                in("rdi") ARCH_REQ_XCOMP_PERM,
                in("rsi") XFEATURE_XTILEDATA,
                out("rcx") _,
                out("r11") _,
                options(nostack)
            );
        }
        result == 0
    };
    remembered(&KNOWN, || has_amx() && request())
}

/// The shapes of the tile registers. With a palette of zero, they are released.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(64))]
struct Configuration {
    palette: [u8; 16],
    bytes_per_row: [u16; 16],
    rows: [u8; 16],
}

impl Configuration {
    const FULL_TILES: Self = Self {
        palette: [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        bytes_per_row: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
        rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
    };

    /// # Safety
    /// AMX must be [permitted](is_permitted).
    unsafe fn current() -> Self {
        let mut current = Self::FULL_TILES;
        // SAFETY: it writes the 64 bytes of `current`.
        unsafe { asm!("sttilecfg [{}]", in(reg) &raw mut current, options(nostack, preserves_flags)) };
        current
    }

    /// # Safety
    /// AMX must be [permitted](is_permitted), and this must be `FULL_TILES` or a result of `current`.
    unsafe fn load(&self) {
        // SAFETY: it reads the 64 bytes of `self`, which the caller knows to be valid.
        unsafe { asm!("ldtilecfg [{}]", in(reg) self, options(nostack, readonly, preserves_flags)) };
    }
}

/// Gives this thread eight full tile registers. Dropping it restores the configuration that it found, which
/// releases the registers if they were not in use.
pub(in crate::kernel) struct Configured {
    found: Configuration,
    this_thread_only: PhantomData<*const ()>,
}

impl Configured {
    pub fn new() -> Option<Self> {
        // SAFETY: AMX is permitted.
        is_permitted().then(|| unsafe {
            let found = Configuration::current();
            if found != Configuration::FULL_TILES {
                Configuration::FULL_TILES.load();
            }
            Self { found, this_thread_only: PhantomData }
        })
    }
}

impl Drop for Configured {
    fn drop(&mut self) {
        if self.found != Configuration::FULL_TILES {
            // SAFETY: `self` exists only if AMX is permitted, and `found` is a result of `current`.
            unsafe { self.found.load() };
        }
    }
}

/// Only `panels` calls these, and it runs no other code between its `Configured::new` and its last call. So
/// all eight registers are configured as full tiles.
impl TileUnit for Configured {
    #[inline(always)]
    fn load<const TILE: u8>(&mut self, words: &[Quad], stride: usize) {
        let words = &words[..(TILE_ROWS - 1) * stride + 16];
        // SAFETY: the register is configured, and its sixteen rows lie within `words`.
        unsafe {
            asm!(
                "tileloadd tmm{}, [{} + {} * 4]",
                const TILE,
                in(reg) words.as_ptr(),
                in(reg) stride,
                options(nostack, readonly, preserves_flags)
            );
        }
    }

    #[inline(always)]
    fn add_products<const SUMS: u8, const ROWS: u8, const CENTERS: u8>(&mut self) {
        // SAFETY: the registers are configured, and the assembler checks that they differ.
        unsafe {
            asm!(
                "tdpbusd tmm{}, tmm{}, tmm{}",
                const SUMS,
                const ROWS,
                const CENTERS,
                options(nostack, nomem, preserves_flags)
            );
        }
    }

    #[inline(always)]
    fn store<const TILE: u8>(&mut self, sums: &mut [Quads; TILE_ROWS]) {
        // SAFETY: the register is configured, and its sixteen rows fill `sums`.
        unsafe {
            asm!(
                "tilestored [{} + {}], tmm{}",
                in(reg) sums.as_mut_ptr(),
                in(reg) size_of::<Quads>(),
                const TILE,
                options(nostack, preserves_flags)
            );
        }
    }
}
