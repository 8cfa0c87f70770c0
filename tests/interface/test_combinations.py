"""Hard inputs where two features meet: each gets the right answer or a clear error, never a wrong number."""

from decimal import Decimal

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from karhunen.sklearn import PCA
from numpy.testing import assert_allclose, assert_array_equal
from support import B, with_gaps

STEPS = [1, 2, 7, None, 30]
OTHER = [0.5, 1.5, 1.0, 4.0, 2.0]
WITH_GAP = {
    "masked": lambda x: np.ma.masked_equal(np.column_stack([[v or -1 for v in x], np.arange(5)]), -1),
    "list": lambda x: [[v, w] for v, w in zip(x, OTHER, strict=True)],
    "pandas": lambda x: pd.DataFrame({"a": pd.array(x, "Int64"), "b": OTHER}),
    "polars": lambda x: pl.DataFrame({"a": x, "b": OTHER}),
    "arrow": lambda x: pa.table({"a": x, "b": OTHER}),
    "decimal": lambda x: pa.table({"a": [v and Decimal(v) for v in x], "b": OTHER}),
}


@pytest.mark.parametrize("form", WITH_GAP.values(), ids=WITH_GAP)
def test_long_integers_with_a_gap_are_refused_only_if_rounding_them_matters(form):
    def variance(step):
        X = form([v and 2**60 + 1 + v * step for v in STEPS])
        return kl.linalg.covariance(X, weights=[1, 1, 1, 0, 1])[0, 0]

    with pytest.raises(ValueError, match=r"column (0|'a') that differ in digits which float64 lacks"):
        variance(1)
    assert variance(2**40) == pytest.approx(np.var([1, 2, 7, 30], ddof=1) * 2.0**80)
    assert variance(0) == 0


@pytest.mark.parametrize("fit", [kl.fit, PCA().fit])
@pytest.mark.parametrize("first", [2**60, 2**63])
def test_a_list_does_not_silently_round_long_integers(fit, first):
    with pytest.raises(ValueError, match="Subtract the smallest"):
        fit([[first + 1, 0.5], [first + 2, 1.5], [first + 7, 1]])


def test_the_estimator_reads_long_integers_among_objects_exactly():
    steps = np.round(B * 16).astype(np.int64)
    assert_allclose(PCA().fit((steps + 2**60).astype(object)).explained_variance_, kl.fit(steps).eigenvalues)


def test_a_list_of_huge_floats_is_read_as_its_array():
    X = np.column_stack([B[:, 0] * 1024 + 2.0**60, B[:, 1]])
    assert_array_equal(kl.fit(X.tolist()).eigenvalues, kl.fit(X).eigenvalues)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is float64 here")
def test_long_doubles_are_refused_if_only_their_extra_digits_vary():
    assert_allclose(kl.fit(B.astype(np.longdouble) / 3).eigenvalues * 9, kl.fit(B).eigenvalues)
    with pytest.raises(ValueError, match="digits which float64 lacks"):
        kl.fit(B.astype(np.longdouble) + 1e18)


def test_masks_count_at_any_depth_of_a_list():
    hidden = np.ma.masked_greater(np.where(B > 3, 1e20, B), 3)
    nested = [list(part) for part in hidden.reshape(20, 10, 3)]
    expected = kl.fit_tensor(hidden.filled(np.nan).reshape(20, 10, 3), 1, missing="fit")
    assert_array_equal(kl.fit_tensor(nested, 1, missing="fit").magnitudes, expected.magnitudes)
    with pytest.raises(ValueError, match="missing a value"):
        PCA().fit(list(hidden))
    with pytest.raises(TypeError, match="indices must be integers"):
        kl.fit_neighborhoods(B, [np.ma.masked_equal([0, 1, 2, 3], 3)])


def test_one_large_variance_does_not_excuse_an_empty_triangle():
    C = np.cov((B * [1, 1, 1e12]).T)
    with pytest.raises(ValueError, match="not symmetric"):
        kl.fit_covariance(np.tril(C))
    rounded = C * (1 + 1e-14 * np.tri(3))
    assert_allclose(kl.fit_covariance(rounded).eigenvalues, kl.fit_covariance(C).eigenvalues)


def test_a_tensor_matches_scores_by_name_and_returns_a_table():
    X = pd.DataFrame(B, columns=["a", "b", "c"], index=np.arange(200) * 2)
    result = kl.fit_tensor(X, 2)
    restored = result.inverse_transform(result.transform(X)[["PC2", "PC1"]])
    pd.testing.assert_frame_equal(restored, kl.fit(X, 2).reconstruct(X), atol=1e-5)


def test_a_batch_scores_a_dict_by_key():
    tables = {"b": B[:50], "a": B[50:]}
    scores = kl.fit_many(tables).transform({"a": B, "b": B[:9]})
    assert_allclose(scores["a"], kl.fit(tables["a"]).transform(B), atol=1e-12)
    assert_allclose(scores["b"], kl.fit(tables["b"]).transform(B[:9]), atol=1e-12)
    with pytest.raises(ValueError, match="weights lacks the key 'a'"):
        kl.fit_many(tables, weights={"b": np.ones(50)})


def test_a_ragged_first_table_is_named():
    with pytest.raises(ValueError, match=r"stack\[0\] is not rectangular"):
        kl.fit_many([[[1, 2], [3]], B])


def test_class_weights_keep_their_labels_when_the_series_changes():
    labels = np.arange(200) % 3
    pairs = kl.ClassWeights(pd.Series(labels, copy=False))
    expected = kl.fit_pairwise(B, pairs).eigenvalues
    labels[:100] = 0
    assert_array_equal(kl.fit_pairwise(B, pairs).eigenvalues, expected)


def test_no_tensor_term_runs_away_in_the_gaps():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((200, 2)) @ rng.standard_normal((2, 10)) + 0.3 * rng.standard_normal((200, 10))
        assert kl.fit_tensor(with_gaps(X, 0.6, seed), 3, missing="fit").magnitudes.max() < np.linalg.norm(X)
