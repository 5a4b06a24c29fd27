//! Each row's nearest centre among all, in any codec, with no memory of earlier passes.

use std::ops::Range;

use super::neighbors::NeighborScratch;
use super::neighbors::lists::{Neighbor, Neighborhood};
use super::shortlist::Shortlist;
use super::tile_search::{TileResult, TileSearch, Wanted};
use crate::base::{ROUND_DOWN, ROUND_UP, Result, WorkCounts, ensure_len};
use crate::data::RowSet;
use crate::exact::Referee;
use crate::exec::blocks;
use crate::kernel::scan::IndexList;
use crate::kernel::tile::TILE;
use crate::search::context::SearchContext;
use crate::search::encoded_rows::EncodeScratch;
use crate::search::index::{Packed, Search};
use crate::search::panels::block::PanelBlock;
use crate::search::panels::centers::Panels;
use crate::search::panels::scan::PanelScan;
use crate::search::tiles::centers::TileCenters;

/// A row's nearest centre. `upper` is at least its distance, and `lower` is at most the distance of any other
/// centre.
#[derive(Clone, Copy)]
pub(crate) struct Assignment {
    pub label: u32,
    pub upper: f32,
    pub lower: f32,
}

/// One thread's buffers and counts.
#[derive(Default)]
pub(crate) struct SearchScratch {
    pub encode: EncodeScratch,
    pub tiles: TileSearch,
    pub panels: PanelScan,
    pub shortlist: Shortlist,
    rows: Vec<u32>,
    cutoffs: Vec<f32>,
    pub(super) lower: Vec<f32>,
    pub(in crate::search) neighbors: NeighborScratch,
    pub(super) lists: (Vec<Neighborhood>, Vec<Neighbor>),
}

impl SearchScratch {
    /// The distances that these buffers and a `referee` have computed so far.
    pub fn work(&self, referee: &Referee) -> WorkCounts {
        WorkCounts {
            filter_distances: self.panels.distances + self.tiles.distances,
            rescored_distances: self.shortlist.rescorer.distances,
            referee_distances: referee.evaluations,
            ..WorkCounts::default()
        }
    }
}

impl Search<'_> {
    /// Writes the nearest centre of every row, on all threads.
    pub fn label_rows(&self, labels: &mut [u32]) -> Result<WorkCounts> {
        let (SearchContext { rows, exec, .. }, centers) = (self.context, self.centers);
        let search = self.with_kept_projection()?;
        let size = self.context.block_size(centers.len());
        let new_state =
            || (SearchScratch::default(), Referee::new(rows, centers, exec), IndexList::default());
        let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size));
        let work = if rows.len() > size { self.context.work(centers.len()) } else { 0 };
        let threads =
            exec.par_fold(work, tasks, new_state, |(scratch, referee, list), (block, labels)| {
                self.index.check_range(rows, block.clone(), exec)?;
                list.set(0..block.len())?;
                // Under cosine a zero row ties with every centre, so it gets the label 0.
                if rows.lengths.is_some() {
                    labels.fill(0);
                    list.retain(|row| !rows.is_zero_row(block.start + row));
                }
                search.label(scratch, referee, block, list, &mut move |row, label| labels[row] = label)
            })?;
        Ok(threads.iter().map(|(scratch, referee, _)| scratch.work(referee)).sum())
    }

    /// Reports the nearest centre of each row in `list`, which is in ascending order and counts from the
    /// start of `block`.
    #[inline]
    pub fn nearest(
        &self,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        match self.packed {
            _ if list.is_empty() => Ok(()),
            Packed::None => referee.nearest_of_each(block.start, list, &mut |row, best, runner_up| {
                let scaling = self.context.scaling;
                let (upper, lower) = (scaling.upper_bound(best.cost), scaling.lower_bound(runner_up));
                report(row, Assignment { label: best.center as u32, upper, lower });
            }),
            Packed::Tiles(centers) => self.by_tiles(centers, scratch, referee, block, list, report),
            Packed::Panels(panels) => self.by_panels(panels, scratch, referee, block, list, report),
        }
    }

    #[inline(always)]
    fn by_tiles(
        &self,
        centers: &TileCenters,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        let rows = if list.len() == block.len() {
            RowSet::Range(block)
        } else {
            let rows = ensure_len(&mut scratch.rows, list.len())?;
            rows.iter_mut().zip(list).for_each(|(row, offset)| *row = block.start as u32 + offset);
            RowSet::List(rows)
        };
        let search = &mut scratch.tiles;
        search.scan.visit_all(&self.context, list.len(), 0..centers.len(), centers.len())?;
        search.run(&self.context, centers, referee, rows, Wanted::Bounds)?;
        for (rows, TileResult { labels, upper, lower, .. }) in list.chunks(TILE).zip(&search.results) {
            for (lane, &row) in (0..TILE).zip(rows) {
                report(
                    row as usize,
                    Assignment { label: labels[lane], upper: upper.0[lane], lower: lower.0[lane] },
                );
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn by_panels(
        &self,
        panels: &Panels,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        mut report: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        let (len, grouping, poller) = (block.len(), &panels.grouping, &mut self.context.exec.poller());
        let block = &PanelBlock::new(&self.context, panels, block, list, &mut scratch.encode)?;
        let cutoffs = ensure_len(&mut scratch.cutoffs, len)?;
        let labels = ensure_len(&mut scratch.rows, len)?;
        // `lower[group * len + row]` bounds the centres of that group, apart from the row's nearest.
        let lower = ensure_len(&mut scratch.lower, len * grouping.len())?;
        cutoffs.fill(f32::INFINITY);
        scratch.shortlist.begin(len)?;
        for (group, lower) in lower.chunks_exact_mut(len).enumerate() {
            scratch.shortlist.score_group(
                &mut scratch.panels,
                block,
                group,
                list,
                (cutoffs, lower),
                poller,
            )?;
        }
        scratch.shortlist.settle(referee, block, list, cutoffs, poller, |row, winner| {
            labels[row] = grouping.members[winner.slot as usize];
            lower[grouping.group_of_slot(winner.slot) * len + row] = winner.rest_of_group;
        })?;
        let (min_lower, others) = lower.split_at_mut(len);
        for other in others.chunks_exact(len) {
            for (min, &other) in min_lower.iter_mut().zip(other) {
                *min = if other < *min { other } else { *min };
            }
        }
        // These bounds are for the encoded row. For the true row, an upper bound needs the row's error once,
        // and a cutoff holds it twice.
        for row in list.iter().map(|&row| row as usize) {
            let error = block.rows.metas[row].error.min(f32::MAX);
            let (upper, lower) = ((cutoffs[row] - error) * ROUND_UP, (min_lower[row] - error) * ROUND_DOWN);
            report(row, Assignment { label: labels[row], upper, lower });
        }
        Ok(())
    }
}
