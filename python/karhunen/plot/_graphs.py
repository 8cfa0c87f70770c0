"""Curves, maps, trees and gases: among their rows, and laid flat."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base import _arguments
from karhunen._base._messages import show
from karhunen._data import _input, _keys
from karhunen._manifold._result import TITLES, GraphResult
from karhunen.plot import _rows
from karhunen.plot._drawing import _canvas, _components, _groups
from karhunen.plot._drawing._cloud import Cloud

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from karhunen._base._types import Data, FloatArray, Missing

#: More nodes than this are not marked, for their marks would hide the rows.
_MARKED_NODES = 150


def graph(
    result: GraphResult,
    X: Data = None,
    *,
    components: tuple[int, ...] = (0, 1),
    groups: Data = None,
    color: Data = None,
    missing: Missing = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw the nodes and edges of a graph among its rows, on their principal axes.

    Parameters
    ----------
    result : GraphResult
        The curve, map, tree or gas.
    X : array-like or table, shape (n, p), optional
        Rows to draw behind it.
    components : tuple of int, default (0, 1)
        Two or three of the first three axes, numbered from 0. Rows of one column are drawn on a line.
    groups : array-like of shape (n,) or the name of a column of X, optional
        A label to colour each row by.
    color : array-like of shape (n,) or the name of a column of X, optional
        A number for each row, such as its pseudotime, to show on a colour scale in place of `groups`.
    missing : {"raise", "fit"}, default "raise"
        "fit" draws rows with gaps too.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If there is no such axis, X lacks the columns of the fit, or there is not one label for each row.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> graph(kl.fit_gas(X, 10), X, ax=Figure().add_subplot()).get_title()[:10]
    'Neural gas'
    """
    _canvas.require(result, "result", GraphResult)
    pca = result.pca
    numbers = _components.chosen(max(pca.n_components, 2), components, 2, 3)
    power = _canvas.power_of_ten(result._radius)
    nodes, cloud = result._scores[:, numbers] / 10.0**power, None
    if X is not None:
        rows = _input.read_rows(pca.transform(X, missing=missing), flat=True)
        rows.require_cells()
        scores = np.pad(rows.array().astype(np.float64), [(0, 0), (0, 3 - pca.n_components)])
        cloud = Cloud(scores[:, numbers] / 10.0**power, groups, X, color)
    elif groups is not None or color is not None:
        raise ValueError("groups or color colours the rows of X. Pass X too.")

    solid = len(numbers) == 3
    canvas: Any = _canvas.axes(ax, (5.8, 5.0) if cloud is None else cloud.figure_size, solid=solid)
    if cloud is not None:
        cloud.draw(canvas, None)
    few, ink = len(nodes) <= _MARKED_NODES, _canvas.ink(canvas)
    canvas.plot(*_strokes(nodes, result.edges).T, color=ink, linewidth=1.4 if few else 0.5, zorder=3)
    if few:
        canvas.plot(*nodes.T, "o", color=ink, markersize=3, zorder=3)
    titles = _components.titles(pca, numbers) if pca.n_components > 1 else [f"PC{k + 1}" for k in numbers]
    canvas.set(**{f"{axis}label": _canvas.in_units(title, power) for axis, title in zip("xyz", titles, strict=False)})
    (_rows._space if solid else _rows._plane)(canvas)
    share = _canvas.percent(result.explained_variance_ratio)
    canvas.set_title(f"{TITLES[result.kind]}: {share} of the variance", fontsize="medium")
    drawn: Axes = canvas
    return drawn


