//! The options of a fit, and the check of them.

use serde::{Deserialize, Serialize};

use crate::Metric;
use crate::data::Survey;
use crate::error::{Result, require};

/// How a pass finds each row's nearest centre. The choice changes the time, and never the result.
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
pub enum Algorithm {
    /// The fastest for the data's shape that fits the memory budget.
    #[default]
    Auto,
    /// Every row against every centre. Keeps nothing between passes.
    Lloyd,
    /// Two bounds a row. Suits few features.
    Hamerly,
    /// Margin intervals: rows in safe intervals are not touched at all.
    PKMeans,
    /// A bound for every row and centre. Computes the fewest distances, and needs the most memory.
    Elkan,
    /// Bounds for each row's nearest few centres. Lies between Hamerly and Elkan.
    Drake,
    /// A bound for each group of neighbouring centres. Suits many features.
    Yinyang,
    /// Rules out centres for whole boxes of rows. Suits many centres, and takes at most four features.
    KdTree,
    /// Elkan's bound for every row and centre, in one byte each. Suits many features, where it fits.
    Elkan8,
}

/// Where a cluster's centre goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Center {
    /// The weighted mean.
    #[default]
    Mean,
    /// The weighted median of each column: k-medians, for [`Metric::Manhattan`] only.
    Median,
}

/// How the first centres are picked from the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::EnumString)]
#[non_exhaustive]
pub enum Init {
    /// Greedy k-means++: the best starts, at one read of the data for each centre.
    #[default]
    #[strum(serialize = "k-means++")]
    KMeansPlusPlus,
    /// Distinct rows, drawn by weight. Quick, and worth several runs.
    #[strum(serialize = "random")]
    Random,
    /// Scalable k-means++ (k-means||), which reads the data a fixed number of times.
    #[strum(serialize = "k-means||")]
    Scalable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Options {
    pub n_clusters: usize,
    pub metric: Metric,
    pub center: Center,
    pub algorithm: Algorithm,
    pub n_init: usize,
    pub max_iter: usize,
    pub tol: f64,
    pub interval_width: Option<f64>,
    pub max_memory: Option<usize>,
}

impl Options {
    pub fn new(n_clusters: usize) -> Self {
        let (metric, center, algorithm, interval_width, max_memory) = Default::default();
        Self {
            n_clusters,
            metric,
            center,
            algorithm,
            n_init: 1,
            max_iter: 300,
            tol: 1e-4,
            interval_width,
            max_memory,
        }
    }

    pub fn check(&self) -> Result<()> {
        require(self.n_clusters > 0, "n_clusters must be at least 1.")?;
        require(self.n_init > 0, "n_init must be at least 1.")?;
        require(self.max_iter > 0, "max_iter must be at least 1.")?;
        require(self.tol >= 0.0 && self.tol.is_finite(), "tol must be finite and not negative.")?;
        let valid_width = self.interval_width.is_none_or(|width| width > 0.0 && width.is_finite());
        require(valid_width, "interval_width must be finite and positive.")?;
        require(
            self.center == Center::Mean || self.metric == Metric::Manhattan,
            "center='median' needs metric='manhattan': medians minimise no other cost.",
        )
    }

    /// The given width, or Accelerated K-means' rule: a tenth of the smallest positive expanse.
    pub fn width(&self, survey: &Survey) -> f64 {
        let smallest =
            || survey.expanses().map(|expanse| 0.1 * expanse).filter(|&width| width > 0.0).reduce(f64::min);
        self.interval_width.or_else(smallest).unwrap_or(0.1)
    }
}
