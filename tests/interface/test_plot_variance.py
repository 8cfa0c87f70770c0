import karhunen as kl
import numpy as np
import pytest
from drawing import assert_unclipped, close_figures, drawn, legend, line, wine  # noqa: F401
from numpy.testing import assert_allclose
from support import B, correlated, with_spectrum


def test_scree_draws_every_eigenvalue_and_leaves_the_dropped_ones_hollow():
    X = wine()[0]
    ax = kl.plot.scree(kl.fit(X, 3, scale=True))
    curve, hollow = ax.lines[:2]
    assert_allclose(curve.get_xydata().T, [np.arange(1, 14), np.linalg.eigvalsh(X.corr())[::-1]])
    assert hollow.get_xdata().tolist() == list(range(4, 14))
    assert_allclose(line(ax, "Kaiser").get_ydata(), 1)
    assert_allclose(line(ax, "Broken").get_ydata(), [sum(1 / j for j in range(i, 14)) for i in range(1, 14)])
    assert_unclipped(ax)
    assert_allclose(ax.child_axes[0].get_ylim(), np.divide(ax.get_ylim(), 13))


@pytest.mark.parametrize("shape", [(200, 4), (50, 13), (12, 500)])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_the_points_above_each_line_of_a_scree_are_those_that_its_rule_keeps(shape, options):
    pca = kl.fit(correlated(*shape, decay=2), **options)
    ax = kl.plot.scree(pca)
    values, kaiser, stick = ax.lines[0].get_ydata(), kl.select.kaiser(pca), kl.select.broken_stick(pca)
    assert (values > line(ax, "Kaiser").get_ydata()[0]).sum() == kaiser
    assert np.argmin(values > line(ax, "Broken").get_ydata()) == stick
    assert legend(ax) == [f"Kaiser: keep {kaiser}", f"Broken stick: keep {stick}"]


def test_a_top_k_fit_has_the_lines_of_the_full_fit_and_claims_only_what_it_knows():
    X = with_spectrum([50, 30, 3, 2, *[0.1] * 56], 300, 60)
    full, top = kl.plot.scree(kl.fit(X)), kl.plot.scree(kl.fit(X, 3, solver="power"))
    assert_allclose(line(top, "Kaiser").get_ydata(), line(full, "Kaiser").get_ydata())
    assert_allclose(line(top, "Broken").get_ydata(), line(full, "Broken").get_ydata()[:3])
    assert legend(top) == ["Kaiser: keep at least 3", "Broken stick: keep 2"]
    assert (top.get_xlabel(), full.get_xlabel()) == ("Component (the first 3 of 60)", "Component (the first 50 of 60)")


@pytest.mark.parametrize("power", [-300, 300])
def test_a_scree_of_extreme_data_states_its_unit(power):
    ax = drawn(kl.plot.scree(kl.fit(B * 10.0**power)))
    assert ax.get_ylabel() == f"Eigenvalue, in units of 1e{2 * power}"
    assert_allclose(ax.lines[0].get_ydata(), kl.fit(B).eigenvalues)


def test_constant_data_has_no_variance_to_show():
    pca = kl.fit(np.ones((5, 3)))
    assert not drawn(kl.plot.scree(pca)).lines[0].get_ydata().any()
    assert legend(drawn(kl.plot.cumulative(pca))) == ["95%: not reached by the first 3"]


@pytest.mark.parametrize(("target", "count"), [(0.5, 1), (0.8, 2), (0.81, 3), (1, 4)])
def test_cumulative_marks_the_fewest_components_that_reach_the_target(target, count):
    ax = kl.plot.cumulative(kl.fit(with_spectrum([5, 3, 1.5, 0.5], 50, 5)), target)
    curve, drop, level = ax.lines
    assert_allclose(curve.get_ydata(), [0.5, 0.8, 0.95, 1, 1])
    assert_allclose(drop.get_xdata(), count)
    assert_allclose(level.get_ydata(), target)
    assert legend(ax)[0].startswith(f"{target:.0%}: {count} component")


def test_cumulative_says_when_a_top_k_fit_falls_short():
    ax = kl.plot.cumulative(kl.fit(with_spectrum([5, 3, 1.5, 0.5], 50, 4), 2, solver="power"), 0.9)
    assert_allclose(ax.lines[0].get_ydata(), [0.5, 0.8])
    assert legend(ax) == ["90%: not reached by the first 2"]


def test_the_lines_can_be_left_out():
    pca = kl.fit(B)
    for ax in (kl.plot.scree(pca, kaiser=False, broken_stick=False), kl.plot.cumulative(pca, None)):
        assert len(ax.lines) == 1
        assert ax.get_legend() is None
