"""`BalancedKMeans`: k-means with lower and upper limits on the clusters' sizes."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base import CenterModel
from ._bridge.callbacks import StartRows
from ._bridge.data import Data
from ._bridge.options import Options
from ._checks import reading_to_query, rows_to_query
from ._estimator import FittedAttribute
from ._files.scan import Scan, refuse_files
from ._fitting import checked_input, count_runs, fit_callbacks, report_attributes
from ._input.lazy import loaded_in_stable_order
from ._input.names import names_attribute
from ._input.table import Table, as_vector
from ._parameters import check_estimator_parameters, check_parameters, constraints_of
from ._types import (
    Auto,
    Balance,
    Callback,
    Center,
    Init,
    Labels,
    MatrixLike,
    Metric,
    Seed,
    SizeLimit,
    StopReason,
)

if TYPE_CHECKING:
    from typing_extensions import Self


class BalancedKMeans(CenterModel):
    """k-means clustering with limits on the clusters' sizes. It replaces `KMeansConstrained`.

    Each pass, and `labels_`, uses the cheapest assignment that meets the limits. `predict` applies the fit's
    cluster boundaries to new rows, however many fall in each cluster. `assign` applies limits to a new batch.

    Parameters
    ----------
    n_clusters : int
    size_min, size_max : number, array of shape (n_clusters,) or None
        The minimum and maximum size, for every cluster or for each one. If both are None, the sizes are as
        equal as possible.
    balance : "rows" or "weight"
        What a cluster's size is: the number of its rows, or the sum of their `sample_weight`. Limits on
        weight may be real numbers. They are always met if they could still be met when tightened by the
        heaviest weight. Tighter ones are met or refused, with limits that would work. With no limits, each
        size is within the heaviest weight of the mean.
    fixed_centers : array or data frame of shape (n_fixed, n_features), optional
        The first of the `n_clusters` centres, which never move, as for `KMeans`.
    init, n_init, max_iter, tol, verbose, random_state, copy_x, metric, center, n_threads, callback
        As for `KMeans`. The initial centres are chosen without regard to the limits.
    n_jobs : int or None
        Has no effect. Use `n_threads` to limit the threads.

    Attributes
    ----------
    cluster_centers_, n_iter_, stop_reason_, history_, n_features_in_, feature_names_in_
        As for `KMeans`.
    labels_ : ndarray of int32
        The cheapest labels within the limits, for the returned centres. Under `balance="weight"` they are
        the cheapest for divisible rows, with each of the few divided rows given to one cluster.
    inertia_ : float
        The weighted sum of the rows' costs under those labels.
    prices_ : ndarray of shape (n_clusters,)
        The dual prices of the limits, which `predict` adds to a row's weighted costs. A cluster that had to
        turn rows away has a higher price. A model from `from_centers` has no prices, and assigning other
        `cluster_centers_` removes them.
    mean_weight_ : float or None
        The mean weight of the fitted rows. `predict` uses it if it is given no weights. It is None under
        `balance="weight"`, where the prices are for one unit of weight, and `predict` ignores the weights.

    Notes
    -----
    Limits that never bind give the result of `KMeans`, and a `size_max` may be infinite. Under
    `balance="weight"`, a row of weight zero counts towards no size, and goes where `predict` puts it.

    Many prices give the same labels. A fit takes those that keep the borders farthest from its rows. A price
    is positive only for a cluster at or near its `size_max`, and negative only for one at or near its
    `size_min`. If the limits fix every size, or one price is so large that it would swamp the others, their
    median is subtracted. Only their differences decide a label. If you assign `prices_` from a fit with
    weights and limits on rows, assign `mean_weight_` too.

    For the fit's rows, `predict` can differ from `labels_` where a cost plus a price ties to within float64's
    rounding. It also differs under limits on weight without room for the heaviest row. It then has the
    borders of the optimum with divisible rows, whose sizes can be off by the heaviest weight.

    Examples
    --------
    >>> BalancedKMeans(2, init=[[0], [9]]).fit([[0], [1], [2], [9]]).labels_.tolist()
    [0, 0, 1, 1]
    """

    stop_reason_: StopReason
    history_: dict[str, NDArray[Any]]
    prices_: NDArray[np.float64]
    mean_weight_: float | None

    #: The default for a user's subclass whose constructor lacks this parameter.
    balance: Balance = "rows"

    # The prices hold only for the centres that they were computed with.
    cluster_centers_ = FittedAttribute("prices_")

    def __init__(
        self,
        n_clusters: int = 8,
        size_min: SizeLimit = None,
        size_max: SizeLimit = None,
        *,
        balance: Balance = "rows",
        fixed_centers: MatrixLike | None = None,
        init: Init = "k-means++",
        n_init: int | Auto = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        metric: Metric = "euclidean",
        center: Center = "mean",
        n_threads: int | None = None,
        callback: Callback | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.balance = balance
        self.fixed_centers = fixed_centers
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.metric = metric
        self.center = center
        self.n_threads = n_threads
        self.callback = callback
        self.n_jobs = n_jobs

    _parameter_constraints = constraints_of(__init__)

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres. A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Not negative, and not all zero. Under `balance="rows"` a row counts once, whatever its weight.
        """
        refuse_files(X, "BalancedKMeans.fit")
        check_estimator_parameters(self)
        options = Options(
            n_clusters=int(self.n_clusters),
            metric=self._metric(),
            center=self.center,
            n_init=count_runs(self, random_runs=10),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            n_fixed=self._count_fixed(),
        )
        _native.check_options(options)
        table, sample_weight = checked_input(self, X, sample_weight)
        sizes = _checked_sizes(self.size_min, self.size_max, self.balance, table, options.n_clusters)
        _warn_of_other_units(sizes, table, sample_weight)
        data = Data(table, sample_weight, options.metric, self.n_threads, for_fit=options)
        labels = np.empty(data.n_samples, np.int32)
        rows = StartRows(data.matrix, data.n_features, data.names)
        with fit_callbacks(self, rows, options, self.callback) as callbacks:
            report = _native.balanced_fit(data.native, options, sizes, callbacks, labels)
        attributes = report_attributes(report, options, stacklevel=2, balance=self.balance) | names_attribute(
            data.names
        )
        prices = {"prices_": report["prices"], "mean_weight_": report["mean_weight"]}
        self._set_fitted(report["centers"], labels_=labels, **prices, **attributes)
        return self

    def predict(self, X: MatrixLike, sample_weight: ArrayLike | None = None) -> Labels:
        """Return, for each row, the cluster with the lowest `weight * cost + price`.

        For the rows and weights of the fit that is `labels_`, except for rows that tie, such as duplicates
        that a limit has split. Without `sample_weight`, every row has the weight `mean_weight_`. After
        a fit with `balance="weight"` it is the lowest `cost + price`, and weights play no part.
        """
        n_features = self._codebook().n_features
        if isinstance(X, Scan):
            with reading_to_query(self, X, n_features) as reading:
                weights = reading.weights(sample_weight)
                return reading.query(
                    lambda rows, table: self._labels_of(table, None if weights is None else weights[rows])
                )
        X, sample_weight = loaded_in_stable_order(X, sample_weight=sample_weight)
        return self._labels_of(rows_to_query(self, X, n_features)[0], sample_weight)

    def assign(
        self,
        X: MatrixLike,
        size_min: SizeLimit = None,
        size_max: SizeLimit = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Labels:
        """Return the cheapest labels for a batch of rows, within limits on the clusters' sizes.

        They count what `balance` says, and the limits of the fit play no part. If both are None, the sizes
        are as equal as possible. A `size_max` of 0 closes a cluster.
        """
        refuse_files(X, "BalancedKMeans.assign")
        check_parameters(
            type(self).__name__, {"size_min": size_min, "size_max": size_max, "balance": self.balance}
        )
        codebook = self._codebook()
        X, sample_weight = loaded_in_stable_order(X, sample_weight=sample_weight)
        table, _ = rows_to_query(self, X, codebook.n_features)
        sizes = _checked_sizes(size_min, size_max, self.balance, table, codebook.n_clusters)
        _warn_of_other_units(sizes, table, sample_weight)
        options = Options(codebook.n_clusters, codebook.metric)
        data = Data(table, sample_weight, options.metric, self.n_threads, for_fit=options)
        labels = np.empty(data.n_samples, np.int32)
        _native.balanced_labels(data.native, codebook.native, sizes, labels)
        return labels

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 9 added these.
        super().__setstate__({"balance": "rows", "fixed_centers": None} | state)

    def _labels_of(self, table: Table, sample_weight: ArrayLike | None = None) -> Labels:
        codebook = self._codebook()
        prices = as_vector(getattr(self, "prices_", np.zeros(codebook.n_clusters)), "prices_")
        prices = prices.astype(np.float64).ravel()
        if sample_weight is None and len(prices) == codebook.n_clusters and not prices.any():
            return super()._labels_of(table)
        data = Data(table, sample_weight, codebook.metric, self.n_threads)
        labels = np.empty(data.n_samples, np.int32)
        _native.labels_by_prices(data.native, codebook.native, prices, self._mean_weight(), labels)
        return labels

    def _mean_weight(self) -> float | None:
        """`mean_weight_`, or its default for prices that the user has assigned."""
        weight = getattr(self, "mean_weight_", None if self.balance == "weight" else 1.0)
        return None if weight is None else float(weight)

    def _renumbered(self, order: NDArray[np.intp]) -> dict[str, Any]:
        names = [n for n in ("size_min", "size_max", "prices_") if getattr(self, n, None) is not None]
        vectors = {name: as_vector(getattr(self, name), name) for name in names}
        lists = {name: vector[order] for name, vector in vectors.items() if vector.ndim}
        return super()._renumbered(order) | lists


def _checked_sizes(
    size_min: SizeLimit, size_max: SizeLimit, balance: Balance, table: Table, k: int
) -> tuple[Any, Any, Balance]:
    """The limits as the core takes them. Impossible counts are refused before any value of X is read."""
    sizes = _as_floats(size_min, "size_min", balance), _as_floats(size_max, "size_max", balance), balance
    _native.check_sizes(sizes, table.matrix.shape[0], k)
    return sizes


def _warn_of_other_units(sizes: tuple[Any, Any, Balance], table: Table, sample_weight: object) -> None:
    """Warn if `size_max` looks like a weight, but will count rows, and so can never bind."""
    (_, size_max, balance), n_rows = sizes, table.matrix.shape[0]
    if size_max is None or (balance == "weight") == (sample_weight is not None):
        return
    if n_rows < np.min(size_max) < np.inf:
        missing = "sample_weight" if balance == "weight" else 'balance="weight"'
        message = f"Without {missing}, size_max counts rows. X has only {n_rows:,}, so it has no effect."
        warnings.warn(message, stacklevel=3)


def _as_floats(limit: SizeLimit, name: str, balance: Balance) -> float | NDArray[np.float64] | None:
    if limit is None:
        return None
    kind = "a weight" if balance == "weight" else "a count of rows"
    requirement = f"{name} must be {kind}, or a list with one for each cluster"
    try:
        values = as_vector(limit, name).astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{requirement}.") from None
    if values.ndim > 1:
        raise ValueError(f"{requirement}, but its shape is {values.shape}.")
    return values if values.ndim else float(values)
