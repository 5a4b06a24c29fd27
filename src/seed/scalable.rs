//! Scalable k-means++, or k-means|| (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, 2012).
//!
//! A few rounds each draw about twice as many rows as there are clusters. These candidates are weighted by
//! the rows nearest to them, and k-means++ picks among them. A draw depends on the seed and the row's number
//! alone, so the picks do not depend on how the rows are partitioned.

use std::sync::Arc;

use ndarray::ArrayView2;

use super::Seeder;
use crate::Metric;
use crate::buffer::{Buffer, zeros};
use crate::centers::Centers;
use crate::data::{Matrix, Rows};
use crate::error::Result;
use crate::filter::Scene;
use crate::fit::Host;
use crate::options::Options;
use crate::predict;
use crate::price::{Labels, price_block, price_rows};
use crate::source::{Chosen, Facts, Oversample, Question, Source};
use crate::team::Team;

const ROUNDS: usize = 5;

pub(crate) fn scalable(
    source: &mut dyn Source,
    options: &Options,
    host: &mut dyn Host,
    team: &Team,
) -> Result<Centers> {
    let (seed, n_features) = (host.draw(1)?[0].to_bits(), source.survey().n_features());
    let gather = |chosen: Vec<Chosen>| {
        Centers::from_points(chosen.iter().map(|row| &row.values[..]), n_features).map(Arc::new)
    };
    let mut rounds = vec![gather(source.ask(&Question::Sample { seed, count: 1 })?.chosen)?];
    let mut ask = |rounds: &[Arc<Centers>], step| {
        source.ask(&Question::Oversample { seed, rounds: rounds.to_vec(), step })
    };
    for round in 1..=ROUNDS {
        let potential = ask(&rounds, Oversample::Potential)?.sum.to_f64();
        if potential == 0.0 {
            break;
        }
        let expected = 2.0 * options.n_clusters as f64;
        rounds.push(gather(ask(&rounds, Oversample::Draw { expected, potential })?.chosen)?);
        host.seeding(round, ROUNDS)?;
    }
    let weighed = ask(&rounds, Oversample::Weigh)?.totals;
    let weights: Vec<f64> =
        weighed.iter().flat_map(|totals| totals.iter().map(|record| totals.grid.weight(record))).collect();
    let candidates = Centers::from_points(
        Vec::from_iter(rounds.iter().flat_map(|round| round.iter())).into_iter(),
        n_features,
    )?;
    // Cosine's candidates have unit length already.
    let metric = if options.metric.is_squared() { Metric::Euclidean } else { options.metric };
    let view = ArrayView2::from_shape((candidates.len(), candidates.stride()), candidates.values())
        .expect("the shape is the length");
    let rows = Rows::new(Matrix::F64(view), metric, Some(&weights));
    let (facts, mut codes, mut sketch) =
        (Facts::new(&rows, None, team)?, Default::default(), Default::default());
    let mut seeder = Seeder {
        rows: &rows,
        frame: &facts.frame,
        team,
        codes: &mut codes,
        sketch: &mut sketch,
        budget: usize::MAX,
    };
    let picks = seeder.plus_plus(options.n_clusters, None, host)?;
    Centers::from_points(picks.iter().map(|&pick| candidates.get(pick as usize)), n_features)
}

/// Each row's nearest candidate so far.
pub(crate) struct Nearest {
    pub seed: u64,
    pub rounds: usize,
    pub candidates: usize,
    pub labels: Buffer<u32>,
    pub costs: Buffer<f64>,
}

impl Nearest {
    /// Takes in the rounds that `known` has not seen, one by one, so that a lost cache is rebuilt to the same bits.
    pub fn advance(known: Option<Self>, seed: u64, rounds: &[Arc<Centers>], seeder: Seeder) -> Result<Self> {
        let Seeder { rows, frame, team, codes, sketch, budget } = seeder;
        let mut nearest = match known.filter(|known| known.seed == seed && known.rounds <= rounds.len()) {
            Some(known) => known,
            None => Self {
                seed,
                rounds: 0,
                candidates: 0,
                labels: Buffer::zeroed(rows.len())?,
                costs: Buffer::zeroed(rows.len())?,
            },
        };
        for round in rounds[nearest.rounds..].iter().filter(|round| round.len() > 0) {
            if round.len() > 1 {
                codes.try_out(rows, frame, round, team)?;
            }
            let scene = Scene {
                rows,
                frame,
                sketch: sketch.get(codes.search_form(rows, round.len(), team), rows, frame, budget, team)?,
                team,
            };
            let (mut labels, first, size) =
                (zeros(rows.len())?, nearest.candidates as u32, price_block(rows));
            predict::label_rows(scene, round, &mut labels)?;
            let shares = nearest.labels.chunks_mut(size).zip(nearest.costs.chunks_mut(size));
            price_rows(
                (rows, round, team),
                Labels { labels: &labels, place: None },
                shares,
                |(), (labels, costs), priced| {
                    for (index, (&label, &cost)) in priced.labels.iter().zip(priced.costs).enumerate() {
                        if first == 0 || cost < costs[index] {
                            (labels[index], costs[index]) = (first + label, cost);
                        }
                    }
                    Ok(())
                },
            )?;
            nearest.candidates += round.len();
        }
        nearest.rounds = rounds.len();
        Ok(nearest)
    }
}
