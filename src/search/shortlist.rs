//! A block of rows is scored against groups of centres, and the referee re-ranks the few that no
//! bound rules out.
//!
//! Bounds here are on distances from the *encoded* row X, whose error is `e`. Invariant, for each row:
//!
//! ```text
//! upper >= d(X, c) + 2 e      for some candidate c
//! lower <= d(X, b)            for each centre b that it stands for
//! ```
//!
//! So a centre with `lower > upper` is [not the nearest](Panels::padded_upper), and all
//! others are candidates.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use super::encoded_rows::EncodedBlock;
use super::panels::Panels;
use crate::base::alloc::{ensure_len, reserve};
use crate::base::error::Result;
use crate::exact::referee::Referee;
use crate::kernel::panel::{Scores, two_lowest};
use crate::kernel::{set_bits, vectorized};

pub(crate) const END: u32 = u32::MAX;
/// How many disputed rows ahead the referee's row is fetched.
const LOOKAHEAD: usize = 3;
/// The candidates of one block, about 5 MB. Without a limit, equal centres would take k for every row.
const MAX_CANDIDATES: usize = 1 << 18;

/// A centre that may be a row's nearest.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub slot: u32,
    pub lower: f32,
    /// The row's `upper` if this centre wins.
    pub upper: f32,
    /// A lower bound for the rest of its group.
    pub rest: f32,
    /// The row's previous candidate.
    pub next: u32,
}

/// A block's candidates, as a linked list for each row.
#[derive(Default)]
struct Chains {
    all: Vec<Candidate>,
    /// Whether one was turned away. No later one is taken, so a row's chain is either whole or empty.
    full: bool,
}

impl Chains {
    /// Adds one to the chain that begins at `latest`. If there is no room, the row is left to the referee.
    #[inline(always)]
    fn push(&mut self, latest: &mut u32, slot: usize, lower: f32, upper: f32, rest: f32) {
        if self.all.len() == self.all.capacity() && !self.grow() {
            *latest = END;
            return;
        }
        let next = std::mem::replace(latest, self.all.len() as u32);
        self.all.push(Candidate { slot: slot as u32, lower, upper, rest, next });
    }

    #[cold]
    fn grow(&mut self) -> bool {
        self.full = self.full || self.all.len() >= MAX_CANDIDATES || self.all.try_reserve(256).is_err();
        !self.full
    }
}

#[derive(Default)]
pub(crate) struct Shortlist {
    scores: Vec<[Scores; 16]>,
    chains: Chains,
    /// Each row's latest candidate.
    latest: Vec<u32>,
    /// The rows that the referee must decide, each with its part of `candidates`.
    disputed: Vec<(usize, Range<usize>)>,
    candidates: Vec<Candidate>,
    /// The distances that were scored.
    pub distances: u64,
}

impl Shortlist {
    pub fn begin(&mut self, block_len: usize) -> Result<()> {
        self.chains.all.clear();
        self.chains.full = false;
        ensure_len(&mut self.latest, block_len)?.fill(END);
        Ok(())
    }

    /// Adds a candidate that was scored elsewhere, and belongs to no group.
    #[inline(always)]
    pub fn add(&mut self, row: usize, slot: usize, lower: f32, upper: f32) {
        self.chains.push(&mut self.latest[row], slot, lower, upper, 0.0);
    }

    /// Scores `rows` against a group of centres.
    ///
    /// ```text
    /// for row in rows:
    ///     lower[row] = the least lower bound in the group
    ///     if lower[row] <= upper[row]:
    ///         add the centre of the lowest score, and lower upper[row] to its padded upper bound
    ///         add every other centre of the group whose lower bound is at most upper[row]
    /// ```
    #[inline(never)]
    pub fn score_group(
        &mut self,
        panels: &Panels,
        encoded: &EncodedBlock,
        group: usize,
        rows: &[u32],
        upper: &mut [f32],
        lower: &mut [f32],
    ) -> Result<()> {
        let span = panels.grouping.panels(group);
        let slots = 16 * span.start..panels.grouping.members.len().min(16 * span.end);
        let metas = &panels.metas[span.clone()];
        let group_error = panels.group_errors[group];
        let scores = ensure_len(&mut self.scores, span.len())?;
        self.distances += (rows.len() * slots.len()) as u64;
        vectorized!(panels.cpu, |simd| {
            for rows in rows.chunks(16) {
                panels.score(encoded, rows, span.clone(), scores);
                let keys = two_lowest(simd, scores, metas, panels.index_mask);
                let roots = panels.lower_bound(keys.first.bitcast::<f32x16<_>>());
                let best = (roots - group_error).to_array();
                let mut within = 0;
                for (lane, (&row, &best)) in rows.iter().zip(&best).enumerate() {
                    lower[row as usize] = best;
                    within |= u64::from(best <= upper[row as usize]) << lane;
                }
                if within == 0 {
                    continue;
                }
                let second = keys.second.min(f32::MAX.to_bits() as i32).bitcast::<f32x16<_>>();
                let second = panels.lower_bound(second) - group_error;
                let keys = keys.first.to_array();
                let roots = roots.to_array();
                let second = second.to_array();
                for lane in set_bits(within) {
                    let row = rows[lane] as usize;
                    let meta = &encoded.metas[row];
                    let upper = &mut upper[row];
                    let latest = &mut self.latest[row];
                    let mut add = |slot: usize, score: f32, lower: f32, rest: f32| {
                        let upper = panels.padded_upper(slot, score, meta);
                        self.chains.push(latest, slot, lower, upper, rest);
                        upper
                    };
                    // A row that was overwritten with NaN can lead with a padding lane.
                    let leader = (slots.start + (keys[lane] & panels.index_mask) as usize).min(slots.end - 1);
                    let leader_lower = roots[lane] - panels.errors.as_flattened()[leader];
                    let leader_score = f32::from_bits(keys[lane] as u32);
                    *upper = upper.min(add(leader, leader_score, leader_lower, second[lane]));
                    if second[lane] > *upper {
                        continue;
                    }
                    for (panel, scores) in span.clone().zip(scores.iter()) {
                        let bounds = panels.lower_in_panel(simd, panel, &scores[lane]);
                        let close = bounds.simd_le(*upper).to_bitmask();
                        let bounds = bounds.to_array();
                        for offset in set_bits(close) {
                            let slot = 16 * panel + offset;
                            if slot != leader && slot < slots.end {
                                add(slot, scores[lane].0[offset], bounds[offset], best[lane]);
                            }
                        }
                    }
                }
            }
        });
        Ok(())
    }

