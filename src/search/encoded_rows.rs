//! The cache of encoded rows, which saves each pass from encoding them again.
//!
//! It holds the first rows, as many as the memory budget allows. The others are encoded whenever they are
//! needed, to the same bits.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::codec::Encoding;
use super::context::SearchContext;
use super::panels::encode::{BlockOutput, PanelEncoder};
use super::scaling::Scaling;
use super::tiles::encode::TileEncoder;
use crate::base::{Buffer, Result, collect};
use crate::data::{Reader, RowSet, Rows, Stats};
use crate::exec::{Executor, blocks};
use crate::kernel::panel::RowMeta;
use crate::kernel::tile::{Line, TILE};

/// A kernel that reads whole cache lines may read this many words past a row, and multiplies them by zero.
const OVERREAD: usize = 12;

pub(crate) struct EncodedRows {
    pub encoding: Encoding,
    /// The words of a row, which is also the number of lines in a tile.
    pub stride: usize,
    pub(super) n_cached: usize,
    pub(super) words: Buffer<f32>,
    /// The low planes, if the codec has them. They lie apart from `words`, which most passes read alone.
    pub(super) low_words: Buffer<f32>,
    /// For panels, each cached row's metadata.
    pub(super) metas: Buffer<RowMeta>,
}

/// One thread's buffers for rows that are not cached.
#[derive(Default)]
pub(crate) struct EncodeScratch {
    pub(super) tile_encoder: TileEncoder,
    pub(super) tiles: Vec<Line>,
    pub(super) panel_encoder: PanelEncoder,
    pub(super) words: Vec<f32>,
    pub(super) low_words: Vec<f32>,
    pub(super) metas: Vec<RowMeta>,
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
        let mut encoded = Self::allocate(None, encoding, rows, budget)?;
        encoded.fill(rows, scaling, exec, |(), _| Ok(()))?;
        Ok(encoded)
    }

    /// A cache of no rows, for rows that are read only once.
    pub fn uncached(encoding: Encoding, rows: &Rows) -> Result<Self> {
        let stride = (encoding.stride)(rows.n_features());
        let (words, low_words, metas) = (Buffer::zeroed(0)?, Buffer::zeroed(0)?, Buffer::zeroed(0)?);
        Ok(Self { encoding, stride, n_cached: 0, words, low_words, metas })
    }

    /// Reuses the memory of `old` if that has the same shape, since faulting in new pages costs as much as
    /// encoding.
    fn allocate(old: Option<Self>, encoding: Encoding, rows: &Rows, budget: usize) -> Result<Self> {
        let n_cached = rows_within(encoding, rows, budget);
        if let Some(old) = old.filter(|old| (old.encoding, old.n_cached) == (encoding, n_cached)) {
            return Ok(old);
        }
        let empty = Self::uncached(encoding, rows)?;
        let words = Buffer::zeroed(empty.words_for(n_cached))?;
        let low_words = Buffer::zeroed(empty.low_words_for(n_cached))?;
        let metas = Buffer::zeroed(if encoding.has_panels() { n_cached } else { 0 })?;
        Ok(Self { n_cached, words, low_words, metas, ..empty })
    }

    /// The words of `n_rows` rows, with those that a kernel may read past them.
    pub(super) fn words_for(&self, n_rows: usize) -> usize {
        if self.encoding.is_tiled() {
            n_rows.next_multiple_of(TILE) * self.stride
        } else {
            n_rows * self.stride + OVERREAD
        }
    }

    pub(super) fn low_words_for(&self, n_rows: usize) -> usize {
        if self.encoding.has_low_plane() { n_rows * self.stride } else { 0 }
    }

    /// Encodes the cached rows. `then` is given each part of them while it is still in the processor's cache,
    /// with a state for each thread. Returns those states.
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
        let context = &SearchContext { rows, scaling, encoded_rows: &Self::uncached(encoding, rows)?, exec };
        // A task of about one huge page keeps two threads from waiting on the same page fault.
        let size = exec.task_size(n_cached, rows.read_work(), (1 << 19) / stride).next_multiple_of(TILE);
        let part_size = ((1 << 15) / rows.n_features()).max(1).next_multiple_of(TILE);
        let metas = self.metas.chunks_mut(size).chain(std::iter::repeat_with(Default::default));
        let low_words =
            self.low_words.chunks_mut(size * stride).chain(std::iter::repeat_with(Default::default));
        let tasks =
            blocks(0..n_cached, size).zip(self.words.chunks_mut(size * stride).zip(low_words.zip(metas)));
        let new_state = <(EncodeScratch, State)>::default;
        let threads = exec.par_fold(rows.read_work(), tasks, new_state, |(scratch, state), task| {
            let (block, (words, (low_words, metas))) = task;
            for part in blocks(block.clone(), part_size) {
                exec.checkpoint()?;
                let own = part.start - block.start..part.end - block.start;
                if encoding.has_panels() {
                    let output = BlockOutput { words, low_words, metas };
                    scratch.panel_encoder.encode(context, block.start, RowSet::Range(own), output)?;
                } else {
                    let tiles = cast_slice_mut(
                        &mut words[own.start * stride..own.end.next_multiple_of(TILE) * stride],
                    );
                    // The encoder takes as many rows as fit, and prefetches those that follow.
                    scratch.tile_encoder.encode(context, RowSet::Range(part.start..block.end), tiles)?;
                }
                then(state, part)?;
            }
            Ok(())
        })?;

        collect(threads.into_iter().map(|(_, state)| state))
    }

    /// The tiles of a range of rows that starts at a multiple of [`TILE`], if they are cached.
    #[inline(always)]
    pub fn cached_tiles(&self, row_set: &RowSet) -> Option<&[Line]> {
        let RowSet::Range(rows) = row_set else { return None };
        cast_slice(&self.words).get(rows.start / TILE * self.stride..rows.end.div_ceil(TILE) * self.stride)
    }
}

