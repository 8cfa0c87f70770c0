"""Chooses the columns of a Spark frame, and turns an Arrow batch of them into rows."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions, types

from karhunen._base._messages import brief
from karhunen._data import _containers, _input, _vectors

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Data, Names
    from karhunen._pca._result import PCAResult

_NUMBERS = (types.NumericType, types.BooleanType)
#: The field "type" of an ML vector has this value if the vector is sparse.
_SPARSE = 0


class Features(NamedTuple):
    """The chosen columns. It travels to the executors."""

    names: list[str]
    #: For each, "number", "array" or "vector".
    kinds: list[str]
    #: If all are numbers, they travel as one array for each type, which Spark writes over twice as fast as single
    #: columns. These are the places of the columns in each array.
    packs: list[list[int]]

    def sample(self, frame: DataFrame) -> Any:
        """Return a row of zeros with these columns. Only the length of each one's first vector is read."""
        cells = []
        for name, kind in zip(self.names, self.kinds, strict=True):
            shape = () if kind == "number" else (_first_length(frame, name, kind),)
            cells.append(pa.array([np.zeros(shape)[()]]))
        return pa.record_batch(cells, self.names)

    def entries(self, pca: PCAResult) -> Names | None:
        """Return the names of the model's columns among these, unless only the rows show how long each vector is."""
        names, spare = tuple(map(str, pca.feature_names or ())), pca.n_features - self.kinds.count("number")
        if list(_vectors.sources(names, tuple(self.names))) == self.names:
            return names
        vectors = len(self.names) - self.kinds.count("number")
        if spare < vectors or (spare and not vectors):
            raise ValueError(
                f"frame gives {len(self.names)} columns, but the model was fitted on {pca.n_features}. "
                "Name them with columns=."
            )
        parts = (
            [name] if kind == "number" else _vectors.entry_names(name, spare)
            for name, kind in zip(self.names, self.kinds, strict=True)
        )
        return None if vectors > 1 else tuple(chain.from_iterable(parts))

    def block(self, columns: Sequence[Any]) -> Data:
        """Return the rows in these Arrow arrays. Sparse vectors alone give a sparse matrix."""
        if self.packs:
            return self._unpacked(columns)
        cells = []
        for name, kind, column in zip(self.names, self.kinds, columns, strict=False):
            if kind == "vector" and _input.is_sparse(column := _ml_vectors(column, name)):
                if len(self.names) == 1:
                    return column
                column = pa.FixedSizeListArray.from_arrays(column.toarray().ravel(), column.shape[1])
            cells.append(column)
        return pa.record_batch(cells, self.names)

    def _unpacked(self, arrays: Sequence[Any]) -> _input.Rows:
        names, by_place = tuple(self.names), dict[int, Any]()
        for places, array in zip(self.packs, arrays, strict=False):
            values, mask = _containers.unpack(array.flatten(), "frame")
            cells = (values if mask is None else np.ma.masked_array(values, mask)).reshape(-1, len(places))
            if mask is None and len(self.packs) == 1:
                return _input.Rows(cells, "frame", names)
            by_place.update(zip(places, cells.T, strict=True))
        return _input.Rows(_input.readable([by_place[j] for j in range(len(names))], "frame", names), "frame", names)


def require_frame(frame: object) -> None:
    """Refuse anything but a Spark frame."""
    if not isinstance(frame, DataFrame):
        raise TypeError(f"frame must be a pyspark.sql.DataFrame, but is a {type(frame).__name__}.")


def _types(frame: DataFrame, names: Sequence[Any], argument: str) -> list[types.DataType]:
    """Return the type of each of these columns, which must exist."""
    known = {field.name: field.dataType for field in frame.schema}
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{argument} must name columns of frame, but has {brief(name)}.")
        if name not in known:
            raise ValueError(f"frame has no column {brief(name)}. Pass {argument} from among {brief(frame.columns)}.")
    return [known[name] for name in names]


def _quoted(name: str) -> str:
    """Return SQL for the column of exactly this name, in which dots and backticks mean nothing."""
    return "`{}`".format(name.replace("`", "``"))


def rowwise(frame: DataFrame, name: str | None, argument: str) -> Column | None:
    """Return the column of weights or counts, under the name of its `argument`."""
    if name is None:
        return None
    if not isinstance(dtype := _types(frame, [name], argument)[0], _NUMBERS):
        raise TypeError(f"{argument} must name a column of numbers, but {brief(name)} holds {dtype.simpleString()}.")
    return functions.col(_quoted(name)).cast("double").alias(argument)


