"""How the variance is shared among the components."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import select
from karhunen._analysis._mixed import MixedResult
from karhunen._base import _arguments
from karhunen._pca import _spectrum
from karhunen._pca._result import PCAResult
from karhunen.plot._drawing import _canvas, _components

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from karhunen._base._types import FloatArray

#: More markers than this run together along a line.
_MAX_MARKERS = 60


def scree(
    pca: PCAResult | MixedResult,
    *,
    kaiser: bool = True,
    broken_stick: bool = True,
    log: bool = False,
    max_components: int = 50,
    ax: Axes | None = None,
) -> Axes:
    """Draw the eigenvalues, with the lines that Kaiser's rule and the broken-stick rule hold them against.

    Dropped ones are hollow points. After an iterative solver only those that it computed are drawn. The legend tells
    how many each rule keeps.

    Parameters
    ----------
    pca : PCAResult or MixedResult
        The fit.
    kaiser, broken_stick : bool, default True
        Whether to draw that rule's line.
    log : bool, default False
        Whether the scale is logarithmic, which shows the small eigenvalues of spectra. Those that are 0 are left out.
    max_components : int, default 50
        The most eigenvalues to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw, in place of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `pca` is neither of those.

    References
    ----------
    R. B. Cattell (1966). The scree test for the number of factors. Multivariate Behavioral Research 1, 245-276.

    Examples
    --------
    >>> import karhunen as kl
    >>> scree(kl.fit([[0, 0], [3, 4], [6, 9]])).get_ylabel()
    'Eigenvalue'
    """
    _canvas.require(pca, "pca", PCAResult, MixedResult)
    pca = _components.linear(pca)
    shares, known = _shares(pca)
    shown, size = min(known, _arguments.integer(max_components, "max_components", 1)), len(shares)
    pieces = np.cumsum(1 / np.arange(size, 0, -1))[::-1] / size
    kaiser, broken_stick = _arguments.flag(kaiser, "kaiser"), _arguments.flag(broken_stick, "broken_stick")
    deviation = float(pca._true(math.sqrt(pca._state["total_variance"]), 1))
    power = _canvas.power_of_ten(deviation)
    total = (deviation / 10.0**power) ** 2

    if log := _arguments.flag(log, "log"):
        if not total:
            raise ValueError("Every eigenvalue is 0, which a logarithmic scale cannot show. Pass log=False.")
        shown = int(np.count_nonzero(shares[:shown]))

    ax = _canvas.axes(ax)
    _curve(ax, total * shares[:shown], pca.n_components, size)
    if kaiser:
        label = f"Kaiser: keep {_bounded(select.kaiser(shares), known, size)}"
        ax.axhline(total / size, label=label, **_canvas.LIMIT)
    if broken_stick:
        label = f"Broken stick: keep {_bounded(select.broken_stick(shares), known, size)}"
        steps = np.arange(1, shown + 1)
        ax.plot(steps, total * pieces[:shown], ":", color=_canvas.GREEN, marker="_" * (shown == 1), label=label)
    if kaiser or broken_stick:
        ax.legend(frameon=False, loc="upper right")
    # The room above is for the legend, should the spectrum be flat.
    top = total * max(1.06 * shares[0], 1.06 * pieces[0] * broken_stick, 1.35 * shares[shown // 2]) or 1
    if log:
        bottom = total * min(shares[shown - 1], 1 / size)
        ax.set(yscale="log", ylim=(bottom / (margin := 1.2 * (top / bottom) ** 0.04), top * margin))
    else:
        ax.set_ylim(0, top)
    ax.set_ylabel(_canvas.in_units("Eigenvalue", 2 * power))
    if total:
        right = ax.secondary_yaxis("right", functions=(lambda y: np.divide(y, total), lambda y: np.multiply(y, total)))
        _canvas.share_axis(right, "Share of variance")
    return ax


def cumulative(pca: PCAResult | MixedResult, target: float | None = 0.95, *, ax: Axes | None = None) -> Axes:
    """Draw the share of the variance that the first components hold together.

    Dropped ones are hollow points. After an iterative solver only those that it computed are drawn.

    Parameters
    ----------
    pca : PCAResult or MixedResult
        The fit.
    target : float or None, default 0.95
        A share to mark, with the number of components that reach it.
    ax : matplotlib.axes.Axes, optional
        Where to draw, in place of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `pca` is neither of those.
    ValueError
        If `target` is not in (0, 1].

    Examples
    --------
    >>> import karhunen as kl
    >>> cumulative(kl.fit([[0, 0], [3, 4], [6, 9]])).get_legend().get_texts()[0].get_text()
    '95%: 1 component'
    """
    _canvas.require(pca, "pca", PCAResult, MixedResult)
    pca = _components.linear(pca)
    shares, known = _shares(pca)
    target = None if target is None else _arguments.share(target, "target", whole=True)
    ax = _canvas.axes(ax)
    reached = np.minimum(shares[:known].cumsum(), 1)
    _curve(ax, reached, pca.n_components, len(shares))
    if target is not None:
        count, outcome = select.variance(shares, target), f"not reached by the first {known:,}"
        if count <= known and shares.any():
            outcome = f"{count:,} component{'s' * (count > 1)}"
            ax.plot([count, count], [0, reached[count - 1]], ":", color=_canvas.RED, linewidth=1.2)
        label = f"{100 * target:.10g}%: {outcome}"
        ax.axhline(target, label=label, **_canvas.LIMIT)
        ax.legend(loc="best", edgecolor="none", framealpha=0.9)
    ax.set_ylim(0, 1.03)
    _canvas.share_axis(ax, "Cumulative share of variance")
    return ax


def _shares(pca: PCAResult) -> tuple[FloatArray, int]:
    """The share of every component that can have one, and how many of those are known.

    The unknown ones divide the residual equally. Up to the last known one, each rule then decides as it would have.
    """
    state = pca._state
    return _spectrum.completions(state)[0] / (state["total_variance"] or 1), len(_spectrum.known(state))


def _bounded(count: int, known: int, size: int) -> str:
    return f"at least {known:,}" if known <= count and known < size else f"{count:,}"


def _curve(ax: Axes, values: FloatArray, kept: int, size: int) -> None:
    """A value for each of the first components out of `size`."""
    count = len(values)
    steps = np.arange(1, count + 1)
    style: dict[str, Any] = {
        "color": _canvas.BLUE,
        "markersize": 6 if count <= 25 else 4,
        "clip_on": False,
        "zorder": 3,
    }
    marked = count <= _MAX_MARKERS
    ax.plot(steps, values, marker="o" * marked, **style)
    if marked and kept < count:
        ax.plot(steps[kept:], values[kept:], "o", markerfacecolor=ax.get_facecolor(), **style)
    margin = max(0.5, count / 100)
    ax.set_xlim(1 - margin, count + margin)
    _canvas.whole_ticks(ax.xaxis)
    ax.set_xlabel("Component" if count == size else f"Component (the first {count:,} of {size:,})")
