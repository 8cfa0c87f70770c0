"""Each step of an analysis takes rows with gaps, and a column that no row had takes no part."""

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

RNG = np.random.default_rng(0)
FULL = RNG.standard_normal((300, 2)) @ RNG.standard_normal((2, 6)) + 0.5 * RNG.standard_normal((300, 6))
X = np.where(RNG.random(FULL.shape) < 0.15, np.nan, FULL)
Y = FULL[:, 0] + RNG.standard_normal(300)
KEPT = ~np.isnan(X).any(axis=1)
PCA = kl.fit(X, 2, scale=True, missing="fit")

CALLS = {
    "monitor": lambda pca, X, **how: kl.stats.monitor(pca, X, **how).q_limits / kl.stats.monitor(pca, X, **how).t2,
    "q": lambda pca, X, **how: kl.stats.monitor(pca, X, **how).q,
    "row_quality": lambda pca, X, **how: kl.stats.row_quality(pca, X, **how).cos2,
    "supplementary": lambda pca, X, **how: kl.stats.supplementary(pca, X, Y, **how),
    "regress": lambda pca, X, **how: kl.regress(pca, X, Y, **how).standard_errors,
    "predict": lambda pca, X, **how: kl.regress(pca, X, Y, missing="fit").predict(X, **how),
    "rotation": lambda pca, X, **how: kl.rotate(pca).transform(X, **how),
    "parallel": lambda _, X, **how: kl.select.parallel(X, draws=5, **how),
    "bootstrap": lambda _, X, **how: kl.stats.bootstrap(X, 2, draws=5, **how).eigenvalues,
    "scores": lambda pca, X, **how: kl.plot.scores(pca, X, ax=Figure().add_subplot(), **how).dataLim.bounds,
    "biplot": lambda pca, X, **how: kl.plot.biplot(pca, X, ax=Figure().add_subplot(), **how).dataLim.bounds,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_advised_option_works_and_changes_nothing_without_gaps(call):
    with pytest.raises(ValueError, match='missing="fit"'):
        call(PCA, X)
    assert np.isfinite(call(PCA, X, missing="fit")).all()
    assert_allclose(call(PCA, pd.DataFrame(X), missing="fit"), call(PCA, X, missing="fit"), rtol=1e-9)
    assert_array_equal(call(PCA, FULL, missing="fit"), call(PCA, FULL))
    with pytest.raises(ValueError, match="missing"):
        call(PCA, FULL, missing="fill")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_absent_column_takes_no_part(call):
    wider = np.insert(X, 2, np.nan, axis=1)
    pca = kl.fit(wider, 2, scale=True, missing="fit")
    assert_allclose(call(pca, wider, missing="fit"), call(PCA, X, missing="fit"), rtol=1e-4, atol=1e-5)


def test_the_tests_and_new_values_of_an_absent_column_count_for_nothing():
    narrow, wide = (kl.fit(table, scale=True, missing="fit") for table in (X, np.insert(X, 2, np.nan, axis=1)))
    for test in (kl.stats.bartlett, kl.stats.wilks, lambda pca: kl.stats.equal_eigenvalues(pca, 2)):
        assert_allclose([*test(wide)], [*test(narrow)], rtol=1e-4)
    assert_allclose(kl.stats.kmo(wide).per_feature, np.insert(kl.stats.kmo(narrow).per_feature, 2, np.nan), rtol=1e-5)
    assert (kl.stats.loading_tests(wide).p_value[2] == 1).all()
    for k in (2, 6):
        ours = kl.stats.monitor(wide.truncate(k), np.insert(FULL, 2, 1e3, axis=1))
        assert_array_equal(ours.flagged, kl.stats.monitor(narrow.truncate(k), FULL).flagged)
    assert kl.plot.loadings(wide, ax=Figure().add_subplot()).images[0].get_array().shape[0] == 6


def test_only_observed_cells_contribute():
    result = kl.stats.monitor(PCA, X, missing="fit")
    assert_allclose(result.q, np.nansum(np.square(PCA.residuals(X, missing="fit") / PCA.scale), axis=1))
    for parts, total in ((result.t2_contributions, result.t2), (result.q_contributions, result.q)):
        assert not parts[np.isnan(X)].any()
        assert_allclose(parts.sum(axis=1), total)
    assert_array_equal(result.q_limits < result.q_limit, ~KEPT)
    assert not kl.stats.monitor(PCA, np.full(6, np.nan), missing="fit").flagged.any()


def test_further_columns_get_the_correlations_of_the_complete_table():
    further = np.column_stack([Y, np.where(FULL[:, 0] > 0, np.nan, Y), np.full(300, np.nan)])
    truth = kl.stats.supplementary(PCA, FULL, Y)
    for rows in (FULL, X):
        found = kl.stats.supplementary(PCA, rows, further[:, [0, 2]], missing="fit")
        assert_allclose(found, [truth, [np.nan] * 2], atol=0.02)
        assert_allclose(kl.stats.supplementary(PCA, rows, further[:, 1], missing="fit"), truth, atol=0.12)


def test_dropping_gives_the_result_of_the_complete_rows():
    assert_array_equal(CALLS["bootstrap"](PCA, X, missing="drop"), CALLS["bootstrap"](PCA, X[KEPT]))
    assert CALLS["parallel"](PCA, X, missing="drop") == CALLS["parallel"](PCA, X[KEPT])
    y = np.where(np.arange(300) % 7, Y, np.nan)
    both = KEPT & ~np.isnan(y)
    assert_allclose(kl.regress(PCA, X, y, missing="drop").t, kl.regress(PCA, X[both], y[both]).t)
    T = X.reshape(-1, 2, 3)
    assert_allclose(kl.fit_tensor(T, 2, missing="drop").scores, kl.fit_tensor(T[KEPT], 2).scores)
    labels, weights = np.arange(300) % 3, np.add.outer(Y, Y) ** 2
    for pairs, among in (
        (kl.InverseDistance(), kl.InverseDistance()),
        (kl.ClassWeights(labels), kl.ClassWeights(labels[KEPT])),
        (weights, weights[KEPT][:, KEPT]),
        (sparse.coo_array(weights), weights[KEPT][:, KEPT]),
    ):
        assert_allclose(kl.fit_pairwise(X, pairs, missing="drop").loadings, kl.fit_pairwise(X[KEPT], among).loadings)


def test_an_infinite_cell_keeps_its_number_when_rows_are_dropped():
    table = np.vstack([X, np.full(6, np.inf)])
    for call in (kl.stats.bootstrap, kl.fit_tensor):
        with pytest.raises(ValueError, match="infinite value at row 300"):
            call(table, 1, missing="drop")


def test_the_bootstrap_survives_draws_that_lack_a_rare_column():
    table = np.column_stack([FULL[:, :2], np.where(np.arange(300) < 2, Y, np.nan)])
    assert np.isfinite(kl.stats.bootstrap(table, None, missing="fit", draws=30).loadings).all()


def test_a_position_that_no_observation_has_is_unknown(tmp_path):
    T = np.where(np.arange(6) == 4, np.nan, FULL).reshape(-1, 2, 3)
    kl.fit_tensor(T, 2, missing="fit").save(tmp_path / "tensor.npz")
    result = kl.load(tmp_path / "tensor.npz")
    assert_array_equal(np.isnan(result.mean), np.isnan(T[0]))
    assert_array_equal(np.isnan(result.reconstruct()), np.isnan(T))
    assert_allclose(result.transform(FULL.reshape(T.shape)), result.scores, atol=1e-9)
    assert np.isfinite(kl.fit_tensor(T, 2, center=False, missing="fit").reconstruct()).all()


def test_unequal_cell_weights_leave_only_empirical_limits():
    pca = kl.fit(FULL, 2, cell_weights=np.random.default_rng(1).uniform(0.1, 1, FULL.shape))
    for call in (kl.stats.bartlett, kl.stats.eigenvalue_intervals, lambda pca: kl.stats.monitor(pca, FULL)):
        with pytest.raises(ValueError, match="unequal cell_weights"):
            call(pca)
    usual = kl.stats.monitor(pca, FULL, training=True, limits="empirical")
    assert kl.stats.monitor(pca, FULL, limits=usual).q_limit == usual.q_limit


@pytest.mark.parametrize("call", [kl.stats.monitor, kl.stats.row_quality])
def test_rows_whose_residuals_cannot_be_held_are_refused(call):
    with pytest.raises(MemoryError, match="block of rows"):
        call(PCA, np.broadcast_to(FULL[0], (10**12, 6)))
