"""Linear functions of a model's scores, which the extension evaluates on rows as it does the scores themselves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._data._sparse import SparseRows
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray
    from karhunen._data._input import Rows

FILL_GAPS = "Fill the gaps with pca.impute, or drop the row."


def require_result(pca: object, name: str = "pca") -> PCAResult:
    if not isinstance(pca, PCAResult):
        raise TypeError(f"{name} must be a PCAResult, but is a {type(pca).__name__}. Pass what kl.fit returns.")
    return pca


def whitening(pca: PCAResult) -> FloatArray:
    """The weights, shape (k, p), that turn a row in the model's own units into its whitened scores."""
    deviations = np.sqrt(pca._state["eigenvalues"])
    if pca.rank < len(deviations):
        deviations[deviations == 0] = np.inf
    return pca.components / deviations[:, None]


def scorer(pca: PCAResult, weights: FloatArray) -> PCAResult:
    """A stand-in for `pca` whose whitened scores are a row, in the model's own units, times each row of `weights`."""
    pca._scorer  # noqa: B018 (it raises if the model cannot score rows)
    # The size of the weights goes where the extension looks when it decides whether float32 has the range.
    sizes = np.ldexp(1.0, np.frexp(np.abs(weights).max(axis=1))[1])
    return pca._replace(components=weights / sizes[:, None], eigenvalues=sizes**-2, spectrum=None)


def is_flat(cells: object) -> bool:
    """Whether these are a single 1-D row."""
    return getattr(cells, "ndim", 2) == 1


def whitened(pca: PCAResult, rows: Rows) -> FloatArray:
    """The whitened scores of `rows`, as float64 of the shape (n, k) whatever the rows' type and dimensions."""
    cells = rows.in_place
    try:
        if isinstance(rows, SparseRows):
            return pca._scorer.project_sparse(cells, True).astype(np.float64, copy=False)
        scores = np.empty((rows.shape[0], pca.n_components))
        pca._scorer.project(cells, True, scores[0] if is_flat(cells) else scores)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, FILL_GAPS) from None
    return scores
