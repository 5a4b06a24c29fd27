//! Fits of rows that lie in other processes. The Python package carries the messages, through Dask.

pub(crate) mod client;
pub(crate) mod messages;
pub(crate) mod worker;
