//! The centres, as padded float64, with the other forms of them that the referee builds on demand.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::Metric;
use crate::buffer::zeros;
use crate::data::{Entry, Pick, Rows};
use crate::error::{Error, Result};
use crate::kernel::Cpu;
use crate::kernel::exact::{self, FEW_FEATURES, Points, padded};
use crate::metric::cosine;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Centers {
    n_features: usize,
    #[serde(with = "crate::wire")]
    values: Vec<f64>,
    #[serde(skip)]
    turned: OnceLock<Vec<[f64; 8]>>,
    #[serde(skip)]
    supports: OnceLock<Vec<OnceLock<Support>>>,
}

/// What a sparse row needs to know of a centre.
#[derive(Clone)]
pub(crate) struct Support {
    pub squared_length: f64,
    /// The non-zeros, if walking them beats reading the whole centre.
    pub entries: Option<Vec<Entry>>,
}

impl Centers {
    pub fn zeroed(count: usize, n_features: usize) -> Result<Self> {
        let values = zeros(count.saturating_mul(padded(n_features)))?;
        Ok(Self { n_features, values, turned: OnceLock::new(), supports: OnceLock::new() })
    }

    /// Copies a user's centres, which must be finite.
    pub fn from_array<T: Copy + Into<f64>>(array: ndarray::ArrayView2<T>) -> Result<Self> {
        let (n_samples, n_features) = array.dim();
        if array.is_empty() {
            return Err(Error::Empty { n_samples, n_features });
        }
        let mut centers = Self::zeroed(n_samples, n_features)?;
        for (center, row) in centers.iter_mut().zip(array.rows()) {
            center.iter_mut().zip(row).for_each(|(value, &given)| *value = given.into());
        }
        centers.check_finite()?;
        Ok(centers)
    }

    /// Copies padded points.
    pub fn from_points<'a>(
        points: impl ExactSizeIterator<Item = &'a [f64]>,
        n_features: usize,
    ) -> Result<Self> {
        let mut centers = Self::zeroed(points.len(), n_features)?;
        centers.iter_mut().zip(points).for_each(|(center, point)| center.copy_from_slice(point));
        Ok(centers)
    }

    pub fn from_rows(cpu: Cpu, rows: &Rows, picks: &[u32]) -> Result<Self> {
        let mut centers = Self::zeroed(picks.len(), rows.n_features())?;
        rows.gather(cpu, Pick::List(picks), &mut centers.values);
        Ok(centers)
    }

    pub fn to_array<T: bytemuck::Zeroable>(&self, convert: impl Fn(f64) -> T) -> Result<ndarray::Array2<T>> {
        let mut values = zeros(self.len() * self.n_features)?;
        for (row, center) in values.chunks_exact_mut(self.n_features).zip(self.iter()) {
            row.iter_mut().zip(center).for_each(|(value, &exact)| *value = convert(exact));
        }
        Ok(ndarray::Array2::from_shape_vec((self.len(), self.n_features), values)
            .expect("the shape is the length"))
    }

    /// Makes these a start: of unit length under cosine, then rounded to the result's type.
    pub fn into_start(mut self, cpu: Cpu, metric: Metric, single: bool) -> Result<Self> {
        for (index, center) in self.iter_mut().enumerate() {
            if metric == Metric::Cosine {
                check_length(index, cosine::normalize(cpu, center))?;
            }
            round(center, single);
        }
        self.check_finite()?;
        Ok(self)
    }

    /// Makes these a model's centres. Under cosine, one that is of unit length to within rounding keeps its bits.
    pub fn into_codebook(mut self, cpu: Cpu, metric: Metric, single: bool) -> Result<Self> {
        // Float32 centres are often stored widened, so their tolerance holds for any that are still float32 values.
        let exact_tolerance = (self.n_features as f64 / 8.0 + 8.0) * f64::EPSILON;
        for (index, center) in self.iter_mut().enumerate().filter(|_| metric == Metric::Cosine) {
            let was_single = center.iter().all(|&value| f64::from(value as f32) == value);
            let tolerance = if was_single { 4.0 * f64::from(f32::EPSILON) } else { exact_tolerance };
            if (exact::squared_length(cpu, center).sqrt() - 1.0).abs() > tolerance {
                check_length(index, cosine::normalize(cpu, center))?;
                round(center, single);
            }
        }
        Ok(self)
    }

    fn check_finite(&self) -> Result<()> {
        let finite = |center: &[f64]| center.iter().fold(true, |all, value| all & value.is_finite());
        self.iter()
            .position(|center| !finite(center))
            .map_or(Ok(()), |center| Err(Error::CenterNotFinite { center }))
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

    /// The caller keeps the padding zero.
    pub fn values_mut(&mut self) -> &mut [f64] {
        (self.turned, self.supports) = (OnceLock::new(), OnceLock::new());
        &mut self.values
    }

    pub fn iter_mut(&mut self) -> std::slice::ChunksExactMut<'_, f64> {
        let stride = self.stride();
        self.values_mut().chunks_exact_mut(stride)
    }

    pub fn points(&self) -> Points<'_> {
        if self.n_features > FEW_FEATURES {
            return Points::Padded { values: &self.values, stride: self.stride() };
        }
        let columns = self.turned.get_or_init(|| {
            let mut columns = Vec::new();
            exact::turn(&self.values, self.stride(), self.n_features, &mut columns);
            columns
        });
        Points::Turned { columns, n_features: self.n_features }
    }

    pub fn support(&self, cpu: Cpu, center: usize) -> &Support {
        self.supports.get_or_init(|| vec![OnceLock::new(); self.len()])[center].get_or_init(|| {
            let values = self.get(center);
            let short = count_non_zeros(cpu, values) <= self.n_features / 8;
            let entries = (0..).zip(values).filter(|(_, value)| **value != 0.0);
            Support {
                squared_length: exact::squared_length(cpu, values),
                entries: short.then(|| entries.map(|(column, &value)| Entry { column, value }).collect()),
            }
        })
    }
}

pub(crate) fn count_non_zeros(cpu: Cpu, values: &[f64]) -> usize {
    crate::kernel::vectorized!(cpu, _simd => values.iter().map(|&value| usize::from(value != 0.0)).sum())
}

/// Rounds a centre to the result's type.
pub(crate) fn round(center: &mut [f64], single: bool) {
    if single {
        center.iter_mut().for_each(|value| *value = f64::from(*value as f32));
    }
}

fn check_length(center: usize, length: f64) -> Result<()> {
    match length {
        0.0 => Err(Error::ZeroCenter { center }),
        f64::INFINITY => Err(Error::TooLarge),
        _ => Ok(()),
    }
}
