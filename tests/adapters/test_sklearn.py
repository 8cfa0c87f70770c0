"""`karhunen.sklearn.PCA` against scikit-learn's own."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from karhunen.sklearn import PCA
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from support import B, assert_orthonormal, correlated, dataset, exact_eigenvalues

ATTRIBUTES = "components explained_variance explained_variance_ratio singular_values mean noise_variance n_components"
FRAME = pd.DataFrame(B, columns=["a", "b", "c"], index=np.arange(200)[::-1])


def assert_same_attributes(ours, theirs, tolerance=1e-10):
    for name in [*ATTRIBUTES.split(), "n_samples", "n_features_in"]:
        actual, expected = getattr(ours, f"{name}_"), getattr(theirs, f"{name}_")
        assert np.shape(actual) == np.shape(expected)
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("estimator", [PCA(), PCA(2, whiten=True, scale=True)], ids=repr)
def test_it_passes_check_estimator(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        "dataframe_column_names_consistency",
        "get_feature_names_out_error",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform_pandas",
        "global_set_output_transform_polars",
    ],
)
def test_it_passes_the_checks_of_names_and_output(check):
    getattr(estimator_checks, f"check_{check}")("PCA", PCA())


def test_it_has_every_parameter_of_scikit_learn_with_the_same_default():
    assert PCA().get_params() == decomposition.PCA().get_params() | {"scale": False, "ridge": 0.0}


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "keep"),
    [
        ((150, 4), None),
        ((150, 4), 0),
        ((300, 10), 3),
        ((300, 10), 0.8),
        ((300, 10), "mle"),
        ((300, 80), 5),
        ((300, 80), 0.7),
        ((30, 90), 4),
    ],
)
def test_values_and_signs_are_those_of_scikit_learn(shape, keep, whiten):
    X, new = correlated(*shape), correlated(7, shape[1], seed=5)
    ours, theirs = PCA(keep, whiten=whiten), decomposition.PCA(keep, whiten=whiten, svd_solver="full")
    assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-10)
    assert_same_attributes(ours, theirs)
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-9)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(ours.get_precision(), theirs.get_precision(), rtol=1e-9, atol=1e-9)
    assert_allclose(ours.score_samples(new), theirs.score_samples(new), rtol=1e-9)
    assert_allclose(ours.score(new), theirs.score(new), rtol=1e-9)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    if keep != 0:
        scores = theirs.transform(new)
        assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_mle_keeps_as_many_as_scikit_learn_in_any_unit(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((60, 14)) + rng.standard_normal((60, seed)) @ rng.normal(0, 0.5, (seed, 14))
    expected = decomposition.PCA("mle").fit(X).n_components_
    assert [PCA("mle").fit(X * unit).n_components_ for unit in (1, 1e-200, 1e200)] == [expected] * 3


def test_mle_finds_an_exact_rank():
    assert PCA("mle").fit(np.c_[B, B.sum(axis=1), np.ones(200)]).n_components_ == 3


def test_wide_rows_keep_as_many_components_as_rows():
    X = correlated(6, 80)
    pca = PCA().fit(X)
    assert_orthonormal(pca.components_)
    assert_allclose(pca.explained_variance_, decomposition.PCA().fit(X).explained_variance_, atol=1e-12)
    assert pca.score(X) == -np.inf
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        pca.get_precision()


def test_float32_stays_float32():
    pca = PCA(2).fit(B.astype("f4"))
    assert pca.components_.dtype == pca.mean_.dtype == pca.transform(B.astype("f4")).dtype == np.float32
    assert_same_attributes(pca, decomposition.PCA(2).fit(B), 1e-5)


@pytest.mark.parametrize("keep", [None, 3])
def test_sparse_rows_give_the_fit_of_scikit_learn(keep):
    X = scipy.sparse.random(200, 70, density=0.2, format="csr", random_state=0)
    ours, theirs = PCA(keep).fit(X), decomposition.PCA(keep, random_state=0).fit(X)
    assert_same_attributes(ours, theirs, 1e-7)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-7)


@pytest.mark.parametrize("X", [B + 1e9, (B * 100).astype("i8") + 2**60, B * [1, 1e6, 1e12]])
def test_hard_inputs_keep_their_accuracy(X):
    for pca in (PCA().fit(X), PCA().fit(X[:90]).partial_fit(X[90:])):
        assert_allclose(pca.explained_variance_, exact_eigenvalues(X), rtol=1e-10)


def test_scale_gives_the_correlations_and_a_density_of_the_rows_as_given():
    X, pca = dataset("wine")[0], PCA(3, scale=True)
    assert_allclose(pca.fit_transform(X), decomposition.PCA(3).fit_transform(X / X.std(axis=0, ddof=1)), atol=1e-10)
    assert_allclose(pca.score_samples(X), multivariate_normal(pca.mean_, pca.get_covariance()).logpdf(X), rtol=1e-8)
    assert_allclose(pca.get_covariance() @ pca.get_precision(), np.eye(13), atol=1e-9)


def test_sample_weight_repeats_rows():
    counts = np.arange(200) % 4
    ours, theirs = PCA(2).fit(B, sample_weight=counts), decomposition.PCA(2).fit(B.repeat(counts, axis=0))
    assert_same_attributes(ours, theirs)
    assert_allclose(ours.score(B, sample_weight=counts), theirs.score(B.repeat(counts, axis=0)))


@pytest.mark.parametrize("total", [0, 0.5, 1, 1 + 1e-15])
def test_sample_weight_that_sums_to_one_or_less_points_to_weights(total):
    with pytest.raises(ValueError, match=r"karhunen.fit\(X, weights="):
        PCA().fit(B, sample_weight=np.full(200, total / 200))


@pytest.mark.parametrize("keep", [None, 0, 2, 0.9, "mle"])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_partial_fit_gives_the_fit_of_all_rows_so_far(keep, scale, first):
    X, counts = correlated(120, 6) + 1e3, np.arange(120) % 3
    pca = getattr(PCA(keep, scale=scale), first)(X[:50], sample_weight=counts[:50])
    for start, stop in [(50, 51), (51, 52), (52, 120)]:
        pca = pickle.loads(pickle.dumps(pca)).partial_fit(X[start:stop], sample_weight=counts[start:stop])
        assert_same_attributes(pca, PCA(keep, scale=scale).fit(X[:stop], sample_weight=counts[:stop]))
    assert_same_attributes(pca.fit(B), PCA(keep, scale=scale).fit(B))


def test_partial_fit_waits_for_enough_rows():
    pca = PCA(3).partial_fit(B[:1]).partial_fit(B[1:2])
    with pytest.raises(NotFittedError, match="2 rows of 3 columns"):
        pca.transform(B)
    assert_same_attributes(pca.partial_fit(B[2:]), PCA(3).fit(B))


def test_partial_fit_refuses_to_go_on_from_a_fit_that_lost_variance():
    X = correlated(200, 70)
    with pytest.raises(ValueError, match="cannot go on from this fit"):
        PCA(2).fit(X).partial_fit(X)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform", "score"])
def test_a_missing_value_is_named_and_changes_nothing(method):
    pca = PCA(2).fit(FRAME)
    before = pickle.dumps(pca)
    with pytest.raises(ValueError, match=r"row 3, column 'b'\. PCA does not accept NaN"):
        getattr(pca, method)(FRAME.mask(B[3, 1] == FRAME))
    assert pickle.dumps(pca) == before


def test_a_masked_cell_is_missing():
    with pytest.raises(ValueError, match="missing a value at row 3, column 1"):
        PCA().fit(np.ma.masked_equal(B, B[3, 1]))


@pytest.mark.parametrize(
    "options", [{"n_components": x} for x in (-1, 4, 1.5, "most", True)] + [{"svd_solver": "x"}, {"whiten": "yes"}]
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        PCA(**options).fit(B)


@pytest.mark.parametrize("whiten", [False, True])
def test_edited_attributes_take_effect_as_in_scikit_learn(whiten):
    pair = PCA(2, whiten=whiten).fit(B), decomposition.PCA(2, whiten=whiten).fit(B)
    for pca in pair:
        pca.components_[1] *= -1
        pca.explained_variance_ *= 2
        pca.mean_ = np.ones(3)
    assert_allclose(*(pca.transform(B) for pca in pair), atol=1e-12)
    assert_allclose(*(pca.inverse_transform(B[:, :2]) for pca in pair), atol=1e-12)


def test_tables_keep_their_names_and_index():
    pca = PCA(2).set_output(transform="pandas")
    expected = decomposition.PCA(2).set_output(transform="pandas").fit_transform(FRAME)
    pd.testing.assert_frame_equal(pca.fit_transform(FRAME), expected)
    assert pca.result_.feature_names == tuple(pca.feature_names_in_) == ("a", "b", "c")


def test_a_table_of_mixed_types_gives_the_arrays_of_its_values():
    frame = FRAME.assign(b=np.arange(200) % 7, c=B[:, 2] > 0)
    ours, theirs = PCA(2).fit(frame[:50]).partial_fit(frame[50:]), decomposition.PCA(2).fit(frame)
    assert_same_attributes(ours, theirs)
    for method in ("transform", "score_samples", "fit_transform"):
        assert_allclose(getattr(ours, method)(frame), getattr(theirs, method)(frame), atol=1e-10)


def test_a_parallel_grid_search_over_a_pipeline_scores_as_with_scikit_learn():
    def scores(pca, jobs):
        pipeline = make_pipeline(StandardScaler(), pca, LogisticRegression())
        search = GridSearchCV(pipeline, {"pca__n_components": [1, 2, 5]}, cv=3, n_jobs=jobs, error_score="raise")
        return search.fit(*dataset("wine")).cv_results_["mean_test_score"]

    assert_allclose(scores(PCA(), 2), scores(decomposition.PCA(), 1))
