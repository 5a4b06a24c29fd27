//! Labels, distances and inertia for given centres.

use crate::Float;
use crate::buffer::zeros;
use crate::centers::Centers;
use crate::data::Rows;
use crate::error::Result;
use crate::filter::{CodeReview, Scene, Search, Searcher, Sketch};
use crate::history::Work;
use crate::kernel::scan::RowList;
use crate::price::{Labels, price_block, price_rows};
use crate::referee::Referee;
use crate::source::{Facts, Queries};
use crate::team::{Team, blocks};

/// Rows, and the centres of a model.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub rows: &'a Rows<'a>,
    pub facts: &'a Facts,
    pub centers: &'a Centers,
    pub team: &'a Team<'a>,
}

impl<'a> Query<'a> {
    /// Refuses centres of another width, or so far away that a cost could overflow.
    pub fn new(
        rows: &'a Rows<'a>,
        facts: &'a Facts,
        centers: &'a Centers,
        team: &'a Team<'a>,
    ) -> Result<Self> {
        facts.survey.check_reach(Some(centers), 1)?;
        Ok(Self { rows, facts, centers, team })
    }

    pub fn label(&self, codes: &mut CodeReview, labels: &mut [u32]) -> Result<()> {
        let (Self { rows, centers, team, .. }, frame) = (*self, &self.facts.frame);
        codes.try_out(rows, frame, centers, team)?;
        let sketch = Sketch::new(codes.search_form(rows, centers.len(), team), rows, frame, 0, team)?;
        let work = label_rows(Scene { rows, frame, sketch: &sketch, team }, centers, labels)?;
        codes.review(work, rows, centers.len());
        Ok(())
    }

    pub fn labels(&self, codes: &mut CodeReview) -> Result<Vec<u32>> {
        let mut labels = zeros(self.rows.len())?;
        self.label(codes, &mut labels)?;
        Ok(labels)
    }

    /// Writes each row's distance, as users see it, to the centre of its label.
    pub fn measure<T: Float>(&self, labels: &[u32], distances: &mut [T]) -> Result<()> {
        let (labels, shares) = (Labels { labels, place: None }, distances.chunks_mut(price_block(self.rows)));
        price_rows((self.rows, self.centers, self.team), labels, shares, |(), distances, priced| {
            distances
                .iter_mut()
                .zip(priced.costs)
                .for_each(|(distance, &cost)| *distance = T::narrow(self.rows.metric.reported(cost)));
            Ok(())
        })?;
        Ok(())
    }

    pub fn inertia(&self, labels: &[u32]) -> Result<f64> {
        let queries = Queries { rows: self.rows, team: self.team, first_row: 0 };
        Ok(queries.score(self.centers, Labels { labels, place: None }, false)?.sum.to_f64())
    }
}

/// Writes each row's nearest centre.
pub(crate) fn label_rows(scene: Scene, centers: &Centers, labels: &mut [u32]) -> Result<Work> {
    let (Scene { rows, team, .. }, grouping) = (scene, Search::grouping(&scene, centers));
    let (search, size) = (Search::new(scene, centers, &grouping)?, scene.block_size(centers.len()));
    let new_state = || (Searcher::default(), Referee::new(rows, centers, team), RowList::default());
    let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size));
    let work = rows.size().saturating_mul(centers.len().div_ceil(8));
    let threads = team.run(work, tasks, new_state, |(searcher, referee, list), (block, labels)| {
        list.set(0..block.len());
        if rows.lengths.is_some() {
            labels.fill(0);
            list.retain(|row| !rows.lacks_direction(block.start + row));
        }
        search.nearest((searcher, referee), block, list, move |row, found| labels[row] = found.label)
    })?;
    let work = |(searcher, referee, _): &(Searcher, Referee, _)| Work {
        scored: searcher.sweep.distances,
        refereed: referee.evaluations,
        ..Work::default()
    };
    Ok(threads.iter().map(work).sum())
}
