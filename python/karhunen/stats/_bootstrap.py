"""Intervals from fits of rows drawn with replacement."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._draws import collect
from karhunen._base._immutable import Record
from karhunen._data import _input
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Keep, Scale


class Bootstrap(Record):
    """Percentile intervals, as `bootstrap` returns them. The last axis holds the lower and the upper end.

    Attributes:
        eigenvalues: Shape (k, 2).
        loadings: Shape (p, k, 2).
        pca: The fit of the rows as they are, whose components the intervals belong to.
        level, draws: As given to `bootstrap`.
    """

    eigenvalues: FloatArray
    loadings: FloatArray
    pca: PCAResult
    level: float
    draws: int

    def table(self, name: Literal["eigenvalues", "loadings"] = "eigenvalues") -> Table:
        """Each estimate of `name` with its interval. A loading's label is its column and its component."""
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
    draws: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Bootstrap:
    """Confidence intervals for the eigenvalues and loadings, which assume only that the rows are independent.

    Each draw refits n rows drawn with replacement. Its components are matched to the fit's in order and sign, closest
    first, before the percentiles are taken. Components of nearly equal eigenvalues mix, which shows as wide intervals.

    Args:
        X, n_components, scale: As for `fit`.
        draws: How many fits to make.
        level: The share of the draws that each interval holds.
        seed: The same seed gives the same result, on any number of threads.
        progress: Whether to show a bar.
    """
    rows, level = _input.read_rows(X), _arguments.share(level, "level")
    settings = _arguments.options(n_components, True, scale, 1, "auto", seed, rows.names)
    draws = _arguments.integer(draws, "draws", 2)
    try:
        pca = PCAResult(_core.fit_rows(rows.cells, None, None, settings), rows.names)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, "Drop the row, or fill the gaps with impute.") from None
    fill = partial(_core.bootstrap, rows.cells, settings, pca._model)
    results = collect(fill, (draws, pca.n_components, 1 + pca.n_features), progress, "bootstrap")
    ends = np.quantile(results, [(1 - level) / 2, (1 + level) / 2], axis=0, overwrite_input=True).T
    fields = {"eigenvalues": pca._true(ends[0].copy()), "loadings": pca._true(ends[1:].copy(), 1)}
    return Bootstrap(fields | {"pca": pca, "level": level, "draws": draws})
