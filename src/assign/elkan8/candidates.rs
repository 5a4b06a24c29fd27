//! Lists the centres that the bytes of some rows do not rule out, in fours that each belong to one row.
//!
//! Rows have unpredictable numbers of candidates, so a loop over one row's would mispredict its exit. Instead
//! the candidates are first noted as bits, and then each round takes one bit from every word.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{prelude::*, u8x32};

use crate::base::{Result, ensure_len};
use crate::kernel::precondition;

/// The candidates among 64 centres.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BitWord {
    bits: u64,
    first_slot: u32,
    /// The position in the list for the candidate of the lowest bit.
    position: u32,
}

#[derive(Default)]
pub(super) struct CandidateList {
    words: Vec<BitWord>,
    /// A row's last four is padded with the row's own centre.
    slots: Vec<u32>,
    /// The row of each four, four times over.
    rows: Vec<[u32; 4]>,
}

/// A [`CandidateList`] being built, as plain values that a loop can keep in registers.
pub(super) struct ListBuilder<'a> {
    words: &'a mut [BitWord],
    slots: &'a mut [u32],
    rows: &'a mut [[u32; 4]],
    n_words: usize,
    pub len: usize,
}

impl CandidateList {
    /// Makes room for `capacity` candidates, and for those of one more row, which has at most `n_slots`.
    #[inline(always)]
    pub fn begin(&mut self, capacity: usize, n_slots: usize) -> Result<ListBuilder<'_>> {
        let len = capacity + n_slots + 64;
        let slots = ensure_len(&mut self.slots, len)?;
        let rows = ensure_len(&mut self.rows, len / 4)?;
        Ok(ListBuilder {
            words: ensure_len(&mut self.words, capacity + n_slots / 64 + 2)?,
            slots,
            rows,
            n_words: 0,
            len: 0,
        })
    }

    /// The rows and the slots of the first `count` fours.
    #[inline(always)]
    pub fn fours(&self, count: usize) -> (&[[u32; 4]], &[[u32; 4]]) {
        (&self.rows[..count], &self.slots.as_chunks().0[..count])
    }
}

impl ListBuilder<'_> {
    /// Adds a row's candidates, unless they are more than `max_count`. Returns whether it did.
    ///
    /// ```text
    /// slots += [j for each centre j if bounds[j] <= limit], filled up to a whole four with `own`
    /// rows += [row] for each of those
    /// ```
    ///
    /// The slots are written by [`finish`](Self::finish).
    #[inline(always)]
    pub fn add<S: Simd>(
        &mut self,
        simd: S,
        row: u32,
        own: u32,
        bounds: &[u8],
        limit: u8,
        max_count: usize,
    ) -> bool {
        precondition!(bounds.len().is_multiple_of(32));
        let mut end = self.len;
        let mut n_words = self.n_words;
        let (pairs, rest) = bounds.as_chunks::<32>().0.as_chunks::<2>();
        let mut push = |index: usize, bits: u64| {
            self.words[n_words] = BitWord { bits, first_slot: 64 * index as u32, position: end as u32 };
            n_words += usize::from(bits != 0);
            end += bits.count_ones() as usize;
        };
        for (index, [low, high]) in pairs.iter().enumerate() {
            push(index, within(simd, low, limit) | within(simd, high, limit) << 32);
        }
        if let [last] = rest {
            push(pairs.len(), within(simd, last, limit));
        }
        if end > self.len + max_count {
            return false;
        }
        self.slots[end..][..4].fill(own);
        let mut four = self.len / 4;
        self.len = end.next_multiple_of(4);
        self.n_words = n_words;
        loop {
            self.rows[four..][..8].fill([row; 4]);
            four += 8;
            if four >= self.len / 4 {
                return true;
            }
        }
    }

    /// Writes the slots, one from every word in each round. Returns the number of fours.
    #[inline(always)]
    pub fn finish(self) -> usize {
        let mut words = &mut self.words[..self.n_words];
        while !words.is_empty() {
            let mut kept = 0;
            for index in 0..words.len() {
                let BitWord { bits, first_slot, position } = words[index];
                self.slots[position as usize] = first_slot + bits.trailing_zeros();
                let bits = bits & bits.wrapping_sub(1);
                words[kept] = BitWord { bits, first_slot, position: position + 1 };
                kept += usize::from(bits != 0);
            }
            words = &mut words[..kept];
        }
        self.len / 4
    }
}

#[inline(always)]
fn within<S: Simd>(simd: S, bounds: &[u8; 32], limit: u8) -> u64 {
    u8x32::load_array_ref(simd, bounds).simd_le(limit).to_bitmask()
}
