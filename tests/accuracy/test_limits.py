"""The limits of monitoring flag the share of ordinary rows that they are set for."""

import pickle

import karhunen as kl
import numpy as np
import pytest
from scipy import stats
from support import B, correlated


def factors(rows, cols, count, seed=0, noise=1):
    rng = np.random.default_rng(seed)
    signal = 3 * rng.standard_normal((rows, count)) @ rng.standard_normal((count, cols))
    return signal + rng.standard_normal((rows, cols)) * noise


def heavy_tailed(rows, cols, count, seed=0):
    return factors(rows, cols, count, seed) / np.sqrt(np.random.default_rng(seed + 1).chisquare(5, (rows, 1)) / 5)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("alpha", [0.05, 0.001])
def test_after_many_rows_the_limit_of_q_has_three_moments(training, alpha):
    values = np.array([50, 20, 9, 1, 1, 1, 0.5, 0.5])
    pca = kl.fit_covariance(np.diag(values), 2, n_samples=10**7, mean=np.zeros(8))
    first, second, third = (np.sum(values[2:] ** power) for power in (1, 2, 3))
    expected = stats.pearson3.isf(alpha, 8 * third / (2 * second) ** 1.5, first, np.sqrt(2 * second))
    assert kl.stats.monitor(pca, values, alpha=alpha, training=training).q_limit == pytest.approx(expected, rel=1e-4)


def test_the_limit_of_q_holds_in_the_tail_beside_one_noisy_column():
    X = factors(103_000, 30, 2, noise=np.r_[3, np.ones(29)])
    result = kl.stats.monitor(kl.fit(X[:3000], 2), X[3000:], alpha=0.001)
    assert 0.0005 < np.mean(result.q > result.q_limit) < 0.002


@pytest.mark.parametrize(("n", "p", "k"), [(100, 20, 5), (20, 20, 10), (30, 200, 5), (30, 200, 15)])
def test_the_limit_of_q_holds_for_few_fitted_rows(n, p, k):
    tables = [factors(n, p, k, seed) for seed in range(6000 // n)]
    results = [kl.stats.monitor(kl.fit(X, k), X, alpha=0.05, training=True) for X in tables]
    assert 0.04 < np.mean([result.q > result.q_limit for result in results]) < 0.06


def test_the_limit_of_q_holds_for_new_rows_after_a_fit_of_a_hundred():
    tables = [factors(400, 20, 5, seed) for seed in range(100)]
    results = [kl.stats.monitor(kl.fit(X[:100], 5), X[100:]) for X in tables]
    assert 0.007 < np.mean([result.q > result.q_limit for result in results]) < 0.013


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(5, 3), (5, 40), (200, 3), (5000, 30)])
def test_limits_grow_as_alpha_falls_to_the_least_float(shape, training):
    pca = kl.fit(correlated(*shape), 2)
    alphas = (1 - 1e-9, 0.5, 1e-3, 1e-30, 1e-300, 5e-324)
    limits = [kl.stats.monitor(pca, pca.mean, alpha=alpha, training=training).q_limit for alpha in alphas]
    assert limits == sorted(limits)
    assert 0 <= limits[0] < limits[1] < limits[2] < np.inf


@pytest.mark.parametrize(("n", "p"), [(1000, 20), (200, 100)])
def test_the_limits_of_heavy_tailed_fitted_rows_hold_for_new_ones(n, p):
    normal, carried = [], []
    for X in (heavy_tailed(n + 500, p, 3, 2 * seed) for seed in range(30)):
        pca = kl.fit(X[:n], 3)
        usual = kl.stats.monitor(pca, X[:n], alpha=0.02, training=True, limits="empirical")
        assert (usual.q > usual.q_limit).mean() <= 0.02
        normal.append(kl.stats.monitor(pca, X[n:], alpha=0.02))
        carried.append(kl.stats.monitor(pca, X[n:], limits=usual))
    assert np.mean([result.q > result.q_limit for result in normal]) > 0.08
    assert 0.013 < np.mean([result.q > result.q_limit for result in carried]) < 0.03
    assert 0.013 < np.mean([result.t2 > result.t2_limit for result in carried]) < 0.03


