//! A block of rows meets groups of centres, and the few centres that no bound rules out go to the referee.
//!
//! Bounds here are on distances from the *coded* row. A row's *reach* is its least upper bound plus twice
//! its error, so a centre whose lower bound exceeds the reach cannot be the real row's nearest.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use super::{Coded, Panels};
use crate::buffer::{reserve, room};
use crate::error::Result;
use crate::kernel::panel::{Scores, two_lowest};
use crate::kernel::{set_bits, vectorized};
use crate::referee::Referee;

const END: u32 = u32::MAX;
/// How many disputed rows ahead the referee's row is fetched.
const LOOKAHEAD: usize = 3;
/// The contenders of one block, about 5 MB. Without a limit, equal centres would take k for every row.
const MOST_CONTENDERS: usize = 1 << 18;

/// A centre that may be a row's nearest.
#[derive(Clone, Copy)]
pub(crate) struct Contender {
    pub slot: u32,
    lower: f32,
    /// The row's reach if this centre wins.
    reach: f32,
    /// A lower bound for the rest of its group.
    pub rest: f32,
    /// The row's previous contender.
    next: u32,
}

/// A block's contenders, chained by row.
#[derive(Default)]
struct Contenders {
    all: Vec<Contender>,
    /// Whether one was turned away. No later one is taken, so a row's chain is either whole or empty.
    full: bool,
}

impl Contenders {
    /// Adds one to the chain that begins at `latest`. If there is no room, the row is left to the referee.
    #[inline(always)]
    fn push(&mut self, latest: &mut u32, slot: usize, lower: f32, reach: f32, rest: f32) {
        if self.all.len() == self.all.capacity() && !self.grow() {
            *latest = END;
            return;
        }
        let next = std::mem::replace(latest, self.all.len() as u32);
        self.all.push(Contender { slot: slot as u32, lower, reach, rest, next });
    }

    #[cold]
    fn grow(&mut self) -> bool {
        self.full = self.full || self.all.len() >= MOST_CONTENDERS || self.all.try_reserve(256).is_err();
        !self.full
    }
}

#[derive(Default)]
pub(crate) struct Sweep {
    scores: Vec<[Scores; 16]>,
    contenders: Contenders,
    /// Each row's latest contender.
    latest: Vec<u32>,
    /// The rows that the referee must settle, each with its part of `finalists`.
    disputed: Vec<(usize, Range<usize>)>,
    finalists: Vec<Contender>,
    /// The distances that were scored.
    pub distances: u64,
}

impl Sweep {
    pub fn begin(&mut self, block_len: usize) -> Result<()> {
        self.contenders.all.clear();
        self.contenders.full = false;
        room(&mut self.latest, block_len)?.fill(END);
        Ok(())
    }

    /// Adds a contender that was scored elsewhere, and belongs to no group.
    #[inline(always)]
    pub fn enter(&mut self, row: usize, slot: usize, lower: f32, reach: f32) {
        self.contenders.push(&mut self.latest[row], slot, lower, reach, 0.0);
    }

