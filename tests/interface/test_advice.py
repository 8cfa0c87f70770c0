"""After the advice of an error message is followed, the call works and is right."""

import io

import dask.array as da
import dask.dataframe as dd
import karhunen as kl
import karhunen.dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import xarray as xr
from karhunen.sklearn import PCA
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

X = np.random.default_rng(0).standard_normal((60, 4)) @ [[3, 1, 0, 1], [0, 2, 1, 0], [0, 0, 1, 1], [0, 0, 0, 0.5]] + 5
FRAME, W, GROUPS = pd.DataFrame(X, columns=[*"abcd"]), 1.0 + np.arange(60) % 4, np.arange(60) % 3
GAP, HUGE, WHOLE = X.copy(), X.copy(), np.arange(60) > 0
GAP[0, 1], HUGE[0, 1] = np.nan, np.inf
DEPENDENT = np.column_stack([X, X[:, 0] + X[:, 1]])
C, R, MODEL = np.cov(X.T), np.corrcoef(X.T), kl.fit(X, 2)
BATCH, SITES = kl.fit_groups(FRAME.assign(site=GROUPS), "site", 2), kl.fit_groups(FRAME, GROUPS + 7, 2)
FIELD = xr.DataArray(X.reshape(15, 4, 4), {"x": [*"abcd"]}, ["time", "y", "x"])
LAZY = da.from_array(X, chunks=(20, 4))
TRIANGLE, RUN = np.triu(np.outer(W, W)), [[1, 2, 3, 4, 5, 60]]


def spectrum(rows, **options):
    return np.linalg.eigvalsh(np.atleast_2d(np.cov(rows.T, **options)))[::-1]


def scores(pca, rows):
    return (rows - pca.mean) / pca.scale @ pca.components.T


def own_scores(batch):
    return [scores(batch[i], X[i]) for i in range(3)]


def points(*args, projection=None, **options):
    ax = kl.plot.scores(*args, ax=Figure().add_subplot(projection=projection), **options)
    return ax.collections[0].get_offsets()


def saved(result):
    result.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def unknown_length():
    return LAZY[LAZY[:, 0] > -99]


def case(advice, refused, followed, expected, tolerance=1e-7):
    return pytest.param(advice, refused, followed, expected, tolerance, id=advice)


