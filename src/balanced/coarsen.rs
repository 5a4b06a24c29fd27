//! The next coarser level: a quarter of the rows, with size limits scaled so that its prices approximate the
//! finer level's.

use super::limits::SizeRange;
use crate::base::{Result, collect, mix, zeros};
use crate::data::RowSet;
use crate::exec::Executor;

/// A level has this many times the rows of its sample.
pub(super) const COARSENING: usize = 4;

/// A stratified sample: one random row out of each [`COARSENING`] consecutive rows.
///
/// The strata spread the sample over sorted data, and the random offset avoids any period in the data.
pub(super) fn draw(rows: &RowSet, exec: &Executor) -> Result<Vec<u32>> {
    let mut drawn = zeros(rows.len() / COARSENING)?;
    exec.par_fill(&mut drawn, |index| {
        rows.get(COARSENING * index + mix(rows.len() as u64, index as u64) as usize % COARSENING) as u32
    })?;
    Ok(drawn)
}

/// Size limits that the sample can meet. `sizes` and `sampled` are the cluster sizes of the level and of its
/// sample, under the same labels.
///
/// Dividing each limit by 4 would treat sampling noise as imbalance. So the part of a limit that a cluster's
/// present rows fill is scaled by that cluster's own sampling rate, `sampled / size`. Only the rows that must
/// change label then add noise to the prices.
pub(super) fn ranges(ranges: &[SizeRange], sizes: &[usize], sampled: &[usize]) -> Result<Vec<SizeRange>> {
    // Each cluster's `[min, max - min]`, corrected for its sampling rate but still in rows of the finer
    // level.
    let unbiased = collect(ranges.iter().zip(sizes).zip(sampled).map(|((range, &size), &sampled)| {
        let [min, max] = [range.min, range.max].map(|limit| {
            let present = limit.min(size);
            (limit - present) as u64 + (COARSENING * sampled) as u64 * present as u64 / size.max(1) as u64
        });
        [min, max - min]
    }))?;
    let [least, width] = [0, 1].map(|part| unbiased.iter().map(|range| range[part]).sum::<u64>());
    let n_sampled = sampled.iter().sum::<usize>() as u64;
    // Limits are scaled by `n_sampled / divisor`. That is 1/4, unless the sample could then not meet them.
    let divisor = (COARSENING as u64 * n_sampled).clamp(least, least + width);
    // The running totals are rounded, the minimums down and the widths up, so the sums of the limits enclose
    // `n_sampled` and tight limits stay tight. If each range were rounded outwards on its own, every crowded
    // cluster would get a spare row, and the prices would come out too even.
    let (mut least_rest, mut width_rest) = (0, divisor - 1);
    let scaled = |count: u64, rest: &mut u64| {
        let total = count * n_sampled + *rest;
        *rest = total % divisor;
        (total / divisor) as usize
    };
    collect(unbiased.iter().map(|&[least, width]| {
        let min = scaled(least, &mut least_rest);
        SizeRange { min, max: min + scaled(width, &mut width_rest) }
    }))
}
