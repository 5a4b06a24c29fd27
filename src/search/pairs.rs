//! The encoded centres, one after another, for scoring single pairs of a row and a centre.
//!
//! A pair's score has the error of a panel's, so [`Panels`] says what it proves.

use bytemuck::cast_slice;
use fearless_simd::f32x4;

use super::encoded_rows::EncodedBlock;
use super::encoding::Encoding;
use super::panels::Panels;
use crate::base::alloc::{Buffer, zeros};
use crate::base::error::Result;
use crate::exec::executor::Executor;
use crate::kernel::int8::{self, Products};
use crate::kernel::pairs::{CenterMeta, Pairing, PointTable};
use crate::kernel::panel::RowMeta;
use crate::kernel::vectorized;

pub(crate) struct PairCenters {
    /// The words of a centre, padded with zeros. As many are read of a row, perhaps into the next one.
    stride: usize,
    words: Buffer<f32>,
    metas: Vec<CenterMeta>,
}

/// [`PairCenters`] with a block of rows, as plain slices that a loop can keep in registers.
#[derive(Clone, Copy)]
pub(crate) struct Pairs<'a> {
    rows: PointTable<'a, RowMeta>,
    centers: PointTable<'a, CenterMeta>,
}

impl PairCenters {
    /// `row_words` is the stride of the encoded rows, which are floats or 8-bit codes.
    pub fn new(panels: &Panels, row_words: usize, exec: &Executor) -> Result<Self> {
        let count = panels.grouping.members.len();
        let stride = row_words.next_multiple_of(8);
        let mut words = Buffer::zeroed(count * stride)?;
        let mut metas = zeros(count)?;
        let slots = words.chunks_exact_mut(stride).zip(&mut metas).enumerate();
        exec.for_each(4 * stride, slots, |(slot, (words, meta))| {
            let panel = slot / 16;
            let lane = slot % 16;
            for (word, line) in words[..row_words].iter_mut().zip(panels.lines(panel)) {
                *word = line[lane];
            }
            let offset_product =
                || vectorized!(panels.cpu, |simd| int8::offset_product(simd, cast_slice(words)));
            *meta = CenterMeta {
                quant_step: panels.metas[panel].quant_step[lane],
                squared_length: panels.metas[panel].squared_length[lane],
                error: panels.errors[panel][lane],
                offset_product: if panels.encoding == Encoding::Int8 { offset_product() } else { 0 },
            };
            Ok(())
        })?;
        Ok(Self { stride, words, metas })
    }

    #[inline(always)]
    pub fn with<'a>(&'a self, encoded: EncodedBlock<'a>) -> Pairs<'a> {
        let rows = PointTable::new(encoded.words, encoded.stride, self.stride, encoded.metas);
        Pairs { rows, centers: PointTable::new(&self.words, self.stride, self.stride, &self.metas) }
    }
}

impl Pairs<'_> {
    /// The scores of four pairs, and the errors of their centres.
    #[inline(always)]
    pub fn score<S: Products, P: Pairing>(
        self,
        simd: S,
        rows: [u32; 4],
        slots: [u32; 4],
    ) -> (f32x4<S>, f32x4<S>) {
        macro_rules! look_up {
            ($table:expr, $indices:expr) => {{
                let [a, b, c, d] = $indices;
                let [a, b, c, d] = [$table.get(a), $table.get(b), $table.get(c), $table.get(d)];
                ([a.0, b.0, c.0, d.0], [a.1, b.1, c.1, d.1])
            }};
        }
        let (rows, row_metas) = look_up!(self.rows, rows);
        let (centers, metas) = look_up!(self.centers, slots);
        let metas = CenterMeta::transpose(simd, metas);
        (P::score(simd, rows, centers, row_metas, &metas), metas.error)
    }
}

/// Evaluates `$body`, compiled for the back end, with the type `$P` bound to the [`Pairing`] of some panels.
macro_rules! with_pairing {
    ($panels:expr, |$simd:ident, $P:ident| $body:expr) => {
        if $panels.encoding == $crate::search::encoding::Encoding::Int8 {
            type $P = $crate::kernel::pairs::Int8Pairs;
            $crate::kernel::vectorized!($panels.cpu, |$simd| $body)
        } else {
            $crate::metric::with_distance!($panels.scaling.metric, |$P| {
                $crate::kernel::vectorized!($panels.cpu, |$simd| $body)
            })
        }
    };
}
pub(crate) use with_pairing;
