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
//! Unoptimised, the kernels are a hundred times slower and need a large stack. To optimise them in debug
//! builds too, add `[profile.dev.package."*"]` with `opt-level = 2` and `debug-assertions = false` to your
//! `Cargo.toml`.

mod assign;
mod buffer;
mod centers;
mod data;
mod engine;
mod error;
mod filter;
mod fit;
mod float;
mod history;
mod kernel;
mod kmeans;
mod metric;
#[cfg(any(test, feature = "python"))]
mod minibatch;
mod model;
mod options;
mod pool;
mod predict;
mod price;
#[doc(hidden)]
pub mod probe;
#[cfg(feature = "python")]
mod python;
mod referee;
#[cfg(any(test, feature = "python"))]
mod scatter;
mod seed;
mod source;
mod team;
#[cfg(test)]
mod tests;
mod transform;
mod update;
mod wire;

pub use error::{Error, Result};
pub use float::Float;
pub use history::{PassRecord, StopReason};
pub use kmeans::{Fit, KMeans};
pub use metric::Metric;
pub use model::{Model, Nearest};
pub use ndarray;
pub use options::{Algorithm, Center, Init};
