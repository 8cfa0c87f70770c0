"""Runs the numbered draws of a resampling method."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._base._progress import progress_bar

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import FloatArray

#: A bar advances about this many times.
_STEPS = 50


def collect(fill: Callable[[int, FloatArray], None], shape: tuple[int, ...], progress: bool, title: str) -> FloatArray:
    """An array with an entry for each draw. `fill(first, out)` writes those from the number `first` on."""
    _core.require_memory(8.0 * math.prod(shape), "Ask for fewer draws.")
    results = np.empty(shape)
    with progress_bar(progress, title, "draw", len(results)) as advance:
        step = len(results) if advance is None else math.ceil(len(results) / _STEPS / _core.threads()) * _core.threads()
        for first in range(0, len(results), step):
            fill(first, part := results[first : first + step])
            if advance is not None:
                advance(len(part))
    return results
