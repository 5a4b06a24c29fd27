//! Sources hide where the rows are, so that one implementation of Lloyd's method serves every kind of input.
//!
//! [`protocol`] says what a source can do. The rest of this folder is the source over rows in this process.

pub(crate) mod caches;
pub(crate) mod local;
pub(crate) mod numbering;
pub(crate) mod prepared;
pub(crate) mod protocol;
pub(crate) mod run;
pub(crate) mod scans;
pub(crate) mod view;
