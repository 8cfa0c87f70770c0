"""Parallel analysis and the bootstrap agree with plain loops, and with the truth."""

import karhunen as kl
import numpy as np
import pytest
from karhunen import _core
from karhunen._base._draws import quantiles
from karhunen._pca import _options
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import B, correlated, dataset, lapack, run_python, with_spectrum


def shuffled_spectra(X, draws):
    spectra = np.empty((draws, min(X.shape)))
    _core.Shuffler(X, _options.options(None, True, False, 1)).draw(0, 0, spectra)
    return spectra


@pytest.mark.parametrize("shape", [(51, 6), (8, 20)])
def test_shuffled_eigenvalues_are_distributed_as_numpy_shuffles_give_them(shape):
    X, rng = correlated(*shape), np.random.default_rng(0)
    ours, theirs = shuffled_spectra(X, 1500), np.array([lapack(rng.permuted(X, axis=0))[0] for _ in range(1500)])
    assert_allclose(ours.sum(axis=1), X.var(axis=0, ddof=1).sum())
    assert min(stats.ks_2samp(ours[:, i], theirs[:, i]).pvalue for i in range(6)) > 1e-3


@pytest.mark.parametrize("column", [[0, 1, 3, 9], [0, 1, 3, 9, 30]])
def test_every_order_of_a_column_is_equally_likely(column):
    X = np.column_stack([np.sqrt([2, 3, 5, 7, 11][: len(column)]), column])
    counts = np.unique(shuffled_spectra(X, 12_000)[:, 1].round(10), return_counts=True)[1]
    assert len(counts) == (24 if len(column) == 4 else 120)
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(400, 20), (40, 200)])
@pytest.mark.parametrize("scale", [True, False])
def test_parallel_analysis_finds_the_planted_components(shape, scale):
    X = with_spectrum(np.array([0.5, 0.4, 0.3]) * shape[1], *shape) + np.random.default_rng(5).standard_normal(shape)
    for data in (X, X + 1e9, X * 1e300, X * 1e-300, np.asfortranarray(X, "f4"), np.column_stack([X, np.ones(len(X))])):
        assert kl.select.parallel(data, scale=scale, draws=50) == 3


def test_noise_yields_a_component_at_the_stated_rate():
    noise = np.random.default_rng(0).exponential(size=(400, 40, 4))
    found = [kl.select.parallel(X, scale=True, draws=100, quantile=0.9, seed=i) > 0 for i, X in enumerate(noise)]
    assert 0.06 < np.mean(found) < 0.16


def test_one_column_and_constant_columns_yield_none():
    assert kl.select.parallel(B[:, :1]) == kl.select.parallel(np.ones((9, 3))) == 0


@pytest.mark.parametrize("scale", [True, False])
def test_the_bootstrap_gives_the_intervals_of_a_plain_loop(scale):
    rng, pca = np.random.default_rng(0), kl.fit(B, 2, scale=scale)
    draws = [lapack(B[rng.integers(len(B), size=len(B))], scale=scale) for _ in range(2000)]
    values = np.array([values[:2] for values, _ in draws])
    loadings = np.array([vectors[:2].T * np.sign((vectors[:2] * pca.components).sum(axis=1)) for _, vectors in draws])
    result = kl.stats.bootstrap(B, 2, scale=scale, draws=4000, level=0.8)
    for ours, theirs in ((result.eigenvalues, values), (result.loadings, loadings * np.sqrt(values)[:, None])):
        ends = np.moveaxis(np.quantile(theirs, [0.1, 0.9], axis=0), 0, -1)
        assert (np.abs(ours - ends) < 0.08 * np.diff(ends)).all()


def test_bootstrap_intervals_miss_at_about_the_stated_rate():
    samples = np.random.default_rng(0).uniform(-1, 1, (200, 200, 3)) * np.sqrt([27, 9, 3])
    ends = np.array([kl.stats.bootstrap(X, 2, draws=200, level=0.9).eigenvalues for X in samples])
    assert 0.06 < np.mean((ends[..., 0] > [9, 3]) | (ends[..., 1] < [9, 3])) < 0.17


def test_components_that_trade_places_or_signs_are_matched():
    halves = with_spectrum([1], 60, 1)[:, 0]
    X = np.zeros((120, 3))
    X[:60, 0], X[:60, 1], X[60:, 2] = halves, -halves, halves * 1.4
    loadings = kl.stats.bootstrap(X, 1).loadings[:, 0]
    assert loadings[0, 0] > 0.3 > -0.3 > loadings[1, 1]


@pytest.mark.parametrize("factor", [1e150, 1e-150, 1e300])
def test_the_size_of_the_data_only_scales_the_intervals(factor):
    plain, sized = (kl.stats.bootstrap(X, 2, draws=50) for X in (B, B * factor))
    assert_allclose(sized.loadings / factor, plain.loadings, atol=1e-10)


def test_few_rows_and_wide_tables_give_finite_intervals():
    for X in (B[:3], correlated(6, 40)):
        result = kl.stats.bootstrap(X, 2, scale=True, draws=200)
        assert np.isfinite(result.loadings).all()
        assert (result.eigenvalues[:, 0] <= result.eigenvalues[:, 1]).all()


def test_the_seed_and_not_the_threads_decides_the_draws():
    code = (
        "import karhunen as kl, numpy as np; X = np.random.default_rng(0).random((300, 9)); out = np.empty((99, 9));"
        "kl._core.Shuffler(X, (None, True, True, 1, 'auto', 0)).draw(0, 0, out);"
        "print(out.tobytes(), kl.stats.bootstrap(X, 2, draws=99).loadings.tobytes())"
    )
    assert run_python(code, KARHUNEN_NUM_THREADS="1") == run_python(code, KARHUNEN_NUM_THREADS="3")
    first, second = (kl.stats.bootstrap(B, 1, draws=20, seed=seed).eigenvalues for seed in (0, 1))
    assert (first != second).all()


def test_a_progress_bar_changes_nothing(capsys):
    X = dataset("wine")[0]
    assert kl.select.parallel(X, scale=True, progress=True) == kl.select.parallel(X, scale=True) == 3
    shown, plain = (kl.stats.bootstrap(X, 2, draws=333, progress=progress) for progress in (True, False))
    assert_array_equal(shown.loadings, plain.loadings)
    assert "333/333" in capsys.readouterr().err


def test_bootstrap_intervals_allow_for_the_bias_of_few_rows():
    samples = np.random.default_rng(0).standard_normal((80, 50, 100)) * np.sqrt([25, 9, *np.ones(98)])
    ends = np.array([kl.stats.bootstrap(X, 2, draws=150).eigenvalues for X in samples])
    # Plain percentiles lie above the second eigenvalue more often than not.
    assert np.mean((ends[..., 0] > [25, 9]) | (ends[..., 1] < [25, 9]), axis=0).max() < 0.2


@pytest.mark.parametrize("shape", [(1, 3), (7, 2, 5), (400, 3, 100)])
def test_the_quantiles_of_draws_are_those_of_numpy(shape):
    draws, shares = np.random.default_rng(0).random(shape), [0.025, 0.5, 1.0]
    assert_allclose(quantiles(draws, shares), np.moveaxis(np.quantile(draws, shares, axis=0), 0, -1))
