import karhunen as kl
import numpy as np
import pandas as pd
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
    strings,
    wine,
)
from matplotlib import pyplot
from numpy.testing import assert_allclose
from support import B, correlated


@pytest.mark.parametrize("scale", [False, True])
def test_the_circles_arrows_are_correlations_with_the_scores(scale):
    X = wine()[0]
    pca = kl.fit(X, scale=scale)
    ax = drawn(kl.plot.correlation_circle(pca, (0, 2)))
    expected = np.corrcoef(X[strings(ax.texts)].T, pca.transform(X)[["PC1", "PC3"]].T)[:13, 13:]
    assert_allclose(arrows(ax), expected, atol=1e-9)
    assert_allclose([text.xy for text in ax.texts], expected, atol=1e-9)
    assert (ax.patches[0].radius, ax.get_aspect()) == (1, 1)
    assert all(text.get_visible() for text in ax.texts)
    assert_apart(ax.texts)
    assert_unclipped(ax)


def test_of_many_columns_the_circle_names_the_strongest_and_dots_the_rest():
    pca = kl.fit(correlated(50, 500), 2)
    ax = drawn(kl.plot.correlation_circle(pca))
    assert strings(ax.texts) == [f"x{j}" for j in np.argsort(-pca.communalities)[:15]]
    assert len(clouds(ax)[0].get_offsets()) == 485
    assert_apart(ax.texts)


def test_the_heat_map_shows_the_loadings_on_a_scale_centred_at_zero():
    X = wine()[0]
    pca = kl.fit(X, 3, scale=True)
    ax = kl.plot.loadings(pca)
    assert_allclose(ax.images[0].get_array(), pca.loadings)
    assert ax.images[0].get_clim() == (-1, 1)
    assert strings(ax.get_yticklabels()) == list(X.columns)
    assert strings(ax.get_xticklabels()) == ["PC1\n36.2%", "PC2\n19.2%", "PC3\n11.1%"]
    assert_allclose([float(x.replace("−", "-")) for x in strings(ax.texts)], pca.loadings.ravel(), atol=0.005)
    assert_unclipped(ax)


def test_of_many_columns_the_heat_map_shows_each_components_strongest():
    pca = kl.fit(correlated(50, 500, decay=4), 3)
    ax = drawn(kl.plot.loadings(pca))
    rows = [int(name[1:]) for name in strings(ax.get_yticklabels())]
    assert set(np.argsort(-np.abs(pca.loadings), axis=0)[:10].ravel()) <= set(rows)
    assert_allclose(ax.images[0].get_array(), pca.loadings[rows])
    assert ax.get_ylabel() == "The 30 strongest of 500 columns"


def test_a_heat_map_in_small_axes_drops_its_numbers_and_keeps_its_names_apart():
    ax = drawn(kl.plot.loadings(kl.fit(correlated(50, 500)), ax=pyplot.subplots(figsize=(4, 4))[1]))
    assert not ax.texts
    assert_apart(ax.get_xticklabels())
    assert_apart(ax.get_yticklabels())
    assert ax.get_xlabel() == "The first 15 of 49 components"


def test_names_appear_as_typed():
    pca = kl.fit(pd.DataFrame(correlated(20, 4), columns=AWKWARD))
    circle, heat = kl.plot.correlation_circle(pca), kl.plot.loadings(pca)
    assert_as_typed(circle, circle.texts, AWKWARD)
    assert_as_typed(heat, heat.get_yticklabels(), AWKWARD)


@pytest.mark.parametrize("plot", [kl.plot.correlation_circle, kl.plot.loadings])
def test_a_component_that_was_not_kept_is_refused(plot):
    with pytest.raises(ValueError, match=r"has 2, but .* kept only 2.*n_components=3"):
        plot(kl.fit(B, 2), (0, 2))
