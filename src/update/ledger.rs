//! How threads post the rows that changed label to the totals.

use std::sync::Mutex;

use fearless_simd::Simd;

use super::{Grid, Totals};
use crate::buffer::{collect, reserve};
use crate::data::{Entry, Pick, Rows, Tile};
use crate::error::Result;
use crate::kernel::exact::padded;
use crate::kernel::vectorized;
use crate::team::{Team, lock};

/// The largest totals, in limbs, of which a thread may keep a copy: about its second-level cache.
const MOST_PRIVATE_LIMBS: usize = 3 << 16;

/// The label of a row that is in no total yet.
pub(crate) const UNLABELLED: u32 = u32::MAX;

/// The totals during a pass, with a lock for each cluster.
pub(crate) struct SharedTotals<'a> {
    grid: &'a Grid,
    records: Vec<Mutex<&'a mut [i64]>>,
    /// How many times each row counts, if not once.
    copies: Option<&'a [u32]>,
}

impl<'a> SharedTotals<'a> {
    pub fn new(totals: &'a mut Totals, copies: Option<&'a [u32]>) -> Result<Self> {
        let records = collect(totals.records.chunks_exact_mut(totals.grid.record_len()).map(Mutex::new))?;
        Ok(Self { grid: &totals.grid, records, copies })
    }
}

/// One thread's changes of label.
///
/// A few go straight to the shared totals. Once there are enough to pay for it, the rest go to a
/// private copy, so that threads do not fight over cache lines.
#[derive(Default)]
pub(crate) struct Ledger {
    rows: Vec<u32>,
    moves: Vec<(u32, u32)>,
    posted: usize,
    private: Option<Totals>,
    values: Vec<f64>,
    entries: Vec<Entry>,
    /// The rows that changed label, copies included.
    pub changed: u64,
}

impl Ledger {
    /// Makes room for the changes of `n_rows` rows.
    pub fn reserve(&mut self, n_rows: usize) -> Result<()> {
        reserve(&mut self.rows, n_rows)?;
        reserve(&mut self.moves, n_rows)
    }

    /// Gives a row its label, and records the change if it is one.
    #[inline(always)]
    pub fn relabel(&mut self, row: usize, label: &mut u32, to: u32) {
        if *label != to {
            self.rows.push(row as u32);
            self.moves.push((*label, to));
            *label = to;
        }
    }

    /// Applies what has been recorded.
    pub fn post(&mut self, rows: &Rows, shared: &SharedTotals, team: &Team) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let (grid, n_clusters) = (shared.grid, shared.records.len());
        self.posted += self.rows.len();
        if self.private.is_none()
            && self.posted > 4 * n_clusters
            && n_clusters * grid.record_len() <= MOST_PRIVATE_LIMBS
        {
            self.private = Some(Totals::new(grid.clone(), n_clusters)?);
        }
        let (stride, sparse) = (padded(rows.n_features()), rows.is_sparse());
        let (cpu, size, mut pace) = (team.cpu, Tile::capacity(stride), team.pace());
        let batch_work = 4 * size * rows.row_size();
        for (index, (batch, moves)) in self.rows.chunks(size).zip(self.moves.chunks(size)).enumerate() {
            pace.spend(batch_work)?;
            if self.moves[0].0 != UNLABELLED {
                rows.prefetch_ahead(&self.rows, index, size);
            }
            let values = if sparse { &[] } else { rows.gather(cpu, Pick::List(batch), &mut self.values)? };
            vectorized!(cpu, simd => {
                for (index, (&row, &(from, to))) in batch.iter().zip(moves).enumerate() {
                    let row = row as usize;
                    let copies = shared.copies.map_or(1, |copies| copies[row]);
                    self.changed += u64::from(copies);
                    let pull = rows.pull(row);
                    if pull == 0.0 {
                        continue;
                    }
                    let point = if sparse {
                        self.entries.clear();
                        rows.push_entries(row, &mut self.entries)?;
                        Point::Entries(&self.entries)
                    } else {
                        Point::Padded(&values[index * stride..][..stride])
                    };
                    if from != UNLABELLED {
                        point.add(simd, &mut self.private, shared, from, pull, -i64::from(copies));
                    }
                    point.add(simd, &mut self.private, shared, to, pull, copies.into());
                }
                Result::Ok(())
            })?;
        }
        self.rows.clear();
        self.moves.clear();
        Ok(())
    }

    /// Merges the private copy, if there is one, into the shared totals.
    pub fn close(self, shared: &SharedTotals) {
        for (record, private) in shared.records.iter().zip(self.private.iter().flat_map(Totals::iter)) {
            Grid::merge(&mut lock(record), private);
        }
    }
}

#[derive(Clone, Copy)]
enum Point<'a> {
    Padded(&'a [f64]),
    Entries(&'a [Entry]),
}

impl Point<'_> {
    #[inline(always)]
    fn add<S: Simd>(
        self,
        simd: S,
        private: &mut Option<Totals>,
        shared: &SharedTotals,
        cluster: u32,
        pull: f64,
        times: i64,
    ) {
        let mut guard = None;
        let record = match private {
            Some(totals) => totals.record_mut(cluster as usize).1,
            None => &mut ***guard.insert(lock(&shared.records[cluster as usize])),
        };
        match self {
            Self::Padded(point) => shared.grid.add_point(simd, record, point, pull, times),
            Self::Entries(entries) => shared.grid.add_entries(record, entries.iter().copied(), pull, times),
        }
    }
}
