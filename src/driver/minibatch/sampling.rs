//! Draws the batches and samples of a mini-batch fit, with replacement. Only the ratios of the weights
//! matter.

use crate::base::{Buffer, Random, Result, collect, index_below, zeros};
use crate::data::{Rows, Selection};
use crate::exec::Executor;

/// Draws rows with probability proportional to their weight.
pub(super) struct BatchSampler {
    n_rows: usize,
    /// `None` without weights.
    chances: Option<PrefixSums>,
}

impl BatchSampler {
    pub fn new(rows: &Rows, exec: &Executor) -> Result<Self> {
        let by_weight = || {
            let (_, heaviest) = weight_range(rows, |_| true, exec)?;
            PrefixSums::new(rows.len(), |row| rows.weight(row) / heaviest, exec)
        };
        Ok(Self { n_rows: rows.len(), chances: rows.weights.is_some().then(by_weight).transpose()? })
    }

    pub fn draw(&self, size: usize, random: &mut dyn Random, exec: &Executor) -> Result<Vec<u32>> {
        match &self.chances {
            Some(chances) => chances.draw(size, random, exec),
            None => {
                collect(random.uniforms(size)?.into_iter().map(|uniform| index_below(self.n_rows, uniform)))
            }
        }
    }
}

/// A weighted sample of the active rows that represents them all. Starts are picked from one, and compared on
/// another.
///
/// With unequal weights it is an importance sample. Drawing by weight finds the few heavy rows, and drawing
/// uniformly finds enough distinct rows, so it mixes the two: a row of weight `w` is drawn with probability
/// proportional to `p = w + mean(w)`, and gets the weight `w / p`.
pub(super) fn draw_sample(
    rows: &Rows,
    size: usize,
    random: &mut dyn Random,
    exec: &Executor,
) -> Result<Selection> {
    if rows.weights.is_none() && rows.lengths.is_none() {
        return rows.select(random.integers(rows.len(), size)?, exec);
    }
    let (lightest, heaviest) = weight_range(rows, |row| rows.is_active(row), exec)?;
    let active = rows.filter(|row| rows.is_active(row), exec)?;
    if lightest == heaviest {
        let drawn =
            collect(random.integers(active.len(), size)?.into_iter().map(|index| active[index as usize]))?;
        return Ok(rows.select(drawn, exec)?.with_weights(None));
    }
    let total = exec.exact_sum(active.iter().map(|&row| rows.weight(row as usize)))?;
    let mean = total.to_f64() / heaviest / active.len() as f64;
    drop(active);
    let relative = |row: usize| rows.weight(row) / heaviest;
    let chances = PrefixSums::new(
        rows.len(),
        |row| if rows.is_active(row) { relative(row) + mean } else { 0.0 },
        exec,
    )?;
    let drawn = chances.draw(size, random, exec)?;
    let weights =
        collect(drawn.iter().map(|&row| relative(row as usize)).map(|weight| weight / (weight + mean)))?;
    Ok(rows.select(drawn, exec)?.with_weights(Some(weights)))
}

/// The least and the greatest weight of the rows for which `include` holds.
fn weight_range(rows: &Rows, include: impl Fn(usize) -> bool, exec: &Executor) -> Result<(f64, f64)> {
    let mut range = (f64::INFINITY, 0.0_f64);
    exec.for_each(4, 0..rows.len(), |row| {
        if include(row) {
            range = (range.0.min(rows.weight(row)), range.1.max(rows.weight(row)));
        }
    })?;
    Ok(range)
}

/// The cumulative sums of the rows' unnormalised probabilities, in float64 and in row order.
struct PrefixSums(Buffer<f64>);

impl PrefixSums {
    fn new(n_rows: usize, chance: impl Fn(usize) -> f64, exec: &Executor) -> Result<Self> {
        let mut sums = Buffer::zeroed(n_rows)?;
        let mut total = 0.0;
        exec.fill(&mut sums, |row| {
            total += chance(row);
            total
        })?;
        Ok(Self(sums))
    }

    fn draw(&self, count: usize, random: &mut dyn Random, exec: &Executor) -> Result<Vec<u32>> {
        let (&total, before_last) = self.0.split_last().expect("there is a row");
        let mut drawn = zeros(count)?;
        exec.try_for_each(64, drawn.iter_mut().zip(random.uniforms(count)?), |(row, uniform)| {
            *row = before_last.partition_point(|&sum| sum <= uniform * total) as u32;
            Ok(())
        })?;
        Ok(drawn)
    }
}
