"""The types of the columns that held a batch's keys, and tables that give the keys those types back.

A type is a tuple of plain values, so that a file can hold it: the library, a name, and any parameters. Categories come
last, as a tuple. None stands for a type that cannot be described, and such keys take the type that their values have.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from karhunen._data._containers import is_instance, kind_of
from karhunen._data._display import Table

if TYPE_CHECKING:
    from karhunen._base._types import Data

KeyType: TypeAlias = tuple[Any, ...] | None
KeyTypes: TypeAlias = tuple[KeyType, ...] | None

_WITH_CATEGORIES = ("category", "Enum")
#: The attributes that are the parameters of a type of polars.
_POLARS_PARAMETERS = {
    "Datetime": ("time_unit", "time_zone"),
    "Duration": ("time_unit",),
    "Decimal": ("precision", "scale"),
}
#: The types of Arrow that a function of the same name makes from these attributes.
_ARROW_PARAMETERS = {"timestamp": ("unit", "tz"), "decimal128": ("precision", "scale")}


def type_of(column: Data) -> KeyType:
    """Describe the type of a column of pandas, polars or pyarrow."""
    library = kind_of(column)
    # A type whose description does not lead back to it has none.
    with suppress(TypeError, ValueError, NotImplementedError):
        if library == "pandas" or is_instance(column, "pandas", "Index"):
            if (dtype := column.dtype).name == "category":
                return "pandas", "category", bool(dtype.ordered), tuple(dtype.categories.tolist())
            # Arrow's text prints as the name of another type of pandas.
            name = "utf8[pyarrow]" if str(dtype) == "string[pyarrow]" else str(dtype)
            return ("pandas", name) if sys.modules["pandas"].api.types.pandas_dtype(name) == dtype else None
        if library == "polars" and not (dtype := column.dtype).is_nested():
            if (name := type(dtype).__name__) == "Enum":
                return "polars", name, tuple(dtype.categories)
            return "polars", name, *(getattr(dtype, part) for part in _POLARS_PARAMETERS.get(name, ()))
        if library == "arrow":
            described = _describe_arrow(column.type)
            return ("pyarrow", *described) if _arrow_type(*described) == column.type else None
    return None


def _describe_arrow(dtype: Data) -> tuple[Any, ...]:
    if sys.modules["pyarrow"].types.is_dictionary(dtype):
        return "dictionary", str(dtype.index_type), _describe_arrow(dtype.value_type), dtype.ordered
    for name, parts in _ARROW_PARAMETERS.items():
        if str(dtype).startswith(name):
            return name, *(getattr(dtype, part) for part in parts)
    return (str(dtype),)


def _arrow_type(name: str, *parts: Any) -> Data:
    arrow = sys.modules["pyarrow"]
    if name == "dictionary":
        return arrow.dictionary(arrow.type_for_alias(parts[0]), _arrow_type(*parts[1]), parts[2])
    return getattr(arrow, name)(*parts) if name in _ARROW_PARAMETERS else arrow.type_for_alias(name)


def common(first: KeyTypes, second: KeyTypes) -> KeyTypes:
    """Return types that can hold the keys of both. Categories are united, and other types that differ are forgotten."""
    if first == second or first is None or second is None or len(first) != len(second):
        return first if first == second else None
    return tuple(map(_common, first, second))


def _common(first: KeyType, second: KeyType) -> KeyType:
    if first and second and first[1] in _WITH_CATEGORIES and first[:-1] == second[:-1]:
        return *first[:-1], tuple(dict.fromkeys(first[-1] + second[-1]))
    return first if first == second else None


def are_valid(types: Any, count: int) -> bool:
    """Whether what a file holds has the form of the types of `count` columns."""
    return types is None or (len(types) == count and all(x is None or (type(x) is tuple and len(x) > 1) for x in types))


def _cast(column: Data, library: str, name: str, *parts: Any) -> Data:
    module = sys.modules[library]
    if library == "pandas":
        return column.astype(module.CategoricalDtype(list(parts[1]), parts[0]) if name == "category" else name)
    if library == "polars":
        if not (isinstance(kind := getattr(module, name, None), type) and issubclass(kind, module.DataType)):
            return column
        return column.cast(kind(*parts))
    dtype = _arrow_type(name, *parts)
    return (column.cast(dtype.value_type).dictionary_encode() if name == "dictionary" else column).cast(dtype)


class KeyedTable(Table):
    """A table whose rows are labelled by keys. In the library that they came from, they get their types back."""

    _key_types: KeyTypes

    def __init__(self, key_types: KeyTypes, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.__dict__["_key_types"] = key_types

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyedTable, (self._key_types, *super().__reduce__()[1])

    def _export(self, target: str) -> Data:
        frame = super()._export(target)
        for j, kind in enumerate(self._key_types or ()):
            if kind is None or kind[0] != target:
                continue
            if target == "polars":
                frame = frame.with_columns(_cast(frame.to_series(j), *kind))
            elif target == "pyarrow":
                frame = frame.set_column(j, frame.column_names[j], _cast(frame.column(j), *kind))
            elif len(self._levels) > 1:
                frame.index = frame.index.set_levels(_cast(frame.index.levels[j], *kind), level=j)
            elif frame.index.nlevels == 1:
                frame.index = _cast(frame.index, *kind)
        return frame
