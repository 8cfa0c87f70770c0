"""Complete tables, and gaps as people meet them. The tests use these too.

A table is made from a generator and its shape, and a pattern from those and the share of its gaps.
"""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from skimage import data as pictures
from sklearn.datasets import load_digits
from sklearn.feature_extraction.image import extract_patches_2d

SEEDS = (10, 11, 12)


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


# The table, the pattern, the shape, the share, k, and the bounds that the tests put on the two errors.
CASES = [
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
]


def errors(estimate, table, pattern, shape, share, k):
    """Two medians over three tables: the worst factor by which one of k eigenvalues is off, and the error of the fills
    over that of the column means. `estimate` maps a table with gaps and k to the eigenvalues and the filled table.
    """
    found = []
    for rng in map(np.random.default_rng, SEEDS):
        complete, gaps = table(rng, *shape), pattern(rng, *shape, share)
        X = np.where(gaps, np.nan, complete)
        values, filled = estimate(X, k)
        exact = np.linalg.svd(complete - complete.mean(axis=0), compute_uv=False)[:k] ** 2 / (len(X) - 1)
        ours, means = (np.linalg.norm((fill - complete)[gaps]) for fill in (filled, np.nanmean(X, axis=0)))
        found.append([np.exp(np.abs(np.log(values / exact)).max()), ours / means])
    return np.median(found, axis=0)
