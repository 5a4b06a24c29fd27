//! A few points by their non-zeros, indexed by column, so that a row meets only those that share a column with it.

use std::ops::Range;

use super::expanded_square;
use crate::base::alloc::{ensure_len, push, reserve, zeros};
use crate::base::entry::Entry;
use crate::base::error::Result;
use crate::exec::executor::Poller;
use crate::metric::euclidean::sparse_squared;

pub(super) struct SparsePoints {
    /// Point after point.
    entries: Vec<Entry>,
    ends: Vec<usize>,
    squared_lengths: Vec<f64>,
    /// The same values, column after column, each with the number of its point.
    postings: Vec<(u32, f64)>,
    /// For each column, the start and the end of its postings. It is reused, since most of it stays zero.
    spans: Vec<[usize; 2]>,
}

impl SparsePoints {
    pub fn new(n_features: usize) -> Result<Self> {
        let (entries, ends, squared_lengths, postings) = Default::default();
        Ok(Self { entries, ends, squared_lengths, postings, spans: zeros(n_features)? })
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
        self.squared_lengths.clear();
        for number in numbers {
            append(number, &mut self.entries)?;
            push(&mut self.ends, self.entries.len())?;
            let entries = self.get(self.len() - 1);
            poller.tick(16 * entries.len())?;
            let squared_length = sparse_squared(entries, &[]);
            push(&mut self.squared_lengths, squared_length)?;
        }
        // A counting sort that visits only the columns in use.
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
        Ok(())
    }

    /// Writes the squared Euclidean distance from a `row` to each point.
    pub fn squared_distances(&self, row: &[Entry], squared: &mut [f64], poller: &mut Poller) -> Result<()> {
        squared.fill(0.0);
        for entry in row {
            let [start, end] = self.spans[entry.column as usize];
            poller.tick(8 + end - start)?;
            for &(point, value) in &self.postings[start..end] {
                squared[point as usize] += entry.value * value;
            }
        }
        poller.tick(4 * squared.len())?;
        let own = sparse_squared(row, &[]);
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
