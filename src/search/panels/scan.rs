//! The one loop over panels: it scores a list of rows in batches, and hands each batch to a sink.

use std::ops::Range;

use super::block::PanelBlock;
use crate::base::{Result, ensure_len};
use crate::exec::Poller;
use crate::kernel::panel::{PanelMeta, Scores};
use crate::kernel::{precondition, prefetch};
use crate::search::codec::score_accurately;

/// The rows of a batch, which share each read of a panel.
pub(crate) const BATCH_ROWS: usize = 16;
/// The most multiply-adds for each row and lane in one call of a codec, so that Ctrl-C is heard between
/// calls.
const MAX_WORK_PER_CALL: usize = 1 << 14;

/// One thread's scan.
#[derive(Default)]
pub(crate) struct PanelScan {
    scores: Vec<Scores>,
    /// The pairs of a row and a centre that were scored so far.
    pub distances: u64,
    /// Whether scores must have the accuracy that `transform` promises. Only float32 rows can be scored so.
    pub accurate: bool,
}

impl PanelScan {
    /// Scores `rows` against a range of `panels`, `LANES` rows at a time. `LANES` is [`BATCH_ROWS`], or 1 for
    /// a few rows.
    ///
    /// `sink` gets the rows of each batch and their scores: `scores[p][r]` is for the p-th panel and the r-th
    /// row.
    #[inline(always)]
    pub fn run<const LANES: usize>(
        &mut self,
        block: &PanelBlock,
        rows: &[u32],
        panels: Range<usize>,
        poller: &mut Poller,
        mut sink: impl FnMut(&[u32], &mut [[Scores; LANES]]) -> Result<()>,
    ) -> Result<()> {
        let scores = ensure_len(&mut self.scores, panels.len() * LANES)?;
        self.distances +=
            (rows.len() * (block.panels.n_centers().min(16 * panels.end) - 16 * panels.start)) as u64;
        let _ready = (rows.len() > LANES).then(|| block.panels.codec.stay_ready(block.cpu));
        for (index, batch) in rows.chunks(LANES).enumerate() {
            // Later panels find the rows in the cache.
            if panels.start == 0 && block.rows.stride > 0 {
                rows.iter()
                    .skip((index + 1) * LANES)
                    .take(LANES)
                    .for_each(|&row| prefetch(block.rows.row(row)));
            }
            score(
                ScoreJob { block, lanes: LANES, rows: batch, panels: panels.clone(), scores },
                self.accurate,
                poller,
            )?;
            sink(batch, scores.as_chunks_mut().0)?;
        }
        Ok(())
    }
}

/// Has the codec do a job, in parts if it is long.
#[inline(never)]
fn score(job: ScoreJob, accurate: bool, poller: &mut Poller) -> Result<()> {
    let ScoreJob { block, lanes, rows, mut panels, mut scores } = job;
    while !panels.is_empty() {
        let is_short = panels.len() * block.row_work <= MAX_WORK_PER_CALL;
        let count = if is_short { panels.len() } else { MAX_WORK_PER_CALL.div_ceil(block.row_work) };
        let own;
        (own, scores) = scores.split_at_mut(count * lanes);
        let part = ScoreJob { block, lanes, rows, panels: panels.start..panels.start + count, scores: own };
        if accurate {
            score_accurately(part)
        } else {
            block.panels.codec.score(part)
        }
        poller.tick(count * block.row_work * rows.len())?;
        panels.start += count;
    }
    Ok(())
}

/// The rows and the panels that a codec is asked to score, and the place for the result.
pub(in crate::search) struct ScoreJob<'a> {
    pub block: &'a PanelBlock<'a>,
    /// The most rows that the job can have, for which `scores` has room beside each panel.
    pub lanes: usize,
    pub rows: &'a [u32],
    pub panels: Range<usize>,
    pub scores: &'a mut [Scores],
}

impl ScoreJob<'_> {
    /// Calls `kernel` for each panel and each `N` rows. It gets the rows' numbers, their words, the panel's
    /// lines and metadata, and the scores to write. If fewer than `N` rows are left, the words repeat those
    /// of the last.
    #[inline(always)]
    pub fn for_each<const N: usize>(
        self,
        mut kernel: impl FnMut(&[u32], [&[f32]; N], &[[f32; 16]], &PanelMeta, &mut [Scores; N]),
    ) {
        precondition!(self.lanes.is_multiple_of(N) && (1..=self.lanes).contains(&self.rows.len()));
        let PanelBlock { panels, rows: encoded, .. } = self.block;
        let (mut lines, mut all_scores) = (&panels.lines[self.panels.start * panels.depth..], self.scores);
        for metas in &panels.metas[self.panels] {
            let (centers, scores);
            (centers, lines) = lines.split_at(panels.depth);
            (scores, all_scores) = all_scores.split_at_mut(self.lanes);
            for (rows, scores) in self.rows.chunks(N).zip(scores.as_chunks_mut().0) {
                let mut words = [&[][..]; N];
                for (index, words) in words.iter_mut().enumerate() {
                    *words = encoded.row(rows[index.min(rows.len() - 1)]);
                }
                kernel(rows, words, centers, metas, scores);
            }
        }
    }
}
