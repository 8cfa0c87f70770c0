import io
import pickle
import re

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from drawing import (
    AWKWARD,
    arrows,
    assert_apart,
    assert_as_typed,
    assert_unclipped,
    close_figures,  # noqa: F401
    clouds,
    drawn,
    legend,
    points,
    strings,
    wine,
)
from matplotlib import pyplot
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist
from support import B, correlated, lapack, run_python, with_spectrum

PCA = kl.fit(B)


def only_points(ax):
    (found,) = points(ax).values()
    return found


def stretch(ax):
    return float(re.search(r"× (\S+)", ax.get_title())[1])


def test_scores_are_drawn_by_group_on_axes_that_carry_their_shares():
    X, y = wine()
    ax = kl.plot.scores(kl.fit(X, scale=True), X, (2, 0), y)
    expected = stats.zscore(X.to_numpy(), ddof=1) @ lapack(X, scale=True)[1][[2, 0]].T
    for group in range(3):
        assert_allclose(points(ax)[str(group)], expected[y == group], atol=1e-10)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PC3 (11.1%)", "PC1 (36.2%)")
    assert_unclipped(ax)


@pytest.mark.parametrize("plot", [kl.plot.scores, kl.plot.biplot])
@pytest.mark.parametrize("shared", [False, True])
def test_distances_on_the_page_are_those_between_the_rows(plot, shared):
    X, given = with_spectrum([9, 1], 40, 4), pyplot.subplots(2, figsize=(9, 4), sharex=shared, sharey=shared)[1][0]
    ax = drawn(plot(kl.fit(X), X, ax=given))
    pixels = ax.transData.transform(only_points(ax))
    ratios = pdist(pixels) / pdist(X)
    assert ax is given
    assert_allclose(ratios, ratios[0], rtol=0.01)
    assert all(ax.bbox.contains(*pixel) for pixel in pixels)


def test_three_components_are_drawn_to_one_scale():
    ax = kl.plot.scores(PCA, B, (0, 1, 2))
    assert_allclose(np.transpose(clouds(ax)[0]._offsets3d), PCA.transform(B))
    scales = np.ptp([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], axis=1) / ax.get_box_aspect()
    assert_allclose(scales, scales[0])
    assert ax.get_zlabel() == "PC3 (4.4%)"


def test_one_component_is_drawn_against_the_row():
    pca = kl.fit(B, 1)
    assert_allclose(only_points(kl.plot.scores(pca, B, (0,))).T, [np.arange(200), pca.transform(B)[:, 0]])


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_each_ellipse_holds_its_share_of_its_group(level):
    groups = np.arange(40_000) % 2
    X = np.random.default_rng(0).standard_normal((40_000, 2))
    X = np.where(groups[:, None], X @ [[3, 2], [0, 1]] + 5, X @ [[1, -2], [0, 0.5]])
    pca = kl.fit(X)
    ax = kl.plot.scores(pca, X, groups=groups, ellipse=level)
    assert len(ax.patches) == 2
    for group, patch in enumerate(ax.patches):
        on_unit_circle = patch.get_patch_transform().inverted().transform(pca.transform(X[groups == group]))
        assert np.mean(np.hypot(*on_unit_circle.T) < 1) == pytest.approx(level, abs=0.01)
    assert legend(ax)[-1] == f"{level:.0%} ellipse"


def test_the_rings_of_an_ellipsoid_lie_at_the_chi_squared_distance():
    ax = kl.plot.scores(PCA, B, (0, 1, 2), ellipse=True)
    rings = np.hstack([ring.get_data_3d() for ring in ax.lines]).T
    assert_allclose((rings**2 / PCA.eigenvalues).sum(axis=1), stats.chi2.ppf(0.95, 3))


def test_tiny_groups_and_rows_without_a_group_get_no_ellipse():
    ax = drawn(kl.plot.scores(PCA, B, groups=["a", "b", "b", *[None] * 50, *["c"] * 147], ellipse=0.9))
    assert [patch.center for patch in ax.patches] == [pytest.approx(PCA.transform(B[53:])[:, :2].mean(axis=0))]


@pytest.mark.parametrize(
    "groups",
    [
        [2, None, 1, 2],
        [2, float("nan"), 1, 2],
        ["2", float("nan"), "1", "2"],
        np.array([2, np.nan, 1, 2]),
        np.ma.masked_equal([2, 9, 1, 2], 9),
        pd.Series([2, None, 1, 2], dtype="Int64"),
        pd.Series(["2", None, "1", "2"], dtype="string"),
        pd.Categorical(["2", None, "1", "2"]),
        pl.Series(["2", None, "1", "2"]),
        pa.array([2, None, 1, 2]),
    ],
)
def test_rows_without_a_group_are_shown_as_such(groups):
    ax = kl.plot.scores(PCA, B[:4], groups=groups)
    assert legend(ax) == ["1", "2", "(missing)"]
    assert_allclose(points(ax)["(missing)"], PCA.transform(B[1:2])[:, :2])


