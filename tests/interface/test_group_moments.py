"""`GroupMoments` gives the fits of all rows so far, however they arrived."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import karhunen as kl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.standard_normal((120, 3)) * [3, 2, 1] + 1e6, columns=[*"xyz"])
TABLE = TABLE.assign(site=RNG.choice([*"abc"], 120), unit=RNG.integers(2, size=120), w=RNG.random(120))
KEYS = ["site", "unit"]


def summed(table=TABLE):
    return kl.GroupMoments().update(table, KEYS, "w")


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 120), st.sampled_from([1, 0.9, 0.3]), st.booleans()), max_size=6),
    st.sampled_from([1, 1e-170, 1e170]),
    st.sampled_from([{}, {"scale": True}, {"center": False}, {"ddof": 0}]),
)
def test_any_chunking_merging_and_decay_gives_the_fit_of_the_weighted_rows(steps, unit, options):
    X, labels, weights = TABLE[[*"xyz"]].to_numpy() * unit, TABLE.site.to_numpy(), np.ones(120)
    groups, start = kl.GroupMoments(), 0
    for end, factor, merges in [*sorted(steps), (120, 1, False)]:
        chunk = X[start:end], labels[start:end]
        groups = kl.GroupMoments().update(*chunk) + groups if merges else groups.update(*chunk)
        groups.decay(factor)
        weights[:end] *= factor
        start = end
    batch = groups.fit(1, **options)
    for key in "abc":
        single, item = kl.fit(X[labels == key], 1, weights=weights[labels == key], **options), batch.at(key)
        assert_allclose(item.loadings, single.loadings, 1e-8)
        assert_allclose([*item.mean, item.n_samples], [*single.mean, single.n_samples], 1e-14)
        assert_allclose(item._state["effective_size"], single._state["effective_size"], 1e-12)


def test_later_tables_are_matched_by_name_and_may_bring_new_keys():
    table = TABLE.sort_values("site", ascending=False)
    groups = summed(table[:30]).update(table[30:60].iloc[:, ::-1], weights="w") + summed(table[60:].iloc[:, ::-1])
    batch, whole = groups.fit(2), kl.fit_groups(TABLE, KEYS, 2, weights="w")
    assert groups.keys.tolist() == batch.keys.tolist() == whole.keys.tolist()
    assert_array_equal(groups.n_samples, whole.n_samples)
    assert_allclose(batch.transform(TABLE), whole.transform(TABLE), atol=1e-9)
    assert (("a", 1) in groups, ("d", 1) in groups) == (True, False)
    assert_allclose(groups.at(("a", 1)).mean, whole.at(("a", 1)).mean, 1e-15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.assign(y=new.y.where(new.index != 100)), "missing a value at row 100, column 'y'"),
        (lambda new: new.assign(w=-1.0), "weights has -1"),
        (lambda new: new.assign(site=new.site.where(new.index != 5)), "column 'site' of X is missing a value at row 5"),
        (lambda new: new.assign(unit="one"), "does not sort with"),
        (lambda new: new.drop(columns="z"), "no column 'z'"),
    ],
)
def test_a_refused_update_changes_nothing(change, message):
    groups = summed()
    before = pickle.dumps(groups)
    with pytest.raises((TypeError, ValueError), match=message):
        groups.update(change(TABLE.assign(site=TABLE.site + "2")), weights="w")
    assert pickle.dumps(groups) == before
    assert ("a2", 0) not in groups


def test_a_restart_from_a_file_goes_on_with_the_same_bits(tmp_path):
    groups = summed(TABLE[:70].astype({"site": "category"})).decay(0.5)
    groups.save(tmp_path / "state.npz")
    restarted = kl.load(tmp_path / "state.npz", kl.GroupMoments)
    ours, theirs = (x.update(TABLE[70:].astype({"site": "category"}), weights="w").fit() for x in (restarted, groups))
    assert_array_equal(ours.components, theirs.components)
    assert ours.table().to_pandas().index.dtypes["site"] == "category"
    kl.GroupMoments().save(file := io.BytesIO())
    assert len(kl.load(file)) == 0


@pytest.mark.parametrize("name", ["rows", "products", "reference", "keys", "exponents"])
def test_a_file_whose_arrays_disagree_is_refused(name):
    kl.GroupMoments().update(TABLE[[*"xyz"]], TABLE.unit).save(file := io.BytesIO())
    arrays = dict(np.load(io.BytesIO(file.getvalue())))
    np.savez(file := io.BytesIO(), **arrays | {name: arrays[name][1:]})
    with pytest.raises(ValueError, match="damaged"):
        kl.load(file)


def test_a_group_that_is_idle_for_ever_keeps_its_model_until_new_rows_come():
    groups = kl.GroupMoments().update([[0], [2]], [7, 7])
    for _ in range(20):
        groups.decay(1e-300)
    groups.save(file := io.BytesIO())
    assert_allclose(kl.load(file).fit().eigenvalues, [[2]])
    assert_allclose(groups.update([[10], [14]], [7, 7]).fit().eigenvalues, [[8]])
    assert groups.decay(0).fit(errors="mark").ok.tolist() == [False]


def test_float32_rows_keep_their_exact_rank():
    X = (RNG.standard_normal((50, 1)) * [1, 0.3, 0.7] + 5).astype(np.float32)
    for table in (X, pd.DataFrame(X).astype({1: float})):
        expected = kl.Moments().update(table).fit().eigenvalues
        assert_allclose(kl.GroupMoments().update(table, np.zeros(50)).fit().eigenvalues[0], expected)


def test_threads_may_update_one():
    groups = kl.GroupMoments()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: groups.update(TABLE[i::12], KEYS, "w"), range(12)))
    assert_allclose(groups.fit().eigenvalues, summed().fit().eigenvalues, 1e-9)
