"""Tests, intervals and limits follow their formulas, and err as often as they say."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from support import B, correlated, dataset, rotation

SPREADS = np.sqrt([9, 4, 1, 1, 1])
each_size = pytest.mark.parametrize(("factor", "offset"), [(1e300, 0), (1e-300, 0), (1e160, 0), (1, 1e9)])


def samples(count, rows, spreads=SPREADS):
    return np.random.default_rng(0).standard_normal((count, rows, len(spreads))) * spreads


def assert_rate(events, rate):
    """Within 3.5 standard errors of a binomial share."""
    assert abs(np.mean(events) - rate) < 3.5 * np.sqrt(rate * (1 - rate) / np.size(events))


@pytest.mark.parametrize("test", [kl.stats.bartlett, kl.stats.wilks])
def test_independent_columns_are_rejected_at_the_stated_rate(test):
    assert_rate([test(kl.fit(X, scale=True)).p_value < 0.05 for X in samples(2000, 200)], 0.05)


def test_equal_eigenvalues_are_rejected_at_the_stated_rate_and_unequal_ones_always():
    fits = [kl.fit(X, 2) for X in samples(2000, 300)]
    assert_rate([kl.stats.equal_eigenvalues(pca, 2, 5).p_value < 0.05 for pca in fits], 0.05)
    assert max(kl.stats.equal_eigenvalues(pca, 1).p_value for pca in fits[:50]) < 1e-6


def test_intervals_miss_at_the_stated_rate():
    intervals = np.array([kl.stats.eigenvalue_intervals(kl.fit(X, 2), 0.9) for X in samples(1500, 400)])
    assert_rate((intervals[..., 0] > [9, 4]) | (intervals[..., 1] < [9, 4]), 0.1)


@pytest.mark.parametrize("training", [True, False])
def test_each_limit_raises_false_alarms_at_the_stated_rate(training):
    results = [
        kl.stats.monitor(kl.fit(X[:1000], 2), X[:40] if training else X[1000:], alpha=0.05, training=training)
        for X in samples(300, 1040, np.sqrt([9, 4, 1, 0.8, 0.5]))
    ]
    assert_rate([result.t2 > result.t2_limit for result in results], 0.05)
    assert_rate([result.q > result.q_limit for result in results], 0.05)


def factor_rows(n, p, k, count):
    """Models of n rows of k factors plus noise, each with 200 new rows."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        X = rng.standard_normal((n + 200, k)) @ rng.standard_normal((k, p)) + rng.standard_normal((n + 200, p))
        yield kl.fit(X[:n], k), X[n:]


@pytest.mark.parametrize("shape", [(40, 20, 5), (30, 200, 5), (40, 20, 10), (20, 20, 10), (30, 200, 15)])
def test_the_limit_of_q_holds_for_new_rows_after_a_fit_of_few(shape):
    results = [kl.stats.monitor(pca, new) for pca, new in factor_rows(*shape, 60)]
    shares = np.array([result.q / result.q_limit for result in results])
    assert (shares > 1).mean() < 0.03
    # Nor is it twice as wide as it need be.
    assert np.quantile(shares, 0.99) > 0.5


def test_the_wider_limit_of_q_is_for_new_rows_alone_and_ignores_ddof():
    X = correlated(20, 20)
    one, zero = kl.fit(X, 10), kl.fit(X, 10, ddof=0)
    fitted = kl.stats.monitor(one, X, training=True).q_limit
    assert kl.stats.monitor(zero, X, training=True).q_limit == pytest.approx(fitted)
    limits = [kl.stats.monitor(one, X, alpha=alpha).q_limit for alpha in (0.5, 0.01, 1e-6, 1e-12)]
    assert limits == sorted(set(limits))
    assert kl.stats.monitor(zero, X).q_limit == pytest.approx(limits[1])
    assert limits[1] > 3 * fitted


