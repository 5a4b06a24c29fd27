//! Greedy k-means++: of a few rows drawn by mass, each step picks the one that leaves the least mass.
//!
//! A row's mass is its pull times its cost to the nearest pick. A filter finds the rows that each candidate
//! might take; the referee prices only those, and only for candidates that might win.

use std::ops::Range;

use num_bigint::BigInt;

use super::Seeder;
use super::masses::{Masses, RUN, rounded_sum};
use super::screen::{Gain, OUT_OF_REACH, Screen, Screener, Standing};
use crate::buffer::{Buffer, collect, filled, push, reserve, room};
use crate::centers::Centers;
use crate::data::Pick;
use crate::error::{Result, require};
use crate::filter::{CodeReview, Form, Grouping, Scene};
use crate::fit::Host;
use crate::history::Work;
use crate::kernel::lanes::TILE;
use crate::kernel::scan::RowList;
use crate::kernel::{Cpu, power_of_two, vectorized};
use crate::price::Pricer;
use crate::team::blocks;
use crate::update::{ExactSum, round_units};

struct State {
    masses: Masses,
    reach: Buffer<f32>,
    hits: Buffer<u32>,
    /// The rows of a task: whole runs of masses.
    block_size: usize,
    /// The referee's costs in this step that improved nothing.
    wasted: u64,
}

impl Seeder<'_> {
    /// The rows picked, with `trials` candidates a step, or scikit-learn's number.
    pub fn plus_plus(
        &mut self,
        count: usize,
        trials: Option<usize>,
        host: &mut dyn Host,
    ) -> Result<Vec<u32>> {
        let (rows, team) = (self.rows, self.team);
        let trials = trials.unwrap_or(2 + (count as f64).ln() as usize);
        require(trials > 0, "n_local_trials must be at least 1.")?;
        let shares = host.draw((count - 1).saturating_mul(trials).saturating_add(1))?;
        let masses = Masses::of_pulls(rows, team)?;
        let mut picks = Vec::new();
        reserve(&mut picks, count)?;
        picks.push(masses.draw(shares[0], team)?);
        let tiles = rows.len().div_ceil(TILE);
        let (reach, hits) = (Buffer::zeroed(tiles * TILE)?, Buffer::zeroed(tiles.saturating_mul(trials))?);
        let block_size = ((1 << 17) / rows.row_size()).min(rows.len() / 4).max(1).next_multiple_of(RUN);
        let mut state = State { masses, reach, hits, block_size, wasted: 0 };
        state.reach[rows.len()..].fill(OUT_OF_REACH);
        // How the codes do in seeding says little of how they will do in passes.
        let (mut pulls, mut codes) = (None, *self.codes);
        for shares in shares[1..].chunks_exact(trials) {
            let form = codes.search_form(rows, count, team);
            let scene = Scene {
                rows,
                frame: self.frame,
                sketch: self.sketch.get(form, rows, self.frame, self.budget, team)?,
                team,
            };
            if picks.len() == 1 {
                state.commit(&scene, &Centers::from_rows(rows, Pick::List(&picks), team)?, None)?;
            }
            if state.masses.total() > 0.0 {
                picks.push(state.step(&scene, shares, picks.len() + 1 == count)?);
            } else {
                // Every row coincides with a pick, so all candidates tie, and the first wins.
                let pulls = match &mut pulls {
                    Some(pulls) => pulls,
                    None => pulls.insert(Masses::of_pulls(rows, team)?),
                };
                picks.push(pulls.draw(shares[0], team)?);
            }
            if form == Form::Bytes {
                let work = Work {
                    rows_visited: rows.len() as u64,
                    scored: 16 * rows.len() as u64,
                    refereed: std::mem::take(&mut state.wasted),
                    ..Work::default()
                };
                codes.review(work, rows, CodeReview::patience_in_seeding(count - picks.len()));
            }
            host.seeding(picks.len(), count)?;
        }
        Ok(picks)
    }
}

impl State {
    fn step(&mut self, scene: &Scene, shares: &[f64], last: bool) -> Result<u32> {
        let mut drawn = Vec::new();
        for &share in shares {
            let row = self.masses.draw(share, scene.team)?;
            if !drawn.contains(&row) {
                push(&mut drawn, row)?;
            }
        }
        let candidates = Centers::from_rows(scene.rows, Pick::List(&drawn), scene.team)?;
        let gains = self.screen(scene, &candidates)?;
        // Masses are rounded products, and totals that round to the same float tie.
        let slack = self.masses.total() * power_of_two(-46) + scene.rows.len() as f64 * f64::MIN_POSITIVE;
        let assured = gains.iter().map(|gain| gain.least).fold(0.0, f64::max) * (1.0 - 1e-6) - slack;
        let mut rivals = collect(0..drawn.len())?;
        rivals.retain(|&candidate| gains[candidate].most * (1.0 + 1e-6) >= assured);
        let winner =
            if let [only] = rivals[..] { only } else { self.judge(scene, &candidates, &rivals, slack)? };
        if !last {
            self.commit(scene, &candidates, Some(winner))?;
        }
        Ok(drawn[winner])
    }

