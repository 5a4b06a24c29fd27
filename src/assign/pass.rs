//! What every algorithm does in a pass: visit blocks of rows on all threads, and sum the changes of label.

use std::ops::Range;

use fearless_simd::{prelude::*, u32x16};

use super::drift::Drift;
use crate::base::{Result, WorkCounts};
use crate::data::{Centers, RowSet};
use crate::exact::Referee;
use crate::exec::blocks;
use crate::kernel::scan::IndexList;
use crate::kernel::tile::TILE;
use crate::kernel::vectorized;
use crate::search::{Assignment, Index, Search, SearchContext, SearchScratch, TileCenters, Wanted};
use crate::update::{LabelChanges, SharedSums};

/// What an algorithm is given for one pass.
pub(crate) struct Pass<'a> {
    pub context: SearchContext<'a>,
    pub centers: &'a Centers,
    pub index: Index,
    /// `None` when no bound from an earlier pass can be used.
    pub drift: Option<&'a Drift>,
    pub sums: SharedSums<'a>,
}

/// One thread's buffers and counts.
pub(super) struct ThreadState<'a> {
    pub referee: Referee<'a>,
    pub search_scratch: SearchScratch,
    pub changes: LabelChanges,
    /// The rows of the current block that need a search. They count as visited.
    pub list: IndexList,
    pub rows_visited: u64,
}

impl Pass<'_> {
    /// The first call packs the centres.
    pub(super) fn search(&self) -> Result<Search<'_>> {
        self.index.search(self.context, self.centers)
    }

    pub(super) fn tile_centers(&self) -> Result<&TileCenters> {
        Ok(self.search()?.tiles().expect("the plan gives this algorithm a codec for tiles"))
    }

    /// It is a multiple of 32, as the padding of the labels is.
    pub(super) fn block_size(&self) -> usize {
        self.context.block_size(self.centers.len()).next_multiple_of(32)
    }

    /// Visits each block of `size` rows on some thread, with that block's chunk of the algorithm's state.
    /// After each block, the rows that changed label are moved between the cluster sums.
    pub(super) fn for_each_block<Chunk: Send, Scratch: Default + Send>(
        &self,
        size: usize,
        chunks: impl Iterator<Item = Chunk> + Send,
        visit: impl Fn(&mut ThreadState, &mut Scratch, Range<usize>, Chunk) -> Result<()> + Sync,
    ) -> Result<WorkCounts> {
        let SearchContext { rows, exec, .. } = self.context;
        let new_thread = || {
            let (search_scratch, changes, list, scratch) = Default::default();
            let referee = Referee::new(rows, self.centers, exec);
            (ThreadState { referee, search_scratch, changes, list, rows_visited: 0 }, scratch)
        };
        let work = self.context.work(self.centers.len());
        let tasks = blocks(0..rows.len(), size).zip(chunks);
        let perform = |(thread, scratch): &mut (ThreadState, Scratch),
                       (block, chunk): (Range<usize>, Chunk)| {
            thread.changes.reserve(block.len())?;
            visit(thread, scratch, block, chunk)?;
            thread.changes.apply(rows, &self.sums, exec)
        };
        let parts = exec
            .par_fold_and_finish(work, tasks, new_thread, perform, |(thread, _)| thread.finish(&self.sums))?;
        Ok(parts.into_iter().sum())
    }
}

impl ThreadState<'_> {
    /// Searches all centres for the listed rows, relabels them, and hands their new bounds to `keep`.
    #[inline]
    pub(super) fn search(
        &mut self,
        search: &Search,
        block: Range<usize>,
        labels: &mut [u32],
        mut keep: impl FnMut(usize, Assignment),
    ) -> Result<()> {
        let first = block.start;
        let changes = &mut self.changes;
        self.rows_visited += self.list.len() as u64;
        search.nearest(
            &mut self.search_scratch,
            &mut self.referee,
            block,
            &self.list,
            #[inline(always)]
            move |row, found| {
                changes.relabel(first + row, &mut labels[row], found.label);
                keep(row, found);
            },
        )
    }

    /// Runs the visits that have been added to the tile scan, and relabels their rows. The rows whose labels
    /// changed are left in `list`, counted from the start of the block.
    #[inline(never)]
    pub(super) fn search_tiles(
        &mut self,
        context: &SearchContext,
        centers: &TileCenters,
        block: Range<usize>,
        labels: &mut [u32],
        wanted: Wanted,
    ) -> Result<()> {
        let search = &mut self.search_scratch.tiles;
        search.run(context, centers, &mut self.referee, RowSet::Range(block.clone()), wanted)?;
        self.list.reset(search.scan.visits.len() * TILE)?;
        vectorized!(context.exec.cpu, |simd| {
            for (index, (visit, result)) in search.scan.visits.iter().zip(&search.results).enumerate() {
                let old = u32x16::load_array_ref(simd, &labels.as_chunks().0[visit.tile as usize]);
                let same = old.simd_eq(u32x16::load_array_ref(simd, &result.labels)).to_bitmask() as u16;
                self.list.push_bits(simd, index * TILE, !same & result.rows);
                self.rows_visited += u64::from(result.rows.count_ones());
            }
        });
        for entry in self.list.iter_mut() {
            let (index, lane) = (*entry as usize / TILE, *entry as usize % TILE);
            let row = search.scan.visits[index].tile as usize * TILE + lane;
            self.changes.relabel(block.start + row, &mut labels[row], search.results[index].labels[lane]);
            *entry = row as u32;
        }
        Ok(())
    }

    fn finish(self, sums: &SharedSums) -> WorkCounts {
        let (rows_visited, labels_changed) = (self.rows_visited, self.changes.finish(sums));
        WorkCounts { rows_visited, labels_changed, ..self.search_scratch.work(&self.referee) }
    }
}
