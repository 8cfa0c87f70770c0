"""NumPy takes any byte but 0 for True, and Pillow's 1-bit images hold 255."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support import B

TRUTHS = B > 0
ODD = (TRUTHS * np.random.default_rng(0).integers(1, 256, B.shape)).astype(np.uint8)


def compressed(form):
    matrix = form(ODD)
    matrix.data = matrix.data.view(bool)
    return matrix


@pytest.mark.parametrize(
    "X", [ODD.view(bool), np.asfortranarray(ODD).view(bool), compressed(sparse.csr_array), compressed(sparse.csc_array)]
)
def test_any_byte_but_zero_counts_as_one(X):
    for pca in (kl.fit(X), kl.Moments().update(X).fit()):
        assert_allclose(pca.mean, TRUTHS.mean(axis=0))
        assert_allclose(pca.eigenvalues, np.linalg.eigvalsh(np.cov(TRUTHS.T))[::-1])
        assert_allclose(pca.transform(X), (TRUTHS - pca.mean) @ pca.components.T, atol=1e-12)


def test_a_stack_of_odd_bytes_counts_them_as_one():
    assert_allclose(kl.fit_many(ODD.view(bool).reshape(4, 50, 3)).mean, TRUTHS.reshape(4, 50, 3).mean(axis=1))
