"""`TruncatedSVD`, `IncrementalPCA` and `Transformer`, against scikit-learn and LAPACK."""

import pickle

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from karhunen.sklearn import PCA, IncrementalPCA, Transformer, TruncatedSVD
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

WINE, GRAPES = load_wine(return_X_y=True)
TERMS = scipy.sparse.random(60, 40, density=0.2, format="csr", random_state=0)
WIDE = np.random.default_rng(0).normal(size=(40, 1100)) * np.linspace(1, 3, 1100) + 100
SVD_ATTRIBUTES = ["components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"]


def assert_same(ours, theirs, names, tolerance=1e-8):
    for name in names:
        expected = getattr(theirs, name)
        assert np.shape(getattr(ours, name)) == np.shape(expected)
        assert_allclose(getattr(ours, name), expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    "estimator", [TruncatedSVD(), IncrementalPCA(), Transformer(kl.fit, n_components=2, scale=True)], ids=repr
)
def test_each_passes_check_estimator(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    estimator_checks.check_dataframe_column_names_consistency("", estimator)
    estimator_checks.check_transformer_get_feature_names_out_pandas("", estimator)


def test_they_have_the_parameters_of_scikit_learn_with_the_same_defaults():
    assert TruncatedSVD().get_params() == decomposition.TruncatedSVD().get_params()
    assert IncrementalPCA().get_params() == decomposition.IncrementalPCA().get_params() | {"scale": False, "ridge": 0}


@pytest.mark.parametrize("X", [TERMS, TERMS.T, TERMS.toarray(), pd.DataFrame(WINE), WINE.astype(int)], ids=type)
def test_truncated_svd_matches_arpack(X):
    ours, theirs = TruncatedSVD(5), decomposition.TruncatedSVD(5, algorithm="arpack", random_state=0)
    assert_allclose(ours.fit_transform(X), scores := theirs.fit_transform(X.astype(float)), atol=1e-7)
    assert_same(ours, theirs, SVD_ATTRIBUTES)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_shares_of_truncated_svd_do_not_depend_on_the_unit(form, unit):
    usual, extreme = (TruncatedSVD(3).fit(form(TERMS.toarray() * size)) for size in (1, unit))
    assert_allclose(extreme.explained_variance_ratio_, usual.explained_variance_ratio_, rtol=1e-9)
    assert_allclose(extreme.singular_values_ / unit, usual.singular_values_, rtol=1e-9)


def test_truncated_svd_keeps_at_most_a_component_for_each_row():
    assert TruncatedSVD(5).fit(WINE[:3]).components_.shape == (3, 13)
    with pytest.raises(ValueError, match=r"n_components\(14\) must be <= n_features\(13\)"):
        TruncatedSVD(14).fit(WINE)


def test_truncated_svd_follows_its_components():
    fitted, rebuilt = TruncatedSVD(3).fit(TERMS), TruncatedSVD()
    with pytest.raises(NotFittedError):
        rebuilt.transform(TERMS)
    scores = fitted.transform(TERMS)
    fitted.components_[1] *= -1
    rebuilt.components_ = fitted.components_[:2].copy()
    assert_allclose(fitted.transform(TERMS), scores * [1, -1, 1], atol=1e-12)
    assert_allclose(rebuilt.transform(TERMS), scores[:, :2] * [1, -1], atol=1e-12)


@pytest.mark.parametrize("batch_size", [None, 7, 50])
def test_incremental_pca_has_the_shapes_and_column_moments_of_scikit_learn(batch_size):
    ours, theirs = (kind(batch_size=batch_size).fit(WINE) for kind in (IncrementalPCA, decomposition.IncrementalPCA))
    names = ["mean_", "var_", "n_samples_seen_", "n_components_", "batch_size_"]
    assert_same(ours, theirs, names + SVD_ATTRIBUTES * (batch_size != 7))


def test_later_batches_do_not_widen_the_scores():
    assert IncrementalPCA().partial_fit(WINE[:5]).partial_fit(WINE[5:]).transform(WINE).shape == (178, 5)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("X", [WINE, WIDE[:, :100], WIDE], ids=["narrow", "wide", "held back"])
def test_incremental_pca_truncates_nothing_between_batches(X, form):
    ours = IncrementalPCA(3).fit(form(X[:10]))
    for batch in np.array_split(X[10:], 4):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(form(batch))))
        assert ours.n_components_ == 3
    assert_same(ours, decomposition.PCA(3, svd_solver="full").fit(X), [*SVD_ATTRIBUTES, "mean_", "noise_variance_"])
    assert_allclose(ours.var_, X.var(axis=0), rtol=1e-10)


