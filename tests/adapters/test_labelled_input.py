"""Labels are matched or refused, and survive into results and messages."""

import datetime as dt
import io
from collections import namedtuple
from contextlib import suppress

import dask.dataframe as dd
import karhunen as kl
import karhunen.dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from containers import CLEAN, FRAME, MODEL, NAMES, VALUES, N, Unknown, masked, odd_bytes
from numpy.testing import assert_allclose, assert_array_equal

DAYS = pd.date_range("2020-01-01", periods=N)
FIELD = xr.DataArray(CLEAN, {"time": DAYS, "station": NAMES})
SITES = FRAME.assign(site=[*"xyz"] * (N // 3))
BATCH = kl.fit_groups(SITES, "site", 2)
#: One row for each problem, in another order than the batch's.
TODAY = FRAME[:3].assign(site=[*"zxy"])
RIGHT = np.array([BATCH.at(site).transform(row) for site, row in zip("zxy", CLEAN, strict=False)])


def test_a_data_array_is_scored_by_its_coordinates():
    pca = kl.fit(FIELD, 2)
    assert pca.feature_names == tuple(NAMES)
    assert_allclose(pca.transform(FIELD.isel(station=[2, 0, 1])), MODEL.transform(CLEAN))
    with pytest.raises(ValueError, match="no column 'a'"):
        pca.transform(FIELD[:3].T)
    with pytest.raises(ValueError, match=r"Pass X\.T"):
        pca.transform(FIELD[:3].drop_vars("time").T)


def test_weights_must_have_the_coordinates_of_a_data_array():
    weights = xr.DataArray(VALUES, {"time": DAYS})
    assert_allclose(kl.fit(FIELD, weights=weights).loadings, kl.fit(CLEAN, weights=VALUES).loadings)
    for X in (FIELD, FRAME.set_index(DAYS)):
        with pytest.raises(ValueError, match="index of weights differs"):
            kl.fit(X, weights=weights[::-1])


def test_a_stack_with_coordinates_is_matched_by_problem_and_by_column():
    stack = xr.DataArray(CLEAN.reshape(3, -1, 3), {"site": [*"xyz"], "column": NAMES}, ["site", "row", "column"])
    batch = kl.fit_many(stack, 2)
    assert_allclose(batch.transform(stack[::-1, :, ::-1]), batch.transform(stack.to_numpy())[::-1])
    with pytest.raises(TypeError, match="coordinates cannot be matched"):
        kl.fit_tensor(stack.to_numpy(), 1).transform(stack[:, :, ::-1])


def test_a_namedtuple_that_lost_names_is_checked_by_the_others():
    frame = FRAME.rename(columns={"a": "flow rate"})
    pca = kl.fit(frame, 2)
    assert_allclose(pca.transform(next(frame.itertuples(index=False))), MODEL.transform(CLEAN[0]))
    with pytest.raises(ValueError, match="no column 'flow rate'"):
        pca.transform(next(frame.iloc[:, ::-1].itertuples(index=False)))


def test_a_labelled_first_row_names_the_columns_of_a_stream():
    moments = kl.Moments().update(FRAME.iloc[0])
    for row in FRAME.iloc[1:, ::-1].itertuples():
        moments.update(row)
    assert_allclose(moments.covariance(), np.cov(CLEAN.T))


def test_dicts_are_matched_by_name_and_refused_without_names():
    records = FRAME.iloc[:, ::-1].to_dict("records")
    assert_allclose(MODEL.residuals(records), MODEL.residuals(CLEAN))
    with pytest.raises(TypeError, match="no names of columns"):
        kl.fit(CLEAN).residuals(records)


def test_a_table_of_one_row_is_a_scale():
    table = pl.from_pandas(FRAME)
    assert_allclose(kl.fit(table, scale=table.select([*"cab"]).std()).loadings, kl.fit(CLEAN, scale=True).loadings)


def test_the_axes_of_a_square_table_are_matched():
    assert_allclose(kl.fit_covariance(FRAME.cov().iloc[::-1]).loadings, kl.fit(CLEAN).loadings)
    pairs = pd.DataFrame(np.outer(VALUES, VALUES))
    assert_allclose(kl.linalg.pairwise_covariance(FRAME, pairs.iloc[:, ::-1]), np.cov(CLEAN.T, aweights=VALUES))


def test_tables_are_not_stacked_with_their_columns_in_different_orders():
    with pytest.raises(ValueError, match="another order"):
        kl.fit_tensor([FRAME, FRAME.iloc[:, ::-1]], 1)


@pytest.mark.parametrize("thing", [{1, 2}, iter([[1.0]]), FRAME.groupby("a"), [Unknown()], pl.col("a"), object()])
def test_what_is_no_array_is_refused_by_its_type(thing):
    with pytest.raises(TypeError, match="must be an array, a table or a list"):
        kl.fit(thing)


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X,
        pl.from_pandas,
        pa.table,
        lambda X: X.set_index("site"),
        lambda X: X.set_index("site").rename_axis(None),
        lambda X: X.set_index(["site", X.index]),
        lambda X: X.to_dict("records"),
        lambda X: X.to_records(index=False),
        lambda X: X.astype({"site": "category"}),
    ],
)
def test_a_batch_finds_the_keys_in_a_table(form):
    assert_allclose(BATCH.transform(form(TODAY)), RIGHT)
    assert_allclose(BATCH.transform(form(TODAY[:2])), RIGHT[:2])


