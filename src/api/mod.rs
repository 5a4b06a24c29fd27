//! What Rust users see. `lib.rs` exports it.

pub mod bench_hooks;
pub(crate) mod call;
pub(crate) mod kmeans;
pub(crate) mod minibatch;
pub(crate) mod model;
#[cfg(feature = "serde")]
mod stored;
pub(crate) mod stream;
