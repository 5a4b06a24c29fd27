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
/// A start is harder than later centres, so codes fail their trial only if they cost this many times what they save.
const TRIAL_PATIENCE: f64 = 2.0;
/// For each element of the rows.
const CYCLES_TO_CHANGE_FORM: f64 = 4.0;
/// Up to this many features, a thread's coded rows take a few megabytes, and need no share of the budget.
const MOST_UNBUDGETED_FEATURES: usize = 1 << 16;
/// The default budget is never less.
pub(crate) const LEAST_BUDGET: usize = 256 << 20;

/// How the codes have done on one set of rows.
#[derive(Clone, Copy)]
pub(crate) struct CodeReview {
    /// The bytes that codes, bounds and the [working space](Self::working_space) may take.
    pub budget: usize,
    failed: bool,
    tried: bool,
    /// The cycles that codes have lost against floats, since they last did better.
    regret: f64,
}

impl Default for CodeReview {
    fn default() -> Self {
        Self { budget: LEAST_BUDGET, failed: false, tried: false, regret: 0.0 }
    }
}

impl CodeReview {
    /// The bytes of the budget that any filter needs for rows of this width. `None` if no filter can be had.
    ///
    /// That is one panel of centres, and for dense rows a tile of rows on each thread.
    pub fn working_space(&self, rows: &Rows, team: &Team) -> Option<usize> {
        if rows.n_features() <= MOST_UNBUDGETED_FEATURES {
            return Some(0);
        }
        let points = 16 + if rows.is_sparse() { 0 } else { lanes::TILE * team.threads().count };
        let bytes = points * 4 * rows.n_features();
        (Frame::bounds_errors(rows.n_features()) && bytes <= self.budget).then_some(bytes)
    }

    /// The form for a centre per lane.
    pub fn panel_form(&self, rows: &Rows, team: &Team) -> Form {
        if self.working_space(rows, team).is_none() {
            return Form::Referee;
        }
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
            self.panel_form(rows, team)
        }
    }

    /// Tries the codes on a sample, once, since a whole pass of bad codes costs as much as ten good ones.
    /// A narrow loss is left for [`review`](Self::review) to confirm.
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
            (Search::grouping(&scene, centers)?, (0..TRIAL_ROWS as u32).collect());
        let (mut searcher, mut referee) = (Searcher::default(), Referee::new(&sampled, centers, team));
        Search::new(scene, centers, &grouping)?.nearest(
            (&mut searcher, &mut referee),
            0..TRIAL_ROWS,
            &list,
            |_, _| (),
        )?;
        let work = Work {
            scored: searcher.sweep.distances.max(16 * TRIAL_ROWS as u64),
            refereed: referee.evaluations,
            rows_visited: TRIAL_ROWS as u64,
            ..Work::default()
        };
        (self.tried, self.failed) =
            (true, cycles_lost(work, rows) > TRIAL_PATIENCE * cycles_saved(work, rows));
        Ok(())
    }

    /// Takes in a pass over the codes. They fail once their regret exceeds `patience` cycles for each element.
    pub fn review(&mut self, work: Work, rows: &Rows, patience: f64) {
        self.regret = (self.regret + cycles_lost(work, rows) - cycles_saved(work, rows)).max(0.0);
        self.failed |= self.regret > rows.size() as f64 * patience;
    }

    /// What it costs to change the form, and then to meet all centres in floats.
    pub fn patience_in_passes(n_clusters: usize) -> f64 {
        CYCLES_TO_CHANGE_FORM + n_clusters as f64 / 8.0
    }

    /// Early candidates take many rows, and the steps to come make up for that.
    pub fn patience_in_seeding(steps_left: usize) -> f64 {
        CYCLES_TO_CHANGE_FORM + steps_left as f64 / 4.0
    }
}

/// Roughly the cycles that the referee took.
fn cycles_lost(work: Work, rows: &Rows) -> f64 {
    work.refereed as f64 * (0.7 * rows.n_features() as f64 + 120.0)
}

/// Roughly the cycles that codes saved against floats, in arithmetic and in reading rows.
fn cycles_saved(work: Work, rows: &Rows) -> f64 {
    (work.scored as f64 / 13.0 + work.rows_visited as f64 / 4.0) * rows.n_features() as f64
}
