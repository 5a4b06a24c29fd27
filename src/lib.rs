//! k-means that gives the answer of textbook Lloyd's method, to the bit, on all cores and vector units.
//!
//! ```
//! use briskmeans::KMeans;
//! use briskmeans::ndarray::array;
//!
//! let data = array![[0.0, 0.0], [0.0, 1.0], [9.0, 8.0], [9.0, 9.0]];
//! let fit = KMeans::new(2).seed(7).fit(data.view())?;
//! assert_eq!(fit.inertia, 1.0);
//!
//! let labels = fit.model.predict(array![[1.0, 1.0], [8.0, 8.0]].view())?;
//! assert_eq!(labels, array![fit.labels[0], fit.labels[2]]);
//! # Ok::<(), briskmeans::Error>(())
//! ```
//!
//! A row belongs to its nearest centre in float64 arithmetic of one fixed order, and a tie goes to the
//! lowest index. A centre is the exact weighted mean of its rows, rounded once. So the algorithm, the
//! threads, the instruction set and the memory layout change the time and nothing else.
//!
//! [`MiniBatchKMeans`] learns from batches and streams, [`BisectingKMeans`] splits one cluster at a time, and
//! [`ProductQuantizer`] makes short codes of long rows. Every model has `save` and `load`,
//! for the safetensors files of the Python package. The feature `serde` also makes them serialisable.
//!
//! Unoptimised, the kernels are a hundred times slower and need a large stack. To optimise them in debug
//! builds too, add `[profile.dev.package."*"]` with `opt-level = 2` and `debug-assertions = false` to your
//! `Cargo.toml`.

// The lower layers have items that only the Python bindings use. A build with the bindings still reports dead
// code.
#![cfg_attr(not(feature = "python"), allow(dead_code, unused_imports))]

// The layers, lowest first. Each imports only from those before it, and `tests/layers.rs` holds them to this
// order. docs/internals/architecture.md says what each is for. The blank lines keep rustfmt from sorting
// them.

mod base;

mod metric;

mod kernel;

mod exec;

mod data;

mod exact;

mod search;

mod update;

mod assign;

mod seed;

mod source;

mod query;

mod driver;

mod balanced;

#[cfg(any(test, feature = "python"))]
mod distributed;

#[cfg(any(test, feature = "python"))]
mod analysis;

#[cfg(any(test, feature = "python"))]
mod table;

mod api;

#[cfg(feature = "python")]
mod python;

#[cfg(test)]
mod tests;

pub use api::balanced::BalancedKMeans;
#[doc(hidden)]
pub use api::bench_hooks;
pub use api::bisecting::{BisectingFit, BisectingKMeans, BisectingTree};
pub use api::kmeans::{Fit, KMeans, Progress};
pub use api::minibatch::{MiniBatchFit, MiniBatchKMeans};
pub use api::model::{Model, Nearest, Neighbors};
pub use api::product::{ProductCodebooks, ProductQuantizer};
pub use api::stream::Stream;
pub use assign::algorithm::Algorithm;
pub use balanced::limits::{Balance, SizeLimit};
pub use base::error::{Error, Result};
pub use base::history::{MoveRecord, PassRecord, StepRecord, StopReason};
pub use data::float::Float;
pub use driver::bisecting::BisectingStrategy;
pub use metric::Metric;
pub use ndarray;
pub use seed::init::Init;
pub use update::rule::Center;
