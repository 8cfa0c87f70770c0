"""Long tables that lie close to a few directions keep the promises for nearly dependent columns."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose

ROWS, COLS = 30_000, 130


def spectra(noise, peaks=9):
    random = np.random.default_rng(0)
    shapes = np.exp(-(((np.linspace(0, 1, COLS) - np.linspace(0, 1, peaks)[:, None]) / 0.2) ** 2))
    return random.random((ROWS, peaks)) @ shapes + noise * random.standard_normal((ROWS, COLS))


def with_constant_columns():
    X = spectra(1e-6)
    X[:, [0, 17, 129]] = 3.0
    return X


def with_a_rare_peak():
    X = spectra(1e-6)
    X[5:8] += np.random.default_rng(1).random((3, COLS))
    return X


TABLES = {
    "noisy": lambda: spectra(1e-5),
    "nearly clean": lambda: spectra(1e-7),
    "clean": lambda: spectra(0),
    "without a gap": lambda: spectra(1e-9, peaks=30),
    "offset": lambda: np.asfortranarray(spectra(1e-5) + 1e3),
    "normalised": lambda: (X := spectra(1e-5)) / X.sum(axis=1, keepdims=True),
    "constant columns": with_constant_columns,
    "a peak that a sample misses": with_a_rare_peak,
}


def check(X, Z, counts, **options):
    """`Z` has the covariance Zᵀ Z. LAPACK finds its singular values to 1e-8 of any that is checked."""
    R = np.linalg.qr(Z, mode="r")
    expected = np.linalg.svd(R, compute_uv=False) ** 2
    for count in counts:
        pca = kl.fit(X, count, **options)
        kept, V = pca.n_components, pca.components
        promised = expected[:kept] > 1e-16 * expected[0]
        assert_allclose(pca.eigenvalues[promised], expected[:kept][promised], rtol=1e-6)
        assert_allclose(((R @ V.T) ** 2).sum(axis=0)[promised], expected[:kept][promised], rtol=1e-6)
        assert_allclose(pca.spectrum, expected, rtol=0, atol=1e-12 * expected[0])
        assert_allclose(pca.residual_variance, expected[kept:].sum(), rtol=1e-6, atol=1e-20 * expected[0])
        assert_allclose(V @ V.T, np.eye(kept), rtol=0, atol=1e-12)
    return pca


def centred(X, weights=None):
    Z = X - np.average(X, axis=0, weights=weights)
    return Z - np.average(Z, axis=0, weights=weights)


@pytest.mark.parametrize(
    ("name", "rank"),
    [(name, {"clean": 9, "normalised": COLS - 1, "constant columns": COLS - 3}.get(name)) for name in TABLES],
)
def test_small_eigenvalues_are_those_of_lapack(name, rank):
    X = TABLES[name]()
    pca = check(X, centred(X) / np.sqrt(ROWS - 1), [20, None])
    assert rank is None or np.count_nonzero(pca.eigenvalues) == rank


def test_the_options_apply():
    X, weights = spectra(1e-6), np.arange(ROWS) % 4.0
    check(X, X / np.sqrt(ROWS - 1), [20], center=False)
    check(X, centred(X) / X.std(axis=0) / np.sqrt(ROWS), [20], scale=True)
    check(X, centred(X, weights) * np.sqrt(weights / weights.sum())[:, None], [20], weights=weights, ddof=0)
    check(X * 2.0**-400, centred(X) * 2.0**-400 / np.sqrt(ROWS - 1), [20])


def test_a_bad_cell_is_named():
    X = spectra(1e-5)
    X[1234, 7] = np.nan
    with pytest.raises(ValueError, match="row 1234, column 7"):
        kl.fit(X, 20)
