"""The columns of pandas, polars and pyarrow tables as NumPy arrays, which share the table's memory where they can.

A column is copied only if it is short, or has nulls, several chunks or a type that NumPy lacks. Small integers keep
their type beside nulls, in a masked array. A column of vectors is spread into its entries.
"""

from __future__ import annotations

import sys
from operator import attrgetter, sub
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._messages import cut, show
from karhunen._data import _vectors
from karhunen._data._containers import has_nested_cells, is_arrow_list, is_polars_list, too_narrow, unpack
from karhunen._data._frames import data_names, listed, loaded_library, positions, row_note

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable, Sequence

    from karhunen._base._types import Array, Cells, Data, Names

#: So many cells of a text column are searched for one that shows why it is text.
_SEARCHED_CELLS = 100_000
#: Up to this many rows, copying a column with all others takes less time than asking for it alone.
_SHORT_ROWS = 1600
#: A table is copied for that only if it has no more cells than this, or a quarter of those rows.
_COPIED_CELLS = 1 << 24
#: Integers of up to this many bits are exact as float64, so they can wait in their own type until that is needed.
_SMALL_BITS = 32
_dimensions = attrgetter("ndim")


class _NotNumbers(Exception):
    """Its arguments are a column's type and its first cells."""


def _read(
    convert: Callable[[Any], Array],
    source: Sequence[Any],
    present: list[Any],
    places: Sequence[int],
    name: str,
    frame: Data = None,
) -> tuple[Cells, Names]:
    """Converts the columns of `source` at `places`. One of vectors becomes a 2-D array."""
    arrays = []
    for j in places:
        try:
            arrays.append(convert(source[j]))
        except _vectors.RaggedError as error:
            raise error.worded(name, present[j]) from None
        except _NotNumbers as error:
            dtype, cells = error.args
            raise TypeError(
                f"{name} has the type {cut(str(dtype))} in column {show(present[j])}{_culprit(cells, frame)}, "
                "but PCA needs real numbers. Convert or drop it."
            ) from None
    return arrays, tuple(present if type(places) is range else [present[j] for j in places])


def _unless_narrow(rounded: Array, exact: Callable[[], Iterable[Any]]) -> Array:
    """A column that was rounded to float64, or else its `exact` values, for the caller to judge."""
    return np.array(list(exact()), object) if too_narrow(rounded) else rounded


def _is_short(frame: Data, places: Sequence[int]) -> bool:
    most = _SHORT_ROWS if (rows := len(frame)) * len(places) <= _COPIED_CELLS else _SHORT_ROWS // 4
    return type(places) is range and 0 < rows <= most


def _culprit(cells: Iterable[object], frame: Data) -> str:
    """The first text that is no number, such as the "n/a" that made a CSV reader take a column for text."""
    texts = [(row, cell) for row, cell in enumerate(cells) if isinstance(cell, str)]
    for row, cell in texts:
        try:
            float(cell)
        except ValueError:
            return f" (row {row} is {cell[:40]!r}){row_note(frame, row)}"
    return f" (its numbers are text, such as {texts[0][1][:40]!r})" if texts else ""


def _pandas(frame: Data, name: str, names: Names | None) -> tuple[Cells, Names]:
    present = listed(frame.columns)
    places = positions(present, names, name)
    # The public way to a column makes a Series, which costs more than a whole small fit. It remains as the fallback.
    blocks = getattr(getattr(frame, "_mgr", None), "blocks", None)
    if blocks is None:
        return _read(_from_pandas, [column.array for _, column in frame.items()], present, places, name, frame)
    if len(blocks) == 1 and type(values := blocks[0].values) is np.ndarray and values.dtype.kind in "fiub" and places:
        within = blocks[0].mgr_locs
        if type(places) is range and within.is_slice_like and within.as_slice.step == 1:
            return values.T, tuple(present)
        picked = within.as_array.argsort()[places].tolist()
        if len(steps := set(map(sub, picked[1:], picked))) <= 1:
            evenly_spaced = values[picked[0] :: steps.pop() if steps else 1][: len(picked)]
            return evenly_spaced.T, tuple([present[j] for j in places])
    stores, manager = [block.values for block in blocks], frame._mgr
    source = [
        stores[block][i] if stores[block].ndim == 2 else stores[block]
        for block, i in zip(manager.blknos.tolist(), manager.blklocs.tolist(), strict=True)
    ]
    return _read(_from_pandas, source, present, places, name, frame)


def _from_pandas(column: Data) -> Array:
    if type(column) is np.ndarray:
        if not column.dtype.hasobject:
            return column
        # Before version 3, pandas keeps text as objects.
        if set(map(type, column[:_SEARCHED_CELLS])) == {str}:
            raise _NotNumbers(column.dtype, column[:_SEARCHED_CELLS])
        return _vectors.from_objects(column) if has_nested_cells(column) else column
    pandas = sys.modules["pandas"]
    # The public way to a nullable column's numbers takes several times as long, and copies its mask.
    if (mask := getattr(column, "_mask", None)) is not None and not np.count_nonzero(mask):
        return np.asarray(column._data)
    dtype = column.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        return _from_arrow(column.__arrow_array__())
    if isinstance(column, (pandas.arrays.NumpyExtensionArray, pandas.arrays.SparseArray)) and dtype != "string":
        return _from_pandas(np.asarray(column))
    if dtype.kind not in "fiub":
        if column.isna().all():
            return np.full(len(column), np.nan)
        raise _NotNumbers(dtype, () if dtype.name == "category" else column[:_SEARCHED_CELLS])
    plain = getattr(dtype, "numpy_dtype", np.float64)
    if not column.isna().any():
        return np.asarray(column.to_numpy(plain))
    if dtype.kind != "f" and 8 * np.dtype(plain).itemsize <= _SMALL_BITS:
        return np.ma.masked_array(column.to_numpy(plain, na_value=0), np.asarray(column.isna()))
    array: Array = column.to_numpy(np.float64, na_value=np.nan)
    return array.astype(plain, copy=False) if dtype.kind == "f" else _unless_narrow(array, column.tolist)


