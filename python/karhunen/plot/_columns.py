"""The columns in the space of the components."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import stats
from karhunen._analysis._mixed import MixedResult
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._data import _frames, _input
from karhunen._pca._result import PCAResult
from karhunen.plot._drawing import _canvas, _components

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes

    from karhunen._base._types import Array, Data, FloatArray
    from karhunen.plot._drawing._names import Labels

#: The components that a heat map shows unless it is told which.
_USUAL_COMPONENTS = 15
#: A purple that no group of points has.
_SUPPLEMENTARY = "#7B2CBF"
#: The columns that a heat map shows unless it is told how many, and the ticks that it has for a spectrum.
_USUAL_FEATURES, _SPECTRUM_TICKS = 30, 12
#: Loadings are those of a spectrum if the squared steps between neighbours are below this share of their variance.
_SMOOTH = 0.1
#: The width and height of a heat map's cell in a new figure, and the least that holds a number, in inches.
_CELL, _LEAST_CELL = np.array([0.56, 0.27]), np.array([0.4, 0.14])


def correlation_circle(
    pca: PCAResult | Rotation | MixedResult,
    components: Sequence[int] = (0, 1),
    *,
    supplementary: Data = None,
    X: Data = None,
    max_features: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Draw each column's correlations with two components.

    A column that reaches the circle lies wholly in their plane.

    Parameters
    ----------
    pca : PCAResult, Rotation or MixedResult
        The model. On correlated factors a column can lie outside the circle. A mixed fit shows its numeric columns.
    components : pair of int, default (0, 1)
        The components to draw, numbered from 0.
    supplementary : table, array-like or names of columns of X, optional
        Further columns, which are drawn in another colour. Without `X`, their correlations as
        `karhunen.stats.supplementary` returns them.
    X : array-like or table, shape (n, p), optional
        The rows to which the `supplementary` columns belong.
    max_features : int, default 15
        So many columns get an arrow and a name: those nearest to the circle. The others get a dot.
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
        If the model lacks a component.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> correlation_circle(kl.fit(X), ax=ax).get_xlabel()[:20]
    'Correlation with PC1'
    """
    _canvas.require(pca, "pca", PCAResult, Rotation, MixedResult)
    if isinstance(pca, MixedResult) and not pca.numeric_names:
        raise ValueError("The model has no numeric column to correlate. kl.plot.biplot shows its categories.")
    numbers = _components.chosen(pca.n_components, components, 2, 2)
    max_features = _arguments.integer(max_features, "max_features", 1)
    further, further_names = further_columns(pca, supplementary, X)
    ax = _canvas.axes(ax, (6.4, 5.0))
    from matplotlib.patches import Circle

    ax.add_patch(Circle((0, 0), 1, fill=False, color=_canvas.GREY, linewidth=0.8))
    _canvas.origin_lines(ax)
    tips, pca = pca.correlations[:, numbers], _components.linear(pca)
    order = longest_first(pca, tips)
    if len(rest := tips[order[max_features:]]):
        ax.scatter(rest[:, 0], rest[:, 1], 8, _canvas.BLUE, alpha=0.4, lw=0, rasterized=len(rest) > _canvas.CROWD)
    further_arrows(ax, arrows(ax, pca, tips, order[:max_features]), further[:, numbers], further_names)
    _components.name_axes(ax, (f"Correlation with {title}" for title in _components.titles(pca, numbers)))
    if len(rest):
        ax.set_title(f"The {max_features} strongest of {len(order):,} columns are named", fontsize="medium")
    ticks = np.linspace(-1, 1, 5)
    # Names are wider than they are tall.
    ax.set(xticks=ticks, yticks=ticks, xlim=(-1.5, 1.5), ylim=(-1.2, 1.2), aspect="equal")
    return ax


