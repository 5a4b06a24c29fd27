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
use crate::base::alloc::{Buffer, ensure_len};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::data::rows::{RowSet, Rows};
use crate::exec::executor::{Executor, blocks};
use crate::kernel::panel::RowMeta;

pub(crate) struct EncodedRows {
    pub encoding: Encoding,
    /// The relative error of the root of a score.
    pub relative: f32,
    stride: usize,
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
        let relative = match encoding {
            // A sparse row's product adds only its non-zeros. At any width that has a filter,
            // this is below 1/4.
            Encoding::Sparse => 2.0 * expansion_error(rows.longest_row()),
            _ => scaling.error_bound.relative,
        };
        let stride = encoding.stride(rows.n_features());
        let n_cached = encoding.rows_within(rows, budget);
        let mut words = Buffer::zeroed(encoding.words(n_cached, rows.n_features()))?;
        let mut metas = Buffer::zeroed(n_cached * encoding.metas_per_row())?;
        if n_cached > 0 {
            // A task of about a huge page keeps two threads from waiting on the same page fault.
            let size = ((1 << 19) / stride).min(n_cached.div_ceil(8)).max(1);
            let metas = metas.chunks_mut(size).chain(std::iter::repeat_with(Default::default));
            let tasks = blocks(0..n_cached, size).zip(words.chunks_mut(size * stride).zip(metas));
            exec.par_fold(rows.size(), tasks, Encoder::default, |encoder, (block, (words, metas))| {
                let job = EncodeJob { encoding, exec, rows, scaling, first: block.start };
                encoder.encode(&job, RowSet::Range(0..block.len()), words, metas)
            })?;
        }
        Ok(Self { encoding, relative, stride, n_cached, words, metas })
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
        let EncodeScratch { encoder, words, metas, entries, spans } = scratch;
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
        let found =
            self.cached.take().filter(|(view_id, kept)| (*view_id, kept.encoding, kept.n_cached) == wanted);
        let entry = match found {
            Some(entry) => entry,
            None => {
                self.misses += 1;
                (rows.view_id, EncodedRows::new(encoding, rows, scaling, budget, exec)?)
            }
        };
        Ok(&self.cached.insert(entry).1)
    }
}
