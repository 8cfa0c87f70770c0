"""After a fit around gaps, the tests, limits and intervals err at their stated rates or less."""

import karhunen as kl
import numpy as np
import pytest
from scipy.stats import binom

PATTERNS = pytest.mark.parametrize(("share", "by_column"), [(0.1, False), (0.3, False), (0.3, True)])
SHAPES = pytest.mark.parametrize(("n", "p"), [(200, 10), (40, 60)])


def holed(X, share, by_column, rng):
    """Scatter gaps over `X`, or over the rows whose first cell is positive."""
    chance = np.outer(2 * share * (X[:, 0] > 0), np.arange(X.shape[1]) > 0) if by_column else share
    return np.where(rng.random(X.shape) < chance, np.nan, X)


def pattern(p):
    """Return the loadings of two factors, each on one half of the columns."""
    return np.repeat([[1.4, 0], [0, 0.8]], p // 2, axis=0)


def rows(n, p, rng):
    return rng.standard_normal((n, 2)) @ pattern(p).T + rng.standard_normal((n, p))


def assert_at_most(errors, rate):
    """Each trial's errors count as one, whose number may exceed its expectation by what chance allows."""
    assert np.mean(errors) * len(errors) <= binom.ppf(0.99, len(errors), rate)


def trials(count):
    return map(np.random.default_rng, range(count))


@pytest.mark.parametrize(("n", "p", "share"), [(200, 20, 0.1), (400, 20, 0.3)])
def test_uncorrelated_columns_pass_the_tests_of_the_whole_matrix(n, p, share):
    fits = [kl.fit(holed(rng.standard_normal((n, p)), share, False, rng), missing="fit") for rng in trials(300)]
    assert {pca.gap_model.name for pca in fits} == {"covariance"}
    for test in (kl.stats.bartlett, kl.stats.wilks, kl.stats.equal_eigenvalues):
        assert_at_most([test(pca).p_value < 0.05 for pca in fits], 0.05)


@PATTERNS
def test_equal_eigenvalues_behind_two_factors_pass(share, by_column):
    fits = (kl.fit(holed(rows(200, 10, rng), share, by_column, rng), missing="fit") for rng in trials(300))
    assert_at_most([kl.stats.equal_eigenvalues(pca, 2).p_value < 0.05 for pca in fits], 0.05)


@SHAPES
@PATTERNS
def test_intervals_loadings_limits_and_coefficients_hold(n, p, share, by_column):
    values, missed, found, beyond, wrong = 1 + np.square(pattern(p)).sum(axis=0), [], [], [], []
    for rng in trials(100):
        X = rows(n, p, rng)
        pca = kl.fit(gappy := holed(X, share, by_column, rng), 2, missing="fit")
        low, high = kl.stats.eigenvalue_intervals(pca).T
        missed.append((low > values) | (high < values))
        found.append(kl.stats.loading_tests(pca).p_value[pattern(p) == 0] < 0.05)
        new = kl.stats.monitor(pca, holed(rows(100, p, rng), share, by_column, rng), alpha=0.05, missing="fit")
        beyond.append([np.mean(new.t2 > new.t2_limit), np.mean(new.q > new.q_limits)])
        y = pca.transform(X, whiten=True)[:, 0] + 0.2 * rng.standard_normal(n)
        regression = kl.regress(pca, gappy, y, missing="fit")
        wrong.append(np.abs(regression.coefficients - [0, 1, 0]) > 2 * regression.standard_errors)
    for errors in (missed, found, wrong):
        assert_at_most(errors, 0.05)
    assert np.mean(beyond, axis=0).max() < 0.055


@pytest.mark.parametrize("scale", [False, True])
def test_the_loadings_of_complete_rows_are_found_and_zeros_are_not(scale):
    found = np.array(
        [kl.stats.loading_tests(kl.fit(rows(400, 10, rng), 2, scale=scale)).p_value for rng in trials(400)]
    )
    assert_at_most(wrong := found[:, pattern(10) == 0] < 0.05, 0.05)
    assert wrong.mean() > 0.025
    assert np.mean(found[:, pattern(10) != 0] < 0.05) > 0.99


@SHAPES
@PATTERNS
def test_parallel_analysis_finds_the_factors_and_nothing_in_noise(n, p, share, by_column):
    def count(X, rng):
        return kl.select.parallel(holed(X, share, by_column, rng), missing="fit", draws=19, quantile=1)

    assert_at_most([count(rng.standard_normal((n, p)), rng) > 0 for rng in trials(10)], 0.05)
    assert [count(rows(n, p, rng), rng) for rng in trials(2)] == [2, 2]


@SHAPES
@pytest.mark.parametrize("by_column", [False, True])
def test_the_bootstrap_holds_the_first_eigenvalue(n, p, by_column):
    value, missed = 1 + np.square(pattern(p)[:, 0]).sum(), []
    for rng in trials(10):
        X = holed(rows(n, p, rng), 0.3, by_column, rng)
        low, high = kl.stats.bootstrap(X, 1, missing="fit", draws=40, level=0.9).eigenvalues[0]
        missed.append(not low < value < high)
    assert_at_most(missed, 0.1)
