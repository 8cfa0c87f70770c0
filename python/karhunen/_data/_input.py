"""Users' data, in a form that the extension reads in place.

`read_rows` is the one reader of tables, and `read_rowwise` and `_labels.read` are those of a value for each row.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._base._messages import show
from karhunen._data import _columns, _containers, _frames, _stores, _vectors
from karhunen._data._numbers import (
    DENSE_TYPES,
    READABLE,
    finite,
    floats,
    is_single,
    is_sparse,
    numbers,
    place_of,
    without_offset,
)

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Array, Cells, Chunks, Data, FloatArray, Names

__all__ = [
    "FIT_GAPS",
    "Rows",
    "aligned",
    "check_weights",
    "column_label",
    "finite",
    "floats",
    "is_records",
    "is_sparse",
    "is_table",
    "numbers",
    "read_columnwise",
    "read_rows",
    "read_rowwise",
    "read_symmetric",
    "read_variables",
    "read_weights",
    "readable",
    "without_offset",
]

FIT_GAPS = 'Pass missing="fit" to fit around gaps.'


class Rows:
    """A table of numbers, with the names of its columns and the labelled table that it came from, if it had them."""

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

    def with_mask(self) -> tuple[Rows, Array | None]:
        """Rows whose gaps may hold anything, and a byte for each cell that marks them. It spares integers a copy."""
        return self, None

    def require_cells(self) -> None:
        if 0 in (shape := self.shape):
            raise ValueError(f"{self.name} has no {'columns' if shape[0] else 'rows'}.")

    def wrap(self, values: Array, names: Sequence[Any] | None) -> Data:
        """`values`, which has a row for each of these rows, in the kind of table that they came in."""
        return values if self.frame is None else _frames.like(self.frame, values, names)

    def not_finite(self, error: Exception, remedy: str = FIT_GAPS) -> ValueError:
        """Words the extension's `NotFiniteError`. `remedy` is that for a missing value."""
        row, column, missing = error.args
        place = f"row {row}, {column_label(column, self.names)}{_frames.row_note(self.frame, row)}"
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


class _NarrowRows(Rows):
    """Cells that NumPy could only hold in a wider type: bfloat16, or masked integers. That waits for `cells`."""

    __slots__ = ("_stored",)

    def __init__(self, stored: Cells, name: str, names: Names | None, frame: Data) -> None:
        self._stored, self.name, self.names, self.frame = stored, name, names, frame

    def __getattr__(self, attribute: str) -> Cells:
        if attribute != "cells":
            raise AttributeError(attribute)
        stored, name = self._stored, self.name
        self.cells = (
            readable(stored, name, self.names, self.frame) if isinstance(stored, list) else numbers(stored, name)
        )
        return self.cells

    @property
    def shape(self) -> tuple[int, int]:
        return Rows(self._stored).shape

    @property
    def in_place(self) -> Cells:
        return self._stored if type(self._stored) is np.ndarray else self.cells

    def with_mask(self) -> tuple[Rows, Array | None]:
        if not isinstance(self._stored, list):
            return self, None
        columns, mask = list(self._stored), np.zeros(self.shape, np.uint8)
        for j, column in enumerate(columns):
            if _is_masked_integers(column):
                columns[j], mask[:, j] = np.ma.getdata(column), np.ma.getmask(column)
        return Rows(readable(columns, self.name, self.names, self.frame), self.name, self.names, self.frame), mask


def _is_masked_integers(column: Array) -> bool:
    return type(column) is not np.ndarray and column.dtype.kind in "iub" and column.itemsize < 8


def _of_array(array: Array, name: str, names: Names | None, frame: Data) -> Rows:
    """The rows of a 2-D array of any type, which may be masked."""
    if type(array) is np.ndarray and array.dtype in READABLE:
        return Rows(array, name, names, frame)
    if array.dtype.hasobject and array.size:
        # Column by column, an error has the column's name.
        return Rows(readable(list(array.T), name, names, frame), name, names, frame)
    if array.dtype.type is _containers.BFLOAT16_BITS.type:
        return _NarrowRows(array, name, names, frame)
    return Rows(numbers(array, name), name, names, frame)


