//! A smaller problem whose prices are near those of a level: a quarter of its rows, under limits to match.

use super::limits::SizeRange;
use crate::base::alloc::{collect, zeros};
use crate::base::error::Result;
use crate::base::random::mix;
use crate::data::rows::RowSet;
use crate::exec::executor::Executor;

/// A level has this many times the rows of its sample.
pub(super) const GROWTH: usize = 4;

/// One row of each [`GROWTH`] in turn. That spreads them over sorted rows, and chance keeps them off any period.
pub(super) fn draw(rows: &RowSet, exec: &Executor) -> Result<Vec<u32>> {
    let mut drawn = zeros(rows.len() / GROWTH)?;
    exec.par_fill(&mut drawn, |index| {
        rows.get(GROWTH * index + mix(rows.len() as u64, index as u64) as usize % GROWTH) as u32
    })?;
    Ok(drawn)
}

pub(super) fn sizes(drawn: &[u32], labels: &[u32], n_clusters: usize, exec: &Executor) -> Result<Vec<usize>> {
    let mut sizes = zeros::<usize>(n_clusters)?;
    exec.for_each(4 << 10, drawn.chunks(1 << 10), |rows| {
        rows.iter().for_each(|&row| sizes[labels[row as usize] as usize] += 1);
        Ok(())
    })?;
    Ok(sizes)
}

/// Limits that the sample can meet. `sizes` and `sampled` count the rows of the level and of the sample, under the
/// same labels.
///
/// A cluster that by chance has too many rows in the sample keeps that excess, as far as it keeps its rows. So only
/// the rows that change label add noise to the prices.
pub(super) fn ranges(ranges: &[SizeRange], sizes: &[usize], sampled: &[usize]) -> Result<Vec<SizeRange>> {
    let unbiased = collect(ranges.iter().zip(sizes).zip(sampled).map(|((range, &size), &sampled)| {
        let [min, max] = [range.min, range.max].map(|limit| {
            let kept = limit.min(size);
            (limit - kept) as u64 + (GROWTH * sampled) as u64 * kept as u64 / size.max(1) as u64
        });
        [min, max - min]
    }))?;
    let [least, slack] = [0, 1].map(|part| unbiased.iter().map(|range| range[part]).sum::<u64>());
    let n_sampled = sampled.iter().sum::<usize>() as u64;
    // The scale is `n_sampled / whole`. The minimums round down and the slacks up, so their sums enclose `n_sampled`.
    let whole = (GROWTH as u64 * n_sampled).clamp(least, least + slack);
    // It rounds the running totals, so tight limits stay tight. Were each range rounded outwards, all crowded
    // clusters would take the extra row, and the prices would be too even.
    let (mut least_rest, mut slack_rest) = (0, whole - 1);
    let scaled = |count: u64, rest: &mut u64| {
        let total = count * n_sampled + *rest;
        *rest = total % whole;
        (total / whole) as usize
    };
    collect(unbiased.iter().map(|&[least, slack]| {
        let min = scaled(least, &mut least_rest);
        SizeRange { min, max: min + scaled(slack, &mut slack_rest) }
    }))
}
