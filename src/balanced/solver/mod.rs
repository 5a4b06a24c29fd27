//! Solves the [problem with divisible rows](super), pass after pass.
//!
//! # The optimality condition
//!
//! Give each cluster a dual price. A flow is optimal if it meets the limits, and complementary slackness
//! holds:
//!
//! 1. Each row sends flow only to clusters `j` that minimise `cost(i, j) + price[j]`.
//! 2. `price[j] > 0` only if `load[j] = max[j]`, and `price[j] < 0` only if `load[j] = min[j]`.
//!
//! So a positive price keeps rows out of a full cluster, and a negative one draws rows into a cluster that
//! needs them. Three terms recur, for a row `i` in cluster `a` and another cluster `b`:
//!
//! - The *move cost* is `cost(i, b) - cost(i, a)`. It does not depend on the prices.
//! - The *reduced cost* is the move cost plus `price[b] - price[a]`. Condition 1 says that none is negative.
//! - The row's *margin* is its least reduced cost over all `b`. The solver stores a lower bound on it.
//!
//! # The steps
//!
//! 1. Merge equal rows, so that a path moves any number of copies: [`duplicates`].
//! 2. Label each row by condition 1, under the last pass's prices. Bounds from that pass skip most of the
//!    work: [`label`], [`strips`].
//! 3. If the loads are far from the limits, guess better prices and label again: [`multiscale`], [`newton`],
//!    [`level`].
//! 4. Remove the remaining imbalance by successive shortest paths. Each augmenting path moves a chain of rows
//!    and raises prices, so that condition 1 stays true: [`rebalance`], [`shortest_paths`], [`flow`],
//!    [`prices`]. The paths need the cheapest row to move between two clusters, which is found lazily, from
//!    lower bounds: [`lazy_edges`], [`edge`], [`batch`].
//! 5. Of the optimal flows, pick the one that the contract names. So the result depends on no guess and no
//!    filter: [`ties`].

mod batch;
mod duplicates;
mod edge;
mod flow;
mod label;
mod lazy_edges;
mod level;
mod multiscale;
mod newton;
mod prices;
mod rebalance;
mod shortest_paths;
mod strips;
mod ties;

use self::duplicates::{Groups, find_duplicates};
use self::flow::Flow;
pub(super) use self::flow::Share;
use self::level::{Hints, Level, TIED};
use self::multiscale::Problem;
use self::prices::Prices;
use self::ties::TieBreaker;
use super::costs::{CostMatrix, CostScale, RowCosts, cost_bits, new_cache};
use super::integers::{Integer, Widest};
use super::limits::{Limits, Supplies};
use super::screen::Screen;
use crate::assign::Drift;
use crate::base::{Result, WorkCounts, collect, filled, push, reserve, zeros};
use crate::data::{Centers, Rows, Selection, sort_by_label};
use crate::exec::{Executor, blocks};
use crate::search::{Index, SlotOrder};
use crate::seed::Seeder;
use crate::source::LocalSource;

/// From this mean cluster size on, the last pass's imbalance predicts the next one's.
const MIN_PREDICTABLE_SIZE: usize = 100;
/// A sort groups each cluster's rows by whether their margins are above these multiples of its
/// [depth](Hints::depths).
const SHELLS: [f32; 3] = [1.0, 2.0, 4.0];
/// The position of a row that takes no part.
const ABSENT: u32 = u32::MAX;
/// This bit in a label of the level marks a tied row, and the others then hold its number among those.
const NUMBERED: u32 = 1 << 31;

/// The optimum of the problem with divisible rows. Each other row lies wholly in the cluster of its label.
pub(super) struct Optimum {
    /// In order of row.
    pub shares: Vec<Share<Widest>>,
    pub loads: Vec<Widest>,
    /// In the units of [`Widest`]'s costs, under a [`CostScale`] with these `cost_bits`.
    pub prices: Vec<Widest>,
    pub cost_bits: i32,
}

impl Optimum {
    /// The exact costs of the `rows`, on the scale of the prices.
    pub fn matrix<'a>(
        &self,
        rows: &'a Rows,
        centers: &'a Centers,
        source: &LocalSource<'a>,
    ) -> CostMatrix<'a> {
        let scale = CostScale::new(rows, source.stats, self.cost_bits, Widest::PRECISION);
        CostMatrix { rows, centers, scale, cache: &[], exec: source.exec }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub centers: &'a Centers,
    pub limits: &'a [Limits<Widest>],
    /// Rows that take no part.
    pub left_out: &'a [u32],
    /// Whether the prices must depend on the costs alone, and not on any filter or any earlier pass.
    pub lowest_prices: bool,
}

/// A [`Solver`] in any integer type.
pub(super) trait Solve {
    fn forget_prices(&mut self);

