"""Rules for how many components to keep.

`s` is a `PCAResult`, or all the eigenvalues that can be above 0. Each rule returns a count, which may be 0.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis._clustering import Clustering, jump
from karhunen._analysis._resampling import read_sample
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._base._draws import collect, quantiles
from karhunen._data import _input
from karhunen._pca import _gaps, _options
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from karhunen._base._types import Data, Scale

__all__ = ["broken_stick", "clusters", "kaiser", "parallel", "scree", "variance"]

#: A variance exceeds a threshold only if by more than this share of the total, which rounding cannot explain.
_TIE = 1e-13


def variance(s: PCAResult | ArrayLike, share: float) -> int:
    """Count the fewest components that reach a share of the variance.

    Parameters
    ----------
    s : PCAResult or array of shape (m,)
        A model, or all the eigenvalues that can be above 0.
    share : float
        Above 0, and at most 1.

    Returns
    -------
    int
        The number of components.

    Raises
    ------
    ValueError
        If `s` is not a list of eigenvalues, or is a model that cannot give them all.

    Examples
    --------
    >>> variance([5, 3, 1, 1], 0.8)
    2
    """
    return _count(s, _arguments.share(share, "share", whole=True))


def kaiser(s: PCAResult | Rotation | ArrayLike) -> int:
    """Count the eigenvalues that exceed their mean, which is 1 for the correlations of tall data.

    The variances of a `Rotation` are held against the same threshold. If only loadings were rotated, it is 1.

    Parameters
    ----------
    s : PCAResult, Rotation or array of shape (m,)
        A model, or all the eigenvalues that can be above 0.

    Returns
    -------
    int
        The number of components.

    Raises
    ------
    ValueError
        If `s` is not a list of eigenvalues, or is a model that cannot give them all.

    References
    ----------
    Kaiser (1960), "The application of electronic computers to factor analysis".

    Examples
    --------
    >>> kaiser([2.2, 1.1, 0.4, 0.3])
    2
    """
    if not isinstance(s, Rotation):
        return _count(s, "kaiser")
    if s.pca is None:
        return int(np.count_nonzero(s.variances > 1 + _TIE * len(s.loadings)))
    return int(np.count_nonzero(s._shares > 1 / s.pca._state["dimensions"] + _TIE))


def broken_stick(s: PCAResult | ArrayLike) -> int:
    """Count the leading shares that exceed the expected pieces of a stick broken at random.

    Parameters
    ----------
    s : PCAResult or array of shape (m,)
        A model, or all the eigenvalues that can be above 0.

    Returns
    -------
    int
        The number of components.

    Raises
    ------
    ValueError
        If `s` is not a list of eigenvalues, or is a model that cannot give them all.

    References
    ----------
    Jackson (1993), "Stopping rules in principal components analysis".

    Examples
    --------
    >>> broken_stick([0.5, 0.3, 0.1, 0.06, 0.04])
    2
    """
    return _count(s, "broken-stick")


def scree(s: PCAResult | ArrayLike) -> int:
    """Count up to and including the elbow, which lies furthest below the chord from the first eigenvalue to the last.

    Parameters
    ----------
    s : PCAResult or array of shape (m,)
        A model, or all the eigenvalues that can be above 0.

    Returns
    -------
    int
        The number of components.

    Raises
    ------
    ValueError
        If `s` is not a list of eigenvalues, or is a model that cannot give them all.

    References
    ----------
    Cattell (1966), "The scree test for the number of factors".

    Examples
    --------
    >>> scree([9, 5, 1, 0.9, 0.8])
    3
    """
    return _count(s, "scree")


def parallel(
    X: Data,
    *,
    scale: Scale = False,
    missing: Literal["raise", "fit", "drop"] = "raise",
    draws: int = 200,
    quantile: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> int:
    """Count the leading eigenvalues that exceed those of columns that were shuffled apart (parallel analysis).

    Parameters
    ----------
    X : array or table of shape (n, p)
        Dense rows.
    scale : bool or array of shape (p,), default False
        As for `fit`. Unless the columns have similar variances, pass True.
    missing : {"raise", "fit", "drop"}, default "raise"
        As for `fit`. With "fit" the gaps stay where they are: each column's observed cells are shuffled among
        themselves, and every draw is fitted around the gaps.
    draws : int, default 200
        How often to shuffle.
    quantile : float, default 0.95
        An eigenvalue must exceed this quantile of the draws' eigenvalues of the same rank.
    seed : int, default 0
        The same seed gives the same result, on any number of threads.
    progress : bool, default False
        Whether to show a bar.

    Returns
    -------
    int
        The number of components, which may be 0.

    Raises
    ------
    ValueError
        If `X` has a gap without leave or fewer than two rows, or an argument is out of range.
    MemoryError
        If a copy of `X` for each thread does not fit in memory.

    References
    ----------
    Horn (1965), "A rationale and test for the number of factors in factor analysis".
    Buja and Eyuboglu (1992), "Remarks on parallel analysis".

    Examples
    --------
    >>> line = np.linspace(0, 1, 50)
    >>> parallel(np.column_stack([line, line**2, line**3]), scale=True)
    1
    """
    (rows, has_gaps), draws = read_sample(X, missing), _arguments.integer(draws, "draws", 1)
    quantile, seed = _arguments.share(quantile, "quantile", whole=True), _arguments.seed(seed)
    rows.require_cells()
    settings = _options.options(None, True, scale, 1, "auto", seed, rows.names)
    if has_gaps:
        model, gap_model = _gaps.fit(rows, _gaps.Incomplete(rows.cells, True), settings, "auto", False)
        assert gap_model is not None
        columns, observed = np.array(rows.array().T, np.float64, order="C"), model.state()["eigenvalues"]
        draw = partial(_core.shuffle_with_gaps, columns, settings, model, gap_model.name)
    else:
        try:
            shuffler = _core.Shuffler(rows.cells, settings)
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _gaps.FIT_OR_DROP) from None
        draw, observed = partial(shuffler.draw, seed), shuffler.spectrum()
    spectra = collect(draw, (draws, len(observed)), progress, "parallel analysis")
    exceeds = observed > quantiles(spectra, [quantile])[:, 0] + _TIE * observed.sum()
    return int(np.logical_and.accumulate(exceeds).sum())


def clusters(heights: Clustering | ArrayLike, max_clusters: int | None = None) -> int:
    """Count the clusters before the merge whose height is the largest multiple of the one before it (the jump rule).

    Merges of repeated points have no height to take a multiple of. The cut that leaves each distinct point a cluster
    scores the mean number of repeats instead, so it wins only if the points take a few values again and again.

    Parameters
    ----------
    heights : Clustering, array of shape (n - 1,), or linkage matrix
        The heights of the merges of n points, in their order.
    max_clusters : int, optional
        The most clusters to consider. The default is 10, or half the points if those are fewer.

    Returns
    -------
    int
        From 2 to `max_clusters`, or 1 if all points are the same.

    Raises
    ------
    ValueError
        If there are fewer than 2 heights, or one is negative or not finite.

    Examples
    --------
    >>> clusters([1, 1.5, 2, 9, 10])
    3
    """
    most = None if max_clusters is None else _arguments.integer(max_clusters, "max_clusters", 2)
    values = _input.floats(heights.linkage if isinstance(heights, Clustering) else heights, "heights")
    values = _input.finite(values[:, 2] if values.shape[1:] == (4,) else values, "heights")
    if values.ndim != 1 or len(values) < 2:
        raise ValueError(f"heights has the shape {values.shape}. Pass the heights of at least 2 merges, in order.")
    if values.min() < 0:
        raise ValueError(f"heights has {values.min()} at index {values.argmin()}, but distances are not negative.")
    return jump(values, most)


def _count(s: PCAResult | ArrayLike | None, rule: str | float) -> int:
    if isinstance(s, PCAResult):
        return s._count_by_rule(rule)
    if s is None:
        raise TypeError("s is None, as the spectrum is after an iterative solver. Pass the model itself.")
    values = _input.finite(_input.floats(s, "s"), "s")
    if values.ndim != 1 or not len(values):
        raise ValueError(f"s must be a PCAResult or a list of eigenvalues, but has the shape {values.shape}.")
    return _core.count_given(values, rule)
