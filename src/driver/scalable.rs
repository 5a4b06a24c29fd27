//! k-means||, a start that reads the rows a fixed number of times and needs no random access to them.
//!
//! Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, "Scalable k-means++" (2012).
//!
//! ```text
//! candidates = one row, drawn by weight
//! five times:
//!     potential = sum_i d2_weight[i], where d2_weight[i] = weight[i] * min_c cost(i, c) over the candidates
//!     row i joins the candidates if uniform(seed, round, i) < 2 k * d2_weight[i] / potential
//! weigh each candidate by the rows nearest to it, and let k-means++ pick k among them
//! ```
//!
//! A draw depends on the seed and the row's number alone, and the sums are exact. So the picks do not depend
//! on how the rows are partitioned.

use std::sync::Arc;

use crate::base::{Result, collect};
use crate::data::{Centers, Matrix, RowSet, Rows};
use crate::exec::{Callbacks, Executor};
use crate::metric::Metric;
use crate::search::{MIN_BUDGET, encoded_share};
use crate::seed::CandidateRounds;
use crate::source::{Location, Oversample, PreparedData, Request, Source};

const ROUNDS: usize = 5;
/// A round is expected to draw `OVERSAMPLING * k` candidates.
const OVERSAMPLING: f64 = 2.0;

/// `count` centres beside the `fixed` ones.
pub(super) fn scalable_plus_plus(
    source: &mut dyn Source,
    fixed: Option<&Centers>,
    count: usize,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Centers> {
    let n_clusters = count + fixed.map_or(0, Centers::len);
    let seed = callbacks.uniforms(1)?[0].to_bits();
    let mut candidates = CandidateRounds::default();
    candidates.push_round(&source.send(&Request::Sample { seed, count: 1 })?.ranked, exec)?;
    let mut candidates = Arc::new(candidates);
    let mut send = |candidates: &Arc<CandidateRounds>, stage| {
        source.send(&Request::Oversample { seed, n_clusters, candidates: candidates.clone(), stage })
    };
    for round in 1..=ROUNDS {
        let potential = send(&candidates, Oversample::Potential)?.sum.to_f64();
        if potential == 0.0 {
            break;
        }
        let drawn =
            send(&candidates, Oversample::Draw { expected: OVERSAMPLING * n_clusters as f64, potential })?;
        Arc::get_mut(&mut candidates)
            .expect("no request outlives its response")
            .push_round(&drawn.ranked, exec)?;
        callbacks.on_seeding(round, ROUNDS)?;
    }
    let sums = send(&candidates, Oversample::Weigh)?.sums.expect("the response to `Weigh` has sums");
    let scale = source.stats().weight_scale();
    let weights = collect(sums.iter().map(|record| sums.format.scaled_weight(record, scale)))?;
    pick_among(candidates.rows().matrix, Some(&weights), source, fixed, count, callbacks, exec)
}

/// The `count` of some `candidates` that k-means++ picks beside the `fixed` centres.
pub(super) fn pick_among(
    candidates: Matrix,
    weights: Option<&[f64]>,
    source: &dyn Source,
    fixed: Option<&Centers>,
    count: usize,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Centers> {
    // Under cosine the candidates have unit length already, so their Euclidean cost is proportional to their
    // cosine cost.
    let metric = if source.stats().metric.is_squared() { Metric::Euclidean } else { source.stats().metric };
    let rows = Rows::new(candidates, metric, weights);
    let mut prepared = PreparedData::new(&rows, exec)?;
    let max_memory = source.options().max_memory;
    let mut weighted = prepared.source(rows, Location::Memory, *source.options(), exec);
    let mut seeder = weighted.seeder();
    // The source's encoded rows may still take up their part of the budget.
    seeder.budget = max_memory.map_or(MIN_BUDGET, |budget| budget - encoded_share(budget));
    let picks = seeder.pick_rows(fixed, count, None, false, callbacks)?.picks;
    Centers::from_rows(&rows, RowSet::List(&picks), exec)
}
