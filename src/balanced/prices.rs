//! The dual prices while the solver works on them: exact, and as floats for comparisons with the filters'
//! bounds.

use super::integers::{IntCost, Widest};
use crate::base::{Result, collect, filled, zeros};
use crate::exact::CLEAR_GAP;

/// A price, or node potential, for each cluster and, last, for the sink.
///
/// Only differences matter. Giving the sink a price too lets the solver lower all dual prices by raising that
/// one.
pub(super) struct Prices<I> {
    pub exact: Vec<I>,
    /// A lower bound on each price, with room for the rounding of one addition.
    pub lower: Vec<f64>,
}

impl<I: IntCost> Prices<I> {
    pub fn zero(n_clusters: usize) -> Result<Self> {
        Ok(Self { exact: filled(n_clusters + 1, I::ZERO)?, lower: zeros(n_clusters + 1)? })
    }

    /// A warm start from earlier dual prices, which are clamped to twice the greatest cost and rounded to
    /// `I`.
    pub fn from_duals(duals: &[Widest]) -> Result<Self> {
        let limit = Widest::MAX_COST + Widest::MAX_COST;
        let mut prices = Self::zero(duals.len())?;
        for (price, &given) in prices.exact.iter_mut().zip(duals) {
            *price = I::from_widest(given.clamp(-limit, limit));
        }
        prices.recenter()?;
        Ok(prices)
    }

    /// Shifts all prices so that their median is zero. Most floats then stay precise even if a few prices are
    /// huge.
    pub fn recenter(&mut self) -> Result<()> {
        let median = median(&self.exact)?;
        (0..self.exact.len()).for_each(|node| self.raise(node, -median));
        Ok(())
    }

    /// Each cluster's price minus the lowest, to within a relative error of `CLEAR_GAP`.
    pub fn above_lowest(&self) -> impl ExactSizeIterator<Item = f64> {
        let clusters = &self.exact[..self.n_clusters()];
        let lowest = clusters.iter().copied().min().unwrap_or(I::ZERO);
        clusters.iter().map(move |&price| (price - lowest).rounded_up())
    }

    pub fn n_clusters(&self) -> usize {
        self.exact.len() - 1
    }

    /// The sink's number as a node.
    pub fn sink(&self) -> usize {
        self.n_clusters()
    }

    /// The cluster's price in the optimality condition, whose sign says which size limit binds.
    pub fn dual(&self, cluster: usize) -> I {
        self.exact[cluster] - self.exact[self.sink()]
    }

    #[inline]
    pub fn raise(&mut self, node: usize, rise: I) {
        let price = self.exact[node] + rise;
        self.exact[node] = price;
        self.lower[node] = if price < I::ZERO {
            -(-price).rounded_up()
        } else {
            price.rounded_up() * (1.0 - 2.0 * CLEAR_GAP)
        };
    }

    /// An upper bound on a cluster's price.
    pub fn upper(&self, cluster: u32) -> f64 {
        let lower = self.lower[cluster as usize];
        lower + lower.abs() * (4.0 * CLEAR_GAP)
    }
}

/// The median, or the higher of the two middle prices.
pub(super) fn median<I: IntCost>(prices: &[I]) -> Result<I> {
    Ok(**collect(prices.iter())?.select_nth_unstable(prices.len() / 2).1)
}
