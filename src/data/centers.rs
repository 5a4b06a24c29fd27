//! The centres in the form that the referee reads: float64, each padded with zeros to a multiple of eight
//! values.
//!
//! Two derived forms are cached on first use, and dropped by any write: a transposed copy if there are few
//! features, and each centre's [`Support`] for sparse rows.

use std::ops::Range;
use std::sync::OnceLock;

use ndarray::{ArrayView2, ShapeBuilder};
use serde::{Deserialize, Serialize};

use super::float::Float;
use super::matrix::Matrix;
use super::rows::{RowSet, Rows};
use crate::base::{Buffer, Entry, Error, Result, Values, filled, get_or_make, reserve, zeros};
use crate::exec::{CurrentCenters, Executor, Poller, blocks, rows_per_task};
use crate::kernel::accurate::CompensatedSum;
use crate::kernel::float64::{self, FEW_FEATURES, Points, padded};
use crate::kernel::scattered::Point;
use crate::kernel::{Cpu, vectorized};
use crate::metric::Metric;

#[derive(Serialize, Deserialize)]
pub(crate) struct Centers {
    n_features: usize,
    #[serde(with = "crate::base::wire")]
    values: Buffer<f64>,
    #[serde(skip)]
    transposed: OnceLock<Vec<[f64; 8]>>,
    #[serde(skip)]
    supports: OnceLock<Vec<OnceLock<Support>>>,
}

/// A summary of a centre's non-zeros, with which a sparse row's cost needs no read of the whole centre.
#[derive(Clone)]
pub(crate) struct Support {
    pub squared_length: CompensatedSum,
    pub non_zeros: usize,
    /// The non-zeros, if they are at most an eighth of the values.
    pub entries: Option<Vec<Entry>>,
}

impl Centers {
    pub fn zeroed(count: usize, n_features: usize) -> Result<Self> {
        let values = Buffer::zeroed(count.saturating_mul(padded(n_features)))?;
        Ok(Self { n_features, values, transposed: OnceLock::new(), supports: OnceLock::new() })
    }

    /// Copies a user's centres, which must be finite.
    pub fn from_matrix(matrix: Matrix, exec: &Executor) -> Result<Self> {
        let (n_samples, n_features) = matrix.shape();
        if n_samples == 0 || n_features == 0 {
            return Err(Error::Empty { n_samples, n_features });
        }
        let centers =
            Self::from_rows(&Rows::new(matrix, Metric::Euclidean, None), RowSet::Range(0..n_samples), exec)?;
        centers.check_finite(exec)?;
        Ok(centers)
    }

    /// Copies rows. Under cosine the copies have unit length.
    pub fn from_rows(rows: &Rows, row_set: RowSet, exec: &Executor) -> Result<Self> {
        let mut centers = Self::zeroed(row_set.len(), rows.n_features())?;
        exec.par_rows(centers.values_mut(), padded(rows.n_features()), |index, center| {
            let row = row_set.get(index);
            rows.copy(exec.cpu, &RowSet::Range(row..row + 1), center.len(), center);
            Ok(())
        })?;
        Ok(centers)
    }

    /// Copies rows as the user gave them, without scaling them to unit length under cosine.
    pub fn from_raw_rows(rows: &Rows, list: &[u32], exec: &Executor) -> Result<Self> {
        Self::from_rows(&Rows { lengths: None, ..*rows }, RowSet::List(list), exec)
    }

    pub fn copy(&self, exec: &Executor) -> Result<Self> {
        Self::from_rows(&self.as_rows(), RowSet::Range(0..self.len()), exec)
    }