    /// Writes the `labels`, which are 0 for rows without supply and for those left out. Returns `None` if the
    /// type is too narrow to be sure of them.
    fn solve(
        &mut self,
        source: &mut LocalSource,
        request: &Request,
        labels: &mut [u32],
        work: &mut WorkCounts,
    ) -> Result<Option<Optimum>>;
}

pub(super) struct Solver<I> {
    supplies: Supplies,
    /// The rows of the finest level. `None` stands for all rows of X, in order.
    selection: Option<Selection>,
    /// For each row of X, its row in the level.
    positions: Vec<u32>,
    level: Level<I>,
    prices: Prices<I>,
    hints: Hints,
    /// The centres of the last call, and the `cost_bits` of the scale for which the prices and the bounds
    /// hold.
    last: Option<(Centers, i32)>,
    /// The imbalance that the last call began with, if it was of the same run.
    imbalance: Option<usize>,
    /// The changes of label in the last call.
    n_relabelled: usize,
    /// Those since the level was sorted.
    n_out_of_order: usize,
}

impl<I: Integer> Solver<I> {
    pub fn new(source: &LocalSource, supplies: Supplies, n_clusters: usize) -> Result<Self> {
        let (given, rows, exec) = (&source.rows, supplies.cost_rows(source.rows), source.exec);
        let (mut positions, mut amounts, mut selection) = (zeros(rows.len())?, Vec::new(), None);
        let duplicates = find_duplicates(&rows, n_clusters, exec)?;
        let position = |row: usize| duplicates.as_ref().map_or(row as u32, |found| found.groups[row]);
        exec.par_fill(&mut positions, |row| if supplies.has(given, row) { position(row) } else { ABSENT })?;
        if let Some(Groups { first_rows, groups }) = duplicates {
            amounts = filled(first_rows.len(), I::ZERO)?;
            exec.for_each(8, groups.iter().enumerate(), |(row, &group)| {
                amounts[group as usize] += supplies.of(given, row)
            })?;
            selection = Some(rows.select(first_rows, exec)?);
        } else if supplies.by_weight {
            amounts = filled(rows.len(), I::ZERO)?;
            exec.par_fill(&mut amounts, |row| supplies.of(given, row))?;
        }
        // All rows start in cluster 0.
        let (labels, mut loads) = (zeros(view(rows, &selection).len())?, filled(n_clusters, I::ZERO)?);
        loads[0] = I::from_widest(supplies.total);
        let (level, prices) =
            (Level::new(None, Flow::new(amounts, labels, loads))?, Prices::zero(n_clusters)?);
        let (hints, (last, imbalance, n_relabelled, n_out_of_order)) =
            (Hints::none(n_clusters)?, Default::default());
        Ok(Self {
            supplies,
            selection,
            positions,
            level,
            prices,
            hints,
            last,
            imbalance,
            n_relabelled,
            n_out_of_order,
        })
    }

    /// Tells the strips how far the centres have moved, or starts afresh. Returns the scale of the costs.
    fn follow(&mut self, source: &LocalSource, centers: &Centers) -> Result<CostScale> {
        let LocalSource { stats, scaling, exec, .. } = *source;
        // The last scale serves for as long as it holds all costs, and wastes few bits.
        let needed = cost_bits(stats, centers, exec)?;
        let kept = self.last.take().filter(|(_, bits)| (needed..needed + 16).contains(bits));
        let bits = kept.as_ref().map_or(needed + 1, |&(_, bits)| bits);
        let scale = CostScale::new(&self.supplies.cost_rows(source.rows), stats, bits, I::PRECISION);
        self.last = Some((centers.copy(exec)?, bits));
        let Some((old, _)) = kept else {
            self.level.strips.forget();
            self.hints = Hints::none(centers.len())?;
            self.prices = Prices::zero(centers.len())?;
            (self.imbalance, self.n_relabelled, self.n_out_of_order) =
                (None, self.positions.len(), self.positions.len());
            return Ok(scale);
        };
        if old.equals(centers, exec)? {
            self.imbalance = Some(0);
            return Ok(scale);
        }
        // The absolute error covers the underflow of the costs on either side of the move.
        let padded = |&moved: &f32| if moved > 0.0 { moved + scaling.error_bound.absolute } else { 0.0 };
        self.level.strips.moves =
            Some(collect(Drift::between(scaling, &old, centers, exec)?.moves.iter().map(padded))?);
        Ok(scale)
    }

    /// Whether the clusters are large enough to fill strips, half of the labels have changed since the last
    /// sort, and they have become steady enough for a new order to last.
    fn sort_pays(&self) -> bool {
        let n_rows = self.positions.len();
        self.level.len() >= 2 * self.level.strips.size * self.prices.sink()
            && self.n_out_of_order > n_rows / 2
            && self.n_relabelled < n_rows / 8
    }

