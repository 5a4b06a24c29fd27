"""Types for the extension module that `src/python/` builds. It is private: any release may change it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import NotRequired

from ._bridge.callbacks import Callbacks
from ._bridge.options import MiniBatchOptions, Options
from ._bridge.threads import Threads
from ._many import Problem
from ._minibatch import StreamState
from ._types import Algorithm, Floats, Labels, StopReason
from .dask._shards import OpenShard
from .dask._workers import Workers

__version__: str

#: An array, or the data, indices, indptr and shape of a CSR matrix.
_Matrix: TypeAlias = NDArray[Any] | tuple[Floats, NDArray[Any], NDArray[Any], tuple[int, int]]

_Sizes: TypeAlias = tuple[int | NDArray[np.uintp] | None, int | NDArray[np.uintp] | None]

class Report(TypedDict):
    centers: Floats
    inertia: float
    occupied: int
    stop_reason: StopReason
    algorithm: Algorithm
    interval_width: float | None
    history: dict[str, NDArray[Any]]

class LocalReport(Report):
    encoding: str | None
    deduplicated: bool | None
    sorted_by_label: bool | None

class BalancedReport(Report):
    prices: NDArray[np.float64]
    mean_weight: float

class StreamReport(TypedDict):
    centers: Floats
    counts: NDArray[np.float64]
    rows_since_reassignment: int

class MiniBatchReport(StreamReport):
    n_steps: int
    n_iter: int
    inertia: float
    occupied: int

class ProblemReport(TypedDict):
    centers: Floats
    labels: NotRequired[Labels]
    inertia: float
    n_iter: int
    occupied: int
    stop_reason: StopReason

class TreeReport(TypedDict):
    centers: Floats
    sides: Floats
    children: Labels
    inertia: float
    occupied: int

@final
class Subspaces:
    def __new__(cls, centers: Floats, n_subspaces: int) -> Subspaces: ...
    def encode(self, matrix: _Matrix, threads: Threads, codes: NDArray[np.unsignedinteger[Any]]) -> None: ...

@final
class Tree:
    def __new__(cls, sides: Floats, children: Labels, metric: str) -> Tree: ...
    def labels(self, matrix: _Matrix, threads: Threads) -> Labels: ...

@final
class Codebook:
    def __new__(cls, centers: Floats, metric: str) -> Codebook: ...
    def holds(self, centers: Floats) -> bool: ...
    def labels(self, matrix: _Matrix, threads: Threads) -> Labels: ...
    def nearest(self, matrix: _Matrix, threads: Threads, table: Floats) -> Labels: ...
    def transform(self, matrix: _Matrix, threads: Threads, table: Floats) -> None: ...

@final
class Data:
    def __new__(
        cls,
        matrix: _Matrix,
        weights: NDArray[np.float64] | None,
        metric: str,
        threads: Threads,
        mapped: bool,
        for_fit: Options | None,
        first_row: int,
    ) -> Data: ...
    def fit(self, options: Options, callbacks: Callbacks, labels: Labels) -> LocalReport: ...
    def plus_plus(self, n_clusters: int, trials: int | None, callbacks: Callbacks) -> NDArray[np.uint32]: ...
    def inertia(self, codebook: Codebook, labels: Labels) -> float: ...
    def check_fit(self, options: Options) -> None: ...
    def active_rows(self) -> NDArray[np.uint32]: ...

@final
class Worker:
    def __new__(cls, stats: bytes) -> Worker: ...
    def respond(self, message: bytes, shards: list[Callable[[], OpenShard]]) -> tuple[bytes, int]: ...

def balanced_fit(
    data: Data, options: Options, sizes: _Sizes, callbacks: Callbacks, labels: Labels
) -> BalancedReport: ...
def balanced_labels(data: Data, codebook: Codebook, sizes: _Sizes, labels: Labels) -> None: ...
def labels_by_prices(
    data: Data, codebook: Codebook, prices: NDArray[np.float64], mean_weight: float, labels: Labels
) -> None: ...
def check_sizes(sizes: _Sizes, n_samples: int, n_clusters: int) -> None: ...
def bisecting_fit(
    data: Data, options: Options, strategy: str, callbacks: Callbacks, labels: Labels
) -> TreeReport: ...
def check_limits(n_samples: int, n_features: int) -> None: ...
def check_enough_rows(n_samples: int, n_clusters: int) -> None: ...
def check_subspaces(n_features: int, n_subspaces: int) -> None: ...
def check_options(options: Options, /) -> None: ...
def normalized_centers(centers: Floats, metric: str) -> Floats: ...
def copy_in_c_order(matrix: NDArray[Any], bytes: NDArray[np.uint8], threads: Threads | None) -> None: ...
def default_threads() -> int: ...
def distances_to_own(
    data: Data, codebook: Codebook, labels: Labels, distances: NDArray[np.float64]
) -> None: ...
def fit_many(
    problems: list[Problem], first: int, options: Options, init: str, seed: int, threads: Threads
) -> list[ProblemReport]: ...
def fit_remote(workers: Workers, options: Options, callbacks: Callbacks, threads: Threads) -> Report: ...
def group_means(data: Data, labels: Labels, n_groups: int) -> Floats: ...
def group_scores(data: Data, labels: Labels, n_groups: int) -> tuple[float, float]: ...
def is_canonical_csr(
    indices: NDArray[Any], indptr: NDArray[Any], shape: tuple[int, int], stored: int
) -> bool: ...
def matching_scores(classes: tuple[Labels, int], clusters: tuple[Labels, int]) -> tuple[float, float]: ...
def merge_replies(replies: Sequence[bytes]) -> bytes: ...
def merge_stats(parts: Sequence[bytes]) -> bytes: ...
def minibatch_fit(
    data: Data, options: MiniBatchOptions, callbacks: Callbacks, labels: Labels | None
) -> MiniBatchReport: ...
def minibatch_step(
    data: Data, options: MiniBatchOptions, state: StreamState | None, callbacks: Callbacks
) -> StreamReport: ...
def sampled_rows(shard: OpenShard, plan: bytes) -> NDArray[np.uint32]: ...
def shard_stats(shard: OpenShard) -> bytes: ...
def silhouettes(data: Data, labels: Labels, n_groups: int, values: NDArray[np.float64]) -> None: ...
def simd_level() -> str: ...
def train_subspaces(
    data: Data, n_subspaces: int, options: Options, init: str, seed: int
) -> tuple[Floats, int]: ...
def within_sum_of_squares(data: Data, labels: Labels, n_groups: int) -> float: ...
