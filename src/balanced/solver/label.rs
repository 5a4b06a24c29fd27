//! Labels a level's rows under fixed prices, which establishes condition 1 of [the solver](super).
//!
//! Each [strip](super::strips) is scored against the *candidates* that its margins do not rule out. The
//! filter decides a row if it can prove a positive margin. The referee decides the others, and finds the
//! ties.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{f32x16, mask32x16, prelude::*};

use super::flow::supply_of;
use super::level::{Level, TIED, rows_of};
use super::prices::Prices;
use super::strips::{Changes, NO_MARGIN, Strip};
use crate::balanced::costs::RowCosts;
use crate::balanced::integers::Integer;
use crate::balanced::limits::Limits;
use crate::balanced::screen::Screen;
use crate::base::{Result, ensure_len, filled, push, reserve};
use crate::data::RowSet;
use crate::exec::blocks;
use crate::kernel::tile::{Line, TILE};
use crate::kernel::{set_bits, vectorized};
use crate::search::{PricedScratch, ROUNDING, ScoredTile};

/// One strip, with its part of the level's arrays.
struct StripView<'a> {
    rows: Range<usize>,
    strip: &'a mut Strip,
    center_margins: &'a mut [Line],
    labels: &'a mut [u32],
    row_margins: &'a mut [f32],
}

/// One thread's state.
struct Labeller<'a, I> {
    screen: &'a Screen<'a>,
    rows: RowSet<'a>,
    supplies: &'a [I],
    prices: &'a Prices<I>,
    costs: RowCosts<'a>,
    load_changes: Vec<I>,
    /// The candidates of the current strip, and their prices in the units of scores.
    candidates: Vec<u32>,
    candidate_prices: Vec<f32>,
    /// For each candidate and lane, the least reduced cost so far.
    least: Vec<Line>,
    /// For each centre, whether a row of the current strip has it as its label.
    is_label: Vec<bool>,
    /// The candidates that the filter cannot rule out for some rows of the current tile, with a bit for each.
    rivals: Vec<(u32, u16)>,
    cheapest: Vec<u32>,
    rows_visited: u64,
    filter_distances: u64,
    has_ties: bool,
}

impl<I: Integer> Level<I> {
    /// Puts each row in a cluster that minimises its cost plus price, and stores its margin. See
    /// [`Hints`](super::level::Hints) for `depths`.
    pub fn label(
        &mut self,
        screen: &Screen,
        limits: &[Limits<I>],
        prices: &Prices<I>,
        depths: &[f32],
    ) -> Result<()> {
        let (exec, n_rows, n_clusters) = (screen.matrix().exec, self.len(), limits.len());
        let changes = &self.strips.advance(prices.of_clusters(), screen)?;
        let (size, stride) = (self.strips.size, changes.prices.len());
        let work = n_rows.saturating_mul(screen.matrix().rows.row_work() * n_clusters.div_ceil(4));
        let count = exec.task_size(self.strips.strips.len(), work, (1 << 14) / size + 1);
        let of_strips =
            self.strips.strips.chunks_mut(count).zip(self.strips.margins.chunks_mut(count * stride));
        let of_rows = self.flow.labels.chunks_mut(count * size).zip(self.margins.chunks_mut(count * size));
        let new_state = || {
            (
                Labeller::new(screen, rows_of(&self.drawn, n_rows), &self.flow.supplies, prices),
                PricedScratch::default(),
            )
        };
        let tasks = blocks(0..n_rows, count * size).zip(of_strips.zip(of_rows));
        let threads = exec.par_fold(work, tasks, new_state, |(labeller, scratch), task| {
            let (rows, ((strips, center_margins), (labels, row_margins))) = task;
            let of_strips = strips.iter_mut().zip(center_margins.chunks_mut(stride));
            let of_rows = labels.chunks_mut(size).zip(row_margins.chunks_mut(size));
            for (rows, ((strip, center_margins), (labels, row_margins))) in
                blocks(rows, size).zip(of_strips.zip(of_rows))
            {
                let view = &mut StripView { rows, strip, center_margins, labels, row_margins };
                let rest = labeller.choose_candidates(view, changes, depths)?;
                labeller.label_strip(view, rest, scratch)?;
            }
            Ok(())
        })?;
        self.work.rows_visited =
            self.work.rows_visited.max(threads.iter().map(|thread| thread.0.rows_visited).sum());
        let mut has_ties = false;
        for (labeller, _) in threads {
            self.flow.loads.iter_mut().zip(labeller.load_changes).for_each(|(load, change)| *load += change);
            self.work.filter_distances += labeller.filter_distances;
            self.disputes += labeller.costs.referee.evaluations;
            has_ties |= labeller.has_ties;
        }
        if has_ties { self.spread_ties(screen, prices, limits) } else { Ok(()) }
    }

