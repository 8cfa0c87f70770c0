"""Many fits in one call: of a stack, of groups, of neighborhoods and of rolling windows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._data import _containers, _frames, _input, _keys, _labels, _stacks
from karhunen._data._input import Rows
from karhunen._pca._batch import windows
from karhunen._pca._gaps import has_gap
from karhunen._pca._request import Request, shaped_weights

if TYPE_CHECKING:
    from collections.abc import Sequence
    from datetime import timedelta

    from karhunen._base._types import Array, Data, Errors, FloatArray, Scale
    from karhunen._pca._batch.result import PCABatch


def fit_many(
    stack: Data,
    n_components: int | None = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    ddof: float = 1,
    missing: Literal["raise", "fit", "drop"] = "raise",
    errors: Errors = "raise",
) -> PCABatch:
    """Fit each table of a stack. Every model equals that of `fit` on the same rows.

    Parameters
    ----------
    stack : array-like of shape (m, n, p), or list or dict of m tables
        Tables have the same columns, and any numbers of rows.
    n_components : int, optional
        By default as many as the largest problem can have. Smaller problems then get further components with
        eigenvalues of 0.
    center : bool, default True
        Whether to subtract each problem's mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its deviation within the problem. Positive numbers divide by those.
    weights : array-like, list or dict, optional
        The rows' masses: shape (m, n), or (n,) for the same in every problem, or a vector for each table.
        A name takes them from that column of each table of a list or dict.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" fits each problem around its gaps, as `fit` does. "drop" leaves out each row that has a gap.
    errors : {"raise", "mark"}, default "raise"
        "raise" names the first problem that cannot be fitted. "mark" fills such problems with NaN.

    Returns
    -------
    PCABatch
        Its keys are those of a dict, the first coordinates of a `DataArray`, or else 0 to m - 1.

    Raises
    ------
    TypeError
        If an argument has the wrong type, or a column does not hold numbers.
    ValueError
        If the tables' columns or the weights do not match, or under `errors="raise"` a problem has too few rows
        or a value that is not finite.

    Examples
    --------
    >>> fit_many([[[0, 0], [2, 0]], [[0, 1], [0, 5]]]).components.tolist()
    [[[1.0, 0.0]], [[0.0, 1.0]]]
    """
    keys, weights = None, _containers.loaded(weights)
    if isinstance(stack, Mapping):
        weights = _stacks.by_key(weights, list(stack), "weights") if isinstance(weights, Mapping) else weights
        keys, stack = _labels.as_array(list(stack)), list(stack.values())
    if not _stacks.is_list(stack):
        array, names = _stacks.read_array(stack, "stack")
        if not array.size:
            raise ValueError(f"stack is empty: it has the shape {array.shape}.")
        request = Request(array.shape[2], names, n_components, center, scale, ddof, missing, errors)
        if _containers.is_instance(stack, "xarray", "DataArray"):
            keys = None if (index := _frames.row_index(stack)) is None else np.array(index)
            _frames.check_index(weights, "weights", stack[0] if _containers.depth(weights) == 1 else stack)
        masses = shaped_weights(weights, [array.shape[:2], array.shape[1:2]])
        masses = request.kept(masses, lambda: np.isnan(array.min(axis=2)))
        shared = masses is not None and masses.ndim == 1
        outcome = _core.fit_batch(array, masses, shared, request.options, request.mark, request.gaps)
        return request.batch(outcome, keys, "Problem", lambda i: Rows(array[i], f"stack[{i}]", names))

    names = None
    if isinstance(weights, str):
        found = [_keys.read_beside(table, None, weights) for table in stack]
        names, weights = found[0][0].names, [column for _, column in found]
    tables = _stacks.read_list(stack, "stack", names)
    request = Request(tables[0].shape[1], tables[-1].names, n_components, center, scale, ddof, missing, errors)
    masses = None if weights is None else _list_weights(weights, tables)
    masses = request.kept(masses, lambda: np.concatenate([has_gap(rows) for rows in tables]))
    outcome = _core.fit_batch(
        [rows.cells for rows in tables], masses, False, request.options, request.mark, request.gaps
    )
    return request.batch(outcome, keys, "Problem", tables.__getitem__)


def _list_weights(weights: Data, tables: list[Rows]) -> FloatArray:
    """The weights of all tables' rows, end to end."""
    given = _vectors(weights)
    flat, vectors = given is None, [weights] * len(tables) if given is None else given
    if len(vectors) != len(tables):
        raise ValueError(f"weights has {len(vectors)} vectors, but stack has {len(tables)} tables. Pass one for each.")
    parts = []
    for i, (vector, rows) in enumerate(zip(vectors, tables, strict=True)):
        part = _input.read_weights(vector, "weights" if flat else f"weights[{i}]", rows)
        parts.append(np.ones(rows.shape[0]) if part is None else part)
    return np.concatenate(parts)


