"""Weights on the columns give the fit of the columns times their roots, in the units of X."""

import io
import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse


def table(rows, cols, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((rows, 3)) * [6, 4, 2] @ rng.standard_normal((3, cols))
    return (signal + rng.standard_normal((rows, cols))) * rng.uniform(0.5, 3, cols) + rng.uniform(-50, 50, cols)


def weights_for(cols, zeros=True):
    weights = np.linspace(0.1, 4, cols)
    weights[[1, cols - 2]] *= not zeros
    return weights


def reference(X, w, scale, k):
    """Eigenvalues, components and scores by LAPACK, and the least-squares fit of every column by those scores."""
    centred = X - X.mean(axis=0)
    Z = centred / (X.std(axis=0, ddof=1) if scale is True else 1 if scale is False else scale) * np.sqrt(w)
    _, values, vectors = np.linalg.svd(Z, full_matrices=False)
    vectors = vectors[:k] * np.sign(vectors[np.arange(k), np.abs(vectors[:k]).argmax(axis=1)])[:, None]
    scores = Z @ vectors.T
    return (
        values[:k] ** 2 / (len(X) - 1),
        vectors,
        scores,
        X.mean(axis=0) + scores @ np.linalg.lstsq(scores, centred)[0],
    )


@pytest.mark.parametrize("shape", [(200, 8), (30, 400), (300, 500)])
@pytest.mark.parametrize("scale", [False, True, "given"])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: np.array_split(X, 3)])
def test_the_fit_is_that_of_the_weighted_columns(shape, scale, zeros, form):
    X, w = table(*shape), weights_for(shape[1], zeros)
    scale = np.linspace(1, 2, shape[1]) if scale == "given" else scale
    data = form(X)
    pca = (kl.fit_chunks if isinstance(data, list) else kl.fit)(data, 3, scale=scale, column_weights=w)
    data = X if isinstance(data, list) else data
    values, vectors, scores, fitted = reference(X, w, scale, 3)
    assert_allclose(pca.eigenvalues, values, rtol=1e-9)
    assert_allclose(pca.components, vectors, atol=1e-8)
    assert_allclose(pca.loadings, vectors.T * np.sqrt(values), atol=1e-6)
    assert_allclose(pca.mean, X.mean(axis=0), rtol=1e-12)
    assert_allclose(pca.transform(data), scores, atol=1e-6)
    assert_allclose(pca.reconstruct(data), fitted, atol=1e-6)
    assert_allclose(pca.residuals(data), X - fitted, atol=1e-6)
    assert_allclose(pca.inverse_transform(pca.transform(X[0], whiten=True), whiten=True), fitted[0], atol=1e-6)
    assert_allclose(pca.correlations, np.corrcoef(X.T, scores.T)[:-3, -3:], atol=1e-8)
    W, b = pca.affine()
    assert_allclose(X @ W + b, scores, atol=1e-6)
    q = np.square((X - fitted) / pca.scale)[:, w > 0].sum(axis=1)
    assert_allclose(kl.stats.monitor(pca, data, training=True).q, q, rtol=1e-6)
    assert_array_equal(pca.column_weights, w)


@pytest.mark.parametrize("shape", [(200, 8), (30, 400), (300, 500)])
def test_the_weight_of_a_pole_reconstructs_as_a_weight_of_0_does(shape):
    X, w = table(*shape), weights_for(shape[1])
    pole = np.where(w == 0, np.cos(np.pi / 2), w)
    assert_allclose(kl.fit(X, 3, column_weights=pole).reconstruct(X), reference(X, w, False, 3)[3], atol=1e-4)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("center", [False, True])
def test_passive_columns_follow_the_weights_of_the_rows_at_any_magnitude(unit, center):
    X, w, counts = table(60, 6), weights_for(6), np.arange(60) % 3
    expected = kl.fit(np.repeat(X, counts, axis=0), 2, column_weights=w, center=center).reconstruct(X)
    pca = kl.fit(X * unit, 2, column_weights=w, counts=counts, center=center)
    assert_allclose(pca.reconstruct(X * unit) / unit, expected, atol=1e-9)


