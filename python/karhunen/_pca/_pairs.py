"""Fits with a weight for each pair of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import Immutable, frozen
from karhunen._base._messages import brief
from karhunen._data import _containers, _frames, _input, _labels
from karhunen._data._sparse import read_sparse
from karhunen._pca import _dropping, _gaps, _options
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Array, Data, Keep, Scale, Solver

Result = TypeVar("Result")

#: The rounding of a distance grows by the power. Up to this one, it stays within the promised accuracy.
MAX_POWER = 64
_DROP_OR_IMPUTE = 'Pass missing="drop", or fill the gaps with kl.fit(X, k, missing="fit").impute(X).'
_IMPUTE = 'Drop the row, or fill it in with kl.fit(X, k, missing="fit").impute(X).'


class ClassWeights(Immutable):
    """One weight for pairs of rows with the same label, and one for all other pairs.

    With `between` above `within`, the components pull the classes apart. A fit reads the rows once and forms nothing
    of n by n.

    Parameters
    ----------
    labels : array-like of shape (n,)
        The class of each row, of any sortable type. None may be missing. They are copied.
    within : float, default 0
        The weight of a pair within a class.
    between : float, default 1
        The weight of a pair from two classes.

    Raises
    ------
    TypeError
        If `labels` is not a label for each row.
    ValueError
        If a weight is negative or not finite.

    Examples
    --------
    >>> ClassWeights(["b", "a", "b"], within=0.1)
    ClassWeights(3 labels, within=0.1, between=1.0)
    """

    #: A copy of the labels, which are checked against the rows that are fitted.
    labels: Data
    within: float
    between: float

    def __init__(self, labels: Data, within: float = 0.0, between: float = 1.0) -> None:
        if not _containers.is_container(type(labels)) or getattr(labels, "ndim", 1) == 0:
            raise TypeError(f"labels must be a sequence with a label for each row, but is a {type(labels).__name__}.")
        self.__dict__.update(
            labels=frozen(_labels.detached(labels)),
            within=_arguments.number(within, "within"),
            between=_arguments.number(between, "between"),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ClassWeights, (self.labels, self.within, self.between)

    def __repr__(self) -> str:
        return f"ClassWeights({len(self.labels):,} labels, within={self.within}, between={self.between})"


class InverseDistance(Immutable):
    """The weight 1 / distance**power for each pair of rows, which damps outliers.

    Distances are taken after scaling, and identical rows get the weight 0. The matrix is scaled to the ordinary total
    variance. A fit takes O(n² p) time and forms nothing of n by n.

    Parameters
    ----------
    power : float, default 1
        From 0 to 64. With 2, only the direction between two rows counts.

    Raises
    ------
    ValueError
        If `power` is out of that range.

    Examples
    --------
    >>> InverseDistance(2)
    InverseDistance(power=2.0)
    """

    power: float

    def __init__(self, power: float = 1.0) -> None:
        power = self.__dict__["power"] = _arguments.number(power, "power")
        if power > MAX_POWER:
            raise ValueError(f"power must be at most {MAX_POWER}, but is {power}. The usual powers are 1 and 2.")

    def __repr__(self) -> str:
        return f"InverseDistance(power={self.power})"


def fit_pairwise(
    X: Data,
    pairs: Data,
    n_components: Keep = None,
    *,
    scale: Scale = False,
    missing: Literal["raise", "drop"] = "raise",
    solver: Solver = "auto",
    seed: int = 0,
) -> PCAResult:
    """Find the components that keep weighted pairs of rows furthest apart.

    They are the eigenvectors of Σ d (x - y)(x - y)ᵀ / (2 Σ d), summed over the pairs of rows x and y with the weights
    d. Equal weights give `fit`.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        Real numbers. They are never modified.
    pairs : array-like or sparse matrix of shape (n, n), ClassWeights or InverseDistance
        The weight of each pair of rows. A matrix must be symmetric, and its diagonal is ignored.
    n_components : int, float or str, optional
        A number of components, a share of the variance or a rule, as for `karhunen.fit`.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its ordinary standard deviation. Positive numbers divide by those.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a gap, with all its pairs.
    solver : str, default "auto"
        As for `karhunen.fit`.
    seed : int, default 0
        For the random start of an iteration.

    Returns
    -------
    PCAResult
        Its `mean` and `scale` are the ordinary ones. Significance tests refuse it.

    Raises
    ------
    TypeError
        If an argument has the wrong type, or a column does not hold numbers.
    ValueError
        If `X` has a value that is not finite, or the weights are negative, not symmetric, all 0 or of another
        shape.

    References
    ----------
    Koren and Carmel (2004), Robust linear dimensionality reduction, IEEE Transactions on Visualization and Computer
    Graphics 10, 459-470.

    Examples
    --------
    >>> X = [[-9, 0], [9, 0], [-9, 1], [9, 1]]
    >>> only_across = [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]]
    >>> fit_pairwise(X, only_across, 1).components.tolist()
    [[0.0, 1.0]]
    """
    rows = _input.read_rows(X)
    settings = _options.options(n_components, True, scale, 1, solver, seed, rows.names)
    if _gaps.drops_gaps(missing):
        complete, kept = _dropping.complete_rows(rows, 'Fill the gaps with kl.fit(X, k, missing="fit").impute(X).')
        if kept is not None:
            rows, pairs = complete, _among(pairs, rows, kept)
    return PCAResult(with_pairs(_core.fit_pairwise, rows, pairs, settings, remedy=_DROP_OR_IMPUTE), rows.names)


def _among(pairs: Data, rows: _input.Rows, kept: Array) -> Data:
    """The weights of the pairs of those `rows` that are `kept`."""
    if isinstance(pairs, InverseDistance):
        return pairs
    if isinstance(pairs, ClassWeights):
        codes, missing, _ = _labels.encode(_labels.read(pairs.labels, "labels", len(kept), rows.frame), "labels")
        if missing is not None and (unlabelled := missing & kept).any():
            raise ValueError(f"labels is missing a value at row {unlabelled.argmax()}. Fill it in, or drop that row.")
        return ClassWeights(np.asarray(codes)[kept], pairs.within, pairs.between)
    matrix: Any = read_pairs(pairs, rows)
    matrix = pairs.tocsr() if _input.is_sparse(pairs) else matrix
    if matrix.shape != (size := len(kept), size):
        raise ValueError(f"pairs has the shape {matrix.shape}, but X has {size} rows. Pass a weight for each pair.")
    return matrix[np.ix_(kept, kept)]


def with_pairs(
    function: Callable[..., Result], rows: _input.Rows, pairs: Data, *more: Any, remedy: str = _IMPUTE
) -> Result:
    """Calls a function of the extension that takes cells and pair weights."""
    try:
        return function(rows.cells, read_pairs(pairs, rows), *more)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, remedy) from None


def read_pairs(pairs: Data, rows: _input.Rows) -> object:
    """The weights in the form that the extension takes. It checks their size and their values."""
    if isinstance(pairs, InverseDistance):
        return pairs.power
    if isinstance(pairs, ClassWeights):
        rows.require_cells()
        _, order, bounds = _labels.group(pairs.labels, "labels", rows)
        return order, bounds, pairs.within, pairs.between
    if _input.is_sparse(pairs):
        return read_sparse(pairs, "pairs")
    matrix, pairs = None, _containers.loaded(pairs)
    if not (isinstance(pairs, (type, str)) or pairs is None):
        _frames.check_index(pairs, "pairs", rows.frame)
        matrix = _input.numbers(_input.aligned(pairs, "pairs", by_rows=True), "pairs")
    if matrix is None or matrix.ndim != 2:
        error, found = (
            (TypeError, f"is {brief(pairs)}") if matrix is None else (ValueError, f"has the shape {matrix.shape}")
        )
        raise error(
            f"pairs {found}, but must be a matrix with a weight for each pair of rows, kl.ClassWeights(labels) or "
            "kl.InverseDistance(). For a weight on each row, use kl.fit(X, weights=...)."
        )
    return matrix
