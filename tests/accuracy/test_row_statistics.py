"""The statistics of rows follow their weights, and keep sparse rows sparse."""

import io
import tracemalloc

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from karhunen._analysis import _observations
from numpy.testing import assert_allclose
from scipy import sparse
from statsmodels.regression.linear_model import WLS
from support import B

RNG = np.random.default_rng(0)
MASSES, COUNTS = RNG.lognormal(0, 1, len(B)), RNG.integers(0, 4, len(B))
Y = B @ [1, -2, 0.5] + RNG.standard_normal(len(B))
CALLS = {
    "regress": lambda pca, X, y, **given: kl.regress(pca, X, y, **given).summary().values,
    "supplementary": kl.stats.supplementary,
    "row_quality": lambda pca, X, _, **given: np.sort(kl.stats.row_quality(pca, X, **given).contributions.sum(axis=0)),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.mark.parametrize("given", [{"weights": MASSES}, {"counts": COUNTS}, {"weights": MASSES, "counts": COUNTS}])
def test_the_fitted_columns_as_supplementary_ones_have_the_correlations_of_the_fit(given):
    pca = kl.fit(B, 2, scale=True, **given)
    assert_allclose(kl.stats.supplementary(pca, B, B, **given), pca.correlations)


@pytest.mark.parametrize("factor", [1, 1e300, 1e-300])
def test_a_weighted_regression_is_least_squares_with_the_errors_of_the_effective_size(factor):
    pca = kl.fit(B, 2, weights=MASSES)
    ours = kl.regress(pca, B[50:], Y[50:], weights=MASSES[50:] * factor)
    masses = MASSES[50:]
    theirs = WLS(Y[50:], np.column_stack([np.ones(150), pca.transform(B[50:], whiten=True)]), masses).fit()
    assert ours.dof == pytest.approx(masses.sum() ** 2 / (masses @ masses) - 3)
    assert_allclose([*ours.coefficients, ours.r2], [*theirs.params, theirs.rsquared])
    assert_allclose(ours.standard_errors, theirs.bse * np.sqrt(theirs.df_resid / ours.dof))
    assert ours.n_samples == 150


def test_a_weighted_regression_finds_a_useless_score_significant_at_the_stated_rate():
    pca, noise = kl.fit(B, 1, weights=MASSES), np.random.default_rng(1).standard_normal((1500, len(B)))
    rejected = [kl.regress(pca, B, y, weights=MASSES).p_values < 0.05 for y in noise]
    assert 0.025 < np.mean(rejected) < 0.075


@each_call
@pytest.mark.parametrize("masses", [None, MASSES])
def test_counts_repeat_rows(call, masses):
    pca = kl.fit(B, 2, weights=masses, counts=COUNTS)
    repeated = np.ones(COUNTS.sum()) if masses is None else masses.repeat(COUNTS)
    expected = call(pca, B.repeat(COUNTS, axis=0), Y.repeat(COUNTS), weights=repeated)
    assert_allclose(call(pca, B, Y, weights=masses, counts=COUNTS), expected, rtol=1e-8)


def test_a_row_contributes_for_all_its_repeats():
    rows = B.repeat(COUNTS, axis=0)
    each = kl.stats.row_quality(kl.fit(rows, 2), B).contributions
    counted = kl.stats.row_quality(kl.fit(B, 2, counts=COUNTS), B, counts=COUNTS).contributions
    assert_allclose(counted, each * COUNTS[:, None])


@each_call
@pytest.mark.parametrize("name", ["weights", "counts"])
def test_a_weighted_fit_asks_for_weights_and_takes_its_own_advice(call, name):
    pca = kl.fit(B, 2, **{name: COUNTS + 1})
    with pytest.raises(ValueError, match=f"{name}=.*np.ones"):
        call(pca, B, Y)
    assert np.isfinite([call(pca, B, Y, **{name: COUNTS + 1}), call(pca, B, Y, weights=np.ones(len(B)))]).all()
    with pytest.raises(ValueError, match="No row"):
        call(pca, B, Y, weights=0 * MASSES)


@each_call
@pytest.mark.parametrize("way", [np.asarray, sparse.csc_array, lambda X: pd.DataFrame(X).astype({0: "Float64"})])
def test_a_row_without_weight_may_hold_anything(call, way):
    X, y, live = B.copy(), Y.copy(), COUNTS > 0
    X[np.flatnonzero(~live)[::2], 1], y[~live] = np.nan, np.nan
    pca = kl.fit(X, 2, weights=COUNTS)
    expected = call(pca, B[live], Y[live], weights=COUNTS[live])
    assert_allclose(call(pca, way(X), y, weights=COUNTS), expected, rtol=1e-8)
    cos2 = kl.stats.row_quality(pca, way(X), weights=COUNTS).cos2
    assert np.isnan(cos2[:, 0]).tolist() == np.isnan(X[:, 1]).tolist()


def test_a_saved_regression_keeps_its_effective_size():
    regression, file = kl.regress(kl.fit(B, 2), B, Y, weights=MASSES), io.BytesIO()
    regression.save(file)
    file.seek(0)
    assert kl.load(file).p_values.tolist() == regression.p_values.tolist()


def sparse_table(kind):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.03, (600, 200)).astype(
        np.int64 if kind == "stamps" else np.float32 if kind == "single" else float
    )
    X[7] = 0
    if kind == "stamps":
        X[:, 0] = 2**60 + rng.integers(0, 3, 600)
    if kind == "prices":
        X[:, :2] = rng.lognormal(15, 1, (600, 2)) * (rng.random((600, 2)) < [1, 0.2])
    return X * {"huge": 1e200, "tiny": 1e-200}.get(kind, 1)


