"""pandas, polars and pyarrow tables, in and out. None of those libraries is imported unless the user has."""

from __future__ import annotations

import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._types import Array, Cells, Data, Names

_FRAME_TYPES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))


def _is(data: object, library: str, kind: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, getattr(module, kind))


def is_frame(data: object) -> bool:
    return any(_is(data, *kind) for kind in _FRAME_TYPES)


def positions(present: Sequence[Any], wanted: Names | None, name: str) -> list[int]:
    """Where the `wanted` names, or all, are among those `present`."""
    counts, places = Counter(present), {label: j for j, label in enumerate(present)}
    for label in present if wanted is None else wanted:
        if counts[label] == 0:
            raise ValueError(f"{name} has no column {label!r}, which the model was fitted on. Add or rename it.")
        if counts[label] > 1:
            raise ValueError(f"{name} has {counts[label]} columns named {label!r}. Give each its own name.")
    return list(range(len(present))) if wanted is None else [places[label] for label in wanted]


def columns(frame: Data, name: str, names: Names | None) -> tuple[Cells, Names]:
    """The columns that `names` lists, or all, with NaN for nulls, and their names."""
    import narwhals as nw

    present = list(frame.column_names if _is(frame, "pyarrow", "Table") else frame.columns)
    places = positions(present, names, name)
    table = nw.from_native(frame, eager_only=True)
    arrays = []
    for label in (present[j] for j in places):
        column = table.get_column(label)
        if not (column.dtype.is_numeric() or column.dtype in (nw.Boolean, nw.Object)):
            raise TypeError(
                f"{name} has the type {column.dtype} in column {label!r}, but PCA needs real numbers. Convert or drop it."
            )
        arrays.append(column.to_numpy())
    return arrays, tuple(present[j] for j in places)


def like(frame: Data, values: Array, names: Sequence[Any] | None) -> Data:
    """`values` as a table of the same kind as `frame`, with its index."""
    if _is(frame, "pandas", "DataFrame"):
        return sys.modules["pandas"].DataFrame(values, frame.index, names, copy=False)
    import narwhals as nw

    schema = None if names is None else [str(label) for label in names]
    return nw.from_numpy(values, schema, backend=nw.get_native_namespace(frame)).to_native()


def by_label(data: Data, name: str, names: Names | None) -> Data:
    """A pandas series with a value for each column, in the order of `names`. Anything else is returned as it is."""
    if names is None or not _is(data, "pandas", "Series") or type(data.index).__name__ == "RangeIndex":
        return data
    return np.asarray(data)[positions(list(data.index), names, name)]


def check_index(data: Data, name: str, frame: Data) -> None:
    """Refuses a labelled `data` whose rows are not those of `frame`."""
    labelled = _is(data, "pandas", "Series") or _is(data, "pandas", "DataFrame")
    if labelled and _is(frame, "pandas", "DataFrame") and not data.index.equals(frame.index):
        raise ValueError(
            f"The index of {name} differs from that of X. Pass {name}.loc[X.index], or {name}.to_numpy() to match by position."
        )
