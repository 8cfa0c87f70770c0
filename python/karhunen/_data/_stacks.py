"""Many tables with the same columns: a 3-D array, or a list of tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._messages import show
from karhunen._data import _containers, _frames, _input
from karhunen._data._input import Rows

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import Array, Data, Names


def is_list(data: object) -> bool:
    """Whether `data` is a list of tables, as opposed to an array or a list of rows."""
    if not isinstance(data, (list, tuple)) or not data:
        return False
    return _frames.is_frame(data[0]) or _containers.depth(data[0]) == 2


def by_key(data: Mapping[Any, Data], keys: list[Any], name: str) -> list[Data]:
    """The values of a dict that has one for each problem, in the order of `keys`."""
    if absent := [key for key in keys if key not in data]:
        raise ValueError(f"{name} lacks the key {show(absent[0])}. Pass an entry for each problem.")
    return [data[key] for key in keys]


def read_list(data: Data, name: str, names: Names | None = None) -> list[Rows]:
    """The tables of a list. Frames are matched by `names`, or else by the names of the first frame."""
    tables: list[Rows] = []
    for i, table in enumerate(data):
        rows = _input.read_rows(table, f"{name}[{i}]", names)
        names = rows.names
        tables.append(rows)
        if rows.shape[1] != tables[0].shape[1]:
            raise ValueError(
                f"{rows.name} has {rows.shape[1]} columns, but {name}[0] has {tables[0].shape[1]}. "
                "Give all tables the same columns."
            )
    return tables


def read_array(data: Data, name: str, names: Names | None = None) -> tuple[Array, Names | None]:
    """An array of the shape (m, n, p), and the names of its columns. If it has labels for those, `names` picks them."""
    if type(data) is not np.ndarray and _containers.kind_of(data) == "xarray":
        places, names = _frames.label_places(data, name, names)
        data = data.data if places is None else _frames.picked(data, places)
    stack = _input.numbers(data, name)
    if stack.ndim != 3:
        raise ValueError(
            f"{name} must have 3 dimensions, problems by rows by columns, or be a list of tables, but has the shape "
            f"{stack.shape}. For one table use kl.fit, and for labelled rows kl.fit_groups."
        )
    return stack, names
