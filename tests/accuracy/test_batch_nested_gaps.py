"""Problems with nested gaps are fitted many at a time, and each equals the single fit of its rows."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


def late_columns(rng, rows, cols, late, *, shuffled=False):
    """Two factors and noise, in unequal units. The `late` columns start at random rows."""
    X = rng.standard_normal((rows, 2)) @ rng.standard_normal((2, cols)) + 0.5 * rng.standard_normal((rows, cols))
    X = X * rng.uniform(0.5, 3, cols) + rng.uniform(-5, 5, cols)
    for j in late:
        X[: rng.integers(1, rows + 1), j] = np.nan
    return rng.permutation(X) if shuffled else X


def assert_same_fit(item, single, rows):
    top = single.eigenvalues[0]
    np.testing.assert_allclose(item.eigenvalues, single.eigenvalues, atol=1e-9 * top, rtol=0)
    np.testing.assert_allclose(item.total_variance, single.total_variance, rtol=1e-9)
    np.testing.assert_allclose(item.mean, single.mean, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(item.scale, single.scale, rtol=1e-9)
    assert item.n_samples == single.n_samples
    ours, theirs = item.gap_model, single.gap_model
    if theirs.name == "covariance":
        assert (ours.name, ours.rank) == (theirs.name, theirs.rank)
        np.testing.assert_allclose([ours.ridge, ours.shared_rows], [theirs.ridge, theirs.shared_rows], rtol=1e-6)
        np.testing.assert_allclose(item.impute(rows), single.impute(rows), rtol=1e-6, atol=1e-6)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32 - 1),
    cols=st.sampled_from([2, 3, 7, 8, 17, 33]),
    depth=st.sampled_from([5, 12, 40]),
    shuffled=st.booleans(),
    weighted=st.booleans(),
    center=st.booleans(),
    scale=st.booleans(),
)
def test_each_problem_equals_its_single_fit(seed, cols, depth, shuffled, weighted, center, scale):
    rng = np.random.default_rng(seed)
    lates = [rng.permutation(cols)[: rng.integers(1, min(cols, 5))] for _ in range(4)]
    stack = np.stack([late_columns(rng, depth * cols, cols, lates[i % 4], shuffled=shuffled) for i in range(20)])
    weights = rng.uniform(0.2, 2, stack.shape[:2]) * (rng.random(stack.shape[:2]) > 0.1) if weighted else None
    options = {"center": center, "scale": scale, "missing": "fit"}
    batch = kl.fit_many(stack, 1, weights=weights, **options)
    for i, X in enumerate(stack):
        single = kl.fit(X, 1, weights=None if weights is None else weights[i], **options)
        if single.gap_model is not None:
            assert_same_fit(batch[i], single, X)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda X: X + 1e9, id="offset"),
        pytest.param(lambda X: X * 1e150, id="huge"),
        pytest.param(lambda X: X * np.logspace(-6, 6, 6), id="graded"),
        pytest.param(lambda X: np.sign(X - np.nanmean(X, axis=0)), id="signs"),
        pytest.param(lambda X: np.repeat(X[::8], 8, axis=0), id="repeated rows"),
        pytest.param(lambda X: np.where(np.arange(6) == 0, 3, X), id="constant column"),
        pytest.param(lambda X: np.where(np.arange(6) == 0, 2 * X[:, [1]], X), id="exact rank"),
        pytest.param(lambda X: np.where(np.arange(400)[:, None] % 7, X, np.nan), id="empty rows"),
        pytest.param(lambda X: np.where(np.arange(400)[:, None] == 399, 100 * X, X), id="outlier"),
        pytest.param(lambda X: X.astype(np.float32), id="float32"),
    ],
)
def test_hard_tables_equal_their_single_fits(change):
    rng = np.random.default_rng(0)
    tables = [change(late_columns(rng, 400, 6, [2, 5])) for _ in range(20)]
    batch = kl.fit_many(tables, 3, missing="fit")
    for item, X in zip(batch, tables, strict=True):
        single = kl.fit(X, 3, missing="fit")
        assert_same_fit(item, single, X)
        np.testing.assert_allclose(item.eigenvalues, single.eigenvalues, rtol=1e-6)


def test_no_bit_of_a_problem_depends_on_the_others():
    rng = np.random.default_rng(1)
    stack = np.stack([late_columns(rng, 90, 9, [4, i % 3]) for i in range(70)])
    stack[5, -1, 7] = np.inf
    batch = kl.fit_many(stack, 2, missing="fit", errors="mark")
    assert np.flatnonzero(~batch.ok).tolist() == [5]
    for i in np.flatnonzero(batch.ok):
        alone = kl.fit_many(stack[i : i + 1], 2, missing="fit")
        np.testing.assert_array_equal(alone.components[0], batch.components[i])
        np.testing.assert_array_equal(alone.eigenvalues[0], batch.eigenvalues[i])


def test_the_order_of_the_rows_decides_no_tie():
    """With exactly eight cells for each column, the regression is not shrunk."""
    rng = np.random.default_rng(2)
    X = late_columns(rng, 280, 7, [])
    X[56:, 1] = np.nan
    stack = np.stack([rng.permutation(X) for _ in range(20)])
    fits = [*kl.fit_many(stack, missing="fit"), *(kl.fit(X, missing="fit") for X in stack)]
    assert {pca.gap_model.ridge for pca in fits} == {0}


@pytest.mark.parametrize("kind", ["counts", "rounded"])
def test_few_distinct_rows_are_counted_as_in_a_single_fit(kind):
    """Counts have zeros beside their gaps, and rounding makes both 0 and -0."""
    rng = np.random.default_rng(3)
    if kind == "counts":
        stack = rng.poisson(0.3 * rng.gamma(2, 0.5, (200, 60, 1)), (200, 60, 4)).astype(float)
    else:
        stack = np.round(0.5 * rng.standard_normal((200, 60, 1)) + 0.3 * rng.standard_normal((200, 60, 4)))
    stack[:, :45, 2] = stack[:, :52, 3] = np.nan
    expected = [kl.fit(X, 2, missing="fit").eigenvalues for X in stack]
    np.testing.assert_allclose(kl.fit_many(stack, 2, missing="fit").eigenvalues, expected, rtol=1e-6)


def test_a_large_offset_without_centring_loses_no_eigenvalue():
    X = np.random.default_rng(0).standard_normal((100, 4)) + 1e7
    X[:30, 3] = np.nan
    found = kl.fit_many([X], center=False, missing="fit").eigenvalues[0]
    np.testing.assert_allclose(found, kl.fit(X, center=False, missing="fit").eigenvalues, rtol=1e-6)
    assert (found > 0.5).all()


def test_an_absent_column_keeps_the_scale_that_it_was_given():
    X = late_columns(np.random.default_rng(4), 100, 3, [])
    X[:, 1] = X[:30, 2] = np.nan
    options = {"scale": [2, 3, 4], "missing": "fit"}
    assert kl.fit(X, 1, **options).scale.tolist() == kl.fit_many([X], 1, **options)[0].scale.tolist() == [2, 3, 4]


@pytest.mark.parametrize("seed", [51, 53, 65, 240, 260])
def test_rounding_decides_no_correlation_of_exact_fits(seed):
    """Seven distinct rows of nine columns leave residuals of mere rounding, in levels of two columns."""
    rng = np.random.default_rng(seed)
    X = late_columns(rng, 7, 9, [])[rng.integers(7, size=56)]
    X[:1, 4:6] = X[:28, ::8] = X[:43, 7] = np.nan
    first, *others = (kl.fit(same, 2, scale=True, missing="fit").eigenvalues for same in (X, X[::-1], 3 * X))
    np.testing.assert_allclose(others, [first, first], rtol=1e-4)
