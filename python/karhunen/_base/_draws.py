"""Runs the numbered draws of a resampling method, and takes their quantiles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._base._progress import progress_bar

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from karhunen._base._types import FloatArray

#: A bar advances about this many times.
_STEPS = 50
#: Draws are sorted about this many numbers at a time. They stay in the cache, and Ctrl-C waits for no more.
_SORTED_CELLS = 1 << 16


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


def quantiles(results: FloatArray, shares: Sequence[float]) -> FloatArray:
    """These quantiles over the first axis of `results`, which become the last axis. They interpolate as NumPy's do."""
    draws, table = len(results), results.reshape(len(results), -1)
    places = np.multiply(shares, draws - 1)
    below = places.astype(np.intp)
    above, step = np.minimum(below + 1, draws - 1), max(_SORTED_CELLS // draws, 1)
    ends = np.empty((table.shape[1], len(shares)))
    for start in range(0, len(ends), step):
        block = table[:, start : start + step].T.copy()
        block.sort()
        ends[start : start + step] = block[:, below] + (block[:, above] - block[:, below]) * (places - below)
    return ends.reshape(*results.shape[1:], len(shares))
