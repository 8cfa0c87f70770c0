"""Charts along the rows, which are usually times."""

from __future__ import annotations

import itertools
import math
import sys
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from karhunen._analysis._observations import leaves_residuals
from karhunen._base import _arguments
from karhunen._data import _containers, _frames
from karhunen._data._display import component_names
from karhunen._pca._batch.result import PCABatch
from karhunen.plot._drawing import _canvas, _components, _groups
from karhunen.stats import BatchMonitoring, Monitoring

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes

    from karhunen._base._types import Array, Data, FloatArray

#: Beyond this multiple of the limit, a linear scale would flatten the ordinary rows.
_LINEAR_RANGE = 25
#: Values are drawn no higher, so that one which overflowed is still seen.
_CEILING = 1e100
#: Up to this many rows, each has a marker.
_MAX_MARKERS = 150
_TEXT_TICKS = 6
_DASHES = ("-", (0, (4, 1)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 2)), (0, (3, 1, 1, 1, 1, 1)))
_LINE: dict[str, Any] = {"linewidth": 0.7}
_DOTTED_LINE: dict[str, Any] = {"linewidth": 1, "marker": "o", "markersize": 3}
_SPECKS: dict[str, Any] = {"linestyle": "", "marker": "s", "ms": 0.8, "mew": 0, "alpha": 0.25, "rasterized": True}


class Statistics(NamedTuple):
    """The `rows` of a monitoring that were judged, and their T² and Q on scales on which one limit serves all."""

    rows: Array
    t2: FloatArray
    q: FloatArray
    t2_limit: float
    q_limit: float
    has_q: bool
    #: Whether each row has been divided by the limits of its own model.
    is_relative: bool


def statistics(monitoring: Monitoring | BatchMonitoring) -> Statistics:
    """Check a result of `karhunen.stats.monitor`, and return what is drawn of it."""
    _canvas.require(monitoring, "monitoring", Monitoring, BatchMonitoring)
    if isinstance(monitoring, Monitoring):
        # Rows with gaps have lower limits. They are raised to the common one.
        q = monitoring.q if monitoring._factors is None else monitoring.q / monitoring._factors
        limits = monitoring.t2_limit, monitoring.q_limit
        return Statistics(np.arange(len(q)), monitoring.t2, q, *limits, leaves_residuals(monitoring._pca), False)
    if not len(rows := np.flatnonzero(monitoring.ok)):
        raise ValueError("No row could be judged, so there is nothing to draw. Check monitoring.ok first.")
    pairs = (monitoring.t2, monitoring.t2_limit), (monitoring._q / monitoring._factors, monitoring._q_limit)
    # A model that leaves no residual has a Q of 0 against a limit of 0.
    with np.errstate(divide="ignore", over="ignore"):
        t2, q = (np.divide(x, limit, out=np.zeros(len(x)), where=x > 0)[rows] for x, limit in pairs)
    return Statistics(rows, t2, q, 1.0, 1.0, bool(monitoring._q_limit[rows].any() or q.any()), True)


