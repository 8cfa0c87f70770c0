"""What a workload is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# The loosest accuracy that karhunen promises for any solver, relative to the largest eigenvalue.
TOLERANCES = {np.dtype(np.float64): 1e-9, np.dtype(np.float32): 1e-5}

Call = Callable[[], Any]


@dataclass(frozen=True)
class Prepared:
    """A contestant with untimed work to do first, such as compiling. `prepare` returns the call to time."""

    prepare: Callable[[], Call]


Contestant = Call | Prepared


@dataclass(frozen=True)
class Case:
    """The contestants on one input, and how to judge them.

    `peers` lists the usually fastest first, for `--quick` runs only those. `error` maps any contestant's answer to
    its relative error, which must stay within `tolerance` (by default that of `dtype`). `bytes` and `flops` are the
    memory traffic and arithmetic that the job needs, whatever a contestant spends on it.
    """

    ours: Contestant
    peers: Mapping[str, Contestant]
    error: Callable[[Any], float]
    bytes: float
    flops: float
    dtype: DTypeLike = np.float64
    tolerance: float | None = None

    @property
    def allowed_error(self) -> float:
        return TOLERANCES[np.dtype(self.dtype)] if self.tolerance is None else self.tolerance


@dataclass(frozen=True)
class Workload:
    """A row of the table. `build` takes the memory order, "C" or "F", and generates the data.

    `target` is the ratio to reach over the fastest peer; `peer_targets` are further ratios over named peers.
    """

    name: str
    target: float
    build: Callable[[str], Case]
    peer_targets: Mapping[str, float] = field(default_factory=dict)


def eigh_flops(p: int, k: int) -> float:
    """Arithmetic of reducing a symmetric matrix to tridiagonal form and carrying k eigenvectors back."""
    return 4 / 3 * p**3 + 2 * p**2 * k


def fit_flops(n: float, p: int, k: int | None = None) -> float:
    """Arithmetic of a direct fit: one triangle of the smaller product, and k of its eigenvectors."""
    short, long = sorted((n, p))
    k = short if k is None else k
    mapping_back = 2 * n * p * k if n < p else 0
    return long * short * (short + 1) + eigh_flops(short, k) + mapping_back


def lanczos_flops(cells: int, k: int) -> float:
    """Arithmetic of 2k products with a matrix and its transpose, about the fewest that resolve k components."""
    return 2 * k * 4 * cells
