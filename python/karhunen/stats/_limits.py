"""The limits of T² and Q that ordinary rows exceed with a given chance.

`_quantiles` has their distributions. This file takes what those need from one model, and has what a batch shares.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._analysis._linear import present, product
from karhunen._analysis._robust import robust_cutoffs
from karhunen._base import _arguments
from karhunen._data._numbers import is_single
from karhunen.stats import _quantiles
from karhunen.stats._significance import sample_size

if TYPE_CHECKING:
    from karhunen._base._types import Array, FloatArray
    from karhunen._data._input import Rows
    from karhunen._pca._result import PCAResult

#: The share of a row's length that the error of the components can leave as a residual, at the least.
COMPONENT_ERROR = 1e-9


def normal_limits(pca: PCAResult, alpha: float, training: bool, rows: Rows) -> tuple[float, float]:
    """The limits of T² and of Q for normal rows. That of Q is in the model's own units."""
    # A stream is monitored a row at a time, against quantiles that take longer than scoring the row.
    request, limits = pca.__dict__.get("_last_limits", (None, None))
    if request != (alpha, training):
        limits = _of_model(pca, alpha, training)
        pca.__dict__["_last_limits"] = (alpha, training), limits
    t2_limit, q_limit, may_round = limits
    return t2_limit, max(q_limit, rounding_limit(present(pca), rows)) if may_round else q_limit


def _of_model(pca: PCAResult, alpha: float, training: bool) -> tuple[float, float, bool]:
    """The same limits, and whether that of Q may be below what rounding leaves of a row."""
    if pca._distances is not None:
        t2_limit, q_limit = robust_cutoffs(pca, alpha, training)
        return (t2_limit, q_limit, True) if pca.n_components < pca.n_features else (t2_limit, 0.0, False)
    pca = present(pca)
    k, p, state = pca.n_components, pca.n_features, pca._state
    n = sample_size(pca, f"Monitoring with {k} components", k + training)
    powers = pca._dropped_powers("The limit of Q") if k < p else (0.0, 0.0, 0.0)
    t2, q = of_models(np.array([k, p, n, state["count"]], float), np.array(powers), state["ddof"], alpha, training)
    return float(t2), float(q), k < p and not powers[0]


def of_models(sizes: Array, powers: Array, ddof: float, alpha: float, training: bool) -> tuple[Array, Array]:
    """The limits of T² and of Q for normal rows, of a model or of several. That of Q is 0 if nothing was dropped.

    The rows of `sizes` are the components, the columns, the effective number of rows and their count. Those of `powers`
    are what `PCAResult._dropped_powers` returns.
    """

    def of_q(k: Any, p: Any, n: Any, count: Any, total: Any, squares: Any, cubes: Any) -> Any:
        if training:
            return total * _quantiles.fitted_q_quantile(squares, cubes, count, alpha)
        return total * _quantiles.new_q_quantile(squares, cubes, np.maximum(n, k + 2), k, p, alpha)

    q = _quantiles.cases(powers[0] > 0, of_q, lambda *_: 0.0, *sizes, *powers)
    # The quantiles are for variances divided by n - 1.
    unbiased = (sizes[2] - ddof) / (sizes[2] - 1)
    return _quantiles.t2_quantile(sizes[0], sizes[2], alpha, training) * unbiased, q * unbiased


def gap_factors(pca: PCAResult, gaps: Array, alpha: float) -> FloatArray:
    """For each row with these `gaps`, the limit of Q in its observed cells, over that of a complete row."""
    state, factors, partial = pca._state, np.ones(len(gaps)), np.flatnonzero(gaps.any(axis=1))
    total, squares, _ = pca._dropped_powers("The limit of Q")
    if not total:
        return factors
    unique = unique_shares(state["variances"], state["eigenvalues"], pca.components)
    shares, observed_squares = product(1.0 - gaps[partial], np.column_stack([unique, np.square(unique)])).T
    # A row with no residual to observe has a Q of rounding, and keeps the whole limit.
    known = shares > COMPONENT_ERROR
    sums = shares[known], observed_squares[known], np.square(unique).sum()
    factors[partial[known]] = _quantiles.observed_q_share(*sums, 1 / squares, alpha)
    return factors


def unique_shares(variances: Array, eigenvalues: Array, components: Array) -> Array:
    """Each column's share of the variance that the components leave, for one model or a stack of them."""
    unique = np.maximum(variances - np.einsum("...i,...ij->...j", eigenvalues, np.square(components)), 0)
    total = unique.sum(axis=-1, keepdims=True)
    return np.asarray(unique / np.where(total > 0, total, 1))


def count_beyond(count: Any, alpha: float) -> Any:
    """Which of so many values, counted from the largest, is their empirical limit. It is 0 if they are too few."""
    # A further value is equally likely to fall into each of the n + 1 gaps that n values leave.
    return np.floor(alpha * (count + 1)).astype(np.intp)


def empirical_limit(values: FloatArray, alpha: float) -> float:
    """The least of `values` that a further one of their kind exceeds with a chance of at most `alpha`."""
    if not (beyond := count_beyond(len(values), alpha)):
        raise ValueError(
            f"An empirical limit at alpha={alpha:g} needs at least {np.ceil(1 / alpha) - 1:,.0f} rows, but X has "
            f"{len(values):,}. Pass more rows, or a larger alpha."
        )
    return float(np.partition(values, -beyond)[-beyond])


def rounding_limit(pca: PCAResult, rows: Rows) -> float:
    """The most Q that rounding leaves of a row within the components, in the model's own units."""
    single = any(is_single(x.dtype) for x in (rows.cells if isinstance(rows.cells, list) else [rows.cells]))
    return float(rounding_q(pca._state["reference"], pca._true(pca.scale, 1), pca._state["variances"], single))


def rounding_q(mean: Array, units: Array, variances: Array, single: bool) -> Any:
    """As `rounding_limit`, for one model or a stack of them. `units` are those of the model in each column."""
    rounding = float(np.finfo(np.float32 if single else np.float64).eps)
    offsets = np.where(variances > 0, rounding * np.abs(mean) / units, 0)
    return 4 * np.square(offsets).sum(axis=-1) + max(100 * rounding, COMPONENT_ERROR) ** 2 * variances.sum(axis=-1)


def read_pair(limits: Any) -> tuple[float, float]:
    """The limits of T² and Q that were given as numbers."""
    if not isinstance(limits, (tuple, list)) or len(limits) != 2:
        raise TypeError(
            'limits must be "normal", "empirical", a result of monitor for this model, or a pair (t2_limit, q_limit).'
        )
    return _arguments.number(limits[0], "each of the limits"), _arguments.number(limits[1], "each of the limits")


def require_same(model: Any, earlier: Any, alpha: float, earlier_alpha: float) -> None:
    """Refuse to carry limits over from another model or batch, or from another `alpha`."""
    parts = ("eigenvalues", "components", "mean", "scale")
    agree = (np.array_equal(getattr(earlier, x), getattr(model, x), equal_nan=True) for x in parts)
    if earlier is not model and not all(agree):
        raise ValueError("limits comes from another model. Pass a result of monitor for this one.")
    if alpha != earlier_alpha:
        raise ValueError(f"alpha is {alpha:g}, but limits was set for {earlier_alpha:g}. Leave alpha out.")
