//! When 8-bit codes step aside: where they decide too little, the referee costs more than they save.
//!
//! One dominant column does that, and so do heavy tails.

use super::{Form, Frame, Grouping, Scene, Search, Searcher, Sketch};
use crate::centers::Centers;
use crate::data::Rows;
use crate::engine::Check;
use crate::error::Result;
use crate::history::Work;
use crate::kernel::bytes::MOST_FEATURES;
use crate::kernel::exact::FEW_FEATURES;
use crate::kernel::lanes;
use crate::referee::Referee;
use crate::team::Team;

/// With fewer rows, packing the centres costs more than the referee.
const LEAST_FILTERED_ROWS: usize = 16;
/// Up to so many features times centres, the work that panels spend on each row outweighs what codes save.
const MOST_LANE_WORK: usize = 3072;
const TRIAL_ROWS: usize = 64;

/// How the codes have done on one set of rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct CodeReview {
    failed: bool,
    tried: bool,
    /// The cycles that codes have lost against floats, since they last did better.
    regret: f64,
}

impl CodeReview {
    /// The form for a centre per lane.
    pub fn panel_form(&self, rows: &Rows) -> Form {
        let codable =
            rows.metric.is_squared() && (FEW_FEATURES + 1..=MOST_FEATURES).contains(&rows.n_features());
        match (rows.is_sparse(), codable && !self.failed) {
            (true, _) => Form::Entries,
            (false, true) => Form::Bytes,
            (false, false) => Form::Floats,
        }
    }

    /// The form for a search of all centres.
    pub fn search_form(&self, rows: &Rows, n_clusters: usize, team: &Team) -> Form {
        let n_features = rows.n_features();
        let narrow = n_features <= lanes::MOST_FEATURES && n_features * n_clusters <= MOST_LANE_WORK;
        if team.check == Check::Referee || rows.len() < LEAST_FILTERED_ROWS {
            Form::Referee
        } else if n_features <= FEW_FEATURES || (narrow && !rows.is_sparse()) {
            Form::Lanes
        } else {
            self.panel_form(rows)
        }
    }

    /// Tries the codes on a sample, once, since a whole pass of bad codes costs as much as ten good ones.
    /// A start is harder than later centres, so a narrow loss is left for [`review`](Self::review) to confirm.
    pub fn try_out(&mut self, rows: &Rows, frame: &Frame, centers: &Centers, team: &Team) -> Result<()> {
        if self.tried
            || rows.len() < 8 * TRIAL_ROWS
            || self.search_form(rows, centers.len(), team) != Form::Bytes
        {
            return Ok(());
        }
        let sample: Vec<u32> = (0..TRIAL_ROWS)
            .map(|index| rows.source((2 * index + 1) * rows.len() / (2 * TRIAL_ROWS)) as u32)
            .collect();
        let sampled = rows.select(&sample);
        let sketch = Sketch::new(Form::Bytes, &sampled, frame, 0, team)?;
        let scene = Scene { rows: &sampled, frame, sketch: &sketch, team };
        let (grouping, list): (Grouping, Vec<u32>) =
            (Search::grouping(&scene, centers), (0..TRIAL_ROWS as u32).collect());
        let (mut searcher, mut referee) = (Searcher::default(), Referee::new(&sampled, centers, team));
        Search::new(scene, centers, &grouping)?.nearest(
            (&mut searcher, &mut referee),
            0..TRIAL_ROWS,
            &list,
            |_, _| (),
        )?;
        let work = Work {
            scored: searcher.sweep.distances.max(16 * TRIAL_ROWS as u64),
            refereed: referee.evaluations / 2,
            rows_visited: TRIAL_ROWS as u64,
            ..Work::default()
        };
        (self.tried, self.failed) = (true, loss(work, rows.n_features()) > 0.0);
        Ok(())
    }

    /// Takes in a pass over the codes. They fail once they have lost as much as it costs to change the form,
    /// and to meet `n_clusters` centres in floats.
    pub fn review(&mut self, work: Work, rows: &Rows, n_clusters: usize) {
        self.regret = (self.regret + loss(work, rows.n_features())).max(0.0);
        self.failed |= self.regret > rows.size() as f64 * (4.0 + n_clusters as f64 / 8.0);
    }
}

/// Roughly the cycles that the referee took, less those that the codes saved in arithmetic and in reading rows.
fn loss(work: Work, n_features: usize) -> f64 {
    let n_features = n_features as f64;
    let saved = work.scored as f64 / 13.0 + work.rows_visited as f64 / 4.0;
    work.refereed as f64 * (0.7 * n_features + 120.0) - saved * n_features
}
