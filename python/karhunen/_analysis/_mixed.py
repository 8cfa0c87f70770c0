"""Principal components of a table with numeric and categorical columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _mixed_gaps
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._data import _input, _mixed
from karhunen._data._display import Table, component_names
from karhunen._pca import _gaps
from karhunen._pca._options import options
from karhunen._pca._result import PCAResult
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Array, Data, FloatArray, Keep, Missing, Names

#: The matrix has a row for each category, and with more than these its decomposition would take minutes.
_MOST_CATEGORIES = 5000
#: From this many rows on, a column in which no value repeats is a name or an ID, and not so by chance.
_TELLING_ROWS = 30
_TABLES = ("correlations", "category_scores", "eta2", "contributions")


class MixedResult(Result):
    """The k components of a table of p numeric and q categorical columns with c categories, from `fit_mixed`.

    Attributes
    ----------
    eigenvalues, explained_variance_ratio, cumulative_variance_ratio : ndarray of shape (k,)
        The variance along each component, its share of the total, and the sum of the shares so far.
    components : ndarray of shape (k, p + c)
        Orthonormal rows, over the numeric columns and then the categories.
    correlations : ndarray of shape (p, k)
        Of each numeric column with each component.
    category_scores : ndarray of shape (c, k)
        The mean score of the rows in each category.
    eta2 : ndarray of shape (q, k)
        The share of each component's variance that lies between the categories of each categorical column.
    contributions : ndarray of shape (p + q, k)
        The per cent of each component that each column makes, in the order of `feature_names`.
    feature_names, numeric_names, categorical_names : tuple
        The names of all columns, and of those of each kind. Columns without names have their numbers.
    categories : tuple of (column, level)
        The c categories. The level None stands for a missing value.
    shares : ndarray of shape (c,)
        Each category's share of the rows.
    mean, scale : ndarray of shape (p,)
        What is subtracted from each numeric column, and what it is then divided by.
    total_variance : float
        The variance of all components, kept or not.
    n_samples, n_components : int
        The rows that had weight, and k.

    Examples
    --------
    >>> fit_mixed({"size": [1, 2, 8, 9], "kind": ["a", "a", "b", "b"]}).categories
    (('kind', 'a'), ('kind', 'b'))
    """

    eigenvalues: FloatArray
    components: FloatArray
    feature_names: Names
    categories: tuple[tuple[Any, Any], ...]
    shares: FloatArray
    total_variance: float
    n_samples: int
    #: The mean in two parts, and the scale, as rows.
    _frame: FloatArray
    #: The variances by n over those by n - ddof.
    _divisor: float

    @property
    def n_components(self) -> int:
        """The number of kept components, k."""
        return len(self.eigenvalues)

    @property
    def _headings(self) -> Sequence[str]:
        return component_names(self.n_components)

    @derived
    def _levels(self) -> dict[Any, dict[Any, int]]:
        """For each categorical column, the place of each of its levels among the categories."""
        levels: dict[Any, dict[Any, int]] = {}
        for place, (column, level) in enumerate(self.categories):
            levels.setdefault(column, {})[level] = place
        return levels

    @derived
    def categorical_names(self) -> Names:
        """The names of the categorical columns."""
        return tuple(self._levels)

    @derived
    def numeric_names(self) -> Names:
        """The names of the numeric columns."""
        return tuple(name for name in self.feature_names if name not in self._levels)

    @derived
    def mean(self) -> FloatArray:
        """What is subtracted from each numeric column, shape (p,)."""
        return np.asarray(self._frame[0])

    @derived
    def scale(self) -> FloatArray:
        """What each numeric column is then divided by, shape (p,)."""
        return np.asarray(self._frame[2])

    @derived
    def explained_variance_ratio(self) -> FloatArray:
        """Each component's share of `total_variance`, shape (k,)."""
        return np.minimum(self.eigenvalues / (self.total_variance or 1), 1)

    @derived
    def cumulative_variance_ratio(self) -> FloatArray:
        """The share of the components up to each, shape (k,)."""
        shares: FloatArray = np.minimum(self.explained_variance_ratio.cumsum(), 1)
        return shares

    @derived
    def correlations(self) -> FloatArray:
        """Of each numeric column with each component, shape (p, k)."""
        return np.clip(self.components.T[: len(self.mean)] * np.sqrt(self.eigenvalues), -1, 1)

    @derived
    def _effects(self) -> FloatArray:
        """What each category adds to the scores before they are centred, shape (c, k)."""
        return self.components.T[len(self.mean) :] / np.sqrt(self.shares)[:, None]

    @derived
    def category_scores(self) -> FloatArray:
        """The mean score of the rows in each category, shape (c, k)."""
        return self._effects * (self._divisor * self.eigenvalues)

    @derived
    def _column_squares(self) -> FloatArray:
        """The sum of the components' squares over the categories of each categorical column, shape (q, k)."""
        squares = np.square(self.components.T[len(self.mean) :])
        sums = [squares[list(places.values())].sum(axis=0) for places in self._levels.values()]
        return np.reshape(sums, (len(sums), self.n_components))

    @derived
    def eta2(self) -> FloatArray:
        """The share of each component's variance that lies between each column's categories, shape (q, k)."""
        return np.minimum(self._column_squares * (self._divisor * self.eigenvalues), 1)

    @derived
    def contributions(self) -> FloatArray:
        """The per cent of each component that each column makes, shape (p + q, k)."""
        squares = np.vstack([np.square(self.components.T[: len(self.mean)]), self._column_squares])
        places = {name: j for j, name in enumerate(self.numeric_names + self.categorical_names)}
        return np.asarray(100 * squares[[places[name] for name in self.feature_names]])

    @derived
    def _terms(self) -> FloatArray:
        """What each numeric column and each category adds to the scores, with zeros after each column's categories."""
        parts = [self.components.T[: len(self.mean)]]
        for levels in self._levels.values():
            effects, shares = (values[list(levels.values())] for values in (self._effects, self.shares))
            parts += [effects - (shares[:, None] * effects).sum(axis=0), np.zeros((1, self.n_components))]
        return np.ascontiguousarray(np.vstack(parts))

    @derived
    def _pca(self) -> PCAResult:
        """The same components as a model of the numeric columns and the indicators, which fills gaps and is plotted."""
        cols, size, count = len(self.mean), float(self.n_samples), len(self.shares)
        dimensions = min(cols + count - len(self._levels), self.n_samples - 1)
        state = {
            "kind": "ordinary",
            "solver": "eigh",
            "reference": np.append(self.mean, self.shares),
            "remainder": np.append(self._frame[1], np.zeros(count)),
            "scale": np.append(self.scale, np.sqrt(self.shares)),
            "variances": np.append(np.ones(cols), np.maximum(1 - self.shares, 0) / self._divisor),
            "eigenvalues": self.eigenvalues,
            "components": np.ascontiguousarray(self.components),
            "total_variance": self.total_variance,
            "residual_variance": max(self.total_variance - self.eigenvalues.sum(), 0),
            "dimensions": max(dimensions, self.n_components),
            **{"count": size, "effective_size": size, "ddof": 0.0, "exponent": 0, "whitening_floor": 0.0},
            **{"centered": True, "standardized": False, "weighted": False, "spectrum": None, "estimate": None},
        }
        return PCAResult(_core.Model(state), (*self.numeric_names, *self.categories))

    def transform(self, table: Data, *, missing: Missing = "raise") -> Data:
        """Return the scores of rows.

        Parameters
        ----------
        table : table of n rows, or one row
            Labelled columns are matched by name. A category that the fit did not see adds nothing to a score.
        missing : {"raise", "fit"}, default "raise"
            "fit" gives a row with gaps its expected scores under the kept components. A missing category is a gap too,
            unless the fit made it a category of its own.

        Returns
        -------
        ndarray or table, shape (n, k) or (k,)
            A frame gives one with the columns PC1, PC2, ...

        Raises
        ------
        ValueError
            If a column is absent, or a number is infinite, or missing without leave.
        TypeError
            If a column that was numeric in the fit is not.

        Examples
        --------
        >>> mixed = fit_mixed({"size": [1, 2, 8, 9], "kind": ["a", "a", "b", "b"]}, 1, ddof=0)
        >>> mixed.transform({"size": 9, "kind": "b"}).round(4)
        array([1.5071])
        """
        fills, columns = _gaps.allows_gaps(missing), _mixed.read_columns(table, "table", self.feature_names)
        rows, codes = columns.numeric(self.numeric_names), []
        for name, known in self._levels.items():
            levels, own = _mixed.read_categories(columns.columns[name], columns.place(name))
            first = min(known.values())
            places = [known[x] - first if x in known else len(known) + (fills and x is None) for x in levels]
            codes.append(np.array(places, np.uint16).take(own))
        try:
            scores = self._filled_scores(rows, codes) if fills else self._scores(rows, codes)
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _gaps.FILL) from None
        return scores[0] if columns.flat else rows.wrap(scores, component_names(self.n_components))

    def _scores(self, rows: _input.Rows, codes: list[Array]) -> FloatArray:
        """Return the scores of complete rows. The code after a column's last category stands for an unseen one."""
        if not (size := rows.shape[0]):
            return np.zeros((0, self.n_components))
        sizes, numeric = [len(known) + 1 for known in self._levels.values()], rows.in_place if len(self.mean) else None
        return _core.score_mixed(numeric, (codes, sizes, size), self._frame, self._terms)

    def _filled_scores(self, rows: _input.Rows, codes: list[Array]) -> FloatArray:
        """As `_scores`, for rows that may have gaps. The code after that of an unseen category is a gap."""
        shares, holed = [self.shares[list(known.values())] for known in self._levels.values()], _gaps.has_gap(rows)
        for column, own in zip(codes, shares, strict=True):
            holed |= column > len(own)
        if not holed.any():
            return self._scores(rows, codes)
        numbers = rows.array()
        # Zeros stand in for the gaps, so that an infinite cell is still named by its own row.
        scores = self._scores(_input.Rows(np.where(np.isnan(numbers), 0, numbers)), [x * ~holed for x in codes])
        terms = [(column[holed], own) for column, own in zip(codes, shares, strict=True)]
        scores[holed] = _mixed_gaps.expected_scores(self._pca, numbers[holed], terms)
        return scores

    def table(
        self, name: Literal["correlations", "category_scores", "eta2", "contributions"] = "contributions"
    ) -> Table:
        """Return an attribute with its labels.

        Parameters
        ----------
        name : {"contributions", "correlations", "category_scores", "eta2"}, default "contributions"
            The attribute.

        Returns
        -------
        Table
            A column for each component.

        Raises
        ------
        ValueError
            If `name` is none of those.

        Examples
        --------
        >>> fit_mixed({"size": [1, 2, 8, 9], "kind": ["a", "a", "b", "b"]}, 1).table("eta2").index
        ('kind',)
        """
        values, headings = getattr(self, _arguments.choice(name, "name", _TABLES)), component_names(self.n_components)
        if name == "category_scores":
            return Table(values, self.categories, headings, "Mean scores of the categories", ("feature", "level"))
        labels = {"correlations": self.numeric_names, "eta2": self.categorical_names}.get(name, self.feature_names)
        return Table(values, labels, headings, "η²" if name == "eta2" else name.capitalize(), "feature")

    def summary(self) -> Table:
        """Return each component's eigenvalue and share of the variance.

        Returns
        -------
        Table
            A row for each component.

        Examples
        --------
        >>> fit_mixed({"size": [1, 2, 8, 9], "kind": ["a", "a", "b", "b"]}).summary().columns
        ('eigenvalue', 'share', 'cumulative')
        """
        values = np.column_stack([self.eigenvalues, self.explained_variance_ratio, self.cumulative_variance_ratio])
        title = (
            f"PCA of {self.n_samples:,} rows, {len(self.mean):,} numeric and {len(self._levels):,} categorical columns"
        )
        names = component_names(self.n_components)
        return Table(values, names, ["eigenvalue", "share", "cumulative"], title, "component")

    _SAVED: ClassVar = {
        name: field._replace(since=3)
        for name, field in {
            "eigenvalues": saved.VARIANCES,
            "components": saved.UNIT_VECTORS,
            "shares": saved.Field("f", 1, saved.TINY, 1 + saved.SLACK, empty=True),
            "total_variance": saved.VARIANCE,
            "n_samples": saved.Field("i", 0, 2),
            "frame": saved.Field("f", 2, empty=True),
            "divisor": saved.Field("f", 0, saved.TINY, 1),
        }.items()
    } | dict.fromkeys(("feature_names", "categories"), saved.NAMES._replace(since=3))

    def _check_saved(self) -> None:
        saved.require(self.feature_names and self.categories is not None, "The names are absent.")
        saved.check_names(self.feature_names, len(self.feature_names))
        saved.require([isinstance(x, tuple) and len(x) == 2 for x in self.categories], "A category is not a pair.")
        places = [place for levels in self._levels.values() for place in levels.values()]
        known = set(self._levels) <= set(self.feature_names) and len(places) <= _MOST_CATEGORIES
        saved.require(known and places == list(range(len(self.categories))), "The categories do not fit the columns.")
        cols = len(self.numeric_names)
        shapes = self._frame.shape, self.shares.shape, self.components.shape
        agree = shapes == ((3, cols), (len(places),), (self.n_components, cols + len(places)))
        saved.require(agree and self.n_components, "The shapes of the arrays do not agree.")
        saved.require(self.scale > 0, "The scale is not positive.")
        fields = {"components": self.components, "reference": self.mean, "remainder": self._frame[1]}
        saved.check_model(fields, self.eigenvalues)

    def __repr__(self) -> str:
        return self._describe("n_components", "n_samples", "correlations", "category_scores")


