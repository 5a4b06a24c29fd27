//! Scalable k-means++, or k-means|| (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, 2012).
//!
//! A few rounds each draw about twice as many rows as there are clusters. These candidates are weighted by
//! the rows nearest to them, and k-means++ picks among them. A draw depends on the seed and the row's number
//! alone, so the picks do not depend on how the rows are partitioned.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::Seeder;
use crate::Metric;
use crate::buffer::{Buffer, collect, zeros};
use crate::centers::Centers;
use crate::data::{CopiedRows, Pick, Rows};
use crate::error::Result;
use crate::filter::{CodeReview, LEAST_BUDGET, Scene};
use crate::fit::Host;
use crate::options::Options;
use crate::predict;
use crate::price::{Labels, price_block, price_rows};
use crate::source::{Choice, Facts, Oversample, Question, SketchSlot, Source};
use crate::team::{Team, blocks};

const ROUNDS: usize = 5;

/// The rows drawn so far.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Candidates {
    values: CopiedRows,
    /// The candidates of each round.
    rounds: Vec<Range<usize>>,
}

impl Candidates {
    fn add_round(this: &mut Arc<Self>, drawn: Choice, team: &Team) -> Result<()> {
        let Self { values, rounds } = Arc::get_mut(this).expect("no question outlives its reply");
        rounds.push(values.len()..values.len() + drawn.rows.len());
        values.extend(&drawn.values.rows(), Pick::Range(0..drawn.rows.len()), team)
    }
}

pub(crate) fn scalable(
    source: &mut dyn Source,
    options: &Options,
    host: &mut dyn Host,
    team: &Team,
) -> Result<Centers> {
    let (seed, mut candidates) = (host.draw(1)?[0].to_bits(), Arc::default());
    Candidates::add_round(&mut candidates, source.ask(&Question::Sample { seed, count: 1 })?.chosen, team)?;
    let scale = source.survey().weight_scale();
    let mut ask = |candidates: &Arc<Candidates>, step| {
        source.ask(&Question::Oversample { seed, candidates: candidates.clone(), step })
    };
    for round in 1..=ROUNDS {
        let potential = ask(&candidates, Oversample::Potential)?.sum.to_f64();
        if potential == 0.0 {
            break;
        }
        let expected = 2.0 * options.n_clusters as f64;
        let drawn = ask(&candidates, Oversample::Draw { expected, potential })?.chosen;
        Candidates::add_round(&mut candidates, drawn, team)?;
        host.seeding(round, ROUNDS)?;
    }
    let totals = ask(&candidates, Oversample::Weigh)?.totals.expect("the reply to `Weigh` has totals");
    let weights = collect(totals.iter().map(|record| totals.grid.scaled_weight(record, scale)))?;
    // Cosine's candidates have unit length already.
    let metric = if options.metric.is_squared() { Metric::Euclidean } else { options.metric };
    let raw = Rows { metric, weights: Some(&weights), ..candidates.values.rows() };
    let facts = Facts::new(&raw, None, team)?;
    // The codes of the data's own rows may hold the other three quarters.
    let budget = options.max_memory.map_or(LEAST_BUDGET, |budget| budget / 4);
    let (rows, mut codes, mut sketch) = (&facts.rows(raw), CodeReview::default(), SketchSlot::default());
    codes.budget = options.max_memory.unwrap_or(LEAST_BUDGET);
    let mut seeder =
        Seeder { rows, frame: &facts.frame, team, codes: &mut codes, sketch: &mut sketch, budget };
    Centers::from_rows(rows, Pick::List(&seeder.plus_plus(options.n_clusters, None, host)?), team)
}

/// Each row's nearest candidate so far.
pub(crate) struct Nearest {
    pub seed: u64,
    pub rounds: usize,
    pub candidates: usize,
    pub labels: Buffer<u32>,
    pub costs: Buffer<f64>,
}

/// A row's nearest candidate in the batches of one round so far.
#[derive(Clone, Copy, Zeroable)]
struct Leader {
    label: u32,
    estimate: f64,
    /// The referee's cost, by which batches are compared, so that their size does not show in the result.
    cost: f64,
}

impl Nearest {
    /// Takes in the rounds that `known` has not seen, one by one, so that a lost cache is rebuilt to the same bits.
    pub fn advance(
        known: Option<Self>,
        seed: u64,
        candidates: &Candidates,
        n_clusters: usize,
        mut seeder: Seeder,
    ) -> Result<Self> {
        let (rows, rounds) = (seeder.rows, &candidates.rounds);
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
        // A search needs dense centres, of 16 bytes a value with their panels. Sparse candidates take turns.
        let batch_size = match rows.matrix.is_compressed() {
            true => (seeder.budget / 4 / (16 * rows.n_features())).max(n_clusters.div_ceil(2)),
            false => usize::MAX / 2,
        };
        for round in &rounds[nearest.rounds..] {
            nearest.take_round(&candidates.values.rows(), round.clone(), batch_size, &mut seeder)?;
        }
        (nearest.rounds, nearest.candidates) = (rounds.len(), candidates.values.len());
        Ok(nearest)
    }

    fn take_round(
        &mut self,
        candidates: &Rows,
        round: Range<usize>,
        batch_size: usize,
        seeder: &mut Seeder,
    ) -> Result<()> {
        let (rows, frame, team, size) = (seeder.rows, seeder.frame, seeder.team, price_block(seeder.rows));
        let mut leaders = zeros::<Leader>(if round.len() > batch_size { rows.len() } else { 0 })?;
        let mut found = zeros(rows.len())?;
        for batch in blocks(round.clone(), batch_size) {
            let centers = &Centers::from_rows(candidates, Pick::Range(batch.clone()), team)?;
            if batch.len() > 1 {
                seeder.codes.try_out(rows, frame, centers, team)?;
            }
            let form = seeder.codes.search_form(rows, batch.len(), team);
            let sketch = seeder.sketch.get(form, rows, frame, seeder.budget, team)?;
            predict::label_rows(Scene { rows, frame, sketch, team }, centers, &mut found)?;
            let leaders = leaders.chunks_mut(size).chain(std::iter::repeat_with(Default::default));
            let shares = self.labels.chunks_mut(size).zip(self.costs.chunks_mut(size)).zip(leaders);
            let found = Labels { labels: &found, place: None };
            price_rows((rows, centers, team), found, shares, |(), ((labels, costs), leaders), priced| {
                for (index, row) in priced.block.enumerate() {
                    let (center, estimate) = (priced.labels[index], priced.costs[index]);
                    let mut best = Leader { label: batch.start as u32 + center, estimate, cost: 0.0 };
                    if let Some(leader) = leaders.get_mut(index) {
                        priced.referee.load(row)?;
                        best.cost = priced.referee.cost(center as usize)?;
                        if batch.start == round.start || best.cost < leader.cost {
                            *leader = best;
                        }
                        best = *leader;
                    }
                    if batch.end == round.end && (round.start == 0 || best.estimate < costs[index]) {
                        (labels[index], costs[index]) = (best.label, best.estimate);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
