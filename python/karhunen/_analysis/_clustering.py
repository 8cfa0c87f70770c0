"""Hierarchical clustering of rows, usually of their scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _contrasts
from karhunen._base import _arguments
from karhunen._base._immutable import Record, derived
from karhunen._data import _frames, _input, _mixed
from karhunen._data._display import Table

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from karhunen._base._types import Data, FloatArray

_METHODS = ("average", "single", "complete", "centroid", "ward")
#: Unless it is told otherwise, the jump rule considers no more clusters than this.
_MAX_CLUSTERS = 10
#: Points that merge below this share of the greatest height are repeats, but for the rounding of float32.
_REPEAT = 1e-6


class Clustering(Record):
    """A tree of n points and a cut through it, as `cluster` returns them.

    Attributes
    ----------
    linkage : ndarray of shape (n - 1, 4)
        Each merge's two clusters, its height and its size, in SciPy's form.
    n_clusters : int
        How many clusters the cut leaves.
    method : str
        As given to `cluster`.
    index : sequence
        The labels of the points: the index of a pandas table, or else their numbers.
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
        """Cut the same tree into another number of clusters.

        Parameters
        ----------
        n_clusters : int
            From 1 to the number of points.

        Returns
        -------
        Clustering
            The new cut.

        Examples
        --------
        >>> cluster([0, 1, 10, 11, 15]).cut(3).labels.tolist()
        [0, 0, 1, 1, 2]
        """
        count = _arguments.integer(n_clusters, "n_clusters", 1, len(self.index))
        return Clustering({name: getattr(self, name) for name in self._fields} | {"n_clusters": count})

    def describe(self, table: Data, *, alpha: float = 0.05) -> Table:
        """List what marks each cluster: the columns and categories whose mean in it differs from that in all rows.

        A v-test is that difference in standard errors of a random set of rows. Columns that made the clusters differ by
        design, so for those it ranks, and tests nothing.

        Parameters
        ----------
        table : table, dict of columns or array of n rows
            Numeric and categorical columns, as for `fit_mixed`. A missing number is left out of its column.
        alpha : float, default 0.05
            The largest two-sided p-value that is listed. 1 lists all.

        Returns
        -------
        Table
            A row for each cluster and feature, the most positive v-test first, with the mean in the cluster and in all.

        Raises
        ------
        ValueError
            If `table` has other rows than the points, or a column is an ID.

        Examples
        --------
        >>> kinds = {"kind": ["a", "a", "a", "b", "b", "b"]}
        >>> cluster([0, 1, 2, 10, 11, 12]).describe(kinds).index[:2]
        ((0, 'kind=a'), (0, 'kind=b'))
        """
        columns, alpha = _mixed.read_columns(table, "table"), _arguments.share(alpha, "alpha", whole=True)
        if columns.size != len(self.index):
            raise ValueError(f"table has {columns.size} rows, but there are {len(self.index)} points. Pass those rows.")
        index = _frames.row_index(columns.frame)
        labelled = index is not None and not isinstance(self.index, range) and not _frames.is_default(self.index)
        if labelled and not index.equals(self.index):
            raise ValueError("The index of table differs from that of the points. Pass table.loc[clustering.index].")
        return _contrasts.describe(columns, self.labels, self.n_clusters, alpha)

    def table(self) -> Table:
        """List each point's cluster.

        Returns
        -------
        Table
            A row for each point, with its label.
        """
        return Table(
            self.labels, self.index, ["cluster"], f"Clusters by {self.method} linkage", "row", types={"cluster": int}
        )

    def summary(self) -> Table:
        """List the clusters.

        Returns
        -------
        Table
            The size of each, and its share of the points.
        """
        title = f"{len(self.index):,} points in {self.n_clusters} clusters by {self.method} linkage"
        values = np.column_stack([self.sizes, self.sizes / len(self.index)])
        return Table(values, range(self.n_clusters), ["size", "share"], title, "cluster", types={"size": int})

    def __repr__(self) -> str:
        return self._describe("method", "n_clusters", "labels")


def cluster(
    points: Data,
    method: Literal["average", "single", "complete", "centroid", "ward"] = "average",
    n_clusters: int | None = None,
) -> Clustering:
    """Merge the closest clusters until one is left, and cut that tree.

    Time grows with n². Average and complete linkage hold the distances of all pairs, in 8n² bytes, and so do Ward's
    and centroid linkage of more than 32 columns. Otherwise memory grows with n.

    Parameters
    ----------
    points : array or table of shape (n, k), or (n,) for points on a line
        Their distances are Euclidean.
    method : {"average", "single", "complete", "centroid", "ward"}, default "average"
        The distance between two clusters, as in `scipy.cluster.hierarchy.linkage`.
    n_clusters : int, optional
        By default the jump rule, `kl.select.clusters`, chooses.

    Returns
    -------
    Clustering
        The tree and its cut.

    Raises
    ------
    ValueError
        If a point is not finite, or there are too few.
    MemoryError
        If the distances of all pairs are needed and do not fit in memory.

    References
    ----------
    Müllner (2011), "Modern hierarchical, agglomerative clustering algorithms".

    Examples
    --------
    >>> cluster([[0], [1], [10], [11], [12]]).labels.tolist()
    [0, 0, 1, 1, 1]
    """
    method = _arguments.choice(method, "method", _METHODS)
    rows = _input.read_variables(points, "points")
    rows.require_cells()
    if (size := rows.shape[0]) < (least := 3 if n_clusters is None else 2):
        remedy = "Pass more, or pass n_clusters." if size == 2 else "Pass more."
        raise ValueError(f"points has {size} row{'s' * (size > 1)}, but clustering needs {least}. {remedy}")
    count = None if n_clusters is None else _arguments.integer(n_clusters, "n_clusters", 1, size)
    _core.require_memory(16.0 * size * rows.shape[1], "Clustering copies the points. Pass fewer.")
    try:
        _core.check_finite(rows.cells)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, "Fill the gap, or drop the row.") from None
    columns = rows.cells if isinstance(rows.cells, list) else rows.cells.T
    values = np.column_stack([_input.without_offset(column)[0] for column in columns])
    # A power of two changes no digit, and keeps squared distances in range.
    exponent = int(np.frexp(np.abs(values).max())[1])
    tree = _core.agglomerate(np.ldexp(values, -exponent, order="C"), method)
    count = count or jump(tree[:, 2])
    with np.errstate(over="ignore"):
        tree[:, 2] = np.ldexp(tree[:, 2], exponent)
    index = _frames.row_labels(rows.frame, size)
    return Clustering({"linkage": tree, "n_clusters": count, "method": method, "index": index})


def jump(heights: FloatArray, max_clusters: int | None = None) -> int:
    """The clusters left before the merge whose height is the largest multiple of the one before it."""
    size = len(heights) + 1
    # The first few merges have heights near 0 by chance, and a cut among them would leave mostly lone points.
    last = heights[::-1][: max_clusters or min(_MAX_CLUSTERS, (size + 1) // 2)]
    if not last.any():
        return 1
    repeats = last <= _REPEAT * last.max()
    jumps = last[:-1] / np.where(repeats, np.inf, last)[1:]
    if (distinct := int(repeats.argmax()) + 1) > 1:
        jumps[distinct - 2] = size / distinct
    return int(jumps.argmax()) + 2
