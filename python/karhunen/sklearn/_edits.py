"""Makes the estimator's model follow its attributes, which scikit-learn's users edit, or set to rebuild a model.

An array can be edited in place, and only a comparison of all its entries shows that. For the components this takes a
thousand times as long as scoring a sparse row. So the comparison is skipped while no edit is possible: nothing but the
estimator held the arrays when they were last compared, and nobody has asked for one since.
"""

from __future__ import annotations

import math
import sys
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._data import _input
from karhunen._pca._result import _rebuild
from karhunen.sklearn._attributes import cast

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray
    from karhunen._pca._result import PCAResult

#: The attributes that decide the scores, and those of `PCAResult` that they copy.
EDITABLE = {"components_": "components", "mean_": "mean", "scale_": "scale", "explained_variance_": "eigenvalues"}


class _Comparison(NamedTuple):
    """A model, and the values of the attributes that it follows."""

    model: PCAResult
    values: list[Any]
    #: The estimator's `result_` at the time.
    fitted: PCAResult | None
    #: The identities of the attributes and the count of accesses, if nothing else held any of them.
    untouched: list[int] | None


class Tracker:
    """Knows whether an estimator's attributes may have changed."""

    def __init__(self) -> None:
        self.accesses = 0
        self._last: _Comparison | None = None

    def model(self, fields: dict[str, Any], editable: dict[str, str]) -> PCAResult:
        """The model that the estimator with this `__dict__` scores with. `editable` is all or part of `EDITABLE`."""
        last, fitted = self._last, fields.get("result_")
        stamp = [self.accesses, *(id(fields.get(name)) for name in editable)]
        if last is None or last.fitted is not fitted:
            last = None
        elif last.untouched == stamp:
            return last.model
        is_private = all(name not in fields or _is_private(fields, name) for name in editable)
        given: list[Any] = [fields.get(name) for name in editable]
        if last is not None and all(map(np.array_equal, given, last.values)):
            model, values = last.model, last.values
        else:
            model, values = _follow(fields, editable)
        self._last = _Comparison(model, values, fitted, stamp if is_private else None)
        return model


class Tracked:
    """An attribute that lives in the estimator's `__dict__` as usual, and tells its `Tracker` of every access."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        fields = estimator.__dict__
        value = fields[self._name] if self._name in fields else estimator.__getattr__(self._name)
        tracker(estimator).accesses += 1
        return value

    def __set__(self, estimator: Any, value: Any) -> None:
        estimator.__dict__[self._name] = value
        tracker(estimator).accesses += 1

    def __delete__(self, estimator: Any) -> None:
        if estimator.__dict__.pop(self._name, self) is self:
            raise AttributeError(self._name)


#: They are kept apart from the estimators, whose `__dict__` scikit-learn pickles, and forbids scoring to change.
_TRACKERS: dict[int, Tracker] = {}


def tracker(estimator: object) -> Tracker:
    """The estimator's tracker, which lives as long as it does."""
    if (found := _TRACKERS.get(id(estimator))) is None:
        found = _TRACKERS.setdefault(id(estimator), Tracker())
        weakref.finalize(estimator, _TRACKERS.pop, id(estimator), None)
    return found


def _references(fields: dict[str, Any], name: str) -> int:
    return sys.getrefcount(fields[name])


_SOLE_OWNER = _references({"": np.empty(0)}, "")


def _is_private(fields: dict[str, Any], name: str) -> bool:
    """Whether only `fields` can reach this array's memory. A view of an array holds a reference to it."""
    return type(fields[name]) is np.ndarray and fields[name].flags.owndata and _references(fields, name) == _SOLE_OWNER


def _follow(fields: dict[str, Any], editable: dict[str, str]) -> tuple[PCAResult, list[Any]]:
    """The model of the attributes, and a copy of their values."""
    fitted, edits, values = fields.get("result_"), {}, []
    for name, source in editable.items():
        given = fields.get(name)
        dtype = np.float32 if getattr(given, "dtype", None) == np.float32 else np.float64
        original: Any = None if fitted is None else cast(getattr(fitted, source), dtype, copy=False)
        if given is not None and not np.array_equal(given, original):
            edits[name] = _input.finite(_input.floats(given, name), name)
        values.append(edits[name].copy() if name in edits else original if given is not None else None)
    if fitted is not None and not edits:
        return fitted, values
    return _edited(fitted, edits, np.asarray(fields["components_"]).dtype == np.float32), values


def _edited(fitted: PCAResult | None, edits: dict[str, FloatArray], single: bool) -> PCAResult:
    """A model that scores as `fitted` does but for the `edits`. What was not edited keeps all its digits.

    `single` says that the attributes are float32, which decides what is too small to whiten if there was no fit.
    """
    kept = {} if fitted is None else {name: getattr(fitted, source) for name, source in EDITABLE.items()}
    components = (kept | edits)["components_"]
    if components.ndim != 2 or not len(components) <= components.shape[1] > 0:
        raise ValueError(f"components_ has the shape {components.shape}, but needs (k, p) with k at most p.")
    count, cols = max(len(components), 1), components.shape[1]
    mean, scale = (kept | edits).get("mean_", np.zeros(cols)).ravel(), (kept | edits).get("scale_", np.ones(cols))
    scale = np.ones(cols) if (scale == 1).all() else scale
    for name, vector in (("mean_", mean), ("scale_", scale)):
        if vector.shape != (cols,):
            raise ValueError(f"{name} has {vector.size} values, but components_ has {cols} columns. Set it too.")
    variances = edits.get("explained_variance_", np.empty(0)).ravel()
    if (variances < 0).any():
        raise ValueError(f"explained_variance_ has {variances.min()}, but must not be negative.")
    exponent, remainder = 0, np.zeros(cols)
    if fitted is not None:
        state = fitted._state
        exponent, remainder = state["exponent"], remainder if "mean_" in edits else state["remainder"]
        variances = fitted._true(variances, -2) if len(variances) else state["eigenvalues"]
    # A model has at least one component, so none is a row of zeros. The estimator checks for variances that it lacks.
    components = components if len(components) else np.zeros((1, cols))
    eigenvalues = np.pad(variances[:count], (0, max(count - len(variances), 0)))
    by_column = eigenvalues @ np.square(components)
    floor = _core.whitening_floors(by_column, single)[0] if fitted is None else state["whitening_floor"]
    parts = {"reference": mean, "remainder": remainder, "scale": scale, "exponent": exponent}
    parts |= {"components": components, "eigenvalues": eigenvalues, "spectrum": None, "solver": "given"}
    parts |= {"count": math.nan, "effective_size": math.nan, "dimensions": cols, "ddof": 1.0}
    parts |= {"variances": by_column, "total_variance": eigenvalues.sum()}
    parts |= {"residual_variance": 0.0, "centered": True, "standardized": False}
    return _rebuild(parts, None)._replace(whitening_floor=floor)