    /// Sorts the level's rows by label, so that each strip has few cheapest centres, and then roughly by
    /// margin, so that the rows deep inside a cluster have strips of their own.
    fn sort(&mut self, all: Rows, exec: &Executor) -> Result<()> {
        let Level { flow, strips, margins, .. } = &mut self.level;
        let (mut order, mut numbers) = (zeros::<u32>(flow.labels.len())?, zeros(flow.labels.len())?);
        let key = |row: usize| {
            let (label, depth) = (flow.labels[row], self.hints.depths[flow.labels[row] as usize]);
            let shell = SHELLS.iter().filter(|&&shell| margins[row] > shell * depth).count();
            Some((label * (SHELLS.len() as u32 + 1) + shell as u32, row as u32))
        };
        sort_by_label(key, flow.loads.len() * (SHELLS.len() + 1), &mut order, exec)?;
        let (mut supplies, mut labels) = (filled(flow.supplies.len(), I::ZERO)?, zeros(order.len())?);
        exec.par_fill(&mut supplies, |row| flow.supplies[order[row] as usize])?;
        exec.par_fill(&mut labels, |row| flow.labels[order[row] as usize])?;
        (flow.supplies, flow.labels) = (supplies, labels);
        exec.for_each(8, (0..).zip(&order), |(number, &row)| numbers[row as usize] = number)?;
        let mut positions = zeros(self.positions.len())?;
        exec.par_fill(&mut positions, |row| {
            numbers.get(self.positions[row] as usize).copied().unwrap_or(ABSENT)
        })?;
        (self.positions, self.selection) = (positions, Some(view(all, &self.selection).select(order, exec)?));
        self.hints.shares.iter_mut().for_each(|share| share.row = numbers[share.row as usize]);
        strips.forget();
        self.n_out_of_order = 0;
        Ok(())
    }

    /// Takes `rows` out of the problem, or puts them back. `places` holds their positions meanwhile.
    fn leave_out(&mut self, source: &LocalSource, rows: &[u32], places: &mut [u32]) {
        let flow = &mut self.level.flow;
        for (&row, place) in rows.iter().zip(places) {
            std::mem::swap(&mut self.positions[row as usize], place);
            let supply: I = self.supplies.of(&source.rows, row as usize);
            let (position, change) =
                if *place == ABSENT { (self.positions[row as usize], supply) } else { (*place, -supply) };
            flow.supplies[position as usize] += change;
            flow.loads[flow.labels[position as usize] as usize] += change;
        }
    }

    /// Runs the [steps](self) up to the choice among ties. Returns the shares of all rows that may be tied,
    /// in order of row, and the loads.
    fn optimize(
        &mut self,
        source: &mut LocalSource,
        request: &Request,
        limits: &[Limits<I>],
        scale: CostScale,
    ) -> Result<(Vec<Share<I>>, Vec<I>)> {
        let (rows, index) = (
            &view(self.supplies.cost_rows(source.rows), &self.selection),
            &Index::new(source.scaling, SlotOrder::ByNumber),
        );
        let (level, cache) = (&mut self.level, &new_cache(rows, limits.len())?);
        let mut seeder = Seeder { rows, ..source.seeder() };
        let screen = &Screen::new(seeder.search(index, request.centers)?, scale).with_cache(cache);
        let expected = self.imbalance.filter(|_| level.len() >= MIN_PREDICTABLE_SIZE * limits.len());
        let mut problem = Problem { level, limits, screen, prices: &mut self.prices, hints: &mut self.hints };
        let (mut shares, imbalance) = problem.solve(expected, request.lowest_prices)?;
        self.imbalance = Some(imbalance);
        let (encoding, flow, n_divided) =
            (screen.search.context.encoded_rows.encoding, &level.flow, shares.len());
        let mut loads = collect(flow.loads.iter().copied())?;
        for &Share { row, cluster, flow: amount } in &shares {
            loads[flow.labels[row as usize] as usize] -= amount;
            loads[cluster as usize] += amount;
        }
        for row in rows.filter(|row| level.margins[row] == TIED, seeder.exec)? {
            if flow.supply(row) > I::ZERO
                && shares[..n_divided].binary_search_by_key(&row, |share| share.row).is_err()
            {
                push(&mut shares, Share { row, cluster: flow.labels[row as usize], flow: flow.supply(row) })?;
            }
        }
        shares.sort_unstable_by_key(|share| share.row);
        let work = WorkCounts {
            filter_distances: level.work.filter_distances,
            referee_distances: level.disputes,
            ..WorkCounts::default()
        };
        seeder.chooser.record_pass(encoding, work, rows, limits.len());
        level.work.referee_distances += std::mem::take(&mut level.disputes);
        Ok((shares, loads))
    }

