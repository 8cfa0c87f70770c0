"""Which rows are outliers, of what kind, and which columns make them so."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen._analysis._observations import leaves_residuals
from karhunen._base import _arguments
from karhunen._base._messages import brief
from karhunen.plot._drawing import _canvas, _components, _groups
from karhunen.plot._series import statistics
from karhunen.stats import BatchMonitoring, Monitoring

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from karhunen._base._types import Data, FloatArray

#: The kinds of rows, numbered by whether T² (1) and Q (2) are beyond their limits, with their colours and markers.
_KINDS = (
    ("regular", _canvas.BLUE, "o"),
    ("good leverage", _canvas.GREEN, "s"),
    ("orthogonal outlier", "#E69F00", "^"),
    ("bad leverage", _canvas.RED, "D"),
)
#: Beyond this multiple of its limit, a linear scale would press the regular rows into a corner.
_LINEAR_RANGE = 12
#: Distances are drawn no further out, so that one which overflowed is still seen.
_CEILING = 1e50


def outlier_map(
    monitoring: Monitoring | BatchMonitoring, labels: Data = True, *, max_labels: int = 20, ax: Axes | None = None
) -> Axes:
    """Draw each row's distance from the components against its distance within them, with both limits.

    Rows beyond only the first limit are orthogonal outliers, and those beyond only the second have good leverage: they
    are extreme, but follow the model. Rows beyond both have bad leverage. An axis on which a row exceeds 12 times the
    limit is logarithmic beyond it.

    Parameters
    ----------
    monitoring : Monitoring or BatchMonitoring
        What `karhunen.stats.monitor` returns, best for a model of `karhunen.fit_robust`. For a batch, each row is
        drawn as a multiple of its own limits.
    labels : array-like of shape (n,) or bool, default True
        A name for each row. True stands for the index.
    max_labels : int, default 20
        So many flagged rows are named: those furthest beyond a limit.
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
        If the model keeps all components, or there is not one label for each row.

    References
    ----------
    Hubert, Rousseeuw and Vanden Branden (2005), "ROBPCA: a new approach to robust principal component analysis".

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> outlier_map(kl.stats.monitor(kl.fit_robust(X, 1), X), ax=ax).get_xlabel()
    'Score distance, √T²'
    """
    if not (drawn := statistics(monitoring)).has_q:
        raise ValueError("The model keeps all components, so no row has a distance from them. Fit fewer.")
    limits = np.sqrt([drawn.t2_limit, drawn.q_limit])
    if not (limits.min() > 0 and limits.max() < math.inf):
        raise ValueError("A limit is 0 or beyond the range of float64. Fit with scale=True, or pass other limits.")
    power = _canvas.power_of_ten(limits[1])
    units = np.array([1, 10.0**power])
    points, limits = np.fmin(np.sqrt(np.column_stack([drawn.t2, drawn.q])) / units, _CEILING), limits / units
    kinds, most = (points > limits) @ [1, 2], _arguments.integer(max_labels, "max_labels", 0)
    named = np.argsort(-(points / limits).max(axis=1), kind="stable")[: min(most, np.count_nonzero(kinds))]
    if labels is None or labels is False:
        names = []
    elif labels is True:
        names = [monitoring.index[row] for row in drawn.rows[named]]
    else:
        names = list(
            _groups.names(labels, "labels", len(monitoring.t2), _groups.indexed(monitoring.index))[drawn.rows[named]]
        )

    ax = _canvas.axes(ax, (7.6, 4.6))
    crowded, handles, keys = len(points) > _canvas.CROWD, [], []
    style: dict[str, Any] = {"ms": 2 if crowded else 5, "mew": 0, "ls": "", "alpha": 0.8, "rasterized": crowded}
    for kind, (name, color, marker) in enumerate(_KINDS):
        handles += ax.plot(*points[kinds == kind].T, color=color, marker=marker, **style)
        keys.append(f"{name} ({np.count_nonzero(kinds == kind):,})")
    look = _canvas.LIMIT | {"color": _canvas.ink(ax)}
    ax.axvline(limits[0], **look)
    handles.append(ax.axhline(limits[1], **look))
    for letter, values, limit in zip("xy", points.T, limits, strict=True):
        _distance_axis(ax, letter, values, limit)
    over = " over its limit" * drawn.is_relative
    ax.set(xlabel=f"Score distance, √T²{over}", ylabel=_canvas.in_units(f"Orthogonal distance, √Q{over}", power))
    _canvas.legend(ax, handles, [*keys, f"limits at α = {monitoring.alpha:g}"], None, "upper left")
    if names:
        from karhunen.plot._drawing._names import Labels

        texts = Labels(ax, np.zeros(2))
        texts.avoid(points)
        texts.add(points[named], [_groups.text(name) for name in names], fontsize="x-small")
    return ax


def _distance_axis(ax: Axes, letter: str, values: FloatArray, limit: float) -> None:
    top = float(values.max(initial=limit))
    if top > _LINEAR_RANGE * limit:
        getattr(ax, f"set_{letter}scale")("symlog", linthresh=limit)
        ticks = 10.0 ** np.arange(np.ceil(np.log10(limit / 2)), np.log10(top))
        ax.set(**{f"{letter}ticks": [0, *ticks[:: len(ticks) // 8 + 1]]})
        top *= (top / limit) ** 0.1
    ax.set(**{f"{letter}lim": (0, 1.1 * top)})


def contributions(
    monitoring: Monitoring | BatchMonitoring,
    row: Any,
    statistic: Literal["auto", "t2", "q"] = "auto",
    *,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw each column's part of one row's T² or Q.

    Few columns are bars, the largest first. More than `max_features` columns are a curve in their own order, as suits a
    spectrum, on which the highest peaks are named.

    Parameters
    ----------
    monitoring : Monitoring or BatchMonitoring
        What `karhunen.stats.monitor` returns.
    row : label or int
        The row's label in the index, or else its number.
    statistic : {"auto", "t2", "q"}, default "auto"
        By default, the one that is the larger multiple of its limit.
    max_features : int, default 20
        The most columns that are drawn as bars.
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
        If there is no such row, or Q is asked for and there is none.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> len(contributions(kl.stats.monitor(kl.fit(X, 1), X), 0, ax=ax).patches)
    3
    """
    _canvas.require(monitoring, "monitoring", Monitoring, BatchMonitoring)
    place = _place(monitoring.index, row)
    if isinstance(monitoring, Monitoring):
        pca, t2_limit = monitoring._pca, monitoring.t2_limit
    elif monitoring.ok[place]:
        pca, t2_limit = monitoring._batch[int(monitoring._places[place])], monitoring.t2_limit[place]
    else:
        raise ValueError(f"row is {brief(row)}, which could not be judged. Check monitoring.ok first.")
    t2, q, q_limit = float(monitoring.t2[place]), float(monitoring.q[place]), float(monitoring.q_limits[place])
    if _arguments.choice(statistic, "statistic", ("auto", "t2", "q")) == "auto":
        statistic = "q" if leaves_residuals(pca) and q * t2_limit >= t2 * q_limit else "t2"
    if statistic == "q" and not leaves_residuals(pca):
        raise ValueError("The model keeps all components, so it leaves no residual for Q. Fit fewer.")
    symbol, value, limit = ("Q", q, q_limit) if statistic == "q" else ("T²", t2, t2_limit)
    values = np.fmin(np.nan_to_num(getattr(monitoring, f"{statistic}_contributions")[place]), np.finfo(float).max)
    power = _canvas.power_of_ten(values.max())
    values, title = values / 10.0**power, _canvas.in_units(f"Contribution to {symbol}", power)

    if len(values) <= _arguments.integer(max_features, "max_features", 1):
        order = np.argsort(values, kind="stable")
        names = _components.column_names(pca, order)
        ax = _canvas.axes(ax, (5.2 + _canvas.text_width(names), 1.4 + 0.24 * max(len(names), 4)))
        ax.barh(range(len(names)), values[order], color=_canvas.BLUE)
        _canvas.name_ticks(ax.yaxis, names)
        ax.set_xlabel(title)
    else:
        ax = _canvas.axes(ax, (7.6, 3.6))
        _curve(ax, pca, values)
        ax.set_ylabel(title)
    label = _groups.text(monitoring.index[place])
    ax.set_title(f"Row {label}: {symbol} = {value:.4g}, limit {limit:.4g}", fontsize="medium", **_canvas.LITERAL)
    return ax


