//! The distances that users see, from rows to centres: to within 1e-12 in float64, and 2e-6 in float32.

use std::ops::Range;

use crate::buffer::{reserve, room, zeros};
use crate::data::{Pick, Tile};
use crate::engine::Check;
use crate::error::Result;
use crate::filter::{Form, Frame, Grouping, Panels, Scene, Sketch, SketchScratch};
use crate::kernel::accurate::{self, MOST_PLAIN_FEATURES};
use crate::kernel::exact::{self, padded};
use crate::kernel::panel::Scores;
use crate::kernel::{power_of_two, vectorized};
use crate::metric::cosine::ZERO_ROW_COST;
use crate::predict::Query;
use crate::price::{Labels, price_block, price_rows};
use crate::referee::{Referee, is_thin};
use crate::team::blocks;
use crate::{Float, Metric};

/// Beyond this many features, the float32 copies of a block of rows outgrow the second cache many times over.
const MOST_SINGLE_FEATURES: usize = 2048;

#[derive(Default)]
struct Scratch {
    /// The rows of the block that are left for the vector kernels.
    full: Vec<u32>,
    tile: Tile,
    costs: Vec<f64>,
    sketch: SketchScratch,
    scores: Vec<[Scores; 16]>,
}

/// Turns costs into distances.
///
/// Cosine's cost is half the squared distance between a row and a centre whose lengths, `a` and `b`, are 1 but
/// for rounding: `cost = a b (1 - cos) + (a - b)^2 / 2`. Float64 shows that rounding in a float32 centre, and
/// in a wide row, so there it is taken out.
struct Reporter {
    metric: Metric,
    /// Whether the referee's own sum is too coarse.
    wide: bool,
    /// Each centre's `b`. Empty if there is nothing to take out.
    lengths: Vec<f64>,
}

impl Reporter {
    fn new<T: Float>(Query { rows, centers, team, .. }: Query) -> Result<Self> {
        let (wide, mut lengths) = (rows.n_features() > MOST_PLAIN_FEATURES, Vec::new());
        if rows.metric == Metric::Cosine && !T::SINGLE {
            lengths = zeros(centers.len())?;
            team.in_turn(centers.stride(), lengths.iter_mut().zip(centers.iter()), |(length, center)| {
                *length = rounded_unit(accurate::squared_length(team.cpu, center).sqrt());
                Ok(())
            })?;
        }
        Ok(Self { metric: rows.metric, wide, lengths })
    }

    /// The `a` of the referee's row.
    fn row_length(&self, referee: &Referee) -> f64 {
        if self.wide && !self.lengths.is_empty() { rounded_unit(referee.measure_length()) } else { 1.0 }
    }

    #[inline(always)]
    fn distance(&self, cost: f64, row_length: f64, center: usize) -> f64 {
        match (row_length, self.lengths.get(center)) {
            (_, None) | (1.0, Some(1.0)) => self.metric.reported(cost),
            (a, Some(b)) => ((cost - (a - b) * (a - b) / 2.0) / (a * b)).max(0.0),
        }
    }
}

/// A length that rounding has moved measurably from 1. Any other counts as 1.
fn rounded_unit(length: f64) -> f64 {
    if (power_of_two(-44)..power_of_two(-20)).contains(&(length - 1.0).abs()) { length } else { 1.0 }
}

/// Writes each row's distance to the centre of its label.
pub(crate) fn measure<T: Float>(query: Query, labels: &[u32], distances: &mut [T]) -> Result<()> {
    let (Query { rows, centers, team, .. }, reporter) = (query, Reporter::new::<T>(query)?);
    let (labels, shares) = (Labels { labels, place: None }, distances.chunks_mut(price_block(rows)));
    price_rows((rows, centers, team), labels, shares, |(), distances, priced| {
        for (index, (row, distance)) in priced.block.zip(distances).enumerate() {
            let (center, cost) = (priced.labels[index] as usize, priced.costs[index]);
            *distance = T::narrow(if rows.lacks_direction(row) {
                cost
            } else if reporter.wide {
                priced.referee.load_by_values(row)?;
                reporter.distance(
                    priced.referee.measure(center)?,
                    reporter.row_length(priced.referee),
                    center,
                )
            } else {
                reporter.distance(cost, 1.0, center)
            });
        }
        Ok(())
    })?;
    Ok(())
}

