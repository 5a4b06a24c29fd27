//! Reproduces NumPy's `RandomState(seed).random_sample`, so that parallel fits can draw its numbers without
//! the GIL.

use rand_mt::Mt;

use crate::base::{Random, Result, collect, power_of_two};
use crate::exec::Callbacks;

/// Only [`uniforms`](Random::uniforms) follows NumPy, which is all that a full fit draws.
#[derive(Clone)]
pub(super) struct NumpyRandom(Mt);

impl NumpyRandom {
    pub fn new(seed: u32) -> Self {
        Self(Mt::new(seed))
    }
}

impl Random for NumpyRandom {
    /// Each number takes 27 bits of one word and 26 of the next.
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        collect((0..count).map(|_| {
            let high = u64::from(self.0.next_u32() >> 5);
            (high << 26 | u64::from(self.0.next_u32() >> 6)) as f64 * power_of_two(-53)
        }))
    }
}

impl Callbacks for NumpyRandom {}
