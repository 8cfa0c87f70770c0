"""Mixed tables with gaps, against the complete table and the fit of numbers."""

import io

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose


def survey(n=3000):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 2)) @ rng.standard_normal((2, 6)) + 0.6 * rng.standard_normal((n, 6))
    table = pd.DataFrame(X[:, :3] * [1, 100, 0.01] + 50, columns=["a", "b", "c"])
    return table.assign(d=pd.qcut(X[:, 3], 4, list("pqrs")), e=np.where(X[:, 4] > 1, "high", "low"), f=X[:, 5] > 0)


def with_gaps(table, share=0.15):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


@pytest.mark.parametrize("weights", [None, np.arange(3000) % 3])
def test_a_fit_around_gaps_estimates_that_of_the_complete_table(weights):
    table = survey()
    complete, found = (
        kl.fit_mixed(table, 2, weights=weights),
        kl.fit_mixed(with_gaps(table), 2, weights=weights, missing="fit"),
    )
    assert found.categories == complete.categories
    assert_allclose(found.eigenvalues, complete.eigenvalues, rtol=0.02)
    # The shares of the observed cells alone are off by up to 0.012.
    assert_allclose(found.shares, complete.shares, atol=0.02)
    assert_allclose(np.abs(found.category_scores[:, 0]), np.abs(complete.category_scores[:, 0]), atol=0.1)


def test_gaps_in_a_column_of_many_categories_make_no_component():
    table = survey(1000).assign(town=np.random.default_rng(2).integers(150, size=1000).astype(str))
    found = kl.fit_mixed(table.assign(town=with_gaps(table.town)), 3, missing="fit")
    assert_allclose(found.eigenvalues, kl.fit_mixed(table, 3).eigenvalues, rtol=0.05)


def test_gaps_that_a_category_decides_do_not_bias_the_means():
    table = survey()
    holed = table.assign(a=table.a.mask(table.f & (np.arange(3000) % 10 > 0)))
    bias = abs(holed.a.mean() - table.a.mean())
    assert abs(kl.fit_mixed(holed, missing="fit").mean[0] - table.a.mean()) < 0.2 * bias


def test_numbers_alone_give_the_standardised_fit_around_gaps():
    holed = with_gaps(survey(300)[["a", "b", "c"]])
    mixed, pca = kl.fit_mixed(holed, missing="fit"), kl.fit(holed, scale=True, missing="fit")
    assert_allclose(mixed.eigenvalues, pca.eigenvalues)
    assert_allclose(mixed.mean, pca.mean)


def test_a_gap_in_a_row_without_weight_gives_the_plain_fit():
    table, weights = survey(200), np.arange(200) % 3
    holed = table.assign(a=table.a.mask(weights == 0), d=table.d.mask(weights == 0))
    expected = kl.fit_mixed(table, weights=weights)
    assert_allclose(kl.fit_mixed(holed, weights=weights, missing="fit").eigenvalues, expected.eigenvalues, rtol=1e-7)


def test_dropping_leaves_out_the_rows_that_lack_a_number_or_a_category():
    holed = with_gaps(survey(300))
    mixed, expected = kl.fit_mixed(holed, 3, missing="drop"), kl.fit_mixed(holed.dropna(), 3)
    assert (mixed.categories, mixed.n_samples) == (expected.categories, expected.n_samples)
    assert_allclose(mixed.components, expected.components, atol=1e-10)


@pytest.mark.parametrize("count", [2, None])
def test_rows_with_gaps_get_scores_near_their_own_from_a_saved_fit(count):
    table = survey()
    kl.fit_mixed(table, count).save(file := io.BytesIO())
    mixed, holed = kl.load(file), with_gaps(table)
    scores = mixed.transform(table).PC1.to_numpy()
    errors = mixed.transform(holed, missing="fit").PC1.to_numpy() - scores
    assert not errors[holed.notna().all(axis=1)].any()
    # The least that a linear fill can leave: a regression of the true score on each pattern's observed columns.
    least = 0
    for pattern, rows in holed.isna().value_counts().items():
        known = pd.get_dummies(table.loc[:, ~np.array(pattern)]).assign(one=1).to_numpy(float)
        least += rows / len(table) * np.var(scores - known @ np.linalg.lstsq(known, scores, rcond=None)[0])
    assert errors.std() < 1.25 * np.sqrt(least)


def test_an_empty_column_takes_no_part():
    holed = with_gaps(survey(300))
    wider = kl.fit_mixed(holed.assign(g=np.nan, h=pd.Categorical([None] * 300, ["x"])), 2, missing="fit")
    assert_allclose(wider.eigenvalues, kl.fit_mixed(holed, 2, missing="fit").eigenvalues, rtol=1e-3)


def test_an_infinite_cell_is_named_among_gaps():
    holed = with_gaps(survey(100))
    mixed, holed.loc[57, "b"] = kl.fit_mixed(holed, missing="fit"), np.inf
    for call in (kl.fit_mixed, mixed.transform):
        with pytest.raises(ValueError, match="infinite value at row 57, column 'b'"):
            call(holed, missing="fit")


@pytest.mark.parametrize("mixed", [False, True])
def test_supplementary_categories_take_rows_with_gaps(mixed):
    holed = with_gaps(survey(300)[["a", "b", "c", "d"][: 3 + mixed]]).assign(town=np.arange(300) % 3)
    model = (kl.fit_mixed if mixed else kl.fit)(holed.drop(columns="town"), 2, missing="fit")
    means = model.transform(holed, missing="fit").groupby(holed.town).mean()
    assert_allclose(kl.stats.categories(model, holed, "town", missing="fit").centroids, means)
    expected = kl.stats.categories(model, holed.dropna(), holed.dropna().town)
    assert_allclose(kl.stats.categories(model, holed, "town", missing="drop").v_test, expected.v_test)


def test_supplementary_columns_can_drop_the_rows_with_gaps():
    holed = with_gaps(survey(300)[["a", "b", "c"]])
    pca, whole = kl.fit(holed[["a", "b"]], missing="drop"), holed.dropna()
    assert_allclose(
        kl.stats.supplementary(pca, holed, holed.c, missing="drop"), kl.stats.supplementary(pca, whole, whole.c)
    )
