"""Rules for how many components to keep.

Each takes a `PCAResult`, or all the eigenvalues that can be above 0, and returns a count, which may be 0.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen import _arguments, _core, _input
from karhunen._result import PCAResult

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["broken_stick", "kaiser", "scree", "variance"]

#: A negative eigenvalue above this share of the largest is rounding.
_ROUNDING = 1e-6


def variance(s: PCAResult | ArrayLike, share: float) -> int:
    """The fewest components that reach `share` of the variance.

    >>> variance([5, 3, 1, 1], 0.8)
    2
    """
    return _count(s, _arguments.share(share, "share", whole=True))


def kaiser(s: PCAResult | ArrayLike) -> int:
    """How many eigenvalues exceed their mean, which is 1 for the correlations of tall data."""
    return _count(s, "kaiser")


def broken_stick(s: PCAResult | ArrayLike) -> int:
    """How many leading shares exceed the expected pieces of a stick broken at random.

    >>> broken_stick([0.5, 0.3, 0.1, 0.06, 0.04])
    2
    """
    return _count(s, "broken-stick")


def scree(s: PCAResult | ArrayLike) -> int:
    """Cattell's elbow: up to and including the point furthest below the chord from the first eigenvalue to the last."""
    return _count(s, "scree")


def _count(s: PCAResult | ArrayLike, rule: str | float) -> int:
    if isinstance(s, PCAResult):
        return s._count_by_rule(rule)
    values = _input.finite(_input.floats(s, "s"), "s")
    if values.ndim != 1 or not len(values):
        raise ValueError(f"s must be a PCAResult or a list of eigenvalues, but has the shape {values.shape}.")
    if values.min() < -_ROUNDING * values.max():
        raise ValueError(
            f"s has {values.min()} at index {values.argmin()}, but eigenvalues of a covariance are not negative."
        )
    return _core.count_by_rule(np.maximum(np.sort(values)[::-1] / (values.max() or 1), 0), rule)
