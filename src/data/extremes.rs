//! The read of all values behind a [`Survey`](super::Survey).

use std::ops::Range;

use num_traits::Float;

use super::{Pick, Rows, Tile, Values};
use crate::error::Result;
use crate::kernel::{Cpu, vectorized};
use crate::team::{Team, blocks};

/// Several short rows are read as one long one of about this many values, to fill the vectors.
const LONG_ROW: usize = 256;

/// For each column, or each place in a long row, the extremes of its values.
pub(super) struct Extremes<T = f64> {
    pub least: Vec<T>,
    /// NaN from the first value that is not finite.
    pub most: Vec<T>,
    /// Of the magnitudes that are not zero.
    pub smallest: Vec<T>,
}

impl<T: Float> Extremes<T> {
    fn new(len: usize) -> Self {
        Self {
            least: vec![T::infinity(); len],
            most: vec![T::neg_infinity(); len],
            smallest: vec![T::infinity(); len],
        }
    }

    /// Takes in a value for each place from `first` on.
    #[inline(always)]
    #[allow(clippy::eq_op, reason = "the difference is NaN unless the value is finite")]
    fn take(&mut self, first: usize, values: &[T]) {
        let places =
            self.least[first..].iter_mut().zip(&mut self.most[first..]).zip(&mut self.smallest[first..]);
        for (((least, most), smallest), &value) in places.zip(values) {
            let size = if value == T::zero() { T::infinity() } else { value.abs() };
            // A conditional would become a masked store, which is many times slower on AMD processors.
            (*least, *smallest) = (least.min(value), smallest.min(size));
            *most = (if value > *most { value } else { *most }) + (value - value);
        }
    }

    fn take_rows(&mut self, cpu: Cpu, values: &[T]) {
        vectorized!(cpu, _simd => for long_row in values.chunks(self.least.len()) {
            self.take(0, long_row);
        });
    }

    fn is_finite(&self) -> bool {
        !self.most.iter().fold(false, |any, most| any | most.is_nan())
    }
}

impl Extremes {
    /// The rows of a task.
    pub fn block_size(rows: &Rows) -> usize {
        if rows.is_sparse() { 1 << 16 } else { ((1 << 16) / rows.n_features()).max(1) }
    }

    /// The extremes of each column, or the start of the first block with a value that is not finite.
    pub fn of(rows: &Rows, team: &Team) -> Result<std::result::Result<Self, usize>> {
        let tasks = blocks(0..rows.len(), Self::block_size(rows));
        let readers = team.run(
            rows.size(),
            tasks,
            || Reader::new(rows),
            |reader, block| {
                reader.read(team.cpu, rows, block);
                Ok(())
            },
        )?;
        let mut all = Self::new(rows.n_features());
        for reader in &readers {
            all.merge(&reader.double);
            all.merge(&reader.single);
        }
        Ok(readers.iter().filter_map(|reader| reader.faulty_block).min().map_or(Ok(all), Err))
    }

    fn merge<T: Copy + Into<f64>>(&mut self, part: &Extremes<T>) {
        for (place, column) in (0..part.least.len()).zip((0..self.least.len()).cycle()) {
            self.least[column] = self.least[column].min(part.least[place].into());
            self.most[column] = self.most[column].max(part.most[place].into());
            self.smallest[column] = self.smallest[column].min(part.smallest[place].into());
        }
    }
}

/// One thread's share. Float32 that can be lent is read as it is, at twice the rate.
struct Reader {
    double: Extremes<f64>,
    single: Extremes<f32>,
    faulty_block: Option<usize>,
    scratch: Vec<f64>,
}

impl Reader {
    fn new(rows: &Rows) -> Self {
        let n_features = rows.n_features();
        let rows_at_once =
            if rows.is_sparse() { 1 } else { (LONG_ROW / n_features).min(rows.len() / 16) + 1 };
        let len = n_features << rows_at_once.ilog2();
        let (double, single) = if rows.lends_float32() { (0, len) } else { (len, 0) };
        Self {
            double: Extremes::new(double),
            single: Extremes::new(single),
            faulty_block: None,
            scratch: Vec::new(),
        }
    }

    fn read(&mut self, cpu: Cpu, rows: &Rows, block: Range<usize>) {
        if rows.is_sparse() {
            self.read_entries(rows, block.clone());
        } else {
            for part in blocks(block.clone(), Tile::capacity(rows.n_features())) {
                match rows.read_floats(cpu, Pick::Range(part), &mut self.scratch) {
                    Values::F64(values) => self.double.take_rows(cpu, values),
                    Values::F32(values) => self.single.take_rows(cpu, values),
                }
            }
        }
        if !(self.double.is_finite() && self.single.is_finite()) {
            self.faulty_block.get_or_insert(block.start);
        }
    }

    fn read_entries(&mut self, rows: &Rows, block: Range<usize>) {
        let (mut entries, mut counts) = (Vec::new(), vec![0; rows.n_features()]);
        for row in block.clone() {
            rows.push_entries(row, &mut entries);
            for entry in entries.drain(..) {
                self.double.take(entry.column as usize, &[entry.value]);
                counts[entry.column as usize] += 1;
            }
        }
        for (column, _) in counts.iter().enumerate().filter(|(_, count)| **count < block.len()) {
            self.double.take(column, &[0.0]);
        }
    }
}
