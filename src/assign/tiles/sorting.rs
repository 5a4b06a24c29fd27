//! Sorts the rows by label, so that the rows of a strip are neighbours and have the same few candidates.

use std::ops::Range;

use crate::assign::plan::Shape;
use crate::base::{Result, WorkCounts, zeros};
use crate::data::sort_by_label;
use crate::exec::{Executor, blocks};
use crate::search::encoded_share;

/// Rows are sorted only within blocks, which keeps each row near its place in memory. A block has about this
/// many strips for each cluster, so that few strips hold rows of two clusters.
const STRIPS_PER_CLUSTER: usize = 32;

/// Sorting and encoding a row again take about as long as scoring it against this many centres.
const SORT_COST: f64 = 128.0;
/// If a pass scores fewer centres than this for each row, a sort has too little to save.
const MIN_PAIRS: f64 = 20.0;
/// The memory of a sort: the order, its inverse, and for a moment a second copy of those and of the labels.
const BYTES_PER_ROW: usize = 24;

/// Decides when to sort: once the scoring so far has cost as much as a sort would. So a sort that gains
/// nothing at most doubles the time, and one that gains much comes early.
pub(super) struct SortSchedule {
    pub n_clusters: usize,
    n_rows: f64,
    /// How many more centres must be scored for each row before a sort is due.
    pairs_until_sort: f64,
    /// How many centres the last pass scored for each row.
    pairs: f64,
}

impl SortSchedule {
    /// Finding the first labels scored all centres for each row. That counts as already spent.
    pub fn new(shape: &Shape) -> Self {
        let encoded = shape.encoded_bytes(shape.tile_encoding);
        let bytes = super::bytes(shape) + BYTES_PER_ROW * shape.n_rows;
        // Rows that are not cached would be read out of order in every pass.
        let possible =
            shape.in_memory && encoded <= encoded_share(shape.budget) && bytes <= shape.budget - encoded;
        let pairs = shape.n_clusters as f64;
        let pairs_until_sort = if possible { SORT_COST - pairs } else { f64::INFINITY };
        Self { n_clusters: shape.n_clusters, n_rows: shape.n_rows as f64, pairs_until_sort, pairs }
    }

    pub fn record(&mut self, work: WorkCounts) {
        self.pairs = work.filter_distances as f64 / self.n_rows;
        self.pairs_until_sort -= self.pairs;
    }

    pub fn sort_pays(&self) -> bool {
        self.pairs_until_sort <= 0.0 && self.pairs >= MIN_PAIRS
    }
}

/// The sorted order, as the row for each position.
pub(super) fn by_label(
    labels: &[u32],
    n_clusters: usize,
    strip_size: usize,
    exec: &Executor,
) -> Result<Vec<u32>> {
    let n_blocks = (labels.len() / (STRIPS_PER_CLUSTER * strip_size * n_clusters)).max(1);
    let size = labels.len().div_ceil(n_blocks).next_multiple_of(strip_size);
    let mut sorted = zeros(labels.len())?;
    let sort = |(block, sorted): (Range<usize>, &mut [u32]), exec: &Executor| {
        let pair = |index| Some((labels[block.start + index], (block.start + index) as u32));
        sort_by_label(pair, n_clusters, sorted, exec).map(drop)
    };
    let mut tasks = blocks(0..labels.len(), size).zip(sorted.chunks_mut(size));
    if n_blocks < exec.threads().count {
        tasks.try_for_each(|task| sort(task, exec))?;
    } else {
        exec.par_for_each(8 * labels.len(), tasks, |task| sort(task, &exec.alone()))?;
    }
    Ok(sorted)
}
