"""The plots of a mixed fit."""

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from drawing import arrows, assert_as_typed, close_figures, clouds  # noqa: F401
from numpy.testing import assert_allclose

TABLE = pd.DataFrame({"x": [1.0, 4, 2, 8, 5], "y": [2, 1, 7, 4, 4], "kind": ["$a$", "b", "$a$", None, "b"]})
MIXED = kl.fit_mixed(TABLE, 3)


def test_the_plot_of_scores_draws_a_mixed_fit():
    assert_allclose(clouds(kl.plot.scores(MIXED, TABLE))[0].get_offsets(), MIXED.transform(TABLE).iloc[:, :2])


@pytest.mark.parametrize("scaling", ["auto", "correlation"])
@pytest.mark.parametrize("table", [TABLE, TABLE[["kind"]]])
def test_a_biplot_has_each_category_at_the_mean_of_its_rows(table, scaling):
    ax = kl.plot.biplot(kl.fit_mixed(table), table, scaling=scaling)
    rows, categories = (np.asarray(cloud.get_offsets()) for cloud in clouds(ax))
    assert_allclose(categories, [rows[at].mean(axis=0) for at in ([0, 2], [1, 4], [3])], atol=1e-12)
    assert_as_typed(ax, ax.texts, ["$a$", "b", "kind: (missing)"])


def test_the_circle_has_the_correlations_of_the_numeric_columns():
    tips, expected = arrows(kl.plot.correlation_circle(MIXED)), MIXED.correlations[:, :2]
    assert_allclose(np.sort(tips, axis=0), np.sort(expected, axis=0))


def test_the_eigenvalues_and_their_shares_are_drawn():
    assert_allclose(kl.plot.scree(MIXED).lines[0].get_ydata(), MIXED.eigenvalues)
    assert_allclose(kl.plot.cumulative(MIXED).lines[0].get_ydata(), MIXED.cumulative_variance_ratio)
