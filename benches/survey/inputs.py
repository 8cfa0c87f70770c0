"""What the calls of the survey are called on. An input is made when the first call names it."""

import ast
import io
from collections.abc import Callable
from functools import partial

import dask.array as da
import karhunen as kl
import karhunen.dask
import karhunen.sklearn
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial import distance
from sklearn import cluster, decomposition, manifold

from .. import data
from ..lazy import LazyModule
from ..workloads import analysis, analyst, embedding, gaps, graphs, latent, tensors
from . import methods, obvious, pictures

#: Calls whose work grows faster than the rows get a twentieth of them, or all up to this many.
FEW_ROWS = 600


def named(X: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}


WAYS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "integers": lambda X: (100 * X).astype(np.int32),
    "bytes": lambda X: (128 + 25 * X).clip(0, 255).astype(np.uint8),
    "list": lambda X: X[:FEW_ROWS].tolist(),
    "pandas": lambda X: pd.DataFrame(named(X)),
    "polars": lambda X: pl.DataFrame(named(X)),
    "Arrow": lambda X: pa.table(named(X)),
    "Arrow vectors": lambda X: pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]),
    "polars vectors": pl.Series,
    "pandas vectors": lambda X: pd.Series(list(X)),
    "sparse": lambda X: sparse.csr_array(X * (data.generator(1).random(X.shape) < 0.2)),
}

#: Each input as an expression in the others. A table and its `_cells` hold the same numbers, the latter as an array.
RECIPES = {
    # Normal rows.
    "X": "way(data.table(rows, p))",
    "cells": "dense(X)",
    "X_table": "for_sklearn(X)",
    "n": "len(cells)",
    "few": "cells[: max(FEW_ROWS, n // 20)]",
    "row": "cells[0]",
    "row_list": "row.tolist()",
    "sparse_row": "WAYS['sparse'](cells[:1])",
    "chunks": "[way(part) for part in np.array_split(data.table(rows, p), 7)]",
    "lazy": "da.from_array(X, (-(-n // 4), p))",
    "store": "h5py.File(BytesIO(), 'w').create_dataset('X', data=X)",
    "field": "xr.DataArray(X.reshape(n, 2, -1), dims=['time', 'lat', 'lon'])",
    "stack": "X[: n - n % (2 * p + 2)].reshape(-1, 2 * p + 2, p)",
    "holed": "np.where((rng.random(X.shape) < 0.1) | np.eye(n, p, dtype=bool), np.nan, X)",
    "few_holed": "holed[: len(few)]",
    "nicked": "np.where(rng.random(X.shape) < 0.1 / p, np.nan, X)",
    # A value for each row, column or cell.
    "w": "rng.uniform(0.5, 2, n).astype(cells.dtype)",
    "counts": "rng.integers(1, 4, n).astype(float)",
    "areas": "rng.uniform(0.5, 2, p)",
    "trust": "rng.uniform(0.5, 2, X.shape)",
    "y": "cells[:, 0] + rng.standard_normal(n)",
    "responses": "X[:, :3] + rng.standard_normal((n, 3))",
    "labels": "rng.permutation(n) % max(n // (2 * p + 2), 1)",
    "kinds": "rng.integers(4, size=n)",
    "folds": "rng.permutation(n) % 10",
    "classes": "np.arange(len(few)) % 3",
    "indices": "rng.integers(n, size=stack.shape[:2])",
    "pairs": "inverse_distances(few)",
    # A PCA, and what is made from it.
    "pca": "kl.fit(X, k)",
    "whole": "kl.fit(X, scale=True)",
    "mean": "pca.mean.astype(cells.dtype)",
    "W": "pca.components.T.astype(cells.dtype, order='C')",
    "s": "pca.spectrum",
    "T": "pca.transform(X)",
    "t": "T[0]",
    "out": "T.copy()",
    "out_row": "t.copy()",
    "C": "np.cov(X.T)",
    "R": "np.corrcoef(X.T)",
    "sums": "[cells.sum(axis=0), cells.T @ cells]",
    "matrices": "np.array([np.cov(table[:, :6].T) for table in stack])",
    "moments": "kl.Moments().update(X)",
    "regression": "kl.regress(pca, X, y)",
    "rotation": "kl.rotate(pca)",
    "monitoring": "kl.stats.monitor(pca, X)",
    "validation": "kl.stats.cross_validate(X, y)",
    "tensor": "kl.fit_tensor(stack, k)",
    "clustering": "kl.cluster(few, n_clusters=3)",
    "estimator": "PCA(k).fit(X_table)",
    "their_estimator": "decomposition.PCA(k).fit(X_table)",
    "eofs": "our_xarray.fit(field, k)",
    # Many models.
    "batch": "kl.fit_many(stack, k)",
    "fleet": "kl.fit_groups(X, labels, k)",
    "group_moments": "kl.GroupMoments().update(X, labels)",
    "group_sums": "grouped_sums(X, labels)",
    "keyed": "pd.DataFrame(named(X)).assign(site=np.array(['north', 'south'])[labels % 2], unit=labels // 2)",
    "keyed_fleet": "kl.fit_groups(keyed, ['site', 'unit'], k)",
    "panel": "pd.DataFrame(few, pd.bdate_range('2000', periods=len(few)))",
    "rolling": "kl.fit_rolling(few, k, window=60, step=5)",
    "mixed_table": "methods.mixed_table(X)",
    "few_mixed": "mixed_table[: len(few)]",
    "mixed": "kl.fit_mixed(mixed_table, k)",
    # Rows that are far from normal, and the other methods' fits of some of them.
    "Y": "way(methods.curved(rows, p))",
    "Y_cells": "dense(Y)",
    "Y_few": "way(methods.curved(rows, p)[: max(FEW_ROWS, rows // 20)])",
    "Y_few_cells": "dense(Y_few)",
    "Y_holed": "np.where(np.isnan(holed), np.nan, Y)",
    "condensed": "distance.pdist(Y_few, 'cityblock')",
    "D": "distance.squareform(condensed)",
    "ica": "kl.fit_ica(Y_few, k)",
    "sources": "ica.transform(Y)",
    "pursuit": "kl.fit_pursuit(Y_few)",
    "network": "kl.fit_bottleneck(Y_few, 2)",
    "codes": "network.transform(Y)",
    "layers": "methods.layers(p, network.hidden, 2, Y_cells.dtype)",
    "gamma": "1 / (2 * Y_few_cells.var(axis=0).sum().item())",
    "kernel": "kl.fit_kernel(Y_few, k, gamma=gamma)",
    "their_kernel": "decomposition.KernelPCA(k, kernel='rbf', gamma=gamma).fit(Y_few_cells)",
    "mds": "kl.fit_mds(D)",
    "metric_mds": "kl.fit_mds(D, method='metric')",
    "curve": "kl.fit_curve(Y_few)",
    "surface": "kl.fit_elastic_map(Y_few, (10, 10))",
    "tree": "kl.fit_tree(Y_few, 20)",
    "som": "kl.fit_som(Y_few, (10, 10))",
    "gas": "kl.fit_gas(Y_few, 30)",
    # Files.
    **{f"{model}_file": f"saved({model})" for model in ("pca", "batch", "som", "kernel")},
    **{f"their_{model}_file": f"save({model})" for model in ("pca", "batch")},
    "their_som_file": "save(som, 'nodes', 'edges', 'counts')",
    "their_kernel_file": "save(their_kernel, 'X_fit_', 'eigenvalues_', 'eigenvectors_')",
}

