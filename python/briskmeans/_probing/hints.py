"""What the steps' `get_feature_names_out` suggests about a column.

A user's step may keep a column's name and replace its values, or the reverse. Its names only choose which
columns are tested together, and speak for constants, which no shuffle can change.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from .._pipeline import names_out


def surely_kept(transformers: list[Any]) -> set[str]:
    """The names that reach the model through scikit-learn's own steps, unless other code may take part."""
    runs_other_code = FunctionTransformer | ColumnTransformer | FeatureUnion
    for step in transformers:
        if isinstance(step, runs_other_code) or not type(step).__module__.startswith("sklearn."):
            return set()
    return set(names_out(make_pipeline(*transformers)) or [])


def last_steps(transformers: list[Any], names: list[str]) -> NDArray[np.intp]:
    """For each name, the number of the last step whose output has it. Steps count from 1, and 0 is none."""
    numbers = np.zeros(len(names), np.intp)
    current = None
    for number, step in enumerate(transformers, 1):
        # A step that was fitted on an array knows the names only if it is told them.
        current = (names_out(step, current) if current else None) or names_out(step)
        kept = set()
        for name in current or []:
            # A ColumnTransformer or a FeatureUnion puts its branch's name and two underscores in front.
            while name:
                kept.add(name)
                name = name.partition("__")[2]
        numbers[[name in kept for name in names]] = number
    return numbers
