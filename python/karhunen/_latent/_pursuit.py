"""Projection pursuit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._base._progress import progress_bar
from karhunen._data._display import Table
from karhunen._data._input import Rows
from karhunen._latent import _whitening
from karhunen._pca import _gaps
from karhunen._pca._result import PCAResult
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray

_INDICES = ("holes", "mass", "friedman")
#: The normal tables that are searched for `noise_value`, and the standard deviations of their indices that are added to
#: the mean. At most about one normal table in a hundred exceeds that.
_DRAWS, _DEVIATIONS = 16, 4.0
#: A normal table has at most this many rows, or the second number for each column if that is more. From there on the
#: excess of the index follows its law for large samples.
_DRAWN_ROWS, _ROWS_PER_COLUMN = 2000, 50
#: Their seed is one that a user's own test data is unlikely to have.
_SEED = 2**40
#: Where every table gives the same index, as with the fewest rows, this margin keeps rounding from deciding.
_MARGIN = 1e-9


class PursuitResult(_whitening.LinearResult):
    """Interesting views, as `fit_pursuit` returns them. n rows of p columns gave k coordinates.

    The coordinates of a row x are `directions @ (x - mean)`. They are uncorrelated and have unit variance. Each two are
    a view, and if k is odd the last is one alone.

    Attributes
    ----------
    directions : ndarray, shape (k, p)
        The weights of the columns in each coordinate. In each row, the entry of largest magnitude is positive.
    mean : ndarray, shape (p,)
        The mean of each column.
    index : str
        The name of the index.
    index_value, noise_value : float
        The index of the first view, and the most that the search finds in normal rows of the same shape. A view shows
        more than chance only if the first exceeds the second.
    index_values, noise_values : ndarray, shape (ceil(k / 2),)
        The same for each view.
    rank : int
        The dimensions that were searched.
    n_samples, n_features, n_components : int
        n, p and k.
    feature_names : tuple or None
        The names of the columns, if they came in a table.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((300, 4))
    >>> X[:150, 0] += 8
    >>> view = fit_pursuit(X, 1)
    >>> view.index_value > view.noise_value
    True
    """

    _PREFIX: ClassVar = "PP"

    index: str
    index_values: FloatArray
    rank: int

    @derived
    def directions(self) -> FloatArray:
        """The weights of the columns in each coordinate, shape (k, p)."""
        return _whitening.in_true_units(self._pca, self._weights, -1)

    @property
    def index_value(self) -> float:
        """The index of the first view."""
        return float(self.index_values[0])

    @derived
    def noise_values(self) -> FloatArray:
        """The index that normal rows of this shape exceed in at most about 1 of 100 fits, for each view.

        It is found when first read or saved, by searching 16 normal tables.
        """
        shapes = [(self.rank - first, min(self.n_components - first, 2)) for first in range(0, self.n_components, 2)]
        return np.array([_noise_value(self.n_samples, size, axes, self.index) for size, axes in shapes])

    @property
    def noise_value(self) -> float:
        """The first of `noise_values`."""
        return float(self.noise_values[0])

    def transform(self, X: Data) -> Data:
        """Return the coordinates of rows in the views.

        Parameters
        ----------
        X : array-like, table or sparse matrix, shape (n, p) or (p,)
            A table's columns are matched by name.

        Returns
        -------
        ndarray or table, shape (n, k) or (k,)
            float32 for float32 rows, and otherwise float64. A table gives one with the columns PP1, PP2, ...

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is missing or infinite.

        Examples
        --------
        >>> X = np.random.default_rng(0).uniform(size=(100, 3))
        >>> fit_pursuit(X).transform(X).std(axis=0, ddof=1).round(9).tolist()
        [1.0, 1.0]
        """
        rows, coordinates = self._project(X)
        return rows.wrap(coordinates, self._headings)

    def summary(self) -> Table:
        """Return each view's index, beside the most that noise reaches.

        Returns
        -------
        Table
            A row for each view.

        Examples
        --------
        >>> fit_pursuit(np.random.default_rng(0).uniform(size=(100, 3))).summary().columns
        ('index', 'noise', 'above noise')
        """
        views = [", ".join(self._headings[first : first + 2]) for first in range(0, self.n_components, 2)]
        values = np.column_stack([self.index_values, self.noise_values, self.index_values > self.noise_values])
        title = f"Projection pursuit of {self._describe_rows()}, by the index {self.index!r}"
        return Table(values, views, ["index", "noise", "above noise"], title, "view", types={"above noise": bool})

    def table(self, name: Literal["directions", "mean"] = "directions") -> Table:
        """Return an attribute with the names of the columns.

        Parameters
        ----------
        name : {"directions", "mean"}, default "directions"
            The attribute.

        Returns
        -------
        Table
            A row for each column, so `directions` is transposed.

        Raises
        ------
        ValueError
            If `name` is none of those.

        Examples
        --------
        >>> fit_pursuit(np.random.default_rng(0).uniform(size=(100, 3))).table().columns
        ('PP1', 'PP2')
        """
        return self._by_feature(getattr(self, _arguments.choice(name, "name", ("directions", "mean"))).T, name)

    _SAVED: ClassVar = {
        "pca": saved.Nested(PCAResult, since=3),
        "weights": _whitening.VECTORS,
        "index": saved.TEXT._replace(since=3),
        "index_values": saved.VECTOR._replace(since=3),
        "noise_values": saved.VECTOR._replace(since=3),
        "rank": saved.Field("i", 0, 1, since=3),
    }

    def _to_saved(self) -> dict[str, Any]:
        return super()._to_saved() | {"noise_values": self.noise_values}

    def _check_saved(self) -> None:
        super()._check_saved()
        saved.require(self.index in _INDICES, "index has an unknown name.")
        views = {len(self.index_values), len(self.noise_values), math.ceil(self.n_components / 2)}
        saved.require(len(views) == 1 and self.n_components <= self.rank <= self.n_features, "The sizes do not agree.")

    def __repr__(self) -> str:
        return self._describe("n_components", "n_features", "n_samples", "index", "index_value")


def _bound(values: FloatArray) -> float:
    return float(values.mean() + _DEVIATIONS * values.std(ddof=1)) + _MARGIN


def _noise_value(count: int, size: int, axes: int, index: str) -> float:
    """Return a bound on the index that is found for a view with these `axes`, in `count` normal rows of this `size`."""
    drawn, random = min(count, max(_DRAWN_ROWS, _ROWS_PER_COLUMN * size)), np.random.default_rng(_SEED)
    values = np.empty(_DRAWS)
    for draw in range(_DRAWS):
        rows = _whitening.whiten(Rows(random.standard_normal((drawn, size))), None, False, ddof=1).rows
        values[draw] = _core.fit_pursuit(rows, axes, index, 0, None)[1][0]
    if index == "friedman":
        # It is a sum of squares, whose root is the more nearly normal.
        return _bound(np.sqrt(values)) ** 2 * drawn / count
    bound = _bound(values)
    holes = (1 - 2 ** (-axes / 2)) / (1 - math.exp(-axes / 2))
    limit = holes if index == "holes" else 1 - holes
    return float(limit + (bound - limit) * math.sqrt(drawn / count))


def _upright(patterns: FloatArray, index: str) -> FloatArray:
    """Return the rotation of a view after which its first axis adds the most variance to the standardised columns.

    Friedman's index changes as the view turns, so its axes can only swap.
    """
    (first, mixed), (_, second) = _linear.product(patterns, patterns.T)
    if index == "friedman":
        return np.eye(2) if first >= second else np.eye(2)[::-1]
    angle = math.atan2(2 * mixed, first - second) / 2
    return np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])


def fit_pursuit(
    X: Data,
    n_components: int = 2,
    *,
    index: Literal["holes", "mass", "friedman"] = "holes",
    missing: Literal["raise", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> PursuitResult:
    """Find the views of the rows that are least like a normal cloud, whatever their variance.

    Parameters
    ----------
    X : array-like, table or sparse matrix, shape (n, p)
        The rows. The units of the columns do not matter.
    n_components : int, default 2
        The number of coordinates. Each two are a view, which is uncorrelated with those before it.
    index : {"holes", "mass", "friedman"}, default "holes"
        "holes" seeks an empty centre, and so clusters. "mass" seeks a dense centre, and so outliers. "friedman" seeks
        any departure from normality in the bulk of the rows.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the random starts.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    PursuitResult
        The views, which place new rows.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, or `n_components` is above the rank.
    ConvergenceError
        If the best search does not end.

    References
    ----------
    Friedman (1987), "Exploratory projection pursuit". Cook, Buja and Cabrera (1993), "Projection pursuit indexes based
    on orthonormal function expansions".

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((400, 3)) * [50, 20, 0.01]
    >>> X[:200, 2] += 2
    >>> abs(fit_pursuit(X, 1).directions).round(1).tolist()
    [[0.0, 0.0, 1.0]]
    """
    rows, count = _whitening.read(X), _arguments.integer(n_components, "n_components", 1)
    index, seed = _arguments.choice(index, "index", _INDICES), _arguments.seed(seed)
    whitened = _whitening.whiten(rows, None, True, ddof=1, drops=_gaps.drops_gaps(missing))
    _whitening.require_rank(whitened, count)
    with progress_bar(progress, "pursuit", "step") as advance:
        axes, values = _core.fit_pursuit(whitened.rows, count, index, seed, advance)
    for first in range(0, count - 1, 2):
        view = axes[first : first + 2]
        view[:] = _linear.product(_upright(_linear.product(view, whitened.patterns), index), view)
    weights = _linear.product(axes, whitened.weights)
    weights *= _whitening.signs(_whitening.in_common_units(whitened.pca, weights, -1))
    return PursuitResult(
        {
            "_pca": whitened.pca.truncate(1),
            "_weights": weights,
            "index": index,
            "index_values": np.array(values),
            "rank": whitened.rows.shape[1],
        }
    )
