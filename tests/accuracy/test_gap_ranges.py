"""Gaps and cell weights where the weights or the columns span many orders of magnitude."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_same_up_to_sign, with_gaps

SHAPES = [(200, 10), (100, 300)]


def factors(rows, cols, noise=0.5):
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((rows, 3)) * [2, 1.5, 1] @ rng.standard_normal((3, cols))
    return signal + noise * rng.standard_normal((rows, cols))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [1e16, 1e60])
def test_a_far_first_row_of_no_account_changes_nothing(shape, size):
    rest = with_gaps(factors(*shape), 0.2)
    X, weights = np.vstack([size * factors(*shape)[-1], rest]), np.r_[size**-3, np.ones(len(rest))]
    cells = np.broadcast_to(weights[:, None], X.shape)
    found, expected = kl.fit(X, 3, missing="fit", weights=weights), kl.fit(rest, 3, missing="fit")
    assert_allclose(found.eigenvalues, expected.eigenvalues, rtol=1e-7)
    assert_allclose(found.components, expected.components, atol=1e-7)
    assert_allclose(found.mean, expected.mean, atol=1e-7)
    # Cells of little weight are as good as unknown, so that row is one more whose values are left to the model.
    found = kl.fit(X, 3, missing="fit", cell_weights=cells)
    assert_allclose(found.eigenvalues, expected.eigenvalues, rtol=0.02)
    assert_allclose(found.components, expected.components, atol=0.02)
    found, expected = kl.fit_tensor(X, 2, missing="fit", cell_weights=cells), kl.fit_tensor(rest, 2, missing="fit")
    assert_allclose(found.factors[1], expected.factors[1], atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [1e8, 1e60])
def test_weights_that_undo_a_columns_units_keep_its_signal_and_that_of_the_others(shape, size):
    X, units = factors(*shape, noise=0.01), np.r_[size, np.ones(shape[1] - 1)]
    found = kl.fit(X * units, 3, scale=True, cell_weights=np.ones(shape) / units**2)
    assert_allclose(found.components, kl.fit(X, 3, scale=True).components, atol=1e-3)


def test_weights_that_undo_the_units_along_each_axis_give_the_term_without_those():
    T, units = factors(40, 30, noise=8).reshape(40, 5, 6), [np.r_[1e12, np.ones(size - 1)] for size in (5, 6)]
    # One term stands clear, so that all starts lead to it.
    T += 4 * np.linspace(-1, 1, 40)[:, None, None] * np.outer(np.arange(5) - 1.5, np.arange(6) - 3.5)
    found = kl.fit_tensor(T * np.outer(*units), 1, cell_weights=np.ones(T.shape) / np.outer(*units) ** 2)
    for factor, unit, expected in zip(found.factors[1:], units, kl.fit_tensor(T, 1).factors[1:], strict=True):
        assert_same_up_to_sign(factor.T / unit / np.linalg.norm(factor.T / unit), expected.T, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("weight", [1e-4, 1e-6, 1e-12])
def test_a_column_seen_only_in_light_rows_keeps_its_variance(shape, weight):
    X, early = factors(*shape), np.arange(shape[0]) < shape[0] // 2
    deviation = X[~early, 1].std()
    X[~early, 1] = np.nan
    pca = kl.fit(X, 3, missing="fit", weights=np.where(early, weight, 1), scale=True, ddof=0)
    assert_allclose(pca.scale[1], deviation, rtol=0.1)


@pytest.mark.parametrize("units", [np.r_[1e10, np.ones(299)], np.r_[1e30, np.ones(299)], np.geomspace(1, 1e16, 300)])
def test_small_columns_of_a_wide_table_are_filled_and_counted_beside_huge_ones(units):
    complete = factors(100, 300)
    X = with_gaps(complete, 0.2) * units
    pca, full = kl.fit(X, 3, missing="fit"), complete * units
    assert np.std((pca.impute(X) / units - complete)[np.isnan(X)]) < 0.6
    order = np.argsort(-units, kind="stable")
    triangle = np.linalg.qr((full - full.mean(axis=0))[:, order], mode="r")
    # One huge column takes its own direction with it, and the others keep what is left.
    rest, taken = (triangle[1:, 1:], 2) if units[1] == 1 else (triangle, 3)
    assert_allclose(pca.residual_variance, np.sum(np.linalg.svd(rest, compute_uv=False)[taken:] ** 2) / 99, rtol=0.1)


def test_a_solvers_error_in_tiny_columns_does_not_fill_them_wildly():
    complete, units = factors(400, 300), np.geomspace(1, 1e60, 300)
    X = with_gaps(complete, 0.2) * units
    filled = kl.fit(complete * units, 3, solver="krylov").impute(X) / units
    assert np.std((filled - complete)[np.isnan(X)]) < complete.std()