def test_a_single_row_is_scored_by_the_key_that_it_holds():
    for row in (TODAY.iloc[0], TODAY.iloc[0].to_dict(), next(TODAY.itertuples())):
        assert_allclose(BATCH.transform(row), RIGHT[0])


def test_a_multi_index_is_labels_and_keys():
    index = pd.MultiIndex.from_arrays([SITES["site"], np.ones(N, int)])
    batch = kl.fit_groups(FRAME, index, 2)
    assert_allclose(batch.transform(FRAME[:3].set_axis(index[[2, 0, 1]])), RIGHT)


def test_a_list_of_tables_is_scored_by_their_key_column():
    assert_allclose(np.vstack(BATCH.transform([TODAY[:1], TODAY[1:2], TODAY[2:]])), RIGHT)


def test_a_saved_batch_remembers_its_key_column():
    BATCH.save(file := io.BytesIO())
    file.seek(0)
    batch = kl.load(file)
    assert batch.key_names == ("site",)
    assert_allclose(batch.transform(TODAY), RIGHT)


@pytest.mark.parametrize(
    ("batch", "table", "words"),
    [
        (BATCH, TODAY[NAMES], "no column 'site'"),
        (BATCH, TODAY.assign(site=[*"xyw"]), "column 'site' of X has 'w'"),
        (BATCH, TODAY.assign(site=["x", None, "z"]), "missing a value at row 1"),
        (kl.fit_groups(FRAME, SITES["site"]), TODAY, "column 'site' of X holds keys"),
        (kl.fit_groups(FRAME, SITES["site"]), FRAME[:3].set_axis([*"xyw"]), "index of X"),
        (kl.fit_groups(FRAME, VALUES.astype(int)), FRAME.iloc[[3, 1, 2]], "index of X"),
        (kl.fit_many(CLEAN.reshape(3, -1, 3)), FRAME.iloc[[2, 0, 1]], "index of X"),
    ],
)
def test_a_row_whose_problem_is_in_doubt_is_refused(batch, table, words):
    with pytest.raises(ValueError, match=words):
        batch.transform(table)


@pytest.mark.parametrize("index", [DAYS, DAYS.repeat(2)[:N], pd.RangeIndex(N), pd.Index(np.arange(N) * 3)])
def test_a_rolling_batch_scores_the_last_rows_of_its_windows(index):
    frame = FRAME.set_axis(index)
    batch = kl.fit_rolling(frame, 2, window=9)
    assert_allclose(batch.transform(frame.iloc[8:]), batch.transform(CLEAN[8:]))


