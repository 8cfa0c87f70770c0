"""The table of docs/accuracy.md, against mpmath, and inputs that break other libraries."""

import karhunen as kl
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import SOLVERS, B, assert_orthonormal, correlated, exact_eigenvalues, lapack, rotation, with_spectrum

each_solver = pytest.mark.parametrize("solver", SOLVERS)
each_shape = pytest.mark.parametrize("shape", [(200, 3), (60, 12), (12, 60)])


@each_solver
@each_shape
@pytest.mark.parametrize(("dtype", "offset", "tolerance"), [("f8", 1e9, 1e-12), ("f8", 1e14, 1e-12), ("f4", 1e4, 1e-5)])
def test_a_large_offset_costs_no_accuracy(solver, shape, dtype, offset, tolerance):
    X = (correlated(*shape) + offset).astype(dtype)
    pca, exact = kl.fit(X, solver=solver), exact_eigenvalues(X)
    assert_allclose(pca.eigenvalues, exact[: pca.n_components], rtol=0, atol=tolerance * exact[0])
    assert_allclose(pca.transform(X).var(axis=0, ddof=1), pca.eigenvalues, rtol=0, atol=10 * tolerance * exact[0])
    assert_allclose(pca.transform(X).mean(axis=0), 0, atol=10 * tolerance)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("cols", [2, 20])
