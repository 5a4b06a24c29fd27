//! Packs the centres into panels, and keeps the error and the length of each.

use super::grouping::Grouping;
use crate::base::{Buffer, Result, collect, ensure_len, filled, zeros};
use crate::data::Centers;
use crate::exec::Executor;
use crate::kernel::panel::{PADDING, PanelMeta, index_bits};
use crate::kernel::vectorized;
use crate::search::codec::PanelCodec;
use crate::search::error_bounds::expansion_error;
use crate::search::scaling::Scaling;

/// A lane without a centre has a lower bound of at least this, so it is never a candidate.
pub(crate) const NO_CENTER: f32 = 1e30;
/// The squared length of a lane without a centre, which gives it a higher score than any centre.
const PADDING_SQUARED_LENGTH: f32 = 1e37;

pub(crate) struct Panels {
    pub(super) codec: &'static dyn PanelCodec,
    pub grouping: Grouping,
    /// The lines of a panel: one for each word of a centre.
    pub(super) depth: usize,
    pub(super) lines: Buffer<[f32; 16]>,
    pub metas: Vec<PanelMeta>,
    /// For each slot, at least the distance from the encoded centre to the true one.
    pub errors: Vec<[f32; 16]>,
    /// For each slot, at least the centre's length. It is infinite unless the metric is Euclidean or cosine.
    pub lengths: Vec<[f32; 16]>,
    /// The largest error in each group.
    pub group_errors: Vec<f32>,
    /// The low bits of a score that a sink may overwrite with the centre's index in its group.
    pub index_mask: i32,
    /// The relative error that overwriting those bits causes.
    pub(super) index_error: f32,
}

/// What a codec reports of a centre that it has encoded.
pub(in crate::search) struct CenterCode {
    pub quant_step: f32,
    /// The squared length of the encoded centre, rounded once.
    pub squared_length: f32,
    /// At least the distance from the encoded centre to the true one.
    pub error: f32,
}

impl Panels {
    pub(in crate::search) fn new(
        codec: &'static dyn PanelCodec,
        scaling: &Scaling,
        centers: &Centers,
        grouping: Grouping,
        exec: &Executor,
    ) -> Result<Self> {
        let n_panels = centers.len().div_ceil(16);
        let depth = codec.center_stride(exec.cpu, centers.n_features());
        let mut lines = Buffer::zeroed(n_panels * depth)?;
        let mut metas = zeros::<PanelMeta>(n_panels)?;
        let mut errors = filled(n_panels, [-NO_CENTER; 16])?;
        let outputs = lines.chunks_exact_mut(depth).zip(metas.iter_mut().zip(&mut errors));
        let tasks = grouping.members.chunks(16).enumerate().zip(outputs);
        let new_buffers = <(Vec<f32>, Vec<f32>)>::default;
        exec.par_fold(4 * centers.values().len(), tasks, new_buffers, |(scaled, words), task| {
            let ((panel, members), (lines, (metas, errors))) = task;
            (metas.index, metas.squared_length) = ([PADDING; 16], [PADDING_SQUARED_LENGTH; 16]);
            let scaled = ensure_len(scaled, centers.n_features().next_multiple_of(16))?;
            let words = ensure_len(words, members.len() * depth)?;
            exec.for_each(4 * depth, words.chunks_exact_mut(depth).enumerate(), |(lane, words)| {
                let center = centers.get(members[lane] as usize);
                let is_in_range = vectorized!(exec.cpu, |_simd| scaling.apply_to_center(center, scaled));
                let code = codec.pack(exec.cpu, scaling, scaled, words);
                metas.index[lane] = (panel % grouping.span * 16 + lane) as i32;
                (metas.quant_step[lane], metas.squared_length[lane]) = (code.quant_step, code.squared_length);
                errors[lane] = if is_in_range { code.error } else { f32::INFINITY };
            })?;
            transpose(words, lines, exec)
        })?;
        let largest = |errors: &[[f32; 16]]| errors.as_flattened().iter().copied().fold(0.0, f32::max);
        let group_errors = collect(errors.chunks(grouping.span).map(largest))?;
        let length = |squared_length: f32, error: f32| match scaling.metric.is_squared() {
            true => (squared_length.sqrt() + error) * (1.0 + expansion_error(0)),
            false => f32::INFINITY,
        };
        let lengths = collect(metas.iter().zip(&errors).map(|(metas, errors)| {
            std::array::from_fn(|lane| length(metas.squared_length[lane], errors[lane]))
        }))?;
        let (index_mask, index_error) = index_bits(16 * grouping.span.min(n_panels));
        Ok(Self {
            codec,
            grouping,
            depth,
            lines,
            metas,
            errors,
            lengths,
            group_errors,
            index_mask,
            index_error,
        })
    }

    pub fn n_centers(&self) -> usize {
        self.grouping.members.len()
    }

    pub fn n_panels(&self) -> usize {
        self.metas.len()
    }
}

/// Gives each centre in `words` a lane of the `lines`. It goes in chunks that stay in the L1 cache.
fn transpose(words: &[f32], lines: &mut [[f32; 16]], exec: &Executor) -> Result<()> {
    let depth = lines.len();
    exec.for_each(16 * 256, (0..).step_by(256).zip(lines.chunks_mut(256)), |(first, lines)| {
        for (lane, words) in (0..16).zip(words.chunks_exact(depth)) {
            lines.iter_mut().zip(&words[first..]).for_each(|(line, &word)| line[lane] = word);
        }
    })
}
