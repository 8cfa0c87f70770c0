"""New rows in any of the forms that a batch takes: the model that each belongs to, and what that makes of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._data import _containers, _frames, _input, _keys, _labels, _stacks
from karhunen._data._input import Rows
from karhunen._data._numbers import is_single
from karhunen._pca import _gaps

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Array, Cells, Data
    from karhunen._pca._batch.result import PCABatch

Product = Literal["scores", "whitened", "reconstruction", "residuals", "distances", "t2_parts", "q_parts"]

#: What the products that have the columns of a row hold in its gaps.
_IN_GAPS = {"residuals": np.nan, "t2_parts": 0.0, "q_parts": 0.0}
_GAPS = f'{_gaps.FILL} With errors="mark" such a row gives NaN.'


class Placed:
    """Some tables, or a stack of them, and the position of each row's problem in a batch.

    Without `places`, table i belongs to problem i, or in a lone table row i does. `form` tells how the tables came: as
    a "table", a "row", a "list" or a "stack", or as a dict with these keys.
    """

    #: The numbers of the rows that `compute` has filled, and which of their cells were gaps.
    gaps: tuple[Array, Array] | None = None

    def __init__(
        self, batch: PCABatch, tables: list[Rows] | Array, places: Array | None, form: str | list[Any]
    ) -> None:
        self.batch, self.tables, self._places, self.form = batch, tables, places, form
        cols = tables[0].shape[1] if isinstance(tables, list) else tables.shape[2]
        if cols != batch.n_features:
            raise ValueError(f"X has {cols} columns, but the batch was fitted on {batch.n_features}. Pass the same.")
        if places is None and (count := tables[0].shape[0] if form == "table" else len(tables)) != len(batch):
            raise ValueError(
                f"X has {count} {'rows' if form == 'table' else 'tables'}, but the batch has {len(batch)} problems. "
                "Pass one for each, or rows with the keys of their problems."
            )

    def _sizes(self) -> list[int]:
        return [rows.shape[0] for rows in self.tables]

    @property
    def places(self) -> Array:
        """The position of each row's problem, or `_keys.UNKNOWN`."""
        if self._places is not None:
            return self._places
        tables, numbers = self.tables, np.arange(len(self.batch), dtype=np.uintp)
        if self.form == "table":
            return numbers
        return numbers.repeat(self._sizes() if isinstance(tables, list) else tables.shape[1])

    @property
    def cells(self) -> Cells:
        """All rows, end to end."""
        if not isinstance(self.tables, list):
            return self.tables.reshape(-1, self.batch.n_features)
        parts = [rows.cells for rows in self.tables]
        if len(parts) == 1:
            return parts[0]
        if not any(isinstance(part, list) for part in parts):
            return np.concatenate(parts)
        columns = zip(*(part if isinstance(part, list) else part.T for part in parts), strict=True)
        return [np.concatenate(column) for column in columns]

    @property
    def single(self) -> bool:
        """Whether all cells are float32, or narrower floats."""
        if not isinstance(self.tables, list):
            return is_single(self.tables.dtype)
        parts = (rows.cells if isinstance(rows.cells, list) else [rows.cells] for rows in self.tables)
        return all(is_single(array.dtype) for part in parts for array in part)

    def compute(self, what: Product, fills: bool, mark: bool, state: Mapping[str, Any] | None = None) -> Array:
        """Return `what` for all rows, end to end. A `state` stands in for that of the batch, except in filling gaps."""
        batch, is_plain = self.batch, what in ("scores", "reconstruction", "residuals")
        state, absent = state or (batch._state if is_plain else batch._whitener), batch._absent
        single = (is_plain or what == "whitened") and self.single
        try:
            is_whole = self._places is None and self.form != "table" and absent is None
            if what in ("scores", "whitened") and is_whole and not (fills or mark):
                given = [rows.cells for rows in self.tables] if isinstance(self.tables, list) else self.tables
                return _core.score_batch(state, absent, given, what == "whitened", single)
            cells, places = self.cells, self._places if self.form == "table" else self.places
            tolerated = "all" if mark else "gaps" if fills else "none"
            values = _core.apply_batch(state, absent, cells, places, what, tolerated, single)
        except _core.NotFiniteError as error:
            raise self._not_finite(error) from None
        if fills and (found := self._filled(cells, np.flatnonzero(np.isnan(values[:, 0])))):
            numbers, filled, gaps = found
            places = self.places[numbers]
            part = _core.apply_batch(state, absent, filled, places, what, "all", single)
            if what == "distances":
                part[:, 1] = _core.apply_batch(state, absent, filled, places, "q_parts", "all", False).sum(
                    1, where=~gaps
                )
            elif what == "t2_parts":
                # A gap's expected value came from the row's observed cells, so they share its part in proportion.
                observed = part.sum(1, where=~gaps)
                part *= np.divide(part.sum(1), observed, out=np.ones(len(part)), where=observed > 0)[:, None]
            if what in _IN_GAPS:
                part[gaps] = _IN_GAPS[what]
            values[numbers], self.gaps = part, (numbers, gaps)
        return values

    def _filled(self, cells: Cells, numbers: Array) -> tuple[Array, Array, Array] | None:
        """Those of the rows `numbers` that have gaps and can be filled: their numbers, filled cells and gaps."""
        batch, places = self.batch, self.places[numbers]
        given = np.asarray(
            np.column_stack([x[numbers] for x in cells]) if isinstance(cells, list) else cells[numbers], float
        )
        gaps = np.isnan(given)
        usable = batch.ok.take(places.view(np.intp)) & (places != _keys.UNKNOWN)
        if not len(kept := np.flatnonzero(usable & gaps.any(axis=1) & ~np.isinf(given).any(axis=1))):
            return None
        order, bounds = _core.group_rows(places[kept].astype(np.int64))
        kept = kept[order]
        normals = (batch._state["gap_normals"], batch._line_bounds) if "gap_normals" in batch._state else None
        filled = _core.fill_batch(batch._state, normals, given[kept], places[kept[bounds[:-1]]], bounds)
        # What is still missing lies in a column that takes no part.
        filled[np.isnan(filled)] = 0
        return numbers[kept], filled, gaps[kept]

    def _not_finite(self, error: Exception) -> ValueError:
        row, *rest = error.args
        if isinstance(self.tables, list):
            starts = np.cumsum([0, *self._sizes()])
            i = int(np.searchsorted(starts, row, "right")) - 1
            rows, row = self.tables[i], row - starts[i]
        else:
            i, row = divmod(row, self.tables.shape[1])
            rows = Rows(self.tables[i], f"X[{i}]", self.batch.feature_names)
        return rows.not_finite(ValueError(row, *rest), _GAPS)

    def wrap(self, values: Array, headings: Sequence[Any] | None) -> Data:
        """`values`, which has a row for each row, in the form that those came in. By default it has their columns."""
        if not isinstance(self.tables, list):
            return values.reshape(*self.tables.shape[:2], values.shape[1])
        parts = np.split(values, np.cumsum(self._sizes()[:-1])) if len(self.tables) > 1 else [values]
        tables = [rows.wrap(part, headings or rows.names) for rows, part in zip(self.tables, parts, strict=True)]
        if isinstance(self.form, list):
            return dict(zip(self.form, tables, strict=True))
        return tables if self.form == "list" else tables[0] if self.form == "table" else tables[0][0]


