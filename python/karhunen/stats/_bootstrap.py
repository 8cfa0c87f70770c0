"""Intervals from fits of rows drawn with replacement."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis._resampling import read_sample
from karhunen._base import _arguments
from karhunen._base._draws import collect, quantiles
from karhunen._base._immutable import Record
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._pca import _gaps, _options
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Keep, Scale

#: The quantiles of a normal variable at its mean, and one deviation to either side.
_ONE_DEVIATION = (0.159, 0.5, 0.841)
#: A bias below this share of the standard error costs less than the noise of correcting it (Efron and Tibshirani).
_NEGLIGIBLE_BIAS = 0.25


class Bootstrap(Record):
    """Confidence intervals, as `bootstrap` returns them. The last axis holds the lower and the upper end.

    Attributes
    ----------
    eigenvalues : ndarray of shape (k, 2)
        The intervals of the eigenvalues.
    loadings : ndarray of shape (p, k, 2)
        The intervals of the loadings.
    pca : PCAResult
        The fit of the rows as they are, whose components the intervals belong to.
    level : float
        The chance that an interval holds the true value.
    draws : int
        How many fits were made.
    """

    eigenvalues: FloatArray
    loadings: FloatArray
    pca: PCAResult
    level: float
    draws: int

    def table(self, name: Literal["eigenvalues", "loadings"] = "eigenvalues") -> Table:
        """List each estimate with its interval.

        Parameters
        ----------
        name : {"eigenvalues", "loadings"}, default "eigenvalues"
            The attribute.

        Returns
        -------
        Table
            A row for each estimate. A loading's label is its column and its component.
        """
        intervals = getattr(self, _arguments.choice(name, "name", ("eigenvalues", "loadings"))).reshape(-1, 2)
        components, features = (
            component_names(len(self.eigenvalues)),
            feature_labels(self.pca.feature_names, len(self.loadings)),
        )
        labels = components if name == "eigenvalues" else [(row, column) for row in features for column in components]
        values = np.column_stack([getattr(self.pca, name).ravel(), intervals])
        title = f"{100 * self.level:g}% intervals of the {name} from {self.draws:,} draws"
        return Table(
            values,
            labels,
            ["estimate", "lower", "upper"],
            title,
            "component" if labels is components else ("feature", "component"),
        )

    def __repr__(self) -> str:
        return self._describe("eigenvalues", "loadings", "level", "draws")


def bootstrap(
    X: Data,
    n_components: Keep,
    *,
    scale: Scale = False,
    missing: Literal["raise", "fit", "drop"] = "raise",
    draws: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Bootstrap:
    """Give confidence intervals for the eigenvalues and loadings, which assume only that the rows are independent.

    Each draw refits n rows drawn with replacement. Its components are matched to the fit's in order and sign, closest
    first, before the percentiles are taken. Components of nearly equal eigenvalues mix, which shows as wide intervals.
    With few rows for the columns a leading eigenvalue is too large, and those of the draws are so twice over. The
    intervals of the eigenvalues are corrected for that, so they can lie below the estimate.

    Parameters
    ----------
    X : array or table of shape (n, p)
        Dense rows.
    n_components : int, float, str or None
        As for `fit`.
    scale : bool or array of shape (p,), default False
        As for `fit`.
    missing : {"raise", "fit", "drop"}, default "raise"
        As for `fit`. With "fit" each row is drawn with its gaps, and every draw is fitted around them by the estimator
        that the whole table chose.
    draws : int, default 1000
        How many fits to make.
    level : float, default 0.95
        The chance that an interval holds the true value.
    seed : int, default 0
        The same seed gives the same result, on any number of threads.
    progress : bool, default False
        Whether to show a bar.

    Returns
    -------
    Bootstrap
        The intervals, and the fit that they belong to.

    Raises
    ------
    ValueError
        If `X` has a gap without leave, or an argument is out of range.
    MemoryError
        If the k(p + 1) numbers of each draw do not fit in memory.

    References
    ----------
    Efron and Tibshirani (1993), "An Introduction to the Bootstrap".

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 3)) * [3, 2, 1]
    >>> low, high = bootstrap(X, 1).eigenvalues[0]
    >>> bool(low < 9 < high)
    True
    """
    (rows, has_gaps), level = read_sample(X, missing), _arguments.share(level, "level")
    settings = _options.options(n_components, True, scale, 1, "auto", seed, rows.names)
    draws = _arguments.integer(draws, "draws", 2)
    try:
        if has_gaps:
            model, gap_model = _gaps.fit(rows, _gaps.Incomplete(rows.cells, True), settings, "auto", False)
        else:
            model, gap_model = _core.fit_rows(rows.cells, None, None, settings), None
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, _gaps.FIT_OR_DROP) from None
    pca = PCAResult(model, rows.names, gap_model)
    fill = partial(_core.bootstrap, rows.cells, settings, model, None if gap_model is None else gap_model.name)
    results = collect(fill, (draws, pca.n_components, 1 + pca.n_features), progress, "bootstrap")
    ends = quantiles(results, [(1 - level) / 2, (1 + level) / 2])
    eigenvalues = ends[:, 0] / _bias(pca, results[:, :, 0])[:, None]
    if pca._state["standardized"]:
        eigenvalues = np.minimum(eigenvalues, pca._state["total_variance"])
    fields = {"eigenvalues": pca._true(eigenvalues), "loadings": pca._true(ends[:, 1:].swapaxes(0, 1).copy(), 1)}
    return Bootstrap(fields | {"pca": pca, "level": level, "draws": draws})


def _bias(pca: PCAResult, draws: FloatArray) -> FloatArray:
    """The factor by which the draws' eigenvalues exceed the true ones, or 1 where that is lost in their spread.

    The draws exceed the eigenvalues of the rows that they come from as the fit exceeds the truth. Those rows have
    (n - 1)/n times the fit's covariances.
    """
    state = pca._state
    values, (low, median, high) = state["eigenvalues"], quantiles(draws, _ONE_DEVIATION).T
    source = values * (1 if state["standardized"] else 1 - 1 / state["count"])
    matters = (np.abs(draws.mean(axis=0) - source) > _NEGLIGIBLE_BIAS * (high - low) / 2) & (values > 0) & (median > 0)
    bias = np.ones(len(values))
    bias[matters] = median[matters] / source[matters] * (median[matters] / values[matters])
    return bias
