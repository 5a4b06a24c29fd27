//! Local search: moves of whole centres, which lead out of the optimum where Lloyd's method stopped.
//!
//! ```text
//! current = best = the run's result
//! repeat
//!     put a few centres of `current` elsewhere                   moves
//!     make a few passes                                          settling
//!     if the result is not much worse, it becomes `current`      schedule, survey
//! until `patience` moves in a row have gained nothing
//! refine `best`
//! ```
//!
//! k never changes, so to the source a move is one more update, in which a few centres went far. It keeps its
//! encoded rows, their order, the cluster sums and every bound. Nor is a failed move undone: the next one's
//! centres are just another update.
//!
//! Every choice rests on the referee's costs, on sums in a fixed order, and on hashes of one seed. So the result
//! depends on nothing that a fit's does not. A change to any constant in this folder changes seeded results.

mod moves;
mod schedule;
mod settling;
mod survey;

use std::sync::Arc;

use self::schedule::Schedule;
use self::settling::{Settled, Settler};
use self::survey::Survey;
use super::refine::Passes;
use super::restarts::FitOptions;
use crate::base::alloc::collect;
use crate::base::error::Result;
use crate::base::history::{MoveRecord, StopReason};
use crate::base::random::mix;
use crate::exec::callbacks::Callbacks;
use crate::source::local::LocalSource;

/// Centres whose inertia is at most that of `run`, with its history. `None` if no search was wanted or possible.
///
/// The source must have made a run with as many centres. `labels` is scratch, with room for each row.
pub(super) fn local_search(
    source: &mut LocalSource,
    run: &Passes,
    options: &FitOptions,
    callbacks: &mut dyn Callbacks,
    labels: &mut [u32],
) -> Result<Option<Passes>> {
    if options.local_search == 0 || options.n_clusters == 1 || run.stop_reason == StopReason::Callback {
        return Ok(None);
    }
    let seed = callbacks.uniforms(1)?[0].to_bits();
    let (mut settler, mut best) = Settler::new(source, run, options.refine)?;
    let mut current = Survey::new(&settler, &best, labels, seed)?;
    let mut schedule = Schedule::new(options.n_clusters);
    let mut halted = false;
    while !halted && schedule.failures < options.local_search {
        let seed = mix(seed, schedule.moves as u64);
        let Some(start) = schedule.next_move(seed).apply(&current, settler.source, seed)? else { break };
        let (moved, iteration, pass) = settler.settle(start)?;
        schedule.record(moved.scaled_inertia < best.scaled_inertia * (1.0 - options.refine.tol));
        if moved.scaled_inertia < best.scaled_inertia {
            best = moved.clone();
        }
        if moved.scaled_inertia <= schedule.limit(current.scaled_inertia, best.scaled_inertia, seed) {
            current = Survey::new(&settler, &moved, labels, seed)?;
        }
        let record =
            MoveRecord { number: schedule.moves, failures: schedule.failures, inertia: best.inertia };
        halted = callbacks.on_move(&record, iteration, &pass)?.is_break();
    }
    if halted {
        best.stop_reason = StopReason::Callback;
    } else if !Arc::ptr_eq(&best.centers, &run.centers) {
        // Where means do not minimise the cost, passes can raise it.
        let refined = settler.refine(&best.centers)?;
        best = if refined.scaled_inertia <= best.scaled_inertia { refined } else { best };
    }
    let Settled { centers, stop_reason, .. } = best;
    Ok(Some(Passes { centers, stop_reason, halted, history: collect(run.history.iter().copied())? }))
}
