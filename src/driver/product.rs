//! Product quantisation, which compresses long rows to a few bytes each for vector search.
//!
//! Jégou, Douze and Schmid, "Product quantization for nearest neighbor search" (2011). The columns are
//! divided into *subspaces* of equal width. Each subspace has its own centres, and a row's *code* is its
//! label in each subspace.

use ndarray::ArrayView2;

use super::fit::FitOptions;
use super::refine::Passes;
use super::restarts::best_passes;
use super::start::{Start, check_seeding};
use super::streamed::{Batches, StreamedRows};
use crate::base::{Error, Result, Values, collect, ensure_len, filled, push, require, require_shape};
use crate::data::{Centers, Matrix, RowSet, Rows, Stats, check_shape};
use crate::exec::{Callbacks, Executor, InnerFit, blocks};
use crate::metric::Metric;
use crate::query::Codebook;
use crate::seed::{Init, sample_rows};
use crate::source::{LocalSource, ViewStats};

/// The largest copy of a subspace that one thread makes: 32 MB in float64.
const MAX_COPIED_VALUES: usize = 1 << 22;

pub(crate) fn subspace_width(n_features: usize, n_subspaces: usize) -> Result<usize> {
    if n_subspaces > 0 && n_features.is_multiple_of(n_subspaces) {
        return Ok(n_features / n_subspaces);
    }
    Err(Error::InvalidOption(format!("n_subspaces={n_subspaces} should divide n_features={n_features}.")))
}

/// How the subspaces are trained.
pub(crate) struct Training<'a, C> {
    pub n_subspaces: usize,
    pub options: FitOptions,
    pub init: Init,
    /// Each subspace gets the result of a fit of its columns alone with a copy of this generator, so all use
    /// the same sample.
    pub random: C,
    /// It is told of each pass, and through [`Callbacks::on_seeding`] of each finished subspace. With a
    /// listener the subspaces are fitted one after another, so that it is called in order and on this thread.
    pub listener: Option<&'a mut dyn Callbacks>,
}

/// The centres, subspace by subspace, and the largest number of passes that a subspace took.
pub(crate) type Trained = (Centers, usize);

impl<C: Callbacks + Clone + Sync> Training<'_, C> {
    pub fn train(&mut self, source: &LocalSource) -> Result<Trained> {
        let LocalSource { rows, stats, exec, .. } = *source;
        let width = self.width(rows.n_features())?;
        check_seeding(stats, self.options.n_clusters)?;
        let draw = |count| sample_rows(&rows, count, &mut self.random, exec);
        let sample = self.options.max_samples.map(draw).transpose()?.flatten();
        let sample = sample.map(|sample| rows.select(sample, exec)).transpose()?;
        let sampled = sample.as_ref().map_or(rows, |sample| rows.view(sample));
        let Self { n_subspaces, options, init, ref random, .. } = *self;
        let parent = source.as_parent();
        let fit_one = |subspace: usize, callbacks: &mut dyn Callbacks, exec: &Executor| {
            let matrix = rows.matrix.part(0..rows.len(), subspace * width..(subspace + 1) * width)?;
            with_compact_rows(Rows { matrix, ..sampled }, exec, |rows| {
                parent.with_view(rows, ViewStats::Own { n_clusters: options.n_clusters }, exec, |part| {
                    best_passes(part, &options, &mut |_| Ok(Start::Init(init)), callbacks, exec)
                })
            })
        };
        let Some(listener) = self.listener.as_deref_mut() else {
            let work = filled(n_subspaces, (sampled.len() * width).saturating_mul(options.n_clusters))?;
            let fitted =
                exec.solve_each(&work, |subspace, exec| fit_one(subspace, &mut random.clone(), exec))?;
            return joined(&fitted, exec);
        };
        let mut fitted = Vec::new();
        for subspace in 0..n_subspaces {
            let callbacks = &mut InnerFit { outer: listener, random: Some(&mut random.clone()) };
            push(&mut fitted, fit_one(subspace, callbacks, exec)?)?;
            listener.on_seeding(subspace + 1, n_subspaces)?;
        }
        joined(&fitted, exec)
    }

    /// The same result for streamed rows, or `None` if there are too few active rows to draw a sample from.
    pub fn train_on_sample(&mut self, source: &mut StreamedRows<impl Batches>) -> Result<Option<Trained>> {
        self.width(source.n_features())?;
        let Some(count) = self.options.max_samples else { return Ok(None) };
        let Some(sample) = source.draw_sample(count, &mut self.random)? else { return Ok(None) };
        // The copy has exactly `max_samples` rows, so `train` draws no second sample.
        source.with_copy(&sample, self.options.n_clusters, |copy| self.train(copy)).map(Some)
    }

    fn width(&self, n_features: usize) -> Result<usize> {
        let width = subspace_width(n_features, self.n_subspaces)?;
        let requirement = "init='optimal' takes one feature, so n_subspaces must be n_features.";
        require(self.init != Init::Optimal || width == 1, requirement).map(|()| width)
    }
}

