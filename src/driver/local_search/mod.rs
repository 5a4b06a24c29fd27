//! Local search, which escapes the local optimum of Lloyd's method by moving whole centres.
//!
//! ```text
//! current = best = the result of the best run
//! repeat
//!     move a few centres of `current` elsewhere                  moves, summary
//!     make a few passes                                          refiner
//!     if the result is not much worse, it becomes `current`      schedule
//! until `local_search` consecutive moves have gained nothing
//! refine `best` until a stop rule holds
//! ```
//!
//! k never changes, so to the source a move is one more update in which a few centres went far. The source
//! keeps its encoded rows, their order, the cluster sums and all bounds. A failed move need not be undone
//! either, since the centres of the next move are just another update.
//!
//! Breathing k-means adds centres before it removes some. That gains no more for each pass, and a change of k
//! would drop the bounds.
//!
//! Every choice rests on the referee's costs, on sums in a fixed order, and on hashes of one seed. So the
//! result is as reproducible as that of a plain fit. A change to any constant in this folder changes seeded
//! results.

mod moves;
mod refiner;
mod schedule;
pub(super) mod steps;
mod summary;

use std::sync::Arc;

use self::refiner::{Refiner, Solution};
use self::schedule::Schedule;
use self::steps::SearchSteps;
use self::summary::Summary;
use super::fit::FitOptions;
use super::refine::Passes;
use crate::base::{MoveRecord, Result, StopReason, collect, mix};
use crate::exec::{Callbacks, Executor, PassEnd};
use crate::source::{Source, require_random_access};

/// [`search_from`] on a matrix, or `None` if no search was wanted or possible.
pub(super) fn local_search(
    source: &mut dyn Source,
    run: &Passes,
    options: &FitOptions,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
    exec: &Executor,
) -> Result<Option<Passes>> {
    if !options.searches_after(run) {
        return Ok(None);
    }
    search_from(require_random_access(source, "local_search")?, run, options, callbacks, labels, exec)
        .map(Some)
}

/// Centres whose inertia is at most that of `run`, with the history of `run`.
///
/// The source must have made a run with the same k. `labels` is scratch space of at least one entry for each
/// row.
pub(crate) fn search_from(
    source: &mut (impl SearchSteps + ?Sized),
    run: &Passes,
    options: &FitOptions,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
    exec: &Executor,
) -> Result<Passes> {
    let labels = &mut labels[..source.n_rows()];
    let seed = callbacks.uniforms(1)?[0].to_bits();
    let (mut refiner, mut best) = Refiner::new(source, run, options.refine, exec)?;
    let mut current = Summary::new(&refiner, &best, labels, seed)?;
    let mut schedule = Schedule::new(options.n_clusters);
    let mut halted = false;
    while !halted && schedule.failures < options.local_search {
        let seed = mix(seed, schedule.moves as u64);
        let Some(start) =
            schedule.next_move(seed).apply(&current, run.n_fixed, refiner.source, seed, exec)?
        else {
            break;
        };
        let (moved, iteration, pass) = refiner.refine_briefly(start)?;
        schedule.record(moved.scaled_inertia < best.scaled_inertia * (1.0 - options.refine.tol));
        if moved.scaled_inertia < best.scaled_inertia {
            best = moved.clone();
        }
        if moved.scaled_inertia <= schedule.limit(current.scaled_inertia, best.scaled_inertia, seed) {
            current = Summary::new(&refiner, &moved, labels, seed)?;
        }
        let record =
            MoveRecord { number: schedule.moves, failures: schedule.failures, inertia: best.inertia };
        let centers = best.centers.as_current(refiner.source.has_float32_centers());
        let pass = PassEnd { iteration, record: pass, passes_left: 0, centers };
        halted = callbacks.on_move(&record, &pass)?.is_break();
    }
    if halted {
        best.stop_reason = StopReason::Callback;
    } else if !Arc::ptr_eq(&best.centers, &run.centers) {
        // Under a metric whose cost the mean does not minimise, passes can raise the inertia.
        let refined = refiner.refine(&best.centers)?;
        best = if refined.scaled_inertia <= best.scaled_inertia { refined } else { best };
    }
    let Solution { centers, stop_reason, .. } = best;
    Ok(Passes { centers, stop_reason, halted, history: collect(run.history.iter().copied())?, ..*run })
}