def test_millions_of_float32_rows_lose_nothing(order, cols):
    corners = np.array([[102, 101], [102, 99], [98, 101], [98, 99]], np.float32)
    X = np.tile(corners, (5_000_000 // cols, cols // 2)).copy(order)
    assert_allclose(kl.fit(X, 2, ddof=0).eigenvalues, np.array([4, 1]) * cols / 2, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("where", [0, 2500, 19_999])
def test_a_stray_row_does_not_spoil_the_other_directions(dtype, where):
    X = correlated(20_000, 12).astype(dtype)
    X[where, 0] = 1e9
    assert_allclose(kl.fit(X).eigenvalues, lapack(X)[0], rtol=1e-5 if dtype == "f4" else 1e-8)


@each_shape
@pytest.mark.parametrize(("dtype", "offset"), [("i8", 2**60), ("i8", -(2**63) + 100), ("u8", 2**64 - 100)])
def test_integers_too_large_for_a_float_keep_their_differences(shape, dtype, offset):
    small = np.random.default_rng(0).integers(0, 4, shape)
    small[:, -1] = 3
    X = small.astype(dtype) + np.array(offset, dtype)
    pca, plain = kl.fit(X, 2), kl.fit(small, 2)
    assert_allclose(pca.spectrum, plain.spectrum, rtol=0, atol=1e-13)
    assert_allclose(pca.transform(X), plain.transform(small), atol=1e-11)


@each_solver
@each_shape
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("factor", [1e300, 1e160, 1e80, 1e-80, 1e-160, 1e-300])
def test_the_size_of_the_data_changes_only_the_eigenvalues(solver, shape, scale, factor):
    X = correlated(*shape)
    pca, plain = kl.fit(X * factor, 2, scale=scale, solver=solver), kl.fit(X, 2, scale=scale)
    assert_allclose(pca.components, plain.components, atol=1e-8)
    assert_allclose(pca.explained_variance_ratio, plain.explained_variance_ratio, rtol=1e-12)
    assert_allclose(pca.transform(X * factor, whiten=True), plain.transform(X, whiten=True), atol=1e-8)
    assert_allclose(pca.reconstruct(X * factor) / factor, plain.reconstruct(X), atol=1e-8)
    with np.errstate(over="ignore"):
        assert_allclose(
            pca.eigenvalues, plain.eigenvalues * (1 if scale else factor) * (1 if scale else factor), atol=1e-322
        )


@pytest.mark.parametrize("factor", [1e-36, 1e-20, 1e20, 1e36])
@pytest.mark.parametrize("shape", [(9000, 20), (30, 4000)])
def test_float32_squares_beyond_its_range_are_right(factor, shape):
    X = (correlated(*shape) * factor).astype("f4")
    pca = kl.fit(X, 3)
    assert_allclose(pca.eigenvalues, lapack(X)[0][:3], rtol=1e-5)
    assert_allclose(pca.transform(X, whiten=True).std(axis=0, ddof=1), 1, rtol=1e-4)


def test_cells_whose_difference_overflows_are_fitted():
    X = B / np.abs(B).max() * 1.7e308
    assert_allclose(kl.fit(X).components, kl.fit(B).components, atol=1e-13)
    assert_allclose(kl.fit(X).transform(X, whiten=True), kl.fit(B).transform(B, whiten=True), atol=1e-12)


@pytest.mark.parametrize("cols", [3, 4, 9, 40])
@pytest.mark.parametrize("kept", [None, 2])
@pytest.mark.parametrize("seed", [0, 1])
def test_columns_of_very_different_sizes_keep_every_eigenvalue(cols, kept, seed):
    sizes = np.random.default_rng(seed).permutation(np.logspace(0, 12, cols))
    X = correlated(3 * cols, cols, seed, decay=0.5) * sizes
    pca, exact = kl.fit(X, kept), exact_eigenvalues(X)
    assert_allclose(pca.spectrum, exact, rtol=1e-10)
    assert_orthonormal(pca.components)
    whitened = pca.transform(X, whiten=True)
    assert_allclose(np.cov(whitened.T), np.eye(pca.n_components), atol=1e-8)
    assert_allclose(pca.correlations, np.corrcoef(X.T, whitened.T)[:cols, cols:], atol=1e-8)
    assert_allclose(kl.fit_covariance(np.cov(X.T)).eigenvalues, exact, rtol=1e-10)


def test_a_cluster_of_columns_300_times_smaller_keeps_the_promise_with_room_to_spare():
    rng = np.random.default_rng(0)
    for cols in rng.integers(20, 70, 100):
        X = rng.standard_normal((3 * cols, cols))
        X = (np.linalg.qr(X - X.mean(axis=0))[0] + 1e-9 * X) * 300.0 ** rng.integers(0, 2, cols)
        assert_allclose(kl.fit(X).eigenvalues, kl.fit(X, solver="jacobi").eigenvalues, rtol=1e-11)


@pytest.mark.parametrize(("rows", "cols", "kept"), [(1500, 300, None), (4000, 1200, 6), (600, 300, 6)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-5)])
def test_a_few_huge_columns_among_many_leave_the_others_right(rows, cols, kept, dtype, tolerance):
    X = correlated(rows, cols, decay=0.7)
    X[:, [7, 100, 200]] *= [1e12, 1e9, 1e6]
    X = X.astype(dtype)
    # With the columns in order of size, QR separates the scales, and each block is then well conditioned.
    Z = X[:, np.argsort(-X.std(axis=0, dtype="f8"))].astype("f8")
    R = np.linalg.qr(Z - Z.mean(axis=0), mode="r") / np.sqrt(rows - 1)
    small = np.linalg.svd(R[3:, 3:], compute_uv=False) ** 2
    assert_allclose(kl.fit(X, kept).eigenvalues[3:], small[: (kept or cols) - 3], rtol=tolerance)


@pytest.mark.parametrize("shape", [(200, 3), (50, 10), (10, 50), (100, 40)])
@pytest.mark.parametrize("seed", [0, 1])
def test_nearly_dependent_columns_keep_their_small_eigenvalues(shape, seed):
    count = min(shape[0] - 1, shape[1])
    X = with_spectrum(np.logspace(0, -15.9, count), *shape, seed)
    pca = kl.fit(X)
    assert_allclose(pca.eigenvalues, exact_eigenvalues(X)[:count], rtol=1e-6)
    assert_orthonormal(pca.components)
    assert_allclose(np.cov(pca.transform(X, whiten=True).T), np.eye(count), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "kept"), [((900, 300), None), ((300, 900), None), ((3000, 1000), 8), ((500, 260), 8)]
)
@pytest.mark.parametrize(("dtype", "least", "tolerance"), [("f8", -15, 1e-6), ("f4", -5.9, 1e-3)])
def test_steep_spectra_are_right_on_every_route(shape, kept, dtype, least, tolerance):
    X = with_spectrum(np.logspace(0, least, kept or 299), *shape).astype(dtype)
    pca = kl.fit(X, kept or 299)
    assert_allclose(pca.eigenvalues, lapack(X)[0][: pca.n_components], rtol=tolerance)
    assert_orthonormal(pca.components)


@each_solver
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_a_tiny_residual_variance_is_measured(solver, shape):
    X = with_spectrum([3, 2, 1] + [1e-18] * 20, *shape)
    assert kl.fit(X, 3, solver=solver).residual_variance == pytest.approx(2e-17, rel=1e-2, abs=0)
    assert kl.fit(with_spectrum([3, 2, 1], *shape), 3, solver=solver).relative_error < 1e-10


@each_solver
@pytest.mark.parametrize("column", [0.1, 1e300, np.where(np.arange(200) % 2, 0.3, 0.1 + 0.2)])
def test_a_constant_column_adds_nothing(solver, column):
    pca = kl.fit(np.column_stack([B, np.broadcast_to(column, 200)]), scale=True, solver=solver)
    assert (pca.total_variance, pca.eigenvalues[3], pca.scale[3], pca.rank) == (3, 0, 1, 3)
    assert_allclose(pca.eigenvalues[:3], kl.fit(B, scale=True).eigenvalues, rtol=1e-12)
    assert_array_equal(pca.correlations[3], 0)


@each_solver
@each_shape
@pytest.mark.parametrize("scale", [False, True])
def test_constant_data_explains_nothing(solver, shape, scale):
    X = np.full(shape, 0.1)
    pca = kl.fit(X, scale=scale, solver=solver)
    for values in (
        pca.eigenvalues,
        pca.cumulative_variance_ratio,
        pca.relative_error,
        pca.transform(X + 1, whiten=True),
    ):
        assert_array_equal(values, 0)
    assert_orthonormal(pca.components)


@each_solver
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("shape", [(200, 3), (20_000, 16)])
def test_a_dependent_column_whitens_to_zero(solver, dtype, offset, shape):
    X = (correlated(*shape) + offset).astype(dtype)
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    pca = kl.fit(X, solver=solver)
    assert pca.rank == shape[1]
    assert_array_equal(pca.transform(X[::-1] ** 2, whiten=True)[:, -1], 0)


@pytest.mark.parametrize("seed", range(10))
def test_a_small_eigenvalue_does_not_lift_the_zeros_beside_it(seed):
    rng = np.random.default_rng(seed)
    time, (a, b) = 1.7e9 + 3e7 * rng.random(1000), rng.random((2, 1000))
    assert kl.fit(np.column_stack([time, time + a, a, b, time + b])).rank == 3
    assert kl.fit(with_spectrum([1, 1e-8], 100, 20, seed)).rank == 2


def test_streams_of_graded_columns_or_heavy_rows_have_no_false_rank():
    rng = np.random.default_rng(0)
    for graded in [True, False] * 400:
        X = rng.standard_normal((100, 4)) @ rng.standard_normal((4, 12))
        X, weights = (X * 10 ** rng.uniform(-6, 6, 12), None) if graded else (X, np.exp(3 * rng.standard_normal(100)))
        assert kl.Moments().update(X, weights=weights).fit().rank <= 4


def test_a_batch_of_graded_columns_has_no_false_rank():
    rng = np.random.default_rng(0)
    stack = rng.standard_normal((3000, 30, 1)) * 10 ** rng.uniform(-6, 6, (3000, 1, 4))
    assert_array_equal(kl.fit_many(stack).eigenvalues[:, 1:], 0)


@pytest.mark.parametrize("solver", ["auto", "krylov", "power"])
@pytest.mark.parametrize("hidden", [False, True])
def test_a_tight_cluster_does_not_hide_its_largest_eigenvalues(solver, hidden):
    top = np.r_[1e-8, np.zeros(199)] if hidden else np.linspace(3e-9, 0, 200)
    values, Q = np.r_[1 + top, np.full(200, 0.3)], rotation(400, 400)
    pca = kl.fit_covariance((Q * values) @ Q.T, 3, solver=solver)
    assert_allclose(pca.eigenvalues, values[:3], rtol=0, atol=1e-9)


def assert_eigenpairs(pca, X, **options):
    values, vectors = lapack(X, **options)
    images = pca.components @ (vectors.T * values) @ vectors
    assert_allclose(images, pca.eigenvalues[:, None] * pca.components, rtol=0, atol=1e-12 * values[0])
    assert_orthonormal(pca.components)


@pytest.mark.parametrize("solver", ["auto", "jacobi"])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_vanishing_weights_leave_the_components_of_wide_data_right(solver, container):
    weights = 0.1 ** np.arange(60)
    for seed in range(8):
        X = np.random.default_rng(seed).standard_normal((60, 200))
        assert_eigenpairs(kl.fit(container(X), weights=weights, solver=solver), X, weights=weights)


@pytest.mark.parametrize("solver", ["auto", "jacobi"])
@pytest.mark.parametrize("decades", [16, 30])
def test_a_dependency_among_vanishing_columns_leaves_the_components_right(solver, decades):
    for seed in range(8):
        X = np.random.default_rng(seed).standard_normal((200, 60)) * np.logspace(0, -decades, 60)
        X[:, 0] = -X[:, 1:] @ np.logspace(0, -decades, 59)
        assert_eigenpairs(kl.fit(X, solver=solver), X)


@each_solver
def test_tied_entries_give_the_same_signs_however_the_rows_are_ordered(solver):
    rng = np.random.default_rng(0)
    for _ in range(50):
        pca = kl.fit(rng.permutation(B[:, :2]), scale=True, solver=solver)
        assert_array_equal(np.sign(pca.components), [[1, 1], [1, -1]])


@each_solver
def test_pure_noise_gets_exact_eigenvalues(solver):
    X = np.random.default_rng(0).standard_normal((600, 520) if solver != "jacobi" else (150, 130))
    assert_allclose(kl.fit(X, 10, solver=solver).eigenvalues, lapack(X)[0][:10], rtol=1e-12)