    fn screen(&mut self, scene: &Scene, candidates: &Centers) -> Result<Vec<Gain>> {
        let (count, grouping) = (candidates.len(), Grouping::by_index(candidates.len())?);
        let (screen, size) =
            (Screen::new(scene, candidates, &grouping)?, self.block_size.min(scene.most_rows(count)));
        let known = self.masses.values.chunks(size).zip(self.reach.chunks(size));
        let tasks =
            blocks(0..scene.rows.len(), size).zip(known).zip(self.hits.chunks_mut(size / TILE * count));
        let parts = scene.team.run(
            scene.rows.size() * count,
            tasks,
            Screener::default,
            |screener, ((block, (masses, reach)), hits)| {
                room(&mut screener.gains, count)?;
                screen.run(scene, screener, Standing { block, masses, reach, hits })
            },
        )?;
        let add = |sum: Gain, part: &Gain| Gain { least: sum.least + part.least, most: sum.most + part.most };
        let gain =
            |candidate| parts.iter().filter_map(|part| part.gains.get(candidate)).fold(Gain::default(), add);
        collect((0..count).map(gain))
    }

    /// The first of `rivals` that leaves the least total mass, rounded once.
    fn judge(&mut self, scene: &Scene, candidates: &Centers, rivals: &[usize], slack: f64) -> Result<usize> {
        let (rows, masses) = (scene.rows, &self.masses.values[..]);
        let new_state = || (Pricer::new(rows, candidates, scene.team), RowList::default(), Vec::new(), 0);
        let tasks = blocks(0..rows.len(), self.block_size);
        let parts =
            scene.team.run(rows.size(), tasks, new_state, |(pricer, list, sums, priced), block| {
                if sums.is_empty() {
                    *sums = filled(rivals.len(), <[ExactSum; 2]>::default())?;
                }
                for (&rival, [removed, added]) in rivals.iter().zip(sums) {
                    list_hits(scene.team.cpu, &self.hits, candidates.len(), rival, block.clone(), list)?;
                    *priced += list.len() as u64;
                    for (&row, cost) in list.iter().zip(pricer.price_list(list, rival)?) {
                        let (old, new) = (masses[row as usize], rows.scaled_pull(row as usize) * cost);
                        if new < old {
                            removed.add(old);
                            added.add(new);
                        }
                    }
                }
                Ok(())
            })?;
        self.wasted += parts.iter().map(|part| part.3).sum::<u64>();
        let gain = |index: usize| {
            let sums = parts.iter().filter_map(|(_, _, sums, _)| sums.get(index));
            sums.map(|[removed, added]| removed.to_integer() - added.to_integer()).sum()
        };
        let gains: Vec<BigInt> = collect((0..rivals.len()).map(gain))?;
        let best = gains.iter().max().cloned().unwrap_or_default();
        let winner = if gains.iter().any(|gain| *gain != best && round_units(&best - gain) <= slack) {
            let total = self.masses.exact_total(scene.team)?;
            gains.iter().position(|gain| round_units(&total - gain) == round_units(&total - &best))
        } else {
            gains.iter().position(|gain| *gain == best)
        };
        Ok(winner.map_or(0, |index| rivals[index]))
    }

    /// Gives the `winner` among the candidates the rows that it takes, or the first pick all rows.
    fn commit(&mut self, scene: &Scene, candidates: &Centers, winner: Option<usize>) -> Result<()> {
        let (Scene { rows, frame, team, .. }, size) = (*scene, self.block_size);
        let shares = self
            .masses
            .values
            .chunks_mut(size)
            .zip(self.masses.sums.chunks_mut(size / RUN))
            .zip(self.reach.chunks_mut(size));
        let new_state = || (Pricer::new(rows, candidates, team), RowList::default(), 0);
        let tasks = blocks(0..rows.len(), size).zip(shares);
        let parts = team.run(
            rows.size(),
            tasks,
            new_state,
            |(pricer, list, wasted), (block, ((masses, sums), reach))| {
                match winner {
                    Some(winner) => {
                        list_hits(scene.team.cpu, &self.hits, candidates.len(), winner, block.clone(), list)?
                    }
                    None => list.set(block.clone())?,
                }
                for (&row, &cost) in list.iter().zip(pricer.price_list(list, winner.unwrap_or(0))?) {
                    let (mass, row) = (rows.scaled_pull(row as usize) * cost, row as usize - block.start);
                    if winner.is_none() || mass < masses[row] {
                        (masses[row], reach[row]) =
                            (mass, if mass > 0.0 { frame.above(cost) } else { OUT_OF_REACH });
                        sums[row / RUN] = f64::NAN;
                    } else {
                        *wasted += 1;
                    }
                }
                for (sum, masses) in sums.iter_mut().zip(masses.chunks(RUN)).filter(|(sum, _)| sum.is_nan()) {
                    *sum = rounded_sum(masses);
                }
                Ok(())
            },
        )?;
        self.wasted += parts.iter().map(|part| part.2).sum::<u64>();
        Ok(())
    }
}

/// Lists the rows of a block that one of `count` candidates might take.
fn list_hits(
    cpu: Cpu,
    hits: &[u32],
    count: usize,
    candidate: usize,
    block: Range<usize>,
    list: &mut RowList,
) -> Result<()> {
    list.reset(block.len())?;
    vectorized!(cpu, simd => for tile in block.start / TILE..block.end.div_ceil(TILE) {
        if let bits @ 1.. = hits[tile * count + candidate] {
            list.push_bits(simd, tile * TILE, bits as u16);
            list.push_bits(simd, tile * TILE + 16, (bits >> 16) as u16);
        }
    });
    Ok(())
}
