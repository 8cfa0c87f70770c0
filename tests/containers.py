"""The containers in which users hold rows and values, and every public call that takes them."""

import sqlite3
from collections import deque, namedtuple

import dask.array as da
import dask.dataframe as dd
import karhunen as kl
import karhunen.dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
from karhunen.sklearn import PCA
from matplotlib.figure import Figure

N, NAMES = 24, [*"abc"]
#: What lies under a mask. A call that reads it gives a wrong result, not an error.
FILL = 999.0
CLEAN = np.rint(np.random.default_rng(0).standard_normal((N, 3)) @ [[30, 10, 0], [0, 20, 10], [0, 0, 10]])
VALUES = 1.0 + np.arange(N) % 3
FRAME = pd.DataFrame(CLEAN, columns=NAMES)
Record = namedtuple("Record", NAMES[::-1])


def masked(values):
    return np.ma.masked_equal(np.nan_to_num(values, nan=FILL), FILL)


class Variable:
    """Like netCDF4's: only its conversion shows the mask."""

    def __init__(self, values):
        self.values, self.shape = masked(values), np.shape(values)

    def __len__(self):
        return len(self.values)

    def __array__(self, dtype=None, copy=None):
        return self.values


class ForeignTable(Variable):
    """Like a table of Modin or Narwhals."""

    columns = NAMES[::-1]


class Tensor:
    """It has a shape and DLPack, and nothing else."""

    def __init__(self, values):
        self._values, self.shape = np.asarray(values), np.shape(values)

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


class Stream:
    """Like a relation of DuckDB: it has Arrow's stream interface and nothing else."""

    def __init__(self, source):
        self._source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self._source.__arrow_c_stream__(requested_schema)


class Unknown:
    """Like AnnData: it has a length and slices, each of which is another of its kind."""

    def __len__(self):
        return N

    def __getitem__(self, index):
        raise AssertionError("An unknown container was read item by item.")


def odd_bytes(flags):
    """Bool whose true bytes differ, as in Pillow's 1-bit images or a view of a C buffer."""
    return (flags * np.resize(np.array([255, 2, 1, 128, 7], np.uint8), flags.shape)).view(bool)


def arrow(values):
    return pa.array(values, from_pandas=True)


def backward(X):
    return pd.DataFrame(X[:, ::-1], columns=NAMES[::-1])


def sql_row(row):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    found = connection.execute("select ? as c, ? as b, ? as a", row[::-1].tolist()).fetchone()
    connection.close()
    return found


