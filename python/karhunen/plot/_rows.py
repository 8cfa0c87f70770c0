"""The rows in the space of the components."""

from __future__ import annotations

import inspect
from collections import Counter
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from karhunen._analysis._mixed import MixedResult
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._data import _frames, _input, _labels
from karhunen._pca._result import PCAResult
from karhunen.plot import _columns
from karhunen.plot._drawing import _canvas, _components, _groups
from karhunen.plot._drawing._cloud import Cloud

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes

    from karhunen._base._types import Data, FloatArray, Missing

_USUAL_LEVEL = 0.95
#: Points that are this many times as long as they are wide show no structure across, if the axes have one scale.
_STRIP = 6


class Placing(Protocol):
    """Any other result whose `transform` gives rows coordinates, such as an `ICAResult`. It names its axes."""

    @property
    def n_components(self) -> int: ...
    @property
    def _headings(self) -> Sequence[str]: ...


def scores(
    pca: PCAResult | Rotation | Placing,
    X: Data = None,
    components: Sequence[int] = (0, 1),
    groups: Data = None,
    labels: Data = None,
    ellipse: float | bool | None = None,
    *,
    color: Data = None,
    missing: Missing = "raise",
    max_labels: int = 50,
    ax: Axes | None = None,
) -> Axes:
    """Draw the scores of rows on two or three components.

    The axes have one scale, unless the points would then lie in a thin strip, as those of spectra do.

    Parameters
    ----------
    pca : PCAResult, Rotation, or another result that gives rows coordinates
        The model, such as what `karhunen.fit` or `karhunen.fit_ica` returns.
    X : array-like, table or sparse matrix, shape (n, p), optional
        The rows to draw. A result that keeps the coordinates of its fitted points draws those by default.
    components : sequence of int, default (0, 1)
        One to three components, numbered from 0. One is drawn against the row's number.
    groups : array-like of shape (n,), or the name of a column of X, optional
        A label for each row. Numbers with more than 30 different values are shown on a colour scale.
    labels : array-like of shape (n,), the name of a column, or True, optional
        A name for each row. True stands for the index.
    ellipse : float or bool, optional
        A share, or True for 0.95. Each group gets the ellipse that holds this share of a normal distribution
        with the group's mean and covariance.
    color : array-like of shape (n,), or the name of a column of X, optional
        A number for each row, to show on a colour scale in place of `groups`.
    missing : {"raise", "fit"}, default "raise"
        "fit" draws a row with gaps at its expected scores.
    max_labels : int, default 50
        So many rows are named: those furthest from the centre.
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
        If the model lacks a component, `X` cannot be scored, or there is not one label for each row.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> scores(kl.fit(X), X, groups=["a", "b"] * 20, ellipse=True, ax=ax).get_xlabel()[:3]
    'PC1'
    """
    if not hasattr(pca, "_headings"):
        _canvas.require(pca, "pca", PCAResult, Rotation)
    numbers, level = _components.chosen(pca.n_components, components, 1, 3), _level(ellipse)
    points, power = _points(_placed(pca, X, missing), numbers)
    titles = _titles(pca, numbers, power)
    if labels is True and X is None:
        labels = getattr(pca, "labels", None) or True
    named = _named_rows(points, labels, X, _arguments.integer(max_labels, "max_labels", 0))
    if len(numbers) == 1:
        if level is not None:
            raise ValueError("An ellipse needs two or three components, but components has one. Pass ellipse=None.")
        points, titles = np.column_stack([np.arange(len(points)), points]), ["Row", *titles]
    cloud = Cloud(points, groups, X, color)

    ax = _canvas.axes(ax, cloud.figure_size, solid=len(numbers) == 3)
    cloud.draw(ax, level)
    _components.name_axes(ax, titles)
    if len(numbers) == 1:
        _canvas.whole_ticks(ax.xaxis)
    elif _is_strip(points):
        ax.set_title("The axes have different scales", fontsize="small", loc="right", color=_canvas.GREY)
        if len(numbers) == 2:
            _canvas.origin_lines(ax)
        else:
            ax.locator_params(nbins=5)
    elif len(numbers) == 2:
        _plane(ax)
    else:
        _space(ax)
    if named:
        from karhunen.plot._drawing._names import Labels

        _name_rows(Labels(ax, points.mean(axis=0)), points, named)
    return ax