def test_few_wide_rows_take_no_square_matrix():
    assert len(pickle.dumps(IncrementalPCA(2).partial_fit(WIDE))) < 2 * WIDE.nbytes


def test_wide_rows_are_copied_weighed_and_checked_when_they_come():
    stream, buffer, counts = PCA(2), WIDE[:20].copy(), np.arange(20) % 3
    stream.partial_fit(buffer, sample_weight=counts)
    buffer[7, 5] = np.nan
    with pytest.raises(ValueError, match="row 7, column 5"):
        stream.partial_fit(buffer)
    stream.partial_fit(scipy.sparse.csr_array(WIDE[20:]))
    assert_same(stream, PCA(2).fit(np.vstack([WIDE[:20].repeat(counts, axis=0), WIDE[20:]])), SVD_ATTRIBUTES)


def test_held_rows_give_way_to_moments_once_they_are_more():
    X = np.random.default_rng(1).normal(size=(1200, 1025)) * np.r_[9, 7, np.ones(1023)]
    stream = IncrementalPCA(2).partial_fit(X[:600]).partial_fit(X[600:1100]).partial_fit(X[1100:])
    assert_same(stream, PCA(2).fit(X), [*SVD_ATTRIBUTES, "n_samples_seen_"])


def test_a_refused_fit_leaves_incremental_pca_as_it_was():
    pca = IncrementalPCA(3).fit(WINE)
    scores = pca.transform(WINE)
    with pytest.raises(ValueError, match="n_components"):
        pca.fit(WINE[:2, :5])
    assert_array_equal(pca.transform(WINE), scores)


def test_a_search_sets_options_that_the_transformer_was_not_given():
    grid = {"transformer__n_components": [1, 3], "transformer__scale": [False, True]}
    search = GridSearchCV(make_pipeline(Transformer(kl.fit), RidgeClassifier()), grid, cv=3).fit(WINE, GRAPES)
    assert search.best_params_ == {"transformer__n_components": 3, "transformer__scale": True}
    assert_array_equal(search.best_estimator_[0].transform(WINE), kl.fit(WINE, 3, scale=True).transform(WINE))


def test_options_are_parameters_and_attributes():
    step = Transformer(kl.fit, n_components=2)
    step.scale = True
    assert clone(step).get_params() == {"function": kl.fit, "n_components": 2, "scale": True}
    with pytest.raises(ValueError, match="Invalid parameter 'scael'"):
        step.set_params(scael=True)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_transformer_hands_on_tables_and_weights(library):
    frame, weights = library.DataFrame(dict(zip("abc", WINE.T, strict=False))), 1.0 + GRAPES
    step = Transformer(n_components=2).set_output(transform="pandas")
    scores = step.fit_transform(frame, weights=weights)
    assert step.result_.feature_names == ("a", "b", "c")
    assert list(scores) == ["transformer0", "transformer1"]
    assert_allclose(scores, kl.fit(WINE[:, :3], 2, weights=weights).transform(WINE[:, :3]), atol=1e-10)
    assert_allclose(step.inverse_transform(scores), step.result_.reconstruct(WINE[:, :3]))


def test_a_transformer_that_fits_around_gaps_scores_rows_with_gaps():
    X = np.where(np.random.default_rng(0).random(WINE.shape) < 0.05, np.nan, WINE)
    pipeline = make_pipeline(Transformer(n_components=3, scale=True, missing="fit"), RidgeClassifier())
    assert cross_val_score(pipeline, X, GRAPES, cv=2).min() > 0.8
    assert Transformer(n_components=3, missing="drop").fit(X).transform(WINE).shape == (178, 3)


def test_a_function_whose_result_cannot_score_is_refused():
    with pytest.raises(TypeError, match="no transform"):
        Transformer(np.cov).fit(WINE)


@pytest.mark.parametrize("estimator", [PCA(2), TruncatedSVD(2), IncrementalPCA(batch_size=3)], ids=repr)
def test_a_column_of_vectors_counts_as_its_entries(estimator):
    expected = clone(estimator).fit_transform(WINE)
    for rows in (pd.Series(list(WINE)), pl.Series(WINE), pd.DataFrame({"x": list(WINE)})):
        assert_allclose(clone(estimator).fit(rows).transform(rows), expected, atol=1e-9)