def _read_chunks(frame: Data, name: str, names: Names | None) -> Rows | None:
    """The frame as its chunks, if it has long ones whose columns can all be read in place, with the same types."""
    try:
        parts = [_columns.columns(part, name, names) for part in _frames.long_chunks(frame)]
    except ValueError:
        # The whole frame gives the error with the right row, or shows the length of vectors that one chunk lacks.
        return None
    chunks = tuple(cells if isinstance(cells, list) else list(cells.T) for cells, _ in parts)
    forms = {tuple((x.dtype, x.strides[0]) for x in columns) for columns in chunks}
    if any(type(x) is not np.ndarray for columns in chunks for x in columns):
        return None
    if len(forms) != 1 or not all(dtype in READABLE and step == dtype.itemsize for dtype, step in forms.pop()):
        return None
    return _ChunkedRows(chunks, name, parts[0][1], frame)


def column_label(column: int, names: Names | None) -> str:
    return f"column {column}" if names is None or column >= len(names) else f"column {show(names[column])}"


def read_rows(data: Data, name: str = "X", names: Names | None = None, *, flat: bool = False) -> Rows:
    """Reads a table. Missing values become NaN.

    Labelled columns are picked by `names`, if given. `flat` allows a single row, as a 1-D array or with labels.
    """
    if type(data) is np.ndarray and (data.ndim == 2 or (flat and data.ndim == 1)) and data.dtype in READABLE:
        return Rows(data, name, names)
    if isinstance(data, Rows):
        return data
    # A service scores one dict of floats at a time, and the questions below would take longer than that.
    row = _core.read_floats([*map(data.get, names)]) if type(data) is dict and flat and names else None
    if row is not None and row.ndim == 1:
        return Rows(row, name, names)
    if type(data) not in DENSE_TYPES:
        if _frames.is_frame(data):
            return _read_frame(data, name, names)
        _stores.require_two_dimensions(data, name)
    if (kind := _containers.kind_of(data)) or type(data) is np.ndarray:
        data = _containers.loaded(data)
        if _frames.is_frame(data):
            return _read_frame(data, name, names)
        if _containers.holds_vectors(data) and not _is_record_of_vectors(data, names):
            frame = None if _frames.row_index(data) is None else data
            return _of_array(_vectors.of_column(data, name), name, names, frame)
        if kind == "tensor" and (data := _containers.with_gaps(*_containers.unpack(data, name))).ndim == 2:
            return _of_array(data, name, names, None)
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        places, names = _frames.label_places(data, name, names)
        columns = _frames.picked(data, places or ())
        if all(column.ndim == 1 for column in columns):
            return Rows(readable(columns, name, names), name, names)
    if is_records(data):
        data, names = _read_records(data, name, names)
    values, names = _unlabelled(data, name, names) if flat or not _frames.is_series(data) else (data, names)
    cells = numbers(values, name)
    if cells.ndim == 2 and isinstance(data, (Mapping, tuple)) and _frames.column_labels(data) is not None:
        # Each label has a column.
        cells = cells.T
    if cells.ndim != 2 and not (flat and cells.ndim == 1):
        column = f"{name}.reshape(-1, 1)" if isinstance(data, np.ndarray) else f"np.asarray({name}).reshape(-1, 1)"
        remedy = f"For a single column, pass {column}." if cells.ndim == 1 else "Reshape it."
        raise ValueError(f"{name} must have 2 dimensions, rows by columns, but has the shape {cells.shape}. {remedy}")
    return Rows(cells, name, names, data if cells.ndim == 2 and _frames.row_index(data) is not None else None)


def _read_frame(frame: Data, name: str, names: Names | None) -> Rows:
    if _frames.may_have_long_chunks(frame) and (chunked := _read_chunks(frame, name, names)):
        return chunked
    columns, names = _columns.columns(frame, name, names)
    if not isinstance(columns, list):
        return _of_array(columns, name, names, frame)
    if not all(type(x) is np.ndarray and x.dtype in READABLE for x in columns):
        if any(map(_is_masked_integers, columns)):
            return _NarrowRows(columns, name, names, frame)
        columns = readable(columns, name, names, frame)
    return Rows(columns or np.empty((len(frame), 0)), name, names, frame)


