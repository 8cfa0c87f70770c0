"""Rows that come in blocks: how each block is read, and how the sums over blocks are carried and added.

`_chunks` fits such rows, and its header says how an adapter describes them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from karhunen import _core
from karhunen._data import _containers, _frames, _stores
from karhunen._data._input import Rows, is_sparse, read_rows, read_rowwise
from karhunen._data._sparse import SparseRows, read_sparse_rows
from karhunen._data._vectors import NoLengthError
from karhunen._pca import _gaps

if TYPE_CHECKING:
    from collections.abc import Iterable

    from karhunen._base._types import Array, Data, FloatArray, Names

#: The remedy for a gap in rows that are not at hand together.
DROP_GAPS = 'Pass missing="drop" to leave out the rows that have gaps, or give the row a weight of 0.'


class Part:
    """What some blocks add to a pass: their moments, and perhaps a product. Parts pickle, and add with `+`.

    `Part()` is that of no rows.
    """

    __slots__ = ("is_weighted", "sums", "values")

    def __init__(self, sums: _core.Moments | None = None, values: FloatArray | None = None) -> None:
        self.sums, self.values = sums, values
        #: Whether the user gave weights or counts, as opposed to the counts of 0 that drop rows.
        self.is_weighted = False

    def absorb(self, other: Part) -> Part:
        """Add `other` in place, which uses it up."""
        self.is_weighted |= other.is_weighted
        if self.sums is None:
            self.sums, self.values = other.sums, other.values
        elif other.sums is not None:
            self.sums.absorb(other.sums)
            if self.values is not None and other.values is not None:
                self.values = self.values + other.values
        return self

    def __iadd__(self, other: Part) -> Part:
        self.is_weighted |= other.is_weighted
        return self.absorb(Part(other.sums and other.sums.copy(), other.values))

    def __add__(self, other: Part) -> Part:
        return Part().__iadd__(self).__iadd__(other)


#: Takes a block, the weights and the counts of its rows or None, and its place for messages: words such as
#: "block 3 of X", or the number of its first row.
Work: TypeAlias = Callable[[Any, Any, Any, str | int], Part]
Block: TypeAlias = tuple[Any, Any, Any, str | int]


class Blocks(NamedTuple):
    """Rows in blocks, wherever those are."""

    #: Makes one pass: it calls the work on every block, and returns the sum of the parts.
    total: Callable[[Work], Part]
    #: Any block, even one of no rows. It shows the columns.
    sample: Data
    #: The number of rows, if that is known without a pass.
    n_rows: int | None = None
    #: Whether `total` can be called more than once.
    repeatable: bool = True
    #: What messages call a block.
    name: str = "X"
    #: What messages advise for a missing value.
    remedy: str = DROP_GAPS


class Loop:
    """The `total` of blocks that this thread reads one after another."""

    def __init__(self, blocks: Callable[[], Iterable[Block]]) -> None:
        self.blocks = blocks

    def __call__(self, work: Work) -> Part:
        total = Part()
        for block in self.blocks():
            total.absorb(work(*block))
            # The next block is read without this one in memory.
            del block
        return total


class Reader(NamedTuple):
    """What all blocks of a fit have in common."""

    name: str
    names: Names | None
    n_features: int
    #: Whether a row with a gap is left out.
    drop: bool
    remedy: str = DROP_GAPS
    #: The columns to go on with, unless it is all of them.
    columns: Array | None = None

    def work(self, task: Callable[..., Part], data: Data, weights: Data, counts: Data, place: str | int) -> Part:
        """Read a block, and return `task(cells, weights, counts)` of it."""
        if isinstance(place, int):
            with _stores.counting_from(place):
                return self._work(task, data, weights, counts)
        try:
            return self._work(task, data, weights, counts)
        except (ValueError, TypeError) as error:
            raise (ValueError if isinstance(error, ValueError) else TypeError)(f"In {place}: {error}") from None

    def _work(self, task: Callable[..., Part], data: Data, weights: Data, counts: Data) -> Part:
        if not _stores.is_store(data):
            return self._work_in_memory(task, data, weights, counts)
        store, total = _stores.sized(data), Part()
        outline = Rows(np.broadcast_to(0.0, store.shape), self.name)
        weights, counts = read_rowwise(weights, "weights", outline), read_rowwise(counts, "counts", outline)
        for rows in _stores.row_slices(store):
            with _stores.counting_from(rows.start):
                total.absorb(self._work_in_memory(task, *_block(weights, counts, _stores.read(store, rows), rows)[:3]))
        return total

    def _work_in_memory(self, task: Callable[..., Part], data: Data, weights: Data, counts: Data) -> Part:
        if is_blank(data):
            return Part()
        try:
            rows = read_block(data, self.name, self.names)
        except NoLengthError:
            if self.drop:
                return Part()
            raise
        if rows.shape[1] != self.n_features:
            raise ValueError(
                f"{self.name} has {rows.shape[1]} columns, but earlier rows had {self.n_features}. "
                "Pass the same columns."
            )
        weights, counts = read_rowwise(weights, "weights", rows), read_rowwise(counts, "counts", rows)
        if not rows.shape[0]:
            return Part()
        is_weighted = weights is not None or counts is not None
        if self.drop:
            counts = _gaps.without_gaps(rows, counts)
        try:
            part = task((rows if self.columns is None else pick(rows, self.columns)).in_place, weights, counts)
        except _core.NotFiniteError as error:
            raise Rows.not_finite(rows, among_all(error, self.columns), self.remedy) from None
        part.is_weighted = is_weighted
        return part


def read_block(data: Data, name: str, names: Names | None) -> Rows:
    """Read dense or sparse rows, or a single row, with the columns that `names` lists."""
    if not is_sparse(data):
        return read_rows(data, name, names, flat=True)
    rows = read_sparse_rows(data, name, flat=True)
    rows.names = names
    return rows


def is_blank(chunk: Data) -> bool:
    """Tell whether `chunk` is empty and says nothing of the columns. Empty tables often lack theirs, or their types."""
    if isinstance(chunk, np.ndarray):
        return chunk.shape in ((0,), (0, 0))
    is_sized = isinstance(chunk, (list, tuple)) or (_frames.is_frame(chunk) and hasattr(chunk, "__len__"))
    return (is_sized or _frames.is_series(chunk) or _containers.holds_vectors(chunk)) and len(chunk) == 0


def pick(rows: Rows, columns: Array) -> Rows:
    """Return these columns of `rows`. Only those of a table are not copied."""
    cells: Data = rows.cells
    if isinstance(rows, SparseRows):
        return read_sparse_rows(cells[:, columns], rows.name)
    picked = [cells[j] for j in columns] if isinstance(cells, list) else rows.array()[:, columns]
    return Rows(picked, rows.name, rows.names and tuple(rows.names[j] for j in columns), rows.frame)


def among_all(error: Exception, columns: Array | None) -> Exception:
    """Return a `NotFiniteError` in picked `columns` as one in the rows that they were picked from."""
    row, column, missing = error.args
    return error if columns is None else _core.NotFiniteError(row, int(columns[column]), missing)


def of_store(
    store: Data, slices: list[slice], weights: FloatArray | None, counts: FloatArray | None, *, is_graph: bool
) -> Blocks:
    """Describe a store that is read in these `slices`, in turn or else as the graph of a Dask array."""

    def in_turn() -> Iterable[Block]:
        return (_block(weights, counts, _stores.read(store, rows), rows) for rows in slices)

    def as_graph(work: Work) -> Part:
        parts = _stores.map_blocks(store, slices, lambda cells, rows: work(*_block(weights, counts, cells, rows)))
        total: Part = _stores.lazy_sum(list(parts.to_delayed().flat)).compute(**_stores.few_at_once(store))
        return total

    if is_graph:
        return Blocks(as_graph, np.empty((0, store.shape[1]), store.dtype), store.shape[0], remedy=_gaps.FIT_OR_DROP)
    return Blocks(Loop(in_turn), _stores.read(store, slice(0, 0)), store.shape[0], remedy=_gaps.FIT_OR_DROP)


def _block(weights: FloatArray | None, counts: FloatArray | None, cells: Data, rows: slice) -> Block:
    return cells, None if weights is None else weights[rows], None if counts is None else counts[rows], rows.start
