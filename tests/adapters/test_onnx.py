"""Exported models score in onnxruntime as they do here."""

import json

import karhunen as kl
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from karhunen.onnx import export
from karhunen.sklearn import PCA, IncrementalPCA, Transformer, TruncatedSVD
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

WINE, GRAPES = load_wine(return_X_y=True)
TOLERANCES = {"float32": 2e-6, "float64": 1e-13}


def run(graph, X):
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})[0]


def assert_scores(actual, expected, dtype):
    assert actual.dtype == dtype
    assert_allclose(actual, expected, rtol=0, atol=TOLERANCES[dtype] * np.abs(expected).max())


@pytest.mark.parametrize(("dtype", "mean"), [("float32", 0), ("float32", 1e6), ("float64", 1e14)])
@pytest.mark.parametrize("fitting", [{}, {"scale": True}, {"center": False, "scale": np.arange(1, 14)}], ids=str)
@pytest.mark.parametrize("scoring", [{}, {"whiten": True}, {"whiten": True, "ridge": 2.0}], ids=str)
def test_a_graph_scores_as_its_model_does(dtype, mean, fitting, scoring):
    X = (WINE + mean).astype(dtype)
    pca = kl.fit(X, 3 if fitting.get("center", True) else 1, **fitting)
    assert_scores(run(export(pca, dtype=dtype, **scoring), X), pca.transform(X.astype(float), **scoring), dtype)


def test_a_component_without_variance_whitens_to_zero():
    assert_array_equal(run(export(kl.fit(WINE[:, [0, 0]]), whiten=True), np.eye(2, dtype="f"))[:, 1], 0)


def test_a_rotation_is_exported():
    rotation = kl.rotate(kl.fit(WINE, 3, scale=True))
    assert_scores(run(export(rotation, dtype=np.float64), WINE), rotation.transform(WINE), "float64")


def test_the_names_of_the_columns_are_in_the_metadata():
    (entry,) = export(kl.fit(pd.DataFrame(WINE[:, :2], columns=["a", 'b"']))).metadata_props
    assert (entry.key, json.loads(entry.value)) == ("feature_names", ["a", 'b"'])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: export(kl.fit(WINE * 1e60)), ValueError, 'beyond the range of float32. Pass dtype="float64"'),
        (lambda: export(kl.fit(WINE * 1e60, 2, center=False), whiten=True), ValueError, "beyond the range"),
        (lambda: export(kl.fit(WINE), dtype="int8"), ValueError, "dtype must be"),
        (lambda: export(kl.fit_covariance(np.eye(2))), ValueError, "lacks their mean"),
        (lambda: export(PCA(2).fit(WINE), whiten=True), ValueError, "Leave out whiten"),
        (lambda: export(PCA(2)), ValueError, "not fitted"),
        (lambda: export(WINE), TypeError, "model must be"),
    ],
)
def test_what_cannot_be_exported_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    "estimator",
    [PCA(3, whiten=True, scale=True, ridge=0.5), IncrementalPCA(3), TruncatedSVD(3), Transformer(n_components=3)],
    ids=repr,
)
def test_skl2onnx_converts_each_estimator(estimator, dtype):
    X = (WINE * 100 + (1e9 if dtype == "int64" else 1e6)).astype(dtype)
    expected = estimator.fit(X).transform(X if dtype == "int64" else X.astype(float))
    assert_scores(run(to_onnx(estimator, X[:1]), X), expected, dtype.replace("int64", "float32"))


def test_a_pipeline_predicts_the_same_classes():
    X = WINE.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), PCA(5), TruncatedSVD(3), RidgeClassifier()).fit(X, GRAPES)
    assert_array_equal(run(to_onnx(pipeline, X[:1]), X), pipeline.predict(X))


def test_an_edited_estimator_is_exported_as_it_scores():
    pca = PCA(2, whiten=True).fit(WINE)
    pca.components_[0] *= -1
    assert_scores(run(export(pca, dtype="float64"), WINE), pca.transform(WINE), "float64")


@pytest.mark.parametrize("estimator", [PCA(2), TruncatedSVD(2), Transformer(kl.fit, n_components=2)], ids=repr)
def test_a_table_is_exported_with_an_input_for_each_column(estimator):
    frame = pd.DataFrame(WINE[:, :3], columns=list("abc")).astype({"a": np.float32, "c": np.int64})
    graph = to_onnx(estimator.fit(frame), frame.iloc[:1, ::-1])
    inputs = {name: frame[[name]].to_numpy() for name in frame}
    (scores,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)
    assert_scores(scores, np.asarray(estimator.transform(frame)), "float64")
    with pytest.raises(ValueError, match="inputs have 1 columns"):
        to_onnx(estimator, frame[["a"]])
