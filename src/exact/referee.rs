//! The referee: the one definition of which centre is nearest. Filters call it for whatever
//! they cannot prove.
//!
//! Row `i` belongs to the centre `j` with the least `(cost(i, j), j)`, so a tie goes to the lowest index. The
//! cost is that of [`float64::cost`], to the bit. [`Referee::prefers`] states the rule for two centres,
//! [`Referee::nearest`] for all, and [`Referee::sort_nearest`] for the next nearest too.
//!
//! A row has up to three values for a centre:
//!
//! - The *cost* decides labels and relocations.
//! - The *estimate* is summed as inertia. It is the cost, except for a [mostly zero](is_mostly_zero) row.
//! - The *accurate cost* gives the distances that users see. It is nearer to real arithmetic on
//!   very wide rows.

use super::mostly_zero::{self, is_mostly_zero};
use crate::base::{Entry, Result, collect, ensure_len};
use crate::data::{Centers, RowSet, Rows};
use crate::exec::{Executor, Poller};
use crate::kernel::Cpu;
use crate::kernel::accurate::{self, ACCURATE_ERROR, MAX_PLAIN_FEATURES};
use crate::kernel::float64::{self, FEW_FEATURES, REFEREE_ERROR, padded};
use crate::kernel::scattered::Point;
use crate::metric::{Metric, euclidean};

/// A bound on the relative difference between an estimate and the cost: the sum of their errors against real
/// arithmetic.
pub(crate) const ESTIMATE_ERROR: f64 = ACCURATE_ERROR + REFEREE_ERROR;

/// If two estimates have a greater relative difference than this, their costs are in the same order.
///
/// `2 * ESTIMATE_ERROR` would suffice.
pub(crate) const CLEAR_GAP: f64 = 4.0 * ESTIMATE_ERROR;

/// A centre and the estimate of a row's cost for it. [`Referee::prefers`] compares two of these by their
/// costs.
#[derive(Clone, Copy)]
pub(crate) struct CenterCost {
    pub center: usize,
    pub cost: f64,
}

/// Computes the costs of one row at a time: [`load`](Self::load) a row, and then ask about centres.
pub(crate) struct Referee<'a> {
    rows: &'a Rows<'a>,
    centers: &'a Centers,
    exec: &'a Executor<'a>,
    sparse: bool,
    /// Whether the current row is in `entries`, as its non-zeros. If not, it is in `dense`.
    by_entries: bool,
    dense: Vec<f64>,
    entries: Vec<Entry>,
    /// The rows that [`nearest_of_each`](Self::nearest_of_each) takes together.
    batch: Vec<f64>,
    /// Scratch space in which a row from `entries` is made dense. It is all zeros between calls.
    densified: Vec<f64>,
    /// The last result of [`estimate_all`](Self::estimate_all).
    costs: Vec<f64>,
    /// The cost of the centre that last won a near tie for the row in `entries`. It is likely to meet the next.
    last_winner: Option<CenterCost>,
    /// The number of costs computed so far.
    pub evaluations: u64,
    poller: Poller<'a>,
}

impl<'a> Referee<'a> {
    pub fn new(rows: &'a Rows<'a>, centers: &'a Centers, exec: &'a Executor<'a>) -> Self {
        let (dense, entries, batch, densified, costs) = Default::default();
        let sparse = rows.is_sparse();
        Self {
            rows,
            centers,
            exec,
            sparse,
            by_entries: false,
            dense,
            entries,
            batch,
            densified,
            costs,
            last_winner: None,
            evaluations: 0,
            poller: exec.poller(),
        }
    }

    /// Makes `row` the current row.
    #[inline]
    pub fn load(&mut self, row: usize) -> Result<()> {
        if self.sparse {
            return self.load_entries(row);
        }
        self.rows.gather(self.exec.cpu, RowSet::Range(row..row + 1), &mut self.dense)?;
        self.by_entries = false;
        Ok(())
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        self.rows.prefetch(row);
    }

    /// Loads a row as its non-zeros. The metric must be a squared one.
    pub fn load_entries(&mut self, row: usize) -> Result<()> {
        self.entries.clear();
        (self.by_entries, self.last_winner) = (true, None);
        self.rows.push_entries(row, &mut self.entries)
    }

