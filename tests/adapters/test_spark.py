"""`karhunen.spark` on `local[2]`, against `karhunen.fit`. They are skipped without pyspark or Java."""

from decimal import Decimal

import karhunen as kl
import numpy as np
import pytest
from karhunen.spark import fit, transform
from numpy.testing import assert_allclose
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.functions import col, when
from pyspark.sql.types import ArrayType, DoubleType, StructType
from spark_session import session

RNG = np.random.default_rng(0)
X = RNG.poisson([1, 2, 0.5, 9], (60, 4)) * [1.0, 1.0, 0.25, 1.0]
MASS = RNG.uniform(0.5, 2, 60)
OFFSET = 10**15


def vector(i, row):
    """As `VectorAssembler` does, this mixes dense and sparse vectors. The first partition has only dense ones."""
    return Vectors.dense(row) if i < 20 or i % 2 else Vectors.sparse(4, np.flatnonzero(row), row[row != 0])


@pytest.fixture(scope="module")
def frame():
    spark = session()
    schema = StructType.fromDDL("id string, `a.b` long, b float, `c``` decimal(9,2), d double, mass double")
    schema.add("array", ArrayType(DoubleType())).add("vector", VectorUDT())
    rows = [
        (str(i), OFFSET + int(a), b, Decimal(c), d, MASS[i].item(), [a, b, c, d], vector(i, X[i]))
        for i, (a, b, c, d) in enumerate(X.tolist())
    ]
    partitions = spark.sparkContext.parallelize([rows[:20], [], rows[20:]], 3).flatMap(list)
    return spark.createDataFrame(partitions, schema).cache()


def assert_same_model(pca, expected):
    assert pca.n_samples == expected.n_samples
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-11)
    assert_allclose(pca.components, expected.components, atol=1e-10)


@pytest.mark.parametrize("columns", [["a.b", "b", "c`", "d"], "array", "vector"], ids=str)
def test_each_kind_of_column_is_fitted_and_scored(frame, columns):
    pca, expected = fit(frame, 2, columns=columns, scale=True, weights="mass"), kl.fit(X, 2, scale=True, weights=MASS)
    assert_same_model(pca, expected)
    scored = transform(pca, frame, whiten=True)
    assert scored.columns == [*frame.columns, "PC1", "PC2"]
    assert_allclose(scored.select("PC1", "PC2").collect(), expected.transform(X, whiten=True), atol=1e-10)


def test_a_model_of_an_array_scores_mixed_columns_into_vectors(frame):
    rows = np.column_stack([X, MASS, X])
    scored = transform(pca := kl.fit(rows, 3), frame, columns=["vector", "mass", "array"], output="scores")
    assert_allclose([row.scores.toArray() for row in scored.collect()], pca.transform(rows), atol=1e-10)


def test_null_vectors_are_refused_or_dropped_or_filled(frame):
    gaps = frame.select(when((col("id") >= 20) & (col("id") != 30), col("vector")).alias("x"), "mass")
    with pytest.raises(ValueError, match=r"^In batch 0 of partition 0: frame .* row 0, column 'x"):
        fit(gaps, 2, columns="x")
    pca = fit(gaps, 2, columns="x", missing="drop")
    assert_same_model(pca, kl.fit(X[np.r_[20:30, 31:60]], 2))
    scores = np.array(transform(pca, gaps, missing="fit").select("PC1", "PC2").collect())
    assert_allclose(scores[np.r_[:20, 30]], 0, atol=1e-10)
    assert_allclose(scores[31:], pca.transform(X[31:]), atol=1e-10)


def test_nulls_in_one_column_leave_the_long_integers_of_another_exact(frame):
    gaps = frame.selectExpr(f"`a.b` + {2**60} as long", "d", "if(id = 30, null, cast(b as long)) as short")
    assert_same_model(fit(gaps, missing="drop"), kl.fit(np.delete(X[:, [0, 3, 1]], 30, axis=0)))


def test_the_length_of_batches_is_left_as_it_was(frame):
    setting, conf = "spark.sql.execution.arrow.maxRecordsPerBatch", frame.sparkSession.conf
    wide = frame.selectExpr("concat(array, array, array, array) as x")
    assert fit(wide, 2).n_features == 16
    assert conf.get(setting, None) is None


def test_ragged_arrays_are_refused(frame):
    with pytest.raises(ValueError, match="length 3"):
        fit(frame.selectExpr("slice(array, 1, if(id = 40, 3, 4)) as x"))


def test_wide_sparse_vectors_are_fitted_in_several_passes():
    places, wide = [7, 900, 20_000, 49_999], np.zeros((1, 50_000))
    rows = session().sparkContext.parallelize([(Vectors.sparse(50_000, places, row),) for row in X], 2)
    pca, expected = fit(rows.toDF(StructType().add("x", VectorUDT())), 1), kl.fit(X, 1)
    wide[:, places] = expected.components
    assert_allclose(pca.eigenvalues, expected.eigenvalues, rtol=1e-9)
    assert_allclose(pca.components, wide, atol=1e-8)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda frame: fit(X), TypeError, "must be a pyspark.sql.DataFrame"),
        (lambda frame: fit(frame), TypeError, "'id' of frame holds string"),
        (lambda frame: fit(frame, columns=["e"]), ValueError, "no column 'e'"),
        (lambda frame: fit(frame, columns=["b"], weights="id"), TypeError, "column of numbers"),
        (lambda frame: fit(frame, 3, columns=["b", "d"]), ValueError, "n_components is 3"),
        (lambda frame: transform(kl.fit(X), frame, columns=["b", "d"]), ValueError, "fitted on 4"),
        (lambda frame: transform(kl.fit(X, feature_names=[*"bdef"]), frame), ValueError, "lacks the fitted column 'e'"),
        (lambda frame: transform(kl.fit(X), frame, columns="array", output="D"), ValueError, "already has"),
        (lambda frame: transform(kl.fit(X), frame, columns="array", ridge=1), ValueError, "whiten=True"),
    ],
)
def test_bad_arguments_are_refused_on_the_driver(frame, call, error, words):
    with pytest.raises(error, match=words):
        call(frame)
