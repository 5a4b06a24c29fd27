//! Fits of rows that are spread over several processes, with the same result as a fit in one.
//!
//! The client runs the ordinary drivers on a [`RemoteSource`](client::RemoteSource), which forwards each
//! request to every [`Worker`](worker::Worker) and merges the replies. The Python package carries the bytes,
//! through Dask.
//!
//! The user's data comes in *partitions*, which are ranges of consecutive rows. A worker stacks its
//! partitions into one or a few *shards*, and reads each shard as one matrix.

mod bytes;
mod client;
mod groups;
mod messages;
mod sampling;
pub(crate) mod sum_changes;
mod worker;

pub(crate) use self::bytes::{from_bytes, to_bytes};
pub(crate) use self::client::{RemoteSource, Workers};
pub(crate) use self::messages::Reply;
pub(crate) use self::sampling::PartitionSample;
pub(crate) use self::worker::{Shard, VisitShard, Worker};
