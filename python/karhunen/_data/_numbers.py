"""Values of any numeric type as an array that the extension reads, with NaN for those that are missing."""

from __future__ import annotations

import sys
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._base._messages import brief, cut
from karhunen._data import _columns, _containers, _frames
from karhunen._data._containers import BFLOAT16_BITS

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Array, Data, FloatArray

#: NumPy's own types that need no conversion. The bfloat16 of ml_dtypes needs none either.
READABLE = frozenset(np.dtype(code) for code in "dfe?bhilqBHILQ")
#: The usual inputs, which need not be asked whether they are sparse or a table.
DENSE_TYPES = (np.ndarray, list)
#: NumPy's mark on a type that another library defines, such as the float8 and int4 of ml_dtypes.
_FOREIGN = 2


def is_sparse(data: object) -> bool:
    sparse = None if type(data) in DENSE_TYPES else sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def is_single(dtype: np.dtype[Any]) -> bool:
    """Whether this is float32, float16 or bfloat16. Rows of those types have the promises and the scores of float32."""
    return dtype.char in "fe" or dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether this is any float type, and so can hold NaN. NumPy does not know bfloat16 for one."""
    return dtype.kind == "f" or is_single(dtype)


def numbers(data: Data, name: str, place: str | None = None, frame: Data = None) -> Array:
    """An array-like of any shape as an array that the extension can read. Missing values become NaN.

    If `data` is a column of a table, messages name its `place` there, and the labels that `frame` has for the rows.
    """
    if type(data) is np.ndarray and data.dtype in READABLE:
        return data
    if type(data) is list and (plain := _core.read_floats(data)) is not None:
        return plain
    if type(data) not in DENSE_TYPES:
        if _frames.library(data) not in (None, "pandas"):
            columns, _ = _columns.columns(data, name, None)
            return np.array([numbers(x, name) for x in columns]).T if isinstance(columns, list) else columns
        _require_array(data, name)
    if isinstance(data, (list, tuple)) and data and type(data[0]) not in (list, np.ndarray, float, int):
        _require_one_order(data, name)
    array, masked = _containers.unpack(data, name)
    if array.dtype.kind == "O":
        return _from_objects(_containers.with_gaps(array, masked), name, place, data if frame is None else frame)
    if array.dtype.type is BFLOAT16_BITS.type:
        array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if array.dtype.kind == "V" and is_single(array.dtype):
        return array if masked is None else np.where(masked, np.float32(np.nan), array.astype(np.float32))
    if array.dtype.isbuiltin == _FOREIGN and np.can_cast(array.dtype, np.float32):
        array = array.astype(np.float32)
    if array.dtype.kind not in "fiub":
        where = place or ("its columns" if array.ndim > 1 else "its values")
        raise TypeError(
            f"{name} has the type {cut(str(array.dtype))} in {where}, but PCA needs real numbers. Convert or drop it."
        )
    given = array
    if array.dtype not in READABLE:
        native = array.dtype.newbyteorder("=")
        with np.errstate(over="ignore"):
            array = array.astype(native if native in READABLE else np.float64)
    if masked is not None:
        array = np.where(masked, np.float32(np.nan), array if array.dtype.kind == "f" else array * 1.0)
    if array.dtype.kind == "f" and given.itemsize > (8 if given.dtype.kind == "f" else 4):
        _require_digits(given, array, name, place)
    return array


def _require_array(data: Data, name: str) -> None:
    """Refuses the containers that mean more than an array of their numbers would say."""
    if is_sparse(data):
        raise TypeError(f"{name} cannot be a sparse matrix here. Pass {name}.toarray().")
    if _containers.fields_of(data) is not None:
        raise TypeError(f"{name} has the type Struct, but must hold numbers. Pass one of its fields.")
    if _containers.is_instance(data, "xarray", "DataArray") and any(dim in data.indexes for dim in data.dims[1:]):
        raise TypeError(
            f"{name} is a DataArray, whose coordinates cannot be matched here. "
            f"Check the order of its dimensions and coordinates, and pass {name}.to_numpy()."
        )


def _require_one_order(parts: Sequence[Data], name: str) -> None:
    """Refuses to stack tables or labelled rows by position if they have the same columns in different orders."""
    labels = (
        _frames.data_names(part, name) if _frames.is_frame(part) else _frames.column_labels(part) for part in parts
    )
    if first := next(labels):
        for i, other in enumerate(labels, 1):
            if other and other != first and set(other) == set(first):
                raise ValueError(f"{name}[{i}] has the labels of {name}[0] in another order. Put all in one order.")


def _require_digits(exact: Array, rounded: Array, name: str, place: str | None) -> None:
    """Refuses a column whose values differ mostly in the digits that rounding them to float64 lost."""
    if not exact.size:
        return
    exact, rounded = _containers.by_column(exact), _containers.by_column(rounded)
    for column in np.flatnonzero(_containers.too_narrow(rounded)):
        observed = ~np.isnan(rounded[:, column])
        values = exact[observed, column].tolist()
        if len(set(values)) > 1 and values != rounded[observed, column].tolist():
            raise ValueError(
                f"{name} has values near {float(values[0]):.6g} in {place or f'column {column}'} that differ in digits "
                "which float64 lacks. Subtract the smallest from them first. Only 64-bit integers in an array or a "
                "table, without gaps, are read exactly."
            )


def _from_objects(array: Array, name: str, place: str | None, frame: Data) -> Array:
    flat = array.ravel().tolist()
    kinds = set(map(type, flat))
    gaps = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType", "MaskedConstant")}
    decimal = getattr(sys.modules.get("decimal"), "Decimal", ())
    if foreign := {kind for kind in kinds - gaps if not issubclass(kind, (Real, decimal, np.bool_))}:
        first = next(i for i, value in enumerate(flat) if type(value) in foreign)
        if array.ndim == 0:
            raise TypeError(f"{name} must be an array or a table of numbers, but is a {type(flat[0]).__name__}.")
        row, *rest = np.unravel_index(first, array.shape)
        where = ", ".join([f"row {row}", *([place] if place else [f"column {j}" for j in rest[-1:]])])
        raise TypeError(
            f"{name} has {brief(flat[first])} at {where}{_frames.row_note(frame, int(row))}, "
            "but PCA needs real numbers. Convert or drop it."
        )
    if kinds == {int} and -(2**63) <= min(flat) <= max(flat) < 2**63:
        return array.astype(np.int64)
    try:
        values = np.array([np.nan if type(x) in gaps else x for x in flat], np.float64).reshape(array.shape)
    except OverflowError:
        raise ValueError(f"{name} has an integer too large for float64. Divide it by a constant.") from None
    _require_digits(array, values, name, place)
    return values


def floats(data: Data, name: str) -> FloatArray:
    """An array-like as aligned float64 in C order, which may be the user's own array."""
    array = np.asarray(numbers(data, name), np.float64, "C")
    return array if array.flags.aligned else array.copy()


def without_offset(column: Array) -> tuple[FloatArray, float]:
    """A column as float64 less an offset, and that offset. It is 0 unless the column is constant, or of long integers.

    Such integers may differ only in digits that float64 lacks.
    """
    low = column.min()
    if column.dtype.kind in "iu" and column.dtype.itemsize == 8:
        return (column - low).astype(np.uint64).astype(np.float64), float(low)
    return (np.zeros(len(column)), float(low)) if low == column.max() else (np.asarray(column, np.float64), 0.0)


def finite(array: FloatArray, name: str) -> FloatArray:
    """`array`, unless it holds NaN or infinity."""
    if (index := _core.first_not_finite(array)) is not None:
        place = place_of(index, array)
        raise ValueError(
            f"{name} has {array[place]} at index {place[0] if len(place) == 1 else place}, but must be finite."
        )
    return array


def place_of(index: int, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(index, array.shape)))
