"""What pairwise fits take, what they refuse, and what they return."""

import copy
import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import squareform
from support import B, correlated

D = squareform(np.random.default_rng(0).integers(0, 9, 200 * 199 // 2)).astype(float)
LABELS = np.arange(200) % 3
KINDS = [D, sparse.csr_array(D), kl.ClassWeights(LABELS), kl.InverseDistance()]
kinds = pytest.mark.parametrize("pairs", KINDS, ids=["matrix", "graph", "classes", "inverse"])
forms = pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
shapes = pytest.mark.parametrize("X", [B, correlated(200, 201)], ids=["tall", "wide"])


def test_a_matrix_is_read_in_any_type_and_layout():
    expected = kl.linalg.pairwise_covariance(B, D)
    padded = np.pad(D, 3, constant_values=np.nan)
    dense = [D.T, D.astype("f4"), D.astype(">f8"), D.astype("u1"), D.tolist(), padded[3:-3, 3:-3], pd.DataFrame(D)]
    dense += [D.repeat(2, axis=1)[:, ::2], D[::-1, ::-1].copy()[::-1, ::-1]]
    graphs = [sparse.coo_matrix(D), sparse.lil_array(D), sparse.csc_array(D.astype("i2"))]
    for pairs in dense + graphs:
        assert_allclose(kl.linalg.pairwise_covariance(B, pairs), expected, rtol=1e-13)
    assert_allclose(kl.linalg.pairwise_covariance(B, np.broadcast_to(True, D.shape)), np.cov(B.T), atol=1e-13)


@kinds
def test_rows_are_read_in_any_layout_and_tables_keep_their_names(pairs):
    expected = kl.fit_pairwise(B, pairs)
    for X in (np.asfortranarray(B), B.repeat(2, axis=1)[:, ::2], B.tolist()):
        assert_allclose(kl.fit_pairwise(X, pairs).eigenvalues, expected.eigenvalues, rtol=1e-13)
    for frame in (pd.DataFrame(B, columns=list("abc")), pl.DataFrame(B, schema=list("abc"))):
        pca = kl.fit_pairwise(frame, pairs)
        assert pca.feature_names == ("a", "b", "c")
        assert_allclose(pca.transform(frame).to_numpy(), expected.transform(B), atol=1e-12)


@forms
@shapes
@pytest.mark.parametrize("value", [5, -1, 1e300, np.nan, np.inf])
def test_the_diagonal_is_ignored(form, X, value):
    filled = D.copy()
    np.fill_diagonal(filled, value)
    assert_array_equal(kl.fit_pairwise(X, form(filled), 2).eigenvalues, kl.fit_pairwise(X, form(D), 2).eigenvalues)


@forms
@shapes
@pytest.mark.parametrize("place", [(0, 1), (1, 0), (199, 3), (70, 199), (198, 199)])
def test_a_bad_weight_is_named_with_its_place(form, X, place):
    for value, words in [(-1e-30, "not negative"), (np.nan, "not negative"), (np.inf, "finite"), (0.5, "symmetric")]:
        bad = D.copy()
        bad[place] = value
        with pytest.raises(ValueError, match=words) as caught:
            kl.fit_pairwise(X, form(bad), 1)
        assert str(place) in str(caught.value) or (value == 0.5 and str(place[::-1]) in str(caught.value))


@forms
def test_asymmetry_is_found_when_it_is_slight_or_balanced(form):
    slight, cycle = D.copy(), np.roll(np.eye(200), 1, axis=1)
    slight[150, 20] += 1e-7
    for bad in (slight, cycle, D + cycle, np.triu(D), np.tril(D), np.triu(D) * 1e-300):
        with pytest.raises(ValueError, match="not symmetric"):
            kl.linalg.pairwise_covariance(B, form(bad))


@forms
@pytest.mark.parametrize(("dtype", "noise"), [("f8", 1e-15), ("f8", 2e-11), ("f4", 3e-7)])
def test_halves_that_differ_by_rounding_are_accepted(form, dtype, noise):
    rounded = (D * (1 + noise * np.random.default_rng(1).uniform(-1, 1, D.shape))).astype(dtype)
    assert_allclose(
        kl.fit_pairwise(B, form(rounded)).eigenvalues, kl.fit_pairwise(B, D).eigenvalues, rtol=noise + 1e-13
    )


@shapes
def test_weights_that_give_no_pair_any_weight_are_refused(X):
    classes = [(np.zeros(200, int), 0, 1), (np.arange(200), 1, 0), (LABELS, 0, 0)]
    for pairs in [
        0 * D,
        np.eye(200),
        sparse.eye_array(200),
        sparse.csr_array(D.shape),
        *(kl.ClassWeights(*c) for c in classes),
    ]:
        with pytest.raises(ValueError, match="no pair any weight"):
            kl.fit_pairwise(X, pairs)


def test_weights_of_the_wrong_shape_or_kind_are_refused():
    for pairs in (D[1:], D[1:, 1:], D[0], D[None], 1.0, sparse.csr_array(D[:, 1:]), np.empty((0, 0))):
        with pytest.raises(ValueError, match="pairs has the shape"):
            kl.fit_pairwise(B, pairs)
    with pytest.raises(ValueError, match=r"labels has the shape \(199,\), but X has 200 rows"):
        kl.fit_pairwise(B, kl.ClassWeights(LABELS[1:]))
    for pairs in (None, "inverse", kl.InverseDistance, D * 1j):
        with pytest.raises(TypeError, match="pairs"):
            kl.fit_pairwise(B, pairs)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "1", None])
