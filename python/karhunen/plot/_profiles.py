"""Loadings as curves along columns that have an order, such as wavelengths, maturities or hours."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._data import _input
from karhunen._pca._result import PCAResult
from karhunen.plot._drawing import _canvas, _components

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes

    from karhunen._base._types import Data, FloatArray

_USUAL_COMPONENTS = 4
#: Up to this many columns, each has a marker, and a tick with its name if it has no place.
_FEW_COLUMNS = 30
_TEXT_TICKS = 8
#: A name that is one number between some text, such as "900 nm" or "x_850".
_NUMBERED = re.compile(r"(\D*?)((?<!\w)-?\d+(?:\.\d+)?|\d+(?:\.\d+)?)(\D*(?:-1)?)")


def profiles(
    pca: PCAResult | Rotation,
    x: Data = None,
    components: Sequence[int] | None = None,
    *,
    unit_length: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each component as a curve over all columns.

    Parameters
    ----------
    pca : PCAResult or Rotation
        The model.
    x : array-like of shape (p,), optional
        Each column's place, such as its wavelength. By default that is the number in its name, if those rise or fall
        throughout, and otherwise its position.
    components : sequence of int, optional
        The components to draw, numbered from 0. By default they are the first four.
    unit_length : bool, default True
        Whether each component's loadings are scaled to length 1. Otherwise the first component of spectra, which often
        has nearly all the variance, leaves the others flat.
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
        If the model lacks a component, or `x` does not have a finite number for each column.

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(40, 3)), Figure().add_subplot()
    >>> profiles(kl.fit(X), [850, 900, 950], ax=ax).lines[0].get_xdata().tolist()
    [850.0, 900.0, 950.0]
    """
    _canvas.require(pca, "pca", PCAResult, Rotation)
    (size, count), unit_length = pca.loadings.shape, _arguments.flag(unit_length, "unit_length")
    usual = range(min(count, _USUAL_COMPONENTS))
    numbers = _components.chosen(count, usual if components is None else components, 1, count)
    given = None if x is None else _input.finite(_input.floats(x, "x"), "x")
    if given is not None and given.shape != (size,):
        raise ValueError(f"x has the shape {given.shape}, but the model has {size} columns. Pass one number for each.")
    values = pca.loadings[:, numbers]
    if unit_length:
        values = pca.components.T[:, numbers] if isinstance(pca, PCAResult) else values
        values = values / np.maximum(np.hypot.reduce(values, axis=0), np.finfo(float).tiny)
    power = _canvas.power_of_ten(np.abs(values).max())
    values = np.where(_components.observed(pca)[:, None], values / 10.0**power, np.nan)

    names = _components.titles(pca, numbers)
    ax = _canvas.axes(ax, (6.6 + _canvas.legend_width(names), 3.8))
    places = column_axis(ax, pca, given)
    if name := getattr(x, "name", None):
        ax.set_xlabel(str(name), **_canvas.LITERAL)
    order, style = np.argsort(places, kind="stable"), {"marker": "o" * (size <= _FEW_COLUMNS), "markersize": 4}
    lines = []
    for curve, color in zip(values.T, _canvas.colors(len(numbers)), strict=True):
        lines += ax.plot(places[order], curve[order], color=color, linewidth=1.3, **style)
    ax.axhline(0, color=_canvas.FAINT, linewidth=0.6, zorder=0.5)
    ax.set_ylabel("Loading, scaled to length 1" if unit_length else _canvas.in_units("Loading", power))
    first = f"First {len(numbers)} of {count:,}" if components is None and len(numbers) < count else None
    _canvas.legend(ax, lines, names, first, "best")
    return ax


def column_axis(ax: Axes, model: PCAResult | Rotation, given: FloatArray | None) -> FloatArray:
    """Set up the x axis for the columns of `model`, and return each one's place on it."""
    size, names = len(model.loadings), model.feature_names
    ax.margins(x=0.02)
    if given is not None:
        return given
    if names is None:
        ax.set_xlabel("Column")
        _canvas.whole_ticks(ax.xaxis)
    elif (found := _numbers_in(names)) is not None:
        ax.set_xlabel(found[1], **_canvas.LITERAL)
        return found[0]
    else:
        ticks = range(0, size, 1 if size <= _FEW_COLUMNS else -(-size // _TEXT_TICKS))
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
        ax.set_xticks(ticks, _components.column_names(model, ticks), **slant | _canvas.LITERAL)
    return np.arange(size, dtype=np.float64)


def _numbers_in(names: Sequence[Any]) -> tuple[FloatArray, str] | None:
    """Return the numbers in names that differ only in those and are in order, and a title made of their other text."""
    matches = [match for name in names if (match := _NUMBERED.fullmatch(str(name)))]
    if len(matches) < len(names) or len({match.group(1, 3) for match in matches}) > 1:
        return None
    numbers = np.array([float(match[2]) for match in matches])
    if abs(np.sign(np.diff(numbers)).sum()) < len(numbers) - 1:
        return None
    return numbers, " ".join(filter(None, (text.strip(" _.") for text in matches[0].group(1, 3)))) or "Column"
