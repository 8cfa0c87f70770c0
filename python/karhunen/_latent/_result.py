"""What the results of this folder share: the PCA that they start from, and the reading of their rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from karhunen import _core
from karhunen._base._immutable import derived
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._data._input import Rows, read_rows
from karhunen._saving import Result

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Array, Data, FloatArray, Names
    from karhunen._pca._result import PCAResult

#: The remedy for a gap among the coordinates that are given.
NO_GAPS = "Use 0 for an unknown one."


class LatentResult(Result):
    """A map from p columns to k coordinates."""

    _pca: PCAResult
    #: What the names of the coordinates start with.
    _PREFIX: ClassVar[str]

    @property
    def n_components(self) -> int:
        """The number of coordinates, k."""
        return self._pca.n_components

    @property
    def n_features(self) -> int:
        """The number of columns, p."""
        return self._pca.n_features

    @property
    def n_samples(self) -> int:
        """The number of rows that were fitted, n."""
        return int(self._pca.n_samples or 0)

    @property
    def feature_names(self) -> Names | None:
        """The names of the columns, if they came in a table."""
        return self._pca.feature_names

    @property
    def mean(self) -> FloatArray:
        """The mean of each column, shape (p,)."""
        return self._pca.mean

    @derived
    def _headings(self) -> tuple[str, ...]:
        return tuple(component_names(self.n_components, self._PREFIX))

    def _read_coordinates(self, data: Data, name: str) -> Rows:
        """Read rows of k coordinates. Columns that are named as `transform` names them are matched by name."""
        rows = read_rows(data, name, flat=True)
        if rows.names is not None and rows.names != self._headings and set(self._headings) <= set(rows.names):
            rows = read_rows(data, name, self._headings)
        if rows.shape[1] != self.n_components:
            raise ValueError(
                f"{name} has {rows.shape[1]} columns, but the model has {self.n_components} components. "
                "Pass 0 for those that are to be left out."
            )
        return rows

    def _by_feature(self, values: FloatArray, name: str) -> Table:
        """Label an array that has a row for each column of X."""
        labels, headings = feature_labels(self.feature_names, self.n_features), self._headings
        return Table(values, labels, [name] if values.ndim == 1 else headings, name.capitalize(), "feature")

    def _describe_rows(self) -> str:
        return f"{self.n_samples:,} rows and {self.n_features:,} columns"


def applied(function: Callable[..., Any], rows: Rows, remedy: str, *arguments: Any) -> Array:
    """Return what a `function` of the extension makes of `rows`. `remedy` is that for a missing value."""
    try:
        values: Array = function(rows.in_place, *arguments)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, remedy) from None
    return values


def some_rows(rows: Rows, kept: Array) -> Rows:
    """Return the `rows` that `kept` marks."""
    if kept.all():
        return rows
    cells = [column[kept] for column in rows.cells] if isinstance(rows.cells, list) else rows.cells[kept]
    return Rows(cells, rows.name, rows.names)


def without_overflow() -> np.errstate:
    """Let a number that float64 cannot hold become 0 or infinity, without a warning."""
    return np.errstate(over="ignore", under="ignore", divide="ignore")
