"""The arguments, tables, files and plots of curves, maps, trees and gases."""

import io
import pickle
from functools import partial

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
import shapes
from karhunen.sklearn import Transformer
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

X = shapes.noisy(shapes.saddle, 80)
FRAME = pd.DataFrame(X, [f"row {i}" for i in range(80)], ["a", "$b^", "c"])
FITS = {
    "curve": partial(kl.fit_curve, nodes=8),
    "elastic_map": partial(kl.fit_elastic_map, shape=(4, 5)),
    "tree": partial(kl.fit_tree, nodes=8),
    "som": partial(kl.fit_som, shape=(4, 5), grid="hexagonal"),
    "gas": partial(kl.fit_gas, nodes=8),
}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=list(FITS))


def saved(result):
    result.save(file := io.BytesIO())
    file.seek(0)
    return file


@every_fit
def test_tables_are_matched_by_name_and_come_back_labelled(fit):
    graph, plain = fit(FRAME), fit(X)
    turned = FRAME[["c", "a", "$b^"]]
    assert_allclose(graph.reconstruct(turned)[FRAME.columns], plain.reconstruct(X), atol=1e-9)
    assert graph.transform(turned).index.equals(FRAME.index)
    assert graph.table().columns == tuple(FRAME.columns)
    assert graph.table("counts")["count"].sum() == graph.n_samples == 80
    assert graph.summary()[graph.kind, "share"] == graph.explained_variance_ratio
    assert plain.reconstruct(X[0]).shape == (3,)
    assert plain.reconstruct(X[:0].astype(np.float32)).dtype == np.float32


@every_fit
def test_a_saved_or_pickled_graph_gives_the_same_bits(fit):
    graph = fit(FRAME, scale=True)
    for copy in kl.load(saved(graph)), pickle.loads(pickle.dumps(graph)):
        assert (repr(copy), repr(copy.summary())) == (repr(graph), repr(graph.summary()))
        assert_array_equal(copy.transform(FRAME), graph.transform(FRAME))
        assert not copy.nodes.flags.writeable


def test_a_gas_of_one_node_is_the_mean_and_can_be_saved():
    assert_allclose(kl.load(saved(kl.fit_gas(X, 1))).reconstruct(X[0]), X.mean(axis=0))


@pytest.mark.parametrize("name", ["curve", "tree"])
@pytest.mark.parametrize("field", ["edges", "grid", "counts", "standard_nodes"])
def test_a_file_whose_arrays_disagree_is_refused(name, field):
    arrays = dict(np.load(saved(FITS[name](X))))
    np.savez(file := io.BytesIO(), **arrays | {field: arrays[field][:-1]})
    with pytest.raises(ValueError, match=r"edges|grid|standard_nodes"):
        kl.load(file)


@every_fit
def test_threads_do_not_change_the_bits(fit):
    rows, before = shapes.noisy(shapes.saddle, 12_000), kl.build_info()["threads"]
    try:
        nodes = [(kl.set_threads(count), fit(rows).nodes)[1] for count in (1, 3)]
    finally:
        kl.set_threads(before)
    assert_array_equal(*nodes)


@every_fit
def test_a_graph_is_a_transformer(fit):
    assert_array_equal(Transformer(fit).fit_transform(X), fit(X).transform(X))


@every_fit
@pytest.mark.parametrize("rows", [X[:2], X[:3].repeat(20, axis=0), X[:, :1], X * [1, 0, 0]], ids=lambda x: str(x.shape))
def test_few_distinct_rows_and_few_dimensions_give_a_sound_graph(fit, rows):
    graph = fit(rows)
    assert np.isfinite(graph.transform(rows)).all()
    assert np.abs(graph.nodes).max() < 10
    assert graph.counts.sum() == len(rows)
    assert 0.5 < graph.explained_variance_ratio <= 1


def test_a_gas_gives_each_of_few_distinct_rows_a_node():
    rows = X[:30].repeat(3, axis=0)
    assert_allclose(kl.fit_gas(rows).reconstruct(rows), rows, atol=1e-12)


@every_fit
def test_constant_rows_are_refused(fit):
    with pytest.raises(ValueError, match="All rows of X are the same"):
        fit(np.full((9, 2), 0.1))


