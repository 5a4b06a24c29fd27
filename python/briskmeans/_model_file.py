"""`save` and `load`. The crate checks, reads and writes the file of docs/reference/model-file-format.md.

This module maps an estimator's parameters and attributes to the file's description and tensors, and back.
"""

from __future__ import annotations

import json
import os
from collections.abc import Set
from inspect import signature
from math import isfinite
from numbers import Integral, Real
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._balanced import BalancedKMeans
from ._base import CenterModel
from ._bisecting import BisectingKMeans
from ._bridge.random import as_generator, generator_from_state
from ._input.names import feature_names
from ._input.table import as_centers, as_vector, plain_centers
from ._kmeans import KMeans
from ._minibatch import MiniBatchKMeans
from ._parameters import check_estimator_parameters
from ._product import ProductQuantizer
from ._table import TableKMeans
from ._tables.reading import declared_names
from ._tables.values import as_key

Model: TypeAlias = (
    KMeans | MiniBatchKMeans | BalancedKMeans | BisectingKMeans | ProductQuantizer | TableKMeans
)
Tensors: TypeAlias = dict[str, NDArray[Any]]

_ESTIMATORS = {kind.__name__: kind for kind in get_args(Model)}
_DTYPES: dict[str, np.dtype[Any]] = {
    "F64": np.dtype("<f8"),
    "F32": np.dtype("<f4"),
    "I64": np.dtype("<i8"),
    "I32": np.dtype("<i4"),
}
#: These parameters belong to a process, and not to a model.
_NOT_SAVED = ("callback", "n_threads")
#: The fitted attributes that the description has, without their trailing underscore, and their types.
_SCALARS = {"inertia": float, "n_iter": int, "n_steps": int, "stop_reason": str, "mean_weight": float}
#: The tensor of a parameter that is an array has the parameter's name after this.
_PARAMETER = "parameters."


