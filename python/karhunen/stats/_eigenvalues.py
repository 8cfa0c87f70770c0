"""Tests and intervals for eigenvalues, by the large-sample theory of normal rows."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._analysis._linear import present, product, require_result
from karhunen._base import _arguments
from karhunen._pca import _spectrum
from karhunen.stats._correlation import Correlations, common_variance
from karhunen.stats._significance import (
    SINGULAR,
    ChiSquared,
    chi_squared,
    of_whole_spectrum,
    require_resolved,
    sample_size,
    special,
    sum_of_logs,
)

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray
    from karhunen._pca._result import PCAResult

_PURPOSE = "The test of equal eigenvalues"
#: Schott's test holds at most this many p-by-p matrices at once.
_MATRICES = 6
#: The first eigenvalue's variance is about the square of the others' share. Below this share, rounding swamps that.
_RESOLVED = 1e-6
#: No interval reaches further than this from the log-odds of its eigenvalue, which keeps their exponential in range.
_WIDEST = 100.0


def equal_eigenvalues(pca: PCAResult, start: int = 0, stop: int | None = None) -> ChiSquared:
    """Test that the eigenvalues `[start:stop]` are equal, so that their components have no direction of their own.

    For r eigenvalues the statistic is (n - 1 - (2r² + r + 2)/(6r)) (r ln mean(λ) - Σ ln λ). After a covariance fit it
    is χ² with r(r + 1)/2 - 1 degrees of freedom. For standardised columns it is a weighted sum of χ² variables, so it
    is rescaled to the χ² of the same mean and variance, whose degrees of freedom need not be whole. The rows are taken
    to be normal.

    Parameters
    ----------
    pca : PCAResult
        A centred fit of more rows than columns. A correlation fit must have kept the components up to `stop`, or, for a
        test of all the last eigenvalues, those before `start`.
    start : int, default 0
        The first eigenvalue, counted from 0.
    stop : int, optional
        The eigenvalue after the last one. By default the test includes the smallest.

    Returns
    -------
    ChiSquared
        The statistic, its degrees of freedom and its p-value.

    Raises
    ------
    ValueError
        If the range has fewer than 2 eigenvalues or one that is 0, or the fit lacks rows or components.

    References
    ----------
    Anderson (1963), "Asymptotic theory for principal component analysis".
    Schott (1988), "Testing the equality of the smallest latent roots of a correlation matrix".

    Examples
    --------
    >>> import karhunen as kl
    >>> pca = kl.fit_covariance(np.diag([5, 1.1, 0.9]), n_samples=100)
    >>> equal_eigenvalues(pca, 1).p_value > 0.05 > equal_eigenvalues(pca).p_value
    True
    """
    pca = present(require_result(pca))
    state = pca._state
    if (most := state["dimensions"]) < 2:
        raise ValueError(f"{_PURPOSE} needs at least 2 eigenvalues, but the fit has 1. Fit more rows or columns.")
    start = _arguments.integer(start, "start", 0, most - 2)
    stop = most if stop is None else _arguments.integer(stop, "stop", start + 2, most)
    test = partial(_test_range, pca, start, stop)
    if stop <= len(known := _spectrum.known(state)) and (stop <= pca.n_components or state["kind"] != "deflated"):
        return test(known)
    return of_whole_spectrum(pca, _PURPOSE, test) if stop == most else test(pca._whole_spectrum(_PURPOSE))


def _test_range(pca: PCAResult, start: int, stop: int, spectrum: FloatArray) -> ChiSquared:
    state, count = pca._state, stop - start
    correction = 1 + (2 * count**2 + count + 2) / (6 * count)
    size = sample_size(pca, _PURPOSE, max(pca.n_features, correction), whole_matrix=True)
    factor = (size - correction) * _share_beyond(pca, start)
    if spectrum[stop - 1] <= (0 if stop <= pca.n_components else SINGULAR * spectrum[0]):
        require_resolved(pca, _PURPOSE)
        raise ValueError(
            f"{_PURPOSE} needs them above 0, but eigenvalue {stop - 1} is 0 to within rounding: the matrix is "
            "singular. Lower stop, or drop the columns that depend on others."
        )
    values = spectrum[start:stop]
    mean = math.fsum(values.tolist()) / count
    statistic, dof = -sum_of_logs(values / mean), count * (count + 1) // 2 - 1
    if (unit := common_variance(pca)) is None:
        return chi_squared(factor * statistic, dof)
    if start == 0 and stop == np.count_nonzero(state["variances"]):
        # All are equal only if the columns are uncorrelated, which is Bartlett's test.
        return chi_squared((factor + correction - 1 - (2 * count + 5) / 6) * statistic, count * (count - 1) // 2)
    first, second = _sums_of_weights(pca, start, stop, mean / unit, unit)
    # Each larger eigenvalue takes a degree of freedom from the tested ones (Lawley, 1956).
    return chi_squared(max(factor - start, 0) * statistic * first / second, first * first / second)


def _share_beyond(pca: PCAResult, start: int) -> float:
    """The share of the shared rows that tells of the eigenvalues from `start` on, after EM for the covariance.

    A row spends `start` of its observed cells on the larger components. The d that are left show d(d + 1)/2 moments of
    the others. That number is averaged over rows with scattered gaps, and compared with a complete row's.
    """
    if not start or (gaps := pca.gap_model) is None or gaps.name != "covariance":
        return 1.0
    from scipy.special import bdtrc

    size, observed = pca.n_features, math.sqrt(min(gaps.shared_rows / pca._state["effective_size"], 1))
    more_than, steps = bdtrc(np.arange(size), size, observed), np.arange(1, size + 1)
    beyond, whole = (np.average(more_than[spent:], weights=steps[: size - spent]) for spent in (start, 0))
    return float(beyond / whole)


def _sums_of_weights(pca: PCAResult, start: int, stop: int, value: float, unit: float) -> tuple[float, float]:
    """The sum of the weights of the statistic's χ² variables, and of their squares, if the eigenvalues are all `value`.

    With P the projection on their r components, the weights are 1 plus the eigenvalues of C H, where
    C = R∘R - 2 `value` I and H = P∘P - diag(P) diag(P)ᵀ / r.
    """
    size, count, varying = pca.n_features, stop - start, pca._state["variances"] > 0
    is_last = stop == np.count_nonzero(varying)
    if (needed := start if is_last else stop) > pca.n_components:
        raise ValueError(
            f"{_PURPOSE} needs the first {needed} components of a correlation fit, but it kept {pca.n_components}. "
            f"Pass kl.fit(X, {needed}, scale=True)."
        )
    _core.require_memory(8.0 * _MATRICES * size * size, f"{_PURPOSE} holds all the correlations. Fit fewer columns.")
    eigenvalues = pca._state["eigenvalues"] / unit
    if is_last:
        leading = pca.components[:start]
        projection = np.diag(varying * 1.0) - product(leading.T, leading)
        matrix = Correlations(
            np.where(varying, value, 0.0), leading.T * (eigenvalues[:start] - value), leading, np.zeros(size)
        )
    else:
        eigenvalues[start:stop] = value
        projection = product(pca.components[start:stop].T, pca.components[start:stop])
        matrix = Correlations.of(pca, eigenvalues, unit)
    shares, squares = projection.diagonal(), matrix.squares(slice(None))
    squares.ravel()[:: size + 1] -= 2 * value
    change = product(squares, np.square(projection) - np.outer(shares, shares / count))
    dof, trace = count * (count + 1) / 2 - 1, float(change.trace())
    return dof + trace, dof + 2 * trace + float(np.einsum("ij,ji->", change, change))


def eigenvalue_intervals(pca: PCAResult, level: float = 0.95) -> FloatArray:
    """Give a confidence interval for each kept eigenvalue, for normal rows and eigenvalues that differ.

    After a covariance fit it is λ / (1 ± z √(2/(n - 1))), and with few rows its upper end is infinite. For
    standardised columns, an eigenvalue with the component v has the variance 2λ² (1 + Σ vᵢ² rᵢⱼ² vⱼ² - 2λ Σ vᵢ⁴) /
    (n - 1). Its interval is symmetric in ln(λ / (p - λ)), so it lies between 0 and p.

    Parameters
    ----------
    pca : PCAResult
        A centred fit. For standardised columns, the correlations that its dropped components held are estimated.
    level : float, default 0.95
        The chance that an interval holds the true eigenvalue.

    Returns
    -------
    ndarray of shape (k, 2)
        The lower and the upper ends.

    Raises
    ------
    ValueError
        If `level` is not between 0 and 1, or the fit has no sample size.

    See Also
    --------
    bootstrap : Intervals for rows of any distribution.

    References
    ----------
    Anderson (1963), "Asymptotic theory for principal component analysis".
    Konishi (1979), "Asymptotic expansions for the distributions of statistics based on the sample correlation matrix in
    principal component analysis".

    Examples
    --------
    >>> import karhunen as kl
    >>> eigenvalue_intervals(kl.fit_covariance([[1, 0.6], [0.6, 1]], n_samples=100)).round(2).tolist()
    [[1.46, 1.71], [0.29, 0.54]]
    """
    size, level = sample_size(pca, "An interval", 1), _arguments.share(level, "level")
    margin, values = -special().ndtri((1 - level) / 2) * math.sqrt(2 / (size - 1)), pca._state["eigenvalues"]
    if (unit := common_variance(pca)) is None:
        ends = values[:, None] / (1 + margin, 1 - margin if margin < 1 else 1)
        if margin >= 1:
            ends[:, 1] = np.inf
    else:
        ends = unit * _correlation_intervals(pca, values / unit, unit, margin)
    intervals: FloatArray = pca._true(ends)
    return intervals


def _correlation_intervals(pca: PCAResult, values: FloatArray, unit: float, margin: float) -> FloatArray:
    """The intervals of eigenvalues that would have the relative half-width `margin` after a covariance fit."""
    squares, total = np.square(pca.components), pca._state["total_variance"] / unit
    forms = Correlations.of(pca, values, unit).quadratic_forms(squares)
    variances = 1 + forms - 2 * values * _core.squared_lengths(squares)
    # The sum of the other eigenvalues does not cancel, as the total less this one would.
    rest = total - values
    rest[0] = values[1:].sum() + pca._state["residual_variance"] / unit
    # If the columns are all but the same, the first variance is rounding. The odds are then a ratio of two independent
    # variances, each with the relative error of a covariance fit's eigenvalue, or less.
    resolved = rest > _RESOLVED * total
    errors = np.sqrt(np.maximum(variances, 0)) * total / np.where(resolved, rest, 1)
    widths = margin * np.where(resolved, errors, math.sqrt(2))
    factors = np.exp(np.outer(np.minimum(widths, _WIDEST), (1, -1)))
    ends: FloatArray = total * values[:, None] / (values[:, None] + rest[:, None] * factors)
    return ends