fn joined(fitted: &[Passes], exec: &Executor) -> Result<Trained> {
    let first = &fitted[0].centers;
    let mut all = Centers::zeroed(fitted.len() * first.len(), first.n_features())?;
    exec.for_each(
        all.stride(),
        all.iter_mut().zip(fitted.iter().flat_map(|passes| passes.centers.iter())),
        |(center, fitted)| center.copy_from_slice(fitted),
    )?;
    Ok((all, fitted.iter().map(|passes| passes.history.len()).fold(0, usize::max)))
}

/// Calls `work` with a contiguous copy of the rows, unless that would be large. A few columns of long rows
/// are slow to read in every pass.
fn with_compact_rows<R>(rows: Rows, exec: &Executor, work: impl FnOnce(Rows) -> Result<R>) -> Result<R> {
    let shape = (rows.len(), rows.n_features());
    if shape.0 * shape.1 > MAX_COPIED_VALUES {
        return work(rows);
    }
    let weights = rows.weights.map(|_| collect((0..rows.len()).map(|row| rows.weight(row)))).transpose()?;
    let (all, mut copy) = (RowSet::Range(0..rows.len()), Vec::new());
    // Float32 rows must stay float32, since that decides how the centres are rounded.
    let values = if rows.matrix.is_float32() {
        rows.read_floats(exec.cpu, all, &mut copy)?
    } else {
        Values::F64(rows.read(exec.cpu, all, &mut copy)?)
    };
    let matrix = match values {
        Values::F32(values) => ArrayView2::from_shape(shape, values).map(Matrix::F32),
        Values::F64(values) => ArrayView2::from_shape(shape, values).map(Matrix::F64),
    };
    work(Rows::new(matrix.expect("the shape is the length"), rows.metric, weights.as_deref()))
}

/// A codebook for each subspace.
pub(crate) struct Subspaces(Vec<Codebook>);

impl Subspaces {
    /// `centers` has the centres of the first subspace, then those of the second, and so on.
    pub fn new(centers: Matrix, n_subspaces: usize, exec: &Executor) -> Result<Self> {
        let (count, width) = centers.shape();
        check_shape(&Rows::new(centers, Metric::Euclidean, None))?;
        let mut codebooks = Vec::new();
        for own in blocks(0..count, count / n_subspaces) {
            exec.checkpoint()?;
            push(&mut codebooks, Codebook::new(centers.part(own, 0..width)?, Metric::Euclidean, exec)?)?;
        }
        Ok(Self(codebooks))
    }

    /// Writes each row's code. A block of rows is encoded for all subspaces while it is in the cache.
    pub fn encode<C: TryFrom<u32> + Default + Send>(
        &self,
        matrix: Matrix,
        codes: &mut [C],
        exec: &Executor,
    ) -> Result<()> {
        let centers = &self.0[0].centers;
        let (width, n_subspaces) = (centers.n_features(), self.0.len());
        let rows = Rows::new(matrix, Metric::Euclidean, None);
        check_shape(&rows)?;
        require_shape("features", rows.n_features(), n_subspaces * width)?;
        require_shape("codes", codes.len(), rows.len() * n_subspaces)?;
        require(
            C::try_from(centers.len() as u32 - 1).is_ok(),
            "The type of the codes is too narrow for n_clusters.",
        )?;
        let size = (rows.len() / 8).clamp(32, 512).next_multiple_of(32);
        let tasks = blocks(0..rows.len(), size).zip(codes.chunks_mut(size * n_subspaces));
        let work =
            if rows.len() > size { rows.read_work().saturating_mul(centers.len().div_ceil(8)) } else { 0 };
        let outcome = exec.par_fold(work, tasks, Vec::new, |labels, (block, codes)| {
            let labels = ensure_len(labels, block.len())?;
            let exec = &exec.alone();
            for (subspace, codebook) in self.0.iter().enumerate() {
                codebook.label(
                    matrix.part(block.clone(), subspace * width..(subspace + 1) * width)?,
                    labels,
                    exec,
                )?;
                for (code, &label) in codes[subspace..].iter_mut().step_by(n_subspaces).zip(&*labels) {
                    *code = C::try_from(label).unwrap_or_default();
                }
            }
            Ok(())
        });
        match outcome {
            // This error's row and column are relative to a block and a subspace, and it need not be the
            // first one.
            Err(Error::NotFinite { .. }) => Err(Stats::new(&rows, exec).err().unwrap_or(Error::Changed)),
            outcome => outcome.map(drop),
        }
    }
}