def test_the_tests_follow_their_formulas():
    X = correlated(40, 5)
    pca, values = kl.fit(X, 3), np.linalg.eigvalsh(np.cov(X.T))[::-1]
    statistic = (39 - 23 / 18) * (3 * np.log(values[1:4].mean()) - np.log(values[1:4]).sum())
    assert_allclose([*kl.stats.equal_eigenvalues(pca, 1, 4)], [statistic, 5, stats.chi2.sf(statistic, 5)], rtol=1e-10)
    margins = stats.norm.ppf(0.975) * np.sqrt(2 / 39) * np.array([1, -1])
    assert_allclose(kl.stats.eigenvalue_intervals(pca), values[:3, None] / (1 + margins), rtol=1e-12)
    # With two columns the angle of a component has the variance λμ / (λ - μ)² over n, which is 4/9 here.
    turn = np.array([[np.cos(0.1), -np.sin(0.1)], [np.sin(0.1), np.cos(0.1)]])
    plane = kl.fit_covariance(turn @ np.diag([4, 1]) @ turn.T, n_samples=10**8)
    assert kl.stats.loading_tests(plane).statistic[1, 0] == pytest.approx(0.1 * 1e4 / (2 / 3), rel=1e-6)
    assert kl.stats.loading_tests(pca).dof == 38
    assert np.isposinf(kl.stats.eigenvalue_intervals(kl.fit(X[:6], 2))[:, 1]).all()


def test_counts_repeat_rows_and_masses_give_the_effective_size():
    weights = 1 + np.arange(len(B)) % 3
    repeated = kl.stats.bartlett(kl.fit(np.repeat(B, weights, axis=0), scale=True))
    assert kl.stats.bartlett(kl.fit(B, scale=True, counts=weights)).statistic == pytest.approx(repeated.statistic)
    effective = weights.sum() ** 2 / (weights @ weights)
    assert kl.stats.loading_tests(kl.fit(B, weights=weights)).dof == pytest.approx(effective - 2)


@pytest.mark.parametrize("scale", [True, False])
def test_monitoring_follows_its_formulas(scale):
    X = dataset("wine")[0]
    pca, new, (n, k) = kl.fit(X[:100], 3, scale=scale), X[90:], (100, 3)
    result, residuals = kl.stats.monitor(pca, new), (new - pca.reconstruct(new)) / pca.scale
    assert_allclose(result.t2, np.square(pca.transform(new, whiten=True)).sum(axis=1), rtol=1e-12)
    assert_allclose(result.q_contributions, residuals**2, rtol=1e-6, atol=1e-12)
    assert_allclose(result.t2_contributions.sum(axis=1), result.t2, rtol=1e-12)
    assert_allclose(result.q_contributions.sum(axis=1), result.q, rtol=1e-12)
    assert result.t2_limit == pytest.approx(k * (n * n - 1) / (n * (n - k)) * stats.f.isf(0.01, k, n - k))
    trained = kl.stats.monitor(pca, X[:100], training=True)
    assert trained.t2_limit == pytest.approx((n - 1) ** 2 / n * stats.beta.isf(0.01, k / 2, (n - k - 1) / 2))
    assert_array_equal(result.flagged, (result.t2 > result.t2_limit) | (result.q > result.q_limit))
    assert 0 < result.flagged.sum() < len(new)


def test_ddof_changes_no_verdict():
    one, zero = (kl.stats.monitor(kl.fit(B[:12], 2, ddof=ddof), B) for ddof in (1, 0))
    assert_allclose(zero.t2 / zero.t2_limit, one.t2 / one.t2_limit)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("count", [3, 4])
def test_an_exact_dependence_raises_no_alarm_until_it_is_broken(count, dtype):
    X = (np.column_stack([B, B[:, 0] + B[:, 1]]) + 100).astype(dtype)
    pca = kl.fit(X, count)
    result, broken = kl.stats.monitor(pca, X), kl.stats.monitor(pca, X.mean(axis=0) + np.array([0, 0, 0, 0.1], dtype))
    assert (result.q <= result.q_limit).all()
    assert broken.flagged.tolist() == [True]


def test_with_all_components_q_is_zero():
    result = kl.stats.monitor(kl.fit(B), B)
    assert not result.q.any()
    assert_array_equal(result.flagged, result.t2 > result.t2_limit)


def test_the_largest_contribution_names_the_faulty_column():
    X = correlated(500, 12, decay=3)
    row = X[0] + 5 * (np.arange(12) == 7)
    assert kl.stats.monitor(kl.fit(X, 3), row).q_contributions.argmax() == 7


