"""Rows that are read from a file in chunks, beside reading all of it first and beside incremental fits."""

import atexit
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .. import data, peers
from ..case import Case, Workload, fit_flops
from ..lazy import LazyModule, kl, sklearn
from ..reference import Spectrum

arrow, parquet = LazyModule("pyarrow"), LazyModule("pyarrow.parquet")
BATCH_ROWS = 4096


def embeddings_in_parquet(n: int, p: int, k: int, _order: str) -> Case:
    X = data.table(n, p, dtype=np.float32)
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    path = Path(folder.name) / "embeddings.parquet"
    table = arrow.table({"embedding": arrow.FixedSizeListArray.from_arrays(X.ravel(), p)})
    parquet.write_table(table, path, row_group_size=50_000)

    def batches():
        return parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False).iter_batches(BATCH_ROWS)

    def rows(column) -> np.ndarray:
        return column.flatten().to_numpy().reshape(-1, p)

    def read_then_fit():
        return peers.by_estimator(sklearn, rows(parquet.read_table(path)["embedding"].combine_chunks()), k)

    def by_numpy():
        sums, products = np.zeros(p), np.zeros((p, p))
        for block in (rows(batch["embedding"]) for batch in batches()):
            sums += block.sum(axis=0, dtype=np.float64)
            products += block.T @ block
        values, vectors = np.linalg.eigh((products - np.outer(sums, sums) / n) / (n - 1))
        return peers.Eigenpairs(values[::-1][:k], vectors.T[::-1][:k])

    def incrementally():
        # With fewer than all components between batches, it would not find the leading ones to our accuracy.
        model = sklearn.IncrementalPCA(p)
        for batch in batches():
            model.partial_fit(rows(batch["embedding"]))
        return peers.Eigenpairs(model.explained_variance_[:k], model.components_[:k])

    rivals = {"NumPy by batches": by_numpy, "read, scikit-learn": read_then_fit, "IncrementalPCA": incrementally}
    error = partial(Spectrum.of_table(X).error, k=k)
    return Case(lambda: kl.fit_chunks(batches, k), rivals, error, X.nbytes, fit_flops(n, p, k), np.float32)


WORKLOADS = [Workload("parquet-500kx384", 1, partial(embeddings_in_parquet, 500_000, 384, 64))]
