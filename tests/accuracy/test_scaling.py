"""Multidimensional scaling against R, vegan, scikit-learn and the definitions of stress."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.isotonic import isotonic_regression
from sklearn.manifold import smacof
from support import correlated, dataset, figures, signed

R = figures("scaling")
EURODIST = np.array(R["eurodist"], float)
DUNE = np.array([[*row] for row in R["dune"]], float)
METHODS = ["classical", "metric", "nonmetric"]


def stress(points, given, method, weights=1.0):
    """Stress-1 by its definition, for condensed dissimilarities."""
    known = ~np.isnan(given)
    d, given, w = pdist(points)[known], given[known], np.broadcast_to(weights, known.shape)[known]
    if method != "nonmetric":
        return np.sqrt(w @ (d - given) ** 2 / (w @ given**2))
    order = np.lexsort((d, given))
    d, w = d[order], w[order]
    return np.sqrt(w @ (d - isotonic_regression(d, sample_weight=w)) ** 2 / (w @ d**2))


def test_eurodist_has_the_figures_of_r():
    mds = kl.fit_mds(EURODIST, 21)
    assert_allclose(mds.eigenvalues[[0, 1, -1]], [*R["cmdscale"]["eigenvalues"], R["cmdscale"]["last"]], rtol=1e-10)
    assert_allclose(np.abs(mds.coordinates[0, :2]), R["cmdscale"]["athens"], rtol=1e-10)
    assert not mds.coordinates[:, 11:].any()
    assert kl.fit_mds(EURODIST, method="metric").stress == pytest.approx(0.0721613, abs=5e-8)
    assert kl.fit_mds(EURODIST, method="nonmetric").stress == pytest.approx(0.0580070, abs=5e-8)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("name", R["metaMDS"])
def test_nonmetric_stress_is_no_higher_than_vegans(name, axes):
    given = {"eurodist": EURODIST, "dune_bray": pdist(DUNE, "braycurtis"), "dune_jaccard": pdist(DUNE > 0, "jaccard")}
    assert kl.fit_mds(given[name], axes, method="nonmetric").stress <= R["metaMDS"][name][axes - 1] + 1e-8


def test_metric_stress_is_no_higher_than_scikit_learns():
    X = dataset("wine")[0]
    given = pdist(X / X.std(axis=0))
    theirs = smacof(squareform(given), init=kl.fit_mds(given).coordinates, n_init=1, eps=1e-9)[0]
    assert kl.fit_mds(given, method="metric").stress <= stress(theirs, given, "metric")


@pytest.mark.parametrize("size", [5, 128, 300])
def test_classical_scaling_matches_a_dense_solve_of_an_indefinite_matrix(size):
    given = pdist(correlated(size, 6), "cityblock") ** 1.5
    J = np.eye(size) - 1 / size
    values, vectors = np.linalg.eigh(-J @ squareform(given**2) @ J / 2)
    assert values[0] < -0.01 * values[-1]
    for D in (given, squareform(given), np.asfortranarray(squareform(given))):
        mds = kl.fit_mds(D, 2)
        assert_allclose(mds.eigenvalues, values[:-3:-1], rtol=1e-11)
        assert_allclose(mds.coordinates, signed(vectors.T[:-3:-1]).T * np.sqrt(mds.eigenvalues), atol=1e-6)
        assert mds.stress == pytest.approx(stress(mds.coordinates, given, "classical"))


def test_euclidean_distances_give_the_scores_of_a_pca_also_for_new_points():
    X, new = np.split(dataset("wine")[0], [150])
    mds, pca = kl.fit_mds(pdist(X), 15), kl.fit(X)
    signs = np.sign(np.sum(mds.coordinates[:, :13] * pca.transform(X), axis=0))
    assert_allclose(mds.eigenvalues / 149, [*pca.eigenvalues, 0, 0], rtol=1e-7)
    assert_allclose(mds.coordinates[:, :13] * signs, pca.transform(X), atol=1e-7)
    assert_allclose(mds.transform(cdist(new, X))[:, :13] * signs, pca.transform(new), atol=1e-6)


@pytest.mark.parametrize(("size", "axes"), [(23, 1), (30, 3), (45, 5), (410, 2)])
@pytest.mark.parametrize("method", METHODS[1:])
def test_the_result_is_a_minimum_of_the_weighted_stress_of_the_known_pairs(method, size, axes):
    random = np.random.default_rng(size)
    given = np.round(pdist(random.standard_normal((size, 7))), 1)
    weights = random.uniform(0.1, 3, len(given))
    given[random.random(len(given)) < 0.3], given[3] = np.nan, 0
    mds = kl.fit_mds(given, axes, method=method, pair_weights=weights)
    points = mds.coordinates
    assert mds.converged
    assert mds.stress == pytest.approx(stress(points, given, method, weights), rel=1e-10)
    step = 2e-3 * random.standard_normal(points.shape)
    assert mds.stress < min(stress(points + sign * step, given, method, weights) for sign in (1, -1))
    scatter = points.T @ points
    assert_allclose(scatter, np.diag(np.sort(scatter.diagonal())[::-1]), atol=1e-9)
    assert_allclose(points, signed(points.T).T - points.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("levels", [3, 40, 2000])
def test_nonmetric_stress_meets_its_definition_however_many_pairs_tie(levels):
    given = pdist(correlated(401, 6))
    given, weights = np.ceil(given / given.max() * levels), np.random.default_rng(0).uniform(0.5, 2, len(given))
    mds = kl.fit_mds(given, method="nonmetric", pair_weights=weights)
    assert mds.stress == pytest.approx(stress(mds.coordinates, given, "nonmetric", weights), rel=1e-9)


def test_a_large_matrix_gives_the_scores_of_a_pca_whether_square_or_condensed():
    X = correlated(2603, 3)
    for given in (pdist(X), cdist(X, X)):
        assert_allclose(kl.fit_mds(given, 3).coordinates, signed(kl.fit(X).transform(X).T).T, atol=1e-9)


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_weight_of_zero_is_an_unknown_pair_whatever_it_holds(method):
    absent = np.arange(210) % 7 == 0
    unknown = kl.fit_mds(np.where(absent, np.nan, EURODIST), method=method)
    weighted = kl.fit_mds(np.where(absent, 1e300, EURODIST), method=method, pair_weights=1e-200 * ~absent)
    assert_allclose(weighted.coordinates, unknown.coordinates, atol=0.05)


def test_a_map_is_recovered_from_its_short_distances_alone():
    places = np.random.default_rng(5).random((300, 2))
    given = pdist(places)
    mds = kl.fit_mds(np.where(given < 0.2, given, np.nan), method="metric")
    assert_allclose(pdist(mds.coordinates), given, atol=1e-7)


def test_a_dissimilarity_of_zero_is_data():
    # With the first pair unknown the others would fit exactly.
    mds = kl.fit_mds([0, 1, 4], 1, method="metric")
    assert_allclose(pdist(mds.coordinates), [1, 2, 3], atol=1e-6)


def test_nonmetric_scaling_undoes_a_monotone_distortion():
    places = np.random.default_rng(6).random((60, 2))
    mds = kl.fit_mds(np.exp(20 * pdist(places)), method="nonmetric")
    assert mds.stress < 1e-5
    assert np.corrcoef(pdist(mds.coordinates), pdist(places))[0, 1] > 0.9999


@pytest.mark.parametrize("method", METHODS)
def test_new_points_land_at_their_true_distances(method):
    places, new = np.split(np.random.default_rng(7).random((90, 2)), [80])
    bend = np.square if method == "nonmetric" else np.asarray
    mds, across = kl.fit_mds(bend(pdist(places)), method=method), bend(cdist(new, places))
    if method != "classical":
        across[:, ::3] = np.nan
    size = np.linalg.norm(pdist(places)) / np.linalg.norm(pdist(mds.coordinates))
    found = size * cdist(mds.transform(across), mds.coordinates)
    assert_allclose(found, cdist(new, places), atol=5e-3 if method == "nonmetric" else 1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_fitted_points_are_placed_where_they_are(method):
    D, weights = squareform(EURODIST), None if method == "classical" else squareform(1 / EURODIST)
    mds = kl.fit_mds(D, method=method, pair_weights=weights)
    placed = mds.transform(D, pair_weights=weights)
    assert_allclose(placed, mds.coordinates, atol=30 if method == "nonmetric" else 0.01)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
@pytest.mark.parametrize("method", METHODS)
def test_units_cost_no_accuracy(method, unit):
    mds, plain, row = kl.fit_mds(EURODIST * unit, method=method), kl.fit_mds(EURODIST, method=method), EURODIST[:21]
    assert mds.stress == pytest.approx(plain.stress, rel=1e-9)
    assert_allclose(mds.coordinates / unit, plain.coordinates, atol=0.05)
    assert_allclose(mds.transform(row * unit) / unit, plain.transform(row), atol=0.05)


@pytest.mark.parametrize("given", [[0.0], [2.0], [0.0] * 10, [1.0] * 3, [0.0, 1.0, 1.0]])
@pytest.mark.parametrize("method", METHODS)
def test_degenerate_points_are_fitted_exactly(method, given):
    mds = kl.fit_mds(given, 2, method=method)
    assert mds.stress < 1e-9
    assert_allclose(pdist(mds.coordinates), given, atol=1e-7)
    assert_allclose(mds.transform(squareform(given)), mds.coordinates, atol=1e-7)
