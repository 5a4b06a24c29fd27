//! Encoding rows for panels: scale them, quantise them if need be, and note the error of each.

use super::encoding::Encoding;
use super::error_bounds::{expanded_meta, quantization_error};
use super::scaling::Scaling;
use crate::base::alloc::{ensure_len, reserve};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::base::float::Values;
use crate::data::point_buffer::rows_per_buffer;
use crate::data::rows::{RowSet, Rows};
use crate::exec::executor::{Executor, blocks};
use crate::kernel::int8::{self, Products};
use crate::kernel::panel::RowMeta;
use crate::kernel::vectorized;

pub(super) struct EncodeJob<'a> {
    pub encoding: Encoding,
    pub exec: &'a Executor<'a>,
    pub rows: &'a Rows<'a>,
    pub scaling: &'a Scaling,
    pub first: usize,
}

#[derive(Default)]
pub(super) struct Encoder {
    list: Vec<u32>,
    positions: Vec<u32>,
    values: Vec<f64>,
    scaled: Vec<f32>,
}

impl Encoder {
    /// Encodes the rows `job.first + row_set`, each at its own position in `words` and `metas`.
    pub fn encode(
        &mut self,
        job: &EncodeJob,
        row_set: RowSet,
        words: &mut [f32],
        metas: &mut [RowMeta],
    ) -> Result<()> {
        let EncodeJob { exec, rows, first, .. } = *job;
        let mut poller = exec.poller();
        let scaled = ensure_len(
            &mut self.scaled,
            if job.encoding == Encoding::Int8 { 4 * job.encoding.stride(rows.n_features()) } else { 0 },
        )?;
        for part in blocks(0..row_set.len(), rows_per_buffer(rows.n_features())) {
            poller.tick(part.len() * rows.n_features())?;
            self.positions.clear();
            reserve(&mut self.positions, part.len())?;
            let source = match &row_set {
                RowSet::Range(_) => {
                    self.positions.extend(part.start as u32..part.end as u32);
                    RowSet::Range(first + part.start..first + part.end)
                }
                RowSet::List(list) => {
                    self.positions.extend_from_slice(&list[part]);
                    self.list.clear();
                    reserve(&mut self.list, self.positions.len())?;
                    self.list.extend(self.positions.iter().map(|row| row + first as u32));
                    RowSet::List(&self.list)
                }
            };
            match rows.read_floats(exec.cpu, source, &mut self.values)? {
                Values::F64(values) => job.encode(values, &self.positions, scaled, words, metas),
                Values::F32(values) => job.encode(values, &self.positions, scaled, words, metas),
            }
        }
        Ok(())
    }
}

impl EncodeJob<'_> {
    fn encode<T: Copy + Into<f64>>(
        &self,
        values: &[T],
        positions: &[u32],
        scaled: &mut [f32],
        words: &mut [f32],
        metas: &mut [RowMeta],
    ) {
        let &Self { encoding, scaling, .. } = self;
        let n_features = self.rows.n_features();
        let stride = encoding.stride(n_features);
        vectorized!(self.exec.cpu, |simd| {
            for (&row, values) in positions.iter().zip(values.chunks_exact(n_features)) {
                let words = &mut words[row as usize * stride..][..stride];
                metas[row as usize] = if encoding == Encoding::Int8 {
                    scaling.apply(values, scaled);
                    quantize_row(simd, scaling, scaled, words)
                } else {
                    scaling.apply(values, words);
                    RowMeta { error: scaling.error(simd, words), ..RowMeta::default() }
                };
            }
        });
    }
}

#[inline(always)]
fn quantize_row<S: Products>(simd: S, scaling: &Scaling, scaled: &[f32], words: &mut [f32]) -> RowMeta {
    let quantized = int8::quantize_row(simd, scaled, bytemuck::cast_slice_mut(words));
    let error = quantization_error(simd, scaling, scaled, &quantized);
    RowMeta { factor: -2.0 * quantized.quant_step, ..expanded_meta(quantized.squared_length, 0, error) }
}

pub(crate) fn sparse_meta(scaling: &Scaling, entries: &[Entry]) -> RowMeta {
    let scaled = entries.iter().map(|entry| f64::from((entry.value * scaling.scale) as f32));
    let (l1_norm, squares) =
        scaled.fold((0.0, 0.0), |(l1_norm, squares), value| (l1_norm + value.abs(), squares + value * value));
    expanded_meta(squares as f32, entries.len(), scaling.error_bound.error(l1_norm as f32))
}
