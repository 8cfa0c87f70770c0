"""Decides what holds a user's values, and takes them out with their gaps.

`np.asarray` drops masks, misreads nulls in Arrow dictionaries, and walks through an unknown container item by item. So
every array-like comes through `unpack`, which is with `_KINDS` the place to add a kind of array or column. Tables are
in `_frames`. No library is imported here: an object of one exists only if the user has imported it.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._base._messages import cut

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
#: The arrays and columns that NumPy's conversion would misread, by their module and class, and how each is unpacked.
_KINDS = {
    ("dask.array", "Array"): "lazy",
    ("dask.dataframe", "Series"): "lazy",
    ("pandas", "Series"): "pandas",
    ("pandas", "Index"): "pandas",
    ("pandas.arrays", "ArrowExtensionArray"): "pandas",
    ("polars", "Series"): "polars",
    ("pyarrow", "Array"): "arrow",
    ("pyarrow", "ChunkedArray"): "arrow",
    ("xarray", "DataArray"): "xarray",
    ("xarray", "Variable"): "xarray",
    # These have Arrow's stream interface, but `_frames` knows them.
    ("pandas", "DataFrame"): "table",
    ("polars", "DataFrame"): "table",
    ("polars", "LazyFrame"): "table",
    ("pyarrow", "RecordBatch"): "table",
    ("pyarrow", "Table"): "table",
    # As a stream, its coordinates would pass for data.
    ("xarray", "Dataset"): "table",
}
#: bfloat16 without ml_dtypes, for a tensor whose bits are at hand as 16-bit integers: `bits.view(BFLOAT16_BITS)`. The
#: extension reads such an array in place, so it can be the `in_place` of some `Rows`. NumPy cannot compute with it, so
#: it must not be their `cells`: those are `numbers(array, name)`, which is a copy in float32.
BFLOAT16_BITS = np.dtype((type("bfloat16", (np.void,), {}), 2))
_SCALARS = (str, bytes, np.generic)
#: Rounding to float64 changes a column by over a millionth of its range if that is below this share of its size.
_NARROW = 1e-10
_TOO_LARGE = (
    "The array would be loaded whole. Pass a part of its rows. Only transform, and kl.fit with neither "
    'missing="fit" nor cell_weights, read it a block at a time. missing="drop" leaves out the rows that have gaps.'
)


def is_instance(data: object, library: str, kind: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(library), kind, ()))


@lru_cache(maxsize=256)
def _kind(cls: type) -> str | None:
    classes = ((getattr(sys.modules.get(module), name, ()), kind) for (module, name), kind in _KINDS.items())
    kind = next((kind for known, kind in classes if issubclass(cls, known)), None)
    if kind is not None or issubclass(cls, np.ndarray):
        return None if kind == "table" else kind
    return "stream" if hasattr(cls, "__arrow_c_stream__") else "tensor" if hasattr(cls, "__dlpack__") else None


def kind_of(data: object) -> str | None:
    """Which of `_KINDS` this is, if any. Others are a "stream" by Arrow's interface, or a "tensor" by DLPack."""
    cls: type = type(data)
    return _kind(cls)


def is_container(kind: type) -> bool:
    """Whether objects of this type hold values, as opposed to being one, such as a number, a text or a date."""
    cls: Any = kind
    return not issubclass(kind, _SCALARS) and (
        hasattr(kind, "__len__") or hasattr(kind, "__array__") or _kind(cls) is not None
    )


def loaded(data: Data) -> Data:
    """A Dask array or series as what it computes, and an Arrow stream as all it yields. Anything else is unchanged."""
    if (kind := kind_of(data)) == "stream":
        from karhunen._data._protocols import from_arrow_stream

        return from_arrow_stream(data)
    if kind != "lazy":
        return data
    require_room(data)
    return data.compute()


def require_room(store: Data) -> None:
    """Refuse to load an array that memory cannot hold. Dask would go on until the process is killed."""
    size, itemsize = getattr(store, "size", None), getattr(getattr(store, "dtype", None), "itemsize", 8)
    if isinstance(size, (int, np.integer)):
        # Dask holds all blocks while it joins them.
        _core.require_memory(float(size) * itemsize * (2 if kind_of(store) == "lazy" else 1), _TOO_LARGE)


def depth(data: Data) -> int:
    """The dimensions of `data`, as far as its first items show them. A record has one, and an unknown container two."""
    if not is_container(type(data)):
        return 0
    if isinstance(data, np.ndarray) and data.dtype.names:
        return data.ndim + 1
    if isinstance(data, Sequence) or (isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1):
        return 1 + max(map(depth, islice(data, 1)), default=0)
    if holds_vectors(data):
        return 2
    if hasattr(data, "shape"):
        return len(data.shape)
    if isinstance(data, Mapping) or kind_of(data) == "arrow":
        return 1
    if kind_of(data) == "tensor":
        return unpack(data, "X")[0].ndim
    return np.ndim(data) if hasattr(data, "__array__") else 2


