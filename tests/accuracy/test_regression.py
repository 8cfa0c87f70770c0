"""Regressions agree with ordinary least squares on the same scores."""

import karhunen as kl
import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import OLS
from support import B, correlated, dataset

Y = B @ [1, -2, 0.5] + np.random.default_rng(1).standard_normal(len(B))


@pytest.mark.parametrize("method", [None, "varimax", "promax", "oblimin"])
@pytest.mark.parametrize("scale", [True, False])
def test_rows_that_were_not_fitted_give_the_least_squares_answer(method, scale):
    X, y = dataset("diabetes")
    new, pca = X[:, 2] > 27, kl.fit(X[:100], 4, scale=scale)
    model = kl.rotate(pca, method) if method else pca
    scores = model.transform(X[new]) if method else pca.transform(X[new], whiten=True)
    ours, ols = kl.regress(model, X[new], y[new]), OLS(y[new], np.column_stack([np.ones(new.sum()), scores])).fit()
    expected = {
        "coefficients": ols.params,
        "standard_errors": ols.bse,
        "t": ols.tvalues,
        "p_values": ols.pvalues,
        "betas": ols.params[1:] * scores.std(axis=0) / y[new].std(),
        "r": np.corrcoef(ols.fittedvalues, y[new])[0, 1],
        "r2": ols.rsquared,
        "adjusted_r2": ols.rsquared_adj,
        "residual_error": np.sqrt(ols.scale),
        "f": ols.fvalue,
        "f_p_value": ols.f_pvalue,
    }
    for name, value in expected.items():
        assert_allclose(getattr(ours, name), value, rtol=1e-9, err_msg=name)
    assert_allclose(ours.predict(X[new]), ols.fittedvalues, rtol=1e-11)
    assert_allclose(X[new] @ ours.feature_coefficients + ours.feature_intercept, ols.fittedvalues, rtol=1e-11)
    assert ours.predict(X[new][0]) == pytest.approx(ols.fittedvalues[0])


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(("of_x", "of_y"), [(1e300, 1e300), (1e-300, 1e-300), (1e160, 1), (1, 1e-200)])
def test_the_sizes_of_x_and_y_only_scale_the_equation(of_x, of_y, scale):
    plain = kl.regress(kl.fit(B, 2, scale=scale), B, Y)
    sized = kl.regress(kl.fit(B * of_x, 2, scale=scale), B * of_x, Y * of_y)
    assert_allclose(sized.t, plain.t, rtol=1e-10)
    assert_allclose(sized.feature_coefficients * (of_x / of_y), plain.feature_coefficients, rtol=1e-10)
    assert_allclose(sized.predict(B * of_x) / of_y, plain.predict(B), atol=1e-10)


def test_large_offsets_cost_only_the_rounding_of_the_input():
    X, y = B + 1e9, Y + 1e12
    plain, moved = kl.regress(kl.fit(X - 1e9, 2), X - 1e9, y - 1e12), kl.regress(kl.fit(X, 2), X, y)
    assert_allclose(moved.t[1:], plain.t[1:], rtol=1e-11)
    assert_allclose(moved.predict(X) - 1e12, plain.predict(X - 1e9), atol=2e-4)


def test_a_y_of_long_integers_keeps_its_last_digits():
    y, pca = np.rint(Y).astype(np.int64), kl.fit(B, 2)
    plain, moved = kl.regress(pca, B, y), kl.regress(pca, B, y + 2**60)
    assert_allclose(moved.coefficients, plain.coefficients + np.array([2**60, 0, 0]), rtol=1e-13)
    assert plain.coefficients[0] == pytest.approx(y.mean())


def test_nearly_dependent_scores_keep_their_accuracy():
    X = B @ [[1, 1, 1], [0, 1e-5, 0], [0, 0, 1e-5]]
    regression = kl.regress(kl.fit(B), X, X @ [1, 2, 3] + 4)
    assert_allclose(regression.feature_coefficients, [1, 2, 3], rtol=1e-8)


def test_float32_rows_are_regressed_in_float64():
    X, pca = B.astype("f4"), kl.fit(B, 2)
    assert_allclose(kl.regress(pca, X, Y).t, kl.regress(pca, X.astype("f8"), Y).t, rtol=1e-12)


def test_a_perfect_fit_has_no_nan():
    X = [[-1], [0], [1]]
    regression = kl.regress(kl.fit(X), X, [-2, 0, 2])
    assert regression.r2 == pytest.approx(1)
    assert_allclose(regression.p_values, [1, 0], atol=1e-14)
    assert regression.f_p_value < 1e-14


def test_rows_far_smaller_than_the_fitted_ones_have_the_same_tests():
    X = correlated(50, 4)
    pca, y = kl.fit(X, 2, center=False), X[:, 0] + np.sin(np.arange(50))
    assert_allclose(kl.regress(pca, X * 1e-200, y).t, kl.regress(pca, X, y).t, rtol=1e-10)
