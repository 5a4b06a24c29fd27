//! Table lookups and lists of rows without branches, for the loops that test the bounds of sixteen rows at a
//! time.

use fearless_simd::{f32x16, prelude::*, u32x8};

use super::precondition;
use crate::base::{Result, ensure_len};

/// The length to which a table of `count` values is padded for [`lookup`].
pub(crate) fn table_len(count: usize) -> usize {
    count.next_multiple_of(16)
}

/// `found[lane] = table[indices[lane]]`. A table of up to 32 values is held in registers.
#[inline(always)]
pub(crate) fn lookup<S: Simd>(simd: S, table: &[f32], indices: &[u32; 16]) -> f32x16<S> {
    precondition!(table.len() == table_len(table.len()));
    precondition!(indices.iter().all(|&index| (index as usize) < table.len()));
    #[cfg(target_arch = "x86_64")]
    if let ([low] | [low, _], [.., high]) = (table.as_chunks().0, table.as_chunks().0) {
        if let Some(avx512) = simd.level().as_avx512() {
            return f32x16::load_array(simd, x86::permute_32(avx512, low, high, indices));
        }
        if let Some(avx2) = simd.level().as_avx2() {
            let found = f32x16::load_array(simd, x86::permute_16(avx2, low, indices));
            if table.len() == 16 {
                return found;
            }
            let in_low = fearless_simd::u32x16::load_array_ref(simd, indices).simd_lt(16);
            return in_low.select(found, f32x16::load_array(simd, x86::permute_16(avx2, high, indices)));
        }
    }
    let mut found = [0.0; 16];
    for (found, &index) in found.iter_mut().zip(indices) {
        *found = table[index as usize];
    }
    f32x16::load_array(simd, found)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::kernel;

    kernel!(
        #[inline(always)]
        pub(super) fn permute_32(
            _simd: Avx512,
            low: &[f32; 16],
            high: &[f32; 16],
            indices: &[u32; 16],
        ) -> [f32; 16] {
            cast(_mm512_permutex2var_ps(cast(*low), cast(*indices), cast(*high)))
        }
    );

    kernel!(
        /// Reads the low four bits of each index.
        #[inline(always)]
        pub(super) fn permute_16(_simd: Avx2, table: &[f32; 16], indices: &[u32; 16]) -> [f32; 16] {
            let ([low, high], indices): ([__m256; 2], [__m256i; 2]) = (cast(*table), cast(*indices));
            let mut found = [low; 2];
            for (found, indices) in found.iter_mut().zip(indices) {
                let in_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(indices));
                *found = _mm256_blendv_ps(
                    _mm256_permutevar8x32_ps(low, indices),
                    _mm256_permutevar8x32_ps(high, indices),
                    in_high,
                );
            }
            cast(found)
        }
    );
}

/// The positions of the set bits of each byte, lowest first.
static POSITIONS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut cell = 0;
    while cell < 256 * 8 {
        let byte = cell / 8;
        let bit = cell % 8;
        if byte >> bit & 1 == 1 {
            table[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u32;
        }
        cell += 1;
    }
    table
};

/// A list of indices, such as rows or centres, that grows by up to sixteen at a time, without a branch.
#[derive(Default)]
pub(crate) struct IndexList {
    rows: Vec<u32>,
    len: usize,
}

impl IndexList {
    /// Empties the list and makes room for `capacity` rows.
    #[inline]
    pub fn reset(&mut self, capacity: usize) -> Result<()> {
        self.len = 0;
        ensure_len(&mut self.rows, capacity + 32).map(drop)
    }

    /// `for position in 0..16: if bit(bits, position): push(first + position)`
    #[inline(always)]
    pub fn push_bits<S: Simd>(&mut self, simd: S, first: usize, bits: u16) {
        precondition!(self.len + 16 <= self.rows.len());
        let window = &mut self.rows[self.len..][..16];
        let [low, high] = bits.to_le_bytes();
        for (byte, first, start) in [(low, first as u32, 0), (high, first as u32 + 8, low.count_ones())] {
            let rows = u32x8::load_array_ref(simd, &POSITIONS[usize::from(byte)]) + first;
            rows.store_slice(&mut window[start as usize..][..8]);
        }
        self.len += bits.count_ones() as usize;
    }

    #[inline(always)]
    pub fn extend(&mut self, rows: &[u32]) {
        self.rows[self.len..][..rows.len()].copy_from_slice(rows);
        self.len += rows.len();
    }

    #[inline(always)]
    pub fn push_if(&mut self, row: usize, condition: bool) {
        self.rows[self.len] = row as u32;
        self.len += usize::from(condition);
    }

    /// Drops the rows numbered `end` or higher, which the padding of a block's last vector may have added.
    #[inline]
    pub fn cut_at(&mut self, end: usize) {
        while self.len > 0 && self.rows[self.len - 1] as usize >= end {
            self.len -= 1;
        }
    }

    pub fn set(&mut self, rows: std::ops::Range<usize>) -> Result<()> {
        self.reset(rows.len())?;
        self.len = rows.len();
        self.rows.iter_mut().zip(rows.start as u32..rows.end as u32).for_each(|(slot, row)| *slot = row);
        Ok(())
    }

    pub fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            self.rows[kept] = self.rows[index];
            kept += usize::from(keep(self.rows[index] as usize));
        }
        self.len = kept;
    }
}

impl std::ops::Deref for IndexList {
    type Target = [u32];

    #[inline]
    fn deref(&self) -> &[u32] {
        &self.rows[..self.len]
    }
}

impl std::ops::DerefMut for IndexList {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u32] {
        &mut self.rows[..self.len]
    }
}
