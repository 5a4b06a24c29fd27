//! Fits of rows that lie in other processes. The Python package carries the messages, through Dask.

pub(crate) mod bytes;
pub(crate) mod client;
pub(crate) mod messages;
pub(crate) mod sum_changes;
pub(crate) mod worker;
