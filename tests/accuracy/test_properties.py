"""What holds for every table and every solver."""

import karhunen as kl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import SOLVERS, assert_orthonormal, eigenvalue_tolerance, rotation, tables

pytestmark = pytest.mark.parametrize("solver", SOLVERS)


@given(tables(), st.booleans())
def test_components_are_orthonormal_and_eigenvalues_descend_to_the_trace(solver, X, scale):
    pca = kl.fit(X, scale=scale, solver=solver)
    assert_orthonormal(pca.components)
    assert (np.diff(pca.eigenvalues) <= 0).all()
    assert pca.eigenvalues[-1] >= 0
    trace = np.var((X - X[0]) / pca.scale, axis=0, ddof=1).sum()
    assert pca.total_variance == pytest.approx(trace, rel=1e-12, abs=0)
    assert pca.eigenvalues.sum() == pytest.approx(trace, rel=eigenvalue_tolerance(pca), abs=0)


@given(tables(), st.booleans())
def test_scores_are_uncorrelated_with_the_eigenvalues_as_variances(solver, X, scale):
    pca = kl.fit(X, scale=scale, solver=solver)
    scores = pca.transform(X)
    tolerance = eigenvalue_tolerance(pca) * pca.eigenvalues[0]
    assert_allclose(scores.T @ scores / (len(X) - 1), np.diag(pca.eigenvalues), rtol=0, atol=tolerance)


@given(tables(), st.booleans(), st.integers(1, 40))
def test_the_reconstruction_error_is_the_sum_of_the_dropped_eigenvalues(solver, X, scale, kept):
    kept = min(kept, *X.shape)
    pca, whole = kl.fit(X, kept, scale=scale, solver=solver), kl.fit(X, scale=scale)
    error = np.square(pca.residuals(X) / pca.scale).sum() / (len(X) - 1)
    for dropped in (pca.residual_variance, whole.eigenvalues[kept:].sum()):
        assert error == pytest.approx(dropped, abs=eigenvalue_tolerance(pca) * pca.total_variance)
    assert_allclose((pca.reconstruct(X) + pca.residuals(X) - X) / np.abs(X).max(axis=0), 0, atol=1e-3)


@given(tables(hard=False), st.integers(0, 1000))
def test_shifting_rotating_and_shuffling_change_only_what_they_should(solver, X, seed):
    rng, Q = np.random.default_rng(seed), rotation(X.shape[1], X.shape[1], seed)
    shift, pca = rng.normal(0, 10, X.shape[1]), kl.fit(X, solver=solver)
    moved, turned = kl.fit(rng.permutation(X) + shift, solver=solver), kl.fit(X @ Q, solver=solver)
    for other in (moved, turned):
        assert_allclose(other.eigenvalues, pca.eigenvalues, rtol=0, atol=1e-11 * pca.eigenvalues[0])
    assert_allclose(moved.mean, pca.mean + shift, atol=1e-12)
    assert_allclose(moved.components, pca.components, atol=1e-6)
    assert_allclose(np.abs(turned.components), np.abs(pca.components @ Q), atol=1e-6)
