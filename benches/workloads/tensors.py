"""Greedy rank-one terms of a three-way array."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .. import data
from ..case import Case, Workload
from ..lazy import kl, tensorly

MAX_CYCLES = 500
# The share of the total variance by which a fit may fall short of the reference.
TOLERANCE = 1e-6
# About the fewest cycles through the axes that bring a term within that tolerance.
CYCLES_NEEDED = 4


class Terms(NamedTuple):
    magnitudes: np.ndarray
    factors: list[np.ndarray]


def unit(v: np.ndarray) -> np.ndarray:
    return v / np.linalg.norm(v)


def greedy_terms(T: np.ndarray, k: int, tolerance: float) -> Terms:
    """Two matrix-vector products per cycle. Earlier terms and the mean are taken off the products, not off T."""
    n, rows, columns = T.shape
    unfolded = T.reshape(n, -1)
    magnitudes, A, B, C = np.zeros(k), np.zeros((n, k)), np.zeros((rows, k)), np.zeros((columns, k))
    rng = np.random.default_rng(0)
    for term in range(k):
        a, c = rng.standard_normal(n), rng.standard_normal(columns)
        a -= a.mean()
        previous = 0
        for _ in range(MAX_CYCLES):
            face = (a @ unfolded).reshape(rows, columns) - B * (magnitudes * (a @ A)) @ C.T
            for _ in range(CYCLES_NEEDED):
                b = unit(face @ c)
                c = unit(b @ face)
            a = unfolded @ np.outer(b, c).ravel() - A @ (magnitudes * (b @ B) * (c @ C))
            a -= a.mean()
            magnitude = np.linalg.norm(a)
            if abs(magnitude - previous) <= tolerance * magnitude:
                break
            previous = magnitude
        magnitudes[term], A[:, term], B[:, term], C[:, term] = magnitude, unit(a), b, c
    return Terms(magnitudes, [A, B, C])


def tensor(shape: tuple[int, int, int], order: str, k: int) -> Case:
    T = data.tensor(shape, order)
    Z = T - T.mean(axis=0)

    def unexplained(answer) -> float:
        model = np.einsum("r,ir,jr,kr->ijk", answer.magnitudes, *answer.factors, optimize=True)
        return np.sum((Z - model) ** 2) / np.sum(Z**2)

    # Better local optima and joint CP fits explain more than the reference does, which is no error.
    reached = unexplained(greedy_terms(T, k, tolerance=1e-14))
    return Case(
        ours=lambda: kl.fit_tensor(T, k),
        peers={
            "numpy greedy": partial(greedy_terms, T, k, TOLERANCE),
            "tensorly parafac": lambda: Terms(
                *tensorly.parafac(T - T.mean(axis=0), k, init="random", tol=TOLERANCE, random_state=0)
            ),
            "tensorly power": lambda: Terms(*tensorly.parafac_power_iteration(T - T.mean(axis=0), k, n_repeat=1)),
        },
        error=lambda answer: np.maximum(unexplained(answer) - reached, 0) if len(answer.magnitudes) == k else np.inf,
        bytes=T.nbytes,
        flops=k * CYCLES_NEEDED * 4 * T.size,
        tolerance=TOLERANCE,
    )


WORKLOADS = [Workload("tensor-200x150x100", 2, partial(tensor, (200, 150, 100), k=5))]
