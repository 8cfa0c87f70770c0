"""Mixed tables, supplementary categories and descriptions of clusters, against R's FactoMineR and the indicators."""

import io
import json
import pickle
from pathlib import Path

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

R = json.loads((Path(__file__).parents[1] / "data" / "r_analyst.json").read_text())
CARS = pd.DataFrame(R["cars"])
NUMERIC, CATEGORICAL = list(CARS)[:5], list(CARS)[5:]
WEIGHTINGS = pytest.mark.parametrize(("suffix", "weights"), [("", None), ("_weighted", R["weights"])])
COLUMNS = {
    "x": [1.0, 4, 2, 8, 5, 7],
    "text": ["b", None, "a", "b", "a", None],
    "flag": [True, False, True, True, False, False],
    "count": [3, 1, 4, 1, 5, 9],
}
FRAME = pd.DataFrame(COLUMNS)


def signs(scores, theirs):
    return np.sign((np.asarray(scores)[:4] * theirs).sum(axis=0))


@WEIGHTINGS
def test_a_mixed_table_has_the_figures_of_famd(suffix, weights):
    mixed, theirs = kl.fit_mixed(CARS, 3, weights=weights, ddof=0), R["famd" + suffix]
    flips = signs(scores := mixed.transform(CARS), theirs["scores"])
    assert_allclose(scores[:4] * flips, theirs["scores"], atol=1e-8)
    assert_allclose(100 * mixed.explained_variance_ratio, theirs["percent"])
    for name in ("eigenvalues", "eta2", "contributions"):
        assert_allclose(getattr(mixed, name), theirs[name], atol=1e-8)
    for name in ("correlations", "category_scores"):
        assert_allclose(getattr(mixed, name) * flips, theirs[name], atol=1e-8)


@WEIGHTINGS
def test_categories_alone_give_mca_times_the_number_of_columns(suffix, weights):
    mixed, theirs = kl.fit_mixed(CARS[CATEGORICAL], weights=weights, ddof=0), R["mca" + suffix]
    assert_allclose(mixed.eigenvalues / 3, theirs["eigenvalues"])
    assert_allclose(mixed.eta2[:, :3], theirs["eta2"], atol=1e-8)
    assert_allclose(np.abs(mixed.transform(CARS).iloc[:4, :3]) / np.sqrt(3), np.abs(theirs["scores"]), atol=1e-8)


@WEIGHTINGS
def test_supplementary_categories_have_the_figures_of_factominer(suffix, weights):
    pca, theirs = kl.fit(CARS[NUMERIC], 3, scale=True, weights=weights, ddof=0), R["supplementary" + suffix]
    found, flips = (
        kl.stats.categories(pca, CARS, CARS.cyl, weights=weights),
        signs(pca.transform(CARS), theirs["scores"]),
    )
    assert found.keys.tolist() == ["c4", "c6", "c8"]
    assert_allclose(found.centroids * flips, theirs["centroids"], atol=1e-8)
    assert_allclose(found.eta2, theirs["eta2"], atol=1e-8)
    if weights is None:
        assert_allclose(found.v_test * flips, theirs["v_test"], atol=1e-8)


def test_categories_keep_their_own_order_with_the_missing_ones_last():
    labels = pd.Categorical(["high", "low", None, "low"] * 8, ["low", "unused", "high"])
    assert kl.stats.categories(kl.fit(CARS[NUMERIC], 1), CARS, labels).keys.tolist() == ["low", "high", None]


def test_weighted_v_tests_of_random_labels_have_the_variance_1():
    rng = np.random.default_rng(0)
    X, weights, labels = rng.standard_normal((300, 250)), rng.lognormal(size=300), np.arange(300) % 3
    tests = [
        kl.stats.categories(
            kl.fit(np.eye(250) * np.arange(1, 251)), X, labels, weights=weights * (1 + 3 * (labels == 0))
        ).v_test
    ]
    assert_allclose(np.var(tests, axis=2), 1, atol=0.25)


def test_a_description_of_clusters_has_the_figures_of_catdes():
    clustering = kl.cluster(CARS.cyl.str[1].astype(int), n_clusters=3)
    table = clustering.describe(CARS[["mpg", "wt", "am"]], alpha=1).to_pandas()
    for cluster, name in enumerate(CARS.cyl.unique()):
        assert_allclose(table.loc[cluster].loc[["mpg", "wt"]].iloc[:, :3], R["catdes"][name], atol=1e-8)
    as_number = clustering.describe({"am=manual": (CARS.am == "manual") * 1.0}, alpha=1).to_pandas()
    assert_allclose(table.loc[as_number.index], as_number)
    assert clustering.describe(CARS[["mpg", "wt"]]).index == ((1, "mpg"), (1, "wt"), (2, "wt"), (2, "mpg"))


