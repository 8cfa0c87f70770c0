"""Reads what scikit-learn's estimators take, which is more than `karhunen.fit` does: categories and text too."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_array

from karhunen import _core
from karhunen._data import _containers, _frames, _input
from karhunen._data._numbers import is_single

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Array, Data, FloatArray, Names

_NO_NAN = 'PCA does not accept NaN: impute it first, or use karhunen.fit(X, k, missing="fit").'


def read(X: Data, fitted: Names | None = None) -> tuple[Data, Names | None]:
    """A 2-D array, `Rows` or a sparse matrix, not empty, and the names of its columns.

    scikit-learn checks the names of a frame, and ignores all other labels. Those are matched with the `fitted` names.
    """
    if _is_ready(X):
        return X, None
    names = None
    if _frames.is_frame(X):
        rows = _read_frame(X)
        if isinstance(rows.cells, list) and all(rows.shape):
            # Separate columns are read in place. Without their frame they give arrays, as scikit-learn expects.
            return _input.Rows(rows.cells), rows.names
        X, names = rows.array(), rows.names
    elif _input.is_records(X) or _containers.holds_vectors(X) or _containers.is_instance(X, "xarray", "DataArray"):
        rows = _input.read_rows(X, "X", fitted)
        X, names = rows.array(), rows.names
    elif not _input.is_sparse(X):
        X = _as_numbers(X)
    if not _is_ready(X):
        # It converts other sparse formats, and words the errors that scikit-learn's users know.
        X = check_array(X, accept_sparse=("csr", "csc"), ensure_all_finite=False, input_name="X", estimator="PCA")
    return X, names


def _is_ready(X: Data) -> bool:
    """Whether `X` can skip `check_array`, which takes far longer than scoring a row."""
    plain = type(X) is np.ndarray or (_input.is_sparse(X) and X.format in ("csr", "csc"))
    return plain and X.ndim == 2 and 0 not in X.shape and (X.dtype.kind in "fiub" or is_single(X.dtype))


def _as_numbers(data: Data) -> Array:
    """The values, with text parsed. Complex ones are left for `check_array` to refuse."""
    try:
        return _input.numbers(data, "X")
    except TypeError:
        values, masked = _containers.unpack(data, "X")
        if values.dtype.kind not in "USOfiubc":
            raise
    if values.dtype.kind == "c":
        return values
    values = _containers.with_gaps(values, masked)
    with suppress(TypeError):
        return _input.numbers(values, "X")
    return values.astype(np.float64)


def _read_frame(frame: Data) -> _input.Rows:
    """The frame's rows. A column of categories or of text counts if its values are numbers."""
    try:
        return _input.read_rows(frame)
    except TypeError:
        names = _frames.data_names(frame, "X")
        with suppress(TypeError, ValueError):
            columns = [_as_numbers(frame[name]) for name in names]
            if all(column.ndim == 1 and column.dtype.kind != "c" for column in columns):
                return _input.Rows(columns, "X", tuple(names))
        raise


def float_type(X: Data) -> type:
    """The type of the fitted arrays for what `read` gave."""
    single = all(is_single(x.dtype) for x in X.cells) if isinstance(X, _input.Rows) else is_single(X.dtype)
    return np.float32 if single else np.float64


def on_rows(call: Callable[..., Any], X: Data, names: Names | None, *args: Any, **options: Any) -> Any:
    """`call(X, ...)`, with a remedy for a missing value that an estimator's user can follow."""
    try:
        return call(X, *args, **options)
    except ValueError as error:
        if isinstance(error.__context__, _core.NotFiniteError):
            raise _input.Rows([], "X", names).not_finite(error.__context__, _NO_NAN) from None
        raise


def read_counts(sample_weight: Data, rows: int) -> FloatArray | None:
    """A count for each row, matched by position. One number serves for all."""
    if sample_weight is None:
        return None
    counts = _input.floats(sample_weight, "sample_weight")
    if counts.ndim and counts.shape != (rows,):
        raise ValueError(
            f"sample_weight has the shape {counts.shape}, but X has {rows} rows. Pass one number for each."
        )
    return _input.check_weights(counts if counts.ndim else np.full(rows, counts), "sample_weight")