    /// Reports the nearest centre of each of `rows`. The referee is asked only where several
    /// candidates are left.
    #[inline]
    pub fn rerank(
        &mut self,
        referee: &mut Referee,
        panels: &Panels,
        encoded: &EncodedBlock,
        rows: &[u32],
        upper: &mut [f32],
        mut report: impl FnMut(usize, &Candidate),
    ) -> Result<()> {
        let chains = &self.chains.all[..];
        let latest = &self.latest[..];
        let members = &panels.grouping.members[..];
        let unpruned = |row: usize, upper: f32| {
            let next = |candidate: &&Candidate| chains.get(candidate.next as usize);
            let all = std::iter::successors(chains.get(latest[row] as usize), next);
            all.filter(move |candidate| candidate.lower <= upper)
        };
        self.disputed.clear();
        self.candidates.clear();
        reserve(&mut self.disputed, rows.len())?;
        reserve(&mut self.candidates, chains.len())?;
        for row in rows.iter().map(|&row| row as usize) {
            let mut unpruned = unpruned(row, upper[row]);
            let start = self.candidates.len();
            match (unpruned.next(), unpruned.next()) {
                (Some(winner), None) => {
                    upper[row] = winner.upper;
                    report(row, winner);
                    continue;
                }
                (Some(one), Some(other)) => {
                    self.candidates.extend([one, other].into_iter().chain(unpruned));
                    drop_beaten(panels, encoded.metas[row].error, &mut self.candidates, start);
                }
                (None, _) => {}
            }
            if let [winner] = &self.candidates[start..] {
                upper[row] = winner.upper;
                report(row, winner);
            } else {
                if self.disputed.len() < LOOKAHEAD {
                    referee.prefetch(encoded.first + row);
                }
                self.disputed.push((row, start..self.candidates.len()));
            }
        }
        for (index, (row, candidates)) in self.disputed.iter().cloned().enumerate() {
            if let Some((ahead, _)) = self.disputed.get(index + LOOKAHEAD) {
                referee.prefetch(encoded.first + ahead);
            }
            referee.load(encoded.first + row)?;
            let mut best = None;
            for candidate in &self.candidates[candidates] {
                let costed = referee.center_cost(members[candidate.slot as usize] as usize)?;
                if best.map_or(Ok(true), |(_, best_costed)| referee.prefers(costed, best_costed))? {
                    best = Some((*candidate, costed));
                }
            }
            let winner = match best {
                Some((candidate, _)) => candidate,
                None => nearest_of_all(referee, members)?,
            };
            upper[row] = winner.upper;
            report(row, &winner);
        }
        Ok(())
    }
}

/// The winner of a row without candidates, with bounds that prove nothing.
///
/// Its candidates found no room, or it was overwritten with NaN.
#[cold]
fn nearest_of_all(referee: &mut Referee, members: &[u32]) -> Result<Candidate> {
    let center = referee.nearest()?.center as u32;
    let slot = members.iter().position(|&member| member == center).expect("every centre has a slot") as u32;
    Ok(Candidate { slot, lower: 0.0, upper: f32::INFINITY, rest: 0.0, next: END })
}

/// Drops the candidates from `start` on that a sharper test rules out against the leader `a`.
///
/// `|x - b|^2 - |x - a|^2` is linear in `x`, with the gradient `2 (a - b)`. So `b` is farther if
///
/// ```text
/// d(X, b)^2 > d(X, a)^2 + 2 e (|a| + |b|).
/// ```
///
/// Where centres are much shorter than rows, as in noise, that allows for far less than `upper` does.
#[inline]
pub(crate) fn drop_beaten(panels: &Panels, error: f32, candidates: &mut Vec<Candidate>, start: usize) {
    let Some(&leader) = candidates[start..].iter().min_by(|a, b| a.upper.total_cmp(&b.upper)) else { return };
    let upper = f64::from(leader.upper) - 2.0 * f64::from(error);
    let error = f64::from(error);
    let length = |candidate: &Candidate| f64::from(panels.lengths.as_flattened()[candidate.slot as usize]);
    let mut kept = start;
    for index in start..candidates.len() {
        let other = candidates[index];
        let lower = f64::from(candidates[index].lower).max(0.0);
        let beaten = lower * lower > upper * upper + 2.0 * error * (length(&leader) + length(&other));
        candidates[kept] = other;
        kept += usize::from(!beaten);
    }
    candidates.truncate(kept);
}
