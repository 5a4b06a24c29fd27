//! One assignment of whole rows: it solves the problem with divisible rows, rounds the result, and sees that
//! the limits hold. Where limits count rows, no row is divided, and the first solution is the result.
//!
//! ```text
//! tightening = 0
//! repeat
//!     solve for limits that are tighter by that much, and round
//!     stop if the given limits hold
//!     tightening = the heaviest divided row, and at least twice the last, but at most the heaviest row
//! until the tighter limits are not feasible
//! place the rows that are too heavy for the room that is left, and solve for the others
//! move and swap rows
//! ```
//!
//! [Rounding](super::rounding) changes a load by less than the heaviest row. So the loop is sure to stop with
//! the limits met, if they are feasible when tightened by that row's weight.

use super::integers::{Integer, Wide, Widest, sum};
use super::limits::{Limits, SizeOptions, Supplies, with_commas};
use super::repair::Repair;
use super::rounding::round;
use super::solver::{Optimum, Request, Solve, Solver};
use crate::base::{Buffer, Error, Result, WorkCounts, collect};
use crate::data::Centers;
use crate::exec::CheckMode;
use crate::source::LocalSource;

/// The solver in each integer type, by rising width.
#[allow(clippy::large_enum_variant, reason = "a fit has one, and a box could not fail as a `MemoryError`")]
enum AnySolver {
    Narrow(Solver<i128>),
    Wide(Solver<Wide>),
    Widest(Solver<Widest>),
}

impl AnySolver {
    /// The narrowest whose type has more than `bits`.
    fn new(source: &LocalSource, supplies: Supplies, n_clusters: usize, bits: u32) -> Result<Self> {
        match bits {
            _ if bits < i128::INFINITY_BITS => Solver::new(source, supplies, n_clusters).map(Self::Narrow),
            _ if bits < Wide::INFINITY_BITS => Solver::new(source, supplies, n_clusters).map(Self::Wide),
            _ => Solver::new(source, supplies, n_clusters).map(Self::Widest),
        }
    }

    /// The solver, and the bits of its type.
    fn get(&mut self) -> (&mut dyn Solve, u32) {
        match self {
            Self::Narrow(solver) => (solver, i128::INFINITY_BITS),
            Self::Wide(solver) => (solver, Wide::INFINITY_BITS),
            Self::Widest(solver) => (solver, Widest::INFINITY_BITS),
        }
    }
}

/// How an assignment came out.
pub(super) enum Assigned {
    /// By rounding an optimum with divisible rows.
    ByRounding,
    /// By [heuristics](super::repair), which promise nothing about the cost.
    ByRepair,
    /// The labels break a limit, and no way to meet all was found.
    Refused(Error),
}

/// Finds the assignments of one fit. It keeps the solver's state from pass to pass.
pub(super) struct Balancer<'a> {
    options: &'a SizeOptions,
    pub supplies: Supplies,
    pub limits: Vec<Limits<Widest>>,
    solver: AnySolver,
    /// The result of the last assignment. A row without supply has the label 0.
    pub labels: Buffer<u32>,
    pub work: WorkCounts,
}

/// The last problem with divisible rows that an assignment solved, and its rounded result.
pub(super) struct Solved {
    pub optimum: Optimum,
    pub limits: Vec<Limits<Widest>>,
    /// The heavy rows that took no part, in order.
    pub left_out: Vec<u32>,
    /// The loads of the labels.
    loads: Vec<Widest>,
    heaviest_divided: Widest,
}

impl Solved {
    /// Whether the row took part, and is not divided.
    pub fn is_whole(&self, row: u32) -> bool {
        self.left_out.binary_search(&row).is_err()
            && self.optimum.shares.binary_search_by_key(&row, |share| share.row).is_err()
    }
}

