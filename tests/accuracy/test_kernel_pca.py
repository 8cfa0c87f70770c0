"""Kernel PCA against dense solves, published figures and ordinary PCA."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import pairwise_kernels
from support import correlated, dataset, signed

KERNELS = {
    "rbf": {"gamma": 0.3},
    "laplacian": {"gamma": 0.2},
    "poly": {"gamma": 0.4, "degree": 3, "coef0": 0.7},
    "cosine": {},
    "linear": {},
}


def dense(K, count, new=None):
    """The variances and scores by LAPACK, and the scores of the rows whose kernel is `new`."""
    J = np.eye(len(K)) - 1 / len(K)
    values, vectors = np.linalg.eigh(J @ K @ J)
    values, vectors = values[::-1][:count], signed(vectors.T[::-1][:count]).T
    placed = None if new is None else (new - K.mean(axis=0)) @ J @ vectors / np.sqrt(values)
    return values / (len(K) - 1), vectors * np.sqrt(values.clip(0)), placed


def test_the_iris_has_its_known_eigenvalues():
    model = kl.fit_kernel(load_iris().data, 2, gamma=0.25)
    assert_allclose(model.eigenvalues * 149, [48.1105156, 19.0942943], atol=1e-7, rtol=0)


@pytest.mark.parametrize("shape", [(9, 5), (129, 4), (300, 7), (40, 600)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_matches_a_dense_solve(kernel, shape):
    rows = np.random.default_rng(0).standard_normal((shape[0] + 131, shape[1])) * 2 / np.sqrt(shape[1]) + 0.1
    X, new, options = rows[131:], rows[:131], KERNELS[kernel]
    K, across = (pairwise_kernels(part, X, metric=kernel, **options) for part in (X, new))
    values, scores, placed = dense(K, 3, across)
    for model, given in [
        (kl.fit_kernel(X, 3, kernel=kernel, **options), new),
        (kl.fit_kernel(K, 3, kernel="precomputed"), across),
    ]:
        assert_allclose(model.eigenvalues, values, rtol=1e-10)
        assert_allclose(model.scores, scores, atol=1e-7)
        assert_allclose(model.transform(given), placed, atol=1e-7)
        assert_allclose(model.explained_variance_ratio, values * (len(X) - 1) / (K.trace() - K.mean() * len(X)))


@pytest.mark.parametrize("count", [4, 60])
def test_an_indefinite_kernel_gives_its_algebraically_largest_pairs(count):
    K = np.random.default_rng(1).standard_normal((60, 60))
    K = K + K.T - 30 * np.outer(*[np.cos(np.arange(60))] * 2)
    model, (values, scores, _) = kl.fit_kernel(K, count, kernel="precomputed"), dense(K, count)
    assert_allclose(model.eigenvalues, values, atol=1e-12)
    assert_allclose(model.scores, scores, atol=1e-6)


@pytest.mark.parametrize("count", [1, 11, 150])
@pytest.mark.parametrize("size", [257, 603])
def test_a_flat_and_a_steep_spectrum_match_a_dense_solve_for_few_axes_and_for_many(size, count):
    rng = np.random.default_rng(size)
    vectors = np.linalg.qr(rng.standard_normal((size, size)))[0]
    for spectrum in (np.linspace(1, -1, size), 0.9 ** np.arange(size)):
        K = (vectors * spectrum) @ vectors.T
        model, values = kl.fit_kernel(K, count, kernel="precomputed"), dense(K, count)[0]
        assert_allclose(model.eigenvalues, values, rtol=1e-8, atol=1e-17)
        assert_allclose(model.transform(K), model.scores, atol=1e-8)


def test_small_and_repeated_eigenvalues_are_found():
    line = np.random.default_rng(2).uniform(0, 1, (400, 1))
    values = dense(np.exp(-4 * cdist(line, line) ** 2), 10)[0]
    model = kl.fit_kernel(line, 10, gamma=4)
    assert values[-1] < 1e-8 * values[0]
    assert_allclose(model.eigenvalues, values, rtol=1e-5)
    assert_allclose(model.transform(line), model.scores, atol=1e-9)
    assert_allclose(kl.fit_kernel(line, 12, gamma=1e16).eigenvalues, 1 / 399)


@pytest.mark.parametrize("scale", [False, True])
def test_a_linear_kernel_gives_the_scores_of_a_pca(scale):
    X = dataset("wine")[0] + 1e7
    model, pca = kl.fit_kernel(X, 15, kernel="linear", scale=scale), kl.fit(X, scale=scale)
    assert_allclose(model.eigenvalues, [*pca.eigenvalues, 0, 0], rtol=1e-9)
    assert_allclose(model.scores[:, :13], signed(pca.transform(X).T).T, atol=1e-8)
    assert_allclose(model.transform(X), model.scores, atol=1e-9)


@pytest.mark.parametrize(("kernel", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_gamma_is_one_over_the_median_distance_between_distinct_rows(kernel, metric):
    X = np.vstack([correlated(50, 3), np.zeros((150, 3))])
    distances = pdist(X, metric)
    assert kl.fit_kernel(X, 2, kernel=kernel).gamma == pytest.approx(1 / np.median(distances[distances > 0]))


@pytest.mark.parametrize("unit", [1e-290, 1e-150, 1e150, 1e290])
@pytest.mark.parametrize("kernel", KERNELS)
def test_units_cost_no_accuracy(kernel, unit):
    X = correlated(50, 3)
    model, factor = kl.fit_kernel(X * unit, 2, kernel=kernel), unit if kernel == "linear" else 1
    expected = kl.fit_kernel(X, 2, kernel=kernel).scores
    assert_allclose(model.scores / factor, expected, atol=1e-9)
    assert_allclose(model.transform(X * unit) / factor, expected, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_a_precomputed_kernel_may_have_any_unit(unit):
    K = pairwise_kernels(correlated(30, 3), metric="rbf")
    model = kl.fit_kernel(K * unit, 2, kernel="precomputed")
    assert_allclose(model.transform(K * unit) / np.sqrt(unit), dense(K, 2)[1], atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_an_offset_costs_no_accuracy(kernel):
    X = np.random.default_rng(3).integers(0, 30, (80, 3))
    model = kl.fit_kernel(X + 2**60, 2, kernel=kernel)
    assert_allclose(model.scores, kl.fit_kernel(X, 2, kernel=kernel).scores, atol=1e-9)
    assert_allclose(model.transform(X + 2**60), model.scores, atol=1e-9)


@pytest.mark.parametrize("landmarks", [None, 9])
def test_a_polynomial_kernel_far_from_the_origin_gives_the_pca_of_its_features(landmarks):
    X = np.random.default_rng(3).integers(0, 30, (80, 2)) + 10**8
    x, y = X.T
    # The features of (x @ y + 1)**2, with those that weigh the root of 2 given twice. Integers keep them exact.
    pca = kl.fit(np.column_stack([x * x, y * y, x * y, x * y, x, x, y, y]), 2)
    model = kl.fit_kernel(X, 2, kernel="poly", gamma=1, degree=2, landmarks=landmarks)
    assert_allclose(model.eigenvalues, pca.eigenvalues, rtol=1e-9)
    assert_allclose(model.transform(X), model.scores, atol=1e-8 * model.scores.max())


def test_a_matrix_too_large_to_keep_is_rebuilt_exactly():
    X = correlated(11_500, 3)
    model = kl.fit_kernel(X, 2, kernel="poly", gamma=1, degree=1)
    assert_allclose(model.scores, signed(kl.fit(X, 2).transform(X).T).T, atol=1e-9)


def test_far_clusters_and_an_outlier_cost_no_accuracy():
    X = np.random.default_rng(4).standard_normal((90, 2))
    X[:40] += 1e7
    X[-1] = 1e18
    expected = dense(np.exp(-cdist(X, X, "sqeuclidean")), 3)[0]
    assert_allclose(kl.fit_kernel(X, 3, gamma=1).eigenvalues, expected, rtol=1e-9)


@pytest.mark.parametrize(("kernel", "slope"), [("rbf", 2), ("poly", 3)])
def test_a_kernel_that_hardly_varies_tends_to_the_linear_one(kernel, slope):
    X = correlated(60, 3)
    model = kl.fit_kernel(X, 3, kernel=kernel, gamma=1e-30)
    assert_allclose(model.eigenvalues, slope * 1e-30 * kl.fit(X).eigenvalues, rtol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("landmarks", [None, 3])
def test_equal_rows_have_no_variance(kernel, landmarks):
    model = kl.fit_kernel(np.full((20, 2), 0.3), 2, kernel=kernel, landmarks=landmarks)
    assert not np.any([model.eigenvalues, model.explained_variance_ratio, model.transform([1, 2]), *model.scores])


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly"])
def test_landmarks_keep_their_error_bound(kernel):
    X = correlated(500, 4)
    exact, bounds = kl.fit_kernel(X, 4, kernel=kernel), []
    for count in (10, 30, 150, 10**9):
        model = kl.fit_kernel(X, 4, kernel=kernel, landmarks=count)
        shortfall, slack = exact.eigenvalues - model.eigenvalues, 1e-10 * exact.eigenvalues[0]
        assert -slack <= shortfall.min() <= shortfall.max() <= model.error_bound + slack
        assert_allclose(model.transform(X), model.scores, atol=1e-7)
        bounds.append(model.error_bound)
    assert bounds[0] > bounds[1] > bounds[2]
    assert_allclose(model.scores, exact.scores, atol=1e-6)
    # Cubic polynomials of four variables span 34 dimensions beside the constant.
    assert kernel != "poly" or model.n_landmarks == 34
