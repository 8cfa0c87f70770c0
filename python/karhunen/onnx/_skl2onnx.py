"""The converters through which skl2onnx exports pipelines that hold our estimators."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

from karhunen.onnx import _graph
from karhunen.sklearn import PCA, IncrementalPCA, Transformer, TruncatedSVD


def register() -> None:
    """Tell skl2onnx of each estimator."""
    for kind in (PCA, IncrementalPCA, TruncatedSVD, Transformer):
        update_registered_converter(kind, f"Karhunen{kind.__name__}", _declare_output, _convert)


def _inputs(operator: Any) -> list[Any]:
    """Return the inputs in the order of the fit. skl2onnx makes one of each column of a table."""
    estimator, inputs = operator.raw_operator, list(operator.inputs)
    pca, by_name = _graph.scoring(estimator)[0], {rows.raw_name: rows for rows in inputs}
    names = [str(name) for name in getattr(estimator, "feature_names_in_", pca.feature_names or ())]
    if names and set(names) <= set(by_name):
        inputs = [by_name[name] for name in names]
    widths: list[Any] = [rows.type.shape[1] if len(rows.type.shape) == 2 else None for rows in inputs]
    if all(isinstance(width, int) for width in widths) and sum(widths) != pca.n_features:
        raise ValueError(
            f"The inputs have {sum(widths)} columns, but the {type(estimator).__name__} was fitted on "
            f"{pca.n_features}. Pass the same columns."
        )
    return inputs


def _is_double(inputs: list[Any]) -> bool:
    """Tell whether the scores are float64. As for scikit-learn's estimators, they are only if some input is."""
    return any(isinstance(rows.type, DoubleTensorType) for rows in inputs)


def _declare_output(operator: Any) -> None:
    inputs, pca = _inputs(operator), _graph.scoring(operator.raw_operator)[0]
    kind = DoubleTensorType if _is_double(inputs) else FloatTensorType
    operator.outputs[0].type = kind([inputs[0].get_first_dimension(), pca.n_components])


def _convert(scope: Any, operator: Any, container: Any) -> None:
    def add(kind: str, *inputs: str, result: str | None = None, **attributes: int) -> str:
        result = result or scope.get_unique_variable_name(kind.lower())
        container.add_node(kind, list(inputs), result, name=scope.get_unique_operator_name(kind), **attributes)
        return result

    inputs = _inputs(operator)
    # Integers go through float64, for float32 would round large ones before they lose their mean.
    dtype = np.dtype(np.float32 if all(isinstance(rows.type, FloatTensorType) for rows in inputs) else np.float64)
    element = helper.np_dtype_to_tensor_dtype(dtype)
    parts = [add("Cast", rows.full_name, to=element) for rows in inputs]
    value = parts[0] if len(parts) == 1 else add("Concat", *parts, axis=1)
    for step in _graph.steps(*_graph.scoring(operator.raw_operator), dtype):
        name, constant = scope.get_unique_variable_name(step.name), step.constant
        container.add_initializer(name, element, constant.shape, constant.ravel())
        value = add(step.operator, value, name)
    scores = TensorProto.DOUBLE if _is_double(inputs) else TensorProto.FLOAT
    add("Cast", value, result=operator.outputs[0].full_name, to=scores)
