"""Whitening gives dead directions 0, keeps small columns that are real, and takes a ridge."""

import io
import pickle

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

rng = np.random.default_rng


def embeddings(seed, dead, dtype):
    X = 0.05 * rng(seed).standard_normal((1200, 48))
    X[:, : len(dead)] *= np.divide(dead, 0.05)
    return X.astype(dtype)


@pytest.mark.parametrize(
    ("dead", "dtype"),
    [([2e-33, 3e-33, 7e-9], "f4"), ([1e-11] * 10, "f4"), ([1e-33, 1e-19], "f8"), ([1e-30] * 30, "f8")],
)
@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_dead_dimensions_whiten_to_zero_on_every_route(dead, dtype, solver):
    pca, live = kl.fit(embeddings(0, dead, dtype), solver=solver), 48 - len(dead)
    new = (embeddings(1, dead, dtype) + 1e-4 * rng(2).standard_normal((1200, 48))).astype(dtype)
    pca.save(file := io.BytesIO())
    scores, (W, b) = pca.transform(new, whiten=True), pca.affine(True)
    assert pca.rank == live
    assert not scores[:, live:].any()
    assert_allclose(scores[:, :live].std(axis=0), 1, rtol=0.35)
    for model in (pca, kl.load(file), pickle.loads(pickle.dumps(pca)), pca.truncate(47), pca.align(pca)):
        for rows in (new, sparse.csr_array(new)):
            assert_allclose(model.transform(rows, whiten=True), scores[:, : model.n_components], atol=1e-4)
    assert_allclose(new @ W + b, scores, atol=1e-4)
    assert_allclose(pca.inverse_transform(scores, whiten=True)[:, len(dead) :], new[:, len(dead) :], atol=1e-5)
    assert kl.stats.monitor(pca, new).t2.max() < 150


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        (np.logspace(0, 12, 24), "f4"),
        ([1, 1e12, 1e12], "f4"),
        ([1e16] * 2 + [1] * 30, "f4"),
        ([1e16, 1e16, 1e16, 1e-3], "f8"),
        ([1e-12] + [1] * 30, "f8"),
    ],
)
def test_columns_of_different_sizes_whiten_to_unit_variance(sizes, dtype):
    X = (rng(0).standard_normal((500, len(sizes))) * sizes).astype(dtype)
    assert_allclose(kl.fit(X).transform(X, whiten=True).std(axis=0, ddof=1), 1, rtol=1e-3)


@pytest.mark.parametrize(("size", "ridge"), [(1, 0.5), (1e120, 1e240), (1e-140, 1e-280), (1e-200, 1e10)])
def test_a_ridge_is_added_to_every_eigenvalue(size, ridge):
    X = rng(0).standard_normal((50, 3)) @ rng(1).standard_normal((3, 4)) * size
    pca, new = kl.fit(X), rng(2).standard_normal((5, 4)) * size
    expected = (new - X.mean(axis=0)) @ pca.components.T / np.sqrt(pca.eigenvalues + ridge)
    W, b = pca.affine(True, ridge=ridge)
    assert_allclose(pca.transform(new, whiten=True, ridge=ridge), expected, rtol=1e-9)
    assert_allclose(new @ W + b, expected, rtol=1e-9)
    assert_allclose(pca.inverse_transform(expected, whiten=True, ridge=ridge), new, rtol=1e-9)


def test_a_ridge_does_not_change_how_gaps_are_filled():
    pca, row = kl.fit(rng(0).standard_normal((50, 4)) @ rng(1).standard_normal((4, 4)), 2), [1, np.nan, 2, 0]
    expected = pca.transform(row, missing="fit") / np.sqrt(pca.eigenvalues + 3)
    assert_allclose(pca.transform(row, whiten=True, ridge=3, missing="fit"), expected)


def test_a_ridge_needs_whitening_and_a_valid_number():
    pca = kl.fit(X := rng(0).standard_normal((9, 2)))
    assert_allclose(pca.transform(X, ridge=0), pca.transform(X))
    for options, message in [({"ridge": 1}, "whiten=True"), ({"ridge": -1, "whiten": True}, "at least 0")]:
        with pytest.raises(ValueError, match=message):
            pca.transform(X, **options)


@pytest.mark.parametrize(("dead", "dtype"), [([2e-33, 7e-9], "f4"), ([1e-33, 1e-19], "f8")])
@pytest.mark.parametrize("ridge", [0, 0.01])
def test_a_batch_whitens_as_its_single_fits_do(dead, dtype, ridge):
    stack = np.stack([embeddings(seed, dead, dtype) for seed in range(2)])
    new = (stack[:, :5] + 1e-4).astype(dtype)
    kl.fit_many(stack).save(file := io.BytesIO())
    batch = kl.load(file)
    scores = batch.transform(new, whiten=True, ridge=ridge)
    assert np.abs(scores).max() < 10
    for i, pca in enumerate(batch):
        assert pca.rank == kl.fit(stack[i]).rank == 46
        assert_allclose(pca.transform(new[i], whiten=True, ridge=ridge), scores[i], atol=1e-4)
