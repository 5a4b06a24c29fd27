//! Hands lists of rows to the referee's kernels, with prefetching. Float rows in C order are read in place,
//! and all others through a small buffer.

use std::ops::Range;

use super::point_buffer::rows_per_buffer;
use super::rows::{RowSet, Rows};
use crate::base::{Result, ensure_len};
use crate::exec::{Poller, blocks};
use crate::kernel::Cpu;
use crate::kernel::scattered::{Place, Scattered};

/// The prefetch distance is about `VALUES_AHEAD` values, and at most `ROWS_AHEAD` rows.
const VALUES_AHEAD: usize = 1024;
const ROWS_AHEAD: usize = 32;

#[derive(Default)]
pub(crate) struct RowReader {
    places: Vec<Place>,
    copies: Vec<f64>,
}

impl RowReader {
    /// Calls `visit(positions in row_set, rows)` for consecutive parts of `row_set`.
    #[inline]
    pub fn read(
        &mut self,
        cpu: Cpu,
        rows: &Rows,
        row_set: RowSet,
        poller: &mut Poller,
        mut visit: impl FnMut(Range<usize>, Scattered) -> Result<()>,
    ) -> Result<()> {
        let size = rows_per_buffer(rows.n_features());
        for part in blocks(0..row_set.len(), size) {
            poller.tick(4 * size * rows.n_features())?;
            visit(part.clone(), self.read_part(cpu, rows, &row_set, part)?)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn read_part<'s>(
        &'s mut self,
        cpu: Cpu,
        rows: &Rows<'s>,
        row_set: &RowSet,
        part: Range<usize>,
    ) -> Result<Scattered<'s>> {
        let n_features = rows.n_features();
        let matrix_row = |position: usize| rows.matrix_row(row_set.get(position));
        // Under cosine the kernels divide each row by its length. A very long or very short row needs a
        // factor too, so a part that has one is normalised into the buffer instead.
        let lengths = rows
            .lengths
            .filter(|lengths| !part.clone().any(|position| lengths[matrix_row(position)].is_rescaled()));
        let copied = Rows { lengths: rows.lengths.filter(|_| lengths.is_none()), ..*rows };
        let in_place = rows.matrix.contiguous_floats().filter(|_| copied.lengths.is_none());
        let distance = if in_place.is_some() { VALUES_AHEAD.div_ceil(n_features).min(ROWS_AHEAD) } else { 0 };
        let places = ensure_len(&mut self.places, part.len() + distance)?;
        if let Some(lengths) = lengths {
            for (place, position) in places.iter_mut().zip(part.clone()) {
                place.divisor = lengths[matrix_row(position)].factor_and_divisor().1;
            }
        }
        let values = if let Some(values) = in_place {
            for (place, position) in places.iter_mut().zip(part.start..row_set.len()) {
                place.start = matrix_row(position) * n_features;
            }
            values
        } else {
            places.iter_mut().enumerate().for_each(|(index, place)| place.start = index * n_features);
            // Prefetch the next part if its rows are scattered. The processor prefetches consecutive rows by
            // itself.
            rows.look_ahead(row_set.part(part.end..row_set.len().min(part.end + part.len())), 1);
            copied.read_floats(cpu, row_set.part(part.clone()), &mut self.copies)?
        };
        let divided = lengths.is_some();
        let points = Scattered {
            values,
            n_features,
            divided,
            places: &places[..part.len()],
            ahead: &places[distance..],
        };
        if part.start == 0 {
            points.prefetch(distance);
        }
        Ok(points)
    }
}
