"""Rotations, regressions, tests and clusterings reproduce R and the published examples."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import assert_same_up_to_sign, dataset, figures, with_spectrum

each_dataset = pytest.mark.parametrize("name", ["wine", "diabetes"])
REGIONS = figures("published")["spss_regions"]


def fitted(name):
    X, r = dataset(name)[0], figures("r")[name]
    return X, r, kl.fit(X, r["k"], scale=True)


def in_our_order(expected, actual):
    expected = np.array(expected)
    return expected[:, np.abs(np.linalg.lstsq(expected, actual, rcond=None)[0]).argmax(axis=0)]


@each_dataset
@pytest.mark.parametrize(
    ("key", "method", "normalize", "tolerance"),
    [
        ("varimax", "varimax", True, 1e-6),
        ("varimax_unnormalized", "varimax", False, 1e-6),
        ("quartimax", "quartimax", True, 1e-6),
        ("oblimin", "oblimin", True, 1e-6),
        ("promax", "promax", True, 5e-3),
    ],
)
def test_rotated_loadings_are_those_of_r(name, key, method, normalize, tolerance):
    _, r, pca = fitted(name)
    for source in (pca, r["loadings"]):
        loadings = kl.rotate(source, method, normalize=normalize).loadings
        assert_same_up_to_sign(loadings, in_our_order(r[key], loadings), atol=tolerance, rtol=0)


@each_dataset
@pytest.mark.parametrize("scale", [True, False])
def test_bartlett_and_kmo_are_those_of_r_however_the_fit_was_scaled(name, scale):
    X, r, _ = fitted(name)
    pca = kl.fit(X, scale=scale)
    for model in (pca, pca.truncate(2)):
        expected = [r["bartlett"][key] for key in ("statistic", "dof", "p_value")]
        assert_allclose([*kl.stats.bartlett(model)], expected, rtol=1e-7)
    assert kl.stats.kmo(pca).overall == pytest.approx(r["kmo"]["overall"], rel=1e-10)
    assert_allclose(kl.stats.kmo(pca).per_feature, r["kmo"]["per_feature"], rtol=1e-10)


@each_dataset
def test_the_quality_of_rows_is_that_of_r(name):
    X, r, pca = fitted(name)
    for rows in (X, X[:3]):
        quality = kl.stats.row_quality(pca, rows)
        assert_allclose(quality.cos2[:3], r["first_rows_cos2"], rtol=1e-9)
        assert_allclose(quality.contributions[:3], r["first_rows_contributions"], rtol=1e-9)


@each_dataset
@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
def test_merge_heights_are_those_of_r(name, method):
    X, r, pca = fitted(name)
    assert_allclose(kl.cluster(pca.transform(X), method).heights[-5:], r["last_merge_heights"][method], rtol=1e-10)


def test_the_regression_is_that_of_r():
    X, r, pca = fitted("diabetes")
    regression, signs = kl.regress(pca, X, dataset("diabetes")[1]), np.sign((pca.loadings * r["loadings"]).sum(axis=0))
    for key, expected in r["regression"].items():
        assert_allclose(
            getattr(regression, key) * (np.append(1, signs) if key == "coefficients" else 1), expected, 1e-9
        )


def regions():
    loadings = np.array(REGIONS["loadings"])
    values, vectors = np.linalg.eigh(loadings @ loadings.T)
    return with_spectrum(np.ones(7), REGIONS["n_samples"], 7), (vectors * np.sqrt(values)).T


def test_varimax_is_that_of_spss():
    white, root = regions()
    for source in (REGIONS["loadings"], kl.fit(white[:, :6] @ root)):
        rotation = kl.rotate(source)
        assert_same_up_to_sign(rotation.loadings, REGIONS["varimax_loadings"], atol=REGIONS["varimax_tolerance"])
        assert_allclose(rotation.variances, REGIONS["varimax_variances"], atol=REGIONS["varimax_tolerance"])
        assert kl.select.kaiser(rotation) == REGIONS["kaiser_on_varimax_variances"]


def test_the_regression_is_that_of_spss():
    (white, _), published = regions(), REGIONS["regression"]
    X, (intercept, *slopes) = white[:, :2] @ [[2, 1], [0, 1]], published["coefficients"]
    rotation = kl.rotate(kl.fit(X, scale=True))
    y = intercept + rotation.transform(X) @ slopes + white[:, 6] * published["residual_error"] * np.sqrt(53 / 55)
    regression = kl.regress(rotation, X, y)
    for key in published.keys() - {"note"}:
        assert_allclose(getattr(regression, key), published[key], rtol=0, atol=6e-4, err_msg=key)


@pytest.mark.parametrize("method", ["single", "complete"])
def test_the_jump_rule_finds_the_published_clusters(method):
    assert kl.select.clusters(REGIONS[f"{method}_linkage_heights"]) == REGIONS["clusters"]


def test_bartlett_and_wilks_agree_as_published():
    example = figures("published")["independence_tests"]
    n, p = example["n_samples"], example["n_features"]
    C = np.eye(p)
    C[0, 1] = C[1, 0] = np.sqrt(1 - np.exp(-example["bartlett"] / 49.5))
    pca = kl.fit_covariance(C, n_samples=n)
    assert kl.stats.bartlett(pca).statistic == pytest.approx(example["bartlett"])
    statistic, dof, p_value = kl.stats.wilks(pca)
    assert (statistic, dof) == (pytest.approx(example["wilks"], abs=5e-3), example["dof"])
    assert p_value == pytest.approx(stats.chi2.sf(statistic, dof), rel=1e-9, abs=0)
    C[0, 1] = C[1, 0] = np.sqrt(1 - np.exp(-example["critical_value_at_0.05"] / 49.5))
    assert kl.stats.bartlett(kl.fit_covariance(C, n_samples=n)).p_value == pytest.approx(0.05, abs=1e-5)
