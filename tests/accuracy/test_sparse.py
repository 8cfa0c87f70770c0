"""Sparse rows keep the promises of dense ones, on every route."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import SOLVERS, assert_orthonormal, eigenvalue_tolerance, exact_eigenvalues, lapack, tables

each_solver = pytest.mark.parametrize("solver", SOLVERS)
each_form = pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
each_shape = pytest.mark.parametrize("shape", [(90, 14), (14, 90)])


def thinned(rows, cols, density=0.2, seed=0):
    """Dense cells, most of them 0, in columns of falling size. Row 3 and column 2 are empty."""
    rng = np.random.default_rng(seed)
    X = rng.gamma(2, size=(rows, cols)) * (rng.random((rows, cols)) < density) * np.arange(1, cols + 1) ** -0.4
    X[3] = X[:, 2] = 0
    return X


def assert_agrees_with_lapack(form, X, kept, solver="auto", **options):
    pca, (values, components) = kl.fit(form(X), kept, solver=solver, **options), lapack(X, **options)
    count = pca.n_components
    assert_allclose(pca.eigenvalues, values[:count], rtol=0, atol=eigenvalue_tolerance(pca) * values[0])
    assert_allclose(pca.components[:3], components[:3], atol=1e-7)
    assert_allclose(pca.residual_variance, values[count:].sum(), atol=1e-11 * values.sum())
    assert_orthonormal(pca.components)
    scores = pca.transform(X)
    assert_allclose(pca.transform(form(X)), scores, rtol=0, atol=1e-13 * np.abs(scores).max())
    return pca


@each_solver
@each_form
@each_shape
@pytest.mark.parametrize("kept", [4, None])
@pytest.mark.parametrize(
    "chosen", [(), ("center",), ("scale", "ddof"), ("by", "weights"), ("scale", "weights", "counts")]
)
def test_every_solver_and_option_agrees_with_lapack(solver, form, shape, kept, chosen):
    rng, X = np.random.default_rng(1), thinned(*shape)
    X[1:, 5] += 10
    values = {"center": False, "scale": True, "ddof": 0, "by": rng.uniform(1, 3, shape[1])}
    values |= {"weights": rng.uniform(0, 2, shape[0]), "counts": rng.integers(0, 3, shape[0])}
    options = {"scale" if name == "by" else name: values[name] for name in chosen}
    assert_agrees_with_lapack(form, X, kept, solver, **options)


@each_form
@pytest.mark.parametrize(
    ("shape", "density", "kept", "solver"),
    [
        ((20_000, 40), 0.05, None, "auto"),
        ((20_000, 40), 0.6, None, "auto"),
        ((40, 20_000), 0.6, 30, "auto"),
        ((2500, 820), 0.03, 5, "eigh"),
        ((1500, 600), 0.02, 9, "krylov"),
        ((600, 1500), 0.02, 70, "krylov"),
        ((900, 700), 0.02, 20, "power"),
    ],
)
def test_matrices_of_many_tiles_agree_with_lapack(form, shape, density, kept, solver):
    X = thinned(*shape, density)
    X[1:, 30] += 5
    assert_agrees_with_lapack(form, X, kept, solver, weights=np.arange(shape[0]) % 5)


@each_form
@pytest.mark.parametrize("rule", [0.8, "kaiser", "broken-stick", "scree"])
def test_rules_count_as_on_dense_rows(form, rule):
    X = thinned(200, 30)
    assert_allclose(kl.fit(form(X), rule).eigenvalues, kl.fit(X, rule).eigenvalues, rtol=1e-12)


@given(tables(), st.sampled_from([0.05, 0.5, 0.8, 1]), st.sampled_from(SOLVERS), st.booleans(), st.booleans())
def test_any_table_has_the_eigenvalues_of_its_dense_copy(X, density, solver, by_rows, scale):
    X = X * (np.random.default_rng(0).random(X.shape) < density)
    pca = kl.fit(sparse.csr_array(X) if by_rows else sparse.csc_array(X), scale=scale, solver=solver)
    values = lapack(X, scale=scale)[0]
    assert_allclose(pca.eigenvalues, values[: pca.n_components], rtol=0, atol=eigenvalue_tolerance(pca) * values[0])
    assert_orthonormal(pca.components)


@each_solver
@each_form
@each_shape
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e14), ("f4", 1e6), ("i8", 2**60), ("u8", 2**64 - 100)])
def test_a_full_column_with_a_large_offset_costs_no_accuracy(solver, form, shape, dtype, offset):
    small = np.ceil(thinned(*shape)).astype(dtype)
    X = small.copy()
    X[:, [0, 2, 7]] += np.array(offset, dtype)
    pca, values = kl.fit(form(X), 5, solver=solver), lapack(small)[0]
    tolerance = 1e-6 if dtype == "f4" else 1e-12
    assert_allclose(pca.eigenvalues, values[:5], rtol=tolerance)
    scores = pca.transform(form(X))
    assert_allclose(scores.var(axis=0, ddof=1), values[:5], rtol=10 * tolerance)
    assert_allclose(scores.mean(axis=0), 0, atol=tolerance)
    assert_allclose(kl.linalg.covariance(form(X)), np.cov(small.T), atol=1e-13)


@each_solver
@each_form
@each_shape
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("factor", [1e300, 1e160, 1e45, 1e-45, 1e-160, 1e-300])
def test_the_size_of_the_data_changes_only_the_eigenvalues(solver, form, shape, scale, factor):
    X = thinned(*shape)
    X[:, 4] += 100
    pca, plain = kl.fit(form(X * factor), 2, scale=scale, solver=solver), kl.fit(X, 2, scale=scale)
    assert_allclose(pca.components, plain.components, atol=1e-8)
    assert_allclose(pca.explained_variance_ratio, plain.explained_variance_ratio, rtol=1e-12)
    assert_allclose(pca.transform(form(X * factor), whiten=True), plain.transform(X, whiten=True), atol=1e-8)
    assert_allclose(pca.transform(form(X * factor)) / (1 if scale else factor), plain.transform(X), atol=1e-8)


@each_form
@pytest.mark.parametrize("kept", [None, 6])
def test_columns_of_very_different_sizes_keep_every_eigenvalue(form, kept):
    X = np.delete(thinned(120, 16), 2, axis=1) * np.random.default_rng(0).permutation(np.logspace(0, 12, 15))
    assert_allclose(kl.fit(form(X), kept).eigenvalues, exact_eigenvalues(X)[:kept], rtol=1e-10)


@each_form
@each_shape
def test_nearly_dependent_columns_keep_their_small_eigenvalues(form, shape):
    X = thinned(90, 14, 0.4)
    X[:, 2] = X[:, 0] + 1e-7 * X[::-1, 1]
    X = X if shape == X.shape else X.T
    assert_allclose(kl.fit(form(X), 13).eigenvalues, exact_eigenvalues(X)[:13], rtol=1e-6)


def one_hot(rows, levels, groups, seed=0):
    codes = np.random.default_rng(seed).geometric(4 / levels, (rows, groups)) % levels + levels * np.arange(groups)
    places = np.repeat(np.arange(rows), groups), codes.ravel()
    return sparse.csr_array((np.ones(codes.size), places), (rows, levels * groups))


@each_form
def test_a_timestamp_leaves_the_one_hot_columns_beside_it_right(form):
    codes, seconds = one_hot(3000, 250, 4), 1.7e9 + 3e7 * np.random.default_rng(1).random((3000, 1))
    pca = kl.fit(form(sparse.hstack([codes, seconds])), 6)
    # The small eigenvalues are those of the columns less their regression on the large one.
    Z, time = codes.toarray(), (seconds - seconds.mean()) / np.linalg.norm(seconds - seconds.mean())
    values = np.linalg.eigvalsh(np.cov((Z - time @ (time.T @ Z)).T))[::-1]
    assert pca.solver == "krylov"
    assert_allclose(pca.eigenvalues, [seconds.var(ddof=1), *values[:5]], rtol=1e-10)
    assert_allclose(pca.residual_variance, values[5:].sum(), rtol=1e-9)
    nanoseconds = kl.fit(form(sparse.hstack([codes, 1e9 * seconds])), 6)
    assert_allclose(nanoseconds.eigenvalues[1:], values[:5], rtol=1e-10)


@each_form
def test_a_million_equal_cells_are_summed_without_drift(form):
    X = form(one_hot(1_000_000, 6, 2))
    counts = (X.T @ X).toarray()
    expected = (counts - np.outer(counts.diagonal(), counts.diagonal()) / 1e6) / (1e6 - 1) * 0.01
    assert_allclose(kl.linalg.covariance(X * 0.1), expected, rtol=0, atol=1e-17)
    assert_allclose(kl.linalg.covariance(X * 0.1, weights=np.full(X.shape[0], 0.1)), expected, rtol=0, atol=2e-16)
    assert kl.fit(X * 0.1).rank == 10


@each_solver
@each_form
@each_shape
@pytest.mark.parametrize("value", [0.1, 1e300])
def test_constant_and_empty_columns_add_nothing(solver, form, shape, value):
    X, weights = thinned(*shape, 0.5), np.linspace(0.1, 1, shape[0])
    pca = kl.fit(form(np.column_stack([X, np.full(len(X), value)])), 5, scale=True, weights=weights, solver=solver)
    assert (pca.total_variance, pca.scale[-1], pca.scale[2], pca.mean[-1]) == (shape[1] - 1, 1, 1, value)
    assert_allclose(pca.eigenvalues, lapack(X, scale=True, weights=weights)[0][:5], rtol=1e-12)


@each_solver
@each_form
@each_shape
def test_components_beyond_the_rank_have_no_variance(solver, form, shape):
    X = thinned(*shape, 0.4)[np.arange(shape[0]) % 4]
    pca = kl.fit(form(X), 6, solver=solver)
    assert (pca.rank, pca.residual_variance) == (3, 0)
    assert_array_equal(pca.transform(form(X + 1), whiten=True)[:, 3:], 0)
    assert_orthonormal(pca.components)
    assert_array_equal(kl.fit(form(shape), 2, solver=solver).explained_variance_ratio, 0)


@each_solver
@each_form
@each_shape
def test_a_row_of_weight_zero_is_ignored_whatever_it_holds(solver, form, shape):
    X = thinned(*shape)
    X[1:, 0] += 1e9
    X[0, 1::3], X[0, 2::3] = np.nan, 1e308
    pca = kl.fit(form(X), 4, weights=np.arange(len(X)) > 0, solver=solver)
    assert_allclose(pca.eigenvalues, lapack(X[1:])[0][:4], rtol=1e-12)


@each_form
@each_shape
def test_a_row_that_outweighs_the_rest_costs_no_accuracy(form, shape):
    X, weights = thinned(*shape), np.where(np.arange(shape[0]) == 5, 1e14, 1.0)
    assert_allclose(
        kl.fit(form(X), 4, weights=weights).eigenvalues, exact_eigenvalues(X, weights=weights)[:4], rtol=1e-11
    )


@each_solver
@each_form
@pytest.mark.parametrize("shape", [(300, 60), (60, 300)])
def test_a_tiny_residual_variance_is_measured(solver, form, shape):
    X = thinned(*shape, 0.3)[np.arange(shape[0]) % 4] + 1e-10 * thinned(*shape, 0.1, seed=1)
    expected = lapack(X)[0][3:].sum()
    assert kl.fit(form(X), 3, solver=solver).residual_variance == pytest.approx(expected, rel=1e-4, abs=0)


def test_a_huge_matrix_gives_its_leading_components_and_refuses_all():
    size, sizes = 1_000_000, np.array([40.0, 30, 20])
    X = sparse.diags_array(np.r_[sizes, np.full(size - 3, 1e-9)]).tocsr()[:, ::-1]
    with pytest.raises(MemoryError, match=r"GB of memory.*n_components=10"):
        kl.fit(X)
    pca = kl.fit(X, 3, center=False, ddof=0)
    assert_allclose(pca.eigenvalues, sizes**2 / size, rtol=1e-12)
    assert_allclose(pca.residual_variance, 1e-18 * (size - 3) / size, rtol=1e-6)
    assert_allclose(pca.transform(X)[:3], np.diag(sizes), atol=1e-9)


def test_the_bits_do_not_depend_on_the_threads():
    X = sparse.csr_array(one_hot(12_000, 100, 12) @ sparse.diags_array(1 / np.arange(1, 1201)))

    def results(threads):
        kl.set_threads(threads)
        for Y in (X, X.tocsc(), X.T, X.T.tocsr()):
            pca = kl.fit(Y, 3, solver="krylov")
            yield pca.components.tobytes(), pca.transform(Y).tobytes()
        yield from (kl.linalg.covariance(Y).tobytes() for Y in (X, X.tocsc(), X[:, :100]))

    before = kl.build_info()["threads"]
    try:
        assert len({tuple(results(threads)) for threads in (1, 2, 7)}) == 1
    finally:
        kl.set_threads(before)