def choose(frame: DataFrame, columns: str | Sequence[str]) -> tuple[Features, list[Column]]:
    """Check the columns, and return them with the expressions that give them in types that Arrow carries."""
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"columns must name distinct columns, at least one, but is {brief(names)}.")
    dtypes = _types(frame, names, "columns")
    kinds, terms = map(list, zip(*map(_described, names, dtypes), strict=True))
    packs: dict[type, list[int]] = {}
    if set(kinds) == {"number"}:
        for place, dtype in enumerate(dtypes):
            packs.setdefault(type(dtype), []).append(place)
        expressions = [functions.expr(f"array({', '.join(terms[j] for j in places)})") for places in packs.values()]
    else:
        expressions = [
            functions.unwrap_udt(functions.col(term)) if kind == "vector" else functions.expr(term)
            for kind, term in zip(kinds, terms, strict=True)
        ]
    return Features(names, kinds, list(packs.values())), [x.alias(f"c{i}") for i, x in enumerate(expressions)]


def _described(name: str, dtype: types.DataType) -> tuple[str, str]:
    """Return a column's kind, and SQL for its values."""
    kind, element = ("array", dtype.elementType) if isinstance(dtype, types.ArrayType) else ("number", dtype)
    if isinstance(dtype, VectorUDT):
        return "vector", _quoted(name)
    if isinstance(element, types.DecimalType):
        return kind, f"cast({_quoted(name)} as {'array<double>' if kind == 'array' else 'double'})"
    if not isinstance(element, _NUMBERS):
        raise TypeError(
            f"The column {brief(name)} of frame holds {dtype.simpleString()}, but must hold numbers, arrays of "
            "numbers or ML vectors. Name the others with columns=."
        )
    return kind, _quoted(name)


def of_model(pca: PCAResult, frame: DataFrame, columns: str | Sequence[str] | None) -> Sequence[str]:
    """Return the columns to score, in the model's order."""
    given = frame.columns if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if pca.feature_names is None:
        return given
    fitted = [str(name) for name in _vectors.sources(tuple(map(str, pca.feature_names)), tuple(given))]
    # Columns that share no name with the model's stand for those, as a vector does for the columns assembled in it.
    if columns is not None and set(given).isdisjoint(fitted):
        return given
    if absent := [name for name in fitted if name not in given]:
        raise ValueError(f"{'frame' if columns is None else 'columns'} lacks the fitted column {brief(absent[0])}.")
    return fitted


def _first_length(frame: DataFrame, name: str, kind: str) -> int:
    column = functions.col(_quoted(name))
    if kind == "array":
        length = functions.size(column)
    else:
        fields = functions.unwrap_udt(column)
        length = functions.coalesce(fields["size"], functions.size(fields["values"]))
    if (row := frame.where(column.isNotNull()).select(length).first()) is None or not row[0]:
        raise ValueError(f"frame has no rows, or its column {brief(name)} has only null vectors or an empty one.")
    return int(row[0])


def _ml_vectors(column: Any, name: str) -> Data:
    """Return ML vectors as an Arrow column of lists if all are dense, and otherwise as a sparse matrix."""
    storage, sizes, indices, values = column.flatten()
    is_sparse = storage.fill_null(-1).to_numpy() == _SPARSE
    if not is_sparse.any():
        return values
    is_null = column.is_null().to_numpy(zero_copy_only=False)
    stored = values.value_lengths().fill_null(0).to_numpy()
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), stored)
    try:
        length = _vectors._common_length(lengths, ~is_null)
    except _vectors.RaggedError as error:
        raise error.worded("frame", name) from None
    starts = np.concatenate([[0], stored.cumsum()])
    places = np.arange(starts[-1]) - starts[:-1].repeat(stored)
    places[is_sparse.repeat(stored)] = indices.flatten().to_numpy()
    matrix = scipy.sparse.csr_array((values.flatten().to_numpy(), places, starts), (len(column), length))
    if not is_null.any():
        return matrix
    # A null vector is a row of gaps.
    gaps = scipy.sparse.csr_array(np.where(is_null, np.nan, 0)[:, None])
    return matrix + gaps @ scipy.sparse.csr_array(np.ones((1, length)))
