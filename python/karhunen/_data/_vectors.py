"""Columns of equally long vectors, such as embeddings. One of length d counts as d columns, named "x[0]", "x[1]", ...

Each kind becomes a 2-D array, which shares the column's memory if that is one run of numbers without nulls. A null
vector is a row of gaps. Where no vector shows the length, the array has no columns.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._messages import show
from karhunen._data import _containers
from karhunen._data._containers import BFLOAT16_BITS, is_arrow_list, is_gap, is_polars_list

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

    from karhunen._base._types import Array, Data, Names


class RaggedError(Exception):
    """Its arguments are a row and its vector's length, and the length of the first vector."""

    def worded(self, name: str, label: Any = None) -> ValueError:
        """Return the error for the user, who knows the column by this `label`, unless it came alone."""
        row, length, usual = self.args
        return ValueError(
            f"{name} has a vector of length {length} at row {row}{_in_column(label)}, but the first has the length "
            f"{usual}. Give all vectors the same length."
        )


class NoLengthError(ValueError):
    """No vector of a column shows its length. A caller that knows it can take the rows for gaps."""


def _common_length(lengths: Array, present: Array) -> int:
    """Return the one length of the vectors in the rows that are `present`, or 0 if there are none."""
    if not present.any():
        return 0
    usual = int(lengths[present.argmax()])
    if (differs := present & (lengths != usual)).any():
        raise RaggedError(row := int(differs.argmax()), int(lengths[row]), usual)
    return usual


def _as_rows(values: Array, mask: Array | None, present: Array, length: int) -> Array:
    """Return the cells of the vectors that are `present`, in any shape, as rows of this `length`. Gaps are masked."""
    count = np.count_nonzero(present)
    shape = (count, length)
    values, mask = values.reshape(shape), None if mask is None else mask.reshape(shape)
    if count < len(present):
        whole, gaps = np.zeros((len(present), shape[1]), values.dtype), np.ones((len(present), shape[1]), bool)
        whole[present], gaps[present] = values, False if mask is None else mask
        values, mask = whole, gaps
    return values if mask is None else np.ma.masked_array(values, mask)


def from_arrow(column: Data) -> Array:
    """Read an Arrow column of lists or tensors. Nested lists are flattened."""
    from pyarrow import compute

    arrow, size = sys.modules["pyarrow"], len(column)
    if isinstance(column.type, arrow.BaseExtensionType):
        parts = [chunk.storage for chunk in getattr(column, "chunks", [column])]
        column = arrow.chunked_array(parts, column.type.storage_type)
    present = column.is_valid().to_numpy(zero_copy_only=False) if column.null_count else np.ones(size, bool)
    length = getattr(column.type, "list_size", None) or _common_length(
        compute.list_value_length(column).to_numpy(zero_copy_only=False), present
    )
    # This leaves out the cells of null vectors, and those beyond a slice.
    cells = compute.list_flatten(column)
    if is_arrow_list(cells.type):
        return _nested(from_arrow, cells, length, present)
    if _is_bfloat16(column.type.value_field):
        return _as_rows(*_bfloat16(cells), present, length)
    return _as_rows(*_containers.unpack(cells, "X"), present, length)


