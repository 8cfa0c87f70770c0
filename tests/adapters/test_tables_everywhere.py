"""Every entry point gives a table the result of its clean array, and holds it to the same rules."""

import karhunen as kl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import correlated

ROWS = 9000
CLEAN = np.rint(correlated(ROWS, 4) * 64) / [1, 64, 64, 1]
GROUPS, WEIGHTS = np.arange(ROWS) % 3, 1.0 + np.arange(ROWS) % 5
FRAME = pd.DataFrame(CLEAN, np.arange(ROWS)[::-1] * 2, [*"abcd"]).astype({"a": "Int64", "c": "Float64", "d": "i2"})
ARROW = pa.concat_tables([pa.table(FRAME)[:4100], pa.table(FRAME)[4100:]])
FORMS = {"pandas": FRAME, "pyarrow": ARROW, "polars": pl.from_arrow(ARROW.select([*"abcd"]), rechunk=False)}
PCA, BATCH = kl.fit(FRAME, 2), kl.fit_groups(FRAME, GROUPS, 2)


def streamed(*chunks, **options):
    moments = kl.Moments()
    for chunk in chunks:
        moments.update(chunk, **options)
    return moments.fit()


#: Calls that take their names from X.
FITS = {
    "fit": lambda X: kl.fit(X, weights=WEIGHTS).loadings,
    "many": lambda X: kl.fit_many([X[:50], X]).components,
    "groups": lambda X: kl.fit_groups(X, GROUPS).components,
    "neighborhoods": lambda X: kl.fit_neighborhoods(X, np.arange(ROWS).reshape(20, -1).T).components,
    "rolling": lambda X: kl.fit_rolling(X, window=50, step=99).components,
    "cell weights": lambda X: kl.fit(X[:99], 1, cell_weights=np.abs(CLEAN[:99])).loadings,
    "tensor": lambda X: kl.fit_tensor(X, 1).magnitudes,
    "class weights": lambda X: kl.fit_pairwise(X[:99], kl.ClassWeights(GROUPS[:99])).eigenvalues,
    "inverse distance": lambda X: kl.fit_pairwise(X[:99], kl.InverseDistance()).loadings,
    "pair weights": lambda X: kl.linalg.pairwise_covariance(X[:99], np.outer(WEIGHTS[:99], WEIGHTS[:99])),
    "stream": lambda X: streamed(X, X[:9]).loadings,
    "covariance": kl.linalg.covariance,
    "parallel": lambda X: kl.select.parallel(X, draws=5),
    "bootstrap": lambda X: kl.stats.bootstrap(X, 2, draws=5).loadings,
    "cluster": lambda X: kl.cluster(X[:99]).heights,
    "supplementary columns": lambda X: kl.stats.supplementary(PCA, CLEAN, X),
}
#: Calls that match X with names that they have.
MATCHES = {
    "transform": PCA.transform,
    "reconstruct": lambda X: PCA.transform(PCA.reconstruct(X)),
    "batch": lambda X: BATCH.transform(X, GROUPS),
    "later chunk": lambda X: streamed(FRAME, X).loadings,
    "later problem": lambda X: kl.fit_many([FRAME, X]).components,
    "rotation": kl.rotate(PCA).transform,
    "regress": lambda X: kl.regress(PCA, X, WEIGHTS).t,
    "predict": kl.regress(PCA, CLEAN, CLEAN[:, 0]).predict,
    "monitor": lambda X: kl.stats.monitor(PCA, X).q_contributions,
    "quality": lambda X: kl.stats.row_quality(PCA, X).cos2,
    "supplementary": lambda X: kl.stats.supplementary(PCA, X, WEIGHTS),
}
#: Calls with a value for each row of FRAME.
ROWWISE = {
    "weights": lambda values: kl.fit(FRAME, weights=values).loadings,
    "counts": lambda values: kl.fit(FRAME, counts=values).loadings,
    "labels": lambda values: kl.fit_groups(FRAME, values).components,
    "classes": lambda values: kl.fit_pairwise(FRAME, kl.ClassWeights(values)).loadings,
    "keys": lambda values: kl.fit_groups(FRAME, WEIGHTS).transform(FRAME, values),
    "group weights": lambda values: kl.fit_groups(FRAME, GROUPS, weights=values).components,
    "problem weights": lambda values: kl.fit_many([FRAME], weights=[values]).components,
    "neighbour weights": lambda values: kl.fit_neighborhoods(FRAME, [range(9)], weights=values).components,
    "window weights": lambda values: kl.fit_rolling(FRAME, window=50, step=999, weights=values).components,
    "stream weights": lambda values: streamed(FRAME, weights=values).loadings,
    "covariance weights": lambda values: kl.linalg.covariance(FRAME, weights=values),
    "y": lambda values: kl.regress(PCA, FRAME, values).t,
    "Y": lambda values: kl.stats.supplementary(PCA, FRAME, values),
    "quality weights": lambda values: kl.stats.row_quality(PCA, FRAME, weights=values).contributions,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", FITS)
def test_a_table_is_fitted_as_its_array(name, form):
    assert_allclose(FITS[name](FORMS[form]), FITS[name](CLEAN), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MATCHES)
def test_a_later_table_is_matched_by_name(name, form):
    frame = FRAME[[*"cadb"]].assign(text="x") if form == "pandas" else FORMS[form].select([*"cadb"])
    assert_allclose(MATCHES[name](frame), MATCHES[name](CLEAN), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("name", FITS | MATCHES)
def test_a_text_column_and_a_null_are_named(name):
    call, gappy = (FITS | MATCHES)[name], FRAME.copy()
    gappy.iloc[7, 2] = pd.NA
    with pytest.raises(TypeError, match="column 'c'"):
        call(FRAME.assign(c="x"))
    with pytest.raises(ValueError, match="row 7, column 'c'"):
        call(gappy)


@pytest.mark.parametrize("name", ROWWISE)
def test_labelled_values_must_have_the_index_of_the_table(name):
    call = ROWWISE[name]
    for values in (pd.Series(WEIGHTS, FRAME.index, "Int64"), pl.Series(WEIGHTS), pa.chunked_array([WEIGHTS])):
        assert_allclose(call(values), call(WEIGHTS), atol=1e-12)
    for index in (FRAME.index[::-1], None):
        with pytest.raises(ValueError, match=r"index of .* differs"):
            call(pd.Series(WEIGHTS, index))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table])
