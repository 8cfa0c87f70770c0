"""`Moments` gives the fit of all its rows, however they arrive."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import B, correlated, exact_eigenvalues, lapack, tables

FRAME = pd.DataFrame(B, columns=["a", "b", "c"])


def streamed(X, size):
    moments = kl.Moments()
    for start in range(0, len(X), size):
        moments.update(X[start : start + size])
    return moments


@given(tables(), st.data(), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_chunks_order_and_merges_do_not_change_the_model(X, data, center, scale, weighted, counted):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    given_rowwise = {"weights": 10 ** rng.uniform(-2, 2, len(X))} if weighted else {}
    if counted:
        given_rowwise["counts"] = np.r_[1, 2, rng.integers(0, 4, len(X) - 2)]
    cuts = sorted(data.draw(st.lists(st.integers(0, len(X)), max_size=30)))
    parts = [kl.Moments() for _ in range(data.draw(st.integers(1, 6)))]
    for rows in np.split(rng.permutation(len(X)), cuts):
        parts[rng.integers(len(parts))].update(X[rows], **{name: x[rows] for name, x in given_rowwise.items()})
    while len(parts) > 1:
        parts.append(parts.pop(rng.integers(len(parts))) + parts.pop(rng.integers(len(parts))))

    pca, whole = parts[0].fit(center=center, scale=scale), kl.fit(X, center=center, scale=scale, **given_rowwise)
    assert (pca.n_samples, pca.n_components) == (whole.n_samples, whole.n_components)
    tolerance = 1e-12 * whole.eigenvalues[0]
    assert_allclose(pca.eigenvalues, whole.eigenvalues, rtol=0, atol=tolerance)
    assert_allclose(pca.reproduced(), whole.reproduced(), rtol=0, atol=2 * tolerance)
    assert (np.abs(pca.mean - whole.mean) <= 1e-14 * np.abs(X).max(axis=0)).all()


@pytest.mark.parametrize("size", [1, 7, 200])
def test_components_signs_and_moments_are_those_of_lapack_and_numpy(size):
    moments, (values, components) = streamed(B, size), lapack(B)
    assert_allclose(moments.fit().eigenvalues, values, rtol=1e-13)
    assert_allclose(moments.fit().components, components, atol=1e-13)
    assert_allclose(moments.covariance(), np.cov(B.T), rtol=1e-12)
    assert_allclose(moments.covariance(0, center=False), B.T @ B / len(B), rtol=1e-12)
    assert_allclose(moments.mean, B.mean(axis=0), rtol=1e-12)
    assert (moments.n_samples, moments.n_features, moments.feature_names) == (200, 3, None)


HARD = {
    "offset": B + 1e9,
    "float32 offset": (B + 1e4).astype("f4"),
    "huge integers": (B * 100).astype("i8") + 2**60,
    "graded": B * [1, 1e6, 1e12],
    "drift": B + np.arange(200)[:, None] * [1e5, 0, 0],
}


@pytest.mark.parametrize("size", [1, 33])
@pytest.mark.parametrize("name", HARD)
def test_hard_inputs_keep_every_eigenvalue(name, size):
    assert_allclose(streamed(HARD[name], size).fit().eigenvalues, exact_eigenvalues(HARD[name]), rtol=1e-10)


@pytest.mark.parametrize("size", [1, 33])
@pytest.mark.parametrize("factor", [1e-300, 1e-160, 1e160, 1e300])
def test_huge_and_tiny_rows_keep_their_whitened_scores(factor, size):
    scores = streamed(B * factor, size).fit().transform(B * factor, whiten=True)
    assert_allclose(scores, kl.fit(B).transform(B, whiten=True), atol=1e-12)


def test_a_constant_column_adds_nothing():
    assert streamed(np.c_[B, np.full(200, 0.1)], 3).fit(scale=True).total_variance == 3


def test_float32_chunks_are_summed_in_float64():
    X = correlated(20_000, 40).astype("f4")
    assert_allclose(streamed(X, 10_000).fit().eigenvalues, lapack(X)[0], rtol=1e-11)


def test_weights_of_all_chunks_share_one_unit():
    weights = np.r_[np.full(100, 1e-3), np.ones(100)]
    moments = kl.Moments().update(B[:100], weights[:100]).update(B[100:])
    assert_allclose(moments.covariance(), np.cov(B.T, aweights=weights), rtol=1e-12)


def test_a_row_without_weight_is_ignored_whatever_it_holds():
    moments = kl.Moments().update([[np.nan] * 3], weights=[0]).update(B)
    assert_array_equal(moments.covariance(), kl.Moments().update(B).covariance())


def test_sparse_and_dense_chunks_mix():
    X = np.where(B > 1, B, 0) + np.array([0, 0, 1e9])
    moments = kl.Moments().update(scipy.sparse.csc_array(X[:90])).update(X[90:99])
    moments.update(scipy.sparse.csr_array(X[:0])).update(scipy.sparse.coo_matrix(X[99:]))
    assert_allclose(moments.fit().eigenvalues, exact_eigenvalues(X), rtol=1e-12)


def test_a_one_dimensional_chunk_is_one_row():
    assert_array_equal(sum(kl.Moments().update(row) for row in B).covariance(), streamed(B, 1).covariance())


@pytest.mark.parametrize(
    "empty", [[], np.empty(0), B[:0], FRAME[:0], pd.DataFrame(), pd.DataFrame(columns=["a", "b", "c"]), pl.DataFrame()]
)
def test_empty_chunks_change_nothing(empty):
    moments = kl.Moments().update(empty).update(FRAME).update(empty)
    assert pickle.dumps(moments) == pickle.dumps(kl.Moments().update(FRAME))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_tables_are_matched_by_name(convert):
    shuffled = FRAME[100:][["c", "a", "b"]].reset_index(drop=True)
    updated = kl.Moments().update(B[:50]).update(convert(FRAME[50:100])).update(convert(shuffled.assign(note="x")))
    added = kl.Moments().update(convert(FRAME[:100])) + kl.Moments().update(convert(shuffled))
    for moments in (updated, added):
        assert moments.feature_names == moments.fit().feature_names == ("a", "b", "c")
        assert_allclose(moments.covariance(), np.cov(B.T), rtol=1e-12)
        assert_allclose(moments.mean, B.mean(axis=0), rtol=1e-12)


@pytest.mark.parametrize(
    ("chunk", "options", "message"),
    [
        (FRAME.assign(b=np.r_[B[:-1, 1], np.nan]), {}, "chunk is missing a value at row 199, column 'b'"),
        (np.r_[B, [[0, 0, np.inf]]], {}, "infinite value at row 200"),
        (B[:, :2], {}, "chunk has 2 columns, but earlier rows had 3"),
        (FRAME[["a", "b"]], {}, "chunk has 2 columns"),
        (B[None], {}, "must have 2 dimensions"),
        (FRAME, {"weights": -np.ones(200)}, "weights has -1.0 at row 0"),
        (FRAME, {"counts": [1, 2]}, "counts has the shape"),
        ([], {"weights": [1]}, "chunk has no columns"),
    ],
)
def test_a_refused_chunk_changes_nothing(chunk, options, message):
    moments = kl.Moments().update(B)
    before = pickle.dumps(moments)
    with pytest.raises(ValueError, match=message):
        moments.update(chunk, **options)
    assert pickle.dumps(moments) == before


def test_a_refused_first_chunk_does_not_fix_the_columns():
    moments = kl.Moments()
    with pytest.raises(ValueError, match="missing"):
        moments.update(pd.DataFrame({"x": [np.nan]}))
    assert moments.update(FRAME).feature_names == ("a", "b", "c")


def test_moments_of_other_columns_do_not_add():
    moments = kl.Moments().update(FRAME)
    with pytest.raises(ValueError, match="has no column 'c'"):
        moments += kl.Moments().update(FRAME.rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match="has 2 columns"):
        moments += kl.Moments().update(B[:, :2])
    for add in (lambda: moments + 1, lambda: 1 + moments):
        with pytest.raises(TypeError):
            add()
    assert moments.n_samples == 200


def test_moments_without_rows_say_so():
    for moments in (kl.Moments(), kl.Moments().update(B, weights=np.zeros(200))):
        assert moments.n_samples == 0
        for use in (kl.Moments.fit, kl.Moments.covariance, kl.Moments.mean.fget):
            with pytest.raises(ValueError, match="hold no rows"):
                use(moments)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: sum([x]), lambda x: x + kl.Moments()],
)
def test_a_duplicate_goes_on_with_the_same_bits_and_on_its_own(duplicate):
    moments = kl.Moments().update(FRAME * 1e200, weights=np.arange(200))
    other = duplicate(moments).update(B * 1e200)
    assert moments.n_samples == 199
    assert pickle.dumps(other) == pickle.dumps(moments.update(B * 1e200))
    assert duplicate(kl.Moments()).n_features is None


@pytest.mark.parametrize("result", [kl.Moments().update(B), kl.fit(B)], ids=type)
def test_a_pickle_loads_from_unaligned_buffers_as_dask_sends_them(result):
    buffers = []
    message = pickle.dumps(result, 5, buffer_callback=buffers.append)
    loaded = pickle.loads(message, buffers=[memoryview(b"." + bytes(buffer))[1:] for buffer in buffers])
    assert_array_equal(loaded.mean, result.mean)


def test_moments_add_to_themselves_in_place():
    alias = moments = kl.Moments().update(B)
    moments += moments
    assert_allclose(alias.covariance(), np.cov(np.r_[B, B].T), rtol=1e-12)


def test_threads_that_share_moments_lose_no_row():
    frame, moments = pd.DataFrame(correlated(64_000, 6), columns=list("abcdef")), kl.Moments()

    def work(i):
        chunk = frame[1000 * i : 1000 * (i + 1)][np.roll(frame.columns, i)]
        return moments.update(chunk).fit().n_samples

    with ThreadPoolExecutor(8) as pool:
        assert all(seen % 1000 == 0 for seen in pool.map(work, range(64)))
    assert moments.n_samples == len(frame)
    assert_allclose(moments.covariance(), frame[list(moments.feature_names)].cov(), rtol=1e-10)
