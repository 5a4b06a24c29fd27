//! The nearest centres of a query's rows. This splits the rows among the threads, and writes what the search
//! finds.

use super::codebook::Query;
use super::distances::DistanceConverter;
use crate::base::{Result, get_or_make, require_shape};
use crate::data::Float;
use crate::exact::{CenterCost, Referee};
use crate::exec::blocks;
use crate::kernel::scan::IndexList;
use crate::metric::ZERO_ROW_COST;
use crate::search::{CodecChooser, EncodedRows, MIN_TRIAL_ROWS, TopMScratch, Use};

/// The most rows in one task of a ranking.
const MAX_BLOCK: usize = 64;

/// Writes each row's nearest centre.
pub(super) fn label(query: Query, labels: &mut [u32]) -> Result<()> {
    let Query { rows, codebook, index, exec } = query;
    require_shape("labels", labels.len(), rows.len())?;
    // The first large query tries the codecs on a sample of its rows, and all later queries go by what it
    // found.
    if rows.len() >= MIN_TRIAL_ROWS {
        get_or_make(&index.measured, || CodecChooser::for_queries(rows, index, &codebook.centers, exec))?;
    }
    let chooser = index.measured.get().copied().unwrap_or_default();
    let encoding = chooser.choose(Use::Query(codebook.centers.len()), rows, exec);
    query.search(&EncodedRows::uncached(encoding, rows)?)?.label_rows(labels).map(drop)
}

/// Writes each row's `count` nearest centres, and its distances to them.
pub(super) fn rank<T: Float>(
    query: Query,
    count: usize,
    labels: &mut [u32],
    distances: &mut [T],
) -> Result<()> {
    let Query { rows, codebook, index, exec } = query;
    require_shape("labels", labels.len(), rows.len().saturating_mul(count))?;
    let encoding = CodecChooser::default().choose(Use::TopM(codebook.centers.len()), rows, exec);
    let (centers, converter) = (&codebook.centers, DistanceConverter::new::<T>(query)?);
    let encoded_rows = &EncodedRows::uncached(encoding, rows)?;
    let search = query.search(encoded_rows)?;
    let size = (rows.len() / 4).min((1 << 18) / rows.row_work()).next_multiple_of(8).clamp(8, MAX_BLOCK);
    let distances = distances.chunks_mut(size * count);
    let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size * count).zip(distances));
    let work =
        if rows.len() > size { rows.read_work().saturating_mul(centers.len().div_ceil(32)) } else { 0 };
    let new_state = || (Referee::new(rows, centers, exec), TopMScratch::default(), IndexList::default());
    exec.par_fold(work, tasks, new_state, |(referee, scratch, list), (block, (labels, distances))| {
        index.check_range(rows, block.clone(), exec)?;
        list.reset(block.len())?;
        for row in 0..block.len() {
            // Under cosine a zero row ties with every centre, so the lowest numbers are its nearest.
            let is_zero = rows.is_zero_row(block.start + row);
            if is_zero {
                let span = row * count..(row + 1) * count;
                labels[span.clone()].iter_mut().zip(0..).for_each(|(label, center)| *label = center);
                distances[span].fill(T::narrow(ZERO_ROW_COST));
            }
            list.push_if(row, !is_zero);
        }
        let mut write = |row: usize, ranked: &[CenterCost], referee: &mut Referee| {
            for (position, &found) in (row * count..).zip(ranked) {
                labels[position] = found.center as u32;
                distances[position] = T::narrow(converter.of_estimate(found, referee)?);
            }
            Ok(())
        };
        search.top_m(scratch, referee, block, list, count, &mut write)
    })?;
    Ok(())
}