def place(batch: PCABatch, X: Data, keys: Data, mark: bool) -> Placed:
    """Read `X`, and find the problem of each row. With `mark`, a key that is unknown or missing is no error."""
    if keys is None and type(X) is np.ndarray and X.ndim == 3:
        return _place_stack(batch, X, mark)
    X = X if type(X) is np.ndarray else _containers.loaded(X)
    if keys is None and type(X) is not np.ndarray:
        directory, names = batch._directory, batch.feature_names
        if directory.is_keyed_row(X):
            rows, places = _place_table(batch, [X], None, mark)
            return Placed(batch, [rows], places, "row")
        if isinstance(X, Mapping):
            own = _containers.items(batch.keys)
            return Placed(batch, _stacks.read_list(_stacks.by_key(X, own, "X"), "X", names), None, own)
        if _stacks.is_list(X):
            if all(directory.key_columns(table) is None for table in X):
                return Placed(batch, _stacks.read_list(X, "X", names), None, "list")
            each = [place(batch, table, None, mark) for table in X]
            return Placed(batch, [x.tables[0] for x in each], np.concatenate([x.places for x in each]), "list")
        if _containers.depth(X) == 3:
            return _place_stack(batch, X, mark)
    rows, places = _place_table(batch, X, keys, mark)
    return Placed(batch, [rows], places, "table")


def _place_table(batch: PCABatch, X: Data, keys: Data, mark: bool) -> tuple[Rows, Array | None]:
    rows, name = _input.read_rows(X, "X", batch.feature_names), "keys"
    if keys is None:
        keys, name = batch._directory.keys_of(X, rows, mark)
    else:
        keys = _keys.resolve(X, keys, name)[0]
    return rows, None if keys is None else batch._directory.places(keys, name, rows, mark)


def _place_stack(batch: PCABatch, X: Data, mark: bool) -> Placed:
    stack, places = _stacks.read_array(X, "X", batch.feature_names)[0], None
    if type(X) is not np.ndarray:
        keys = batch._directory.index_keys(_frames.row_index(X), len(stack), mark)
        if keys is not None:
            places = batch._directory.find(_labels.as_array(keys), "X", mark).repeat(stack.shape[1])
    return Placed(batch, stack, places, "stack")
