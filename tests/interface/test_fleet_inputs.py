"""The forms in which keys, times and tables reach a batch, and the plots of its monitoring."""

import io

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from drawing import close_figures, line  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

pa = pytest.importorskip("pyarrow")

COLUMNS = ["x", "y", "z"]


def readings(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, 1)) + 0.3 * rng.standard_normal((rows, 3)), columns=COLUMNS)
    return table.assign(site=rng.choice(["b", "a", "c"], rows), line=rng.integers(2, size=rows))


def test_an_arrow_stream_is_grouped_and_scored_by_its_key_columns():
    table, keys = readings(), ["site", "line"]
    stream, expected = (lambda: pa.Table.from_pandas(table).to_reader(50)), kl.fit_groups(table, keys, 1)
    assert_array_equal(kl.fit_groups(stream(), keys, 1).eigenvalues, expected.eigenvalues)
    assert_allclose(kl.GroupMoments().update(stream(), keys).fit(1).eigenvalues, expected.eigenvalues)
    assert_array_equal(kl.stats.monitor(expected, stream()).t2, kl.stats.monitor(expected, table).t2)
    timed = pa.Table.from_pandas(table[COLUMNS].assign(t=np.arange(240) * 2)).to_reader(50)
    assert kl.fit_rolling(timed, window=239, on="t").keys.tolist() == [476, 478]


def test_key_columns_may_be_given_themselves():
    table, keys = readings(), ["site", "line"]
    expected = kl.fit_groups(table, keys, 1)
    for X, labels, names in [
        (table, tuple(keys), ("site", "line")),
        (table[COLUMNS], table[keys], ("site", "line")),
        (table[COLUMNS], [table.site, table.line.to_numpy()], None),
        (table.drop(columns="line"), ["site", table.line], None),
    ]:
        batch = kl.fit_groups(X, labels, 1)
        assert (batch.keys.tolist(), batch.key_names) == (expected.keys.tolist(), names)
        assert_array_equal(batch.transform(X, labels), expected.transform(table))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_rows_without_a_key_are_left_out_with_those_that_have_gaps(convert):
    table = readings().drop(columns="line")
    table.loc[::9, "site"] = None
    expected, given = kl.fit_groups(table.dropna(), "site", 1), convert(table)
    for missing in ("drop", "fit"):
        assert_allclose(kl.fit_groups(given, "site", 1, missing=missing).eigenvalues, expected.eigenvalues)
    assert_array_equal(kl.GroupMoments().update(given, "site", missing="drop").n_samples, expected.n_samples)
    assert_array_equal(kl.stats.monitor(expected, given, errors="mark").ok, table.site.notna())
    with pytest.raises(ValueError, match="missing a value at row 0"):
        kl.fit_groups(given, "site")


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_moments_that_are_keyed_by_a_time_take_new_times_after_a_restart(zone):
    days = pd.date_range("2024-03-08", periods=4, tz=zone).repeat(60)
    table = readings()[COLUMNS].assign(day=days)
    kl.GroupMoments().update(table[:100], "day").save(file := io.BytesIO())
    file.seek(0)
    batch = kl.load(file).update(table[100:]).fit(1)
    assert_allclose(batch.at("2024-03-11").eigenvalues, kl.fit(table[180:][COLUMNS], 1).eigenvalues)


def test_keys_of_arrow_text_in_pandas_come_back_in_that_type():
    table = readings().astype({"site": pd.ArrowDtype(pa.string())})
    assert kl.fit_groups(table, "site").summary().to_pandas().index.dtype == table.site.dtype


@pytest.mark.parametrize(("step", "missing"), [(1, "raise"), (7, "raise"), (5, "fit")])
def test_a_halflife_that_spans_a_time_weighs_each_row_by_its_age(step, missing):
    rng = np.random.default_rng(0)
    hours = rng.choice([0, 1, 1, 2, 60], 150).cumsum()
    X = readings(150)[COLUMNS].set_axis(pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(hours, "h"))
    X.iloc[:70, 0] = np.nan if missing == "fit" else X.iloc[:70, 0]
    batch = kl.fit_rolling(X, 2, halflife="9 days", min_periods=10, step=step, missing=missing)
    for item, last in zip(batch, range(9, 150, step), strict=True):
        single = kl.fit(X[: last + 1], 2, weights=0.5 ** ((hours[last] - hours[: last + 1]) / 216), missing=missing)
        assert_allclose(item.reproduced(), single.reproduced(), 0, 1e-9)


