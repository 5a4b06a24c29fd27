//! The k-means methods, written against sources, so that none of them knows how rows are stored or searched.
//!
//! [`refine`] is the only implementation of Lloyd's method, and [`fit()`] is the sequence of steps around it.
//! The other modules are starts, and variants of k-means that call it. docs/internals/architecture.md says
//! how to add one.

pub(crate) mod bisecting;
pub(crate) mod fit;
mod fit_source;
mod hierarchical;
mod local_search;
mod many;
mod minibatch;
mod product;
pub(crate) mod refine;
pub(crate) mod restarts;
mod scalable;
mod start;
pub(crate) mod steps;
mod streamed;

pub(crate) use self::bisecting::{Bisected, BisectingStrategy, bisect};
pub(crate) use self::fit::{FitOptions, Outcome, fit, fit_on_sample};
pub(crate) use self::fit_source::{FitSource, SampleSource, label_by_pass};
pub(crate) use self::hierarchical::{GroupCenters, GroupFits, Groups};
pub(crate) use self::local_search::search_from;
pub(crate) use self::local_search::steps::{RowCosts, SearchSteps, clamp_to_box, nearest_centers};
pub(crate) use self::many::Problems;
pub(crate) use self::minibatch::stream::StreamState;
pub(crate) use self::minibatch::{MiniBatchOptions, MiniBatchOutcome, fit_batches, start_stream};
pub(crate) use self::product::{Subspaces, Trained, Training, subspace_width};
pub(crate) use self::refine::{Passes, RefineOptions, Refined, conclude};
pub(crate) use self::restarts::{best_run, check_feasible};
pub(crate) use self::start::{Start, Starts, check_seeding};
pub(crate) use self::steps::LloydSteps;
pub(crate) use self::streamed::{Batches, StreamedRows, VisitBatch};