@each_size
@pytest.mark.parametrize("scale", [True, False])
def test_size_and_offset_change_no_statistic(factor, offset, scale):
    def figures(X):
        full, pca = kl.fit(X, scale=scale), kl.fit(X, 2, scale=scale)
        result, quality = kl.stats.monitor(pca, X, alpha=0.1), kl.stats.row_quality(pca, X)
        tests = [kl.stats.bartlett(full), kl.stats.bartlett(pca), kl.stats.equal_eigenvalues(pca, 1)]
        rowwise = [result.t2, result.flagged, quality.cos2, quality.contributions, kl.stats.supplementary(pca, X, X)]
        return [*rowwise, [test.statistic for test in tests], kl.stats.kmo(full).per_feature]

    for moved, plain in zip(figures(B * factor + offset), figures(B), strict=True):
        assert_allclose(moved, plain, rtol=1e-5, atol=1e-6)


def test_graded_columns_change_neither_bartlett_nor_kmo():
    plain, graded = kl.fit(B, scale=True), kl.fit(B * [1, 1e6, 1e12])
    assert kl.stats.bartlett(graded).statistic == pytest.approx(kl.stats.bartlett(plain).statistic, rel=1e-9)
    assert_allclose(kl.stats.kmo(graded).per_feature, kl.stats.kmo(plain).per_feature, rtol=1e-9)


@pytest.mark.parametrize("solver", ["power", "krylov"])
@pytest.mark.parametrize("way", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [False, True])
def test_an_iteration_for_all_components_of_graded_columns_gives_the_same_tests(solver, way, scale):
    X = correlated(200, 7)
    graded = X * 100.0 ** np.arange(7)
    pca, R = kl.fit(way(graded), scale=scale, solver=solver), np.corrcoef(X.T)
    assert pca.solver == solver
    assert kl.stats.bartlett(pca).statistic == pytest.approx(-(199 - 19 / 6) * np.linalg.slogdet(R)[1], rel=1e-9)
    assert_allclose(kl.stats.kmo(pca).per_feature, kl.stats.kmo(kl.fit_covariance(R)).per_feature, rtol=1e-8)
    assert_allclose(pca.eigenvalues, kl.fit(graded, scale=scale, solver="jacobi").eigenvalues, rtol=1e-9)


def test_an_iteration_resolves_the_eigenvalues_of_graded_columns_for_a_test():
    X = correlated(200, 7) * 100.0 ** np.arange(7)
    tests = [kl.stats.equal_eigenvalues(kl.fit(X, 6, solver=solver), 0, 6) for solver in ("power", "jacobi")]
    assert tests[0].statistic == pytest.approx(tests[1].statistic, rel=1e-6)


def test_uncorrelated_columns_have_a_kmo_of_one_half():
    assert kl.stats.kmo(kl.fit_covariance(np.eye(3))).per_feature.tolist() == [0.5] * 3


def test_row_quality_adds_up():
    weights = 1 + np.arange(len(B)) % 3
    for pca, given in ((kl.fit(B), None), (kl.fit(B, ddof=0), None), (kl.fit(B, weights=weights), weights)):
        quality = kl.stats.row_quality(pca, B, weights=given)
        assert_allclose(quality.cos2.sum(axis=1), 1)
        assert_allclose(quality.contributions.sum(axis=0), 100)
    assert kl.stats.row_quality(kl.fit([[-1, 0], [1, 0]]), [0, 0]).cos2.tolist() == [[0]]


def test_supplementary_columns_get_their_correlations_with_the_scores():
    pca, X = kl.fit(B[:50], 2), B[50:]
    Y = X @ rotation(3, 3) + correlated(150, 3)
    expected = np.corrcoef(Y.T, pca.transform(X).T)[:3, 3:]
    assert_allclose(kl.stats.supplementary(pca, X, np.column_stack([Y, np.full(150, 0.1)])), [*expected, [0, 0]])
    assert_allclose(kl.stats.supplementary(pca, X, Y[:, 0]), expected[0])
    assert_allclose(kl.stats.supplementary(pca, B[:50], B[:50]), pca.correlations)


@pytest.mark.parametrize("count", [3, 25, 60])
def test_both_orders_of_the_sums_give_the_same_tests_of_standardised_loadings(count, monkeypatch):
    rng = np.random.default_rng(0)
    pca, found = kl.fit(rng.normal(size=(300, 60)) @ rng.normal(size=(60, 60)), count, scale=True), []
    for ratio in (0, 100):
        monkeypatch.setattr("karhunen.stats._loadings._FEW_DROPPED", ratio)
        found.append(kl.stats.loading_tests(pca).statistic)
    assert_allclose(*found, rtol=1e-11)
