"""Single fits reproduce R and the published examples."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SOLVERS, assert_same_up_to_sign, dataset, figures

each_dataset = pytest.mark.parametrize("name", ["wine", "diabetes"])


@each_dataset
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("matrix", ["covariance", "correlation"])
def test_eigenvalues_are_those_of_r(name, solver, weighted, matrix):
    X = dataset(name)[0]
    weights = 1 + np.arange(len(X)) % 5 if weighted else None
    pca = kl.fit(X, scale=matrix == "correlation", weights=weights, solver=solver)
    assert_allclose(pca.eigenvalues, figures("r")[name][f"{'weighted_' * weighted}{matrix}_eigenvalues"], rtol=1e-9)


@each_dataset
def test_loadings_contributions_and_scores_are_those_of_r(name):
    X, r = dataset(name)[0], figures("r")[name]
    pca = kl.fit(X, r["k"], scale=True)
    assert_same_up_to_sign(pca.loadings, r["loadings"], atol=1e-11)
    assert_same_up_to_sign(pca.correlations, r["loadings"], atol=1e-11)
    assert_same_up_to_sign(pca.transform(X[:3]), r["first_rows_scores"], atol=1e-11)
    assert_allclose(pca.contributions, r["contributions"], atol=1e-9)
    assert_allclose(pca.communalities, np.square(r["loadings"]).sum(axis=1), atol=1e-11)


@each_dataset
def test_the_broken_stick_has_the_pieces_of_r(name):
    pieces = np.array(figures("r")[name]["broken_stick"])
    for count in range(1, len(pieces)):
        shares = pieces + np.where(np.arange(len(pieces)) < count, 1e-9 / count, -1e-9 / (len(pieces) - count))
        assert kl.select.broken_stick(shares) == count


def test_three_points_have_the_published_shares():
    example = figures("published")["three_points"]
    for scale, share in ((True, example["first_ratio_scaled"]), (False, example["first_ratio_unscaled"])):
        assert kl.fit(example["X"], scale=scale).explained_variance_ratio[0] == pytest.approx(share, abs=5e-5)


def test_two_standardised_columns_have_axes_at_45_degrees():
    X = dataset("wine")[0][:, [5, 6]]
    r, pca = np.corrcoef(X.T)[0, 1], kl.fit(X, scale=True)
    assert_allclose(pca.eigenvalues, [1 + r, 1 - r], rtol=1e-14)
    assert_allclose(pca.components, np.array([[1, 1], [1, -1]]) / np.sqrt(2), rtol=1e-14)


def test_the_rules_keep_what_was_published():
    stick, regions = figures("published")["broken_stick"], figures("published")["spss_regions"]
    assert kl.select.broken_stick(stick["ratios"]) == stick["keep"]
    assert kl.select.kaiser(regions["eigenvalues"]) == regions["kaiser"]
    assert kl.select.scree(regions["eigenvalues"]) == regions["scree"]


def test_a_published_matrix_gives_its_eigenvalues_and_loadings():
    regions = figures("published")["spss_regions"]
    loadings = np.array(regions["loadings"])
    pca = kl.fit_covariance(loadings @ loadings.T, n_samples=regions["n_samples"])
    assert_allclose(pca.eigenvalues, regions["eigenvalues"], atol=2e-3)
    assert_same_up_to_sign(pca.loadings, loadings, atol=2e-3)
