"""The Rust core. It is private: any release may change it."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, final

import numpy as np
from numpy.typing import NDArray

from ._hooks import Hooks
from ._options import Options
from ._types import Floats, Labels, StopReason

__version__: str

class Report(TypedDict):
    centers: Floats
    inertia: float
    occupied: int
    stop_reason: StopReason
    algorithm: str
    interval_width: float | None
    history: dict[str, NDArray[Any]]

class LocalReport(Report):
    # The filter's form, and whether duplicate rows were folded.
    path: tuple[str, bool]

@final
class Data:
    def __new__(
        cls,
        matrix: NDArray[Any] | tuple[Floats, NDArray[Any], NDArray[Any], tuple[int, int]],
        weights: NDArray[np.float64] | None,
        metric: str,
        n_threads: Callable[[], int],
        *,
        mapped: bool = False,
        first_row: int | None = None,
        survey: bytes | None = None,
    ) -> Data: ...
    def fit(self, options: Options, hooks: Hooks, labels: Labels) -> LocalReport: ...
    def start(self, options: Options, hooks: Hooks) -> Floats: ...
    def plus_plus(self, options: Options, hooks: Hooks, trials: int | None) -> list[int]: ...
    def nearest(self, centers: Floats, labels: Labels, distances: Floats | None = None) -> None: ...
    def inertia(self, centers: Floats, labels: Labels) -> float: ...
    def transform(self, centers: Floats, table: Floats) -> None: ...
    def minibatch_step(
        self, centers: Floats, counts: NDArray[np.float64], batch: NDArray[np.uint32] | None
    ) -> tuple[Floats, float]: ...
    def check_fit(self, n_clusters: int) -> None: ...
    def variance(self) -> float: ...
    def survey(self) -> bytes: ...
    def answer(self, options: Options, question: bytes) -> bytes: ...
    def scatter(self, labels: NDArray[np.uint32], n_groups: int) -> float: ...

def check_limits(n_samples: int, n_features: int) -> None: ...
def codebook(centers: Floats, metric: str) -> Floats: ...
def default_threads() -> int: ...
def fit_remote(
    survey: bytes,
    options: Options,
    hooks: Hooks,
    ask: Callable[[bytes], Sequence[bytes]],
    n_threads: Callable[[], int],
) -> Report: ...
def is_canonical_csr(
    indices: NDArray[Any], indptr: NDArray[Any], shape: tuple[int, int], stored: int
) -> bool: ...
def merge_replies(replies: Sequence[bytes]) -> bytes: ...
def merge_surveys(surveys: Sequence[bytes]) -> bytes: ...
def simd_level() -> str: ...
