//! A few points by their non-zeros, indexed by column, so that a row meets only those that share a column
//! with it.
//!
//! Distances come from dot products, which cancel where a few columns are far larger than the rest, as a year
//! is beside TF-IDF. So the columns with the greatest sums of squares are kept *whole*, as dense columns, and
//! their differences are squared directly. The other columns are stored as posting lists.

use std::cmp::Reverse;
use std::ops::Range;

use super::expanded_square;
use crate::base::{Entry, Result, collect, ensure_len, push, reserve, zeros};
use crate::exec::Poller;
use crate::kernel::{Cpu, accurate, vectorized};
use crate::metric::sparse_squared;

const WHOLE_COLUMNS: usize = 8;
/// Marks a whole column in `spans`, in place of the start. The end is then its position among the whole
/// columns.
const WHOLE: usize = usize::MAX;

pub(super) struct SparsePoints {
    /// The non-zeros, point after point, and where each point's end.
    entries: Vec<Entry>,
    ends: Vec<usize>,
    /// Each point's squared length, without the whole columns.
    squared_lengths: Vec<f64>,
    /// The values of the whole columns, column after column.
    whole: Vec<f64>,
    /// The non-zeros again, column after column, each with the number of its point.
    postings: Vec<(u32, f64)>,
    /// For each column, the start and the end of its postings. It is reused, since most of it stays zero.
    spans: Vec<[usize; 2]>,
}

impl SparsePoints {
    pub fn new(n_features: usize) -> Result<Self> {
        let (entries, ends, squared_lengths, whole, postings) = Default::default();
        Ok(Self { entries, ends, squared_lengths, whole, postings, spans: zeros(n_features)? })
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, point: usize) -> &[Entry] {
        &self.entries[point.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[point]]
    }

    /// Replaces the points by those with some `numbers`, whose non-zeros `append` gives.
    pub fn load(
        &mut self,
        numbers: Range<usize>,
        mut append: impl FnMut(usize, &mut Vec<Entry>) -> Result<()>,
        poller: &mut Poller,
    ) -> Result<()> {
        self.entries.drain(..).for_each(|entry| self.spans[entry.column as usize] = [0, 0]);
        self.ends.clear();
        for number in numbers {
            append(number, &mut self.entries)?;
            push(&mut self.ends, self.entries.len())?;
            poller.tick(16 * self.get(self.len() - 1).len())?;
        }
        let used = self.make_postings(poller)?;
        self.keep_largest_columns_whole(&used)
    }

    /// A counting sort that visits only the columns in use, and returns them.
    fn make_postings(&mut self, poller: &mut Poller) -> Result<Vec<u32>> {
        let mut used = Vec::new();
        reserve(&mut used, self.entries.len())?;
        for entry in &self.entries {
            let [_, count] = &mut self.spans[entry.column as usize];
            used.extend((*count == 0).then_some(entry.column));
            *count += 1;
        }
        used.iter().fold(0, |start, &column| {
            start + std::mem::replace(&mut self.spans[column as usize], [start; 2])[1]
        });
        let postings = ensure_len(&mut self.postings, self.entries.len())?;
        let mut start = 0;
        for (point, &end) in (0..).zip(&self.ends) {
            poller.tick(16 * (end - start))?;
            for entry in &self.entries[std::mem::replace(&mut start, end)..end] {
                let [_, next] = &mut self.spans[entry.column as usize];
                postings[*next] = (point, entry.value);
                *next += 1;
            }
        }
        Ok(used)
    }

    fn keep_largest_columns_whole(&mut self, used: &[u32]) -> Result<()> {
        let postings_of = |[start, end]: [usize; 2]| self.postings[start..end].iter().copied();
        // A sum of squares is not negative, so its bits are in its order.
        let mut by_size = collect(used.iter().map(|&column| {
            let squares = postings_of(self.spans[column as usize]).map(|(_, value)| value * value);
            (Reverse(squares.sum::<f64>().to_bits()), column as usize)
        }))?;
        if by_size.len() > WHOLE_COLUMNS {
            by_size.select_nth_unstable(WHOLE_COLUMNS);
        }
        let n_points = self.ends.len();
        self.whole = zeros(WHOLE_COLUMNS * n_points)?;
        for (number, (values, &(_, column))) in
            self.whole.chunks_exact_mut(n_points).zip(&by_size).enumerate()
        {
            postings_of(std::mem::replace(&mut self.spans[column], [WHOLE, number]))
                .for_each(|(point, value)| values[point as usize] = value);
        }
        self.squared_lengths = collect((0..n_points).map(|point| self.squared_length(self.get(point))))?;
        Ok(())
    }

    /// Without the whole columns.
    fn squared_length(&self, entries: &[Entry]) -> f64 {
        let others = entries.iter().filter(|entry| self.spans[entry.column as usize][0] != WHOLE);
        accurate::sum(others.map(|entry| entry.value * entry.value))
    }

    /// Writes the squared Euclidean distance from a `row` to each point.
    pub fn squared_distances(
        &self,
        cpu: Cpu,
        row: &[Entry],
        squared: &mut [f64],
        poller: &mut Poller,
    ) -> Result<()> {
        // Until the last loop, `squared` holds the dot products, less half of the whole columns' squared
        // gaps.
        squared.fill(0.0);
        let mut own_whole = [0.0; WHOLE_COLUMNS];
        for entry in row {
            let [start, end] = self.spans[entry.column as usize];
            if start == WHOLE {
                own_whole[end] = entry.value;
                continue;
            }
            poller.tick(8 + end - start)?;
            for &(point, value) in &self.postings[start..end] {
                squared[point as usize] += entry.value * value;
            }
        }
        poller.tick(4 * self.whole.len())?;
        vectorized!(cpu, |_simd| for (values, own) in self.whole.chunks_exact(self.len()).zip(own_whole) {
            squared
                .iter_mut()
                .zip(values)
                .for_each(|(dot, value)| *dot -= (own - value) * (own - value) * 0.5);
        });
        let own = self.squared_length(row);
        for (point, (squared, other)) in squared.iter_mut().zip(&self.squared_lengths).enumerate() {
            *squared = expanded_square(own + other, *squared);
            if squared.is_nan() {
                poller.tick(8 * (row.len() + self.get(point).len()))?;
                *squared = sparse_squared(row, self.get(point));
            }
        }
        Ok(())
    }
}
