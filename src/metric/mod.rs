//! The metrics. Each distance is defined once, as a term for each column and a way to join terms. That
//! definition serves the float64 referee and the float32 filters alike.
//!
//! docs/internals/architecture.md lists the steps to add one.

pub(crate) mod canberra;
pub(crate) mod chebyshev;
mod cosine;
mod distance;
pub(crate) mod euclidean;
pub(crate) mod manhattan;

pub(crate) use self::cosine::{Length, ZERO_ROW_COST};
pub(crate) use self::distance::{Distance, root};
pub(crate) use self::euclidean::{Euclidean, sparse_squared};

use serde::{Deserialize, Serialize};

/// How far a row is from a centre. Its *cost* is what a fit sums as inertia.
// Stored models name a metric by its position, so a new one goes last.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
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

/// Evaluates `$body` with the type `$D` bound to the [`Distance`] of `$metric`.
macro_rules! with_distance {
    ($metric:expr, |$D:ident| $body:expr) => {
        $crate::metric::with_distance!($metric, $D, $body, {
            Euclidean | SqEuclidean | Cosine => euclidean::Euclidean,
            Manhattan => manhattan::Manhattan,
            Chebyshev => chebyshev::Chebyshev,
            Canberra => canberra::Canberra,
        })
    };
    ($metric:expr, $D:ident, $body:expr, { $($($variant:ident)|+ => $file:ident::$distance:ident,)+ }) => {
        match $metric {
            $($($crate::metric::Metric::$variant)|+ => {
                type $D = $crate::metric::$file::$distance;
                $body
            })+
        }
    };
}
pub(crate) use with_distance;

impl Metric {
    /// Whether the cost is a multiple of the squared Euclidean distance.
    #[inline]
    pub(crate) fn is_squared(self) -> bool {
        with_distance!(self, |D| D::SQUARED)
    }

    /// See [`Distance::RATIO`].
    pub(crate) fn is_ratio(self) -> bool {
        with_distance!(self, |D| D::RATIO)
    }

    /// The cost is this times the joined terms. Between unit vectors, `1 - cos` is half the squared distance.
    ///
    /// Filters handle only this one case. Any other metric must put its factor in its term.
    pub(crate) fn cost_factor(self) -> f64 {
        if self == Self::Cosine { 0.5 } else { 1.0 }
    }

    /// Converts a cost to a distance that obeys the triangle inequality, which the algorithms' bounds need.
    #[inline]
    pub(crate) fn triangle_distance(self, cost: f64) -> f64 {
        match self {
            Self::Cosine => (2.0 * cost).sqrt(),
            _ if self.is_squared() => cost.sqrt(),
            _ => cost,
        }
    }

    /// The distance that users see for a cost.
    #[inline]
    pub(crate) fn reported(self, cost: f64) -> f64 {
        if self == Self::Euclidean { cost.sqrt() } else { cost }
    }
}
