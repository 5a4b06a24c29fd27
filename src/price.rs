//! The referee's costs for many rows at once.

use std::ops::Range;

use crate::buffer::{collect, room};
use crate::centers::{Centers, count_non_zeros};
use crate::data::{Pick, Rows, Tile};
use crate::error::Result;
use crate::kernel::exact::{self, Points, padded};
use crate::metric::cosine::ZERO_ROW_COST;
use crate::referee::{Referee, is_thin};
use crate::team::{Pace, Team, blocks};

/// The referee's kernels write whole vectors of costs, and so up to this many past the last.
const SPARE_COSTS: usize = 7;

/// Each row's label, perhaps by way of its place in an order. A row with no place has label 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Labels<'a> {
    pub labels: &'a [u32],
    pub place: Option<&'a [u32]>,
}

impl Labels<'_> {
    pub fn copy_to(&self, block: Range<usize>, labels: &mut [u32]) {
        match self.place {
            Some(place) => {
                let found =
                    place[block].iter().map(|&place| self.labels.get(place as usize).copied().unwrap_or(0));
                labels.iter_mut().zip(found).for_each(|(label, found)| *label = found);
            }
            None if self.labels.is_empty() => labels.fill(0),
            None => labels.copy_from_slice(&self.labels[block]),
        }
    }
}

/// A block of rows, with their labels and the costs of those.
pub(crate) struct Priced<'a, 'r> {
    pub block: Range<usize>,
    pub labels: &'a [u32],
    /// The referee's [estimates](Referee::estimate).
    pub costs: &'a [f64],
    pub referee: &'a mut Referee<'r>,
}

/// One thread's tools.
pub(crate) struct Pricer<'a> {
    rows: &'a Rows<'a>,
    centers: &'a Centers,
    team: &'a Team<'a>,
    referee: Referee<'a>,
    tile: Tile,
    costs: Vec<f64>,
    pace: Pace<'a>,
}

/// The rows in a block of [`price_rows`].
pub(crate) fn price_block(rows: &Rows) -> usize {
    16 * Tile::capacity(rows.n_features()).max(if rows.is_sparse() { 8 } else { 1 })
}

/// Prices every row against its own centre, and shows each block to `take`, with its share of some output.
pub(crate) fn price_rows<Share: Send, State: Default + Send>(
    (rows, centers, team): (&Rows, &Centers, &Team),
    labels: Labels,
    shares: impl Iterator<Item = Share> + Send,
    take: impl Fn(&mut State, Share, Priced) -> Result<()> + Sync,
) -> Result<Vec<State>> {
    let tasks = blocks(0..rows.len(), price_block(rows)).zip(shares);
    let new_state = || (Pricer::new(rows, centers, team), Vec::new(), State::default());
    let threads = team.run(rows.size(), tasks, new_state, |(pricer, own, state), (block, share)| {
        let own = room(own, block.len())?;
        labels.copy_to(block.clone(), own);
        pricer.price_own(block.clone(), own)?;
        take(
            state,
            share,
            Priced { labels: own, costs: &pricer.costs[..block.len()], block, referee: &mut pricer.referee },
        )
    })?;
    collect(threads.into_iter().map(|(.., state)| state))
}

impl<'a> Pricer<'a> {
    pub fn new(rows: &'a Rows<'a>, centers: &'a Centers, team: &'a Team<'a>) -> Self {
        Self {
            rows,
            centers,
            team,
            referee: Referee::new(rows, centers, team),
            tile: Tile::default(),
            costs: Vec::new(),
            pace: team.pace(),
        }
    }

    /// The exact costs of some rising rows for one centre.
    pub fn price_list(&mut self, list: &[u32], center: usize) -> Result<&[f64]> {
        let (rows, cpu, costs) = (self.rows, self.team.cpu, room(&mut self.costs, list.len() + SPARE_COSTS)?);
        if rows.is_sparse() {
            for (&row, cost) in list.iter().zip(costs) {
                self.referee.load(row as usize)?;
                *cost = self.referee.cost(center)?;
            }
            return Ok(&self.costs[..list.len()]);
        }
        let size = Tile::capacity(rows.n_features());
        for (index, part) in list.chunks(size).enumerate() {
            self.pace.spend(size * rows.n_features())?;
            let span = part[0] as usize..part[part.len() - 1] as usize + 1;
            let pick = if span.len() == part.len() {
                Pick::Range(span)
            } else {
                rows.prefetch_ahead(list, index, size);
                Pick::List(part)
            };
            let points = self.tile.load(cpu, rows, pick)?;
            exact::costs_to(cpu, rows.metric, points, self.centers.get(center), &mut costs[index * size..]);
        }
        Ok(&self.costs[..list.len()])
    }

    fn price_own(&mut self, block: Range<usize>, labels: &[u32]) -> Result<()> {
        let (rows, cpu, costs) = (self.rows, self.team.cpu, room(&mut self.costs, padded(block.len()))?);
        let (n_features, size) = (rows.n_features(), Tile::capacity(rows.n_features()));
        for ((part, labels), costs) in
            blocks(block.clone(), size).zip(labels.chunks(size)).zip(costs.chunks_mut(size))
        {
            if rows.is_sparse() {
                for ((row, &label), cost) in part.zip(labels).zip(costs) {
                    self.referee.load(row)?;
                    *cost = self.referee.estimate(label as usize)?;
                }
                continue;
            }
            self.pace.spend(size * n_features)?;
            let points = self.tile.load(cpu, rows, Pick::Range(part.clone()))?;
            exact::costs_to_own(cpu, rows.metric, points, self.centers.values(), labels, costs);
            // A thin row must cost the same bits however it is stored.
            if let (Points::Padded { values, stride }, true) =
                (points, rows.metric.is_squared() && is_thin(0, n_features))
            {
                for (index, values) in values.chunks_exact(stride).enumerate() {
                    if is_thin(count_non_zeros(cpu, values), n_features) {
                        self.referee.load_entries(part.start + index)?;
                        costs[index] = self.referee.estimate(labels[index] as usize)?;
                    }
                }
            }
        }
        if rows.lengths.is_some() {
            block
                .zip(costs)
                .filter(|(row, _)| rows.lacks_direction(*row))
                .for_each(|(_, cost)| *cost = ZERO_ROW_COST);
        }
        Ok(())
    }
}
