"""The limits that ordinary rows exceed with a given chance."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from karhunen.stats._significance import sample_size

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._data._input import Rows
    from karhunen._pca._result import PCAResult

#: The share of a row's length that the error of the components can leave as a residual, at the least.
_COMPONENT_ERROR = 1e-9
#: A stream is monitored a row at a time, against quantiles that take longer than scoring the row.
_CACHED_LIMITS = 64
#: Box's limit is kept for new rows if, set for the first share of them, it would flag no more than the second.
_USUAL_ALPHA, _MOST_FLAGGED = 0.01, 0.03
#: That is sure, without an integral, if the mean of their Q exceeds the fitted rows' by under so many deviations.
_SMALL_SHIFT = 0.2
#: The log-odds of the quantiles over which a row's leverage is averaged. The last chance left out is 4e-18.
_LOG_ODDS = np.arange(-40, 20, 0.5)
#: Halvings that take the logarithm of a quantile from the whole range of float64 to its last digit.
_HALVINGS = 64


def t2_limit(pca: PCAResult, alpha: float, training: bool) -> float:
    k = pca.n_components
    n = sample_size(pca, f"Monitoring with {k} components", k + training)
    # The quantiles are for variances divided by n - 1.
    return _t2_quantile(k, n, alpha, training) * (n - pca._state["ddof"]) / (n - 1)


@lru_cache(maxsize=_CACHED_LIMITS)
def _t2_quantile(k: int, n: float, alpha: float, training: bool) -> float:
    from scipy.special import betainccinv, betaincinv

    if training:
        limit = (n - 1) ** 2 / n * betainccinv(k / 2, (n - k - 1) / 2, alpha)
    else:
        # The quantile of F from that of its beta, which stays accurate for a tiny alpha.
        limit = (n * n - 1) / n * betainccinv(k / 2, (n - k) / 2, alpha) / betaincinv((n - k) / 2, k / 2, alpha)
    return float(limit)


@lru_cache(maxsize=_CACHED_LIMITS)
def _box_quantile(dof: float, alpha: float) -> float:
    """Box's limit of Q over the sum of the dropped eigenvalues, of which there are `dof` in effect."""
    from scipy.special import chdtri

    return float(chdtri(dof, alpha)) / dof


@lru_cache(maxsize=_CACHED_LIMITS)
def _new_q_quantile(dof: float, n: float, k: int, p: int, alpha: float) -> float | None:
    """As `_box_quantile`, for a row that the fit did not see. None if Box's will do."""
    if (2 * k + 2) * math.sqrt(p / 2) < _SMALL_SHIFT * (n - k - 1):
        return None
    chance = _new_q_chance(dof, max(n, k + 2), k, p)
    if chance(_box_quantile(dof, _USUAL_ALPHA)) <= _MOST_FLAGGED:
        return None
    low, high = -600.0, 600.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if chance(math.exp(middle)) > alpha else (low, middle)
    return math.exp(high)


def _new_q_chance(dof: float, n: float, k: int, p: int) -> Callable[[float], float]:
    """The chance that the Q of a new row exceeds a multiple of the sum of the dropped eigenvalues.

    Its residual is taken as the error of predicting it from k scores. The fitted residuals then have n - k - 1 degrees
    of freedom, and its variance is (1 + 1/n) / B times theirs, where the beta variable B falls with its leverage.
    """
    from scipy.special import betaincinv, expit, fdtrc

    left = n - k - 1
    # Sampling spreads the eigenvalues. This is `dof` from the unbiased estimates of its two traces.
    spread = min(max(((left + 1) * dof - 2) / (left - dof), dof), p - k) if dof < left else p - k
    shrinkage = betaincinv((left + 1) / 2, k / 2, expit(_LOG_ODDS)) * (left / (n - 1) / (1 + 1 / n))
    weights = expit(_LOG_ODDS) * expit(-_LOG_ODDS)
    return lambda multiple: float(fdtrc(spread, spread * left, multiple * shrinkage) @ weights / weights.sum())


def q_limit(pca: PCAResult, alpha: float, training: bool, rows: Rows) -> float:
    """In the model's own units."""
    if pca.n_components == pca.n_features:
        return 0.0
    k, state = pca.n_components, pca._state
    dropped = pca._whole_spectrum("The limit of Q")[k:].tolist()
    if dropped and dropped[0]:
        # The squares of the eigenvalues may be out of range, but their length is not.
        total, size = sum(dropped), state["effective_size"]
        dof = (total / math.hypot(*dropped)) ** 2
        if training or (quantile := _new_q_quantile(dof, size, k, pca.n_features, alpha)) is None:
            return float(total * _box_quantile(dof, alpha))
        return float(total * quantile * (size - state["ddof"]) / (size - 1))
    # The fitted rows lay exactly within the components, so a residual is unusual as soon as rounding cannot explain it.
    single = any(x.dtype == np.float32 for x in (rows.cells if isinstance(rows.cells, list) else [rows.cells]))
    rounding = float(np.finfo(np.float32 if single else np.float64).eps)
    offsets = np.where(pca._state["variances"] > 0, rounding * np.abs(pca.mean) / pca._true(pca.scale, 1), 0)
    spread = max(100 * rounding, _COMPONENT_ERROR) * math.sqrt(pca._state["total_variance"])
    return float(4 * offsets @ offsets + spread**2)