def longest_first(pca: PCAResult | Rotation, tips: FloatArray) -> Array:
    """The numbers of the columns in which something was observed, by the length of their `tips`."""
    order = np.argsort(-np.hypot(*tips.T), kind="stable")
    return order[_components.observed(pca)[order]]


def further_columns(
    model: PCAResult | Rotation | MixedResult, columns: Data, X: Data, **options: Any
) -> tuple[FloatArray, list[str]]:
    """The correlations of supplementary `columns` with the scores of `X`, and their names. Without X they are given."""
    if columns is None:
        return np.zeros((0, model.n_components)), []
    if isinstance(model, MixedResult):
        raise TypeError("supplementary is not for a MixedResult. Place further categories with kl.stats.categories.")
    if X is None:
        rows = _input.read_rows(columns, "supplementary", flat=True)
        values, index = rows.array(), _frames.row_index(rows.frame)
        if values.shape[1] != model.n_components or (np.abs(values) > 1).any():
            raise ValueError("supplementary holds no correlations with the components. Pass its rows as X too.")
        names = None if _frames.is_default(index) else index
    else:
        listed = [columns] if isinstance(columns, str) else columns
        named = isinstance(listed, (list, tuple)) and all(isinstance(name, str) for name in listed)
        if named and not _input.is_table(X):
            raise ValueError("supplementary names columns, but those of X have no names. Pass the columns themselves.")
        _frames.check_index(columns, "supplementary", X)
        rows = _input.read_rows(X, "X", tuple(listed)) if named else _input.read_variables(columns, "supplementary")
        values, names = stats.supplementary(model, X, rows.array(), **options), rows.names
    return values, [f"y{j}" for j in range(len(values))] if names is None else list(map(str, names))


def further_arrows(ax: Axes, labels: Labels, tips: FloatArray, names: list[str]) -> None:
    """A named arrow in a colour of its own for each supplementary column in which anything was observed."""
    if len(known := np.flatnonzero(~np.isnan(tips).any(axis=1))):
        _quiver(ax, labels, tips[known], [names[j] for j in known], _SUPPLEMENTARY, fontstyle="italic")


def category_marks(ax: Axes, labels: Labels, places: FloatArray, names: list[str], named: Array) -> None:
    """A mark for each category, and a name for those that are `named`."""
    ax.scatter(places[:, 0], places[:, 1], 36, _SUPPLEMENTARY, marker="D", edgecolors="white", lw=0.6, zorder=3)
    labels.avoid(places)
    labels.add(places[named], [names[j] for j in named], fontsize="small", color=_SUPPLEMENTARY)


def arrows(ax: Axes, model: PCAResult | Rotation, tips: FloatArray, columns: Array) -> Labels:
    """A named arrow for each of `columns`, to its place in `tips`, shape (p, 2)."""
    from karhunen.plot._drawing._names import Labels

    labels = Labels(ax, np.zeros(2))
    if len(columns):
        _quiver(ax, labels, tips[columns], _components.column_names(model, columns), _canvas.ink(ax))
    return labels


def _quiver(ax: Axes, labels: Labels, ends: FloatArray, names: list[str], color: Any, **font: Any) -> None:
    style: dict[str, Any] = {"units": "inches", "width": 0.012, "headwidth": 5, "headlength": 7, "headaxislength": 6}
    style |= {"angles": "xy", "scale_units": "xy", "scale": 1, "zorder": 3}
    ax.quiver(*np.zeros_like(ends).T, *ends.T, color=color, alpha=0.85, **style)
    labels.avoid(np.linspace(0, ends, 20).reshape(-1, 2))
    labels.add(ends, names, fontsize="small" if _canvas.inches(ax).min() > 3 else "x-small", color=color, **font)


