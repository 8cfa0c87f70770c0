"""Rules for how many components to keep.

`s` is a `PCAResult`, or all the eigenvalues that can be above 0. Each rule returns a count, which may be 0.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._analysis._clustering import MAX_CLUSTERS, Clustering, jump
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._base._draws import collect
from karhunen._data import _input
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from karhunen._base._types import Data, Scale

__all__ = ["broken_stick", "clusters", "kaiser", "parallel", "scree", "variance"]

#: A variance exceeds a threshold only if by more than this share of the total, which rounding cannot explain.
_TIE = 1e-13


def variance(s: PCAResult | ArrayLike, share: float) -> int:
    """The fewest components that reach `share` of the variance.

    >>> variance([5, 3, 1, 1], 0.8)
    2
    """
    return _count(s, _arguments.share(share, "share", whole=True))


def kaiser(s: PCAResult | Rotation | ArrayLike) -> int:
    """How many eigenvalues exceed their mean, which is 1 for the correlations of tall data.

    The variances of a `Rotation` are held against the same threshold. If only loadings were rotated, it is 1.
    """
    if not isinstance(s, Rotation):
        return _count(s, "kaiser")
    if s.pca is None:
        return int(np.count_nonzero(s.variances > 1 + _TIE * len(s.loadings)))
    return int(np.count_nonzero(s._shares > 1 / s.pca._state["dimensions"] + _TIE))


def broken_stick(s: PCAResult | ArrayLike) -> int:
    """How many leading shares exceed the expected pieces of a stick broken at random.

    >>> broken_stick([0.5, 0.3, 0.1, 0.06, 0.04])
    2
    """
    return _count(s, "broken-stick")


def scree(s: PCAResult | ArrayLike) -> int:
    """Cattell's elbow: up to and including the point furthest below the chord from the first eigenvalue to the last."""
    return _count(s, "scree")


def parallel(
    X: Data, *, scale: Scale = False, draws: int = 200, quantile: float = 0.95, seed: int = 0, progress: bool = False
) -> int:
    """Horn's parallel analysis: how many leading eigenvalues exceed those of columns that were shuffled apart.

    Args:
        X, scale: As for `fit`. Unless the columns have similar variances, pass `scale=True`.
        draws: How often to shuffle.
        quantile: An eigenvalue must exceed this quantile of the draws' eigenvalues of the same rank.
        seed: The same seed gives the same result, on any number of threads.
        progress: Whether to show a bar.

    >>> line = np.linspace(0, 1, 50)
    >>> parallel(np.column_stack([line, line**2, line**3]), scale=True)
    1
    """
    rows, draws = _input.read_rows(X), _arguments.integer(draws, "draws", 1)
    quantile, seed = _arguments.share(quantile, "quantile", whole=True), _arguments.seed(seed)
    rows.require_cells()
    try:
        shuffler = _core.Shuffler(rows.cells, _arguments.options(None, True, scale, 1, names=rows.names))
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, "Drop the row, or fill the gaps with impute.") from None
    observed = shuffler.spectrum()
    spectra = collect(partial(shuffler.draw, seed), (draws, len(observed)), progress, "parallel analysis")
    exceeds = observed > np.quantile(spectra, quantile, axis=0) + _TIE * observed.sum()
    return int(np.logical_and.accumulate(exceeds).sum())


def clusters(heights: Clustering | ArrayLike, max_clusters: int = MAX_CLUSTERS) -> int:
    """The jump rule: cut before the merge whose height is the largest multiple of the height before it.

    `heights` are those of the merges in their order, or a `Clustering`, or SciPy's linkage matrix. The result is from
    2 to `max_clusters`, or 1 if all points are the same.

    >>> clusters([1, 1.5, 2, 9, 10])
    3
    """
    most = _arguments.integer(max_clusters, "max_clusters", 2)
    values = _input.floats(heights.linkage if isinstance(heights, Clustering) else heights, "heights")
    values = _input.finite(values[:, 2] if values.shape[1:] == (4,) else values, "heights")
    if values.ndim != 1 or len(values) < 2:
        raise ValueError(f"heights has the shape {values.shape}. Pass the heights of at least 2 merges, in order.")
    if values.min() < 0:
        raise ValueError(f"heights has {values.min()} at index {values.argmin()}, but distances are not negative.")
    return jump(values, most)


def _count(s: PCAResult | ArrayLike, rule: str | float) -> int:
    if isinstance(s, PCAResult):
        return s._count_by_rule(rule)
    values = _input.finite(_input.floats(s, "s"), "s")
    if values.ndim != 1 or not len(values):
        raise ValueError(f"s must be a PCAResult or a list of eigenvalues, but has the shape {values.shape}.")
    return _core.count_given(values, rule)