@pytest.mark.parametrize("factor", [1, 1e140, 1e300])
def test_limits_are_carried_as_a_result_or_as_numbers(factor):
    X = B * factor
    pca = kl.fit(X[:100], 2)
    usual = kl.stats.monitor(pca, X[100:], alpha=0.05, limits="empirical")
    assert (usual.t2 > usual.t2_limit).sum() == 4
    for limits in [pickle.loads(pickle.dumps(usual))] + [(usual.t2_limit, usual.q_limit)] * (factor < 1e150):
        again = kl.stats.monitor(pca, X[100:], limits=limits)
        assert (again.t2_limit, again.q_limit) == (usual.t2_limit, usual.q_limit)
        assert again.flagged.tolist() == usual.flagged.tolist()


def test_empirical_limits_need_no_sample_size_and_ignore_rounding():
    X = np.column_stack([B, B[:, 0] + B[:, 1]])
    result = kl.stats.monitor(kl.fit_pairwise(X, kl.InverseDistance(), 3), X, limits="empirical")
    assert (result.q <= result.q_limit).all()


def test_limits_that_cannot_hold_are_refused():
    pca = kl.fit(B, 2)
    usual = kl.stats.monitor(pca, B, limits="empirical")
    with pytest.raises(ValueError, match="at least 99 rows"):
        kl.stats.monitor(pca, B[:98], limits="empirical")
    assert kl.stats.monitor(pca, B[:99], limits="empirical").flagged.sum() == 0
    with pytest.raises(ValueError, match="another model"):
        kl.stats.monitor(kl.fit(B[1:], 2), B, limits=usual)
    with pytest.raises(ValueError, match="Leave alpha out"):
        kl.stats.monitor(pca, B, alpha=0.05, limits=usual)
    with pytest.raises(ValueError, match="finite"):
        kl.stats.monitor(pca, B, limits=(1, np.nan))
    with pytest.raises(TypeError, match="pair"):
        kl.stats.monitor(pca, B, limits=3)


def test_a_table_that_grew_past_the_direct_solver_keeps_its_statistics():
    X = factors(900, 700, 3)
    auto, direct = (kl.fit(X, 3, scale=True, solver=solver) for solver in ("auto", "eigh"))
    assert auto.solver != "eigh"
    figures = [
        lambda pca: np.diff(kl.stats.eigenvalue_intervals(pca)),
        lambda pca: kl.stats.equal_eigenvalues(pca, 1, 3).statistic,
        kl.select.broken_stick,
    ]
    for figure in figures:
        np.testing.assert_allclose(figure(auto), figure(direct), rtol=1e-4)
    # Scaling makes the noise unequal, and the iteration then estimates the dropped eigenvalues' squares to a tenth.
    for training in (False, True):
        limits = [kl.stats.monitor(pca, X[:5], training=training).q_limit for pca in (auto, direct)]
        assert limits[0] == pytest.approx(limits[1], rel=0.02)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("test", [kl.stats.bartlett, kl.stats.wilks, lambda pca: kl.stats.equal_eigenvalues(pca, 1)])
def test_after_an_iteration_a_test_of_all_eigenvalues_gives_no_doubtful_verdict(test, scale):
    X, noise = factors(1000, 300, 3), np.random.default_rng(0).standard_normal((1000, 300))
    with pytest.warns(RuntimeWarning, match="estimate"):
        estimate = test(kl.fit(X, 3, scale=scale, solver="krylov"))
    np.testing.assert_allclose([*estimate], [*test(kl.fit(X, 3, scale=scale, solver="eigh"))], rtol=0.05)
    with pytest.raises(ValueError, match='solver="eigh"'):
        test(kl.fit(noise, 3, scale=scale, solver="krylov"))
    assert test(kl.fit(noise, 3, scale=scale, solver="eigh")).p_value > 1e-3
