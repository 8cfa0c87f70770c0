"""Ordinary columns keep their eigenvalues beside time stamps in nanoseconds, on every route."""

from functools import cache

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

rng = np.random.default_rng
ROUTES = {
    "auto": kl.fit,
    "eigh": lambda X, k: kl.fit(X, k, solver="eigh"),
    "krylov": lambda X, k: kl.fit(X, k, solver="krylov"),
    "power": lambda X, k: kl.fit(X, k, solver="power"),
    "sparse": lambda X, k: kl.fit(sparse.csr_array(X), k),
    "counts": lambda X, k: kl.fit(X, k, counts=np.ones(len(X))),
    "moments": lambda X, k: kl.Moments().update(X).fit(k),
    "moments, krylov": lambda X, k: kl.Moments().update(X).fit(k, solver="krylov"),
    "batch": lambda X, k: kl.fit_many([X], k)[0],
}


@cache
def stamped(n, p, stamps, span):
    """A table, and its eigenvalues: the stamps', then those of the other columns with the stamps regressed out."""
    X = rng(0).standard_normal((n, 3)) @ rng(1).standard_normal((3, p)) + rng(2).standard_normal((n, p))
    X[:, :stamps] = 50 * span + rng(3).uniform(0, span, (n, stamps)) * [1, 0.01][:stamps]
    Z = X - X[0]
    Z -= Z.mean(axis=0)
    Q, R = np.linalg.qr(Z[:, :stamps])
    parts = [R, Z[:, stamps:] - Q @ (Q.T @ Z[:, stamps:])]
    return X, np.concatenate([np.linalg.svd(part, compute_uv=False) for part in parts]) ** 2 / (n - 1)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", [(30, 100), (210, 420), (600, 420)])
@pytest.mark.parametrize(("stamps", "span"), [(1, 3e16), (2, 3e16), (1, 3e9)])
def test_eigenvalues_and_residual_variance_beside_stamps(route, shape, stamps, span):
    X, values = stamped(*shape, stamps, span)
    for k in (stamps, stamps + 3):
        pca = ROUTES[route](X, k)
        assert_allclose(pca.eigenvalues, values[:k], rtol=1e-9)
        assert_allclose(pca.residual_variance, values[k:].sum(), rtol=1e-6)
        assert_allclose(pca.components @ pca.components.T, np.eye(k), atol=1e-12)
    if stamps == 1:
        assert_allclose(pca.correlations[:, 0], np.corrcoef((X - X[0]).T)[0], atol=1e-6)


@pytest.mark.parametrize("keep", [None, 2, 0.5])
def test_a_wide_table_with_stamps_has_its_whole_spectrum(keep):
    X, values = stamped(30, 100, 1, 3e16)
    assert_allclose(kl.fit(X, keep).spectrum, values[:29], rtol=1e-9)


def test_the_dropped_eigenvalues_are_estimated_beside_stamps():
    X, values = stamped(600, 420, 1, 3e16)
    shares = values[1:] / values[1:].sum()
    assert_allclose(kl.fit(X, 1, solver="krylov")._dropped_powers("This")[1], shares @ shares, rtol=0.05)
