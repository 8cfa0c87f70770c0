"""Curves, maps, trees and gases recover known shapes, and agree with their definitions."""

from functools import partial

import karhunen as kl
import numpy as np
import pytest
import shapes
from numpy.testing import assert_allclose, assert_array_equal
from shapes import NOISE, noisy
from sklearn.datasets import load_iris

IRIS = load_iris().data
SMALL = {
    "curve": partial(kl.fit_curve, nodes=12),
    "loop": partial(kl.fit_curve, nodes=12, closed=True),
    "map": partial(kl.fit_elastic_map, shape=(5, 6)),
    "hexagonal map": partial(kl.fit_elastic_map, shape=(5, 6), grid="hexagonal"),
    "torus": partial(kl.fit_elastic_map, shape=(4, 6), grid="hexagonal", closed=True),
    "tree": partial(kl.fit_tree, nodes=10),
    "som": partial(kl.fit_som, shape=(4, 5)),
    "gas": partial(kl.fit_gas, nodes=9),
}
every_fit = pytest.mark.parametrize("fit", SMALL.values(), ids=list(SMALL))


def cloud(n=120, seed=0):
    """Skewed rows without ties, around a saddle."""
    return np.exp(noisy(shapes.saddle, n, seed) / 2) * [3, 2, 1]


def squares(X, nodes):
    return np.nansum((X[:, None] - nodes) ** 2, axis=2)


def with_gaps(X, share=0.15):
    return np.where(np.random.default_rng(1).uniform(size=X.shape) < share, np.nan, X)


def excess(graph, shape, dimensions):
    """The distance of new rows from the graph, over what their noise alone would give."""
    X = noisy(shape, 2000, seed=99)
    return np.sqrt(np.sum((graph.reconstruct(X) - X) ** 2) / len(X) / (X.shape[1] - dimensions)) / NOISE


@pytest.mark.parametrize(("n", "allowed"), [(200, 1.4), (100_000, 1.2)])
@pytest.mark.parametrize(
    ("shape", "fit", "dimensions"),
    [
        *((shape, kl.fit_curve, 1) for shape in (shapes.helix, shapes.letter_s, shapes.spiral, shapes.ring)),
        (shapes.ring, partial(kl.fit_curve, closed=True), 1),
        (shapes.saddle, kl.fit_elastic_map, 2),
        (shapes.cap, kl.fit_elastic_map, 2),
    ],
)
def test_defaults_recover_a_shape_to_near_its_noise(shape, fit, dimensions, n, allowed):
    assert excess(fit(noisy(shape, n)), shape, dimensions) < allowed


@pytest.mark.parametrize("n", [200, 100_000])
def test_defaults_recover_a_tree_of_five_leaves(n):
    tree = kl.fit_tree(noisy(shapes.tree, n))
    assert np.sum(np.bincount(tree.edges.ravel()) == 1) == 5
    assert len(set(tree.branches(shapes.LIMBS.mean(axis=1)))) == 7
    assert excess(tree, shapes.tree, 1) < 1.5


def test_a_spiral_is_followed_in_order():
    places = kl.fit_curve(noisy(shapes.spiral, 500)).transform(points := noisy(shapes.spiral, 300, 1, noise=0))
    assert abs(np.corrcoef(places.ravel(), np.sum(points**2, axis=1))[0, 1]) > 0.999


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("deviations", [(3, 1), (3, 1, 0.5), (3, 0.3, 0.3, 0.3)])
def test_a_straight_cloud_stays_straight_and_is_covered(n, deviations):
    X = np.random.default_rng(0).normal(size=(n, len(deviations))) * deviations
    curve = kl.fit_curve(X)
    assert curve.layout.max() < 1.001 * np.linalg.norm(curve.nodes[0] - curve.nodes[-1])
    assert_allclose(
        np.ptp(curve.transform(X)), np.ptp(X @ (curve.nodes[-1] - curve.nodes[0])) / curve.layout.max(), 1e-3
    )


@pytest.mark.parametrize("deviations", [(0, 1), (0, 1, 0.5), (0, 2, 1, 1, 0.1)])
def test_a_curve_does_not_fold_into_a_thick_rod(deviations):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, len(deviations))) * deviations
    X[:, 0] = rng.uniform(-5, 5, len(X))
    curve = kl.fit_curve(X)
    assert curve.layout.max() < 1.01 * np.linalg.norm(curve.nodes[0] - curve.nodes[-1])


@pytest.mark.parametrize("noise", [0.15, 0.25])
def test_a_loop_does_not_zigzag_in_a_thick_ring(noise):
    loop = kl.fit_curve(noisy(shapes.ring, 1000, noise=noise), closed=True)
    assert_allclose(loop.table("edges")["length"].sum(), 2 * np.pi, rtol=0.1)


