"""Statistics that refit the data many times."""

from functools import partial

import numpy as np

from .. import data
from ..case import Case, Workload, fit_flops
from ..lazy import kl
from ..reference import centred

QUANTILE = 0.95


def parallel_analysis(X: np.ndarray, draws: int, seed: int) -> int:
    """Horn's rule. Shuffling keeps each column's mean, so the data is centred once and shuffled in place."""
    rng = np.random.default_rng(seed)
    columns = np.ascontiguousarray(centred(X).T)
    observed = np.linalg.eigvalsh(columns @ columns.T)
    scatters = []
    for _ in range(draws):
        rng.permuted(columns, axis=1, out=columns)
        scatters.append(columns @ columns.T)
    exceeds = observed > np.quantile(np.linalg.eigvalsh(scatters), QUANTILE, axis=0)
    return int(np.cumprod(exceeds[::-1]).sum())


def parallel(n: int, p: int, order: str, draws: int) -> Case:
    X = data.table(n, p, order)
    expected = parallel_analysis(X, draws, seed=1)
    return Case(
        ours=lambda: kl.select.parallel(X, draws=draws, quantile=QUANTILE),
        peers={"numpy shuffles": partial(parallel_analysis, X, draws, seed=0)},
        error=lambda count: abs(count - expected) / expected,
        bytes=X.nbytes,
        flops=draws * fit_flops(n, p, 0),
    )


WORKLOADS = [Workload("parallel-2000x30", 4, partial(parallel, 2000, 30, draws=200))]
