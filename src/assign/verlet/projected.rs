//! Decides in which passes of `verlet` the rows meet the centres' projections first.
//!
//! A projection makes each centre cheaper to score. But its bounds are looser and leave a thin skin, so that
//! nearly every centre that moves is renewed. In the first passes that is so anyway. Later a projection pays
//! only if it is very quick, or if few centres move.

use std::sync::Arc;

use crate::assign::drift::Drift;
use crate::base::{Result, collect};
use crate::search::{ProjectedCenters, ProjectedRows, Projection, Search};

/// The passes in which all centres move far. Each makes a trial, since the first centres are often rows, and
/// then allow a narrower projection once they are means.
const EARLY_PASSES: usize = 2;
/// About the share of all pairs that a later pass scores without a projection.
const USUAL_SHARE: f64 = 1.0 / 3.0;

pub(super) struct ProjectionSchedule {
    n_passes: usize,
    /// The projection in use, and the time of a search with it over that of one without.
    current: Option<(Arc<Projection>, f64)>,
    /// Whether the budget has room to keep the rows' projections. If not, each pass makes them again.
    has_room: bool,
    /// The kept projections of each block of rows.
    pub rows: Vec<ProjectedRows>,
}

impl ProjectionSchedule {
    pub fn new(has_room: bool) -> Self {
        Self { n_passes: 0, current: None, has_room, rows: Vec::new() }
    }

    pub fn is_projecting(&self) -> bool {
        self.current.is_some()
    }

    /// The centres' projections for the next pass, if it uses any. The rows come in `n_blocks` blocks.
    pub fn next_pass(
        &mut self,
        search: &Search,
        drift: Option<&Drift>,
        n_blocks: usize,
    ) -> Result<Option<ProjectedCenters>> {
        self.n_passes += 1;
        let count = search.centers.len();
        let n_moved = drift.map_or(count, |drift| drift.moves.iter().filter(|&&moved| moved > 0.0).count());
        if let Some((projection, time_share)) = &self.current
            && time_share * (n_moved as f64) < USUAL_SHARE * count as f64
        {
            return ProjectedCenters::new(projection.clone(), search).map(Some);
        }
        (self.current, self.rows) = (None, Vec::new());
        if self.n_passes > EARLY_PASSES {
            return Ok(None);
        }
        let n_rows = EARLY_PASSES * search.context.rows.len();
        let Some(chosen) = search.choose_projection(n_rows, self.has_room)? else { return Ok(None) };
        self.rows = collect((0..if self.has_room { n_blocks } else { 0 }).map(|_| ProjectedRows::kept()))?;
        self.current = Some((chosen.centers.projection.clone(), chosen.time_share));
        Ok(Some(chosen.centers))
    }
}
