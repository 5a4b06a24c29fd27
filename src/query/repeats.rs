//! Centres that are equal, as when a codebook was drawn from data with many equal rows.
//!
//! No filter can tell equal centres apart, so the referee would compute every one. But a tie goes to the
//! lowest index, so only the first `m` of equal centres can be among a row's `m` nearest, and a query can
//! leave out the rest.

use xxhash_rust::xxh3::xxh3_64;

use crate::base::{Result, collect, zeros};
use crate::data::Centers;
use crate::exec::Executor;

/// The referee computes up to this many needless costs for a row in about the time of the search itself.
const TOLERATED_COPIES: usize = 8;

pub(super) struct Repeats {
    /// For each centre, how many before it are equal to it.
    earlier_copies: Vec<u32>,
    most_copies: usize,
}

impl Repeats {
    pub fn new(centers: &Centers, exec: &Executor) -> Result<Self> {
        let mut hashes = zeros::<(u64, usize)>(centers.len())?;
        let mut values = zeros::<f64>(centers.stride())?;
        exec.for_each(centers.stride(), hashes.iter_mut().enumerate(), |(center, hash)| {
            // Adding zero turns -0 into 0, which is equal but has other bits.
            values.iter_mut().zip(centers.get(center)).for_each(|(value, given)| *value = given + 0.0);
            *hash = (xxh3_64(bytemuck::cast_slice(&values)), center);
        })?;
        hashes.sort_unstable();
        let mut earlier_copies = zeros::<u32>(centers.len())?;
        let neighbors =
            hashes.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| (pair[0].1, pair[1].1));
        exec.for_each(centers.stride(), neighbors, |(earlier, later)| {
            if centers.get(earlier) == centers.get(later) {
                earlier_copies[later] = earlier_copies[earlier] + 1;
            }
        })?;
        let most_copies = 1 + earlier_copies.iter().copied().max().unwrap_or(0) as usize;
        Ok(Self { earlier_copies, most_copies })
    }

    /// Whether a search for the `count` nearest centres gains by leaving some out.
    pub fn are_costly(&self, count: usize) -> bool {
        self.most_copies > count + TOLERATED_COPIES
    }

    /// The centres that can be among a row's `count` nearest, in rising order.
    pub fn needed(&self, count: usize) -> Result<Vec<u32>> {
        let mut needed = collect(0..self.earlier_copies.len() as u32)?;
        needed.retain(|&center| (self.earlier_copies[center as usize] as usize) < count);
        Ok(needed)
    }
}