def _vectors(data: Data, name: str = "weights") -> Sequence[Any] | Array | None:
    """The vectors that `data` holds, which may differ in length, or None if it holds single values."""
    if isinstance(data, (list, tuple)):
        # None stands for a vector of equal weights, so it says nothing of the other items.
        return data if _containers.depth(next((item for item in data if item is not None), None)) else None
    values = _containers.with_gaps(*_containers.unpack(data, name))
    if values.dtype == object and values.ndim == 1:
        return _vectors(values.tolist(), name)
    return _input.numbers(data, name) if values.ndim > 1 else None


def fit_groups(
    X: Data,
    labels: Data,
    n_components: int | None = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    ddof: float = 1,
    missing: Literal["raise", "fit", "drop"] = "raise",
    errors: Errors = "raise",
) -> PCABatch:
    """Fit the rows of each label.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        Real numbers. They are never modified.
    labels : array-like of shape (n,), a name, a list of either, or a table
        A label for each row, of any sortable type. It may name columns of a table, which are then left out of the
        fit, or levels of its index. The batch scores later tables by those names, or by those of a table of keys.
    n_components : int, optional
        By default as many as the largest problem can have. Smaller problems then get further components with
        eigenvalues of 0.
    center : bool, default True
        Whether to subtract each problem's mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its deviation within the problem. Positive numbers divide by those.
    weights : array-like of shape (n,), or a name, optional
        The rows' masses, or the column that holds them, which is then left out of the fit.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" fits each problem around its gaps, as `fit` does. "drop" leaves out each row that has a gap.
        Both leave out each row that has no label.
    errors : {"raise", "mark"}, default "raise"
        "raise" names the first problem that cannot be fitted. "mark" fills such problems with NaN.

    Returns
    -------
    PCABatch
        Its keys are the distinct labels, in sorted order. Those of several columns are tuples.

    Raises
    ------
    TypeError
        If an argument has the wrong type, or a column does not hold numbers.
    ValueError
        If a label is missing or a weight is not valid, or under `errors="raise"` a problem has too few rows or
        a value that is not finite.

    Examples
    --------
    >>> batch = fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
    >>> batch.keys.tolist(), batch.eigenvalues.tolist()
    (['a', 'b'], [[2.0], [8.0]])
    """
    labels, key_names = _keys.resolve(X := _containers.loaded(X), labels, "labels")
    rows, weights = _keys.read_beside(X, _keys.taken(labels, key_names), weights)
    rows.require_cells()
    request = Request(rows.shape[1], rows.names, n_components, center, scale, ddof, missing, errors)
    masses = request.kept(_input.read_weights(weights, "weights", rows), lambda: has_gap(rows))
    keys, order, bounds = _labels.group(labels, "labels", rows, skip_missing=missing != "raise")
    if not len(keys):
        raise ValueError("labels is missing in every row, so there is no group. Pass a label for each row.")
    outcome = _core.fit_batch((rows.cells, order, bounds), masses, True, request.options, request.mark, request.gaps)
    request.key_names, request.key_types = key_names, _keys.types_of(labels)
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
    missing: Literal["raise", "fit", "drop"] = "raise",
    errors: Errors = "raise",
) -> PCABatch:
    """Fit `X[indices[i]]` for each i, without gathering those rows into a copy.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        Real numbers. They are never modified.
    indices : array-like of shape (m, size), or m lists of any lengths
        Row numbers from 0 to n - 1, as a k-d tree's `query` or its search within a radius returns them.
    n_components : int, optional
        By default as many as the largest problem can have. Smaller problems then get further components with
        eigenvalues of 0.
    center : bool, default True
        Whether to subtract each problem's mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its deviation within the problem. Positive numbers divide by those.
    weights : array-like, optional
        The rows' masses, shape (n,), or the name of their column; or one for each neighbour, in the form of
        `indices`. The number of a neighbour of weight 0 may be out of range.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" fits each problem around its gaps, as `fit` does. "drop" leaves out each row that has a gap.
    errors : {"raise", "mark"}, default "raise"
        "raise" names the first problem that cannot be fitted. "mark" fills such problems with NaN.

    Returns
    -------
    PCABatch
        A model for each neighborhood.

    Raises
    ------
    TypeError
        If an argument has the wrong type, or a column does not hold numbers.
    ValueError
        If a row number is out of range or a weight is not valid, or under `errors="raise"` a problem has too
        few rows or a value that is not finite.

    Examples
    --------
    >>> fit_neighborhoods([[0, 0], [2, 0], [2, 4]], [[0, 1], [1, 2]]).eigenvalues.tolist()
    [[2.0], [8.0]]
    """
    rows, weights = _keys.read_beside(_containers.loaded(X), None, weights)
    rows.require_cells()
    request = Request(rows.shape[1], rows.names, n_components, center, scale, ddof, missing, errors)
    picks, bounds = _read_indices(_containers.loaded(indices))
    weights = _containers.loaded(weights)
    vectors = None if weights is None else _vectors(weights)
    shared = vectors is None
    if vectors is None:
        masses = _input.read_weights(weights, "weights", rows)
    elif bounds is None:
        masses = shaped_weights(vectors, [picks.shape])
    else:
        parts = [_input.floats(vector, "weights") for vector in vectors]
        if [part.shape for part in parts] != [(size,) for size in np.diff(bounds).tolist()]:
            raise ValueError("The lists of weights differ in length from those of indices. Pass one for each number.")
        masses = shaped_weights(np.concatenate(parts), [picks.shape])
    if masses is not None and not shared and not masses.all():
        picks = np.where(masses > 0, picks, 0)
    masses = request.kept(masses, lambda: has_gap(rows) if shared else has_gap(rows).take(picks, mode="clip"))
    outcome = _core.fit_batch(
        (rows.cells, picks.view(np.uintp), bounds), masses, shared, request.options, request.mark, request.gaps
    )
    if outcome[1] is not None:
        _check_range(picks, bounds, rows.shape[0])
    return request.batch(outcome, None, "Neighborhood", lambda _: rows)