def test_a_batch_knows_its_keys():
    assert [key in BATCH for key in ("x", "w", 0, None, ("x",))] == [True, False, False, False, False]
    daily = kl.fit_rolling(FRAME.set_axis(DAYS), window=N)
    assert all(key in daily for key in (DAYS[-1], str(DAYS[-1]), DAYS[-1].date(), DAYS[-1].asm8))
    assert not any(key in daily for key in (DAYS[0], "soon", 5))
    assert True in kl.fit_groups(FRAME, odd_bytes(VALUES > 1))


@pytest.mark.parametrize("times", [DAYS[:3].tz_localize("Asia/Tokyo"), DAYS[:3].as_unit("ns") + pd.Timedelta(1)])
@pytest.mark.parametrize("fitted", [pd.DataFrame, pl.from_pandas])
def test_times_are_the_same_keys_in_every_library(times, fitted):
    batch = kl.fit_groups(fitted(FRAME.assign(site=times[np.arange(N) % 3])), "site", 2)
    for form in (pd.DataFrame, pl.from_pandas, pa.table):
        assert_allclose(batch.transform(form(TODAY.assign(site=times[[2, 0, 1]]))), RIGHT)


def test_structs_are_labels_but_no_weights():
    structs = pl.DataFrame({"site": SITES["site"].tolist(), "n": np.ones(N, int)}).to_struct()
    for labels in (structs, structs.to_arrow()):
        assert kl.fit_groups(FRAME, labels).keys.tolist() == [("x", 1), ("y", 1), ("z", 1)]
        with pytest.raises(TypeError, match="weights has the type Struct"):
            kl.fit(FRAME, weights=labels)


def test_long_integers_and_categories_of_polars_are_labels():
    long = pl.Series([2**100 + i % 3 for i in range(N)], dtype=pl.Int128)
    text = pl.Series(SITES["site"].tolist(), dtype=pl.Categorical)
    for labels in (long, text, text.to_arrow(compat_level=pl.CompatLevel.newest())):
        assert_array_equal(kl.fit_groups(FRAME, labels, 2).components, BATCH.components)


def test_a_masked_label_in_a_list_is_missing():
    with pytest.raises(ValueError, match="labels is missing a value at row 0"):
        kl.fit_groups(FRAME, list(masked(np.r_[np.nan, VALUES[1:]])))


def test_a_column_of_a_multi_index_holds_the_labels():
    table = SITES.set_axis(pd.MultiIndex.from_tuples([*(("x", name) for name in NAMES), ("meta", "site")]), axis=1)
    for name in (("meta", "site"), "meta"):
        assert_allclose(kl.fit_groups(table, name, 2).transform(table), BATCH.transform(SITES))
    with pytest.raises(ValueError, match="3 columns named 'x'"):
        kl.fit_groups(table, "x")


@pytest.mark.parametrize("partitions", [1, 2, 4, 5])
def test_lazy_weights_may_have_other_partitions(partitions):
    lazy, weights = dd.from_pandas(FRAME, npartitions=4), dd.from_pandas(pd.Series(VALUES), npartitions=partitions)
    assert_allclose(karhunen.dask.fit(lazy, weights=weights).reproduced(), np.cov(CLEAN.T, aweights=VALUES))