def test_the_fit_is_that_of_the_indicators_and_rows_without_weight_take_no_part():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(5000) + 1e7, "same": "one", "zero": 0.0})
    table["a"], table["b"] = rng.choice(list("pqr"), 5000), rng.integers(300, size=5000).astype(str)
    weights = rng.random(5000)
    indicators = pd.get_dummies(table[["a", "b"]]).to_numpy(float)
    expected = kl.fit(
        np.column_stack([table.x, indicators]),
        3,
        weights=weights,
        scale=np.sqrt([np.cov(table.x, aweights=weights), *np.average(indicators, axis=0, weights=weights)]),
    )
    longer = pd.concat([table, pd.DataFrame([{"x": np.nan, "same": "two", "zero": 1, "a": "s", "b": "0"}])])
    mixed = kl.fit_mixed(longer, 3, weights=np.append(weights, 0))
    assert_allclose(mixed.eigenvalues, expected.eigenvalues)
    assert_allclose(
        np.abs(mixed.transform(table)), np.abs(expected.transform(np.column_stack([table.x, indicators]))), atol=1e-6
    )
    centroids = kl.stats.categories(mixed, table, table.a, weights=weights).centroids
    assert_allclose(mixed.category_scores[1:4], centroids, atol=1e-8)


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        FRAME.astype({"text": object, "flag": object, "count": object}),
        FRAME.astype({"text": pd.CategoricalDtype(["a", "unused", "b"]), "flag": "boolean"}),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.to_dict("records"),
        FRAME.to_numpy(),
        FRAME.to_numpy().tolist(),
        FRAME.to_records(index=False),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"text": pl.Categorical}),
        pl.DataFrame(COLUMNS).cast({"text": pl.Enum(["b", "a", "unused"])}),
        pl.DataFrame(COLUMNS).cast({"text": pl.Categorical}).to_arrow(),
        pa.concat_tables([pa.table(COLUMNS)[:2], pa.table(COLUMNS)[2:]]),
        pa.record_batch(COLUMNS),
    ],
    ids=lambda table: type(table).__name__,
)
def test_every_kind_of_table_gives_the_same_fit(table):
    mixed, expected = kl.fit_mixed(table, 3), kl.fit_mixed(FRAME, 3)
    assert [level for _, level in mixed.categories] == ["a", "b", None, False, True]
    assert_allclose(np.array(mixed.transform(table)), expected.transform(FRAME), atol=1e-12)


def test_an_unseen_category_adds_nothing_to_a_score():
    mixed, row = kl.fit_mixed(FRAME, 3), {"count": 2, "x": 3, "flag": True, "other": "ignored"}
    each = [mixed.transform(row | {"text": level}) for level in ("a", "b", None)]
    assert_allclose(mixed.transform(row | {"text": "new"}), np.mean(each, axis=0), atol=1e-12)


def test_numbers_alone_give_the_standardised_fit():
    assert_allclose(kl.fit_mixed(CARS[NUMERIC], 0.9).eigenvalues, kl.fit(CARS[NUMERIC], 0.9, scale=True).eigenvalues)


def test_a_saved_or_pickled_fit_scores_alike():
    mixed = kl.fit_mixed(FRAME)
    mixed.save(file := io.BytesIO())
    for copy in (kl.load(file), pickle.loads(pickle.dumps(mixed))):
        assert copy.transform(FRAME).equals(mixed.transform(FRAME))
        assert repr(copy.table("category_scores")) == repr(mixed.table("category_scores"))


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (pd.DataFrame({"x": 0, "id": np.arange(100_000).astype(str)}), ValueError, "column 'id' of table has another"),
        ({"zip": (np.arange(20_000) // 2).astype(str)}, ValueError, "column 'zip' of table has 10,000 categories"),
        (FRAME.assign(x=[1, 2, None, 4, 5, 6]), ValueError, "row 2, column 'x'"),
        (FRAME.assign(x=[1, 2, "n/a", 4, 5, 6]), TypeError, "column 'x'"),
        (FRAME.assign(x=pd.Timestamp(0)), TypeError, "column 'x'"),
        (FRAME[:1], ValueError, "1 row"),
        (FRAME[:0], ValueError, "0 rows"),
        ({"a": [1, 2], "b": ["x"]}, ValueError, "one length"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(table, error, message):
    with pytest.raises(error, match=message):
        kl.fit_mixed(table)