    /// A view of the centres as rows, which is not scaled to unit length under any metric.
    pub fn as_rows(&self) -> Rows<'_> {
        Rows::new(Matrix::F64(self.view()), Metric::Euclidean, None)
    }

    /// The centres as a callback gets them.
    pub fn as_current(&self, float32: bool) -> CurrentCenters<'_> {
        CurrentCenters { values: self.view(), float32 }
    }

    fn view(&self) -> ArrayView2<'_, f64> {
        let shape = (self.len(), self.n_features).strides((self.stride(), 1));
        ArrayView2::from_shape(shape, &self.values).expect("the shape is the length")
    }

    pub fn to_array<T: Float>(&self, exec: &Executor) -> Result<ndarray::Array2<T>> {
        let mut values = zeros(self.len() * self.n_features)?;
        exec.par_rows(&mut values, self.n_features, |index, row| {
            let parts = row.chunks_mut(1 << 16).zip(self.get(index).chunks(1 << 16));
            exec.for_each(self.n_features.min(1 << 16), parts, |(values, exact)| {
                values.iter_mut().zip(exact).for_each(|(value, &exact)| *value = T::narrow(exact))
            })
        })?;
        Ok(ndarray::Array2::from_shape_vec((self.len(), self.n_features), values)
            .expect("the shape is the length"))
    }

    /// Prepares these centres to start a run: scales them to unit length under cosine, and rounds them to the
    /// result's type.
    pub fn into_start(self, metric: Metric, float32: bool, exec: &Executor) -> Result<Self> {
        self.prepare_start(|_| metric == Metric::Cosine, float32, exec)
    }

    /// The same for centres from the user. One that could be a fit's own keeps its bits, so that a run from
    /// the centres of an earlier pass continues exactly as that run did.
    pub fn into_given_start(self, metric: Metric, float32: bool, exec: &Executor) -> Result<Self> {
        let n_features = self.n_features;
        let is_kept =
            |center: &[f64]| has_unit_length(exec.cpu, center, n_features, float32 && holds_float32(center));
        self.prepare_start(|center| metric == Metric::Cosine && !is_kept(center), float32, exec)
    }

    fn prepare_start(
        mut self,
        is_scaled: impl Fn(&[f64]) -> bool + Sync,
        float32: bool,
        exec: &Executor,
    ) -> Result<Self> {
        let n_features = self.n_features;
        exec.par_rows(self.values_mut(), padded(n_features), |index, center| {
            if is_scaled(center) {
                normalize(exec.cpu, index, center)?;
            }
            round_to_dtype(center, float32);
            Ok(())
        })?;
        self.check_finite(exec)?;
        Ok(self)
    }

    /// Prepares these centres for a model. Under cosine it scales them to unit length, except for those whose
    /// length is already 1 to within rounding, which keep their bits.
    pub fn into_codebook(mut self, metric: Metric, float32: bool, exec: &Executor) -> Result<Self> {
        if metric != Metric::Cosine {
            return Ok(self);
        }
        let n_features = self.n_features;
        exec.try_for_each(self.stride(), self.iter_mut().enumerate(), |(index, center)| {
            // Float32 centres are often stored as float64, so any centre whose values fit float32 gets
            // float32's tolerance.
            if !has_unit_length(exec.cpu, center, n_features, holds_float32(center)) {
                normalize(exec.cpu, index, center)?;
                round_to_dtype(center, float32);
            }
            Ok(())
        })?;
        Ok(self)
    }

    fn check_finite(&self, exec: &Executor) -> Result<()> {
        exec.par_for_each(self.values.len(), self.blocks(), |mut block| {
            let faulty = block.find(|&center| !is_finite(self.get(center)));
            faulty.map_or(Ok(()), |center| Err(Error::CenterNotFinite { center }))
        })
    }

    /// Whether [`from_matrix`](Self::from_matrix) would give these values.
    pub fn equals_matrix(&self, matrix: Matrix, exec: &Executor) -> Result<bool> {
        #[inline(always)]
        fn differs<T: Copy + Into<f64>>(center: &[f64], values: &[T]) -> bool {
            let pairs = center.iter().zip(values);
            pairs.fold(0, |bits, (own, &value)| bits | (own.to_bits() ^ value.into().to_bits())) != 0
        }
        if matrix.shape() != (self.len(), self.n_features) {
            return Ok(false);
        }
        let rows = Rows::new(matrix, Metric::Euclidean, None);
        let mut scratch = Vec::new();
        let mut equal = true;
        exec.try_for_each(self.stride(), self.iter().enumerate(), |(index, center)| {
            let values = rows.read_floats(exec.cpu, RowSet::Range(index..index + 1), &mut scratch)?;
            equal &= !vectorized!(exec.cpu, |_simd| match values {
                Values::F64(values) => differs(center, values),
                Values::F32(values) => differs(center, values),
            });
            Ok(())
        })?;
        Ok(equal)
    }

    /// Whether `others`, which must have the same shape, has the same values.
    pub fn equals(&self, others: &Self, exec: &Executor) -> Result<bool> {
        let mut poller = exec.poller();
        for (center, other) in self.iter().zip(others.iter()) {
            poller.tick(center.len())?;
            if center != other {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Blocks of centres that are each worth a task, if a centre is only read a few times.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Send + use<> {
        blocks(0..self.len(), self.block_size())
    }

    pub fn block_size(&self) -> usize {
        rows_per_task(self.stride())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.values.len() / self.stride()
    }

    #[inline]
    pub fn n_features(&self) -> usize {
        self.n_features
    }

    #[inline]
    pub fn stride(&self) -> usize {
        padded(self.n_features)
    }

    #[inline]
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    #[inline]
    pub fn get(&self, center: usize) -> &[f64] {
        &self.values[center * self.stride()..][..self.stride()]
    }

    pub fn iter(&self) -> std::slice::ChunksExact<'_, f64> {
        self.values.chunks_exact(self.stride())
    }

    /// The caller must leave the padding zero.
    pub fn values_mut(&mut self) -> &mut [f64] {
        self.transposed = OnceLock::new();
        self.supports = OnceLock::new();
        &mut self.values
    }

    pub fn get_mut(&mut self, center: usize) -> &mut [f64] {
        let stride = self.stride();
        &mut self.values_mut()[center * stride..][..stride]
    }

    pub fn iter_mut(&mut self) -> std::slice::ChunksExactMut<'_, f64> {
        let stride = self.stride();
        self.values_mut().chunks_exact_mut(stride)
    }

    /// The centres in the layout that suits the referee's kernels at this width.
    pub fn points(&self) -> Result<Points<'_>> {
        if self.n_features > FEW_FEATURES {
            return Ok(Points::Padded { values: &self.values, stride: self.stride() });
        }
        let columns = get_or_make(&self.transposed, || {
            let mut columns = Vec::new();
            float64::transpose(&self.values, self.stride(), self.n_features, &mut columns)?;
            Ok(columns)
        })?;
        Ok(Points::Transposed { columns, n_features: self.n_features })
    }

    /// Writes the cost from a padded `point` to each centre. The length of `costs` must be padded to a
    /// multiple of eight.
    #[inline]
    pub fn costs_from(
        &self,
        cpu: Cpu,
        metric: Metric,
        point: &[f64],
        costs: &mut [f64],
        poller: &mut Poller,
    ) -> Result<()> {
        match self.points()? {
            Points::Padded { values, stride } => {
                let count = ((1 << 20) / stride + 1).next_multiple_of(4);
                for (values, costs) in values.chunks(count * stride).zip(costs.chunks_mut(count)) {
                    poller.tick(values.len())?;
                    float64::costs_to(cpu, metric, Points::Padded { values, stride }, point, costs);
                }
            }
            transposed => {
                poller.tick(self.values.len())?;
                float64::costs_to(cpu, metric, transposed, point, costs);
            }
        }
        Ok(())
    }

    /// Computes the costs from several padded `points` to all centres, a block of centres at a time, so that
    /// the block stays in the L1 cache. It calls `visit(point's index, block, costs)`. Pass at most
    /// [`Self::max_points_per_call`] points.
    pub fn costs_from_each(
        &self,
        cpu: Cpu,
        metric: Metric,
        points: &[f64],
        poller: &mut Poller,
        mut visit: impl FnMut(usize, Range<usize>, &[f64]),
    ) -> Result<()> {
        let (stride, mut costs) = (self.stride(), [0.0; 64]);
        for centers in blocks(0..self.len(), (2048 / stride).clamp(1, costs.len()).next_multiple_of(4)) {
            let values = &self.values[centers.start * stride..centers.end * stride];
            for (index, point) in points.chunks_exact(stride).enumerate() {
                poller.tick(values.len())?;
                float64::costs_to(cpu, metric, Points::Padded { values, stride }, point, &mut costs);
                visit(index, centers.clone(), &costs[..centers.len()]);
            }
        }
        Ok(())
    }

    /// How many points of this width fit in the L2 cache.
    pub fn max_points_per_call(&self) -> usize {
        ((1 << 15) / self.stride()).max(1)
    }

    #[inline]
    pub fn support(&self, center: usize, exec: &Executor) -> Result<&Support> {
        let supports = get_or_make(&self.supports, || filled(self.len(), OnceLock::new()))?;
        get_or_make(&supports[center], || self.make_support(center, exec))
    }

    #[cold]
    fn make_support(&self, center: usize, exec: &Executor) -> Result<Support> {
        exec.checkpoint()?;
        let cpu = exec.cpu;
        let values = self.get(center);
        let count = Point::new(values).count_non_zeros(cpu);
        let mut entries = None;
        if count <= self.n_features / 8 {
            let entries = entries.insert(Vec::new());
            reserve(entries, count)?;
            let all = (0..).zip(values).map(|(column, &value)| Entry { column, value });
            entries.extend(all.filter(|entry| entry.value != 0.0));
        }
        let squared_length = match &entries {
            Some(entries) => CompensatedSum::of(entries.iter().map(|entry| entry.value * entry.value)),
            None => CompensatedSum::of(values.iter().map(|value| value * value)),
        };
        Ok(Support { squared_length, non_zeros: count, entries })
    }
}

pub(crate) fn is_finite(values: &[f64]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}

/// Rounds a centre to the result's type.
pub(crate) fn round_to_dtype(center: &mut [f64], float32: bool) {
    if float32 {
        center.iter_mut().for_each(|value| *value = f64::from(*value as f32));
    }
}

fn normalize(cpu: Cpu, center: usize, values: &mut [f64]) -> Result<()> {
    if float64::normalize(cpu, values).is_zero() { Err(Error::ZeroCenter { center }) } else { Ok(()) }
}

/// Whether float32 holds every value exactly.
pub(crate) fn holds_float32(values: &[f64]) -> bool {
    values.iter().all(|&value| f64::from(value as f32) == value)
}

/// Whether a centre's length is 1, to within the rounding of float32 or else of float64.
fn has_unit_length(cpu: Cpu, center: &[f64], n_features: usize, float32: bool) -> bool {
    let tolerance =
        if float32 { 4.0 * f64::from(f32::EPSILON) } else { (n_features as f64 / 8.0 + 8.0) * f64::EPSILON };
    (float64::squared_length(cpu, center).sqrt() - 1.0).abs() <= tolerance
}
