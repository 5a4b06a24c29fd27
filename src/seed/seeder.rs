//! What a start works with: the rows in their given order, and the caches that it shares with the passes
//! after it.

use crate::base::Result;
use crate::data::{Centers, Rows};
use crate::exec::Executor;
use crate::search::{CodecChooser, EncodedRowsCache, Index, Scaling, Search, Use};

pub(crate) struct Seeder<'a> {
    pub rows: &'a Rows<'a>,
    pub scaling: &'a Scaling,
    pub exec: &'a Executor<'a>,
    pub chooser: &'a mut CodecChooser,
    pub encoded_rows: &'a mut EncodedRowsCache,
    /// The bytes that the encoded rows may take.
    pub budget: usize,
}

impl Seeder<'_> {
    /// A search of all rows among the `centers` of an `index`. The rows stay encoded for the next one.
    pub fn search<'s>(&'s mut self, index: &'s Index, centers: &'s Centers) -> Result<Search<'s>> {
        let Self { rows, scaling, exec, budget, .. } = *self;
        let encoding = self.chooser.choose_by_trial(Use::AllRows, rows, index, centers, exec)?;
        index.search(self.encoded_rows.context(encoding, rows, scaling, budget, exec)?, centers)
    }
}
