"""Users' data, in a form that the extension reads in place."""

from __future__ import annotations

import sys
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._data import _columns, _frames

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Array, Cells, Chunks, Data, FloatArray, Names

#: The types that need no conversion.
_READABLE = frozenset(np.dtype(code) for code in "df?bhilqBHILQ")
#: The usual inputs, which need not be asked whether they are sparse or a table.
_DENSE_TYPES = (np.ndarray, list)
FIT_GAPS = 'Pass missing="fit" to fit around gaps.'


class Rows:
    """A table of numbers, with the names of its columns and the frame that it came from, if it had them."""

    __slots__ = ("cells", "frame", "name", "names")

    def __init__(self, cells: Cells, name: str = "X", names: Names | None = None, frame: Data = None) -> None:
        self.cells, self.name, self.names, self.frame = cells, name, names, frame

    @property
    def shape(self) -> tuple[int, int]:
        """A 1-D row counts as one row."""
        cells = self.cells
        if isinstance(cells, list):
            return (len(cells[0]) if cells else 0), len(cells)
        shape = cells.shape
        return shape if len(shape) == 2 else (1, shape[0])

    @property
    def in_place(self) -> Cells | Chunks:
        """`cells`, or the chunks that spare copying them together. Single fits and scoring can take either."""
        return self.cells

    def array(self) -> Array:
        """The cells as one 2-D array, which may be the user's own."""
        if isinstance(self.cells, list):
            return np.array(self.cells).T
        return self.cells[None] if self.cells.ndim == 1 else self.cells

    def require_cells(self) -> None:
        if 0 in (shape := self.shape):
            raise ValueError(f"{self.name} has no {'columns' if shape[0] else 'rows'}.")

    def wrap(self, values: Array, names: Sequence[Any] | None) -> Data:
        """`values`, which has a row for each of these rows, in the kind of table that they came in."""
        return values if self.frame is None else _frames.like(self.frame, values, names)

    def not_finite(self, error: Exception, remedy: str = FIT_GAPS) -> ValueError:
        """Words the extension's `NotFiniteError`. `remedy` is that for a missing value."""
        row, column, missing = error.args
        place = f"row {row}, {column_label(column, self.names)}"
        if missing:
            return ValueError(f"{self.name} is missing a value at {place}. {remedy}")
        return ValueError(f"{self.name} has an infinite value at {place}. Replace it, or leave the row out.")


class _ChunkedRows(Rows):
    """A frame that is stored in chunks of rows. They are joined only if `cells` is asked for."""

    __slots__ = ("_chunks",)

    def __init__(self, chunks: Chunks, name: str, names: Names | None, frame: Data) -> None:
        self._chunks, self.name, self.names, self.frame = chunks, name, names, frame

    def __getattr__(self, attribute: str) -> Cells:
        if attribute != "cells":
            raise AttributeError(attribute)
        self.cells = [np.concatenate(parts) for parts in zip(*self._chunks, strict=True)]
        return self.cells

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.frame), len(self._chunks[0])

    @property
    def in_place(self) -> Chunks:
        return self._chunks


def _read_chunks(frame: Data, name: str, names: Names | None) -> Rows | None:
    """The frame as its chunks, if it has long ones whose columns can all be read in place, with the same types."""
    parts = [_columns.columns(part, name, names) for part in _frames.long_chunks(frame)]
    chunks = tuple(cells if isinstance(cells, list) else list(cells.T) for cells, _ in parts)
    forms = {tuple((x.dtype, x.strides[0]) for x in columns) for columns in chunks}
    if len(forms) != 1 or not all(dtype in _READABLE and step == dtype.itemsize for dtype, step in forms.pop()):
        return None
    return _ChunkedRows(chunks, name, parts[0][1], frame)


def column_label(column: int, names: Names | None) -> str:
    return f"column {column}" if names is None or column >= len(names) else f"column {names[column]!r}"