def test_a_model_keeps_its_passive_columns_when_it_is_saved_cut_or_aligned():
    X, w = table(100, 7), weights_for(7)
    pca = kl.fit(X, column_weights=w, scale=True)
    assert pca.n_components == 5
    for model in (pca.truncate(2), pca.truncate(2).align(kl.fit(X, 2)._replace(components=-pca.components[:2]))):
        model.save(file := io.BytesIO())
        for copy in (model, kl.load(file), pickle.loads(pickle.dumps(model))):
            assert_allclose(copy.reconstruct(X), reference(X, w, True, 2)[3], atol=1e-9)
            assert_array_equal(copy.column_weights, w)


@pytest.mark.parametrize("shape", [(400, 8), (40, 90)])
@pytest.mark.parametrize("scale", [False, True])
def test_gaps_leave_the_weighted_fit_near_that_of_the_complete_table(shape, scale):
    X, w = table(*shape), weights_for(shape[1])
    gappy = np.where(np.random.default_rng(1).random(shape) < 0.05, np.nan, X)
    gappy[:, 1] = np.nan
    pca = kl.fit(gappy, 3, scale=scale, column_weights=w, missing="fit")
    assert_allclose(pca.eigenvalues, reference(X, w, scale, 3)[0], rtol=0.06)
    assert np.isnan(pca.mean).tolist() == [j == 1 for j in range(shape[1])]
    filled, gaps = pca.impute(gappy), np.isnan(gappy[:, -2])
    assert_array_equal(filled[~gaps, -2], X[~gaps, -2])
    assert_allclose(filled[gaps, -2], pca.reconstruct(gappy, missing="fit")[gaps, -2], rtol=1e-9)
    assert np.std(filled[gaps, -2] - X[gaps, -2]) < 0.5 * X[:, -2].std()
    masked = np.ma.masked_array(X, np.isnan(gappy))
    assert_allclose(kl.fit(masked, 3, scale=scale, column_weights=w, missing="fit").impute(gappy), filled, rtol=1e-9)


def test_a_complete_table_has_the_same_fit_if_gaps_are_allowed():
    X, w = table(100, 7), weights_for(7)
    pca = kl.fit(X, 2, column_weights=w, missing="fit")
    assert_allclose(pca.reconstruct(X), reference(X, w, False, 2)[3], atol=1e-9)


def test_names_label_an_array_pick_from_a_table_and_match_the_weights():
    X, names = table(50, 4), list("abcd")
    frame, w = pd.DataFrame(X, columns=names), pd.Series([4.0, 3, 0, 1], list("dcba"))
    expected = kl.fit(X, 2, column_weights=[1, 0, 3, 4]).transform(X)
    for data in (X, sparse.csr_array(X), frame[names[::-1]].assign(note="x")):
        pca = kl.fit(data, 2, feature_names=np.array(names), column_weights=w)
        assert pca.feature_names == ("a", "b", "c", "d")
        assert_allclose(pca.transform(frame[names[::-1]]), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column_weights": [1, 1]}, "has 2 values, but X has 4"),
        ({"column_weights": [1, -1, 1, 1]}, "-1.0 for column 1"),
        ({"column_weights": [1, np.nan, 1, 1]}, "must be finite"),
        ({"column_weights": [0, 0, 0, 0]}, "0 for every column"),
        ({"column_weights": [1, 1, 0, 0], "n_components": 3}, "only 2 columns have a weight"),
        ({"column_weights": [0, 1, 1, 1]}, "row 5, column 3"),
        ({"column_weights": [1, 1, 1, 0]}, "row 5, column 3"),
        ({"feature_names": ["a", "b"]}, "has 2 names, but X has 4"),
        ({"feature_names": list("abca")}, "2 columns named 'a'"),
        ({"feature_names": "abcd"}, "must be a list"),
    ],
)
def test_bad_weights_and_names_are_refused(options, message):
    X = table(20, 4)
    X[5, 3] = np.nan
    with pytest.raises((ValueError, TypeError), match=message):
        kl.fit(X, **options)
