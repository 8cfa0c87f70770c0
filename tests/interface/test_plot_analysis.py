import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from drawing import (
    AWKWARD,
    assert_apart,
    assert_as_typed,
    assert_unclipped,
    close_figures,  # noqa: F401
    clouds,
    drawn,
    legend,
    line,
    points,
    strings,
    wine,
)
from matplotlib import dates, pyplot
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from support import B, correlated, lapack


def links(ax):
    return np.array(ax.collections[0].get_segments())


def test_a_rotation_is_drawn_with_its_own_loadings_scores_and_shares():
    X = wine()[0]
    rotation = kl.rotate(kl.fit(X, 3, scale=True))
    heat, plane = kl.plot.loadings(rotation), kl.plot.scores(rotation, X)
    assert_allclose(heat.images[0].get_array(), rotation.loadings)
    assert_allclose(*points(plane).values(), rotation.transform(X)[["PC1", "PC2"]])
    assert plane.get_xlabel() == f"Rotated PC1 ({np.square(rotation.loadings[:, 0]).sum() / 13:.1%})"
    assert strings(kl.plot.loadings(kl.rotate(rotation.loadings)).get_xticklabels()) == ["PC1", "PC2", "PC3"]


@pytest.mark.parametrize("size", [20, 200])
def test_the_tree_is_scipys(size):
    clustering = kl.cluster(B[:size], "ward", 3)
    ax = drawn(kl.plot.dendrogram(clustering))
    expected = hierarchy.dendrogram(clustering.linkage.copy(), 50, "lastp", no_plot=True)
    order = np.argsort(np.array(expected["dcoord"])[:, 1])
    assert_allclose(10 * links(ax)[..., 0] + 5, np.array(expected["icoord"])[order])
    assert_allclose(links(ax)[..., 1], np.array(expected["dcoord"])[order])
    assert strings(ax.get_xticklabels()) == expected["ivl"]
    assert_apart(ax.get_xticklabels())
    assert_unclipped(ax)


@pytest.mark.parametrize("count", [2, 5, 30])
def test_the_cut_crosses_one_branch_for_each_cluster(count):
    ax = kl.plot.dendrogram(kl.cluster(B[:30], n_clusters=count), max_leaves=10)
    (cut,) = ax.lines
    heights = links(ax)[..., 1]
    assert ((heights[:, [0, 3]] < cut.get_ydata()[0]) & (heights[:, [1, 2]] > cut.get_ydata()[0])).sum() == count


def test_a_cut_through_an_inversion_has_no_line():
    clustering = kl.cluster([[0, 0], [1, 0], [0.5, 0.9]], "centroid", 2)
    assert not kl.plot.dendrogram(clustering).lines


def test_leaves_have_the_colours_of_their_clusters_in_a_score_plot():
    clustering = kl.cluster(B[:30], "ward", 4)
    tree, plane = kl.plot.dendrogram(clustering), kl.plot.scores(kl.fit(B), B[:30], groups=clustering.labels)
    colors = {int(cloud.get_label()): to_hex(cloud.get_facecolor()[0]) for cloud in clouds(plane)}
    expected = [colors[clustering.labels[int(row)]] for row in strings(tree.get_xticklabels())]
    assert [to_hex(color) for color in clouds(tree)[0].get_facecolor()] == expected


def test_a_chain_deeper_than_pythons_stack_is_drawn_from_its_top():
    ax = kl.plot.dendrogram(kl.cluster(np.arange(1100.0) ** 2, "single", 2))
    assert len(links(ax)) == 49
    assert "(1,051)" in strings(ax.get_xticklabels())


