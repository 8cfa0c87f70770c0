"""pandas, polars and pyarrow tables give the results of their clean arrays."""

import io
from datetime import date
from decimal import Decimal

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pytest
from karhunen._data import _columns
from karhunen._data._input import read_rows
from numpy.testing import assert_allclose, assert_array_equal
from support import B, correlated

NAMES = ["a", "b", "c", "flag"]
CLEAN = np.column_stack([np.rint(B[:, 0] * 10), B[:, 1].round(2), np.rint(B[:, 2] * 8) / 8, B[:, 0] > B[:, 1]])
PLAIN = pd.DataFrame(CLEAN, columns=NAMES)
MIXED = PLAIN.astype({"a": "int16", "c": "float32", "flag": bool})
DECIMALS = MIXED.assign(b=[Decimal(f"{x:.2f}") for x in CLEAN[:, 1]])
CSV = MIXED.to_csv(index=False).encode()
SHUFFLED = np.random.default_rng(0).permutation(len(B))

FORMS = {
    "one block": lambda: PLAIN,
    "C order": lambda: pd.DataFrame(CLEAN, columns=NAMES, copy=False),
    "reordered block": lambda: PLAIN[["c", "a", "flag", "b"]][NAMES],
    "reversed block": lambda: PLAIN[NAMES[::-1]].copy().iloc[:, ::-1],
    "mixed": lambda: MIXED,
    "own index": lambda: MIXED.set_axis(SHUFFLED),
    "nullable": lambda: MIXED.convert_dtypes(),
    "arrow-backed": lambda: pa.table(DECIMALS).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda: MIXED.astype(object),
    "decimals": lambda: DECIMALS,
    "sparse columns": lambda: PLAIN.astype(pd.SparseDtype(float, 0)),
    "float16": lambda: MIXED.astype({"c": "float16"}),
    "pandas csv": lambda: pd.read_csv(io.BytesIO(CSV)),
    "pandas nullable csv": lambda: pd.read_csv(io.BytesIO(CSV), dtype_backend="numpy_nullable"),
    "pandas arrow csv": lambda: pd.read_csv(io.BytesIO(CSV), dtype_backend="pyarrow", engine="pyarrow"),
    "polars": lambda: pl.from_pandas(MIXED),
    "polars csv": lambda: pl.read_csv(CSV),
    "polars chunks": lambda: pl.concat([pl.from_pandas(MIXED[:70]), pl.from_pandas(MIXED[70:])], rechunk=False),
    "polars wide types": lambda: pl.from_pandas(DECIMALS).cast({"a": pl.Int128}),
    "arrow": lambda: pa.table(DECIMALS),
    "arrow csv": lambda: pa.csv.read_csv(io.BytesIO(CSV)),
    "arrow chunks": lambda: pa.concat_tables([pa.table(MIXED)[:70], pa.table(MIXED)[70:]]),
    "arrow with an index": lambda: pa.table(MIXED.set_axis(SHUFFLED)),
    "record batch": lambda: pa.RecordBatch.from_pandas(MIXED),
}
each_library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_result_of_its_clean_array_in_its_own_kind(form):
    frame, expected = FORMS[form](), kl.fit(CLEAN, 3, scale=True)
    assert_array_equal(read_rows(frame).array(), CLEAN)
    pca = kl.fit(frame, 3, scale=True)
    assert pca.feature_names == tuple(NAMES)
    assert_allclose(pca.loadings, expected.loadings, atol=1e-13)
    for method, names in (("transform", ["PC1", "PC2", "PC3"]), ("residuals", NAMES)):
        result = getattr(pca, method)(frame)
        assert type(result) is type(frame)
        assert read_rows(result).names == tuple(names)
        assert_allclose(read_rows(result).array(), getattr(expected, method)(CLEAN), atol=1e-12)
        assert not isinstance(frame, pd.DataFrame) or result.index.equals(frame.index)


@pytest.mark.parametrize("form", ["one block", "C order", "mixed", "nullable", "polars", "arrow csv"])
def test_columns_are_read_in_place(form):
    frame = FORMS[form]()
    first, second = (read_rows(frame, names=("b", "a")).cells for _ in range(2))
    assert all(map(np.shares_memory, first, second))


