"""The calls of the survey, each beside the obvious one, and what they are called on."""

import io
from functools import partial

import dask.array as da
import karhunen as kl
import karhunen.dask
import karhunen.sklearn
import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn import decomposition

from . import data, obvious, pictures
from .workloads.analysis import parallel_analysis
from .workloads.gaps import fill_and_refit
from .workloads.tensors import TOLERANCE, greedy_terms

#: Calls whose work grows faster than the rows get at most this many.
FEW_ROWS = 600

WAYS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: (100 * X).astype(np.int32),
    "list": lambda X: X[:FEW_ROWS].tolist(),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "sparse": lambda X: sparse.csr_array(X * (data.generator(1).random(X.shape) < 0.2)),
}

#: Our call and the obvious one, in the names that `inputs` and `obvious` define. These go through every way in.
EVERY_WAY = {
    "kl.fit(X)": "fit(X)",
    "kl.fit(X, k, scale=True)": "fit(X, k, scale=True)",
    "kl.fit(X, k, weights=w)": "fit(X.toarray() if sparse.issparse(X) else X, k, weights=w)",
    "kl.linalg.covariance(X)": "covariance(X)",
    "pca.transform(X)": "scores(X, mean, W)",
    "pca.residuals(X)": "residuals(X.toarray() if sparse.issparse(X) else X, mean, W)",
    "PCA(k).fit(X)": "decomposition.PCA(k).fit(X)",
    "estimator.transform(X)": "their_estimator.transform(X)",
}
#: These take arrays in C order.
ONE_WAY = {
    "kl.fit(X, 0.9)": "fit(X)",
    "kl.fit(X, counts=counts)": "fit(X, weights=counts)",
    "kl.fit(X.T, k)": "fit_wide(X.T, k)",
    "kl.fit(X.T)": "fit_wide(X.T)",
    "kl.fit(X, k).components": "fit(X, k)",
    "kl.fit(X, k).explained_variance_ratio": "(s := fit(X)[0])[:k] / s.sum()",
    "kl.fit(X, k).loadings": "(pairs := fit(X, k))[1] * np.sqrt(pairs[0])",
    "kl.fit(X, k).transform(X)": "scores(X, X.mean(axis=0), fit(X, k)[1])",
    "kl.fit_covariance(C)": "eigenpairs(C)",
    "kl.fit_covariance(C, k, n_samples=n, mean=mean, scale=True)": "eigenpairs(C, k, scale=True)",
    "kl.linalg.jacobi_eigh(C)": "eigenpairs(C)",
    "kl.linalg.jacobi_eigh(matrices)": "eigenpairs(matrices)",
    "kl.linalg.power_eigh(C, k)": "eigenpairs(C, k)",
    "pca.transform(X, whiten=True)": "(X - mean) @ (W / np.sqrt(s[:k]))",
    "pca.transform(X, out=out)": "np.matmul(X - mean, W, out=out)",
    "pca.transform(row)": "(row - mean) @ W",
    "pca.transform(row, out=out_row)": "np.matmul(row - mean, W, out=out_row)",
    "pca.transform(row_list)": "(row_list - mean) @ W",
    "pca.inverse_transform(T)": "T @ W.T + mean",
    "pca.inverse_transform(t)": "W @ t + mean",
    "pca.reconstruct(X)": "reconstruct(X, mean, W)",
    "pca.reconstruct(row)": "(row - mean) @ W @ W.T + mean",
    "pca.residuals(row)": "(z := row - mean) - z @ W @ W.T",
    "pca.reproduced()": "W * s[:k] @ W.T",
    "pca.affine()": "(A := W / pca.scale[:, None]), -mean @ A",
    "pca.align(whole)": "W * np.sign((W * whole.components[:k].T).sum(axis=0))",
    "moments.update(X)": "update(sums, X)",
    "moments.update(row)": "update(sums, row)",
    "moments.fit(k)": "eigenpairs(sums[1] / n - np.outer(mean, mean), k)",
    "moments.covariance()": "sums[1] / n - np.outer(mean, mean)",
    "kl.fit_many(stack)": "fit_stack(stack)",
    "kl.fit_groups(X, labels)": "[fit(X[labels == label]) for label in np.unique(labels)]",
    "kl.fit_neighborhoods(X, indices)": "fit_stack(X[indices])",
    "kl.fit_rolling(few, window=60, step=5)": "fit_stack(few[np.arange(0, len(few) - 59, 5)[:, None] + np.arange(60)])",
    "batch.transform(stack)": "(stack - batch.mean[:, None]) @ batch.components.swapaxes(1, 2)",
    "batch[1]": "fit(stack[1], k)",
    "kl.fit_pairwise(few, pairs)": "fit_pairs(few, pairs)",
    "kl.fit_pairwise(few, kl.InverseDistance())": "fit_pairs(few, inverse_distances(few))",
    "kl.fit_pairwise(few, kl.ClassWeights(classes))": "fit_pairs(few, 1.0 * (classes != classes[:, None]))",
    "kl.select.variance(s, 0.9)": "np.searchsorted(s.cumsum(), 0.9 * s.sum()) + 1",
    "kl.select.kaiser(s)": "(s > s.mean()).sum()",
    "kl.select.kaiser(pca)": "(s > s.mean()).sum()",
    "kl.select.broken_stick(s)": "broken_stick(s)",
    "kl.select.scree(s)": "np.argmax(np.linspace(s[0], s[-1], len(s)) - s) + 1",
    "kl.select.parallel(few, draws=20)": "parallel_analysis(few, 20, 0)",
    "kl.stats.bartlett(whole)": "bartlett(whole.eigenvalues, n)",
    "kl.stats.equal_eigenvalues(pca)": "equal_eigenvalues(s, n)",
    "kl.stats.eigenvalue_intervals(pca)": "intervals(s[:k], n)",
    "kl.stats.kmo(whole)": "kmo(R)",
    "kl.stats.bootstrap(few, k, draws=20)": "bootstrap(few, k, 20)",
    "kl.stats.row_quality(pca, X)": "row_quality(X, mean, W)",
    "kl.stats.supplementary(pca, X, y)": "supplementary(X, mean, W, y)",
    "kl.stats.monitor(pca, X)": "monitor(X, mean, W, s, n)",
    "kl.stats.monitor(pca, X[:1])": "monitor(X[:1], mean, W, s, n)",
    "kl.regress(pca, X, y)": "regress(X, mean, W, y)",
    "regression.predict(X)": "X @ mean + 1.0",
    "kl.rotate(pca)": "varimax(pca.loadings)",
    "rotation.transform(X)": "(X - mean) @ W",
    "kl.cluster(few, n_clusters=3)": "hierarchy.fcluster(hierarchy.linkage(few, 'average'), 3, 'maxclust')",
    "PCA(k, whiten=True).fit_transform(X)": "decomposition.PCA(k, whiten=True).fit_transform(X)",
    "estimator.inverse_transform(T)": "their_estimator.inverse_transform(T)",
    "estimator.score_samples(X)": "their_estimator.score_samples(X)",
    "pca.transform(sparse_row)": "scores(sparse_row, mean, W)",
    "kl.fit(holed, k, missing='fit')": "fill_and_refit(holed, k)",
    "kl.fit(X, k, cell_weights=trust)": "weighted_terms(X, trust, k)",
    "pca.impute(holed)": "impute(holed, mean, W, s)",
    "pca.transform(holed, missing='fit')": "scores(impute(holed, mean, W, s), mean, W)",
    "pca.transform(holed[0], missing='fit')": "scores(impute(holed[:1], mean, W, s), mean, W)",
    "kl.fit_tensor(stack, k)": "greedy_terms(stack, k)",
    "tensor.transform(stack)": "term_scores(stack, tensor.mean, *tensor.factors[1:])",
    "tensor.inverse_transform(tensor.scores)": "term_sum(tensor.scores, tensor.mean, *tensor.factors[1:])",
    "kl.dask.fit(lazy, k)": "eigenpairs(da.cov(lazy, rowvar=False).compute(), k)",
    "kl.dask.transform(pca, lazy).compute()": "((lazy - mean) @ W).compute()",
    "pca.save(BytesIO())": "save(pca, BytesIO())",
    "batch.save(BytesIO())": "save(batch, BytesIO())",
    "kl.load(BytesIO(pca_file))": "dict(np.load(BytesIO(their_pca_file)))",
    "kl.load(BytesIO(batch_file))": "dict(np.load(BytesIO(their_batch_file)))",
    "drawn(kl.plot.scree, pca)": "drawn(pictures.scree, s)",
    "drawn(kl.plot.scores, pca, X)": "drawn(pictures.scores, (X - mean) @ W)",
    "drawn(kl.plot.biplot, pca, X)": "drawn(pictures.biplot, (X - mean) @ W, pca.loadings)",
    "drawn(kl.plot.correlation_circle, pca)": "drawn(pictures.correlation_circle, pca.correlations)",
    "drawn(kl.plot.dendrogram, tree)": "drawn(hierarchy.dendrogram, tree.linkage, 50, 'lastp')",
}