def readable(columns: list[Array], name: str, names: Names | None, frame: Data = None) -> list[Array]:
    """The columns of a table, each in a type that the extension reads."""
    return [
        x if type(x) is np.ndarray and x.dtype in READABLE else numbers(x, name, column_label(j, names), frame)
        for j, x in enumerate(columns)
    ]


def _unlabelled(data: Data, name: str, names: Names | None) -> tuple[Data, Names | None]:
    """The values of a row or an array in the order of `names`, and those names or else its own."""
    if type(data) is list:
        return data, names
    if names is None and isinstance(data, Mapping):
        raise TypeError(
            f"{name} is a {type(data).__name__}, but there are no names of columns to match its keys with. "
            "Pass a table, such as a pandas DataFrame, or a list of the values."
        )
    try:
        places, names = _frames.label_places(data, name, names)
    except ValueError:
        if names is None or not _is_record_of_vectors(data, names):
            raise
        return _spread_record(data, name, names), names
    return data if places is None else _frames.picked(data, places), names


def _is_record_of_vectors(data: Data, names: Names | None) -> bool:
    """Whether `data` is a labelled row in which a vector stands for some of `names`."""
    if names is None or not (isinstance(data, (Mapping, tuple)) or _containers.is_instance(data, "pandas", "Series")):
        return False
    vectors = [label for label, length in _vectors.sources(names, ()).items() if length]
    return bool(vectors) and vectors[0] in (_frames.column_labels(data) or ())


def _spread_record(record: Data, name: str, names: Names, *, repeat: bool = False) -> list[Any]:
    """The values of such a row in the order of `names`. With `repeat`, one number serves for a whole vector."""
    sources = _vectors.sources(names, tuple(_frames.column_labels(record) or ()))
    values = []
    for value, (label, length) in zip(_frames.by_label(record, name, tuple(sources)), sources.items(), strict=True):
        if length is None or (repeat and not _containers.depth(value)):
            values += [value] * (length or 1)
        else:
            cells = numbers([value], name)
            cells = _vectors.of_length(cells.reshape(1, -1) if cells.ndim > 1 else cells, length, name, label)
            values += cells[0].tolist()
    return values


def is_records(data: Data) -> bool:
    """Whether `data` is a list of rows that have labels, such as dicts or namedtuples."""
    if not isinstance(data, (list, tuple)) or not data or type(data[0]) in (float, int, list, tuple):
        return False
    return _containers.depth(data[0]) <= 1 and _frames.column_labels(data[0]) is not None


def is_table(data: Data) -> bool:
    """Whether `data` is a column of vectors, or has rows and labelled columns, which `read_rows` matches by name."""
    if _containers.holds_vectors(data):
        return True
    if type(data) is np.ndarray and not data.dtype.names:
        return False
    if _frames.is_frame(data) or is_records(data) or _containers.kind_of(data) == "stream":
        return True
    return not isinstance(data, tuple) and _frames.column_labels(data) is not None and _containers.depth(data) == 2


def _read_records(records: Sequence[Any], name: str, names: Names | None) -> tuple[list[Any], Names | None]:
    """The values of each record, in the order of `names` or else of the first record's labels."""
    rows = []
    for i, record in enumerate(records):
        values, names = _unlabelled(record, f"{name}[{i}]", names)
        rows.append(values)
    return rows, names


def read_variables(data: Data, name: str) -> Rows:
    """As `read_rows`, but a 1-D array or a series is a single column."""
    data = _containers.loaded(data)
    if _frames.is_series(data):
        data = data.to_frame()
    if is_table(data):
        return read_rows(data, name)
    cells = numbers(data, name)
    return read_rows(cells[:, None] if cells.ndim == 1 else cells, name)


