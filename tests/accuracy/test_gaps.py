"""`missing="fit"` and `impute`, against a row-by-row EM and the data that was removed."""

import warnings

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from support import B, assert_orthonormal, correlated, dataset, rotation, signed, tables, with_gaps


def conditional(row, mean, C):
    """The row with its gaps filled, and the covariance of what is unknown."""
    gaps, filled, spread = np.isnan(row), row.copy(), np.zeros_like(C)
    slopes = np.linalg.solve(C[~gaps][:, ~gaps], C[~gaps][:, gaps])
    filled[gaps] = mean[gaps] + (row - mean)[~gaps] @ slopes
    spread[np.ix_(gaps, gaps)] = C[gaps][:, gaps] - C[gaps][:, ~gaps] @ slopes
    return filled, spread


def plain_em(X, *, weights=None, ridge=0.0):
    """The mean and covariance by EM, a row at a time, with this share of each observed variance as a ridge."""
    shares = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    cells = np.ma.masked_invalid(X)
    mean = np.ma.average(cells, 0, shares).data
    C = np.diag(variances := np.ma.average((cells - mean) ** 2, 0, shares).data)
    for _ in range(2000):
        model = C + np.diag(ridge * variances)
        filled, spreads = map(np.array, zip(*(conditional(row, mean, model) for row in X), strict=True))
        before, mean = C, shares @ filled
        C = (filled - mean).T * shares @ (filled - mean) + np.tensordot(shares, spreads, 1)
        C -= np.diag(ridge * variances * (shares @ np.isnan(X)))
        if np.abs(C - before).max() < 1e-10 * C.max():
            return mean, C
    raise AssertionError("the reference did not converge")


def low_rank(rows, cols, noise, seed=0):
    rng = np.random.default_rng(seed)
    signal = (rng.standard_normal((rows, 3)) * [5, 3, 2]) @ rotation(cols, 3, seed).T
    return signal + noise * rng.standard_normal((rows, cols)) + rng.normal(0, 3, cols)


@pytest.mark.parametrize("k", [1, 2, 6])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}, {"weights": np.linspace(0.5, 2, 140)}])
def test_with_many_rows_the_fit_is_the_fixed_point_of_plain_em(k, options):
    X, weights = with_gaps(correlated(140, 6), 0.2), options.get("weights", np.ones(140))
    mean, C = plain_em(X, weights=weights)
    if not options.get("center", True):
        mean, C = np.zeros(6), C + np.outer(mean, mean)
    C /= 1 - weights @ weights / weights.sum() ** 2
    units = np.sqrt(C.diagonal()) if options.get("scale") else np.ones(6)
    values, V = np.linalg.eigh(C / np.outer(units, units))
    pca = kl.fit(X, k, missing="fit", **options)
    assert (pca.gap_model.name, pca.gap_model.rank, pca.gap_model.ridge) == ("covariance", 6, 0)
    assert_allclose(pca.spectrum, values[::-1], rtol=1e-6)
    assert_allclose(pca.components, signed(V.T[::-1][:k]), atol=1e-6)
    assert_allclose(pca.mean, mean, atol=1e-7)
    assert_allclose(pca.scale, units, rtol=1e-7)


@pytest.mark.parametrize(("shape", "share"), [((40, 20), 0.2), ((25, 60), 0.1)])
def test_with_few_rows_the_covariance_is_the_fixed_point_of_em_with_its_ridge(shape, share):
    X = with_gaps(low_rank(*shape, 0.3), share)
    pca = kl.fit(X, 3, missing="fit", scale=True, ddof=0, gap_model="covariance")
    mean, C = plain_em(X, ridge=pca.gap_model.ridge)
    units = np.sqrt(C.diagonal())
    assert pca.gap_model.ridge > 0
    # The iteration stops far within the error of sampling, which is over 20% here.
    assert_allclose(pca.eigenvalues, np.linalg.eigvalsh(C / np.outer(units, units))[:-4:-1], rtol=0.02)
    assert_allclose((pca.mean - mean) / units, 0, atol=0.02)


