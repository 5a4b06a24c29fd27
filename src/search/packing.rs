//! Encoding the centres of one panel.

use bytemuck::cast_slice_mut;
use fearless_simd::Simd;

use super::encoding::Encoding;
use super::error_bounds::quantization_error;
use super::scaling::Scaling;
use crate::base::alloc::ensure_len;
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::exec::executor::Executor;
use crate::kernel::int8::{self, Products};
use crate::kernel::panel::{PADDING, PanelMeta};
use crate::kernel::vectorized;

/// The squared length of a lane without a centre. It scores so high that its index makes the highest key.
const PADDING_SQUARED_LENGTH: f32 = 1e37;

/// Centres, and the form that they are to get.
#[derive(Clone, Copy)]
pub(super) struct Packer<'a> {
    pub encoding: Encoding,
    pub scaling: &'a Scaling,
    pub centers: &'a Centers,
    pub exec: &'a Executor<'a>,
}

/// Where one panel goes.
pub(super) struct Panel<'a> {
    pub lines: &'a mut [[f32; 16]],
    pub metas: &'a mut PanelMeta,
    pub errors: &'a mut [f32; 16],
}

impl Packer<'_> {
    /// Encodes up to sixteen `members`, which get the indices from `first_index` on.
    pub fn pack(
        &self,
        scratch: &mut PackScratch,
        members: &[u32],
        first_index: usize,
        panel: Panel,
    ) -> Result<()> {
        let Self { encoding, scaling, exec, .. } = *self;
        let Panel { lines, metas, errors } = panel;
        let quantized = encoding == Encoding::Int8;
        let depth = lines.len();
        let stride = depth.next_multiple_of(16);
        metas.index = [PADDING; 16];
        metas.squared_length = [PADDING_SQUARED_LENGTH; 16];
        let words = ensure_len(&mut scratch.words, members.len() * stride)?;
        let n_scaled = if quantized { self.centers.stride().next_multiple_of(16) } else { 0 };
        let scaled = ensure_len(&mut scratch.scaled, n_scaled)?;
        exec.for_each(4 * stride, words.chunks_exact_mut(stride).enumerate(), |(lane, words)| {
            let center = self.centers.get(members[lane] as usize);
            let packed = vectorized!(exec.cpu, |simd| {
                if quantized {
                    quantize_center(simd, scaling, center, scaled, &mut words[..depth])
                } else {
                    scale_center(simd, scaling, center, words)
                }
            });
            metas.index[lane] = (first_index + lane) as i32;
            metas.quant_step[lane] = packed.quant_step;
            metas.squared_length[lane] = packed.squared_length;
            errors[lane] = packed.error;
            Ok(())
        })?;
        transpose(words, stride, lines, exec)
    }
}

#[derive(Default)]
pub(super) struct PackScratch {
    scaled: Vec<f32>,
    words: Vec<f32>,
}

struct PackedCenter {
    quant_step: f32,
    squared_length: f32,
    error: f32,
}

#[inline(always)]
fn quantize_center<S: Products>(
    simd: S,
    scaling: &Scaling,
    center: &[f64],
    scaled: &mut [f32],
    words: &mut [f32],
) -> PackedCenter {
    let fits = scaling.apply_to_center(center, scaled);
    let quantized = int8::quantize_center(simd, scaled, cast_slice_mut(words));
    let error = if fits { quantization_error(simd, scaling, scaled, &quantized) } else { f32::INFINITY };
    PackedCenter { quant_step: quantized.quant_step, squared_length: quantized.squared_length, error }
}

#[inline(always)]
fn scale_center<S: Simd>(simd: S, scaling: &Scaling, center: &[f64], words: &mut [f32]) -> PackedCenter {
    let error =
        if scaling.apply_to_center(center, words) { scaling.error(simd, words) } else { f32::INFINITY };
    let mut squares = [0.0; 16];
    for values in words.as_chunks::<16>().0 {
        (0..16).for_each(|lane| squares[lane] += f64::from(values[lane]) * f64::from(values[lane]));
    }
    PackedCenter { quant_step: 0.0, squared_length: squares.iter().sum::<f64>() as f32, error }
}

/// Gives each centre, `stride` apart in `words`, a lane. It goes in chunks that stay in the first cache.
fn transpose(words: &[f32], stride: usize, lines: &mut [[f32; 16]], exec: &Executor) -> Result<()> {
    exec.for_each(16 * 256, (0..).step_by(256).zip(lines.chunks_mut(256)), |(first, lines)| {
        for (lane, words) in (0..16).zip(words.chunks_exact(stride)) {
            lines.iter_mut().zip(&words[first..]).for_each(|(line, &word)| line[lane] = word);
        }
        Ok(())
    })
}