def inputs(X, k: int) -> dict:
    """The names that the calls of `EVERY_WAY` use."""
    pca, dtype = kl.fit(X, k), np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
    return vars(obvious) | {
        "kl": kl,
        "PCA": karhunen.sklearn.PCA,
        "decomposition": decomposition,
        "X": X,
        "k": k,
        "pca": pca,
        "w": data.generator(2).uniform(0.5, 2, pca.n_samples).astype(dtype),
        "mean": pca.mean.astype(dtype),
        "W": pca.components.T.astype(dtype, order="C"),
        "estimator": karhunen.sklearn.PCA(k).fit(X),
        "their_estimator": decomposition.PCA(k).fit(X),
    }


def further_inputs(X: np.ndarray, pca: kl.PCAResult) -> dict:
    """The further names that the calls of `ONE_WAY` use."""
    (n, p), rng, few, T = X.shape, data.generator(3), X[:FEW_ROWS], pca.transform(X)
    size = 2 * p + 2
    stack, y = X[: n - n % size].reshape(-1, size, p), X[:, 0] + rng.standard_normal(n)
    batch = kl.fit_many(stack, pca.n_components)
    return {
        **{"da": da, "BytesIO": io.BytesIO, "pictures": pictures, "drawn": pictures.drawn},
        "fill_and_refit": fill_and_refit,
        "greedy_terms": partial(greedy_terms, tolerance=TOLERANCE),
        "hierarchy": hierarchy,
        "parallel_analysis": parallel_analysis,
        **{"n": n, "few": few, "row": X[0], "row_list": X[0].tolist(), "y": y, "stack": stack},
        **{"T": T, "t": T[0], "out": T.copy(), "out_row": T[0].copy(), "s": pca.spectrum},
        **{"C": np.cov(X.T), "R": np.corrcoef(X.T), "sums": [X.sum(axis=0), X.T @ X]},
        "matrices": np.array([np.cov(table[:, :6].T) for table in stack]),
        "counts": rng.integers(1, 4, n).astype(float),
        "labels": rng.permutation(n) % len(stack),
        "classes": np.arange(len(few)) % 3,
        "indices": rng.integers(n, size=stack.shape[:2]),
        "pairs": obvious.inverse_distances(few),
        "whole": kl.fit(X, scale=True),
        "moments": kl.Moments().update(X),
        "batch": batch,
        "regression": kl.regress(pca, X, y),
        "rotation": kl.rotate(pca),
        "sparse_row": WAYS["sparse"](X[:1]),
        "holed": np.where((rng.random(X.shape) < 0.1) | np.eye(n, p, dtype=bool), np.nan, X),
        "trust": rng.uniform(0.5, 2, X.shape),
        "tensor": kl.fit_tensor(stack, pca.n_components),
        "lazy": da.from_array(X, (-(-n // 4), p)),
        "tree": kl.cluster(few),
        **{"pca_file": saved(type(pca).save, pca), "batch_file": saved(type(batch).save, batch)},
        **{"their_pca_file": saved(obvious.save, pca), "their_batch_file": saved(obvious.save, batch)},
    }


def saved(save, model) -> bytes:
    save(model, file := io.BytesIO())
    return file.getvalue()
