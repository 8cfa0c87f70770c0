"""Many fits in one call: of a stack, of groups, of neighborhoods and of rolling windows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._data import _frames, _input, _labels, _stacks
from karhunen._data._input import Rows
from karhunen._pca._request import Request, check_weights, read_weights

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, Errors, FloatArray, Scale
    from karhunen._pca._batch import PCABatch


def fit_many(
    stack: Data,
    n_components: int | None = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    ddof: float = 1,
    errors: Errors = "raise",
) -> PCABatch:
    """Fit each table of a stack. Every model equals that of `fit` on the same rows.

    Args:
        stack: An array of the shape (m, n, p), or a list of m tables with the same columns and any numbers of rows.
            The keys of a dict of tables become the batch's.
        n_components: An int, or None for as many as the largest problem can have. Smaller problems then get further
            components with eigenvalues of 0.
        center: Whether to subtract each problem's mean.
        scale: True divides each column by its deviation within the problem. p positive numbers divide by those.
        weights: The rows' masses: shape (m, n), or (n,) for the same in every problem, or a list of m vectors.
        ddof: Variances are divided by n - ddof.
        errors: "raise" names the first problem that cannot be fitted. "mark" fills such problems with NaN.

    >>> fit_many([[[0, 0], [2, 0]], [[0, 1], [0, 5]]]).components.tolist()
    [[[1.0, 0.0]], [[0.0, 1.0]]]
    """
    keys = None
    if isinstance(stack, Mapping):
        weights = _stacks.by_key(weights, list(stack), "weights") if isinstance(weights, Mapping) else weights
        keys, stack = _labels.as_array(list(stack)), list(stack.values())
    if not _stacks.is_list(stack):
        array = _stacks.read_array(stack, "stack")
        if not array.size:
            raise ValueError(f"stack is empty: it has the shape {array.shape}.")
        request = Request(array.shape[2], None, n_components, center, scale, ddof, errors)
        masses = read_weights(weights, [array.shape[:2], array.shape[1:2]])
        shared = masses is not None and masses.ndim == 1
        outcome = _core.fit_batch(array, masses, shared, request.options, request.mark)
        return request.batch(outcome, None, "Problem", lambda i: Rows(array[i], f"stack[{i}]"))

    tables = _stacks.read_list(stack, "stack")
    request = Request(tables[0].shape[1], tables[-1].names, n_components, center, scale, ddof, errors)
    masses = None if weights is None else _list_weights(weights, tables)
    outcome = _core.fit_batch([rows.cells for rows in tables], masses, False, request.options, request.mark)
    return request.batch(outcome, keys, "Problem", tables.__getitem__)


def _list_weights(weights: Data, tables: list[Rows]) -> FloatArray:
    """The weights of all tables' rows, end to end."""
    count = len(weights) if hasattr(weights, "__len__") else 0
    if count and _is_flat(weights):
        weights, count = [weights] * len(tables), len(tables)
    if count != len(tables):
        raise ValueError(f"weights has {count} vectors, but stack has {len(tables)} tables. Pass one for each.")
    parts = []
    for i, (given, rows) in enumerate(zip(weights, tables, strict=True)):
        part = _input.read_rowwise(given, f"weights[{i}]", rows)
        parts.append(np.ones(rows.shape[0]) if part is None else check_weights(part, f"weights[{i}]"))
    return np.concatenate(parts)


def _is_flat(weights: Data) -> bool:
    """Whether the first weight is a single value, such as a number, a null or a pyarrow scalar."""
    return not hasattr(next(iter(weights)), "__len__")


def _row_weights(weights: Data, rows: Rows) -> FloatArray | None:
    masses = _input.read_rowwise(weights, "weights", rows)
    return None if masses is None else check_weights(masses, "weights")


def fit_groups(
    X: Data,
    labels: Data,
    n_components: int | None = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    ddof: float = 1,
    errors: Errors = "raise",
) -> PCABatch:
    """Fit the rows of each label. The batch's `keys` are the distinct labels, in sorted order.

    Args:
        X: Real numbers, shape (n, p): an array-like or a table.
        labels: A label for each row, of any sortable type. For a table, it may be the name of a column, which is
            then left out of the fit.
        weights: The rows' masses, shape (n,). The other options are those of `fit_many`.

    >>> batch = fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
    >>> batch.keys.tolist(), batch.eigenvalues.tolist()
    (['a', 'b'], [[2.0], [8.0]])
    """
    names = None
    if _frames.is_frame(X) and isinstance(labels, (str, int)):
        present = _frames.data_names(X, "X")
        if labels not in (X.column_names if _frames.library(X) == "pyarrow" else present):
            raise ValueError(f"labels is {labels!r}, but X has no such column. Pass a label for each row, or a name.")
        names, labels = tuple(name for name in present if name != labels), X[labels]
    rows = _input.read_rows(X, "X", names)
    rows.require_cells()
    request = Request(rows.shape[1], rows.names, n_components, center, scale, ddof, errors)
    masses = _row_weights(weights, rows)
    keys, order, bounds = _labels.group(labels, "labels", rows)
    outcome = _core.fit_batch((rows.cells, order, bounds), masses, True, request.options, request.mark)
    return request.batch(outcome, keys, "Group", lambda _: rows)


