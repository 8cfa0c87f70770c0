"""What ICA, projection pursuit and bottleneck networks share: tables, files, errors, threads, Ctrl-C and plots."""

import io
import os
import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from karhunen.sklearn import Transformer
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from support import run_python

U = np.random.default_rng(0).uniform(-1, 1, (240, 3))
FRAME = pd.DataFrame({"a": U[:, 0], "b": U[:, 1], "c": U[:, 0] * U[:, 1] + 0.02 * U[:, 2]}, index=np.arange(240) + 100)
PREFIXES = {kl.fit_ica: "IC", kl.fit_pursuit: "PP", kl.fit_bottleneck: "NC"}
RESULTS = {fit: fit(FRAME, 2) for fit in PREFIXES}
each_fit = pytest.mark.parametrize("fit", PREFIXES)


@each_fit
def test_tables_are_matched_by_name_and_come_back_as_tables(fit):
    result, names = RESULTS[fit], [f"{PREFIXES[fit]}{i}" for i in (1, 2)]
    expected, table = result.transform(FRAME.to_numpy()), result.transform(FRAME[["c", "a", "b"]])
    assert (list(table.columns), list(table.index)) == (names, list(FRAME.index))
    assert_allclose(table, expected, atol=1e-13)
    assert result.transform(pl.from_pandas(FRAME)).columns == names
    assert_allclose(result.transform(dict(FRAME.iloc[0])), expected[0], atol=1e-13)
    assert result.transform(FRAME.to_numpy("f4")).dtype == np.float32
    assert result.transform(np.empty((0, 3))).shape == (0, 2)
    assert (result.table().index, result.table().columns) == (("a", "b", "c"), tuple(names))
    if fit is not kl.fit_pursuit:
        pd.testing.assert_frame_equal(result.inverse_transform(table[names[::-1]]), result.reconstruct(FRAME))


@each_fit
def test_a_file_and_a_pickle_give_the_same_bits(fit):
    result = RESULTS[fit]
    result.save(file := io.BytesIO())
    for copy in (kl.load(file, type(result)), pickle.loads(pickle.dumps(result))):
        assert_array_equal(copy.transform(FRAME), result.transform(FRAME))
        assert (repr(copy), repr(copy.summary())) == (repr(result), repr(result.summary()))


@each_fit
def test_bad_input_is_named(fit):
    holed = FRAME.copy()
    holed.iloc[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"missing a value at row 7, column 'b'.*drop"):
        fit(holed, 2)
    with pytest.raises(ValueError, match="missing a value at row 7, column 'b'"):
        RESULTS[fit].transform(holed)
    assert fit(holed, 2, missing="drop").n_samples == 239
    holed.iloc[9, 2] = np.inf
    with pytest.raises(ValueError, match="infinite value at row 9, column 'c'"):
        fit(holed, 2, missing="drop")
    with pytest.raises(ValueError, match="n_components"):
        fit(FRAME, 4)
    with pytest.raises(ValueError, match="has 2 columns"):
        RESULTS[fit].transform(U[:, :2])


def test_a_network_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match="hidden units"):
        kl.fit_bottleneck(FRAME, 2, hidden=10**13)


@each_fit
def test_progress_shows_a_bar_and_changes_nothing(fit, capsys):
    assert_array_equal(fit(FRAME, 2, progress=True).transform(FRAME), RESULTS[fit].transform(FRAME))
    assert capsys.readouterr().err


def test_the_bits_do_not_depend_on_the_threads():
    X, before = np.random.default_rng(0).uniform(-1, 1, (20_000, 14)), kl.build_info()["threads"]
    curved = np.column_stack([X[:1500, :2], X[:1500, 0] * X[:1500, 1] + 0.1 * X[:1500, 2]])
    calls = [(kl.fit_ica, X, 14), (kl.fit_ica, X, 3), (kl.fit_pursuit, X[:5000], 2), (kl.fit_bottleneck, curved, 2)]
    found = []
    try:
        for threads in (1, 3):
            kl.set_threads(threads)
            found.append([fit(rows, count).transform(rows).tobytes() for fit, rows, count in calls])
    finally:
        kl.set_threads(before)
    assert found[0] == found[1]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_each_search():
    code = """
import signal, numpy as np, karhunen as kl

X = np.random.default_rng(0).standard_normal((60_000, 60))
signal.signal(signal.SIGVTALRM, signal.default_int_handler)
for fit, count in ((kl.fit_ica, 60), (kl.fit_pursuit, 60), (kl.fit_bottleneck, 50)):
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.15)
    try:
        fit(X, count)
    except KeyboardInterrupt:
        print("stopped")
"""
    assert run_python(code).split() == ["stopped"] * 3


def test_the_plot_of_sources_has_a_trace_for_each_and_stars_the_normal_ones():
    X = np.random.default_rng(0).standard_normal((3000, 3)) ** [1, 1, 3]
    ica = kl.fit_ica(X)
    ax = kl.plot.sources(ica, X, x=np.arange(3000) / 100, ax=Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["IC1", "IC2*", "IC3*"]
    assert ax.yaxis_inverted()
    for line, source in zip(ax.lines, ica.transform(X).T, strict=True):
        assert np.corrcoef(line.get_ydata(), source)[0, 1] == pytest.approx(-1)
        assert line.get_xdata()[-1] == 29.99


@each_fit
def test_the_plot_of_scores_draws_each_result(fit):
    ax = kl.plot.scores(RESULTS[fit], FRAME, (1, 0), ax=Figure().add_subplot())
    assert (ax.get_xlabel(), ax.get_ylabel()) == (f"{PREFIXES[fit]}2", f"{PREFIXES[fit]}1")
    assert_allclose(ax.collections[0].get_offsets(), RESULTS[fit].transform(FRAME).to_numpy()[:, ::-1])
    with pytest.raises(TypeError, match="X is needed"):
        kl.plot.scores(RESULTS[fit])


@each_fit
def test_a_transformer_gives_the_same_coordinates(fit):
    assert_allclose(Transformer(fit, n_components=2).fit_transform(FRAME), RESULTS[fit].transform(FRAME))
