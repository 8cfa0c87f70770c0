"""Projection pursuit finds what variance hides, and claims nothing in noise."""

import karhunen as kl
import numpy as np
import pytest
from numpy.polynomial.legendre import legvander
from numpy.testing import assert_allclose
from scipy.special import erf
from sklearn.datasets import load_iris
from support import assert_same_up_to_sign, rotation, signed

INDICES = ["holes", "mass", "friedman"]


def index_of(Y, index):
    axes = Y.shape[1]
    if index != "friedman":
        holes = (1 - np.exp(-np.sum(Y**2, axis=1) / 2).mean()) / (1 - np.exp(-axes / 2))
        return holes if index == "holes" else 1 - holes
    terms = [legvander(erf(y / np.sqrt(2)), 6) * np.sqrt(2 * np.arange(7) + 1) for y in Y.T]
    means = terms[0].T @ (terms[1] if axes == 2 else np.ones((len(Y), 1))) / len(Y)
    return (np.sum(means[np.indices(means.shape).sum(axis=0) <= 6] ** 2) - 1) / 2**axes


def hidden_clusters(rows=900, cols=10):
    """Rows, and the plane of least variance, in which they form three clusters."""
    rng = np.random.default_rng(0)
    angles = 2 * np.pi / 3 * rng.integers(0, 3, rows)
    plane = np.column_stack([np.cos(angles), np.sin(angles)]) + 0.2 * rng.standard_normal((rows, 2))
    return np.hstack([0.01 * plane, rng.standard_normal((rows, cols - 2))]) @ rotation(cols, cols), plane


def share_explained(Y, target):
    target = target - target.mean(axis=0)
    return 1 - np.linalg.lstsq(Y, target, rcond=None)[1].sum() / np.sum(target**2)


def test_iris_has_the_best_known_index_of_holes():
    assert kl.fit_pursuit(load_iris().data).index_value == pytest.approx(0.876451, abs=1e-6)


@pytest.mark.parametrize("index", INDICES)
def test_each_view_has_its_index_and_no_small_turn_raises_it(index):
    X = load_iris().data
    view = kl.fit_pursuit(X, 3, index=index)
    Y = view.transform(X)
    assert_allclose(Y, (X - view.mean) @ view.directions.T, atol=1e-12)
    assert_allclose(np.cov(Y.T), np.eye(3), atol=1e-12)
    assert_allclose(view.directions, signed(view.directions))
    assert_allclose(view.index_values, [index_of(Y[:, :2], index), index_of(Y[:, 2:], index)], atol=1e-13)
    white = kl.fit(X).transform(X, whiten=True)
    for step in 1e-3 * np.random.default_rng(0).standard_normal((20, 4, 2)):
        left, _, right = np.linalg.svd(white.T @ Y[:, :2] / 149 + step, full_matrices=False)
        assert index_of(white @ left @ right, index) < view.index_value


@pytest.mark.parametrize("index", ["holes", "friedman"])
def test_clusters_in_the_plane_of_least_variance_are_found(index):
    X, plane = hidden_clusters()
    view = kl.fit_pursuit(X, index=index)
    assert share_explained(view.transform(X), plane) > 0.97
    assert view.index_value > view.noise_value


def test_mass_finds_a_few_outliers():
    X = np.random.default_rng(0).standard_normal((1000, 8))
    X[:15] += 5
    view = kl.fit_pursuit(X, 1, index="mass")
    assert set(np.argsort(-np.abs(view.transform(X)[:, 0]))[:15]) == set(range(15))
    assert view.index_value > view.noise_value


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(("shape", "count"), [((8, 12), 2), ((150, 6), 1), ((6000, 5), 2)])
def test_nothing_is_claimed_in_noise(shape, count, index):
    tables = np.random.default_rng(1).standard_normal((4, *shape))
    views = [kl.fit_pursuit(X, count, index=index) for X in tables]
    assert max(view.index_value for view in views) < views[0].noise_value


def test_offsets_units_and_redundant_columns_change_no_view():
    X = hidden_clusters()[0]
    changed = np.column_stack([X * np.logspace(-100, 100, 10), np.ones(len(X))])
    view = kl.fit_pursuit(X)
    assert_same_up_to_sign(kl.fit_pursuit(changed).transform(changed), view.transform(X), atol=1e-5)
    assert kl.fit_pursuit(np.hstack([X, X[:, :2] * 3]) + 1e5).index_value == pytest.approx(view.index_value, abs=1e-8)
