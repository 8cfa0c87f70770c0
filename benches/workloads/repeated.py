"""Many small fits in one call, and one fit from many chunks."""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from .. import data, peers
from ..case import Call, Case, Prepared, Workload, eigh_flops, fit_flops
from ..lazy import dask_array, dask_ml, intelex_preview, jax, kl, sklearn
from ..reference import Spectrum, covariance, transposed


def by_stacked_eigh(stack: np.ndarray) -> peers.Eigenpairs:
    return peers.eigh(peers.centred_covariance(stack))


def by_stacked_raw_eigh(stack: np.ndarray) -> peers.Eigenpairs:
    return peers.eigh(peers.raw_covariance(stack))


def compile_jax(stack: np.ndarray) -> Call:
    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def fit(tables):
        Z = tables - tables.mean(axis=1, keepdims=True)
        return peers.leading(*jax.numpy.linalg.eigh(transposed(Z) @ Z / (tables.shape[1] - 1)), None)

    on_device = jax.device_put(stack)
    return lambda: jax.block_until_ready(fit(on_device))


def many(m: int, n: int, p: int, order: str) -> Case:
    stack = np.asarray(data.table(m * n, p).reshape(m, n, p), order=order)
    return Case(
        ours=lambda: kl.fit_many(stack),
        peers={
            "numpy raw": partial(by_stacked_raw_eigh, stack),
            "jax": Prepared(partial(compile_jax, stack)),
            "numpy centred": partial(by_stacked_eigh, stack),
        },
        error=Spectrum.of_covariance(covariance(stack)).error,
        bytes=stack.nbytes + 8 * m * p * p,
        flops=m * fit_flops(n, p),
    )


def groups(n: int, p: int, m: int, order: str) -> Case:
    X = data.table(n, p, order)
    labels = data.generator(1).integers(m, size=n)

    def split() -> list[np.ndarray]:
        # NumPy sorts 16-bit keys by radix, which is several times faster.
        by_label = np.argsort(labels.astype(np.min_scalar_type(m)), kind="stable")
        return np.split(X.take(by_label, axis=0), np.cumsum(np.bincount(labels))[:-1])

    def by_splitting():
        tables = split()
        products = np.array([table.T @ table for table in tables])
        sums = np.array([peers.ones(len(table)) @ table for table in tables])
        return peers.eigh(peers.covariance_from_sums(products, sums, np.bincount(labels)[:, None, None]))

    def by_bincount():
        columns = np.ascontiguousarray(X.T)
        products = np.zeros((m, p, p))
        for i, j in zip(*np.tril_indices(p), strict=True):
            products[:, i, j] = np.bincount(labels, columns[i] * columns[j])
        sums = np.column_stack([np.bincount(labels, column) for column in columns])
        return peers.eigh(peers.covariance_from_sums(products, sums, np.bincount(labels)[:, None, None]))

    return Case(
        ours=lambda: kl.fit_groups(X, labels),
        peers={"numpy sort and split": by_splitting, "numpy bincount": by_bincount},
        error=Spectrum.of_covariance(np.array([covariance(table) for table in split()])).error,
        bytes=X.nbytes + labels.nbytes + 8 * m * p * p,
        flops=m * fit_flops(n / m, p),
    )


def neighborhoods(n: int, p: int, size: int, order: str) -> Case:
    X = data.table(n, p, order)
    _, indices = KDTree(X).query(X, size, workers=-1)
    return Case(
        ours=lambda: kl.fit_neighborhoods(X, indices),
        peers={
            "numpy raw": lambda: by_stacked_raw_eigh(X.take(indices, axis=0)),
            "numpy centred": lambda: by_stacked_eigh(X.take(indices, axis=0)),
        },
        error=Spectrum.of_covariance(covariance(X[indices])).error,
        bytes=X.nbytes + indices.nbytes + 8 * n * p * p,
        flops=n * fit_flops(size, p),
    )


def rolling(n: int, p: int, order: str, window: int, k: int) -> Case:
    X = data.table(n, p, order)
    m = n - window + 1

    def window_sums(terms: np.ndarray) -> np.ndarray:
        running = np.cumsum(terms, axis=0, out=terms)
        sums = running[window - 1 :].copy()
        sums[1:] -= running[:-window]
        return sums

    def covariances() -> np.ndarray:
        Z = X - X[0]
        return peers.covariance_from_sums(window_sums(Z[:, :, None] * Z[:, None, :]), window_sums(Z), window)

    def by_subset_eigh():
        values, components = zip(*(peers.subset_eigh(C, k) for C in covariances()), strict=True)
        return peers.Eigenpairs(np.array(values), np.array(components))

    truth = Spectrum.of_covariance(np.array([covariance(X[start : start + window]) for start in range(m)]))
    return Case(
        ours=lambda: kl.fit_rolling(X, k, window=window),
        peers={
            "running sums + subset eigh": by_subset_eigh,
            "numpy running sums": lambda: peers.eigh(covariances(), k),
        },
        error=partial(truth.error, k=k),
        bytes=X.nbytes + 8 * m * k * p,
        # Each window takes one row in, lets one go, and is decomposed.
        flops=m * (2 * p * (p + 1) + eigh_flops(p, k)),
    )


def stream(n: int, p: int, order: str, chunk_rows: int) -> Case:
    X = data.table(n, p)
    chunks = [np.asarray(X[rows], order=order) for rows in peers.row_blocks(n, chunk_rows)]

    def ours():
        moments = kl.Moments()
        for chunk in chunks:
            moments.update(chunk)
        return moments.fit()

    def incrementally(library, convert=np.asarray):
        model = library.IncrementalPCA()
        for chunk in chunks:
            model.partial_fit(convert(chunk))
        return peers.from_estimator(model)

    return Case(
        ours=ours,
        peers={
            "numpy running sums": lambda: peers.eigh(peers.chunked_covariance(chunks)),
            "intelex": partial(incrementally, intelex_preview),
            "scikit-learn": partial(incrementally, sklearn),
            "dask-ml": lambda: incrementally(dask_ml, dask_array.from_array),
        },
        error=Spectrum.of_table(X).error,
        bytes=X.nbytes,
        flops=fit_flops(n, p),
    )


WORKLOADS = [
    Workload("many-200kx20x3", 10, partial(many, 200_000, 20, 3)),
    Workload("many-20kx100x8", 8, partial(many, 20_000, 100, 8)),
    Workload("many-8kx128x16", 4, partial(many, 8000, 128, 16)),
    Workload("groups-1Mx6", 8, partial(groups, 1_000_000, 6, 10_000)),
    Workload("neighborhoods-300kx3", 10, partial(neighborhoods, 300_000, 3, 20)),
    Workload("rolling-5000x30", 5, partial(rolling, 5000, 30, window=250, k=3)),
    Workload("stream-1Mx32", 3, partial(stream, 1_000_000, 32, chunk_rows=10_000)),
]
