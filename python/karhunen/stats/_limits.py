"""The limits of T² and Q that ordinary rows exceed with a given chance.

θ₁, θ₂ and θ₃ are the sums of the dropped eigenvalues, of their squares and of their cubes. The functions of Q take θ₂
and θ₃ for θ₁ = 1, as `squares` and `cubes`, and give a multiple of θ₁.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from karhunen._analysis._linear import present, product
from karhunen._data._numbers import is_single
from karhunen.stats._significance import sample_size, special

if TYPE_CHECKING:
    from karhunen._base._types import Array, FloatArray
    from karhunen._data._input import Rows
    from karhunen._pca._result import PCAResult

#: The share of a row's length that the error of the components can leave as a residual, at the least.
_COMPONENT_ERROR = 1e-9
#: A stream is monitored a row at a time, against quantiles that take longer than scoring the row.
_CACHED_LIMITS = 64
#: Below this skewness a gamma variable is normal to five digits, and its own quantiles lose more than that.
_LEAST_SKEWNESS = 1e-5
#: If a new row's leverage has a deviation below this share of that of Q, only its mean matters.
_STEADY_LEVERAGE = 0.05
#: The log-odds of the quantiles over which a row's leverage is averaged. The last chance left out is 4e-18.
_LOG_ODDS = np.arange(-40, 20, 0.5)
#: The logarithm of a quantile lies within this of 0, for all that float64 can hold.
_LOG_RANGE = 600.0


def normal_limits(pca: PCAResult, alpha: float, training: bool, rows: Rows) -> tuple[float, float]:
    """The limits of T² and of Q for normal rows. That of Q is in the model's own units."""
    pca = present(pca)
    k, state = pca.n_components, pca._state
    n = sample_size(pca, f"Monitoring with {k} components", k + training)
    # The quantiles are for variances divided by n - 1.
    unbiased = (n - state["ddof"]) / (n - 1)
    t2_limit = _t2_quantile(k, n, alpha, training) * unbiased
    if k == pca.n_features:
        return t2_limit, 0.0
    total, squares, cubes = pca._dropped_powers("The limit of Q")
    if not total:
        return t2_limit, rounding_limit(pca, rows)
    if training:
        multiple = _fitted_q_quantile(squares, cubes, state["count"], alpha)
    else:
        multiple = _new_q_quantile(squares, cubes, max(n, k + 2), k, pca.n_features, alpha)
    return t2_limit, total * multiple * unbiased


def gap_factors(pca: PCAResult, gaps: Array, alpha: float) -> FloatArray:
    """For each row with these `gaps`, the limit of Q in its observed cells, over that of a complete row.

    Those cells have their columns' share of θ₁, and their share of the degrees of freedom θ₁²/θ₂ (Box, 1954).
    """
    from scipy.special import chdtri

    state, factors, partial = pca._state, np.ones(len(gaps)), np.flatnonzero(gaps.any(axis=1))
    total, squares, _ = pca._dropped_powers("The limit of Q")
    unique = np.maximum(state["variances"] - np.einsum("i,ij->j", state["eigenvalues"], np.square(pca.components)), 0)
    if not (total and unique.any()):
        return factors
    unique /= unique.sum()
    shares, observed_squares = product(1.0 - gaps[partial], np.column_stack([unique, np.square(unique)])).T
    # A row with no residual to observe has a Q of rounding, and keeps the whole limit.
    known, whole = shares > _COMPONENT_ERROR, 1 / squares
    dof = np.clip(whole * (shares[known] ** 2 / observed_squares[known]) * np.square(unique).sum(), 1, None)
    ratios = (chdtri(dof, alpha) / dof) / (chdtri(whole, alpha) / whole)
    factors[partial[known]] = np.minimum(shares[known] * ratios, 1)
    return factors


def empirical_limit(values: FloatArray, alpha: float) -> float:
    """The least of `values` that a further one of their kind exceeds with a chance of at most `alpha`."""
    # A further value is equally likely to fall into each of the n + 1 gaps that n values leave.
    beyond = math.floor(alpha * (len(values) + 1))
    if not beyond:
        raise ValueError(
            f"An empirical limit at alpha={alpha:g} needs at least {np.ceil(1 / alpha) - 1:,.0f} rows, but X has "
            f"{len(values):,}. Pass more rows, or a larger alpha."
        )
    return float(np.partition(values, -beyond)[-beyond])


def rounding_limit(pca: PCAResult, rows: Rows) -> float:
    """The most Q that rounding leaves of a row within the components, in the model's own units."""
    single = any(is_single(x.dtype) for x in (rows.cells if isinstance(rows.cells, list) else [rows.cells]))
    rounding = float(np.finfo(np.float32 if single else np.float64).eps)
    offsets = np.where(
        pca._state["variances"] > 0, rounding * np.abs(pca._state["reference"]) / pca._true(pca.scale, 1), 0
    )
    spread = max(100 * rounding, _COMPONENT_ERROR) * math.sqrt(pca._state["total_variance"])
    return float(4 * offsets @ offsets + spread**2)