    /// Like [`load`](Self::load), but a mostly zero row is loaded as its non-zeros even from dense storage.
    /// Returns whether the row is mostly zero.
    pub fn load_by_values(&mut self, row: usize) -> Result<bool> {
        let n_features = self.rows.n_features();
        self.load(row)?;
        self.poller.tick(self.rows.row_work())?;
        if !self.sparse
            && self.rows.metric.is_squared()
            && is_mostly_zero(Point::new(&self.dense).count_non_zeros(self.exec.cpu), n_features)
        {
            self.load_entries(row)?;
        }
        Ok(self.holds_mostly_zero_row())
    }

    #[inline]
    fn holds_mostly_zero_row(&self) -> bool {
        self.by_entries && is_mostly_zero(self.entries.len(), self.centers.n_features())
    }

    #[inline]
    pub fn cost(&mut self, center: usize) -> Result<f64> {
        self.evaluations += 1;
        if self.by_entries {
            return self.sparse_cost(center);
        }
        self.poller.tick(self.dense.len())?;
        Ok(float64::cost(self.exec.cpu, self.rows.metric, &self.dense, self.centers.get(center)))
    }

    fn sparse_cost(&mut self, center: usize) -> Result<f64> {
        let Some(entries) = &self.centers.support(center, self.exec)?.entries else {
            return self.densely(center, float64::cost);
        };
        self.poller.tick(8 * (self.entries.len() + entries.len() + 1))?;
        Ok(self.rows.metric.cost_factor() * euclidean::sparse_squared(&self.entries, entries))
    }

    /// Applies a dense `cost` function to the current row and a centre.
    fn densely(&mut self, center: usize, cost: fn(Cpu, Metric, &[f64], &[f64]) -> f64) -> Result<f64> {
        let cpu = self.exec.cpu;
        let metric = self.rows.metric;
        let center = self.centers.get(center);
        self.poller.tick(center.len())?;
        if !self.by_entries {
            return Ok(cost(cpu, metric, &self.dense, center));
        }
        let row = ensure_len(&mut self.densified, center.len())?;
        self.entries.iter().for_each(|entry| row[entry.column as usize] = entry.value);
        let cost = cost(cpu, metric, row, center);
        self.entries.iter().for_each(|entry| row[entry.column as usize] = 0.0);
        Ok(cost)
    }

    /// The cost. For a mostly zero row that was loaded as its non-zeros, it is instead a value within
    /// [`ESTIMATE_ERROR`] of the cost, in time proportional to the non-zeros.
    #[inline]
    pub fn estimate(&mut self, center: usize) -> Result<f64> {
        if self.holds_mostly_zero_row()
            && let Some(cost) = self.mostly_zero_cost(center)?
        {
            return Ok(cost);
        }
        self.cost(center)
    }

    /// The cost in real arithmetic, to within [`ACCURATE_ERROR`] at any width.
    pub fn accurate_cost(&mut self, center: usize) -> Result<f64> {
        if self.holds_mostly_zero_row() {
            if let Some(cost) = self.mostly_zero_cost(center)? {
                return Ok(cost);
            }
            let support = &self.centers.support(center, self.exec)?.entries;
            // With this few terms the plain sum is accurate enough, even if they all fall in one of its eight
            // lanes.
            if support
                .as_ref()
                .is_some_and(|entries| entries.len() + self.entries.len() <= MAX_PLAIN_FEATURES / 8)
            {
                return self.cost(center);
            }
        }
        if self.centers.n_features() > MAX_PLAIN_FEATURES {
            self.densely(center, accurate::cost)
        } else {
            self.cost(center)
        }
    }

    /// The row's length in real arithmetic, to within 2^-47.
    pub fn accurate_length(&self) -> f64 {
        if self.by_entries {
            accurate::sum(self.entries.iter().map(|entry| entry.value * entry.value)).sqrt()
        } else {
            accurate::squared_length(self.exec.cpu, &self.dense).sqrt()
        }
    }

