//! Bounds that let [labelling](super::label) skip centres and rows, although both the prices and the centres
//! change.
//!
//! A *strip* is a run of consecutive rows, as in [`tiles`](crate::assign). When it is labelled, each row `i`
//! gets a cheapest centre `a(i)`. The strip keeps one *margin* for each centre:
//!
//! ```text
//! margins[j] <= value(i, j) - value(i, a(i))     for each row i of the strip with a(i) != j
//! ```
//!
//! where a value is a cost plus a price. A centre whose margin is positive, and that is no row's `a(i)`, need
//! not be scored. New prices change a margin by `rise[j] - rise[a(i)]`, so it survives when a whole region's
//! prices rise together. A move of the centres lowers it by a bound from the triangle inequality.

use bytemuck::cast_slice_mut;
use fearless_simd::{f32x16, prelude::*};

use crate::balanced::integers::{Integer, median};
use crate::balanced::screen::Screen;
use crate::base::{Buffer, Result, collect, filled, power_of_two, zeros};
use crate::kernel::tile::{Line, TILE};
use crate::kernel::vectorized;
use crate::search::{ROUNDING, lower_prices};

/// Covers the rounding of the referee's costs before and after a move, as a share of each.
const COST_ROUNDING: f32 = power_of_two(-28) as f32;
/// The margin of a centre that no row limits. A sum of a few is still finite.
pub(super) const NO_MARGIN: f32 = 1e36;

pub(super) struct Strips<I> {
    /// The rows of a strip, which are whole pairs of tiles.
    pub size: usize,
    pub strips: Vec<Strip>,
    /// For each strip, as many lines as hold a margin for each centre, in the units of scores.
    pub margins: Buffer<Line>,
    /// The prices of the last labelling, for which the margins hold.
    pub prices: Vec<I>,
    /// Upper bounds on the centres' moves since then, if they have moved.
    pub moves: Option<Vec<f32>>,
}

#[derive(Clone, Default)]
pub(super) struct Strip {
    /// The distinct centres `a(i)`. It is empty if nothing is known of the strip.
    pub cheapest: Vec<u32>,
    /// Upper bounds on the rows' relative weights, and on their weighted costs for `a(i)` in the units of
    /// scores.
    pub max_weight: f32,
    pub max_cost: f32,
}

/// What has changed since the last labelling, in the units of scores.
pub(super) struct Changes {
    pub prices: Vec<Line>,
    rises: Vec<Line>,
    /// If the centres have moved: how far, and the old prices.
    moves: Option<[Vec<Line>; 2]>,
}

impl<I: Integer> Strips<I> {
    pub fn new(n_rows: usize, n_clusters: usize) -> Result<Self> {
        // Margins take at most 16 bytes for a row, unless that would leave the threads too few strips.
        let size = (n_clusters / 4).max(256).min(n_rows.div_ceil(32)).next_multiple_of(2 * TILE);
        Ok(Self {
            size,
            strips: filled(n_rows.div_ceil(size), Strip::default())?,
            margins: Buffer::zeroed(n_rows.div_ceil(size) * n_clusters.div_ceil(16))?,
            prices: filled(n_clusters, I::ZERO)?,
            moves: None,
        })
    }

    pub fn forget(&mut self) {
        self.strips.iter_mut().for_each(|strip| strip.cheapest.clear());
    }

    /// For each centre, the least of its margins in these `strips`.
    pub fn least_margins(&self, strips: &[u32], screen: &Screen) -> Result<Vec<Line>> {
        let mut least = filled(self.prices.len().div_ceil(16), Line([NO_MARGIN; TILE]))?;
        vectorized!(screen.matrix().exec.cpu, |simd| {
            for &strip in strips {
                let margins = &self.margins[strip as usize * least.len()..];
                least
                    .iter_mut()
                    .zip(margins)
                    .for_each(|(least, margins)| least.store(least.load(simd).min(margins.load(simd))));
            }
        });
        Ok(least)
    }