/// Fills `table`, which has a row for each row and a column for each centre.
pub(crate) fn transform<T: Float>(query: Query, table: &mut [T]) -> Result<()> {
    let Query { rows, centers, team, facts, .. } = query;
    let (count, reporter) = (centers.len(), Reporter::new::<T>(query)?);
    // An unshifted frame holds float32 rows exactly. Cosine's unit rows are float64, and would be rounded.
    let in_single = T::SINGLE
        && rows.metric != Metric::Cosine
        && rows.n_features() <= MOST_SINGLE_FEATURES
        && rows.len() >= 16
        && team.check != Check::Referee
        && centers.values().iter().all(|&value| f64::from(value as f32) == value);
    let unshifted = in_single.then(|| Frame::unshifted(rows.metric, &facts.survey)).transpose()?;
    let (frame, grouping) = (unshifted.as_ref().unwrap_or(&facts.frame), Grouping::by_index(count)?);
    let sketch = Sketch::new(Form::Floats, rows, frame, 0, team)?;
    let scene = Scene { rows, frame, sketch: &sketch, team };
    let panels = in_single.then(|| Panels::new(&scene, centers, &grouping)).transpose()?;
    let panels = panels.filter(|panels| panels.group_errors.iter().all(|error| error.is_finite()));
    let may_be_thin = rows.metric.is_squared() && is_thin(0, rows.n_features());
    let size = ((1 << 22) / centers.values().len()).clamp(16, 256);
    let tasks = blocks(0..rows.len(), size).zip(table.chunks_mut(size * count));
    let new_state = || (Referee::new(rows, centers, team), Scratch::default());
    team.run(rows.size().saturating_mul(count), tasks, new_state, |(referee, scratch), (block, table)| {
        scratch.full.clear();
        reserve(&mut scratch.full, block.len())?;
        for (row, distances) in block.clone().zip(table.chunks_exact_mut(count)) {
            if rows.lacks_direction(row) {
                distances.fill(T::narrow(ZERO_ROW_COST));
                continue;
            }
            let thin = (may_be_thin || reporter.wide) && referee.load_by_values(row)?;
            if thin || reporter.wide {
                let length = reporter.row_length(referee);
                for (center, distance) in distances.iter_mut().enumerate() {
                    *distance = T::narrow(reporter.distance(referee.measure(center)?, length, center));
                }
            } else {
                scratch.full.push((row - block.start) as u32);
            }
        }
        match &panels {
            Some(panels) => by_panels(&scene, panels, referee, block, scratch, table),
            None => by_tiles(query, &reporter, block.start, scratch, table),
        }
    })?;
    Ok(())
}

fn by_tiles<T: Float>(
    query: Query,
    reporter: &Reporter,
    first: usize,
    scratch: &mut Scratch,
    table: &mut [T],
) -> Result<()> {
    let (Query { rows, centers, team, .. }, count) = (query, query.centers.len());
    let (mut list, mut pace) = ([0; 32], team.pace());
    for part in scratch.full.chunks(Tile::capacity(rows.n_features()).min(list.len())) {
        list.iter_mut().zip(part).for_each(|(listed, row)| *listed = row + first as u32);
        let points = scratch.tile.load(team.cpu, rows, Pick::List(&list[..part.len()]))?;
        let costs = room(&mut scratch.costs, padded(part.len()))?;
        for (center, target) in centers.iter().enumerate() {
            pace.spend(part.len() * target.len())?;
            exact::costs_to(team.cpu, rows.metric, points, target, costs);
            vectorized!(team.cpu, _simd => costs.iter_mut().for_each(|cost| *cost = reporter.distance(*cost, 1.0, center)));
            part.iter()
                .zip(&*costs)
                .for_each(|(&row, &distance)| table[row as usize * count + center] = T::narrow(distance));
        }
    }
    Ok(())
}

fn by_panels<T: Float>(
    scene: &Scene,
    panels: &Panels,
    referee: &mut Referee,
    block: Range<usize>,
    scratch: &mut Scratch,
    table: &mut [T],
) -> Result<()> {
    let (first, count, metric) = (block.start, panels.grouping.members.len(), scene.rows.metric);
    let coded = scene.coded(block, &scratch.full, &mut scratch.sketch)?;
    let scores = room(&mut scratch.scores, count.div_ceil(16))?;
    let unit = scene.frame.distance_scale.recip();
    let unit = if metric == Metric::SqEuclidean { unit * unit } else { unit };
    for rows in scratch.full.chunks(16) {
        scene.team.checkpoint()?;
        panels.score_accurately(&coded, rows, scores);
        for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
            let (distances, mut underflowed) = (&mut table[row * count..][..count], false);
            vectorized!(panels.cpu, _simd => for (distances, scores) in distances.chunks_mut(16).zip(&*scores) {
                for (distance, &score) in distances.iter_mut().zip(&scores[lane].0) {
                    underflowed |= score < power_of_two(-90) as f32;
                    *distance = T::narrow(f64::from(if metric == Metric::Euclidean { score.sqrt() } else { score }) * unit);
                }
            });
            if underflowed {
                referee.load(first + row)?;
                referee.nearest()?;
                distances
                    .iter_mut()
                    .zip(referee.estimates())
                    .for_each(|(distance, &cost)| *distance = T::narrow(metric.reported(cost)));
            }
        }
    }
    Ok(())
}
