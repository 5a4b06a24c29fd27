//! A lower bound on a row's distance to every centre, for callers that choose by themselves what to ask the
//! referee.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::nearest::SearchScratch;
use crate::base::{Result, ensure_len};
use crate::exact::Referee;
use crate::kernel::vectorized;
use crate::search::index::Search;
use crate::search::panels::block::PanelBlock;
use crate::search::panels::scan::BATCH_ROWS;

impl Search<'_> {
    /// Reports the bounds of each row in `list`, by slot, with the referee, which has loaded that row.
    /// Without panels, the bounds come from the referee's own costs.
    pub fn lower_bounds(
        &self,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, &mut [f32], &mut Referee) -> Result<()>,
    ) -> Result<()> {
        let (first, count, context) = (block.start, self.centers.len(), &self.context);
        let lower = ensure_len(&mut scratch.lower, count.next_multiple_of(16))?;
        let Some(panels) = self.panels() else {
            return list.iter().map(|&row| row as usize).try_for_each(|row| {
                referee.load(first + row)?;
                let costs = referee.estimate_all()?;
                lower
                    .iter_mut()
                    .zip(costs)
                    .for_each(|(lower, &cost)| *lower = context.scaling.lower_bound(cost));
                report(row, &mut lower[..count], referee)
            });
        };
        let block = &PanelBlock::new(context, panels, block, list, &mut scratch.encode)?;
        let poller = &mut context.exec.poller();
        scratch.panels.run::<BATCH_ROWS>(block, list, 0..panels.n_panels(), poller, |rows, scores| {
            for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
                let error = block.rows.metas[row].error;
                vectorized!(block.cpu, |simd| {
                    for (panel, lower) in lower.as_chunks_mut().0.iter_mut().enumerate() {
                        (block.lower_in_panel(simd, panel, &scores[panel][lane]) - error).store_array(lower);
                    }
                });
                referee.load(first + row)?;
                report(row, &mut lower[..count], referee)?;
            }
            Ok(())
        })
    }
}
