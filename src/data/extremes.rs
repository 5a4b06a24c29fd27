//! Finds each column's range and least magnitude, and any value that is not finite, in one read of the rows.
//!
//! This is the expensive part of [`Stats`](super::stats::Stats). A caller that reads all rows anyway, to
//! encode them, can feed a [`Reader`] on the way.

use std::ops::Range;

use bytemuck::Pod;
use num_traits::Float;

use super::checks::first_non_finite;
use super::point_buffer::rows_per_buffer;
use super::rows::{RowSet, Rows};
use crate::base::{Buffer, Result, Values, ensure_len};
use crate::exec::{Executor, blocks};
use crate::kernel::{Cpu, vectorized};

/// Several short rows are read as one long row of about this many values, to fill the vectors.
const LONG_ROW: usize = 256;

/// The extremes of each column, or of each position in a long row.
pub(super) struct Extremes<T = f64> {
    pub min: Buffer<T>,
    /// NaN once a value that is not finite has been seen.
    pub max: Buffer<T>,
    /// The least absolute value that is not zero.
    pub min_magnitude: Buffer<T>,
}

impl<T: Float + Pod> Extremes<T> {
    fn new(len: usize, exec: &Executor) -> Result<Self> {
        let filled = |value| {
            let mut buffer = Buffer::zeroed(len)?;
            exec.fill(&mut buffer, |_| value).map(|()| buffer)
        };
        Ok(Self {
            min: filled(T::infinity())?,
            max: filled(T::neg_infinity())?,
            min_magnitude: filled(T::infinity())?,
        })
    }

    /// Accounts for `values[i]` at position `first + i`.
    #[inline(always)]
    #[allow(clippy::eq_op, reason = "the difference is NaN unless the value is finite")]
    fn include(&mut self, first: usize, values: &[T]) {
        let slots =
            self.min[first..].iter_mut().zip(&mut self.max[first..]).zip(&mut self.min_magnitude[first..]);
        for (((min, max), min_magnitude), &value) in slots.zip(values) {
            let magnitude = if value == T::zero() { T::infinity() } else { value.abs() };
            // A conditional would become a masked store, which is many times slower on AMD processors.
            *min = min.min(value);
            *min_magnitude = min_magnitude.min(magnitude);
            *max = (if value > *max { value } else { *max }) + (value - value);
        }
    }

    fn include_rows(&mut self, cpu: Cpu, values: &[T]) {
        vectorized!(cpu, |_simd| {
            for long_row in values.chunks(self.min.len()) {
                self.include(0, long_row);
            }
        });
    }

    fn is_finite(&self) -> bool {
        !self.max.iter().fold(false, |any, max| any | max.is_nan())
    }
}

impl Extremes {
    /// Reads all rows, on all threads.
    pub fn read(rows: &Rows, exec: &Executor) -> Result<Vec<Reader>> {
        let size = if rows.matrix.is_compressed() { 1 << 16 } else { ((1 << 16) / rows.n_features()).max(1) };
        let tasks = blocks(0..rows.len(), size);
        exec.par_fold(rows.read_work(), tasks, Reader::default, |reader, block| {
            reader.read(rows, block, exec)
        })
    }

    /// Merges the threads' readers into the extremes of each column. Refuses the first value that is not
    /// finite.
    pub fn of(rows: &Rows, readers: Vec<Reader>, exec: &Executor) -> Result<Self> {
        let faults = readers.iter().filter_map(|reader| reader.0.as_ref()?.faulty_block.clone());
        if let Some(block) = faults.min_by_key(|block| block.start) {
            return Err(first_non_finite(rows, block, exec));
        }
        let mut all = Self::new(rows.n_features(), exec)?;
        for mut part in readers.into_iter().filter_map(|reader| reader.0) {
            part.include_zeros(exec)?;
            all.merge(&part.float64, exec)?;
            all.merge(&part.float32, exec)?;
        }
        Ok(all)
    }