#: Each holds an array of any shape, in which NaN marks the gaps.
ARRAYS = {
    "masked": masked,
    "masked integers": lambda X: masked(X).astype(int),
    "masked on conversion": Variable,
    "list of masked": lambda X: list(masked(X)),
    "list of masked on conversion": lambda X: [Variable(part) for part in X],
    "deque of masked": lambda X: deque(masked(X)),
    "list with None": lambda X: masked(X).tolist(),
    "dlpack": Tensor,
    "lazy masked": lambda X: da.from_array(masked(X), chunks=7, asarray=False),
    "xarray of lazy masked": lambda X: xr.DataArray(da.from_array(masked(X), chunks=7, asarray=False)),
}
#: Each holds rows, with the columns labelled and in reverse order.
TABLES = {
    "pandas": backward,
    "nullable pandas": lambda X: backward(X).astype("Int64"),
    "polars": lambda X: pl.from_pandas(backward(X)).cast(pl.Int64),
    "pyarrow": lambda X: pa.table(backward(X).astype("Int64")),
    "nullable small pandas": lambda X: backward(X).astype("Int16"),
    "small polars": lambda X: pl.from_pandas(backward(X)).cast(pl.Int16),
    "small pyarrow": lambda X: pa.table(backward(X).astype("Int16")),
    "arrow stream": lambda X: Stream(pa.table(backward(X))),
    "xarray": lambda X: xr.DataArray(X[:, ::-1], {"column": NAMES[::-1]}, ["row", "column"]),
    "foreign": lambda X: ForeignTable(X[:, ::-1]),
    "structured": lambda X: backward(X).to_records(index=False),
    "masked structured": lambda X: masked(X[:, ::-1].copy()).view([(name, float) for name in NAMES[::-1]])[:, 0],
    "namedtuples": lambda X: [Record(*row[::-1]) for row in X],
    "list of series": lambda X: [row for _, row in backward(X).iterrows()],
}
#: Each holds rows as one column of vectors, without labels.
VECTORS = {
    "arrow list": lambda X: pa.array(masked(X).tolist()),
    "arrow large list in chunks": lambda X: pa.chunked_array(
        [masked(part).tolist() for part in np.array_split(X, 3)], pa.large_list(pa.float64())
    ),
    "arrow list view": lambda X: pa.array(masked(X).tolist(), pa.list_view(pa.float64())),
    "arrow sliced fixed-size list": lambda X: pa.FixedSizeListArray.from_arrays(
        arrow(np.vstack([X[:2] + 1, X, X[:1]]).ravel()), X.shape[1]
    )[2:-1],
    "arrow tensor": lambda X: pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(X)),
    "polars List": lambda X: pl.Series(masked(X).tolist()),
    "polars Array": lambda X: pl.Series(X),
    "pandas arrays": lambda X: pd.Series(list(X)),
    "pandas lists": lambda X: pd.Series(masked(X).tolist()),
    "pandas arrow list": lambda X: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(masked(X).tolist()))),
}
#: Each holds one row in that way.
ROWS = {
    "namedtuple": lambda row: Record(*row[::-1]),
    "itertuples": lambda row: next(backward(row[None]).itertuples()),
    "dict": lambda row: dict(zip(NAMES[::-1], row[::-1], strict=True)),
    "series": lambda row: backward(row[None]).assign(note="text").iloc[0],
    "lazy series": lambda row: dd.from_pandas(backward(row[None]), npartitions=1).max(),
    "structured": lambda row: TABLES["structured"](row[None])[0],
    "masked structured": lambda row: TABLES["masked structured"](row[None])[0],
    "xarray": lambda row: TABLES["xarray"](row[None])[0],
    "arrow struct": lambda row: TABLES["pyarrow"](row[None]).to_struct_array()[0],
    "sqlite": sql_row,
}
#: Each holds a value for each row.
COLUMNS = ARRAYS | {
    "nullable pandas": lambda v: pd.Series(v).astype("Int64"),
    "pandas categories": lambda v: pd.Series(v).astype("category"),
    "pandas dictionary": lambda v: pd.Series(pd.arrays.ArrowExtensionArray(arrow(v).dictionary_encode("encode"))),
    "polars": lambda v: pl.Series(v, nan_to_null=True).cast(pl.Int64),
    "polars Int128": lambda v: pl.Series(v, nan_to_null=True).cast(pl.Int128),
    "polars decimal": lambda v: pl.Series(v, nan_to_null=True).cast(pl.Decimal(9, 2)),
    "arrow": lambda v: arrow(v).cast(pa.int64()),
    "arrow dictionary": lambda v: pa.chunked_array([arrow(part).dictionary_encode() for part in (v[:7], v[7:])]),
    "arrow dictionary with a null": lambda v: arrow(v).cast(pa.int64()).dictionary_encode("encode"),
    "arrow runs": lambda v: pc.run_end_encode(arrow(v)),
    "arrow stream": lambda v: Stream(pa.chunked_array([arrow(v)])),
    "lazy series": lambda v: dd.from_pandas(pd.Series(v), npartitions=3),
}

MODEL = kl.fit(FRAME, 2)
BATCH, WHOLE = kl.fit_groups(FRAME, VALUES, 2), kl.fit_groups(FRAME, np.zeros(N), 2)
TENSOR, ROTATION, REGRESSION = kl.fit_tensor(FRAME, 2), kl.rotate(MODEL), kl.regress(MODEL, FRAME, VALUES)
ICA, PURSUIT, BOTTLENECK = kl.fit_ica(FRAME), kl.fit_pursuit(FRAME), kl.fit_bottleneck(FRAME, 2)
LAZY, NEIGHBORS = da.from_array(CLEAN, chunks=(7, 3)), np.arange(N).reshape(3, -1)


def drawn(plot, *args, **options):
    """The places and colours of a plot's points, and its texts, as numbers."""
    ax = plot(*args, ax=Figure().add_subplot(), **options)
    parts = [part for dots in ax.collections for part in (dots.get_offsets(), dots.get_facecolor())]
    return np.concatenate([np.ravel(part) for part in [*parts, *(line.get_xydata() for line in ax.lines)]])


