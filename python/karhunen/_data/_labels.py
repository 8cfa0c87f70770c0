"""Labels of any sortable type: their reading, and which rows have each."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._base._messages import cut, show
from karhunen._data import _containers, _frames

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from karhunen._base._types import Array, Data, Names
    from karhunen._data._input import Rows

    #: Gives the labels of the rows with these numbers.
    _Pick = Callable[[Array], Array]

_SIGN = np.int64(-(2**63))
#: Labels that are Python's objects are ranked this many at a time, so that Ctrl-C is heard in between.
_BLOCK = 1 << 16

#: The codes of several columns are combined while they stay below this.
_MOST_CODES = 2**62


class Several(NamedTuple):
    """Columns that label the rows together. A row's label is the tuple of their values."""

    columns: list[Data]
    #: The name that each has in the table, or None if it was given beside that.
    names: Names


def read(labels: Data, name: str, count: int, frame: Data = None) -> Data:
    """A label for each of the `count` rows of `frame`: a 1-D array with NaN, NaT or None for a missing one.

    A column of one of pandas' own types stays as it is, for categories have an order that an array would lose.
    """
    labels = _containers.loaded(labels)
    _frames.check_index(labels, name, frame)
    values = labels if _has_pandas_type(labels) else as_array(labels, name)
    if values.shape != (count,):
        raise ValueError(f"{name} has the shape {values.shape}, but X has {count} rows. Pass one label for each.")
    return values


def group(labels: Data, name: str, rows: Rows, *, skip_missing: bool = False) -> tuple[Array, Array, Array]:
    """The distinct labels in order, the row numbers sorted by label, and the bounds of each label's numbers.

    A missing label is an error, or with `skip_missing` its row is in no group. `labels` may be `Several`.
    """
    codes, labelled, pick = _coded(labels, name, rows, skip_missing)
    if not len(codes):
        return np.empty(0, object), np.empty(0, np.uintp), np.zeros(1, np.uintp)
    order, bounds = _core.group_rows(codes)
    order = order if labelled is None else labelled.take(order.view(np.intp)).view(np.uintp)
    return pick(order[bounds[:-1]].view(np.intp)), order, bounds


def mapped(labels: Data, name: str, rows: Rows, convert: Callable[[Array], Array], default: Any = None) -> Array:
    """What `convert` makes of each row's label. It is given only the distinct ones, and the rows are not sorted.

    A missing label is an error, unless there is a `default` for its row.
    """
    codes, labelled, pick = _coded(labels, name, rows, default is not None)
    if not len(codes):
        return np.full(rows.shape[0], default)
    codes, span = _compact(codes)
    examples = np.full(span, -1)
    examples[codes] = np.arange(len(codes)) if labelled is None else labelled
    converted = convert(pick(examples[used := examples >= 0]))
    by_code = np.empty(span, converted.dtype)
    by_code[used] = converted
    if labelled is None:
        return by_code.take(codes)
    values = np.full(rows.shape[0], default)
    values[labelled] = by_code.take(codes)
    return values


def _coded(labels: Data, name: str, rows: Rows, skip_missing: bool) -> tuple[Array, Array | None, _Pick]:
    """Integers that sort as the labels do, the rows that have those unless all do, and the labels of any rows."""
    given = [(labels, name)]
    if several := isinstance(labels, Several):
        titles = (f"{name}[{j}]" if x is None else f"The column {show(x)} of X" for j, x in enumerate(labels.names))
        given = list(zip(labels.columns, titles, strict=True))
    columns, picks, unlabelled = [], [], None
    for column, title in given:
        codes, missing, pick = _encode_column(column, title, rows)
        columns.append(np.require(codes, np.int64, ["C", "A"]))
        picks.append(pick)
        if missing is not None and missing.any():
            if not skip_missing:
                place = f"row {missing.argmax()}{_frames.row_note(rows.frame, int(missing.argmax()))}"
                raise ValueError(f"{title} is missing a value at {place}. Fill it in, or drop that row.")
            unlabelled = missing if unlabelled is None else unlabelled | missing

    def tuples(numbers: Array) -> Array:
        parts = (_containers.items(pick(numbers)) for pick in picks)
        return np.fromiter(zip(*parts, strict=True), object, len(numbers))

    codes = _combined(columns) if several else columns[0]
    labelled = None if unlabelled is None else np.flatnonzero(~unlabelled)
    return codes if labelled is None else codes[labelled], labelled, tuples if several else picks[0]


def _encode_column(column: Data, name: str, rows: Rows) -> tuple[Array, Array | None, _Pick]:
    """As `encode`, for a column with a label for each of `rows`."""
    if (found := text_dictionary(column := _containers.loaded(column))) is None or len(column) != rows.shape[0]:
        return encode(read(column, name, rows.shape[0], rows.frame), name)
    distinct, places = found
    ranks, _, pick = encode(as_array(distinct, name), name)
    codes = np.append(ranks, -1).take(places)
    return codes, codes < 0, lambda numbers: pick(places[numbers])


def text_dictionary(column: Data) -> tuple[Data, Array] | None:
    """For texts of polars or Arrow, the distinct ones and each row's place among them, which is -1 for a null.

    The library finds them without making an object of each row's text. Any other column gives None.
    """
    kind = _containers.kind_of(column)
    if kind == "polars" and column.dtype in ((polars := sys.modules["polars"]).String, polars.Categorical, polars.Enum):
        enum = column.dtype if column.dtype == polars.Enum else polars.Enum(column.unique().drop_nulls().cast(str))
        return enum.categories, column.cast(enum).to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    if kind == "arrow" and len(column) and str(column.type) in ("string", "large_string"):
        chunks = sys.modules["pyarrow"].chunked_array(getattr(column, "chunks", [column]))
        encoded = chunks.dictionary_encode().combine_chunks()
        return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
    return None


