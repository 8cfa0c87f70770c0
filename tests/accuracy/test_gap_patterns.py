"""Gaps as people meet them, planted in complete tables whose PCA is then the answer."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import figures, lapack

from benches import patterns
from benches.patterns import digits, factors, groups, late, outage, prices, rare, scattered, spectra


def estimate(X, k):
    pca = kl.fit(X, k, missing="fit")
    return pca.eigenvalues, pca.impute(X)


@pytest.mark.parametrize("case", patterns.CASES, ids=lambda case: f"{case[0].__name__}-{case[1].__name__}-{case[2]}")
def test_gaps_give_the_eigenvalues_of_the_complete_table_and_sound_fills(case):
    assert (patterns.errors(estimate, *case[:5]) < case[5:]).all()


def test_the_means_of_the_air_quality_data_are_those_of_maximum_likelihood():
    air = figures("airquality")
    pca = kl.fit(np.array(air["columns"], float).T, 2, missing="fit", ddof=0, scale=True)
    assert_allclose(pca.mean, air["mean"], rtol=1e-6)
    assert_allclose(pca.scale**2, air["variances"], rtol=1e-5)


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
