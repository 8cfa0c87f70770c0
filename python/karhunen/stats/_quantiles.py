"""The quantiles of T² and Q for normal rows. Arguments but `alpha` and `training` are NumPy scalars or arrays.

An array has an entry for each model. A single model passes scalars, whose arithmetic is ten times as quick.

θ₁, θ₂ and θ₃ are the sums of the dropped eigenvalues, of their squares and of their cubes. The functions of Q take θ₂
and θ₃ for θ₁ = 1, as `squares` and `cubes`, and give a multiple of θ₁. All are for variances divided by n - 1.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Array

#: Below this skewness a gamma variable is normal to five digits, and its own quantiles lose more than that.
_LEAST_SKEWNESS = 1e-5
#: If a new row's leverage has a deviation below this share of that of Q, only its mean matters.
_STEADY_LEVERAGE = 0.05
#: The log-odds of the quantiles over which a row's leverage is averaged. The last chance left out is 4e-18.
_LOG_ODDS = np.arange(-40, 20, 0.5)
#: The logarithm of a quantile lies within this of 0, for all that float64 can hold.
_LOG_RANGE = 600.0
#: The relative error in the chance of a quantile that is found by iteration, and the steps that are ample to reach it.
_TOLERANCE, _MOST_STEPS = 1e-9, 100
#: The models whose quantiles are integrated at a time, so that memory stays small and Ctrl-C is heard.
_BLOCK = 1024


def cases(condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *arguments: Any) -> Any:
    """For each model, one of two functions of its `arguments`. Neither is evaluated for the other's models."""
    if not isinstance(condition, np.ndarray):
        return (if_true if condition else if_false)(*arguments)
    result = np.empty(len(condition))
    for chosen, function in ((condition, if_true), (~condition, if_false)):
        result[chosen] = function(*(values[chosen] for values in arguments))
    return result


def t2_quantile(k: Any, n: Any, alpha: float, training: bool) -> Any:
    """The limit of T² for k components of n rows."""
    from scipy.special import betainccinv

    k, n, each = _distinct(k, n)
    if training:
        return ((n - 1) ** 2 / n * betainccinv(k / 2, (n - k - 1) / 2, alpha))[each]
    return ((n * n - 1) / n * k / (n - k) * _f_quantile(k, n - k, alpha))[each]


def _distinct(first: Any, second: Any) -> tuple[Any, Any, Any]:
    """The distinct pairs of two arrays, and the place of each pair among them. Models often have the same size."""
    if first.size == 1:
        return first, second, np.zeros(1, np.intp) if first.ndim else ()
    pairs, each = np.unique(first + 1j * second, return_inverse=True)
    return pairs.real, pairs.imag, each


def _f_quantile(first: Any, second: Any, alpha: float) -> Any:
    """The upper quantile of F, from that of its beta variable, which stays accurate for a tiny alpha."""
    from scipy.special import betainccinv, betaincinv

    def high_odds(beta: Any, first: Any, second: Any) -> Any:
        # SciPy gives 0 or NaN for a tail beyond the range of float64.
        rest = betaincinv(second / 2, first / 2, alpha)
        with np.errstate(all="ignore"):
            return np.where((beta > 0) & (rest > 0), second / first * beta / rest, np.inf)[()]

    beta = betainccinv(first / 2, second / 2, alpha)
    return cases((beta > 0) & (beta < 0.5), lambda x, a, b: b / a * x / (1 - x), high_odds, beta, first, second)


def _pearson_quantile(variance: Any, third: Any, alpha: float) -> Any:
    """The upper quantile of the shifted gamma variable of mean 1 with these central moments (Pearson, 1959)."""
    from scipy.special import gammainccinv, gammaincinv, ndtri

    def skewed(skewness: Any) -> Any:
        shape = 4 / skewness**2
        gamma = cases(skewness > 0, lambda a: gammainccinv(a, alpha), lambda a: gammaincinv(a, alpha), shape)
        return skewness / 2 * (gamma - shape)

    skewness = third / variance**1.5
    deviations = cases(abs(skewness) >= _LEAST_SKEWNESS, skewed, lambda _: -ndtri(alpha), skewness)
    return np.maximum(1 + variance**0.5 * deviations, 0)


def fitted_q_quantile(squares: Any, cubes: Any, n: Any, alpha: float) -> Any:
    """The limit for one of the n normal rows that were fitted.

    Its whitened scores on all m = n - 1 components point in a uniformly random direction. That gives the moments of
    Q exactly, from those of the dropped eigenvalues among m, with zeros for the others. They tend to 2θ₂ and 8θ₃.
    """

    def exact(squares: Any, cubes: Any, m: Any) -> Any:
        variance = 2 * (squares - 1 / m) * m / (m + 2)
        third = 8 * (cubes - 3 * squares / m + 2 / m**2) * m * m / (m + 2) / (m + 4)
        return m / (m + 1) * _pearson_quantile(variance, third, alpha)

    def limiting(squares: Any, cubes: Any, _: Any) -> Any:
        # The fit has more eigenvalues than so few rows could give, as with fractional counts.
        return _pearson_quantile(2 * squares, 8 * cubes, alpha)

    return cases(squares > 1 / (n - 1), exact, limiting, squares, cubes, n - 1)