    /// A mostly zero row's cost to within [`ACCURATE_ERROR`], if its non-zeros suffice for that.
    #[inline]
    fn mostly_zero_cost(&mut self, center: usize) -> Result<Option<f64>> {
        self.poller.tick(8 * (self.entries.len() + 1))?;
        let (support, values) = (self.centers.support(center, self.exec)?, self.centers.get(center));
        let [squared] =
            mostly_zero::squared_distances(&self.entries, [support], |column| [values[column as usize]]);
        self.evaluations += u64::from(squared.is_some());
        Ok(squared.map(|squared| self.rows.metric.cost_factor() * squared))
    }

    #[inline]
    pub fn center_cost(&mut self, center: usize) -> Result<CenterCost> {
        Ok(CenterCost { center, cost: self.estimate(center)? })
    }

    /// Whether the row belongs to `candidate` rather than `best`: a tie goes to the lower index.
    #[inline]
    pub fn prefers(&mut self, candidate: CenterCost, best: CenterCost) -> Result<bool> {
        let wins = |new: f64, old: f64| new < old || (new == old && candidate.center < best.center);
        if !(self.by_entries && (candidate.cost - best.cost).abs() <= CLEAR_GAP * best.cost) {
            return Ok(wins(candidate.cost, best.cost));
        }
        let new = CenterCost { cost: self.cost(candidate.center)?, ..candidate };
        let old = match self.last_winner {
            Some(known) if known.center == best.center => known,
            _ => CenterCost { cost: self.cost(best.center)?, ..best },
        };
        let is_preferred = wins(new.cost, old.cost);
        self.last_winner = Some(if is_preferred { new } else { old });
        Ok(is_preferred)
    }

    /// Fills in the estimate of each listed centre.
    pub fn estimate_each(&mut self, list: &mut [CenterCost]) -> Result<()> {
        let (fours, rest) = list.split_at_mut(if self.by_entries { 0 } else { list.len() / 4 * 4 });
        for four in fours.as_chunks_mut::<4>().0 {
            self.poller.tick(4 * self.dense.len())?;
            self.evaluations += 4;
            let centers = four.map(|listed| self.centers.get(listed.center));
            let costs = float64::four_costs(self.exec.cpu, self.rows.metric, centers, &self.dense);
            four.iter_mut().zip(costs).for_each(|(listed, cost)| listed.cost = cost);
        }
        rest.iter_mut().try_for_each(|listed| self.estimate(listed.center).map(|cost| listed.cost = cost))
    }

    /// The estimate of every centre.
    pub fn estimate_all(&mut self) -> Result<&[f64]> {
        let count = self.centers.len();
        let costs = ensure_len(&mut self.costs, padded(count))?;
        if self.by_entries {
            for center in 0..count {
                self.costs[center] = self.estimate(center)?;
            }
        } else {
            self.centers.costs_from(self.exec.cpu, self.rows.metric, &self.dense, costs, &mut self.poller)?;
            self.evaluations += count as u64;
        }
        Ok(self.estimates())
    }

    /// Removes from `list[start..]` the centres whose cost is provably above that of a centre with the
    /// estimate `highest`.
    pub fn drop_beyond(&self, highest: f64, list: &mut Vec<CenterCost>, start: usize) {
        let mut kept = start;
        for index in start..list.len() {
            list[kept] = list[index];
            kept += usize::from(list[index].cost <= highest * (1.0 + CLEAR_GAP));
        }
        list.truncate(kept);
    }