impl<'a> Balancer<'a> {
    pub fn new(source: &LocalSource, options: &'a SizeOptions, n_clusters: usize) -> Result<Self> {
        options.check(source.rows.len(), n_clusters)?;
        let supplies = Supplies::new(options.balance, &source.rows, source.stats, source.exec)?;
        let limits = options.limits(&supplies, n_clusters)?;
        // A sum of limits has at most k times the total.
        let bits = (supplies.total * Widest::from_u64(n_clusters as u64)).unsigned_abs().bit_width();
        let (solver, labels) =
            (AnySolver::new(source, supplies, n_clusters, bits + 4)?, Buffer::zeroed(source.rows.len())?);
        Ok(Self { options, supplies, limits, solver, labels, work: WorkCounts::default() })
    }

    /// Drops the warm start, before a run whose centres are unrelated to the last ones.
    pub fn forget_prices(&mut self) {
        self.solver.get().0.forget_prices();
    }

    /// Sets `labels`.
    pub fn assign(&mut self, source: &mut LocalSource, centers: &Centers) -> Result<Assigned> {
        let (rounded, tightening) = self.solve_and_round(source, centers, false)?;
        if self.are_met(&rounded.loads) {
            return Ok(Assigned::ByRounding);
        }
        let Solved { optimum, mut loads, .. } =
            self.solve_without_heavy_rows(source, centers, &rounded.optimum, tightening)?.unwrap_or(rounded);
        if !self.are_met(&loads) {
            self.with_repair(source, centers, &optimum, |repair, labels| {
                repair.exchange_rows(labels, &mut loads)
            })?;
        }
        Ok(if self.are_met(&loads) { Assigned::ByRepair } else { Assigned::Refused(self.refusal(&loads)) })
    }

    /// The loop at the top of this file. Also returns the last tightening that it has tried.
    pub fn solve_and_round(
        &mut self,
        source: &mut LocalSource,
        centers: &Centers,
        lowest_prices: bool,
    ) -> Result<(Solved, Widest)> {
        // A load is a whole number of units, so it changes by at most one unit less than a row's supply.
        let (total, enough) = (self.supplies.total, self.supplies.heaviest - Widest::ONE);
        let (mut tightening, mut limits) = (Widest::ZERO, collect(self.limits.iter().copied())?);
        loop {
            let solved = self.solve_once(source, centers, limits, Vec::new(), lowest_prices)?;
            let next = (solved.heaviest_divided - Widest::ONE).max(tightening + tightening).min(enough);
            if next > tightening
                && !self.are_met(&solved.loads)
                && let Some(tighter) = tighten(&self.limits, total, next)?
            {
                (tightening, limits) = (next, tighter);
            } else {
                return Ok((solved, next));
            }
        }
    }

    /// Finds the most, up to `tightening`, by which the limits can be tightened. It places the heavier rows
    /// by a heuristic, starting from the labels of the `last` optimum, and solves for the others. Returns
    /// `None` if that leaves them no feasible limits.
    fn solve_without_heavy_rows(
        &mut self,
        source: &mut LocalSource,
        centers: &Centers,
        last: &Optimum,
        tightening: Widest,
    ) -> Result<Option<Solved>> {
        let total = self.supplies.total;
        let Some((tightening, _)) = tighten_as_far_as_possible(&self.limits, total, tightening)? else {
            return Ok(None);
        };
        let (placed, heavy_loads) = self.with_repair(source, centers, last, |repair, labels| {
            repair.place_heavy_rows(tightening + Widest::ONE, labels)
        })?;
        let rest = total - sum(heavy_loads.iter().copied());
        let less = |(limits, &load): (&Limits<Widest>, &Widest)| Limits {
            min: (limits.min - load).max(Widest::ZERO),
            max: (limits.max - load).clamp(Widest::ZERO, rest),
        };
        let remaining = collect(self.limits.iter().zip(&heavy_loads).map(less))?;
        let Some((_, limits)) =
            tighten_as_far_as_possible(&remaining, rest, tightening)?.filter(|_| rest > Widest::ZERO)
        else {
            return Ok(None);
        };
        let mut left_out = collect(placed.iter().map(|&(row, _)| row))?;
        left_out.sort_unstable();
        let mut solved = self.solve_once(source, centers, limits, left_out, false)?;
        placed.iter().for_each(|&(row, cluster)| self.labels[row as usize] = cluster);
        solved.loads.iter_mut().zip(heavy_loads).for_each(|(load, heavy)| *load += heavy);
        Ok(Some(solved))
    }