@every_fit
def test_gaps_are_refused_dropped_or_fitted(fit):
    holed = FRAME.copy()
    holed.iloc[5, 2] = np.nan
    for call in fit, fit(FRAME).transform:
        with pytest.raises(ValueError, match="missing a value at row 5, column 'c'"):
            call(holed)
    assert_allclose(fit(holed, missing="drop").nodes, fit(holed.dropna()).nodes, atol=1e-9)
    holed.iloc[7], holed["empty"] = np.nan, np.nan
    graph = fit(holed, missing="fit")
    assert graph.n_samples == 79
    assert graph.reconstruct(holed, missing="fit").isna().sum().tolist() == [0, 0, 0, 80]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kl.fit_curve(X, 2, closed=True), "nodes must be from 3"),
        (lambda: kl.fit_curve(X, bend=-1), "bend must be finite"),
        (lambda: kl.fit_tree(X, 10**6), "nodes must be from 2 to 1000"),
        (lambda: kl.fit_elastic_map(X, 20), "shape must be a pair"),
        (lambda: kl.fit_elastic_map(X, (1, 5)), r"shape\[0\] must be at least 2"),
        (lambda: kl.fit_som(X, (10**9, 10**9)), "at most 250,000 nodes"),
        (lambda: kl.fit_som(X, (5, 5), grid="hexagonal", closed=True), "even in number"),
        (lambda: kl.fit_som(X, grid="round"), "grid must be one of"),
        (lambda: kl.fit_gas(X, 3).branches(X), "needs the result of fit_tree"),
        (lambda: kl.fit_tree(X, 3).distance(X, 3), "root must be from 0 to 2"),
        (lambda: kl.fit_gas(X, 3).assign([0, np.inf, 0], missing="fit"), "infinite value at row 0, column 1"),
        (lambda: kl.fit_gas(X, 3).assign([0, 1e200, 0]), "standard deviations from the fitted mean"),
        (lambda: kl.plot.data_map(kl.fit_gas(X, 3), X, color="height"), "color is 'height'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@every_fit
def test_an_exception_in_the_progress_bar_ends_the_fit(fit, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.auto.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(X, progress=True)


@every_fit
def test_a_graph_is_drawn_on_the_principal_axes(fit):
    graph = fit(X)
    ax = kl.plot.graph(graph, X, ax=Figure().add_subplot())
    assert_allclose(ax.lines[1].get_xydata(), kl.fit(X, 2).transform(graph.nodes), atol=1e-9)
    assert len(ax.lines[0].get_xydata()) == 3 * len(graph.edges)


@every_fit
def test_a_data_map_is_coloured_as_asked(fit):
    def shades(color):
        ax = kl.plot.data_map(graph, FRAME.assign(other=2.0), color=color, ax=Figure().add_subplot())
        return ax.collections[0].get_array().filled(np.nan)

    graph = fit(FRAME)
    assert_array_equal(shades("density"), graph.counts)
    assert_array_equal(shades("$b^"), graph.nodes[:, 1])
    assert_array_equal(shades("other"), np.where(graph.counts, 2, np.nan))
    touching = graph.edges[(graph.edges == 0).any(axis=1)]
    assert_allclose(shades("distance")[0], np.linalg.norm(np.diff(graph.nodes[touching], axis=1), axis=2).mean())


def test_names_on_a_data_map_stay_text():
    ax = kl.plot.data_map(kl.fit_som(FRAME), FRAME, color="$b^", labels=True, max_labels=3, ax=Figure().add_subplot())
    ax.figure.savefig(io.BytesIO(), dpi=30)
    assert ax.get_title() == "$b^"
    assert len(ax.texts) == 3


def test_the_rows_of_a_data_map_are_coloured_by_their_groups():
    X = np.random.default_rng(0).standard_normal((60, 3))
    tree = kl.fit_tree(X, 5)
    ax = kl.plot.data_map(tree, X, groups=["a", "b"] * 30, ax=Figure().add_subplot())
    (second,) = (cloud for cloud in ax.collections if cloud.get_label() == "b")
    assert_allclose(second.get_offsets(), tree.transform(X)[1::2])
