//! Decides which move comes next, and how much worse a result the search may continue from.
//!
//! The search begins with a *descent*: several swaps at once, and fewer as they fail. That gives most of the
//! gain. When the descent keeps failing, annealing takes over, with single random moves and threshold
//! accepting (Dueck and Scheuer, 1990).
//!
//! Thresholds are fractions of `inertia / k`, since a move changes the costs of only a few clusters, whatever
//! k is.

use super::moves::Move;
use crate::base::{mix, uniform_at};

/// The number of consecutive failures that ends the descent.
const DESCENT_FAILURES: usize = 10;
/// The first move of the descent has `min(ceil(k / CLUSTERS_PER_SWAP), MAX_SWAPS)` swaps.
const CLUSTERS_PER_SWAP: usize = 8;
const MAX_SWAPS: usize = 5;

/// The search never continues from an inertia above `best + MAX_EXCESS * best / k`.
const MAX_EXCESS: f64 = 0.5;
/// The temperature is the mean rise that annealing accepts. In every `CYCLE` moves it falls from its maximum
/// to zero.
const CYCLE: usize = 1000;
const MAX_TEMPERATURE: f64 = 0.075;

pub(super) struct Schedule {
    n_clusters: usize,
    pub moves: usize,
    /// The number of moves since the last gain.
    pub failures: usize,
    annealing: bool,
}

impl Schedule {
    pub fn new(n_clusters: usize) -> Self {
        Self { n_clusters, moves: 0, failures: 0, annealing: false }
    }

    pub fn record(&mut self, gained: bool) {
        self.moves += 1;
        self.failures = if gained { 0 } else { self.failures + 1 };
        self.annealing |= self.failures == DESCENT_FAILURES;
    }

    pub fn next_move(&self, seed: u64) -> Move {
        let draw = |index| uniform_at(mix(seed, 0), index);
        if !self.annealing {
            let most = self.n_clusters.div_ceil(CLUSTERS_PER_SWAP).min(MAX_SWAPS);
            let count = (most * (DESCENT_FAILURES - self.failures)).div_ceil(DESCENT_FAILURES);
            Move::Swaps { count, noise: self.failures as f64 / 50.0, fraction: 0.25 }
        } else if draw(0) < 0.5 {
            Move::Jump
        } else {
            Move::Swaps { count: 1, noise: 4.0 * draw(1), fraction: 1.0 }
        }
    }

    /// A result replaces the `current` one if its inertia is at most this.
    pub fn limit(&self, current: f64, best: f64, seed: u64) -> f64 {
        let per_cluster = best / self.n_clusters as f64;
        let highest = best + MAX_EXCESS * per_cluster;
        if !self.annealing {
            return highest;
        }
        let temperature = MAX_TEMPERATURE * (CYCLE - self.moves % CYCLE) as f64 / CYCLE as f64;
        highest.min(current + 2.0 * uniform_at(mix(seed, 0), 2) * temperature * per_cluster)
    }
}
