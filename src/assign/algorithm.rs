//! The list of algorithms, and what each must provide. docs/internals/architecture.md has the steps to add
//! one.

use serde::{Deserialize, Serialize};

use super::drake;
use super::elkan;
use super::elkan8;
use super::hamerly;
use super::kdtree;
use super::lloyd;
use super::pass::Pass;
use super::pkmeans;
use super::plan::Shape;
use super::tiles;
use super::verlet;
use super::yinyang;
use crate::base::{Result, WorkCounts, require};
use crate::data::Stats;
use crate::exec::Executor;
use crate::search::Scaling;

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
    /// Elkan's bound for every centre and strip of 16 or more rows. Suits any dense data.
    Tiles,
    /// A list of each row's nearest few centres, and a search of only the centres that have moved far. Suits
    /// many features and many centres.
    Verlet,
}

impl Algorithm {
    /// [`Auto`](Self::Auto) has no spec of its own, since `Plan::new` replaces it by another algorithm first.
    pub(super) fn spec(self) -> Spec {
        match self {
            Self::Auto | Self::Lloyd => lloyd::SPEC,
            Self::Hamerly => hamerly::SPEC,
            Self::PKMeans => pkmeans::SPEC,
            Self::Elkan => elkan::SPEC,
            Self::Drake => drake::SPEC,
            Self::Yinyang => yinyang::SPEC,
            Self::KdTree => kdtree::SPEC,
            Self::Elkan8 => elkan8::SPEC,
            Self::Tiles => tiles::SPEC,
            Self::Verlet => verlet::SPEC,
        }
    }
}

/// What a `Plan` must know of an algorithm before it runs.
pub(super) struct Spec {
    pub filter: FilterUse,
    /// The bytes that it keeps between passes.
    pub bytes: fn(&Shape) -> usize,
    pub build: fn(&Setup) -> Result<Box<dyn Assigner>>,
}

/// What an algorithm asks of the search, from which the codec follows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FilterUse {
    /// `Search::nearest`, which works with any codec.
    Nearest,
    /// `Search::lower_bounds`, which uses panels or else the referee.
    LowerBounds,
    /// Panels. If the rows are too wide for them, Hamerly's algorithm runs instead.
    Panels,
    /// Tiles. If the rows are sparse or too wide for them, Yinyang runs instead.
    Tiles,
    /// Tiles that hold plain coordinates, of rows that are sorted in space.
    SortedTiles,
}

/// What an algorithm is built from.
pub(crate) struct Setup<'a> {
    pub shape: Shape,
    pub options: &'a AssignOptions,
    pub stats: &'a Stats,
    pub scaling: &'a Scaling,
}

/// An algorithm's state during one run.
pub(crate) trait Assigner: Send + Sync {
    /// Gives every row the label of its nearest centre. `labels` is padded to a multiple of 32.
    fn assign(&mut self, pass: &Pass, labels: &mut [u32]) -> Result<WorkCounts>;

    /// A new order of the rows, as the row for each position, if the passes to come would save more than
    /// sorting costs. It is asked before each pass in which the rows have labels and are not sorted yet.
    fn better_order(&self, _labels: &[u32], _exec: &Executor) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }

    /// Whether the invariant holds for a row, given the referee's `distances` to all centres. Only the audit
    /// calls this.
    fn holds(&self, _row: usize, _label: usize, _distances: &[f64]) -> bool {
        true
    }

    /// How many of the referee's distances in a pass a more precise codec would have saved. `None` if that is
    /// unknown.
    fn disputes(&self, work: WorkCounts) -> Option<u64> {
        Some(work.referee_distances)
    }
}

/// The options that change the time and the memory of a pass, and never its result.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AssignOptions {
    pub algorithm: Algorithm,
    pub interval_width: Option<f64>,
    pub max_memory: Option<usize>,
    /// What a worker's memory limit leaves. An algorithm that needs more gives way to one that fits.
    pub worker_limit: Option<usize>,
}

impl AssignOptions {
    /// Whether the choice of the algorithm and of the budget is ours.
    pub fn are_default(&self) -> bool {
        self.algorithm == Algorithm::Auto && self.max_memory.is_none()
    }

    pub fn check(&self) -> Result<()> {
        let valid_width = self.interval_width.is_none_or(|width| width > 0.0 && width.is_finite());
        require(valid_width, "interval_width must be finite and positive.")
    }
}
