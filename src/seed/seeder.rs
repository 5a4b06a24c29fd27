//! What a start works with.

use crate::data::rows::Rows;
use crate::exec::executor::Executor;
use crate::search::encoded_rows::EncodedRowsCache;
use crate::search::policy::EncodingPolicy;
use crate::search::scaling::Scaling;

/// The rows in their given order, with the caches that seeding shares with the passes.
pub(crate) struct Seeder<'a> {
    pub rows: &'a Rows<'a>,
    pub scaling: &'a Scaling,
    pub exec: &'a Executor<'a>,
    pub policy: &'a mut EncodingPolicy,
    pub encoded_rows: &'a mut EncodedRowsCache,
    /// The bytes that the encoded rows may take.
    pub budget: usize,
}
