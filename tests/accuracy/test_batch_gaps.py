"""Each model of a batch with gaps equals the single fit of its rows."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose


def gappy(seed, shape, share=0.03):
    rng = np.random.default_rng(seed)
    cols = shape[-1]
    X = rng.standard_normal(shape) * 0.6 ** np.arange(cols) @ rng.standard_normal((cols, cols)) + 10
    return np.where(rng.random(shape) < share, np.nan, X)


def assert_same(item, single, tolerance=1e-9):
    kept = min(item.n_components, single.n_components)
    assert item.n_samples == single.n_samples
    assert item._state["weighted"] == single._state["weighted"]
    assert_allclose(item.mean, single.mean, tolerance)
    assert_allclose(item.total_variance, single.total_variance, tolerance)
    assert_allclose(
        item.truncate(kept).reproduced(), single.truncate(kept).reproduced(), 0, tolerance * item.total_variance
    )


def every_batch(X, weights, **options):
    """Batches of the 120 rows of `X`, with the rows of each problem."""
    thirds = np.arange(120).reshape(3, 40)
    by_third = None if weights is None else weights[thirds]
    yield kl.fit_many(X[thirds], 2, weights=by_third, **options), thirds
    yield kl.fit_many(list(X[thirds]), 2, weights=by_third, **options), thirds
    yield kl.fit_groups(X, np.arange(120) % 3, 2, weights=weights, **options), np.arange(120).reshape(40, 3).T
    yield kl.fit_neighborhoods(X, thirds, 2, weights=weights, **options), thirds
    yield kl.fit_neighborhoods(X, thirds, 2, weights=by_third, **options), thirds
    yield kl.fit_rolling(X, 2, window=100, step=5, weights=weights, **options), np.arange(100) + np.c_[0:21:5]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("missing", ["drop", "fit"])
def test_every_batch_function_treats_gaps_as_a_single_fit_does(missing, weighted):
    X, weights = gappy(0, (120, 4)), np.arange(120.0) % 5 if weighted else None
    for batch, problems in every_batch(X, weights, missing=missing, scale=True):
        for item, rows in zip(batch, problems, strict=True):
            masses = weights[rows] if weighted else None
            assert_same(item, kl.fit(X[rows], 2, weights=masses, missing=missing, scale=True))
