"""The number of components that best predicts rows which the fit has not seen."""

from __future__ import annotations

from numbers import Number
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis._responses import read_responses, target
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._base._units import times_power
from karhunen._data import _input, _labels
from karhunen._data._display import Table
from karhunen._pca import _gaps
from karhunen._pca._options import options
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Scale

#: Predicting cells takes time with the square of the components tried. So these are tried first, and twice as many
#: whenever the least error lies in the second half.
_FIRST_TRIED = 16
#: Unequal noise bends the loadings of p columns by about 1 / p. So EM refits them in at most this number over p² steps,
#: which leaves none from 45 columns on.
_STEPS_BY_SQUARE = 2000
#: Errors below this share of the first differ only by rounding.
_ROUNDING = 1e-10


class CrossValidation(Result):
    """The errors of models with 0 to k components on held-out rows, as `cross_validate` returns them.

    Attributes
    ----------
    errors : ndarray of shape (k + 1,)
        The root mean square error: of y (RMSECV), or else of the cells of X after scaling.
    standard_errors : ndarray of shape (k + 1,)
        Of `errors`, from their spread among the folds.
    best : int
        The fewest components whose error is within one standard error of the least.
    fold_errors : ndarray of shape (folds, k + 1)
        The errors in each fold.
    predicted : {"cells", "y"}
        What was predicted.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 6))
    >>> cross_validate(X, max_components=3).errors.shape
    (4,)
    """

    fold_errors: FloatArray
    predicted: Literal["cells", "y"]
    #: Each fold's share of the values that were predicted.
    _shares: FloatArray

    @derived
    def _pooled(self) -> tuple[FloatArray, FloatArray]:
        """The errors and their standard errors. Each column is squared in a unit of its own, to stay in range."""
        units = np.maximum(self.fold_errors.max(axis=0), np.finfo(float).tiny)
        squares, shares = np.square(self.fold_errors / units), self._shares[:, None]
        means = (shares * squares).sum(axis=0)
        variances = (shares * np.square(squares - means)).sum(axis=0) / max(len(shares) - 1, 1)
        # The error of a root is half the relative error of its square.
        return units * np.sqrt(means), units * np.sqrt(variances / np.where(means > 0, means, 1)) / 2

    @derived
    def errors(self) -> FloatArray:
        """The root mean square error with 0 to k components, shape (k + 1,)."""
        return self._pooled[0]

    @derived
    def standard_errors(self) -> FloatArray:
        """The standard error of each of `errors`, shape (k + 1,)."""
        return self._pooled[1]

    @derived
    def best(self) -> int:
        """The fewest components whose error is within one standard error of the least."""
        least = self.errors.argmin()
        margin = max(self.standard_errors[least], _ROUNDING * self.errors[0])
        return int(np.argmax(self.errors <= self.errors[least] + margin))

    def table(self) -> Table:
        """List the errors in each fold.

        Returns
        -------
        Table
            A row for each number of components, and a column for each fold.

        Examples
        --------
        >>> X = np.random.default_rng(0).standard_normal((200, 6))
        >>> cross_validate(X, max_components=3, folds=5).table().shape
        (4, 5)
        """
        folds = [f"fold {i + 1}" for i in range(len(self.fold_errors))]
        return Table(self.fold_errors.T, range(len(self.errors)), folds, "Errors in each fold", "components")

    def summary(self) -> Table:
        """List the errors.

        Returns
        -------
        Table
            A row for each number of components, with the best below.

        Examples
        --------
        >>> X = np.random.default_rng(0).standard_normal((200, 6))
        >>> cross_validate(X).summary().notes
        ('Best: 0 components (least error: 0)',)
        """
        title = f"Errors of the held-out {self.predicted} in {len(self.fold_errors):,} folds"
        notes = [f"Best: {self.best} component{'s' * (self.best != 1)} (least error: {self.errors.argmin()})"]
        values = np.column_stack([self.errors, self.standard_errors])
        return Table(values, range(len(values)), ["error", "std error"], title, "components", notes)

    _SAVED: ClassVar = {
        "fold_errors": saved.Field("f", 2, 0, since=3),
        "predicted": saved.TEXT._replace(since=3),
        "shares": saved.Field("f", 1, 0, 1, since=3),
    }

    def _check_saved(self) -> None:
        saved.require(self.predicted in ("cells", "y"), "predicted is not known.")
        saved.require(self.fold_errors.size and len(self.fold_errors) == len(self._shares), "The shapes do not agree.")

    def __repr__(self) -> str:
        return self._describe("best", "errors", "predicted")


