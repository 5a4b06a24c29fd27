//! Settles a row for which the filter left several candidates: first by a sharper bound and by the
//! row's low plane, where the codec and the metric allow them, and then by the referee.

use super::panels::block::PanelBlock;
use super::panels::centers::Panels;
use super::panels::rescore::Rescorer;
use super::sink::shortlist::Candidate;
use super::tiles::centers::TileCenters;
use crate::base::{ROUND_DOWN, Result, push};
use crate::exact::Referee;
use crate::kernel::tile::Line;

/// The referee computes the costs of all centres at once about this many times as fast as one by one.
const SPEEDUP_OF_ALL_COSTS: usize = 8;

/// The sharper bound, for Euclidean and cosine: a lower bound on `|x - b|^2 - |x - a|^2`, for a row `x`, its
/// best centre `a` and a rival `b`.
///
/// `a_upper` and `b_lower` bound the centres' distances from the encoded row `X`, `lengths` is at least
/// `|a| + |b|`, and `row_error` is at least `|X - x|`. The difference is linear in `x`, with the gradient
/// `2 (a - b)`. So the row's error changes it by at most `2 row_error |a - b|`.
///
/// Bounding each distance by itself allows for `4 row_error d`. That is far more where the centres are near
/// the origin and the row is not, which is so in data without clear clusters.
#[inline(always)]
pub(super) fn squared_margin(a_upper: f64, b_lower: f64, lengths: f64, row_error: f64) -> f64 {
    b_lower.max(0.0) * b_lower.max(0.0) - a_upper * a_upper - 2.0 * row_error * lengths
}

/// For a row of panels: drops the candidates from `start` on that the sharper bound rules out against the
/// best. `lengths` has an upper bound on the length of the centre in each [slot](super::panels).
#[inline]
pub(crate) fn drop_beaten(lengths: &[f32], row_error: f32, candidates: &mut Vec<Candidate>, start: usize) {
    let Some(&best) = candidates[start..].iter().min_by(|a, b| a.cutoff.total_cmp(&b.cutoff)) else { return };
    let row_error = f64::from(row_error);
    let upper = f64::from(best.cutoff) - 2.0 * row_error;
    let length = |candidate: &Candidate| f64::from(lengths[candidate.slot as usize]);
    let mut kept = start;
    for index in start..candidates.len() {
        let other = candidates[index];
        let is_beaten =
            squared_margin(upper, other.lower.into(), length(&best) + length(&other), row_error) > 0.0;
        candidates[kept] = other;
        kept += usize::from(!is_beaten);
    }
    candidates.truncate(kept);
}

/// For a row of panels that has a low plane: moves to the front the candidates that rescoring does not rule
/// out, and returns their number. Their `lower` is then a bound for the true row.
pub(super) fn rescore(
    rescorer: &mut Rescorer,
    block: &PanelBlock,
    row: u32,
    candidates: &mut [Candidate],
) -> Result<usize> {
    rescorer.load(block, row)?;
    let mut upper = f32::INFINITY;
    for candidate in candidates.iter_mut() {
        let interval = rescorer.bound(block, candidate.slot);
        (candidate.lower, upper) = (interval.lower, upper.min(interval.upper));
    }
    let mut kept = 0;
    for index in 0..candidates.len() {
        candidates[kept] = candidates[index];
        kept += usize::from(candidates[kept].lower <= upper);
    }
    Ok(kept)
}

/// For a row of panels: the referee's choice among its candidates.
///
/// A row has none if they found no room, or if another thread overwrote it with NaN. The referee then
/// searches all centres, and the winner gets bounds that prove nothing.
#[inline]
pub(super) fn pick(panels: &Panels, candidates: &[Candidate], referee: &mut Referee) -> Result<Candidate> {
    let members = &panels.grouping.members;
    let mut best = None;
    for candidate in candidates {
        let cost = referee.center_cost(members[candidate.slot as usize] as usize)?;
        if best.map_or(Ok(true), |(_, best_cost)| referee.prefers(cost, best_cost))? {
            best = Some((*candidate, cost));
        }
    }
    if let Some((candidate, _)) = best {
        return Ok(candidate);
    }
    let center = referee.nearest()?.center;
    Ok(Candidate { slot: panels.slots[center], lower: 0.0, cutoff: f32::INFINITY, rest_of_group: 0.0 })
}

