//! Labels, distances and inertia for given centres.

use crate::buffer::zeros;
use crate::centers::Centers;
use crate::data::{Rows, WeightScale};
use crate::error::{Result, require_unchanged};
use crate::filter::{CodeReview, Scene, Search, Searcher, Sketch};
use crate::history::Work;
use crate::kernel::scan::RowList;
use crate::price::Labels;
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
    /// A bound on the cost between any row and any centre.
    pub largest_cost: f64,
}

impl<'a> Query<'a> {
    /// Refuses centres of another width, or so far away that a cost could overflow.
    pub fn new(
        rows: &'a Rows<'a>,
        facts: &'a Facts,
        centers: &'a Centers,
        team: &'a Team<'a>,
    ) -> Result<Self> {
        let largest_cost = facts.survey.largest_cost_with(centers, rows.metric, team)?;
        Ok(Self { rows, facts, centers, team, largest_cost })
    }

    pub fn label(&self, codes: &mut CodeReview, labels: &mut [u32]) -> Result<()> {
        let (Self { rows, centers, team, .. }, frame) = (*self, &self.facts.frame);
        codes.try_out(rows, frame, centers, team)?;
        let sketch = Sketch::new(codes.search_form(rows, centers.len(), team), rows, frame, 0, team)?;
        let work = label_rows(Scene { rows, frame, sketch: &sketch, team }, centers, labels)?;
        codes.review(work, rows, CodeReview::patience_in_passes(centers.len()));
        Ok(())
    }

    pub fn labels(&self, codes: &mut CodeReview) -> Result<Vec<u32>> {
        let mut labels = zeros(self.rows.len())?;
        self.label(codes, &mut labels)?;
        Ok(labels)
    }

    pub fn inertia(&self, labels: &[u32]) -> Result<f64> {
        let survey = &self.facts.survey;
        survey.check_sum(self.largest_cost, 1)?;
        let weight_scale =
            self.rows.weights.map_or(WeightScale::ONE, |_| survey.weight_scale_for(self.largest_cost));
        let queries = Queries { rows: &Rows { weight_scale, ..*self.rows }, team: self.team, first_row: 0 };
        let sum = queries.score(self.centers, Labels { labels, place: None }, false)?.sum;
        require_unchanged(sum.to_f64())?;
        Ok(sum.to_f64_scaled(-weight_scale.exponent))
    }
}

/// Writes each row's nearest centre.
pub(crate) fn label_rows(scene: Scene, centers: &Centers, labels: &mut [u32]) -> Result<Work> {
    let (Scene { rows, team, .. }, grouping) = (scene, Search::grouping(&scene, centers)?);
    let (search, size) = (Search::new(scene, centers, &grouping)?, scene.block_size(centers.len()));
    let new_state = || (Searcher::default(), Referee::new(rows, centers, team), RowList::default());
    let tasks = blocks(0..rows.len(), size).zip(labels.chunks_mut(size));
    let work = rows.size().saturating_mul(centers.len().div_ceil(8));
    let threads = team.run(work, tasks, new_state, |(searcher, referee, list), (block, labels)| {
        list.set(0..block.len())?;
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
