//! A range search by panels, in bounded memory. Each row lists the centres that may be within its *radius*.
//! When a list is full, the radius shrinks until a part of the list falls outside.
//!
//! The bounds here are on distances from the true row. A listed centre is a *candidate* while its lower bound
//! is at most the row's `upper`. The nearest centre is always one, so a row with a single candidate is decided.
//!
//! | File | Job |
//! |---|---|
//! | [`lists`] | What a row keeps |
//! | [`scan`] | Has rows meet panels of centres, or their projections |
//! | [`settle`] | Decides among a row's candidates |
//! | [`label`] | Labels rows with those two steps |

mod label;
pub(crate) mod lists;
mod scan;
mod settle;

use std::ops::Range;

use crate::base::Result;
use crate::exact::Referee;
use crate::exec::Poller;
use crate::search::index::Search;
use crate::search::panels::block::PanelBlock;
use crate::search::panels::pairs::PairCenters;
use crate::search::panels::rescore::Rescorer;
use crate::search::panels::scan::PanelScan;
use crate::search::projection::{ProjectedRows, ProjectionScratch};
use crate::search::scaling::Scaling;
use crate::search::sink::nearest::SearchScratch;

/// What a scan lists.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listed {
    /// All centres within the radius. Afterwards each centre that the row has met is either listed, or at
    /// least the radius away.
    Neighbors,
    /// Only the candidates among them.
    Candidates,
}

/// One thread's buffers.
#[derive(Default)]
pub(in crate::search) struct NeighborScratch {
    projection: ProjectionScratch,
    pub projected_rows: ProjectedRows,
    pairs: Pairs,
}

/// The pairs of a row and a centre that their projections have not ruled out.
#[derive(Default)]
struct Pairs {
    rows: Vec<u32>,
    slots: Vec<u32>,
    scores: Vec<f32>,
}

/// The search of one block of rows, which count from its start.
pub(crate) struct NeighborSearch<'a, 'r> {
    pub block: PanelBlock<'a>,
    /// The block's projections, and the centres in full.
    projected: Option<(PanelBlock<'a>, &'a PairCenters)>,
    scaling: &'a Scaling,
    scan: &'a mut PanelScan,
    rescorer: &'a mut Rescorer,
    referee: &'a mut Referee<'r>,
    pairs: &'a mut Pairs,
    poller: Poller<'a>,
}

impl<'s> Search<'s> {
    /// Begins a search of some `rows` of a block, which are in ascending order. The codec must be one for
    /// panels. If the search has a projection, `kept` may keep the rows' projections from one search to the
    /// next.
    pub fn neighbors<'a, 'r>(
        &self,
        scratch: &'a mut SearchScratch,
        referee: &'a mut Referee<'r>,
        block: Range<usize>,
        rows: &[u32],
        kept: Option<&'a mut ProjectedRows>,
    ) -> Result<NeighborSearch<'a, 'r>>
    where
        's: 'a,
    {
        let (panels, scaling) = (self.panels().expect("this search needs panels"), self.context.scaling);
        let NeighborScratch { projection, projected_rows, pairs } = &mut scratch.neighbors;
        let (rescorer, mut poller) = (&mut scratch.shortlist.rescorer, self.context.exec.poller());
        let block = PanelBlock::new(&self.context, panels, block, rows, &mut scratch.encode)?;
        let mut projected = None;
        if let Some(centers) = self.projected {
            let stored = kept.unwrap_or(projected_rows);
            let block =
                centers.block((&block, scaling), rows, stored, (rescorer, projection), &mut poller)?;
            projected = Some((block, &*centers.pairs));
        }
        Ok(NeighborSearch {
            block,
            projected,
            scaling,
            scan: &mut scratch.panels,
            rescorer,
            referee,
            pairs,
            poller,
        })
    }
}