    /// Puts each tied row in whichever of its cheapest clusters then has the least excess. Otherwise many
    /// rows that tie would all take one label, and need an augmenting path each.
    fn spread_ties(&mut self, screen: &Screen, prices: &Prices<I>, limits: &[Limits<I>]) -> Result<()> {
        let (mut costs, mut cheapest, rows) =
            (RowCosts::new(screen.matrix()), Vec::new(), rows_of(&self.drawn, self.len()));
        let tied = || (0..rows.len()).filter(|&row| self.margins[row] == TIED);
        let (flow, exec) = (&mut self.flow, screen.matrix().exec);
        exec.for_each(8, tied(), |row| {
            flow.loads[flow.labels[row] as usize] -= supply_of(&flow.supplies, row)
        })?;
        exec.try_for_each(8 * limits.len(), tied(), |row| {
            costs.load(rows.get(row) as u32)?;
            prices.find_cheapest(&mut costs, flow.labels[row], &mut cheapest)?;
            let supply = flow.supply(row as u32);
            let excess = |&cluster: &usize| {
                let load = flow.loads[cluster] + supply;
                load - limits[cluster].target(load, prices.dual(cluster))
            };
            let label = cheapest.iter().map(|&center| center as usize).min_by_key(excess).unwrap_or(0);
            flow.labels[row] = label as u32;
            flow.loads[label] += supply;
            Ok(())
        })?;
        self.work.referee_distances += costs.referee.evaluations;
        Ok(())
    }
}

impl<'a, I: Integer> Labeller<'a, I> {
    fn new(screen: &'a Screen<'a>, rows: RowSet<'a>, supplies: &'a [I], prices: &'a Prices<I>) -> Self {
        let (load_changes, candidates, candidate_prices, least, is_label, rivals, cheapest) =
            Default::default();
        let (costs, (rows_visited, filter_distances, has_ties)) =
            (RowCosts::new(screen.matrix()), Default::default());
        Self {
            screen,
            rows,
            supplies,
            prices,
            costs,
            load_changes,
            candidates,
            candidate_prices,
            least,
            is_label,
            rivals,
            cheapest,
            rows_visited,
            filter_distances,
            has_ties,
        }
    }

