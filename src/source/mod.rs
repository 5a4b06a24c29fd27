//! Rows that answer typed requests, here or on other workers, with the caches that outlive a call.

pub(crate) mod caches;
pub(crate) mod census;
pub(crate) mod local;
pub(crate) mod numbering;
pub(crate) mod prepared;
pub(crate) mod protocol;
pub(crate) mod run;
pub(crate) mod scans;
