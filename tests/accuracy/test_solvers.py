"""Every solver gives the same answer, on every route."""

import karhunen as kl
import mpmath
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import SOLVERS, assert_orthonormal, correlated, lapack, rotation, with_spectrum

each_solver = pytest.mark.parametrize("solver", SOLVERS)
SHAPES = [
    (2, 1),
    (2, 5),
    (7, 3),
    (9, 8),
    (150, 4),
    (33, 17),
    (20, 24),
    (20, 25),
    (300, 33),
    (40, 130),
    (1100, 65),
    (35, 2100),
]


@each_solver
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f4", "C"), ("f4", "F")])
@pytest.mark.parametrize("full_rank", [True, False])
def test_solvers_agree_with_lapack_on_values_and_signs(solver, shape, dtype, order, full_rank):
    most = min(shape[0] - 1, shape[1])
    rank = most if full_rank else (most + 1) // 2
    X = (with_spectrum(1 / np.arange(1, rank + 1), *shape) + 0.5).astype(dtype, order)
    values, components = lapack(X)
    for kept in (None, min(3, most)):
        pca = kl.fit(X, kept, solver=solver)
        assert_allclose(pca.eigenvalues, values[: kept or most], rtol=0, atol=1e-12 if dtype == "f8" else 1e-6)
        assert pca.rank == min(rank, kept or rank)
        assert_allclose(pca.components[: pca.rank], components[: pca.rank], atol=1e-7 if dtype == "f8" else 1e-4)
        assert_orthonormal(pca.components)
        assert solver in ("auto", pca.solver)
        assert (pca.spectrum is None) == (solver in ("power", "krylov"))


@each_solver
@pytest.mark.parametrize("shape", [(50, 7), (14, 40)])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("scale", [False, True, "vector"])
@pytest.mark.parametrize("ddof", [0, 1, 2.5])
def test_options_agree_with_lapack(solver, shape, center, scale, ddof):
    X = correlated(*shape)
    options = {"center": center, "scale": np.linspace(0.5, 3, shape[1]) if scale == "vector" else scale, "ddof": ddof}
    pca, (values, components) = kl.fit(X, solver=solver, **options), lapack(X, **options)
    assert pca.n_components == min(shape[0] - center, shape[1])
    assert_allclose(pca.eigenvalues, values[: pca.n_components], rtol=1e-9)
    assert_allclose(pca.transform(X), (X - pca.mean) / pca.scale @ components[: pca.n_components].T, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "kept"), [((2000, 700), 5), ((700, 2000), 5), ((900, 820), None), ((5000, 300), 60), ((260, 900), 100)]
)
@pytest.mark.parametrize("decay", [0, 1.5])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_auto_is_right_on_large_data(shape, kept, decay, dtype):
    X = correlated(*shape, decay=decay).astype(dtype)
    pca, (values, _) = kl.fit(X, kept), lapack(X)
    k, tolerance = pca.n_components, 1e-12 if dtype == "f8" else 1e-5
    assert_allclose(pca.eigenvalues, values[:k], rtol=0, atol=tolerance * values[0])
    assert_allclose(np.cov(pca.transform(X).T), np.diag(values[:k]), rtol=0, atol=tolerance * values[0])
    assert pca.residual_variance == pytest.approx(values[k:].sum(), abs=tolerance * values.sum())
    assert_orthonormal(pca.components)


SPECTRA = {
    "repeated": [5] * 20 + list(np.linspace(1, 0.1, 130)),
    "repeated across the cut": [9, 8] + [5] * 60 + list(np.linspace(4, 0.1, 88)),
    "1e-8 apart": list(1 + 1e-8 * np.arange(40)[::-1]) + [0.5] * 110,
    "all equal": [1] * 150,
    "flat": list(np.linspace(1, 0.99, 150)),
    "rank below k": [3, 2, 1],
}


@each_solver
@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("shape", [(400, 240), (240, 1000)])
def test_awkward_spectra_converge(solver, name, shape):
    values, X = np.append(SPECTRA[name], np.zeros(24)), with_spectrum(SPECTRA[name], *shape)
    pca = kl.fit(X, 24, solver=solver)
    assert_allclose(pca.eigenvalues, values[:24], rtol=1e-9)
    assert_allclose(pca.components @ np.cov(X.T), values[:24, None] * pca.components, atol=1e-8)
    assert_orthonormal(pca.components)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("spread", [1e-6, 1e-5, 1e-4])
def test_lanczos_resolves_a_cluster_larger_than_its_basis(container, spread):
    cluster = np.sort(1 + spread * np.random.default_rng(0).random(130))[::-1]
    X = with_spectrum(np.append(cluster, np.linspace(0.99, 0.1, 240)), 400, 380)
    assert_allclose(kl.fit(container(X), 2, solver="krylov").eigenvalues, cluster[:2], rtol=1e-9)


def lapack_test_matrices(size):
    """The families of LAPACK's tests for symmetric eigensolvers."""
    eps, Q = np.finfo(float).eps, rotation(size, size, size)
    yield from (np.zeros((size, size)), np.eye(size))
    for values in (np.linspace(1, eps, size), np.geomspace(1, eps, size), np.append(1, np.full(size - 1, eps))):
        for signs in (1, (-1) ** np.arange(size)):
            rotated = (Q * values * signs) @ Q.T
            yield from (np.diag(values * signs), (rotated + rotated.T) / 2)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 65])
