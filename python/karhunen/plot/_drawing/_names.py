"""Names beside points, placed at each drawing so that none covers another. This module imports matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform

from karhunen.plot._drawing import _canvas

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.backend_bases import RendererBase
    from matplotlib.text import Annotation

    from karhunen._base._types import FloatArray

#: The places to try: each of these distances from the point, in printer's points, in each of these directions.
_GAPS, _ANGLES = (
    grid.ravel() for grid in np.meshgrid([4.0, 11, 18, 27, 38, 52, 70], np.linspace(0, 2 * np.pi, 24, endpoint=False))
)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
#: What a place costs, as a distance: for facing the centre, for the logarithm of the marks that it covers, for a line
#: across a name, and for lying nearer to another named point than to its own.
_INWARD_COST, _COVER_COST, _CROSS_COST, _MISTAKE_COST = 12, 16, 30, 25
#: Further from its point than this share of the axes, a name would seem to belong elsewhere.
_REACH = 0.25
#: A sample of this many marks tells where a plot is crowded.
_MAX_MARKS = 600


class Labels(Artist):
    """Moves its texts to free places before they are drawn, and ties those that went far to their points.

    Where the places are depends on the size and limits of the axes, which layout and zooming change. Texts choose in
    the order that they were added, and one that finds no place is hidden.
    """

    zorder = 2.5

    def __init__(self, ax: Axes, center: FloatArray) -> None:
        super().__init__()
        self._ax, self._center = ax, center
        self._texts: list[Annotation] = []
        self._points = self._marks = np.empty((0, len(center)))
        self._hidden: list[Annotation] = []
        self.set_in_layout(False)
        ax.add_artist(self)

    def avoid(self, marks: FloatArray) -> None:
        """Keeps names off these points, where there is a choice."""
        self._marks = np.vstack([self._marks, marks[:: len(marks) // _MAX_MARKS + 1]])

    def add(self, points: FloatArray, names: Sequence[str], **style: Any) -> None:
        backing = {"boxstyle": "square,pad=0.05", "facecolor": self._ax.get_facecolor(), "alpha": 0.7, "linewidth": 0}
        style |= {"ha": "center", "va": "center", "bbox": backing, "zorder": 100, "in_layout": False, **_canvas.LITERAL}
        for point, name in zip(points, names, strict=True):
            text = self._ax.annotate(name, (point[0], point[1]), (0, 0), textcoords="offset points", **style)
            self._texts.append(text)
        self._points = np.vstack([self._points, points])

    def _flat(self, points: FloatArray) -> FloatArray:
        """Where the points lie in the plane of the axes."""
        if points.shape[1] == 2:
            return points
        from mpl_toolkits.mplot3d.proj3d import proj_transform

        return np.column_stack(proj_transform(*points.T, self._ax.get_proj())[:2])  # type: ignore[attr-defined]

    def draw(self, renderer: RendererBase) -> None:
        while self._hidden:
            self._hidden.pop().set_visible(True)
        pixels, unit = self._ax.transData.transform, np.asarray(renderer.points_to_pixels(1.0))
        marks, center = (pixels(self._flat(points)) for points in (self._marks, self._center[None]))
        low, high = self._ax.bbox.get_points()
        taken, halves, ties = np.empty((0, 2)), np.empty((0, 2)), []
        if (legend := self._ax.get_legend()) is not None and legend.get_visible():
            corners = legend.get_window_extent(renderer).get_points()
            taken, halves = corners.mean(axis=0)[None], np.diff(corners, axis=0) / 2
        near = _GAPS * unit <= _REACH * (high - low).min()
        flat = self._flat(self._points)
        anchors = pixels(flat)
        for i, (text, anchor) in enumerate(zip(self._texts, anchors, strict=True)):
            if text.axes is None or not text.get_visible():
                continue
            text.xy = tuple(flat[i])
            half = np.divide(Text.get_window_extent(text, renderer).size, 2) + unit
            ends = anchor + _DIRECTIONS * _GAPS[:, None] * unit
            places = ends + half * np.clip(2 * _DIRECTIONS, -1, 1)
            free = near & ((places - half >= low) & (places + half <= high)).all(axis=1)
            free &= ~_within(places, taken, halves + half).any(axis=1)
            if not (free.any() and self._ax.bbox.contains(*anchor)):
                text.set_visible(False)
                self._hidden.append(text)
                continue
            outward = np.arctan2(*(anchor - center[0])[::-1])
            cost = _GAPS + _INWARD_COST * (1 - np.cos(_ANGLES - outward)) / 2
            cost += _COVER_COST * np.log1p(_within(places, marks, half + 2 * unit).sum(axis=1))
            apart = np.hypot(*np.maximum(np.abs(places - anchors[:, None]) - half, 0).T)
            cost += _MISTAKE_COST * (apart.min(axis=1) < apart[:, i])
            cost += _CROSS_COST * np.any([_within(x, taken, halves) for x in np.linspace(anchor, ends, 6)[1:]], (0, 2))
            best = np.where(free, cost, np.inf).argmin()
            text.xyann = tuple((places[best] - anchor) / unit)
            taken, halves = np.vstack([taken, places[best]]), np.vstack([halves, half])
            if _GAPS[best] > _GAPS.min():
                ties.append(np.array([anchor, ends[best]]))
                marks = np.vstack([marks, np.linspace(anchor, ends[best], 6)])
        lines = LineCollection(ties, colors=_canvas.GREY, linewidths=0.6, transform=IdentityTransform())
        lines.set_figure(self._ax.figure)
        lines.draw(renderer)


def _within(points: FloatArray, centers: FloatArray, halves: FloatArray) -> Any:
    """Whether each point is inside each of the boxes with these centres and half sizes."""
    across, up = (np.abs(points[:, None, i] - centers[:, i]) < halves[..., i] for i in range(2))
    return across & up