@pytest.mark.parametrize("k", [1, 4, 25, 30])
@pytest.mark.parametrize("scale", [False, True])
def test_a_model_of_complete_rows_fills_most_scattered_gaps_with_their_conditional_mean(k, scale):
    X = correlated(200, 30)
    pca, holed = kl.fit(X, k, scale=scale), with_gaps(X[:41], np.linspace(0, 1, 39)[:, None])
    full = np.corrcoef(X.T) if scale else np.cov(X.T)
    values, V = np.linalg.eigh(full)
    C = V[:, -k:] * (values[-k:] - values[: max(30 - k, 1)].mean()) @ V[:, -k:].T
    np.fill_diagonal(C, full.diagonal())
    C *= np.outer(pca.scale, pca.scale)
    filled, expected = pca.impute(holed), np.array([conditional(row, pca.mean, C)[0] for row in holed])
    # In the other rows the gaps follow the components by chance, and are filled with more caution.
    assert np.isclose(filled, expected, rtol=0, atol=1e-10).all(axis=1).mean() > 0.75
    assert np.linalg.norm(filled - X[:41]) < 1.02 * np.linalg.norm(expected - X[:41])
    for whiten in (False, True):
        scores = pca.transform(holed, missing="fit", whiten=whiten)
        assert_allclose(scores, pca.transform(filled, whiten=whiten), atol=1e-9)
        assert not scores[-1].any()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(tables(max_rows=30, max_cols=12), st.integers(1, 12), st.booleans(), st.booleans(), st.sampled_from([0.1, 0.4]))
def test_components_are_orthonormal_and_observed_cells_come_back_untouched(X, k, scale, center, share):
    k, holed = min(k, *X.shape), with_gaps(X, share)
    complete = kl.fit(X, k, scale=scale, center=center, missing="fit")
    assert_array_equal(complete.eigenvalues, kl.fit(X, k, scale=scale, center=center).eigenvalues)
    pca = kl.fit(holed, k, scale=scale, center=center, missing="fit")
    assert_orthonormal(pca.components)
    assert_allclose(pca.eigenvalues.sum() + pca.residual_variance, pca.total_variance, rtol=1e-9)
    filled, seen = pca.impute(holed), ~np.isnan(holed)
    assert_array_equal(filled[seen], X[seen])
    assert np.isfinite(filled).all()


def test_with_all_components_no_nearby_matrix_is_more_likely():
    X, rng = with_gaps(correlated(80, 7), 0.2), np.random.default_rng(0)
    pca = kl.fit(X, 7, missing="fit", ddof=0)

    def loss(loadings):
        C = loadings @ loadings.T
        parts = [(z[~np.isnan(z)], C[~np.isnan(z)][:, ~np.isnan(z)]) for z in X - pca.mean]
        return sum(np.linalg.slogdet(part)[1] + z @ np.linalg.solve(part, z) for z, part in parts)

    assert loss(pca.loadings) < min(loss(pca.loadings + 1e-5 * rng.standard_normal((7, 7))) for _ in range(20))


def removed(X, share, mechanism):
    """With "column", cells are missing up to twice as often where the first column is high."""
    if mechanism == "random":
        return with_gaps(X, share, 1)
    chance = 2 * share * X[:, :1].argsort(axis=0).argsort(axis=0) / len(X)
    return np.column_stack([X[:, 0], with_gaps(X[:, 1:], chance[2:], 1)])


def noisy(rows, cols, noise):
    """Noise that is equal in the data's own units, equal in scaled units, or unequal by a factor of 30."""
    sizes = {"raw": 0.3, "scaled": 0.2 * low_rank(rows, cols, 0).std(axis=0), "unequal": np.geomspace(0.03, 0.9, cols)}
    return low_rank(rows, cols, sizes[noise])


@pytest.mark.parametrize("mechanism", ["random", "column"])
@pytest.mark.parametrize("noise", ["raw", "scaled", "unequal"])
@pytest.mark.parametrize(
    ("cols", "k", "scale"), [(16, 3, False), (16, 3, True), (16, 2, False), (90, 3, True), (90, 2, False)]
)
def test_eigenvalues_and_means_do_not_drift_with_the_share_of_gaps(mechanism, noise, cols, k, scale):
    X = noisy(8000, cols, noise)
    complete = kl.fit(X, k, scale=scale)
    for share in (0.1, 0.3, 0.5):
        pca = kl.fit(removed(X, share, mechanism), k, scale=scale, missing="fit")
        # Two standard errors of an eigenvalue, and three of a mean.
        assert_allclose(pca.eigenvalues, complete.eigenvalues, rtol=2 * np.sqrt(2 / len(X)))
        assert (np.abs(pca.mean - complete.mean) < 3 * X.std(axis=0) / np.sqrt(len(X))).all()


