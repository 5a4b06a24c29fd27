//! The starts.

mod masses;
mod plus_plus;
mod scalable;
mod screen;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use scalable::{Candidates, Nearest, scalable};

use crate::buffer::reserve;
use crate::data::Rows;
use crate::error::Result;
use crate::filter::{CodeReview, Frame};
use crate::fit::Host;
use crate::kernel::power_of_two;
use crate::source::SketchSlot;
use crate::team::Team;
use masses::Masses;

/// The rows in their given order, with the caches that seeding shares with the passes.
pub(crate) struct Seeder<'a> {
    pub rows: &'a Rows<'a>,
    pub frame: &'a Frame,
    pub team: &'a Team<'a>,
    pub codes: &'a mut CodeReview,
    pub sketch: &'a mut SketchSlot,
    /// The bytes that the sketch may take.
    pub budget: usize,
}

/// Random bits that depend on `seed` and `index` alone.
pub(crate) fn mix(seed: u64, index: u64) -> u64 {
    xxh3_64_with_seed(bytemuck::cast_slice(&[seed.to_le(), index.to_le()]), 0)
}

/// A number in [0, 1) that depends on `seed` and `index` alone.
pub(crate) fn uniform(seed: u64, index: u64) -> f64 {
    (mix(seed, index) >> 11) as f64 * power_of_two(-53)
}

/// `count` rows drawn by pull, distinct while any are left.
///
/// Like NumPy's `choice`, it draws all that are missing at once, and then takes the drawn rows out.
pub(crate) fn draw_distinct(rows: &Rows, count: usize, host: &mut dyn Host, team: &Team) -> Result<Vec<u32>> {
    let (mut masses, mut picks) = (Masses::of_pulls(rows, team)?, Vec::new());
    let mut drawn = Vec::new();
    reserve(&mut picks, count)?;
    reserve(&mut drawn, count)?;
    while picks.len() < count {
        if masses.total() == 0.0 {
            masses = Masses::of_pulls(rows, team)?;
        }
        for share in host.draw(count - picks.len())? {
            drawn.push(masses.draw(share, team)?);
        }
        picks.extend(drawn.drain(..).filter(|&row| masses.take_out(row as usize)));
    }
    Ok(picks)
}