def biplot(
    pca: PCAResult | Rotation | MixedResult,
    X: Data,
    components: Sequence[int] = (0, 1),
    groups: Data = None,
    labels: Data = None,
    ellipse: float | bool | None = None,
    *,
    scaling: Literal["auto", "distance", "correlation"] = "auto",
    color: Data = None,
    supplementary: Data = None,
    weights: Data = None,
    missing: Missing = "raise",
    max_labels: int = 50,
    max_features: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows as points and the columns as arrows.

    All arrows are stretched by one factor, which the title states. Without it, a point times an arrow is that cell of
    `(X - mean) / scale` as the two components reconstruct it.

    Parameters
    ----------
    pca : PCAResult, Rotation or MixedResult
        The model. A mixed fit has arrows for its numeric columns, and each category at the mean of its rows.
    X : array-like, table or sparse matrix, shape (n, p)
        The rows to draw.
    components : pair of int, default (0, 1)
        The components to draw, numbered from 0.
    groups : array-like of shape (n,), or the name of a column of X, optional
        A label for each row. Numbers with more than 30 different values are shown on a colour scale.
    labels : array-like of shape (n,), the name of a column, or True, optional
        A name for each row. True stands for the index.
    ellipse : float or bool, optional
        A share, or True for 0.95. Each group gets the ellipse that holds this share of a normal distribution
        with the group's mean and covariance.
    scaling : {"auto", "distance", "correlation"}, default "auto"
        With "distance" points are scores and arrows are the entries of the components, so distances between
        rows are true. With "correlation" points are whitened scores and arrows are loadings, so the angles
        between arrows show the columns' correlations. "auto" is "distance", unless the components are rotated or
        the points would lie in a thin strip.
    color : array-like of shape (n,), or the name of a column of X, optional
        A number for each row, to show on a colour scale in place of `groups`.
    supplementary : table, array-like or names of columns of X, optional
        Further columns. Each gets an arrow in another colour, as if it had the mean variance of the fitted ones.
    weights : array-like of shape (n,), optional
        The rows' masses, which `supplementary` needs if the model was fitted with them.
    missing : {"raise", "fit"}, default "raise"
        "fit" draws a row with gaps at its expected scores.
    max_labels : int, default 50
        So many rows are named: those furthest from the centre.
    max_features : int, default 15
        So many columns get an arrow and a name: those with the most variance in the plane. The others get a
        faint line. As many categories are named.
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
        If the model lacks a component, `X` cannot be scored, or there is not one label for each row.

    References
    ----------
    Gabriel (1971), The biplot graphic display of matrices with application to principal component analysis,
    Biometrika 58, 453-467.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> biplot(kl.fit(X), X, ax=ax).get_title()[:14]
    'Points: scores'
    """
    _canvas.require(pca, "pca", PCAResult, Rotation, MixedResult)
    numbers, level = _components.chosen(pca.n_components, components, 2, 2), _level(ellipse)
    scaling = _arguments.choice(scaling, "scaling", ("auto", "distance", "correlation"))
    max_features = _arguments.integer(max_features, "max_features", 1)
    points, power, tips, deviations = _biplot_parts(pca, X, numbers, scaling, missing)
    further, further_names = _columns.further_columns(pca, supplementary, X, weights=weights, missing=missing)
    mixed, pca = pca if isinstance(pca, MixedResult) else None, _components.linear(pca)
    model = pca._model("A biplot") if isinstance(pca, Rotation) else pca
    further = further[:, numbers] * model._true(np.sqrt(model._state["variances"].mean()), 1)
    if deviations is not None:
        further /= np.where(deviations > 0, deviations, np.inf)
    named = _named_rows(points, labels, X, _arguments.integer(max_labels, "max_labels", 0))
    cloud = Cloud(points, groups, X, color)
    # Two digits, so that the factor in the title is exact.
    stretch = float(f"{0.9 * (np.hypot(*points.T).max() or 1) / (np.hypot(*tips.T).max(initial=0) or 1):.2g}")

    ax = _canvas.axes(ax, cloud.figure_size)
    cloud.draw(ax, level)
    tips, order = tips * stretch, _columns.longest_first(pca, pca.loadings[: len(tips), numbers])
    _rays(ax, tips[order[max_features:]])
    names = _columns.arrows(ax, pca, tips, order[:max_features])
    _columns.further_arrows(ax, names, further := further * stretch, further_names)
    if mixed is not None and mixed.categories:
        _draw_categories(ax, names, mixed, numbers, deviations is None, max_features)
    # Room for the names. Margins would not do, for matplotlib gives them up to keep the aspect.
    ax.update_datalim(np.vstack([tips[order[:max_features]], further]) * [1.4, 1.15])
    _name_rows(names, points, named)
    _components.name_axes(ax, _titles(pca, numbers, power))
    _plane(ax)
    meaning = "whitened scores. Arrows: loadings" if deviations is None else "scores. Arrows: components"
    part = f"\nThe {max_features} strongest of {len(order):,} columns are named" if len(order) > max_features else ""
    title = f"Points: {meaning} × {stretch:g}{part}" if len(order) else f"Points: {meaning.partition('.')[0]}"
    ax.set_title(title, fontsize="medium")
    return ax


def _draw_categories(ax: Axes, labels: Any, mixed: MixedResult, numbers: list[int], whitened: bool, most: int) -> None:
    """Mark each category at the mean of its rows, and name the `most` that contribute most to the plane."""
    places, deviations = mixed.category_scores[:, numbers], np.sqrt(mixed.eigenvalues[numbers])
    named = np.argsort(-mixed.shares * np.square(places).sum(axis=1), kind="stable")[:most]
    # A level that is text, and that no other column has, speaks for itself.
    uses = Counter(level for _, level in mixed.categories)
    names = [
        level if isinstance(level, str) and uses[level] == 1 else f"{column}: {'(missing)' if level is None else level}"
        for column, level in mixed.categories
    ]
    _columns.category_marks(ax, labels, places / np.where(whitened & (deviations > 0), deviations, 1), names, named)


def _placed(model: Any, X: Data, missing: Missing) -> Data:
    """The coordinates of the rows of `X`, or without any those that the model keeps."""
    kind = type(model).__name__
    if X is None:
        if (kept := getattr(model, "coordinates", getattr(model, "scores", None))) is None:
            raise TypeError(f"X is needed, for a {kind} does not keep the scores of its rows. Pass the rows to draw.")
        return kept
    if "missing" in inspect.signature(model.transform).parameters:
        return model.transform(X, missing=missing)
    if _arguments.choice(missing, "missing", ("raise", "fit")) == "fit":
        raise ValueError(f'A {kind} has no model of gaps, so missing must be "raise". Fill the gaps first.')
    return model.transform(X)


def _titles(model: PCAResult | Rotation | Placing, numbers: list[int], power: int) -> list[str]:
    model = _components.linear(model)
    if not isinstance(model, (PCAResult, Rotation)):
        return [_canvas.in_units(model._headings[i], power) for i in numbers]
    pattern = "Rotated {} ({})" if isinstance(model, Rotation) and model._names is None else "{} ({})"
    return [_canvas.in_units(title, power) for title in _components.titles(model, numbers, pattern)]


def _is_strip(points: FloatArray) -> bool:
    """Whether the points extend far less along one axis than along another. A side that is only rounding has no say."""
    sides = np.ptp(points, axis=0)
    return bool(np.any((_STRIP * sides < sides.max()) & (sides > 1e-6 * sides.max())))


def _biplot_parts(
    model: PCAResult | Rotation | MixedResult, X: Data, numbers: list[int], scaling: str, missing: Missing
) -> tuple[FloatArray, int, FloatArray, FloatArray | None]:
    """The points and their power of ten, the arrows, and the scores' deviations unless the points are whitened."""
    if isinstance(model, MixedResult):
        points, deviations = (
            _points(model.transform(X, missing=missing), numbers)[0],
            np.sqrt(model.eigenvalues[numbers]),
        )
        if scaling == "correlation":
            return points / np.where(deviations > 0, deviations, 1), 0, model.correlations[:, numbers], None
        return points, 0, model.components.T[: len(model.numeric_names), numbers], deviations
    loadings = model.loadings[:, numbers]
    if isinstance(model, Rotation):
        points, power = _points(model.transform(X, missing=missing), numbers)
        if scaling != "distance":
            return points, power, loadings, None
        deviations = np.hypot.reduce(loadings, axis=0)
        return (
            *_points(points * 10.0**power * deviations, [0, 1]),
            loadings / np.where(deviations > 0, deviations, 1),
            deviations,
        )
    if scaling != "correlation":
        points, power = _points(model.transform(X, missing=missing), numbers)
        if scaling == "distance" or not _is_strip(points):
            return points, power, model.components.T[:, numbers], np.hypot.reduce(loadings, axis=0)
    return *_points(model.transform(X, whiten=True, missing=missing), numbers), loadings, None


def _rays(ax: Axes, tips: FloatArray) -> None:
    """Lines from the origin, the fainter the more there are."""
    from matplotlib.collections import LineCollection

    if count := len(tips):
        style: dict[str, Any] = {"alpha": np.clip(4 / count**0.5, 0.02, 0.6), "rasterized": count > _canvas.CROWD}
        lines = list(np.stack([np.zeros_like(tips), tips], axis=1))
        ax.add_collection(LineCollection(lines, colors=_canvas.GREY, linewidths=0.5, zorder=1, **style))


def _level(ellipse: object) -> float | None:
    if ellipse is None or isinstance(ellipse, (bool, np.bool_)):
        return _USUAL_LEVEL if ellipse else None
    return _arguments.share(ellipse, "ellipse")


def _points(table: Data, numbers: list[int]) -> tuple[FloatArray, int]:
    """These columns of a table of scores, in units of ten to the power that is also returned."""
    rows = _input.read_rows(table, flat=True)
    rows.require_cells()
    points = rows.array()[:, numbers].astype(np.float64, copy=False)
    power = _canvas.power_of_ten(np.abs(points).max())
    return points / 10.0**power, power


def _named_rows(points: FloatArray, labels: Data, X: Data, most: int) -> dict[int, str]:
    """The names of the `most` rows that have one and lie furthest from the centre, furthest first."""
    if labels is None or labels is False:
        return {}
    if labels is True:
        labels = _frames.row_labels(X, len(points))
    values = _groups.names(labels, "labels", len(points), X)
    named: dict[int, str] = {}
    for row in np.argsort(-np.square(points - points.mean(axis=0)).sum(axis=1)).tolist():
        if len(named) == most:
            break
        if not _labels.is_missing(values[row]) and (name := _groups.text(values[row])):
            named[row] = name
    return named


def _name_rows(names: Any, points: FloatArray, named: dict[int, str]) -> None:
    names.avoid(points)
    names.add(points[list(named)], list(named.values()), fontsize="x-small")


def _plane(ax: Axes) -> None:
    """Gives both axes one scale, by widening the limits unless other axes share them."""
    shared = any(len(group.get_siblings(ax)) > 1 for group in (ax.get_shared_x_axes(), ax.get_shared_y_axes()))
    ax.set_aspect("equal", adjustable="box" if shared else "datalim")
    _canvas.origin_lines(ax)


def _space(ax: Any) -> None:
    """Gives all three axes one scale, in a box that has no side too short for its ticks."""
    limits = np.array([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()])
    sides = np.ptp(limits, axis=1)
    sides = np.maximum(sides, 0.6 * sides.max())
    low, high = limits.mean(axis=1) - sides / 2, limits.mean(axis=1) + sides / 2
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), zlim=(low[2], high[2]))
    ax.set_box_aspect(sides, zoom=0.88)
    ax.locator_params(nbins=5)
    ax.xaxis.labelpad = ax.yaxis.labelpad = 8