def is_sparse(data: object) -> bool:
    sparse = None if type(data) in _DENSE_TYPES else sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def read_rows(data: Data, name: str = "X", names: Names | None = None, *, flat: bool = False) -> Rows:
    """Reads a table. Missing values become NaN.

    A frame's columns are picked by `names`, if given. `flat` allows a single row as a 1-D array.
    """
    if type(data) is np.ndarray and (data.ndim == 2 or (flat and data.ndim == 1)) and data.dtype in _READABLE:
        return Rows(data, name, names)
    if isinstance(data, Rows):
        return data
    if type(data) not in _DENSE_TYPES and _frames.is_frame(data):
        if _frames.may_have_long_chunks(data) and (chunked := _read_chunks(data, name, names)):
            return chunked
        columns, names = _columns.columns(data, name, names)
        if isinstance(columns, list):
            arrays = [
                x if x.dtype in _READABLE else numbers(x, name, column_label(j, names)) for j, x in enumerate(columns)
            ]
            return Rows(arrays, name, names, data)
        return Rows(columns if columns.dtype in _READABLE else numbers(columns, name), name, names, data)
    cells = numbers(_frames.by_label(data, name, names) if flat and names else data, name)
    if cells.ndim != 2 and not (flat and cells.ndim == 1):
        remedy = f"For a single column, pass {name}.reshape(-1, 1)." if cells.ndim == 1 else "Reshape it."
        raise ValueError(f"{name} must have 2 dimensions, rows by columns, but has the shape {cells.shape}. {remedy}")
    return Rows(cells, name, names)


def read_variables(data: Data, name: str) -> Rows:
    """As `read_rows`, but a 1-D array or a series is a single column."""
    if _frames.is_series(data):
        data = data.to_frame()
    if _frames.is_frame(data):
        return read_rows(data, name)
    cells = numbers(data, name)
    return read_rows(cells[:, None] if cells.ndim == 1 else cells, name)


def numbers(data: Data, name: str, place: str | None = None) -> Array:
    """An array-like of any shape as an array that the extension can read. Missing values become NaN."""
    if type(data) is np.ndarray and data.dtype in _READABLE:
        return data
    if type(data) is list and (plain := _core.read_floats(data)) is not None:
        return plain
    if is_sparse(data):
        raise TypeError(f"{name} cannot be a sparse matrix here. Pass {name}.toarray().")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular. Give all its rows the same length. ({error})") from None
    if isinstance(data, (list, tuple)) and (array.dtype.kind in "US" or _may_have_rounded(array)):
        array = np.array(data, dtype=object)
    masked = _mask(data, array.shape)
    if array.dtype.kind == "O":
        return _from_objects(array if masked is None else np.where(masked, np.nan, array), name, place)
    if array.dtype.kind not in "fiub":
        where = place or ("its columns" if array.ndim > 1 else "its values")
        raise TypeError(
            f"{name} has the type {array.dtype} in {where}, but PCA needs real numbers. Convert or drop it."
        )
    given = array
    if array.dtype not in _READABLE:
        native = array.dtype.newbyteorder("=")
        with np.errstate(over="ignore"):
            array = array.astype(native if native in _READABLE else np.float64)
    if masked is not None:
        array = np.where(masked, np.float32(np.nan), array if array.dtype.kind == "f" else array * 1.0)
    if array.dtype.kind == "f" and given.itemsize > (8 if given.dtype.kind == "f" else 4):
        _require_digits(given, array, name, place)
    return array


def _mask(data: Data, shape: tuple[int, ...]) -> Array | None:
    """The masked cells of a masked array, or of those within nested lists of this `shape`, if there are any."""
    masking = sys.modules.get("numpy.ma")
    if masking is None:
        return None
    if isinstance(data, masking.MaskedArray):
        return data.mask if masking.is_masked(data) else None
    if not isinstance(data, (list, tuple)) or (len(shape) < 3 and masking.MaskedArray not in set(map(type, data))):
        return None
    parts = [_mask(part, shape[1:]) for part in data]
    if all(part is None for part in parts):
        return None
    return np.array([np.zeros(shape[1:], bool) if part is None else part for part in parts])


