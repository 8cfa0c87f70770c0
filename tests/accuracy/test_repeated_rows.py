"""Wide tables with gaps whose rows are repeated, by counts or by the draws of a bootstrap."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose


def table(rows, cols, seed):
    """Three factors and noise, the same with gaps, and the counts of rows drawn with replacement."""
    rng = np.random.default_rng(seed)
    full = rng.standard_normal((rows, 3)) @ rng.standard_normal((3, cols)) + 0.5 * rng.standard_normal((rows, cols))
    holed = np.where(rng.random(full.shape) < 0.2, np.nan, full)
    return full, holed, np.bincount(rng.integers(0, rows, rows), minlength=rows)


@pytest.mark.parametrize("gap_model", ["auto", "factors"])
@pytest.mark.parametrize("case", [(10, 25, 2), (10, 25, 3), (10, 25, 4), (20, 30, 8), (40, 60, 11)])
def test_factors_that_fit_repeated_rows_exactly_settle(case, gap_model):
    full, holed, counts = table(*case)
    pca = kl.fit(holed, 1, counts=counts, missing="fit", gap_model=gap_model)
    assert_allclose(pca.eigenvalues, kl.fit(full, 1, counts=counts).eigenvalues, rtol=0.3)


@pytest.mark.parametrize(("rows", "count"), [(3, 1), (5, 1), (12, 4), (12, None)])
def test_a_draw_may_have_fewer_different_rows_than_components(rows, count):
    full, holed, _ = table(rows, 30, 0)
    result = kl.stats.bootstrap(np.vstack([holed, np.full(30, np.nan)]), count, missing="fit", draws=40)
    assert np.isfinite(result.eigenvalues).all()
    assert np.isfinite(result.loadings).all()
    low, high = result.eigenvalues[0]
    assert low < kl.fit(full, 1).eigenvalues[0] < 2 * high