def test_groups_keep_the_order_of_their_categories():
    ordered = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"])
    assert legend(kl.plot.scores(PCA, B[:3], groups=ordered)) == ["low", "mid", "high"]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_groups_and_labels_may_name_columns(table):
    columns = {"a": B[:3, 0], "b": B[:3, 1]}
    X = table(columns | {"kind": ["u", "v", "u"], "name": ["p", None, "r"]})
    ax = kl.plot.scores(kl.fit(table(columns)), X, groups="kind", labels="name")
    assert (ax.get_legend().get_title().get_text(), legend(ax)) == ("kind", ["u", "v"])
    assert sorted(strings(ax.texts)) == ["p", "r"]


def test_of_many_groups_the_largest_are_named_and_no_two_look_alike():
    groups = [f"a group with a rather long name, {i % 30}" if i < 150 else f"rare {i}" for i in range(200)]
    ax = kl.plot.scores(PCA, B, groups=groups)
    assert set(legend(ax)) == {*groups[:30], "(50 more)"}
    looks = {(to_hex(c.get_facecolor()[0]), c.get_paths()[0].vertices.tobytes()) for c in clouds(ax)}
    assert len(looks) == 31
    assert sum(map(len, points(ax).values())) == 200
    assert_unclipped(ax)


def test_a_measurement_is_shown_on_a_colour_scale():
    values = np.append(np.nan, np.linspace(3, 7, 199))
    ax = kl.plot.scores(PCA, B, groups=pd.Series(values, name="pH"))
    bar, colors = ax.figure.axes[1], clouds(ax)[0].get_facecolor()
    assert (bar.get_ylabel(), bar.get_ylim()) == ("pH", (3, 7))
    assert [to_hex(colors[row]) for row in (0, 1, -1)] == ["#bbbbbb", "#440154", "#fde725"]


