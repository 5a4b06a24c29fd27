//! Elkan's lower bound for every row and centre, in a byte each, with the filter's distances for the referee's.
//!
//! Invariant: for each centre but a row's own, what its bound [proves](Ruler::lower) less `reach` is at most
//! its distance less that of the row's own. The own centre's bound is [`FAR`]. A row that few centres may
//! have reached scores those one by one. Any other scores all centres, a panel at a time.

mod rivals;
mod ruler;
mod visit;

use ruler::{Paths, Ruler};
use visit::{Bounds, Round};

use super::{Assigner, Pass};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::filter::{Form, Grouping, Panels, Singles};
use crate::history::Work;

pub(super) struct Elkan8 {
    /// The number of centres, padded to whole vectors.
    stride: usize,
    reach: Buffer<f32>,
    rulers: Buffer<Ruler>,
    lower: Buffer<u8>,
    paths: Paths,
}

impl Elkan8 {
    pub fn bytes(n_rows: usize, n_clusters: usize) -> usize {
        n_rows.saturating_mul(n_clusters.next_multiple_of(32) + 8)
    }

    pub fn new(n_rows: usize, n_clusters: usize) -> Result<Self> {
        let stride = n_clusters.next_multiple_of(32);
        let (reach, rulers) = (Buffer::zeroed(n_rows)?, Buffer::zeroed(n_rows)?);
        let lower = Buffer::zeroed(n_rows.saturating_mul(stride))?;
        Ok(Self { stride, reach, rulers, lower, paths: Paths::new(stride)? })
    }
}

/// The most centres that are quicker scored one by one than all by panels. The terms are measured cycles,
/// and the half is there because renewing all bounds also spares later passes.
fn most_singles(n_clusters: usize, words: usize) -> usize {
    let (words, n_clusters) = (words as f64, n_clusters as f64);
    (0.5 * (80.0 + n_clusters * (1.3 + words / 13.0)) / (10.0 + words / 6.0)) as usize
}

impl Assigner for Elkan8 {
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<Work> {
        let (scene, stride, count) = (pass.scene, self.stride, pass.centers.len());
        let drift = pass.drift.filter(|drift| Paths::can_follow(drift));
        match drift {
            Some(drift) => self.paths.extend(drift)?,
            None => self.paths = Paths::new(stride)?,
        }
        let grouping = Grouping::by_index(count)?;
        let panels = Panels::new(&scene, pass.centers, &grouping)?;
        let words = scene.sketch.form.stride(scene.rows.n_features());
        // A sparse row meets a whole panel as quickly as one centre.
        let by_pairs = drift.is_some() && scene.sketch.form != Form::Entries;
        let singles = by_pairs.then(|| Singles::new(&panels, words, scene.team)).transpose()?;
        let most_singles = most_singles(count, words);
        let round =
            Round { scene, drift, paths: &self.paths, panels: &panels, singles, most_singles, stride };
        let size = pass.block_size().min(((1 << 17) / stride).next_multiple_of(32).max(32));
        let rows = self.reach.chunks_mut(size).zip(self.rulers.chunks_mut(size));
        let shares = labels.chunks_mut(size).zip(rows).zip(self.lower.chunks_mut(size * stride));
        pass.run(size, shares, |worker, scratch, block, ((labels, (reach, rulers)), lower)| {
            round.visit(worker, scratch, block, Bounds { labels, reach, rulers, lower })
        })
    }

    fn holds(&self, row: usize, label: usize, distances: &[f64]) -> bool {
        (0..distances.len()).filter(|&center| center != label).all(|center| {
            let lower = self.rulers[row].lower(self.lower[row * self.stride + center]);
            lower - f64::from(self.reach[row]) <= distances[center] - distances[label]
        })
    }
}
