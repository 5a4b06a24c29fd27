//! The distances from a block of rows that are mostly zero to all centres.
//!
//! Picking a row's columns from a wide centre misses the cache, and rows share many columns. So each column
//! in use is picked once for the block, from a panel of centres, and the rows then meet that panel with a
//! centre in each vector lane.

use std::ops::Range;

use super::codebook::Query;
use super::distances::DistanceConverter;
use crate::base::{Entry, Result, collect, push, zeros};
use crate::data::{Float, Rows};
use crate::exact::{Referee, squared_distances};
use crate::exec::blocks;
use crate::kernel::vectorized;

const PANEL: usize = 8;

struct SparseRow {
    row: usize,
    /// Its part of the entries.
    span: Range<usize>,
    /// See [`DistanceConverter::row_length`].
    length: f64,
}

#[derive(Default)]
pub(super) struct SparseRows {
    rows: Vec<SparseRow>,
    entries: Vec<Entry>,
}

impl SparseRows {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.entries.clear();
    }

    pub fn add(&mut self, rows: &Rows, row: usize, length: f64) -> Result<()> {
        let start = self.entries.len();
        rows.push_entries(row, &mut self.entries)?;
        push(&mut self.rows, SparseRow { row, span: start..self.entries.len(), length })
    }

    /// Writes the added rows' distances to a `table` that begins with the row `first`. This renumbers their
    /// columns, so [`clear`](Self::clear) must come next.
    pub fn fill<T: Float>(
        &mut self,
        Query { rows, codebook, exec, .. }: Query,
        converter: &DistanceConverter,
        referee: &mut Referee,
        first: usize,
        table: &mut [T],
    ) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let (centers, mut poller) = (&codebook.centers, exec.poller());
        let columns = self.renumber_columns()?;
        let mut panel = zeros::<[f64; PANEL]>(columns.len())?;
        for members in blocks(0..centers.len(), PANEL) {
            // The last panel repeats its last centre.
            let lanes: [usize; PANEL] =
                std::array::from_fn(|lane| (members.start + lane).min(members.end - 1));
            let mut supports = [centers.support(members.start, exec)?; PANEL];
            for (support, center) in supports.iter_mut().zip(lanes) {
                *support = centers.support(center, exec)?;
            }
            let values = lanes.map(|center| centers.get(center));
            for (picked, &column) in panel.iter_mut().zip(&columns) {
                picked.iter_mut().zip(&values).for_each(|(picked, values)| *picked = values[column]);
            }
            for SparseRow { row, span, length } in &self.rows {
                poller.tick(8 * PANEL * (span.len() + 1))?;
                let entries = &self.entries[span.clone()];
                let squared =
                    vectorized!(exec.cpu, |_simd| squared_distances(entries, supports, |column| panel
                        [column as usize]));
                for (center, squared) in members.clone().zip(squared) {
                    let cost = match squared {
                        Some(squared) => rows.metric.cost_factor() * squared,
                        None => referee.load_entries(*row).and_then(|()| referee.accurate_cost(center))?,
                    };
                    table[(row - first) * centers.len() + center] =
                        T::narrow(converter.distance(cost, *length, center));
                }
            }
        }
        Ok(())
    }

    /// Returns the columns in use, in rising order, and gives each entry the position of its column among
    /// them.
    fn renumber_columns(&mut self) -> Result<Vec<usize>> {
        let mut sorted = collect(self.entries.iter_mut().map(|entry| (entry.column, entry)))?;
        sorted.sort_unstable_by_key(|&(column, _)| column);
        let mut columns = Vec::new();
        for same in sorted.chunk_by_mut(|a, b| a.0 == b.0) {
            same.iter_mut().for_each(|(_, entry)| entry.column = columns.len() as u32);
            push(&mut columns, same[0].0 as usize)?;
        }
        Ok(columns)
    }
}
