"""What programs do with scikit-learn's PCA beyond its documented calls works with ours, and gives the same values."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
from karhunen.sklearn import PCA, _edits
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import B, correlated, rotation

X = correlated(120, 6)
CODES = np.arange(200) % 5
NUMERIC = np.c_[B[:, 0], CODES]


def truncate(pca):
    pca.components_, pca.explained_variance_, pca.n_components_ = pca.components_[:2], pca.explained_variance_[:2], 2


def flip(pca):
    pca.components_[1] *= -1


def stretch(pca):
    pca.components_ = rotation(3, 3) * [1, 2, 3] @ pca.components_


def change_noise(pca):
    pca.noise_variance_ /= 2


def move(pca):
    pca.mean_ += 1


def regularise(pca):
    pca.explained_variance_ = pca.explained_variance_ + 0.5


def assert_same_results(ours, theirs):
    for method in ("transform", "score_samples"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-10)
    for method in ("get_covariance", "get_precision"):
        assert_allclose(getattr(ours, method)(), getattr(theirs, method)(), atol=1e-10)
    scores = theirs.transform(X)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-10)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("edit", [truncate, flip, stretch, change_noise, move, regularise])
def test_every_method_follows_an_edit_made_after_use(edit, whiten):
    pair = PCA(3, whiten=whiten).fit(X), decomposition.PCA(3, whiten=whiten).fit(X)
    for _ in range(2):
        assert_same_results(*pair)
        for pca in pair:
            edit(pca)
    assert_same_results(*pair)


@pytest.mark.parametrize("reach", [lambda pca: pca.components_[:1].T, lambda pca: copy.copy(pca).components_[:1].T])
def test_an_edit_through_an_old_view_takes_effect(reach):
    pca = PCA(2).fit(X)
    before, view = pca.transform(X), reach(pca)
    for sign in (-1, 1, -1):
        pca.transform(X)
        view *= -1
        assert_allclose(pca.transform(X), before * [sign, 1])


@pytest.mark.parametrize("protocol", [4, 5])
def test_scoring_compares_no_components_while_nobody_can_edit_them(protocol, monkeypatch):
    rows = scipy.sparse.random(50, 300, density=0.1, format="csr", random_state=0)
    pca = pickle.loads(pickle.dumps(PCA(5).fit(rows), protocol))
    expected = (rows[:1].toarray() - pca.mean_) @ pca.components_.T
    pca.transform(rows)
    monkeypatch.setattr(_edits, "np", None)
    assert_allclose(pca.transform(rows[:1]), expected)


@pytest.mark.parametrize("whiten", [False, True])
def test_a_model_can_be_rebuilt_from_its_attributes(whiten):
    theirs, ours = decomposition.PCA(3, whiten=whiten).fit(X), PCA(3, whiten=whiten)
    vars(ours).update({name: value for name, value in vars(theirs).items() if name.endswith("_")})
    assert_same_results(pickle.loads(pickle.dumps(ours)), theirs)
    assert_allclose(ours.fit(B).transform(B), theirs.fit(B).transform(B), atol=1e-10)


def test_components_and_a_mean_are_enough_to_score():
    theirs, ours = decomposition.PCA(3).fit(X), PCA()
    ours.components_ = theirs.components_
    with pytest.raises(NotFittedError, match="mean_"):
        ours.transform(X)
    ours.mean_ = theirs.mean_[:5]
    with pytest.raises(ValueError, match="mean_ has 5 values"):
        ours.transform(X)
    ours.mean_ = theirs.mean_
    assert_allclose(ours.inverse_transform(ours.transform(X)), theirs.inverse_transform(theirs.transform(X)))
    with pytest.raises(ValueError, match="explained_variance_ has 0 values"):
        ours.set_params(whiten=True).transform(X)


@pytest.mark.parametrize(
    "given",
    [
        NUMERIC.astype(str),
        NUMERIC.astype(str).astype(object),
        NUMERIC.astype(str).tolist(),
        pd.DataFrame({"a": B[:, 0], "b": pd.Categorical(CODES, [4, 2, 0, 1, 3])}),
        pd.DataFrame({"a": B[:, 0], "b": CODES.astype(str)}),
        pl.DataFrame({"a": B[:, 0], "b": pl.Series(CODES.astype(str), dtype=pl.Categorical)}),
        pa.table({"a": B[:, 0].astype(str), "b": pa.array(CODES).dictionary_encode()}),
    ],
    ids=lambda given: type(given).__module__,
)
def test_numeric_categories_and_numbers_as_text_count_as_their_values(given):
    assert_allclose(PCA().fit(given).transform(given), decomposition.PCA().fit_transform(NUMERIC), atol=1e-10)


def test_a_missing_category_and_a_word_are_refused_by_name():
    with pytest.raises(ValueError, match="missing a value at row 1, column 'b'"):
        PCA().fit(pd.DataFrame({"a": [1, 2, 4], "b": pd.Categorical([3, None, 5])}))
    with pytest.raises(TypeError, match="'b'"):
        PCA().fit(pd.DataFrame({"a": [1, 2, 4], "b": ["3", "four", "5"]}))


def test_weights_reach_the_step_that_requests_them():
    y, counts = B[:, 0] > 0, CODES + 1
    with sklearn.config_context(enable_metadata_routing=True):
        last = LogisticRegression().set_fit_request(sample_weight=True)
        passed = make_pipeline(PCA(2), last).fit(B, y, sample_weight=counts)
        taken = make_pipeline(PCA(2).set_fit_request(sample_weight=True), last).fit(B, y, sample_weight=counts)
    assert (passed[0].n_samples_, taken[0].n_samples_) == (200, counts.sum())


@pytest.mark.parametrize("solver", ["auto", "full", "arpack", "randomized"])
@pytest.mark.parametrize("rows", [X, X.T])
def test_each_svd_solver_keeps_as_many_components_as_in_scikit_learn(rows, solver):
    assert (
        PCA(svd_solver=solver).fit(rows).n_components_ == decomposition.PCA(svd_solver=solver).fit(rows).n_components_
    )


@pytest.mark.parametrize("rows", [X, X.astype("f4"), correlated(300, 80)])
def test_a_share_must_be_exceeded(rows):
    shares = PCA().fit(rows).explained_variance_ratio_.cumsum()[:5]
    assert [PCA(share).fit(rows).n_components_ for share in shares] == [2, 3, 4, 5, 6]
    assert [PCA(share - 1e-5).fit(rows).n_components_ for share in shares] == [1, 2, 3, 4, 5]


def test_the_likelihood_of_sparse_rows_does_not_make_them_dense():
    rows = scipy.sparse.random(10_000, 1000, density=0.002, format="csc", random_state=0)
    pca = PCA(2).fit(rows)
    tracemalloc.start()
    densities = pca.score_samples(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert_allclose(densities[-5:], pca.score_samples(rows[-5:].toarray()))


def test_a_ridge_is_added_to_the_variances_that_whitening_divides_by():
    pca, theirs = PCA(3, whiten=True, ridge=0.5).fit(X), decomposition.PCA(3, whiten=True).fit(X)
    regularise(theirs)
    assert_allclose(pca.fit_transform(X), theirs.transform(X), atol=1e-10)
    assert_allclose(pca.inverse_transform(X[:, :3]), theirs.inverse_transform(X[:, :3]), atol=1e-10)


def test_dead_dimensions_keep_their_variance_and_do_not_swamp_whitened_scores():
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((500, 32)) * np.r_[2e-33, 7e-9, np.full(30, 0.05)]).astype("f4")
    noisy, pca, rebuilt = rows + 1e-4 * rng.standard_normal(rows.shape, "f4"), PCA(whiten=True), PCA(whiten=True)
    assert pca.fit(rows).explained_variance_[30] == pytest.approx(49e-18, rel=0.3, abs=0)
    flip(pca)
    rebuilt.components_, rebuilt.mean_, rebuilt.explained_variance_ = (
        pca.components_,
        pca.mean_,
        pca.explained_variance_,
    )
    assert np.abs([pca.transform(noisy), rebuilt.transform(noisy)]).max() < 6
