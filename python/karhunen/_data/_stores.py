"""Arrays that lie on a disk or are computed on demand: HDF5, Zarr, netCDF, Dask, and whatever else is sliced by rows.

They are read a block of rows at a time. A Dask array's blocks may share work, such as a mean, so they are worked on in
one graph instead of being sliced in turn. No library is imported unless the user has.
"""

from __future__ import annotations

import math
import re
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._data import _containers, _frames
from karhunen._data._numbers import is_sparse

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from karhunen._base._types import Array, Data, Names

#: A block has about this many cells, which hides the cost of a call.
_BLOCK_CELLS = 1 << 20
#: Work on a block also takes time for each column, which this many rows make up for.
_BLOCK_ROWS = 128
#: A store with this many rows for each column has blocks of p / 2 rows, which make up for adding their covariances.
_TALL = 8
#: No block takes more bytes than this, unless one row does. Taller chunks of a store are read in parts.
MOST_BYTES = 1 << 27
#: Dask holds about this many bytes of wide rows for each core. Reading them takes as many again.
_CORE_BYTES = 1 << 26
#: With more columns than this, our sums take about as long as reading the rows, and so can keep idle cores busy.
_WIDE = 1024
#: Parts that one task adds. Fewer make more tasks, and more hold more p-by-p matrices at once.
_FAN_IN = 4
#: What tells that an array is in memory already, or is a table.
_IN_MEMORY = ("__array_interface__", "__dlpack__", "__arrow_c_stream__", "columns")


def is_store(data: Data) -> bool:
    """Tell whether `data` has rows and columns that are only read when it is sliced."""
    kind: type = type(data)
    if _containers.kind_of(data) == "xarray":
        # xarray has no public way to tell whether a file's values have been loaded.
        return data.ndim == 2 and not getattr(data, "_in_memory", True)
    if not _may_be_store(kind) or _frames.is_frame(data) or is_sparse(data):
        return False
    return len(getattr(data, "shape", None) or ()) == 2


def require_two_dimensions(data: Data, name: str) -> None:
    """Refuse a store of images or the like before it is loaded. Unlike an array, it may have no `reshape`."""
    kind: type = type(data)
    if _may_be_store(kind) and len(shape := getattr(data, "shape", None) or ()) > 2:
        raise ValueError(
            f"{name} must have 2 dimensions, rows by columns, but has the shape {shape}. Reshape it, or give "
            "kl.fit_chunks its slices of rows, each reshaped."
        )


@lru_cache(maxsize=256)
def _may_be_store(kind: type) -> bool:
    is_sliced = hasattr(kind, "__getitem__") and not issubclass(kind, (list, tuple, dict))
    return is_sliced and not any(hasattr(kind, name) for name in _IN_MEMORY)


def sized(store: Data) -> Data:
    """Return the store with a known shape. A Dask array that was filtered must be computed once for that."""
    return store.copy().compute_chunk_sizes() if math.isnan(sum(store.shape)) else store


