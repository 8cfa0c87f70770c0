"""Weights on the columns: the fit of √w z, where z is a centred and scaled row.

A positive weight goes into the column's scale, so whatever uses a model needs to know nothing of it. A column of weight
0 is *passive*. The others are fitted without it, and it is put back with entries of 0 in the components, and with its
regression on the scores, from which it is reconstructed. `fit` makes such a model of a table in memory.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._base._immutable import derived
from karhunen._data import _input
from karhunen._pca._gap_model import GapModel
from karhunen._saving import StoredRecord
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Names, Options


class ColumnWeighting(StoredRecord):
    """The weights of a model's columns, and what it knows of the m passive ones. That is None if m is 0."""

    weights: FloatArray
    #: How much each passive column rises with each score, shape (k, m). A truncated model uses the first rows.
    slopes: FloatArray | None
    #: Their standard deviations. That of a column in which nothing was observed is NaN.
    deviations: FloatArray | None

    _SAVED: ClassVar = {
        "weights": saved.Field("f", 1, 0),
        "slopes": saved.Field("f", 2, optional=True),
        "deviations": saved.Field("f", 1, 0, nan=True, optional=True),
    }

    @derived
    def passive(self) -> Array:
        """The places of the columns of weight 0."""
        return np.flatnonzero(self.weights == 0)

    def _check_saved(self) -> None:
        widths = {0 if part is None else part.shape[-1] for part in (self.slopes, self.deviations)}
        saved.require(widths == {len(self.passive)}, "The shapes of the arrays of column_weighting do not agree.")

    def explained(self, scores: Array) -> FloatArray:
        """Return what these scores add to the means of the passive columns."""
        assert self.slopes is not None
        rows = np.ascontiguousarray(np.atleast_2d(scores), np.float64)
        if not len(rows):
            return np.zeros((0, len(self.passive)))
        return _core.product(rows, np.ascontiguousarray(self.slopes[: rows.shape[1]])).reshape(*scores.shape[:-1], -1)

    def with_signs(self, signs: FloatArray) -> ColumnWeighting:
        """Return the weighting of a model whose components were multiplied by `signs`."""
        if self.slopes is None:
            return self
        return ColumnWeighting({**self._to_saved(), "slopes": self.slopes[: len(signs)] * signs[:, None]})


class Passive(NamedTuple):
    """The regression of m passive columns on k scores."""

    means: FloatArray
    slopes: FloatArray
    deviations: FloatArray


def read(data: Data, names: Names | None, count: int) -> FloatArray:
    """Return a copy of the user's weights for `count` columns, once they are checked."""
    weights = _input.read_columnwise(data, "column_weights", names).copy()
    if len(weights) != count:
        raise ValueError(f"column_weights has {len(weights)} values, but X has {count} columns. Pass one for each.")
    if (weights < 0).any():
        column = int(np.argmax(weights < 0))
        raise ValueError(
            f"column_weights has {weights[column]} for {_input.column_label(column, names)}, but must not be "
            "negative. Use 0 to leave a column out."
        )
    if not weights.any():
        raise ValueError("column_weights is 0 for every column. Give at least one a weight above 0.")
    return weights


def active(weights: FloatArray) -> Array | None:
    """Return the places of the columns that have weight, unless all have."""
    return None if weights.all() else np.flatnonzero(weights)


def in_scale(settings: Options, weights: FloatArray) -> Options:
    """Return the options for the active columns, with their weights in the scale."""
    scale: Any
    keep, center, scale, *rest = settings
    has_weight = weights > 0
    roots = np.sqrt(weights[has_weight])
    if isinstance(keep, int) and keep > len(roots) < len(weights):
        raise ValueError(
            f"n_components is {keep}, but only {len(roots)} columns have a weight above 0. Ask for 1 to {len(roots)}."
        )
    if isinstance(scale, np.ndarray):
        if len(scale) != len(weights):
            raise ValueError(f"scale has {len(scale)} values, but X has {len(weights)} columns. Pass one for each.")
        with np.errstate(over="ignore"):
            scale = scale[has_weight] / roots
        if not (np.isfinite(scale).all() and scale.all()):
            raise ValueError("scale over the root of column_weights is beyond float64. Pass numbers nearer to 1.")
    elif (roots != 1).any():
        scale = (1 / roots,) if scale else 1 / roots
    return keep, center, scale, *rest  # type: ignore[return-value]


def widened(
    model: _core.Model, gap_model: GapModel | None, weights: FloatArray, passive: Passive | None
) -> tuple[_core.Model, GapModel | None, ColumnWeighting]:
    """Return the parts of a result for all columns, given the models of the active ones."""
    if passive is None:
        return model, gap_model, ColumnWeighting({"weights": weights, "slopes": None, "deviations": None})

    def among_all(values: FloatArray, others: float | FloatArray = 0.0) -> FloatArray:
        whole = np.empty((*values.shape[:-1], len(weights)))
        whole[..., weights > 0], whole[..., weights == 0] = values, others
        return whole

    state: dict[str, Any] = dict(model.state())
    # A passive cell is multiplied by 0, so its scale need only keep it finite in the model's units.
    fills = {"reference": passive.means, "scale": 2.0 ** -state["exponent"]}
    for name in ("reference", "remainder", "scale", "components", "variances"):
        state[name] = among_all(state[name], fills.get(name, 0.0))
    if gap_model is not None:
        normal = {name: among_all(getattr(gap_model, name)) for name in ("_mean", "_loadings", "_noise")}
        gap_model = GapModel({name: getattr(gap_model, name) for name in gap_model._fields} | normal)
    weighting = ColumnWeighting({"weights": weights, "slopes": passive.slopes, "deviations": passive.deviations})
    return _core.Model(state), gap_model, weighting
