"""A fit of a covariance or correlation matrix, such as one printed in a paper."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _arguments, _core, _input
from karhunen._result import PCAResult

if TYPE_CHECKING:
    from karhunen._types import Data, FloatArray, Keep, Names, Scale, Solver

#: Entries that are round to fewer decimals or significant digits than these are taken to be round by chance.
_FEWEST_DIGITS = 2
#: Entries with more digits than this were computed, not printed.
_MOST_DIGITS = 8
#: The relative error of a computed entry, which may have passed through float32.
_COMPUTED_ERROR = 1e-6
#: No rounding excuses an eigenvalue of the correlations below minus this.
_MOST_NEGATIVE = 0.1


def fit_covariance(
    C: Data,
    n_components: Keep = None,
    *,
    n_samples: int | None = None,
    mean: Data = None,
    std: Data = None,
    scale: Scale = False,
    solver: Solver = "auto",
) -> PCAResult:
    """Find the principal components of a covariance or correlation matrix.

    Args:
        C: A symmetric, positive semi-definite matrix, shape (p, p). Negative eigenvalues that the rounding of its
            entries explains become 0.
        n_components, scale, solver: As for `fit`.
        n_samples: The number of rows behind `C`. Tests and intervals need it.
        mean: The columns' means. Without them the model cannot score rows, and its `mean` is NaN.
        std: If `C` holds correlations, the columns' standard deviations. Scoring rows needs them too.

    >>> fit_covariance([[1, 0.6], [0.6, 1]]).eigenvalues.round(9).tolist()
    [1.6, 0.4]
    """
    rows = _input.read_rows(C, "C")
    matrix, names = _input.read_symmetric(rows.array(), "C"), rows.names
    size, settings = len(matrix), _arguments.options(n_components, True, scale, 0, solver, 0, names)
    count = size + 1 if n_samples is None else _arguments.integer(n_samples, "n_samples", 2)
    if isinstance(settings[0], int) and settings[0] > size:
        raise ValueError(f"n_components is {settings[0]}, but C has only {size} columns. Ask for 1 to {size}.")
    require_semidefinite(matrix, "C", names)
    correlations = bool(np.all(np.abs(matrix.diagonal() - 1) <= _COMPUTED_ERROR))
    if std is not None and not correlations:
        raise ValueError("std goes with a correlation matrix, but the diagonal of C is not 1. Pass scale=True instead.")
    reference = np.full(size, np.nan) if mean is None else _input.read_columnwise(mean, "mean", names)
    deviations = np.ones(size) if std is None else _arguments.positive_columns(std, "std", names)
    for name, values in (("mean", reference), ("std", deviations)):
        if len(values) != size:
            raise ValueError(f"{name} has {len(values)} values, but C has {size} columns. Pass one for each.")

    # A matrix of pairwise or shrunken estimates can have more dimensions than its rows could give. None is dropped.
    state: dict[str, Any] = {**_core.fit_matrix(matrix, max(count, size + 1), settings).state()}
    spectrum, known = state["spectrum"], math.nan if n_samples is None else float(count)
    state |= {"reference": reference, "count": known, "effective_size": known, "ddof": 1.0}
    if correlations:
        state["scale"] = state["scale"] * (np.nan if std is None else deviations)
        state["standardized"] = isinstance(settings[2], bool)
    if spectrum is not None:
        if count <= size and not spectrum[count - 1 :].any() and settings[0] in (None, *_arguments.RULES):
            state |= _select(_core.fit_matrix(matrix, count, settings))
        # Setting negative eigenvalues to 0 adds to the trace.
        state["total_variance"] = max(state["total_variance"], float(spectrum.sum()))
    return PCAResult(_core.Model(state), names)


def _select(model: _core.Model) -> dict[str, Any]:
    """The fields of `model` that depend on how many components it keeps."""
    state: dict[str, Any] = {**model.state()}
    return {name: state[name] for name in ("eigenvalues", "components", "spectrum", "dimensions", "residual_variance")}


def require_semidefinite(matrix: FloatArray, name: str, names: Names | None = None) -> None:
    """Refuses a symmetric matrix with a negative eigenvalue that the rounding of its entries cannot explain."""
    variances = matrix.diagonal()
    if (variances < 0).any():
        column = _input.column_label(int(variances.argmin()), names)
        raise ValueError(f"{name} has the negative variance {variances.min()} for {column}. Check its entries.")
    # A variance of 0 may be a small one that was rounded.
    deviations = np.sqrt(np.where(variances > 0, variances, variances.max() or 1.0))
    with np.errstate(over="ignore"):
        correlations = matrix / deviations / deviations[:, None]
    if _is_definite(correlations, _COMPUTED_ERROR):
        return
    errors = np.maximum(_printing_error(matrix) / deviations / deviations[:, None], _COMPUTED_ERROR)
    if not _is_definite(correlations, min(errors.sum(axis=1).max(), _MOST_NEGATIVE)):
        raise ValueError(
            f"{name} is not positive semi-definite: it has a negative eigenvalue that rounding cannot explain. "
            "Check its entries, and if they were computed on different rows, fit the rows themselves."
        )


def _is_definite(matrix: FloatArray, shift: float) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix + shift * np.eye(len(matrix))).diagonal()).all())
    except np.linalg.LinAlgError:
        return False


def _printing_error(matrix: FloatArray) -> FloatArray:
    """Half a unit in the last place of each entry, if all have a fixed number of decimals or of digits."""
    error = np.zeros_like(matrix)
    with np.errstate(all="ignore"):
        decades = np.where(matrix == 0, 1.0, 10 ** np.ceil(np.log10(np.abs(matrix))))
        for size in (np.ones_like(matrix), decades):
            for digits in range(_FEWEST_DIGITS, _MOST_DIGITS):
                unit = size / 10**digits
                if np.all(np.abs(matrix / unit - np.rint(matrix / unit)) < 1e-6):
                    error = np.maximum(error, np.where((matrix == 0) & (size is decades), 0, unit / 2))
                    break
    return error