    fn merge<T: Pod + Into<f64>>(&mut self, part: &Extremes<T>, exec: &Executor) -> Result<()> {
        let min = &mut *self.min;
        let max = &mut *self.max;
        let min_magnitude = &mut *self.min_magnitude;
        let slots = part.min.iter().zip(&*part.max).zip(&*part.min_magnitude);
        exec.for_each(4, slots.zip((0..min.len()).cycle()), |(((&low, &high), &small), column)| {
            min[column] = min[column].min(low.into());
            max[column] = max[column].max(high.into());
            min_magnitude[column] = min_magnitude[column].min(small.into());
        })
    }
}

/// What one thread has seen of the rows. It allocates nothing until it reads its first block.
#[derive(Default)]
pub(crate) struct Reader(Option<Accumulator>);

impl Reader {
    /// Reads a block of rows. Blocks must come in rising order.
    pub fn read(&mut self, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<()> {
        match &mut self.0 {
            Some(accumulator) => accumulator.read(rows, block, exec),
            None => self.0.insert(Accumulator::new(rows, exec)?).read(rows, block, exec),
        }
    }
}

/// Only one of `float64` and `float32` is used. Float32 and narrower types are read as float32, which is
/// twice as fast.
struct Accumulator {
    float64: Extremes<f64>,
    float32: Extremes<f32>,
    /// The first block that had a value that is not finite.
    faulty_block: Option<Range<usize>>,
    scratch: Vec<f64>,
    /// For sparse storage, each column's number of non-zeros in the `n_rows` rows read so far.
    counts: Vec<u32>,
    n_rows: usize,
}

impl Accumulator {
    fn new(rows: &Rows, exec: &Executor) -> Result<Self> {
        let n_features = rows.n_features();
        let rows_at_once =
            if rows.matrix.is_compressed() { 1 } else { (LONG_ROW / n_features).min(rows.len() / 16) + 1 };
        let len = n_features << rows_at_once.ilog2();
        let (float64, float32) = if rows.reads_as_float32() { (0, len) } else { (len, 0) };
        Ok(Self {
            float64: Extremes::new(float64, exec)?,
            float32: Extremes::new(float32, exec)?,
            faulty_block: None,
            scratch: Vec::new(),
            counts: Vec::new(),
            n_rows: 0,
        })
    }

    fn read(&mut self, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<()> {
        let finite = if rows.matrix.is_compressed() {
            self.read_entries(rows, block.clone(), exec)?
        } else {
            for part in blocks(block.clone(), rows_per_buffer(rows.n_features())) {
                match rows.read_floats(exec.cpu, RowSet::Range(part), &mut self.scratch)? {
                    Values::F64(values) => self.float64.include_rows(exec.cpu, values),
                    Values::F32(values) => self.float32.include_rows(exec.cpu, values),
                }
            }
            self.float64.is_finite() && self.float32.is_finite()
        };
        if !finite {
            self.faulty_block.get_or_insert(block);
        }
        Ok(())
    }

    /// Reads sparse rows. Returns whether all their values are finite.
    fn read_entries(&mut self, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<bool> {
        let counts = ensure_len(&mut self.counts, rows.n_features())?;
        let mut entries = Vec::new();
        let mut finite = true;
        let mut poller = exec.poller();
        self.n_rows += block.len();
        for row in block {
            rows.push_entries(row, &mut entries)?;
            poller.tick(8 * entries.len())?;
            for entry in entries.drain(..) {
                self.float64.include(entry.column as usize, &[entry.value]);
                counts[entry.column as usize] += 1;
                finite &= entry.value.is_finite();
            }
        }
        Ok(finite)
    }

    /// Accounts for the implicit zeros of sparse rows.
    fn include_zeros(&mut self, exec: &Executor) -> Result<()> {
        exec.for_each(8, self.counts.iter().enumerate(), |(column, &count)| {
            if (count as usize) < self.n_rows {
                self.float64.include(column, &[0.0]);
            }
        })
    }
}
