//! The read of all values behind a [`Survey`](super::Survey).

use std::ops::Range;

use bytemuck::Pod;
use num_traits::Float;

use super::{Pick, Rows, Tile, Values};
use crate::buffer::{Buffer, room};
use crate::error::Result;
use crate::kernel::{Cpu, vectorized};
use crate::team::{Team, blocks};

/// Several short rows are read as one long one of about this many values, to fill the vectors.
const LONG_ROW: usize = 256;

/// The columns between two checkpoints.
const BAND: usize = 1 << 16;

/// For each column, or each place in a long row, the extremes of its values.
pub(super) struct Extremes<T = f64> {
    pub least: Buffer<T>,
    /// NaN from the first value that is not finite.
    pub most: Buffer<T>,
    /// Of the magnitudes that are not zero.
    pub smallest: Buffer<T>,
}

impl<T: Float + Pod> Extremes<T> {
    fn new(len: usize, team: &Team) -> Result<Self> {
        let filled = |value| {
            let mut buffer = Buffer::zeroed(len)?;
            team.in_turn(len.min(BAND), buffer.chunks_mut(BAND), |band| {
                band.fill(value);
                Ok(())
            })?;
            Ok(buffer)
        };
        Ok(Self {
            least: filled(T::infinity())?,
            most: filled(T::neg_infinity())?,
            smallest: filled(T::infinity())?,
        })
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
        if rows.matrix.is_compressed() { 1 << 16 } else { ((1 << 16) / rows.n_features()).max(1) }
    }

    /// The extremes of each column, or the start of the first block with a value that is not finite.
    pub fn of(rows: &Rows, team: &Team) -> Result<std::result::Result<Self, usize>> {
        let tasks = blocks(0..rows.len(), Self::block_size(rows));
        let mut readers = team.run(
            rows.size(),
            tasks,
            || None,
            |reader: &mut Option<Reader>, block| match reader {
                Some(reader) => reader.read(rows, block, team),
                None => reader.insert(Reader::new(rows, team)?).read(rows, block, team),
            },
        )?;
        let mut all = Self::new(rows.n_features(), team)?;
        for reader in readers.iter_mut().flatten() {
            reader.take_zeros(team)?;
            all.merge(&reader.double, team)?;
            all.merge(&reader.single, team)?;
        }
        Ok(readers.iter().flatten().filter_map(|reader| reader.faulty_block).min().map_or(Ok(all), Err))
    }

    fn merge<T: Pod + Into<f64>>(&mut self, part: &Extremes<T>, team: &Team) -> Result<()> {
        let (least, most, smallest) = (&mut *self.least, &mut *self.most, &mut *self.smallest);
        let places = part.least.iter().zip(&*part.most).zip(&*part.smallest);
        team.in_turn(4, places.zip((0..least.len()).cycle()), |(((&low, &high), &small), column)| {
            least[column] = least[column].min(low.into());
            most[column] = most[column].max(high.into());
            smallest[column] = smallest[column].min(small.into());
            Ok(())
        })
    }
}

/// One thread's share. Float32 that can be lent is read as it is, at twice the rate.
struct Reader {
    double: Extremes<f64>,
    single: Extremes<f32>,
    faulty_block: Option<usize>,
    scratch: Vec<f64>,
    /// The entries of each column in the sparse rows so far, and the number of those rows.
    counts: Vec<u32>,
    n_rows: usize,
}

impl Reader {
    fn new(rows: &Rows, team: &Team) -> Result<Self> {
        let n_features = rows.n_features();
        let rows_at_once =
            if rows.matrix.is_compressed() { 1 } else { (LONG_ROW / n_features).min(rows.len() / 16) + 1 };
        let len = n_features << rows_at_once.ilog2();
        let (double, single) = if rows.lends_float32() { (0, len) } else { (len, 0) };
        Ok(Self {
            double: Extremes::new(double, team)?,
            single: Extremes::new(single, team)?,
            faulty_block: None,
            scratch: Vec::new(),
            counts: Vec::new(),
            n_rows: 0,
        })
    }

    fn read(&mut self, rows: &Rows, block: Range<usize>, team: &Team) -> Result<()> {
        let finite = if rows.matrix.is_compressed() {
            self.read_entries(rows, block.clone(), team)?
        } else {
            for part in blocks(block.clone(), Tile::capacity(rows.n_features())) {
                match rows.read_floats(team.cpu, Pick::Range(part), &mut self.scratch)? {
                    Values::F64(values) => self.double.take_rows(team.cpu, values),
                    Values::F32(values) => self.single.take_rows(team.cpu, values),
                }
            }
            self.double.is_finite() && self.single.is_finite()
        };
        if !finite {
            self.faulty_block.get_or_insert(block.start);
        }
        Ok(())
    }

    /// Returns whether all were finite.
    fn read_entries(&mut self, rows: &Rows, block: Range<usize>, team: &Team) -> Result<bool> {
        let counts = room(&mut self.counts, rows.n_features())?;
        let (mut entries, mut finite, mut pace) = (Vec::new(), true, team.pace());
        self.n_rows += block.len();
        for row in block {
            rows.push_entries(row, &mut entries)?;
            pace.spend(8 * entries.len())?;
            for entry in entries.drain(..) {
                self.double.take(entry.column as usize, &[entry.value]);
                counts[entry.column as usize] += 1;
                finite &= entry.value.is_finite();
            }
        }
        Ok(finite)
    }

    /// Takes in a zero for each column that some sparse row has left out.
    fn take_zeros(&mut self, team: &Team) -> Result<()> {
        team.in_turn(8, self.counts.iter().enumerate(), |(column, &count)| {
            if (count as usize) < self.n_rows {
                self.double.take(column, &[0.0]);
            }
            Ok(())
        })
    }
}
