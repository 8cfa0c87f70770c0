"""Principal components of arrays with any number of axes."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import Immutable, derived, frozen
from karhunen._base._progress import progress_bar
from karhunen._base._units import times_power
from karhunen._data import _frames, _input
from karhunen._data._display import Table, component_names
from karhunen._data._input import Rows
from karhunen._data._numbers import is_single
from karhunen._pca import _gaps, _scoring
from karhunen._saving import Saveable
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import Array, Data, FloatArray, Missing, Names

_MAX_EXPONENT = 1000


def fit_tensor(
    T: Data,
    n_components: int,
    *,
    center: bool = True,
    missing: Literal["raise", "fit", "drop"] = "raise",
    cell_weights: Data = None,
    seed: int = 0,
    progress: bool = False,
) -> TensorResult:
    """Find the best rank-one term of `T`, subtract it, and go on. On a matrix this gives the singular values.

    Parameters
    ----------
    T : array-like or table
        Real numbers with two or more axes, of which the first holds the observations. It is never modified.
    n_components : int
        The number of terms.
    center : bool, default True
        Whether to subtract the mean over the first axis.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" leaves missing cells out of the fit. "drop" leaves out each observation that has any, so the result has
        scores for the others only.
    cell_weights : array-like of the shape of `T`, optional
        A weight for each cell. A cell of weight 0 is ignored.
    seed : int, default 0
        For the random starts.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    TensorResult
        The terms, which score new observations.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave; if there are too few axes or observations; or if an option is
        out of range.
    MemoryError
        If the request cannot fit in memory.
    ConvergenceError
        If a term does not settle, or grows without bound in cells of little weight.

    References
    ----------
    De Lathauwer, De Moor and Vandewalle (2000), "On the best rank-1 and rank-(R1, R2, ..., RN) approximation of
    higher-order tensors".

    Examples
    --------
    >>> T = np.einsum("i,j,k->ijk", [1, -1], [3, 4], [0, 1, 0])
    >>> fit_tensor(T, 1).factors[1].round(9).tolist()
    [[0.6], [0.8]]
    """
    gaps = _arguments.choice(missing, "missing", ("raise", "fit", "drop")) == "fit"
    rows, shape, reverse = _read(T, missing == "raise" and cell_weights is None)
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"T must have 2 or more axes, none of them empty, but has the shape {shape}.")
    center, weights = _arguments.flag(center, "center"), _gaps.read_cell_weights(cell_weights, rows, shape)
    if missing == "drop":
        rows, weights = _complete(rows, shape, weights)
        shape = (rows.shape[0], *shape[1:])
    if center and shape[0] == 1:
        raise ValueError("T has 1 observation, so it has no variance. Pass at least two, or center=False.")
    # No array has a higher rank than the number of its lines along its longest axis.
    count = _arguments.integer(n_components, "n_components", 1, math.prod(shape) // max(shape))
    data = _gaps.Incomplete(rows.cells, gaps, cell_weights=weights)
    try:
        with progress_bar(progress, "fit_tensor", "step") as advance:
            state = _core.fit_tensor(data, (shape[1:], reverse), count, center, _arguments.seed(seed), advance)
    except _core.NotFiniteError as error:
        raise _refusal(error, rows, shape, reverse) from None
    if reverse:
        state |= {key: _reversed(state[key], shape[:0:-1]) for key in ("reference", "remainder")}
    scores, *factors = (np.column_stack(vectors) for vectors in zip(*state.pop("terms"), strict=True))
    magnitudes = np.linalg.norm(scores, axis=0)
    # A term of magnitude 0 has no direction among the observations, so any unit vector serves.
    scores[0, magnitudes == 0] = 1
    for axis, factor in enumerate([scores / np.where(magnitudes > 0, magnitudes, 1), *factors]):
        state[f"factor{axis}"] = factor
    return TensorResult(state | {"magnitudes": magnitudes}, rows.names)


def _read(
    T: Data, is_plain: bool, names: Names | None = None, sizes: tuple[int, ...] | None = None
) -> tuple[Rows, tuple[int, ...], bool]:
    """`T` with a row for each observation, its own shape, and whether a row runs through the axes in reverse order.

    That spares the copy of an array in Fortran order, if it `is_plain`: without gaps or weights. An array of the shape
    `sizes` is one observation.
    """
    if _input.is_table(T):
        rows = _input.read_rows(T, "T", names)
        return rows, rows.shape, False
    array = _input.numbers(_frames.by_label(T, "T", names), "T")
    lead = 0 if array.shape == sizes else 1
    reverse = array.ndim > lead + 1 and array.flags.fnc and is_plain
    cells = array.reshape(math.prod(array.shape[:lead]), math.prod(array.shape[lead:]), order="F" if reverse else "C")
    return Rows(cells, "T", names), array.shape, reverse


def _complete(rows: Rows, shape: tuple[int, ...], weights: FloatArray | None) -> tuple[Rows, FloatArray | None]:
    """The observations that have no gap, and the weights of their cells."""
    kept, cells = ~_gaps.has_gap(rows), rows.array()
    _gaps.require_complete_rows(kept, "T", 'Pass missing="fit".')
    # An infinite cell is refused here, where its observation still has the number that the user knows.
    counted = kept[:, None] if weights is None else kept[:, None] & (weights.reshape(cells.shape) > 0)
    if len(places := np.argwhere(np.isinf(cells) & counted)):
        raise _refusal(ValueError(*places[0].tolist(), False), rows, shape, False)
    return Rows(cells[kept], "T", rows.names), None if weights is None else weights[kept]


def _reversed(cells: FloatArray, sizes: tuple[int, ...]) -> FloatArray:
    """Rows that run through axes of these `sizes`, as rows that run through them in reverse order."""
    return np.ascontiguousarray(cells.reshape(-1, *sizes).transpose(0, *range(len(sizes), 0, -1))).reshape(cells.shape)


def _refusal(error: ValueError, rows: Rows, shape: tuple[int, ...], reverse: bool) -> ValueError:
    """Words what the extension found in the cells of `rows`, which came as an array of this `shape`."""
    if len(shape) == 2 and shape == rows.shape:
        return rows.not_finite(error, _gaps.FIT_OR_WEIGH)
    row, column, missing = error.args
    cell = np.ravel_multi_index((row, column), rows.shape, order="F" if reverse else "C")
    place = f"index {tuple(map(int, np.unravel_index(cell, shape, 'F' if reverse else 'C')))}"
    if missing:
        return ValueError(f"T is missing a value at {place}. {_gaps.FIT_OR_WEIGH}")
    return ValueError(f"T has an infinite value at {place}. Replace it, or give the cell a weight of 0.")


class TensorResult(Immutable, Saveable):
    """k rank-one terms, as `fit_tensor` returns them. All arrays are read-only float64.

    Term r is `magnitudes[r]` times the outer product of column r of each of the `factors`.

    Attributes
    ----------
    factors : tuple of ndarray
        For each axis, unit columns of the shape (size, k). After the first axis, a column's largest entry is positive.
    feature_names : tuple or None
        The names of the columns, if there were two axes and they came as a table.

    Examples
    --------
    >>> T = np.einsum("i,j,k->ijk", [1, -1], [3, 4], [0, 1, 0])
    >>> fit_tensor(T, 1)
    TensorResult(n_components=1, shape=(2, 2, 3), explained=100.0%)
    """

    #: The mean is `reference + remainder`, flattened. `magnitudes` is in units of 2**`exponent`.
    _state: dict[str, Any]
    factors: tuple[FloatArray, ...]
    feature_names: Names | None

    def __init__(self, state: Mapping[str, Any], feature_names: Names | None = None) -> None:
        axes = [f"factor{axis}" for axis in range(max(sum(key.startswith("factor") for key in state), 2))]
        keys = ["magnitudes", "shares", "reference", "remainder", "ridges", *axes]
        if {*keys, "exponent"} - set(state):
            raise ValueError("The tensor's arrays are not all there.")
        own = {key: frozen(np.array(state[key], np.float64, order="C")) for key in keys}
        exponent = _arguments.integer(state["exponent"], "The tensor's exponent", -_MAX_EXPONENT, _MAX_EXPONENT)
        factors, count = tuple(own[axis] for axis in axes), own["magnitudes"].size
        cells = math.prod(factor.size // (count or 1) for factor in factors[1:])
        agree = (
            all(factor.shape[1:] == (count,) and factor.size for factor in factors)
            and [own[key].shape for key in keys[:5]] == [(count,), (count,), (cells,), (cells,), (count,)]
            and (feature_names is None or (len(factors), len(feature_names)) == (2, cells))
        )
        if not agree:
            raise ValueError("The shapes of the tensor's arrays do not agree.")
        self.__dict__.update(_state=own | {"exponent": exponent}, factors=factors, feature_names=feature_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorResult, (dict(self._state), self.feature_names)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that was fitted."""
        return tuple(len(factor) for factor in self.factors)

    @property
    def n_components(self) -> int:
        """The number of terms, k."""
        return len(self._state["magnitudes"])

    def _true(self, values: FloatArray) -> FloatArray:
        return times_power(values, int(self._state["exponent"]))

    @derived
    def magnitudes(self) -> FloatArray:
        """The size of each term, in the order in which they were found, shape (k,)."""
        return self._true(self._state["magnitudes"])

    @derived
    def mean(self) -> FloatArray:
        """What is subtracted from each observation, shape `shape[1:]`. It is NaN where no observation had a cell."""
        return np.reshape(self._state["reference"], self.shape[1:])

    @derived
    def _absent(self) -> Array | None:
        """Whether the mean of each position is unknown, if any is."""
        absent: Array = np.isnan(self._state["reference"])
        return absent if absent.any() else None

    @derived
    def explained_variance_ratio(self) -> FloatArray:
        """The fall in the squared residual that each term brings, as a share of the total, shape (k,)."""
        shares: FloatArray = np.minimum(self._state["shares"], 1)
        return shares

    @derived
    def cumulative_variance_ratio(self) -> FloatArray:
        """The share of the terms up to each, shape (k,)."""
        shares: FloatArray = np.minimum(self.explained_variance_ratio.cumsum(), 1)
        return shares

    @derived
    def scores(self) -> FloatArray:
        """Those of the observations that were fitted: `factors[0] * magnitudes`, shape (n, k)."""
        return self._true(self.factors[0] * self._state["magnitudes"])

    @derived
    def _patterns(self) -> FloatArray:
        """Each term's outer product over the axes after the first, as a row."""
        lines = (factor.T for factor in self.factors[1:])
        return np.ascontiguousarray(reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), lines))

    def transform(self, T: Data, *, missing: Missing = "raise", cell_weights: Data = None) -> Data:
        """Return the scores of observations.

        As in the fit, each term is scored on what those before it leave, so the fitted observations get `scores`.

        Parameters
        ----------
        T : array-like or table
            Observations of the shape that was fitted, or one without the first axis. A position whose `mean` is NaN is
            ignored.
        missing : {"raise", "fit"}, default "raise"
            "fit" scores each observation on the cells that it has.
        cell_weights : array-like of the shape of `T`, optional
            A weight for each cell. A cell of weight 0 is ignored.

        Returns
        -------
        ndarray or table of shape (n, k)
            The scores. One observation gives the shape (k,).

        Raises
        ------
        ValueError
            If `T` has another shape, or a cell is infinite, or missing without leave.

        Examples
        --------
        >>> T = np.einsum("i,j,k->ijk", [1, -1], [3, 4], [0, 1, 0])
        >>> fit_tensor(T, 1).transform(2 * T[0]).round(9).tolist()
        [10.0]
        """
        sizes, state = self.shape[1:], self._state
        gaps, absent = _gaps.allows_gaps(missing), self._absent
        rows, shape, reverse = _read(T, not gaps and cell_weights is None and absent is None, self.feature_names, sizes)
        if sizes not in (shape, shape[1:]):
            raise ValueError(f"T has the shape {shape}, but the model was fitted on observations of the shape {sizes}.")
        weights, reference = _gaps.read_cell_weights(cell_weights, rows, shape), state["reference"]
        if absent is not None:
            weights = (np.ones(rows.shape) if weights is None else weights.reshape(rows.shape)) * ~absent
            reference = np.where(absent, 0.0, reference)
        data = _gaps.Incomplete(rows.cells, gaps, cell_weights=weights)
        arrays = (reference, state["remainder"], self._patterns)
        reference, remainder, patterns = (_reversed(array, sizes) if reverse else array for array in arrays)
        try:
            scores = _core.score_tensor(data, reference, remainder, state["exponent"], patterns, state["ridges"])
        except _core.NotFiniteError as error:
            raise _refusal(error, rows, shape, reverse) from None
        parts = rows.cells if isinstance(rows.cells, list) else [rows.cells]
        scores = scores.astype(np.float32) if all(is_single(part.dtype) for part in parts) else scores
        return scores[0] if shape == sizes else rows.wrap(scores, component_names(self.n_components))

    def inverse_transform(self, scores: Data) -> Data:
        """Return the observations that have these scores, with the mean.

        Parameters
        ----------
        scores : array-like or table of shape (n, k) or (k,)
            A score for each term.

        Returns
        -------
        ndarray or table
            n observations, or one without the first axis. With two axes, a table gives a table.

        Raises
        ------
        ValueError
            If there is not one finite score for each term.

        Examples
        --------
        >>> T = np.einsum("i,j,k->ijk", [1, -1], [3, 4], [0, 1, 0])
        >>> fit_tensor(T, 1).inverse_transform([10])[:, 1].round(9).tolist()
        [6.0, 8.0]
        """
        rows = _scoring.read_scores(scores, self.n_components)
        cells = self._restore(_input.finite(_input.floats(rows.array(), "scores"), "scores"))
        if getattr(rows.cells, "ndim", 2) == 1:
            return cells[0]
        return rows.wrap(cells, self.feature_names) if cells.ndim == 2 else cells

    def reconstruct(self) -> FloatArray:
        """Return the mean plus all the terms.

        Returns
        -------
        ndarray
            Of the shape of the array that was fitted. Its gaps are filled too, unless their `mean` is NaN.

        Examples
        --------
        >>> T = np.einsum("i,j,k->ijk", [1, -1], [3, 4], [0, 1, 0])
        >>> np.allclose(fit_tensor(T, 1).reconstruct(), T)
        True
        """
        return self._restore(self.scores)

    def _restore(self, scores: FloatArray) -> FloatArray:
        cells = scores @ self._patterns
        cells += self._state["remainder"]
        cells += self._state["reference"]
        return cells.reshape(scores.shape[:-1] + self.shape[1:])

    def summary(self) -> Table:
        """List each term's magnitude and share of the variance.

        Returns
        -------
        Table
            A row for each term.

        Examples
        --------
        >>> T = np.einsum("i,j,k->ijk", [1, -1], [3, 4], [0, 1, 0])
        >>> fit_tensor(T, 1).summary().values.round(3).tolist()
        [[7.071, 1.0, 1.0]]
        """
        columns = np.column_stack([self.magnitudes, self.explained_variance_ratio, self.cumulative_variance_ratio])
        title = f"Tensor PCA of {' × '.join(f'{size:,}' for size in self.shape)} cells"
        return Table(columns, component_names(self.n_components), ["magnitude", "share", "cumulative"], title)

    _SAVED: ClassVar = {
        "reference": saved.VECTOR._replace(nan=True),
        "remainder": saved.VECTOR,
        "exponent": saved.EXPONENT,
        "magnitudes": saved.VARIANCES,
        "shares": saved.VARIANCES,
        "ridges": saved.VARIANCES._replace(since=3),
        "factor": saved.Numbered(saved.UNIT_VECTORS),
        "feature_names": saved.NAMES,
    }

    def _to_saved(self) -> dict[str, Any]:
        fields = {name: value for name, value in self._state.items() if not name.startswith("factor")}
        return fields | {"factor": self.factors, "feature_names": self.feature_names}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> TensorResult:
        factors = {f"factor{axis}": factor for axis, factor in enumerate(fields.pop("factor"))}
        for name, factor in factors.items():
            saved.require(
                np.abs(np.linalg.norm(factor, axis=0) - 1) <= saved.SLACK, f"{name} does not have unit columns."
            )
        fields.setdefault("ridges", np.zeros_like(fields["shares"]))
        tensor = cls(fields | factors, fields["feature_names"])
        saved.check_mean(fields)
        return tensor

    def __repr__(self) -> str:
        explained = self.cumulative_variance_ratio[-1]
        return f"TensorResult(n_components={self.n_components}, shape={self.shape}, explained={explained:.1%})"
