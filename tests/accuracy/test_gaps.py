"""`missing="fit"` and `impute`, against a row-by-row EM and the data that was removed."""

import warnings

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from support import B, assert_orthonormal, correlated, dataset, rotation, signed, tables, with_gaps


def model_of(C, k, scale):
    """The covariance of k components of C, plus equal noise."""
    units = np.sqrt(np.outer(C.diagonal(), C.diagonal())) if scale else 1
    values, V = np.linalg.eigh(C / units)
    if k < len(C):
        values[:-k] = values[:-k].mean()
    return V * values @ V.T * units


def conditional(row, mean, C):
    """The row with its gaps filled, and the covariance of what is unknown."""
    gaps, filled, spread = np.isnan(row), row.copy(), np.zeros_like(C)
    slopes = np.linalg.solve(C[~gaps][:, ~gaps], C[~gaps][:, gaps])
    filled[gaps] = mean[gaps] + (row - mean)[~gaps] @ slopes
    spread[np.ix_(gaps, gaps)] = C[gaps][:, gaps] - C[gaps][:, ~gaps] @ slopes
    return filled, spread


def plain_em(X, k, *, scale=False, center=True, weights=None):
    shares = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    mean, C = center * np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    for _ in range(1000):
        model = model_of(C, k, scale)
        filled, spreads = map(np.array, zip(*(conditional(row, mean, model) for row in X), strict=True))
        before, mean = C, center * shares @ filled
        C = (filled - mean).T * shares @ (filled - mean) + np.tensordot(shares, spreads, 1)
        if np.abs(C - before).max() < 1e-10 * C.max():
            return mean, C / (1 - shares @ shares)
    raise AssertionError("the reference did not converge")


def low_rank(rows, cols, noise, seed=0):
    rng = np.random.default_rng(seed)
    signal = (rng.standard_normal((rows, 3)) * [5, 3, 2]) @ rotation(cols, 3, seed).T
    return signal + noise * rng.standard_normal((rows, cols)) + rng.normal(0, 3, cols)


@pytest.mark.parametrize(
    ("k", "options"),
    [
        (1, {}),
        (2, {}),
        (6, {}),
        (2, {"scale": True}),
        (2, {"center": False}),
        (3, {"weights": np.linspace(0.2, 2, 70)}),
    ],
)
def test_the_fit_is_the_fixed_point_of_plain_em(k, options):
    X = with_gaps(correlated(70, 6), 0.2)
    mean, C = plain_em(X, k, **options)
    units = np.sqrt(C.diagonal()) if options.get("scale") else np.ones(6)
    values, V = np.linalg.eigh(C / np.outer(units, units))
    pca = kl.fit(X, k, missing="fit", **options)
    assert_allclose(pca.spectrum, values[::-1], rtol=1e-6)
    assert_allclose(pca.components, signed(V.T[::-1][:k]), atol=1e-6)
    assert_allclose(pca.mean, mean, atol=1e-7)
    assert_allclose(pca.scale, units, rtol=1e-7)


@pytest.mark.parametrize("scale", [False, True])
def test_wide_data_gives_the_fixed_point_without_forming_the_matrix(scale):
    X = with_gaps(low_rank(20, 210, 0.1), 0.2)
    pca = kl.fit(X, 3, missing="fit", scale=scale, ddof=0)
    assert pca.spectrum is None
    noise = pca.residual_variance / (210 - 3)
    C = pca.components.T * (pca.eigenvalues - noise) @ pca.components + noise * np.eye(210)
    filled, spreads = zip(*(conditional(row, np.zeros(210), C) for row in (X - pca.mean) / pca.scale), strict=True)
    expected = np.transpose(filled) @ filled / 20 + np.mean(spreads, axis=0)
    assert_allclose(model_of(expected, 3, False), C, atol=1e-7 * pca.eigenvalues[0])
    assert_allclose(np.mean(filled, axis=0), 0, atol=1e-7)
    whole = kl.fit(X, 3, missing="fit", scale=scale, ddof=0, solver="eigh")
    assert_allclose(whole.spectrum, np.linalg.eigvalsh(expected)[::-1], atol=1e-7 * pca.eigenvalues[0])


