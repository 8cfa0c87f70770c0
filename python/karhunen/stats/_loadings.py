"""Tests of the loadings, by the large-sample theory of the eigenvectors of normal rows.

To first order, an error E in the fitted matrix moves entry j of the component v, whose eigenvalue is λ, by aᵀ E v. Here
a = Σ uⱼ u / (λ - μ), over the other components u and their eigenvalues μ.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen._analysis._linear import product
from karhunen._pca import _spectrum
from karhunen.stats._correlation import Correlations, common_variance
from karhunen.stats._significance import LoadingTests, sample_size

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray
    from karhunen._pca._result import PCAResult

#: Eigenvalues that differ by less than this share are equal but for rounding.
_TIED = 1e-14
#: An entry whose square is within this of 1 is the whole component, and leaves only rounding to the other entries.
_WHOLE = 1e-12
#: With up to this many columns for each component, it is quicker to form every b than to work among the components.
_FEW_DROPPED = 3
#: The vectors b are formed about this many cells at a time, which the cache holds.
_BLOCK_CELLS = 1 << 15


def loading_tests(pca: PCAResult) -> LoadingTests:
    """Test that a column is uncorrelated with a component, for each column and each kept component.

    The correlation is 0 where the component's entry is. The statistic is the arcsine of that entry over its standard
    error, by the delta method for normal rows. That allows for the component being made of the same columns, and for
    its mixing with those of similar eigenvalues, as Pearson's test of a column and the scores does not.

    Parameters
    ----------
    pca : PCAResult
        A centred fit of more than 2 rows. Its dropped eigenvalues are all taken to be as close as the first of them,
        which errs on the safe side. Keep every component for the most power.

    Returns
    -------
    LoadingTests
        The statistics and their p-values. A constant column and a component without variance have the p-value 1.

    Raises
    ------
    ValueError
        If the fit has too few rows, or no sample size.

    See Also
    --------
    bootstrap : Intervals for the loadings of rows of any distribution.

    References
    ----------
    Anderson (1963), "Asymptotic theory for principal component analysis".
    Ogasawara (2002), "Concise formulas for the standard errors of component loading estimates".

    Examples
    --------
    >>> import karhunen as kl
    >>> pca = kl.fit_covariance([[4, 2, 0.1], [2, 3, 0], [0.1, 0, 1]], 1, n_samples=100)
    >>> (loading_tests(pca).p_value < 0.05).tolist()
    [[True], [True], [False]]
    """
    from scipy.special import stdtr

    dof, t = sample_size(pca, "The test of loadings", 2) - 2, np.zeros((pca.n_features, pca.n_components))
    if rank := pca.rank:
        angles = np.arcsin(np.clip(pca.components[:rank].T, -1, 1)) * (pca._state["variances"] > 0)[:, None]
        with np.errstate(divide="ignore"):
            np.divide(angles, np.sqrt(_angle_variances(pca, dof) / dof), out=t[:, :rank], where=angles != 0)
    fields = {"statistic": t, "dof": int(dof) if dof.is_integer() else dof, "p_value": 2 * stdtr(dof, -np.abs(t))}
    return LoadingTests(fields | {"feature_names": pca.feature_names, "_names": pca.component_names})


def _angle_variances(pca: PCAResult, n: float) -> FloatArray:
    """Return n times the variance of the arcsine of each entry of the components, shape (p, rank)."""
    state, vectors, unit = pca._state, pca.components, common_variance(pca)
    values, squares = state["eigenvalues"], np.square(vectors.T)
    own, following = values[: pca.rank], _first_dropped(pca)
    # A row for each other component, and a last one for the dropped ones together: λ / (λ - μ).
    gaps = 1 - np.append(values, following)[:, None] / own
    closeness = 1 / np.where(np.abs(gaps) > _TIED, gaps, _TIED)
    np.fill_diagonal(closeness, 0)
    dropped = np.maximum(state["variances"] - np.einsum("ij,j->i", squares, values), 0) * bool(following)
    # Two components mix by an angle θ, which has the variance s. The first order takes tan θ for normal, whereas
    # sin θ cos θ is. At two standard errors their squares have the ratio 1 + 8s + 80s² + ...
    mixing = np.square(closeness) * np.abs(1 - gaps) / n
    effects = np.square(closeness) * (1 + mixing * (8 + 80 * mixing))
    variances = product(np.column_stack([squares * values, dropped]), effects / own)
    if unit is not None:
        change = _standardising(Correlations.of(pca, values / unit, unit), vectors, own / unit, closeness)
        # Far from the hypothesis the sum can be negative, and the variance of a covariance fit is kept.
        variances += np.where(change > -variances, change, 0)
    outside = 1 - squares[:, : pca.rank]
    # A column that is the whole component is given the variance of turning towards the closest other one.
    closest = (effects * np.abs(1 - gaps)).max(axis=0)
    of_angles: FloatArray = np.where(outside > _WHOLE, variances / np.maximum(outside, _WHOLE), closest)
    return of_angles


def _standardising(matrix: Correlations, vectors: FloatArray, own: FloatArray, closeness: FloatArray) -> FloatArray:
    """Return what standardising adds to n times the variance of each entry of the components, shape (p, rank).

    That is 2 bᵀ (R∘R - 2λI) b for b = λ v∘a, in which entry j of v is taken to be 0. Each entry has its own b, so a
    whole fit costs p⁴ operations.
    """
    (count, size), rank = vectors.shape, len(own)
    factors, halves = (closeness[:-1] - closeness[-1]).T, np.empty((rank, size))
    np.fill_diagonal(factors, 0)
    if size > _FEW_DROPPED * count:
        for r, value in enumerate(own):
            weights, terms = vectors.T * factors[r], vectors * vectors[r]
            forms = matrix.bilinear_forms(terms) - 2 * value * product(terms, terms.T)
            halves[r] = np.einsum("ij,ij->i", product(weights, forms), weights)
        return 2 * halves.T
    squares, columns = matrix.squares(slice(None)), np.ascontiguousarray(vectors.T)
    step = max(_BLOCK_CELLS // size**2, 1)
    for part in (slice(start, min(start + step, rank)) for start in range(0, rank, step)):
        b = product((columns * factors[part, None]).reshape(-1, count), vectors).reshape(-1, size, size)
        b *= vectors[part, None]
        mapped = product(b.reshape(-1, size), squares).reshape(b.shape)
        halves[part] = np.einsum("rja,rja->rj", mapped, b) - 2 * own[part, None] * np.einsum("rja,rja->rj", b, b)
    return 2 * halves.T


def _first_dropped(pca: PCAResult) -> float:
    """Return the first dropped eigenvalue or the solver's estimate of it, and 0 if none was dropped."""
    state, count = pca._state, pca.n_components
    if count >= state["dimensions"]:
        return 0.0
    known = _spectrum.known(state)
    spectrum = known if len(known) > count else _spectrum.whole(state, "The test of loadings", estimate=True)
    return float(spectrum[count])
