//! Lloyd's method: every row against every centre, on every pass.

use super::{Assigner, Pass};
use crate::error::Result;
use crate::filter::Search;
use crate::history::Work;

pub(super) struct Lloyd;

impl Assigner for Lloyd {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        let grouping = Search::grouping(&pass.scene, pass.centers)?;
        let (search, size) = (Search::new(pass.scene, pass.centers, &grouping)?, pass.block_size());
        pass.run(size, labels.chunks_mut(size), |worker, (), block, labels| {
            worker.list.set(0..block.len())?;
            worker.search(&search, block, labels, |_, _| ())
        })
    }
}