def cross_validate(
    X: Data,
    y: Data = None,
    *,
    max_components: int | None = None,
    scale: Scale = False,
    folds: int | Data = 10,
    groups: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
    seed: int = 0,
) -> CrossValidation:
    """Find how many components best predict rows that the fit has not seen.

    Each fold is held out in turn, and the mean, the scale and the components are learnt from the other rows. Without
    `y`, each held-out cell is predicted from the other cells of its row, by its conditional mean. In up to 44
    columns, the loadings are refitted as common factors if fewer of those then suffice. With `y`, that is predicted by
    a regression on the scores.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        The rows.
    y : array-like, series or table of shape (n,) or (n, m), optional
        What to predict. The squared errors of several responses are averaged.
    max_components : int, optional
        By default, with `y`, all that every fold can fit. Without it: 16, doubled until the least error lies in the
        first half.
    scale : bool or array-like of shape (p,), default False
        As for `fit`.
    folds : int or array-like of shape (n,), default 10
        A number of shuffled folds, or each row's fold. With fewer rows or groups than folds, each is a fold.
    groups : array-like of shape (n,), optional
        Rows with the same label, such as the replicates of a sample, are held out together.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" fits around the gaps of `X`, and "drop" leaves out each row that has one. Both leave out a row that lacks
        its `y`.
    seed : int, default 0
        For the shuffle.

    Returns
    -------
    CrossValidation
        The errors, and the best number of components.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave; if the folds leave too few rows for `max_components`; or if
        the given `folds` split a group.

    References
    ----------
    Bro, Kjeldahl, Smilde and Kiers (2008), "Cross-validation of component models: a critical look at current methods".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 20)) + rng.standard_normal((200, 20))
    >>> cross_validate(X).best
    3
    """
    missing, rows = _arguments.choice(missing, "missing", ("raise", "fit", "drop")), _input.read_rows(X)
    rows.require_cells()
    *_, seed = settings = options(None, True, scale, 1, "auto", seed, rows.names)
    responses = None if y is None else read_responses(y, rows)
    if responses is None and rows.shape[1] == 1:
        raise ValueError("X has 1 column, so no other cell can predict it. Pass more columns, or a y.")
    incomplete = np.zeros(rows.shape[0], bool) if missing == "raise" else _gaps.has_gap(rows)
    dropped = incomplete & (missing == "drop")
    if missing != "raise" and responses is not None:
        dropped |= _gaps.has_gap(responses)
    live = np.flatnonzero(~dropped)
    order, bounds = _folds(folds, groups, rows, live, seed)
    targets, exponent = (None, 0) if responses is None else _targets(responses, live)
    gaps = missing == "fit" and bool(incomplete[live].any())
    shape = _observed_shape(rows, order, bounds) if gaps else (len(order) - int(np.diff(bounds).max()), rows.shape[1])
    most = _most_components(max_components, *shape)

    def validate(tried: int, steps: int = 0) -> CrossValidation:
        try:
            found = _core.cross_validate(
                rows.cells, targets, (order, bounds), gaps, (tried, steps), (most, *settings[1:])
            )
        except _core.NotFiniteError:
            raise _not_finite(rows, live, gaps) from None
        errors, counts = map(np.array, found)
        if not np.isfinite(errors).all():
            raise _not_finite(rows, live, gaps)
        fields = {"fold_errors": times_power(errors[counts > 0], exponent), "predicted": "cells" if y is None else "y"}
        return CrossValidation(fields | {"_shares": counts[counts > 0] / counts.sum()})

    result = validate(tried := min(most, _FIRST_TRIED) if y is None and max_components is None else most)
    while tried < most and 2 * result.errors.argmin() > tried:
        result = validate(tried := min(2 * tried, most))
    # Some components may only make up for unequal noise, and then fewer common factors predict as well. More factors
    # than components are no better answer: they hold the faint correlations that nearly all real columns have.
    steps = _STEPS_BY_SQUARE // rows.shape[1] ** 2
    if y is None and steps and result.best > 1 and validate(result.best, steps).best < result.best:
        return min(result, validate(tried, steps), key=lambda found: found.best)
    return result


