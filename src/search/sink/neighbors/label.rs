//! Each row's nearest centre by panels, when no bounds are wanted.

use std::ops::Range;

use super::Listed;
use super::lists::{NeighborLists, Neighborhood};
use crate::base::{Result, ensure_len, push};
use crate::exact::Referee;
use crate::search::index::Search;
use crate::search::sink::nearest::SearchScratch;

impl Search<'_> {
    /// Reports the nearest centre of each row in `list`, which is in ascending order and counts from the start
    /// of `block`.
    pub fn label(
        &self,
        scratch: &mut SearchScratch,
        referee: &mut Referee,
        block: Range<usize>,
        list: &[u32],
        report: &mut impl FnMut(usize, u32),
    ) -> Result<()> {
        let Some(panels) = self.panels().filter(|_| !list.is_empty()) else {
            return self.nearest(scratch, referee, block, list, |row, found| report(row, found.label));
        };
        // A row with more candidates than this is scored again in float32, which takes as long as close bounds
        // for all of them would. Scores that are float32 already would gain nothing from that.
        let share = if self.context.encoded_rows.encoding.is_quantized { 8 } else { 1 };
        let capacity = (panels.n_centers() / share).clamp(32, 200);
        let (mut neighborhoods, mut neighbors) = std::mem::take(&mut scratch.lists);
        let lists = &mut NeighborLists {
            neighborhoods: ensure_len(&mut neighborhoods, block.len())?,
            lists: ensure_len(&mut neighbors, block.len() * capacity)?,
            capacity,
        };
        lists.neighborhoods.fill(Neighborhood::EMPTY);
        let mut search = self.neighbors(scratch, referee, block.clone(), list, None)?;
        search.scan(lists, list, 0..panels.n_panels(), Listed::Candidates)?;
        let mut undecided = Vec::<u32>::new();
        for &row in list {
            let (near, list) = lists.of(row);
            match search.nearest(row, near, list)? {
                Some(label) => report(row as usize, label),
                None => push(&mut undecided, row)?,
            }
        }
        scratch.lists = (neighborhoods, neighbors);
        if undecided.is_empty() {
            return Ok(());
        }
        // A quarter of the block takes as much memory in float32 as all of it does in 8 bits.
        let (size, mut scratch_again) = (block.len().div_ceil(4) as u32, SearchScratch::default());
        for rows in undecided.chunk_by_mut(|a, b| a / size == b / size) {
            let (first, last) = (rows[0] as usize, rows[rows.len() - 1] as usize);
            rows.iter_mut().for_each(|row| *row -= first as u32);
            let part = block.start + first..block.start + last + 1;
            self.in_float32(|search| {
                search.nearest(&mut scratch_again, referee, part, rows, |row, found| {
                    report(first + row, found.label)
                })
            })?;
        }
        // These scores count against the codec, as those of its low plane do.
        scratch.shortlist.rescorer.distances += scratch_again.panels.distances;
        Ok(())
    }
}
