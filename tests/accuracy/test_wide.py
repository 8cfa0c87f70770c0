"""Wide tables of several bands: the one-pass route, what it leaves to the moments, and orthonormal components."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_orthonormal, correlated, lapack, with_spectrum

SHAPES = [(2, 700), (10, 9001), (48, 801), (49, 801), (130, 3000), (256, 700), (257, 700)]


def assert_agrees_with_lapack(pca, X, **options):
    values, components = lapack(X, **options)
    kept = len(pca.eigenvalues)
    assert_allclose(pca.eigenvalues, values[:kept], rtol=0, atol=1e-12 * values[0])
    assert_allclose(pca.components[:3], components[: min(kept, 3)], atol=1e-9)
    assert_allclose(pca.total_variance, values.sum(), rtol=1e-12)
    assert_orthonormal(pca.components)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("center", "scale"), [(True, False), (True, True), (False, False), (False, True)])
@pytest.mark.parametrize("order", "CF")
def test_wide_tables_agree_with_lapack(shape, center, scale, order):
    X = np.asarray(correlated(*shape), order=order)
    X[:, [0, 400, -1]] = 0.1
    assert_agrees_with_lapack(kl.fit(X, center=center, scale=scale), X, center=center, scale=scale)


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("scale", [False, True, "given"])
def test_rows_without_weight_may_hold_anything(shape, scale):
    rng = np.random.default_rng(0)
    X, weights, counts = correlated(*shape), rng.random(shape[0]) ** 4, rng.integers(1, 4, shape[0])
    scale = rng.uniform(0.5, 2, shape[1]) if scale == "given" else scale
    weights[[0, 5]], X[0], X[5, ::7] = 0, np.nan, np.inf
    pca, kept = kl.fit(X, 4, scale=scale, weights=weights, counts=counts), weights > 0
    assert_agrees_with_lapack(pca, X[kept], scale=scale, weights=weights[kept], counts=counts[kept])
    assert_allclose(pca.mean, np.average(X[kept], axis=0, weights=(weights * counts)[kept]), rtol=0, atol=1e-14)


@pytest.mark.parametrize("factor", [1e-300, 1e-170, 1e170, 1e300])
@pytest.mark.parametrize("column", [0, 4500, 9000])
def test_one_column_of_extreme_size_is_scaled_like_the_others(factor, column):
    X = correlated(10, 9001)
    changed = X.copy()
    changed[:, column] *= factor
    assert_agrees_with_lapack(kl.fit(changed, scale=True), X, scale=True)


def test_one_column_of_large_integers_keeps_its_differences():
    X = np.random.default_rng(0).integers(0, 9, (10, 9001))
    changed = X.copy()
    changed[:, 7000] += 2**62
    assert_agrees_with_lapack(kl.fit(changed), X)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_in_a_late_band_is_named(value):
    X = correlated(10, 9001)
    X[7, 8999] = value
    with pytest.raises(ValueError, match=r"row 7, column 8999"):
        kl.fit(X, 2)


def test_a_far_first_row_costs_the_mean_no_digits():
    X = np.random.default_rng(0).integers(-1000, 1000, (128, 500)).astype(float)
    X[0] = 2.0**40
    X[1] = -(2.0**40)
    assert_allclose(kl.fit(X, 2).mean, X.sum(axis=0) / 128, rtol=0, atol=1e-15 * X.std())


def steep(rows, cols, rng):
    return with_spectrum(np.arange(1, rows) ** -2.5, rows, cols)


def stray_row(rows, cols, rng):
    X = correlated(rows, cols, decay=1.5)
    X[3] *= 30
    return X


def two_levels(rows, cols, rng):
    return (rng.random((rows, cols)) < 0.01) + 3.0 * (rng.random((rows, 1)) < 0.5)


def repeated_columns(rows, cols, rng):
    return np.tile(correlated(rows, rows + 20, decay=1.5), cols // rows)


@pytest.mark.parametrize("make", [steep, stray_row, two_levels, repeated_columns])
@pytest.mark.parametrize("shape", [(30, 3000), (100, 5000), (530, 2000)])
def test_all_components_are_orthonormal_however_the_spectrum_falls(make, shape):
    assert_orthonormal(kl.fit(make(*shape, np.random.default_rng(0))).components)


@pytest.mark.parametrize("seed", [30818, 38832, 64885, 116854, 145785])
def test_a_skew_just_beyond_the_promise_is_removed(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(4, 24)
    U = np.linalg.qr(rng.standard_normal((n, n))).Q
    values = np.r_[1, 10 ** -rng.uniform(3.8, 5.2) * rng.uniform(0.5, 1, n - 1)]
    assert_orthonormal(kl.fit((U * values**0.5) @ rng.standard_normal((n, n + 10)), center=False).components)