def fit_mixed(
    table: Data,
    n_components: Keep = None,
    *,
    weights: Data = None,
    ddof: float = 1,
    missing: Literal["raise", "fit", "drop"] = "raise",
) -> MixedResult:
    """Find the principal components of numeric and categorical columns together (FAMD).

    Numeric columns are standardised. Each category's indicator is centred and divided by the root of its share of the
    rows, so that no column can give a component more variance than another can. With categories alone, this is multiple
    correspondence analysis, with eigenvalues that are as many times larger as there are columns.

    Parameters
    ----------
    table : table, dict of columns, structured array or sequence of rows
        Text, bool and categorical types are categories.
    n_components : int, float or str, optional
        A count, a share of the variance or a rule, as for `fit`. By default, all that can have variance.
    weights : array-like of shape (n,), optional
        The rows' masses.
    ddof : float, default 1
        Variances are divided by n - ddof. 0 gives the figures of R's FactoMineR.
    missing : {"raise", "fit", "drop"}, default "raise"
        "raise" refuses a missing number, and makes a missing category a category of its own. The others take both for
        gaps: "fit" estimates the components of the complete table, and "drop" leaves out each row that has one.

    Returns
    -------
    MixedResult
        The components, which score new rows.

    Raises
    ------
    ValueError
        If a number is infinite, or missing without leave; if a column has another text in every row, as an ID does; or
        if there are more than 5,000 categories.
    TypeError
        If a column holds neither numbers nor categories.

    References
    ----------
    Pagès (2004), "Analyse factorielle de données mixtes".

    Examples
    --------
    >>> fit_mixed({"size": [1, 2, 8, 9], "kind": ["a", "a", "b", "b"]}, ddof=0).eigenvalues.round(4).tolist()
    [1.9899, 0.0101]
    """
    keep, ddof = _arguments.n_components(n_components), _arguments.number(ddof, "ddof")
    missing, columns = (
        _arguments.choice(missing, "missing", ("raise", "fit", "drop")),
        _mixed.read_columns(table, "table"),
    )
    categorical = _read_categorical(columns)
    rows = columns.numeric([name for name in columns.columns if name not in categorical])
    masses = _input.read_weights(weights, "weights", rows)
    holed = None if missing == "raise" else _mixed_gaps.incomplete(rows, categorical.values())
    if holed is not None and missing == "drop" and holed.any():
        masses, holed = np.where(holed, 0.0, 1.0 if masses is None else masses), None
        _gaps.require_complete_rows(masses, "table", 'Pass missing="fit".')
    if (size := columns.size if masses is None else int(np.count_nonzero(masses))) < 2:
        which = "" if masses is None else " with weight"
        raise ValueError(f"table has {size} row{'s' * (size != 1)}{which}, so it has no variance. Pass at least two.")
    if holed is not None and holed.any():
        found = _mixed_gaps.covariance(rows, list(categorical.values()), masses, ddof)
    else:
        found = _covariance(rows, list(categorical.values()), masses, ddof)
    cols, seen = rows.shape[1], np.flatnonzero(found["shares"])
    live = np.append(np.arange(cols), cols + seen)
    matrix = found["matrix"] if len(live) == len(found["matrix"]) else found["matrix"][np.ix_(live, live)]
    # The indicators of a column sum to 1, which takes one dimension from them.
    eigenvalues, components = _decompose(matrix, keep, max(min(len(live) - len(categorical), size - 1), 1))
    categories = [(name, level) for name, x in categorical.items() for level in x.levels]
    fields = {
        "eigenvalues": eigenvalues,
        "components": components,
        "feature_names": tuple(columns.columns),
        "categories": tuple(categories[place] for place in seen),
        "shares": found["shares"][seen],
        "total_variance": float(matrix.trace()),
        "n_samples": size,
        "_frame": np.array([found["reference"], found["remainder"], found["scale"]]),
        "_divisor": found["divisor"],
    }
    return MixedResult(fields)