@pytest.mark.parametrize("magnitude", [1, 2.0**1000, 2.0**-960])
def test_jacobi_passes_the_acceptance_test_of_lapack(size, magnitude):
    unit = size * np.finfo(float).eps
    for A in lapack_test_matrices(size):
        values, V = kl.linalg.jacobi_eigh(A * magnitude)
        assert np.linalg.norm(A - (V * (values / magnitude)) @ V.T, 1) <= 50 * unit * np.linalg.norm(A, 1)
        assert np.linalg.norm(np.eye(size) - V @ V.T, 1) < 50 * unit
        assert_array_equal(values, np.sort(values)[::-1])


@pytest.mark.parametrize("size", [9, 10, 15, 32])
def test_jacobi_finds_every_eigenvalue_of_a_graded_matrix_to_its_own_size(size):
    sizes = np.random.default_rng(0).permutation(np.logspace(-15, 15, size))
    A = np.corrcoef(correlated(200, size).T) * np.outer(sizes, sizes)
    A = np.tril(A) + np.tril(A, -1).T
    with mpmath.workdps(90):
        exact = sorted(map(float, mpmath.eigsy(mpmath.matrix(A.tolist()), eigvals_only=True)), reverse=True)
    assert_allclose(kl.linalg.jacobi_eigh(A)[0], exact, rtol=1e-13)


@pytest.mark.parametrize("size", [7, 12, 31, 32])
def test_jacobi_leaves_uncoupled_rows_exact_and_equal_values_in_their_order(size):
    A = np.eye(size)
    A[1:5, 1:5] = np.cov(correlated(50, 4).T) + 2 * np.eye(4)
    values, V = kl.linalg.jacobi_eigh(A)
    assert_array_equal(values[4:], 1)
    assert_array_equal(V[:, 4:], np.delete(np.eye(size), [1, 2, 3, 4], axis=1))


@pytest.mark.parametrize("magnitude", [1, 1e300, 1e-300])
@pytest.mark.parametrize(("size", "count"), [(1, 1), (6, 6), (80, 5)])
def test_power_eigh_finds_the_leading_pairs(size, count, magnitude):
    A = np.atleast_2d(np.cov(correlated(200, size).T))
    values, V = kl.linalg.power_eigh(A * magnitude, count)
    expected = kl.linalg.jacobi_eigh(A)
    assert_allclose(values / magnitude, np.linalg.eigvalsh(A)[::-1][:count], rtol=1e-12)
    assert_allclose(V, expected[1][:, :count], atol=1e-8)


@pytest.mark.parametrize("cols", [1, 3, 8, 15, 33, 200, 810])
@pytest.mark.parametrize("order", ["C", "F"])
def test_covariance_is_that_of_numpy(cols, order):
    X = np.asarray(correlated(1501, cols), order=order)
    weights, counts = np.linspace(0, 2, 1501), np.arange(1501) % 4
    assert_allclose(kl.linalg.covariance(X), np.cov(X.T), atol=1e-14)
    assert_allclose(kl.linalg.covariance(X.astype("f4")), np.cov(X.astype("f4").T), atol=1e-6)
    assert_allclose(kl.linalg.covariance(X, center=False, ddof=0), X.T @ X / 1501, atol=1e-13)
    assert_allclose(
        kl.linalg.covariance(X, weights=weights, counts=counts),
        np.cov(X.T, aweights=weights, fweights=counts),
        atol=1e-14,
    )


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("start", ["noise", "constant", "weightless"])
def test_a_long_table_is_right_whatever_its_start_suggests(wide, start):
    X, weights = correlated(6000, 700), np.ones(700 if wide else 6000)
    X[:700] = 1.0 if start == "constant" else 0.01 * np.random.default_rng(0).standard_normal((700, 700))
    X, scale = (X.T, np.full(6000, 2.0)) if wide else (X, np.full(700, 2.0))
    weights[: len(weights) // 8] = start != "weightless"
    Z = (X[weights > 0] - X[weights > 0].mean(axis=0)) / 2
    values = np.linalg.eigvalsh(Z @ Z.T if wide else Z.T @ Z)[::-1] / (len(Z) - 1)
    assert_allclose(kl.fit(X, 2, weights=weights, scale=scale).eigenvalues, values[:2], rtol=1e-9)


@pytest.mark.parametrize("shape", [(700, 230), (230, 700)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("ignored", [1.0, 1e308, np.nan])
def test_iterating_on_long_lines_keeps_offsets_scales_and_weights(shape, order, ignored):
    rng = np.random.default_rng(0)
    X = np.asarray(correlated(*shape) * rng.uniform(0.5, 2, shape[1]) + 1e14, order=order)
    weights = rng.random(shape[0]) * (np.arange(shape[0]) % 50 > 0)
    values, components = lapack(X, scale=True, weights=weights)
    X[::50] = ignored
    pca = kl.fit(X, 3, scale=True, weights=weights, solver="krylov")
    assert_allclose(pca.eigenvalues, values[:3], rtol=1e-9)
    assert_allclose(pca.components, components[:3], atol=1e-7)


@each_solver
@pytest.mark.parametrize("shape", [(20, 5), (5, 300)])
@pytest.mark.parametrize("scale", [1.0, 1e-20])
def test_a_huge_constant_column_beside_tiny_ones_counts_for_nothing(solver, shape, scale):
    X = correlated(*shape)
    X[:, 0] = 0
    extreme = X * 1e-300
    extreme[:, 0] = 1e300
    scales = np.where(np.arange(shape[1]) == 0, scale, 1)
    pca, plain = kl.fit(extreme, 2, solver=solver, scale=scales), kl.fit(X, 2)
    assert_allclose(pca.components, plain.components, atol=1e-7)
    for rows in extreme, scipy.sparse.csr_array(extreme):
        assert_allclose(pca.transform(rows) * 1e300, plain.transform(X), atol=1e-6)