#: Calls that take their columns from X. What they return does not depend on the order of those.
FITS = {
    "fit": lambda X: kl.fit(X).eigenvalues,
    "fit_chunks": lambda X: kl.fit_chunks([X, X]).eigenvalues,
    "fit_many": lambda X: kl.fit_many([X, X]).eigenvalues,
    "fit_groups": lambda X: kl.fit_groups(X, VALUES).eigenvalues,
    "fit_neighborhoods": lambda X: kl.fit_neighborhoods(X, NEIGHBORS).eigenvalues,
    "fit_rolling": lambda X: kl.fit_rolling(X, window=9).eigenvalues,
    "fit_pairwise": lambda X: kl.fit_pairwise(X, kl.InverseDistance()).eigenvalues,
    "fit_tensor": lambda X: kl.fit_tensor(X, 1).magnitudes,
    "fit_kernel": lambda X: kl.fit_kernel(X, 2).eigenvalues,
    "fit_ica": lambda X: kl.fit_ica(X, 1).kurtosis,
    "fit_pursuit": lambda X: kl.fit_pursuit(X).index_value,
    "fit_bottleneck": lambda X: kl.fit_bottleneck(X, 3).pca.eigenvalues,
    "fit_curve": lambda X: kl.fit_curve(X, 3, bend=1).explained_variance_ratio,
    "Moments.update": lambda X: kl.Moments().update(X).fit().eigenvalues,
    "linalg.covariance": lambda X: np.trace(kl.linalg.covariance(X)),
    "linalg.pairwise_covariance": lambda X: np.trace(kl.linalg.pairwise_covariance(X, kl.ClassWeights(VALUES))),
    "cluster": lambda X: kl.cluster(X).heights,
    "fit_robust": lambda X: kl.fit_robust(X, 1).eigenvalues,
    "stats.cross_validate": lambda X: kl.stats.cross_validate(X).errors,
    "select.parallel": lambda X: kl.select.parallel(X, draws=5),
    "stats.bootstrap": lambda X: kl.stats.bootstrap(X, 2, draws=5).eigenvalues,
    "stats.supplementary Y": lambda Y: np.sort(np.asarray(kl.stats.supplementary(MODEL, CLEAN, Y)), axis=0),
}
#: Calls that match one row or many with the columns of a model.
SCORES = {
    "PCAResult.transform": MODEL.transform,
    "PCAResult.reconstruct": MODEL.reconstruct,
    "PCAResult.residuals": MODEL.residuals,
    "KernelResult.transform": kl.fit_kernel(FRAME, 2).transform,
    "Rotation.transform": ROTATION.transform,
    "ICAResult.reconstruct": ICA.reconstruct,
    "PursuitResult.transform": PURSUIT.transform,
    "BottleneckResult.transform": BOTTLENECK.transform,
    "Regression.predict": REGRESSION.predict,
    "TensorResult.transform": TENSOR.transform,
    "GraphResult.transform": kl.fit_curve(FRAME, 4).transform,
    "Moments.update later": lambda X: kl.Moments().update(FRAME).update(X).covariance(),
    "stats.monitor": lambda X: kl.stats.monitor(MODEL, X).q,
    "stats.row_quality": lambda X: kl.stats.row_quality(MODEL, X).cos2,
}
#: Calls that match many rows with the columns of a model.
MATCHES = SCORES | {
    "PCABatch.transform": lambda X: BATCH.transform(X, VALUES),
    "PCABatch.transform list": lambda X: WHOLE.transform([X])[0],
    "fit_many later": lambda X: kl.fit_many([FRAME, X]).components,
    "regress": lambda X: kl.regress(MODEL, X, VALUES).t,
    "stats.categories": lambda X: kl.stats.categories(MODEL, X, VALUES).v_test,
    "stats.supplementary": lambda X: kl.stats.supplementary(MODEL, X, VALUES),
    "plot.scores": lambda X: drawn(kl.plot.scores, MODEL, X),
    "plot.biplot": lambda X: drawn(kl.plot.biplot, MODEL, X),
}
#: Calls that match a positive number for each cell with the columns of X.
CELLS = {
    "fit cell_weights": lambda W: kl.fit(FRAME, 1, cell_weights=W).loadings,
    "fit_tensor cell_weights": lambda W: kl.fit_tensor(FRAME, 1, cell_weights=W).magnitudes,
}
#: Calls that take rows by position.
POSITIONAL = {
    "PCAResult.inverse_transform": kl.fit(CLEAN).inverse_transform,
    "TensorResult.inverse_transform": kl.fit_tensor(CLEAN, 3).inverse_transform,
    "rotate": lambda L: kl.rotate(L).loadings,
    "sklearn.PCA.fit": lambda X: PCA().fit(X).components_,
    "sklearn.PCA.transform": PCA(2).fit(CLEAN).transform,
    "sklearn.PCA.score_samples": PCA(2).fit(CLEAN).score_samples,
    "sklearn.PCA.inverse_transform": PCA(3).fit(CLEAN).inverse_transform,
}
#: Calls that take an array of three dimensions.
STACKS = {
    "fit_many": lambda T: kl.fit_many(T).eigenvalues,
    "PCABatch.transform": BATCH.transform,
    "fit_tensor": lambda T: kl.fit_tensor(T, 1).magnitudes,
    "TensorResult.transform": kl.fit_tensor(CLEAN.reshape(3, -1, 3), 1).transform,
}
#: Calls that take a symmetric matrix.
MATRICES = {
    "fit_covariance": lambda C: kl.fit_covariance(C).loadings,
    "linalg.jacobi_eigh": lambda C: kl.linalg.jacobi_eigh(C)[1],
    "linalg.power_eigh": lambda C: kl.linalg.power_eigh(C, 1)[1],
    "fit_pairwise pairs": lambda C: kl.fit_pairwise(CLEAN[:3], C).loadings,
}
#: Calls that take a positive number for each column of FRAME.
COLUMNWISE = {
    "fit scale": lambda s: kl.fit(FRAME, scale=s).loadings,
    "fit column_weights": lambda s: kl.fit(FRAME, column_weights=s).loadings,
    "fit_groups scale": lambda s: kl.fit_groups(FRAME, VALUES, scale=s).components,
    "Moments.fit scale": lambda s: kl.Moments().update(FRAME).fit(scale=s).loadings,
    "dask.fit scale": lambda s: karhunen.dask.fit(dd.from_pandas(FRAME, npartitions=2), scale=s).loadings,
    "fit_covariance mean": lambda s: kl.fit_covariance(FRAME.cov(), mean=s).mean,
    "fit_covariance std": lambda s: kl.fit_covariance(FRAME.corr(), std=s).scale,
}
#: Calls that take a number for each row.
WEIGHTS = {
    "fit weights": lambda w: kl.fit(FRAME, weights=w).loadings,
    "fit_som weights": lambda w: kl.fit_som(FRAME, (2, 2), weights=w).nodes,
    "fit counts": lambda w: kl.fit(FRAME, counts=w).loadings,
    "fit_many weights": lambda w: kl.fit_many([FRAME, FRAME], weights=w).components,
    "fit_many listed weights": lambda w: kl.fit_many([FRAME, FRAME], weights=[None, w]).components,
    "fit_many stack weights": lambda w: kl.fit_many(CLEAN[None], weights=w).components,
    "fit_groups weights": lambda w: kl.fit_groups(FRAME, VALUES, weights=w).components,
    "fit_neighborhoods weights": lambda w: kl.fit_neighborhoods(FRAME, NEIGHBORS, weights=w).components,
    "fit_neighborhoods listed weights": lambda w: (
        kl.fit_neighborhoods(FRAME, [range(N), range(5)], weights=[w, np.ones(5)]).components
    ),
    "fit_rolling weights": lambda w: kl.fit_rolling(FRAME, window=9, weights=w).components,
    "Moments.update weights": lambda w: kl.Moments().update(FRAME, w).covariance(),
    "linalg.covariance counts": lambda w: kl.linalg.covariance(FRAME, counts=w),
    "dask.fit weights": lambda w: karhunen.dask.fit(LAZY, weights=w).loadings,
    "dask.moments counts": lambda w: karhunen.dask.moments(LAZY, counts=w).compute().covariance(),
    "regress y": lambda y: kl.regress(MODEL, FRAME, y).t,
    "stats.row_quality weights": lambda w: kl.stats.row_quality(MODEL, FRAME, weights=w).contributions,
    "sklearn.PCA.fit sample_weight": lambda w: PCA().fit(CLEAN, sample_weight=w).components_,
}
#: Calls that need a label for each row.
LABELS = {
    "fit_groups labels": lambda labels: kl.fit_groups(FRAME, labels).components,
    "ClassWeights": lambda labels: kl.fit_pairwise(FRAME, kl.ClassWeights(labels)).loadings,
    "PCABatch.transform keys": lambda keys: kl.fit_groups(FRAME, np.arange(N) % 4, 2).transform(FRAME, keys),
}
#: Calls that take a label for each row, of which some may be missing.
COLOURS = {
    "plot.scores groups": lambda labels: drawn(kl.plot.scores, MODEL, FRAME, groups=labels),
    "plot.biplot groups": lambda labels: drawn(kl.plot.biplot, MODEL, FRAME, groups=labels),
}