def holds_vectors(data: Data) -> bool:
    """Tell whether `data` is a column with a vector in each row. `_vectors` reads those."""
    kind = kind_of(data)
    if kind == "arrow":
        return is_arrow_list(data.type)
    if kind == "polars":
        return is_polars_list(data.dtype)
    if kind != "pandas" and type(data) is not np.ndarray:
        return False
    if is_instance(data.dtype, "pandas", "ArrowDtype"):
        return is_arrow_list(data.dtype.pyarrow_dtype)
    return bool(data.dtype == object) and data.ndim == 1 and has_nested_cells(np.asarray(data))


def is_arrow_list(dtype: Data) -> bool:
    """Tell whether this Arrow type is any kind of list, or a tensor."""
    return hasattr(getattr(dtype, "storage_type", dtype), "value_field")


def is_polars_list(dtype: Data) -> bool:
    """Tell whether this polars type is `List` or `Array`."""
    return type(dtype).__name__ in ("List", "Array")


def has_nested_cells(cells: Array) -> bool:
    """Tell whether a 1-D array of objects holds vectors, by the first that is no gap."""
    first = next((cell for cell in cells if not is_gap(cell)), None)
    return is_container(type(first)) and not isinstance(first, (dict, set)) and depth(first) > 0


def is_gap(cell: object) -> bool:
    """Tell whether an object stands for a missing value."""
    return cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and cell != cell)


def unpack(data: Data, name: str) -> tuple[Array, Array | None]:
    """The values in a plain array of any type and shape, and a mask if some are missing without being NaN or None."""
    if isinstance(data, np.ndarray):
        return _from_numpy(data)
    if type(data) in (list, tuple):
        return _from_sequence(data, name), None
    kind = kind_of(data)
    if kind in ("lazy", "stream"):
        return unpack(loaded(data), name)
    if kind == "xarray":
        require_room(data)
        return unpack(data.data, name)
    if kind == "arrow":
        return _from_arrow(data, name)
    if kind == "polars":
        return _from_polars(data, name)
    if kind == "pandas":
        if is_instance(data.dtype, "pandas", "ArrowDtype"):
            column: Data = getattr(data, "array", data)
            return _from_arrow(column.__arrow_array__(), name)
        return np.asarray(data.to_numpy()), None
    if kind == "tensor":
        from karhunen._data._protocols import from_dlpack

        if (shared := from_dlpack(data, name)) is not None:
            array, is_bfloat16 = shared
            return array.view(BFLOAT16_BITS) if is_bfloat16 else array, None
    if is_instance(data, "pyarrow", "ListScalar"):
        return unpack(data.values, name)
    if not isinstance(data, Mapping):
        if any(hasattr(data, protocol) for protocol in _ARRAY_PROTOCOLS):
            require_room(data)
            # Unlike `asarray`, this keeps a mask that the conversion reveals, as that of a netCDF variable does.
            return _from_numpy(np.asanyarray(data))
        if isinstance(data, Sequence) and not isinstance(data, _SCALARS):
            return _from_sequence(data, name), None
        if isinstance(data, (Number, str, bytes)) or data is None:
            return np.array(data, object), None
    raise TypeError(
        f"{name} must be an array, a table or a list, but is a {type(data).__name__}. Pass its values as one of those."
    )


def with_gaps(values: Array, mask: Array | None) -> Array:
    """What `unpack` returns as one array, with NaN or None in the masked cells."""
    if mask is None:
        return values
    if values.dtype.kind == "f":
        return np.where(mask, values.dtype.type("nan"), values)
    if values.dtype.kind in "mM":
        return np.where(mask, np.array("NaT", values.dtype), values)
    return np.where(mask, np.array(None), values.astype(object))


def fields_of(data: Data) -> list[Data] | None:
    """The fields of a column of structs, each as a column, or None for anything else."""
    kind = kind_of(data)
    if kind == "polars" and is_instance(data.dtype, "polars", "Struct"):
        return list(data.struct.unnest())
    return list(data.flatten()) if kind == "arrow" and is_instance(data.type, "pyarrow", "StructType") else None