@lru_cache(maxsize=_CACHED_LIMITS)
def _t2_quantile(k: int, n: float, alpha: float, training: bool) -> float:
    from scipy.special import betainccinv

    if training:
        return float((n - 1) ** 2 / n * betainccinv(k / 2, (n - k - 1) / 2, alpha))
    return (n * n - 1) / n * k / (n - k) * _f_quantile(k, n - k, alpha)


def _f_quantile(first: float, second: float, alpha: float) -> float:
    """The upper quantile of F, from that of its beta variable, which stays accurate for a tiny alpha."""
    from scipy.special import betainccinv, betaincinv

    beta, rest = float(betainccinv(first / 2, second / 2, alpha)), float(betaincinv(second / 2, first / 2, alpha))
    # SciPy gives 0 or NaN for a tail beyond the range of float64.
    return second / first * beta / rest if beta > 0 and rest > 0 else math.inf


def _pearson_quantile(variance: float, third: float, alpha: float) -> float:
    """The upper quantile of the shifted gamma variable of mean 1 with these central moments (Pearson, 1959)."""
    skewness = third / variance**1.5
    if abs(skewness) < _LEAST_SKEWNESS:
        return float(1 - math.sqrt(variance) * special().ndtri(alpha))
    shape = 4 / skewness**2
    gamma = special().gammainccinv(shape, alpha) if skewness > 0 else special().gammaincinv(shape, alpha)
    return max(float(1 + math.sqrt(variance) * skewness / 2 * (gamma - shape)), 0.0)


@lru_cache(maxsize=_CACHED_LIMITS)
def _fitted_q_quantile(squares: float, cubes: float, n: float, alpha: float) -> float:
    """The limit for one of the n normal rows that were fitted.

    Its whitened scores on all m = n - 1 components point in a uniformly random direction. That gives the moments of
    Q exactly, from those of the dropped eigenvalues among m, with zeros for the others. They tend to 2θ₂ and 8θ₃.
    """
    m = n - 1
    second, third = squares - 1 / m, cubes - 3 * squares / m + 2 / m**2
    if second <= 0:
        # The fit has more eigenvalues than so few rows could give, as with fractional counts.
        return _pearson_quantile(2 * squares, 8 * cubes, alpha)
    return m / n * _pearson_quantile(2 * second * m / (m + 2), 8 * third * m * m / (m + 2) / (m + 4), alpha)


@lru_cache(maxsize=_CACHED_LIMITS)
def _new_q_quantile(squares: float, cubes: float, n: float, k: int, p: int, alpha: float) -> float:
    """The limit for a row that the fit did not see, which has a larger residual than those that it did.

    That residual is taken as the error of predicting the row from k scores. The fitted residuals then have n - k - 1
    degrees of freedom, and Q / θ₁ is (1 + 1/n)(n - 1)/(n - k - 1) F / B, where the beta variable B falls with the
    row's leverage. F has the first two moments of Q (Box, 1954), so the quantile is corrected for the third.
    """
    dof, left = 1 / squares, n - k - 1
    tail = min(alpha, 0.5)
    skew = _pearson_quantile(2 * squares, 8 * cubes, tail) / _pearson_quantile(2 * squares, 8 * squares**2, tail)
    # Sampling spreads the eigenvalues. This is `dof` from unbiased estimates of θ₁² and θ₂.
    dof = min(max(((left + 1) * dof - 2) / (left - dof), dof), p - k) if dof < left else p - k
    if math.sqrt(k * dof) < _STEADY_LEVERAGE * (left - 1):
        quantile = _f_quantile(dof, dof * left, alpha) * (1 + k / (left - 1))
    else:
        quantile = _quantile_over_leverage(dof, left, k, alpha)
    return skew * quantile * (1 + 1 / n) * (n - 1) / left


def _quantile_over_leverage(dof: float, left: float, k: int, alpha: float) -> float:
    """The upper quantile of F(dof, dof left) / Beta((left + 1)/2, k/2), by integrating over the beta variable."""
    from scipy.optimize import brentq
    from scipy.special import betaincinv, expit, fdtrc

    betas, weights = betaincinv((left + 1) / 2, k / 2, expit(_LOG_ODDS)), expit(_LOG_ODDS) * expit(-_LOG_ODDS)
    weights /= weights.sum()

    def excess(logarithm: float) -> float:
        return float(fdtrc(dof, dof * left, math.exp(logarithm) * betas) @ weights) - alpha

    # The quantile exceeds that of F alone, and mostly by little.
    low = math.log(_f_quantile(dof, dof * left, alpha))
    step = math.log1p(k / left)
    while low < _LOG_RANGE and excess(high := min(low + step, _LOG_RANGE)) > 0:
        low, step = high, 2 * step
    return math.exp(brentq(excess, low, high) if low < _LOG_RANGE and excess(low) > 0 else min(low, _LOG_RANGE))
