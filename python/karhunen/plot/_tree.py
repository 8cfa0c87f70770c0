"""The tree of a clustering."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._analysis._clustering import Clustering
from karhunen._base import _arguments
from karhunen.plot._drawing import _canvas, _groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from karhunen._base._types import Array, Data, FloatArray

#: Names of this many letters in all fit side by side without being turned.
_LEVEL_LETTERS = 40


def dendrogram(clustering: Clustering, labels: Data = None, *, max_leaves: int = 50, ax: Axes | None = None) -> Axes:
    """Draw the tree of a clustering, and its cut.

    Clusters have the colours that `scores` gives them with `groups=clustering.labels`. The cut has no line if no height
    separates the merges below it from those above, which the centroid method allows.

    Parameters
    ----------
    clustering : Clustering
        What `karhunen.cluster` returns.
    labels : array-like of shape (n,), optional
        A name for each point, in place of its index.
    max_leaves : int, default 50
        Of more points only the top of the tree is drawn, and a leaf that stands for several shows their number
        in brackets.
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
        If there is not one label for each point.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> dendrogram(kl.cluster(X, "ward", 2), ax=ax).get_ylabel()
    'Distance by ward linkage'
    """
    _canvas.require(clustering, "clustering", Clustering)
    size, count = len(clustering.labels), clustering.n_clusters
    shown = min(size, max(count, _arguments.integer(max_leaves, "max_leaves", 2)))
    names = (
        clustering.index if labels is None else _groups.names(labels, "labels", size, _groups.indexed(clustering.index))
    )
    power = _canvas.power_of_ten(clustering.heights.max())
    # Nodes are numbered as in SciPy: the points, then the merges. `first` is the lowest merge that is drawn.
    children, heights = clustering.linkage[:, :2].astype(np.intp), clustering.heights / 10.0**power
    first, palette = size - shown, _canvas.colors(count)
    clusters = clustering.labels.tolist()
    for child in children[: size - count, 0]:
        clusters.append(clusters[child])
    colors = [palette[cluster] for cluster in clusters] + [_canvas.GREY] * (count - 1)

    leaves = _leaves(children, size + first)
    places, links = {leaf: (float(x), 0.0) for x, leaf in enumerate(leaves)}, []
    for merge in range(first, size - 1):
        left, right = (places[child] for child in children[merge])
        links.append([left, (left[0], heights[merge]), (right[0], heights[merge]), right])
        places[size + merge] = ((left[0] + right[0]) / 2, heights[merge])

    texts = [_groups.text(names[x]) if x < size else f"({clustering.linkage[x - size, 3]:,.0f})" for x in leaves]
    ax = _canvas.axes(ax, (8.0, 4.0 + _canvas.text_width(texts)))
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    ax.add_collection(LineCollection(links, colors=colors[size + first :], linewidths=1.3))
    ax.scatter(range(shown), np.zeros(shown), 14, [colors[leaf] for leaf in leaves], clip_on=False, zorder=3)
    keys: dict[str, Any] = {}
    if count <= _canvas.MAX_COLORS:
        keys = {
            f"{i}: {n:,} point{'s' * (n > 1)}": Line2D([], [], color=palette[i])
            for i, n in enumerate(clustering.sizes.tolist())
        }
    if (cut := _cut(heights, count)) is not None:
        keys[f"Cut into {count:,}"] = ax.axhline(cut, **_canvas.LIMIT | {"color": _canvas.ink(ax)})
    if keys:
        _canvas.legend(ax, list(keys.values()), list(keys), "Clusters", "upper right")
    ax.set(xlim=(-1, shown), ylim=(0, 1.08 * heights.max() or 1))
    ax.set_ylabel(_canvas.in_units(f"Distance by {clustering.method} linkage", power))
    _canvas.name_ticks(ax.xaxis, texts, rotation=90 * (shown * (max(map(len, texts)) + 1) > _LEVEL_LETTERS))
    if shown < size:
        ax.set_xlabel("Points, or in brackets how many a branch holds")
    return ax


def _leaves(children: Array, lowest: int) -> list[int]:
    """From left to right, the nodes that hang from the merges numbered `lowest` and above."""
    size = len(children) + 1
    leaves, pending = [], [2 * size - 2]
    while pending:
        if (node := pending.pop()) < lowest:
            leaves.append(node)
        else:
            pending += children[node - size, ::-1].tolist()
    return leaves


def _cut(heights: FloatArray, count: int) -> float | None:
    """The height halfway between the merges that make `count` clusters and the others, if there is one."""
    below, above = np.split(heights, [len(heights) + 1 - count])
    low, high = below.max(initial=0), above.min(initial=1.1 * heights.max())
    return float(low + high) / 2 if low <= high else None
