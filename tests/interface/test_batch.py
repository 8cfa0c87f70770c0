"""Repeated fits: their input, their errors, and what a batch can do."""

import copy
import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import B

STACK = B.reshape(20, 10, 3)
CODES = np.arange(200) % 4
FRAME = pd.DataFrame(B, columns=list("abc"), index=pd.date_range("2020", periods=200))
INDICES = np.arange(200).reshape(20, 10)


def spoilt(array, place, value=np.nan):
    array = np.array(array, float if isinstance(value, float) else None)
    array[place] = value
    return array


@pytest.mark.parametrize(
    "distinct",
    [
        np.array([5, -3, 2**62, -(2**63)]),
        np.array([2**64 - 1, 0, 2**63, 7], np.uint64),
        np.array([0.5, -2.0, -0.0, -np.inf], np.float32),
        np.array(["b", "a", "aa", ""]),
        np.array(["2021-03", "1960-01", "2020-01", "2020-02"], "M8[ns]"),
        pd.array(["b", "a", "d", "c"], "string"),
        pd.array([4, 2, 9, 1], "Int64"),
        pd.Categorical(list("badc")),
        [(2, "a"), (1, "b"), (1, "a"), (3, "z")],
    ],
)
def test_labels_of_any_type_come_out_sorted(distinct):
    labels = distinct * 50 if isinstance(distinct, list) else distinct[CODES]
    batch = kl.fit_groups(B, labels)
    assert list(batch.keys) == sorted(distinct)
    scores = batch.transform(B, labels)
    for code in range(4):
        pca = kl.fit(B[code::4])
        assert_allclose(batch.at(distinct[code]).eigenvalues, pca.eigenvalues)
        assert_allclose(scores[code::4], pca.transform(B[code::4]), atol=1e-12)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_grouped_by_a_column_and_scored_by_name(kind):
    labels = np.array(list("wxyz"))[CODES].tolist()
    table = kind({"a": B[:, 0], "site": labels, "b": B[:, 1], "c": B[:, 2]})
    batch = kl.fit_groups(table, "site", 2)
    assert batch.feature_names == batch[0].feature_names == ("a", "b", "c")
    scores = batch.transform(kind({"c": B[:, 2], "b": B[:, 1], "a": B[:, 0]}), table["site"])
    assert type(scores) is type(table)
    assert_allclose(np.asarray(scores["PC2"]), kl.fit_groups(B, CODES, 2).transform(B, CODES)[:, 1])


def test_windows_of_a_pandas_table_are_keyed_by_its_index():
    batch = kl.fit_rolling(FRAME, 2, window=50, step=10)
    assert_array_equal(batch.keys, FRAME.index[49::10])
    assert batch.transform(FRAME.loc[batch.keys]).index.equals(FRAME.index[49::10])
    for key in (FRAME.index[59], batch.keys[1], "2020-02-29"):
        assert_array_equal(batch.at(key).eigenvalues, batch.eigenvalues[1])


def test_a_dict_of_tables_gives_its_keys_and_is_matched_by_name():
    batch = kl.fit_many({"z": FRAME[:50], "a": FRAME[["c", "a", "b"]][50:]})
    assert batch.keys.tolist() == ["z", "a"]
    assert batch.n_samples.tolist() == [50, 150]
    assert_allclose(batch.components[1], kl.fit(B[50:]).components)
    assert [scores.shape for scores in batch.transform([FRAME[:3], FRAME[:5]])] == [(3, 3), (5, 3)]


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
@pytest.mark.parametrize("scale", [False, True, [1, 2, 3]])
@pytest.mark.parametrize("whiten", [False, True])
def test_scores_are_those_of_each_model(unit, scale, whiten):
    stack = (STACK + 1e6) * unit
    batch = kl.fit_many(stack, 2, scale=scale)
    expected = np.array([kl.fit(X, 2, scale=scale).transform(X, whiten=whiten) for X in stack])
    assert_allclose(batch.transform(stack, whiten=whiten), expected, rtol=0, atol=1e-11 * np.abs(expected).max())
    assert_allclose(batch.transform(stack[:, 4], whiten=whiten), batch.transform(stack, whiten=whiten)[:, 4])


def test_float32_rows_get_float32_scores():
    assert kl.fit_many(STACK).transform(STACK.astype("f4")).dtype == np.float32


