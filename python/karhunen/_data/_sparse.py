"""SciPy's sparse matrices, checked and in a form that the extension reads in place.

SciPy's own conversions trust the index arrays, and its flags for sorted and canonical form can be stale. So the arrays
are checked before anything else touches them, and no flag is read.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._data._input import FIT_GAPS, Rows, numbers
from karhunen._data._numbers import is_single

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Array, Data

_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
#: Rows whose result is dense anyway are made dense about this many cells at a time, and at least this many rows.
_BLOCK_CELLS, _BLOCK_ROWS = 1 << 20, 32


class SparseRows(Rows):
    """Rows whose `cells` are a matrix as `read_sparse` returns it."""

    __slots__ = ()

    def not_finite(self, error: Exception, remedy: str = FIT_GAPS) -> ValueError:
        # Only dense rows can have gaps, so the caller's remedy needs those.
        dense = f"Replace it, or use {self.name}.toarray() and {remedy[:1].lower()}{remedy[1:]}"
        return super().not_finite(error, dense)

    def map_blocks(self, work: Callable[[Array], Array]) -> Array:
        """What `work` makes of these rows, a dense block at a time. It has their shape."""
        matrix: Data = self.cells
        rows, cols = matrix.shape
        if rows <= (step := max(_BLOCK_CELLS // cols, _BLOCK_ROWS)):
            return work(matrix.toarray())
        values, matrix = (
            np.empty((rows, cols), np.float32 if matrix.dtype == np.float32 else np.float64),
            matrix.tocsr(),
        )
        for start in range(0, rows, step):
            try:
                values[start : start + step] = work(matrix[start : start + step].toarray())
            except _core.NotFiniteError as error:
                raise _core.NotFiniteError(start + error.args[0], *error.args[1:]) from None
        return values


def read_sparse_rows(data: Data, name: str = "X", *, flat: bool = False) -> Rows:
    """As `read_rows`, for a sparse matrix. `flat` allows a 1-D array, which becomes a dense row."""
    matrix = read_sparse(data, name, flat=flat)
    return SparseRows(matrix, name) if matrix is data or data.ndim == 2 else Rows(matrix.toarray()[0], name)


def read_sparse(data: Data, name: str = "X", *, flat: bool = False) -> Data:
    """A 2-D sparse matrix as CSR or CSC with sorted indices and no duplicates: `data` itself, if it is that already.

    Its cells are those of `data.toarray()`. They are not checked for NaN. With `flat`, a 1-D array becomes one row.
    """
    shape = data.shape
    if len(shape) != 2 and not (flat and len(shape) == 1):
        raise ValueError(f"{name} must have 2 dimensions, but has the shape {shape}. Reshape it.")
    compressed = data.format in ("csr", "csc")
    if compressed and _core.is_canonical(data):
        return data
    numbers(np.empty((0, 0), data.dtype), name)
    try:
        return _canonical(data if compressed else _compressed(data), name)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}. Build it again from valid arrays.") from None


def _canonical(data: Data, name: str) -> Data:
    shape = (data.shape[0] if data.ndim == 2 else 1, data.shape[-1])
    values = numbers(data.data, name)
    values = values.astype(np.float32, copy=False) if is_single(values.dtype) else values
    if not (values.flags.c_contiguous and values.flags.aligned):
        values = values.copy()
    starts, indices, canonical = _checked(data, shape if data.format == "csr" else shape[::-1], 1)
    matrix = type(data)((values, indices, starts), shape, copy=not canonical)
    if not canonical:
        matrix.sum_duplicates()
    return matrix


def _checked(data: Data, shape: tuple[int, int], value_axes: int) -> tuple[Array, Array, bool]:
    """The `indptr` and `indices` of `shape[0]` lines, and whether they are canonical."""
    starts, indices = _index_array(data.indptr, "indptr"), _index_array(data.indices, "indices")
    _require_values(data, len(indices), value_axes)
    return starts, indices, _core.check_indices(starts, indices, shape, len(indices))


def _index_array(array: Array, name: str) -> Array:
    if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype.kind not in "iu":
        raise ValueError(f"{name} is not a 1-D array of integers")
    if array.dtype in _INDEX_TYPES and array.flags.c_contiguous and array.flags.aligned:
        return array
    return array.astype(np.int64)


def _require_values(data: Data, count: int, axes: int) -> None:
    if np.ndim(data.data) != axes or len(data.data) != count:
        raise ValueError(f"data has the shape {np.shape(data.data)}, but there are {count} indices")


def _compressed(data: Data) -> Data:
    """Any other format as CSR, or if it is wide as CSC: the products are fastest along the longer axis."""
    if data.format == "dok":
        data = data.tocoo()
    if data.format == "coo":
        for axis, size in zip(data.coords if data.ndim == 1 else (data.row, data.col), data.shape, strict=True):
            _require_values(data, len(_index_array(axis, "a coordinate")), 1)
            if len(axis) and (axis.min() < 0 or axis.max() >= size):
                raise ValueError(f"a coordinate is negative or not below {size}")
        if data.ndim == 2 and data.shape[1] > data.shape[0]:
            return data.tocsc()
    elif data.format == "bsr":
        _require_values(data, len(data.indices), 3)
        height, width = data.blocksize
        if not height * width or data.shape[0] % height or data.shape[1] % width:
            raise ValueError(f"blocks of the shape {data.blocksize} do not tile it")
        _checked(data, (data.shape[0] // height, data.shape[1] // width), 3)
    elif data.format == "dia":
        _require_values(data, len(_index_array(data.offsets, "offsets")), 2)
        # SciPy counts the entries in the type of the offsets, and if that overflows it writes past its arrays.
        inside = (data.offsets > -data.shape[0]) & (data.offsets < data.shape[1])
        data = type(data)((data.data[inside], data.offsets[inside].astype(np.int64)), data.shape)
    elif len(data.rows) != data.shape[0] or list(map(len, data.rows)) != list(map(len, data.data)):
        raise ValueError("its lists of columns and of values do not agree")
    return data.tocsr()
