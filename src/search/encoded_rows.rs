//! The rows in the encoding that a filter reads.
//!
//! As many as the budget allows are cached. The others are encoded again whenever they are needed,
//! to the same bits.

use std::ops::Range;

use super::context::SearchContext;
use super::encoder::{EncodeJob, Encoder, sparse_meta};
use super::encoding::Encoding;
use super::error_bounds::expansion_error;
use super::scaling::Scaling;
use super::tile_encoder::TileEncoder;
use crate::base::alloc::{Buffer, collect, ensure_len};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::data::extremes::Reader;
use crate::data::rows::{RowSet, Rows};
use crate::data::stats::Stats;
use crate::exec::executor::{Executor, blocks};
use crate::kernel::panel::RowMeta;
use crate::kernel::tile::{Line, TILE};
use bytemuck::{cast_slice, cast_slice_mut};

pub(crate) struct EncodedRows {
    pub encoding: Encoding,
    /// The relative error of the root of a score.
    pub relative: f32,
    /// The words of a row, and so the lines of a tile.
    pub stride: usize,
    n_cached: usize,
    words: Buffer<f32>,
    metas: Buffer<RowMeta>,
}

/// A block of rows, numbered from the block's start.
#[derive(Clone, Copy)]
pub(crate) struct EncodedBlock<'a> {
    /// The block's first row.
    pub first: usize,
    pub stride: usize,
    pub words: &'a [f32],
    pub metas: &'a [RowMeta],
    entries: &'a [Entry],
    spans: &'a [[usize; 2]],
}

impl<'a> EncodedBlock<'a> {
    #[inline(always)]
    pub fn row(&self, row: u32) -> &'a [f32] {
        &self.words[row as usize * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn entries(&self, row: u32) -> &'a [Entry] {
        let [start, end] = self.spans[row as usize];
        &self.entries[start..end]
    }
}

#[derive(Default)]
pub(crate) struct EncodeScratch {
    encoder: Encoder,
    pub(super) tile_encoder: TileEncoder,
    pub(super) tiles: Vec<Line>,
    words: Vec<f32>,
    metas: Vec<RowMeta>,
    entries: Vec<Entry>,
    spans: Vec<[usize; 2]>,
}

impl EncodedRows {
    /// Encodes and caches as many rows as fit in `budget` bytes.
    pub fn new(
        encoding: Encoding,
        rows: &Rows,
        scaling: &Scaling,
        budget: usize,
        exec: &Executor,
    ) -> Result<Self> {
        let mut encoded = Self::allocate(None, encoding, rows, scaling, budget)?;
        encoded.fill(rows, scaling, exec, |(), _| Ok(()))?;
        Ok(encoded)
    }

    /// Caches no row, and so serves any rows of this width. `relative` holds for dense ones only.
    pub fn uncached(encoding: Encoding, n_features: usize, scaling: &Scaling) -> Result<Self> {
        let (relative, stride) = (scaling.error_bound.relative, encoding.stride(n_features));
        Ok(Self {
            encoding,
            relative,
            stride,
            n_cached: 0,
            words: Buffer::zeroed(0)?,
            metas: Buffer::zeroed(0)?,
        })
    }

    /// Takes the memory of `old` if that is of the same kind: new pages cost as much as encoding does.
    fn allocate(
        old: Option<Self>,
        encoding: Encoding,
        rows: &Rows,
        scaling: &Scaling,
        budget: usize,
    ) -> Result<Self> {
        let relative = match encoding {
            // A sparse row's product adds only its non-zeros. At any width that has a filter,
            // this is below 1/4.
            Encoding::Sparse => 2.0 * expansion_error(rows.longest_row()),
            _ => scaling.error_bound.relative,
        };
        let stride = encoding.stride(rows.n_features());
        let n_cached = encoding.rows_within(rows, budget);
        let words = match old.filter(|old| (old.encoding, old.n_cached) == (encoding, n_cached)) {
            Some(old) => old.words,
            None => Buffer::zeroed(encoding.words(n_cached, rows.n_features()))?,
        };
        let metas = Buffer::zeroed(n_cached * encoding.metas_per_row())?;
        Ok(Self { encoding, relative, stride, n_cached, words, metas })
    }

    /// Encodes the cached rows. `then` sees each few of them while they are still in the processor's cache.
    fn fill<State: Default + Send>(
        &mut self,
        rows: &Rows,
        scaling: &Scaling,
        exec: &Executor,
        then: impl Fn(&mut State, Range<usize>) -> Result<()> + Sync,
    ) -> Result<Vec<State>> {
        let Self { encoding, stride, n_cached, .. } = *self;
        if n_cached == 0 {
            return Ok(Vec::new());
        }
        // A task of about a huge page keeps two threads from waiting on the same page fault.
        let size = ((1 << 19) / stride).min(n_cached.div_ceil(8)).max(1).next_multiple_of(TILE);
        let few = ((1 << 15) / rows.n_features()).max(1).next_multiple_of(TILE);
        let metas = self.metas.chunks_mut(size).chain(std::iter::repeat_with(Default::default));
        let tasks = blocks(0..n_cached, size).zip(self.words.chunks_mut(size * stride).zip(metas));
        let threads = exec.par_fold(
            rows.size(),
            tasks,
            <(EncodeScratch, State)>::default,
            |(scratch, state), task| {
                let (block, (words, metas)) = task;
                let job = EncodeJob { encoding, exec, rows, scaling, first: block.start };
                if !encoding.is_tiled() {
                    scratch.encoder.encode(&job, RowSet::Range(0..block.len()), words, metas)?;
                    return then(state, block);
                }
                for (part, words) in blocks(block.clone(), few).zip(words.chunks_mut(few * stride)) {
                    exec.checkpoint()?;
                    scratch.tile_encoder.encode(
                        &job,
                        RowSet::Range(part.start..block.end),
                        cast_slice_mut(words),
                    )?;
                    then(state, part)?;
                }
                Ok(())
            },
        )?;
        collect(threads.into_iter().map(|(_, state)| state))
    }

