"""The sources of an independent component analysis, as traces."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen._data import _containers, _frames, _input
from karhunen._latent._ica import ICAResult
from karhunen.plot import _series
from karhunen.plot._drawing import _canvas

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes

    from karhunen._base._types import Data

#: The sources that are drawn by default.
_USUAL_SOURCES = 20
#: A trace reaches this share of the way to the next.
_REACH = 0.48


def sources(
    ica: ICAResult, X: Data, components: Sequence[int | str] | None = None, *, x: Data = None, ax: Axes | None = None
) -> Axes:
    """Draw the sources of rows as traces, one below the other, each scaled to its largest value.

    Sources that cannot be told apart are grey, and have a star after their names.

    Parameters
    ----------
    ica : ICAResult
        What `karhunen.fit_ica` returns.
    X : array-like or table, shape (n, p)
        The rows, in order of time.
    components : sequence of int or str, optional
        The sources to draw: numbers from 0, or names such as "IC1". By default they are the first 20.
    x : array-like of shape (n,), optional
        A time or a name for each row, in place of the table's index or the row's number.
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
        If there is no such source, `X` cannot be unmixed, or `x` does not have one value for each row.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).laplace(size=(400, 3)), Figure().add_subplot()
    >>> len(sources(kl.fit_ica(X), X, ax=ax).lines)
    3
    """
    _canvas.require(ica, "ica", ICAResult)
    numbers = ica._numbers(range(ica.n_components)[:_USUAL_SOURCES] if components is None else components, "components")
    if not numbers:
        raise ValueError("components is empty. List the sources to draw, such as (0, 1).")
    rows = _input.read_rows(ica.transform(X), flat=True)
    rows.require_cells()
    traces = rows.array()[:, numbers].astype(float)
    source = _frames.row_labels(X, len(traces)) if x is None else _containers.loaded(x)
    times = _series._times(source, len(traces))

    ax = _canvas.axes(ax, (7.6, 1.2 + 0.4 * len(numbers)))
    places = _series._time_axis(ax, times, source, "Row")
    for level, (number, trace) in enumerate(zip(numbers, traces.T, strict=True)):
        color = _canvas.BLUE if ica.identifiable[number] else _canvas.GREY
        # The axis runs downward, so a positive value is subtracted.
        heights = level - _REACH * trace / (np.abs(trace).max() or 1)
        ax.plot(places, heights, color=color, linewidth=0.7, rasterized=len(trace) > _canvas.CROWD)
    ax.set_ylim(len(numbers) - 0.4, -0.6)
    _canvas.name_ticks(ax.yaxis, [ica._headings[i] + "*" * (not ica.identifiable[i]) for i in numbers])
    if not ica.identifiable[numbers].all():
        ax.set_title("* Too nearly normal to be told apart", loc="right", fontsize="small")
    return ax
