//! The algorithms. Each is told how far the centres moved, and reports the rows that changed label.

mod audit;
mod drake;
mod drift;
mod elkan;
mod elkan8;
mod hamerly;
mod kdtree;
mod lloyd;
mod pkmeans;
mod plan;
mod yinyang;

use std::ops::Range;

pub(crate) use audit::audit;
pub(crate) use drift::Drift;
pub(crate) use plan::{Plan, Shape};

use crate::centers::Centers;
use crate::error::Result;
use crate::filter::{Found, Scene, Search, Searcher};
use crate::history::Work;
use crate::kernel::scan::RowList;
use crate::referee::Referee;
use crate::team::blocks;
use crate::update::{Ledger, SharedTotals};

pub(crate) trait Assigner: Send {
    /// Gives every row the label of its nearest centre. `labels` is padded to a multiple of 32.
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work>;

    /// Whether what is kept about a row is true, given its real `distances` to all centres.
    fn holds(&self, _row: usize, _label: usize, _distances: &[f64]) -> bool {
        true
    }
}

pub(crate) struct Pass<'a> {
    pub scene: Scene<'a>,
    pub centers: &'a Centers,
    /// `None` when no bound from an earlier pass can be used.
    pub drift: Option<&'a Drift>,
    pub totals: SharedTotals<'a>,
}

/// One thread's tools.
struct Worker<'a> {
    referee: Referee<'a>,
    searcher: Searcher,
    ledger: Ledger,
    /// The rows of the current block that need a search. They count as visited.
    list: RowList,
    rows_visited: u64,
}

impl<'a> Pass<'a> {
    fn block_size(&self) -> usize {
        self.scene.block_size(self.centers.len())
    }

    /// Visits each block of `size` rows, with its share of the algorithm's state, and posts its changes of label.
    fn run<Share: Send, Scratch: Default + Send>(
        &self,
        size: usize,
        shares: impl Iterator<Item = Share> + Send,
        visit: impl Fn(&mut Worker, &mut Scratch, Range<usize>, Share) -> Result<()> + Sync,
    ) -> Result<Work> {
        let Scene { rows, team, .. } = self.scene;
        let new_worker = || {
            let (searcher, ledger, list, scratch) = Default::default();
            let referee = Referee::new(rows, self.centers, team);
            (Worker { referee, searcher, ledger, list, rows_visited: 0 }, scratch)
        };
        let work = rows.size().saturating_mul(self.centers.len().div_ceil(8));
        let tasks = blocks(0..rows.len(), size).zip(shares);
        let workers = team.run(work, tasks, new_worker, |(worker, scratch), (block, share)| {
            worker.ledger.reserve(block.len())?;
            visit(worker, scratch, block, share)?;
            worker.ledger.post(rows, &self.totals, team)
        })?;
        Ok(workers.into_iter().map(|(worker, _)| worker.close(&self.totals)).sum())
    }
}

impl Worker<'_> {
    /// Searches all centres for the listed rows, relabels them, and hands their new bounds to `keep`.
    #[inline]
    fn search(
        &mut self,
        search: &Search,
        block: Range<usize>,
        labels: &mut [u32],
        mut keep: impl FnMut(usize, Found),
    ) -> Result<()> {
        let (first, ledger) = (block.start, &mut self.ledger);
        self.rows_visited += self.list.len() as u64;
        search.nearest(
            (&mut self.searcher, &mut self.referee),
            block,
            &self.list,
            #[inline(always)]
            move |row, found| {
                ledger.relabel(first + row, &mut labels[row], found.label);
                keep(row, found);
            },
        )
    }

    fn close(self, totals: &SharedTotals) -> Work {
        let (scored, refereed) = (self.searcher.sweep.distances, self.referee.evaluations);
        let labels_changed = self.ledger.changed;
        self.ledger.close(totals);
        Work { rows_visited: self.rows_visited, scored, refereed, labels_changed }
    }
}
