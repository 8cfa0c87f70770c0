"""What all plots share: axes, colours, legends, and text that stays as typed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

    from karhunen._base._types import FloatArray

#: Okabe and Ito's colours for colour-blind readers, less the yellow, which is faint on white.
_FEW_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
#: Paul Tol's "muted" scheme for the same readers, and black.
_MORE_COLORS = (
    *("#332288", "#CC6677", "#117733", "#88CCEE", "#882255"),
    *("#DDCC77", "#44AA99", "#AA4499", "#999933", "#000000"),
)
MAX_COLORS = len(_MORE_COLORS)
BLUE, RED, GREEN = _FEW_COLORS[:3]
GREY, FAINT = "#777777", "#BBBBBB"

#: The look of a line that values are held against.
LIMIT: dict[str, Any] = {"color": RED, "linestyle": "--", "linewidth": 1.2}
#: Properties of a text that is never read as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Beyond ten to this power, either way, numbers are drawn in other units: matplotlib's geometry fails near 1e±30.
_PLAIN_POWER = 12
#: More points than this are specks, whose shapes cannot be seen. In a PDF or SVG file they are one bitmap.
CROWD = 10_000
_LEGEND_ROWS = 16
#: The width of a letter of a name, in inches.
_LETTER = 0.075
#: The share of its line that a tick's name takes. The rest allows for a layout that shrinks the axes.
_TYPE_SHARE = 0.8


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2), *, solid: bool = False) -> Axes:
    """`ax`, or the axes of a new figure of `size` inches. `solid` asks for three dimensions."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError(
            "kl.plot needs matplotlib, which karhunen's `plot` extra holds. Install it: pip install matplotlib",
            name="matplotlib",
        ) from error
    if ax is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="compressed" if solid else "constrained")
        new: Axes = figure.add_subplot(projection="3d" if solid else None)
        new.spines[["top", "right"]].set_visible(False)
        return new
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, but is a {type(ax).__name__}.")
    if (ax.name == "3d") != solid:
        remedy = 'figure.add_subplot(projection="3d")' if solid else "figure.add_subplot()"
        raise ValueError(f"This plot has {2 + solid} dimensions, but ax has {3 - solid}. Pass ax={remedy}.")
    return ax


def require(value: object, name: str, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be a {wanted}, but is a {type(value).__name__}.")


def inches(ax: Axes) -> FloatArray:
    """The width and height of the axes."""
    return np.divide(ax.bbox.size, ax.figure.dpi)


def colors(count: int) -> list[str]:
    """`count` colours, which repeat after `MAX_COLORS`."""
    palette = _FEW_COLORS if count <= len(_FEW_COLORS) else _MORE_COLORS
    return [palette[i % len(palette)] for i in range(count)]


def ink(ax: Axes) -> Any:
    """The colour of text in the style that `ax` has."""
    return ax.xaxis.label.get_color()


def percent(share: float) -> str:
    """To one decimal, but never rounded to all or nothing."""
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{share:.1%}"


def power_of_ten(size: float) -> int:
    """The exponent of the unit in which to draw numbers of this size: 0, unless they are extreme."""
    power = math.floor(math.log10(size)) if 0 < size < math.inf else 0
    return max(power, -307) if abs(power) > _PLAIN_POWER else 0


def in_units(title: str, power: int) -> str:
    return f"{title}, in units of 1e{power}" if power else title


def whole_ticks(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter(_whole_tick)


def _whole_tick(number: float, _: object) -> str:
    """Four digits may be a year, which takes no comma."""
    return f"{number:z,.0f}" if abs(number) >= 10_000 else f"{number:z.0f}"


def name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    """Users' names at 0, 1, 2 and so on, across the axis, in type small enough that they do not touch."""
    room = 72 * inches(axis.axes)["xy".index(axis.axis_name)] / len(names)
    axis.set_ticks(range(len(names)), names, fontsize=float(np.clip(_TYPE_SHARE * room, 1, 9)), **style | LITERAL)
    axis.set_tick_params(length=0, pad=5)


def _share_tick(share: float, _: object) -> str:
    return f"{100 * share:g}%" if share < 1.001 else ""


def share_axis(ax: Any, title: str) -> None:
    """Makes the y axis read in per cent."""
    ax.yaxis.set_major_formatter(_share_tick)
    ax.set_ylabel(title)


def origin_lines(ax: Axes) -> None:
    """Faint lines through the origin, which do not widen the limits."""
    from matplotlib.lines import Line2D

    for x, y, transform in (([0, 1], [0, 0], ax.get_yaxis_transform()), ([0, 0], [0, 1], ax.get_xaxis_transform())):
        ax.add_artist(Line2D(x, y, transform=transform, color=FAINT, linewidth=0.6, zorder=0.5))


def _has_room_outside(ax: Axes) -> bool:
    """Whether the figure makes room for what is put beside the axes."""
    figure: Any = ax.figure
    return figure.get_layout_engine() is not None


def text_width(names: Sequence[str]) -> float:
    """About the inches that the longest name takes, so that a new figure can leave room for it."""
    return _LETTER * max(map(len, names), default=0)


def legend_width(names: Sequence[str]) -> float:
    return (0.5 + text_width(names)) * math.ceil(len(names) / _LEGEND_ROWS)


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str | None, inside: str) -> None:
    """A legend of users' names: beside the axes if the figure makes room there, or else at `inside`."""
    beside = {"loc": "upper left", "bbox_to_anchor": (1.05 if ax.name == "3d" else 1, 1), "frameon": False}
    place: dict[str, Any] = beside if _has_room_outside(ax) else {"loc": inside}
    # The names are set afterwards, because matplotlib drops those that start with an underscore.
    box = ax.legend(
        handles,
        ["name"] * len(names),
        title=title,
        ncols=math.ceil(len(names) / _LEGEND_ROWS),
        fontsize="small",
        alignment="left",
        handletextpad=0.4,
        columnspacing=1,
        **place,
    )
    box.get_title().set(fontsize="small", **LITERAL)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
