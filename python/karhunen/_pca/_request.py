"""What all repeated fits share: their options, their weights, and the way from the extension's arrays to a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._messages import show
from karhunen._data import _input
from karhunen._data._numbers import is_single
from karhunen._pca import _options
from karhunen._pca._batch.result import PCABatch

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Array, Data, FloatArray, Names, Outcome
    from karhunen._data._input import Rows
    from karhunen._data._keys._key_types import KeyTypes

_MARK = 'Pass errors="mark" to fill such problems with NaN and fit the others.'
_GAPS = 'Pass missing="fit" to fit around gaps, or missing="drop", or give the row a weight of 0.'


class Request:
    """The options of a repeated fit of `cols` columns, once checked."""

    #: Whether the rows have masses, other than the zeros that drop some.
    weighted = False
    #: The names and the types of the columns that held the keys.
    key_names: Names | None = None
    key_types: KeyTypes = None

    def __init__(
        self, cols: int, names: Names | None, keep: Any, center: Any, scale: Any, ddof: Any, missing: Any, errors: Any
    ):
        self.cols, self.names = cols, names
        self.options = keep, _, scale, *_ = _options.options(keep, center, scale, ddof, names=names)
        self.mark = _arguments.choice(errors, "errors", ("raise", "mark")) == "mark"
        self.missing = _arguments.choice(missing, "missing", ("raise", "fit", "drop"))
        self.gaps = self.missing == "fit"
        if not cols:
            raise ValueError("The tables have no columns.")
        if isinstance(keep, (float, str)):
            raise TypeError(
                f"n_components must be an int or None, for all problems of a batch keep as many, but is {keep!r}. "
                f"Fit them all, and use batch[i].truncate({keep!r})."
            )
        if keep is not None and keep > cols:
            raise ValueError(f"n_components is {keep}, but there are {cols} columns. Ask for 1 to {cols}.")
        if not isinstance(scale, bool) and len(scale) != cols:
            raise ValueError(f"scale has {len(scale)} values, but there are {cols} columns. Pass one for each.")

    def kept(self, masses: FloatArray | None, find_gaps: Callable[[], Array]) -> FloatArray | None:
        """The user's `masses`, with 0 for each row that is to be dropped. `find_gaps` tells which rows have gaps."""
        self.weighted = masses is not None
        if self.missing != "drop" or not (dropped := find_gaps()).any():
            return masses
        return np.ascontiguousarray(np.where(dropped, 0.0, 1.0 if masses is None else masses))

    def batch(self, outcome: Outcome, keys: Array | None, noun: str, table: Callable[[int], Rows]) -> PCABatch:
        """The batch, or else the first failure, named by `noun` and its key. `table` gives the rows it lies in."""
        (state, failure), (keep, center, scale, ddof, *_) = outcome, self.options
        if failure is not None and not self.mark:
            index, error = failure
            name = f"{noun} {index if keys is None else show(keys[index])} cannot be fitted"
            if isinstance(error, _core.NotFiniteError):
                error = table(index).not_finite(error, _GAPS)
            elif isinstance(error, ValueError):
                name += " (X is its rows)"
            raise type(error)(f"{name}: {error} {_MARK}") from None
        if keep is None and "effective_size" in state and "gap_facts" not in state:
            # Rows of weight 0 do not count, which only the fits have found out. Gaps can add directions.
            kept = max(int(state["count"].max()) - center, 1)
            state.update({name: np.ascontiguousarray(state[name][:, :kept]) for name in ("spectrum", "components")})
        if "scale" not in state:
            state["scale"] = np.ones(self.cols) if isinstance(scale, bool) else np.array(scale)
        if not self.weighted:
            state["effective_size"] = state["count"]
        state.setdefault("residual_variance", np.zeros(len(state["count"])))
        if keys is not None:
            state["keys"] = keys
        cells = table(0).cells if self.cols >= _core.TYPICAL_COLUMNS else []
        state["single"] = any(is_single(array.dtype) for array in (cells if isinstance(cells, list) else [cells]))
        state.update(ddof=float(ddof), centered=center, standardized=scale is True, key_names=self.key_names)
        state["key_types"] = self.key_types
        return PCABatch._unchecked(state, self.names)


def shaped_weights(weights: Data, shapes: list[tuple[int, ...]]) -> FloatArray | None:
    """Valid weights of one of these shapes, or None."""
    if weights is None:
        return None
    masses = _input.floats(weights, "weights")
    if masses.shape not in shapes:
        raise ValueError(f"weights has the shape {masses.shape}, but must have {' or '.join(map(str, shapes))}.")
    return _input.check_weights(masses, "weights")