@pytest.mark.parametrize("k", [1, 4, 25, 30])
@pytest.mark.parametrize("scale", [False, True])
def test_impute_gives_the_conditional_mean_under_any_model(k, scale):
    X = correlated(200, 30)
    pca, holed = kl.fit(X, k, scale=scale), with_gaps(X[:41], np.linspace(0, 1, 39)[:, None])
    C = model_of(np.cov(X.T), k, scale)
    filled = np.array([conditional(row, pca.mean, C)[0] for row in holed])
    assert_allclose(pca.impute(holed), filled, atol=1e-10)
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


def test_the_likelihood_never_falls_as_components_are_added():
    X = with_gaps(correlated(80, 7), 0.3)

    def loss(k):
        pca = kl.fit(X, k, missing="fit", ddof=0)
        noise = pca.residual_variance / (7 - k)
        C = pca.components.T * (pca.eigenvalues - noise) @ pca.components + noise * np.eye(7)
        parts = [(z[~np.isnan(z)], C[~np.isnan(z)][:, ~np.isnan(z)]) for z in X - pca.mean]
        return sum(np.linalg.slogdet(part)[1] + z @ np.linalg.solve(part, z) for z, part in parts)

    assert (np.diff([loss(k) for k in range(1, 7)]) < 0).all()


def removed(X, share, mechanism):
    """With "column", cells are missing up to twice as often where the first column is high."""
    if mechanism == "random":
        return with_gaps(X, share, 1)
    chance = 2 * share * X[:, :1].argsort(axis=0).argsort(axis=0) / len(X)
    return np.column_stack([X[:, 0], with_gaps(X[:, 1:], chance[2:], 1)])


@pytest.mark.parametrize("mechanism", ["random", "column"])
@pytest.mark.parametrize("scale", [False, True])
def test_eigenvalues_and_means_do_not_drift_with_the_share_of_gaps(mechanism, scale):
    # The model's noise is equal in the units that it is fitted in.
    X = low_rank(8000, 16, 0.2 * low_rank(8000, 16, 0).std(axis=0) if scale else 0.3)
    complete = kl.fit(X, 3, scale=scale)
    for share in (0.1, 0.3, 0.5):
        pca = kl.fit(removed(X, share, mechanism), 3, scale=scale, missing="fit")
        # Two standard errors of an eigenvalue, and three of a mean.
        assert_allclose(pca.eigenvalues, complete.eigenvalues, rtol=2 * np.sqrt(2 / len(X)))
        assert (np.abs(pca.mean - complete.mean) < 3 * X.std(axis=0) / np.sqrt(len(X))).all()


@pytest.mark.parametrize("mechanism", ["random", "column"])
@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
def test_removed_cells_come_back_better_than_by_fill_em_or_by_means(mechanism, share):
    from statsmodels.multivariate.pca import PCA

    X = low_rank(400, 16, 0.5)
    holed = removed(X, share, mechanism)
    kept = (~np.isnan(holed)).sum(axis=1) >= 3
    X, holed = X[kept], holed[kept]
    with warnings.catch_warnings(action="ignore"):
        theirs = PCA(holed, 3, standardize=False, missing="fill-em", method="eig").projection
    fills = [kl.fit(holed, 3, missing="fit").impute(holed), theirs, np.nanmean(holed, axis=0)]
    ours, *others = (np.linalg.norm((fill - X)[np.isnan(holed)]) for fill in fills)
    assert ours <= min(others)


@pytest.mark.parametrize("shape", [(300, 20), (30, 400)])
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
    C = plain_em(X, 3)[1]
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
