"""Rotations reach their optimum and keep what they must."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.multivariate.factor_rotation import rotate_factors
from support import B, correlated, dataset, run_python, signed, tables

each_method = pytest.mark.parametrize("method", ["varimax", "quartimax", "promax", "oblimin"])
SIMPLE = np.array([[0.9, 0], [0.8, 0], [0.7, 0], [0, 0.8], [0, 0.7], [0, 0.6]])


@each_method
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("simple", [SIMPLE, np.repeat([[0.8, 0], [0, 0.8]], 3, axis=0)])
def test_simple_structure_turned_by_45_degrees_is_turned_back(method, normalize, simple):
    turned = simple @ [[1, 1], [-1, 1]] / np.sqrt(2)
    loadings = kl.rotate(turned, method, normalize=normalize).loadings
    assert_allclose(loadings[:, np.argsort(-loadings[0])], simple, atol=1e-9)


@each_method
def test_a_row_of_zeros_stays_zero(method):
    loadings = kl.rotate(np.vstack([kl.fit(B, 2).loadings, [0, 0]]), method).loadings
    assert np.isfinite(loadings).all()
    assert_array_equal(loadings[-1], 0)


@each_method
def test_a_constant_column_has_no_say(method):
    X = dataset("wine")[0]
    padded = kl.rotate(kl.fit(np.column_stack([X, np.full(len(X), 0.1)]), 3, scale=True), method)
    assert_allclose(padded.loadings[:-1], kl.rotate(kl.fit(X, 3, scale=True), method).loadings, atol=1e-10)


@each_method
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("normalize", [True, False])
def test_scores_have_the_factor_correlations_and_rebuild_the_rows(method, scale, normalize):
    X = dataset("diabetes")[0]
    pca = kl.fit(X, 4, scale=scale)
    rotation = kl.rotate(pca, method, normalize=normalize)
    scores = rotation.transform(X)
    assert_allclose(np.cov(scores.T), rotation.factor_correlations, atol=1e-11)
    assert_allclose(scores @ rotation.loadings.T * pca.scale + pca.mean, pca.reconstruct(X), rtol=1e-10)
    assert_allclose(np.cov(scores.T, (X / pca.scale).T)[4:, :4], rotation.structure, atol=1e-10)
    assert_allclose(pca.loadings @ rotation.matrix, rotation.loadings, atol=1e-12)
    assert_allclose(rotation.transform(X[0]), scores[0], atol=1e-13)
    assert rotation.variances.sum() == pytest.approx(pca.eigenvalues.sum())
    assert (np.diff(rotation.variances) <= 0).all()
    assert_array_equal(rotation.loadings, signed(rotation.loadings.T).T)


@pytest.mark.parametrize(
    ("method", "theirs"), [("varimax", "varimax"), ("quartimax", "quartimax"), ("oblimin", "quartimin")]
)
def test_gradient_projection_cannot_improve_a_rotation(method, theirs):
    loadings = kl.fit(correlated(300, 60), 8, scale=True).loadings
    ours = kl.rotate(loadings, method, normalize=False)
    start = np.linalg.inv(ours.matrix).T
    arguments = (0, "oblique") if method == "oblimin" else ()
    polished = rotate_factors(loadings, "oblimin" if arguments else theirs, *arguments, T=start, tol=1e-9)[0]
    assert_allclose(ours.loadings, polished, atol=1e-8)


def test_promax_is_the_least_squares_fit_of_the_fourth_powers():
    pca = kl.fit(dataset("wine")[0], 4, scale=True)
    varimax = kl.rotate(pca).loadings
    U = np.linalg.lstsq(varimax, varimax * np.abs(varimax) ** 3, rcond=None)[0]
    expected = varimax @ U * np.sqrt(np.diag(np.linalg.inv(U.T @ U)))
    assert_allclose(
        np.sort(kl.rotate(pca, "promax").loadings, axis=1), np.sort(signed(expected.T).T, axis=1), atol=1e-12
    )


@each_method
@pytest.mark.parametrize(("factor", "offset"), [(1e300, 0), (1e-300, 0), (1e160, 0), (1, 1e9)])
def test_size_and_offset_change_no_rotation(method, factor, offset):
    X = B * factor + offset
    plain, moved = kl.rotate(kl.fit(B, 2), method), kl.rotate(kl.fit(X, 2), method)
    assert_allclose(moved.loadings / factor, plain.loadings, atol=1e-6)
    assert_allclose(moved.transform(X), plain.transform(B), atol=1e-6)
    assert_allclose(kl.rotate(kl.fit(X, 2).loadings, method).matrix, plain.matrix, atol=1e-6)
    assert kl.select.kaiser(moved) == kl.select.kaiser(plain)


@each_method
def test_a_component_without_variance_stays_out(method):
    X = np.column_stack([B, B[:, 0] + B[:, 1]])
    rotation = kl.rotate(kl.fit(X), method)
    assert_allclose(rotation.transform(X).var(axis=0, ddof=1), [1, 1, 1, 0], atol=1e-12)
    assert_allclose(rotation.loadings[:, :3], kl.rotate(kl.fit(X, 3), method).loadings, atol=1e-10)


@given(tables(max_cols=15), st.sampled_from(["varimax", "quartimax", "oblimin"]), st.booleans(), st.integers(1, 6))
def test_any_rotation_reproduces_the_same_matrix(X, method, normalize, count):
    pca = kl.fit(X, min(count, *X.shape), scale=method == "oblimin")
    rotation = kl.rotate(pca, method, normalize=normalize)
    assert_allclose(rotation.structure @ rotation.loadings.T, pca.reproduced(), atol=1e-10 * pca.eigenvalues[0])


@pytest.mark.parametrize(("seed", "ratio"), [(2, 30.0), (4, 30.0), (10, 10.0)])
def test_promax_of_graded_columns_has_the_structure_of_its_scores(seed, ratio):
    X = correlated(100, 5, seed) * ratio ** np.arange(5)
    pca = kl.fit(X, 3)
    rotation, deviations = kl.rotate(pca, "promax"), X.std(axis=0, ddof=1)[:, None]
    assert np.linalg.cond(rotation.matrix) > 1e4
    covariances = np.cov(X.T, rotation.transform(X).T)[:5, 5:]
    assert_allclose(rotation.structure / deviations, covariances / deviations, atol=1e-9)
    errors = (rotation.structure @ rotation.loadings.T - pca.reproduced()) / deviations / deviations.T
    assert np.abs(errors).max() < 1e-9
    assert rotation.variances.sum() == pytest.approx(pca.eigenvalues.sum(), rel=1e-9)


def test_float32_rows_give_float32_scores():
    rotation = kl.rotate(kl.fit(B, 2))
    scores = rotation.transform(B.astype("f4"))
    assert scores.dtype == np.float32
    assert_allclose(scores, rotation.transform(B), atol=1e-5)


def test_kaiser_holds_rotated_variances_against_the_mean_eigenvalue():
    pca = kl.fit(dataset("diabetes")[0], 5)
    rotation = kl.rotate(pca)
    assert kl.select.kaiser(rotation) == (rotation.variances > pca.total_variance / 10).sum() < 5


def unit_loadings(seed, size, count):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((300, count)) @ rng.standard_normal((count, size)) + 2 * rng.standard_normal((300, size))
    loadings = kl.fit(X, count, scale=True).loadings
    return loadings / np.linalg.norm(loadings, axis=1, keepdims=True)


def simplicity(loadings, method):
    squares = loadings**2
    return squares.var(axis=0).sum() if method == "varimax" else -np.triu(squares.T @ squares, 1).sum()


@pytest.mark.parametrize(("size", "count", "seeds"), [(25, 7, 30), (60, 20, 4)])
@pytest.mark.parametrize(("method", "gamma"), [("varimax", 1), ("quartimax", 0)])
def test_the_usual_iteration_finds_no_better_optimum(size, count, seeds, method, gamma):
    for start in (unit_loadings(seed, size, count) for seed in range(seeds)):
        turned = start
        for _ in range(300):
            left, _, right = np.linalg.svd(start.T @ (turned**3 - gamma * turned * (turned**2).mean(axis=0)))
            turned = start @ left @ right
        assert simplicity(kl.rotate(start, method).loadings, method) >= simplicity(turned, method) - 1e-10


@pytest.mark.parametrize(("size", "count", "seeds"), [(25, 7, 10), (60, 20, 2)])
def test_gradient_projection_finds_no_better_oblimin(size, count, seeds):
    for start in (unit_loadings(seed, size, count) for seed in range(seeds)):
        theirs = rotate_factors(start, "oblimin", 0, "oblique")[0]
        assert simplicity(kl.rotate(start, "oblimin").loadings, "oblimin") >= simplicity(theirs, "oblimin") - 1e-10


def test_promax_of_a_tall_matrix_is_that_of_its_distinct_rows():
    loadings = unit_loadings(0, 20, 3)
    assert_allclose(kl.rotate(np.tile(loadings, (3000, 1)), "promax").matrix, kl.rotate(loadings, "promax").matrix)


def test_the_threads_do_not_change_a_rotation():
    code = (
        "import karhunen as kl, numpy as np; A = np.random.default_rng(0).standard_normal((300, 14));"
        "print([kl.rotate(A, method).matrix.tobytes() for method in ('varimax', 'quartimax', 'oblimin')])"
    )
    assert run_python(code, KARHUNEN_NUM_THREADS="1") == run_python(code, KARHUNEN_NUM_THREADS="3")


@pytest.mark.parametrize("count", [4, 8])
def test_oblimin_of_graded_loadings_has_no_slope(count):
    loadings = np.linalg.qr(np.random.default_rng(0).standard_normal((40, count)))[0] * np.logspace(0, -3, count)
    rotation = kl.rotate(loadings / np.linalg.norm(loadings, axis=1, keepdims=True), "oblimin")
    L = rotation.loadings
    # Jennrich's condition: Lᵀ G Φ⁻¹ is diagonal, for the derivative G of the criterion by the loadings.
    moments = L.T @ (L * (np.square(L).sum(axis=1, keepdims=True) - np.square(L)))
    assert_allclose(moments, moments.diagonal()[:, None] * rotation.factor_correlations, atol=1e-9 * np.sum(L**4))
