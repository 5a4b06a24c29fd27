//! Fits of rows that are spread over several processes, with the same result as a fit in one.
//!
//! The client runs the ordinary drivers on a [`RemoteSource`](client::RemoteSource), which forwards each
//! request to every [`Worker`](worker::Worker) and merges the replies. The Python package carries the bytes,
//! through Dask.
//!
//! The user's data comes in *partitions*, which are ranges of consecutive rows. A worker stacks its
//! partitions into one or a few *shards*, and reads each shard as one matrix.

pub(crate) mod bytes;
pub(crate) mod client;
mod groups;
pub(crate) mod messages;
pub(crate) mod sampling;
pub(crate) mod sum_changes;
pub(crate) mod worker;