@pytest.mark.parametrize("copies", [1, 2])
def test_the_eigenvalues_of_digits_do_not_drift_when_half_of_the_cells_are_gone(copies):
    X = np.hstack([np.roll(load_digits().data, 10 * copy, axis=0) for copy in range(copies)])
    pca = kl.fit(with_gaps(X, 0.5), 2, missing="fit")
    assert_allclose(pca.eigenvalues, kl.fit(X, 2).eigenvalues, rtol=2 * np.sqrt(2 / len(X)))


@pytest.mark.parametrize("pattern", ["scattered", "stretch", "dropout"])
def test_the_eigenvalues_of_smooth_images_do_not_drift_with_heavy_gaps(pattern):
    rng, rows, cols = np.random.default_rng(0), 1200, 100
    X = gaussian_filter(rng.standard_normal((rows, 10, 10)), (0, 1, 1)).reshape(rows, cols)
    X += 0.01 * rng.standard_normal(X.shape)
    gaps = {
        "scattered": rng.random(X.shape) < 0.5,
        "stretch": (np.arange(cols) + rng.integers(cols, size=(rows, 1))) % cols < 30,
        "dropout": np.arange(cols) > rng.integers(10, 150, (rows, 1)),
    }
    pca = kl.fit(np.where(gaps[pattern], np.nan, X), 5, missing="fit")
    assert_allclose(pca.eigenvalues, kl.fit(X, 5).eigenvalues, rtol=2 * np.sqrt(2 / rows))


@pytest.mark.parametrize("seed", range(5))
def test_a_column_that_is_rarely_other_than_0_does_not_inflate_the_eigenvalues(seed):
    X = load_digits().data[:600]
    pca = kl.fit(with_gaps(X, 0.1, seed), 10, missing="fit")
    assert_allclose(pca.eigenvalues[:5], kl.fit(X, 5).eigenvalues, rtol=0.03)


@pytest.mark.parametrize("cols", [8, 250])
def test_the_units_of_the_columns_do_not_change_the_correlations(cols):
    X = with_gaps(low_rank(100, cols, 0.3), 0.3)
    pca, expected = (kl.fit(data, 3, scale=True, missing="fit") for data in (X * np.geomspace(1e-9, 1e9, cols), X))
    assert_allclose(pca.components, expected.components, atol=1e-7)
    assert_allclose(pca.mean / np.geomspace(1e-9, 1e9, cols), expected.mean, atol=1e-7)


@pytest.mark.parametrize("mechanism", ["random", "column"])
@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("noise", [0.5, np.geomspace(0.03, 0.9, 16)])
def test_removed_cells_come_back_better_than_by_fill_em_or_by_means(mechanism, share, noise):
    from statsmodels.multivariate.pca import PCA

    X = low_rank(400, 16, noise)
    holed = removed(X, share, mechanism)
    kept = (~np.isnan(holed)).sum(axis=1) >= 3
    X, holed = X[kept], holed[kept]
    with warnings.catch_warnings(action="ignore"):
        theirs = PCA(holed, 3, standardize=False, missing="fill-em", method="eig").projection
    fills = [kl.fit(holed, 3, missing="fit").impute(holed), theirs, np.nanmean(holed, axis=0)]
    ours, *others = (np.linalg.norm((fill - X)[np.isnan(holed)]) for fill in fills)
    # statsmodels is told the true rank, which our model must find. With few gaps that can be worth one per cent.
    assert ours <= 1.02 * min(others)


@pytest.mark.parametrize("shape", [(300, 20), (30, 50), (300, 100), (30, 1500)])
@pytest.mark.parametrize("k", [3, 5])
def test_data_of_an_exact_rank_is_completed_and_keeps_that_rank(shape, k):
    X = low_rank(*shape, 0)
    holed = with_gaps(X, 0.3)
    pca = kl.fit(holed, k, missing="fit")
    assert_allclose(pca.impute(holed), X, atol=1e-5)
    assert_allclose(pca.eigenvalues, kl.fit(X, k).eigenvalues, rtol=1e-6)
    assert (pca.rank, pca.residual_variance) == (3, 0)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