/// A row of a tile for which several centres scored below the threshold.
pub(super) struct TileDispute<'a> {
    pub centers: &'a TileCenters,
    pub tile: &'a [Line],
    pub lane: usize,
    pub row: usize,
    /// The centres that the tile was scored against, and a line of scores for each.
    pub candidates: &'a [u32],
    pub scores: &'a [Line],
}

/// A candidate that scored below a disputed row's threshold.
#[derive(Clone, Copy)]
pub(super) struct Rival {
    /// Its position among the tile's candidates.
    pub position: usize,
    /// A lower bound on `d(row, rival) - d(row, nearest centre)`.
    pub margin: f32,
    score: f32,
    /// Known only if the referee was asked.
    cost: Option<f64>,
}

impl TileDispute<'_> {
    /// Returns the row's nearest centre, and leaves in `rivals` the other centres that scored below the
    /// `threshold`. If there are very many, the winner stays among them, and all have a margin of zero.
    pub fn settle(&self, threshold: f32, referee: &mut Referee, rivals: &mut Vec<Rival>) -> Result<u32> {
        rivals.clear();
        let mut lowest = 0;
        for (position, scores) in self.scores.iter().enumerate() {
            let score = scores.0[self.lane];
            if score < threshold {
                if rivals.get(lowest).is_some_and(|rival| score < rival.score) {
                    lowest = rivals.len();
                }
                push(rivals, Rival { position, margin: 0.0, score, cost: None })?;
            }
        }
        // Only a row that another thread overwrote with NaN has no score below its threshold.
        if rivals.is_empty() {
            return Ok(self.candidates[0]);
        }
        // Many equal centres cause this, or one far centre for which no bound holds. The margins stay zero,
        // which is true of any centre.
        if rivals.len() > (self.centers.len() / SPEEDUP_OF_ALL_COSTS).max(16) {
            referee.load(self.row)?;
            return Ok(referee.nearest()?.center as u32);
        }
        let mut best = rivals.swap_remove(lowest);
        for rival in rivals.iter_mut() {
            let scored = [&best, rival].map(|rival| (self.candidates[rival.position], rival.score));
            rival.margin = self.centers.margin_by_difference(self.tile, self.lane, scored);
        }
        if rivals.iter().any(|rival| rival.margin <= 0.0) {
            self.ask_referee(referee, &mut best, rivals)?;
        }
        Ok(self.candidates[best.position])
    }

    /// Has the referee compare `best` with the rivals that have no margin yet. The winner ends up in `best`,
    /// and the losers get their margins from the referee's costs.
    fn ask_referee(&self, referee: &mut Referee, best: &mut Rival, rivals: &mut [Rival]) -> Result<()> {
        referee.load(self.row)?;
        let mut nearest = referee.center_cost(self.candidates[best.position] as usize)?;
        best.cost = Some(nearest.cost);
        for rival in rivals.iter_mut().filter(|rival| rival.margin <= 0.0) {
            let other = referee.center_cost(self.candidates[rival.position] as usize)?;
            rival.cost = Some(other.cost);
            if referee.prefers(other, nearest)? {
                nearest = other;
                std::mem::swap(best, rival);
            }
        }
        let scaling = &self.centers.scaling;
        for rival in rivals {
            if let Some(cost) = rival.cost {
                rival.margin = (scaling.lower_bound(cost) - scaling.upper_bound(nearest.cost)) * ROUND_DOWN;
            }
        }
        Ok(())
    }
}