def test_a_tube_is_wound_about_its_own_axis():
    def tube(rng, n):
        return np.column_stack([shapes.ring(rng, n), rng.uniform(-3, 3, n)])

    assert excess(kl.fit_elastic_map(noisy(tube, 1000), (6, 20), closed=(False, True)), tube, 2) < 1.2


def test_a_tree_of_iris_has_the_energy_that_elpigraph_reaches():
    tree = kl.fit_tree(IRIS, 12)
    nodes, (a, b) = tree.nodes, tree.edges.T
    joined = np.zeros((12, 12))
    joined[a, b] = joined[b, a] = 1
    stars = (nodes - joined @ nodes / joined.sum(axis=1)[:, None])[joined.sum(axis=1) > 1]
    energy = (
        squares(IRIS, nodes).min(axis=1).mean() + 0.01 * np.sum((nodes[a] - nodes[b]) ** 2) + 0.1 * np.sum(stars**2)
    )
    assert_allclose(tree.energies[-1], energy, rtol=1e-9)
    assert energy < 0.2495347 + 1e-7


def test_a_gas_of_iris_has_the_least_sum_of_squares():
    assert_allclose(squares(IRIS, kl.fit_gas(IRIS, 3).nodes).min(axis=1).sum(), 78.851441, atol=1e-6)


def test_a_torus_has_the_stated_energy():
    X = cloud()
    net = kl.fit_elastic_map(X, (4, 5), closed=True, stretch=0.003, bend=0.02)
    y, roll = net.nodes.reshape(4, 5, 3), np.roll
    edges = sum(np.sum((y - roll(y, 1, axis)) ** 2) for axis in (0, 1))
    stars = sum(np.sum((y - (roll(y, 1, axis) + roll(y, -1, axis)) / 2) ** 2) for axis in (0, 1))
    twists = np.sum((y - roll(y, 1, 0) - roll(y, 1, 1) + roll(y, (1, 1), (0, 1))) ** 2) / 8
    assert_allclose(
        net.energies[-1], squares(X, net.nodes).min(axis=1).mean() + 0.003 * edges + 0.02 * (stars + twists)
    )