def _nested(read: Callable[[Data], Array], items: Data, length: int, present: Array) -> Array:
    """Return the rows of vectors of this `length`, whose `items` are vectors again."""
    try:
        inner = read(items)
    except RaggedError as error:
        raise RaggedError(int(np.flatnonzero(present)[error.args[0] // length]), *error.args[1:]) from None
    return _as_rows(*_containers.unpack(inner, "X"), present, length * inner.shape[1])


def _is_bfloat16(field: Data) -> bool:
    """Tell whether a field has an extension type for bfloat16, which Arrow lacks. Lance stores embeddings so."""
    name = (
        getattr(field.type, "extension_name", None) or (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    )
    return bool(name.endswith("bfloat16") and getattr(field.type, "storage_type", field.type).bit_width == 16)


def _bfloat16(cells: Data) -> tuple[Array, Array | None]:
    cells = cells.combine_chunks() if hasattr(cells, "chunks") else cells
    storage: Data = getattr(cells, "storage", cells)
    bits, mask = _containers.unpack(storage.view(sys.modules["pyarrow"].uint16()), "X")
    return bits.view(BFLOAT16_BITS), mask


def from_polars(column: Data) -> Array:
    """Read a polars column of lists or arrays. Nested ones are flattened."""
    present = column.is_not_null().to_numpy() if column.null_count() else np.ones(len(column), bool)
    length = getattr(column.dtype, "size", None) or _common_length(column.list.len().to_numpy(), present)
    # Exploding nothing can leave a null.
    cells = (column.drop_nulls() if column.null_count() else column).explode()[: length * np.count_nonzero(present)]
    if is_polars_list(cells.dtype):
        return _nested(from_polars, cells, length, present)
    return _as_rows(*_containers.unpack(cells, "X"), present, length)


def from_objects(cells: Array) -> Array:
    """Read a 1-D array of arrays or lists, as a pandas column holds them. That takes a copy."""
    present = np.fromiter((not is_gap(cell) for cell in cells), bool, len(cells))
    lengths = (len(cell) if _containers.is_container(type(cell)) else 1 for cell in cells)
    _common_length(np.fromiter(lengths, int, len(cells)), present)
    values, mask = _containers.unpack(cells[present].tolist(), "X")
    return _as_rows(values, mask, present, values[0].size)


def of_column(column: Data, name: str) -> Array:
    """Read a column that comes alone, and `holds_vectors`."""
    kind = _containers.kind_of(column)
    if kind == "pandas" and _containers.is_instance(column.dtype, "pandas", "ArrowDtype"):
        values: Data = getattr(column, "array", column)
        kind, column = "arrow", values.__arrow_array__()
    try:
        if kind in ("arrow", "polars"):
            return with_cells((from_arrow if kind == "arrow" else from_polars)(column), name)
        return with_cells(from_objects(np.asarray(column)), name)
    except RaggedError as error:
        raise error.worded(name) from None


def with_cells(vectors: Array, name: str, label: Any = None) -> Array:
    """Return `vectors`, unless there are some and none shows their length."""
    if len(vectors) and not vectors.size:
        raise NoLengthError(f"{name} has only null or empty vectors{_in_column(label)}. Pass vectors of numbers.")
    return vectors


def _in_column(label: Any) -> str:
    return "" if label is None else f" in column {show(label)}"


@lru_cache(maxsize=16)
def entry_names(label: str, length: int) -> Names:
    """Return the names of the entries of a column of vectors."""
    return tuple(f"{label}[{i}]" for i in range(length))


@lru_cache(maxsize=16)
def sources(names: Names, present: Names) -> dict[Hashable, int | None]:
    """Return the columns that hold `names`, each with the length of its vectors, or None if it holds just its name.

    A run of entries' names stands for a column of vectors, unless columns of those very names are `present`.
    """
    found: dict[Hashable, int | None] = {}
    known, start = set(present), 0
    while start < len(names):
        name, length = names[start], 0
        if isinstance(name, str) and name.endswith("[0]") and name not in known:
            name = name.removesuffix("[0]")
            while start + length < len(names) and names[start + length] == f"{name}[{length}]":
                length += 1
        found[name] = length or None
        start += length or 1
    return found


def of_length(cells: Array, length: int, name: str, label: Any) -> Array:
    """Return the cells of a column, which must hold vectors of the `length` that a model was fitted on."""
    if cells.ndim == 2 and cells.shape[1] == length:
        return cells
    if not cells.size or (cells.ndim == 1 and all(map(is_gap, cells.tolist()))):
        return np.full((len(cells), length), np.nan, np.float32)
    held = "single values" if cells.ndim == 1 else f"vectors of length {cells.shape[1]}"
    raise ValueError(
        f"{name} has {held} in column {show(label)}, but the model was fitted on vectors of length {length}. "
        "Pass the same."
    )
