//! Rows that answer typed requests, here or on other workers, with the caches that outlive a call.

pub(crate) mod balanced;
pub(crate) mod caches;
pub(crate) mod census;
pub(crate) mod local;
#[cfg(any(test, feature = "python"))]
pub(crate) mod messages;
pub(crate) mod prepared;
pub(crate) mod protocol;
#[cfg(any(test, feature = "python"))]
pub(crate) mod remote;
pub(crate) mod run;
pub(crate) mod scans;
#[cfg(any(test, feature = "python"))]
pub(crate) mod worker;
