"""Models as ONNX graphs, which score rows without Python. It needs the extra `onnx`.

Importing this module also teaches skl2onnx, if that is installed, to convert the estimators of `karhunen.sklearn`.
"""

from __future__ import annotations

import json
from importlib.util import find_spec
from typing import TYPE_CHECKING

from onnx import helper, numpy_helper

from karhunen import _core
from karhunen._base import _arguments
from karhunen.onnx import _graph

if TYPE_CHECKING:
    from numpy.typing import DTypeLike
    from onnx import ModelProto

__all__ = ["export"]

#: These versions have all that the graph needs, and runtimes have read them since 2021.
_OPSET, _IR_VERSION = 13, 7


def export(model: object, *, whiten: bool = False, ridge: float = 0.0, dtype: DTypeLike = "float32") -> ModelProto:
    """Return a graph that computes `model.transform`.

    Its input `X` has the shape (n, p), and its output `scores` the shape (n, k). It subtracts the mean before it
    multiplies, so a large mean costs no accuracy. The names of the columns are in its metadata, as `feature_names`.

    Parameters
    ----------
    model : PCAResult, Rotation or a fitted estimator of karhunen.sklearn
        An estimator whitens as its own parameters say.
    whiten : bool, default False
        As for `PCAResult.transform`.
    ridge : float, default 0
        As for `PCAResult.transform`.
    dtype : {"float32", "float64"}, default "float32"
        The type of the rows, the arithmetic and the scores.

    Returns
    -------
    onnx.ModelProto
        For `onnx.save`, or `SerializeToString()` and a runtime.

    Raises
    ------
    TypeError
        If `model` is none of those.
    ValueError
        If the model cannot score rows, or its numbers are beyond the range of `dtype`.

    Examples
    --------
    >>> import karhunen as kl, numpy as np, onnxruntime
    >>> graph = export(kl.fit([[0, 0], [3, 4], [6, 8]], 1), dtype="float64")
    >>> session = onnxruntime.InferenceSession(graph.SerializeToString())
    >>> session.run(None, {"X": np.array([[9.0, 12.0]])})[0].round(9).tolist()
    [[10.0]]
    """
    pca, options = _graph.scoring(model, _arguments.flag(whiten, "whiten"), _arguments.number(ridge, "ridge"))
    steps = _graph.steps(pca, options, dtype)
    weights = steps[1].constant
    values = ["X", *(step.result for step in steps)]
    element = helper.np_dtype_to_tensor_dtype(weights.dtype)
    graph = helper.make_graph(
        [helper.make_node(step.operator, [values[i], step.name], [step.result]) for i, step in enumerate(steps)],
        "karhunen",
        [helper.make_tensor_value_info(values[0], element, ["n", weights.shape[0]])],
        [helper.make_tensor_value_info(values[-1], element, ["n", weights.shape[1]])],
        [numpy_helper.from_array(step.constant, step.name) for step in steps],
    )
    exported = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="karhunen",
        producer_version=_core.VERSION,
    )
    if pca.feature_names is not None:
        helper.set_model_props(exported, {"feature_names": json.dumps(list(map(str, pca.feature_names)))})
    return exported


if find_spec("skl2onnx") is not None:
    from karhunen.onnx import _skl2onnx

    _skl2onnx.register()
