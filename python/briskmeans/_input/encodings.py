"""Decodes dictionary, run-end, categorical and sparse columns into plain ones.

The libraries' own conversions of these to NumPy cannot be trusted with a missing cell. Arrow, for one, gives
it the dictionary's last value. In a plain column it is a null or a NaN, which every conversion keeps.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow

from .slices import in_background


def decoded(X: Any) -> Any:
    """A frame or a column of pandas or Arrow, with its encoded numbers decoded.

    Anything else is returned as it is. Polars encodes only text, and keeps its nulls.
    """
    if (pd := get_pandas()) is not None:
        if isinstance(X, pd.DataFrame):
            return _pandas_frame(X)
        if isinstance(X, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            return _pandas_column(X) if _is_encoded_in_pandas(X.dtype) else X
    if (pa := get_pyarrow()) is not None:
        if isinstance(X, pa.Table | pa.RecordBatch) and any(map(_is_encoded_in_arrow, X.schema.types)):
            return type(X).from_arrays([decoded(column) for column in X.columns], X.column_names)
        if isinstance(X, pa.Array | pa.ChunkedArray) and _is_encoded_in_arrow(X.type):
            return in_background(partial(_arrow_column, X), len(X))
    return X


def _is_encoded_in_pandas(dtype: Any) -> bool:
    pd = get_pandas()
    if isinstance(dtype, pd.CategoricalDtype):
        # Other categories become objects, among which pandas marks a missing cell with NaN.
        return dtype.categories.dtype.kind in "biuf"
    if isinstance(dtype, pd.SparseDtype):
        return dtype.subtype.kind in "biufO"
    return hasattr(dtype, "pyarrow_dtype") and _is_encoded_in_arrow(dtype.pyarrow_dtype)


def _pandas_frame(frame: Any) -> Any:
    if not any(map(_is_encoded_in_pandas, set(frame.dtypes))):
        return frame
    plain = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if _is_encoded_in_pandas(dtype):
            plain.isetitem(position, _pandas_column(frame.iloc[:, position]).array)
    return plain


def _pandas_column(column: Any) -> Any:
    pd, array = get_pandas(), getattr(column, "array", column)
    if isinstance(array, pd.Categorical):
        values = array.categories.array.take(array.codes, allow_fill=True)
    elif isinstance(array, pd.arrays.SparseArray):
        values = _dense(array)
    else:
        values = pd.arrays.ArrowExtensionArray(decoded(get_pyarrow().array(array)))
    return pd.Series(values, copy=False)


def _dense(sparse: Any) -> Any:
    """The values of a sparse array. pandas' `to_dense` would cast a missing fill value to an integer."""
    stored, fill = sparse.sp_values, sparse.fill_value
    if len(stored) == len(sparse):
        return stored
    if get_pandas().isna(fill):
        dense = np.full(len(sparse), np.nan, np.promote_types(stored.dtype, np.float32))
    else:
        dense = np.full(len(sparse), fill, stored.dtype)
    dense[sparse.sp_index.to_int_index().indices] = stored
    return dense


def _is_encoded_in_arrow(kind: Any) -> bool:
    """Whether this type is or contains a dictionary, a run-end encoding or a list view."""
    pa = get_pyarrow()
    if isinstance(kind, pa.BaseExtensionType):
        return _is_encoded_in_arrow(kind.storage_type)
    if pa.types.is_struct(kind):
        return any(_is_encoded_in_arrow(field.type) for field in kind)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType | pa.ListViewType | pa.LargeListViewType):
        return True
    return hasattr(kind, "value_type") and _is_encoded_in_arrow(kind.value_type)


def _arrow_column(array: Any) -> Any:
    pa, kind = get_pyarrow(), array.type
    if not _is_encoded_in_arrow(kind):
        return array
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([_arrow_column(chunk) for chunk in array.chunks or [pa.nulls(0, kind)]])
    if isinstance(kind, pa.BaseExtensionType):
        return _arrow_column(array.storage)
    if pa.types.is_dictionary(kind):
        return taken(array.dictionary, array.indices)
    if pa.types.is_run_end_encoded(kind):
        # The run ends of a slice are still those of the whole array.
        ends = np.clip(array.run_ends.to_numpy().astype(np.int64) - array.offset, 0, len(array))
        return taken(array.values, np.arange(len(ends)).repeat(np.diff(ends, prepend=0)))
    if pa.types.is_struct(kind):
        fields = [_arrow_column(array.field(index)) for index in range(kind.num_fields)]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=array.is_null())
    lengths = array.value_lengths().fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, _arrow_column(array.flatten()), mask=array.is_null())


def taken(values: Any, indices: Any) -> Any:
    """`values.take(indices)` for an Arrow array of any type, decoded."""
    pa = get_pyarrow()
    if pa.types.is_string(values.type) or pa.types.is_string_view(values.type):
        # Arrow has no `take` for string views, and an array of ordinary strings is limited to 2 GB.
        values = values.cast(pa.large_string())
    return _arrow_column(values).take(indices)
