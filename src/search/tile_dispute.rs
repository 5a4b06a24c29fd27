//! A row of a tile for which several centres scored below the limit: it tries a sharper bound, and then the
//! referee.

use super::tile_centers::TileCenters;
use crate::base::alloc::push;
use crate::base::error::Result;
use crate::base::float::ROUND_DOWN;
use crate::exact::referee::Referee;
use crate::kernel::tile::{Batch, Line, Visit};

pub(super) struct Dispute<'a> {
    pub centers: &'a TileCenters,
    pub batch: Batch<'a>,
    pub visit: Visit,
    /// Those of the visit.
    pub scores: &'a [Line],
    pub lane: usize,
    pub row: usize,
}

/// A candidate that scored below a disputed row's limit.
#[derive(Clone, Copy)]
pub(super) struct Runner {
    /// Its position among the batch's candidates.
    pub position: usize,
    /// At most its distance less that of the nearest centre.
    pub margin: f32,
    score: f32,
    cost: Option<f64>,
}

/// The referee computes the costs of all centres about so many times as fast as it does one by one.
const GAIN_OF_ALL_COSTS: usize = 8;

impl Dispute<'_> {
    /// Returns the row's nearest centre, and leaves in `runners` all others that scored below the `limit`.
    pub fn settle(&self, limit: f32, referee: &mut Referee, runners: &mut Vec<Runner>) -> Result<u32> {
        runners.clear();
        let mut lowest = 0;
        for (position, scores) in self.visit.span().zip(self.scores) {
            let score = scores.0[self.lane];
            if score < limit {
                if runners.get(lowest).is_some_and(|runner| score < runner.score) {
                    lowest = runners.len();
                }
                push(runners, Runner { position, margin: 0.0, score, cost: None })?;
            }
        }
        if runners.is_empty() {
            return Ok(self.batch.candidates[self.visit.start as usize]);
        }
        // Equal centres do this, or a centre that no bound holds for. A margin of zero is true for any centre.
        if runners.len() > (self.centers.len() / GAIN_OF_ALL_COSTS).max(16) {
            referee.load(self.row)?;
            return Ok(referee.nearest()?.center as u32);
        }
        let mut best = runners.swap_remove(lowest);
        let tile = self.batch.tile(self.visit);
        for runner in runners.iter_mut() {
            let scored = [&best, runner].map(|runner| (self.center(runner), runner.score));
            runner.margin = self.centers.margin_by_difference(tile, self.lane, scored);
        }
        if runners.iter().any(|runner| runner.margin <= 0.0) {
            self.ask_referee(referee, &mut best, runners)?;
        }
        Ok(self.center(&best))
    }

    fn center(&self, runner: &Runner) -> u32 {
        self.batch.candidates[runner.position]
    }

    /// Makes `best` the nearest of itself and the runners without a margin, and gives those one.
    fn ask_referee(&self, referee: &mut Referee, best: &mut Runner, runners: &mut [Runner]) -> Result<()> {
        referee.load(self.row)?;
        let mut nearest = referee.center_cost(self.center(best) as usize)?;
        best.cost = Some(nearest.cost);
        for runner in runners.iter_mut().filter(|runner| runner.margin <= 0.0) {
            let other = referee.center_cost(self.center(runner) as usize)?;
            runner.cost = Some(other.cost);
            if referee.prefers(other, nearest)? {
                nearest = other;
                std::mem::swap(best, runner);
            }
        }
        let scaling = &self.centers.scaling;
        for runner in runners {
            if let Some(cost) = runner.cost {
                runner.margin = (scaling.lower_bound(cost) - scaling.upper_bound(nearest.cost)) * ROUND_DOWN;
            }
        }
        Ok(())
    }
}
