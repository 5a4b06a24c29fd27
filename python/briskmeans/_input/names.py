"""Feature names: which column labels count as names, and what happens when names differ.

The rules and the messages are those of scikit-learn, whose own check knows fewer kinds of frame.
"""

from __future__ import annotations

import warnings
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Names: TypeAlias = NDArray[np.object_] | None

_MAX_LISTED = 5


def feature_names(labels: list[Any] | None) -> Names:
    """The labels, if all are strings."""
    if not labels or not any(isinstance(label, str) for label in labels):
        return None
    if not all(isinstance(label, str) for label in labels):
        kinds = sorted({type(label).__qualname__ for label in labels})
        raise TypeError(
            f"Feature names are only supported if all input features have string names, but your input has "
            f"{kinds} as feature name / column name types. Use X.columns = X.columns.astype(str)."
        )
    return np.array([str(label) for label in labels], object)


def names_attribute(names: Names) -> dict[str, Any]:
    return {} if names is None else {"feature_names_in_": names}


def check_fitted_names(fitted: Names, names: Names, estimator: str) -> None:
    """Refuse names that differ from those of the fit, and warn if only one side has any."""
    if fitted is None and names is not None:
        warnings.warn(f"X has feature names, but {estimator} was fitted without feature names", stacklevel=5)
    elif fitted is not None and names is None:
        message = f"X does not have valid feature names, but {estimator} was fitted with feature names"
        warnings.warn(message, stacklevel=5)
    elif fitted is not None and names is not None:
        refuse_other_names(fitted, names, "The feature names should match those that were passed during fit.")


def refuse_other_names(fitted: NDArray[np.object_], names: NDArray[np.object_], requirement: str) -> None:
    if not np.array_equal(fitted, names):
        differences = _listed("Feature names unseen at fit time", set(names) - set(fitted))
        differences += _listed("Feature names seen at fit time, yet now missing", set(fitted) - set(names))
        differences = differences or "Feature names must be in the same order as they were in fit.\n"
        raise ValueError(f"{requirement}\n{differences}")


def check_center_names(labels: list[Any] | None, names: Names, what: str) -> None:
    """Refuse a user's centres whose column names differ from those of X. The widths must be equal."""
    if labels is None or names is None or not all(isinstance(label, str) for label in labels):
        return
    for column, (label, name) in enumerate(zip(labels, names, strict=True)):
        if label != name:
            raise ValueError(
                f"The feature names of X should match those of the {what}, in the same order. "
                f"Column {column} is {name!r} in X, but {label!r} in the centers."
            )


def _listed(title: str, names: set[str]) -> str:
    shown = [*sorted(names)[:_MAX_LISTED], *["..."] * (len(names) > _MAX_LISTED)]
    return f"{title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
