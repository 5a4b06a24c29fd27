//! Which move comes next, and how much worse a result the search may go on from.
//!
//! It begins with the *descent*: several swaps at once, and fewer as they fail. That gains most of what there is
//! to gain. Once it fails for good, *annealing* takes over, with single moves at random, by threshold accepting
//! (Dueck and Scheuer, 1990).
//!
//! Tolerances are shares of `inertia / k`, since a move changes the costs of a few clusters however many there are.

use super::moves::Move;
use crate::base::random::{mix, uniform_at};

/// The failures in a row that end the descent.
const DESCENT_FAILURES: usize = 10;
/// Its first move has a swap for each so many clusters, and at most so many swaps.
const CLUSTERS_PER_SWAP: usize = 8;
const MAX_SWAPS: usize = 5;

/// The search never goes on from a result that is further above the best.
const MAX_EXCESS: f64 = 0.5;
/// In each cycle of so many moves, annealing's mean tolerance for a rise falls from the hottest to nothing.
const CYCLE: usize = 1000;
const HOTTEST: f64 = 0.075;

pub(super) struct Schedule {
    n_clusters: usize,
    pub moves: usize,
    /// The last moves in a row that gained nothing.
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
            Move::Swaps { count, noise: self.failures as f64 / 50.0, reach: 0.25 }
        } else if draw(0) < 0.5 {
            Move::Jump
        } else {
            Move::Swaps { count: 1, noise: 4.0 * draw(1), reach: 1.0 }
        }
    }

    /// The highest inertia that replaces the `current` one.
    pub fn limit(&self, current: f64, best: f64, seed: u64) -> f64 {
        let per_cluster = best / self.n_clusters as f64;
        let highest = best + MAX_EXCESS * per_cluster;
        if !self.annealing {
            return highest;
        }
        let heat = HOTTEST * (CYCLE - self.moves % CYCLE) as f64 / CYCLE as f64;
        highest.min(current + 2.0 * uniform_at(mix(seed, 0), 2) * heat * per_cluster)
    }
}