def test_lazy_weights_for_too_few_rows_are_refused():
    lazy, short = dd.from_pandas(FRAME, npartitions=4), dd.from_pandas(pd.Series(VALUES[: N // 4]), npartitions=1)
    with pytest.raises(ValueError, match="weights covers another range"):
        karhunen.dask.fit(lazy, weights=short)
    with pytest.raises(ValueError, match="weights has 1 partitions, but X has 4"):
        karhunen.dask.fit(lazy.reset_index(drop=True), weights=short)


def test_lazy_weights_with_unknown_divisions_go_partition_by_partition():
    lazy = dd.from_pandas(FRAME, npartitions=4).reset_index(drop=True)
    weights = dd.from_pandas(pd.Series(VALUES), npartitions=4).reset_index(drop=True)
    assert_allclose(karhunen.dask.fit(lazy, weights=weights).reproduced(), np.cov(CLEAN.T, aweights=VALUES))


def test_results_share_no_labels():
    first, second = (MODEL.transform(FRAME).columns for _ in range(2))
    # Some releases of pandas refuse the assignment themselves.
    with suppress(ValueError):
        first.values[0] = "size"
    assert second[0] == MODEL.transform(FRAME).columns[0] == "PC1"


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_nanoseconds_survive_conversion(zone):
    times = pd.date_range("2020", periods=N, freq="ns", tz=zone)
    frame = FRAME.set_axis(times)
    for table in (kl.stats.monitor(MODEL, frame).summary(), kl.fit_rolling(frame, window=5).summary()):
        for converted in (table.to_arrow(), table.to_polars().to_arrow()):
            assert converted[0].to_pylist() == times[-len(table) :].tolist()


def test_tuples_and_whole_numbers_keep_their_types_in_conversion():
    table = kl.fit_groups(FRAME, [(site, dt.date(2020, 1, 1)) for site in SITES["site"]]).summary()
    for rows in (table.to_polars().to_dicts(), table.to_arrow().to_pylist()):
        assert rows[0]["key"] == {"level_0": "x", "level_1": dt.date(2020, 1, 1)}
        assert type(rows[0]["rows"]) is int


def test_flags_stay_bool_in_conversion():
    table = kl.stats.monitor(MODEL, FRAME).summary()
    for converted in (table.to_pandas(), table.to_polars(), table.to_arrow()):
        assert np.asarray(converted["flagged"]).dtype == bool


def test_a_missing_label_is_a_null_in_conversion():
    for labels in (["a", None], [1, None], pd.DatetimeIndex(["2020", None])):
        table = kl.Table([1, 2], labels, ["x"], "")
        assert table.to_arrow()[0].null_count == table.to_polars()["label"].null_count() == 1


def test_rows_without_columns_are_told_so():
    with pytest.raises(ValueError, match="no columns"):
        kl.fit(pd.read_csv(io.StringIO("a;b\n" + "1;2\n" * 30), index_col=0))


@pytest.mark.parametrize(
    "call",
    [
        lambda X: kl.fit(X.assign(b=np.where(np.arange(N) == 2, np.nan, 1))),
        lambda X: kl.fit(X.assign(b=["1", "1", "?"] * (N // 3))),
        lambda X: kl.fit(X.assign(b=[1, 1, "?"] * (N // 3))),
        lambda X: kl.fit_groups(X, [1, 1, None] * (N // 3)),
        lambda X: kl.fit(X, counts=2 - VALUES),
        lambda X: kl.fit_groups(X, VALUES, weights=2 - VALUES),
    ],
)
def test_an_error_gives_the_label_of_the_row(call):
    with pytest.raises((TypeError, ValueError), match="labelled 2020-01-03"):
        call(FRAME.set_axis(DAYS))


@pytest.mark.parametrize(
    "call",
    [
        lambda long: kl.fit(pd.DataFrame({"embedding": [long, long[1:]]})),
        lambda long: kl.fit(pd.DataFrame({"embedding": [np.array(long), np.array(long[1:])]})),
        lambda long: kl.fit(pl.DataFrame({"a": ["0"]}, {"a": pl.Enum([str(i) for i in range(999)])})),
        lambda long: kl.fit_pairwise(FRAME, str(long)),
        lambda long: kl.fit_groups(FRAME, str(long)),
        lambda long: BATCH.at(tuple(long)),
        lambda long: MODEL.transform(namedtuple("Row", "x")(long)),
    ],
)
def test_an_error_never_prints_a_whole_vector(call):
    with pytest.raises((TypeError, ValueError)) as caught:
        call(np.linspace(0, 1, 384).tolist())
    assert len(str(caught.value)) < 350