    /// Brings the strip's margins up to date, and lists the centres whose margins are within the `depths` of
    /// its clusters. Returns the least margin of the others.
    fn choose_candidates(&mut self, view: &mut StripView, changes: &Changes, depths: &[f32]) -> Result<f32> {
        let (StripView { strip, center_margins, .. }, n_clusters) = (view, depths.len());
        if self.load_changes.is_empty() {
            self.load_changes = filled(n_clusters, I::ZERO)?;
            ensure_len(&mut self.is_label, n_clusters)?;
            reserve(&mut self.candidates, n_clusters)?;
            reserve(&mut self.candidate_prices, n_clusters)?;
            reserve(&mut self.cheapest, n_clusters)?;
        }
        let own_depths = strip.cheapest.iter().map(|&center| depths[center as usize]);
        let depth = own_depths.reduce(f32::max).unwrap_or(f32::INFINITY);
        self.candidates.clear();
        let rest = vectorized!(self.screen.matrix().exec.cpu, |simd| {
            strip.follow(simd, self.screen, center_margins, changes);
            let flat: &mut [f32] = cast_slice_mut(center_margins);
            flat[n_clusters..].fill(NO_MARGIN);
            strip.cheapest.iter().for_each(|&center| flat[center as usize] = 0.0);
            let mut rest = f32x16::splat(simd, NO_MARGIN);
            for (first, margins) in (0..).step_by(16).zip(&**center_margins) {
                let is_beyond = margins.load(simd).simd_gt(depth);
                rest = is_beyond.select(rest.min(margins.load(simd)), rest);
                let within = set_bits(!is_beyond.to_bitmask() & 0xffff).map(|lane| first + lane as u32);
                self.candidates.extend(within.filter(|&center| center < n_clusters as u32));
            }
            rest.reduce_min()
        });
        let prices: &[f32] = cast_slice(&changes.prices);
        self.candidate_prices.clear();
        self.candidate_prices.extend(self.candidates.iter().map(|&center| prices[center as usize]));
        Ok(rest)
    }

    /// Renews the labels, and the margins of the candidates. The other centres' margins, of which `rest` is
    /// the least, stay true, since a row's label changes only to a centre that is no dearer.
    fn label_strip(&mut self, view: &mut StripView, rest: f32, scratch: &mut PricedScratch) -> Result<()> {
        if let ([only], [_]) = (&self.candidates[..], &view.strip.cheapest[..]) {
            let only = *only;
            view.row_margins.fill(rest);
            if view.labels.iter().fold(false, |any, &label| any | (label != only)) {
                (0..view.rows.len()).for_each(|index| self.relabel(view, index, only));
            }
            self.is_label[only as usize] = false;
            cast_slice_mut(view.center_margins)[only as usize] = NO_MARGIN;
            return Ok(());
        }
        let candidates = std::mem::take(&mut self.candidates);
        self.rows_visited += view.rows.len() as u64;
        self.filter_distances += (view.rows.len() * candidates.len()) as u64;
        ensure_len(&mut self.least, candidates.len())?.fill(Line([NO_MARGIN; TILE]));
        (view.strip.max_weight, view.strip.max_cost) = (0.0, 0.0);
        let (screen, rows) = (self.screen, self.rows.clone());
        let rows = &rows.part(view.rows.clone());
        screen.search.score_tiles(rows.clone(), &candidates, scratch, &mut |tile| {
            self.label_tile(view, rows, &candidates, rest, tile)
        })?;
        view.strip.cheapest.clear();
        let margins: &mut [f32] = cast_slice_mut(view.center_margins);
        vectorized!(screen.matrix().exec.cpu, |simd| {
            for (&center, least) in candidates.iter().zip(&self.least) {
                margins[center as usize] = least.load(simd).reduce_min();
            }
        });
        let mut labels =
            candidates.iter().filter(|&&center| std::mem::take(&mut self.is_label[center as usize]));
        labels.try_for_each(|&center| push(&mut view.strip.cheapest, center))?;
        self.candidates = candidates;
        Ok(())
    }

