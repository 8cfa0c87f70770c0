"""Cross-validation, against R's pls, a loop over folds and cells, and planted ranks."""

import json
from pathlib import Path

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

R = json.loads((Path(__file__).parents[1] / "data" / "r_analyst.json").read_text())
CARS = pd.DataFrame(R["cars"])
validate = kl.stats.cross_validate


def planted(n, p, k, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, k)) @ rng.standard_normal((k, p)) + noise * rng.standard_normal((n, p))


def with_gaps(X, share=0.15):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def cell_errors(X, folds, most, scale):
    """By one regression for each cell."""
    squares = np.zeros(most + 1)
    for fold in np.unique(folds):
        pca = kl.fit(X[folds != fold], scale=scale, missing="fit")
        variances = np.square(pca.loadings).sum(axis=1) + pca.residual_variance / X.shape[1]
        for k in range(most + 1):
            C = pca.loadings[:, :k] @ pca.loadings[:, :k].T
            np.fill_diagonal(C, variances)
            for z in (X[folds == fold] - pca.mean) / pca.scale:
                for j in (seen := np.flatnonzero(~np.isnan(z))):
                    rest = seen[seen != j]
                    squares[k] += (z[j] - C[j, rest] @ np.linalg.solve(C[np.ix_(rest, rest)], z[rest])) ** 2
    return np.sqrt(squares / np.count_nonzero(~np.isnan(X)))


@pytest.mark.parametrize(("name", "scale"), [("rmsecv", False), ("rmsecv_scaled", True), ("rmsecv_two", True)])
def test_the_errors_of_a_regression_are_those_of_pls(name, scale):
    y = np.column_stack([CARS.mpg, R["weights"]]) if name == "rmsecv_two" else CARS.mpg
    found = validate(CARS[["disp", "hp", "wt", "qsec"]], y, scale=scale, folds=np.arange(32) % 4)
    assert_allclose(found.errors[1:], R[name], rtol=1e-8)


@pytest.mark.parametrize(("n", "p", "count"), [(60, 5, 3), (20, 30, 4), (40, 4, 40), (300, 3, 300)])
def test_the_errors_of_a_regression_are_those_of_a_loop_over_folds(n, p, count):
    X, folds = planted(n, p, 2) + 1e6, np.arange(n) % count
    y, squares = X[:, 0] + planted(n, 1, 1, seed=1)[:, 0], np.zeros(4)
    for fold in range(count):
        A, b, held = X[folds != fold], y[folds != fold], folds == fold
        U, s, V = np.linalg.svd((A - A.mean(axis=0)) / A.std(axis=0), full_matrices=False)
        terms = (X[held] - A.mean(axis=0)) / A.std(axis=0) @ V[:3].T * ((b - b.mean()) @ U[:, :3] / s[:3])
        squares += np.square((y[held] - b.mean())[:, None] - np.pad(terms, [(0, 0), (1, 0)]).cumsum(axis=1)).sum(axis=0)
    assert_allclose(validate(X, y, max_components=3, scale=True, folds=folds).errors, np.sqrt(squares / n), rtol=1e-7)


@pytest.mark.parametrize(("n", "p", "share", "scale"), [(40, 5, 0, False), (12, 14, 0, True), (60, 5, 0.1, True)])
def test_each_cell_is_predicted_by_its_conditional_mean(n, p, share, scale):
    X, folds = with_gaps(planted(n, p, 2), share), np.arange(n) % 3
    found = validate(X, max_components=3, scale=scale, folds=folds, missing="fit")
    assert_allclose(found.errors, cell_errors(X, folds, 3, scale), rtol=1e-7)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "p", "k"), [(2000, 12, 3), (50, 300, 4), (400, 80, 20), (300, 20, 0), (40, 200, 0)])
def test_the_planted_rank_is_best(n, p, k, scale):
    assert validate(planted(n, p, k), scale=scale).best == k


@pytest.mark.parametrize(("n", "p", "k"), [(200, 12, 3), (40, 100, 2), (200, 10, 0)])
def test_the_planted_rank_is_best_around_gaps(n, p, k):
    assert validate(with_gaps(planted(n, p, k)), missing="fit", max_components=6).best == k


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
@pytest.mark.parametrize("shape", [(100, 10), (20, 50)])
def test_rows_without_noise_have_their_rank_in_any_unit(shape, unit):
    X = np.column_stack([planted(*shape, 3, noise=0), np.ones(shape[0])]) * unit
    assert validate(X).best == validate(X, X[:, 0]).best == 3