def test_marked_problems_are_nan_and_leave_the_others_right():
    stack = spoilt(spoilt(STACK, (3, 2, 1)), (17, 0, 0), np.inf)
    batch, clean = kl.fit_many(stack, errors="mark"), kl.fit_many(STACK)
    assert np.flatnonzero(~batch.ok).tolist() == [3, 17]
    assert "failed=2" in repr(batch)
    for name in ("eigenvalues", "components", "mean", "scale", "total_variance", "explained_variance_ratio"):
        assert np.isnan(getattr(batch, name)[~batch.ok]).all()
        assert_array_equal(getattr(batch, name)[batch.ok], getattr(clean, name)[batch.ok])
    assert_array_equal(np.isnan(batch.transform(stack)).all(axis=(1, 2)), ~batch.ok)
    with pytest.raises(ValueError, match="Problem 3 could not be fitted"):
        batch[3]
    assert kl.fit_many([B[:0], B[:1], B[:2], B], 3, errors="mark").ok.tolist() == [False, False, False, True]


def test_a_row_of_weight_zero_is_ignored_whatever_it_holds():
    weights = spoilt(np.ones(10), 0, 0.0)
    batch = kl.fit_many(spoilt(STACK, np.s_[:, 0]), weights=weights)
    assert_allclose(batch.eigenvalues, kl.fit_many(STACK[:, 1:]).eigenvalues)
    absent = kl.fit_neighborhoods(B, spoilt(INDICES, np.s_[:, 0], 200), weights=np.tile(weights, (20, 1)))
    assert_allclose(absent.eigenvalues, batch.eigenvalues)
    assert kl.fit_many(STACK, weights=np.arange(10) < 3).n_components == 2


def test_neighborhoods_may_differ_in_size():
    lists, weights = [[0, 5, 9, 9], list(range(50)), []], np.linspace(1, 2, 200)
    batch = kl.fit_neighborhoods(B, lists, weights=weights, errors="mark")
    assert batch.n_samples.tolist() == [4, 50, 0]
    assert_allclose(batch.eigenvalues[1], kl.fit(B[:50], weights=weights[:50]).eigenvalues)
    each = kl.fit_neighborhoods(B, lists, weights=[weights[rows] for rows in lists], errors="mark")
    assert_array_equal(each.eigenvalues, batch.eigenvalues)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kl.fit_many(spoilt(STACK, np.s_[7:, 2, 1])), r"Problem 7 .*stack\[7\] is missing .* row 2, column 1"),
        (lambda: kl.fit_many([B, B[:1]]), "Problem 1 .* 1 row"),
        (lambda: kl.fit_many([B, B[:, :2]]), r"stack\[1\] has 2 columns"),
        (lambda: kl.fit_many(B), "3 dimensions"),
        (lambda: kl.fit_many(STACK[:0]), "empty"),
        (lambda: kl.fit_many(STACK, 4), "n_components is 4"),
        (lambda: kl.fit_many(STACK, 0.9), "truncate"),
        (lambda: kl.fit_many(STACK, scale=[1, 2]), "scale has 2 values"),
        (lambda: kl.fit_many(STACK, errors="skip"), "errors must be"),
        (lambda: kl.fit_many(STACK, weights=np.ones(20)), "weights has the shape"),
        (lambda: kl.fit_many(STACK, weights=spoilt(np.ones(10), 4, -1.0), errors="mark"), "-1.0 at index 4"),
        (lambda: kl.fit_groups(spoilt(B, (42, 2), np.inf), list("abcd") * 50), "Group 'c' .* infinite .* row 42"),
        (lambda: kl.fit_groups(B, CODES[1:]), "labels has the shape"),
        (lambda: kl.fit_groups(B, spoilt(CODES, 9)), "labels is missing a value at row 9"),
        (lambda: kl.fit_groups(B, ["a", None] * 100), "labels is missing a value at row 1"),
        (lambda: kl.fit_groups(B, pd.Categorical(["a", None] * 100)), "labels is missing a value at row 1"),
        (lambda: kl.fit_groups(B, np.ma.masked_equal(CODES, 2)), "labels is missing a value at row 2"),
        (lambda: kl.fit_groups(B, ["a", 1] * 100), "sortable"),
        (lambda: kl.fit_groups(FRAME, pd.Series(CODES)), "index of labels differs"),
        (lambda: kl.fit_neighborhoods(B, spoilt(INDICES, (6, 1), 200), errors="mark"), "200 in neighborhood 6"),
        (lambda: kl.fit_neighborhoods(B, [[0, 1], [2, 3, -1]]), "-1 in neighborhood 1"),
        (lambda: kl.fit_neighborhoods(B, INDICES * 1.0), "must be integers"),
        (lambda: kl.fit_neighborhoods(B, INDICES[0]), "a row of numbers"),
        (lambda: kl.fit_rolling(spoilt(B, (20, 1)), window=150), "ends at row 149 .* row 20, column 1"),
        (lambda: kl.fit_rolling(B), "either window"),
        (lambda: kl.fit_rolling(B, window=201), "needs 201"),
        (lambda: kl.fit_rolling(B, window=5, min_periods=6), "min_periods"),
        (lambda: kl.fit_rolling(B, halflife=0), "halflife"),
        (lambda: kl.fit_many(STACK).transform(B), "200 rows, but the batch has 20"),
        (lambda: kl.fit_many(STACK).transform(B, CODES + 17), "keys has 20, but no problem"),
        (lambda: kl.fit_many(STACK).transform(spoilt(STACK, (5, 2, 1))), r"X\[5\] is missing .* row 2, column 1"),
        (lambda: kl.fit_many(STACK)["a"], "batch.at"),
    ],
)
def test_bad_input_gets_an_error_that_names_it(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_result_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(MemoryError, match="GB"):
        kl.fit_many(np.broadcast_to(STACK[0], (10**12, 10, 3)))


def test_a_batch_is_immutable_and_survives_pickle_and_copy():
    batch = kl.fit_groups(FRAME, list("abcd") * 50, 2, scale=True)
    for other in (batch, pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch)):
        assert other.transform(FRAME, list("abcd") * 50).equals(batch.transform(FRAME, list("abcd") * 50))
        assert not any(getattr(other, name).flags.writeable for name in ("eigenvalues", "components", "keys", "ok"))
    with pytest.raises(AttributeError):
        batch.keys = None
    with pytest.raises(IndexError):
        batch[4]


