//! The metrics. Each distance is defined once, as a term per column and a way to join terms, and
//! that definition serves the float64 referee and the float32 filters alike.

mod canberra;
mod chebyshev;
pub(crate) mod cosine;
pub(crate) mod euclidean;
mod manhattan;

use fearless_simd::{Simd, SimdFloat};
use serde::{Deserialize, Serialize};

pub(crate) use canberra::Canberra;
pub(crate) use chebyshev::Chebyshev;
pub(crate) use euclidean::Euclidean;
pub(crate) use manhattan::Manhattan;

/// How far a row is from a centre. Its *cost* is what a fit sums as inertia.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Metric {
    /// The straight-line distance. The cost is its square.
    #[default]
    Euclidean,
    /// The clusters of [`Euclidean`](Self::Euclidean), with distances reported squared.
    SqEuclidean,
    /// The sum of the columns' gaps.
    Manhattan,
    /// The largest of the columns' gaps.
    Chebyshev,
    /// The sum of `|x - y| / (|x| + |y|)`, with 0/0 = 0.
    Canberra,
    /// One minus the cosine of the angle: spherical k-means.
    Cosine,
}

impl Metric {
    /// Whether the cost is a multiple of the squared Euclidean distance.
    pub(crate) fn is_squared(self) -> bool {
        matches!(self, Self::Euclidean | Self::SqEuclidean | Self::Cosine)
    }

    /// The cost per unit of joined terms: between unit vectors, 1 - cos is half the squared distance.
    pub(crate) fn cost_factor(self) -> f64 {
        if self == Self::Cosine { 0.5 } else { 1.0 }
    }

    /// The distance for a cost, in the form that obeys the triangle inequality, as bounds must.
    #[inline]
    pub(crate) fn bound_form(self, cost: f64) -> f64 {
        match self {
            Self::Euclidean | Self::SqEuclidean => cost.sqrt(),
            Self::Cosine => (2.0 * cost).sqrt(),
            Self::Manhattan | Self::Chebyshev | Self::Canberra => cost,
        }
    }

    /// The distance that users see for a cost.
    #[inline]
    pub(crate) fn reported(self, cost: f64) -> f64 {
        if self == Self::Euclidean { cost.sqrt() } else { cost }
    }
}

/// A distance over vector lanes of either precision.
///
/// Terms are symmetric, never negative, zero between zeros, and never fall as `x` moves away from `c`.
pub(crate) trait Distance {
    /// Whether the joined terms are the square of the distance.
    const SQUARED: bool = false;

    fn term<S: Simd, V: SimdFloat<S>>(x: V, c: V) -> V;

    #[inline(always)]
    fn join<S: Simd, V: SimdFloat<S>>(a: V, b: V) -> V {
        a + b
    }

    /// Joins one more term, for filters only: it may round less than the referee does.
    #[inline(always)]
    fn accumulate<S: Simd, V: SimdFloat<S>>(total: V, x: V, c: V) -> V {
        Self::join(total, Self::term(x, c))
    }

    #[inline(always)]
    fn root<S: Simd, V: SimdFloat<S>>(total: V) -> V {
        if Self::SQUARED { total.sqrt() } else { total }
    }
}

/// Evaluates `$body` with the type `$D` bound to the [`Distance`] of `$metric`.
macro_rules! with_distance {
    ($metric:expr, $D:ident => $body:expr) => {
        match $metric {
            $crate::Metric::Euclidean | $crate::Metric::SqEuclidean | $crate::Metric::Cosine => {
                type $D = $crate::metric::Euclidean;
                $body
            }
            $crate::Metric::Manhattan => {
                type $D = $crate::metric::Manhattan;
                $body
            }
            $crate::Metric::Chebyshev => {
                type $D = $crate::metric::Chebyshev;
                $body
            }
            $crate::Metric::Canberra => {
                type $D = $crate::metric::Canberra;
                $body
            }
        }
    };
}
pub(crate) use with_distance;
