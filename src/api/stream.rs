//! A mini-batch model that can take in further batches, for data that arrives over time.

use ndarray::{ArrayView1, ArrayView2};

use super::model::Model;
use crate::base::{CounterRandom, Result, collect, require, require_shape};
use crate::data::{Centers, Float, matrix};
use crate::driver::StreamState;

/// Centres that take in one batch at a time.
/// [`MiniBatchKMeans`](crate::api::minibatch::MiniBatchKMeans) begins one.
///
/// With the feature `serde` it is `Serialize` and `Deserialize`, and a stream that was stored and opened
/// gives the same bits as one that was not.
#[derive(Clone, Debug)]
pub struct Stream<T> {
    pub(super) model: Model<T>,
    pub(super) counts: Vec<f64>,
    pub(super) rows_since_reassignment: usize,
    pub(super) reassignment_ratio: f64,
    pub(super) n_steps: usize,
    pub(super) random: CounterRandom,
}

/// Refuses counts or a ratio that no stream of `n_clusters` centres can have.
pub(super) fn check_stream(counts: &[f64], reassignment_ratio: f64, n_clusters: usize) -> Result<()> {
    require_shape("counts", counts.len(), n_clusters)?;
    require(
        counts.iter().chain([&reassignment_ratio]).all(|value| *value >= 0.0 && value.is_finite()),
        "counts and reassignment_ratio must be finite and not negative.",
    )
}

impl<T: Float> Stream<T> {
    /// The centres so far.
    pub fn model(&self) -> &Model<T> {
        &self.model
    }

    /// The number of batches taken in.
    pub fn n_steps(&self) -> usize {
        self.n_steps
    }

    /// The threads of later steps and of the model. Zero takes all that the process is allowed.
    #[must_use]
    pub fn n_threads(self, n_threads: usize) -> Self {
        Self { model: self.model.n_threads(n_threads), ..self }
    }

    /// Takes in all rows of `batch` as one step. A step that fails leaves the stream as it was.
    ///
    /// # Errors
    /// If the batch has another width, or is empty, not finite or too large, or if a weight is negative.
    pub fn partial_fit(&mut self, batch: ArrayView2<T>, weights: Option<ArrayView1<f64>>) -> Result<()> {
        let call = self.model.call()?;
        *self = call.with_source(matrix(batch), weights, |source| {
            let mut random = self.random;
            let mut state = StreamState {
                centers: Centers::from_matrix(matrix(self.model.centers()), source.exec)?,
                float32: T::IS_F32,
                counts: collect(self.counts.iter().copied())?,
                rows_since_reassignment: self.rows_since_reassignment,
            };
            state.step(source, None, self.reassignment_ratio, &mut random)?;
            let mut model = Model::new(&state.centers, call.metric, call.n_threads, source.exec)?;
            model.feature_names.clone_from(&self.model.feature_names);
            let StreamState { counts, rows_since_reassignment, .. } = state;
            let n_steps = self.n_steps.saturating_add(1);
            Ok(Self { model, counts, rows_since_reassignment, n_steps, random, ..*self })
        })?;
        Ok(())
    }
}