    /// The first `count` centres of `list` by `(cost, index)`. The `cost` fields hold estimates, both before
    /// and after.
    pub fn sort_nearest<'l>(&mut self, list: &'l mut [CenterCost], count: usize) -> Result<&'l [CenterCost]> {
        // Costs are not negative, so their bits sort as they do.
        let key = |listed: &CenterCost| u128::from(listed.cost.to_bits()) << 64 | listed.center as u128;
        self.poller.tick(16 * list.len())?;
        if !self.by_entries {
            if list.len() > 2 * count {
                list.select_nth_unstable_by_key(count - 1, key);
                list[..count].sort_unstable_by_key(key);
            } else {
                list.sort_unstable_by_key(key);
            }
            return Ok(&list[..count]);
        }
        list.sort_unstable_by_key(key);
        // Where estimates are too close to prove their order, sort by the costs, and then put the estimates
        // back.
        let mut sorted = 0;
        for close in list.chunk_by_mut(|a, b| b.cost - a.cost <= CLEAR_GAP * b.cost) {
            if close.len() > 1 {
                close
                    .iter_mut()
                    .try_for_each(|listed| self.cost(listed.center).map(|cost| listed.cost = cost))?;
                close.sort_unstable_by_key(key);
                let wanted = close.len().min(count - sorted);
                self.estimate_each(&mut close[..wanted])?;
            }
            sorted += close.len();
            if sorted >= count {
                break;
            }
        }
        Ok(&list[..count])
    }

    /// The nearest centre. [`estimates`](Self::estimates) then holds every centre's.
    ///
    /// A row that was overwritten with NaN gets centre 0.
    pub fn nearest(&mut self) -> Result<CenterCost> {
        let count = self.estimate_all()?.len();
        let least = least_of(self.estimates());
        // Centres come in rising order, and only a lower cost replaces the best.
        let mut best = CenterCost { center: 0, cost: f64::INFINITY };
        for center in 0..count {
            if self.costs[center] <= least * (1.0 + CLEAR_GAP) {
                let cost = if self.by_entries { self.cost(center)? } else { self.costs[center] };
                if cost < best.cost {
                    best = CenterCost { center, cost };
                }
            }
        }
        Ok(best)
    }

    /// Reports the [`nearest`](Self::nearest) centre and the [`runner_up`](Self::runner_up) of each row in `list`,
    /// which counts from `first`. Centres that overflow the cache are read once for a batch of dense rows.
    pub fn nearest_of_each(
        &mut self,
        first: usize,
        list: &[u32],
        report: &mut dyn FnMut(usize, CenterCost, f64),
    ) -> Result<()> {
        const MAX_BATCH: usize = 32;
        let Self { rows, centers, exec, .. } = *self;
        let in_cache = centers.max_points_per_call();
        if self.sparse || centers.len() <= in_cache || centers.n_features() <= FEW_FEATURES {
            return list.iter().map(|&row| row as usize).try_for_each(|row| {
                self.load(first + row)?;
                let best = self.nearest()?;
                report(row, best, self.runner_up(best.center));
                Ok(())
            });
        }
        for batch in list.chunks(in_cache.min(MAX_BATCH)) {
            let numbers = collect(batch.iter().map(|&row| first as u32 + row))?;
            let points = rows.gather(exec.cpu, RowSet::List(&numbers), &mut self.batch)?;
            let mut found = [(CenterCost { center: 0, cost: f64::INFINITY }, f64::INFINITY); MAX_BATCH];
            centers.costs_from_each(
                exec.cpu,
                rows.metric,
                points,
                &mut self.poller,
                |index, block, costs| {
                    // Centres come in rising order, and only a lower cost replaces the best.
                    let (best, runner_up) = &mut found[index];
                    for (center, &cost) in block.zip(costs) {
                        if cost < best.cost {
                            (*runner_up, *best) = (best.cost, CenterCost { center, cost });
                        } else if cost < *runner_up {
                            *runner_up = cost;
                        }
                    }
                },
            )?;
            self.evaluations += (batch.len() * centers.len()) as u64;
            batch
                .iter()
                .zip(found)
                .for_each(|(&row, (best, runner_up))| report(row as usize, best, runner_up));
        }
        Ok(())
    }

    pub fn estimates(&self) -> &[f64] {
        &self.costs[..self.centers.len()]
    }

    /// After [`nearest`](Self::nearest), the least estimate of any centre but `winner`.
    pub fn runner_up(&self, winner: usize) -> f64 {
        let (before, after) = self.estimates().split_at(winner);
        least_of(before.iter().chain(&after[1..]))
    }
}

/// The least of some costs, ignoring NaN. The comparison is quicker than `f64::min`.
#[inline(always)]
fn least_of<'c>(costs: impl IntoIterator<Item = &'c f64>) -> f64 {
    costs.into_iter().fold(f64::INFINITY, |least, &cost| if cost < least { cost } else { least })
}