def _from_numpy(array: Array) -> tuple[Array, Array | None]:
    if type(array) is np.ndarray:
        return array, None
    # Astropy's masked arrays have a `mask` too, though they do not derive from NumPy's.
    mask = None if isinstance(array, np.recarray) else getattr(array, "mask", None)
    if not isinstance(mask, np.ndarray):
        return np.asarray(array), None
    if mask.dtype.names:
        mask = np.any([mask[field] for field in mask.dtype.names], axis=0)
    return np.asarray(array), mask if mask.any() else None


def _from_arrow(column: Data, name: str) -> tuple[Array, Array | None]:
    arrow = sys.modules["pyarrow"]
    if arrow.types.is_dictionary(column.type):
        return _from_arrow(_decoded(column), name)
    if arrow.types.is_run_end_encoded(column.type):
        from pyarrow import compute

        return _from_arrow(compute.run_end_decode(column), name)
    if fields := fields_of(column):
        return _tuples(fields, name), None
    if isinstance(column.type, arrow.BaseExtensionType):
        return _from_sequence(column.to_pylist(), name), None
    if column.null_count and (arrow.types.is_integer(column.type) or arrow.types.is_boolean(column.type)):
        # NaN in place of the nulls would round long integers.
        filled = column.fill_null(arrow.scalar(0).cast(column.type))
        return filled.to_numpy(zero_copy_only=False), column.is_null().to_numpy(zero_copy_only=False)
    return column.to_numpy(zero_copy_only=False), None


def _decoded(column: Data) -> Data:
    """The values that a dictionary's indices stand for. A null can be among either."""
    arrow, dtype = sys.modules["pyarrow"], column.type.value_type
    parts = [(chunk.dictionary, chunk.indices) for chunk in getattr(column, "chunks", [column])]
    if arrow.types.is_string_view(dtype):
        # polars exports its categories as string views. Arrow cannot pick from those, nor cast them before version 18.
        dtype = arrow.large_string()
        parts = [(arrow.array(values.to_pylist(), dtype), indices) for values, indices in parts]
    return arrow.chunked_array([values.take(indices) for values, indices in parts], dtype)


def _from_polars(column: Data, name: str) -> tuple[Array, Array | None]:
    if fields := fields_of(column):
        return _tuples(fields, name), None
    if type(column.dtype).__name__.endswith("Int128"):
        return np.fromiter(column.to_list(), object, len(column)), None
    if column.dtype.is_integer() and column.null_count():
        return column.fill_null(0).to_numpy(), column.is_null().to_numpy()
    return column.to_numpy(), None


def _tuples(fields: list[Data], name: str) -> Array:
    parts = [items(with_gaps(*unpack(field, name))) for field in fields]
    return np.fromiter(zip(*parts, strict=True), object, len(parts[0]))


def items(values: Array) -> list[Any]:
    """The values as Python's objects, but for times: `tolist` would turn nanoseconds into integers."""
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def _from_sequence(data: Sequence[Any], name: str) -> Array:
    # A range and a buffer, such as an `array.array`, hold nothing but numbers.
    if not (isinstance(data, range) or hasattr(data, "itemsize")):
        data = opened(data, name)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular. Give all its rows the same length. ({cut(str(error))})") from None
    # NumPy makes text of numbers that stand beside text, and floats of integers that stand beside floats.
    if isinstance(data, (list, tuple)) and (array.dtype.kind in "US" or _may_have_rounded(array)):
        return np.array(data, object)
    return array


def opened(data: Sequence[Any], name: str) -> Sequence[Any]:
    """Nested lists, in which every other kind of container has become a plain array or a single value."""
    data = data if isinstance(data, (list, tuple)) else list(data)
    return data if _is_plain(data) else [_opened_item(item, f"{name}[{i}]") for i, item in enumerate(data)]


def _opened_item(item: Any, name: str) -> Any:
    if isinstance(item, (list, tuple)):
        return opened(item, name)
    return with_gaps(*unpack(item, name))[()] if is_container(type(item)) else item


def _is_plain(data: Sequence[Any]) -> bool:
    """Whether `data` holds only single values and plain arrays, in lists and tuples of any depth."""
    kinds = set(map(type, data))
    if kinds <= {list, tuple}:
        data = list(chain.from_iterable(data))
        return not data or _is_plain(data)
    return not any(map(is_container, kinds - {np.ndarray}))


def _may_have_rounded(array: Array) -> bool:
    if array.dtype != np.float64 or not np.count_nonzero(np.abs(array) >= 2**53):
        return False
    return bool(too_narrow(by_column(array)).any())


def by_column(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)


def too_narrow(rounded: Array) -> Array:
    """Whether each column, or the only one, varies by so little that rounding it to float64 may have mattered."""
    low, high = np.fmin.reduce(rounded, initial=np.nan), np.fmax.reduce(rounded, initial=np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(high - low < _NARROW * np.abs(high))
