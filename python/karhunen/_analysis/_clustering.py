"""Hierarchical clustering of rows, usually of their scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import Record, derived
from karhunen._data import _frames, _input
from karhunen._data._display import Table

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from karhunen._base._types import Data, FloatArray

_METHODS = ("average", "single", "complete", "centroid", "ward")
MAX_CLUSTERS = 10


class Clustering(Record):
    """A tree of n points and a cut through it, as `cluster` returns them.

    Attributes:
        linkage: SciPy's form, shape (n - 1, 4): each merge's two clusters, its height and its size.
        n_clusters: How many clusters the cut leaves.
        method: As given to `cluster`.
        index: The labels of the points: the index of a pandas table, or else their numbers.
    """

    linkage: FloatArray
    n_clusters: int
    method: str
    index: Sequence[Any]

    @derived
    def labels(self) -> NDArray[np.intp]:
        """Each point's cluster, shape (n,). They are numbered from 0 in the order of their first points."""
        size = len(self.linkage) + 1
        # Counting merges, unlike cutting at a height, leaves exactly `n_clusters` when heights tie or are inverted.
        merges = self.linkage[: size - self.n_clusters, :2].astype(np.intp)
        roots = np.arange(size + len(merges))
        roots[merges] = size + np.arange(len(merges))[:, None]
        for _ in range(size.bit_length()):
            roots = roots[roots]
        _, firsts, labels = np.unique(roots[:size], return_index=True, return_inverse=True)
        return firsts.argsort().argsort()[labels]

    @derived
    def heights(self) -> FloatArray:
        """The distance at which each merge took place, shape (n - 1,)."""
        return self.linkage[:, 2]

    @derived
    def sizes(self) -> NDArray[np.intp]:
        """How many points each cluster has."""
        return np.bincount(self.labels)

    def cut(self, n_clusters: int) -> Clustering:
        """The same tree, cut into another number of clusters."""
        count = _arguments.integer(n_clusters, "n_clusters", 1, len(self.index))
        return Clustering({name: getattr(self, name) for name in self._fields} | {"n_clusters": count})

    def table(self) -> Table:
        """Each point's cluster, with the points' labels."""
        return Table(self.labels, self.index, ["cluster"], f"Clusters by {self.method} linkage", "row")

    def summary(self) -> Table:
        """The size of each cluster, and its share of the points."""
        title = f"{len(self.index):,} points in {self.n_clusters} clusters by {self.method} linkage"
        values = np.column_stack([self.sizes, self.sizes / len(self.index)])
        return Table(values, range(self.n_clusters), ["size", "share"], title, "cluster")

    def __repr__(self) -> str:
        return self._describe("method", "n_clusters", "labels")


def cluster(
    points: Data,
    method: Literal["average", "single", "complete", "centroid", "ward"] = "average",
    n_clusters: int | None = None,
) -> Clustering:
    """Merge the closest clusters until one is left, and cut that tree. Time and memory grow with n².

    Args:
        points: Shape (n, k), or (n,) for points on a line. Their distances are Euclidean.
        method: The distance between two clusters, as in `scipy.cluster.hierarchy.linkage`.
        n_clusters: None chooses by the jump rule, `kl.select.clusters`.

    >>> cluster([[0], [1], [10], [11], [12]]).labels.tolist()
    [0, 0, 1, 1, 1]
    """
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import pdist

    method = _arguments.choice(method, "method", _METHODS)
    rows = _input.read_variables(points, "points")
    rows.require_cells()
    if (size := rows.shape[0]) < (least := 3 if n_clusters is None else 2):
        remedy = "Pass more, or pass n_clusters." if size == 2 else "Pass more."
        raise ValueError(f"points has {size} row{'s' * (size > 1)}, but clustering needs {least}. {remedy}")
    count = None if n_clusters is None else _arguments.integer(n_clusters, "n_clusters", 1, size)
    # SciPy copies the distances, of which there are n² / 2.
    _core.require_memory(8.0 * size * size, "Clustering holds the distances of all pairs. Pass a sample of the points.")
    try:
        _core.check_finite(rows.cells)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, "Fill the gap, or drop the row.") from None
    columns = rows.cells if isinstance(rows.cells, list) else rows.cells.T
    values = np.column_stack([_input.without_offset(column)[0] for column in columns])
    # A power of two changes no digit, and keeps squared distances in range.
    exponent = int(np.frexp(np.abs(values).max())[1])
    tree = linkage(pdist(np.ldexp(values, -exponent)), method)
    count = count or jump(tree[:, 2], MAX_CLUSTERS)
    with np.errstate(over="ignore"):
        tree[:, 2] = np.ldexp(tree[:, 2], exponent)
    index = _frames.row_labels(rows.frame, size)
    return Clustering({"linkage": tree, "n_clusters": count, "method": method, "index": index})


def jump(heights: FloatArray, max_clusters: int) -> int:
    """The clusters left before the merge whose height is the largest multiple of the one before it."""
    last = heights[::-1][:max_clusters]
    if not last.any():
        return 1
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return int(np.nanargmax(last[:-1] / last[1:])) + 2
