//! How a call runs: its threads, its interrupts, its callbacks and the run-time switches.

pub(crate) mod callbacks;
pub(crate) mod config;
pub(crate) mod executor;
pub(crate) mod pool;
mod problems;
