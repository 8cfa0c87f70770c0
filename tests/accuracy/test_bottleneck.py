"""Bottleneck networks follow curved data to its noise, and are never worse than PCA."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_wine
from support import correlated, with_gaps

NOISE = 0.05
#: Each maps two numbers from -1 to 1 to a point, and has this many dimensions.
SHAPES = {
    "helix": (1, lambda u, _: [np.cos(6 * u), np.sin(6 * u), u]),
    "S": (1, lambda u, _: [np.sin(4.7 * u), np.sign(u) * (np.cos(4.7 * u) - 1)]),
    "spiral": (1, lambda u, _: [(1.3 + u) * np.cos(4.7 * u), (1.3 + u) * np.sin(4.7 * u)]),
    "saddle": (2, lambda u, v: [u, v, u * u - v * v]),
    "folded sheet": (2, lambda u, v: [np.sin(4.7 * u), np.sign(u) * (np.cos(4.7 * u) - 1), v]),
}


def sample(name, rows, seed=0):
    rng = np.random.default_rng(seed)
    points = np.column_stack(SHAPES[name][1](*rng.uniform(-1, 1, (2, rows))))
    return points + NOISE * rng.standard_normal(points.shape)


def excess(network, name):
    """The squared error of new rows, over the part of the noise that lies across the shape."""
    X = sample(name, 1000, seed=1)
    return np.sum((network.reconstruct(X) - X) ** 2) / (len(X) * NOISE**2 * (X.shape[1] - network.n_components))


@pytest.mark.parametrize("name", SHAPES)
def test_a_curved_shape_is_recovered_to_near_its_noise(name):
    assert excess(kl.fit_bottleneck(sample(name, 1500), SHAPES[name][0]), name) < 1.5


@pytest.mark.parametrize("shape", [(5, 4), (40, 60), (1000, 6)])
def test_a_straight_cloud_gives_its_principal_components(shape):
    X = correlated(*shape)
    network, pca = kl.fit_bottleneck(X, 2), kl.fit(X, 2)
    assert_allclose(network.transform(X), pca.transform(X), atol=1e-12)
    assert_allclose(network.reconstruct(X), pca.reconstruct(X), atol=1e-12)
    assert_allclose(np.asarray(network.table("slopes")), pca.components.T, atol=1e-12)


@pytest.mark.parametrize(
    ("load", "count", "scale"), [(load_wine, 2, True), (load_wine, 1, False), (load_digits, 3, False)]
)
def test_real_data_is_fitted_no_worse_than_by_pca_and_its_codes_are_like_scores(load, count, scale):
    X = load().data
    weights = 1.0 + np.arange(len(X)) % 3
    network, pca = (
        kl.fit_bottleneck(X, count, scale=scale, weights=weights),
        kl.fit(X, count, scale=scale, weights=weights),
    )
    errors, total = (weights @ np.sum(((X - Y) / pca.scale) ** 2, axis=1) for Y in (network.reconstruct(X), pca.mean))
    assert network.explained_variance_ratio == pytest.approx(1 - errors / total, abs=1e-12)
    assert network.linear_variance_ratio == pytest.approx(pca.cumulative_variance_ratio[-1], abs=1e-12)
    assert network.explained_variance_ratio >= network.linear_variance_ratio
    codes = network.transform(X)
    assert_allclose(network.inverse_transform(codes), network.reconstruct(X), atol=1e-9)
    products = (codes.T * weights) @ codes
    assert_allclose(products, np.diag(np.sort(np.diag(products))[::-1]), atol=1e-9 * products.max())
    assert_allclose(weights @ codes / weights.sum(), 0, atol=1e-9)
    assert (weights @ (codes * pca.transform(X)) > 0).all()


def test_a_code_measures_length_along_the_curve():
    angles = np.linspace(0, np.pi, 400)
    X = 10 * np.column_stack([np.cos(angles), np.sin(angles)])
    network = kl.fit_bottleneck(X, 1)
    codes = network.transform(X)
    speeds = (network.inverse_transform(codes + 1e-5) - network.inverse_transform(codes)) / 1e-5
    assert np.mean(np.sum(speeds**2, axis=1)) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("unit", "offset"), [(1, 1e9), (1e200, 0), (1e-200, 0)])
def test_offsets_and_extreme_units_cost_nothing(unit, offset):
    X = sample("saddle", 600)
    network = kl.fit_bottleneck(X * unit + offset, 2)
    fitted = (network.inverse_transform(network.transform(X * unit + offset)) - offset) / unit
    assert np.mean(np.sum((fitted - X) ** 2, axis=1)) < 1.3 * NOISE**2


def test_a_slight_bend_is_found():
    x = np.linspace(-1, 1, 500)
    network = kl.fit_bottleneck(np.column_stack([x, 1e-4 * x**2]), 1)
    assert 1 - network.explained_variance_ratio < 1e-2 * (1 - network.linear_variance_ratio)


def test_rows_without_weight_or_dropped_take_no_part():
    X = sample("saddle", 300)
    spoilt, expected = np.vstack([X, np.full((20, 3), np.nan)]), kl.fit_bottleneck(X, 2).explained_variance_ratio
    for options in ({"weights": np.arange(320) < 300}, {"missing": "drop"}):
        assert kl.fit_bottleneck(spoilt, 2, **options).explained_variance_ratio == pytest.approx(expected, abs=1e-3)


def test_gaps_are_filled_from_the_surface():
    rng = np.random.default_rng(0)
    u, v = rng.uniform(-1, 1, (2, 1200))
    clean = np.column_stack([u, v, u + v, u - v, u * v, u**2, v**2, np.sin(2 * u + v)])
    X = with_gaps(clean + 0.02 * rng.standard_normal(clean.shape), 0.15)
    network = kl.fit_bottleneck(X[:1000], 2, missing="fit")
    fills = network.reconstruct(X[1000:], missing="fit"), network.pca.impute(X[1000:])
    curved, straight = (np.mean((Y - clean[1000:])[np.isnan(X[1000:])] ** 2) for Y in fills)
    assert curved < 0.2 * straight
    assert_allclose(network.inverse_transform(network.transform(X[1000:], missing="fit")), fills[0], atol=1e-10)


@pytest.mark.parametrize("X", [np.ones((50, 3)), np.tile([[0.0, 1, 2], [1, 1, 0]], (30, 1)), np.eye(3)[[0, 1, 2] * 20]])
def test_constant_or_few_distinct_rows_are_reconstructed(X):
    assert_allclose(kl.fit_bottleneck(X, 2).reconstruct(X), X, atol=1e-12)