def new_q_quantile(squares: Any, cubes: Any, n: Any, k: Any, p: Any, alpha: float) -> Any:
    """The limit for a row that the fit did not see, which has a larger residual than those that it did.

    That residual is taken as the error of predicting the row from k scores. The fitted residuals then have n - k - 1
    degrees of freedom, and Q / θ₁ is (1 + 1/n)(n - 1)/(n - k - 1) F / B, where the beta variable B falls with the
    row's leverage. F has the first two moments of Q (Box, 1954), so the quantile is corrected for the third.
    """

    def at_mean_leverage(of_f: Any, _: Any, left: Any, k: Any) -> Any:
        return of_f * (1 + k / (left - 1))

    def over_leverage(*arguments: Any) -> Any:
        models = np.array(arguments).reshape(len(arguments), -1)
        quantiles = np.empty(models.shape[1])
        for block in (slice(start, start + _BLOCK) for start in range(0, len(quantiles), _BLOCK)):
            of_f, dof, left, k = models[:, block]
            quantiles[block] = _quantile_over_leverage(of_f, dof, left, k, alpha)
        return quantiles.reshape(arguments[0].shape)[()]

    dof, left = 1 / squares, n - k - 1
    tail = min(alpha, 0.5)
    skew = _pearson_quantile(2 * squares, 8 * cubes, tail) / _pearson_quantile(2 * squares, 8 * squares**2, tail)
    # Sampling spreads the eigenvalues. This is `dof` from unbiased estimates of θ₁² and θ₂.
    unbiased = cases(dof < left, lambda f, m: ((m + 1) * f - 2) / (m - f), lambda *_: np.inf, dof, left)
    dof = np.minimum(np.maximum(unbiased, dof), p - k)
    of_f, is_steady = _f_quantile(dof, dof * left, alpha), (k * dof) ** 0.5 < _STEADY_LEVERAGE * (left - 1)
    return skew * cases(is_steady, at_mean_leverage, over_leverage, of_f, dof, left, k) * (1 + 1 / n) * (n - 1) / left


def _quantile_over_leverage(of_f: Array, dof: Array, left: Array, k: Array, alpha: float) -> Array:
    """The upper quantile of F(dof, dof left) / Beta((left + 1)/2, k/2), by integrating over the beta variable.

    It exceeds `of_f`, the quantile of F alone, and mostly by little.
    """
    from scipy.special import betaincinv, expit, fdtrc

    weights = expit(_LOG_ODDS) * expit(-_LOG_ODDS)
    matters = weights > _TOLERANCE * alpha
    sizes, counts, each = _distinct(left, k)
    betas = betaincinv((sizes[:, None] + 1) / 2, counts[:, None] / 2, expit(_LOG_ODDS[matters]))
    weights = weights[matters] / weights.sum()

    def excess(logarithm: Array, at: Array) -> Array:
        chances = fdtrc(dof[at, None], (dof * left)[at, None], np.exp(logarithm)[:, None] * betas[each[at]])
        return np.asarray(np.log(np.maximum((chances * weights).sum(axis=1), np.finfo(float).tiny) / alpha))

    return np.asarray(np.exp(_roots(excess, np.minimum(np.log(of_f), _LOG_RANGE), np.log1p(k / left))))


def _roots(excess: Callable[[Array, Array], Array], low: Array, step: Array) -> Array:
    """Where each of some falling functions reaches 0, from `low` up to `_LOG_RANGE`.

    `excess(x, at)` evaluates the functions `at`. Steps that double bracket each root, and false position as modified by
    Anderson and Björck (1973) finds it.
    """
    everywhere = np.arange(len(low))
    old, new, of_old = low.copy(), low.copy(), excess(low, everywhere)
    of_new, step = of_old.copy(), step.copy()
    while len(at := np.flatnonzero((of_new > 0) & (new < _LOG_RANGE))):
        old[at], of_old[at] = new[at], of_new[at]
        new[at] = np.minimum(new[at] + step[at], _LOG_RANGE)
        of_new[at], step[at] = excess(new[at], at), 2 * step[at]
    for _ in range(_MOST_STEPS):
        if not len(at := np.flatnonzero((np.abs(of_new) > _TOLERANCE) & (of_old * of_new < 0))):
            break
        trial = new[at] - of_new[at] * (new[at] - old[at]) / (of_new[at] - of_old[at])
        value = excess(trial, at)
        crossed, shrink = value * of_new[at] < 0, 1 - value / of_new[at]
        old[at] = np.where(crossed, new[at], old[at])
        of_old[at] = np.where(crossed, of_new[at], of_old[at] * np.where(shrink > 0, shrink, 0.5))
        new[at], of_new[at] = trial, value
    return new


def observed_q_share(share: Array, squares: Array, all_squares: Any, whole: Any, alpha: float) -> Array:
    """The limit of Q in the observed cells of each row, over that of a complete row with `whole` degrees of freedom.

    Those cells have a `share` of θ₁, and their share of the degrees of freedom θ₁²/θ₂ (Box, 1954). `squares` sums the
    squares of their columns' shares, and `all_squares` those of all columns.
    """
    from scipy.special import chdtri

    dof = np.clip(whole * (share**2 / squares) * all_squares, 1, None)
    return np.asarray(np.minimum(share * (chdtri(dof, alpha) / dof) / (chdtri(whole, alpha) / whole), 1))