def row_slices(store: Data) -> list[slice]:
    """Cut the rows into at least one block, where the store's own chunks end if those are not too tall."""
    rows, cols = store.shape
    row_bytes = max(cols, 1) * (getattr(getattr(store, "dtype", None), "itemsize", 0) or 8)
    most = max(MOST_BYTES // row_bytes, 1)
    least = min(max(_BLOCK_CELLS // max(cols, 1), _BLOCK_ROWS, cols // 2 if rows >= _TALL * cols else 0), most)
    ends = [0]
    for start, end in pairwise([0, *_chunk_ends(store, least)]):
        if end - ends[-1] > most and start > ends[-1]:
            ends.append(start)
        if end - ends[-1] >= least or end == rows:
            first, parts = ends[-1], -((ends[-1] - end) // most)
            ends += [first + (end - first) * part // parts for part in range(1, parts + 1)]
    return [slice(start, end) for start, end in pairwise(ends)] or [slice(0, 0)]


def _chunk_ends(store: Data, least: int) -> list[int]:
    """Return rows at which chunks end. Where they are all alike, those are at least `least` apart."""
    # netCDF4 has a method, which returns a word for a variable without chunks.
    chunks = store.chunking() if hasattr(type(store), "chunking") else getattr(store, "chunks", None)
    height = chunks[0] if isinstance(chunks, (tuple, list)) else 1
    if isinstance(height, tuple):
        return list(accumulate(height))
    step = -(-least // height) * height
    return [*range(step, store.shape[0], step), store.shape[0]]


def read(store: Data, rows: slice) -> Data:
    """Return these rows in memory, with their mask or their labels."""
    if rows.stop - rows.start == store.shape[0]:
        _containers.require_room(store)
    block = store[rows]
    return block.compute() if _containers.kind_of(block) in ("lazy", "xarray") else block


def graph_of(store: Data, names: Names | None) -> tuple[Data, Names | None]:
    """Return the Dask array that is or holds `store`, or else None, with the columns `names`, and its own names."""
    kind = _containers.kind_of(store)
    if kind != "xarray" or _containers.kind_of(store.data if store.chunks else None) != "lazy":
        return store if kind == "lazy" else None, names
    places, names = _frames.label_places(store, "X", names)
    return store.data if places is None else _frames.picked(store, places), names


class Slab:
    """Blocks of a Dask array that lie side by side, as a store. Joining all their rows at once would double them."""

    def __init__(self, parts: list[Data]) -> None:
        self._parts, self.dtype = parts, parts[0].dtype
        self.shape = parts[0].shape[0], sum(part.shape[1] for part in parts)

    def __getitem__(self, rows: slice) -> Data:
        from dask.array.dispatch import concatenate_lookup

        parts = [part[rows] for part in self._parts]
        # A masked or sparse part outranks a plain one.
        kind = type(max(parts, key=lambda part: getattr(part, "__array_priority__", 0)))
        return concatenate_lookup.dispatch(kind)(parts, axis=1)


def in_slabs(array: Data, slices: list[slice] | None = None) -> Data:
    """Return a Dask array whose blocks span all columns, as arrays or as `Slab`s, and have the rows of `slices`."""
    from dask.array import blockwise

    if slices is not None:
        array = array.rechunk({0: tuple(rows.stop - rows.start for rows in slices)})
    if array.numblocks[1] == 1:
        return array
    return blockwise(Slab, "ik", array, "ij", new_axes={"k": array.shape[1]}, concatenate=False, meta=array._meta)


def few_at_once(array: Data) -> dict[str, int]:
    """Return options for `compute` that keep Dask from holding a large slab of a wide `array` on every core.

    Our kernels use the cores that this leaves. A cluster ignores the options, and the user's `num_workers` overrides.
    """
    import dask
    from dask.system import CPU_COUNT

    slab_bytes = np.max(array.chunks[0]) * array.shape[1] * array.dtype.itemsize
    is_large = array.shape[1] > _WIDE and slab_bytes > _CORE_BYTES and isinstance(array._meta, np.ndarray)
    if not is_large or dask.config.get("num_workers", None):
        return {}
    return {"num_workers": max(int(CPU_COUNT * _CORE_BYTES / slab_bytes), 1)}


def map_blocks(array: Data, slices: list[slice], work: Callable[[Array, slice], Any]) -> Data:
    """Return `work(block, rows)` for each slice of a Dask array, as a lazy column of objects."""
    task = partial(_on_block, work, slices)
    return in_slabs(array, slices).map_blocks(task, chunks=(1, 1), meta=np.empty((0, 0), object))


def _on_block(
    work: Callable[[Array, slice], Any], slices: list[slice], block: Array, block_id: tuple[int, int] = (0, 0)
) -> Array:
    return boxed(work(block, slices[block_id[0]]))


def boxed(value: object) -> Array:
    """Return `value` in an array of one cell, which Dask can carry as a block."""
    box = np.empty((1, 1), object)
    box[0, 0] = value
    return box


def lazy_sum(parts: list[Any]) -> Any:
    """Add delayed `boxed` parts in a fixed tree, so that the scheduler does not change a bit."""
    from dask.delayed import delayed

    sums = [delayed(_add, pure=True)(*parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
    return sums[0] if len(sums) == 1 else lazy_sum(sums)


def _add(*parts: Any) -> Any:
    """Add parts, and leave them as they are, for Dask may run a task again."""
    parts = tuple(part.item() if isinstance(part, np.ndarray) else part for part in parts)
    total = type(parts[0])()
    for part in parts:
        total += part
    return total


@contextmanager
def counting_from(first: int) -> Iterator[None]:
    """Make an error about a block name the row by its number in the store, where the block begins at `first`."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if error.args and isinstance(message := error.args[0], str):
            error.args = (re.sub(r"(?<= at row )\d+", lambda row: str(first + int(row[0])), message, count=1),)
        raise