@pytest.mark.parametrize("count", [5_000, 50_000])
def test_every_row_of_a_crowd_is_drawn_and_no_group_lies_on_top(count):
    X = correlated(count, 4)
    pca = kl.fit(X)
    ax = kl.plot.scores(pca, X, groups=np.arange(count) < count / 2)
    places = np.vstack([cloud.get_offsets() for cloud in clouds(ax)])
    assert_allclose(np.sort(places, axis=0), np.sort(pca.transform(X)[:, :2], axis=0))
    reds = np.hstack([np.broadcast_to(c.get_facecolor()[:, 0], len(c.get_offsets())) for c in clouds(ax)])
    assert np.mean(reds[-count // 10 :] == reds[-1]) == pytest.approx(0.5, abs=0.05)


def test_an_outlier_stays_visible_beside_a_crowd():
    X = correlated(50_000, 4)
    X[7] += 50
    (cloud,) = clouds(kl.plot.scores(kl.fit(X), X))
    assert cloud.get_facecolor()[np.abs(cloud.get_offsets()[:, 0]).argmax(), 3] > 0.7
    assert cloud.get_rasterized()


@pytest.mark.parametrize("components", [(0, 1), (0, 1, 2)])
def test_the_furthest_rows_are_named_and_no_names_overlap(components):
    X = pd.DataFrame(B, [f"row {i}" for i in range(200)])
    ax = drawn(kl.plot.scores(PCA, X, components, labels=True, max_labels=20))
    furthest = np.argsort(-np.linalg.norm(PCA.transform(B)[:, components], axis=1))[:20]
    assert strings(text for text in ax.texts if text.get_visible()) == list(X.index[furthest])
    assert_apart(ax.texts)
    if len(components) == 2:
        assert_allclose([text.xy for text in ax.texts], PCA.transform(B)[furthest, :2])


def test_names_follow_a_resize_and_a_zoom():
    ax = drawn(kl.plot.scores(PCA, B[:50], labels=True))
    ax.figure.set_size_inches(2.5, 2)
    assert_apart(drawn(ax).texts)
    ax.figure.set_size_inches(8, 6)
    assert all(text.get_visible() for text in drawn(ax).texts)
    ax.set_aspect("auto")
    ax.set_xlim(0, 20)
    assert all(text.get_visible() == (text.xy[0] > 0) for text in drawn(ax).texts)


def test_names_make_way_for_a_legend_inside_the_axes():
    X, y = wine()
    ax = drawn(kl.plot.biplot(kl.fit(X, scale=True), X, groups=y, ax=pyplot.subplots(figsize=(4, 3))[1]))
    assert ax.bbox.contains(*ax.get_legend().get_window_extent().max)
    assert_apart([*ax.texts, *ax.get_legend().get_texts()])


def test_a_figure_can_be_pickled_and_saved_as_vectors():
    figure = pickle.loads(pickle.dumps(kl.plot.biplot(PCA, B[:5], labels=list("vwxyz")).figure))
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f">{name}</text>" in svg.getvalue() for name in [*"vwxyz", "x0", "x1", "x2"])


def test_names_appear_as_typed():
    X = pd.DataFrame(correlated(4, 4), AWKWARD, AWKWARD)
    ax = kl.plot.biplot(kl.fit(X), X, groups=pd.Series(AWKWARD, AWKWARD, name=AWKWARD[3]), labels=True)
    assert_as_typed(ax, ax.texts[:4], AWKWARD)
    assert_as_typed(ax, ax.texts[4:], AWKWARD)
    assert_as_typed(ax, ax.get_legend().get_texts(), AWKWARD)


@pytest.mark.parametrize("scaling", ["distance", "correlation"])
def test_a_biplots_points_times_its_arrows_give_the_data(scaling):
    X = with_spectrum([9, 2], 30, 5) + 100
    ax = kl.plot.biplot(kl.fit(X), X, scaling=scaling)
    columns = [int(name[1:]) for name in strings(ax.texts)]
    tips = arrows(ax) / stretch(ax)
    assert_allclose(only_points(ax) @ tips.T, (X - X.mean(axis=0))[:, columns], atol=1e-10)
    if scaling == "correlation":
        assert_allclose(tips @ tips.T, np.cov(X[:, columns].T), atol=1e-10)
        assert ax.get_title().startswith("Points: whitened scores. Arrows: loadings")


def test_a_biplot_of_many_columns_names_the_strongest_within_the_axes():
    X = correlated(50, 500)
    pca = kl.fit(X)
    ax = drawn(kl.plot.biplot(pca, X))
    strongest = np.argsort(-np.square(pca.loadings[:, :2]).sum(axis=1))[:15]
    assert strings(text for text in ax.texts if text.get_visible()) == [f"x{j}" for j in strongest]
    assert_apart(ax.texts)
    assert_unclipped(ax)


@pytest.mark.parametrize("power", [-300, 300])
def test_extreme_scores_are_drawn_in_a_stated_unit(power):
    X = B * 10.0**power
    ax = drawn(kl.plot.scores(kl.fit(X), X, ellipse=True))
    unit = int(ax.get_xlabel().rpartition("in units of 1e")[2])
    assert_allclose(only_points(ax) * 10.0 ** (unit - power), PCA.transform(B)[:, :2], atol=1e-10)


@pytest.mark.parametrize("X", [np.ones((9, 3)), np.outer(np.arange(9), [1, 2, 3])])
@pytest.mark.parametrize("scaling", ["distance", "correlation"])
def test_a_component_without_variance_is_drawn_flat(X, scaling):
    ax = drawn(kl.plot.biplot(kl.fit(X), X, ellipse=True, scaling=scaling))
    assert_allclose(only_points(ax)[:, 1], 0, atol=1e-12)
    assert ax.get_ylabel() == "PC2 (0.0%)"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"components": (0, 3)}, ValueError, "has 3, but they are numbered from 0, and the model kept only 3"),
        ({"components": (0, -1)}, ValueError, "components must be at least 0"),
        ({"components": (1, 1)}, ValueError, "different components"),
        ({"components": 2}, TypeError, r"such as \(0, 1\)"),
        ({"components": (0,), "ellipse": 0.9}, ValueError, "An ellipse needs two or three"),
        ({"ellipse": 95}, ValueError, "ellipse must be above 0 and below 1"),
        ({"groups": [1, 2]}, ValueError, "groups has the shape .* 200 rows"),
        ({"groups": [[1]] * 200}, TypeError, "groups must be hashable and sortable"),
        ({"labels": "name"}, ValueError, "names no column of X"),
        ({"ax": "left"}, TypeError, "ax must be one matplotlib Axes"),
    ],
)
def test_bad_arguments_are_explained_and_leave_no_figure(options, error, message):
    with pytest.raises(error, match=message):
        kl.plot.scores(PCA, B, **options)
    assert not pyplot.get_fignums()


def test_what_does_not_fit_together_is_explained():
    with pytest.raises(ValueError, match=r"kept only 1.*components=\(0,\)"):
        kl.plot.scores(kl.fit(B, 1), B)
    with pytest.raises(ValueError, match='projection="3d"'):
        kl.plot.scores(PCA, B, (0, 1, 2), ax=pyplot.subplots()[1])
    with pytest.raises(ValueError, match="index of groups differs"):
        kl.plot.scores(PCA, pd.DataFrame(B), groups=pd.Series(np.arange(200) % 2)[::-1])
    with pytest.raises(TypeError, match="pca must be a PCAResult"):
        kl.plot.scores(B, PCA)


def test_without_matplotlib_a_plot_says_what_to_install():
    code = """
import sys
sys.modules["matplotlib"] = None
import karhunen as kl
X = [[1, 2], [3, 5], [4, 4]]
for plot, data in [(kl.plot.scree, ()), (kl.plot.biplot, [X]), (kl.plot.correlation_circle, ())]:
    try:
        plot(kl.fit(X), *data)
    except ImportError as error:
        print(error)
"""
    assert run_python(code).count("pip install matplotlib") == 3
