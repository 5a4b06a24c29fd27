//! Reads rows for a panel codec to encode, and holds the result.

use crate::base::{Entry, Result, Values, ensure_len, reserve};
use crate::data::{RowSet, Rows, rows_per_buffer};
use crate::exec::{Executor, blocks};
use crate::kernel::panel::RowMeta;
use crate::search::codec::Layout;
use crate::search::context::SearchContext;
use crate::search::scaling::Scaling;

/// The encoded rows of a block, which are numbered from the block's start.
#[derive(Clone, Copy)]
pub(crate) struct EncodedBlock<'a> {
    /// The number of the block's first row among all rows.
    pub first: usize,
    /// The words of each row.
    pub stride: usize,
    pub words: &'a [f32],
    /// Empty unless the codec has a low plane.
    pub low_words: &'a [f32],
    pub metas: &'a [RowMeta],
    pub(in crate::search) non_zeros: &'a NonZeros,
}

/// The rows of a block, for a codec that reads their non-zeros. For any other codec it is empty.
#[derive(Default)]
pub(in crate::search) struct NonZeros {
    entries: Vec<Entry>,
    /// The start and the end of each row's entries.
    spans: Vec<[usize; 2]>,
    /// The most entries that a row has.
    pub longest: usize,
}

impl<'a> EncodedBlock<'a> {
    #[inline(always)]
    pub fn row(&self, row: u32) -> &'a [f32] {
        &self.words[row as usize * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn low_plane(&self, row: u32) -> &'a [f32] {
        &self.low_words[row as usize * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn entries(&self, row: u32) -> &'a [Entry] {
        let [start, end] = self.non_zeros.spans.get(row as usize).copied().unwrap_or_default();
        &self.non_zeros.entries[start..end]
    }
}

/// The place for a block's encoded rows, with the fields of an [`EncodedBlock`].
pub(in crate::search) struct BlockOutput<'a> {
    pub words: &'a mut [f32],
    pub low_words: &'a mut [f32],
    pub metas: &'a mut [RowMeta],
}

/// One thread's buffers. They serve one width.
#[derive(Default)]
pub(in crate::search) struct PanelEncoder {
    list: Vec<u32>,
    values: Vec<f64>,
    scaled: Vec<f32>,
    pub non_zeros: NonZeros,
}

impl PanelEncoder {
    /// Encodes the `needed` rows of the block that starts at row `first`. They count from the block's start,
    /// and each is written at that position in the `output`.
    pub fn encode(
        &mut self,
        context: &SearchContext,
        first: usize,
        needed: RowSet,
        output: BlockOutput,
    ) -> Result<()> {
        let SearchContext { rows, scaling, encoded_rows, exec } = *context;
        let Layout::Panels(codec) = encoded_rows.encoding.layout else {
            unreachable!("these rows meet no panels")
        };
        let stride = encoded_rows.stride;
        let BlockOutput { words, low_words, metas } = output;
        codec.encode(RowJob {
            scaling,
            exec,
            rows,
            first,
            needed,
            stride,
            words,
            low_words,
            metas,
            buffers: self,
        })
    }
}

/// Rows that a codec is asked to encode, and the place for the result.
pub(in crate::search) struct RowJob<'a> {
    pub scaling: &'a Scaling,
    pub exec: &'a Executor<'a>,
    rows: &'a Rows<'a>,
    first: usize,
    needed: RowSet<'a>,
    stride: usize,
    words: &'a mut [f32],
    low_words: &'a mut [f32],
    metas: &'a mut [RowMeta],
    buffers: &'a mut PanelEncoder,
}

impl RowJob<'_> {
    /// Gives `encode` each row, scaled and padded with zeros to a multiple of sixteen, and the words to
    /// write: its own, and those of its low plane if it has one.
    #[inline(always)]
    pub fn encode_each(
        self,
        mut encode: impl FnMut(&[f32], &mut [f32], &mut [f32]) -> RowMeta,
    ) -> Result<()> {
        let Self { scaling, exec, rows, first, needed, stride, words, low_words, metas, buffers } = self;
        let n_features = rows.n_features();
        let mut poller = exec.poller();
        let scaled = ensure_len(&mut buffers.scaled, n_features.next_multiple_of(16))?;
        for part in blocks(0..needed.len(), rows_per_buffer(n_features)).map(|part| needed.part(part)) {
            poller.tick(part.len() * n_features)?;
            let among_all_rows = match &part {
                RowSet::Range(range) => RowSet::Range(first + range.start..first + range.end),
                RowSet::List(list) => {
                    buffers.list.clear();
                    reserve(&mut buffers.list, list.len())?;
                    buffers.list.extend(list.iter().map(|row| row + first as u32));
                    RowSet::List(&buffers.list)
                }
            };
            let values = rows.read_floats(exec.cpu, among_all_rows, &mut buffers.values)?;
            for index in 0..part.len() {
                match values {
                    Values::F64(values) => scaling.apply(&values[index * n_features..][..n_features], scaled),
                    Values::F32(values) => scaling.apply(&values[index * n_features..][..n_features], scaled),
                }
                let row = part.get(index);
                let span = row * stride..(row + 1) * stride;
                metas[row] =
                    encode(scaled, &mut words[span.clone()], low_words.get_mut(span).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Keeps each row's non-zeros for [`EncodedBlock::entries`], and has `describe` make the row's metadata
    /// from them.
    pub fn read_each_non_zeros(self, mut describe: impl FnMut(&[Entry]) -> RowMeta) -> Result<()> {
        let NonZeros { entries, spans, longest } = &mut self.buffers.non_zeros;
        let spans = ensure_len(spans, self.metas.len())?;
        entries.clear();
        *longest = 0;
        for row in (0..self.needed.len()).map(|index| self.needed.get(index)) {
            let start = entries.len();
            self.rows.push_entries(self.first + row, entries)?;
            spans[row] = [start, entries.len()];
            *longest = (entries.len() - start).max(*longest);
            self.metas[row] = describe(&entries[start..]);
        }
        Ok(())
    }
}
