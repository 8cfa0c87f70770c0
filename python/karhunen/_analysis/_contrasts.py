"""How far the mean of each set of rows lies from the mean of all: v-tests and η² (Lebart, Morineau and Piron)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from karhunen._base._units import times_power
from karhunen._data import _input, _mixed
from karhunen._data._display import Table

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from karhunen._base._types import Array, FloatArray

#: A description counts each category in each cluster, and makes at most this many such counts for a column.
_MOST_COUNTS = 10_000_000


class Contrast(NamedTuple):
    """One variable in each set of rows. A set without weight has NaN as its mean, and 0 as its v-test."""

    means: FloatArray
    mean: float
    v_test: FloatArray
    eta2: float


def sampling_errors(codes: Array, count: int, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """Return each set's weight, and the standard error of its mean about that of all, for rows of variance 1.

    Without weights, the square of that is (n - n_c) / (n - 1) / n_c. With them, n and n_c are effective sizes, and the
    set's share of the weight stands in for n_c / n.
    """
    masses = np.bincount(codes, weights, count).astype(np.float64)
    squares = masses if weights is None else np.bincount(codes, np.square(weights), count)
    total, all_squares = masses.sum(), squares.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = squares * np.square(1 / masses - 1 / total) + (all_squares - squares) / total**2
        errors = np.sqrt(spread / (1 - all_squares / total**2))
    return masses, np.where(errors > 0, errors, np.inf)


def _mean(values: Array, weights: FloatArray | None) -> float:
    """As `np.average`, whose checks take longer than a small table's sums."""
    return float(values.sum() / len(values) if weights is None else (values * weights).sum() / weights.sum())


def contrast(values: Array, codes: Array, weights: FloatArray | None, sets: tuple[FloatArray, FloatArray]) -> Contrast:
    """Compare the finite `values` among the `sets`, as `sampling_errors` describes them."""
    (masses, errors), (shifted, offset) = sets, _input.without_offset(values)
    exponent = int(np.frexp(np.abs(shifted).max())[1])
    scaled = times_power(shifted, -exponent)
    deviations = scaled - (mean := _mean(scaled, weights))
    # The second mean is the rounding error of the first.
    deviations -= _mean(deviations, weights)
    variance = _mean(np.square(deviations), weights) or np.inf
    sums = np.bincount(codes, deviations if weights is None else deviations * weights, len(masses))
    steps = sums / np.where(masses > 0, masses, 1)
    means = np.where(masses > 0, times_power(mean + steps, exponent) + offset, np.nan)
    eta2 = min(_mean(np.square(steps), masses) / variance, 1.0)
    return Contrast(means, float(times_power(mean, exponent)) + offset, steps / np.sqrt(variance) / errors, eta2)


def describe(columns: _mixed.Columns, codes: Array, count: int, alpha: float) -> Table:
    """List the columns and categories that set each of `count` clusters apart, the most positive v-test first."""
    from scipy.special import ndtr

    labels, parts = [], []
    for name, levels, means, overall, v_test in _variables(columns, codes, count):
        p_values = 2 * ndtr(-np.abs(v_test))
        clusters, places = np.nonzero((p_values <= alpha) & ~np.isnan(means))
        labels += [(int(i), name, levels[j]) for i, j in zip(clusters, places, strict=True)]
        found = [
            values[clusters, places] for values in (v_test, means, np.broadcast_to(overall, means.shape), p_values)
        ]
        parts.append(np.column_stack([clusters, *found]))
    values = np.vstack(parts)
    order = np.lexsort([-values[:, 1], values[:, 0]])
    index = [(i, name if level is None else f"{name}={level}") for i, name, level in (labels[row] for row in order)]
    notes = ["The mean of a category is its share of the rows."] * any(level is not None for *_, level in labels)
    headings, title = ["v_test", "mean", "overall mean", "p value"], f"What marks each cluster, at alpha = {alpha:g}"
    return Table(values[order, 1:], index, headings, title, ("cluster", "feature"), notes)


def _variables(columns: _mixed.Columns, codes: Array, count: int) -> Iterator[tuple[Any, list[Any], Array, Any, Array]]:
    """Yield each column's name, its levels, and their means in each cluster, means in all and v-tests."""
    numeric = [name for name, column in columns.columns.items() if not _mixed.is_categorical(column)]
    rows, sets = columns.numeric(numeric), sampling_errors(codes, count, None)
    cells = dict(zip(numeric, rows.cells if isinstance(rows.cells, list) else rows.cells.T, strict=True))
    for name, column in columns.columns.items():
        if name not in cells:
            (levels, own), sizes = _mixed.used(_mixed.read_categories(column, columns.place(name)))
            if count * len(levels) > _MOST_COUNTS or len(levels) == len(codes) > count * 2:
                raise ValueError(
                    f"The {columns.place(name)} has {len(levels):,} categories, too many to mark a cluster. Drop it."
                )
            counts = np.bincount(codes * len(levels) + own.astype(np.intp), minlength=count * len(levels))
            means, shares = counts.reshape(count, -1) / sets[0][:, None], sizes / len(codes)
            deviations = np.sqrt(np.where(shares < 1, shares * (1 - shares), np.inf))
            texts = ["missing" if level is None else level for level in levels]
            yield name, texts, means, shares, (means - shares) / deviations / sets[1][:, None]
            continue
        values, own, own_sets = cells[name], codes, sets
        if np.isinf(values).any():
            raise ValueError(
                f"The {columns.place(name)} is infinite at row {np.isinf(values).argmax()}. Use NaN for a gap."
            )
        if (gaps := np.isnan(values)).any():
            values, own = values[~gaps], codes[~gaps]
            own_sets = sampling_errors(own, count, None)
        means, mean, v_test, _ = (
            contrast(values, own, None, own_sets)
            if len(values)
            else Contrast(np.full(count, np.nan), np.nan, np.zeros(count), 0)
        )
        yield name, [None], means[:, None], mean, v_test[:, None]
