"""Each row of a batch gets the T², the Q and the limits that its own model gives it."""

import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from karhunen.stats import _quantiles
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import fdtrc

ROWWISE = ("t2", "q", "q_limits", "flagged", "t2_contributions", "q_contributions")


def fleet(seed, sizes, cols):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    mixing = rng.standard_normal((len(sizes), cols, cols)) * 0.7 ** np.arange(cols)[:, None]
    return np.einsum("ni,nij->nj", rng.standard_normal((len(labels), cols)), mixing[labels]) + 5, labels


def assert_rows_agree(found, rows, single):
    for name in (*ROWWISE, "t2_limit", "q_limit"):
        expected = np.asarray(getattr(single, name), float)
        assert_allclose(getattr(found, name)[rows], expected, 1e-6, 1e-9 * expected.max(), err_msg=name)


@settings(max_examples=40)
@given(
    st.integers(0, 99),
    st.lists(st.integers(8, 200), min_size=1, max_size=3),
    st.integers(3, 12),
    st.integers(1, 3),
    st.sampled_from([{}, {"scale": True}, {"ddof": 0}]),
    st.sampled_from(
        [{}, {"training": True}, {"alpha": 1e-6}, {"limits": "empirical", "alpha": 0.2}, {"limits": (3, 1)}]
    ),
    st.sampled_from([1, 1e-100]),
    st.booleans(),
)
def test_statistics_and_limits_equal_those_of_single_fits(seed, sizes, cols, kept, fitting, options, unit, weighted):
    X, labels = fleet(seed, sizes, cols)
    X, weights = X * unit, 1 + np.arange(len(X)) % 2 if weighted else None
    new = X + unit * np.random.default_rng(seed).standard_normal(X.shape)
    found = kl.stats.monitor(kl.fit_groups(X, labels, kept, weights=weights, **fitting), new, labels, **options)
    for rows in labels == np.c_[: len(sizes)]:
        single = kl.fit(X[rows], kept, weights=weights[rows] if weighted else None, **fitting)
        assert_rows_agree(found, rows, kl.stats.monitor(single, new[rows], **options))


@pytest.mark.parametrize("options", [{}, {"limits": "empirical", "alpha": 0.1}])
def test_gaps_and_absent_columns_are_judged_as_a_single_model_judges_them(options):
    X, labels = fleet(0, [90, 90, 90], 5)
    holes = np.random.default_rng(0).random(X.shape) < 0.05
    new, X = np.where(holes, np.nan, X), np.where(holes & (labels > 0)[:, None], np.nan, X)
    X[labels == 2, 1] = np.nan
    found = kl.stats.monitor(kl.fit_groups(X, labels, 2, missing="fit"), new, labels, missing="fit", **options)
    for rows in labels == np.c_[:3]:
        single = kl.fit(X[rows], 2, missing="fit")
        assert_rows_agree(found, rows, kl.stats.monitor(single, new[rows], missing="fit", **options))


def test_a_step_along_a_component_without_variance_is_a_residual():
    X, labels = fleet(1, [40, 40], 3)
    X[labels == 0, 2] = 7
    new = X + np.eye(3)[2] * 1e-3
    found = kl.stats.monitor(kl.fit_groups(X, labels), new, labels)
    assert found.flagged[labels == 0].all()
    for rows in labels == np.c_[:2]:
        assert_rows_agree(found, rows, kl.stats.monitor(kl.fit(X[rows]), new[rows]))


def test_limits_carry_over_from_the_fitted_rows_to_new_ones():
    X, labels = fleet(2, [120, 150], 4)
    batch = kl.fit_groups(X, labels, 2)
    usual = pickle.loads(pickle.dumps(kl.stats.monitor(batch, X, labels, training=True, limits="empirical", alpha=0.1)))
    found = kl.stats.monitor(batch, X + 1, labels, limits=usual)
    for key, rows in enumerate(labels == np.c_[:2]):
        own = kl.stats.monitor(batch[key], X[rows], training=True, limits="empirical", alpha=0.1)
        assert_rows_agree(found, rows, kl.stats.monitor(batch[key], X[rows] + 1, limits=own))
    with pytest.raises(ValueError, match="another model"):
        kl.stats.monitor(kl.fit_groups(X, labels, 1), X, labels, limits=usual)


def test_rows_that_cannot_be_judged_are_named_or_marked():
    X, labels = fleet(3, [50, 2, 1], 4)
    table = pd.DataFrame(X).assign(site=labels)
    table.loc[labels == 1, [0, 1, 2, 3]] = 1.0
    batch = kl.fit_groups(table, "site", 1, errors="mark")
    new = pd.DataFrame([[99.0] * 4] * 4 + [[np.nan] * 4], [*"abcde"]).assign(site=[0, 1, 2, 3, 0])
    assert kl.stats.monitor(batch, new[:1]).flagged.tolist() == [True]
    with pytest.raises(ValueError, match="problem 1 has no limits, for it has no variance"):
        kl.stats.monitor(batch, new[:2])
    frame = kl.stats.monitor(batch, new, errors="mark").summary().to_pandas()
    assert frame.index.equals(new.index)
    assert frame.ok.tolist() == frame.flagged.tolist() == [True, False, False, False, False]
    assert len(kl.stats.monitor(batch, new[:0]).flagged) == 0


def test_contributions_are_those_of_the_rows_as_they_were():
    stack = fleet(4, [90], 4)[0].reshape(3, 30, 4)
    found = kl.stats.monitor(kl.fit_many(stack, 2), stack)
    stack[:] = 0
    assert_allclose(found.q_contributions.sum(axis=1), found.q)
    assert_array_equal(found.table("t2_contributions").values, found.t2_contributions)


@pytest.mark.parametrize("alpha", [0.3, 1e-2, 1e-8])
def test_the_quantile_over_the_leverage_has_its_chance_by_adaptive_quadrature(alpha):
    dof, left, k = np.array([[1, 3, 1], [4.5, 20, 3], [30, 9, 5]], float).T
    quantiles = _quantiles._quantile_over_leverage(stats.f.isf(alpha, dof, dof * left), dof, left, k, alpha)
    for x, d, m, c in zip(quantiles, dof, left, k, strict=True):
        density = stats.beta((m + 1) / 2, c / 2).pdf
        # Over the logarithm of the beta variable, for a small chance comes from its smallest values.
        tail = lambda u: fdtrc(d, d * m, x * np.exp(u)) * density(np.exp(u)) * np.exp(u)  # noqa: B023, E731
        assert_allclose(integrate.quad(tail, -25, 0, epsabs=0, epsrel=1e-6)[0], alpha, 1e-5)
