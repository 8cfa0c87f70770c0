"""The robust fit, against rrcov on the data of Hawkins, Bradu and Kass, and on planted outliers."""

import io
import json
import pickle
from pathlib import Path

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

R = json.loads((Path(__file__).parents[1] / "data" / "r_analyst.json").read_text())


def planted(n, p, k, seed=0, noise=1.0):
    """Rows near k directions, those directions, and one more."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((p, k + 1)))[0].T
    scores = rng.standard_normal((n, k)) * np.linspace(20, 8, k)
    return scores @ axes[:k] + noise * rng.standard_normal((n, p)), axes[:k], axes[k]


def sine(pca, axes):
    return np.linalg.norm(pca.components - pca.components @ axes.T @ axes, 2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("training", [False, True])
def test_the_outliers_of_hbk_are_those_of_rrcov(seed, training):
    pca = kl.fit_robust(R["hbk"], 2, seed=seed)
    found = kl.stats.monitor(pca, R["hbk"], alpha=0.025, training=training)
    assert_array_equal(np.flatnonzero(found.flagged) + 1, R["robpca"]["flagged"])
    assert_allclose(np.sqrt(found.t2_limit), R["robpca"]["cutoffs"][0])
    # The bulk is nearly a sphere, with deviations near 1.1, so its axes cannot be compared.
    assert_allclose(pca.mean, R["robpca"]["center"], atol=0.1)


@pytest.mark.parametrize(("distance", "along"), [(15, 0), (25, 0), (15, 20), (1e4, 0), (1e200, 0)])
@pytest.mark.parametrize(("n", "p", "k"), [(500, 10, 3), (200, 30, 10), (2000, 50, 5), (60, 300, 2)])
def test_a_tight_cluster_of_a_fifth_leaves_the_subspace(n, p, k, distance, along):
    X, axes, aside = planted(n, p, k)
    X[: n // 5] = distance * aside + along * axes[-1] + 0.1 * np.random.default_rng(1).standard_normal((n // 5, p))
    assert sine(kl.fit_robust(X, k), axes) < 1.25 * sine(kl.fit(X[n // 5 :], k), axes)


@pytest.mark.parametrize(("n", "p", "k", "fits"), [(100, 6, 3, 100), (3000, 10, 3, 5), (300, 3, 2, 30)])
def test_the_eigenvalues_of_normal_rows_are_unbiased(n, p, k, fits):
    tables = [planted(n, p, k, seed)[0] for seed in range(fits)]
    ratios = [kl.fit_robust(X, k).eigenvalues / kl.fit(X, k).eigenvalues for X in tables]
    assert_allclose(np.mean(ratios, axis=0), 1, atol=0.03)


@pytest.mark.parametrize(("n", "p"), [(2000, 10), (80, 400)])
def test_each_cutoff_flags_about_alpha_of_new_normal_rows(n, p):
    rates = []
    for seed in range(5):
        X = planted(n + 1000, p, 3, seed)[0]
        found = kl.stats.monitor(kl.fit_robust(X[:n], 3), X[n:], alpha=0.05)
        rates.append([np.mean(found.t2 > found.t2_limit), np.mean(found.q > found.q_limit)])
    assert_allclose(np.mean(rates, axis=0), 0.05, atol=0.025)


def test_an_exact_fit_is_found_and_only_the_other_rows_are_flagged():
    X, axes, aside = planted(200, 6, 2, noise=0)
    X[:30] += aside * np.linspace(0.001, 5, 30)[:, None]
    pca = kl.fit_robust(X + 100, 2)
    found = kl.stats.monitor(pca, X + 100)
    assert sine(pca, axes) < 1e-12
    assert_array_equal(np.flatnonzero(found.q > found.q_limit), np.arange(30))
    with pytest.raises(ValueError, match="vary in only 2 of those directions"):
        kl.fit_robust(X, 3)


def test_scaling_is_robust_and_passes_over_a_constant_column():
    X = np.random.default_rng(0).standard_normal((4000, 4)) * [1e-3, 1, 1e8, 0]
    X[:600, :3] += [1, 1e3, 1e11]
    pca = kl.fit_robust(X, 2, scale=True)
    assert_allclose(pca.scale, [1e-3, 1, 1e8, 1], rtol=0.05)
    assert_allclose(pca.components[:, 3], 0, atol=1e-12)


def test_ties_get_an_answer_or_an_error_that_names_them():
    X = np.rint(planted(300, 5, 2)[0] / 4)
    assert sine(kl.fit_robust(X, 2), kl.fit(X, 2).components) < 0.05
    X[:280, 1] = 0
    with pytest.raises(ValueError, match="same value in column 1"):
        kl.fit_robust(X, 2, scale=True)
    for tied in (280, 300):
        X[:tied] = 1
        with pytest.raises(ValueError, match="vary in only 0"):
            kl.fit_robust(X, 1)


@pytest.mark.parametrize("unit", [1e-180, 1e180])
def test_the_unit_of_the_rows_changes_no_component(unit):
    X = planted(100, 5, 2)[0]
    assert_allclose(kl.fit_robust(X * unit, 2).components, kl.fit_robust(X, 2).components, atol=1e-9)


def test_the_cutoffs_stay_with_a_model_that_is_saved_pickled_flipped_or_truncated():
    X = planted(1000, 8, 3)[0]
    pca = kl.fit_robust(X, 3)
    pca.save(file := io.BytesIO())
    for copy in (kl.load(file), pickle.loads(pickle.dumps(pca)), pca.flip(0).rename(list("abc"))):
        assert kl.stats.monitor(copy, X).q_limit == kl.stats.monitor(pca, X).q_limit
    limits = [kl.stats.monitor(model, X).q_limit for model in (pca.truncate(2), kl.fit_robust(X, 2))]
    assert_allclose(*limits, rtol=0.1)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {}, "at least 4 rows"),
        (np.eye(9)[:, :2], {"n_components": 3}, "Ask for 1 to 2"),
        (np.eye(9), {"coverage": 0.4}, "coverage must be from 0.5 to 1"),
        (np.full((9, 2), np.nan), {}, "row 0, column 0"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        kl.fit_robust(X, **{"n_components": 1} | options)


@pytest.mark.parametrize("seed", range(3))
def test_the_bulk_is_the_coverage_of_all_rows_and_not_its_largest_cluster(seed):
    X, axes, aside = planted(500, 8, 2, seed)
    X[:100] += 60 * aside
    X[100:190] += 120 * axes[0]
    # The larger cluster alone has a seventh of this variance. Reweighting trims the far side of the smaller one.
    assert kl.fit_robust(X, 2).eigenvalues[0] > 0.5 * kl.fit(X[100:], 2).eigenvalues[0]


def test_the_eigenvalues_of_hbk_are_near_those_of_its_clean_rows():
    assert_allclose(kl.fit_robust(R["hbk"], 2).eigenvalues, kl.fit(R["hbk"][14:], 2).eigenvalues, rtol=0.15)


def test_rows_with_gaps_can_be_dropped():
    X = planted(100, 5, 2)[0]
    X[:7, 1] = np.nan
    assert_array_equal(kl.fit_robust(X, 2, missing="drop").components, kl.fit_robust(X[7:], 2).components)