    /// Tries integer types of rising width, until one is wide enough, as [`Widest`] always is.
    fn solve_once(
        &mut self,
        source: &mut LocalSource,
        centers: &Centers,
        limits: Vec<Limits<Widest>>,
        left_out: Vec<u32>,
        lowest_prices: bool,
    ) -> Result<Solved> {
        let request = &Request { centers, limits: &limits, left_out: &left_out, lowest_prices };
        let optimum = loop {
            let (solver, bits) = self.solver.get();
            if let Some(optimum) = solver.solve(source, request, &mut self.labels, &mut self.work)? {
                break optimum;
            }
            self.solver = AnySolver::new(source, self.supplies, limits.len(), bits)?;
        };
        let (loads, heaviest_divided) = round(&optimum, &mut self.labels)?;
        let solved = Solved { optimum, limits, left_out, loads, heaviest_divided };
        if source.exec.check == CheckMode::Audit {
            super::audit::audit(source, self, centers, &solved)?;
        }
        Ok(solved)
    }

    fn are_met(&self, loads: &[Widest]) -> bool {
        self.options.is_equal()
            || self.limits.iter().zip(loads).all(|(limits, &load)| limits.excess(load) == Widest::ZERO)
    }

    fn refusal(&self, loads: &[Widest]) -> Error {
        let excess = |cluster: usize| self.limits[cluster].excess(loads[cluster]);
        let cluster = (0..loads.len()).rev().max_by_key(|&cluster| excess(cluster).abs()).unwrap_or(0);
        let (side, name, limit) = match self.options.of(cluster) {
            [_, max] if excess(cluster) > Widest::ZERO => ("above", "size_max", max),
            [min, _] => ("below", "size_min", min),
        };
        let [load, limit] = [self.supplies.to_weight(loads[cluster]), limit].map(with_commas);
        let cause = format!(
            "Found no way to keep the rows whole within these limits: cluster {cluster} has a weight of {load}, {side} its {name} of {limit}."
        );
        self.options.refuse_with_advice(&cause, &self.supplies, loads.len())
    }

    /// Runs `work` with the heuristics for tight limits.
    fn with_repair<R>(
        &mut self,
        source: &LocalSource,
        centers: &Centers,
        optimum: &Optimum,
        work: impl FnOnce(&Repair, &mut [u32]) -> Result<R>,
    ) -> Result<R> {
        let rows = &self.supplies.cost_rows(source.rows);
        let matrix = optimum.matrix(rows, centers, source);
        work(
            &Repair { matrix, rows: &source.rows, supplies: &self.supplies, limits: &self.limits },
            &mut self.labels,
        )
    }
}

/// The `limits`, each tighter by `amount`, if divisible rows of this `total` can still meet them. A limit
/// that no load can break stays as it is.
fn tighten(limits: &[Limits<Widest>], total: Widest, amount: Widest) -> Result<Option<Vec<Limits<Widest>>>> {
    let tighter = collect(limits.iter().map(|&Limits { min, max }| Limits {
        min: if min == Widest::ZERO { min } else { min + amount },
        // A cluster that is open keeps one unit, which gives it a price.
        max: if max == total { max } else { (max - amount).max(max.min(Widest::ONE)) },
    }))?;
    let (least, most) =
        (sum(tighter.iter().map(|limits| limits.min)), sum(tighter.iter().map(|limits| limits.max)));
    Ok(((least..=most).contains(&total) && tighter.iter().all(|limits| limits.min <= limits.max))
        .then_some(tighter))
}

/// Halves `amount` until the tighter limits are feasible, and returns both.
fn tighten_as_far_as_possible(
    limits: &[Limits<Widest>],
    total: Widest,
    mut amount: Widest,
) -> Result<Option<(Widest, Vec<Limits<Widest>>)>> {
    loop {
        match tighten(limits, total, amount)? {
            None if amount > Widest::ZERO => amount >>= 1,
            found => return Ok(found.map(|tighter| (amount, tighter))),
        }
    }
}
