//! Whether a projection pays, and how wide it should be. That depends on the data and on the processor, so it
//! is timed on a sample of the rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::axes::{Axes, SAMPLE};
use super::{ProjectedCenters, Projection};
use crate::base::{Result, get_or_make};
use crate::exact::Referee;
use crate::search::codec::PROJECTED_CODEC;
use crate::search::index::Search;
use crate::search::sink::nearest::SearchScratch;
use crate::search::trial::{TRIAL_ROWS, with_trial_rows};

/// The widths that are tried, widest first.
const WIDTHS: [usize; 5] = [384, 256, 192, 128, 64];
/// Projecting a row takes as long as scoring a few hundred centres, which a search of fewer than these cannot
/// win back.
const MIN_CENTERS: usize = 1024;
/// With more features, the rounding of a projection loosens its bounds too much.
const MAX_FEATURES: usize = 8192;
/// Axes that are farther than this from orthonormal are not used.
const MAX_DEFECT: f64 = 1e-3;
/// A projection is used if it takes at most this share of the time.
const MAX_TIME_SHARE: f64 = 0.8;
/// A trial is made only if it takes at most about this share of the time of the searches that it may shorten.
const MAX_TRIAL_SHARE: f64 = 1.0 / 12.0;
/// A multiply-add in float32 takes about as long as this many in 8 bits.
const FLOAT_COST: usize = 4;

/// A projection that pays.
pub(crate) struct Chosen {
    pub centers: ProjectedCenters,
    /// The time of a search with it, over that of one without.
    pub time_share: f64,
}

impl Projection {
    /// The widest projection that is tried for this shape, if any is.
    pub fn max_width(n_features: usize, n_centers: usize) -> Option<usize> {
        let is_tried = |&width: &usize| {
            2 * width <= n_features && n_features <= MAX_FEATURES && n_centers >= MIN_CENTERS
        };
        WIDTHS.into_iter().find(is_tried)
    }
}

impl<'a> Search<'a> {
    /// The width at which a trial would begin, if one is worth making before `n_rows` rows are searched.
    fn first_width(&self, n_rows: usize) -> Option<usize> {
        let (context, count) = (self.context, self.centers.len());
        let n_features = context.rows.n_features();
        if !context.encoded_rows.encoding.has_low_plane() || n_features > MAX_FEATURES {
            return None;
        }
        if let Some(pinned) = context.exec.codec {
            return (pinned == PROJECTED_CODEC).then_some(64);
        }
        let widest = Projection::max_width(n_features, count).filter(|_| context.rows.len() >= TRIAL_ROWS)?;
        // The work is counted in searches of one row. All threads share the float32 products: the sample meets the
        // axes six times, and all centres meet them for each width, which comes to about three times the first.
        // One thread makes the four timed searches, and the Gram-Schmidt process, whose `4 width^2` operations
        // on vectors are four times slower than those products.
        let trial_work = |width: usize| {
            let shared = FLOAT_COST * (6 * width * SAMPLE.min(count) / count + 3 * width);
            let serial = 16 * FLOAT_COST * width * width / count + 4 * TRIAL_ROWS;
            shared + serial * context.exec.threads().count
        };
        WIDTHS
            .into_iter()
            .find(|&width| width <= widest && trial_work(width) as f64 <= MAX_TRIAL_SHARE * n_rows as f64)
    }

    /// The projection that makes this search fastest, if `n_rows` rows are to be searched. If the rows'
    /// projections will be `kept`, the time to make them does not count.
    pub fn choose_projection(&self, n_rows: usize, kept: bool) -> Result<Option<Chosen>> {
        let (Some(first_width), Some(panels)) = (self.first_width(n_rows), self.panels()) else {
            return Ok(None);
        };
        let exec = self.context.exec;
        let axes = Axes::of(panels, first_width - 1, exec)?;
        let defect = axes.defect(exec)?;
        if !(0.0..MAX_DEFECT).contains(&defect) {
            return Ok(None);
        }
        let projection = |width| Projection::new(&axes, defect, width).map(Arc::new);
        let centers = ProjectedCenters::new(projection(first_width)?, self)?;
        if exec.codec.is_some() {
            return Ok(Some(Chosen { centers, time_share: 0.0 }));
        }
        with_trial_rows(
            self.context.encoded_rows.encoding,
            self.context.rows,
            self.index,
            exec,
            |context, list| {
                let mut referee = Referee::new(context.rows, self.centers, exec);
                let mut seconds = |projected: Option<&ProjectedCenters>| {
                    let (search, mut scratch) =
                        (Search { context, projected, ..*self }, SearchScratch::default());
                    scratch.neighbors.projected_rows.is_kept = kept;
                    (0..2).try_fold(f64::INFINITY, |least, _| {
                        let began = Instant::now();
                        search.label(&mut scratch, &mut referee, 0..TRIAL_ROWS, list, &mut |_, _| ())?;
                        Result::Ok(least.min(began.elapsed().as_secs_f64()))
                    })
                };
                let plain = seconds(None)?;
                let mut best = Chosen { time_share: seconds(Some(&centers))? / plain, centers };
                for width in WIDTHS.into_iter().filter(|&width| width < first_width) {
                    let centers =
                        ProjectedCenters::with_pairs(projection(width)?, self, best.centers.pairs.clone())?;
                    let time_share = seconds(Some(&centers))? / plain;
                    // A narrower projection rules out fewer centres. So once the time has risen by more than
                    // its noise, it falls no more.
                    if time_share > 1.25 * best.time_share {
                        break;
                    } else if time_share < best.time_share {
                        best = Chosen { centers, time_share };
                    }
                }
                Ok(Some(best).filter(|best| best.time_share <= MAX_TIME_SHARE))
            },
        )
    }

    /// The same search, with a projection if one pays. The index keeps the choice for later searches. It is
    /// made once they have had enough rows between them.
    pub(in crate::search) fn with_kept_projection(self) -> Result<Self> {
        let Some(panels) = self.panels() else { return Ok(self) };
        let n_rows = self.context.rows.len();
        let n_rows = panels.rows_searched.fetch_add(n_rows, Relaxed).saturating_add(n_rows);
        if panels.projected.get().is_none() && self.first_width(n_rows).is_none() {
            return Ok(self);
        }
        let choose = || Ok(self.choose_projection(n_rows, false)?.map(|chosen| Box::new(chosen.centers)));
        Ok(Self { projected: get_or_make(&panels.projected, choose)?.as_deref(), ..self })
    }
}