def data_map(
    result: GraphResult,
    X: Data = None,
    *,
    color: Data = "density",
    groups: Data = None,
    labels: Data = None,
    max_labels: int = 60,
    missing: Missing = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw a map unfolded, or another graph laid flat, with a colour for each node.

    Parameters
    ----------
    result : GraphResult
        The map, tree, gas or curve.
    X : array-like or table, shape (n, p), optional
        Rows to draw at their places.
    color : "density", "distance", a column, or array-like of shape (n,), default "density"
        "density" is the count of rows at each node: those of X, or else the fitted ones. "distance" is the mean length
        of a node's edges (the U-matrix), which is great between clusters. The name or number of a fitted column shows
        the nodes' values, and a name wins over those two words. A number for each row of X, or the name of another of
        its columns, shows the mean at each node.
    groups : array-like of shape (n,) or the name of a column of X, optional
        A label to colour each row by. The nodes are then shaded in grey.
    labels : True, array-like of shape (n,) or the name of a column of X, optional
        Names for the rows. True takes the index of X.
    max_labels : int, default 60
        The most rows that are named. Those furthest from the centre come first.
    missing : {"raise", "fit"}, default "raise"
        "fit" places rows with gaps by their other cells.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If `color` names no column, X lacks the columns of the fit, or there is not one value for each row.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> data_map(kl.fit_som(X), X, color=2, ax=Figure().add_subplot()).get_title()
    'Column 2'
    """
    from karhunen.plot._drawing._names import Labels

    _canvas.require(result, "result", GraphResult)
    shades, title = _shades(result, X, color, missing)
    power = 0 if result._is_map else _canvas.power_of_ten(result._radius)
    nodes, points, named = _flat(result, result.layout, power), None, {}
    if X is not None:
        points = _flat(result, _input.read_rows(result.transform(X, missing=missing), flat=True).array(), power)
        if result.kind == "som":
            # Rows that share a node would hide each other.
            points = points + np.random.default_rng(0).uniform(-0.3, 0.3, points.shape)
        named = _rows._named_rows(points, labels, X, _arguments.integer(max_labels, "max_labels", 0))
    elif labels is not None or groups is not None:
        raise ValueError(f"{'groups colours' if labels is None else 'labels names'} the rows of X. Pass X too.")
    cloud = None if groups is None or points is None or not len(points) else Cloud(points, groups, X)

    ax = _canvas.axes(ax, (5.8, 4.8) if cloud is None else cloud.figure_size)
    colored = _tiles(ax, result, nodes) if result._is_map else _beads(ax, nodes, result.edges)
    colored.set(
        array=np.ma.masked_invalid(shades), cmap=_palette("YlGnBu", 0.62) if cloud is None else _palette("Greys", 0.4)
    )
    colored.autoscale()
    # The legend of the groups stands at the right.
    ax.figure.colorbar(colored, ax=ax, pad=0.03, shrink=0.8, location="right" if cloud is None else "bottom", aspect=25)
    if cloud is not None:
        cloud.draw(ax, None)
    elif points is not None and len(points):
        size, crowded = float(np.clip(80 / len(points) ** 0.5, 0.2, 9)), len(points) > _canvas.CROWD
        ax.scatter(
            points[:, 0],
            points[:, 1],
            s=size,
            color="#222222",
            alpha=0.2 if crowded else 0.8,
            lw=0,
            zorder=4,
            rasterized=crowded,
        )
    if points is not None and named:
        _rows._name_rows(Labels(ax, points.mean(axis=0)), points, named)
    ax.set_aspect("equal", adjustable="box" if result._is_map else "datalim")
    ax.set_axis_off()
    ax.set_title(title, fontsize="medium", **_canvas.LITERAL)
    return ax


def _palette(name: str, darkest: float) -> Any:
    """Return the lighter shades of a colour map, on all of which rows and their names show."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    return ListedColormap(colormaps[name](np.linspace(0.02, darkest, 256))).with_extremes(bad=_canvas.FAINT)


def _strokes(nodes: FloatArray, edges: Any) -> FloatArray:
    """Return the ends of all edges as one line, which a NaN breaks after each."""
    return np.pad(nodes[edges], [(0, 0), (0, 1), (0, 0)], constant_values=np.nan).reshape(-1, nodes.shape[1])


def _flat(result: GraphResult, places: Any, power: int) -> FloatArray:
    """Return places as x and y. The rows of a grid run across the page."""
    points = np.pad(np.asarray(places, np.float64), [(0, 0), (0, 2 - places.shape[1])]) / 10.0**power
    return points[:, ::-1] if result._is_map else points


def _tiles(ax: Axes, result: GraphResult, nodes: FloatArray) -> Any:
    """Draw a square or a hexagon for each node of a grid."""
    from matplotlib.collections import PolyCollection

    sides = 6 if result._grid[2] else 4
    turns = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    corners = np.column_stack([np.cos(turns), np.sin(turns)]) / (2 * np.cos(np.pi / sides))
    tiles = PolyCollection(list(nodes[:, None] + corners), edgecolors="face", linewidths=0.3)
    ax.add_collection(tiles)
    ax.margins(0.01)
    ax.autoscale_view()
    return tiles


def _beads(ax: Axes, nodes: FloatArray, edges: Any) -> Any:
    """Draw the edges, and a disc for each node."""
    ax.plot(*_strokes(nodes, edges).T, color=_canvas.GREY, linewidth=1, zorder=1)
    size = np.clip(6000 / len(nodes), 6, 120)
    return ax.scatter(nodes[:, 0], nodes[:, 1], s=size, edgecolors=_canvas.GREY, linewidths=0.5, zorder=2)


def _shades(result: GraphResult, X: Data, color: Data, missing: Missing) -> tuple[FloatArray, str]:
    """Return the number that `color` stands for at each node, and its title."""
    count, names = len(result.counts), result.feature_names or ()
    if isinstance(color, (str, int, np.integer, tuple)) and color in names:
        return result.nodes[:, names.index(color)], _groups.text(color)
    if isinstance(color, (int, np.integer)):
        column = _arguments.integer(color, "color, as a column's number,", 0, result.n_features - 1)
        return result.nodes[:, column], _groups.text(names[column]) if names else f"Column {column}"
    if isinstance(color, str) and color == "distance":
        return _means(result.edges.ravel(), result._lengths.repeat(2), count), "Distance between nodes"
    if isinstance(color, str) and color == "density":
        counts = result.counts if X is None else np.bincount(result.assign(X, missing=missing), minlength=count)
        return counts.astype(np.float64), "Rows at each node"
    title = getattr(color, "name", None)
    if X is not None and _keys.is_name(color, X) and (found := _keys.column(X, color)) is not None:
        title, color = found
    if X is None or isinstance(color, str) or color is None:
        raise ValueError(
            f'color is {show(color) if isinstance(color, str) else "no column"}, but must be "density", "distance" or '
            "a column. With X it may also be a number for each row."
        )
    values: Any = _input.read_rowwise(color, "color", _input.read_rows(X, "X", result.feature_names, flat=True))
    known = np.isfinite(values)
    means = _means(result.assign(X, missing=missing)[known], values[known], count)
    return means, "Mean at each node" if title is None else _groups.text(title)


def _means(nodes: Any, values: FloatArray, count: int) -> FloatArray:
    """Return the mean of the `values` at each of `count` nodes, or NaN if it has none."""
    with np.errstate(invalid="ignore"):
        return np.bincount(nodes, values, count) / np.bincount(nodes, minlength=count)
