"""Several key columns and their types, rows with unknown keys, and batches that are cut and joined."""

import datetime as dt
import io
import pickle
from decimal import Decimal

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG, NAMES, KEYS = np.random.default_rng(0), [*"xyz"], ["tenant", "sensor"]
TABLE = pd.DataFrame(RNG.standard_normal((120, 3)) * [3, 2, 1] + 50, columns=NAMES)
TABLE = TABLE.assign(tenant=[*"bac"] * 40, sensor=np.arange(120) % 2 * 10**15, w=RNG.random(120))
BATCH = kl.fit_groups(TABLE, KEYS, 2, weights="w", scale=True)
DAYS = [dt.date(2024, 1, 2), dt.date(2024, 1, 1)] * 3


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda x: x.set_index(KEYS), lambda x: x.to_dict("records")]
)
def test_keys_and_weights_may_be_columns_of_any_table(convert):
    batch = kl.fit_groups(convert(TABLE), KEYS, 2, weights="w")
    assert (batch.key_names, batch.feature_names) == (tuple(KEYS), tuple(NAMES))
    assert batch.keys.tolist() == list(TABLE.groupby(KEYS).groups)
    scores = np.asarray(batch.transform(convert(TABLE)))
    for key, rows in TABLE.groupby(KEYS):
        single = kl.fit(rows[NAMES], 2, weights=rows.w)
        assert_allclose(scores[rows.index], single.transform(rows[NAMES]), atol=1e-10)
        assert_allclose(batch.at(key).loadings, single.loadings)


def test_every_batch_function_takes_weights_by_name():
    table, expected = TABLE[[*NAMES, "w"]], kl.fit(TABLE[NAMES], weights=TABLE.w).eigenvalues
    assert_allclose(kl.fit_many([table], weights="w").eigenvalues[0], expected)
    assert_allclose(kl.fit_neighborhoods(table, [range(120)], weights="w").eigenvalues[0], expected)
    assert_allclose(kl.fit_rolling(table, window=120, weights="w").eigenvalues[0], expected)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([3, 1] * 3, dtype="int8"),
        pd.Series([3, 1] * 3, dtype="UInt16"),
        pd.Series([*"ab"] * 3, dtype=pd.CategoricalDtype([*"cba"], ordered=True)),
        pd.Series(pd.to_datetime(DAYS).tz_localize("Asia/Tokyo")),
        pd.Series(DAYS),
        pl.Series(DAYS),
        pl.Series([3, 1] * 3, dtype=pl.UInt8),
        pl.Series([True, False] * 3),
        pl.Series([*"ab"] * 3, dtype=pl.Categorical),
        pl.Series([*"ab"] * 3, dtype=pl.Enum([*"cba"])),
        pl.Series(DAYS).cast(pl.Datetime("ms")).dt.replace_time_zone("Asia/Tokyo"),
        pl.Series([Decimal("1.5"), Decimal(2)] * 3, dtype=pl.Decimal(9, 2)),
        pa.array(DAYS),
        pa.array([3, 1] * 3, pa.int16()),
        pa.array([*"ab"] * 3).dictionary_encode(),
        pa.array([7, 9] * 3, pa.timestamp("s", "Asia/Tokyo")),
    ],
    ids=lambda column: str(getattr(column, "type", None) or column.dtype),
)
@pytest.mark.parametrize("keys", [["k"], ["site", "k"]], ids=len)
def test_keys_come_back_as_the_columns_and_types_that_they_were(column, keys):
    make = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(column), pa.table)
    table = make({name: column if name == "k" else ["s"] * 6 for name in keys} | {"x": np.arange(6.0) ** 2})
    kl.fit_groups(table, keys).save(file := io.BytesIO())
    batch = kl.load(file)
    for result in (batch.table("mean"), pickle.loads(pickle.dumps(batch[::-1].table("components")))):
        if make is pd.DataFrame:
            frame = result.to_pandas().reset_index()
            assert frame.dtypes[keys].equals(table.dtypes[keys])
            joined = table.merge(frame, on=keys)
        elif make is pl.DataFrame:
            assert result.to_polars()[keys].schema == table[keys].schema
            # Older releases of polars cannot join on decimals alone.
            joined = table.with_columns(one=1).join(result.to_polars().with_columns(one=1), on=[*keys, "one"])
        else:
            assert result.to_arrow().select(keys).schema == table.select(keys).schema
            joined = pl.from_arrow(table).join(pl.from_arrow(result.to_arrow()), on=keys)
        assert len(joined) == 6
    assert_allclose(np.asarray(batch.transform(table))[::2, 0], np.array([0, 4, 16]) - 20 / 3)


def test_joined_batches_unite_their_categories():
    parts = [rows.drop(columns="sensor").astype({"tenant": "category"}) for _, rows in TABLE.groupby("tenant")]
    index = kl.PCABatch.concat(kl.fit_groups(part, "tenant") for part in parts).table().to_pandas().index
    assert index.tolist() == index.categories.tolist() == [*"abc"]