    /// Scores `rows` against a group. Renews their `lower` bounds for it, and shortens their `reach`.
    #[inline(never)]
    pub fn meet(
        &mut self,
        (panels, coded): (&Panels, &Coded),
        group: usize,
        rows: &[u32],
        reach: &mut [f32],
        lower: &mut [f32],
    ) -> Result<()> {
        let span = panels.grouping.panels(group);
        let slots = 16 * span.start..panels.grouping.members.len().min(16 * span.end);
        let (heads, group_error) = (&panels.heads[span.clone()], panels.group_errors[group]);
        let scores = room(&mut self.scores, span.len())?;
        self.distances += (rows.len() * slots.len()) as u64;
        vectorized!(panels.cpu, simd => for rows in rows.chunks(16) {
            panels.score(coded, rows, span.clone(), scores);
            let keys = two_lowest(simd, scores, heads, panels.tag_mask);
            let roots = panels.lower(keys.first.bitcast::<f32x16<_>>());
            let best = (roots - group_error).to_array();
            let mut within = 0;
            for (lane, (&row, &best)) in rows.iter().zip(&best).enumerate() {
                lower[row as usize] = best;
                within |= u64::from(best <= reach[row as usize]) << lane;
            }
            if within == 0 {
                continue;
            }
            let second = panels.lower(keys.second.min(f32::MAX.to_bits() as i32).bitcast::<f32x16<_>>()) - group_error;
            let (keys, roots, second) = (keys.first.to_array(), roots.to_array(), second.to_array());
            for lane in set_bits(within) {
                let row = rows[lane] as usize;
                let (note, reach, latest) = (&coded.notes[row], &mut reach[row], &mut self.latest[row]);
                let mut enter = |slot: usize, score: f32, lower: f32, rest: f32| {
                    let reach = panels.reach(slot, score, note);
                    self.contenders.push(latest, slot, lower, reach, rest);
                    reach
                };
                // A row that was overwritten with NaN can lead with a vacant lane.
                let leader = (slots.start + (keys[lane] & panels.tag_mask) as usize).min(slots.end - 1);
                let leader_lower = roots[lane] - panels.errors.as_flattened()[leader];
                *reach = reach.min(enter(leader, f32::from_bits(keys[lane] as u32), leader_lower, second[lane]));
                if second[lane] > *reach {
                    continue;
                }
                for (panel, scores) in span.clone().zip(scores.iter()) {
                    let bounds = panels.lower_in_panel(simd, panel, &scores[lane]);
                    let (close, bounds) = (bounds.simd_le(*reach).to_bitmask(), bounds.to_array());
                    for offset in set_bits(close) {
                        let slot = 16 * panel + offset;
                        if slot != leader && slot < slots.end {
                            enter(slot, scores[lane].0[offset], bounds[offset], best[lane]);
                        }
                    }
                }
            }
        });
        Ok(())
    }

    /// Finds the winner of each of `rows`, in a block that begins at row `first`.
    #[inline]
    pub fn settle(
        &mut self,
        referee: &mut Referee,
        (panels, coded): (&Panels, &Coded),
        first: usize,
        rows: &[u32],
        reach: &mut [f32],
        mut won: impl FnMut(usize, &Contender),
    ) -> Result<()> {
        let (contenders, latest, members) =
            (&self.contenders.all[..], &self.latest[..], &panels.grouping.members[..]);
        let standing = |row: usize, reach: f32| {
            let next = |contender: &&Contender| contenders.get(contender.next as usize);
            let all = std::iter::successors(contenders.get(latest[row] as usize), next);
            all.filter(move |contender| contender.lower <= reach)
        };
        self.disputed.clear();
        self.finalists.clear();
        reserve(&mut self.disputed, rows.len())?;
        reserve(&mut self.finalists, contenders.len())?;
        for row in rows.iter().map(|&row| row as usize) {
            let mut standing = standing(row, reach[row]);
            let start = self.finalists.len();
            match (standing.next(), standing.next()) {
                (Some(winner), None) => {
                    reach[row] = winner.reach;
                    won(row, winner);
                    continue;
                }
                (Some(one), Some(other)) => {
                    self.finalists.extend([one, other].into_iter().chain(standing));
                    drop_beaten(panels, coded.notes[row].error, &mut self.finalists, start);
                }
                (None, _) => {}
            }
            if let [winner] = &self.finalists[start..] {
                reach[row] = winner.reach;
                won(row, winner);
            } else {
                if self.disputed.len() < LOOKAHEAD {
                    referee.prefetch(first + row);
                }
                self.disputed.push((row, start..self.finalists.len()));
            }
        }
        for (index, (row, finalists)) in self.disputed.iter().cloned().enumerate() {
            if let Some((ahead, _)) = self.disputed.get(index + LOOKAHEAD) {
                referee.prefetch(first + ahead);
            }
            referee.load(first + row)?;
            let mut best = None;
            for contender in &self.finalists[finalists] {
                let offer = referee.offer(members[contender.slot as usize] as usize)?;
                if best.map_or(Ok(true), |(_, holder)| referee.prefers(offer, holder))? {
                    best = Some((*contender, offer));
                }
            }
            let winner = match best {
                Some((contender, _)) => contender,
                None => nearest_of_all(referee, members)?,
            };
            reach[row] = winner.reach;
            won(row, &winner);
        }
        Ok(())
    }
}

