//! Scores single pairs of a row and a centre, for rows whose bounds leave only a few centres.
//!
//! In a panel a centre's words lie far apart, so this keeps a second copy with each centre in one piece. A
//! pair's score has the same error as a panel's, so [`PanelBlock`] says what it proves.

use super::block::PanelBlock;
use super::centers::Panels;
use crate::base::{Buffer, Result, zeros};
use crate::kernel::pairs::{CenterMeta, PairJob};
use crate::search::context::SearchContext;

/// A codec's scores for some pairs, given the metadata of the centre in each slot.
pub(in crate::search) type PairKernel = fn(&PanelBlock, PairJob<f32>, &[CenterMeta], &mut [f32]);

pub(crate) struct PairCenters {
    kernel: PairKernel,
    /// The cache lines of a centre, which is padded with zeros.
    n_lines: usize,
    lines: Buffer<[f32; 16]>,
    metas: Vec<CenterMeta>,
}

impl PairCenters {
    /// `None` if the codec has no kernel for pairs.
    pub fn new(context: &SearchContext, panels: &Panels) -> Result<Option<Self>> {
        let SearchContext { encoded_rows, exec, .. } = *context;
        let Some(kernel) = panels.codec.pair_kernel() else { return Ok(None) };
        let n_lines = encoded_rows.stride.div_ceil(16);
        let mut lines = Buffer::<[f32; 16]>::zeroed(panels.n_centers() * n_lines)?;
        let mut metas = zeros(panels.n_centers())?;
        let inputs = panels.lines.chunks(panels.depth).zip(&panels.metas);
        let tasks = inputs.zip(lines.chunks_mut(16 * n_lines).zip(metas.chunks_mut(16)));
        exec.par_for_each(4 * 16 * panels.lines.len(), tasks, |((panel, panel_meta), (lines, metas))| {
            let centers = lines.chunks_exact_mut(n_lines).zip(metas).enumerate();
            exec.for_each(4 * panel.len(), centers, |(lane, (lines, meta))| {
                let words = &mut lines.as_flattened_mut()[..encoded_rows.stride];
                words.iter_mut().zip(panel).for_each(|(word, line)| *word = line[lane]);
                *meta = CenterMeta {
                    quant_step: panel_meta.quant_step[lane],
                    squared_length: panel_meta.squared_length[lane],
                    offset_product: panels.codec.offset_product(exec.cpu, words),
                    padding: 0,
                };
            })
        })?;
        Ok(Some(Self { kernel, n_lines, lines, metas }))
    }

    /// Writes the score of each of `rows` for the centre at the same position in `slots`.
    pub fn score(&self, block: &PanelBlock, rows: &[u32], slots: &[u32], scores: &mut [f32]) {
        let job = PairJob {
            row_words: block.rows.words,
            row_stride: block.rows.stride,
            center_words: &self.lines,
            center_lines: self.n_lines,
            rows,
            centers: slots,
        };
        (self.kernel)(block, job, &self.metas, scores);
    }
}
