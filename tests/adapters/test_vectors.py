"""Columns of vectors, Arrow streams and DLPack tensors give the fit of the array that they hold."""

import tracemalloc
from collections import namedtuple

import containers as c
import dask.dataframe as dd
import karhunen as kl
import karhunen.dask as kd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from karhunen._data import _input, _protocols
from numpy.testing import assert_allclose, assert_array_equal

X = np.random.default_rng(0).standard_normal((40, 5)) * [5, 4, 3, 2, 1]
NAMES = ("x", "v[0]", "v[1]", "v[2]", "v[3]")
each_kind = pytest.mark.parametrize("kind", c.VECTORS)


def table(kind, vectors, **others):
    make = {"arrow": pa.table, "polars": pl.DataFrame, "pandas": pd.DataFrame}[kind.split()[0]]
    return make({**others, "v": c.VECTORS[kind](vectors)})


@each_kind
def test_vectors_in_a_table_count_as_columns_and_are_matched_by_name(kind):
    pca, expected = kl.fit(table(kind, X[:, 1:], x=X[:, 0]), 2), kl.fit(X, 2)
    assert pca.feature_names == NAMES
    assert_allclose(pca.components, expected.components, atol=1e-12)
    later = table(kind, X[:, 1:], note=["text"] * 40, x=X[:, 0])
    scores = pca.transform(later)
    assert type(scores) is type(later)
    assert_allclose(np.asarray(scores), expected.transform(X), atol=1e-12)
    assert pca.transform(later[:0]).shape == (0, 2)
    assert_allclose(np.asarray(pca.transform(pca.reconstruct(later))), np.asarray(scores), atol=1e-12)
    assert kl.fit(later, feature_names=["v"]).feature_names == NAMES[1:]
    for other in (X[:, 2:], X):
        with pytest.raises(ValueError, match=f"length {other.shape[1]} in column 'v', but .* length 4"):
            pca.transform(table(kind, other, x=X[:, 0]))


def test_a_labelled_row_may_hold_a_vector():
    frame = table("pandas arrays", X[:, 1:], x=X[:, 0])
    pca = kl.fit(frame, 2)
    for row in (frame.iloc[3, ::-1], {"v": X[3, 1:].tolist(), "x": X[3, 0]}, next(frame[3:].itertuples())):
        assert_allclose(pca.transform(row), pca.transform(X[3]))
    assert_allclose(pca.transform(frame.to_dict("records")), pca.transform(X))


@pytest.mark.parametrize("kind", ["arrow sliced fixed-size list", "arrow tensor", "polars Array", "arrow list"])
def test_vectors_are_read_in_place(kind):
    frame = table(kind, X)
    assert np.shares_memory(_input.read_rows(frame).cells, _input.read_rows(frame["v"]).cells)


@pytest.mark.parametrize("make", [pa.array, pl.Series, pd.Series, lambda v: pa.chunked_array([v[:9], v[9:]])])
@pytest.mark.parametrize("in_table", [False, True])
def test_a_ragged_vector_is_refused_and_a_null_one_is_a_gap(make, in_table):
    def held(vectors):
        column = make(vectors)
        frame = pd.DataFrame if make is pd.Series else pl.DataFrame if make is pl.Series else pa.table
        return frame({"v": column}) if in_table else column

    rows = X.tolist()
    # The two faults cancel in the number of cells.
    with pytest.raises(ValueError, match=r"length 4 at row 17.*the length 5"):
        kl.fit(held([*rows[:17], rows[17][:4], [*rows[18], 1.0], *rows[19:]]))
    gappy = held([*rows[:17], None, *rows[18:]])
    with pytest.raises(ValueError, match="missing a value at row 17"):
        kl.fit(gappy)
    assert_allclose(kl.fit(gappy, missing="drop").eigenvalues, kl.fit(np.delete(X, 17, 0)).eigenvalues)


def test_tensors_and_nested_lists_are_flattened():
    images = np.arange(240.0).reshape(10, 4, 6) ** 2 % 17
    for column in (pa.FixedShapeTensorArray.from_numpy_ndarray(images), pa.array(images.tolist()), pl.Series(images)):
        assert_array_equal(_input.read_rows(column).cells, images.reshape(10, 24))


@pytest.mark.parametrize("make", [pa.array, pl.Series])
def test_vectors_that_hold_no_table_of_numbers_are_named(make):
    square = [[1, 2], [3, 4]]
    for vectors, error, message in [
        ([square, None, square, [[1, 2], [3]]], ValueError, "length 1 at row 3 in column 'v'"),
        ([["a", "b"]] * 3, TypeError, r"'a' at row 0, column 'v\[0\]'"),
        ([[], None, []], ValueError, "only null or empty vectors in column 'v'"),
    ]:
        with pytest.raises(error, match=message):
            kl.fit((pa.table if make is pa.array else pl.DataFrame)({"v": make(vectors)}))


@pytest.mark.parametrize("kind", ["arrow sliced fixed-size list", "arrow tensor", "polars Array"])
def test_no_rows_of_a_known_length_have_no_scores(kind):
    assert kl.fit(X, 2).transform(c.VECTORS[kind](X)[:0]).shape == (0, 2)