def test_nulls_are_the_gaps_that_are_fitted_and_filled(make):
    holes = np.random.default_rng(0).random((300, 4)) < 0.1
    frame, array = FRAME[:300].mask(holes), np.where(holes, np.nan, CLEAN[:300])
    ours, expected = kl.fit(make(frame), 2, missing="fit"), kl.fit(array, 2, missing="fit")
    assert_allclose(ours.loadings, expected.loadings, rtol=1e-8)
    reordered, rotation = make(frame[[*"cadb"]]), kl.rotate(expected)
    assert type(ours.impute(reordered)) is type(reordered)
    filled = np.column_stack([ours.impute(reordered)[name] for name in "abcd"])
    assert_allclose(filled, expected.impute(array), rtol=1e-7)
    assert_allclose(ours.transform(reordered, missing="fit"), expected.transform(filled), atol=1e-6)
    assert_allclose(kl.rotate(ours).transform(reordered, missing="fit"), rotation.transform(filled), atol=1e-6)


def test_a_table_of_cell_weights_is_matched_by_name_and_index():
    weights = FRAME[:99].abs()
    assert_allclose(kl.fit(FRAME[:99], 1, cell_weights=weights[[*"cadb"]]).loadings, FITS["cell weights"](CLEAN))
    with pytest.raises(ValueError, match="index of cell_weights"):
        kl.fit(FRAME[:99], 1, cell_weights=weights[::-1])


def test_a_prediction_is_a_column_of_the_same_library():
    regression = kl.regress(PCA, FRAME, FRAME[["a"]])
    assert regression.predict(FRAME).index.equals(FRAME.index)
    assert isinstance(regression.predict(FORMS["polars"]), pl.Series)
    assert isinstance(regression.predict(ARROW), pa.Array)


def test_supplementary_columns_keep_their_names():
    correlations = kl.stats.supplementary(PCA, FRAME, FRAME)
    pd.testing.assert_frame_equal(correlations, PCA.table("correlations").to_pandas(), check_names=False)


def test_the_index_that_pyarrow_keeps_is_no_column_of_a_group():
    assert kl.fit_groups(pa.table(FRAME.assign(g=GROUPS).iloc[[0, 3, 1, 4]]), "g").feature_names == tuple("abcd")


@pytest.mark.parametrize(
    "keys",
    [[3, 5, 9], [*"xyz"], pd.date_range("2020", periods=3, unit="s"), pd.date_range("2020", periods=3, tz="UTC")],
)
def test_a_batch_converts_to_a_table_with_its_keys(keys):
    batch = kl.fit_groups(FRAME, pd.Index(keys)[GROUPS], 2)
    assert [*batch.summary().to_pandas().index] == batch.summary().to_polars()["key"].to_list() == [*keys]
    assert_array_equal(batch.summary()["PC2"], batch.table()["PC2"])
    assert_array_equal(batch.table("mean").to_pandas()["c"], batch.mean[:, 2])
    components = batch.table("components")
    assert_array_equal(components.to_pandas().loc[(keys[1], "PC2")], batch.components[1, 1])
    assert components.to_arrow().to_pylist()[3] == {"key": keys[1], "component": "PC2"} | dict(
        zip("abcd", batch.components[1, 1], strict=True)
    )