def monitor(
    monitoring: Monitoring | BatchMonitoring,
    statistic: Literal["both", "t2", "q"] = "both",
    *,
    x: Data = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw control charts of T² and Q, with their limits, and mark the rows beyond them.

    If a value exceeds 25 times its limit, the scale is logarithmic above the limit.

    Parameters
    ----------
    monitoring : Monitoring or BatchMonitoring
        What `karhunen.stats.monitor` returns. For a batch, each row is drawn as a multiple of its own limits, and
        rows that were not judged are left out.
    statistic : {"both", "t2", "q"}, default "both"
        For "both", `ax` is split: it keeps T², and Q goes below it, in the figure's last axes. A model that
        keeps all components has no Q.
    x : array-like of shape (n,), optional
        A time or a name for each row, in place of the index.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default that is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If an argument has the wrong type.
    ValueError
        If Q is asked for and there is none, or `x` does not have one value for each row.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> len(monitor(kl.stats.monitor(kl.fit(X, 1), X), ax=ax).figure.axes)
    2
    """
    drawn, statistic = statistics(monitoring), _arguments.choice(statistic, "statistic", ("both", "t2", "q"))
    if not drawn.has_q:
        if statistic == "q":
            raise ValueError("The model keeps all components, so it leaves no residual for Q. Fit fewer.")
        statistic = "t2"
    if statistic != "t2" and not 0 < drawn.q_limit < math.inf:
        raise ValueError('Q is beyond the range of float64. Fit with scale=True, or pass statistic="t2".')
    _frames.check_index(x := _containers.loaded(x), "x", _groups.indexed(monitoring.index))
    source = monitoring.index if x is None else x
    times = _times(source, len(monitoring.t2))

    ax = last = _canvas.axes(ax, (7.6, 4.8 if statistic == "both" else 3.2))
    if statistic == "both":
        last = _split(ax)
    places, titles = _time_axis(last, times, source, "Row")[drawn.rows], ("Hotelling's T²", "Q (squared residual)")
    if drawn.is_relative:
        titles = "T² over its limit", "Q over its limit"
    elif monitoring._factors is not None:
        titles = titles[0], "Q (scaled to a complete row)"
    if statistic != "q":
        _chart(ax, places, drawn.t2, drawn.t2_limit, titles[0], monitoring.alpha)
    if statistic != "t2":
        _chart(last, places, drawn.q, drawn.q_limit, titles[1], monitoring.alpha)
    return ax


def rolling(
    batch: PCABatch, components: Sequence[int] | None = None, *, x: Data = None, ax: Axes | None = None
) -> Axes:
    """Draw each component's share of the variance in each window. Windows that failed are shaded.

    Parameters
    ----------
    batch : PCABatch
        What `karhunen.fit_rolling` returns.
    components : sequence of int, optional
        The components to draw, numbered from 0. By default they are the first six.
    x : array-like of shape (m,), optional
        A time or a name for each window, in place of its last row.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default that is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If an argument has the wrong type.
    ValueError
        If the batch lacks a component, or `x` does not have one value for each window.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> len(rolling(kl.fit_rolling(X, 2, window=20), ax=ax).lines)
    2
    """
    _canvas.require(batch, "batch", PCABatch)
    count = batch.n_components
    numbers = _components.chosen(count, range(min(count, len(_DASHES))) if components is None else components, 1, count)
    source = batch.keys if x is None else _containers.loaded(x)
    times = _times(source, len(batch))

    ax = _canvas.axes(ax, (7.6, 3.6))
    places = _time_axis(ax, times, source, "Last row of the window")
    # A window with no neighbour has no line to be seen by.
    ok = np.pad(batch.ok, 1)
    alone, lines = np.flatnonzero(batch.ok & ~ok[:-2] & ~ok[2:]), []
    style: dict[str, Any] = {"marker": "o" * bool(len(alone)), "markevery": alone.tolist() or None, "markersize": 3}
    crowded, names = len(batch) > _canvas.CROWD, component_names(count)
    for i, color, dashes in zip(numbers, _canvas.colors(len(numbers)), itertools.cycle(_DASHES)):
        # Dashes blur along a jagged line, and take long to draw.
        look: dict[str, Any] = (
            {"linestyle": "-", "linewidth": 0.7} if crowded else {"linestyle": dashes, "linewidth": 1.5}
        )
        shares = batch.explained_variance_ratio[:, i]
        lines += ax.plot(places, shares, color=color, label=names[i], rasterized=crowded, **style | look)
    ax.set_ylim(0, 1.08 * batch.explained_variance_ratio[batch.ok, min(numbers)].max(initial=0) or 1)
    _canvas.share_axis(ax, "Share of variance")
    keys: list[Any] = [*lines]
    texts = [names[i] for i in numbers]
    if failed := np.count_nonzero(~batch.ok):
        keys.append(_shade(ax, places, ~batch.ok))
        texts.append(f"{failed:,} failed")
    _canvas.legend(ax, keys, texts, None, "upper right" if crowded else "best")
    return ax


def _shade(ax: Any, places: Array, shaded: Array) -> Any:
    """Shade each run of `shaded` places, halfway to its neighbours. Its outline keeps a single place visible."""
    middles = np.asarray(ax.convert_xunits(places), np.float64)
    edges = np.concatenate([middles[:1], (middles[1:] + middles[:-1]) / 2, middles[-1:]])
    starts, ends = edges[np.flatnonzero(np.diff(shaded, prepend=False, append=False))].reshape(-1, 2).T
    look: dict[str, Any] = {"color": _canvas.FAINT, "alpha": 0.5, "linewidth": 0.8, "zorder": 0.5}
    return ax.broken_barh(
        list(zip(starts, ends - starts, strict=True)), (0, 1), transform=ax.get_xaxis_transform(), **look
    )


def _chart(ax: Axes, places: Array, values: FloatArray, limit: float, title: str, alpha: float) -> None:
    from matplotlib.lines import Line2D

    beyond, power = ~(values <= limit), _canvas.power_of_ten(limit)
    values, limit = np.fmin(values / 10.0**power, _CEILING), limit / 10.0**power
    crowded = len(values) > _canvas.CROWD
    # A line through a crowd would fill the chart up to its highest values.
    style = _SPECKS if crowded else _DOTTED_LINE if len(values) <= _MAX_MARKERS else _LINE
    ax.plot(places, values, color=_canvas.BLUE, **style)
    line = ax.axhline(limit, label="Limit", zorder=3, **_canvas.LIMIT | {"color": _canvas.ink(ax)})
    alarm: dict[str, Any] = {"color": _canvas.RED, "marker": "D", "linestyle": "", "markeredgewidth": 0}
    ax.plot(places[beyond], values[beyond], label="Beyond", ms=2 if crowded else 5, rasterized=crowded, **alarm)
    top = float(values.max(initial=limit))
    if top > _LINEAR_RANGE * limit:
        ax.set_yscale("symlog", linthresh=limit)
        ax.set_ylim(0, top * (top / limit) ** 0.1)
        ax.set_yticks([tick for tick in ax.get_yticks() if tick == 0 or limit / 2 <= tick <= top])
    else:
        ax.set_ylim(0, 1.08 * top)
    ax.set_ylabel(_canvas.in_units(title, power))
    names = [f"Limit at α = {alpha:g}", f"{np.count_nonzero(beyond):,} of {len(values):,} beyond"]
    _canvas.legend(ax, [line, Line2D([], [], **alarm)], names, None, "upper left" if crowded else "best")


def _split(ax: Axes) -> Axes:
    """Shrinks `ax` to its upper half, and returns new axes in the lower half."""
    figure: Any = ax.figure
    if (cell := ax.get_subplotspec()) is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.53 * height, width, 0.47 * height))
        lower: Axes = figure.add_axes((left, bottom, width, 0.47 * height), sharex=ax)
    else:
        halves = cell.subgridspec(2, 1)
        ax.set_subplotspec(halves[0])
        lower = figure.add_subplot(halves[1], sharex=ax)
    for side, spine in ax.spines.items():
        lower.spines[side].set_visible(spine.get_visible())
    ax.tick_params(labelbottom=False)
    return lower


def _times(source: Data, count: int) -> Array:
    """A label for each row. Periods and zoned times become NumPy's times, by their own clock."""
    if isinstance(source, range) and len(source) == count:
        return np.arange(source.start, source.stop, source.step)
    boxed = isinstance(source, np.ndarray) and type(source.item(0) if source.size else 0).__module__.startswith(
        "pandas"
    )
    if boxed or _containers.is_instance(source, "pandas", "Series"):
        source = sys.modules["pandas"].Index(source)
    if hasattr(source, "to_timestamp"):
        source = source.to_timestamp()
    if getattr(source, "tz", None) is not None:
        source = source.tz_localize(None)
    return _groups.names(source, "x", count)


def _time_axis(ax: Axes, times: Array, source: Data, usual: str) -> Array:
    """Sets up the x axis, and returns each row's place on it: its time if those ascend, or else its number."""
    from matplotlib import dates

    name = getattr(source, "name", None)
    ax.set_xlabel(str(name) if name else usual if times.dtype.kind in "iu" else "", **_canvas.LITERAL)
    ax.margins(x=0.02)
    if times.dtype.kind in "iufM" and (times[1:] >= times[:-1]).all():
        if times.dtype.kind == "M":
            ax.xaxis_date()
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
        elif times.dtype.kind != "f":
            _canvas.whole_ticks(ax.xaxis)
        return times
    rows = range(0, len(times), -(-len(times) // _TEXT_TICKS))
    names = [_groups.text(times[row]) for row in rows]
    slant: dict[str, Any] = (
        {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 8 else {}
    )
    ax.set_xticks(rows, names, **slant | _canvas.LITERAL)
    return np.arange(len(times))
