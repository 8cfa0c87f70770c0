"""The five fits. Each checks its own arguments, and `_fit` does the rest."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._messages import brief
from karhunen._base._progress import progress_bar
from karhunen._data._input import Rows, read_rows, read_weights
from karhunen._manifold import _frame
from karhunen._manifold._result import GraphResult
from karhunen._pca import _gaps
from karhunen._pca._fit import fit

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Scale
    from karhunen._pca._result import PCAResult

#: The most nodes of each kind. The time of a tree grows with their cube, and that of the others with their square.
_MOST_NODES = {"curve": 10_000, "elastic_map": 40_000, "tree": 1000, "som": 250_000, "gas": 20_000}
#: A self-organising map has this many nodes for each root of the number of rows (Vesanto), up to the second number.
_SOM_NODES, _MOST_SOM_NODES = 5, 2500
#: Its default shape is at most this many times as long as wide.
_MOST_SOM_RATIO = 4
#: A greater stiffness is as rigid as this one, and would only add its rounding to the energy.
_RIGID = 1e18


class _Lattice(NamedTuple):
    shape: tuple[int, int]
    hexagonal: bool = False
    closed: tuple[bool, bool] = (False, False)


class _Prepared(NamedTuple):
    """Rows with their PCA, and their weights, which are at most 1 and are 0 for rows that are left out."""

    rows: Rows
    pca: PCAResult
    weights: FloatArray | None
    gaps: bool
    n_samples: int


def _prepare(X: Data, scale: Scale, weights: Data, missing: Any, seed: int) -> _Prepared:
    _arguments.choice(missing, "missing", ("raise", "fit", "drop"))
    rows = read_rows(X)
    rows.require_cells()
    _core.require_memory(8.0 * rows.shape[0], "A fit may hold a weight for each row. Pass fewer.")
    given = masses = read_weights(weights, "weights", rows)
    width, gaps = rows.shape[1], missing == "fit" and bool(_gaps.has_gap(rows).any())
    if missing == "drop":
        masses = _gaps.without_gaps(rows, masses)
    elif gaps:
        columns = rows.cells if isinstance(rows.cells, list) else rows.array().T
        seen, width = np.zeros(rows.shape[0], bool), 0
        for column in columns:
            seen |= (observed := ~np.isnan(column))
            width += bool(observed.any())
        masses = masses if seen.all() else seen * (1.0 if masses is None else masses)
    count = rows.shape[0] if masses is None else int(np.count_nonzero(masses))
    rank = max(1, min(3, width, count - 1))
    pca = fit(rows, rank, scale=scale, weights=given, missing=missing, seed=seed)
    if not _frame.radius(pca) > 0:
        raise ValueError("All rows of X are the same, so there is no shape to fit. Pass rows that differ.")
    return _Prepared(rows, pca, None if masses is None else masses / masses.max(), gaps, count)


def _fit(
    kind: str, data: _Prepared, lattice: _Lattice, settings: tuple[float, float | None], seed: int, progress: bool
) -> GraphResult:
    """Run the extension. `settings` are the stretch and the bend, or a radius and None."""
    rows, pca, (stretch, bend) = data.rows, data.pca, settings
    settings = min(stretch, _RIGID), None if bend is None else min(bend, _RIGID)
    with progress_bar(progress, kind.replace("_", " "), "round") as advance:
        nodes, edges, counts, share, elastic = _core.fit_graph(
            kind,
            rows.in_place,
            data.gaps,
            data.weights,
            _frame.of(pca),
            _frame.axes(pca),
            lattice,
            settings,
            seed,
            advance,
        )
    fields = {
        "_method": kind,
        "pca": pca,
        "_standard_nodes": nodes,
        "edges": np.array(edges, np.int64).reshape(-1, 2),
        "counts": np.array(counts, np.int64),
        "_grid": np.array([*lattice.shape, lattice.hexagonal, *lattice.closed], np.int64),
        "explained_variance_ratio": share,
        "stretch": None if elastic is None else stretch,
        "bend": elastic[0] if elastic is not None and bend is None else bend,
        "_standard_energies": None if elastic is None else np.array(elastic[1]),
    }
    return GraphResult(fields)


def _stiffness(stretch: object, bend: object) -> tuple[float, float | None]:
    return (
        0.0 if stretch is None else _arguments.number(stretch, "stretch"),
        None if bend is None else _arguments.number(bend, "bend"),
    )


def _pair(value: Any, name: str, example: str) -> tuple[Any, Any]:
    if not isinstance(value, (tuple, list, np.ndarray)) or np.ndim(value) != 1 or len(value) != 2:
        raise TypeError(f"{name} must be {example}, but is {brief(value)}.")
    return value[0], value[1]


def _style(grid: str, closed: object) -> tuple[bool, tuple[bool, bool]]:
    """Return whether a grid is hexagonal, and whether each of its axes is closed."""
    both = (closed, closed) if isinstance(closed, (bool, np.bool_)) else closed
    down, along = (_arguments.flag(x, "closed") for x in _pair(both, "closed", "True, False or a pair of those"))
    return _arguments.choice(grid, "grid", ("rectangular", "hexagonal")) == "hexagonal", (down, along)


def _lattice(kind: str, shape: object, hexagonal: bool, closed: tuple[bool, bool]) -> _Lattice:
    sides, least = _pair(shape, "shape", "a pair of ints, such as (20, 20)"), 2 if kind == "elastic_map" else 1
    rows, cols = (
        _arguments.integer(sides[axis], f"shape[{axis}]" + ", which is closed," * wraps, 3 if wraps else least)
        for axis, wraps in enumerate(closed)
    )
    if rows * cols > _MOST_NODES[kind]:
        raise ValueError(
            f"shape is {(rows, cols)}, but may have at most {_MOST_NODES[kind]:,} nodes. Pass a smaller one."
        )
    if hexagonal and closed[0] and rows % 2:
        raise ValueError(
            f"shape has {rows} rows, but those of a closed hexagonal grid must be even in number. Add one."
        )
    return _Lattice((rows, cols), hexagonal, closed)


def _som_shape(data: _Prepared, closed: tuple[bool, bool]) -> tuple[int, int]:
    """Return a shape whose sides are as the standard deviations along the first two axes."""
    count = min(_SOM_NODES * math.sqrt(data.n_samples), _MOST_SOM_NODES)
    first, second = np.append(data.pca.explained_variance_ratio, 0)[:2]
    rows = math.sqrt(count * max(math.sqrt(second / first), 1 / _MOST_SOM_RATIO))
    down = max(4, 2 * round(rows / 2)) if closed[0] else max(2, round(rows))
    return down, max(3, round(count / down))


def fit_curve(
    X: Data,
    nodes: int = 30,
    *,
    closed: bool = False,
    stretch: float | None = None,
    bend: float | None = None,
    scale: Scale = False,
    weights: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> GraphResult:
    """Fit a principal curve: an elastic chain of nodes through the middle of the rows.

    The nodes minimise mean |x - its node|² + stretch Σ |edge|² + bend Σ |node - midpoint of its neighbours|². The two
    ends are then extended as far as the rows reach.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        The rows.
    nodes : int, default 30
        From 2 to 10,000. A full turn needs about ten.
    closed : bool, default False
        Whether the curve is a loop, of at least three nodes.
    stretch : float, optional
        The cost of long edges. By default 0.
    bend : float, optional
        The cost of bends. By default held-out rows choose it, and a straight cloud stays straight.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights : array-like of shape (n,), optional
        The weight of each row's squared distance.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" measures distances over the observed cells. "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the samples of rows that early rounds use.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    GraphResult
        Its `transform` gives the length along the curve.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, if all rows are the same, or if an argument is out of range.
    MemoryError
        If the nodes cannot fit in memory.

    References
    ----------
    Gorban and Zinovyev (2005), "Elastic principal graphs and manifolds and their practical applications".

    Examples
    --------
    >>> turn = np.linspace(0, 4 * np.pi, 300)
    >>> helix = np.column_stack([np.cos(turn), np.sin(turn), turn / 4])
    >>> round(fit_curve(helix).explained_variance_ratio, 2)
    1.0
    """
    closed, seed, stiffness = _arguments.flag(closed, "closed"), _arguments.seed(seed), _stiffness(stretch, bend)
    lattice = _Lattice(
        (1, _arguments.integer(nodes, "nodes", 2 + closed, _MOST_NODES["curve"])), False, (False, closed)
    )
    return _fit("curve", _prepare(X, scale, weights, missing, seed), lattice, stiffness, seed, progress)


def fit_elastic_map(
    X: Data,
    shape: tuple[int, int] = (20, 20),
    *,
    grid: Literal["rectangular", "hexagonal"] = "rectangular",
    closed: bool | tuple[bool, bool] = False,
    stretch: float | None = None,
    bend: float | None = None,
    scale: Scale = False,
    weights: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> GraphResult:
    """Fit an elastic map: a smooth surface, as a net of nodes that starts on the principal plane.

    The energy is that of `fit_curve` along each line of the grid. A rectangular grid also pays
    bend |y₀₀ - y₀₁ - y₁₀ + y₁₁|² / 8 for the twist of each cell. Its borders then extend as far as the rows reach.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        The rows.
    shape : (int, int), default (20, 20)
        The rows and columns of the grid: at least 2 each, and at most 40,000 nodes.
    grid : {"rectangular", "hexagonal"}, default "rectangular"
        Whether a node has four neighbours or six.
    closed : bool or (bool, bool), default False
        Whether each axis wraps around: True makes a torus, and (False, True) a tube.
    stretch : float, optional
        The cost of long edges. By default 0.
    bend : float, optional
        The cost of bends. By default held-out rows choose it, and a straight cloud stays straight.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights : array-like of shape (n,), optional
        The weight of each row's squared distance.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" measures distances over the observed cells. "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the samples of rows that early rounds use.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    GraphResult
        Its `transform` gives coordinates on the grid.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, if all rows are the same, or if an argument is out of range.
    MemoryError
        If the nodes cannot fit in memory.

    References
    ----------
    Gorban and Zinovyev (2005), "Elastic principal graphs and manifolds and their practical applications".

    Examples
    --------
    >>> x, y = np.random.default_rng(0).uniform(-1, 1, (2, 500))
    >>> round(fit_elastic_map(np.column_stack([x, y, x * y]), (10, 10)).explained_variance_ratio, 2)
    1.0
    """
    lattice, seed = _lattice("elastic_map", shape, *_style(grid, closed)), _arguments.seed(seed)
    stiffness = _stiffness(stretch, bend)
    return _fit("elastic_map", _prepare(X, scale, weights, missing, seed), lattice, stiffness, seed, progress)


def fit_tree(
    X: Data,
    nodes: int = 50,
    *,
    stretch: float = 0.01,
    bend: float = 0.1,
    scale: Scale = False,
    weights: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> GraphResult:
    """Fit a principal tree, which grows by whichever change lowers its elastic energy most.

    The energy is mean |x - its node|² + stretch Σ |edge|² + bend Σ |inner node - mean of its neighbours|².

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        The rows.
    nodes : int, default 50
        From 2 to 1,000. The time grows with their cube.
    stretch : float, default 0.01
        The cost of long edges. More makes the tree shorter.
    bend : float, default 0.1
        The cost of bends and of lopsided forks.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights : array-like of shape (n,), optional
        The weight of each row's squared distance.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" measures distances over the observed cells. "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the samples of rows that early rounds use.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    GraphResult
        Its `branches` and `distance` order rows along the tree.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, if all rows are the same, or if an argument is out of range.
    MemoryError
        If the nodes cannot fit in memory.

    References
    ----------
    Albergante and others (2020), "Robust and scalable learning of complex intrinsic dataset geometry via ElPiGraph".

    Examples
    --------
    >>> arms = np.vstack([np.outer(np.linspace(0, 1, 50), tip) for tip in [(2, 0), (-1, 2), (-1, -2)]])
    >>> int(np.sum(np.bincount(fit_tree(arms, 12).edges.ravel()) == 1))
    3
    """
    lattice, seed = _Lattice((1, _arguments.integer(nodes, "nodes", 2, _MOST_NODES["tree"]))), _arguments.seed(seed)
    stiffness = _stiffness(_arguments.number(stretch, "stretch"), _arguments.number(bend, "bend"))
    return _fit("tree", _prepare(X, scale, weights, missing, seed), lattice, stiffness, seed, progress)


def fit_som(
    X: Data,
    shape: tuple[int, int] | None = None,
    *,
    grid: Literal["rectangular", "hexagonal"] = "rectangular",
    closed: bool | tuple[bool, bool] = False,
    radius: float = 1.0,
    scale: Scale = False,
    weights: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> GraphResult:
    """Fit a self-organising map: a grid of prototypes, on which neighbours are alike.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        The rows.
    shape : (int, int), optional
        The rows and columns of the grid, with at most 250,000 nodes. By default it has about 5 √n nodes, up to 2,500,
        and the sides follow the spread along the first two principal axes.
    grid : {"rectangular", "hexagonal"}, default "rectangular"
        Whether a node has four neighbours or six.
    closed : bool or (bool, bool), default False
        Whether each axis wraps around: True makes a torus, and (False, True) a tube.
    radius : float, default 1.0
        The standard deviation, in steps of the grid, of the Gaussian over which the last rounds average. Less lowers
        the `quantization_error`, and raises the `topographic_error`.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights : array-like of shape (n,), optional
        The weight of each row's squared distance.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" measures distances over the observed cells. "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the samples of rows that early rounds use.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    GraphResult
        Its `transform` gives the place of each row's nearest node on the grid.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, if all rows are the same, or if an argument is out of range.
    MemoryError
        If the nodes cannot fit in memory.

    References
    ----------
    Kohonen (2013), "Essentials of the self-organizing map".

    Examples
    --------
    >>> fit_som(np.random.default_rng(0).uniform(size=(400, 2)) * [4, 1]).shape
    (5, 20)
    """
    style, radius, seed = _style(grid, closed), _arguments.number(radius, "radius"), _arguments.seed(seed)
    lattice = None if shape is None else _lattice("som", shape, *style)
    data = _prepare(X, scale, weights, missing, seed)
    return _fit("som", data, lattice or _Lattice(_som_shape(data, style[1]), *style), (radius, None), seed, progress)


def fit_gas(
    X: Data,
    nodes: int = 100,
    *,
    scale: Scale = False,
    weights: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> GraphResult:
    """Fit a neural gas: prototypes with a low mean squared distance, whose edges follow the shape of the rows.

    An edge joins two nodes if they are the two nearest to some row.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        The rows.
    nodes : int, default 100
        From 1 to 20,000. If there are fewer distinct rows, each gets a node, and the other nodes have no rows.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights : array-like of shape (n,), optional
        The weight of each row's squared distance.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" measures distances over the observed cells. "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the samples of rows that early rounds use.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    GraphResult
        Its `assign` gives each row's nearest node.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, if all rows are the same, or if an argument is out of range.
    MemoryError
        If the nodes cannot fit in memory.

    References
    ----------
    Cottrell, Hammer, Hasenfuß and Villmann (2006), "Batch and median neural gas".

    Examples
    --------
    >>> sorted(fit_gas([[0], [2], [10], [12]], 2).nodes.ravel().round(9).tolist())
    [1.0, 11.0]
    """
    lattice, seed = _Lattice((1, _arguments.integer(nodes, "nodes", 1, _MOST_NODES["gas"]))), _arguments.seed(seed)
    return _fit("gas", _prepare(X, scale, weights, missing, seed), lattice, (0.0, None), seed, progress)
