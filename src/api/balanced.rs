//! The builder for k-means with size limits, which adds those limits to the options of a [`KMeans`].

use std::ops::ControlFlow;

use ndarray::{Array1, ArrayView1, ArrayView2};

use super::call::Call;
use super::kmeans::{Fit, KMeans, Progress};
use super::model::Model;
use super::setters::setters;
use crate::balanced::{Balance, SizeLimit, SizeOptions, assign_balanced};
use crate::base::{Result, zeros};
use crate::data::{Centers, Float, matrix};

/// k-means whose labels are always the cheapest that keep each cluster's size within limits.
///
/// The limits count rows, or [weight](Self::balance). With neither limit, the sizes are as equal as they can
/// be. So the labels of a [`Fit`] need not be the nearest centres. Its model predicts them by its
/// [prices](Model::prices).
///
/// ```
/// use briskmeans::ndarray::array;
/// use briskmeans::{BalancedKMeans, KMeans};
///
/// let data = array![[0.0], [1.0], [2.0], [9.0]];
/// let balanced = BalancedKMeans::new(KMeans::new(2).start(array![[0.0], [9.0]].view())).size_max(2);
/// let fit = balanced.fit(data.view())?;
/// assert_eq!(fit.labels, array![0, 0, 1, 1]);
/// assert_eq!(fit.model.predict(data.view())?, fit.labels);
/// assert_eq!(fit.model.nearest(data.view())?.labels, array![0, 0, 0, 1]);
/// assert_eq!(balanced.assign(&fit.model, array![[0.0], [1.0], [0.5]].view(), None)?, array![0, 1, 0]);
/// # Ok::<(), briskmeans::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BalancedKMeans {
    kmeans: KMeans,
    sizes: SizeOptions,
}

impl BalancedKMeans {
    /// With the options of `kmeans`. Its algorithm has no effect, and a fit refuses `max_samples` and
    /// `local_search`.
    pub fn new(kmeans: KMeans) -> Self {
        Self { kmeans, sizes: SizeOptions::default() }
    }

    setters! {
        /// What the limits count. Under [`Balance::Weight`] they may be real numbers, and a fit that cannot
        /// meet them fails with limits that would work.
        ///
        /// ```
        /// use briskmeans::ndarray::array;
        /// use briskmeans::{Balance, BalancedKMeans, KMeans};
        ///
        /// let (data, revenue) = (array![[0.0], [1.0], [2.0], [9.0]], array![3.0, 1.0, 1.0, 1.0]);
        /// let kmeans = KMeans::new(2).fixed_centers(array![[0.0]].view());
        /// let balanced = BalancedKMeans::new(kmeans).balance(Balance::Weight).size_max(3.5);
        /// assert_eq!(balanced.fit_weighted(data.view(), revenue.view())?.labels, array![0, 1, 1, 1]);
        /// # Ok::<(), briskmeans::Error>(())
        /// ```
        balance(balance: Balance) => sizes.balance = balance;

        /// The minimum size of a cluster: one number for all, or a `Vec` with one for each.
        size_min(limit: impl Into<SizeLimit>) => sizes.min = Some(limit.into());

        /// The maximum size of a cluster: one number for all, or a `Vec` with one for each.
        size_max(limit: impl Into<SizeLimit>) => sizes.max = Some(limit.into());
    }

    /// Clusters `data`, of shape `(n_samples, n_features)`.
    ///
    /// # Errors
    /// As [`KMeans::fit`], and if the rows cannot meet the limits.
    pub fn fit<T: Float>(&self, data: ArrayView2<T>) -> Result<Fit<T>> {
        self.fit_with_callback(data, None, |_| ControlFlow::Continue(()))
    }

    /// Clusters `data` with a weight for each row.
    ///
    /// # Errors
    /// As [`fit`](Self::fit), and if a weight is negative or all are zero.
    pub fn fit_weighted<T: Float>(&self, data: ArrayView2<T>, weights: ArrayView1<f64>) -> Result<Fit<T>> {
        self.fit_with_callback(data, Some(weights), |_| ControlFlow::Continue(()))
    }

    /// As [`KMeans::fit_with_callback`].
    ///
    /// # Errors
    /// As [`fit_weighted`](Self::fit_weighted).
    pub fn fit_with_callback<T: Float>(
        &self,
        data: ArrayView2<T>,
        weights: Option<ArrayView1<f64>>,
        mut callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Fit<T>> {
        self.kmeans.fit_within(data, weights, Some(&self.sizes), &mut callback)
    }

    /// The cheapest labels for a batch of rows within these limits, under a model's centres and metric.
    ///
    /// # Errors
    /// As [`Model::predict`], if a weight is negative, and if the rows cannot meet the limits.
    pub fn assign<T: Float, U: Float>(
        &self,
        model: &Model<T>,
        data: ArrayView2<U>,
        weights: Option<ArrayView1<f64>>,
    ) -> Result<Array1<i32>> {
        let call = Call { metric: model.metric(), ..self.kmeans.call()? };
        call.with_source(matrix(data), weights, |source| {
            let centers = Centers::from_matrix(matrix(model.centers()), source.exec)?;
            let mut labels = zeros(data.nrows())?;
            assign_balanced(source, &centers, &self.sizes, &mut labels)?;
            Ok(bytemuck::cast_vec(labels).into())
        })
    }
}
