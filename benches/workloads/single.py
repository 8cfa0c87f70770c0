"""One fit of a dense or sparse table, and the scores of rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from .. import data, peers
from ..case import Case, Prepared, Workload, fit_flops, lanczos_flops
from ..lazy import intelex, kl, sklearn
from ..reference import Spectrum, covariance


def table_case(X: np.ndarray, k: int | None, truth: Spectrum) -> Case:
    kept = k or len(truth.eigenvalues)
    return Case(
        ours=lambda: kl.fit(X, k),
        peers=peers.for_table(X, kept),
        error=partial(truth.error, k=k),
        bytes=X.nbytes,
        flops=min(fit_flops(*X.shape, kept), lanczos_flops(X.size, kept)),
        dtype=X.dtype,
    )


def dense(n: int, p: int, order: str, k: int | None = None, dtype=np.float64, fastest: tuple[str, ...] = ()) -> Case:
    X = data.table(n, p, order, dtype)
    case = table_case(X, k, Spectrum.of_table(X))
    rivals = dict(case.peers)
    if n > p:
        rivals["intelex"] = partial(peers.by_estimator, intelex, X, k)
    if dtype == np.float32:
        rivals["faiss"] = partial(peers.by_faiss, X, k or p)
    return replace(case, peers=peers.preferring(rivals, *fastest))


def sparse(n: int, p: int, order: str, draws: int, k: int) -> Case:
    X = data.word_counts(n, p, draws, order)
    return Case(
        ours=lambda: kl.fit(X, k),
        peers={"scipy eigsh": partial(peers.by_lanczos, X, k), **peers.scikit_learn(X, k, "arpack")},
        error=Spectrum.of_sparse(X, k).error,
        bytes=X.data.nbytes + X.indices.nbytes + X.indptr.nbytes,
        flops=lanczos_flops(X.nnz, k),
    )


def transform(n: int, order: str, p: int = 32, k: int = 8, training_rows: int = 10_000) -> Case:
    rows = data.table(training_rows + n, p)
    training, X = rows[:training_rows], np.asarray(rows[training_rows:], order=order)
    mean = training.mean(axis=0)
    W = np.ascontiguousarray(peers.eigh(covariance(training), k).components.T)
    b = -mean @ W
    expected = (X - mean) @ W

    def in_place():
        scores = X.dot(W)
        scores += b
        return scores

    def error(scores) -> float:
        if scores.shape != expected.shape:
            return np.inf
        signs = np.sign(np.sum(scores * expected, axis=0))
        return np.abs(scores * signs - expected).max() / np.abs(expected).max()

    return Case(
        ours=Prepared(lambda: partial(kl.fit(training, k).transform, X)),
        peers={
            "numpy in place": in_place,
            "numpy X @ W + b": lambda: X @ W + b,
            "scikit-learn": Prepared(lambda: partial(sklearn.PCA(k).fit(training).transform, X)),
        },
        error=error,
        bytes=X.nbytes + expected.nbytes,
        flops=2 * n * p * k,
    )


WORKLOADS = [
    Workload("tiny-150x4", 3, partial(dense, 150, 4), {"scikit-learn": 20}),
    Workload("tiny-500x10", 3, partial(dense, 500, 10), {"scikit-learn": 20}),
    Workload("small-1000x30", 2, partial(dense, 1000, 30)),
    Workload("small-5000x100", 2, partial(dense, 5000, 100)),
    Workload("tall-2Mx8", 3, partial(dense, 2_000_000, 8)),
    Workload("tall-1Mx32", 3, partial(dense, 1_000_000, 32)),
    Workload("tall-500kx100-f64", 2, partial(dense, 500_000, 100)),
    Workload("tall-500kx100-f32", 2, partial(dense, 500_000, 100, dtype=np.float32, fastest=("faiss", "numpy raw"))),
    Workload("tall-50kx500", 1.5, partial(dense, 50_000, 500)),
    Workload(
        "tall-100kx768-f32",
        1.5,
        partial(dense, 100_000, 768, k=64, dtype=np.float32, fastest=("covariance + eigsh", "syrk + subset eigh")),
    ),
    Workload("transform-1x32", 2, partial(transform, 1)),
    Workload("transform-1Mx32", 2, partial(transform, 1_000_000)),
    Workload("wide-200x50k", 2, partial(dense, 200, 50_000, k=10)),
    Workload("topk-10kx2000", 2, partial(dense, 10_000, 2000, k=10, fastest=("numpy subspace", "scipy eigsh"))),
    Workload("sparse-100kx10k", 2, partial(sparse, 100_000, 10_000, draws=60, k=20)),
]