def _covariance(
    rows: _input.Rows, categorical: list[_mixed.Categories], masses: FloatArray | None, ddof: float
) -> dict[str, Any]:
    """Return the matrix of a complete table, the categories' shares, and the frame of the numeric columns."""
    size, cols = rows.shape
    codes, sizes = [np.asarray(x.codes, np.uint16) for x in categorical], [len(x.levels) for x in categorical]
    try:
        return _core.mixed_covariance(rows.in_place if cols else None, (codes, sizes, size), masses, ddof)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, _gaps.FIT_OR_DROP) from None


def _read_categorical(columns: _mixed.Columns) -> dict[Any, _mixed.Categories]:
    """Return the categorical columns, unless they have too many categories."""
    found: dict[Any, _mixed.Categories] = {}
    total = 0
    for name in (name for name, column in columns.columns.items() if _mixed.is_categorical(column)):
        column = _mixed.read_categories(columns.columns[name], columns.place(name))
        if total + len(column.levels) > _MOST_CATEGORIES or len(column.levels) >= columns.size:
            column = _mixed.used(column)[0]
        found[name], total = column, total + len(column.levels)
        if len(column.levels) == columns.size >= _TELLING_ROWS:
            raise ValueError(
                f"The {columns.place(name)} has another value in each of its {columns.size:,} rows, as a name or an ID "
                "does, so it has nothing in common with the others. Drop it, or make it the index."
            )
        if total > _MOST_CATEGORIES:
            largest = max(found, key=lambda name: len(found[name].levels))
            raise ValueError(
                f"The {columns.place(largest)} has {len(found[largest].levels):,} categories, but all columns together "
                f"may have {_MOST_CATEGORIES:,}. Drop it, or merge its rare categories."
            )
    return found


def _decompose(matrix: FloatArray, keep: Keep, dimensions: int) -> tuple[FloatArray, Array]:
    """Return the eigenpairs to `keep` of a matrix that has at most this rank."""
    if isinstance(keep, int) and keep > dimensions:
        raise ValueError(f"n_components is {keep}, but table has at most {dimensions}. Ask for 1 to {dimensions}.")
    count = keep if isinstance(keep, int) else dimensions
    model = _core.fit_matrix(matrix, None, None, None, options(count, True, False, 1))
    eigenvalues = model.eigenvalues()
    if isinstance(keep, (str, float)):
        count = max(_core.count_by_rule(eigenvalues, keep), 1)
    return eigenvalues[:count].copy(), model.components()[:count].copy()
