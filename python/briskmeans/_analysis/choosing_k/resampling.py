"""What `n_resamples` adds to a sweep: the gap statistic, the stability, and each score's band.

All three rest on *reference* rows, which are like X but have no clusters. Each reference is scored as X is.
"""

from __future__ import annotations

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from .result import SCORES, Sweep, columns_of, gap_suggestion, suggestions
from .rows import Fits, Rows, with_parameters

#: One more reference would lie above a band with this probability, if the score is normally distributed.
_BAND_TAIL = 0.001
#: With two or three references, that would take hundreds or dozens of standard deviations.
_MAX_DEVIATIONS = 12


class Resampling:
    def __init__(self, rows: Rows, template: Any, ks: list[int], n_resamples: int) -> None:
        self._rows, self._template, self._n_resamples = rows, template, n_resamples
        #: The gap always considers k = 1.
        self._ks = sorted({1, *ks})
        self._draw_reference = rows.reference()
        # A reference is fitted once and resampled twice, and X is resampled once. One cluster needs no
        # resample.
        self.n_fits = 1 + n_resamples * (4 * len(self._ks) - 3)

    def add_to(self, result: Sweep, fits: Fits, random: np.random.Generator) -> None:
        """`result` has the scores of X."""
        with warnings.catch_warnings():
            # A resample has repeated rows, and so may have fewer distinct ones than clusters.
            warnings.simplefilter("ignore", ConvergenceWarning)
            total = fits.make(self._rows, self._model(1, random)).inertia_
            stability = self._stability(self._rows, self._n_resamples, fits, random)
            references = columns_of([self._reference_scores(fits, random) for _ in range(self._n_resamples)])
        inertias = {1: total} | dict(zip(result["k"].tolist(), result["inertia"], strict=True))
        with np.errstate(all="ignore"):
            logs = np.log(references["inertia"])
            gap = logs.mean(axis=0) - np.log([inertias[k] for k in self._ks])
            added = {
                "gap": gap,
                "gap_error": logs.std(axis=0) * np.sqrt(1 + 1 / self._n_resamples),
                "stability": stability,
            }
            # For the bands, each reference is scaled to the inertia that X has at k = 1.
            scaled = logs - logs[:, :1] + np.log(total)
            references |= {"inertia": np.exp(scaled), "gap": logs.mean(axis=0) - scaled}
            bands = {name: _band(references[name]) for name in SCORES}
        # Agreements gather near 1 and near chance, so a standard deviation says little about them.
        bands["stability"] = tuple(np.quantile(references["stability"], [0.1, 0.9], axis=0))
        places = np.searchsorted(self._ks, result["k"])
        result.update((name, values[places]) for name, values in added.items())
        result._reference_name = self._rows.reference_name
        result.bands = {name: (low[places], high[places]) for name, (low, high) in bands.items()}
        # Whether there are clusters at all is for the band to say. With one standard error, noise often
        # seems to have some, and clusters that two centres cannot part seem to be noise.
        clustered = np.flatnonzero((gap > bands["gap"][1])[1:]) + 1
        by_gap = (
            gap_suggestion(*(values[clustered[0] :] for values in (self._ks, gap, added["gap_error"])))
            if len(clustered)
            else 1
        )
        result.suggested = suggestions(result) | {"gap": by_gap}

    def _model(self, k: int, random: np.random.Generator) -> Any:
        model = self._rows.one_cluster(self._template) if k == 1 else self._template
        # The user's callback hears only the fits that the result is about.
        return with_parameters(model, n_clusters=k, random_state=int(random.integers(2**32)), callback=None)

    def _reference_scores(self, fits: Fits, random: np.random.Generator) -> dict[str, NDArray[Any]]:
        rows = self._draw_reference(random)
        rows.draw_sample(np.random.RandomState(random.bit_generator), len(self._rows.sample))
        found = [rows.scores(fits.make(rows, self._model(k, random), "reference, ")) for k in self._ks]
        return columns_of(found) | {"stability": self._stability(rows, 2, fits, random)}

    def _stability(
        self, rows: Rows, count: int, fits: Fits, random: np.random.Generator
    ) -> NDArray[np.float64]:
        """For each k, the mean agreement of each of `count` resamples' fits with the next one's."""

        def labels_by_k() -> list[NDArray[np.int32]]:
            resample = rows.bootstrap(random)
            return [
                rows.label_sample(fits.make(resample, self._model(k, random), "resample, "))
                for k in self._ks[1:]
            ]

        pairs = pairwise(labels_by_k() for _ in range(count))
        agreements = [list(map(adjusted_rand_score, first, second)) for first, second in pairs]
        return np.append(np.nan, np.mean(agreements, axis=0))


def _band(scores: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Student's prediction interval. `scores` has a row for each reference."""
    count, mean = len(scores), scores.mean(axis=0)
    spread = (
        min(stdtrit(count - 1, 1 - _BAND_TAIL), _MAX_DEVIATIONS)
        * scores.std(axis=0, ddof=1)
        * np.sqrt(1 + 1 / count)
    )
    return mean - spread, mean + spread
