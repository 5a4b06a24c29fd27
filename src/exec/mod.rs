//! How a call runs: its threads, its interrupts, its callbacks and the run-time switches.

mod callbacks;
pub(crate) mod config;
mod executor;
pub(crate) mod pool;
mod problems;
pub(crate) mod simulation;

pub(crate) use self::callbacks::{Callbacks, CurrentCenters, InnerFit, PassEnd};
pub(crate) use self::config::{CheckMode, RuntimeConfig};
pub(crate) use self::executor::{Executor, Poller, blocks, lock, rows_per_task};
pub(crate) use self::pool::Threads;