def fit_neighborhoods(
    X: Data,
    indices: Data,
    n_components: int | None = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    ddof: float = 1,
    errors: Errors = "raise",
) -> PCABatch:
    """Fit `X[indices[i]]` for each i, without gathering those rows into a copy.

    Args:
        X: Real numbers, shape (n, p): an array-like or a table.
        indices: Row numbers from 0 to n - 1, shape (m, size), as a k-d tree's `query` returns them; or m lists of
            any lengths, as its search within a radius does.
        weights: The rows' masses, shape (n,); or one for each neighbour, in the form of `indices`. The number of a
            neighbour of weight 0 may be out of range. The other options are those of `fit_many`.

    >>> fit_neighborhoods([[0, 0], [2, 0], [2, 4]], [[0, 1], [1, 2]]).eigenvalues.tolist()
    [[2.0], [8.0]]
    """
    rows = _input.read_rows(X)
    rows.require_cells()
    request = Request(rows.shape[1], rows.names, n_components, center, scale, ddof, errors)
    picks, bounds = _read_indices(indices)
    shared = weights is None or not hasattr(weights, "__len__") or not len(weights) or _is_flat(weights)
    if shared:
        masses = _row_weights(weights, rows)
    elif bounds is None:
        masses = read_weights(weights, [picks.shape])
    else:
        if list(map(len, weights)) != np.diff(bounds).tolist():
            raise ValueError("The lists of weights differ in length from those of indices. Pass one for each number.")
        masses = read_weights(np.concatenate(list(weights)), [picks.shape])
    if masses is not None and not shared and not masses.all():
        picks = np.where(masses > 0, picks, 0)
    outcome = _core.fit_batch((rows.cells, picks.view(np.uintp), bounds), masses, shared, request.options, request.mark)
    if outcome[1] is not None:
        _check_range(picks, bounds, rows.shape[0])
    return request.batch(outcome, None, "Neighborhood", lambda _: rows)


def _read_indices(indices: Data) -> tuple[Array, Array | None]:
    """Row numbers of the shape (m, size), or else those of all lists end to end, with the bounds of each."""
    picks, bounds = indices, None
    if isinstance(indices, (list, tuple)) or (getattr(indices, "ndim", 0) == 1 and indices.dtype == object):
        lists = [part if type(part) is np.ndarray else _input.numbers(part, "indices") for part in indices]
        if all(part.ndim == 1 for part in lists) and len({len(part) for part in lists}) > 1:
            picks = np.concatenate([part for part in lists if len(part)])
            bounds = np.cumsum([0, *map(len, lists)], dtype=np.uintp)
        else:
            picks = lists
    picks = _input.numbers(picks, "indices")
    if (bounds is None and picks.ndim != 2) or not picks.size:
        raise ValueError(f"indices must have a row of numbers for each neighborhood, but has the shape {picks.shape}.")
    if picks.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, but has the type {picks.dtype}. Pass row numbers.")
    return np.require(picks, np.intp, ["C", "A"]), bounds


def _check_range(picks: Array, bounds: Array | None, count: int) -> None:
    beyond = picks.view(np.uintp).ravel() >= count
    if beyond.any():
        place = int(beyond.argmax())
        problem = place // picks.shape[1] if bounds is None else int(np.searchsorted(bounds, place, "right")) - 1
        raise ValueError(
            f"indices has {picks.flat[place]} in neighborhood {problem}, but the rows of X are numbered from 0 to "
            f"{count - 1}. If it stands for no neighbour, give it a weight of 0, with weights in the form of indices."
        )


def fit_rolling(
    X: Data,
    n_components: int | None = None,
    *,
    window: int | None = None,
    halflife: float | None = None,
    step: int = 1,
    min_periods: int | None = None,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    ddof: float = 1,
    errors: Errors = "raise",
) -> PCABatch:
    """Fit a window that moves down the rows. No fit depends on a later row.

    Each component has the sign that continues it from the window before. The batch's `keys` are the windows' last
    rows: their numbers, or their labels in the index of a pandas table.

    Args:
        X: Real numbers, shape (n, p), in the order of time.
        window: The rows in a window.
        halflife: Instead of `window`, all rows so far, with weights that halve every so many rows.
        step: The rows from one window's end to the next.
        min_periods: The rows in the first window. By default that is `window`, or with `halflife` the fewest that can
            be fitted.
        weights: The rows' masses, shape (n,). The other options are those of `fit_many`.

    >>> batch = fit_rolling([[0], [2], [6], [7]], window=2)
    >>> batch.keys.tolist(), batch.eigenvalues.tolist()
    ([1, 2, 3], [[2.0], [8.0], [0.5]])
    """
    rows = _input.read_rows(X)
    rows.require_cells()
    count, cols = rows.shape
    request = Request(cols, rows.names, n_components, center, scale, ddof, errors)
    if (window is None) == (halflife is None):
        raise TypeError("Pass either window, a number of rows, or halflife, for weights that fade.")
    if window is not None:
        least = window = _arguments.integer(window, "window", 1)
    else:
        halflife = _arguments.number(halflife, "halflife", positive=True)
        least = max(1 + bool(center), math.floor(ddof) + 1, n_components or 1)
    if min_periods is not None:
        least = _arguments.integer(min_periods, "min_periods", 1, *([] if window is None else [window]))
    if least > count:
        raise ValueError(f"X has {count} rows, but the first window needs {least}. Pass a smaller min_periods.")
    step = min(_arguments.integer(step, "step", 1), count)
    masses = _row_weights(weights, rows)
    outcome = _core.fit_windows(rows.cells, masses, (window, halflife, least - 1, step), request.options, request.mark)
    ends = _frames.row_labels(rows.frame, count)[least - 1 :: step]
    keys = np.arange(least - 1, count, step) if isinstance(ends, range) else np.array(ends)
    return request.batch(outcome, keys, "The window that ends at row", lambda _: rows)
