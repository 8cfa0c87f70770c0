"""A labelled result as a table of pandas, polars or pyarrow."""

from __future__ import annotations

from datetime import date, time, timedelta
from decimal import Decimal
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._data._frames import as_texts, pandas_labels
from karhunen._data._labels import is_missing

if TYPE_CHECKING:
    from collections.abc import Hashable, Mapping, Sequence

    from karhunen._base._types import Array, Data, Names

#: The types of labels that polars and pyarrow both take as they are.
_SHARED = (int, float, bytes, Decimal, date, time, timedelta)


def labelled(
    target: str, values: Array, index: Sequence[Any], names: Names, levels: Names, types: Mapping[Hashable, type]
) -> Data:
    """A new table of the library `target`. Where it has no index, the labels of the rows come first.

    `levels` names the labels. If there are several, each label is a tuple with a part for each. `types` has the type of
    each column that is not float.
    """
    module = import_module(target)
    if target == "pandas":
        rows = index.copy(deep=True) if isinstance(index, module.Index) else pandas_labels(index)
        if rows.names == [None] * len(levels):
            rows.names = levels
        frame = module.DataFrame(values, rows, pandas_labels(names), copy=True)
        return frame.astype(types) if types else frame
    texts, table = as_texts(names), {}
    parts = [[label[j] for label in index] for j in range(len(levels))] if len(levels) > 1 else [index]
    for level, labels in zip(map(str, levels), parts, strict=True):
        while level in texts:
            level += "_"
        table[level] = _column(module, labels)
    for text, name, column in zip(texts, names, values.T, strict=True):
        table[text] = column.astype(types.get(name, float), order="C")
    return module.DataFrame(table) if target == "polars" else module.table(table)


def _column(module: Any, labels: Sequence[Any]) -> Data:
    """The labels as a column of polars or pyarrow. They become text only if they share no other type."""
    polars = module.__name__ == "polars"
    make = module.Series if polars else module.array
    given = [None if not isinstance(label, tuple) and is_missing(label) else label for label in labels]
    present = [label for label in given if label is not None]
    kinds = set(map(type, present))
    kind = kinds.pop() if len(kinds) == 1 else object
    if issubclass(kind, tuple) and len({len(label or ()) for label in given}) == 1 and given[0]:
        names = getattr(labels, "names", None) or [None] * len(present[0])
        fields = as_texts([f"level_{j}" if name is None else name for j, name in enumerate(names)])
        parts = [_column(module, part) for part in zip(*present, strict=True)]
        if polars:
            return module.DataFrame(dict(zip(fields, parts, strict=True))).to_struct()
        return module.StructArray.from_arrays(parts, fields)
    if issubclass(kind, (np.datetime64, np.timedelta64)) or hasattr(kind, "asm8"):
        # pandas' times extend Python's, as which both libraries would cut them to microseconds.
        times = np.array([getattr(label, "asm8", label) for label in given], _time_type(present))
        if getattr(present[0], "tzinfo", None) is None:
            return make(times)
        zoned = make([present[0].to_pydatetime(warn=False)])
        if polars:
            return make(times).dt.replace_time_zone("UTC").dt.convert_time_zone(zoned.dtype.time_zone)
        return make(times).cast(module.timestamp(np.datetime_data(times.dtype)[0], zoned.type.tz))
    if issubclass(kind, (np.number, np.bool_)):
        return make(np.array(given) if len(given) == len(present) else [x if x is None else x.item() for x in given])
    if issubclass(kind, _SHARED) and (kind is not int or -(2**63) <= min(present) <= max(present) < 2**63):
        return make(given)
    return make([None if label is None else str(label) for label in given])


def _time_type(times: list[Any]) -> str:
    """Nanoseconds if any of the times has that unit, and otherwise microseconds, which reach further."""
    dtype = np.result_type(*{getattr(moment, "asm8", moment).dtype for moment in times})
    return f"{dtype.kind}8[{'ns' if np.datetime_data(dtype)[0] == 'ns' else 'us'}]"
