"""Tests and intervals allow for columns that were standardised."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import B, correlated


def of_factors(loadings):
    matrix = np.array(loadings) @ np.transpose(loadings)
    np.fill_diagonal(matrix, 1)
    return matrix


ALIKE = of_factors(np.full((6, 1), 0.8))
TWO_BLOCKS = of_factors(np.kron(np.eye(2), np.full((4, 1), 0.8)))
UNEVEN = of_factors([[0.9, 0.1], [0.85, 0], [0.7, 0.3], [0.6, -0.5], [0.3, 0.8], [0.5, 0.6], [0.2, 0.1]])


def fits(matrix, rows, count):
    tables = np.random.default_rng(0).standard_normal((1000, rows, len(matrix))) @ np.linalg.cholesky(matrix).T
    return (kl.fit(X, count, scale=True) for X in tables)


@pytest.mark.parametrize(("matrix", "count"), [(ALIKE, 1), (UNEVEN, 1), (UNEVEN, 2), (UNEVEN, 7)])
def test_intervals_miss_at_the_stated_rate(matrix, count):
    truth = np.linalg.eigvalsh(matrix)[::-1][: min(count, 2)]
    ends = np.array([kl.stats.eigenvalue_intervals(pca, 0.9)[:2] for pca in fits(matrix, 200, count)])
    assert_allclose(((ends[..., 0] > truth) | (ends[..., 1] < truth)).mean(axis=0), 0.1, atol=0.03)


@pytest.mark.parametrize("r", [0.1, 0.9, 0.9999, 1 - 1e-10])
@pytest.mark.parametrize("count", [1, 2])
def test_the_interval_of_two_columns_is_fishers(r, count):
    pca = kl.fit_covariance([[1, r], [r, 1]], count, n_samples=101)
    expected = np.tanh(np.arctanh(r) + stats.norm.ppf([0.025, 0.975]) / 10)
    assert_allclose(2 - kl.stats.eigenvalue_intervals(pca)[0], 1 - expected, rtol=1e-4)


@pytest.mark.parametrize("shape", [(300, 5), (300, 40), (8, 200)])
def test_the_intervals_have_the_variance_of_the_delta_method(shape):
    X, (n, p) = correlated(*shape), shape
    pca, R = kl.fit(X, scale=True), np.corrcoef(X.T)
    values, vectors = pca.eigenvalues[:4], pca.components[:4]
    # The derivative of an eigenvalue by the covariances is A, so its variance is 2 tr((A R)²) / (n - 1).
    slopes = [(np.outer(v, v) - value * np.diag(v * v)) @ R for value, v in zip(values, vectors, strict=True)]
    deviations = np.sqrt([2 * np.trace(slope @ slope) / (n - 1) for slope in slopes])
    ends = kl.stats.eigenvalue_intervals(pca)[:4]
    widths = np.diff(np.log(ends / (p - ends)))[:, 0] * values * (p - values) / p
    assert_allclose(widths, 2 * stats.norm.ppf(0.975) * deviations, rtol=1e-8)
    assert_allclose(np.diff(kl.stats.eigenvalue_intervals(pca.truncate(3))), np.diff(ends[:3]), rtol=0.05)


@pytest.mark.parametrize("rows", [40, 300])
@pytest.mark.parametrize(
    ("matrix", "count", "start", "stop"),
    [(ALIKE, 1, 1, None), (TWO_BLOCKS, 2, 2, None), (TWO_BLOCKS, 2, 0, 2), (np.eye(5), 1, 0, None)],
)
def test_equal_eigenvalues_are_rejected_at_the_stated_rate(matrix, count, start, stop, rows):
    rejected = [kl.stats.equal_eigenvalues(pca, start, stop).p_value < 0.05 for pca in fits(matrix, rows, count)]
    assert 0.03 < np.mean(rejected) < 0.075


def test_unequal_eigenvalues_are_told_apart():
    assert max(kl.stats.equal_eigenvalues(pca, 1).p_value for pca in fits(UNEVEN, 100, 1)) < 1e-6


def test_that_all_eigenvalues_are_equal_is_bartletts_test():
    pca = kl.fit(B, scale=True)
    assert_allclose([*kl.stats.equal_eigenvalues(pca)], [*kl.stats.bartlett(pca)])


@pytest.mark.parametrize("ddof", [0, 1])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_columns_that_were_standardised_beforehand_count_as_such(ddof, dtype):
    X = correlated(100, 5)
    scaled, before = kl.fit(X, scale=True), kl.fit((X / X.std(axis=0, ddof=ddof)).astype(dtype))
    ratio = before.total_variance / 5
    assert_allclose(kl.stats.eigenvalue_intervals(before) / ratio, kl.stats.eigenvalue_intervals(scaled), rtol=1e-4)
    assert kl.stats.equal_eigenvalues(before, 2).dof == pytest.approx(kl.stats.equal_eigenvalues(scaled, 2).dof, 1e-4)


def test_degenerate_columns_give_intervals_within_their_number():
    padded = kl.stats.eigenvalue_intervals(kl.fit(np.column_stack([B, np.ones(len(B))]), scale=True))
    assert_allclose(padded, [*kl.stats.eigenvalue_intervals(kl.fit(B, scale=True)), [0, 0]])
    assert_allclose(kl.stats.eigenvalue_intervals(kl.fit(B[:, [0, 0]], scale=True)), [[2, 2], [0, 0]])
    assert_allclose(kl.stats.eigenvalue_intervals(kl.fit(B[:, :1], scale=True)), [[1, 1]])


def test_a_test_of_dropped_components_says_how_many_to_keep():
    X = correlated(100, 6)
    with pytest.raises(ValueError, match=r"kl.fit\(X, 4, scale=True\)"):
        kl.stats.equal_eigenvalues(kl.fit(X, 2, scale=True), 2, 4)
    assert kl.stats.equal_eigenvalues(kl.fit(X, 4, scale=True), 2, 4).dof > 0


@pytest.mark.parametrize("scale", [True, False])
def test_kmo_and_bartlett_of_many_columns_are_those_of_lapack(scale):
    X = correlated(400, 130)
    pca, R = kl.fit(X, scale=scale), np.corrcoef(X.T)
    inverse = np.linalg.inv(R)
    plain, partial = (np.square(M).sum(axis=0) - 1 for M in (R, inverse / np.sqrt(np.outer(*[inverse.diagonal()] * 2))))
    assert_allclose(kl.stats.kmo(pca).per_feature, plain / (plain + partial), rtol=1e-9)
    assert kl.stats.bartlett(pca).statistic == pytest.approx(-(399 - 265 / 6) * np.linalg.slogdet(R)[1], rel=1e-10)
