//! Lloyd, "Least squares quantization in PCM" (1982): every row against every centre, on every pass.
//!
//! Nothing is kept between passes. After each, `d(i, a) <= d(i, j)` for every centre `j`.

use super::algorithm::{Assigner, FilterUse, Spec};
use super::pass::Pass;
use crate::base::{Result, WorkCounts};

pub(super) const SPEC: Spec =
    Spec { filter: FilterUse::Nearest, bytes: |_| 0, build: |_| Ok(Box::new(Lloyd)) };

pub(crate) struct Lloyd;

impl Assigner for Lloyd {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts> {
        let search = pass.search()?;
        let size = pass.block_size();
        pass.for_each_block(size, labels.chunks_mut(size), |thread, (), block, labels| {
            thread.list.set(0..block.len())?;
            thread.search(&search, block, labels, |_, _| ())
        })
    }
}