def chunked(library, columns, cuts):
    """A table whose columns are cut at different rows."""
    table = pa.table({f"c{j}": pa.chunked_array(np.split(x, cuts[j % 2])) for j, x in enumerate(columns)})
    return pl.from_arrow(table, rechunk=False) if library == "polars" else table


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
@pytest.mark.parametrize("dtypes", [["f8"], ["f4"], ["f8", "i8", "f4"]])
def test_long_chunks_are_read_in_place_and_give_the_bits_of_whole_columns(library, dtypes):
    columns = [(x * 100).astype(dtypes[j % len(dtypes)]) for j, x in enumerate(correlated(40_000, 11).T)]
    frame = chunked(library, columns, ([0, 9001, 9002, 9005, 30_000], [9001, 20_480]))
    whole = chunked(library, columns, ([], []))
    assert np.shares_memory(read_rows(frame).in_place[-1][3], columns[3])
    for options in ({}, {"scale": True, "weights": np.arange(40_000) % 3}, {"solver": "krylov"}):
        assert_array_equal(kl.fit(frame, 2, **options).components, kl.fit(whole, 2, **options).components)
    pca = kl.fit(whole[:99].select(["c9", "c2", "c4"]) if library == "polars" else whole, 2)
    for call in (pca.transform, pca.residuals, kl.linalg.covariance, lambda X: kl.stats.monitor(pca, X).q):
        assert_array_equal(call(frame), call(whole))
    assert_array_equal(read_rows(frame).array(), np.transpose(columns))


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
@pytest.mark.parametrize("kind", [float, int])
def test_a_null_in_a_later_chunk_has_its_row_in_the_whole_table(library, kind):
    column = np.array([kind(i) if i != 9003 else None for i in range(20_000)])
    with pytest.raises(ValueError, match="row 9003, column 'c1'"):
        kl.fit(chunked(library, [np.arange(20_000), column], ([9001], [9001])))


def test_a_frame_around_an_array_goes_as_that_array():
    cells = read_rows(FORMS["C order"]()).cells
    assert cells.flags.c_contiguous
    assert np.shares_memory(cells, CLEAN)


def test_a_pandas_without_blocks_is_read_through_its_public_interface():
    class Public:
        columns, items = MIXED.columns, MIXED.items

    assert_array_equal(np.transpose(_columns._pandas(Public, "X", None)[0]), CLEAN)


@pytest.mark.parametrize("order", [[3, 2, 1, 0], [2, 0, 3, 1], [1, 0, 2, 3]])
@each_library
def test_columns_are_matched_by_name_and_extra_ones_ignored(make, order):
    pca = kl.fit(PLAIN, 2)
    for extra in ({}, {"more": CLEAN[:, 0]}, {"text": ["x"] * len(B)}):
        frame = make(extra | {NAMES[j]: CLEAN[:, j] for j in order})
        assert_allclose(np.asarray(pca.transform(frame)), pca.transform(CLEAN), atol=1e-12)
    with pytest.raises(ValueError, match="no column 'c'"):
        pca.transform(make(dict.fromkeys(["a", "b", "C", "flag"], CLEAN[:, 0])))


@pytest.mark.parametrize(
    "names",
    [
        [3, 1, 0, 2],
        [0.5, np.nan, 2.0, 3.0],
        ["1", 1, None, (1, 2)],
        pd.MultiIndex.from_product([["x", "y"], [1, 2]]),
        pd.date_range("2020", periods=4),
    ],
)
def test_names_may_have_any_type(names):
    frame = PLAIN.set_axis(names, axis=1)
    pca = kl.fit(frame)
    assert_allclose(pca.transform(frame.iloc[:, [2, 0, 3, 1]]), pca.transform(CLEAN), atol=1e-12)
    assert_allclose(pca.transform(frame.iloc[0, ::-1]), pca.transform(CLEAN[0]), atol=1e-12)
    pd.testing.assert_frame_equal(pca.inverse_transform(pca.transform(frame)), frame, atol=1e-12, check_freq=False)
    assert pca.table().to_pandas().index.equals(frame.columns)
    assert pca.table().to_polars().shape == pca.table().to_arrow().shape == (4, 5)


def test_numbers_as_names_match_their_text():
    pca = kl.fit(pd.DataFrame(CLEAN))
    frame = pl.DataFrame({str(j): CLEAN[:, j] for j in (3, 1, 0, 2)})
    assert_allclose(pca.transform(frame).to_numpy(), pca.transform(CLEAN), atol=1e-12)


def test_a_series_or_a_dict_is_one_row_matched_by_name():
    pca, numbered = kl.fit(PLAIN, 2), kl.fit(pd.DataFrame(CLEAN).iloc[:, ::-1], 2)
    for row in (
        MIXED.iloc[5, ::-1],
        MIXED.assign(text="x").iloc[5],
        MIXED.iloc[5, ::-1].to_dict(),
        pd.Series(CLEAN[5]),
    ):
        assert_allclose(pca.transform(row), pca.transform(CLEAN[5]))
    assert_allclose(numbered.transform(pd.Series(CLEAN[5])), pca.transform(CLEAN[5]))
    assert_allclose(kl.fit(PLAIN, scale=PLAIN.std()[::-1]).eigenvalues, kl.fit(CLEAN, scale=True).eigenvalues)


