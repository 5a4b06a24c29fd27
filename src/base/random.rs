//! Random numbers of two kinds: a sequence from the caller's generator, and hashes of a seed and an index.
//!
//! Threads and workers use the hashes, since those do not depend on the order in which they are drawn.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::alloc::collect;
use super::error::Result;
use super::float::power_of_two;

/// A generator. Python passes NumPy's, so that a seed is consumed as scikit-learn consumes it.
pub(crate) trait Random {
    /// `count` numbers in [0, 1).
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>>;

    /// `count` numbers in `0..bound`.
    fn integers(&mut self, bound: usize, count: usize) -> Result<Vec<u32>> {
        collect(self.uniforms(count)?.into_iter().map(|uniform| index_below(bound, uniform)))
    }

    /// `count` distinct numbers in `0..bound`, in random order: the start of a Fisher-Yates shuffle.
    fn distinct(&mut self, bound: usize, count: usize) -> Result<Vec<u32>> {
        let mut numbers = collect(0..bound as u32)?;
        for (index, uniform) in self.uniforms(count)?.into_iter().enumerate() {
            numbers.swap(index, index + index_below(bound - index, uniform) as usize);
        }
        numbers.truncate(count);
        Ok(numbers)
    }
}

/// Maps a uniform number in [0, 1) to a uniform index in `0..bound`.
pub(crate) fn index_below(bound: usize, uniform: f64) -> u32 {
    ((uniform * bound as f64) as usize).min(bound - 1) as u32
}

/// The generator of the Rust API. Its n-th number is [`uniform_at`] of the seed and n.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct CounterRandom {
    seed: u64,
    drawn: u64,
}

impl CounterRandom {
    pub fn new(seed: u64) -> Self {
        Self { seed, drawn: 0 }
    }
}

impl Random for CounterRandom {
    fn uniforms(&mut self, count: usize) -> Result<Vec<f64>> {
        let first = self.drawn;
        self.drawn = first.wrapping_add(count as u64);
        collect((0..count).map(|index| uniform_at(self.seed, first.wrapping_add(index as u64))))
    }
}

/// Random bits that depend on `seed` and `index` alone.
pub(crate) fn mix(seed: u64, index: u64) -> u64 {
    xxh3_64_with_seed(bytemuck::cast_slice(&[seed.to_le(), index.to_le()]), 0)
}

/// A number in [0, 1) that depends on `seed` and `index` alone.
pub(crate) fn uniform_at(seed: u64, index: u64) -> f64 {
    (mix(seed, index) >> 11) as f64 * power_of_two(-53)
}
