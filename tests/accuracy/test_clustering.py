"""Clusterings are SciPy's, cut into exactly the clusters asked for."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from support import B

each_method = pytest.mark.parametrize("method", ["average", "single", "complete", "centroid", "ward"])
GROUPS = np.arange(60) % 3
BLOBS = np.array([[0, 0], [20, 0], [10, 17]])[GROUPS] + np.random.default_rng(0).uniform(-1, 1, (60, 2))


@each_method
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e300, 0), (1e-300, 0), (1, 1e9)])
def test_the_jump_rule_finds_distinct_groups_of_any_size(method, factor, offset):
    clustering = kl.cluster(BLOBS * factor + offset, method)
    assert clustering.n_clusters == kl.select.clusters(clustering) == kl.select.clusters(clustering.linkage) == 3
    assert_array_equal(clustering.labels, GROUPS)
    assert_allclose(clustering.heights / factor, hierarchy.linkage(BLOBS, method)[:, 2], atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 7, 200])
def test_a_cut_is_that_of_scipy(count):
    tree = hierarchy.linkage(B, "ward")
    assert_array_equal(kl.cluster(B, "ward", count).linkage, tree)
    assert_array_equal(kl.cluster(B, "ward").cut(count).labels, hierarchy.cut_tree(tree, count)[:, 0])


@each_method
def test_tied_heights_still_give_the_number_asked_for(method):
    grid = np.indices((4, 4)).reshape(2, -1).T
    assert [len(kl.cluster(grid, method, count).sizes) for count in range(1, 17)] == [*range(1, 17)]


def test_repeated_points_and_large_integers_are_told_apart():
    assert kl.cluster(np.ones((5, 2))).n_clusters == 1
    assert_array_equal(kl.cluster(2**60 + GROUPS).labels, GROUPS)


def test_the_jump_rule_looks_only_at_the_last_merges():
    heights = [0.001, 1, 1.1, 1.2, 3, 3.1]
    assert [kl.select.clusters(heights, most) for most in (2, 3, 5, 6, 99)] == [2, 3, 3, 6, 6]


@each_method
@pytest.mark.parametrize("jitter", [0, 1e-12, 1e-3])
@pytest.mark.parametrize("repeats", [[2, 1, 1, 1, 1, 1, 1], [1, 9, 1, 1, 3, 1, 1]])
def test_repeated_rows_do_not_make_every_point_a_cluster(method, jitter, repeats):
    points = np.repeat([[0, 0], [1, 0], [0, 1.3], [70, 70], [71, 70], [70, 71.4], [72, 72]], repeats, axis=0)
    points += jitter * np.random.default_rng(0).random(points.shape) * (jitter < 1e-6 or len(points) < 10)
    assert kl.cluster(points, method).n_clusters == 2


@each_method
@pytest.mark.parametrize("shape", [(150, 3), (700, 3), (600, 40)])
def test_the_tree_is_that_of_scipy_from_centroids_and_from_pairs(method, shape):
    points = np.random.default_rng(0).standard_normal(shape) + 1e6
    assert_allclose(kl.cluster(points, method).linkage, hierarchy.linkage(points, method), rtol=1e-12)


@each_method
def test_many_tied_points_give_a_valid_tree(method):
    points = np.random.default_rng(0).integers(0, 3, (900, 2))
    clustering = kl.cluster(points, method)
    assert hierarchy.is_valid_linkage(clustering.linkage)
    assert clustering.n_clusters == np.count_nonzero(clustering.heights) + 1 == 9
