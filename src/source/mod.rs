//! Sources hide where the rows are, so that one implementation of Lloyd's method serves every kind of input.
//!
//! [`protocol`] says what a source can do. The rest of this folder is the source over rows in this process.

mod caches;
mod local;
mod location;
mod numbering;
mod prepared;
mod protocol;
mod run;
mod scans;
mod top_rows;
mod view;

pub(crate) use self::local::LocalSource;
pub(crate) use self::location::Location;
pub(crate) use self::numbering::{Numbering, Partition};
pub(crate) use self::prepared::{PreparedData, missing_lengths};
pub(crate) use self::protocol::{
    Oversample, RandomAccess, Request, Response, Scan, Source, add_by_cluster, require_random_access,
};
pub(crate) use self::scans::{RowScans, fingerprints};
pub(crate) use self::top_rows::TopRows;
pub(crate) use self::view::{Parent, ViewStats};