def _folds(folds: Any, groups: Data, rows: _input.Rows, live: Array, seed: int) -> tuple[Array, Array]:
    """Return the `live` rows in the order of their folds, and the bounds of each fold among them."""
    units = None if groups is None else _numbered(groups, "groups", rows)[live]
    if isinstance(folds, (Number, str)) or folds is None:
        count = _arguments.integer(folds, "folds", 2)
        units = np.arange(len(live)) if units is None else np.unique(units, return_inverse=True)[1]
        chosen = (np.random.default_rng(seed).permutation(units.max(initial=-1) + 1) % count)[units]
    else:
        chosen = _numbered(folds, "folds", rows)[live]
        if units is not None and len(live):
            home = np.empty(units.max() + 1, np.int64)
            home[units] = chosen
            if (split := home[units] != chosen).any():
                raise ValueError(
                    f"folds splits the group of row {live[split.argmax()]}. Pass a number of folds instead."
                )
    if not len(live) or chosen.min() == chosen.max():
        source = "X" if len(live) < 2 else "groups" if isinstance(folds, Number) else "folds"
        raise ValueError(f"Cross-validation needs at least 2 folds, but {source} leaves fewer. Pass more.")
    order, bounds = _core.group_rows(chosen.astype(np.int64))
    return live[order].view(np.uintp), bounds


def _numbered(labels: Data, name: str, rows: _input.Rows) -> Array:
    """Return the rank of each row's label."""
    _, order, bounds = _labels.group(labels, name, rows)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds).astype(np.intp))
    return ranks


def _observed_shape(rows: _input.Rows, order: Array, bounds: Array) -> tuple[int, int]:
    """Return the fewest rows, and the fewest columns, in which anything is observed outside a fold."""
    observed, starts = ~np.isnan(rows.array())[order], bounds[:-1].astype(np.intp)
    sizes = np.add.reduceat(observed.any(axis=1), starts, dtype=np.intp)
    present = np.logical_or.reduceat(observed, starts)
    return int(sizes.sum() - sizes.max()), int((present.sum(axis=0) > present).sum(axis=1).min())


def _most_components(asked: int | None, fitted: int, cols: int) -> int:
    """Return how many components to try, if the smallest fit has `fitted` rows."""
    if (most := min(fitted - 1, cols)) < 1:
        raise ValueError("Without its largest fold X has fewer than 2 rows with values. Pass more rows or more folds.")
    if asked is None:
        return most
    if (asked := _arguments.integer(asked, "max_components", 1)) > most:
        raise ValueError(
            f"max_components is {asked}, but without its largest fold X has {fitted} rows of {cols} columns. "
            f"Ask for 1 to {most}."
        )
    return asked


def _targets(responses: _input.Rows, live: Array) -> tuple[FloatArray, int]:
    """Return the responses less offsets and over a power of two that brings them near 1, and its exponent."""
    values = np.zeros(responses.shape)
    for j in range(values.shape[1]):
        values[live, j] = target(responses, j, live)[0]
    exponent = int(np.frexp(np.abs(values).max())[1])
    return times_power(values, -exponent), exponent


def _not_finite(rows: _input.Rows, live: Array, gaps: bool) -> ValueError:
    """Return the error for the first cell of the `live` rows that cannot be used."""
    cells = rows.array()[live]
    if not (bad := np.isinf(cells) if gaps else ~np.isfinite(cells)).any():
        return ValueError("A row of X lies so far from the others that its error overflows. Leave that row out.")
    row, column = np.unravel_index(bad.argmax(), bad.shape)
    place = _core.NotFiniteError(int(live[row]), int(column), bool(np.isnan(cells[row, column])))
    return rows.not_finite(place, _gaps.FIT_OR_DROP)
