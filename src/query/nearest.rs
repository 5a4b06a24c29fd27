//! The nearest centres of a query's rows, and the choice of the encoding that finds them.

use std::iter::repeat_with;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::codebook::Query;
use super::distances::DistanceConverter;
use crate::base::alloc::get_or_make;
use crate::base::error::{Result, require_shape};
use crate::data::float::Float;
use crate::data::rows::Rows;
use crate::exact::referee::{CenterCost, Referee};
use crate::exec::config::CheckMode;
use crate::exec::executor::blocks;
use crate::kernel::tile::TILE;
use crate::metric::cosine::ZERO_ROW_COST;
use crate::search::admission::Admission;
use crate::search::context::SearchContext;
use crate::search::encoded_rows::{EncodeScratch, EncodedRows};
use crate::search::encoding::Encoding;
use crate::search::label::label_admitted_rows;
use crate::search::policy::EncodingPolicy;
use crate::search::ranking::{RANKED_AT_ONCE, Ranking, ScoredRow};
use crate::search::search::Search;

/// Up to so many values in all centres, the referee alone is faster than panels.
const MAX_UNFILTERED_VALUES: usize = 2048;
/// The first query of so many rows measures the encodings, on `RACED_ROWS` of them.
const MIN_RACING_ROWS: usize = 512;
const RACED_ROWS: usize = 32;
/// The most rows of a task.
const MAX_BLOCK: usize = 64;

/// Writes each row's nearest centre.
pub(super) fn label(query: Query, labels: &mut [u32]) -> Result<()> {
    require_shape("labels", labels.len(), query.rows.len())?;
    label_in(query, labelling_encoding(query)?, labels).map(drop)
}

/// Writes each row's `count` nearest centres, and its distances to them.
pub(super) fn rank<T: Float>(
    query: Query,
    count: usize,
    labels: &mut [u32],
    distances: &mut [T],
) -> Result<()> {
    require_shape("labels", labels.len(), query.rows.len().saturating_mul(count))?;
    let converter = DistanceConverter::new::<T>(query)?;
    Ranker { query, count, converter: Some(converter) }.run(ranking_encoding(query), labels, distances)
}

/// Returns how many costs the referee computed for tiles.
fn label_in(query: Query, encoding: Encoding, labels: &mut [u32]) -> Result<u64> {
    let Query { rows, codebook, prepared, exec } = query;
    if !encoding.is_tiled() {
        return Ranker { query, count: 1, converter: None }.run::<f64>(encoding, labels, &mut []).map(|()| 0);
    }
    let encoded_rows = &EncodedRows::new(encoding, rows, &prepared.scaling, 0, exec)?;
    let context = SearchContext { rows, scaling: &prepared.scaling, encoded_rows, exec };
    let search = Search::of_tiles(context, prepared.tiles(&context, &codebook.centers)?);
    Ok(label_admitted_rows(&search, &codebook.centers, prepared.admission.as_ref(), labels)?
        .referee_distances)
}

/// The encoding for panels, or none.
fn ranking_encoding(Query { rows, codebook, exec, .. }: Query) -> Encoding {
    if exec.check == CheckMode::Referee || codebook.centers.values().len() <= MAX_UNFILTERED_VALUES {
        Encoding::None
    } else {
        EncodingPolicy::default().ranking_encoding(rows, exec)
    }
}

fn labelling_encoding(query: Query) -> Result<Encoding> {
    let Query { rows, codebook, prepared, exec } = query;
    let tiles = EncodingPolicy::default().tile_encoding(rows);
    if rows.len() < TILE || tiles == Encoding::None || exec.check == CheckMode::Referee {
        return Ok(ranking_encoding(query));
    }
    let panels = EncodingPolicy::panels_may_win(codebook.centers.len(), rows.n_features())
        .then(|| ranking_encoding(query));
    if rows.len() < MIN_RACING_ROWS {
        return Ok(prepared.fastest.get().copied().or(panels).unwrap_or(tiles));
    }
    get_or_make(&prepared.fastest, || race(query, tiles, panels)).copied()
}

/// The fastest encoding for some evenly spaced rows. Float32 tiles run only if codes leave many disputes.
fn race(query: Query, tiles: Encoding, panels: Option<Encoding>) -> Result<Encoding> {
    let spaced = (0..RACED_ROWS).map(|index| ((2 * index + 1) * query.rows.len() / (2 * RACED_ROWS)) as u32);
    let sample = query.rows.select(spaced.collect(), query.exec)?;
    let query = Query { rows: &query.rows.view(&sample), exec: &query.exec.alone(), ..query };
    let run = |encoding| label_in(query, encoding, &mut [0; RACED_ROWS]);
    let disputed = tiles == Encoding::Int16Tiles && run(tiles)? > RACED_ROWS as u64;
    let rivals = [panels, disputed.then_some(Encoding::F32Tiles)];
    if rivals == [None, None] {
        return Ok(tiles);
    }
    let mut best = (Duration::MAX, tiles);
    // The first run of each may pack the centres.
    for encoding in rivals.into_iter().flatten().chain([tiles]).flat_map(|encoding| [encoding; 3]) {
        let began = Instant::now();
        run(encoding)?;
        best = std::cmp::min_by_key(best, (began.elapsed(), encoding), |&(time, _)| time);
    }
    Ok(best.1)
}

/// A search by panels, or by the referee alone, for `count` centres to a row.
struct Ranker<'a> {
    query: Query<'a>,
    count: usize,
    /// `None` if only labels are wanted.
    converter: Option<DistanceConverter<'a>>,
}

