//! One step of mini-batch k-means, and the state that it carries to the next. `fit` and `partial_fit` share
//! both.

use crate::base::{Error, PowerOfTwo, Random, Result, collect, magnitude_bits, require_shape, zeros};
use crate::data::{Centers, is_finite, round_to_dtype};
use crate::query::Labelling;
use crate::source::LocalSource;
use crate::update::update_running_means;

/// Starved centres are reassigned once this many rows per centre have been seen since the last time, and in
/// every step while some centre has had no row.
const ROWS_PER_REASSIGNMENT: usize = 10;

/// All that a later step depends on, except the random generator.
pub(crate) struct StreamState {
    pub centers: Centers,
    /// Whether the centres are rounded to float32. The first batch decides it.
    pub float32: bool,
    /// The total weight of the rows that each centre has had.
    pub counts: Vec<f64>,
    pub rows_since_reassignment: usize,
}

/// The centres before a step, and the batch's inertia under them.
pub(crate) struct Before {
    pub centers: Centers,
    pub inertia: f64,
}

impl StreamState {
    pub fn new(centers: Centers, float32: bool) -> Result<Self> {
        Ok(Self { counts: zeros(centers.len())?, centers, float32, rows_since_reassignment: 0 })
    }

    /// Updates the centres with a `batch` of the source's rows, or with all of them if it is `None`.
    ///
    /// A `batch` was drawn by weight, so its rows count equally.
    pub fn step(
        &mut self,
        source: &mut LocalSource,
        batch: Option<&[u32]>,
        reassignment_ratio: f64,
        random: &mut dyn Random,
    ) -> Result<Before> {
        require_shape("counts", self.counts.len(), self.centers.len())?;
        let exec = source.exec;
        let select = |batch: &[u32]| source.rows.select(collect(batch.iter().copied())?, exec);
        let selection = batch.map(select).transpose()?.map(|selection| selection.with_weights(None));
        let rows = selection.as_ref().map_or(source.rows, |selection| source.rows.view(selection));
        source.location.request_rows(&rows, exec)?;
        self.rows_since_reassignment = self.rows_since_reassignment.saturating_add(rows.len());
        let due = self.counts.contains(&0.0)
            || self.rows_since_reassignment >= ROWS_PER_REASSIGNMENT * self.centers.len();

        let labelling = Labelling { rows, ..Labelling::new(source, &self.centers)? };
        let labels = labelling.labels(&mut source.caches.chooser)?;
        let inertia = labelling.inertia(&labels)?;
        let moved =
            update_running_means(&rows, &labels, &self.centers, &mut self.counts, self.float32, exec)?;
        let before = Before { centers: std::mem::replace(&mut self.centers, moved), inertia };
        drop(labels);
        if due {
            self.rows_since_reassignment = 0;
            self.reassign(source, batch, reassignment_ratio, random)?;
        }
        Ok(before)
    }

    /// The *starved* centres: those with `count < ratio * max(count)`.
    fn starved(&self, ratio: f64) -> Result<Vec<usize>> {
        // A power of two brings the counts near 1, where their product with the ratio cannot underflow.
        let busiest = self.counts.iter().copied().fold(0.0, f64::max);
        let scale = PowerOfTwo::new(-magnitude_bits(busiest));
        let mut starved = collect(0..self.counts.len())?;
        starved.retain(|&center| scale.times(self.counts[center]) < ratio.min(1.0) * scale.times(busiest));
        Ok(starved)
    }

    /// Moves starved centres to distinct random rows of the batch that count towards a centre. At most half
    /// as many centres as there are such rows are moved, the lowest counts first.
    fn reassign(
        &mut self,
        source: &LocalSource,
        batch: Option<&[u32]>,
        ratio: f64,
        random: &mut dyn Random,
    ) -> Result<()> {
        let LocalSource { ref rows, stats, exec, .. } = *source;
        let mut starved = self.starved(ratio)?;
        if starved.is_empty() {
            return Ok(());
        }
        let eligible = match batch {
            Some(batch) => {
                let mut eligible = collect(batch.iter().copied())?;
                eligible.retain(|&row| rows.is_active(row as usize));
                eligible
            }
            None => rows.filter(|row| rows.is_active(row), exec)?,
        };
        starved.sort_unstable_by(|&a, &b| self.counts[a].total_cmp(&self.counts[b]).then(a.cmp(&b)));
        starved.truncate(eligible.len() / 2);
        starved.sort_unstable();
        if starved.is_empty() {
            return Ok(());
        }
        let mut drawn = random.distinct(eligible.len(), starved.len())?;
        drawn.iter_mut().for_each(|draw| *draw = eligible[*draw as usize]);

        let targets = Centers::from_raw_rows(rows, &drawn, exec)?;
        let targets = targets.into_codebook(rows.metric, stats.float32, exec)?;
        exec.try_for_each(targets.stride(), starved.iter().zip(targets.iter()), |(&center, target)| {
            let values = self.centers.get_mut(center);
            values.copy_from_slice(target);
            round_to_dtype(values, self.float32);
            if is_finite(values) { Ok(()) } else { Err(Error::CenterNotFinite { center }) }
        })?;
        // With a count of zero, a moved centre would be starved again at once. It gets the least count of the
        // others.
        starved.iter().for_each(|&center| self.counts[center] = f64::INFINITY);
        let least = self.counts.iter().copied().fold(f64::INFINITY, f64::min);
        starved.iter().for_each(|&center| self.counts[center] = least);
        Ok(())
    }
}