def _read_indices(indices: Data) -> tuple[Array, Array | None]:
    """Row numbers of the shape (m, size), or else those of all lists end to end, with the bounds of each."""
    picks, bounds = _vectors(indices, "indices"), None
    if picks is None:
        picks = indices
    elif not isinstance(picks, np.ndarray):
        lists = [part if type(part) is np.ndarray else _input.numbers(part, "indices") for part in picks]
        if all(part.ndim == 1 for part in lists) and len({len(part) for part in lists}) > 1:
            if any(part.dtype.kind == "b" for part in lists):
                raise TypeError("indices must be integers, but has the type bool. Pass row numbers.")
            picks = np.concatenate([part for part in lists if len(part)])
            bounds = np.cumsum([0, *map(len, lists)], dtype=np.uintp)
        else:
            picks = lists
    picks = _input.numbers(picks, "indices")
    if (bounds is None and picks.ndim != 2) or not picks.size:
        raise ValueError(f"indices must have a row of numbers for each neighborhood, but has the shape {picks.shape}.")
    if picks.dtype.kind == "f" and np.isnan(picks).any():
        raise TypeError("indices must be integers, but one is missing. Leave it out: the lists may differ in length.")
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
    window: int | str | timedelta | np.timedelta64 | None = None,
    on: Data = None,
    halflife: float | str | timedelta | np.timedelta64 | None = None,
    step: int = 1,
    min_periods: int | None = None,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    ddof: float = 1,
    missing: Literal["raise", "fit", "drop"] = "raise",
    errors: Errors = "raise",
) -> PCABatch:
    """Fit a window that moves down the rows. No fit depends on a later row.

    Each component has the sign that continues it from the window before.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        Real numbers, in the order of time.
    n_components : int, optional
        By default as many as the largest problem can have. Smaller problems then get further components with
        eigenvalues of 0.
    window : int, str or timedelta, optional
        The rows in a window, or the time that it spans, such as "365D" or "12h". That of a row at the time t is
        (t - span, t], up to that row.
    on : name or array-like of shape (n,), optional
        The rows' times, which must not fall. A column is left out of the fit. A span takes a pandas index by default.
    halflife : float, str or timedelta, optional
        Instead of `window`, all rows so far, with weights that halve every so many rows, or in that span of time.
    step : int, default 1
        The rows from one window's end to the next.
    min_periods : int, optional
        The rows in the first window. By default that is `window`, or with `halflife` the fewest that can be
        fitted. With a span, any window of fewer rows is left out, and by default the first ends one span after the
        first row.
    center : bool, default True
        Whether to subtract each problem's mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its deviation within the problem. Positive numbers divide by those.
    weights : array-like of shape (n,), or a name, optional
        The rows' masses, or the column that holds them, which is then left out of the fit.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" fits each problem around its gaps, as `fit` does. "drop" leaves out each row that has a gap.
    errors : {"raise", "mark"}, default "raise"
        "raise" names the first problem that cannot be fitted. "mark" fills such problems with NaN.

    Returns
    -------
    PCABatch
        Its keys are the windows' last rows: their values of `on`, their labels in the index of a pandas table, or
        their numbers.

    Raises
    ------
    TypeError
        If both or neither of `window` and `halflife` are given, or an argument has the wrong type.
    ValueError
        If X is shorter than the first window, a time is missing or out of order, or under `errors="raise"` a problem
        has too few rows or a value that is not finite.

    Examples
    --------
    >>> batch = fit_rolling([[0], [2], [6], [7]], window=2)
    >>> batch.keys.tolist(), batch.eigenvalues.tolist()
    ([1, 2, 3], [[2.0], [8.0], [0.5]])
    >>> days = np.array(["2024-01-01", "2024-01-02", "2024-01-04", "2024-01-05"], "datetime64[D]")
    >>> fit_rolling([[0], [2], [6], [7]], window="3D", on=days).eigenvalues.tolist()
    [[8.0], [0.5]]
    """
    X = _containers.loaded(X)
    on, key_names = (None, None) if on is None else _keys.resolve(X, on, "on")
    if isinstance(on, _labels.Several):
        raise ValueError(f"on names {len(on.columns)} columns. Name the one that holds the times.")
    rows, weights = _keys.read_beside(X, key_names, weights)
    rows.require_cells()
    count, cols = rows.shape
    request = Request(cols, rows.names, n_components, center, scale, ddof, missing, errors)
    if (window is None) == (halflife is None):
        raise TypeError("Pass either window, a number of rows or a span of time, or halflife, for weights that fade.")
    step = min(_arguments.integer(step, "step", 1), count)
    masses = request.kept(_input.read_weights(weights, "weights", rows), lambda: has_gap(rows))
    settings = request.options, request.mark, request.gaps
    labels = _frames.row_labels(rows.frame, count) if on is None else on
    option, extent = ("window", window) if halflife is None else ("halflife", halflife)
    if span := windows.is_span(extent) and windows.read_span(extent, option):
        if isinstance(labels, range) and on is None:
            raise TypeError(
                f"A {option} that spans a time needs the rows' times. Pass on=, or a table with a time index."
            )
        ages, ticks = windows.clock(windows.read_times(labels, "The index of X" if on is None else "on", rows), span)
    elif on is not None:
        windows.read_times(on, "on", rows, any_type=True)
    if span and window is not None:
        least = None if min_periods is None else _arguments.integer(min_periods, "min_periods", 1)
        starts, ends = windows.spans(ages, ticks, least, step)
        outcome, last = _core.fit_spans(rows.cells, masses, (starts, ends), *settings), ends.view(np.intp) - 1
    else:
        length = fading = None
        if window is not None:
            length = least = _arguments.integer(window, "window", 1)
        else:
            fading = (float(ticks), ages) if span else (_arguments.number(halflife, "halflife", positive=True), None)
            least, request.weighted = max(1 + bool(center), math.floor(ddof) + 1, n_components or 1), True
        if min_periods is not None:
            least = _arguments.integer(min_periods, "min_periods", 1, *([] if length is None else [length]))
        if least > count:
            raise ValueError(f"X has {count} rows, but the first window needs {least}. Pass a smaller min_periods.")
        outcome = _core.fit_windows(rows.cells, masses, (length, fading, least - 1, step), *settings)
        last = np.arange(least - 1, count, step)
    if on is not None:
        keys, request.key_names, request.key_types = _labels.as_array(on)[last], key_names, _keys.types_of(on)
    else:
        keys = last if isinstance(labels, range) else np.array(labels[last])  # type: ignore[call-overload]
    return request.batch(outcome, keys, "The window that ends at row", lambda _: rows)
