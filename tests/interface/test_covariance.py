"""Fits of a given matrix."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SOLVERS, correlated, dataset, with_spectrum

X = dataset("wine")[0]
C, R, MEAN, STD = np.cov(X.T), np.corrcoef(X.T), X.mean(axis=0), X.std(axis=0, ddof=1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("matrix", "options", "scale"), [(C, {}, False), (C, {"scale": True}, True), (R, {"std": STD}, True)]
)
def test_a_matrix_gives_the_model_of_its_rows(solver, matrix, options, scale):
    pca, expected = (
        kl.fit_covariance(matrix, 4, n_samples=178, mean=MEAN, solver=solver, **options),
        kl.fit(X, 4, scale=scale),
    )
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-10)
    assert_allclose(pca.transform(X), expected.transform(X), atol=1e-6)
    assert (pca.n_samples, pca.residual_variance) == (178, pytest.approx(expected.residual_variance))


def test_scoring_needs_the_mean_and_for_correlations_the_deviations():
    assert kl.fit_covariance(C).n_samples is None
    for pca, lack in ((kl.fit_covariance(C), "mean"), (kl.fit_covariance(R, mean=MEAN), "std")):
        for call in (pca.transform, pca.inverse_transform, pca.residuals, lambda _, pca=pca: pca.affine()):
            with pytest.raises(ValueError, match=rf"fit_covariance\(C, {lack}="):
                call(X)


def test_few_rows_limit_the_components_only_if_the_matrix_agrees():
    wide = correlated(6, 10)
    assert_allclose(kl.fit_covariance(np.cov(wide.T), n_samples=6).eigenvalues, kl.fit(wide).eigenvalues)
    assert kl.fit_covariance(np.cov(wide.T) + np.eye(10), n_samples=6).rank == 10


@pytest.mark.parametrize(
    "printed", [lambda A: A.round(2), lambda A: A.round(3), np.vectorize(lambda x: float(f"{1e5 * x:.3e}")), np.float32]
)
def test_negative_eigenvalues_from_rounding_become_zero(printed):
    matrix = printed(np.corrcoef(with_spectrum([3, 2, 1], 40, 8).T))
    values, pca = np.linalg.eigvalsh(matrix.astype(float))[::-1], kl.fit_covariance(matrix)
    assert values[-1] < 0
    assert_allclose(pca.eigenvalues, np.maximum(values, 0), atol=1e-13 * values[0])
    assert pca.explained_variance_ratio.sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("magnitude", [1e-300, 1e300])
def test_a_matrix_of_any_size_keeps_its_eigenvalues(magnitude):
    assert_allclose(kl.fit_covariance(R * magnitude).eigenvalues / magnitude, np.linalg.eigvalsh(R)[::-1], rtol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "options", "words"),
    [
        (np.tril(R), {}, "not symmetric"),
        ([[1, 2], [2, 1]], {}, "not positive semi-definite"),
        ([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], {}, "not positive semi-definite"),
        ([[1e12, 0, 0], [0, 1, 3], [0, 3, 1]], {}, "not positive semi-definite"),
        ([[1, 0], [0, -1]], {}, "negative variance -1.0 for column 1"),
        ([[1, np.nan], [np.nan, 1]], {}, r"nan at index \(0, 1\)"),
        (X, {}, "square"),
        (C, {"std": STD}, "correlation matrix"),
        (C, {"mean": MEAN[1:]}, "mean has 12 values"),
        (C, {"n_samples": 1}, "n_samples"),
        (C, {"n_components": 14}, "only 13 columns"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, options, words):
    with pytest.raises(ValueError, match=words):
        kl.fit_covariance(matrix, **options)


@pytest.mark.parametrize("size", [3, 9, 47, 48, 49, 130, 260])
def test_one_slightly_negative_eigenvalue_is_found_at_any_size(size):
    vectors = np.linalg.qr(np.random.default_rng(size).standard_normal((size, size))).Q
    values = np.append(np.linspace(2, 1, size - 1), 0)
    assert kl.fit_covariance(vectors * values @ vectors.T).rank == size - 1
    # Rounding excuses up to 1e-6 an entry.
    values[-1] = -3e-6 * size
    with pytest.raises(ValueError, match="not positive semi-definite"):
        kl.fit_covariance(vectors * values @ vectors.T)
