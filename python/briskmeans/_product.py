"""`ProductQuantizer`, which compresses vectors with one k-means codebook for each group of columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils._param_validation import StrOptions

from . import _native
from ._bridge.callbacks import PartListener
from ._bridge.data import Data
from ._bridge.options import Options
from ._bridge.progress import Progress
from ._bridge.random import as_generator, as_integer
from ._bridge.threads import Threads
from ._checks import answers_by_row, rows_to_fit
from ._estimator import Estimator, FittedAttribute
from ._files.reading import Reading
from ._files.scan import Scan
from ._files.staging import Streamed, mapped_table
from ._input.names import feature_names, names_attribute
from ._input.slices import slices
from ._input.table import Table, as_table, plain_centers
from ._parameters import NAMED_INIT, POSITIVE, check_estimator_parameters, constraints_of
from ._types import Auto, Callback, Floats, InitName, MatrixLike, Seed

if TYPE_CHECKING:
    from typing_extensions import Self

_ROWS_PER_CENTER = 256


class ProductQuantizer(Estimator):
    """Product quantisation: split the columns into subspaces of equal width, and cluster each one.

    A subspace's codebook equals the centres from one run of `KMeans` on its columns, seeded as in `fit_many`.
    A row's code is the index of its nearest centre in each subspace, under the Euclidean metric.

    Parameters
    ----------
    n_subspaces : int
        The length of a code. It must divide the number of features.
    n_clusters : int
        The number of centres in each subspace. With up to 256, a code takes one byte for each subspace.
    init : str
        The name of an initialisation, as for `KMeans`.
    max_iter, tol, random_state, n_threads, verbose
        As for `KMeans`.
    max_samples : int, "auto" or None
        The maximum number of rows to fit on, as for `KMeans`. "auto" is `256 * n_clusters`, and None is all.
    callback : callable or None
        As for `KMeans`, but a record also has `subspace` (from 1), and its centres are that subspace's.
        After a true return value it is not called again, and each remaining subspace gets one pass.
        With a callback or a progress bar, the subspaces are fitted one at a time, which is slower.

    Attributes
    ----------
    codebooks_ : ndarray of shape (n_subspaces, n_clusters, n_features // n_subspaces)
        Float32 for float32 data, and otherwise float64.
    n_iter_ : int
        The largest number of passes that any subspace took.
    n_features_in_, feature_names_in_
        As for `KMeans`.

    Examples
    --------
    >>> quantizer = ProductQuantizer(2, 2, random_state=0).fit([[0, 5], [0, 7], [1, 5], [1, 7]])
    >>> quantizer.inverse_transform(quantizer.transform([[0.9, 5.2]]))
    array([[1., 5.]])
    """

    _array_name = "codebooks_"
    codebooks_ = FittedAttribute()

    n_iter_: int

    #: Defaults for a user's subclass whose constructor predates these parameters.
    verbose: int = 0
    callback: Callback | None = None

    def __init__(
        self,
        n_subspaces: int,
        n_clusters: int = 256,
        *,
        init: InitName = "hierarchical",
        max_iter: int = 20,
        tol: float = 1e-4,
        max_samples: int | Auto | None = "auto",
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
        callback: Callback | None = None,
    ) -> None:
        self.n_subspaces = n_subspaces
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose
        self.callback = callback

    _parameter_constraints = constraints_of(
        __init__, init=[NAMED_INIT], max_samples=[StrOptions({"auto"}), None, POSITIVE]
    )

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the codebooks. A fit that fails or is interrupted leaves the estimator as it was."""
        check_estimator_parameters(self)
        n_subspaces, n_clusters = int(self.n_subspaces), int(self.n_clusters)
        default_samples = min(_ROWS_PER_CENTER * n_clusters, 2**62)
        max_samples = default_samples if self.max_samples == "auto" else self.max_samples
        options = Options(
            n_clusters,
            "euclidean",
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            max_samples=None if max_samples is None else int(max_samples),
        )
        if isinstance(X, Scan):
            centers, n_iter = self._train_on_files(X, sample_weight, options)
            names = feature_names(X._rows.labels)
        else:
            table, sample_weight = rows_to_fit(X, sample_weight, n_clusters, self.n_threads)
            _native.check_subspaces(table.matrix.shape[1], n_subspaces)
            data = Data(_dense(table), sample_weight, options.metric, self.n_threads)
            with Progress(bool(self.verbose)) as progress:
                centers, n_iter = self._trainer(options, progress)(data.native)
            names = data.names
        self._replace_fit(
            codebooks_=centers.reshape(n_subspaces, n_clusters, -1),
            n_iter_=n_iter,
            n_features_in_=n_subspaces * centers.shape[1],
            **names_attribute(names),
        )
        return self

    def transform(self, X: MatrixLike) -> NDArray[np.unsignedinteger[Any]]:
        """Return the codes, of shape (n_samples, n_subspaces), in the smallest unsigned type that fits."""
        subspaces: _Subspaces = self._prepared()
        n_subspaces, _, width = subspaces.shape
        return answers_by_row(self, X, n_subspaces * width, subspaces.encode)

    def inverse_transform(self, X: MatrixLike) -> Floats:
        """Return the rows that the codes `X` stand for, of shape (n_samples, n_features)."""
        subspaces: _Subspaces = self._prepared()
        n_subspaces, n_clusters, width = subspaces.shape
        codes = _dense(as_table(X)).matrix
        if codes.shape[1] != n_subspaces:
            raise ValueError(f"X has {codes.shape[1]} codes in a row, but there are {n_subspaces} subspaces.")
        rows = np.empty((len(codes), n_subspaces, width), subspaces.centers.dtype)
        for part in slices(len(codes), n_subspaces * width):
            given = codes[part].astype(np.float64)
            if not (valid := (given >= 0) & (given < n_clusters) & (given == np.floor(given))).all():
                row, column = np.argwhere(~valid)[0]
                place = f"row {part.start + row}, column {column} holds {given[row, column]:g}"
                raise ValueError(f"A code is an integer from 0 to {n_clusters - 1}, but {place}.")
            rows[part] = subspaces.centers[given.astype(np.intp) + n_clusters * np.arange(n_subspaces)]
        return rows.reshape(len(codes), -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 7 added `verbose` and `callback`.
        super().__setstate__({"verbose": 0, "callback": None} | state)

    def _train_on_files(
        self, files: Scan, sample_weight: ArrayLike | None, options: Options
    ) -> tuple[Floats, int]:
        _native.check_enough_rows(len(files), options.n_clusters)
        _native.check_subspaces(files.shape[1], int(self.n_subspaces))
        with Reading(files, self.n_threads, self.verbose) as reading:
            weights, train = reading.weights(sample_weight), self._trainer(options, reading.progress)
            trained: tuple[Floats, int] | None = None
            if options.max_samples is not None and options.max_samples < len(files):
                trained = train(Streamed(reading, weights, options.max_samples))
            # A subspace is a range of the columns of one array.
            return trained or train(
                Data(mapped_table(reading, one_array=True), weights, options.metric, self.n_threads).native
            )

    def _trainer(self, options: Options, progress: Progress) -> Callable[[Any], Any]:
        """The core's training, as a function of the rows."""
        seed, listener = as_integer(self.random_state), None
        if self.callback is not None or self.verbose:
            # The core has `init` and `seed`, and so calls neither this generator nor this start.
            parts = PartListener(progress, self.callback, "subspace")
            listener = parts.callbacks(as_generator(seed), lambda _: self.init)
        return lambda rows: _native.train_subspaces(
            rows, int(self.n_subspaces), options, self.init, seed, listener
        )

    def _prepare(self, array: Any, cached: _Subspaces | None) -> _Subspaces:
        codebooks = np.asanyarray(array)
        if codebooks.ndim != 3 or codebooks.size == 0:
            raise ValueError(
                f"codebooks_ must have 3 dimensions and a value, but its shape is {codebooks.shape}."
            )
        centers = plain_centers(codebooks.reshape(-1, codebooks.shape[2]), "codebooks_")
        if cached and cached.shape == codebooks.shape and cached.holds(centers):
            return cached
        return _Subspaces(centers, len(codebooks))


class _Subspaces:
    """A prepared copy of the codebooks."""

    def __init__(self, centers: Floats, n_subspaces: int) -> None:
        self.centers = centers.copy()
        self.shape = n_subspaces, len(centers) // n_subspaces, centers.shape[1]
        self.native = _native.Subspaces(self.centers, n_subspaces)

    def encode(self, table: Table, threads: Threads) -> NDArray[np.unsignedinteger[Any]]:
        n_subspaces, n_clusters, _ = self.shape
        codes = np.empty((table.matrix.shape[0], n_subspaces), np.min_scalar_type(n_clusters - 1))
        _dense(table).passed_to(self.native.encode, threads, codes)
        return codes

    def holds(self, centers: Floats) -> bool:
        return centers.dtype == self.centers.dtype and np.array_equal(centers, self.centers)


def _dense(table: Table) -> Table:
    if not isinstance(table.matrix, np.ndarray):
        raise TypeError("ProductQuantizer takes dense rows, but X is sparse. Convert it with X.toarray().")
    return table
