//! Keeps the cluster sums up to date during a pass, on all threads. Only the rows that changed label are
//! read.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::fixed_point::{FixedPoint, UNLABELLED, records_of_move};
use super::sums::ClusterSums;
use crate::base::{Entry, Result, collect, reserve};
use crate::data::{RowReader, RowSet, Rows};
use crate::exec::{Executor, blocks, lock};
use crate::kernel::digits::Transfer;
use crate::kernel::vectorized;

/// A thread keeps private sums only if they have at most this many limbs, which is about the size of its L2
/// cache.
const MAX_PRIVATE_LIMBS: usize = 3 << 16;

/// The cluster sums during a pass, with a lock for each cluster.
pub(crate) struct SharedSums<'a> {
    pub format: &'a FixedPoint,
    records: Vec<Mutex<&'a mut [i64]>>,
    /// How many equal rows each row stands for after deduplication. `None` means one each.
    copies: Option<&'a [u32]>,
}

impl<'a> SharedSums<'a> {
    pub fn new(sums: &'a mut ClusterSums, copies: Option<&'a [u32]>) -> Result<Self> {
        let records = collect(sums.records.chunks_exact_mut(sums.format.record_len()).map(Mutex::new))?;
        Ok(Self { format: &sums.format, records, copies })
    }

    /// Adds each row to the sum of its label, on all threads. Returns their number, copies included.
    pub fn add_rows(&self, rows: &Rows, labels: &[u32], exec: &Executor) -> Result<u64> {
        self.move_rows(rows, |_| UNLABELLED, labels, exec)
    }

    /// Moves each row whose label differs from `old(row)` to the sum of its label. Returns the number of
    /// those rows.
    pub fn move_rows(
        &self,
        rows: &Rows,
        old: impl Fn(usize) -> u32 + Sync,
        labels: &[u32],
        exec: &Executor,
    ) -> Result<u64> {
        let tasks = blocks(0..rows.len(), exec.task_size(rows.len(), rows.read_work(), 1024));
        let perform = |changes: &mut LabelChanges, block: Range<usize>| {
            changes.reserve(block.len())?;
            block.for_each(|row| changes.relabel(row, &mut old(row), labels[row]));
            changes.apply(rows, self, exec)
        };
        let counts =
            exec.par_fold_and_finish(rows.read_work(), tasks, LabelChanges::default, perform, |changes| {
                changes.finish(self)
            })?;
        Ok(counts.iter().sum())
    }

    /// Locks the lower cluster first, so that two threads cannot deadlock.
    fn lock(&self, from: u32, to: u32) -> (Option<Record<'_, 'a>>, Record<'_, 'a>) {
        let record = |cluster: u32| lock(&self.records[cluster as usize]);
        if from < to {
            (Some(record(from)), record(to))
        } else {
            let to = record(to);
            ((from != UNLABELLED).then(|| record(from)), to)
        }
    }
}

type Record<'g, 'a> = MutexGuard<'g, &'a mut [i64]>;

/// Collects one thread's changes of label, and applies them to the sums.
///
/// The first few go straight to the shared sums. Once there are enough to pay for a merge, the rest go to
/// private sums, so that threads do not contend for locks and cache lines.
#[derive(Default)]
pub(crate) struct LabelChanges {
    rows: Vec<u32>,
    /// The old and the new label of each of `rows`.
    moves: Vec<(u32, u32)>,
    n_applied: usize,
    private: Option<ClusterSums>,
    reader: RowReader,
    entries: Vec<Entry>,
    changed: u64,
}

impl LabelChanges {
    /// Makes room for the changes of `n_rows` rows.
    pub fn reserve(&mut self, n_rows: usize) -> Result<()> {
        reserve(&mut self.rows, n_rows)?;
        reserve(&mut self.moves, n_rows)
    }

    /// Sets `*label = to`, and records the move if that changes it. [`reserve`](Self::reserve) must have made
    /// room.
    #[inline(always)]
    pub fn relabel(&mut self, row: usize, label: &mut u32, to: u32) {
        if *label != to {
            self.rows.push(row as u32);
            self.moves.push((*label, to));
            *label = to;
        }
    }

