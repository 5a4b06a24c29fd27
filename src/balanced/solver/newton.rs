//! Newton's method on the prices, which removes most of the imbalance of large clusters without any path.
//!
//! If two clusters have many rows near their border, the supply that crosses it is about proportional to the
//! change in their prices' difference:
//!
//! ```text
//! load[a] changes by the sum over b of density(a, b) * (rise[b] - rise[a])
//! ```
//!
//! A step solves that linear model for loads and prices that meet the optimality condition. It is only a
//! guess, and the caller keeps it if it lowers the imbalance.

use super::prices::Prices;
use crate::balanced::integers::Integer;
use crate::base::{Result, collect, filled, push, zeros};
use crate::exec::Executor;

/// The model is solved by this many sweeps of projected successive over-relaxation, with this factor.
const SWEEPS: usize = 600;
const OVER_RELAXATION: f64 = 1.7;
/// This share of a cluster's density is added to it, so that the model has a solution even if some clusters
/// are cut off from the rest.
const DAMPING: f64 = 1e-5;

/// The prices after one step. `densities` are those of the [`Hints`](super::level::Hints), and `surpluses`
/// has each cluster's load less its `[min, max]`, as shares of the total supply.
pub(super) fn step<I: Integer>(
    prices: &Prices<I>,
    densities: &[Vec<(u32, f64)>],
    surpluses: &[[f64; 2]],
    exec: &Executor,
) -> Result<Prices<I>> {
    // A border is as dense as the mean of its two sides.
    let mut borders = filled(densities.len(), Vec::new())?;
    for (from, neighbors) in densities.iter().enumerate() {
        for &(to, density) in neighbors {
            push(&mut borders[from], (to as usize, density / 2.0))?;
            push(&mut borders[to as usize], (from, density / 2.0))?;
        }
    }
    let totals = collect(
        borders.iter().map(|borders| borders.iter().map(|border| border.1).sum::<f64>() * (1.0 + DAMPING)),
    )?;
    let to_zero = collect((0..totals.len()).map(|cluster| -prices.dual(cluster).to_cost()))?;
    let (mut rises, work) = (zeros::<f64>(totals.len())?, borders.iter().map(Vec::len).sum::<usize>());
    exec.for_each(4 * work, 0..SWEEPS, |_| {
        for cluster in (0..totals.len()).filter(|&cluster| totals[cluster] > 0.0) {
            let inflow: f64 = borders[cluster].iter().map(|&(other, density)| density * rises[other]).sum();
            // These rises bring the load to its limits. Between them, the price must be zero.
            let [at_min, at_max] = surpluses[cluster].map(|surplus| {
                rises[cluster] + OVER_RELAXATION * ((surplus + inflow) / totals[cluster] - rises[cluster])
            });
            rises[cluster] = to_zero[cluster].max(at_max).min(at_min);
        }
    })?;
    prices.with_duals(|cluster| {
        if rises[cluster] == to_zero[cluster] {
            I::ZERO
        } else {
            prices.dual(cluster) + I::from_cost(rises[cluster])
        }
    })
}
