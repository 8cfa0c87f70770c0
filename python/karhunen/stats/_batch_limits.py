"""The limits of T² and Q for each model of a batch. Those of Q are in the model's own units."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen._base._units import times_power
from karhunen._pca._batch.state import fact
from karhunen.stats import _limits, _quantiles

if TYPE_CHECKING:
    from karhunen._base._types import Array, FloatArray
    from karhunen._pca._batch.result import PCABatch

#: A batch keeps the normal limits of this many recent requests, for they take longer to find than rows to score.
_CACHED_LIMITS = 4


class Models:
    """What the limits need of the fitted models at some `places` of a batch. Dead components count as dropped."""

    def __init__(self, batch: PCABatch, places: Array) -> None:
        self.batch, self.places, state = batch, places, batch._state
        self.eigenvalues = batch._whitener["spectrum"][places]
        self.rank = np.count_nonzero(self.eigenvalues, axis=1)
        absent = 0 if batch._absent is None else batch._absent[places].sum(axis=1, dtype=np.intp)
        self.cols = np.full(len(places), batch.n_features) - absent
        self.count, has_gaps = state["count"][places], fact(state, "lines")[places] > 0
        self.size = np.where(has_gaps, fact(state, "shared_rows")[places], state["effective_size"][places])
        complete = np.minimum(self.cols, self.count - state["centered"])
        self.dimensions = np.where(has_gaps, fact(state, "dimensions")[places], complete)

    def dropped_powers(self) -> tuple[Array, Array, Array]:
        """As `PCAResult._dropped_powers`, for each model."""
        state, kept = self.batch._state, self.batch.n_components
        spectrum = np.nan_to_num(state["spectrum"][self.places])
        numbers = np.arange(spectrum.shape[1])
        is_dropped = (numbers >= self.rank[:, None]) & (numbers < self.dimensions[:, None])
        dropped = spectrum * is_dropped
        total = state["residual_variance"][self.places] + dropped[:, :kept].sum(axis=1)
        # In some, only the sum of the eigenvalues was large enough to be measured.
        sums = dropped.sum(axis=1)
        dropped = np.where((np.abs(total - sums) <= np.maximum(total, sums) / 2)[:, None], dropped, is_dropped)
        shares = dropped / np.where(dropped.any(axis=1), dropped.sum(axis=1), 1)[:, None]
        squares = np.einsum("ij,ij->i", shares, shares)
        return np.where(squares > 0, total, 0), squares, np.einsum("ij,ij,ij->i", shares, shares, shares)

    def rounding_limit(self, single: bool) -> Array:
        """The most Q that rounding leaves of a row, which is 0 where there is no residual."""
        state, at = self.batch._state, self.places
        units = times_power(self.batch.scale[at], state["exponent"][at, None].astype(np.intc))
        limits = _limits.rounding_q(state["reference"][at], units, state["variances"][at], single)
        return np.where(self.rank < self.cols, limits, 0)


def used(batch: PCABatch, places: Array) -> Array:
    """Whether each model is fitted, and has a row among those at `places`."""
    found = np.zeros(len(batch) + 1, bool)
    found[places.view(np.intp)] = True
    return np.asarray(found[:-1] & batch.ok)


def normal_limits(batch: PCABatch, places: Array, alpha: float, training: bool, single: bool) -> FloatArray:
    """The limits for normal rows, shape (2, m), as far as the rows at `places` need them.

    A model that failed, or that has no variance or too few rows, has NaN.
    """
    if not batch._state["centered"]:
        raise ValueError('Normal limits need centred fits. Fit with center=True, or pass limits="empirical".')
    cache = batch.__dict__.get("_limits", {})
    limits, pending = cache.get(request := (alpha, training, single)) or (np.full((2, len(batch)), np.nan), batch.ok)
    if pending.any() and len(wanted := np.flatnonzero(used(batch, places) & pending)):
        models = Models(batch, wanted)
        models = Models(batch, wanted[(models.rank > 0) & (models.size > models.rank + training)])
        sizes = np.array([models.rank, models.cols, models.size, models.count], float)
        t2, q = _limits.of_models(sizes, np.array(models.dropped_powers()), batch._state["ddof"], alpha, training)
        # Other threads may be reading the arrays in the cache, so they are replaced and never changed.
        limits, pending = limits.copy(), pending.copy()
        limits[:, models.places], pending[wanted] = (t2, np.where(q > 0, q, models.rounding_limit(single))), False
        others = [(key, value) for key, value in cache.items() if key != request]
        batch.__dict__["_limits"] = dict([*others[1 - _CACHED_LIMITS :], (request, (limits, pending))])
    return limits


def empirical_limits(batch: PCABatch, places: Array, t2: Array, q: Array, alpha: float, single: bool) -> FloatArray:
    """The quantiles of each model's rows, shape (2, m). A model that has too few has NaN."""
    known = np.flatnonzero(~np.isnan(t2))
    owners, limits = places[known].astype(np.intp), np.full((2, len(batch)), np.nan)
    counts = np.bincount(owners, minlength=len(batch))
    enough = np.flatnonzero(beyond := _limits.count_beyond(counts, alpha))
    for limit, values in zip(limits, (t2[known], q[known]), strict=True):
        limit[enough] = values[np.lexsort((values, owners))[(counts.cumsum() - beyond)[enough]]]
    limits[1, enough] = np.maximum(limits[1, enough], Models(batch, enough).rounding_limit(single))
    return limits


def gap_factors(batch: PCABatch, places: Array, gaps: Array, alpha: float) -> FloatArray:
    """For each row with these `gaps`, the limit of Q in its observed cells, over that of a complete row."""
    distinct, each = np.unique(places, return_inverse=True)
    models, factors = Models(batch, distinct), np.ones(len(places))
    total, squares, _ = models.dropped_powers()
    unique = _limits.unique_shares(batch._state["variances"][distinct], models.eigenvalues, batch.components[distinct])
    observed = unique[each] * ~gaps
    known = np.flatnonzero((total[each] > 0) & (observed.sum(axis=1) > _limits.COMPONENT_ERROR))
    observed, each = observed[known], each[known]
    sums = observed.sum(axis=1), np.square(observed).sum(axis=1), np.square(unique).sum(axis=1)[each]
    factors[known] = _quantiles.observed_q_share(*sums, 1 / squares[each], alpha)
    return factors
