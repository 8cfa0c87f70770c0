"""Cell weights, against the signal under the errors, weighted least squares and the plain fit."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from support import assert_orthonormal, correlated, dataset, lapack, rotation, tables, with_gaps


def measured(truth, kind, seed=1):
    """The truth with errors, and one over their variances."""
    rng = np.random.default_rng(seed)
    deviations = (
        truth.std()
        * {
            "lognormal": 0.2 * rng.lognormal(0, 1.2, truth.shape),
            "two sensors": rng.choice([0.02, 3], truth.shape, p=[0.8, 0.2]),
            "relative": 0.1 * np.abs(truth) / truth.std() + 0.01,
            "by column": np.broadcast_to(np.geomspace(0.01, 2, truth.shape[1]), truth.shape),
            "by row": np.broadcast_to(np.geomspace(0.01, 1.5, len(truth))[:, None], truth.shape),
            "a few exact": np.where(rng.random(truth.shape) < 0.003, 1e-7, 0.2),
        }[kind]
    )
    return truth + deviations * rng.standard_normal(truth.shape), deviations**-2


def signal(rows, cols):
    return np.random.default_rng(0).standard_normal((rows, 3)) * [5, 3, 2] @ rotation(cols, 3).T


@pytest.mark.parametrize("shape", [(400, 25), (60, 300)])
@pytest.mark.parametrize("kind", ["lognormal", "two sensors", "relative", "by column", "by row", "a few exact"])
def test_weights_of_one_over_the_variance_give_the_components_of_the_signal(shape, kind):
    truth = signal(*shape)
    (X, weights), (values, components) = measured(truth, kind), lapack(truth)
    pca = kl.fit(X, 3, cell_weights=weights)
    assert pca.gap_model.name == "factors"
    assert_allclose(pca.eigenvalues, values[:3], rtol=0.05 if shape[0] > 100 else 0.12)
    # Even if the other side were known, scores and loadings would be known only by their weighted regressions on it.
    scores, roots = np.column_stack([truth @ components[:3].T, np.ones(len(X))]), np.sqrt(weights)
    loadings = [np.linalg.lstsq(scores * w[:, None], x * w)[0][:3] for x, w in zip(X.T, roots.T, strict=True)]
    scores = [np.linalg.lstsq(components[:3].T * w[:, None], x * w)[0] for x, w in zip(X, roots, strict=True)]
    known = lapack(np.inner(scores, loadings))[1][:3]
    ours, best = (np.degrees(np.arccos(np.abs(np.sum(V * components[:3], axis=1)))) for V in (pca.components, known))
    assert ours.max() < 1.1 * best.max() + 2
    assert kl.fit(X, 1, cell_weights=weights).eigenvalues[0] == pytest.approx(pca.eigenvalues[0], rel=1e-9)


@pytest.mark.parametrize("kind", ["lognormal", "two sensors"])
def test_weights_recover_the_digits_under_errors_better_than_no_weights(kind):
    truth = load_digits().data[:500]
    (X, weights), values = measured(truth, kind), lapack(truth)[0][:10]
    assert_allclose(kl.fit(X, 10, cell_weights=weights).eigenvalues, values, rtol=0.08)
    assert np.abs(kl.fit(X, 10).eigenvalues / values - 1).max() > 0.3


def test_noiseless_data_leaves_no_residual_whatever_the_weights():
    X = signal(150, 9)
    pca = kl.fit(X, 3, cell_weights=np.random.default_rng(1).lognormal(0, 2, X.shape))
    assert_allclose(pca.residuals(X), 0, atol=1e-6)
    assert_allclose(pca.eigenvalues, lapack(X)[0][:3], rtol=1e-6)


def test_weights_of_0_beside_equal_ones_are_gaps():
    X = with_gaps(correlated(80, 30), 0.2)
    pca, expected = kl.fit(np.nan_to_num(X), 3, cell_weights=7.0 * ~np.isnan(X)), kl.fit(X, 3, missing="fit")
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-9)
    scores = pca.transform(np.nan_to_num(X), cell_weights=7.0 * ~np.isnan(X))
    assert_allclose(scores, expected.transform(X, missing="fit"), atol=1e-8)


@pytest.mark.parametrize("scale", [False, True])
def test_weighted_scores_minimise_the_weighted_error_of_the_reconstruction(scale):
    X = correlated(50, 12) * np.geomspace(1, 30, 12)
    pca, weights = kl.fit(X, 4, scale=scale), np.random.default_rng(1).lognormal(0, 2, X.shape)
    basis, roots = (pca.components * pca.scale).T, np.sqrt(weights)
    expected = [np.linalg.lstsq(basis * w[:, None], x * w)[0] for x, w in zip(X - pca.mean, roots, strict=True)]
    assert_allclose(pca.transform(X, cell_weights=weights), expected, atol=1e-9)
    assert_allclose(pca.transform(X[3], cell_weights=weights[3]), expected[3], atol=1e-9)
    whitened = pca.transform(X, cell_weights=weights, whiten=True, ridge=2.0)
    assert_allclose(whitened, expected / np.sqrt(pca.eigenvalues + 2), atol=1e-9)
    assert_allclose(pca.transform(X, cell_weights=np.full(X.shape, 1e-200)), pca.transform(X), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}, {"counts": np.arange(90) % 3}])
@pytest.mark.parametrize(("unevenness", "tolerance"), [(0, 0), (1e-12, 1e-7)])
def test_equal_cell_weights_give_the_plain_fit(options, unevenness, tolerance):
    X = correlated(90, 8)
    weights = 1e200 * (1 + unevenness * np.random.default_rng(0).random(X.shape))
    pca, expected = kl.fit(X, 4, cell_weights=weights, **options), kl.fit(X, 4, **options)
    for name in ("eigenvalues", "components", "mean", "scale", "residual_variance", "correlations"):
        assert_allclose(getattr(pca, name), getattr(expected, name), rtol=tolerance, atol=tolerance)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(tables(max_rows=25, max_cols=10), st.booleans())
def test_weighted_components_are_orthonormal_and_ignore_cells_without_weight(X, scale):
    weights = np.nan_to_num(with_gaps(np.random.default_rng(0).uniform(0.1, 1, X.shape), 0.2))
    pca = kl.fit(X, min(X.shape), cell_weights=weights, scale=scale)
    assert_orthonormal(pca.components)
    spoilt = kl.fit(np.where(weights > 0, X, np.nan), min(X.shape), cell_weights=weights, scale=scale)
    assert_array_equal(spoilt.eigenvalues, pca.eigenvalues)


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
def test_a_row_without_weight_on_a_component_does_not_swamp_its_eigenvalue(share):
    X = dataset("wine")[0]
    pca = kl.fit(X, 13, cell_weights=~np.isnan(with_gaps(X, share)))
    assert_allclose(pca.eigenvalues[0], kl.fit(X, 1).eigenvalues[0], rtol=0.25)


def test_a_long_table_gets_its_own_factors_and_no_others_whatever_the_order_of_its_rows():
    rng = np.random.default_rng(0)
    signal, W = rng.standard_normal((4000, 3)) @ rng.standard_normal((3, 20)), rng.choice([0.2, 50], (4000, 20))
    X = signal + rng.standard_normal(W.shape) / np.sqrt(W)
    pca = kl.fit(X, 3, cell_weights=W)
    assert pca.gap_model.rank <= 4
    assert_allclose(pca.eigenvalues, kl.fit(signal, 3).eigenvalues, 0.01)
    assert_allclose(kl.fit(X[::-1], 3, cell_weights=W[::-1]).eigenvalues, pca.eigenvalues, 1e-8)
