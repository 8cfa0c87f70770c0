"""The errors of a cross-validation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen.plot._drawing import _canvas
from karhunen.stats import CrossValidation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More markers than this run together along a line.
_MAX_MARKERS = 60
#: If the errors differ by more than this factor, a linear scale would hide where the least one lies.
_LINEAR_RANGE = 30


def validation(cross_validation: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """Draw the error for each number of components, with a band of one standard error, and mark the best number.

    The scale is logarithmic if the errors differ by more than a factor of 30.

    Parameters
    ----------
    cross_validation : CrossValidation
        What `karhunen.stats.cross_validate` returns.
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

    Examples
    --------
    >>> import karhunen as kl
    >>> from matplotlib.figure import Figure
    >>> X, ax = np.random.default_rng(0).normal(size=(200, 6)), Figure().add_subplot()
    >>> validation(kl.stats.cross_validate(X), ax=ax).get_legend().get_texts()[0].get_text()
    'Best: 0 components'
    """
    _canvas.require(cross_validation, "cross_validation", CrossValidation)
    best, power = cross_validation.best, _canvas.power_of_ten(cross_validation.errors[0])
    errors, margins = cross_validation.errors / 10.0**power, cross_validation.standard_errors / 10.0**power
    counts, least = np.arange(len(errors)), errors.argmin()

    ax = _canvas.axes(ax)
    ax.plot(counts, errors, color=_canvas.BLUE, marker="o" * (len(counts) <= _MAX_MARKERS), markersize=4)
    ax.fill_between(counts, errors - margins, errors + margins, color=_canvas.BLUE, alpha=0.2, linewidth=0)
    label = f"Best: {best:,} component{'s' * (best != 1)}"
    ax.plot(best, errors[best], "o", color=_canvas.RED, markersize=11, fillstyle="none", mew=1.8, label=label)
    ax.axhline(errors[least] + margins[least], label="Least error + 1 standard error", **_canvas.LIMIT)
    # The room above is for the legend.
    if errors.max() > _LINEAR_RANGE * errors[least] > 0:
        ax.set_yscale("log")
        ax.set_ylim(top=errors.max() * (errors.max() / errors[least]) ** 0.3)
    else:
        ax.set_ylim(0, 1.25 * (errors + margins).max() or 1)
    _canvas.whole_ticks(ax.xaxis)
    title = "RMSECV of y" if cross_validation.predicted == "y" else "RMS error of the held-out cells"
    ax.set(xlabel="Components", ylabel=_canvas.in_units(title, power))
    ax.legend(frameon=False, loc="upper right")
    return ax