    #[inline(always)]
    fn label_tile(
        &mut self,
        view: &mut StripView,
        rows: &RowSet,
        candidates: &[u32],
        rest: f32,
        tile: &ScoredTile,
    ) -> Result<()> {
        let (screen, n_lanes) = (self.screen, TILE.min(rows.len() - tile.first));
        let (guesses, undecided) = vectorized!(screen.search.context.exec.cpu, |simd| {
            let (weights, zero, none) =
                (screen.weights(rows, tile), f32x16::splat(simd, 0.0), f32x16::splat(simd, NO_MARGIN));
            let (guesses, bounds) = tile.cheapest(simd, &weights, &self.candidate_prices, screen.slack);
            let is_valid = mask32x16::from_bitmask(simd, (1 << n_lanes) - 1);
            // A reduced cost that is not provably positive counts as zero, which holds once the referee has
            // spoken.
            let reduced_for = |candidate: u32, scores: &Line, price: f32| {
                let reduced = bounds.difference(scores.load(simd), price);
                (is_valid & !guesses.simd_eq(candidate))
                    .select(reduced.simd_gt(zero).select(reduced, zero), none)
            };
            let priced = || (0..).zip(tile.scores.iter().zip(&self.candidate_prices));
            let mut margins = f32x16::splat(simd, rest);
            for ((candidate, (scores, &price)), least) in priced().zip(&mut self.least) {
                let reduced = reduced_for(candidate, scores, price);
                least.store(least.load(simd).min(reduced));
                margins = margins.min(reduced);
            }
            view.row_margins[tile.first..][..n_lanes].copy_from_slice(&margins.to_array()[..n_lanes]);
            // A maximum would ignore a NaN.
            let own_cost = bounds.own_cost.simd_ge(zero).select(bounds.own_cost, zero + f32::INFINITY);
            view.strip.max_cost = view.strip.max_cost.max(is_valid.select(own_cost, zero).reduce_max());
            view.strip.max_weight = view.strip.max_weight.max(weights[1].load(simd).reduce_max());
            let undecided = margins.simd_eq(zero).to_bitmask();
            self.rivals.clear();
            for (candidate, (scores, &price)) in priced().take_while(|_| undecided != 0) {
                if let lanes @ 1.. = reduced_for(candidate, scores, price).simd_eq(zero).to_bitmask() {
                    push(&mut self.rivals, (candidates[candidate as usize], lanes as u16))?;
                }
            }
            Ok((guesses.to_array(), undecided))
        })?;
        set_bits(undecided).for_each(|lane| self.costs.referee.prefetch(rows.get(tile.first + lane)));
        for (lane, &guess) in guesses[..n_lanes].iter().enumerate() {
            let (index, mut label) = (tile.first + lane, candidates[guess as usize]);
            if undecided >> lane & 1 == 1 {
                self.least[guess as usize].0[lane] = 0.0;
                label = self.by_referee(view, index, rows.get(index) as u32, label)?;
            }
            self.relabel(view, index, label);
        }
        Ok(())
    }

    /// The label of the strip's row at `index`, which is `guess` or one of its rivals.
    #[inline(never)]
    fn by_referee(&mut self, view: &mut StripView, index: usize, row: u32, guess: u32) -> Result<u32> {
        self.costs.load(row)?;
        self.cheapest.clear();
        let rivals = self.rivals.iter().filter(|rival| rival.1 >> (index % TILE) & 1 == 1);
        self.cheapest.extend(rivals.map(|rival| rival.0).chain([guess]));
        if 4 * self.cheapest.len() > self.is_label.len().max(16) {
            // The filter has left over a quarter of the centres as rivals, so the last label is a better
            // guess.
            self.prices.find_cheapest(&mut self.costs, view.labels[index], &mut self.cheapest)?;
        } else {
            self.prices.keep_cheapest(&mut self.costs, &mut self.cheapest)?;
        }
        if self.cheapest.len() > 1 {
            (view.row_margins[index], self.has_ties) = (TIED, true);
        }
        let cost = self.screen.to_score(self.costs.weighted_cost(self.cheapest[0])?);
        view.strip.max_cost = view.strip.max_cost.max(cost * (1.0 + ROUNDING));
        Ok(self.cheapest[0])
    }

    #[inline(always)]
    fn relabel(&mut self, view: &mut StripView, index: usize, label: u32) {
        let old = std::mem::replace(&mut view.labels[index], label);
        self.is_label[label as usize] = true;
        if old != label {
            let supply = supply_of(self.supplies, view.rows.start + index);
            self.load_changes[old as usize] -= supply;
            self.load_changes[label as usize] += supply;
        }
    }
}
