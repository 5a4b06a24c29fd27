//! The centres, as padded float64, with the other forms of them that the referee builds on demand.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::buffer::{Buffer, filled, get_or_make, reserve, zeros};
use crate::data::{Entry, Matrix, Pick, Rows};
use crate::error::{Error, Result};
use crate::kernel::exact::{self, FEW_FEATURES, Points, padded};
use crate::kernel::{Cpu, accurate};
use crate::metric::cosine;
use crate::team::{Pace, Team};
use crate::{Float, Metric};

#[derive(Serialize, Deserialize)]
pub(crate) struct Centers {
    n_features: usize,
    #[serde(with = "crate::wire")]
    values: Buffer<f64>,
    #[serde(skip)]
    turned: OnceLock<Vec<[f64; 8]>>,
    #[serde(skip)]
    supports: OnceLock<Vec<OnceLock<Support>>>,
}

/// What a sparse row needs to know of a centre.
#[derive(Clone)]
pub(crate) struct Support {
    /// In the referee's order of additions.
    pub squared_length: f64,
    /// The same to within 2^-47 at any width.
    pub accurate_squared_length: f64,
    /// The non-zeros, if walking them beats reading the whole centre.
    pub entries: Option<Vec<Entry>>,
}

impl Centers {
    pub fn zeroed(count: usize, n_features: usize) -> Result<Self> {
        let values = Buffer::zeroed(count.saturating_mul(padded(n_features)))?;
        Ok(Self { n_features, values, turned: OnceLock::new(), supports: OnceLock::new() })
    }

    /// Copies a user's centres, which must be finite.
    pub fn from_matrix(matrix: Matrix, team: &Team) -> Result<Self> {
        let (n_samples, n_features) = matrix.shape();
        if n_samples == 0 || n_features == 0 {
            return Err(Error::Empty { n_samples, n_features });
        }
        let centers =
            Self::from_rows(&Rows::new(matrix, Metric::Euclidean, None), Pick::Range(0..n_samples), team)?;
        centers.check_finite(team)?;
        Ok(centers)
    }

    pub fn from_rows(rows: &Rows, pick: Pick, team: &Team) -> Result<Self> {
        let mut centers = Self::zeroed(pick.len(), rows.n_features())?;
        team.in_turn(centers.stride(), centers.iter_mut().enumerate(), |(index, center)| {
            let row = pick.get(index);
            rows.copy(team.cpu, &Pick::Range(row..row + 1), center.len(), center);
            Ok(())
        })?;
        Ok(centers)
    }

    pub fn to_array<T: Float>(&self, team: &Team) -> Result<ndarray::Array2<T>> {
        let mut values = zeros(self.len() * self.n_features)?;
        let rows = values.chunks_exact_mut(self.n_features).zip(self.iter());
        let parts = rows.flat_map(|(row, center)| row.chunks_mut(1 << 16).zip(center.chunks(1 << 16)));
        team.in_turn(self.n_features.min(1 << 16), parts, |(values, exact)| {
            values.iter_mut().zip(exact).for_each(|(value, &exact)| *value = T::narrow(exact));
            Ok(())
        })?;
        Ok(ndarray::Array2::from_shape_vec((self.len(), self.n_features), values)
            .expect("the shape is the length"))
    }

    /// Makes these a start: of unit length under cosine, then rounded to the result's type.
    pub fn into_start(mut self, metric: Metric, single: bool, team: &Team) -> Result<Self> {
        team.in_turn(self.stride(), self.iter_mut().enumerate(), |(index, center)| {
            if metric == Metric::Cosine {
                check_length(index, cosine::normalize(team.cpu, center))?;
            }
            round(center, single);
            Ok(())
        })?;
        self.check_finite(team)?;
        Ok(self)
    }

    /// Makes these a model's centres. Under cosine, one that is of unit length to within rounding keeps its bits.
    pub fn into_codebook(mut self, metric: Metric, single: bool, team: &Team) -> Result<Self> {
        if metric != Metric::Cosine {
            return Ok(self);
        }
        // Float32 centres are often stored widened, so their tolerance holds for any that are still float32 values.
        let exact_tolerance = (self.n_features as f64 / 8.0 + 8.0) * f64::EPSILON;
        team.in_turn(self.stride(), self.iter_mut().enumerate(), |(index, center)| {
            let was_single = center.iter().all(|&value| f64::from(value as f32) == value);
            let tolerance = if was_single { 4.0 * f64::from(f32::EPSILON) } else { exact_tolerance };
            if (exact::squared_length(team.cpu, center).sqrt() - 1.0).abs() > tolerance {
                check_length(index, cosine::normalize(team.cpu, center))?;
                round(center, single);
            }
            Ok(())
        })?;
        Ok(self)
    }

    fn check_finite(&self, team: &Team) -> Result<()> {
        team.in_turn(self.stride(), self.iter().enumerate(), |(center, values)| {
            if is_finite(values) { Ok(()) } else { Err(Error::CenterNotFinite { center }) }
        })
    }

    /// Whether these are equal to as many `others`.
    pub fn equals(&self, others: &Self, team: &Team) -> Result<bool> {
        let mut pace = team.pace();
        for (center, other) in self.iter().zip(others.iter()) {
            pace.spend(center.len())?;
            if center != other {
                return Ok(false);
            }
        }
        Ok(true)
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

    pub fn points(&self) -> Result<Points<'_>> {
        if self.n_features > FEW_FEATURES {
            return Ok(Points::Padded { values: &self.values, stride: self.stride() });
        }
        let columns = get_or_make(&self.turned, || {
            let mut columns = Vec::new();
            exact::turn(&self.values, self.stride(), self.n_features, &mut columns)?;
            Ok(columns)
        })?;
        Ok(Points::Turned { columns, n_features: self.n_features })
    }

    /// The cost from a padded `point` to each centre. `costs` has room for a multiple of eight.
    #[inline]
    pub fn costs_from(
        &self,
        cpu: Cpu,
        metric: Metric,
        point: &[f64],
        costs: &mut [f64],
        pace: &mut Pace,
    ) -> Result<()> {
        match self.points()? {
            Points::Padded { values, stride } => {
                let count = ((1 << 20) / stride + 1).next_multiple_of(4);
                for (values, costs) in values.chunks(count * stride).zip(costs.chunks_mut(count)) {
                    pace.spend(values.len())?;
                    exact::costs_to(cpu, metric, Points::Padded { values, stride }, point, costs);
                }
            }
            turned => {
                pace.spend(self.values.len())?;
                exact::costs_to(cpu, metric, turned, point, costs);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn support(&self, center: usize, team: &Team) -> Result<&Support> {
        let supports = get_or_make(&self.supports, || filled(self.len(), OnceLock::new()))?;
        get_or_make(&supports[center], || self.make_support(center, team))
    }

    #[cold]
    fn make_support(&self, center: usize, team: &Team) -> Result<Support> {
        team.checkpoint()?;
        let (cpu, values) = (team.cpu, self.get(center));
        let (count, mut entries) = (count_non_zeros(cpu, values), None);
        if count <= self.n_features / 8 {
            let entries = entries.insert(Vec::new());
            reserve(entries, count)?;
            let all = (0..).zip(values).map(|(column, &value)| Entry { column, value });
            entries.extend(all.filter(|entry| entry.value != 0.0));
        }
        Ok(Support {
            squared_length: exact::squared_length(cpu, values),
            accurate_squared_length: accurate::squared_length(cpu, values),
            entries,
        })
    }
}

pub(crate) fn is_finite(values: &[f64]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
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
