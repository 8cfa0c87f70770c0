"""Rows as points in two or three dimensions, with their groups and ellipses."""

from __future__ import annotations

import itertools
import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._data import _input
from karhunen._pca._fit import fit
from karhunen.plot._drawing import _canvas, _groups

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray

#: Of more points than this, a group that was drawn last would hide the others, so the groups take turns.
_LAYER = 2_000
#: The most groups that a legend names. With more, labels that are numbers are read as a measurement.
_MAX_GROUPS = 30
#: Cells along each side of the grid that tells how crowded a speck's surroundings are, by the number of dimensions.
_CELLS = {2: 128, 3: 32}
#: Colours have 8 bits, so a fainter speck would change its hue.
_LEAST_OPACITY = 0.02


class Cloud:
    """Points, shape (n, 2) or (n, 3), in the `groups` or with the `color` that a user gave for the rows of X."""

    def __init__(self, points: FloatArray, groups: Data, X: Data, color: Data = None) -> None:
        self.points, self.crowded = points, len(points) > _canvas.CROWD
        self.groups = [_groups.Group("", np.arange(len(points)), _canvas.BLUE, "o")]
        self.grouped = False
        #: A measurement for each row, to show on a colour scale.
        self.shades: FloatArray | None = None
        self.title: str | None = None
        if groups is None and color is None:
            return
        if groups is not None and color is not None:
            raise ValueError("groups and color would both set the colours of the points. Pass one of them.")
        source, title = _groups.read(*((groups, "groups") if color is None else (color, "color")), len(points), X)
        self.title = str(title) if title not in (None, "") else None
        if color is not None:
            self.shades = _input.floats(source, "color")
            if not np.isfinite(self.shades).any():
                raise ValueError("color has no finite value. Pass a number for some rows.")
            return
        labels, codes = _groups.distinct(source)
        numeric = len(labels) > _MAX_GROUPS and all(issubclass(kind, Real) for kind in set(map(type, labels)))
        if numeric and getattr(getattr(source, "dtype", None), "categories", None) is None:
            self.shades = np.append(labels.astype(np.float64), np.nan)[codes]
        else:
            self.grouped = True
            self.groups = _groups.split(labels, codes, _canvas.MAX_COLORS if self.crowded else _MAX_GROUPS)

    @property
    def figure_size(self) -> tuple[float, float]:
        """In inches, with room for the legend."""
        return 5.8 + _canvas.legend_width([group.name for group in self.groups]), 5.0

    def draw(self, ax: Any, level: float | None) -> None:
        """Draws the points and their key, and with a `level` the ellipse of each group."""
        count = len(self.points)
        area = float(np.clip(600 / math.sqrt(count), 2, 30) * min(1, _canvas.inches(ax).min() / 3.5))
        style = {"linewidths": 0, "zorder": 2} | ({"depthshade": False} if ax.name == "3d" else {})
        if self.crowded:
            # Shuffled, so that no group lies on top of the others.
            order = np.random.default_rng(0).permutation(count)
            colors = self._colors(ax)
            colors[:, 3] = _opacity(self.points)
            ax.scatter(*self.points[order].T, c=colors[order], s=area, marker="s", rasterized=True, **style)
        elif self.shades is not None:
            ax.scatter(*self.points.T, c=self._colors(ax), s=area, **style)
        else:
            turns = 10 if count > _LAYER and self.grouped else 1
            largest_first = sorted(self.groups, key=lambda group: (group.real, -len(group.rows)))
            for turn, group in itertools.product(range(turns), largest_first):
                look = {"color": group.color, "marker": group.marker, "label": None if turn else group.name}
                ax.scatter(*self.points[group.rows[turn::turns]].T, s=area, alpha=0.8, **look, **style)
        for group in self.groups:
            if level is not None and group.real:
                _ellipse(ax, self.points[group.rows], level, _canvas.ink(ax) if count > _LAYER else group.color)
        self._legend(ax, level)

    def _colors(self, ax: Any) -> FloatArray:
        """Red, green, blue and opacity for each row. A measurement also gets its colour bar."""
        from matplotlib import cm, colormaps, colors

        if self.shades is None:
            result = np.empty((len(self.points), 4))
            for group in self.groups:
                result[group.rows] = colors.to_rgba(group.color)
            return result
        shades = np.ma.masked_invalid(self.shades)
        palette = colormaps["viridis"].with_extremes(bad=_canvas.FAINT)
        scale = cm.ScalarMappable(colors.Normalize(shades.min(), shades.max()), palette)
        bar = ax.figure.colorbar(scale, ax=ax, pad=0.12 if ax.name == "3d" else 0.03, aspect=30)
        bar.set_label(self.title or "", **_canvas.LITERAL)
        return np.asarray(scale.to_rgba(shades))

    def _legend(self, ax: Any, level: float | None) -> None:
        from matplotlib.lines import Line2D

        groups = self.groups if self.grouped else []
        handles = [Line2D([], [], color=g.color, marker="s" if self.crowded else g.marker, ls="") for g in groups]
        names = [group.name for group in groups]
        if level is not None:
            handles.append(Line2D([], [], color=_canvas.GREY, linewidth=1.2))
            names.append(f"{100 * level:.10g}% {'ellipsoid' if ax.name == '3d' else 'ellipse'}")
        if handles:
            _canvas.legend(ax, handles, names, self.title if self.grouped else None, _emptiest_corner(self.points))


def _emptiest_corner(points: FloatArray) -> str:
    """Matplotlib's search for the best place is slow for a crowd, and would flee the names that make way for it."""
    x, y = ((column - column.min()) / (np.ptp(column) or 1) for column in points.T[:2])
    rows, columns = {"upper": y > 0.7, "lower": y < 0.3}, {"right": x > 0.7, "left": x < 0.3}
    return " ".join(min(itertools.product(rows, columns), key=lambda at: (rows[at[0]] & columns[at[1]]).sum()))


def _opacity(points: FloatArray) -> Array:
    """Less where points are dense, so that a lone one shows and the shape of the bulk does too."""
    side = _CELLS[points.shape[1]]
    cells = np.zeros(len(points), np.intp)
    width = max(np.ptp(column) for column in points.T) or 1
    for column in points.T:
        cells = cells * side + ((column - column.min()) / width * (side - 1)).astype(np.intp)
    return np.maximum(0.8 * np.bincount(cells)[cells] ** -0.7, _LEAST_OPACITY)


def _ellipse(ax: Any, points: FloatArray, level: float, color: Any) -> None:
    """The region that holds the share `level` of a normal distribution with the points' mean and covariance."""
    from matplotlib.patches import Ellipse
    from scipy.special import gammaincinv

    count, size = points.shape
    if count <= size:
        return
    shape = fit(points, size)
    radii = np.sqrt(2 * gammaincinv(size / 2, level) * shape.eigenvalues)
    if size == 2:
        angle = math.degrees(math.atan2(shape.components[0, 1], shape.components[0, 0]))
        ax.add_patch(Ellipse(tuple(shape.mean), *2 * radii, angle=angle, fill=False, color=color, lw=1.2, zorder=2.2))
        return
    turn, arms = np.linspace(0, 2 * np.pi, 97), shape.components * radii[:, None]
    for pair in ([0, 1], [0, 2], [1, 2]):
        ring = shape.mean + np.column_stack([np.cos(turn), np.sin(turn)]) @ arms[pair]
        ax.plot(*ring.T, color=color, linewidth=0.8, zorder=2.2)
