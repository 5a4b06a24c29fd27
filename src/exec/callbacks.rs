//! What a fit needs from its caller, in Rust or Python: random numbers, and somewhere to report progress.

use std::ops::ControlFlow;

use ndarray::ArrayView2;

use crate::base::{CounterRandom, MoveRecord, PassRecord, Random, Result, StepRecord};

/// The centres that a running fit has reached.
#[derive(Clone, Copy)]
pub(crate) struct CurrentCenters<'a> {
    pub values: ArrayView2<'a, f64>,
    /// Whether the values have been rounded to float32.
    pub float32: bool,
}

/// A pass that has just ended.
#[derive(Clone, Copy)]
pub(crate) struct PassEnd<'a> {
    /// The pass's number, from 1.
    pub iteration: usize,
    pub record: PassRecord,
    /// The most passes that can follow, which is 0 if a stop rule holds. A run from `centers` with this
    /// `max_iter` makes the same passes as the rest of this run.
    pub passes_left: usize,
    pub centers: CurrentCenters<'a>,
}

pub(crate) trait Callbacks: Random {
    /// Called when `done` of the seeding's `total` rounds are over.
    fn on_seeding(&mut self, _done: usize, _total: usize) -> Result<()> {
        Ok(())
    }

    /// Called after each pass of a run. `Break` ends the fit.
    fn on_pass(&mut self, _pass: &PassEnd) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Called after each move of a local search, with the move's last pass but the best centres so far.
    /// `Break` ends the fit.
    fn on_move(&mut self, _record: &MoveRecord, _pass: &PassEnd) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Called after each mini-batch step. `Break` ends the fit.
    fn on_step(&mut self, _record: &StepRecord, _centers: CurrentCenters) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

impl Callbacks for CounterRandom {}

/// The callbacks of one of a larger fit's parts, such as a split or a subspace. It reports its passes, but not
/// its seeding, since the larger fit counts its parts through [`Callbacks::on_seeding`].
pub(crate) struct InnerFit<'a> {
    pub outer: &'a mut dyn Callbacks,
    /// The part's own generator. Without one it draws from `outer`.
    pub random: Option<&'a mut dyn Random>,
}

impl Random for InnerFit<'_> {
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        match &mut self.random {
            Some(random) => random.uniforms(count),
            None => self.outer.uniforms(count),
        }
    }
}

impl Callbacks for InnerFit<'_> {
    fn on_pass(&mut self, pass: &PassEnd) -> Result<ControlFlow<()>> {
        self.outer.on_pass(pass)
    }
}