def test_wine_converges_for_every_number_of_components(scale, share):
    holed = with_gaps(dataset("wine")[0], share)
    for k in range(1, 14):
        assert kl.fit(holed, k, scale=scale, missing="fit").rank >= min(k, 9)


@pytest.mark.parametrize(("k", "scale"), [(10, False), (10, True), (64, False)])
def test_digits_converge_and_their_constant_columns_add_nothing(k, scale):
    X = load_digits().data[:600]
    holed = with_gaps(X, 0.1)
    pca, constant = kl.fit(holed, k, scale=scale, missing="fit"), np.nanstd(holed, axis=0) == 0
    assert_allclose(pca.eigenvalues[:5], kl.fit(X, 5, scale=scale).eigenvalues, rtol=0.04)
    assert not pca.components[:10, constant].any()
    assert not pca.impute(holed)[:, constant].any()


def test_counts_are_repeated_rows_and_rows_without_weight_or_cells_are_ignored():
    X, counts = with_gaps(correlated(60, 5), 0.2), np.arange(60) % 3
    expected = kl.fit(np.repeat(X, counts, axis=0), 2, missing="fit")
    X[counts == 0] = np.inf
    pca = kl.fit(np.vstack([X, np.full((3, 5), np.nan)]), 2, missing="fit", counts=[*counts, 1, 1, 1])
    assert pca.n_samples == expected.n_samples
    assert_allclose(pca.spectrum, expected.spectrum, rtol=1e-7)


@pytest.mark.parametrize("method", [{"missing": "fit"}, {"missing": "fit", "cell_weights": np.ones(B.shape)}])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("factor", "offset"), [(1e300, 0), (1e-300, 0), (1e160, 0), (1, 1e9)])
def test_size_and_offset_change_nothing(method, scale, factor, offset):
    X = with_gaps((B + offset) - offset, 0.2)
    expected, pca = (kl.fit(data, 2, scale=scale, **method) for data in (X, X * factor + offset))
    assert_allclose(pca.components, expected.components, atol=1e-7)
    assert_allclose(pca.explained_variance_ratio, expected.explained_variance_ratio, rtol=1e-7)
    assert_allclose((pca.impute(X * factor + offset) - offset) / factor, expected.impute(X), atol=1e-6)


def test_columns_of_very_different_sizes_keep_their_small_eigenvalues():
    X, sizes = with_gaps(B, 0.2), np.array([1, 1e6, 1e12])
    C = plain_em(X)[1] * 200 / 199
    # For sizes this far apart, each eigenvalue is a column's variance given the larger columns.
    expected = (np.linalg.cholesky(C[::-1, ::-1]).diagonal() * sizes[::-1]) ** 2
    assert_allclose(kl.fit(X * sizes, 3, missing="fit").eigenvalues, expected, rtol=1e-5)


def test_a_constant_column_is_filled_with_its_value_and_changes_nothing():
    X = with_gaps(np.column_stack([B, np.full(200, 0.1)]), 0.2)
    X = X[~np.isnan(X[:, :3]).all(axis=1)]
    pca = kl.fit(X, 2, scale=True, missing="fit")
    assert_allclose(pca.eigenvalues, kl.fit(X[:, :3], 2, scale=True, missing="fit").eigenvalues, rtol=1e-7)
    assert (pca.impute(X)[:, 3] == 0.1).all()
    assert not kl.fit(X[:, [3, 3]], 2, missing="fit").eigenvalues.any()


@pytest.mark.parametrize(("rows", "cols", "count", "rate"), [(20, 100, 5, 0.1), (6, 10, 2, 3), (12, 300, 3, 0.05)])
def test_few_rows_do_not_fill_their_gaps_with_wild_values(rows, cols, count, rate):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.poisson(rate * np.exp(0.5 * rng.standard_normal((rows, 2)) @ rng.standard_normal((2, cols)))) * 1.0
        X[1:][rng.random((rows - 1, cols)) < 0.3] = np.nan
        pca = kl.fit(X, count, missing="fit")
        assert pca.total_variance < 2 * np.nanvar(X, axis=0, ddof=1).sum()
        assert_orthonormal(pca.components)