@pytest.mark.parametrize("kind", ["counts", "single", "stamps", "prices", "huge", "tiny"])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
@pytest.mark.parametrize("way", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_rows_have_the_statistics_of_dense_ones_without_becoming_dense(kind, options, way, monkeypatch):
    X = sparse_table(kind)
    dense = X.astype(float) if kind == "single" else X
    if kind == "stamps" and "center" in options:
        X[:, 0] >>= 40
    pca, rows = kl.fit(dense, 3, solver="eigh", **options), way(X)
    expected = kl.stats.monitor(pca, dense, limits="empirical"), kl.stats.row_quality(pca, dense)
    with monkeypatch.context() as patch:
        patch.delattr(_observations, "residuals")
        result, quality = kl.stats.monitor(pca, rows, limits="empirical"), kl.stats.row_quality(pca, rows)
    rows.data[:] = 0
    assert_allclose(result.q, expected[0].q, rtol=1e-7)
    assert_allclose(quality.cos2, expected[1].cos2, rtol=1e-7, atol=1e-13)
    assert_allclose(result.q_contributions.sum(axis=1), result.q, rtol=1e-5)


def test_sparse_rows_within_the_components_keep_their_tiny_distances():
    rng = np.random.default_rng(0)
    X = (rng.random((3, 400)) * (rng.random((3, 400)) < 0.2))[rng.integers(0, 3, 300)] * rng.random((300, 1))
    pca = kl.fit(X, 3)
    X[5, 0] += 1e-6
    result = kl.stats.monitor(pca, sparse.csr_array(X))
    assert np.flatnonzero(result.q > result.q_limit).tolist() == [5]
    assert result.q[5] == pytest.approx(kl.stats.monitor(pca, X[5]).q[0], rel=1e-6, abs=0)


@pytest.mark.parametrize("function", [kl.stats.row_quality, kl.stats.monitor])
def test_sparse_rows_take_memory_by_their_entries(function):
    rng, shape = np.random.default_rng(0), (300_000, 400)
    X = sparse.csr_array((rng.random(900_000), tuple(rng.integers(0, shape, (900_000, 2)).T)), shape)
    pca = kl.fit(X, 2, solver="eigh")
    function(pca, X[:500])
    tracemalloc.start()
    function(pca, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * shape[0] * shape[1] / 20
