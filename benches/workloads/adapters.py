"""The adapters beside what they replace: scikit-learn's estimators, scanpy, and the PCAs of dask-ml and Spark."""

import atexit
import os
import sys
from functools import cache, partial

import numpy as np

from .. import data, peers
from ..case import Case, Workload, fit_flops, lanczos_flops
from ..lazy import LazyModule, dask_array, dask_ml, sklearn
from ..reference import Spectrum

distributed = LazyModule("distributed")
anndata = LazyModule("anndata")
arrow = LazyModule("pyarrow")
scanpy = LazyModule("scanpy")
spark_sql = LazyModule("pyspark.sql")
spark_ml = LazyModule("pyspark.ml.feature")
our_anndata = LazyModule("karhunen.anndata")
our_spark = LazyModule("karhunen.spark")
our_dask = LazyModule("karhunen.dask")
our_sklearn = LazyModule("karhunen.sklearn")


def case(X: np.ndarray, k: int | None, ours, rivals) -> Case:
    return Case(ours, rivals, partial(Spectrum.of_table(X).error, k=k), X.nbytes, fit_flops(*X.shape, k))


def estimator(method: str, n: int, p: int, k: int, order: str) -> Case:
    X = data.table(n, p, order)

    def run(library):
        model = library.PCA(k)
        getattr(model, method)(X)
        return peers.from_estimator(model)

    return case(X, k, partial(run, our_sklearn), {"scikit-learn": partial(run, sklearn)})


def partial_fit(n: int, p: int, chunk_rows: int, order: str) -> Case:
    X = data.table(n, p)
    chunks = [np.asarray(X[rows], order=order) for rows in peers.row_blocks(n, chunk_rows)]

    def run(model):
        for chunk in chunks:
            model.partial_fit(chunk)
        return peers.from_estimator(model)

    return case(X, None, lambda: run(our_sklearn.PCA()), {"scikit-learn": lambda: run(sklearn.IncrementalPCA())})


@cache
def client():
    """Two worker processes of one thread each, on loopback. Only work that names this client goes to them."""
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    connection = distributed.Client(cluster, set_as_default=False)
    atexit.register(cluster.close)
    atexit.register(connection.close)
    return connection


def cluster(n: int, p: int, k: int, blocks: int, order: str) -> Case:
    """The blocks wait in the workers' memory, so that neither side is timed on reading them."""
    X = data.table(n, p)
    pieces = [np.asarray(piece, order=order) for piece in np.array_split(X, blocks)]
    futures = zip(client().scatter(pieces), pieces, strict=True)
    rows = dask_array.concatenate([dask_array.from_delayed(future, x.shape, x.dtype) for future, x in futures])

    def on_cluster(fit, *args, **options):
        with client().as_current():
            return fit(*args, **options)

    rivals = {
        f"dask-ml {solver}": partial(on_cluster, peers.by_estimator, dask_ml, rows, k, svd_solver=solver)
        for solver in ("full", "auto")
    }
    return case(X, k, lambda: on_cluster(our_dask.fit, rows, k), rivals)


def truncated_svd(n: int, p: int, draws: int, k: int, order: str) -> Case:
    X = data.word_counts(n, p, draws, order)
    expected = sklearn.TruncatedSVD(k, algorithm="arpack").fit(X).singular_values_

    def run(library):
        return library.TruncatedSVD(k, algorithm="arpack").fit(X).singular_values_

    def error(values):
        return float(np.abs(values - expected).max() / expected[0])

    rivals = {"scikit-learn arpack": partial(run, sklearn)}
    return Case(partial(run, our_sklearn), rivals, error, 12 * X.nnz, lanczos_flops(X.nnz, k))


def single_cells(n: int, p: int, draws: int, k: int, order: str) -> Case:
    X = data.word_counts(n, p, draws, order).log1p()

    def run(pca):
        pca(adata := anndata.AnnData(X), k)
        return peers.Eigenpairs(adata.uns["pca"]["variance"], adata.varm["PCs"].T)

    rivals, error = {"scanpy": lambda: run(scanpy.pp.pca)}, partial(Spectrum.of_sparse(X, k).error, k=k)
    return Case(lambda: run(our_anndata.pca), rivals, error, 12 * X.nnz, lanczos_flops(X.nnz, k))


def spark(n: int, p: int, k: int, form: str, order: str) -> Case:
    """Two local threads, on loopback. Both sides read one cached frame, which pyspark.ml may have to convert."""
    from pyspark.ml.functions import array_to_vector

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {"spark.driver.host": "127.0.0.1", "spark.driver.memory": "3g", "spark.ui.enabled": "false"}
    settings["spark.ui.showConsoleProgress"] = "false"
    session = spark_sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    X = data.table(n, p)
    table = arrow.table({"x": arrow.ListArray.from_arrays(np.arange(0, X.size + 1, p, dtype=np.int32), X.ravel())})
    frame = session.createDataFrame(table).repartition(4)
    if form == "columns":
        frame = frame.selectExpr(*(f"x[{j}] as x{j}" for j in range(p)))

    def as_vectors(rows):
        if form == "columns":
            return spark_ml.VectorAssembler(inputCols=rows.columns, outputCol="x").transform(rows)
        return rows.select(array_to_vector("x").alias("x"))

    frame = (as_vectors(frame) if form == "vectors" else frame).localCheckpoint()

    def theirs():
        model = spark_ml.PCA(k=k, inputCol="x").fit(frame if form == "vectors" else as_vectors(frame))
        return peers.Eigenpairs(model.explainedVariance.toArray() * total, model.pc.toArray().T)

    total = X.var(axis=0, ddof=1).sum()
    return case(X, k, lambda: our_spark.fit(frame, k), {"pyspark.ml": theirs})


SHAPES = {"tiny": (150, 4, 2), "tall": (1_000_000, 32, 8), "wide": (200, 50_000, 10)}
WORKLOADS = [
    *(
        Workload(f"sklearn-{method}-{name}", 2, partial(estimator, method, *shape))
        for method in ("fit", "fit_transform")
        for name, shape in SHAPES.items()
    ),
    Workload("sklearn-partial_fit", 2, partial(partial_fit, 1_000_000, 32, 10_000)),
    Workload("sklearn-truncated_svd", 2, partial(truncated_svd, 20_000, 30_000, 100, 50)),
    Workload("anndata-20kx2k", 2, partial(single_cells, 20_000, 2_000, 400, 50)),
    Workload("spark-200kx300", 2, partial(spark, 200_000, 300, 10, "vectors")),
    Workload("spark-array-200kx300", 2, partial(spark, 200_000, 300, 10, "array")),
    Workload("spark-columns-200kx300", 2, partial(spark, 200_000, 300, 10, "columns")),
    Workload("dask-2Mx32", 2, partial(cluster, 2_000_000, 32, 8, 16)),
]
