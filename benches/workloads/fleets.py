"""Monitoring the rows of many groups, and rolling fits of a panel whose columns start at different times."""

from functools import partial

import numpy as np

from .. import data
from ..case import Case, Workload, fit_flops
from ..lazy import kl

# An iteration around gaps stops short of its fixed point, so it is not held to the accuracy of a direct fit.
GAP_TOLERANCE = 1e-6


def distances(n: int, p: int, m: int, order: str, k: int) -> Case:
    """The batch keeps its limits from the first call, and the peer finds none."""
    X, labels = data.table(n, p, order), data.generator(1).integers(m, size=n)
    batch = kl.fit_groups(X, labels, k)

    def ours():
        found = kl.stats.monitor(batch, X, labels)
        return found.t2, found.q

    def by_einsum():
        Z, V = X - batch.mean.take(labels, axis=0), batch.components.take(labels, axis=0)
        scores = np.einsum("nkp,np->nk", V, Z)
        Z -= np.einsum("nkp,nk->np", V, scores)
        return np.einsum("nk,nk->n", scores, scores / batch.eigenvalues.take(labels, axis=0)), np.einsum(
            "np,np->n", Z, Z
        )

    truth = by_einsum()
    return Case(
        ours=ours,
        peers={"gathered einsum": by_einsum},
        error=lambda answer: max(np.abs(x - y).max() / y.max() for x, y in zip(answer, truth, strict=True)),
        bytes=X.nbytes + labels.nbytes + 16 * n,
        flops=4 * n * p * (k + 1),
    )


def ragged(n: int, p: int, order: str, window: int, k: int, late: int) -> Case:
    """The last columns start at evenly spaced rows. Each window in which one starts needs a fit around gaps."""
    X = np.array(data.table(n, p), order=order)
    for j in range(1, late + 1):
        X[: j * n // (late + 2), -j] = np.nan

    def by_loop():
        return np.array([kl.fit(X[i : i + window], k, missing="fit").eigenvalues for i in range(n - window + 1)])

    truth = by_loop()
    return Case(
        ours=lambda: kl.fit_rolling(X, k, window=window, missing="fit").eigenvalues,
        peers={"a loop of kl.fit": by_loop},
        error=lambda values: (np.abs(values - truth) / truth[:, :1]).max(),
        bytes=X.nbytes + 8 * len(truth) * k * p,
        flops=len(truth) * fit_flops(window, p, k),
        tolerance=GAP_TOLERANCE,
    )


WORKLOADS = [
    Workload("monitor-groups-1Mx6", 5, partial(distances, 1_000_000, 6, 10_000, k=2)),
    Workload("rolling-ragged-3000x20", 10, partial(ragged, 3000, 20, window=250, k=3, late=5)),
]
