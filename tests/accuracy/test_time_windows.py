"""Windows that span a time hold the rows that those of pandas hold."""

import datetime as dt

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal


def panel(seed, rows=400, cols=3):
    """Irregular times, with ties and a few long holes."""
    rng = np.random.default_rng(seed)
    hours = rng.choice([0, 1, 2, 300], rows, p=[0.2, 0.5, 0.295, 0.005]).cumsum()
    index = pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(hours, "h")
    return pd.DataFrame(rng.standard_normal((rows, cols)) + 100, index).add_prefix("x")


PANEL = panel(0)


@settings(max_examples=25)
@given(st.integers(0, 99), st.integers(5, 400), st.integers(2, 6), st.sampled_from([2, 8]))
def test_each_window_has_the_variance_and_the_mean_that_pandas_finds(seed, hours, least, cols):
    frame = panel(seed, cols=cols)
    batch = kl.fit_rolling(frame, 1, window=f"{hours}h", min_periods=least)
    windows = frame.rolling(f"{hours}h", min_periods=least)
    assert_allclose(batch.mean, windows.mean().dropna(), 1e-12)
    assert_allclose(batch.total_variance, windows.var().dropna().sum(axis=1), 1e-7)
    assert batch.keys.tolist() == windows.mean().dropna().index.tolist()


@pytest.mark.parametrize("missing", ["drop", "fit"])
def test_a_window_equals_the_fit_of_its_rows_and_knows_no_later_one(missing):
    frame = PANEL.reset_index(names="time").assign(w=1.0 + np.arange(400) % 3)
    frame.loc[[150, 290], "x1"] = np.nan
    options = {"window": "5D", "on": "time", "weights": "w", "missing": missing, "step": 7, "errors": "mark"}
    batch = kl.fit_rolling(frame, 2, **options)
    first = (frame.time >= frame.time[0] + pd.Timedelta("5D")).argmax()
    for i, end in enumerate(range(first, 400, 7)):
        rows = frame[(frame.index <= end) & (frame.time > frame.time[end] - pd.Timedelta("5D"))]
        if len(rows) > 2:
            single = kl.fit(rows[["x0", "x1", "x2"]], 2, weights=rows.w, missing=missing)
            assert_allclose(batch.eigenvalues[i], single.eigenvalues, 1e-9)
    early = kl.fit_rolling(frame[:333], 2, **options)
    assert_array_equal(early.components, batch.components[: len(early)])


def test_windows_that_end_at_the_same_time_score_their_own_last_rows():
    frame = PANEL.reset_index(names="time")
    batch = kl.fit_rolling(frame, 1, window=20, on="time")
    assert frame.time[19:].duplicated().any()
    assert_array_equal(batch.transform(frame[19:]), batch.transform(PANEL.to_numpy()[19:]))


def test_a_wild_row_leaves_no_trace_in_a_long_table_of_many_columns():
    X = np.random.default_rng(1).standard_normal((9000, 40))
    X[10] = 1e12
    batch = kl.fit_rolling(X, 1, window="200s", on=np.arange(9000).astype("M8[s]"), step=9)
    for i in (2, 500, -1):
        end = batch.keys[i].astype(int) + 1
        assert_allclose(batch.eigenvalues[i], kl.fit(X[end - 200 : end], 1).eigenvalues, 1e-10)


@pytest.mark.parametrize("span", ["3D", "2d 24h", "71h60min", dt.timedelta(3), pd.Timedelta("3D"), "2.5D"])
def test_spans_and_times_come_in_any_form(span):
    days, X = [dt.date(2024, 1, day) for day in (1, 2, 4, 5)], [0.0, 2, 6, 7]
    for table in (pl.DataFrame({"day": days, "x": X}), pd.DataFrame({"day": days, "x": X})):
        batch = kl.fit_rolling(table, window=span, on="day")
        assert_allclose(batch.eigenvalues, [[8], [0.5]])
        assert_allclose(np.asarray(batch.transform(table, errors="mark")), [[np.nan], [np.nan], [2], [0.5]])


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (PANEL[::-1], {"window": "5D"}, "index of X is not sorted: .* at row [12]"),
        (PANEL, {"window": 9, "on": np.arange(400) % 50}, "on is not sorted: 0 at row 50"),
        (PANEL.set_axis(PANEL.index.where(np.arange(400) != 7)), {"window": "5D"}, "missing a time at row 7"),
        (PANEL.to_numpy(), {"window": "5D"}, "Pass on="),
        (PANEL.reset_index(drop=True), {"window": "5D"}, "needs times"),
        (PANEL, {"window": "3M"}, "no fixed length"),
        (PANEL, {"window": np.timedelta64(0, "D")}, "above 0"),
        (PANEL, {"window": "99999999999999999999W"}, "less time than one window"),
        (PANEL, {"window": "1h", "min_periods": 99}, "No window holds 99 rows"),
    ],
)
def test_bad_times_and_spans_are_named(X, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kl.fit_rolling(X, **options)