#: One gap in 240 cells moves an estimate by no more than this share.
ONE_GAP = 0.05
#: Rows of rank 2, whose other cells determine a gap.
FLAT = MODEL.reconstruct(X)
PLANE, FLAT_GAP = kl.fit(FLAT, 2), FLAT + 0 * GAP
INPUT = [
    case("X.reshape(-1, 1)", lambda: kl.fit(W), lambda: kl.fit(W.reshape(-1, 1)).eigenvalues, W.var(ddof=1)),
    case(
        "np.asarray(X).reshape(-1, 1)",
        lambda: kl.fit(pd.Series(W)),
        lambda: kl.fit(np.asarray(pd.Series(W)).reshape(-1, 1)).eigenvalues,
        W.var(ddof=1),
    ),
    case(
        "X.collect()",
        lambda: kl.fit(pl.LazyFrame(X)),
        lambda: kl.fit(pl.LazyFrame(X).collect()).eigenvalues,
        spectrum(X),
    ),
    case(
        "X.to_batches to kl.fit_chunks",
        lambda: kl.fit(pa.dataset.dataset(pa.table(FRAME))),
        lambda: kl.fit_chunks(pa.dataset.dataset(pa.table(FRAME)).to_batches).eigenvalues,
        spectrum(X),
    ),
    case(
        "X.to_table()",
        lambda: kl.fit(pyarrow.dataset.dataset(pa.table(FRAME))),
        lambda: kl.fit(pyarrow.dataset.dataset(pa.table(FRAME)).to_table()).eigenvalues,
        spectrum(X),
    ),
    case(
        "X.compute(), or use karhunen.dask",
        lambda: kl.fit(dd.from_pandas(FRAME, 2)),
        lambda: [
            kl.fit(dd.from_pandas(FRAME, 2).compute()).spectrum,
            karhunen.dask.fit(dd.from_pandas(FRAME, 2)).spectrum,
        ],
        spectrum(X),
    ),
    case(
        "weights.loc[X.index]",
        lambda: kl.fit(FRAME, weights=pd.Series(W)[::-1]),
        lambda: kl.fit(FRAME, weights=pd.Series(W)[::-1].loc[FRAME.index]).eigenvalues,
        spectrum(X, aweights=W),
    ),
    case(
        "Pass weights.to_numpy() to match by position",
        lambda: kl.fit(FRAME, weights=pd.Series(W, GROUPS)),
        lambda: kl.fit(FRAME, weights=pd.Series(W, GROUPS).to_numpy()).eigenvalues,
        spectrum(X, aweights=W),
    ),
    case(
        "weights.loc[X.indexes['dim_0']]",
        lambda: kl.fit(xr.DataArray(FRAME), weights=xr.DataArray(pd.Series(W))[::-1]),
        lambda: (
            kl.fit(
                xr.DataArray(FRAME), weights=xr.DataArray(pd.Series(W))[::-1].loc[xr.DataArray(FRAME).indexes["dim_0"]]
            ).eigenvalues
        ),
        spectrum(X, aweights=W),
    ),
    case(
        "pass T.to_numpy()",
        lambda: kl.fit_tensor(FIELD, 1),
        lambda: kl.fit_tensor(FIELD.to_numpy(), 1).mean,
        X.reshape(15, 4, 4).mean(axis=0),
    ),
    case(
        "Pass X.toarray()",
        lambda: kl.fit_groups(sparse.csr_array(X), GROUPS),
        lambda: kl.fit_groups(sparse.csr_array(X).toarray(), GROUPS).eigenvalues[0],
        spectrum(X[::3]),
    ),
    case(
        "compute_chunk_sizes()",
        lambda: karhunen.dask.fit(unknown_length(), weights=W),
        lambda: karhunen.dask.fit(unknown_length().compute_chunk_sizes(), weights=W).eigenvalues,
        spectrum(X, aweights=W),
    ),
    case("use karhunen.fit", lambda: karhunen.dask.fit(X), lambda: kl.fit(X).eigenvalues, spectrum(X)),
    case(
        "Pass kind=kl.PCAResult",
        lambda: kl.load(saved(MODEL), kind=kl.PCABatch),
        lambda: kl.load(saved(MODEL), kind=kl.PCAResult).eigenvalues,
        spectrum(X)[:2],
    ),
]
GAPS = [
    case(
        'Pass missing="fit" to fit around gaps',
        lambda: kl.fit(GAP, 2),
        lambda: kl.fit(GAP, 2, missing="fit").eigenvalues,
        spectrum(X)[:2],
        ONE_GAP,
    ),
    case(
        'use X.toarray() and pass missing="fit" to fit',
        lambda: kl.fit(sparse.csr_array(GAP), 2),
        lambda: kl.fit(sparse.csr_array(GAP).toarray(), 2, missing="fit").eigenvalues,
        spectrum(X)[:2],
        ONE_GAP,
    ),
    case(
        "give the cell a weight of 0",
        lambda: kl.fit(GAP, 2, cell_weights=np.ones_like(X)),
        lambda: kl.fit(GAP, 2, cell_weights=~np.isnan(GAP)).eigenvalues,
        spectrum(X)[:2],
        ONE_GAP,
    ),
    case(
        'missing="fit"',
        lambda: PLANE.transform(FLAT_GAP),
        lambda: PLANE.transform(FLAT_GAP, missing="fit"),
        scores(PLANE, FLAT),
    ),
    case(
        'kl.fit(X, p, missing="fit").reproduced() with the same options',
        lambda: kl.linalg.covariance(GAP, weights=W),
        lambda: kl.fit(GAP, 4, missing="fit", weights=W).reproduced().diagonal(),
        np.cov(X.T, aweights=W).diagonal(),
        ONE_GAP,
    ),
    case(
        'kl.fit(X, k, missing="fit").impute(X)',
        lambda: kl.fit_pairwise(GAP, np.ones((60, 60))),
        lambda: kl.fit_pairwise(kl.fit(GAP, 2, missing="fit").impute(GAP), np.ones((60, 60)), 2).eigenvalues,
        spectrum(X)[:2],
        ONE_GAP,
    ),
    case(
        "weight of 0",
        lambda: kl.Moments().update(GAP),
        lambda: kl.Moments().update(GAP, WHOLE).covariance(),
        np.cov(X[1:].T),
    ),
    case(
        "weight of 0",
        lambda: karhunen.dask.fit(da.from_array(GAP, 20)),
        lambda: karhunen.dask.fit(da.from_array(GAP, 20), weights=WHOLE).eigenvalues,
        spectrum(X[1:]),
    ),
    case(
        "give the row a weight of 0",
        lambda: kl.fit_groups(GAP, GROUPS),
        lambda: kl.fit_groups(GAP, GROUPS, weights=WHOLE).eigenvalues[0],
        spectrum(X[3::3]),
    ),
    case(
        'Pass errors="mark"',
        lambda: kl.fit_groups(GAP, GROUPS),
        lambda: kl.fit_groups(GAP, GROUPS, errors="mark").eigenvalues[:2],
        [[np.nan] * 4, spectrum(X[1::3])],
    ),
    case(
        "give the cell a weight of 0",
        lambda: kl.fit_tensor(HUGE.reshape(60, 2, 2), 1),
        lambda: kl.fit_tensor(HUGE.reshape(60, 2, 2), 1, cell_weights=np.isfinite(HUGE).reshape(60, 2, 2)).mean,
        X.mean(axis=0).reshape(2, 2),
        ONE_GAP,
    ),
    case(
        'karhunen.fit(X, k, missing="fit")',
        lambda: PCA(2).fit(GAP),
        lambda: kl.fit(GAP, 2, missing="fit").eigenvalues,
        spectrum(X)[:2],
        ONE_GAP,
    ),
]
OPTIONS = [
    case("Ask for 1 to 4", lambda: kl.fit(X, 5), lambda: kl.fit(X, 4).eigenvalues, spectrum(X)),
    case("pass an int", lambda: kl.fit(X, 2.0), lambda: kl.fit(X, 2).eigenvalues, spectrum(X)[:2]),
    case("a smaller ddof", lambda: kl.fit(X, ddof=60), lambda: kl.fit(X, ddof=59).eigenvalues, spectrum(X, ddof=59)),
    case(
        "Use 0 to leave a row out",
        lambda: kl.fit(X, weights=2.0 * WHOLE - 1),
        lambda: kl.fit(X, weights=WHOLE).eigenvalues,
        spectrum(X[1:]),
    ),
    case("Fit again with it", lambda: MODEL.truncate(3), lambda: kl.fit(X, 3).eigenvalues, spectrum(X)[:3]),
    case(
        "Pass whiten=True too",
        lambda: MODEL.transform(X, ridge=1),
        lambda: MODEL.transform(X, ridge=1, whiten=True),
        scores(MODEL, X) / np.sqrt(spectrum(X)[:2] + 1),
    ),
    case(
        "pass 0 as the other scores, or truncate",
        lambda: MODEL.inverse_transform([2.0]),
        lambda: [MODEL.inverse_transform([2.0, 0]), MODEL.truncate(1).inverse_transform([2.0])],
        MODEL.mean + 2 * MODEL.components[0],
    ),
    case("Call update(chunk) first", kl.Moments().covariance, lambda: kl.Moments().update(X).covariance(), C),
    case(
        "kl.fit_covariance(C, mean=...)",
        lambda: kl.fit_covariance(C, 2).transform(X),
        lambda: kl.fit_covariance(C, 2, mean=X.mean(axis=0)).transform(X),
        scores(MODEL, X),
    ),
    case(
        "kl.fit_covariance(C, std=...)",
        lambda: kl.fit_covariance(R, mean=X.mean(axis=0)).transform(X),
        lambda: kl.fit_covariance(R, mean=X.mean(axis=0), std=X.std(axis=0, ddof=1)).transform(X),
        scores(kl.fit(X, scale=True), X),
    ),
    case(
        "Pass scale=True instead",
        lambda: kl.fit_covariance(C, std=X.std(axis=0)),
        lambda: kl.fit_covariance(C, scale=True).reproduced(),
        R,
    ),
    case(
        "center=False",
        lambda: kl.fit_tensor(X[None], 1),
        lambda: kl.fit_tensor(X[None], 1, center=False).magnitudes,
        np.linalg.norm(X, 2),
    ),
    case(
        "use kl.fit(X, weights=...)",
        lambda: kl.fit_pairwise(X, W),
        lambda: kl.fit(X, weights=W).eigenvalues,
        spectrum(X, aweights=W),
    ),
    case(
        "Pass (pairs + pairs.T) / 2",
        lambda: kl.linalg.pairwise_covariance(X, TRIANGLE),
        lambda: kl.linalg.pairwise_covariance(X, (TRIANGLE + TRIANGLE.T) / 2),
        np.cov(X.T, aweights=W),
    ),
    case(
        "within above 0",
        lambda: kl.linalg.pairwise_covariance(X, kl.ClassWeights(np.ones(60))),
        lambda: kl.linalg.pairwise_covariance(X, kl.ClassWeights(np.ones(60), within=1)),
        C,
    ),
    case(
        "Pass between above 0",
        lambda: kl.linalg.pairwise_covariance(X, kl.ClassWeights(range(60), 1, 0)),
        lambda: kl.linalg.pairwise_covariance(X, kl.ClassWeights(range(60), 1, 1)),
        C,
    ),
    case(
        "karhunen.fit(X, weights=...)",
        lambda: PCA().fit(X, sample_weight=W / W.sum()),
        lambda: kl.fit(X, weights=W / W.sum()).eigenvalues,
        spectrum(X, aweights=W),
    ),
    case(
        "Pass an int or a share",
        lambda: PCA("mle").fit(X[:3]),
        lambda: PCA(2).fit(X[:3]).explained_variance_,
        spectrum(X[:3])[:2],
    ),
]
BATCHES = [
    case(
        "batch[i].truncate(0.99)",
        lambda: kl.fit_many(X[None], 0.99),
        lambda: kl.fit_many(X[None])[0].truncate(0.99).eigenvalues,
        spectrum(X)[:3],
    ),
    case("For one table use kl.fit", lambda: kl.fit_many(X), lambda: kl.fit(X).eigenvalues, spectrum(X)),
    case("use batch.at(key)", lambda: SITES[7.0], lambda: SITES.at(7.0).eigenvalues, spectrum(X[::3])[:2]),
    case(
        "keys=batch.keys",
        lambda: BATCH.transform(FRAME[:3]),
        lambda: BATCH.transform(FRAME[:3], keys=BATCH.keys),
        own_scores(BATCH),
    ),
    case(
        "Pass keys= with the key of each row",
        lambda: SITES.transform(FRAME.iloc[[2, 0, 1]]),
        lambda: SITES.transform(FRAME.iloc[[2, 0, 1]], keys=[9, 7, 8]).sort_index(),
        own_scores(SITES),
    ),
    case(
        "give it a weight of 0, with weights in the form of indices",
        lambda: kl.fit_neighborhoods(X, RUN),
        lambda: kl.fit_neighborhoods(X, RUN, weights=np.less(RUN, 60)).eigenvalues[0],
        spectrum(X[1:6]),
    ),
    case(
        "Pass either window",
        lambda: kl.fit_rolling(X),
        lambda: kl.fit_rolling(X, window=9).eigenvalues[0],
        spectrum(X[:9]),
    ),
    case(
        "Pass a smaller min_periods",
        lambda: kl.fit_rolling(X, window=99),
        lambda: kl.fit_rolling(X, window=99, min_periods=60).eigenvalues[0],
        spectrum(X),
    ),
]
#: Bartlett's statistic of sphericity.
SPHERICITY = -(59 - 13 / 6) * np.linalg.slogdet(R)[1]
ANALYSES = [
    case(
        "kl.fit_covariance(C, n_samples=...)",
        lambda: kl.stats.bartlett(kl.fit_covariance(R)),
        lambda: kl.stats.bartlett(kl.fit_covariance(R, n_samples=60)).statistic,
        SPHERICITY,
    ),
    case(
        "Use kl.fit(X)",
        lambda: kl.stats.bartlett(kl.fit_pairwise(X, kl.InverseDistance())),
        lambda: kl.stats.bartlett(kl.fit(X)).statistic,
        SPHERICITY,
    ),
    case(
        "kl.fit(X, center=True)",
        lambda: kl.stats.bartlett(kl.fit(X, center=False)),
        lambda: kl.stats.bartlett(kl.fit(X, center=True)).statistic,
        SPHERICITY,
    ),
    case(
        "load on the last component of kl.fit(X, scale=True)",
        lambda: kl.stats.bartlett(kl.fit(DEPENDENT)),
        lambda: np.abs(kl.fit(DEPENDENT, scale=True).components[-1]) > 1e-6,
        [True, True, False, False, True],
    ),
    case(
        "kl.fit(X, scale=True), with n_components=None",
        lambda: kl.stats.kmo(MODEL),
        lambda: kl.stats.kmo(kl.fit(X, scale=True)).overall,
        kl.stats.kmo(kl.fit_covariance(R)).overall,
    ),
    case(
        "weights",
        lambda: kl.stats.supplementary(kl.fit(X, weights=W), X, X),
        lambda: kl.stats.supplementary(kl.fit(X, weights=W), X, X, weights=W),
        kl.fit(X, weights=W).correlations,
    ),
    case(
        "weights",
        lambda: kl.stats.row_quality(kl.fit(X, weights=W), X),
        lambda: kl.stats.row_quality(kl.fit(X, weights=W), X, weights=W).contributions[:, 0],
        (shares := W * scores(kl.fit(X, weights=W), X)[:, 0] ** 2) / shares.sum() * 100,
    ),
    case(
        "weights",
        lambda: kl.regress(kl.fit(X, weights=W), X, GROUPS),
        lambda: kl.regress(kl.fit(X, weights=W), X, GROUPS, weights=W).predict(X),
        (design := np.column_stack([np.ones(60), X])) @ np.linalg.solve(design.T * W @ design, design.T * W @ GROUPS),
    ),
    case(
        "Pass pca.truncate(4)",
        lambda: kl.regress(kl.fit(DEPENDENT), DEPENDENT, X[:, 0]),
        lambda: kl.regress(kl.fit(DEPENDENT).truncate(4), DEPENDENT, X[:, 0]).predict(DEPENDENT),
        X[:, 0],
    ),
    case(
        "kl.rotate(kl.fit(X, k))",
        lambda: kl.rotate(MODEL.loadings).transform(X),
        lambda: np.cov(kl.rotate(kl.fit(X, 2)).transform(X).T),
        np.eye(2),
    ),
]
PLOTS = [
    case(
        "Fit with n_components=2 or more, or pass components=(0,)",
        lambda: points(kl.fit(X, 1), X),
        lambda: [points(kl.fit(X, 2), X)[:, 0], points(kl.fit(X, 1), X, (0,))[:, 1]],
        scores(MODEL, X)[:, 0],
    ),
    case(
        "Pass ellipse=None",
        lambda: points(MODEL, X, (0,), ellipse=True),
        lambda: points(MODEL, X, (0,), ellipse=None)[:, 1],
        scores(MODEL, X)[:, 0],
    ),
    case(
        'ax=figure.add_subplot(projection="3d")',
        lambda: points(kl.fit(X), X, (0, 1, 2)),
        lambda: points(kl.fit(X), X, (0, 1, 2), projection="3d"),
        scores(MODEL, X),
    ),
    case(
        'Fit with scale=True, or pass statistic="t2"',
        lambda: kl.plot.monitor(kl.stats.monitor(kl.fit(X * 1e200, 2), X * 1e200), ax=Figure().add_subplot()),
        lambda: (
            kl.plot.monitor(kl.stats.monitor(kl.fit(X * 1e200, 2), X * 1e200), "t2", ax=Figure().add_subplot())
            .lines[0]
            .get_ydata()
        ),
        np.sum(scores(MODEL, X) ** 2 / MODEL.eigenvalues, axis=1),
    ),
]


@pytest.mark.parametrize(
    ("advice", "refused", "followed", "expected", "tolerance"), INPUT + GAPS + OPTIONS + BATCHES + ANALYSES + PLOTS
)
def test_the_advice_of_an_error_leads_to_the_right_result(advice, refused, followed, expected, tolerance):
    with pytest.raises((TypeError, ValueError)) as caught:
        refused()
    assert advice in str(caught.value)
    result = np.asarray(followed(), float)
    assert_allclose(result, np.broadcast_to(expected, result.shape), tolerance, 1e-9)
