"""The options that fits share, checked and in the form that the extension takes."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Set
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._base._arguments import choice, flag, n_components, number, seed
from karhunen._base._messages import brief
from karhunen._data import _frames, _input

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray, Names, Options


def scale(value: object, names: Names | None = None) -> bool | FloatArray:
    """A flag, or a positive number for each column."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if value is None or (np.isscalar(value) and not isinstance(value, np.void)):
        raise TypeError(f"scale must be True, False or a positive number for each column, but is {brief(value)}.")
    return positive_columns(value, "scale", names)


def positive_columns(value: object, name: str, names: Names | None) -> FloatArray:
    values = _input.read_columnwise(value, name, names)
    if (values <= 0).any():
        column = int(np.argmax(values <= 0))
        raise ValueError(f"{name} has {values[column]} for {_input.column_label(column, names)}, but must be above 0.")
    return values


def feature_names(value: Any) -> Names | None:
    """The names that the user gives to the columns."""
    if value is None:
        return None
    if isinstance(value, (str, bytes, Set)) or not isinstance(value, Iterable):
        raise TypeError(f"feature_names must be a list with a name for each column, but is {brief(value)}.")
    # Arrays and columns give Python's own objects, which can be saved.
    names = tuple(value.to_pylist() if hasattr(value, "to_pylist") else getattr(value, "tolist", lambda: value)())
    if not all(isinstance(name, Hashable) for name in names):
        raise TypeError(f"feature_names must hold names, such as strings, but is {brief(value)}.")
    _frames.positions(names, None, "feature_names")
    return names


def require_names(names: Names | None, count: int) -> None:
    if names is not None and len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names, but X has {count} columns. Pass one for each.")


def options(
    keep: Any, center: Any, scaling: Any, ddof: Any, solver: Any = "auto", start: Any = 0, names: Names | None = None
) -> Options:
    """The options of a fit. Usual values skip their checks, which would take a fifth of a tiny fit's time."""
    return (
        keep if keep is None or (type(keep) is int and 0 < keep < sys.maxsize) else n_components(keep),
        center if center is True else flag(center, "center"),
        scaling if scaling is False or scaling is True else scale(scaling, names),
        ddof if type(ddof) is int and ddof == 1 else number(ddof, "ddof"),
        solver if type(solver) is str and solver == "auto" else choice(solver, "solver", _core.SOLVERS),
        start if type(start) is int and start == 0 else seed(start),
    )
