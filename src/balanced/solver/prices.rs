//! The dual prices while the solver works on them: exact, and as floats for comparisons with the filters'
//! bounds.

use crate::balanced::costs::RowCosts;
use crate::balanced::integers::{Integer, median};
use crate::base::{Result, filled, reserve, zeros};

/// A price, or node potential, for each cluster and, last, for the sink.
///
/// Only differences matter. Giving the sink a price too lets the solver lower all dual prices by raising that
/// one.
pub(super) struct Prices<I> {
    pub exact: Vec<I>,
    /// A lower bound on each price less `base`, with room for the rounding of one addition.
    pub lower: Vec<f64>,
    /// A recent median. Counted from it, most floats stay precise even if an outlier makes a few prices huge.
    base: I,
}

impl<I: Integer> Prices<I> {
    pub fn zero(n_clusters: usize) -> Result<Self> {
        Ok(Self { exact: filled(n_clusters + 1, I::ZERO)?, lower: zeros(n_clusters + 1)?, base: I::ZERO })
    }

    /// Other prices for as many clusters. They are clamped to a range that holds an optimum.
    pub fn with_duals(&self, dual: impl Fn(usize) -> I) -> Result<Self> {
        let (mut prices, limit) = (Self::zero(self.sink())?, I::MAX_COST << 1);
        (0..self.sink()).for_each(|cluster| prices.exact[cluster] = dual(cluster).clamp(-limit, limit));
        prices.recenter().map(|()| prices)
    }

    /// Makes the median price the base of the floats.
    pub fn rebase(&mut self) -> Result<()> {
        self.base = median(&self.exact)?;
        (0..self.exact.len()).for_each(|node| self.raise(node, I::ZERO));
        Ok(())
    }

    /// Shifts all prices so that their median is zero.
    pub fn recenter(&mut self) -> Result<()> {
        let median = median(&self.exact)?;
        self.base = I::ZERO;
        (0..self.exact.len()).for_each(|node| self.raise(node, -median));
        Ok(())
    }

    /// The clusters' prices, without the sink's.
    pub fn of_clusters(&self) -> &[I] {
        &self.exact[..self.sink()]
    }

    /// The sink's number as a node, which is the number of clusters.
    pub fn sink(&self) -> usize {
        self.exact.len() - 1
    }

    /// The cluster's price in the optimality condition, whose sign says which limit binds.
    pub fn dual(&self, cluster: usize) -> I {
        self.exact[cluster] - self.exact[self.sink()]
    }

    #[inline]
    pub fn raise(&mut self, node: usize, rise: I) {
        self.exact[node] += rise;
        self.lower[node] = -(self.base - self.exact[node]).rounded_up();
    }

    /// Converts a lower bound on a move cost plus a price in `lower` to an integer.
    #[inline]
    pub fn to_exact(&self, total: f64) -> I {
        if total == f64::INFINITY { I::INFINITY } else { I::rounded_down(total) + self.base }
    }

    /// The other way round: a float above the result proves a total above `limit`.
    #[inline]
    pub fn to_limit(&self, limit: I) -> f64 {
        (limit - self.base).rounded_up()
    }

    /// Sets `cheapest` to all centres that minimise the loaded row's cost plus price, in order of index.
    ///
    /// Centres that are provably dearer than `guess` are skipped, so a good guess saves time.
    pub fn find_cheapest(&self, costs: &mut RowCosts, mut guess: u32, cheapest: &mut Vec<u32>) -> Result<()> {
        /// With no more centres left than this, a better guess is not worth another read of all.
        const FEW: usize = 4;
        reserve(cheapest, self.sink())?;
        loop {
            let (limit, bounds) = (self.to_limit(self.exact[guess as usize]), costs.bound_move_costs(guess)?);
            let total = |&center: &u32| bounds[center as usize] + self.lower[center as usize];
            cheapest.clear();
            cheapest
                .extend((0..self.sink() as u32).filter(|center| total(center) <= limit || *center == guess));
            let lowest =
                cheapest.iter().copied().min_by(|a, b| total(a).total_cmp(&total(b))).unwrap_or(guess);
            if cheapest.len() <= FEW || self.value(costs, lowest)? >= self.value(costs, guess)? {
                return self.keep_cheapest(costs, cheapest);
            }
            guess = lowest;
        }
    }

    /// The loaded row's cost for a centre, plus its price.
    fn value(&self, costs: &mut RowCosts, center: u32) -> Result<I> {
        Ok(costs.int_cost::<I>(center)? + self.exact[center as usize])
    }

    /// Keeps those of the `centers` that minimise the loaded row's cost plus price.
    pub fn keep_cheapest(&self, costs: &mut RowCosts, centers: &mut Vec<u32>) -> Result<()> {
        let (mut least, mut n_kept) = (I::INFINITY, 0);
        for index in 0..centers.len() {
            let total = self.value(costs, centers[index])?;
            if total < least {
                (least, n_kept) = (total, 0);
            }
            centers[n_kept] = centers[index];
            n_kept += usize::from(total == least);
        }
        centers.truncate(n_kept);
        Ok(())
    }
}
