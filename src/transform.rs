//! The distance from every row to every centre, as precise as the type that holds it.

use std::ops::Range;

use crate::buffer::room;
use crate::centers::count_non_zeros;
use crate::data::{Pick, Tile};
use crate::engine::Check;
use crate::error::Result;
use crate::filter::{Form, Frame, Grouping, Panels, Scene, Sketch, SketchScratch};
use crate::kernel::exact::{self, padded};
use crate::kernel::panel::Scores;
use crate::kernel::{power_of_two, vectorized};
use crate::metric::cosine::ZERO_ROW_COST;
use crate::predict::Query;
use crate::referee::{Referee, is_thin};
use crate::team::blocks;
use crate::{Float, Metric};

/// Beyond this many terms, a float32 sum loses more than a few bits.
const MOST_SINGLE_FEATURES: usize = 2048;

#[derive(Default)]
struct Scratch {
    full: Vec<u32>,
    values: Vec<f64>,
    tile: Tile,
    costs: Vec<f64>,
    sketch: SketchScratch,
    scores: Vec<[Scores; 16]>,
}

/// Fills `table`, which has a row for each row and a column for each centre.
pub(crate) fn transform<T: Float>(query: Query, table: &mut [T]) -> Result<()> {
    let Query { rows, centers, team, facts } = query;
    let (count, frame, grouping) =
        (centers.len(), Frame::unshifted(rows.metric, &facts.survey), Grouping::by_index(centers.len()));
    let sketch = Sketch::new(Form::Floats, rows, &frame, 0, team)?;
    let scene = Scene { rows, frame: &frame, sketch: &sketch, team };
    // An unshifted frame holds float32 rows exactly. Cosine's unit rows are float64, and would be rounded.
    let in_single = T::SINGLE
        && rows.metric != Metric::Cosine
        && rows.n_features() <= MOST_SINGLE_FEATURES
        && rows.len() >= 16
        && team.check != Check::Referee
        && centers.values().iter().all(|&value| f64::from(value as f32) == value);
    let panels = in_single.then(|| Panels::new(&scene, centers, &grouping)).transpose()?;
    let panels = panels.filter(|panels| panels.group_errors.iter().all(|error| error.is_finite()));
    let size = ((1 << 22) / centers.values().len()).clamp(16, 256);
    let tasks = blocks(0..rows.len(), size).zip(table.chunks_mut(size * count));
    let new_state = || (Referee::new(rows, centers, team), Scratch::default());
    team.run(rows.size().saturating_mul(count), tasks, new_state, |(referee, scratch), (block, table)| {
        scratch.full.clear();
        for (row, distances) in block.clone().zip(table.chunks_exact_mut(count)) {
            if rows.lacks_direction(row) {
                distances.fill(T::narrow(ZERO_ROW_COST));
            } else if take_up_if_thin(query, row, referee, &mut scratch.values) {
                team.checkpoint()?;
                (0..count).for_each(|center| {
                    distances[center] = T::narrow(rows.metric.reported(referee.estimate(center)))
                });
            } else {
                scratch.full.push((row - block.start) as u32);
            }
        }
        match &panels {
            Some(panels) => by_panels(&scene, panels, referee, block, scratch, table),
            None => by_referee(query, block.start, scratch, table),
        }
    })?;
    Ok(())
}

fn take_up_if_thin(
    Query { rows, team, .. }: Query,
    row: usize,
    referee: &mut Referee,
    values: &mut Vec<f64>,
) -> bool {
    let n_features = rows.n_features();
    if !rows.metric.is_squared() || !is_thin(0, n_features) {
        return false;
    }
    if !rows.is_sparse()
        && !is_thin(
            count_non_zeros(team.cpu, rows.gather(team.cpu, Pick::Range(row..row + 1), values)),
            n_features,
        )
    {
        return false;
    }
    is_thin(referee.load_entries(row), n_features)
}

fn by_referee<T: Float>(query: Query, first: usize, scratch: &mut Scratch, table: &mut [T]) -> Result<()> {
    let (Query { rows, centers, team, .. }, count) = (query, query.centers.len());
    for part in scratch.full.chunks(Tile::capacity(rows.n_features()).min(32)) {
        team.checkpoint()?;
        let list: Vec<u32> = part.iter().map(|row| row + first as u32).collect();
        let (points, costs) = (
            scratch.tile.load(team.cpu, rows, Pick::List(&list)),
            room(&mut scratch.costs, padded(part.len())),
        );
        for (center, target) in centers.iter().enumerate() {
            exact::costs_to(team.cpu, rows.metric, points, target, costs);
            vectorized!(team.cpu, _simd => costs.iter_mut().for_each(|cost| *cost = rows.metric.reported(*cost)));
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
    let coded = scene.coded(block, &scratch.full, &mut scratch.sketch);
    let scores = room(&mut scratch.scores, count.div_ceil(16));
    let unit = scene.frame.distance_scale.recip();
    let unit = if metric == Metric::SqEuclidean { unit * unit } else { unit };
    for rows in scratch.full.chunks(16) {
        scene.team.checkpoint()?;
        panels.score(&coded, rows, 0..scores.len(), scores);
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
                referee.nearest();
                distances
                    .iter_mut()
                    .zip(referee.estimates())
                    .for_each(|(distance, &cost)| *distance = T::narrow(metric.reported(cost)));
            }
        }
    }
    Ok(())
}
