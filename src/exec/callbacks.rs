//! What a fit needs from its caller, in Rust or Python: random numbers, and somewhere to report progress.

use std::ops::ControlFlow;

use crate::base::{CounterRandom, MoveRecord, PassRecord, Random, Result, StepRecord};

pub(crate) trait Callbacks: Random {
    /// Called when `done` of the seeding's `total` rounds are over.
    fn on_seeding(&mut self, _done: usize, _total: usize) -> Result<()> {
        Ok(())
    }

    /// Called after each pass of a run. `iteration` counts from 1. `Break` ends the fit.
    fn on_pass(&mut self, _iteration: usize, _record: &PassRecord) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Called after each move of a local search, with the number and the record of its last pass. `Break`
    /// ends the fit.
    fn on_move(
        &mut self,
        _record: &MoveRecord,
        _iteration: usize,
        _pass: &PassRecord,
    ) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Called after each mini-batch step. `Break` ends the fit.
    fn on_step(&mut self, _record: &StepRecord) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

impl Callbacks for CounterRandom {}

/// Draws from the caller's generator but reports no progress. It is for inner fits, such as the splits of
/// bisecting.
pub(crate) struct Silent<'a>(pub &'a mut dyn Callbacks);

impl Random for Silent<'_> {
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        self.0.uniforms(count)
    }
}

impl Callbacks for Silent<'_> {}