@pytest.mark.parametrize("grid", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("closed", [False, True])
def test_a_settled_som_is_the_gaussian_average_of_its_rows(grid, closed):
    X = np.repeat(cloud(6), 3, axis=0)
    som = kl.fit_som(X, (4, 5), grid=grid, closed=closed, radius=0.8)
    steps = np.abs(som.layout[:, None] - som.layout[som.assign(X)])
    if closed:
        steps = np.minimum(steps, [4 * som.layout[5, 0], 5] - steps)
    h = np.exp(-np.sum(steps**2, axis=2) / (2 * 0.8**2))
    assert_allclose(som.nodes, h @ X / h.sum(axis=1)[:, None])


@pytest.mark.parametrize("name", ["curve", "loop", "map", "hexagonal map", "tree"])
@pytest.mark.parametrize("X", [cloud(400), with_gaps(cloud(4000))], ids=["complete", "gaps"])
def test_the_energy_never_rises(name, X):
    energies = SMALL[name](X, missing="fit").energies
    assert len(energies) > 1
    assert np.all(np.diff(energies) <= 1e-12 * energies[0])


@pytest.mark.parametrize("bend", [1e9, 1e14, 1e300])
@pytest.mark.parametrize(("name", "rank"), [("curve", 1), ("map", 2), ("hexagonal map", 2)])
def test_a_great_bend_is_flat(name, rank, bend):
    X = cloud()
    graph = SMALL[name](X, stretch=0, bend=bend)
    spread = np.linalg.svd(graph.nodes - graph.nodes.mean(axis=0), compute_uv=False)
    assert spread[rank] < 1e-6 * spread[0]
    assert_allclose(graph.explained_variance_ratio, kl.fit(X, rank).explained_variance_ratio.sum(), atol=0.01)


@pytest.mark.parametrize("name", ["curve", "loop", "map", "tree", "som"])
def test_an_integer_weight_is_a_repeated_row(name):
    X, weights = cloud(), np.random.default_rng(2).integers(0, 4, 120)
    fit = SMALL[name] if name == "som" else partial(SMALL[name], stretch=0.001, bend=0.01)
    assert_allclose(fit(X, weights=weights).nodes, fit(np.repeat(X, weights, axis=0)).nodes, atol=1e-7)


def test_samples_follow_the_weights():
    X = np.vstack([noisy(shapes.ring, 300), np.random.default_rng(0).normal(size=(20_000, 2))])
    weights = np.where(np.arange(len(X)) < 300, 1, 1e-9)
    assert excess(kl.fit_curve(X, closed=True, weights=weights), shapes.ring, 1) < 1.2


@every_fit
@pytest.mark.parametrize(("factor", "offset"), [(-7.0, 1e4), (1e-200, 0), (1e200, 3)])
def test_nodes_shift_turn_and_scale_with_the_rows(fit, factor, offset):
    X, turn = cloud(), np.linalg.qr(np.random.default_rng(3).normal(size=(3, 3)))[0]
    assert_allclose(fit((X @ turn + offset) * factor).nodes / factor - offset, fit(X).nodes @ turn, atol=1e-6)


@every_fit
@pytest.mark.parametrize("share", [0, 0.2])
def test_rows_go_to_the_nearest_node_and_no_point_is_nearer_than_their_reconstruction(fit, share):
    graph, X = fit(cloud()), with_gaps(cloud(300, 5) * 1.5 - 1, share)
    X = X[~np.isnan(X).all(axis=1)]
    to_nodes = squares(X, graph.nodes)
    assert_array_equal(graph.assign(X, missing="fit"), to_nodes.argmin(axis=1))
    corners = graph.nodes[graph._cells]
    shares = np.random.default_rng(0).dirichlet(np.full(corners.shape[1], 0.5), 60)
    points = np.vstack([graph.nodes, (shares @ corners).reshape(-1, 3)])
    left = np.nansum((graph.reconstruct(X, missing="fit") - X) ** 2, axis=1)
    assert np.all(left <= squares(X, points).min(axis=1) + 1e-12)


@every_fit
def test_the_share_and_the_counts_are_those_of_the_fitted_rows(fit):
    X, weights = cloud(), np.arange(120) % 3
    graph = fit(X, weights=weights, scale=[1, 2, 4])
    left, total = (
        weights @ np.sum(((X - Y) / [1, 2, 4]) ** 2, axis=1) for Y in (graph.reconstruct(X), weights @ X / 120)
    )
    assert_allclose(graph.explained_variance_ratio, 1 - left / total)
    assert_array_equal(graph.counts, np.bincount(graph.assign(X[weights > 0]), minlength=len(graph.nodes)))


@pytest.mark.parametrize("name", ["curve", "loop", "map", "hexagonal map", "tree", "som", "gas"])
def test_a_node_is_placed_at_its_layout(name):
    graph = SMALL[name](cloud())
    # A loop's first node is also its end.
    assert_allclose(graph.transform(graph.nodes[1:]), graph.layout[1:], atol=1e-9)


def test_distance_is_the_length_of_the_path_along_a_tree():
    from scipy.sparse import coo_array, csgraph

    tree = kl.fit_tree(noisy(shapes.tree, 300), 20)
    lengths, flat = (np.linalg.norm(np.diff(x[tree.edges], axis=1)[:, 0], axis=1) for x in (tree.nodes, tree.layout))
    paths = csgraph.dijkstra(
        coo_array((lengths, tree.edges.T.astype(np.int32)), (20, 20)).tocsr(), directed=False, indices=7
    )
    assert_allclose(tree.distance(tree.nodes[tree.edges].mean(axis=1), 7), paths[tree.edges].mean(axis=1))
    assert_allclose(flat, lengths)


def test_the_errors_of_a_som_and_the_edges_of_a_gas_follow_from_the_two_nearest_nodes():
    X = np.random.default_rng(0).normal(size=(400, 4))
    som, gas = kl.fit_som(X, (6, 7)), kl.fit_gas(X, 20)
    first, second = np.argsort(squares(X, som.nodes))[:, :2].T
    apart = np.maximum(abs(first // 7 - second // 7), abs(first % 7 - second % 7)) > 1
    assert som.topographic_error(X) == apart.mean() > 0
    assert_allclose(som.quantization_error(X), np.sqrt(squares(X, som.nodes).min(axis=1)).mean())
    assert_array_equal(gas.edges, np.unique(np.sort(np.argsort(squares(X, gas.nodes))[:, :2]), axis=0))


@pytest.mark.parametrize("fit", [kl.fit_curve, kl.fit_tree, kl.fit_gas, kl.fit_som])
def test_gaps_are_filled_from_the_shape(fit):
    def helix(rng, n):
        return shapes.helix(rng, n) @ np.linalg.qr(np.random.default_rng(0).normal(size=(8, 3)))[0].T

    X = noisy(helix, 1000)
    gaps = np.isnan(holed := with_gaps(X, 0.2))
    errors = fit(holed, missing="fit").reconstruct(holed, missing="fit") - X
    assert np.sqrt(np.mean(errors[gaps] ** 2)) < 2.5 * NOISE


def test_float32_rows_with_an_offset_find_their_nodes():
    X = (cloud(500) + 1000).astype(np.float32)
    gas = kl.fit_gas(X, 50)
    assert_array_equal(gas.assign(X), squares(X.astype(float), gas.nodes).argmin(axis=1))