def test_a_halflife_that_spans_a_time_needs_sorted_times():
    X = readings()[COLUMNS]
    with pytest.raises(TypeError, match="halflife that spans a time needs the rows' times"):
        kl.fit_rolling(X.to_numpy(), halflife="3D")
    with pytest.raises(ValueError, match="not sorted"):
        kl.fit_rolling(X.set_axis(pd.date_range("2024", periods=240)[::-1]), halflife="3D")


def test_spans_may_be_offsets_or_words_and_times_may_be_periods():
    X = readings()[COLUMNS].set_axis(pd.date_range("2024", periods=240))
    expected = kl.fit_rolling(X, window="21D").eigenvalues
    for table, window in [(X, pd.offsets.Day(21)), (X, "3 weeks"), (X.to_period("D"), "21D")]:
        assert_array_equal(kl.fit_rolling(table, window=window).eigenvalues, expected)
    with pytest.raises(ValueError, match="no fixed length"):
        kl.fit_rolling(X, window=pd.offsets.MonthEnd(1))


def test_a_table_with_equal_times_is_scored_whole_on_its_own_windows():
    X = readings()[COLUMNS].assign(day=pd.date_range("2024", periods=40).repeat(6))
    batch = kl.fit_rolling(X, 1, window="5D", on="day")
    scores = batch.transform(X, errors="mark").to_numpy()
    assert np.isnan(scores[:30]).all()
    assert_array_equal(scores[30:], batch.transform(X[COLUMNS].to_numpy()[30:]))


def test_a_gap_in_a_column_that_a_model_never_saw_is_ignored():
    table = readings().drop(columns="line")
    table.loc[table.site == "a", "y"] = np.nan
    batch, own = kl.fit_groups(table, "site", 1, missing="fit"), table[table.site == "a"]
    assert_allclose(batch.transform(table).loc[own.index], batch.at("a").transform(own), 0, 1e-12)
    assert_allclose(kl.stats.monitor(batch, table).q[own.index], kl.stats.monitor(batch.at("a"), own).q, 0, 1e-12)


@pytest.mark.parametrize("order", "CF")
def test_many_rows_are_copied_for_their_contributions(order):
    rng = np.random.default_rng(0)
    X, labels = np.asarray(rng.standard_normal((100_003, 6)), order=order), rng.integers(-3, 4, 100_003)
    batch = kl.fit_groups(X, labels, 2)
    found, expected = kl.stats.monitor(batch, X, labels), batch.residuals(X, labels) ** 2
    X[:] = 0
    assert_allclose(found.q_contributions, expected, 0, 1e-12)


def test_plots_draw_each_row_against_its_own_limits():
    table = readings().drop(columns="line")
    batch = kl.fit_groups(table, "site", 1)
    table.loc[0, "site"], table.loc[5, "z"] = "new", 9
    found = kl.stats.monitor(batch, table, errors="mark")
    rows, values = kl.plot.monitor(found, "q").lines[0].get_data()
    assert_array_equal(rows, np.arange(1, 240))
    assert_allclose(values, (found.q / found.q_limits)[1:])
    assert 5 in line(kl.plot.monitor(found, "q"), "Beyond").get_xdata()
    assert len(kl.plot.outlier_map(found).lines[0].get_xdata()) == np.count_nonzero(found.ok & ~found.flagged)
    bars = [bar.get_width() for bar in kl.plot.contributions(found, 5, "q").patches]
    assert_allclose(bars, np.sort(found.q_contributions[5]))
    with pytest.raises(ValueError, match="could not be judged"):
        kl.plot.contributions(found, 0)