def test_a_state_whose_shapes_disagree_is_refused():
    build, (state, names) = kl.fit_many(STACK).__reduce__()
    for name in [name for name, value in state.items() if isinstance(value, np.ndarray)]:
        with pytest.raises(ValueError, match="shapes"):
            build({**state, name: state[name][1:]}, names)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_large_problems_are_scored_as_their_own_models_score_them(dtype):
    stack = (1000 * np.random.default_rng(5).standard_normal((3, 150, 21)) + 1e5).astype(dtype)
    batch = kl.fit_many(stack, 4, scale=True)
    expected = [pca.transform(rows.astype(float), whiten=True) for pca, rows in zip(batch, stack, strict=True)]
    assert_allclose(batch.transform(stack, whiten=True), expected, atol=1e-6 if dtype == np.float32 else 1e-13)
    spoilt = stack.astype(float)
    spoilt[1, 100, 7] = np.nan
    with pytest.raises(ValueError, match=r"X\[1\] is missing a value at row 100, column 7"):
        batch.transform(spoilt)
    scores = kl.fit_many(spoilt, 4, errors="mark").transform(spoilt)
    assert np.isnan(scores).mean(axis=(1, 2)).tolist() == [0, 1, 0]


def test_each_problem_reports_the_solver_that_ran(tmp_path):
    plain = np.random.default_rng(0).standard_normal((5, 30, 4))
    # Graded columns go to Jacobi in their lane. Huge ones leave the lanes, for the solver that `fit` takes.
    stack = plain * [[[1, 1, 1, 1]], [[1, 1, 1, 1e6]], [[1e200] * 4], [[1, 2, 3, 4]], [[1, 1, 1, 1]]]
    kl.fit_many(stack).save(tmp_path / "batch")
    for batch in (kl.fit_many(stack), kl.load(tmp_path / "batch")):
        assert [pca.solver for pca in batch] == ["eigh", "jacobi", kl.fit(stack[2]).solver, "eigh", "eigh"]
    assert {pca.solver for pca in kl.fit_many(plain[..., :3])} == {"jacobi"}
