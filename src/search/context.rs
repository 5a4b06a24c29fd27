//! What every filter works with, and the size of the blocks that it takes.

use super::encoded_rows::{EncodeScratch, EncodedBlock, EncodedRows};
use super::encoder::EncodeJob;
use super::encoding::Encoding;
use super::scaling::Scaling;
use crate::base::alloc::{ensure_len, zeros};
use crate::base::error::Result;
use crate::data::rows::{RowSet, Rows};
use crate::exec::executor::Executor;
use crate::kernel::tile::{Line, TILE};

#[derive(Clone, Copy)]
pub(crate) struct SearchContext<'a> {
    pub rows: &'a Rows<'a>,
    pub scaling: &'a Scaling,
    pub encoded_rows: &'a EncodedRows,
    pub exec: &'a Executor<'a>,
}

impl<'a> SearchContext<'a> {
    /// An encoded block, in which at least the `needed` rows are valid. They rise, and count from
    /// the block's start.
    #[inline]
    pub fn encoded_block<'s>(
        &'s self,
        block: std::ops::Range<usize>,
        needed: &[u32],
        scratch: &'s mut EncodeScratch,
    ) -> Result<EncodedBlock<'s>> {
        self.encoded_rows.block(self, block, needed, scratch)
    }

    /// The tiles of some consecutive rows, from the start of a tile on.
    #[inline(always)]
    pub fn tiles<'s>(
        &'s self,
        rows: std::ops::Range<usize>,
        scratch: &'s mut EncodeScratch,
    ) -> Result<&'s [Line]> {
        self.tiles_of(RowSet::Range(rows), scratch)
    }

    /// The same, or the tiles of a list of rising rows.
    #[inline(always)]
    pub fn tiles_of<'s>(&'s self, row_set: RowSet, scratch: &'s mut EncodeScratch) -> Result<&'s [Line]> {
        if let Some(tiles) = self.encoded_rows.cached_tiles(&row_set) {
            return Ok(tiles);
        }
        let tiles = ensure_len(&mut scratch.tiles, row_set.len().div_ceil(TILE) * self.encoded_rows.stride)?;
        self.encoded_rows.gather_tiles(self, row_set, tiles, &mut scratch.tile_encoder)?;
        Ok(tiles)
    }

    /// The listed rows as consecutive tiles, whose spare lanes repeat the last. It is quicker to encode scattered
    /// rows again than to gather their lanes.
    pub fn encode_tiles(&self, list: &[u32], scratch: &mut EncodeScratch) -> Result<Vec<Line>> {
        let Self { rows, scaling, encoded_rows, exec } = *self;
        let mut tiles = zeros(list.len().div_ceil(TILE) * encoded_rows.stride)?;
        let job = EncodeJob { encoding: encoded_rows.encoding, exec, rows, scaling, first: 0 };
        scratch.tile_encoder.encode(&job, RowSet::List(list), &mut tiles)?;
        Ok(tiles)
    }

    /// The rows of a task against `n_clusters` centres: a multiple of 32 whose encoded form stays in
    /// the second cache.
    pub fn block_size(&self, n_clusters: usize) -> usize {
        let words = self.encoded_rows.encoding.stride(self.rows.n_features()).max(16);
        let by_cache = ((1 << 15) / words).clamp(256, 2048);
        by_cache.min(self.max_rows(n_clusters)).min(self.rows.len() / 4).max(1).next_multiple_of(32)
    }

    /// The most rows, a multiple of 32, whose encoded form takes about 8 MB and whose search takes a
    /// few milliseconds.
    pub fn max_rows(&self, n_clusters: usize) -> usize {
        let words = match self.encoded_rows.encoding {
            Encoding::Sparse => self.rows.row_size() / 2,
            encoding => encoding.stride(self.rows.n_features()),
        };
        let by_memory = (1 << 21) / words.max(16);
        let by_time = (1 << 28) / (n_clusters * words.max(16));
        by_memory.min(by_time).max(1).next_multiple_of(32)
    }
}