    /// The tiles of some consecutive rows that start at a multiple of [`TILE`], if they are cached.
    #[inline(always)]
    pub fn cached_tiles(&self, row_set: &RowSet) -> Option<&[Line]> {
        let RowSet::Range(rows) = row_set else { return None };
        cast_slice(&self.words).get(rows.start / TILE * self.stride..rows.end.div_ceil(TILE) * self.stride)
    }

    /// Writes the rising rows of `row_set` to consecutive tiles, whose spare lanes repeat the last row.
    #[inline(never)]
    pub(super) fn gather_tiles(
        &self,
        context: &SearchContext,
        row_set: RowSet,
        tiles: &mut [Line],
        encoder: &mut TileEncoder,
    ) -> Result<()> {
        let SearchContext { rows, scaling, exec, .. } = context;
        let last = row_set.len() - 1;
        if row_set.get(last) >= self.n_cached {
            let job = EncodeJob { encoding: self.encoding, exec, rows, scaling, first: 0 };
            return encoder.encode(&job, row_set, tiles);
        }
        let cached: &[Line] = cast_slice(&self.words);
        for (first, tile) in (0..).step_by(TILE).zip(tiles.chunks_exact_mut(self.stride)) {
            for lane in 0..TILE {
                let row = row_set.get(last.min(first + lane));
                for (line, source) in tile.iter_mut().zip(&cached[row / TILE * self.stride..]) {
                    line.0[lane] = source.0[row % TILE];
                }
            }
        }
        Ok(())
    }

    pub(super) fn block<'a>(
        &'a self,
        context: &SearchContext,
        block: Range<usize>,
        needed: &[u32],
        scratch: &'a mut EncodeScratch,
    ) -> Result<EncodedBlock<'a>> {
        let stride = self.stride;
        let SearchContext { rows, scaling, exec, .. } = context;
        if block.end <= self.n_cached {
            let metas = self.metas.get(block.clone()).unwrap_or_default();
            return Ok(EncodedBlock {
                first: block.start,
                stride,
                words: &self.words[block.start * stride..],
                metas,
                entries: &[],
                spans: &[],
            });
        }
        let EncodeScratch { encoder, words, metas, entries, spans, .. } = scratch;
        let words = ensure_len(words, self.encoding.words(block.len(), rows.n_features()))?;
        let metas = ensure_len(metas, block.len())?;
        if self.encoding == Encoding::Sparse {
            let spans = ensure_len(spans, block.len())?;
            entries.clear();
            for row in needed.iter().map(|&row| row as usize) {
                let start = entries.len();
                rows.push_entries(block.start + row, entries)?;
                spans[row] = [start, entries.len()];
                metas[row] = sparse_meta(scaling, &entries[start..]);
            }
        } else {
            let row_set = if needed.len() == block.len() {
                RowSet::Range(0..block.len())
            } else {
                RowSet::List(needed)
            };
            let job = EncodeJob { encoding: self.encoding, exec, rows, scaling, first: block.start };
            encoder.encode(&job, row_set, words, metas)?;
        }
        Ok(EncodedBlock { first: block.start, stride, words, metas, entries, spans })
    }
}

/// Keeps one [`EncodedRows`] at a time, so that the budget holds. Seeding and all runs share
/// it where they can.
///
/// It belongs to one matrix under one [`Scaling`], and tells that matrix's views apart by their ids.
#[derive(Default)]
pub(crate) struct EncodedRowsCache {
    cached: Option<(u64, EncodedRows)>,
    /// How often rows were encoded anew.
    pub misses: usize,
}

impl EncodedRowsCache {
    /// Encodes all rows, which need not have been checked, and in the same read takes their statistics.
    pub fn with_stats(
        encoding: Encoding,
        rows: &Rows,
        scaling: &Scaling,
        exec: &Executor,
    ) -> Result<(Self, Stats)> {
        let mut encoded = EncodedRows::allocate(None, encoding, rows, scaling, usize::MAX)?;
        let readers =
            encoded.fill(rows, scaling, exec, |reader: &mut Reader, part| reader.read(rows, part, exec))?;
        Ok((
            Self { cached: Some((rows.view_id, encoded)), misses: 1 },
            Stats::from_readers(rows, readers, exec)?,
        ))
    }

    pub fn bytes(&self) -> usize {
        self.cached.as_ref().map_or(0, |(_, rows)| size_of_val(&*rows.words) + size_of_val(&*rows.metas))
    }

    /// What [`EncodedRows::new`] would give.
    pub fn get(
        &mut self,
        encoding: Encoding,
        rows: &Rows,
        scaling: &Scaling,
        budget: usize,
        exec: &Executor,
    ) -> Result<&EncodedRows> {
        let wanted = (rows.view_id, encoding, encoding.rows_within(rows, budget));
        let entry = match self.cached.take() {
            Some((view_id, kept)) if (view_id, kept.encoding, kept.n_cached) == wanted => (view_id, kept),
            other => {
                self.misses += 1;
                let old = other.map(|(_, old)| old);
                let mut encoded = EncodedRows::allocate(old, encoding, rows, scaling, budget)?;
                encoded.fill(rows, scaling, exec, |(), _| Ok(()))?;
                (rows.view_id, encoded)
            }
        };
        Ok(&self.cached.insert(entry).1)
    }
}