def test_long_chunks_of_vectors_are_checked_as_a_whole():
    rows = np.tile(X, (128, 1)).tolist()
    with pytest.raises(ValueError, match="length 2 at row 5120"):
        kl.fit(pa.table({"v": pa.chunked_array([rows, [[1.0, 2.0], *rows]])}))
    whole = pa.table({"v": pa.chunked_array([rows, rows])})
    assert_allclose(kl.fit(whole, ddof=0).eigenvalues, kl.fit(X, ddof=0).eigenvalues)


def test_a_dask_frame_may_hold_vectors():
    lazy = dd.from_pandas(table("pandas arrow list", X), npartitions=3)
    pca = kd.fit(lazy, 2)
    assert_allclose(kd.transform(pca, lazy).compute(), kl.fit(X, 2).transform(X), atol=1e-12)


def test_a_stream_is_a_table_that_gives_pyarrow_tables():
    frame = pd.DataFrame(X, np.arange(40) ** 2, [*"abcde"])
    pca = kl.fit(pa.table(frame).to_reader(7), 2)
    assert pca.feature_names == (*"abcde",)
    assert pca.transform(c.Stream(pa.table(frame))).equals(pca.transform(pa.table(frame)))


class BrainTensor(c.Tensor):
    """Like PyTorch's of bfloat16, which NumPy cannot convert."""

    def __init__(self, bits, legacy):
        super().__init__(bits)
        self._legacy = legacy

    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**({} if self._legacy else options))
        _protocols.described(capsule).code = 4
        return capsule


def test_half_precision_is_read_in_place_through_dlpack_and_arrow():
    bits, half = (X.astype("f4").view("u4") >> 16).astype("u2"), X.astype("f2")
    brain = (bits.astype("u4") << 16).view("f4")
    field = pa.field("item", pa.binary(2), metadata={"ARROW:extension:name": "lance.bfloat16"})
    lance = pa.FixedSizeListArray.from_arrays(pa.array(bits.ravel()).view(pa.binary(2)), type=pa.list_(field, 5))
    for data, memory, values in [
        (BrainTensor(bits, legacy=False), bits, brain),
        (BrainTensor(bits, legacy=True), bits, brain),
        (lance, bits, brain),
        (c.Tensor(half), half, half),
        (pa.FixedSizeListArray.from_arrays(half.ravel(), 5), half, half),
    ]:
        assert np.shares_memory(_input.read_rows(data).in_place, memory)
        pca = kl.fit(data, 2)
        assert_allclose(pca.eigenvalues, kl.fit(values.astype(float), 2).eigenvalues, rtol=1e-5)
        assert_allclose(pca.transform(data), pca.transform(values.astype(float)), atol=1e-4)
        assert_allclose(kl.cluster(data).heights, kl.cluster(values.astype(float)).heights, rtol=1e-4)


def test_a_tensor_on_another_device_is_refused():
    class Remote(c.Tensor):
        def __dlpack_device__(self):
            return 2, 0

    with pytest.raises(TypeError, match="not in the CPU's memory"):
        kl.fit(Remote(X))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("missing", ["fit", "drop"])
def test_small_integers_with_nulls_are_fitted_without_a_copy_in_float64(make, missing):
    rng = np.random.default_rng(1)
    values = np.where(rng.random((20_000, 20)) < 0.01, np.nan, rng.integers(0, 3, (20_000, 20)))
    frame = make(pd.DataFrame(values).add_prefix("x").astype("Int8"))
    expected = kl.fit(values, 2, missing=missing)
    kl.fit(frame[:2000], 2, missing=missing)
    tracemalloc.start()
    pca = kl.fit(frame, 2, missing=missing)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * values.nbytes
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-9)


@pytest.mark.parametrize("option", ["column_weights", "scale"])
@pytest.mark.parametrize("form", [dict, pd.Series])
def test_a_number_or_a_vector_by_name_spreads_over_a_column_of_vectors(option, form):
    frame = pd.DataFrame({"x": X[:, 0], "v": list(X[:, 1:])})
    for given, spread in ((3, [3] * 4), ([1, 2, 3, 4], [1, 2, 3, 4])):
        pca = kl.fit(frame, **{option: form({"v": given, "x": 2})})
        assert_allclose(pca.eigenvalues, kl.fit(X, **{option: [2, *spread]}).eigenvalues)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_dict_or_a_namedtuple_of_columns_is_a_table(rows):
    pca = kl.fit(X[:, :2], feature_names=["a", "b"])
    columns = {"b": X[:rows, 1].tolist(), "a": X[:rows, 0].tolist()}
    for given in (columns, namedtuple("Columns", columns)(**columns)):
        assert_allclose(pca.transform(given), pca.transform(X[:rows, :2]))


def test_a_cell_of_an_arrow_column_of_vectors_is_a_row():
    pca = kl.fit(column := pa.array(X.tolist()))
    assert_allclose(pca.transform(column[3]), pca.transform(X[3]))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "int4"])
def test_types_of_under_16_bits_are_read_as_float32(name):
    narrow = (X / 3).astype(getattr(pytest.importorskip("ml_dtypes"), name))
    assert_array_equal(kl.fit(narrow).transform(narrow), kl.fit(wide := narrow.astype(np.float32)).transform(wide))


def test_an_arrow_stream_is_fitted_batch_by_batch():
    class Query:
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.Table.from_batches(pa.table({"v": X.tolist()}).to_batches(7)).__arrow_c_stream__()

    assert_allclose(kl.fit_chunks(Query()).eigenvalues, kl.fit(X).eigenvalues)
