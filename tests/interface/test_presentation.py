"""Flips, names, tables for a paper and several responses, and the plots that show them."""

import io
import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(80, 2)) @ [[3, 0, 2, 0, 1], [0, 2, 0, 1, 0]] + RNG.normal(size=(80, 5)) / 2)
X.columns = list("abcde")
Y = pd.DataFrame(X.values @ RNG.normal(size=(5, 2)) + RNG.normal(size=(80, 2)), columns=["fat", "water"])
PCA = kl.fit(X, 2, scale=True)
MODELS = pytest.mark.parametrize(
    "model", [PCA, kl.rotate(PCA), kl.rotate(PCA, "promax")], ids=["pca", "varimax", "promax"]
)
NAMES = ("$size^$", "shape")
NM = np.arange(900, 1100, 2)
SPECTRA = pd.DataFrame(RNG.normal(0, [100, 1], (40, 2)) @ [NM / 1000, np.sin(NM / 20)], columns=[f"{x} nm" for x in NM])


def plotted(plot, *args, **options):
    ax = plot(*args, ax=Figure().add_subplot(), **options)
    ax.figure.draw_without_rendering()
    return ax


def tips(ax):
    return [np.column_stack([x.U, x.V]) for x in ax.collections if isinstance(x, Quiver)]


@MODELS
def test_scores_tables_and_files_follow_a_flip_and_a_name(model):
    changed = model.rename(NAMES).flip("shape")
    changed.save(file := io.BytesIO())
    for copy in (changed, kl.load(file), pickle.loads(pickle.dumps(changed))):
        scores = copy.transform(X)
        assert tuple(scores) == copy.table().columns == tuple(kl.stats.supplementary(copy, X, Y)) == NAMES
        assert_allclose(scores, model.transform(X) * [1, -1])
        assert_allclose(copy.loadings, model.loadings * [1, -1])
    assert kl.regress(changed, X, Y.fat).summary().index[1:] == NAMES
    assert NAMES[0] in plotted(kl.plot.scores, changed, X).get_xlabel()
    assert model.component_names == ("PC1", "PC2")


def test_names_stay_with_a_truncated_model_but_not_with_its_rotation():
    named = PCA.rename(NAMES)
    assert named.truncate(1).component_names == NAMES[:1]
    assert tuple(kl.rotate(named).transform(X)) == ("PC1", "PC2")
    assert kl.stats.row_quality(named, X).table().columns == kl.stats.loading_tests(named).table().columns == NAMES
    assert_allclose(named.inverse_transform(named.transform(X).iloc[:, ::-1]), PCA.reconstruct(X))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: PCA.rename(["a", "a"]), ValueError),
        (lambda: PCA.rename("ab"), TypeError),
        (lambda: PCA.rename({"PC3": "a"}), ValueError),
        (lambda: PCA.flip(2), ValueError),
        (lambda: PCA.table("mean", sort=True), ValueError),
    ],
)
def test_a_bad_name_or_number_is_refused(call, error):
    with pytest.raises(error, match=r"name|components"):
        call()


def test_a_table_for_a_paper_is_sorted_and_blanked():
    rotation = kl.rotate(PCA)
    table = rotation.table(sort=True, blank=0.3)
    order = [X.columns.get_loc(name) for name in table.index[:5]]
    assert table.index[5:] == ("variance", "share", "cumulative")
    assert (np.diff(table["PC1"][:3]) < 0).all()
    assert table["PC2"][3] > table["PC2"][4]
    assert_array_equal(np.isnan(table.values[:5, :2]), [[0, 1]] * 3 + [[1, 0]] * 2)
    assert_allclose(table["communality"][:5], np.square(rotation.loadings).sum(axis=1)[order])
    assert_allclose(table["cumulative", "PC2"], PCA.cumulative_variance_ratio[-1])
    assert "nan" not in repr(table) + table._repr_html_()