def _may_have_rounded(array: Array) -> bool:
    """Whether NumPy, which makes floats of a list's integers if they stand beside floats, may have lost digits."""
    if array.dtype != np.float64 or not np.count_nonzero(np.abs(array) >= 2**53):
        return False
    return bool(_columns.too_narrow(_by_column(array)).any())


def _by_column(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)


def _require_digits(exact: Array, rounded: Array, name: str, place: str | None) -> None:
    """Refuses a column whose values differ mostly in the digits that rounding them to float64 lost."""
    if not exact.size:
        return
    exact, rounded = _by_column(exact), _by_column(rounded)
    for column in np.flatnonzero(_columns.too_narrow(rounded)):
        observed = ~np.isnan(rounded[:, column])
        values = exact[observed, column].tolist()
        if len(set(values)) > 1 and values != rounded[observed, column].tolist():
            raise ValueError(
                f"{name} has values near {float(values[0]):.6g} in {place or f'column {column}'} that differ in digits "
                "which float64 lacks. Subtract the smallest from them first. Only 64-bit integers in an array or a "
                "table, without gaps, are read exactly."
            )


def _from_objects(array: Array, name: str, place: str | None) -> Array:
    flat = array.ravel().tolist()
    kinds = set(map(type, flat))
    gaps = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType", "MaskedConstant")}
    if foreign := {kind for kind in kinds - gaps if not issubclass(kind, (Real, Decimal, np.bool_))}:
        first = next(i for i, value in enumerate(flat) if type(value) in foreign)
        if array.ndim == 0:
            raise TypeError(f"{name} must be an array or a table of numbers, but is a {type(flat[0]).__name__}.")
        row, *rest = np.unravel_index(first, array.shape)
        where = ", ".join([f"row {row}", *([place] if place else [f"column {j}" for j in rest[-1:]])])
        raise TypeError(f"{name} has {flat[first]!r} at {where}, but PCA needs real numbers. Convert or drop it.")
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
        place = _place(index, array)
        raise ValueError(
            f"{name} has {array[place]} at index {place[0] if len(place) == 1 else place}, but must be finite."
        )
    return array


def _place(index: int, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(index, array.shape)))


def read_rowwise(data: Data, name: str, rows: Rows) -> FloatArray | None:
    """A number for each of `rows`, such as its weight, or None. The values are not checked."""
    if data is None:
        return None
    _frames.check_index(data, name, rows.frame)
    values = floats(data, name)
    if values.shape != rows.shape[:1]:
        raise ValueError(
            f"{name} has the shape {values.shape}, but {rows.name} has {rows.shape[0]} rows. Pass one number for each."
        )
    return values


def read_columnwise(data: Data, name: str, names: Names | None) -> FloatArray:
    """A finite number for each column. If they are labelled, they are matched with `names`."""
    values = floats(_frames.by_label(data, name, names), name)
    if values.ndim != 1:
        raise ValueError(f"{name} has the shape {values.shape}. Pass one number for each column.")
    return finite(values, name)


def read_symmetric(data: Data, name: str, *, stack: bool = False) -> FloatArray:
    """A finite symmetric matrix, or with `stack` any array of them. Rounding may have made the halves differ."""
    given = numbers(data, name)
    matrix = finite(floats(given, name), name)
    if (
        matrix.ndim < 2
        or (matrix.ndim > 2 and not stack)
        or matrix.shape[-1] != matrix.shape[-2]
        or not matrix.shape[-1]
    ):
        raise ValueError(f"{name} must be a square matrix, but has the shape {matrix.shape}.")
    outcome = _core.symmetrize(matrix, 1e-5 if given.itemsize == 4 and given.dtype.kind == "f" else 1e-10)
    if isinstance(outcome, int):
        place, mirrored = _place(outcome, matrix), matrix.swapaxes(-1, -2)
        raise ValueError(
            f"{name} is not symmetric: it has {matrix[place]} at {place} but {mirrored[place]} across the diagonal. "
            "Fill in both triangles alike."
        )
    return matrix if outcome is None else outcome
