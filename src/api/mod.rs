//! The public Rust API, which `lib.rs` exports. It converts between ndarray's types and the crate's, and
//! calls drivers.

pub(crate) mod balanced;
pub mod bench_hooks;
pub(crate) mod bisecting;
pub(crate) mod call;
pub(crate) mod kmeans;
pub(crate) mod minibatch;
pub(crate) mod model;
pub(crate) mod model_file;
pub(crate) mod product;
mod setters;
#[cfg(feature = "serde")]
mod stored;
pub(crate) mod stream;