/// The winner of a row without contenders, with bounds that prove nothing.
///
/// Its contenders found no room, or it was overwritten with NaN.
#[cold]
fn nearest_of_all(referee: &mut Referee, members: &[u32]) -> Result<Contender> {
    let center = referee.nearest()?.center as u32;
    let slot = members.iter().position(|&member| member == center).expect("every centre has a slot") as u32;
    Ok(Contender { slot, lower: 0.0, reach: f32::INFINITY, rest: 0.0, next: END })
}

/// Drops the finalists from `start` on that the one of least reach beats by more than the row's `error` can mend.
///
/// That error moves the difference of the squared distances to `a` and `b` by at most `2 error (|a| + |b|)`.
/// Where centres are much shorter than rows, as in noise, this is far less than the reach allows for.
#[inline]
fn drop_beaten(panels: &Panels, error: f32, finalists: &mut Vec<Contender>, start: usize) {
    let Some(&leader) = finalists[start..].iter().min_by(|a, b| a.reach.total_cmp(&b.reach)) else { return };
    let (upper, error) = (f64::from(leader.reach) - 2.0 * f64::from(error), f64::from(error));
    let length = |contender: &Contender| f64::from(panels.lengths.as_flattened()[contender.slot as usize]);
    let mut kept = start;
    for index in start..finalists.len() {
        let (rival, lower) = (finalists[index], f64::from(finalists[index].lower).max(0.0));
        let beaten = lower * lower > upper * upper + 2.0 * error * (length(&leader) + length(&rival));
        finalists[kept] = rival;
        kept += usize::from(!beaten);
    }
    finalists.truncate(kept);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Matrix, Rows};
    use crate::filter::{Form, Grouping, Scene, Sketch};
    use crate::team::Team;
    use crate::tests::bounds::frame_of;
    use crate::tests::tools::{centers_of, engine, noise};

    /// Centres at -3 and 7 on a line, and a row that is coded at 1. Within an error of 1, it may tie at 2.
    #[test]
    fn a_finalist_is_dropped_only_if_the_rows_error_cannot_make_a_tie() {
        let (data, team, metric) = (noise((2, 1), 1.0), &Team::alone(engine()), crate::Metric::Euclidean);
        let (rows, frame) = (&Rows::new(Matrix::F64(data.view()), metric, None), &frame_of(&data, metric));
        let (sketch, grouping) =
            (&Sketch::new(Form::Floats, rows, frame, 0, team).unwrap(), Grouping::by_index(2).unwrap());
        let mut panels =
            Panels::new(&Scene { rows, frame, sketch, team }, &centers_of(data.view()), &grouping).unwrap();
        for unit in [1.0 / 64.0, 1.0, 64.0] {
            panels.lengths[0][..2].copy_from_slice(&[3.0 * unit, 7.0 * unit]);
            let finalists_left = |error: f32| {
                let finalist = |slot, distance: f32| Contender {
                    slot,
                    lower: distance * unit,
                    reach: (distance + 2.0 * error) * unit,
                    rest: 0.0,
                    next: END,
                };
                let mut finalists = vec![finalist(1, 6.0), finalist(0, 4.0)];
                drop_beaten(&panels, error * unit, &mut finalists, 0);
                Vec::from_iter(finalists.iter().map(|finalist| finalist.slot))
            };
            assert_eq!((finalists_left(1.0), finalists_left(0.99)), (vec![1, 0], vec![0]));
        }
    }
}
