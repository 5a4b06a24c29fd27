//! The read of all values behind a [`Stats`](super::stats::Stats).

use std::ops::Range;

use bytemuck::Pod;
use num_traits::Float;

use super::point_buffer::rows_per_buffer;
use super::rows::{RowSet, Rows};
use crate::base::alloc::{Buffer, collect, ensure_len};
use crate::base::error::Result;
use crate::base::float::Values;
use crate::exec::executor::{Executor, blocks};
use crate::kernel::{Cpu, vectorized};

/// Several short rows are read as one long one of about this many values, to fill the vectors.
const LONG_ROW: usize = 256;

/// The columns between two checkpoints.
const CHUNK: usize = 1 << 16;

/// For each column, or each place in a long row, the extremes of its values.
pub(super) struct Extremes<T = f64> {
    pub min: Buffer<T>,
    /// NaN from the first value that is not finite.
    pub max: Buffer<T>,
    /// Of the magnitudes that are not zero.
    pub min_magnitude: Buffer<T>,
}

impl<T: Float + Pod> Extremes<T> {
    fn new(len: usize, exec: &Executor) -> Result<Self> {
        let filled = |value| {
            let mut buffer = Buffer::zeroed(len)?;
            exec.for_each(len.min(CHUNK), buffer.chunks_mut(CHUNK), |chunk| {
                chunk.fill(value);
                Ok(())
            })?;
            Ok(buffer)
        };
        Ok(Self {
            min: filled(T::infinity())?,
            max: filled(T::neg_infinity())?,
            min_magnitude: filled(T::infinity())?,
        })
    }

    /// Takes in a value for each place from `first` on.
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
    /// The rows of a task.
    fn block_size(rows: &Rows) -> usize {
        if rows.matrix.is_compressed() { 1 << 16 } else { ((1 << 16) / rows.n_features()).max(1) }
    }

    /// Reads all rows, on all threads.
    pub fn read(rows: &Rows, exec: &Executor) -> Result<Vec<Reader>> {
        let tasks = blocks(0..rows.len(), Self::block_size(rows));
        exec.par_fold(rows.size(), tasks, Reader::default, |reader, block| reader.read(rows, block, exec))
    }

    /// The extremes of each column, or the first block with a value that is not finite.
    pub fn of(
        rows: &Rows,
        readers: Vec<Reader>,
        exec: &Executor,
    ) -> Result<std::result::Result<Self, Range<usize>>> {
        let mut readers = collect(readers.into_iter().map(|reader| reader.0))?;
        let mut all = Self::new(rows.n_features(), exec)?;
        for reader in readers.iter_mut().flatten() {
            reader.include_zeros(exec)?;
            all.merge(&reader.float64, exec)?;
            all.merge(&reader.float32, exec)?;
        }
        Ok(readers
            .into_iter()
            .flatten()
            .filter_map(|reader| reader.faulty_block)
            .min_by_key(|block| block.start)
            .map_or(Ok(all), Err))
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
            Ok(())
        })
    }
}

/// What one thread has seen of the rows.
#[derive(Default)]
pub(crate) struct Reader(Option<Share>);

impl Reader {
    /// Takes in a block of rows. Blocks must come in rising order.
    pub fn read(&mut self, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<()> {
        match &mut self.0 {
            Some(share) => share.read(rows, block, exec),
            None => self.0.insert(Share::new(rows, exec)?).read(rows, block, exec),
        }
    }
}

/// Float32 and narrower types are read as float32, at twice the rate.
struct Share {
    float64: Extremes<f64>,
    float32: Extremes<f32>,
    faulty_block: Option<Range<usize>>,
    scratch: Vec<f64>,
    /// The entries of each column in the sparse rows so far, and the number of those rows.
    counts: Vec<u32>,
    n_rows: usize,
}

impl Share {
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

    /// Returns whether all were finite.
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

    /// Takes in a zero for each column that some sparse row has left out.
    fn include_zeros(&mut self, exec: &Executor) -> Result<()> {
        exec.for_each(8, self.counts.iter().enumerate(), |(column, &count)| {
            if (count as usize) < self.n_rows {
                self.float64.include(column, &[0.0]);
            }
            Ok(())
        })
    }
}
