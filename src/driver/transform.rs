//! The distances that users see, from rows to centres: to within 1e-12 in float64, and 2e-6 in float32.

use std::ops::Range;

use super::predict::Query;
use crate::base::alloc::{ensure_len, reserve, zeros};
use crate::base::error::Result;
use crate::base::float::power_of_two;
use crate::data::float::Float;
use crate::data::point_buffer::{PointBuffer, rows_per_buffer};
use crate::data::rows::RowSet;
use crate::exact::costs::{Labels, cost_block_size, for_each_cost_block};
use crate::exact::referee::{Referee, is_mostly_zero};
use crate::exec::config::CheckMode;
use crate::exec::executor::blocks;
use crate::filter::context::SearchContext;
use crate::filter::encoded_rows::{EncodeScratch, EncodedRows};
use crate::filter::encoding::Encoding;
use crate::filter::grouping::Grouping;
use crate::filter::panels::Panels;
use crate::filter::scaling::Scaling;
use crate::kernel::accurate::{self, MAX_PLAIN_FEATURES};
use crate::kernel::float64::{self, padded};
use crate::kernel::panel::Scores;
use crate::kernel::vectorized;
use crate::metric::Metric;
use crate::metric::cosine::ZERO_ROW_COST;

/// Beyond this many features, the float32 copies of a block of rows outgrow the second cache many times over.
const MAX_F32_FEATURES: usize = 2048;

#[derive(Default)]
struct Scratch {
    /// The rows of the block that are left for the vector kernels.
    dense_rows: Vec<u32>,
    buffer: PointBuffer,
    costs: Vec<f64>,
    encode: EncodeScratch,
    scores: Vec<[Scores; 16]>,
}

/// Turns costs into distances.
///
/// Cosine's cost is half the squared distance between a row and a centre whose lengths, `a` and `b`, are 1
/// but for rounding: `cost = a b (1 - cos) + (a - b)^2 / 2`. Float64 shows that rounding in a float32 centre,
/// and in a wide row, so there it is taken out.
struct DistanceConverter {
    metric: Metric,
    /// Whether the referee's own sum is too coarse.
    wide: bool,
    /// Each centre's `b`. Empty if there is nothing to take out.
    lengths: Vec<f64>,
}

impl DistanceConverter {
    fn new<T: Float>(Query { ref rows, centers, exec, .. }: Query) -> Result<Self> {
        let wide = rows.n_features() > MAX_PLAIN_FEATURES;
        let mut lengths = Vec::new();
        if rows.metric == Metric::Cosine && !T::IS_F32 {
            lengths = zeros(centers.len())?;
            exec.for_each(centers.stride(), lengths.iter_mut().zip(centers.iter()), |(length, center)| {
                *length = rounded_unit(accurate::squared_length(exec.cpu, center).sqrt());
                Ok(())
            })?;
        }
        Ok(Self { metric: rows.metric, wide, lengths })
    }