def read_rowwise(data: Data, name: str, rows: Rows) -> FloatArray | None:
    """A number for each of `rows`, such as its weight, or None. It is left to the caller to check the values."""
    if data is None:
        return None
    if type(data) is not np.ndarray:
        _frames.check_index(data := _containers.loaded(data), name, rows.frame)
    values = floats(data, name)
    if values.shape != rows.shape[:1]:
        raise ValueError(
            f"{name} has the shape {values.shape}, but {rows.name} has {rows.shape[0]} rows. Pass one number for each."
        )
    if (
        rows.frame is not None
        and name in ("weights", "counts")
        and not _frames.is_default(_frames.row_index(rows.frame))
    ):
        # The extension would refuse a bad weight too, but it cannot name the row by its label.
        check_weights(values, name, rows.frame)
    return values


def read_weights(data: Data, name: str, rows: Rows) -> FloatArray | None:
    """A weight for each of `rows` that is finite and not negative, or None."""
    masses = read_rowwise(data, name, rows)
    return None if masses is None else check_weights(masses, name, rows.frame)


def check_weights(masses: FloatArray, name: str, frame: Data = None) -> FloatArray:
    """`masses`, unless one is negative or not finite. `frame` has the labels of their rows."""
    if masses.size and not (masses.min() >= 0 and masses.max() < np.inf):
        place = place_of(int(np.argmin((masses >= 0) & (masses < np.inf))), masses)
        note = _frames.row_note(frame, place[0])
        raise ValueError(
            f"{name} has {masses[place]} at {'row' if note else 'index'} {place[0] if len(place) == 1 else place}"
            f"{note}, but must be finite and not negative. Use 0 to leave a row out."
        )
    return masses


def read_columnwise(data: Data, name: str, names: Names | None) -> FloatArray:
    """A finite number for each column. If they are labelled, they are matched with `names`.

    A column of vectors may have one number for all its entries.
    """
    if _frames.is_frame(data):
        # polars returns a statistic of the columns as a table of one row.
        row = read_rows(data, name, names).array()
        data = row[0] if len(row) == 1 else row
    elif names is not None and _is_record_of_vectors(data, names):
        data = _spread_record(data, name, names, repeat=True)
    values = floats(data if type(data) is np.ndarray else _frames.by_label(data, name, names), name)
    if values.ndim != 1:
        raise ValueError(f"{name} has the shape {values.shape}. Pass one number for each column.")
    return finite(values, name)


def aligned(matrix: Data, name: str, *, by_rows: bool = False) -> Data:
    """A square table that has the same labels on both axes, with both in the order of its columns, or of its rows."""
    index = _frames.row_index(matrix)
    if index is None or matrix.ndim != 2:
        return matrix
    labels, values = (
        (matrix.columns, matrix) if _frames.is_frame(matrix) else (_frames.row_index(matrix.T), matrix.data)
    )
    if labels is None or index.equals(labels) or len(index) != len(labels) or set(index) != set(labels):
        return values
    if by_rows:
        return numbers(values, name)[:, _frames.positions(labels.tolist(), tuple(index.tolist()), name)]
    return numbers(values, name)[_frames.positions(index.tolist(), tuple(labels.tolist()), name)]


def read_symmetric(data: Data, name: str, *, stack: bool = False) -> FloatArray:
    """A finite symmetric matrix, or with `stack` any array of them. Rounding may have made the halves differ."""
    given = numbers(data if type(data) is np.ndarray else aligned(data, name), name)
    matrix = finite(floats(given, name), name)
    if (
        matrix.ndim < 2
        or (matrix.ndim > 2 and not stack)
        or matrix.shape[-1] != matrix.shape[-2]
        or not matrix.shape[-1]
    ):
        raise ValueError(f"{name} must be a square matrix, but has the shape {matrix.shape}.")
    outcome = _core.symmetrize(matrix, 1e-5 if is_single(given.dtype) else 1e-10)
    if isinstance(outcome, int):
        place, mirrored = place_of(outcome, matrix), matrix.swapaxes(-1, -2)
        raise ValueError(
            f"{name} is not symmetric: it has {matrix[place]} at {place} but {mirrored[place]} across the diagonal. "
            "Fill in both triangles alike."
        )
    return matrix if outcome is None else outcome