    /// Writes the labels of the rows of X that do not tie. Returns the others in order, with their numbers in
    /// `tied`.
    fn write_labels(&mut self, tied: &[u32], labels: &mut [u32], exec: &Executor) -> Result<Vec<(u32, u32)>> {
        let own = &mut self.level.flow.labels;
        let saved = collect(
            tied.iter()
                .enumerate()
                .map(|(number, &row)| std::mem::replace(&mut own[row as usize], NUMBERED | number as u32)),
        )?;
        let (work, size) = (4 * labels.len(), exec.task_size(labels.len(), 4 * labels.len(), 1 << 14));
        let tasks =
            blocks(0..labels.len(), size).zip(labels.chunks_mut(size).zip(self.positions.chunks(size)));
        let threads = exec.par_fold(
            work,
            tasks,
            <(Vec<_>, usize)>::default,
            |(found, n_changed), (rows, (labels, positions))| {
                for (row, (label, &position)) in rows.zip(labels.iter_mut().zip(positions)) {
                    match own.get(position as usize).copied().unwrap_or(0) {
                        marked @ NUMBERED.. => push(found, (row as u32, marked - NUMBERED))?,
                        new => *n_changed += usize::from(std::mem::replace(label, new) != new),
                    }
                }
                Ok(())
            },
        )?;
        tied.iter().zip(saved).for_each(|(&row, label)| own[row as usize] = label);
        self.n_relabelled = threads.iter().map(|thread| thread.1).sum();
        self.n_out_of_order += self.n_relabelled;
        let mut all = Vec::new();
        for (found, _) in threads {
            reserve(&mut all, found.len())?;
            all.extend(found);
        }
        all.sort_unstable();
        Ok(all)
    }
}

fn view<'a>(all: Rows<'a>, selection: &'a Option<Selection>) -> Rows<'a> {
    selection.as_ref().map_or(all, |selection| all.view(selection))
}

impl<I: Integer> Solve for Solver<I> {
    fn forget_prices(&mut self) {
        self.last = None;
    }

    fn solve(
        &mut self,
        source: &mut LocalSource,
        request: &Request,
        labels: &mut [u32],
        work: &mut WorkCounts,
    ) -> Result<Option<Optimum>> {
        let (exec, given, supplies, Request { centers, left_out, .. }) =
            (source.exec, source.rows, self.supplies, *request);
        let narrow = |&Limits { min, max }: &Limits<Widest>| Limits {
            min: I::from_widest(min),
            max: I::from_widest(max),
        };
        let (limits, all) = (&collect(request.limits.iter().map(narrow))?, &supplies.cost_rows(given));
        let scale = self.follow(source, centers)?;
        if self.sort_pays() {
            self.sort(*all, exec)?;
        }
        let mut places = filled(left_out.len(), ABSENT)?;
        self.leave_out(source, left_out, &mut places);
        let (tied, loads) = self.optimize(source, request, limits, scale)?;
        let mut tied_rows = collect(tied.iter().map(|share| share.row))?;
        tied_rows.dedup();
        let copies = self.write_labels(&tied_rows, labels, exec)?;
        self.leave_out(source, left_out, &mut places);
        *work += std::mem::take(&mut self.level.work);

        let (matrix, level_rows) =
            (CostMatrix { rows: all, centers, scale, cache: &[], exec }, &view(*all, &self.selection));
        let mut breaker = TieBreaker::new(
            &self.prices,
            RowCosts::new(CostMatrix { rows: level_rows, ..matrix }),
            limits,
            loads,
            exec.poller(),
        )?;
        // Each tied row of the level has its class, and the last cluster that one of its copies took.
        let mut classes = Vec::new();
        for shares in tied.chunk_by(|a, b| a.row == b.row) {
            let Some(class) = breaker.add(shares)? else { return Ok(None) };
            push(&mut classes, (class, None))?;
        }
        let (mut costs, mut shares) = (RowCosts::new(matrix), Vec::new());
        for (row, number) in copies {
            let ((class, last), supply) = (&mut classes[number as usize], supplies.of(&given, row as usize));
            // Rows without weight are merged whatever their values, and so rank the centres differently.
            let hint = last.filter(|_| all.is_active(row as usize));
            breaker.place(*class, supply, hint, (row, &mut costs), |cluster, flow| {
                (labels[row as usize], *last) = (cluster, Some(cluster));
                if flow < supply {
                    push(&mut shares, Share { row, cluster, flow: flow.to_widest() })
                } else {
                    Ok(())
                }
            })?;
        }
        let shift = Widest::PRECISION.width() - I::PRECISION.width();
        let prices =
            collect((0..limits.len()).map(|cluster| self.prices.dual(cluster).to_widest() << shift))?;
        let loads = collect(breaker.loads.iter().map(|load| load.to_widest()))?;
        Ok(Some(Optimum { shares, loads, prices, cost_bits: scale.cost_bits }))
    }
}