def test_duplicated_names_are_refused():
    for frame in (PLAIN.set_axis([*"abca"], axis=1), pa.table(list(CLEAN.T), names=[*"abca"])):
        for call in (kl.fit, kl.fit(PLAIN[["a", "b"]]).transform):
            with pytest.raises(ValueError, match="2 columns named 'a'"):
                call(frame)


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype="Int64"),
        lambda columns: pd.DataFrame(columns, dtype="int64[pyarrow]"),
        lambda columns: pd.DataFrame(columns, dtype=object),
        pl.DataFrame,
        pa.table,
    ],
)
def test_integers_beyond_float64_keep_their_last_digits(make):
    small = CLEAN[:, [0, 3]].astype(np.int64)
    frame = make({"a": small[:, 0] + 2**60, "b": small[:, 1]})
    assert_allclose(kl.fit(frame).eigenvalues, kl.fit(small).eigenvalues, rtol=1e-12)


@pytest.mark.parametrize("cells", [[1, 2, None], [1.5, 2.5, None], [True, False, None], [Decimal(1), Decimal(2), None]])
@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame,
        pa.table,
    ],
)
def test_a_null_is_a_missing_value_with_its_place(make, cells):
    with pytest.raises(ValueError, match="missing a value at row 2, column 'ozone'"):
        kl.fit(make({"wind": [1.0, 2.0, 4.0], "ozone": cells}))


@each_library
@pytest.mark.parametrize("cells", [["1", "2", "x"], [date(2020, 1, 1)] * 3, [{"a": 1}] * 3])
def test_a_column_that_holds_no_numbers_is_named(make, cells):
    with pytest.raises(TypeError, match="column 'site'"):
        kl.fit(make({"wind": [1.0, 2.0, 4.0], "site": cells}))


@pytest.mark.parametrize(
    "cells",
    [
        pd.Categorical([1, 2, 1]),
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.period_range("2020", periods=3),
        pd.to_timedelta([1, 2, 3]),
        pd.array(["1", "2", "3"], "string[python]"),
        [1j, 2, 3],
    ],
)
def test_categories_times_and_complex_numbers_are_named(cells):
    for others in ({}, {"wind": [1.0, 2.0, 4.0]}):
        with pytest.raises(TypeError, match="column 'site'"):
            kl.fit(pd.DataFrame(others | {"site": cells}))


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, pa.csv.read_csv])
@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (b"a,b\n1,2\n3,?\n5,7\n", TypeError, r"column 'b' \(row 1 is '\?'\)"),
        (b'a,b\n1,"2,5"\n3,4\n', TypeError, r"column 'b' \(row 0 is '2,5'\)"),
        (b"a;b\n1;2\n3;4\n", TypeError, "column 'a;b'"),
        (b"a,b\n1,2\n3,\n5,7\n", ValueError, "missing a value at row 1, column 'b'"),
        (b"a,b\n1,\n3,\n", ValueError, "missing a value at row 0, column 'b'"),
        (b"a,b\n", ValueError, "no rows"),
    ],
)
def test_an_untidy_file_gets_an_error_that_names_the_cell(read, text, error, message):
    with pytest.raises(error, match=message):
        kl.fit(read(io.BytesIO(text)))


def test_padded_numbers_that_were_read_as_text_are_shown():
    with pytest.raises(TypeError, match="its numbers are text, such as ' 2'"):
        kl.fit(pl.read_csv(b"a,b\n1, 2\n3, 5\n"))


@each_library
def test_an_empty_table_cannot_be_fitted_but_can_be_scored(make):
    with pytest.raises(ValueError, match=r"no (rows|columns)"):
        kl.fit(make({}))
    assert kl.fit(PLAIN, 2).transform(make(dict.fromkeys(NAMES, np.empty(0)))).shape == (0, 2)


def test_a_lazy_table_is_refused_with_the_call_that_loads_it():
    table = pa.table(PLAIN)
    lazy = {
        "collect": pl.from_arrow(table).lazy(),
        "to_table": pa.dataset.dataset(table),
    }
    for call, frame in lazy.items():
        with pytest.raises(TypeError, match=rf"lazy .* X\.{call}\(\)"):
            kl.fit(frame)


@each_library
def test_float32_columns_give_float32_scores(make):
    frame = make(dict(zip(NAMES, CLEAN.T.astype("f4"), strict=True)))
    assert np.asarray(kl.fit(frame, 2).transform(frame)).dtype == np.float32


def test_naming_the_columns_of_one_result_does_not_touch_the_next():
    pca = kl.fit(PLAIN, 2)
    pca.transform(PLAIN).columns.name = "mine"
    assert pca.transform(PLAIN).columns.name is None
