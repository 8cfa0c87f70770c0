"""The result of all five fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._data._display import Table, feature_labels
from karhunen._manifold import _frame, _trees
from karhunen._pca import _gaps, _scoring
from karhunen._pca._result import PCAResult
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Missing, Names
    from karhunen._data._input import Rows

TITLES = {
    "curve": "Principal curve",
    "elastic_map": "Elastic map",
    "tree": "Principal tree",
    "som": "Self-organising map",
    "gas": "Neural gas",
}
_PLACE_BY_OTHERS = 'Pass missing="fit" to place such rows by their other cells.'
#: Neighbours on a grid are 1 apart, and the next nearest nodes at least √2.
_ADJACENT = 1.2
#: No node of a file may be further from the mean, in standard deviations, so that no square overflows.
_FARTHEST = 1e140


class GraphResult(Result):
    """A curve, a map, a tree or a gas: m nodes among n rows of p columns, and the edges between them.

    Distances and lengths are in the units of X, after any scaling of its columns.

    Attributes
    ----------
    kind : {"curve", "elastic_map", "tree", "som", "gas"}
        Which fit made it.
    nodes : ndarray, shape (m, p)
        In the units of X. A curve's are in order, and a grid's in C order.
    edges : ndarray of int, shape (e, 2)
        The pairs of nodes that are joined.
    counts : ndarray of int, shape (m,)
        The fitted rows that are nearest to each node, whatever their weight, unless that is 0.
    layout : ndarray, shape (m, 2), or (m, 1) for a curve
        The place of each node, as `transform` gives places.
    shape : tuple of int
        The rows and columns of a grid, or else (m,).
    explained_variance_ratio : float
        The share of the variance that `reconstruct` keeps of the fitted rows.
    stretch, bend : float or None
        The stiffness of a curve, an elastic map or a tree, as given or chosen.
    energies : ndarray or None
        Their elastic energy in each round on all rows. The ends of a curve or a map are extended after the last.
    pca : PCAResult
        Up to three principal components of the rows. It has their `mean` and `scale`.
    n_samples, n_features : int
        n and p.
    feature_names : tuple or None
        The names of the columns, if they came in a table.

    Examples
    --------
    >>> import karhunen as kl
    >>> angle = np.linspace(0, np.pi, 300)
    >>> curve = kl.fit_curve(np.column_stack([np.cos(angle), np.sin(angle)]))
    >>> curve.nodes.shape, round(curve.explained_variance_ratio, 3), round(float(curve.layout.max()), 1)
    ((30, 2), 1.0, 3.1)
    """

    _method: str
    pca: PCAResult
    edges: Array
    counts: Array
    explained_variance_ratio: float
    stretch: float | None
    bend: float | None
    #: The nodes and the energies in the units of `_frame`.
    _standard_nodes: FloatArray
    _standard_energies: FloatArray | None
    #: The rows and columns of the grid, whether it is hexagonal, and whether each axis is closed. A chain is one row.
    _grid: Array

    @property
    def kind(self) -> str:
        """Which fit made this: "curve", "elastic_map", "tree", "som" or "gas"."""
        return self._method

    @property
    def n_samples(self) -> int:
        """The number of rows that were fitted, n."""
        return int(self.counts.sum())

    @property
    def n_features(self) -> int:
        """The number of columns, p."""
        return self.pca.n_features

    @property
    def feature_names(self) -> Names | None:
        """The names of the columns, if they came in a table."""
        return self.pca.feature_names

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and columns of a grid, or else (m,)."""
        return tuple(self._grid[:2].tolist()) if self._is_map else (len(self.counts),)

    @derived
    def nodes(self) -> FloatArray:
        """The nodes in the units of X, shape (m, p). A column in which nothing was observed is NaN."""
        units = _frame.of(self.pca).units
        return self.pca.mean + self._standard_nodes * np.where(np.isinf(units), 0, units)

    @derived
    def energies(self) -> FloatArray | None:
        """The elastic energy in each round on all rows."""
        with np.errstate(over="ignore", under="ignore"):
            return None if self._standard_energies is None else self._standard_energies * self._radius * self._radius

    @derived
    def layout(self) -> FloatArray:
        """The place of each node, as `transform` gives places."""
        if self._is_map:
            return self._lattice[0]
        if self.kind == "curve":
            return np.cumsum([0, *self._lengths])[: len(self.counts), None]
        return _trees.layout(self.edges, self._lengths) if self.kind == "tree" else self._scores[:, :2].copy()

    @property
    def _is_map(self) -> bool:
        return self.kind in ("elastic_map", "som")

    @derived
    def _radius(self) -> float:
        return _frame.radius(self.pca)

    @derived
    def _scores(self) -> FloatArray:
        """The nodes on three principal axes. Those that the rows lack are 0."""
        scores = _core.product(self._standard_nodes, np.ascontiguousarray(self.pca.components.T)) * self._radius
        return np.pad(scores, [(0, 0), (0, 3 - scores.shape[1])])

    @derived
    def _lengths(self) -> FloatArray:
        ends = self._standard_nodes[self.edges]
        return np.asarray(np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) * self._radius)

    @derived
    def _lattice(self) -> tuple[FloatArray, list[int], FloatArray]:
        rows, cols, hexagonal, *closed = self._grid.tolist()
        return _core.lattice_cells(((rows, cols), bool(hexagonal), (bool(closed[0]), bool(closed[1]))))

    @derived
    def _periods(self) -> FloatArray:
        """After what distance each axis of a grid repeats, or infinity."""
        rows, cols, hexagonal, *closed = self._grid.tolist()
        return np.where(closed, [rows * (0.75**0.5 if hexagonal else 1), cols], np.inf)

    @derived
    def _cells(self) -> Array:
        """The corners of the triangles, segments or lone nodes on which rows are placed."""
        if self.kind == "elastic_map":
            return np.reshape(self._lattice[1], (-1, 3))
        return self.edges if self.kind in ("curve", "tree") else np.arange(len(self.counts))[:, None]

    @derived
    def _corner_places(self) -> FloatArray:
        """The place of each corner of each cell. The cells that close a ring end beyond its last node."""
        if self.kind == "curve":
            return np.cumsum([0, *self._lengths]).repeat(2)[1:-1, None]
        return self._lattice[2] if self.kind == "elastic_map" else self.layout[self._cells.ravel()]

    @derived
    def _corner_nodes(self) -> FloatArray:
        return self.nodes[self._cells.ravel()]

    def _new_mesh(self, *, gaps: bool) -> _core.GraphMesh:
        cells = self._cells
        return _core.GraphMesh(_frame.of(self.pca), self._standard_nodes, cells.ravel().tolist(), cells.shape[1], gaps)

    @derived
    def _mesh(self) -> _core.GraphMesh:
        return self._new_mesh(gaps=False)

    @derived
    def _mesh_for_gaps(self) -> _core.GraphMesh:
        return self._new_mesh(gaps=True)

    def _search(self, X: Data, missing: Missing, values: FloatArray | None = None) -> tuple[Rows, Any]:
        """Return the rows, and the corners' `values` at their places, or else their two nearest nodes and distances."""
        mesh = self._mesh_for_gaps if _gaps.allows_gaps(missing) else self._mesh
        rows = _scoring.read_features(self.pca, X)
        try:
            return rows, mesh.assign(rows.in_place) if values is None else mesh.interpolate(rows.in_place, values)
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _PLACE_BY_OTHERS) from None

    def _require(self, kind: str, method: str) -> None:
        if self.kind != kind:
            raise ValueError(f"{method} needs the result of fit_{kind}, but this is that of fit_{self.kind}.")

    def assign(self, X: Data, *, missing: Missing = "raise") -> Array:
        """Return the number of each row's nearest node.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" measures the distances of a row with gaps over its other cells.

        Returns
        -------
        ndarray of int, shape (n,)
            Rows of `nodes`.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is infinite, or missing without leave.

        Examples
        --------
        >>> import karhunen as kl
        >>> gas = kl.fit_gas([[0], [2], [10], [12]], 2)
        >>> gas.nodes[gas.assign([[3], [9]])].round(9).tolist()
        [[1.0], [11.0]]
        """
        nearest: Array = self._search(X, missing)[1][0]
        return nearest

    def reconstruct(self, X: Data, *, missing: Missing = "raise") -> Data:
        """Return the nearest point on the curve, surface or tree, or the nearest node of a SOM or a gas.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" measures the distances of a row with gaps over its other cells.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            Rows in the units of X, without gaps. float32 for float32 rows, and otherwise float64.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is infinite, or missing without leave.

        Examples
        --------
        >>> import karhunen as kl
        >>> x = np.linspace(0, 2, 300)
        >>> kl.fit_curve(np.column_stack([x, x**2])).reconstruct([1.1, None], missing="fit").round(1).tolist()
        [1.1, 1.2]
        """
        rows, values = self._search(X, missing, self._corner_nodes)
        return rows.wrap(values, rows.names)

    def transform(self, X: Data, *, missing: Missing = "raise") -> Data:
        """Return the place of each row's reconstruction.

        On a curve that is the length from the first node. On a grid it is the row and the column, in units of the step
        between neighbours: a hexagonal grid's rows are √3/2 apart, and its odd rows start at 1/2. A tree is laid flat
        with edges of their true length, and a gas lies on the first two principal axes.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" measures the distances of a row with gaps over its other cells.

        Returns
        -------
        ndarray or table, shape (n, 1) for a curve and otherwise (n, 2)
            A table gives one with the columns "length", or "row" and "column", or "x" and "y".

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is infinite, or missing without leave.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit_curve(np.outer(np.arange(11), [3, 4]), 5).transform([[6, 8]]).round(6).tolist()
        [[10.0]]
        """
        rows, places = self._search(X, missing, self._corner_places)
        names = ("row", "column") if self._is_map else ("length",) if self.kind == "curve" else ("x", "y")
        return rows.wrap(places, names)

    def branches(self, X: Data, *, missing: Missing = "raise") -> Array:
        """Return the branch of a tree that each row lies on. A branch runs from a fork or a leaf to the next.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" measures the distances of a row with gaps over its other cells.

        Returns
        -------
        ndarray of int, shape (n,)
            The branches are numbered from 0.

        Raises
        ------
        ValueError
            If `assign` would refuse the rows, or this is no tree.

        Examples
        --------
        >>> import karhunen as kl
        >>> arms = np.vstack([np.outer(np.linspace(0, 1, 50), tip) for tip in [(2, 0), (-1, 2), (-1, -2)]])
        >>> sorted(kl.fit_tree(arms, 12).branches([[2, 0], [-1, 2], [-1, -2]]).tolist())
        [0, 1, 2]
        """
        self._require("tree", "branches")
        numbers = _trees.branches(self.edges).repeat(2)[:, None].astype(np.float64)
        return np.asarray(self._search(X, missing, numbers)[1], np.int64).ravel()

    def distance(self, X: Data, root: int, *, missing: Missing = "raise") -> Array:
        """Return the distance along a tree from one node to each row's reconstruction, which is also called pseudotime.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        root : int
            The number of the node to start from, such as `assign` gives for an early row.
        missing : {"raise", "fit"}, default "raise"
            "fit" measures the distances of a row with gaps over its other cells.

        Returns
        -------
        ndarray, shape (n,)
            The lengths of the paths.

        Raises
        ------
        ValueError
            If `assign` would refuse the rows, or this is no tree, or it has no such node.

        Examples
        --------
        >>> import karhunen as kl
        >>> tree = kl.fit_tree(np.outer(np.arange(11), [3, 4]), 5)
        >>> np.diff(tree.distance([[12, 16], [18, 24]], tree.assign([0, 0])[0])).round(6).tolist()
        [10.0]
        """
        self._require("tree", "distance")
        root = root.item() if isinstance(root, np.ndarray) and root.size == 1 else root
        depths = _trees.depths(self.edges, self._lengths, _arguments.integer(root, "root", 0, len(self.edges)))
        return np.ravel(self._search(X, missing, depths[self.edges.reshape(-1, 1)])[1])

    def quantization_error(self, X: Data, *, missing: Missing = "raise") -> float:
        """Return the mean distance of rows from their nearest nodes.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" measures the distances of a row with gaps over its other cells.

        Returns
        -------
        float
            The mean of the distances, not of their squares.

        Raises
        ------
        ValueError
            If `assign` would refuse the rows, or there are no rows.

        Examples
        --------
        >>> import karhunen as kl
        >>> round(kl.fit_gas([[0], [2], [10], [12]], 2).quantization_error([[3], [11]]), 9)
        1.0
        """
        rows, (_, _, distances) = self._search(X, missing)
        rows.require_cells()
        return float(distances.mean()) * self._radius

    def topographic_error(self, X: Data, *, missing: Missing = "raise") -> float:
        """Return the share of rows whose two nearest nodes are not neighbours.

        Neighbours are joined by an edge or, on a rectangular grid, lie diagonally across a cell.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" measures the distances of a row with gaps over its other cells.

        Returns
        -------
        float
            0 if the graph folds nowhere.

        Raises
        ------
        ValueError
            If `assign` would refuse the rows, or there are no rows.

        References
        ----------
        Kiviluoto (1996), "Topology preservation in self-organizing maps".

        Examples
        --------
        >>> import karhunen as kl
        >>> X = np.random.default_rng(0).uniform(size=(500, 2)) * [2, 1]
        >>> kl.fit_som(X, (4, 8)).topographic_error(X)
        0.0
        """
        rows, (first, second, _) = self._search(X, missing)
        rows.require_cells()
        count = len(self.counts)
        pairs, repeats = np.unique(np.minimum(first, second) * count + np.maximum(first, second), return_counts=True)
        if self._is_map:
            steps = np.abs(self.layout[pairs // count] - self.layout[pairs % count])
            joined = np.minimum(steps, self._periods - steps).max(axis=1) < _ADJACENT
        else:
            joined = np.isin(pairs, np.sort(self.edges) @ [count, 1]) | (count == 1)
        return float(repeats[~joined].sum() / len(first))

    def summary(self) -> Table:
        """Return the share of the variance that the graph keeps, beside those of a line and a plane.

        Returns
        -------
        Table
            A row for each.

        Examples
        --------
        >>> import karhunen as kl
        >>> x = np.linspace(-1, 1, 300)
        >>> kl.fit_curve(np.column_stack([x, x**2])).summary()["share"].round(2).tolist()
        [1.0, 0.79, 1.0]
        """
        shares = np.array([self.explained_variance_ratio, *np.cumsum(self.pca.explained_variance_ratio[:2])])
        title = f"{TITLES[self.kind]} of {' by '.join(map(str, self.shape))} nodes, on {self.n_samples:,} rows"
        notes = [f"{len(self.edges):,} edges. {np.count_nonzero(self.counts == 0):,} nodes have no rows."]
        if self.bend is not None:
            notes.append(f"stretch = {self.stretch:.3g}, bend = {self.bend:.3g}")
        labels = [self.kind, "line", "plane"][: len(shares)]
        return Table(
            np.column_stack([shares, np.maximum(1 - shares, 0)]), labels, ["share", "left"], title, "model", notes
        )

    def table(self, name: Literal["nodes", "counts", "edges"] = "nodes") -> Table:
        """Return the nodes with the names of their columns, their counts, or the edges with their lengths.

        Parameters
        ----------
        name : {"nodes", "counts", "edges"}, default "nodes"
            Which of them.

        Returns
        -------
        Table
            A row for each node, or for each edge.

        Raises
        ------
        ValueError
            If `name` is none of those.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit_gas([[0], [2], [10], [12]], 2).table("edges")["length"].round(9).tolist()
        [10.0]
        """
        numbers = range(len(self.counts))
        if _arguments.choice(name, "name", ("nodes", "counts", "edges")) == "nodes":
            return Table(self.nodes, numbers, feature_labels(self.feature_names, self.n_features), "Nodes", "node")
        if name == "counts":
            return Table(self.counts, numbers, ["count"], "Counts", "node", types={"count": int})
        values = np.column_stack([self.edges, self._lengths])
        return Table(
            values, range(len(values)), ["from", "to", "length"], "Edges", "edge", types={"from": int, "to": int}
        )

    _SAVED: ClassVar = {
        "method": saved.Field("U", 0, since=3),
        "pca": saved.Nested(PCAResult, since=3),
        "standard_nodes": saved.Field("f", 2, -_FARTHEST, _FARTHEST, since=3),
        "edges": saved.Field("i", 2, 0, optional=True, since=3),
        "counts": saved.Field("i", 1, 0, since=3),
        "grid": saved.Field("i", 1, 0, since=3),
        "explained_variance_ratio": saved.Field("f", 0, high=1, since=3),
        **dict.fromkeys(("stretch", "bend"), saved.Field("f", 0, 0, optional=True, since=3)),
        "standard_energies": saved.Field("f", 1, 0, optional=True, since=3),
    }

    def _to_saved(self) -> dict[str, Any]:
        return super()._to_saved() | {"edges": self.edges if len(self.edges) else None}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        lone = {"edges": np.empty((0, 2), np.int64)} if fields["edges"] is None else {}
        return super()._from_saved(fields | lone)

    def _check_saved(self) -> None:
        count, edges, pca = len(self.counts), self.edges, self.pca
        saved.require(self.kind in TITLES, "method is not known.")
        saved.require(pca.n_components <= 3 and 0 < self._radius < np.inf, "pca cannot be that of a graph.")
        saved.require(self._standard_nodes.shape == (count, self.n_features), "standard_nodes has the wrong shape.")
        saved.require(edges.shape[1] == 2 and (edges < count).all(), "edges does not join pairs of nodes.")
        saved.require(
            len(self._grid) == 5 and int(self._grid[0]) * int(self._grid[1]) == count, "grid does not fit the nodes."
        )
        saved.require((self.stretch is None) == (self.bend is None), "stretch and bend do not come together.")
        if self.kind == "tree":
            saved.require(len(edges) == count - 1 and len(_trees.walk(edges, 0)) == count - 1, "edges is no tree.")
        if self.kind == "curve":
            chain = (np.arange(count - 1 + bool(self._grid[4]))[:, None] + [0, 1]) % count
            saved.require(np.array_equal(edges, chain), "edges is no chain.")
        self._mesh  # noqa: B018 (it raises unless the cells cover the nodes)

    def __repr__(self) -> str:
        return self._describe("kind", "shape", "n_features", "n_samples", "explained_variance_ratio")
