"""Pair weights of every kind against the literal double sum."""

import karhunen as kl
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from support import SOLVERS, B, assert_orthonormal, correlated, eigenvalue_tolerance, run_python, tables, with_spectrum

KINDS = ["matrix", "graph", "classes", "inverse"]
kinds = pytest.mark.parametrize("kind", KINDS)
seeds = st.integers(0, 2**32)


def inverse_distances(X, power, scale=1):
    i, j = np.triu_indices(len(X), 1)
    distances = np.linalg.norm((X[i] - X[j]) / scale, axis=1)
    return squareform(np.where(distances > 0, np.where(distances > 0, distances, 1) ** -power, 0))


def weights_of(kind, X, seed=0, scale=1):
    """Random weights of this kind, and their matrix."""
    rng, n = np.random.default_rng(seed), len(X)
    if kind == "inverse":
        power = [1, 2, 0.5, 3, 0, 7.3][seed % 6]
        return kl.InverseDistance(power), inverse_distances(X, power, scale)
    if kind == "classes":
        labels = np.r_[0, 1, rng.integers(0, rng.integers(1, n + 1), n - 2)]
        within, between = [(0, 1), (0.3, 2), (5, 0.1)][seed % 3]
        return kl.ClassWeights(labels, within, between), np.where(labels[:, None] == labels, within, between)
    pairs = rng.random(n * (n - 1) // 2)
    if kind == "graph":
        pairs[1:] *= rng.random(len(pairs) - 1) < 0.4
    return (sparse.csr_array if kind == "graph" else np.asarray)(squareform(pairs)), squareform(pairs)


def double_sum(X, D, pairs=None, scale=1):
    """The matrix by its definition."""
    X = np.asarray(X, np.float64)
    steps = (((X[i] - X[:i]) / scale, D[i, :i]) for i in range(len(X)))
    total = sum((step.T * weights) @ step for step, weights in steps)
    if isinstance(pairs, kl.InverseDistance):
        return total / (np.trace(total) or 1) * ((X - X[0]) / scale).var(axis=0, ddof=1).sum()
    return total / (2 * np.tril(D, -1).sum())


def exact_eigenvalues(X, D, pairs):
    """Those of the double sum, in 90-digit arithmetic."""
    with mpmath.workdps(90):
        cells, lower = (np.vectorize(mpmath.mpf)(np.asarray(a, float)) for a in (X, np.tril(D, -1)))
        laplacian = np.diag((lower + lower.T).sum(axis=1)) - lower - lower.T
        matrix = cells.T @ laplacian @ cells / (2 * lower.sum())
        if isinstance(pairs, kl.InverseDistance):
            matrix = matrix * (((cells - cells.sum(axis=0) / len(X)) ** 2).sum() / (len(X) - 1) / np.trace(matrix))
        return np.array([float(x) for x in mpmath.eigsy(mpmath.matrix(matrix.tolist()), eigvals_only=True)])[::-1]


def assert_decomposes(pca, matrix):
    values = np.linalg.eigvalsh(matrix)[::-1]
    tolerance = eigenvalue_tolerance(pca) * values[0]
    assert_allclose(pca.eigenvalues, values[: pca.n_components], rtol=0, atol=tolerance)
    assert_allclose(pca.components @ matrix, pca.components * pca.eigenvalues[:, None], rtol=0, atol=100 * tolerance)
    assert_allclose(
        [pca.total_variance, pca.eigenvalues.sum() + pca.residual_variance],
        np.trace(matrix),
        rtol=100 * eigenvalue_tolerance(pca),
    )
    assert_orthonormal(pca.components)


def assert_is_the_double_sum(X, pairs, D):
    expected = double_sum(X, D, pairs)
    sizes = np.sqrt(np.diag(expected))
    actual = kl.linalg.pairwise_covariance(X, pairs)
    assert np.all(np.abs(actual - expected) <= np.minimum(1e-10 * np.outer(sizes, sizes), 1e-12 * sizes @ sizes))
    assert_decomposes(kl.fit_pairwise(X, pairs), expected)


@kinds
@given(tables(), seeds)
def test_each_kind_of_weight_gives_the_double_sum(kind, X, seed):
    assert_is_the_double_sum(X, *weights_of(kind, X, seed))


@kinds
@given(tables(), seeds, st.booleans(), st.sampled_from(SOLVERS))
def test_the_mean_and_the_scale_are_ordinary_and_come_before_the_weights(kind, X, seed, given, solver):
    scale = np.random.default_rng(seed).uniform(0.1, 10, X.shape[1]) if given else True
    plain = kl.fit(X, scale=scale)
    pairs, D = weights_of(kind, X, seed, plain.scale)
    pca = kl.fit_pairwise(X, pairs, scale=scale, solver=solver)
    assert (pca.n_samples, pca.n_components) == (len(X), plain.n_components)
    assert_allclose(pca.scale, plain.scale, rtol=1e-13)
    assert np.all(np.abs(pca.mean - plain.mean) <= 1e-14 * np.abs(X).max(axis=0))
    assert_decomposes(pca, double_sum(X, D, pairs, plain.scale))


@given(tables(), st.booleans(), st.sampled_from([1e-310, 1e-200, 0.1, 1e308]))
def test_equal_pair_weights_give_the_plain_fit(X, scale, weight):
    plain, equal = kl.fit(X, scale=scale), np.full((len(X), len(X)), weight)
    for pairs in (equal, sparse.csc_array(equal), kl.ClassWeights(np.arange(len(X)) % 3, weight, weight)):
        assert_decomposes(kl.fit_pairwise(X, pairs, scale=scale), plain.reproduced())


@given(tables(), seeds, st.sampled_from([1, 8, 40]))
def test_products_of_masses_give_the_weighted_fit(X, seed, orders):
    masses = 10 ** np.random.default_rng(seed).uniform(-orders, orders, len(X))
    for pairs in (np.outer(masses, masses), sparse.coo_array(np.outer(masses, masses))):
        assert_decomposes(kl.fit_pairwise(X, pairs), kl.linalg.covariance(X, weights=masses))


@kinds
@pytest.mark.parametrize(("rows", "cols"), [(257, 1), (601, 2), (777, 17), (300, 130), (270, 290), (75, 400)])
def test_tables_of_many_tiles_give_the_double_sum(kind, rows, cols):
    X = correlated(rows, cols)
    pairs, D = weights_of(kind, X, cols)
    # This form is accurate enough on such data, and much quicker than the literal sum.
    if cols > 200:
        Z = X - X.mean(axis=0)
        matrix = Z.T @ (np.diag(D.sum(axis=1)) - D) @ Z / (2 * np.tril(D, -1).sum())
        matrix *= X.var(axis=0, ddof=1).sum() / np.trace(matrix) if kind == "inverse" else 1
        assert_allclose(kl.linalg.pairwise_covariance(X, pairs), matrix, rtol=0, atol=1e-13)
    else:
        assert_is_the_double_sum(X, pairs, D)
        matrix = kl.linalg.pairwise_covariance(X, pairs)
    assert_decomposes(kl.fit_pairwise(X, pairs, min(cols, 3)), matrix)


@pytest.mark.parametrize(("rows", "cols"), [(300, 3), (300, 20), (24, 30)])
@pytest.mark.parametrize("spread", [0.2, 1e-2, 1e-5, 1e-12])
def test_heavy_pairs_within_tight_and_distant_clusters_lose_nothing(rows, cols, spread):
    rng, labels = np.random.default_rng(0), np.arange(rows) % 3
    X = rng.standard_normal((3, cols))[labels] + spread * rng.standard_normal((rows, cols))
    same = labels[:, None] == labels
    for between in (0, 1e-20):
        D = np.where(same, 0.1, between)
        for pairs in (D, sparse.csr_array(D), kl.ClassWeights(labels, 0.1, between)):
            assert_is_the_double_sum(X, pairs, D)
    for power in (1, 2, 4):
        assert_is_the_double_sum(X, kl.InverseDistance(power), inverse_distances(X, power))


@pytest.mark.parametrize("power", [0, 1, 1.5, 2, 3, 16])
@pytest.mark.parametrize(("rows", "cols"), [(400, 4), (20, 30)])
@pytest.mark.parametrize("gap", [0, 1e-15, 1e-8])
def test_rows_that_coincide_or_nearly_do_lose_nothing(power, rows, cols, gap):
    X = correlated(rows, cols)
    X[-6:] = X[:6] * (1 + gap * np.random.default_rng(0).standard_normal((6, cols)))
    assert_is_the_double_sum(X, kl.InverseDistance(power), inverse_distances(X, power))


@pytest.mark.parametrize("cols", [3, 30])
@pytest.mark.parametrize("power", [3, 64])
def test_a_pair_whose_weight_overflows_sets_the_first_component(cols, power):
    X = correlated(20, cols)
    X[:2] = 0
    X[1, :2] = 3e-200, 4e-200
    pca = kl.fit_pairwise(X, kl.InverseDistance(power))
    assert_allclose(pca.components[0, :2], [0.6, 0.8], rtol=1e-12)
    assert_allclose(pca.eigenvalues[0], X.var(axis=0, ddof=1).sum(), rtol=1e-12)


@pytest.mark.parametrize("size", [1e4, 1e13, 1e70])
def test_a_stray_first_row_costs_no_accuracy(size):
    X = np.vstack([[size, -size, size / 3], B])
    for kind in KINDS:
        assert_is_the_double_sum(X, *weights_of(kind, X, 1))
    D = squareform(np.r_[np.zeros(200), pdist(B)])
    assert_is_the_double_sum(X, D, D)


@kinds
@pytest.mark.parametrize(("rows", "cols"), [(100, 20), (12, 30)])
@pytest.mark.parametrize("scale", [False, True])
def test_offsets_and_extreme_sizes_change_no_component(kind, rows, cols, scale):
    whole = np.round(correlated(rows, cols) * 1000).astype(np.int64)
    whole[:, 1] = 0
    pairs, _ = weights_of(kind, whole, 1)
    plain = kl.fit_pairwise(whole * 1.0, pairs, scale=scale)
    for X in (whole + 2.0**40, whole + 2**60, whole * 2.0**1010, whole * 2.0**-1010, whole.astype("f4")):
        pca = kl.fit_pairwise(X, pairs, scale=scale)
        assert_allclose(pca.explained_variance_ratio, plain.explained_variance_ratio, rtol=0, atol=1e-12)
        expected = plain.transform(whole, whiten=True)[:, :3]
        assert_allclose(pca.transform(X, whiten=True)[:, :3], expected, atol=1e-4 if X.dtype == "f4" else 1e-9)


@kinds
def test_graded_and_nearly_dependent_columns_keep_every_eigenvalue(kind):
    cases = [(B[:40] * [1, 1e6, 1e12], 1e-10)]
    cases += [(with_spectrum([1, 1e-8, 1e-14], rows, cols), 1e-6) for rows, cols in [(40, 3), (40, 17), (10, 25)]]
    for X, tolerance in cases:
        pairs, D = weights_of(kind, X)
        expected = exact_eigenvalues(X, D, pairs)
        assert_allclose(kl.fit_pairwise(X, pairs, 3).eigenvalues, expected[:3], rtol=tolerance)
        assert_allclose(kl.fit_pairwise(X, pairs, 2).residual_variance, expected[2:].sum(), rtol=1e-6)


@kinds
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize(("rows", "cols"), [(200, 3), (200, 20), (20, 40)])
def test_dependent_and_constant_columns_add_no_component(kind, dtype, rows, cols):
    base = (B[:rows, :2] * 1e3).astype(dtype) + dtype(10**5)
    X = base @ np.random.default_rng(0).integers(1, 9, (2, cols)).astype(dtype)
    X = np.column_stack([X, np.full(rows, 0.1, dtype)])
    pairs, _ = weights_of(kind, X)
    for scale in (False, True):
        assert kl.fit_pairwise(X, pairs, scale=scale).rank == 2
    assert_array_equal(kl.fit_pairwise(X[[0] * rows], pairs).explained_variance_ratio, 0)


@pytest.mark.parametrize("classes", [2, 9000, 40_000])
def test_class_weights_on_many_rows_give_the_sum_of_their_scatters(classes):
    X, labels = correlated(40_000, 5), np.random.default_rng(0).permutation(40_000) % classes
    X += labels[:, None] % 7
    sizes = np.bincount(labels)
    means = np.column_stack([np.bincount(labels, column) for column in X.T]) / sizes[:, None]
    inner = ((X - means[labels]).T * sizes[labels]) @ (X - means[labels])
    expected = (40_000 * 39_999 * np.cov(X.T) - inner) / (40_000**2 - sizes @ sizes)
    assert_allclose(kl.linalg.pairwise_covariance(X, kl.ClassWeights(labels)), expected, rtol=0, atol=1e-12)


PROGRAM = """
import numpy as np, karhunen as kl
from scipy import sparse
rng = np.random.default_rng(0)
X, D = rng.random((1100, 19)), rng.random((1100, 1100))
X[::9] = X[0] + 1e-3 * X[::9]
D = D + D.T
for rows in (1100, 15):
    wide = X if rows > 19 else X[:30].reshape(rows, -1)
    square = D[:rows, :rows]
    for pairs in (square, sparse.csr_array(square * (square > 1.5)), kl.ClassWeights(np.arange(rows) % 7),
                  kl.InverseDistance(), kl.InverseDistance(2.5)):
        print(*kl.fit_pairwise(wide, pairs, 3).eigenvalues.tolist())
"""


def test_threads_change_no_bit_and_instruction_sets_only_the_last():
    one = run_python(PROGRAM, KARHUNEN_NUM_THREADS="1")
    assert run_python(PROGRAM, KARHUNEN_NUM_THREADS="7") == one
    for simd in ("baseline", "avx2"):
        other = run_python(PROGRAM, KARHUNEN_SIMD=simd)
        assert_allclose(np.array(other.split(), float), np.array(one.split(), float), rtol=1e-12)