def test_a_regression_works_around_gaps_or_without_their_rows():
    X = planted(300, 12, 3, noise=0.2)
    y, gappy = X.sum(axis=1), with_gaps(X, 0.05)
    assert validate(gappy, y, missing="fit", max_components=6).best == 3
    whole, folds = ~np.isnan(gappy).any(axis=1), np.arange(300) % 5
    dropped = validate(gappy, y, missing="drop", folds=folds)
    assert_allclose(dropped.errors, validate(X[whole], y[whole], folds=folds[whole]).errors)


def test_an_empty_column_or_row_takes_no_part():
    X, folds = planted(61, 6, 2), np.arange(61) % 4
    X[:, 5] = X[60] = np.nan
    assert_allclose(
        validate(X, folds=folds, missing="fit").errors, validate(X[:60, :5], folds=folds[:60]).errors, rtol=1e-6
    )


def test_replicates_are_held_out_together():
    samples = np.repeat(np.arange(20), 3)
    X = planted(20, 100, 2)[samples] + planted(60, 100, 0, noise=0.01)
    assert validate(X, groups=[f"sample {i}" for i in samples]).best == 2 < validate(X).best


@pytest.mark.parametrize("shape", [(60, 5), (15, 40)])
def test_a_held_out_row_leaves_no_trace_in_its_model(shape):
    X, folds = planted(*shape, 2), np.arange(shape[0]) % 3
    y, wild = X[:, 0].copy(), X.copy()
    others = folds != 0
    fitted = kl.regress(kl.fit(X[others], 2, scale=True), X[others], y[others])
    # A wild row that is predicted without error adds nothing to its fold, unless it has reached the model.
    wild[0] *= 1e6
    y[0] = fitted.predict(wild[0])
    error = validate(wild, y, max_components=2, scale=True, folds=folds).fold_errors[0, 2]
    assert_allclose(error, np.sqrt(np.mean(np.square(fitted.predict(wild[~others]) - y[~others]))), rtol=1e-7)


def test_the_standard_error_is_that_of_the_folds():
    found = validate(planted(100, 6, 2))
    expected = np.square(found.fold_errors).std(axis=0, ddof=1) / np.sqrt(10) / (2 * found.errors)
    assert_allclose(found.standard_errors, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": np.zeros(20)}, "folds leaves fewer"),
        ({"groups": np.zeros(20)}, "groups leaves fewer"),
        ({"folds": np.arange(20) % 2, "groups": np.arange(20) // 2}, "splits the group of row"),
        ({"max_components": 5}, "Ask for 1 to 4"),
        ({"y": np.ones(20)}, "nothing to explain"),
        ({"y": np.arange(19)}, "X has 20 rows"),
        ({"scale": [1, 2]}, "scale has 2 values"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        validate(planted(20, 4, 1), **options)


@pytest.mark.parametrize(("value", "missing"), [(np.nan, "raise"), (np.inf, "fit"), (np.inf, "drop")])
@pytest.mark.parametrize("cols", [4, 40])
def test_a_bad_cell_is_named_by_its_own_row(value, missing, cols):
    X = planted(20, cols, 1)
    X[13, 2], X[17, 0] = value, np.nan
    with pytest.raises(ValueError, match="row 13, column 2"):
        validate(X, missing=missing)


@pytest.mark.parametrize(("n", "p", "k", "noise"), [(5000, 8, 2, 0.1), (20_000, 10, 3, 0.5), (1000, 7, 3, 0.01)])
def test_the_planted_rank_of_few_scaled_columns_is_best(n, p, k, noise):
    assert [validate(planted(n, p, k, noise, seed), scale=True).best for seed in range(10)] == [k] * 10


def test_refitted_factors_predict_as_well_as_the_true_ones():
    X, rng = planted(5000, 8, 2, 0.1), np.random.default_rng(0)
    loadings = rng.standard_normal(5000 * 2 + 2 * 8)[-16:].reshape(2, 8)
    precision, found = np.linalg.inv(loadings.T @ loadings + 0.01 * np.eye(8)), validate(X, scale=True)
    errors = X @ precision / precision.diagonal() / X.std(axis=0)
    assert_allclose(found.errors[2], np.sqrt(np.mean(np.square(errors))), rtol=0.005)


def test_a_row_without_its_response_is_left_out_around_gaps():
    X, folds = with_gaps(planted(90, 5, 2)), np.arange(90) % 3
    y = np.where(np.arange(90) < 9, np.nan, planted(90, 1, 1)[:, 0])
    expected = validate(X[9:], y[9:], folds=folds[9:], missing="fit")
    assert_allclose(validate(X, y, folds=folds, missing="fit").errors, expected.errors)