@pytest.mark.parametrize("call", ["transform", "reconstruct", "residuals"])
def test_marking_spoils_only_the_rows_that_cannot_be_scored(call):
    new = TABLE[:6].copy()
    new.loc[1, "tenant"], new.loc[2, "tenant"], new.loc[3, "y"], new.loc[4, "z"] = "new", None, np.nan, np.inf
    values = getattr(BATCH, call)(new, errors="mark")
    assert values.isna().all(axis=1).tolist() == [False, True, True, True, True, False]
    assert_array_equal(values.loc[[0, 5]], getattr(BATCH, call)(TABLE.loc[[0, 5]]))
    assert getattr(BATCH, call)(new, errors="mark", missing="fit").isna().all(axis=1).tolist()[3:5] == [False, True]
    assert getattr(BATCH, call)(new[2:3], errors="mark").isna().all(axis=None)
    with pytest.raises(ValueError, match=r"has \('new', 1000000000000000\), but no problem"):
        getattr(BATCH, call)(new[:2])


def test_integer_keys_beyond_those_of_the_batch_are_unknown():
    batch = kl.fit_groups([[0], [2], [0], [4]], np.array([5, 5, 7, 7], np.int8))
    keys = np.array([-(2**63), 4, 5, 6, 7, 8, 2**63 - 1])
    assert_array_equal(
        batch.transform(np.zeros((7, 1)), keys, errors="mark")[:, 0], [np.nan, np.nan, -1, np.nan, -2, np.nan, np.nan]
    )


@pytest.mark.parametrize(("cols", "unit"), [(3, 1), (8, 1e200), (21, 1e-200)])
@pytest.mark.parametrize("call", ["transform", "reconstruct", "residuals"])
def test_every_form_of_rows_gets_what_the_single_models_give(call, cols, unit):
    stack = RNG.standard_normal((4, 30, cols)) * unit
    batch = kl.fit_many(stack, 2)
    expected, method = np.array([getattr(kl.fit(X, 2), call)(X) for X in stack]), getattr(batch, call)
    forms = [
        method(stack),
        method(list(stack), errors="mark"),
        list(method(dict(enumerate(stack))).values()),
        method(stack.reshape(120, -1), np.arange(120) // 30).reshape(4, 30, -1),
        np.stack([method(stack[:, i]) for i in range(30)], axis=1),
    ]
    for values in forms:
        assert_allclose(values, expected, atol=1e-11 * unit)
    assert_allclose(batch.loadings, [item.loadings for item in batch])


def test_a_part_of_a_batch_keeps_its_keys_and_its_models():
    for index in (slice(1, None, 2), np.arange(6) % 2 == 1, [1, 3, -1], pd.Series([False, True] * 3)):
        part = BATCH[index]
        assert part.keys.tolist() == BATCH.keys[1::2].tolist()
        assert_array_equal(part.transform(TABLE[1::2]), BATCH.transform(TABLE[1::2]))
    assert kl.fit_many(np.asarray(TABLE[NAMES]).reshape(4, 30, 3))[2:].keys.tolist() == [2, 3]


def test_shards_join_to_the_batch_of_the_whole_table_whatever_the_order_of_their_columns():
    shards = TABLE.query("tenant == 'a'"), TABLE.query("tenant != 'a'").iloc[:, ::-1]
    joined = kl.PCABatch.concat([kl.fit_groups(shard, KEYS, 2, weights="w", scale=True) for shard in shards])
    assert joined.keys.tolist() == BATCH.keys.tolist()
    assert_allclose(joined.residuals(TABLE), BATCH.residuals(TABLE), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kl.fit_groups(TABLE, ["tenant", "sensr"]), "'sensr', but X has no such column"),
        (lambda: kl.fit_groups(TABLE, ["tenant", "tenant"]), "a column twice"),
        (lambda: kl.fit_groups(TABLE, KEYS, weights="mass"), "weights is 'mass'"),
        (lambda: kl.fit_groups(TABLE, KEYS, missing="skip"), "missing must be"),
        (lambda: BATCH.transform(TABLE.drop(columns="sensor")), "no column 'sensor'"),
        (lambda: BATCH[BATCH.n_samples > 999], "holds no problem"),
        (lambda: BATCH["a", 0], "batch.at"),
        (lambda: BATCH[["a"]], "batch.at"),
        (lambda: kl.PCABatch.concat([]), "empty"),
        (lambda: kl.PCABatch.concat([BATCH, BATCH[0]]), r"batches\[1\] must be a PCABatch"),
        (lambda: kl.PCABatch.concat([BATCH, kl.fit_groups(TABLE, KEYS, 2, weights="w")]), "its scale differs"),
        (lambda: kl.PCABatch.concat([BATCH, kl.fit_groups(TABLE, KEYS, 1)]), "1 components of 4 columns, not 2 of 3"),
    ],
)
def test_bad_input_gets_an_error_that_names_it(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