@MODELS
def test_several_responses_each_have_their_own_regression(model):
    gappy = Y.assign(fat=Y.fat.mask(Y.index < 5))
    both = kl.regress(model, X, gappy, missing="drop")
    both.save(file := io.BytesIO())
    for name, first in (("fat", 5), ("water", 0)):
        alone = kl.regress(model, X[first:], Y[name][first:])
        assert_allclose(kl.load(file)[name].summary(), alone.summary())
        assert_allclose(both.predict(X)[name], alone.predict(X))
    assert_allclose(X @ both.feature_coefficients + both.feature_intercept, both.predict(X))


@MODELS
def test_a_circle_shows_the_correlations_of_fitted_and_supplementary_columns(model):
    expected = np.corrcoef(np.hstack([X, Y]).T, model.transform(X).T)[:7, 7:]
    own, further = tips(plotted(kl.plot.correlation_circle, model, supplementary=list(Y), X=X.join(Y)))
    assert_allclose(np.sort(own, axis=0), np.sort(expected[:5], axis=0), atol=1e-12)
    assert_allclose(further, expected[5:])
    given = kl.stats.supplementary(model, X, Y)
    assert_allclose(tips(plotted(kl.plot.correlation_circle, model, supplementary=given))[1], further)


@pytest.mark.parametrize("scaling", ["distance", "correlation"])
@pytest.mark.parametrize("model", [PCA, kl.rotate(PCA)], ids=["pca", "varimax"])
def test_a_fitted_column_that_is_passed_as_supplementary_gets_its_own_arrow(model, scaling):
    ax = plotted(kl.plot.biplot, model, X, scaling=scaling, supplementary=X.b)
    own, further = tips(ax)
    assert np.abs(own - further).max(axis=1).min() < 1e-9
    cells = ax.collections[0].get_offsets() @ further[0] / float(ax.get_title().split("× ")[1])
    assert_allclose(cells, (PCA.reconstruct(X).b - X.b.mean()) / X.b.std())


def test_spectra_are_drawn_whole_against_their_wavelengths():
    pca = kl.fit(SPECTRA, 2)
    ax = plotted(kl.plot.profiles, pca)
    assert_allclose(ax.lines[1].get_xydata(), np.column_stack([NM, pca.components[1]]))
    assert ax.get_xlabel() == "nm"
    assert plotted(kl.plot.loadings, pca).images[0].get_array().shape == (100, 2)
    assert plotted(kl.plot.scores, pca, SPECTRA, color=np.arange(40) % 3).get_aspect() == "auto"
    assert "whitened" in plotted(kl.plot.biplot, pca, SPECTRA).get_title()
    ax = plotted(kl.plot.scree, pca, log=True)
    assert 0 < ax.get_ylim()[0] < pca.eigenvalues[1]


def test_the_outlier_map_and_the_contributions_show_the_statistics():
    rows = X.assign(d=X.d + 40 * (X.index == 7)).rename(index="row {}".format)
    found = kl.stats.monitor(kl.fit_robust(rows, 2), rows)
    ax = plotted(kl.plot.outlier_map, found)
    assert_allclose(np.sort(np.concatenate([line.get_ydata() for line in ax.lines[:4]])), np.sort(np.sqrt(found.q)))
    assert ax.texts[0].get_text() == "row 7"
    for row in ("row 7", 7):
        ax = plotted(kl.plot.contributions, found, row)
        assert_allclose(sum(bar.get_width() for bar in ax.patches), found.q[7])
        assert ax.get_yticklabels()[-1].get_text() == "d"
    assert_allclose(
        plotted(kl.plot.contributions, found, 7, "t2", max_features=2).lines[0].get_ydata().sum(), found.t2[7]
    )


def test_the_plot_of_a_validation_marks_the_best():
    found = kl.stats.cross_validate(X)
    assert_allclose(plotted(kl.plot.validation, found).lines[1].get_xydata(), [[found.best, found.errors[found.best]]])


def test_failed_windows_are_shaded_and_counted():
    rows = X.assign(a=X.a.mask(X.index == 40)).set_index(pd.date_range("2020", periods=80))
    ax = plotted(kl.plot.rolling, kl.fit_rolling(rows, 2, window=10, errors="mark"))
    assert ax.get_legend().get_texts()[-1].get_text() == "10 failed"
    assert np.ptp(ax.collections[0].get_paths()[0].vertices[:, 0]) == 10
