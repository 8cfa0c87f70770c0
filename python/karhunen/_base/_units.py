"""Moves numbers between true units and a model's own, which differ by a power of two."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray


def times_power(values: Any, exponent: Any) -> FloatArray:
    """`values` times 2 to the `exponent`. What float64 cannot hold becomes 0 or infinity, without a warning."""
    with np.errstate(over="ignore", under="ignore"):
        # On Windows, NumPy 1.26 takes no exponent wider than a C int.
        result: FloatArray = np.ldexp(values, np.asarray(exponent, np.intc))
    return result
