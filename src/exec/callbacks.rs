//! The caller's side of a fit: its random numbers, and what it hears of the progress.

use std::ops::ControlFlow;

use crate::base::error::Result;
use crate::base::history::{MoveRecord, PassRecord, StepRecord};
use crate::base::random::{CounterRandom, Random};

pub(crate) trait Callbacks: Random {
    /// Hears that `done` of a start's `total` rounds are over.
    fn on_seeding(&mut self, _done: usize, _total: usize) -> Result<()> {
        Ok(())
    }

    /// Hears of a run's pass number `iteration`, which counts from 1, and may end the fit.
    fn on_pass(&mut self, _iteration: usize, _record: &PassRecord) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Hears of a move of a local search, with the last of its passes and that one's number, and may end the fit.
    fn on_move(
        &mut self,
        _record: &MoveRecord,
        _iteration: usize,
        _pass: &PassRecord,
    ) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Hears of a mini-batch step, and may end the fit.
    fn on_step(&mut self, _record: &StepRecord) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

/// A generator alone hears nothing.
impl Callbacks for CounterRandom {}

/// The caller's random numbers, for a part of a fit that the caller is not to hear of.
pub(crate) struct Unheard<'a>(pub &'a mut dyn Callbacks);

impl Random for Unheard<'_> {
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        self.0.uniforms(count)
    }
}

impl Callbacks for Unheard<'_> {}