    /// Applies the recorded moves to the sums, and forgets them.
    pub fn apply(&mut self, rows: &Rows, shared: &SharedSums, exec: &Executor) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let format = shared.format;
        self.prepare(shared)?;
        let Self { rows: changed_rows, moves, private, reader, entries, changed, .. } = self;
        let private = private.as_mut().map(|sums| &mut sums.records[..]);
        let mut mover = Mover { shared, private, record_len: format.record_len(), changed };
        let mut poller = exec.poller();
        let is_plain = rows.weights.is_none() && rows.lengths.is_none() && shared.copies.is_none();
        if rows.is_sparse() || !format.has_vector_path() {
            for (&row, &labels) in changed_rows.iter().zip(&*moves) {
                poller.tick(4 * rows.row_work())?;
                entries.clear();
                rows.push_entries(row as usize, entries)?;
                let weight = rows.effective_weight(row as usize);
                mover.move_row(row, weight, labels, |transfer| format.move_entries(entries, transfer));
            }
        } else if let (Some(records), true) = (&mut mover.private, is_plain) {
            *mover.changed += changed_rows.len() as u64;
            reader.read(exec.cpu, rows, RowSet::List(changed_rows), &mut poller, |part, points| {
                vectorized!(exec.cpu, |simd| format.move_plain_points(simd, points, &moves[part], records));
                Ok(())
            })?;
        } else {
            reader.read(exec.cpu, rows, RowSet::List(changed_rows), &mut poller, |part, points| {
                vectorized!(exec.cpu, |simd| {
                    for ((&row, &labels), point) in
                        changed_rows[part.clone()].iter().zip(&moves[part]).zip(points.iter())
                    {
                        mover.move_row(
                            row,
                            rows.effective_weight(row as usize),
                            labels,
                            #[inline(always)]
                            |transfer| format.move_point(simd, point, transfer),
                        );
                    }
                });
                Ok(())
            })?;
        }
        self.rows.clear();
        self.moves.clear();
        Ok(())
    }

    /// [`apply`](Self::apply) for rows that are no matrix. `move_row` makes one transfer, which takes `work`.
    #[inline(always)]
    pub fn apply_with(
        &mut self,
        shared: &SharedSums,
        effective_weight: impl Fn(usize) -> f64,
        work: usize,
        mut move_row: impl FnMut(usize, Transfer),
        exec: &Executor,
    ) -> Result<()> {
        self.prepare(shared)?;
        let Self { rows, moves, private, changed, .. } = self;
        let private = private.as_mut().map(|sums| &mut sums.records[..]);
        let mut mover = Mover { shared, private, record_len: shared.format.record_len(), changed };
        let mut poller = exec.poller();
        for (row, labels) in rows.drain(..).zip(moves.drain(..)) {
            poller.tick(work)?;
            mover.move_row(
                row,
                effective_weight(row as usize),
                labels,
                #[inline(always)]
                |transfer| move_row(row as usize, transfer),
            );
        }
        Ok(())
    }

    /// Counts the recorded moves as applied, and makes the private sums once they pay.
    fn prepare(&mut self, shared: &SharedSums) -> Result<()> {
        let n_clusters = shared.records.len();
        self.n_applied += self.rows.len();
        if self.private.is_none()
            && self.n_applied > 4 * n_clusters
            && n_clusters * shared.format.record_len() <= MAX_PRIVATE_LIMBS
        {
            self.private = Some(ClusterSums::new(shared.format.clone(), n_clusters)?);
        }
        Ok(())
    }

    /// Merges the private copy, if there is one, into the shared sums. Returns the number of rows that
    /// changed label, copies included.
    pub fn finish(self, shared: &SharedSums) -> u64 {
        for (record, private) in shared.records.iter().zip(self.private.iter().flat_map(ClusterSums::iter)) {
            FixedPoint::merge(&mut lock(record), private);
        }
        self.changed
    }
}

/// Finds the two records for a row's move: in the private sums if there are any, and else in the shared ones,
/// under locks.
struct Mover<'a, 's> {
    shared: &'a SharedSums<'s>,
    private: Option<&'a mut [i64]>,
    record_len: usize,
    changed: &'a mut u64,
}

impl Mover<'_, '_> {
    #[inline(always)]
    fn move_row(&mut self, row: u32, weight: f64, (from, to): (u32, u32), perform: impl FnOnce(Transfer)) {
        let copies = self.shared.copies.map_or(1, |copies| copies[row as usize]);
        *self.changed += u64::from(copies);
        if weight == 0.0 {
            return;
        }
        let mut guards;
        let (from, to) = match &mut self.private {
            Some(records) => records_of_move(records, self.record_len, from, to),
            None => {
                guards = self.shared.lock(from, to);
                (guards.0.as_mut().map(|from| &mut ***from), &mut **guards.1)
            }
        };
        perform(Transfer { from, to, weight, copies });
    }
}