/// The rows that fit in `budget` bytes: all, or whole tiles.
fn rows_within(encoding: Encoding, rows: &Rows, budget: usize) -> usize {
    let fitting = budget.checked_div(encoding.bytes_per_row(rows.n_features())).unwrap_or(0);
    if fitting >= rows.len() { rows.len() } else { fitting / TILE * TILE }
}

/// Keeps one [`EncodedRows`] at a time, so that the budget holds. Seeding and all runs of a fit share it.
///
/// It belongs to one matrix under one [`Scaling`], and tells that matrix's views apart by their ids.
#[derive(Default)]
pub(crate) struct EncodedRowsCache {
    cached: Option<(u64, EncodedRows)>,
    /// How often rows were encoded anew.
    pub misses: usize,
}

impl EncodedRowsCache {
    /// Encodes all rows, and takes their statistics in the same read. The rows need not have been checked.
    pub fn with_stats(
        encoding: Encoding,
        rows: &Rows,
        scaling: &Scaling,
        exec: &Executor,
    ) -> Result<(Self, Stats)> {
        let mut encoded = EncodedRows::allocate(None, encoding, rows, usize::MAX)?;
        let readers =
            encoded.fill(rows, scaling, exec, |reader: &mut Reader, part| reader.read(rows, part, exec))?;
        let stats = Stats::from_readers(rows, readers, exec)?;
        Ok((Self { cached: Some((rows.view_id, encoded)), misses: 1 }, stats))
    }

    pub fn bytes(&self) -> usize {
        self.cached.as_ref().map_or(0, |(_, rows)| {
            size_of_val(&*rows.words) + size_of_val(&*rows.low_words) + size_of_val(&*rows.metas)
        })
    }

    /// A context whose cache is what [`EncodedRows::new`] would give. It is made only if this is not it
    /// already.
    pub fn context<'a>(
        &'a mut self,
        encoding: Encoding,
        rows: &'a Rows<'a>,
        scaling: &'a Scaling,
        budget: usize,
        exec: &'a Executor<'a>,
    ) -> Result<SearchContext<'a>> {
        let wanted = (rows.view_id, encoding, rows_within(encoding, rows, budget));
        let entry = match self.cached.take() {
            Some((view_id, kept)) if (view_id, kept.encoding, kept.n_cached) == wanted => (view_id, kept),
            other => {
                self.misses += 1;
                let mut encoded = EncodedRows::allocate(other.map(|(_, old)| old), encoding, rows, budget)?;
                encoded.fill(rows, scaling, exec, |(), _| Ok(()))?;
                (rows.view_id, encoded)
            }
        };
        Ok(SearchContext { rows, scaling, encoded_rows: &self.cached.insert(entry).1, exec })
    }
}
