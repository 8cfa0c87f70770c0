"""The Shepard diagram of a scaling."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen._base._units import times_power
from karhunen._embed import _pairs
from karhunen._embed._mds import TITLES, MDSResult
from karhunen.plot._drawing import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from karhunen._base._types import Array, Data

#: More pairs than this would only darken the cloud, so a fixed sample of them is drawn.
_MAX_PAIRS = 50_000


def shepard(mds: MDSResult, D: Data, *, pair_weights: Data = None, ax: Axes | None = None) -> Axes:
    """Draw the distance between each pair of scaled points against its dissimilarity.

    The line is what the distances should be: the dissimilarities themselves or, after non-metric scaling, the fitted
    monotone curve. Scatter about it is the stress. Of more than 50,000 pairs a fixed sample is drawn.

    Parameters
    ----------
    mds : MDSResult
        The scaling.
    D : array-like or table
        The dissimilarities that it was fitted on. Unknown pairs are left out.
    pair_weights : array-like or table, optional
        Their weights. Pairs of weight 0 are left out.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If D is no matrix of dissimilarities between the fitted points.

    References
    ----------
    Shepard (1962). The analysis of proximities: multidimensional scaling with an unknown distance function.

    Examples
    --------
    >>> import karhunen as kl
    >>> kl.plot.shepard(kl.fit_mds([3, 4, 5], 1), [3, 4, 5]).get_xlabel()
    'Dissimilarity'
    """
    _canvas.require(mds, "mds", MDSResult)
    pairs = _pairs.read_dissimilarities(D, mds.labels)
    if pairs.size != mds.n_samples:
        raise ValueError(f"D has {pairs.size} points, but {mds.n_samples} were scaled. Pass the same D as to the fit.")
    if pair_weights is not None:
        pairs, _ = _pairs.weigh(pairs, pair_weights)
    first, second, given, count = _sample(pairs)
    power = _canvas.power_of_ten(pairs.greatest)
    unit = times_power(10.0**-power, mds._exponent)
    distances = np.linalg.norm(mds._coordinates[first] - mds._coordinates[second], axis=1) * unit
    given = given * 10.0**-power

    ax = _canvas.axes(ax, (5.2, 4.6))
    size, alpha = np.clip(400 / np.sqrt(len(given) + 1), 2, 20), float(np.clip(25 / np.sqrt(len(given) + 1), 0.1, 0.7))
    name = f"{count:,} pairs" if count == len(given) else f"{len(given):,} of {count:,} pairs"
    crowded = len(given) > _canvas.CROWD
    ax.scatter(given, distances, size, _canvas.BLUE, alpha=alpha, linewidths=0, rasterized=crowded, label=name)
    line = np.tile([0, given.max(initial=0)], (2, 1)) if mds._curve is None else mds._curve * unit
    ax.plot(*line, color=_canvas.RED, label="Exact match" if mds._curve is None else "Monotone fit")
    ax.set(xlabel=_canvas.in_units("Dissimilarity", power), ylabel=_canvas.in_units("Distance on the map", power))
    ax.set_title(f"{TITLES[mds.method]}: stress-1 is {mds.stress:.3g}")
    key = ax.legend(loc="upper left", frameon=False, fontsize="small").legend_handles[0]
    key.set(alpha=1, sizes=[20])  # type: ignore[union-attr]
    return ax


def _sample(pairs: _pairs.Pairs) -> tuple[Array, Array, Array, int]:
    """The two points and the dissimilarity of each pair that is drawn, and the number of known pairs."""
    size = pairs.size
    values = pairs.values if pairs.values.ndim == 1 else pairs.values[~np.tri(size, dtype=bool)]
    known = np.flatnonzero(~np.isnan(values))
    places = known if len(known) <= _MAX_PAIRS else np.random.default_rng(0).choice(known, _MAX_PAIRS, replace=False)
    starts = np.arange(size) * (2 * size - np.arange(size) - 1) // 2
    first = np.searchsorted(starts, places, "right") - 1
    return first, places - starts[first] + first + 1, values[places], len(known)
