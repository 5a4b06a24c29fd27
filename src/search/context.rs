//! The rows' side of a search: it gives their encoded form, from the cache or made on the spot.

use std::ops::Range;

use super::encoded_rows::{EncodeScratch, EncodedRows};
use super::panels::encode::{BlockOutput, EncodedBlock};
use super::scaling::Scaling;
use super::tiles::encode::TileEncoder;
use crate::base::{Result, ensure_len, zeros};
use crate::data::{RowSet, Rows};
use crate::exec::Executor;
use crate::kernel::tile::{Line, TILE};

#[derive(Clone, Copy)]
pub(crate) struct SearchContext<'a> {
    pub rows: &'a Rows<'a>,
    pub scaling: &'a Scaling,
    pub encoded_rows: &'a EncodedRows,
    pub exec: &'a Executor<'a>,
}

impl<'a> SearchContext<'a> {
    /// A block of rows for panels, in which at least the `needed` rows are valid. Those are in ascending
    /// order, and count from the block's start.
    pub(super) fn encoded_block(
        &self,
        block: Range<usize>,
        needed: &[u32],
        scratch: &'a mut EncodeScratch,
    ) -> Result<EncodedBlock<'a>> {
        let (encoded, first) = (self.encoded_rows, block.start);
        let (stride, encoder) = (encoded.stride, &mut scratch.panel_encoder);
        let (words, low_words, metas) = if block.end <= encoded.n_cached {
            let low_words = encoded.low_words.get(first * stride..).unwrap_or_default();
            (&encoded.words[first * stride..], low_words, &encoded.metas[block])
        } else {
            let words = ensure_len(&mut scratch.words, encoded.words_for(block.len()))?;
            let low_words = ensure_len(&mut scratch.low_words, encoded.low_words_for(block.len()))?;
            let metas = ensure_len(&mut scratch.metas, block.len())?;
            let needed = if needed.len() == block.len() {
                RowSet::Range(0..block.len())
            } else {
                RowSet::List(needed)
            };
            encoder.encode(self, first, needed, BlockOutput { words, low_words, metas })?;
            (&*words, &*low_words, &*metas)
        };
        Ok(EncodedBlock { first, stride, words, low_words, metas, non_zeros: &encoder.non_zeros })
    }

    /// The tiles of some rows. A range must start at a multiple of [`TILE`], and a list must be in ascending
    /// order.
    #[inline(always)]
    pub fn tiles<'s>(&'s self, row_set: RowSet, scratch: &'s mut EncodeScratch) -> Result<&'s [Line]> {
        if let Some(tiles) = self.encoded_rows.cached_tiles(&row_set) {
            return Ok(tiles);
        }
        let tiles = ensure_len(&mut scratch.tiles, row_set.len().div_ceil(TILE) * self.encoded_rows.stride)?;
        self.gather_tiles(row_set, tiles, &mut scratch.tile_encoder)?;
        Ok(tiles)
    }

    /// Writes rows in ascending order to consecutive tiles, whose spare lanes repeat the last row.
    #[inline(never)]
    pub(super) fn gather_tiles(
        &self,
        row_set: RowSet,
        tiles: &mut [Line],
        encoder: &mut TileEncoder,
    ) -> Result<()> {
        let EncodedRows { stride, n_cached, ref words, .. } = *self.encoded_rows;
        let last = row_set.len() - 1;
        if row_set.get(last) >= n_cached {
            return encoder.encode(self, row_set, tiles);
        }
        let cached: &[Line] = bytemuck::cast_slice(words);
        for (first, tile) in (0..).step_by(TILE).zip(tiles.chunks_exact_mut(stride)) {
            for lane in 0..TILE {
                let row = row_set.get(last.min(first + lane));
                for (line, source) in tile.iter_mut().zip(&cached[row / TILE * stride..]) {
                    line.0[lane] = source.0[row % TILE];
                }
            }
        }
        Ok(())
    }

    /// New tiles of the listed rows, which are in ascending order.
    pub fn copy_tiles(&self, list: &[u32], scratch: &mut EncodeScratch) -> Result<Vec<Line>> {
        let mut tiles = zeros(list.len().div_ceil(TILE) * self.encoded_rows.stride)?;
        self.gather_tiles(RowSet::List(list), &mut tiles, &mut scratch.tile_encoder)?;
        Ok(tiles)
    }

    /// The rows of one task, in a search of `n_clusters` centres. Their encoded form stays in the L2 cache.
    /// They are whole tiles, except that two threads may share a single batch for panels.
    pub fn block_size(&self, n_clusters: usize) -> usize {
        let is_one_batch = self.rows.len() <= TILE && self.encoded_rows.encoding.has_panels();
        let min_rows = if is_one_batch { TILE / 2 } else { TILE };
        // Finding the number of threads would take as long as the search of a few rows.
        if self.rows.len() <= min_rows {
            return min_rows;
        }
        let by_cache = ((1 << 15) / self.encoded_rows.stride.max(16)).clamp(256, 2048);
        let max_rows = by_cache.min(self.max_rows(n_clusters));
        self.exec.task_size(self.rows.len(), self.work(n_clusters), max_rows).next_multiple_of(min_rows)
    }

    /// The work of a search of all rows, as the executor counts it.
    pub fn work(&self, n_clusters: usize) -> usize {
        self.rows.read_work().saturating_mul(n_clusters.div_ceil(8))
    }

    /// The most rows that a task may have. It is a multiple of 32, whose encoded form takes at most about 8
    /// MB. Its search takes at most a few milliseconds, unless that would leave a scan of panels too few
    /// rows.
    pub fn max_rows(&self, n_clusters: usize) -> usize {
        let reads_non_zeros = self.encoded_rows.stride == 0 && self.encoded_rows.encoding.has_panels();
        let words = if reads_non_zeros { self.rows.row_work() / 2 } else { self.encoded_rows.stride }.max(16);
        let by_memory = (1 << 21) / (words + self.encoded_rows.low_words_for(1));
        // A scan of panels has checkpoints of its own, and all rows of a task share each read of the centres.
        let min_rows = if self.encoded_rows.encoding.has_panels() { 256 } else { 1 };
        let by_time = ((1 << 28) / (n_clusters * words)).max(min_rows);
        by_memory.min(by_time).max(1).next_multiple_of(32)
    }
}