    /// Takes on new `prices`. Each strip must then [`follow`](Strip::follow) the result.
    pub fn advance(&mut self, prices: &[I], screen: &Screen) -> Result<Changes> {
        let to_lines = |values: &[f32]| {
            let mut lines = zeros::<Line>(values.len().div_ceil(16))?;
            cast_slice_mut(&mut lines)[..values.len()].copy_from_slice(values);
            Ok(lines)
        };
        let in_scores = |values: &[I]| {
            let middle = median(values)?;
            to_lines(&lower_prices(
                values.iter().map(|&value| (value - middle).to_cost() * screen.scores_per_cost),
            )?)
        };
        let old = std::mem::replace(&mut self.prices, collect(prices.iter().copied())?);
        let moves = self.moves.take().map(|moves| Ok([to_lines(&moves)?, in_scores(&old)?]));
        let rises = collect(prices.iter().zip(&old).map(|(&new, &old)| new - old))?;
        Ok(Changes { prices: in_scores(prices)?, rises: in_scores(&rises)?, moves: moves.transpose()? })
    }
}

impl Strip {
    /// Keeps the strip's `margins` true.
    #[inline(always)]
    pub fn follow<S: Simd>(&mut self, simd: S, screen: &Screen, margins: &mut [Line], changes: &Changes) {
        if let Some([moves, prices]) = &changes.moves {
            self.move_centers(simd, screen, margins, [moves, prices]);
        }
        self.change_prices(simd, margins, &changes.rises);
    }

    /// `rises` are from [`lower_prices`].
    #[inline(always)]
    fn change_prices<S: Simd>(&self, simd: S, margins: &mut [Line], rises: &[Line]) {
        let own_rise = self.upper_of_cheapest(rises);
        for (margins, rises) in margins.iter_mut().zip(rises) {
            let before = margins.load(simd);
            margins.store(before - before.abs() * ROUNDING + (rises.load(simd) - own_rise));
        }
    }

    /// Each centre moves by at most its entry of `moves`. `prices` are those for which the margins hold.
    ///
    /// Under a squared metric, let `x² = weight * d²`, so that a move changes `x` by at most
    /// `shift = sqrt(weight) * move`. A row whose reduced cost for `j` is `r` has `x² <= r + rest`, where
    /// `rest = max_cost + price[a] - price[j]`. That leaves it at least `r - 2 shift sqrt(r + rest)`, which
    /// rises with `r` wherever `x > shift`. So the row at the margin is the worst case.
    #[inline(always)]
    fn move_centers<S: Simd>(
        &mut self,
        simd: S,
        screen: &Screen,
        margins: &mut [Line],
        [moves, prices]: [&[Line]; 2],
    ) {
        let squared = screen.search.context.scaling.metric.is_squared();
        let factor = (1.0 + ROUNDING) * if squared { self.max_weight.sqrt() } else { self.max_weight };
        let own_shift = self.upper_of_cheapest(moves) * factor;
        let own_rise =
            (1.0 + ROUNDING) * own_shift * if squared { 2.0 * self.max_cost.sqrt() + own_shift } else { 1.0 };
        let own_value = self.max_cost * (1.0 + ROUNDING) + self.upper_of_cheapest(prices);
        self.max_cost = (self.max_cost + own_rise) * (1.0 + ROUNDING);
        let own_loss = own_rise + self.max_cost * COST_ROUNDING + screen.slack;
        for ((margins, moves), prices) in margins.iter_mut().zip(moves).zip(prices) {
            let (before, shift) = (margins.load(simd), moves.load(simd) * factor);
            let cost: f32x16<S> = (before * (1.0 + ROUNDING) + own_value - prices.load(simd)).abs();
            let fall = if squared { shift * shift.max(cost.sqrt()) * 2.0 } else { shift };
            margins.store(
                before * (1.0 - ROUNDING) - (fall + cost * COST_ROUNDING + own_loss) * (1.0 + ROUNDING),
            );
        }
    }

    /// At least the greatest of the `values` of the centres `a(i)`, even if those were rounded down.
    #[inline(always)]
    fn upper_of_cheapest(&self, values: &[Line]) -> f32 {
        let values: &[f32] = bytemuck::cast_slice(values);
        let own = self.cheapest.iter().map(|&center| values[center as usize]);
        let most =
            own.map(|value| if value.is_nan() { f32::INFINITY } else { value }).fold(f32::MIN, f32::max);
        most + most.abs() * (3.0 * ROUNDING)
    }
}
