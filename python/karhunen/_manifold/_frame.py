"""The units that graphs are fitted in: a PCA's mean is 0 in them, and its total variance is 1."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray
    from karhunen._pca._result import PCAResult


class Frame(NamedTuple):
    """The map (x - mean) / units. A column in which nothing was observed has the mean 0 and an infinite unit."""

    mean: FloatArray
    units: FloatArray


def radius(pca: PCAResult) -> float:
    """Return the length, in the scaled units of X, that is 1 in the frame."""
    return float(pca._true(math.sqrt(pca._state["total_variance"]), 1))


def of(pca: PCAResult) -> Frame:
    """Return the frame of a PCA."""
    absent = np.isnan(pca.mean)
    with np.errstate(over="ignore"):
        units = np.minimum(pca.scale * radius(pca), np.finfo(np.float64).max)
    return Frame(np.where(absent, 0, pca.mean), np.where(absent, np.inf, units))


def axes(pca: PCAResult) -> FloatArray:
    """Return three principal axes, each as long as its standard deviation in the frame. Absent ones are 0."""
    result = np.zeros((3, pca.n_features))
    result[: pca.n_components] = pca.components * np.sqrt(pca.explained_variance_ratio)[:, None]
    return result
