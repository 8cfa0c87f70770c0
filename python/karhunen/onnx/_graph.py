"""The graph of a model's scores, (X - mean) W + offset, as steps that any writer of ONNX can emit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen._analysis._rotation import Rotation
from karhunen._base._messages import brief
from karhunen._data._containers import is_instance
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import Array


class Step(NamedTuple):
    """An operator on the result of the step before and a constant, with the names of that constant and its result."""

    operator: str
    constant: Array
    name: str
    result: str


def scoring(model: Any, whiten: bool = False, ridge: float = 0.0) -> tuple[PCAResult, dict[str, Any]]:
    """Return the `PCAResult` that scores as `model` does, and the options of its `transform`."""
    if isinstance(model, PCAResult):
        return model, {"whiten": whiten, "ridge": ridge}
    kind = type(model).__name__
    if is_instance(model, "karhunen.sklearn", "Transformer"):
        if not hasattr(model, "result_"):
            raise ValueError("This Transformer is not fitted yet. Call fit first.")
        return scoring(model.result_, whiten, ridge)
    if isinstance(model, Rotation):
        pca, options = model._scorer, {"whiten": True}
    elif is_instance(model, "karhunen.sklearn._estimator", "LinearEstimator"):
        pca, options = model._model(), model._whitening()
        if not model._n_features_out:
            raise ValueError(f"This {kind} has no components, so there are no scores to export. Keep at least one.")
    else:
        raise TypeError(f"model must be a PCAResult, a Rotation or an estimator of karhunen.sklearn, but is a {kind}.")
    if ridge or (whiten and not options):
        raise ValueError(f"A {kind} decides itself how its scores are scaled. Leave out whiten and ridge.")
    return pca, options


def steps(pca: PCAResult, options: dict[str, Any], dtype: Any) -> list[Step]:
    """Return the steps in `dtype`.

    The rows lose the mean as `dtype` rounds it, which is exact where they are close to it. What that leaves of the mean
    is no larger than their own rounding, and is taken from the scores.
    """
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f'dtype must be "float32" or "float64", but is {brief(dtype)}.')
    weights, state = pca.affine(**options)[0], pca._state
    with np.errstate(all="ignore"):
        mean, rounded = state["reference"].astype(dtype), weights.astype(dtype)
        offset = (((mean - state["reference"]) - state["remainder"]) @ weights).astype(dtype)
    sizes = np.abs(weights).max(axis=0)
    underflows = ((sizes > 0) & (sizes < np.finfo(dtype).tiny)).any()
    if underflows or not all(np.isfinite(values).all() for values in (mean, rounded, offset)):
        remedy = 'Pass dtype="float64", or fit' if mean.dtype == np.float32 else "Fit"
        raise ValueError(f"The model's numbers are beyond the range of {mean.dtype}. {remedy} it in other units.")
    return [
        Step("Sub", mean, "mean", "centered"),
        Step("MatMul", rounded, "weights", "projected"),
        Step("Add", offset, "offset", "scores"),
    ]
