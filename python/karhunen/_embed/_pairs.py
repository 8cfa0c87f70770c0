"""Reads and checks a number for each pair of points: dissimilarities, their weights, or a kernel matrix."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._base._messages import show
from karhunen._data import _frames, _input
from karhunen._data._input import Rows, floats, read_rows
from karhunen._data._numbers import is_single

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Names

#: An asymmetry or a negative entry within this share of the largest entry is rounding. The first allows for float32
#: numbers that were widened, or text of seven digits.
_ROUNDING, _SINGLE_ROUNDING = 1e-6, 1e-4
#: A distance that is computed from products is rounded in its square. Near 0 the root magnifies that, by up to this.
_MAGNIFIED = 100
#: A unit within two to this power, either way, is a normal number, and so is its inverse.
MAX_EXPONENT = 1000


class Pairs(NamedTuple):
    """A symmetric matrix, square or condensed, whose entries beside the diagonal have been surveyed."""

    values: FloatArray
    name: str
    labels: Names | None
    size: int
    least: float
    greatest: float
    has_unknown: bool
    #: The share of an entry that rounding may explain.
    rounding: float

    def square(self) -> FloatArray:
        """All entries. A condensed matrix is copied."""
        if self.values.ndim == 2:
            return self.values
        square, upper = np.zeros((self.size, self.size)), ~np.tri(self.size, dtype=bool)
        square[upper] = square.T[upper] = self.values
        return square

    def point(self, i: int) -> str:
        """A point as a message names it."""
        return f"point {i}" if self.labels is None else show(self.labels[i])

    def first(self, wrong: Array) -> tuple[int, int]:
        """The first pair of two different points for which the square `wrong` holds. It clears the diagonal of that."""
        np.fill_diagonal(wrong, False)
        return divmod(int(wrong.argmax()), self.size)

    def entry(self, i: int, j: int) -> str:
        """An entry and its place, as a message shows them."""
        return f"{self.square()[i, j]} between {self.point(i)} and {self.point(j)}"


def exponent_of(size: float) -> int:
    """The power of two by which numbers of up to this size are divided."""
    return min(max(math.frexp(size)[1], -MAX_EXPONENT), MAX_EXPONENT)


def _rounding(values: Array) -> float:
    return _SINGLE_ROUNDING if is_single(values.dtype) else _ROUNDING


def _least_allowed(rounding: float, largest: float) -> float:
    """Dissimilarities down to this are 0 up to rounding. -1 never is, for it often stands for an unknown pair."""
    return -min(rounding * largest, 0.5)


def _labels(rows: Rows) -> Names | None:
    """The labels of the points of a square table: those of its rows, or else of its columns."""
    index = _frames.row_index(rows.frame)
    if _frames.is_default(index):
        return None if rows.names == tuple(range(rows.shape[1])) else rows.names
    return tuple(index.tolist())


def _read(data: Data, name: str, order: Names | None) -> tuple[Array, Names | None]:
    """The entries and their labels. If `order` names the same points, they are put in that order."""
    rows = read_rows(data, name) if _input.is_table(data) else Rows(_input.numbers(data, name), name)
    values = rows.array() if isinstance(rows.cells, list) else rows.cells
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        return values, None
    labels, names = _labels(rows), rows.names
    if labels is None:
        return values, None
    if len(set(labels)) != len(labels):
        raise ValueError(
            f"{name} has two rows with the same label. Give each point its own, or pass {name}.to_numpy()."
        )
    if names is not None and names != tuple(range(len(names))) and names != labels:
        if set(map(str, names)) != set(map(str, labels)):
            raise ValueError(f"{name} has other labels on its rows than on its columns. Label both by the points.")
        values = values[:, _frames.positions(names, labels, name)]
    if order is not None and order != labels and len(order) == len(labels):
        places = _frames.positions(labels, order, name)
        return values[np.ix_(places, places)], order
    return values, labels


def _surveyed(values: Array, name: str, labels: Names | None, *, condensed: bool = True) -> tuple[Pairs, float]:
    """The pairs, and their largest asymmetry."""
    if condensed and values.ndim == 1:
        size = math.isqrt(2 * len(values)) + 1
        if size * (size - 1) != 2 * len(values):
            raise ValueError(
                f"{name} has {len(values)} entries, but a condensed matrix of n points has n (n - 1) / 2. "
                "Pass what scipy's pdist returns, or a square matrix."
            )
    elif values.ndim == 2 and values.shape[0] == values.shape[1]:
        size = len(values)
    else:
        remedy = "For rows of measurements, pass scipy's pdist(X)." if condensed else "Pass the kernel of every pair."
        raise ValueError(f"{name} must be a square matrix, but has the shape {values.shape}. {remedy}")
    if size < 2:
        raise ValueError(f"{name} has no pair of points. Pass at least two points.")
    rounding = _rounding(values)
    # The transpose of a symmetric matrix in Fortran order is read without a copy.
    values = floats(values.T if values.flags.f_contiguous else values, name)
    least, greatest, asymmetry, has_unknown = _core.survey_pairs(values)
    return Pairs(values, name, labels, size, least, greatest, has_unknown, rounding), asymmetry


def _require_symmetric(pairs: Pairs, asymmetry: float, largest: float, *, are_distances: bool = False) -> None:
    if math.isinf(largest):
        entry = pairs.entry(*pairs.first(np.isinf(pairs.square())))
        remedy = "Mark an unknown pair with NaN." if pairs.name == "D" else "Replace it."
        raise ValueError(f"{pairs.name} has {entry}, but must be finite. {remedy}")
    if asymmetry <= pairs.rounding * largest:
        return
    with np.errstate(all="ignore"):
        shares = pairs.values / (largest or 1)
        wrong = np.abs(shares - shares.T) > pairs.rounding
        if are_distances:
            wrong &= np.abs(shares * np.abs(shares) - (shares * np.abs(shares)).T) > (_MAGNIFIED * pairs.rounding) ** 2
    if (wrong := wrong | (np.isnan(shares) != np.isnan(shares.T))).any():
        (i, j), name = pairs.first(wrong), pairs.name
        raise ValueError(
            f"{name} is not symmetric: it has both {pairs.values[j, i]} and {pairs.entry(i, j)}. Pass the mean of both "
            f"triangles, ({name} + {name}.T) / 2, or if only one is filled in, np.fmax({name}, {name}.T)."
        )


def read_dissimilarities(data: Data, order: Names | None = None) -> Pairs:
    """A symmetric matrix that is not negative and has a diagonal of 0. NaN marks an unknown pair."""
    values, labels = _read(data, "D", order)
    pairs, asymmetry = _surveyed(values, "D", labels)
    _require_symmetric(pairs, asymmetry, max(pairs.greatest, -pairs.least), are_distances=True)
    if pairs.least < (least := _least_allowed(pairs.rounding, pairs.greatest)):
        entry = pairs.entry(*pairs.first(pairs.square() < least))
        raise ValueError(f"D has {entry}, but a dissimilarity cannot be negative. Mark an unknown pair with NaN.")
    if values.ndim == 2 and (wrong := np.abs(values.diagonal()) > _MAGNIFIED * pairs.rounding * pairs.greatest).any():
        i = int(wrong.argmax())
        raise ValueError(
            f"D has {values[i, i]} between {pairs.point(i)} and itself, but its diagonal must be 0. "
            'Turn similarities into dissimilarities, or pass them to kl.fit_kernel with kernel="precomputed".'
        )
    return pairs


def weigh(dissimilarities: Pairs, data: Data) -> tuple[Pairs, Pairs]:
    """The dissimilarities less those that weigh nothing, and their weights.

    The weights of the diagonal and of unknown pairs may be anything.
    """
    name, size = "pair_weights", dissimilarities.size
    values, _ = _read(data, name, dissimilarities.labels)
    pairs, asymmetry = _surveyed(values, name, dissimilarities.labels)
    if pairs.size != size:
        raise ValueError(f"{name} is for {pairs.size} points, but D has {size}. Pass a weight for each pair.")
    if dissimilarities.has_unknown:
        known, rounding = np.where(np.isnan(dissimilarities.square()), 0.0, pairs.square()), pairs.rounding
        pairs, asymmetry = _surveyed(known, name, pairs.labels)
        pairs = pairs._replace(rounding=rounding)
    if pairs.has_unknown or pairs.least < 0:
        entry = pairs.entry(*pairs.first(~(pairs.square() >= 0)))
        raise ValueError(f"{name} has {entry}, but must be finite and not negative. Use 0 to leave a pair out.")
    _require_symmetric(pairs, asymmetry, pairs.greatest)
    zeros = pairs.values == 0
    if np.count_nonzero(zeros) > (np.count_nonzero(zeros.diagonal()) if zeros.ndim == 2 else 0):
        # A pair that is left out may hold a huge stand-in, which must not set the unit of the others.
        counted = np.where(pairs.square() > 0, dissimilarities.square(), np.nan)
        dissimilarities, _ = _surveyed(counted, "D", dissimilarities.labels)
    return dissimilarities, pairs


def read_gram(data: Data) -> tuple[Pairs, float]:
    """A finite symmetric matrix, and its largest magnitude."""
    values, labels = _read(data, "X", None)
    pairs, asymmetry = _surveyed(values, "X", labels, condensed=False)
    if pairs.has_unknown or not np.isfinite(diagonal := pairs.values.diagonal()).all():
        _input.finite(floats(values, "X"), "X")
    largest = max(pairs.greatest, -pairs.least, float(np.abs(diagonal).max()))
    _require_symmetric(pairs, asymmetry, largest)
    return pairs, largest


def read_new(data: Data, name: str, labels: Names | None, size: int) -> tuple[Rows, FloatArray]:
    """A row for each new point, with a number for each of the `size` fitted ones, matched by their `labels`."""
    if labels is not None and _frames.is_frame(data) and _frames.is_default(getattr(data, "columns", None)):
        # Columns that pandas has only numbered label nothing, unless the points are labelled by those very numbers.
        labels = labels if set(labels) == set(range(size)) else None
    rows = read_rows(data, name, labels, flat=True)
    if rows.shape[1] != size:
        raise ValueError(f"{name} has {rows.shape[1]} columns, but {size} points were fitted. Pass a column for each.")
    return rows, floats(rows.array(), name)


def refuse_cells(rows: Rows, values: FloatArray, wrong: Array, rule: str) -> None:
    """Raises `ValueError` for the first of the `values` of `rows` that is `wrong`, if any."""
    if wrong.any():
        i, j = divmod(int(wrong.argmax()), values.shape[1])
        place = f"row {i}, {_input.column_label(j, rows.names)}{_frames.row_note(rows.frame, i)}"
        raise ValueError(f"{rows.name} has {values[i, j]} at {place}, but {rule}")


def has_unknown(rows: Rows, values: FloatArray, largest: float) -> bool:
    """Whether new dissimilarities hold NaN. None may be infinite, or negative beyond the rounding of the `largest`."""
    least = _least_allowed(_rounding(rows.cells[0] if isinstance(rows.cells, list) else rows.cells), largest)
    if values.min(initial=0) >= least and values.max(initial=0) < np.inf:
        return False
    refuse_cells(
        rows, values, (values < least) | (values == np.inf), "a dissimilarity must be finite and not negative."
    )
    return True
