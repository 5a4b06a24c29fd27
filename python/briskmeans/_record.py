"""`Record`, which is what a `callback` gets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._types import Floats


class Record(dict[str, float]):
    """The numbers of one pass, move or step, as a dict, with the state of the fit as attributes.

    Attributes
    ----------
    centers : ndarray, or for `TableKMeans` a table like `centers_`
        A copy of the current centres. It is kept beyond the callback only if the callback reads it, so a
        list of records takes little memory.
    passes_left : int or None
        After a pass, the most passes that its run can still make, which is 0 once a stop rule holds.
        After a move or a step it is None.

    Notes
    -----
    The keys depend on the estimator, and all numbers of runs, passes, steps and the like count from 1.

    - `KMeans`, `TableKMeans`, `BalancedKMeans`: `run`, `iteration`, and the keys of `history_`. After a move
      of a local search there are also `move` and the lowest `inertia`, and `centers` are the best so far.
    - `MiniBatchKMeans`: `step`, and the batch's mean `cost`.
    - `BisectingKMeans`, `ProductQuantizer`: those of a pass, and `split` or `subspace`.
    """

    def __init__(self, fields: dict[str, float], centers: Floats | None, passes_left: int | None) -> None:
        super().__init__(fields)
        self._centers, self._was_read = centers, False
        self.passes_left = passes_left

    @property
    def centers(self) -> Floats:
        if self._centers is None:
            raise AttributeError("A record keeps its centers only if they are read during the callback.")
        self._was_read = True
        return self._centers

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle or a copy is the plain dict.
        return dict, (dict(self),)

    def _drop_unread_centers(self) -> None:
        if not self._was_read:
            self._centers = None
