"""Labels of any sortable type: which rows have each, and where each is among a batch's keys."""

from __future__ import annotations

import copy
import sys
from contextlib import suppress
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._base._immutable import derived
from karhunen._data import _frames

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Array, Data
    from karhunen._data._input import Rows

_SIGN = np.int64(-(2**63))
#: The method by which each library's columns pick rows.
_PICKERS = {"pandas": "take", "polars": "gather", "pyarrow": "take"}


def group(labels: Data, name: str, rows: Rows) -> tuple[Array, Array, Array]:
    """The distinct labels in order, the row numbers sorted by label, and the bounds of each label's numbers."""
    _frames.check_index(labels, name, rows.frame)
    shape = getattr(labels, "shape", None) or ((len(labels),) if _is_sequence(labels) else ())
    if shape != rows.shape[:1]:
        raise ValueError(
            f"{name} has the shape {shape}, but {rows.name} has {rows.shape[0]} rows. Pass one label for each."
        )
    codes, missing, pick = _encode(labels, name)
    if missing is not None and missing.any():
        raise ValueError(f"{name} is missing a value at row {missing.argmax()}. Fill it in, or drop that row.")
    order, bounds = _core.group_rows(np.require(codes, np.int64, ["C", "A"]))
    return pick(order[bounds[:-1]].view(np.intp)), order, bounds


def detached(labels: Data) -> Data:
    """A copy that shares no memory.

    The table libraries take an array under a column for constant, so their copies can share it. Picked rows do not.
    """
    library = type(labels).__module__.partition(".")[0]
    if library in _PICKERS and not _frames.is_frame(labels):
        # pandas takes rows in their own order by a shortcut.
        backward = np.arange(len(labels) - 1, -1, -1)
        pick = methodcaller(_PICKERS[library], backward)
        return pick(pick(labels))
    return labels.copy() if hasattr(labels, "copy") else copy.deepcopy(labels)


def _is_sequence(labels: object) -> bool:
    return hasattr(labels, "__len__") and not isinstance(labels, (str, bytes, dict, set, np.ndarray))


def as_array(labels: Data) -> Array:
    """A sequence of labels as a 1-D array. Unless they are all numbers of one kind, each keeps its own type."""
    if not isinstance(labels, (list, tuple)):
        return np.asarray(labels)
    kinds = set(map(type, labels))
    if len(kinds) == 1 and isinstance(labels[0], (int, float, np.generic)):
        array = np.asarray(labels)
        if array.dtype.kind != "f" or kinds != {int}:
            return array
    return np.fromiter(labels, object, len(labels))


def _encode(labels: Data, name: str) -> tuple[Array, Array | None, Callable[[Array], Array]]:
    """Integers that sort as the labels do, which labels are missing, and a way to get the labels of some rows."""
    pandas, dtype = sys.modules.get("pandas"), getattr(labels, "dtype", None)
    if pandas is not None and isinstance(dtype, pandas.api.extensions.ExtensionDtype):
        # Categories sort in their own order, and pandas numbers its own types far quicker than they convert.
        codes, distinct = pandas.factorize(labels, sort=True)
        return codes, codes < 0, lambda rows: np.asarray(distinct)[codes[rows]]
    values = as_array(labels)
    kind, missing = values.dtype.kind, None
    if kind == "u":
        codes = values.astype(np.int64) ^ _SIGN
    elif kind in "ib":
        codes = values
    elif kind in "mM":
        codes, missing = values.astype(np.int64), np.isnat(values)
    elif kind == "f" and values.itemsize <= 8:
        bits = np.add(values, 0.0, dtype=np.float64).view(np.int64)
        codes, missing = np.where(bits < 0, bits ^ ~_SIGN, bits), np.isnan(values)
    else:
        codes = _ranks(values.tolist(), name)
        missing = codes < 0
    masking = sys.modules.get("numpy.ma")
    if masking is not None and masking.is_masked(labels):
        missing = labels.mask
    return codes, missing, values.take


def _ranks(labels: list[Any], name: str) -> Array:
    """The rank of each label among the distinct ones, or -1 if it is missing."""
    try:
        ranks = dict.fromkeys(labels, -1)
        ranks.update((label, rank) for rank, label in enumerate(sorted(x for x in ranks if not _is_missing(x))))
    except TypeError as error:
        raise TypeError(f"{name} must be hashable and sortable, but {error}. Convert them to one type.") from None
    return np.fromiter(map(ranks.__getitem__, labels), np.int64, len(labels))


def _is_missing(label: Any) -> bool:
    if isinstance(label, tuple):
        return any(map(_is_missing, label))
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


class Directory:
    """Finds keys among those of a batch."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys

    @derived
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self._keys, kind="stable")
        return order, self._keys[order]

    @derived
    def _places(self) -> dict[Any, list[int]]:
        places: dict[Any, list[int]] = {}
        for place, key in enumerate(self._keys.tolist()):
            places.setdefault(key, []).append(place)
        return places

    def find(self, wanted: Array) -> Array:
        """The position of each key. One that is absent, or there twice, is an error."""
        kind = self._keys.dtype.kind
        if kind in "mM" and wanted.dtype.kind in "OU":
            # A time may come as text, or as an object of Python's or of pandas'.
            with suppress(TypeError, ValueError):
                wanted = np.array([getattr(key, "asm8", key) for key in wanted], f"{kind}8")
        if kind == wanted.dtype.kind != "O":
            order, keys = self._sorted
            first = keys.searchsorted(wanted)
            places, counts = order[np.minimum(first, len(keys) - 1)], keys.searchsorted(wanted, "right") - first
        else:
            matches = [self._places.get(key, []) for key in wanted.tolist()]
            places, counts = np.array([min(match, default=0) for match in matches]), np.array(list(map(len, matches)))
        if (counts != 1).any():
            bad = int(np.argmax(counts != 1))
            problem = f"{counts[bad]} problems have" if counts[bad] else "no problem has"
            raise ValueError(f"keys has {show(wanted[bad])}, but {problem} that key. See the batch's keys.")
        return np.asarray(places, np.uintp)


def show(key: object) -> str:
    """A key as a message names it."""
    if isinstance(key, (np.datetime64, np.timedelta64)):
        return str(key)
    return repr(key.item() if isinstance(key, np.generic) else key)