def _polars(frame: Data, name: str, names: Names | None) -> tuple[Cells, Names]:
    present, polars = frame.columns, sys.modules["polars"]
    places = positions(present, names, name)
    if _is_short(frame, places) and set(map(type, frame.dtypes)) in ({polars.Float64}, {polars.Float32}):
        return frame.to_numpy(), tuple(present)
    return _read(_from_polars, frame.get_columns(), present, places, name)


def _from_polars(column: Data) -> Array:
    polars, dtype = sys.modules["polars"], column.dtype
    kind = type(dtype).__name__
    if not (dtype.is_float() or kind == "Object"):
        if is_polars_list(dtype):
            return _vectors.from_polars(column)
        if not (dtype.is_numeric() or kind == "Boolean"):
            if column.null_count() == len(column):
                return np.full(len(column), np.nan)
            raise _NotNumbers(dtype, column[:_SEARCHED_CELLS] if kind == "String" else ())
        if column.null_count() and kind.endswith(("Boolean", "Int8", "Int16", "Int32")):
            return np.ma.masked_array(column.fill_null(strategy="zero").to_numpy(), column.is_null().to_numpy())
        if kind.endswith("Int128") and not column.cast(polars.Int64, strict=False).null_count():
            column = column.cast(polars.Int64)
        elif kind.endswith(("Decimal", "Int128")) or column.null_count():
            return _unless_narrow(column.cast(polars.Float64).to_numpy(), column.to_list)
    array: Array = column.to_numpy()
    return array


def _arrow(table: Data, name: str, names: Names | None) -> tuple[Cells, Names]:
    schema = table.schema
    present = schema.names
    if names is None and schema.metadata:
        names = tuple(data_names(table, name))
    places, arrow = positions(present, names, name), sys.modules["pyarrow"]
    if _is_short(table, places) and set(schema.types) in ({arrow.float64()}, {arrow.float32()}):
        batch = table.combine_chunks().to_batches()[0] if isinstance(table, arrow.Table) else table
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy(), tuple(present)
    return _read(_from_arrow, table.columns, present, places, name)


def _from_arrow(column: Data) -> Array:
    arrow, dtype = sys.modules["pyarrow"], column.type
    types = arrow.types
    if types.is_decimal(dtype):
        # The direct cast does not round correctly.
        rounded = column.cast(arrow.string()).cast(arrow.float64())
        return _unless_narrow(_from_arrow(rounded), column.to_pylist)
    if not types.is_floating(dtype):
        if is_arrow_list(dtype):
            return _vectors.from_arrow(column)
        if column.null_count == len(column):
            return np.full(len(column), np.nan)
        if not (types.is_integer(dtype) or types.is_boolean(dtype)):
            raise _NotNumbers(dtype, column[:_SEARCHED_CELLS].to_pylist() if "string" in str(dtype) else ())
        if column.null_count and dtype.bit_width <= _SMALL_BITS:
            return np.ma.masked_array(unpack(column, "X")[0], column.is_null().to_numpy(zero_copy_only=False))
        if column.null_count:
            return _unless_narrow(_from_arrow(column.cast(arrow.float64(), safe=False)), column.to_pylist)
    array: Array = column.to_numpy(zero_copy_only=False)
    return array


_READERS = {"pandas": _pandas, "polars": _polars, "pyarrow": _arrow}


def columns(frame: Data, name: str, names: Names | None) -> tuple[Cells, Names]:
    """The columns that `names` lists, or all, with NaN or a mask for nulls, and the frame's names for them."""
    read = _READERS[loaded_library(frame, name)]
    lengths: Iterable[int | None] | None = None
    try:
        cells, labels = read(frame, name, names)
    except ValueError:
        # The names may be those of the entries of vectors.
        if names is None or tuple(sources := _vectors.sources(names, tuple(data_names(frame, name)))) == names:
            raise
        lengths = sources.values()
    if lengths is not None:
        cells, labels = read(frame, name, tuple(sources))
        cells = [
            column if length is None else _vectors.of_length(column, length, name, label)
            for column, length, label in zip(
                cells if isinstance(cells, list) else cells.T, lengths, labels, strict=True
            )
        ]
    if isinstance(cells, list) and 2 in map(_dimensions, cells):
        return _spread(cells, labels, name)
    return cells, labels


def _spread(arrays: list[Array], labels: Names, name: str) -> tuple[Cells, Names]:
    """The columns with each one of vectors replaced by its entries. If that is all, it stays one array."""
    names: list[Hashable] = []
    for array, label in zip(arrays, labels, strict=True):
        if array.ndim == 2:
            _vectors.with_cells(array, name, label)
        names += [label] if array.ndim == 1 else _vectors.entry_names(str(label), array.shape[1])
    if len(arrays) == 1:
        return arrays[0], tuple(names)
    positions(names, None, name)
    return [column for array in arrays for column in ([array] if array.ndim == 1 else array.T)], tuple(names)
