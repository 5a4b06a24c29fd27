//! How threads move the rows that changed label from one cluster sum to another.

use std::sync::Mutex;

use fearless_simd::Simd;

use super::fixed_point::FixedPoint;
use super::sums::ClusterSums;
use crate::base::alloc::{collect, reserve};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::data::point_buffer::rows_per_buffer;
use crate::data::rows::{RowSet, Rows};
use crate::exec::executor::{Executor, lock};
use crate::kernel::float64::padded;
use crate::kernel::vectorized;

/// The largest cluster sums, in limbs, of which a thread may keep a copy: about its second-level cache.
const MAX_PRIVATE_LIMBS: usize = 3 << 16;

/// The label of a row that is in no cluster sum yet.
pub(crate) const UNLABELLED: u32 = u32::MAX;

/// The cluster sums during a pass, with a lock for each cluster.
pub(crate) struct SharedSums<'a> {
    format: &'a FixedPoint,
    records: Vec<Mutex<&'a mut [i64]>>,
    /// How many times each row counts, if not once.
    copies: Option<&'a [u32]>,
}

impl<'a> SharedSums<'a> {
    pub fn new(sums: &'a mut ClusterSums, copies: Option<&'a [u32]>) -> Result<Self> {
        let records = collect(sums.records.chunks_exact_mut(sums.format.record_len()).map(Mutex::new))?;
        Ok(Self { format: &sums.format, records, copies })
    }
}

/// One thread's changes of label.
///
/// A few go straight to the shared sums. Once there are enough to pay for it, the rest go to a
/// private copy, so that threads do not fight over cache lines.
#[derive(Default)]
pub(crate) struct LabelChanges {
    rows: Vec<u32>,
    moves: Vec<(u32, u32)>,
    n_applied: usize,
    private: Option<ClusterSums>,
    values: Vec<f64>,
    entries: Vec<Entry>,
    /// The rows that changed label, copies included.
    pub changed: u64,
}

impl LabelChanges {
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
    pub fn apply(&mut self, rows: &Rows, shared: &SharedSums, exec: &Executor) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let format = shared.format;
        let n_clusters = shared.records.len();
        self.n_applied += self.rows.len();
        if self.private.is_none()
            && self.n_applied > 4 * n_clusters
            && n_clusters * format.record_len() <= MAX_PRIVATE_LIMBS
        {
            self.private = Some(ClusterSums::new(format.clone(), n_clusters)?);
        }
        let stride = padded(rows.n_features());
        let sparse = rows.is_sparse();
        let cpu = exec.cpu;
        let size = rows_per_buffer(stride);
        let mut poller = exec.poller();
        let batch_work = 4 * size * rows.row_size();
        for (index, (batch, moves)) in self.rows.chunks(size).zip(self.moves.chunks(size)).enumerate() {
            poller.tick(batch_work)?;
            if self.moves[0].0 != UNLABELLED {
                rows.prefetch_ahead(&self.rows, index, size);
            }
            let values = if sparse { &[] } else { rows.gather(cpu, RowSet::List(batch), &mut self.values)? };
            vectorized!(cpu, |simd| {
                for (index, (&row, &(from, to))) in batch.iter().zip(moves).enumerate() {
                    let row = row as usize;
                    let copies = shared.copies.map_or(1, |copies| copies[row]);
                    self.changed += u64::from(copies);
                    let effective_weight = rows.effective_weight(row);
                    if effective_weight == 0.0 {
                        continue;
                    }
                    let point = if sparse {
                        self.entries.clear();
                        rows.push_entries(row, &mut self.entries)?;
                        RowValues::Entries(&self.entries)
                    } else {
                        RowValues::Padded(&values[index * stride..][..stride])
                    };
                    if from != UNLABELLED {
                        point.add(
                            simd,
                            &mut self.private,
                            shared,
                            from,
                            effective_weight,
                            -i64::from(copies),
                        );
                    }
                    point.add(simd, &mut self.private, shared, to, effective_weight, copies.into());
                }
                Result::Ok(())
            })?;
        }
        self.rows.clear();
        self.moves.clear();
        Ok(())
    }

    /// Merges the private copy, if there is one, into the shared sums.
    pub fn finish(self, shared: &SharedSums) {
        for (record, private) in shared.records.iter().zip(self.private.iter().flat_map(ClusterSums::iter)) {
            FixedPoint::merge(&mut lock(record), private);
        }
    }
}

#[derive(Clone, Copy)]
enum RowValues<'a> {
    Padded(&'a [f64]),
    Entries(&'a [Entry]),
}

impl RowValues<'_> {
    #[inline(always)]
    fn add<S: Simd>(
        self,
        simd: S,
        private: &mut Option<ClusterSums>,
        shared: &SharedSums,
        cluster: u32,
        effective_weight: f64,
        times: i64,
    ) {
        let mut guard = None;
        let record = match private {
            Some(sums) => sums.record_mut(cluster as usize).1,
            None => &mut ***guard.insert(lock(&shared.records[cluster as usize])),
        };
        match self {
            Self::Padded(point) => shared.format.add_point(simd, record, point, effective_weight, times),
            Self::Entries(entries) => {
                shared.format.add_entries(record, entries.iter().copied(), effective_weight, times)
            }
        }
    }
}