@pytest.mark.parametrize("place", ["new", "grid", "free"])
def test_control_charts_show_each_statistic_its_limit_and_the_rows_beyond(place):
    chart = kl.stats.monitor(kl.fit(B, 2), B, alpha=0.05)
    given = {"new": lambda: None, "grid": pyplot.subplot, "free": lambda: pyplot.axes((0.1, 0.1, 0.8, 0.8))}[place]()
    upper = drawn(kl.plot.monitor(chart, ax=given))
    lower, marked = upper.figure.axes[-1], set()
    for ax, values, limit in ((upper, chart.t2, chart.t2_limit), (lower, chart.q, chart.q_limit)):
        assert_allclose(ax.lines[0].get_xydata().T, [np.arange(200), values])
        assert_allclose(line(ax, "Limit").get_ydata(), limit)
        assert_allclose(line(ax, "Beyond").get_ydata(), values[values > limit])
        assert legend(ax) == ["Limit at α = 0.05", f"{(values > limit).sum()} of 200 beyond"]
        assert ax.get_ylim()[1] > values.max()
        marked |= set(line(ax, "Beyond").get_xdata())
    assert marked == set(np.flatnonzero(chart.flagged))
    assert lower.bbox.y1 < upper.bbox.y0
    assert_allclose(lower.bbox.intervalx, upper.bbox.intervalx)


def test_a_gross_outlier_does_not_flatten_a_chart():
    chart = kl.stats.monitor(kl.fit(B, 2), np.vstack([B, [1e3, 0, 0]]))
    ax = drawn(kl.plot.monitor(chart, "t2"))
    limit, outlier = (ax.transData + ax.transAxes.inverted()).transform([[0, chart.t2_limit], [0, chart.t2[-1]]])[:, 1]
    assert 0.1 < limit < outlier < 1


def test_a_q_that_does_not_exist_is_not_drawn():
    chart = kl.stats.monitor(kl.fit(B), B)
    assert len(kl.plot.monitor(chart).figure.axes) == 1
    with pytest.raises(ValueError, match="no residual for Q"):
        kl.plot.monitor(chart, "q")
    with pytest.raises(ValueError, match="beyond the range of float64"):
        kl.plot.monitor(kl.stats.monitor(kl.fit(B * 1e-300, 2), B * 1e-300))


DAYS = pd.date_range("2024-01-01", periods=200)


@pytest.mark.parametrize("index", [DAYS, DAYS.to_period(), DAYS.tz_localize("+09:00")])
def test_a_chart_runs_along_the_tables_dates(index):
    ax = drawn(kl.plot.monitor(kl.stats.monitor(kl.fit(B, 2), pd.DataFrame(B, index))))
    assert_allclose(ax.lines[0].get_xydata()[:, 0], dates.date2num(DAYS), rtol=0, atol=1e-6)


def test_rows_whose_index_does_not_ascend_keep_their_order():
    ax = kl.plot.monitor(kl.stats.monitor(kl.fit(B, 2), pd.DataFrame(B[:3], [7, 2, 5])), "q")
    assert ax.lines[0].get_xdata().tolist() == [0, 1, 2]
    assert strings(ax.get_xticklabels()) == ["7", "2", "5"]


@pytest.mark.parametrize("index", [DAYS, DAYS.to_period(), DAYS.tz_localize("+09:00")])
def test_rolling_shares_stand_at_each_windows_last_row(index):
    ax = kl.plot.rolling(kl.fit_rolling(pd.DataFrame(B, index), window=50, step=10), (0, 2))
    spectra = np.array([lapack(B[end - 50 : end])[0] for end in range(50, 201, 10)])
    shares = spectra / spectra.sum(axis=1, keepdims=True)
    assert legend(ax) == ["PC1", "PC3"]
    assert_allclose(line(ax, "PC3").get_ydata(), shares[:, 2])
    assert_allclose(line(ax, "PC1").get_xydata().T, [dates.date2num(DAYS[49::10]), shares[:, 0]], rtol=1e-12)
    assert_unclipped(ax)


def test_a_failed_window_leaves_a_gap_and_a_lone_one_gets_a_marker():
    X = B[:30].copy()
    X[[10, 16]] = np.nan
    first = line(drawn(kl.plot.rolling(kl.fit_rolling(X, 2, window=5, errors="mark"))), "PC1")
    assert first.get_xdata()[np.isnan(first.get_ydata())].tolist() == [*range(10, 15), *range(16, 21)]
    assert first.get_xdata()[first.get_markevery()].tolist() == [15]


def test_names_appear_as_typed():
    X = pd.DataFrame(correlated(4, 3), AWKWARD)
    for ax in (kl.plot.dendrogram(kl.cluster(X)), kl.plot.monitor(kl.stats.monitor(kl.fit(B, 2), X), "q")):
        assert_as_typed(ax, ax.get_xticklabels(), AWKWARD)