/// One thread's scratch space.
struct Scratch<'a> {
    referee: Referee<'a>,
    ranking: Ranking,
    /// For codes and for floats, since each relies on its own padding.
    encode: [EncodeScratch; 2],
}

/// Where the results of a block's rows go.
struct Output<'a, T> {
    block: Range<usize>,
    labels: &'a mut [u32],
    distances: &'a mut [T],
}

/// Some rows of a block, counted from its start.
struct Pending {
    rows: [u32; MAX_BLOCK],
    len: usize,
}

impl Pending {
    const NONE: Self = Self { rows: [0; MAX_BLOCK], len: 0 };

    fn push(&mut self, row: usize) {
        self.rows[self.len] = row as u32;
        self.len += 1;
    }
}

impl Ranker<'_> {
    fn run<T: Float>(&self, encoding: Encoding, labels: &mut [u32], distances: &mut [T]) -> Result<()> {
        let Query { rows, codebook, prepared, exec } = self.query;
        let centers = &codebook.centers;
        if encoding != Encoding::None {
            // Here all threads pack them, and in a task each would.
            prepared.panels(encoding, centers, exec)?;
        }
        let size = (rows.len() / 4).min((1 << 18) / rows.row_size()).next_multiple_of(8).clamp(8, MAX_BLOCK);
        let distances = distances.chunks_mut(size * self.count).chain(repeat_with(Default::default));
        let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size * self.count).zip(distances));
        let work = if rows.len() > size { rows.size().saturating_mul(centers.len().div_ceil(32)) } else { 0 };
        let new_state = || Scratch {
            referee: Referee::new(rows, centers, exec),
            ranking: Ranking::default(),
            encode: Default::default(),
        };
        exec.par_fold(work, tasks, new_state, |scratch, (block, (labels, distances))| {
            Admission::admit(prepared.admission.as_ref(), rows, block.clone(), exec)?;
            let output = &mut Output { block, labels, distances };
            let mut pending = self.settle_zero_rows(rows, output);
            if encoding == Encoding::Int8 {
                pending = self.search(encoding, &pending, scratch, output)?;
            }
            let floats = if encoding == Encoding::Int8 { Encoding::F32Panels } else { encoding };
            self.search(floats, &pending, scratch, output).map(drop)
        })?;
        Ok(())
    }

    /// Under cosine, a zero row ties with every centre. Returns the other rows.
    fn settle_zero_rows<T: Float>(&self, rows: &Rows, output: &mut Output<T>) -> Pending {
        let mut pending = Pending::NONE;
        for row in 0..output.block.len() {
            if rows.is_zero_row(output.block.start + row) {
                let span = row * self.count..(row + 1) * self.count;
                output.labels[span.clone()].iter_mut().zip(0..).for_each(|(label, center)| *label = center);
                output.distances.get_mut(span).unwrap_or_default().fill(T::narrow(ZERO_ROW_COST));
            } else {
                pending.push(row);
            }
        }
        pending
    }

    /// Returns the rows for which 8-bit codes leave so many candidates that scoring floats is less work.
    fn search<T: Float>(
        &self,
        encoding: Encoding,
        pending: &Pending,
        Scratch { referee, ranking, encode }: &mut Scratch,
        output: &mut Output<T>,
    ) -> Result<Pending> {
        let Query { rows, codebook, prepared, exec } = self.query;
        let list = &pending.rows[..pending.len];
        let first = output.block.start;
        let mut crowded = Pending::NONE;
        if encoding == Encoding::None || list.is_empty() {
            for row in list.iter().map(|&row| row as usize) {
                referee.load_by_values(first + row)?;
                self.write(row, ranking.rank_all(self.count, referee)?, referee, output)?;
            }
            return Ok(crowded);
        }
        let quantized = encoding == Encoding::Int8;
        let max_candidates = if quantized { 4 * self.count + codebook.centers.len() / 4 } else { usize::MAX };
        let panels = prepared.panels(encoding, &codebook.centers, exec)?;
        let encoded_rows = &EncodedRows::uncached(encoding, rows.n_features(), &panels.scaling)?;
        let context = SearchContext { rows, scaling: &panels.scaling, encoded_rows, exec };
        let encoded =
            context.encoded_block(output.block.clone(), list, &mut encode[usize::from(quantized)])?;
        for some in list.chunks(RANKED_AT_ONCE) {
            ranking.score(panels, &encoded, some, exec)?;
            for (index, &row) in some.iter().enumerate() {
                let scored = ScoredRow { panels, encoded: &encoded, row, index };
                let row = row as usize;
                if self.converter.is_none() {
                    match ranking.label(scored, max_candidates, referee)? {
                        Some(center) => output.labels[row] = center as u32,
                        None => crowded.push(row),
                    }
                    continue;
                }
                referee.load_by_values(first + row)?;
                match ranking.rank(scored, self.count, max_candidates, referee)? {
                    Some(ranked) => self.write(row, ranked, referee, output)?,
                    None => crowded.push(row),
                }
            }
        }
        Ok(crowded)
    }

    fn write<T: Float>(
        &self,
        row: usize,
        ranked: &[CenterCost],
        referee: &mut Referee,
        output: &mut Output<T>,
    ) -> Result<()> {
        let first = row * self.count;
        output.labels[first..].iter_mut().zip(ranked).for_each(|(label, found)| *label = found.center as u32);
        if let Some(converter) = &self.converter {
            for (distance, &found) in output.distances[first..].iter_mut().zip(ranked) {
                *distance = T::narrow(converter.of_estimate(found, referee)?);
            }
        }
        Ok(())
    }
}
