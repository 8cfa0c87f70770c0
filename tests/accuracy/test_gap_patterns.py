"""Gaps as people meet them, planted in complete tables whose PCA is then the answer."""

from functools import cache

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d
from skimage import data as pictures
from sklearn.datasets import load_digits
from sklearn.feature_extraction.image import extract_patches_2d
from support import lapack


def groups(rng, n, p):
    """Log intensities in three groups of samples."""
    return (
        25
        + 3 * rng.standard_normal(p)
        + 0.6 * (rng.standard_normal((3, p))[np.arange(n) % 3] + rng.standard_normal((n, p)))
    )


def factors(rng, n, p):
    return rng.standard_normal((n, 3)) * [1.2, 0.9, 0.6] @ rng.standard_normal((3, p)) + rng.standard_normal((n, p))


def prices(rng, n, p):
    return 100 + rng.standard_normal((n, p)).cumsum(axis=1)


def spectra(rng, n, p):
    return 5 * gaussian_filter1d(rng.standard_normal((n, p)), 7, axis=1, mode="wrap") + 0.04 * rng.standard_normal(
        (n, p)
    )


def counts(rng, n, p):
    return rng.poisson(0.15, (n, p)).astype(float)


def digits(rng, n, _):
    return rng.permutation(load_digits().data)[:n]


def patches(rng, n, p):
    return (
        extract_patches_2d(pictures.camera(), (int(p**0.5),) * 2, max_patches=n, random_state=rng.integers(99)).reshape(
            n, p
        )
        * 1.0
    )


def scattered(rng, n, p, share):
    draws = rng.random((n, p))
    return (draws < share) & (draws < np.sort(draws, axis=0)[-3])


def rare(rng, n, p, share):
    """This share of the columns is seen in three rows."""
    return np.where(np.arange(p) < share * p, scattered(rng, n, p, 1), scattered(rng, n, p, 0.05))


def late(rng, n, p, share):
    """Each row starts late, like a stock that is listed after the others."""
    return np.arange(p) < rng.uniform(-0.3, 2.3, (n, 1)) * share * p


def outage(rng, n, p, share):
    return (np.arange(p) + rng.integers(p, size=(n, 1))) % p < share * p


@cache
def _ink():
    return load_digits().data


def borrowed(rng, n, p, share):
    """The darkest cells of other digits, which lie together in strokes."""
    ink = np.resize(rng.permutation(_ink())[:n].T, (p, n)).T
    return ink + rng.random((n, p)) > np.quantile(ink + 0.5, 1 - share)


@pytest.mark.parametrize(
    ("table", "pattern", "shape", "share", "k", "factor", "fills"),
    [
        (groups, rare, (45, 500), 0.1, 2, 1.15, 0.97),
        (groups, scattered, (9, 2000), 0.25, 2, 1.15, 0.95),
        (groups, scattered, (30, 900), 0.6, 2, 1.15, 0.95),
        (factors, scattered, (16, 300), 0.4, 3, 1.25, 0.9),
        (factors, scattered, (35, 150), 0.3, 10, 1.3, 0.85),
        (factors, rare, (400, 30), 0.1, 3, 1.25, 0.9),
        (factors, borrowed, (300, 64), 0.3, 3, 1.1, 0.7),
        (counts, scattered, (50, 80), 0.3, 1, 1.4, 1.08),
        (prices, late, (120, 160), 0.25, 3, 1.3, 0.7),
        (prices, late, (250, 400), 0.35, 3, 1.3, 0.7),
        (prices, scattered, (300, 200), 0.4, 10, 1.05, 0.2),
        (spectra, outage, (80, 150), 0.25, 3, 1.25, 1.0),
        (spectra, outage, (150, 300), 0.45, 3, 1.35, 1.08),
        (digits, scattered, (150, 64), 0.3, 5, 1.1, 0.8),
        (digits, borrowed, (600, 64), 0.2, 5, 1.1, 0.75),
        (patches, scattered, (400, 144), 0.4, 8, 1.15, 0.3),
        (patches, outage, (400, 144), 0.25, 5, 1.15, 0.35),
    ],
)
def test_gaps_give_the_eigenvalues_of_the_complete_table(table, pattern, shape, share, k, factor, fills):
    """Of three tables, the median has no eigenvalue off by over `factor`, nor an error over `fills` of the mean's."""
    found = []
    for rng in map(np.random.default_rng, (10, 11, 12)):
        complete, gaps = table(rng, *shape), pattern(rng, *shape, share)
        X = np.where(gaps, np.nan, complete)
        pca = kl.fit(X, k, missing="fit")
        ours, means = (np.linalg.norm((fill - complete)[gaps]) for fill in (pca.impute(X), np.nanmean(X, axis=0)))
        found.append([np.exp(np.abs(np.log(pca.eigenvalues / lapack(complete)[0][:k])).max()), ours / means])
    assert (np.median(found, axis=0) < [factor, fills]).all(), found


CASES = [
    (groups, rare, (40, 200)),
    (prices, late, (90, 60)),
    (digits, scattered, (200, 64)),
    (spectra, outage, (60, 400)),
]


def holed(table, pattern, shape):
    rng = np.random.default_rng(3)
    return np.where(pattern(rng, *shape, 0.3), np.nan, table(rng, *shape))


@pytest.mark.parametrize("case", CASES)
def test_the_first_eigenvalue_and_the_fills_do_not_depend_on_k(case):
    X = holed(*case)
    first, *others = (kl.fit(X, k, missing="fit") for k in (1, 4, 30))
    for other in others:
        assert other.eigenvalues[0] == pytest.approx(first.eigenvalues[0], rel=1e-9)
        assert_allclose(other.impute(X), first.impute(X), rtol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_neither_units_nor_the_order_of_the_rows_change_a_standardised_fit(case):
    X, rng = holed(*case), np.random.default_rng(4)
    changed = rng.permutation(X) * 10 ** rng.uniform(-8, 8, X.shape[1])
    pca, expected = (kl.fit(data, 3, scale=True, missing="fit") for data in (changed, X))
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-6)
    assert_allclose(pca.components, expected.components, atol=1e-6)


@pytest.mark.parametrize("shape", [(400, 6), (30, 200)])
def test_an_uncentred_fit_keeps_its_later_eigenvalues_beside_an_offset(shape):
    rng = np.random.default_rng(0)
    complete = 3 * factors(rng, *shape) + 1e5
    pca = kl.fit(np.where(scattered(rng, *shape, 0.1), np.nan, complete), 3, center=False, missing="fit")
    assert_allclose(pca.eigenvalues, lapack(complete, center=False)[0][:3], rtol=0.06)


@pytest.mark.parametrize(("rows", "k"), [(500, 2), (500, 5), (500, 12), (500, None), (130, None)])
def test_a_model_of_complete_rows_fills_an_outage_no_worse_than_the_mean(rows, k):
    rng = np.random.default_rng(0)
    training, complete, gaps = spectra(rng, rows, 160), spectra(rng, 200, 160), outage(rng, 200, 160, 0.3)
    fills = kl.fit(training, k).impute(np.where(gaps, np.nan, complete)), training.mean(axis=0)
    ours, means = (np.linalg.norm((fill - complete)[gaps]) for fill in fills)
    assert ours <= means
