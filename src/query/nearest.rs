//! The nearest centres of a query's rows. This splits the rows among the threads, and writes what the search
//! finds.

use std::iter::repeat_with;

use super::codebook::Query;
use super::distances::DistanceConverter;
use crate::base::{Result, get_or_make, require_shape};
use crate::data::Float;
use crate::exact::{CenterCost, Referee};
use crate::exec::blocks;
use crate::kernel::scan::IndexList;
use crate::metric::ZERO_ROW_COST;
use crate::search::{CodecChooser, EncodedRows, Encoding, MIN_TRIAL_ROWS, Ranked, TopMScratch, Use};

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
    if encoding.is_tiled() {
        return query.search(&EncodedRows::uncached(encoding, rows)?)?.label_rows(labels).map(drop);
    }
    // With panels, ranking suits a query better than `label_rows` does. A query's rows may be unlike those of
    // the trial, and ranking scores a row again in float32 if quantised codes leave it too many candidates.
    rank_in::<f64>(encoding, query, Ranked::Label, labels, &mut [])
}

/// Writes each row's `count` nearest centres, and its distances to them.
pub(super) fn rank<T: Float>(
    query: Query,
    count: usize,
    labels: &mut [u32],
    distances: &mut [T],
) -> Result<()> {
    let Query { rows, codebook, exec, .. } = query;
    require_shape("labels", labels.len(), rows.len().saturating_mul(count))?;
    let encoding = CodecChooser::default().choose(Use::TopM(codebook.centers.len()), rows, exec);
    rank_in(encoding, query, Ranked::WithCosts(count), labels, distances)
}

/// `distances` is empty if only labels are `wanted`.
fn rank_in<T: Float>(
    encoding: Encoding,
    query: Query,
    wanted: Ranked,
    labels: &mut [u32],
    distances: &mut [T],
) -> Result<()> {
    let Query { rows, codebook, index, exec } = query;
    let (centers, count) = (&codebook.centers, wanted.count());
    let converter = (wanted != Ranked::Label).then(|| DistanceConverter::new::<T>(query)).transpose()?;
    let encoded_rows = &EncodedRows::uncached(encoding, rows)?;
    let search = query.search(encoded_rows)?;
    let size = (rows.len() / 4).min((1 << 18) / rows.row_work()).next_multiple_of(8).clamp(8, MAX_BLOCK);
    let distances = distances.chunks_mut(size * count).chain(repeat_with(Default::default));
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
                distances.get_mut(span).unwrap_or_default().fill(T::narrow(ZERO_ROW_COST));
            }
            list.push_if(row, !is_zero);
        }
        let mut write = |row: usize, ranked: &[CenterCost], referee: &mut Referee| {
            for (position, &found) in (row * count..).zip(ranked) {
                labels[position] = found.center as u32;
                if let Some(converter) = &converter {
                    distances[position] = T::narrow(converter.of_estimate(found, referee)?);
                }
            }
            Ok(())
        };
        search.top_m(scratch, referee, block, list, wanted, &mut write)
    })?;
    Ok(())
}
