"""Masses and counts of dense rows, on every route."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    SOLVERS,
    B,
    assert_orthonormal,
    correlated,
    eigenvalue_tolerance,
    exact_eigenvalues,
    lapack,
    tables,
    with_spectrum,
)

#: Rows, columns, components and solver: tall, tall in parts, wide, and the top k of each.
ROUTES = [
    (90, 7, None, "auto"),
    (30_000, 12, None, "auto"),
    (14, 60, None, "auto"),
    (900, 260, 3, "auto"),
    (700, 300, 2, "krylov"),
    (230, 500, 2, "krylov"),
    (60, 30, 2, "power"),
]
routes = pytest.mark.parametrize(("rows", "cols", "k", "solver"), ROUTES)
seeds = st.integers(0, 2**32)
options = st.fixed_dictionaries(
    {
        "center": st.booleans(),
        "scale": st.booleans(),
        "ddof": st.sampled_from([0, 1]),
        "solver": st.sampled_from(SOLVERS),
    }
)


def assert_same_fit(actual, expected):
    tolerance = 2 * max(eigenvalue_tolerance(actual), eigenvalue_tolerance(expected))
    top = expected.eigenvalues[0]
    assert actual.n_samples == expected.n_samples
    assert_allclose(actual.eigenvalues, expected.eigenvalues, rtol=0, atol=tolerance * top)
    assert_allclose(actual.reproduced(), expected.reproduced(), rtol=0, atol=100 * tolerance * top)
    assert_allclose(actual.total_variance, expected.total_variance, rtol=1e-12)
    assert_allclose(actual.scale, expected.scale, rtol=1e-12)
    assert_allclose(
        (actual.mean - expected.mean) / actual.scale,
        0,
        atol=1e-11 * np.sqrt(top) + 1e-15 * np.abs(actual.mean / actual.scale).max(),
    )
    assert_orthonormal(actual.components)


@given(tables(), seeds, options, st.booleans())
def test_counts_equal_repeated_rows(X, seed, options, massive):
    rng = np.random.default_rng(seed)
    counts, weights = rng.integers(0, 4, len(X)), rng.uniform(0.1, 2, len(X)) if massive else None
    counts[:2] += 1
    repeated = kl.fit(X.repeat(counts, axis=0), weights=weights.repeat(counts) if massive else None, **options)
    assert_same_fit(kl.fit(X, weights=weights, counts=counts, **options), repeated)


@given(tables(), seeds, options, st.sampled_from([1e-300, 1e-7, 3, 1e305]))
def test_a_common_factor_in_the_weights_changes_nothing(X, seed, options, factor):
    weights = np.random.default_rng(seed).uniform(0.01, 2, len(X))
    assert_same_fit(kl.fit(X, weights=weights * factor, **options), kl.fit(X, weights=weights, **options))
    assert_same_fit(kl.fit(X, weights=np.full(len(X), factor), **options), kl.fit(X, **options))


@given(tables(), seeds, options, st.sampled_from(["weights", "counts"]))
def test_a_row_of_weight_zero_equals_no_row(X, seed, options, kind):
    rng = np.random.default_rng(seed)
    values, places = rng.integers(1, 5, len(X)), np.sort(rng.integers(0, len(X) + 1, 4))
    longer = np.insert(X, places, [[np.nan], [np.inf], [-1e308], [7]], axis=0)
    assert_same_fit(
        kl.fit(longer, **{kind: np.insert(values, places, 0)}, **options), kl.fit(X, **{kind: values}, **options)
    )


@given(tables(), seeds, st.sampled_from([0, 3, 30]))
def test_the_weighted_spectrum_sums_to_the_trace(X, seed, orders):
    weights = 10 ** np.random.default_rng(seed).uniform(-orders, orders, len(X))
    pca, matrix = kl.fit(X, weights=weights), kl.linalg.covariance(X, weights=weights)
    assert_allclose([pca.spectrum.sum(), pca.total_variance], np.trace(matrix), rtol=1e-12)
    assert_allclose(pca.reproduced(), matrix, rtol=0, atol=1e-11 * np.trace(matrix))
    assert_orthonormal(pca.components)


@routes
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("options", [{}, {"scale": True, "ddof": 0}, {"center": False}])
def test_every_route_agrees_with_lapack_and_ignores_rows_without_weight(rows, cols, k, solver, dtype, options):
    rng = np.random.default_rng(1)
    X, weights, counts = correlated(rows, cols).astype(dtype), 10 ** rng.uniform(-2, 2, rows), rng.integers(0, 4, rows)
    weights[: rows // 3] = 0
    values, components = lapack(X, weights=weights, counts=counts, **options)
    X[weights * counts == 0] = np.nan
    pca = kl.fit(np.asfortranarray(X), k, weights=weights, counts=counts, solver=solver, **options)
    tolerance = 1e-5 if dtype == np.float32 else eigenvalue_tolerance(pca)
    assert_allclose(pca.eigenvalues[: len(values)], values[: pca.n_components], rtol=0, atol=tolerance * values[0])
    assert_allclose(pca.components[0], components[0], atol=1e-4 if dtype == np.float32 else 1e-7)
    assert_allclose(pca.total_variance, values.sum(), rtol=tolerance)
    assert_orthonormal(pca.components)
    assert pca.n_samples == counts[weights > 0].sum()


@routes
@pytest.mark.parametrize(("offset", "factor"), [(2.0**30, 1), (0, 2.0**990), (0, 2.0**-990)])
@pytest.mark.parametrize("orders", [1, 60])
def test_offsets_and_extreme_sizes_change_no_weighted_fit(rows, cols, k, solver, offset, factor, orders):
    X = np.round(correlated(rows, cols) * 2**20) / 2**20
    weights = 10 ** np.random.default_rng(2).uniform(-orders, orders, rows)
    plain, moved = (kl.fit(data, k, weights=weights, solver=solver) for data in (X, (X + offset) * factor))
    assert_allclose(
        moved.explained_variance_ratio, plain.explained_variance_ratio, rtol=0, atol=2 * eigenvalue_tolerance(plain)
    )
    assert_allclose(moved.components[0], plain.components[0], atol=1e-7)


@routes
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("excess", [1e20, 1e100, 1e250])
def test_when_one_row_outweighs_the_rest_they_are_measured_from_it(rows, cols, k, solver, dtype, excess):
    X, weights, heavy = (correlated(rows, cols) + 1e3).astype(dtype), np.ones(rows), 2 * rows // 3
    weights[heavy] = excess
    expected = np.linalg.svd(X.astype(float) - X[heavy], compute_uv=False) ** 2 / (2 * (rows - 1))
    pca = kl.fit(X, k, weights=weights, solver=solver)
    tolerance = 1e-5 if dtype == np.float32 else eigenvalue_tolerance(pca)
    assert_allclose(pca.eigenvalues, expected[: pca.n_components], rtol=0, atol=tolerance * expected[0])


@pytest.mark.parametrize("orders", [1, 4])
def test_graded_and_nearly_dependent_columns_keep_their_weighted_eigenvalues(orders):
    weights = 10 ** np.random.default_rng(3).uniform(-orders, orders, 200)
    graded = B * [1, 1e6, 1e12]
    assert_allclose(kl.fit(graded, weights=weights).eigenvalues, exact_eigenvalues(graded, weights=weights), rtol=1e-10)
    for rows, cols in [(200, 3), (30, 40)]:
        X = with_spectrum([1, 1e-8, 1e-14], rows, cols)
        expected = exact_eigenvalues(X, weights=weights[:rows])[:3]
        assert_allclose(kl.fit(X, 3, weights=weights[:rows]).eigenvalues, expected, rtol=1e-6)


@pytest.mark.parametrize("cols", [6, 40])
def test_small_eigenvalues_that_only_light_rows_make_are_right(cols):
    X, weights = correlated(7, cols) + 100, 10.0 ** np.array([-6, 0, -14, -3, 0, -9, -12])
    assert_allclose(kl.fit(X, weights=weights).eigenvalues, exact_eigenvalues(X, weights=weights)[:6], rtol=1e-6)


def test_a_light_row_far_away_costs_the_others_no_accuracy():
    X, weights = np.vstack([[1e15, -1e15, 1e14], B]), np.r_[1e-30, np.ones(200)]
    assert_allclose(kl.fit(X, weights=weights).eigenvalues, exact_eigenvalues(X, weights=weights), rtol=1e-12)


@pytest.mark.parametrize("cols", [3, 30])
def test_copies_of_one_row_have_no_variance(cols):
    X = correlated(4, cols)
    assert_array_equal(kl.fit(X, counts=[0, 5, 0, 0]).eigenvalues, np.zeros(min(4, cols)))
    assert kl.fit(X[[0, 0, 0, 1]], weights=[0.1, 0.7, 3, 0], scale=True).total_variance == 0


@pytest.mark.parametrize("ddof", [0, 1, 2.5])
def test_the_weighted_covariance_is_that_of_numpy(ddof):
    rng = np.random.default_rng(4)
    for rows in (9, 16, 5003):
        X, weights, counts = correlated(rows, 5), rng.uniform(0.5, 2, rows), rng.integers(1, 9, rows)
        for w, c in [(weights, None), (None, counts), (weights, counts)]:
            share = np.average(X, axis=0, weights=(1 if w is None else w) * (1 if c is None else c))
            expected = np.cov(X.T, aweights=w, fweights=c, ddof=0)
            mass = (np.ones(rows) if w is None else w) * (1 if c is None else c)
            expected /= 1 - ddof * (mass * (1 if w is None else w)).sum() / mass.sum() ** 2
            assert_allclose(kl.linalg.covariance(X, weights=w, counts=c, ddof=ddof), expected, atol=1e-13)
            assert_allclose(kl.fit(X, weights=w, counts=c, ddof=ddof).mean, share, rtol=1e-13)


@routes
@pytest.mark.parametrize("kind", ["weights", "counts"])
def test_bad_weights_are_named_with_their_row(rows, cols, k, solver, kind):
    X = correlated(rows, cols)
    for call in (kl.linalg.covariance, lambda X, **given: kl.fit(X, k, solver=solver, **given)):
        for bad in (-1, np.nan, np.inf):
            with pytest.raises(
                ValueError, match=f"{kind} has .* at row {rows - 2}, but must be finite and not negative"
            ):
                call(X, **{kind: np.r_[np.ones(rows - 2), bad, 1]})
        with pytest.raises(ValueError, match="No row has any weight"):
            call(X, **{kind: np.zeros(rows)})
        with pytest.raises(ValueError, match=r"1 row"):
            call(X, **{kind: np.arange(rows) == 3})
        for shape in (rows - 1, (rows, 1), ()):
            with pytest.raises(ValueError, match=f"{kind} has the shape"):
                call(X, **{kind: np.ones(shape)})


@routes
def test_a_missing_value_is_found_in_the_first_row_that_has_weight(rows, cols, k, solver):
    X, weights = correlated(rows, cols), np.ones(rows)
    X[2, 1] = X[rows - 3, 4] = np.nan
    weights[2] = 0
    with pytest.raises(ValueError, match=f"row {rows - 3}, column 4"):
        kl.fit(X, k, weights=weights, solver=solver)
