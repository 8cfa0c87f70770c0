"""Tables of uint8, int8 and bool are multiplied exactly."""

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from karhunen import _core
from numpy.testing import assert_allclose, assert_array_equal

each_type = pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def _each_instruction_set(request):
    before = _core.simd()
    _core.cap_simd(request.param)
    yield
    _core.cap_simd(before)


def table(rows, cols, dtype):
    """All values of the type. A true cell may be any byte but 0."""
    cells = np.random.default_rng(0).integers(0, 256, (rows, cols), np.uint8)
    cells[:, : cols // 3] //= 100
    return cells.view(dtype)


def exact_covariance(X):
    """Every product and difference is a whole number below 2⁵³, so only the division rounds."""
    n, Y = len(X), X.astype(float)
    sums = Y.sum(axis=0)
    return (n * (Y.T @ Y) - np.outer(sums, sums)) / (n * (n - 1))


@each_type
@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("shape", [(257, 24), (2049, 47), (4099, 48), (1001, 192), (300, 701)])
def test_the_covariance_is_exact_in_any_layout(dtype, shape):
    X = table(*shape, dtype)
    expected = exact_covariance(X)
    deviations = np.sqrt(expected.diagonal())
    for form in (X, np.asfortranarray(X), X[::-1], np.hstack([X, X])[:, : shape[1]], pd.DataFrame(X).copy()):
        error = np.abs(np.asarray(kl.linalg.covariance(form)) - expected)
        assert (error <= 1e-15 * np.outer(deviations, deviations)).all()


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize(("dtype", "extremes"), [(np.uint8, (0, 255)), (np.int8, (-128, 127))])
def test_long_runs_of_extreme_cells_do_not_overflow(dtype, extremes):
    X = np.tile(np.array(extremes, dtype), (300_000, 12))
    X[0] = X[0, ::-1].copy()
    signs = np.resize([1, -1], 24)
    assert_allclose(kl.linalg.covariance(X), 255**2 / len(X) * np.outer(signs, signs), rtol=1e-15)


@each_type
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(900, 60), (24, 4100), (97, 1000), (300, 700)])
@pytest.mark.parametrize("options", [{}, {"center": False}, {"scale": True}, {"solver": "krylov"}, {"ddof": 0}])
def test_a_fit_is_that_of_the_float_copy(dtype, order, shape, options):
    X = np.asarray(table(*shape, dtype), order=order)
    pca, plain = kl.fit(X, 3, **options), kl.fit(X.astype(float), 3, **options)
    assert_allclose(pca.eigenvalues, plain.eigenvalues, rtol=1e-12)
    assert_allclose(pca.components, plain.components, atol=1e-6)
    assert_allclose(pca.mean, X.mean(axis=0) * options.get("center", True), rtol=0, atol=1e-15 * 255)
    assert_allclose(pca.residual_variance, plain.residual_variance, rtol=1e-12)


@pytest.mark.usefixtures("_each_instruction_set")
def test_one_odd_cell_among_bright_wide_rows_is_all_their_variance():
    X = np.full((30, 50_001), 255, np.uint8)
    X[7, 1234] = 254
    pca = kl.fit(X, 2)
    assert_allclose(pca.eigenvalues, [1 / 30, 0], rtol=1e-14)
    assert_allclose(pca.components[0], np.arange(50_001) == 1234, atol=1e-15)


@pytest.mark.parametrize("shape", [(20_000, 100), (3000, 700), (100, 20_000)])
def test_the_bits_do_not_depend_on_the_threads(shape):
    X, before, fits = table(*shape, np.uint8), _core.threads(), []
    try:
        for threads in (1, 2, 7):
            kl.set_threads(threads)
            fits.append(kl.fit(X, 2).components)
    finally:
        kl.set_threads(before)
    assert_array_equal(fits[0], fits[1])
    assert_array_equal(fits[0], fits[2])