def _curve(ax: Axes, pca: Any, values: FloatArray) -> None:
    """Draw a value for each column, and name the highest peaks that stand apart."""
    from karhunen.plot._drawing._names import Labels
    from karhunen.plot._profiles import column_axis

    peaks: list[int] = []
    places, padded = column_axis(ax, pca, None), np.pad(values, 1)
    left = np.where((values >= padded[:-2]) & (values >= padded[2:]), values, 0)
    ax.plot(places, values, color=_canvas.BLUE, linewidth=1)
    reach = len(values) // 30
    while len(peaks) < 5 and left.max() > values.max() / 5:
        peaks.append(peak := int(left.argmax()))
        left[max(peak - reach, 0) : peak + reach + 1] = 0
    ax.set_ylim(0, 1.15 * values.max() or 1)
    texts = Labels(ax, np.array([places.mean(), 0]))
    texts.add(np.column_stack([places, values])[peaks], _components.column_names(pca, peaks), fontsize="x-small")


def _place(index: Any, row: Any) -> int:
    """Return the number of the row that has this label, or else this number."""
    if isinstance(index, range):
        return _arguments.integer(row, "row", -len(index), len(index) - 1) % len(index)
    if row in index:
        places = np.atleast_1d(np.arange(len(index))[index.get_loc(row)])
        if len(places) == 1:
            return int(places[0])
        raise ValueError(f"row is {brief(row)}, which labels {len(places)} rows. Monitor the one that is meant alone.")
    if isinstance(row, (int, np.integer)) and index.dtype.kind not in "iu":
        return _place(range(len(index)), row)
    raise ValueError(f"row is {brief(row)}, but no row has that label. Pass one of monitoring.index.")