def save(model: Any, path: str | os.PathLike[str], *, labels: bool) -> None:
    check_is_fitted(model)
    check_estimator_parameters(model)
    kind = next(kind for kind in type(model).__mro__ if kind in _ESTIMATORS.values())
    if kind is ProductQuantizer:
        subspaces = model._prepared()
        centers, metric = subspaces.centers.reshape(subspaces.shape), "euclidean"
    elif kind is TableKMeans:
        centers, metric = model._codebook().centers, "euclidean"
    else:
        centers, metric = model._centers(), model._metric()
    tensors: Tensors = {"centers": centers}
    description = {
        "format": _native.MODEL_FORMAT,
        "estimator": kind.__name__,
        "metric": metric,
        "n_clusters": centers.shape[-2],
        "n_features": centers.size // centers.shape[-2],
    }
    if kind is TableKMeans:
        table = model._codebook()
        description |= {"n_features": len(table.schema.columns), **table.schema.plain()}
        tensors |= {"overall": table.overall, "factors": table.factors}
    if hasattr(model, "feature_names_in_"):
        description["feature_names"] = [str(name) for name in model.feature_names_in_]
    description |= {
        name: cast(getattr(model, f"{name}_"))
        for name, cast in _SCALARS.items()
        if getattr(model, f"{name}_", None) is not None
    }
    _add_parameters(model, kind, description, tensors)
    if labels:
        if not hasattr(model, "labels_"):
            raise ValueError(f"This {kind.__name__} has no labels_ to save.")
        tensors["labels"] = as_vector(model.labels_, "labels_").astype(np.int32, copy=False)
    if hasattr(model, "prices_"):
        tensors["prices"] = as_vector(model.prices_, "prices_").astype(np.float64)
        if (mean_weight := model._mean_weight()) is not None:
            description["mean_weight"] = mean_weight
    if kind is BisectingKMeans:
        sides, children = model._tree_["sides"], np.asarray(model._tree_["children"], np.int32)
        tensors |= {"sides": plain_centers(sides, "the tree"), "children": children}
    if (stream := getattr(model, "_stream_", None)) is not None:
        tensors["counts"] = np.asarray(stream["counts"], np.float64)
        description["rows_since_reassignment"] = int(stream["rows_since_reassignment"])
        if stream["random"] is not None:
            description["numpy_random"] = stream["random"]
    text = json.dumps(
        description, sort_keys=True, separators=(",", ":"), default=lambda value: value.tolist()
    )
    _native.save_model(os.path.expanduser(path), text, {name: _encoded(own) for name, own in tensors.items()})


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote, in Python or in Rust. No code in the file is run.

    Returns
    -------
    A fitted `KMeans`, `MiniBatchKMeans`, `BalancedKMeans`, `BisectingKMeans`, `TableKMeans` or
    `ProductQuantizer`.

    Raises
    ------
    ValueError
        If the file is damaged, holds no model, or is from a later release.
    """
    text, encoded = _native.load_model(os.path.expanduser(path))
    try:
        tensors = {
            name: data.view(_DTYPES[dtype]).reshape(shape) for name, (dtype, shape, data) in encoded.items()
        }
        return _model_of(json.loads(text), tensors)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot load {os.fspath(path)}. Its contents are invalid: {error}") from None


def _encoded(array: NDArray[Any]) -> tuple[str, tuple[int, ...], NDArray[np.uint8]]:
    dtype = next(name for name, dtype in _DTYPES.items() if array.dtype == dtype)
    return dtype, array.shape, array.ravel().view(np.uint8)


def _add_parameters(model: Any, kind: type[Model], description: dict[str, Any], tensors: Tensors) -> None:
    parameters = description["parameters"] = {}
    for name in signature(kind).parameters:
        value = getattr(model, name, None)
        if name in _NOT_SAVED or callable(value) or not hasattr(model, name):
            continue
        # A file names these two features only if its model uses them.
        if (name == "fixed_centers" and value is None) or (name == "balance" and value == "rows"):
            continue
        if value is None or isinstance(value, str):
            parameters[name] = value
        elif name == "categorical":
            # A set has no order, and equal models must give equal bytes.
            parameters[name] = (
                sorted(declared_names(value), key=repr) if isinstance(value, Set) else declared_names(value)
            )
        elif name == "column_weights":
            parameters[name] = [[as_key(column), float(weight)] for column, weight in value.items()]
        elif isinstance(value, bool | np.bool_):
            parameters[name] = bool(value)
        elif isinstance(value, Integral):
            parameters[name] = int(value)
        elif isinstance(value, Real) and isfinite(value):
            parameters[name] = float(value)
        elif isinstance(value, np.random.RandomState | np.random.Generator):
            parameters[name] = as_generator(value).get_state(legacy=False)
        elif name == "init":
            start = as_centers(model._init_with_names(), "init")
            # A model from `from_centers`, such as a checkpoint, would otherwise have its centres twice.
            if start.matrix.dtype == tensors["centers"].dtype and np.array_equal(
                start.matrix, tensors["centers"]
            ):
                description["init_is_centers"] = True
            else:
                tensors[_PARAMETER + name] = start.matrix
            if (names := feature_names(start.labels)) is not None:
                description["init_names"] = names
        elif name == "fixed_centers":
            if (fixed := model._fixed_table()) is not None:
                tensors[_PARAMETER + name] = fixed.matrix
                if (names := feature_names(fixed.labels)) is not None:
                    description["fixed_centers_names"] = names
        else:
            limits = as_vector(value, name)
            tensors[_PARAMETER + name] = limits.astype(np.int64 if limits.dtype.kind in "iu" else np.float64)


def _model_of(description: dict[str, Any], tensors: Tensors) -> Model:
    """The crate has checked the fields and the tensors that it uses itself."""
    kind, centers = _ESTIMATORS[description["estimator"]], tensors["centers"]
    # A file from Rust has no more parameters than its shapes and its metric imply.
    implied = {"n_subspaces": len(centers)} if kind is ProductQuantizer else {"metric": description["metric"]}
    prices_unit_weight = "prices" in tensors and "mean_weight" not in description
    implied |= {"balance": "weight"} if prices_unit_weight and "parameters" not in description else {}
    parameters = {"n_clusters": description["n_clusters"], **implied, **description.get("parameters", {})}
    for name, array in tensors.items():
        if name.startswith(_PARAMETER):
            parameters[name.removeprefix(_PARAMETER)] = array if array.ndim else array.item()
    if description.get("init_is_centers"):
        parameters["init"] = centers.copy()
    if parameters.get("column_weights") is not None:
        parameters["column_weights"] = dict(parameters["column_weights"])
    if isinstance(parameters.get("random_state"), dict):
        parameters["random_state"] = generator_from_state(parameters["random_state"])
    known = signature(kind).parameters.keys() - _NOT_SAVED
    model: Model = kind(**{name: value for name, value in parameters.items() if name in known})
    check_estimator_parameters(model)
    if isinstance(model, CenterModel) and model._metric() != description["metric"]:
        raise ValueError("it names two metrics.")
    for name in "init", "fixed_centers":
        if f"{name}_names" in description and isinstance(model, CenterModel):
            names = np.array(list(map(str, description[f"{name}_names"])), object)
            setattr(model, f"_named_{name}", (parameters[name], names))

    fitted = {f"{name}_": cast(description[name]) for name, cast in _SCALARS.items() if name in description}
    fitted |= {f"{name}_": tensors[name] for name in ("labels", "prices") if name in tensors}
    fitted |= {"mean_weight_": None} if prices_unit_weight else {}
    if description.get("feature_names") is not None:
        fitted["feature_names_in_"] = np.array(description["feature_names"], object)
    if kind is BisectingKMeans:
        fitted["_tree_"] = {"sides": tensors["sides"], "children": tensors["children"]}
    if kind is TableKMeans:
        scale = {name: tensors[name] for name in ("overall", "factors")}
        fitted["_table_"] = {name: description[name] for name in ("columns", "library")} | scale
    if kind is MiniBatchKMeans and "counts" in tensors:
        state = description.get("numpy_random")
        fitted["_stream_"] = {
            "counts": tensors["counts"],
            "random": None if state is None else generator_from_state(state).get_state(legacy=False),
            "rows_since_reassignment": description.get("rows_since_reassignment") or 0,
        }
    model._replace_fit(**{model._array_name: centers}, n_features_in_=description["n_features"], **fitted)
    # Preparing the centres checks them against the columns.
    if isinstance(model, TableKMeans) and len(model._codebook().schema.columns) != model.n_features_in_:
        raise ValueError("it has two numbers of columns.")
    return model
