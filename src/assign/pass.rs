//! What every algorithm does in a pass: visit blocks of rows on all threads, and sum the changes of label.

use std::ops::Range;

use super::drift::Drift;
use crate::base::error::Result;
use crate::base::history::WorkCounts;
use crate::data::centers::Centers;
use crate::exact::referee::Referee;
use crate::exec::executor::blocks;
use crate::filter::context::SearchContext;
use crate::filter::search::{Assignment, Search, SearchScratch};
use crate::kernel::scan::RowList;
use crate::update::label_changes::{LabelChanges, SharedSums};

/// What an algorithm is given for one pass.
pub(crate) struct Pass<'a> {
    pub context: SearchContext<'a>,
    pub centers: &'a Centers,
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
    pub list: RowList,
    pub rows_visited: u64,
}

impl<'a> Pass<'a> {
    pub(super) fn block_size(&self) -> usize {
        self.context.block_size(self.centers.len())
    }

    /// Visits each block of `size` rows, with its chunk of the algorithm's state, and sums its
    /// changes of label.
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
        let work = rows.size().saturating_mul(self.centers.len().div_ceil(8));
        let tasks = blocks(0..rows.len(), size).zip(chunks);
        let threads = exec.par_fold(work, tasks, new_thread, |(thread, scratch), (block, chunk)| {
            thread.changes.reserve(block.len())?;
            visit(thread, scratch, block, chunk)?;
            thread.changes.apply(rows, &self.sums, exec)
        })?;
        Ok(threads.into_iter().map(|(thread, _)| thread.finish(&self.sums)).sum())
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

    fn finish(self, sums: &SharedSums) -> WorkCounts {
        let filter_distances = self.search_scratch.shortlist.distances;
        let referee_distances = self.referee.evaluations;
        let labels_changed = self.changes.changed;
        self.changes.finish(sums);
        WorkCounts { rows_visited: self.rows_visited, filter_distances, referee_distances, labels_changed }
    }
}
