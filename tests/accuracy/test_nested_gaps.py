"""Tables whose columns start late, which are fitted in closed form."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose


def panel(seed, rows, cols, noise=0.6):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((rows, 2)) @ rng.standard_normal((2, cols)) + noise * rng.standard_normal((rows, cols))


def listed_late(complete, cells):
    """The first columns keep only so many of their last cells."""
    X = complete.copy()
    for j, count in enumerate(cells):
        X[:-count, j] = np.nan
    return X


def covariance(X, **options):
    return kl.fit(X, missing="fit", **options).reproduced()


def test_with_many_rows_the_estimate_is_the_fixed_point_of_em():
    X = listed_late(panel(0, 600, 6) + 50, [150, 150, 400])
    pca = kl.fit(X, missing="fit", ddof=0)
    mean, C = pca.mean, pca.reproduced()
    filled, unknown = X.copy(), np.zeros_like(C)
    for row, gaps in zip(filled, np.isnan(X), strict=True):
        slopes = np.linalg.solve(C[~gaps][:, ~gaps], C[~gaps][:, gaps])
        row[gaps] = mean[gaps] + (row - mean)[~gaps] @ slopes
        unknown[np.ix_(gaps, gaps)] += C[gaps][:, gaps] - C[gaps][:, ~gaps] @ slopes
    assert pca.gap_model.ridge == 0
    assert_allclose(filled.mean(axis=0), mean, 1e-9)
    assert_allclose(np.cov(filled.T, ddof=0) + unknown / len(X), C, 0, 1e-7)


@pytest.mark.parametrize("cells", [[3], [10], [40], [6, 20, 45], [12] * 4])
def test_with_few_cells_the_error_is_within_a_quarter_of_that_of_the_model_that_made_the_data(cells):
    ratios = []
    for seed in range(20):
        complete = panel(seed, 200, 14)
        X = listed_late(complete, cells)
        errors = [np.linalg.norm(covariance(X, gap_model=name) - np.cov(complete.T)) for name in ("auto", "factors")]
        ratios.append(errors[0] / errors[1])
    assert 0 < kl.fit(X, missing="fit").gap_model.ridge <= 1
    assert np.exp(np.log(ratios).mean()) < 1.25


def test_the_order_of_rows_and_columns_and_their_units_do_not_matter():
    X, rng = listed_late(panel(1, 120, 9), [4, 4, 17, 60]), np.random.default_rng(0)
    order, units = rng.permutation(9), 10.0 ** rng.integers(-100, 100, 9)
    assert_allclose(covariance(rng.permutation(X)[:, order]), covariance(X)[order][:, order], 0, 1e-9)
    assert_allclose(covariance(X * units, scale=True), covariance(X, scale=True), 0, 1e-9)


def test_counts_are_repeated_rows():
    X, counts = listed_late(panel(2, 90, 7), [5, 30]), np.random.default_rng(0).integers(0, 4, 90)
    assert_allclose(covariance(X, counts=counts), covariance(X.repeat(counts, axis=0)), 0, 1e-9)


def test_copies_of_a_few_rows_are_not_taken_for_an_exact_fit():
    X = listed_late(complete := panel(4, 200, 14), [14])
    once, twice = (kl.fit(table, missing="fit").impute(X) - complete for table in (X, X.repeat(2, axis=0)))
    assert np.linalg.norm(twice) < 1.1 * np.linalg.norm(once)


@pytest.mark.parametrize("cells", [[8, 30], [150, 200]])
def test_data_of_an_exact_rank_is_recovered_and_keeps_that_rank(cells):
    complete = panel(3, 300, 8, noise=0)
    pca = kl.fit(X := listed_late(complete, cells), missing="fit")
    assert np.count_nonzero(pca.eigenvalues) == 2
    assert_allclose(pca.impute(X), complete, 0, 1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.lists(st.integers(1, 110), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_each_window_of_a_ragged_panel_equals_the_single_fit(seed, cells, scale, center):
    X, options = listed_late(panel(seed, 120, 6), cells), {"missing": "fit", "scale": scale, "center": center}
    batch = kl.fit_rolling(X, 2, window=40, step=7, **options)
    for item, last in zip(batch, batch.keys, strict=True):
        assert_allclose(item.reproduced(), kl.fit(X[last - 39 : last + 1], 2, **options).reproduced(), 0, 1e-9)
