//! One pass of `elkan8` over a block of rows: it moves the bounds, and searches the rows whose bounds fail.
//! Each stage runs over many rows, so that its branches are predictable.

use std::ops::Range;

use fearless_simd::{prelude::*, u8x32};

use super::byte_bounds::{BoundScale, FAR, TotalDrift};
use super::candidates::CandidateList;
use crate::assign::drift::Drift;
use crate::assign::pass::ThreadState;
use crate::base::{ROUND_UP, Result, ensure_len, reserve};
use crate::kernel::scan::IndexList;
use crate::kernel::{precondition, vectorized};
use crate::search::{PairCenters, PanelBlock, PanelScan, Panels, SearchContext, SearchScratch, Shortlist};

pub(super) struct Bounds<'a> {
    pub labels: &'a mut [u32],
    pub upper: &'a mut [f32],
    pub scales: &'a mut [BoundScale],
    pub lower: &'a mut [u8],
}

#[derive(Default)]
pub(super) struct Scratch {
    pub candidates: CandidateList,
    /// The scores of the candidates, in fours.
    pub scores: Vec<[f32; 4]>,
    /// The centres of the rows whose upper bounds are being tightened.
    pub own_slots: Vec<u32>,
    /// The fours in which a score has left some candidate within the row's cutoff.
    pub close: IndexList,
    /// For each row, the lower bound of its own centre.
    pub own: Vec<f32>,
    /// The rows that must be scored against all centres, and the lower bounds of one of them.
    pub full_search: Vec<u32>,
    pub all_lower: Vec<[f32; 16]>,
    /// The rows that have candidates on the shortlist.
    pub shortlisted: Vec<u32>,
}

/// What the blocks of one pass share.
pub(super) struct Elkan8Pass<'a> {
    pub context: SearchContext<'a>,
    pub drift: Option<&'a Drift>,
    pub total_drift: &'a TotalDrift,
    pub panels: &'a Panels,
    pub pair_centers: Option<PairCenters>,
    pub max_pairs: usize,
    pub stride: usize,
}

impl Elkan8Pass<'_> {
    pub fn visit(
        &self,
        thread: &mut ThreadState,
        scratch: &mut Scratch,
        block: Range<usize>,
        mut bounds: Bounds,
    ) -> Result<()> {
        let ThreadState { referee, search_scratch, changes, list, rows_visited } = thread;
        match self.drift {
            Some(drift) => {
                vectorized!(self.context.exec.cpu, |simd| self.apply_drift(simd, drift, &mut bounds, list))?
            }
            None => list.set(0..block.len())?,
        }
        *rows_visited += list.len() as u64;
        let SearchScratch { encode, panels: scan, shortlist, .. } = search_scratch;
        let encoded = PanelBlock::new(&self.context, self.panels, block.clone(), list, encode)?;
        shortlist.begin(block.len())?;
        scratch.full_search.clear();
        scratch.shortlisted.clear();
        reserve(&mut scratch.full_search, block.len())?;
        reserve(&mut scratch.shortlisted, block.len())?;
        ensure_len(&mut scratch.own, block.len())?;
        let mut search = BlockSearch { shared: self, encoded, bounds, scan, shortlist, scratch };
        match &self.pair_centers {
            Some(pair_centers) => search.by_pairs(pair_centers, list)?,
            None => search.scratch.full_search.extend_from_slice(list),
        }
        search.by_panels()?;
        let Bounds { labels, upper, lower, .. } = search.bounds;
        let poller = &mut self.context.exec.poller();
        shortlist.settle(referee, &encoded, &scratch.shortlisted, upper, poller, |row, winner| {
            lower[row * self.stride + winner.slot as usize] = FAR;
            changes.relabel(block.start + row, &mut labels[row], winner.slot);
        })
    }

    /// Moves the bounds by the drift, 32 centres at a time.
    ///
    /// ```text
    /// for each row i:
    ///     upper[i] += move[a]
    ///     for each centre j: lower[i][j] = max(lower[i][j] - losses(scales[i])[j], 0)
    ///     if min over j of lower[i][j] <= scales[i].limit(upper[i]): failing.push(i)
    ///     lower[i][a] = FAR
    /// ```
    #[inline(always)]
    fn apply_drift<S: Simd>(
        &self,
        simd: S,
        drift: &Drift,
        bounds: &mut Bounds,
        failing: &mut IndexList,
    ) -> Result<()> {
        precondition!(
            self.stride.is_multiple_of(32) && bounds.lower.len() == self.stride * bounds.upper.len()
        );
        failing.reset(bounds.upper.len())?;
        let rows = bounds.labels.iter().zip(bounds.upper.iter_mut()).zip(bounds.scales.iter());
        for (row, (((&own, upper), &scale), lower)) in
            rows.zip(bounds.lower.chunks_exact_mut(self.stride)).enumerate()
        {
            *upper = (*upper + drift.moves[own as usize]) * ROUND_UP;
            let mut least = u8x32::splat(simd, FAR);
            for (lowers, losses) in lower.as_chunks_mut().0.iter_mut().zip(self.total_drift.losses(scale)?) {
                let lower =
                    u8x32::load_array_ref(simd, lowers).saturating_sub(u8x32::load_array_ref(simd, losses));
                lower.store_array(lowers);
                least = least.min(lower);
            }
            lower[own as usize] = FAR;
            failing.push_if(row, least.simd_le(scale.limit(*upper)).any_true());
        }
        Ok(())
    }
}

/// The search for the rows of a block that the bounds did not decide.
pub(super) struct BlockSearch<'a, 'b> {
    pub shared: &'a Elkan8Pass<'a>,
    pub encoded: PanelBlock<'a>,
    pub bounds: Bounds<'b>,
    pub scan: &'a mut PanelScan,
    pub shortlist: &'a mut Shortlist,
    pub scratch: &'a mut Scratch,
}