def _combined(columns: list[Array]) -> Array:
    """One integer for each row that sorts as the tuple of its codes does."""
    total, span = _compact(columns[0])
    for column in columns[1:]:
        codes, size = _compact(column)
        if span * size > _MOST_CODES:
            total, span = _compact(total)
        total, span = total * size + codes, span * size
    return total


def _compact(codes: Array) -> tuple[Array, int]:
    """Codes from 0 that sort in the same way, and a bound on them that is at most their number."""
    low, high = int(codes.min()), int(codes.max())
    if high - low < len(codes):
        return codes - low if low else codes, high - low + 1
    order, bounds = _core.group_rows(codes)
    ranks = np.empty_like(codes)
    ranks[order.view(np.intp)] = np.arange(len(bounds) - 1).repeat(np.diff(bounds).astype(np.intp))
    return ranks, len(bounds) - 1


def joined(parts: Sequence[Array]) -> Array:
    """Arrays of labels end to end. Labels of different kinds keep their types, which NumPy would unify."""
    if len({part.dtype.kind for part in parts}) == 1:
        return np.concatenate(parts)
    return as_array([label for part in parts for label in _containers.items(part)])


def detached(labels: Data) -> Data:
    """A copy that shares no memory, and keeps any index."""
    labels = _containers.loaded(labels)
    if _has_pandas_type(labels) or _containers.is_instance(labels, "pandas", "Series"):
        # pandas' copies can share the array under a column, and it takes rows in their own order by a shortcut.
        backward = np.arange(len(labels) - 1, -1, -1)
        return labels.take(backward).take(backward)
    if _containers.is_instance(labels, "xarray", "DataArray"):
        return labels.compute().copy(deep=True)
    return as_array(labels).copy()


def _has_pandas_type(labels: Data) -> bool:
    pandas, dtype = sys.modules.get("pandas"), getattr(labels, "dtype", None)
    if pandas is None or not isinstance(dtype, pandas.api.extensions.ExtensionDtype):
        return False
    if isinstance(dtype, pandas.ArrowDtype):
        # pandas cannot sort structs, and overlooks a null in a dictionary.
        types = sys.modules["pyarrow"].types
        return not (types.is_nested(dtype.pyarrow_dtype) or types.is_dictionary(dtype.pyarrow_dtype))
    return hasattr(labels, "take")


def as_array(labels: Data, name: str = "labels") -> Array:
    """Labels as an array, with NaN, NaT or None for a missing one. Those of a list keep their types, if they differ."""
    if _frames.is_frame(labels):
        raise TypeError(f"{name} is a table, but must have one label for each row. Pass one of its columns.")
    if not isinstance(labels, (list, tuple)):
        values = _containers.with_gaps(*_containers.unpack(labels, name))
        # NumPy takes any byte but 0 for True, yet sorts and searches by the byte.
        return np.asarray(values.view(np.uint8) != 0) if values.dtype.kind == "b" else values
    kinds = set(map(type, labels))
    if any(hasattr(kind, "__array__") and _containers.is_container(kind) for kind in kinds):
        # Iterating over a masked array or a tensor gives arrays without dimensions.
        labels = [
            as_array(label, name)[()]
            if _containers.is_container(type(label)) and hasattr(label, "__array__")
            else label
            for label in labels
        ]
        kinds = set(map(type, labels))
    if len(kinds) == 1 and isinstance(labels[0], (int, float, np.generic)):
        array = np.asarray(labels)
        if array.dtype.kind != "f" or kinds != {int}:
            return array
    return np.fromiter(labels, object, len(labels))


def encode(values: Data, name: str) -> tuple[Array, Array | None, _Pick]:
    """Integers that sort as the labels from `read` do, which are missing, and a way to get the labels of some rows."""
    if not isinstance(values, np.ndarray):
        # Categories sort in their own order, and pandas numbers its own types far quicker than they convert.
        codes, distinct = sys.modules["pandas"].factorize(values, sort=True)
        # Its nullable floats can hold NaN beside their own nulls.
        gaps = np.append([is_missing(x) for x in distinct] if values.dtype.kind == "f" else np.zeros(len(distinct)), 1)
        return (
            codes,
            gaps.astype(bool)[codes] if gaps[:-1].any() else codes < 0,
            lambda rows: np.asarray(distinct)[codes[rows]],
        )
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
        codes = _ranks(values, name)
        missing = codes < 0
    return codes, missing, values.take


def _ranks(labels: Array, name: str) -> Array:
    """The rank of each label among the distinct ones, or -1 if it is missing."""
    blocks = [labels[start : start + _BLOCK].tolist() for start in range(0, len(labels) or 1, _BLOCK)]
    ranks: dict[Any, int] = {}
    try:
        for block in blocks:
            ranks.update(dict.fromkeys(block, -1))
        ranks.update((label, rank) for rank, label in enumerate(sorted(x for x in ranks if not is_missing(x))))
    except TypeError as error:
        raise TypeError(
            f"{name} must be hashable and sortable, but {cut(str(error))}. Convert them to one type."
        ) from None
    return np.concatenate([np.fromiter(map(ranks.__getitem__, block), np.int64, len(block)) for block in blocks])


def is_missing(label: Any) -> bool:
    if isinstance(label, tuple):
        return any(map(is_missing, label))
    return label is None or type(label).__name__ == "NAType" or bool(label != label)
