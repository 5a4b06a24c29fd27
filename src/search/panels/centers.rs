//! Packs the centres into panels, and keeps the error and the length of each.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use super::grouping::Grouping;
use super::rescore;
use crate::base::{Buffer, ROUND_UP, Result, collect, ensure_len, filled, zeros};
use crate::data::Centers;
use crate::exec::Executor;
use crate::kernel::panel::{PADDING, PanelMeta, index_bits};
use crate::kernel::vectorized;
use crate::search::codec::PanelCodec;
use crate::search::error_bounds::expansion_error;
use crate::search::projection::ProjectedCenters;
use crate::search::scaling::Scaling;

/// A lane without a centre has a lower bound of at least this, so it is never a candidate.
pub(crate) const NO_CENTER: f32 = 1e30;
/// The squared length of a lane without a centre, which gives it a higher score than any centre.
const PADDING_SQUARED_LENGTH: f32 = 1e37;

pub(crate) struct Panels {
    pub(super) codec: &'static dyn PanelCodec,
    pub grouping: Grouping,
    /// The slot of each centre.
    pub slots: Vec<u32>,
    /// The lines of a panel: one for each word of a centre.
    pub(in crate::search) depth: usize,
    pub(in crate::search) lines: Buffer<[f32; 16]>,
    pub metas: Vec<PanelMeta>,
    /// If the codec has a low plane, the centres for [`rescore`], which take `fine_stride` lines a slot.
    pub(super) fine_lines: Buffer<[f32; 16]>,
    pub(super) fine_stride: usize,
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
    /// The rows that have been labelled with these panels, and what a trial of projections has found since.
    pub(in crate::search) rows_searched: AtomicUsize,
    pub(in crate::search) projected: OnceLock<Option<Box<ProjectedCenters>>>,
}

/// What a codec reports of a centre that it has encoded.
#[derive(Clone, Copy, Default)]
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
        let fine_stride = if codec.has_low_plane() { rescore::center_lines(centers.n_features()) } else { 0 };
        let members = grouping.members.clone();
        Self::pack(codec, scaling, (centers.n_features(), fine_stride), grouping, exec, &|slot, scaled| {
            let center = centers.get(members[slot] as usize);
            if vectorized!(exec.cpu, |_simd| scaling.apply_to_center(center, scaled)) {
                0.0
            } else {
                f32::INFINITY
            }
        })
    }

    /// Panels of other points in the same slots, given their scaled `values` and the `errors` of those.
    pub(in crate::search) fn of_projections(
        &self,
        scaling: &Scaling,
        values: &[f32],
        errors: &[f32],
        exec: &Executor,
    ) -> Result<Self> {
        let width = values.len() / errors.len();
        Self::pack(self.codec, scaling, (width, 0), self.grouping.clone(), exec, &|slot, scaled| {
            scaled.copy_from_slice(&values[slot * width..][..width]);
            errors[slot]
        })
    }

    /// `load` writes the scaled point for a slot, and returns what its error has beyond that of its encoding.
    fn pack(
        codec: &'static dyn PanelCodec,
        scaling: &Scaling,
        (n_features, fine_stride): (usize, usize),
        grouping: Grouping,
        exec: &Executor,
        load: &(dyn Fn(usize, &mut [f32]) -> f32 + Sync),
    ) -> Result<Self> {
        let count = grouping.members.len();
        let n_panels = count.div_ceil(16);
        let depth = codec.center_stride(exec.cpu, n_features);
        let mut lines = Buffer::zeroed(n_panels * depth)?;
        let mut metas = zeros::<PanelMeta>(n_panels)?;
        let mut errors = filled(n_panels, [-NO_CENTER; 16])?;
        let mut fine_lines = Buffer::zeroed(count * fine_stride)?;
        let fine =
            fine_lines.chunks_mut(16 * fine_stride.max(1)).chain(std::iter::repeat_with(Default::default));
        let outputs = lines.chunks_exact_mut(depth).zip(fine).zip(metas.iter_mut().zip(&mut errors));
        let tasks = grouping.members.chunks(16).enumerate().zip(outputs);
        let panel_work = 4 * 16 * n_features;
        // A few wide panels would leave threads idle. So they are packed in turn, each on all threads.
        let work = if n_panels < exec.threads_for(panel_work) { 0 } else { n_panels * panel_work };
        par_with_buffer(exec, work, tasks, |words, ((panel, members), ((lines, fine), (metas, errors)))| {
            let words = ensure_len(words, members.len() * depth)?;
            let mut codes = [CenterCode::default(); 16];
            let fine = fine.chunks_mut(fine_stride.max(1)).chain(std::iter::repeat_with(Default::default));
            let lanes = (16 * panel..).zip(words.chunks_exact_mut(depth).zip(fine).zip(&mut codes));
            par_with_buffer(exec, panel_work, lanes, |scaled, (slot, ((words, fine), code))| {
                let scaled = ensure_len(scaled, n_features.next_multiple_of(16))?;
                let error = load(slot, scaled);
                *code = codec.pack(exec.cpu, scaling, scaled, words);
                code.error += error;
                if fine_stride > 0 {
                    rescore::pack(exec.cpu, scaling, scaled, error, fine);
                }
                Ok(())
            })?;
            (metas.index, metas.squared_length) = ([PADDING; 16], [PADDING_SQUARED_LENGTH; 16]);
            for (lane, code) in codes[..members.len()].iter().enumerate() {
                metas.index[lane] = (panel % grouping.span * 16 + lane) as i32;
                (metas.quant_step[lane], metas.squared_length[lane]) = (code.quant_step, code.squared_length);
                errors[lane] = code.error * ROUND_UP;
            }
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
        let mut slots = zeros(count)?;
        exec.for_each(4, (0..).zip(&*grouping.members), |(slot, &center)| slots[center as usize] = slot)?;
        Ok(Self {
            codec,
            grouping,
            slots,
            depth,
            lines,
            metas,
            fine_lines,
            fine_stride,
            errors,
            lengths,
            group_errors,
            index_mask,
            index_error,
            rows_searched: AtomicUsize::new(0),
            projected: OnceLock::new(),
        })
    }

    pub fn n_centers(&self) -> usize {
        self.grouping.members.len()
    }

    /// The panels that all rows of a block should meet before the next ones, so that they are read from the L2
    /// cache, and their scores from the L1 cache.
    pub(in crate::search) fn cached_span(&self) -> usize {
        ((1 << 11) / self.depth).next_multiple_of(4).clamp(4, 16)
    }

    pub fn n_panels(&self) -> usize {
        self.metas.len()
    }
}

/// Runs the tasks on all threads, each of which has a buffer. Freeing a large buffer takes long, so each thread
/// frees its own.
fn par_with_buffer<Task>(
    exec: &Executor,
    work: usize,
    tasks: impl Iterator<Item = Task> + Send,
    perform: impl Fn(&mut Vec<f32>, Task) -> Result<()> + Sync,
) -> Result<()> {
    exec.par_fold_and_finish(work, tasks, Vec::new, perform, drop).map(drop)
}

/// Gives each centre in `words` a lane of the `lines`. It goes in chunks that stay in the L1 cache.
fn transpose(words: &[f32], lines: &mut [[f32; 16]], exec: &Executor) -> Result<()> {
    let depth = lines.len();
    exec.par_for_each(4 * words.len(), (0..).step_by(256).zip(lines.chunks_mut(256)), |(first, lines)| {
        for (lane, words) in (0..16).zip(words.chunks_exact(depth)) {
            lines.iter_mut().zip(&words[first..]).for_each(|(line, &word)| line[lane] = word);
        }
        Ok(())
    })
}