LIBRARIES = {
    **vars(obvious),
    **{"kl": kl, "PCA": karhunen.sklearn.PCA, "our_sklearn": karhunen.sklearn},
    **{f"our_{name}": LazyModule(f"karhunen.{name}") for name in ("xarray", "anndata", "onnx")},
    **{name: LazyModule(name) for name in ("anndata", "h5py", "skl2onnx")},
    **{"xr": LazyModule("xarray"), "da": da, "pd": pd, "BytesIO": io.BytesIO, "hierarchy": hierarchy},
    **{"distance": distance, "cluster": cluster, "decomposition": decomposition, "manifold": manifold},
    **{"data": data, "methods": methods, "pictures": pictures, "drawn": pictures.drawn},
    **{"analyst": analyst, "embedding": embedding, "graphs": graphs, "latent": latent},
    **{"fill_and_refit": gaps.fill_and_refit, "parallel_analysis": analysis.parallel_analysis},
    **{"WAYS": WAYS, "FEW_ROWS": FEW_ROWS, "named": named},
    "greedy_terms": partial(tensors.greedy_terms, tolerance=tensors.TOLERANCE),
}


class Inputs:
    """The names for one size and one way in."""

    def __init__(self, rows: int, p: int, k: int, way: str) -> None:
        self._names = LIBRARIES | {"rows": rows, "p": p, "k": k, "way": WAYS[way]}

    def function(self, expression: str, parameters: str = "") -> Callable:
        """The expression as a function, with every input that it names made beforehand."""
        for node in ast.walk(ast.parse(expression)):
            if isinstance(node, ast.Name) and node.id in RECIPES and node.id not in self._names:
                make = self.function(RECIPES[node.id], "rng")
                # Each has a stream of its own, so that it does not depend on which calls were chosen.
                self._names[node.id] = make(data.generator(2 + list(RECIPES).index(node.id)))
        return eval(f"lambda {parameters}: ({expression})", self._names)
