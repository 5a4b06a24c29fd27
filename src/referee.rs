//! The referee: the one definition of which centre is nearest. Filters call it for whatever they cannot prove.

use crate::buffer::room;
use crate::centers::Centers;
use crate::data::{Entry, Pick, Rows};
use crate::error::Result;
use crate::kernel::exact::{self, padded};
use crate::metric::euclidean;
use crate::team::Team;

/// Estimates are within 2^-24 of the cost, so a wider gap than this between two of them is real.
pub(crate) const CLEAR_GAP: f64 = 1e-6;

/// Whether a row with so many non-zeros has its costs [estimated](Referee::estimate).
///
/// The rule looks at values and not at storage, so sparse and dense forms report the same bits.
pub(crate) fn is_thin(non_zeros: usize, n_features: usize) -> bool {
    n_features >= 256 && non_zeros <= n_features / 16
}

/// A centre and a row's cost for it.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub center: usize,
    pub cost: f64,
}

/// Judges one row at a time against the centres.
pub(crate) struct Referee<'a> {
    rows: &'a Rows<'a>,
    centers: &'a Centers,
    team: &'a Team<'a>,
    sparse: bool,
    by_entries: bool,
    dense: Vec<f64>,
    entries: Vec<Entry>,
    /// All zeros between calls.
    scattered: Vec<f64>,
    costs: Vec<f64>,
    /// The costs computed so far.
    pub evaluations: u64,
    next_checkpoint: u64,
}

impl<'a> Referee<'a> {
    pub fn new(rows: &'a Rows<'a>, centers: &'a Centers, team: &'a Team<'a>) -> Self {
        let (dense, entries, scattered, costs) = Default::default();
        let sparse = rows.is_sparse();
        Self {
            rows,
            centers,
            team,
            sparse,
            by_entries: false,
            dense,
            entries,
            scattered,
            costs,
            evaluations: 0,
            next_checkpoint: 256,
        }
    }

    /// Takes up a row.
    #[inline]
    pub fn load(&mut self, row: usize) -> Result<()> {
        if self.evaluations >= self.next_checkpoint {
            self.next_checkpoint = self.evaluations + (1 << 20) / self.centers.stride() as u64;
            self.team.checkpoint()?;
        }
        if self.sparse {
            self.load_entries(row);
        } else {
            self.rows.gather(self.team.cpu, Pick::Range(row..row + 1), &mut self.dense);
            self.by_entries = false;
        }
        Ok(())
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        self.rows.prefetch(row);
    }

    /// Takes up a row by its non-zeros, under a squared metric, and returns their number.
    pub fn load_entries(&mut self, row: usize) -> usize {
        self.entries.clear();
        self.rows.push_entries(row, &mut self.entries);
        self.by_entries = true;
        self.entries.len()
    }

    #[inline]
    pub fn cost(&mut self, center: usize) -> f64 {
        self.evaluations += 1;
        if self.by_entries {
            return self.sparse_cost(center);
        }
        exact::cost(self.team.cpu, self.rows.metric, &self.dense, self.centers.get(center))
    }

    fn sparse_cost(&mut self, center: usize) -> f64 {
        let (cpu, metric) = (self.team.cpu, self.rows.metric);
        if let Some(entries) = &self.centers.support(cpu, center).entries {
            return metric.cost_factor() * euclidean::sparse_squared(&self.entries, entries);
        }
        let row = room(&mut self.scattered, self.centers.stride());
        self.entries.iter().for_each(|entry| row[entry.column as usize] = entry.value);
        let cost = exact::cost(cpu, metric, row, self.centers.get(center));
        self.entries.iter().for_each(|entry| row[entry.column as usize] = 0.0);
        cost
    }

    /// The cost, or for a thin row taken up by its non-zeros, nearly that in time proportional to them.
    ///
    /// The centre's other columns contribute its squared length less the row's columns. That is used
    /// only where it cancels at most six bits.
    #[inline]
    pub fn estimate(&mut self, center: usize) -> f64 {
        if self.by_entries && is_thin(self.entries.len(), self.centers.n_features()) {
            let (values, whole) =
                (self.centers.get(center), self.centers.support(self.team.cpu, center).squared_length);
            let (mut shared, mut gaps) = (0.0, 0.0);
            for entry in &self.entries {
                let value = values[entry.column as usize];
                shared += value * value;
                gaps += (entry.value - value) * (entry.value - value);
            }
            let squared = (whole - shared) + gaps;
            if squared >= whole / 64.0 && squared >= 1e-290 {
                self.evaluations += 1;
                return self.rows.metric.cost_factor() * squared;
            }
        }
        self.cost(center)
    }

    #[inline]
    pub fn offer(&mut self, center: usize) -> Offer {
        Offer { center, cost: self.estimate(center) }
    }

    /// Whether the row belongs to `challenger` rather than `holder`: a tie goes to the lower index.
    #[inline]
    pub fn prefers(&mut self, challenger: Offer, holder: Offer) -> bool {
        let (mut new, mut old) = (challenger.cost, holder.cost);
        if self.by_entries && (new - old).abs() <= CLEAR_GAP * old {
            (new, old) = (self.cost(challenger.center), self.cost(holder.center));
        }
        new < old || (new == old && challenger.center < holder.center)
    }

    /// The nearest centre. [`estimates`](Self::estimates) then holds every centre's.
    pub fn nearest(&mut self) -> Offer {
        let count = self.centers.len();
        room(&mut self.costs, padded(count));
        if self.by_entries {
            (0..count).for_each(|center| self.costs[center] = self.estimate(center));
        } else {
            exact::costs_to(
                self.team.cpu,
                self.rows.metric,
                self.centers.points(),
                &self.dense,
                &mut self.costs,
            );
            self.evaluations += count as u64;
        }
        let least = self.costs[..count]
            .iter()
            .fold(f64::INFINITY, |least, &cost| if cost < least { cost } else { least });
        let mut best = Offer { center: 0, cost: f64::INFINITY };
        for center in 0..count {
            if self.costs[center] <= least * (1.0 + CLEAR_GAP) {
                let cost = if self.by_entries { self.cost(center) } else { self.costs[center] };
                if cost < best.cost {
                    best = Offer { center, cost };
                }
            }
        }
        best
    }

    pub fn estimates(&self) -> &[f64] {
        &self.costs[..self.centers.len()]
    }

    /// After [`nearest`](Self::nearest), the least estimate of any centre but `winner`.
    pub fn runner_up(&self, winner: usize) -> f64 {
        let (before, after) = self.estimates().split_at(winner);
        before
            .iter()
            .chain(&after[1..])
            .fold(f64::INFINITY, |least, &cost| if cost < least { cost } else { least })
    }
}
