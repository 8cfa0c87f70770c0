"""What kernel PCA and scaling share: coordinates of the fitted points, which are kept in units of a power of two."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from karhunen._base._arguments import integer
from karhunen._base._immutable import derived
from karhunen._base._units import times_power
from karhunen._data import _frames
from karhunen._data._display import Table, component_names
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Names
    from karhunen._data._input import Rows

TEXT, NAMES = saved.TEXT._replace(since=3), saved.Labels(since=3)
EXPONENT, NUMBER = saved.EXPONENT._replace(since=3), saved.Field("f", 0, since=3)
VECTOR, MATRIX = saved.Field("f", 1, since=3), saved.Field("f", 2, since=3)


def optional(field: saved.Field) -> saved.Field:
    """The same declaration, for a value that may be None."""
    return field._replace(optional=True)


def axis_count(n_components: object, points: int) -> int:
    """`n_components`, checked against the number of points."""
    count = integer(n_components, "n_components", 1)
    if count > points:
        raise ValueError(f"n_components is {count}, but there are only {points} points. Ask for fewer.")
    return count


class Embedding(Result):
    """The base of a result that has coordinates for the points that it was fitted on."""

    #: What the names of the axes start with.
    _PREFIX: ClassVar[str]

    labels: Names | None
    _coordinates: FloatArray

    @property
    def _power(self) -> int:
        """True coordinates are the kept ones times two to this power."""
        raise NotImplementedError

    @property
    def n_components(self) -> int:
        """The number of axes, k."""
        return int(self._coordinates.shape[1])

    @property
    def n_samples(self) -> int:
        """The number of fitted points, n."""
        return len(self._coordinates)

    @derived
    def _headings(self) -> list[str]:
        return component_names(self.n_components, self._PREFIX)

    def _true(self, coordinates: FloatArray) -> FloatArray:
        return times_power(coordinates, self._power) if self._power else coordinates

    def _placed(self, rows: Rows, coordinates: FloatArray) -> Data:
        """The `coordinates` of new `rows` in true units, and in the kind of container that those came in."""
        coordinates = self._true(coordinates)
        if not np.isfinite(coordinates).all():
            row = int(np.isfinite(coordinates).all(axis=1).argmin())
            raise ValueError(
                f"Row {row} of {rows.name}{_frames.row_note(rows.frame, row)} lies too far from the fitted points for "
                "float64. Check its units, or leave it out."
            )
        is_flat = rows.frame is None and isinstance(cells := rows.cells, np.ndarray) and cells.ndim == 1
        return coordinates[0] if is_flat else rows.wrap(coordinates, self._headings)

    def _check_saved(self) -> None:
        saved.require(2 <= self.n_samples >= self.n_components, "coordinates has too few rows.")
        saved.require(
            self.labels is None or len(self.labels) == self.n_samples, "There is not one label for each point."
        )

    def table(self) -> Table:
        """Return the coordinates of the fitted points, with their labels.

        Returns
        -------
        Table
            A row for each point. It converts to pandas, polars and pyarrow.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit_mds([[0, 3], [3, 0]], 1).table()
        Coordinates of 2 points
             MDS1
        0   1.500
        1  -1.500
        """
        index, title = self.labels or range(self.n_samples), f"Coordinates of {self.n_samples:,} points"
        return Table(self._true(self._coordinates), index, self._headings, title, "point")