def test_bad_parameters_are_refused_at_once(value):
    for name, make in [
        ("power", kl.InverseDistance),
        *((n, lambda **k: kl.ClassWeights(LABELS, **k)) for n in ("within", "between")),
    ]:
        with pytest.raises((TypeError, ValueError), match=name):
            make(**{name: value})


@kinds
@shapes
def test_bad_rows_are_refused_as_in_a_plain_fit(pairs, X):
    for value, words in [(np.nan, "missing a value"), (np.inf, "infinite value")]:
        bad = X.copy()
        bad[17, 2] = value
        with pytest.raises(ValueError, match=f"{words} at row 17, column 2"):
            kl.fit_pairwise(bad, pairs)
    with pytest.raises(ValueError, match="n_components is 201"):
        kl.fit_pairwise(X, pairs, 201)
    for empty, words in [(X[:1], "1 row"), (X[:0], "(0|no) rows"), (X[:, :0], "no columns")]:
        with pytest.raises(ValueError, match=words):
            kl.fit_pairwise(empty, pairs)


def test_labels_may_be_of_any_sortable_type_but_not_missing():
    expected, names = kl.linalg.pairwise_covariance(B, KINDS[2]), np.array(["x", "yy", "z"])[LABELS]
    for labels in (
        names,
        names.tolist(),
        pd.Series(names),
        pd.Categorical(names),
        pl.Series(names),
        LABELS * 1e-3,
        LABELS * 10**15 - 7,
    ):
        assert_allclose(kl.linalg.pairwise_covariance(B, kl.ClassWeights(labels)), expected, rtol=1e-13)
    for labels in ([1.0, np.nan, 2.0], ["a", None, "b"], np.ma.array([1, 2, 3], mask=[0, 1, 0])):
        with pytest.raises(ValueError, match="row 1"):
            kl.fit_pairwise(B[:3], kl.ClassWeights(labels))


def test_labelled_weights_must_have_the_index_of_the_rows():
    frame = pd.DataFrame(B)[::-1]
    for pairs in (kl.ClassWeights(pd.Series(LABELS)), pd.DataFrame(D)):
        with pytest.raises(ValueError, match="index"):
            kl.fit_pairwise(frame, pairs)


def test_weights_are_immutable_and_survive_pickle():
    labels = LABELS.copy()
    weights = kl.ClassWeights(labels, 0.5)
    expected = kl.linalg.pairwise_covariance(B, weights)
    labels[:100] = 0
    for same in (weights, pickle.loads(pickle.dumps(weights)), copy.deepcopy(weights)):
        assert_array_equal(kl.linalg.pairwise_covariance(B, same), expected)
        assert not same.labels.flags.writeable
    assert repr(pickle.loads(pickle.dumps(kl.InverseDistance(2)))) == "InverseDistance(power=2.0)"
    with pytest.raises(AttributeError):
        weights.within = 1


@kinds
@shapes
def test_significance_tests_refuse_a_pairwise_model_and_its_copies(pairs, X):
    pca = kl.fit_pairwise(X, pairs, 2, scale=True)
    for model in (pca, pca.truncate(1), pca.align(kl.fit(X)), pickle.loads(pickle.dumps(pca))):
        assert model.n_samples == 200
        with pytest.raises(ValueError, match="pair"):
            kl.stats.eigenvalue_intervals(model)


@pytest.mark.parametrize(
    "column",
    [
        np.asarray,
        pl.Series,
        pa.array,
        lambda x: pa.chunked_array([x]),
        lambda x: pd.Series(x, copy=False),
        lambda x: pd.Index(x, copy=False),
        lambda x: pd.arrays.ArrowExtensionArray(pa.array(x)),
        lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(x))),
    ],
)
def test_class_weights_keep_their_labels_when_the_array_under_a_column_changes(column):
    labels = np.arange(200) % 3
    expected, weights = kl.linalg.pairwise_covariance(B, kl.ClassWeights(labels)), kl.ClassWeights(column(labels))
    labels[:100] = 7
    assert_array_equal(kl.linalg.pairwise_covariance(B, weights), expected)


def test_a_graph_of_many_rows_needs_no_square_matrix():
    X = correlated(300_000, 2)
    chain, steps = sparse.diags_array([np.ones(299_999)] * 2, offsets=[-1, 1]), np.diff(X, axis=0)
    assert_allclose(kl.linalg.pairwise_covariance(X, chain), steps.T @ steps / (2 * 299_999), rtol=1e-11)