def loadings(
    pca_or_rotation: PCAResult | Rotation,
    components: Sequence[int] | None = None,
    *,
    max_features: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a heat map of the loadings, with a row for each column of the data.

    Parameters
    ----------
    pca_or_rotation : PCAResult or Rotation
        The model.
    components : sequence of int, optional
        The components to draw, numbered from 0. By default they are the first 15.
    max_features : int, optional
        Of more columns, each component's strongest are shown, in the order that they have in the data. By default that
        is 30, but a spectrum, whose loadings change little from one column to the next, is shown whole.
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
        If the model lacks a component.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> loadings(kl.fit(X, 2), ax=ax).images[0].get_array().shape
    (3, 2)
    """
    model = pca_or_rotation
    _canvas.require(model, "pca_or_rotation", PCAResult, Rotation)
    size, count = model.loadings.shape
    pca, title = (model.pca, f"Loading after {model.method}") if isinstance(model, Rotation) else (model, "Loading")
    usual = range(min(count, _USUAL_COMPONENTS))
    numbers = _components.chosen(count, usual if components is None else components, 1, count)
    values = model.loadings[:, numbers]
    observed = np.flatnonzero(_components.observed(model))
    whole = max_features is None and len(observed) > _USUAL_FEATURES and _is_smooth(values[observed, 0])
    most = _USUAL_FEATURES if max_features is None else _arguments.integer(max_features, "max_features", 1)
    rows, size = observed if whole else observed[_strongest(values[observed], most)], len(observed)
    names, power = _components.column_names(model, rows), _canvas.power_of_ten(np.abs(values).max())
    values = values[rows] / 10.0**power
    # Loadings of standardised columns are correlations, whose whole range the colours should span.
    limit = float(max(np.abs(values).max(), pca is not None and pca._state["standardized"]) or 1)

    width, height = np.maximum(_CELL * [len(numbers), _USUAL_FEATURES / 2 if whole else len(rows)], 1.6)
    ax = _canvas.axes(ax, (width + 1.5 + _canvas.text_width(names), height + 0.9))
    image = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    bar = ax.figure.colorbar(image, ax=ax, aspect=height / 0.16, pad=0.03)
    bar.set_label(_canvas.in_units(title, power))
    cell = _canvas.inches(ax) / values.shape[::-1]
    roomy = bool(cell[0] >= _LEAST_CELL[0])
    headings = _components.titles(model, numbers, "{}\n{}" if roomy else "{} ({})")
    ax.set_xticks(range(len(numbers)), headings, fontsize="small", rotation=0 if roomy else 90, **_canvas.LITERAL)
    if whole:
        ticks = range(0, size, -(-size // _SPECTRUM_TICKS))
        ax.set_yticks(ticks, [names[j] for j in ticks], fontsize="small", **_canvas.LITERAL)
    else:
        _canvas.name_ticks(ax.yaxis, names)
    ax.tick_params(length=0)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    if components is None and len(numbers) < count:
        ax.set_xlabel(f"The first {len(numbers)} of {count:,} components")
    if len(rows) < size:
        ax.set_ylabel(f"The {len(rows)} strongest of {size:,} columns")
    if (cell >= _LEAST_CELL).all() and 0.1 <= limit < 1e4:
        decimals = max(0, 2 - int(np.log10(max(limit, 1))))
        for (row, column), value in np.ndenumerate(values):
            number = f"{value:z.{decimals}f}".replace("-", "−")
            color = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(column, row, number, ha="center", va="center", fontsize="x-small", color=color, in_layout=False)
    return ax


def _is_smooth(loadings: FloatArray) -> bool:
    unit = loadings / (np.abs(loadings).max() or 1)
    return bool(np.square(np.diff(unit)).mean() < _SMOOTH * unit.var())


def _strongest(values: FloatArray, most: int) -> Array:
    """The numbers of `most` rows, ascending: the largest in each column, then the second largest in each, and so on."""
    sizes = np.abs(values)
    ranks = np.argsort(np.argsort(-sizes, axis=0, kind="stable"), axis=0)
    best = np.where(sizes > 0, ranks, len(values)).min(axis=1)
    return np.sort(np.lexsort((-sizes.max(axis=1), best))[:most])
