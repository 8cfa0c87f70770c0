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


def _declare_output(operator: Any) -> None:
    """Give the scores their type. As for scikit-learn's estimators, that is float32 unless the rows are float64."""
    rows, pca = operator.inputs[0], _graph.scoring(operator.raw_operator)[0]
    kind = DoubleTensorType if isinstance(rows.type, DoubleTensorType) else FloatTensorType
    operator.outputs[0].type = kind([rows.get_first_dimension(), pca.n_components])


def _convert(scope: Any, operator: Any, container: Any) -> None:
    def add(kind: str, *inputs: str, result: str | None = None, **attributes: int) -> str:
        result = result or scope.get_unique_variable_name(kind.lower())
        container.add_node(kind, list(inputs), result, name=scope.get_unique_operator_name(kind), **attributes)
        return result

    rows = operator.inputs[0]
    # Integers go through float64, for float32 would round large ones before they lose their mean.
    is_float = isinstance(rows.type, (FloatTensorType, DoubleTensorType))
    value = rows.full_name if is_float else add("Cast", rows.full_name, to=TensorProto.DOUBLE)
    dtype = np.dtype(np.float32 if isinstance(rows.type, FloatTensorType) else np.float64)
    for step in _graph.steps(*_graph.scoring(operator.raw_operator), dtype):
        name, constant = scope.get_unique_variable_name(step.name), step.constant
        container.add_initializer(name, helper.np_dtype_to_tensor_dtype(dtype), constant.shape, constant.ravel())
        value = add(step.operator, value, name)
    if is_float:
        add("Identity", value, result=operator.outputs[0].full_name)
    else:
        add("Cast", value, result=operator.outputs[0].full_name, to=TensorProto.FLOAT)
