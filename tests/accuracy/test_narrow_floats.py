"""float16 and bfloat16 rows are the float32 rows that they equal, and are not copied."""

import tracemalloc

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from karhunen._data._numbers import BFLOAT16_BITS, numbers

BFLOAT16 = pytest.importorskip("ml_dtypes").bfloat16
each_type = pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])


def table(rows, cols, dtype):
    random = np.random.default_rng(0)
    return (random.standard_normal((rows, cols)) * np.linspace(200, 20, cols) + 1000).astype(dtype)


@each_type
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(50, 3), (3001, 45), (40, 700), (300, 701)])
def test_eigenvalues_and_scores_are_those_of_lapack(dtype, order, shape):
    X = np.asarray(table(*shape, dtype), order=order)
    centred = X.astype(float) - X.astype(float).mean(axis=0)
    expected = np.linalg.svd(centred, compute_uv=False)[:3] ** 2 / (len(X) - 1)
    for solver in ("auto", "krylov"):
        pca = kl.fit(X, 3, solver=solver)
        np.testing.assert_allclose(pca.eigenvalues, expected, rtol=1e-5)
    scores = pca.transform(X)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, centred @ pca.components.T, atol=1e-5 * expected[0] ** 0.5)


@each_type
def test_every_finite_value_is_read_exactly(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        X = values[np.isfinite(values.astype(np.float32))].reshape(-1, 32)
    identity = kl.fit_covariance(np.diag(np.arange(32.0, 0, -1)), mean=np.zeros(32))
    np.testing.assert_array_equal(identity.transform(X), X.astype(np.float32))


CALLS = {
    "one row": lambda X: kl.fit(X, 2).transform(X[0]),
    "out": lambda X: kl.fit(X, 2).transform(X, out=np.empty((len(X), 2), np.float32)),
    "reconstruct": lambda X: kl.fit(X, 2).reconstruct(X),
    "weights": lambda X: kl.fit(X, 2, weights=np.arange(len(X)), scale=True).transform(X),
    "stack": lambda X: kl.fit_many(X.reshape(4, -1, 6), 2).transform(X.reshape(4, -1, 6)),
    "rolling": lambda X: kl.fit_rolling(X, 2, window=30).eigenvalues,
    "gaps": lambda X: kl.fit(masked(X), 2, missing="fit").impute(masked(X)),
}


def masked(X):
    return np.ma.array(X, mask=np.arange(X.size).reshape(X.shape) % 17 == 0)


@each_type
@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_what_it_gives_for_float32(dtype, call):
    X = table(200, 6, dtype)
    found, expected = CALLS[call](X), CALLS[call](X.astype(np.float32))
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-3)


@each_type
@pytest.mark.parametrize(("value", "words"), [(np.nan, "missing a value"), (np.inf, "infinite value")])
def test_a_bad_cell_is_named(dtype, value, words):
    X = table(3000, 40, dtype)
    X[1234, 7] = value
    with pytest.raises(ValueError, match=f"{words} at row 1234, column 7"):
        kl.fit(X)


def test_columns_of_float16_and_float32_give_float32_scores():
    frame = pd.DataFrame(table(100, 4, np.float16)).astype({0: np.float32})
    assert set(kl.fit(frame).transform(frame).dtypes) == {np.dtype(np.float32)}


@each_type
def test_the_rows_are_not_copied(dtype):
    X = table(20_000, 64, dtype)
    tracemalloc.start()
    kl.fit(X, 2).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_raw_bits_are_read_as_bfloat16():
    X = table(100, 20, BFLOAT16)
    bits, pca = X.view(np.uint16).view(BFLOAT16_BITS), kl.fit(X)
    np.testing.assert_array_equal(numbers(bits, "X"), X.astype(np.float32))
    np.testing.assert_array_equal(pca._scorer.project(bits, False, None), pca.transform(X))