    /// The `a` of the referee's row.
    fn row_length(&self, referee: &Referee) -> f64 {
        if self.wide && !self.lengths.is_empty() { rounded_unit(referee.accurate_length()) } else { 1.0 }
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
pub(crate) fn label_distances<T: Float>(query: Query, labels: &[u32], distances: &mut [T]) -> Result<()> {
    let Query { ref rows, centers, exec, .. } = query;
    let converter = DistanceConverter::new::<T>(query)?;
    let labels = Labels { labels, positions: None };
    let outputs = distances.chunks_mut(cost_block_size(rows));
    for_each_cost_block(rows, centers, labels, exec, outputs, |(), distances, costed| {
        for (index, (row, distance)) in costed.block.zip(distances).enumerate() {
            let center = costed.labels[index] as usize;
            let cost = costed.costs[index];
            *distance = T::narrow(if rows.is_zero_row(row) {
                cost
            } else if converter.wide {
                costed.referee.load_by_values(row)?;
                converter.distance(
                    costed.referee.accurate_cost(center)?,
                    converter.row_length(costed.referee),
                    center,
                )
            } else {
                converter.distance(cost, 1.0, center)
            });
        }
        Ok(())
    })?;
    Ok(())
}

/// Fills `table`, which has a row for each row and a column for each centre.
pub(crate) fn transform<T: Float>(query: Query, table: &mut [T]) -> Result<()> {
    let Query { ref rows, centers, exec, stats, .. } = query;
    let count = centers.len();
    let converter = DistanceConverter::new::<T>(query)?;
    // An unshifted scaling holds float32 rows exactly. Cosine's unit rows are float64, and would be rounded.
    let in_float32 = T::IS_F32
        && rows.metric != Metric::Cosine
        && rows.n_features() <= MAX_F32_FEATURES
        && rows.len() >= 16
        && exec.check != CheckMode::Referee
        && centers.values().iter().all(|&value| f64::from(value as f32) == value);
    let unshifted = in_float32.then(|| Scaling::unshifted(rows.metric, stats)).transpose()?;
    let scaling = unshifted.as_ref().unwrap_or(query.scaling);
    let grouping = Grouping::by_index(count)?;
    let encoded_rows = EncodedRows::new(Encoding::F32Panels, rows, scaling, 0, exec)?;
    let context = SearchContext { rows, scaling, encoded_rows: &encoded_rows, exec };
    let panels = in_float32.then(|| Panels::new(&context, centers, &grouping)).transpose()?;
    let panels = panels.filter(|panels| panels.group_errors.iter().all(|error| error.is_finite()));
    let may_be_mostly_zero = rows.metric.is_squared() && is_mostly_zero(0, rows.n_features());
    let size = ((1 << 22) / centers.values().len()).clamp(16, 256);
    let tasks = blocks(0..rows.len(), size).zip(table.chunks_mut(size * count));
    let new_state = || (Referee::new(rows, centers, exec), Scratch::default());
    exec.par_fold(
        rows.size().saturating_mul(count),
        tasks,
        new_state,
        |(referee, scratch), (block, table)| {
            scratch.dense_rows.clear();
            reserve(&mut scratch.dense_rows, block.len())?;
            for (row, distances) in block.clone().zip(table.chunks_exact_mut(count)) {
                if rows.is_zero_row(row) {
                    distances.fill(T::narrow(ZERO_ROW_COST));
                    continue;
                }
                let mostly_zero = (may_be_mostly_zero || converter.wide) && referee.load_by_values(row)?;
                if mostly_zero || converter.wide {
                    let length = converter.row_length(referee);
                    for (center, distance) in distances.iter_mut().enumerate() {
                        *distance =
                            T::narrow(converter.distance(referee.accurate_cost(center)?, length, center));
                    }
                } else {
                    scratch.dense_rows.push((row - block.start) as u32);
                }
            }
            match &panels {
                Some(panels) => by_panels(&context, panels, referee, block, scratch, table),
                None => by_referee(query, &converter, block.start, scratch, table),
            }
        },
    )?;
    Ok(())
}

fn by_referee<T: Float>(
    query: Query,
    converter: &DistanceConverter,
    first: usize,
    scratch: &mut Scratch,
    table: &mut [T],
) -> Result<()> {
    let Query { ref rows, centers, exec, .. } = query;
    let count = query.centers.len();
    let mut list = [0; 32];
    let mut poller = exec.poller();
    for part in scratch.dense_rows.chunks(rows_per_buffer(rows.n_features()).min(list.len())) {
        list.iter_mut().zip(part).for_each(|(listed, row)| *listed = row + first as u32);
        let points = scratch.buffer.load(exec.cpu, rows, RowSet::List(&list[..part.len()]))?;
        let costs = ensure_len(&mut scratch.costs, padded(part.len()))?;
        for (center, target) in centers.iter().enumerate() {
            poller.tick(part.len() * target.len())?;
            float64::costs_to(exec.cpu, rows.metric, points, target, costs);
            vectorized!(exec.cpu, |_simd| {
                costs.iter_mut().for_each(|cost| *cost = converter.distance(*cost, 1.0, center))
            });
            part.iter()
                .zip(&*costs)
                .for_each(|(&row, &distance)| table[row as usize * count + center] = T::narrow(distance));
        }
    }
    Ok(())
}

fn by_panels<T: Float>(
    context: &SearchContext,
    panels: &Panels,
    referee: &mut Referee,
    block: Range<usize>,
    scratch: &mut Scratch,
    table: &mut [T],
) -> Result<()> {
    let first = block.start;
    let count = panels.grouping.members.len();
    let metric = context.rows.metric;
    let encoded = context.encoded_block(block, &scratch.dense_rows, &mut scratch.encode)?;
    let scores = ensure_len(&mut scratch.scores, count.div_ceil(16))?;
    let unit = context.scaling.distance_scale.recip();
    let unit = if metric == Metric::SqEuclidean { unit * unit } else { unit };
    for rows in scratch.dense_rows.chunks(16) {
        context.exec.checkpoint()?;
        panels.score_accurately(&encoded, rows, scores);
        for (lane, row) in rows.iter().map(|&row| row as usize).enumerate() {
            let distances = &mut table[row * count..][..count];
            let mut underflowed = false;
            vectorized!(panels.cpu, |_simd| {
                for (distances, scores) in distances.chunks_mut(16).zip(&*scores) {
                    for (distance, &score) in distances.iter_mut().zip(&scores[lane].0) {
                        underflowed |= score < power_of_two(-90) as f32;
                        *distance = T::narrow(
                            f64::from(if metric == Metric::Euclidean { score.sqrt() } else { score }) * unit,
                        );
                    }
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
