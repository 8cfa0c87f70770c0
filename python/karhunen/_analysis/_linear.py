"""Linear functions of a model's scores, which the extension evaluates on rows as it does the scores themselves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._pca._gap_model import GapModel
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from karhunen._base._types import FloatArray


def require_result(pca: object, name: str = "pca") -> PCAResult:
    """`pca`, unless the argument `name` is no model."""
    if not isinstance(pca, PCAResult):
        raise TypeError(f"{name} must be a PCAResult, but is a {type(pca).__name__}. Pass what kl.fit returns.")
    return pca


def idle(pca: PCAResult) -> NDArray[np.bool_] | None:
    """Whether each column took no part in the fit, for it has the weight 0 or nothing observed. None if all did."""
    if pca._passive is None:
        return pca._absent
    weightless: NDArray[np.bool_] = pca._passive.weights == 0
    return weightless if pca._absent is None else weightless | pca._absent


def present(pca: PCAResult) -> PCAResult:
    """The model without its `idle` columns, and without names if there were any such."""
    if (left_out := idle(pca)) is None:
        return pca
    state: dict[str, Any] = dict(pca._state)
    kept = ~left_out
    for name in ("reference", "remainder", "scale", "variances", "components"):
        state[name] = np.ascontiguousarray(state[name][..., kept])
    if (gaps := pca.gap_model) is None:
        return PCAResult(_core.Model(state), None)
    fields = {name: getattr(gaps, name) for name in gaps._fields}
    fields |= {name: np.ascontiguousarray(fields[name][..., kept]) for name in ("_mean", "_loadings", "_noise")}
    return PCAResult(_core.Model(state), None, GapModel(fields))


def whitening(pca: PCAResult) -> FloatArray:
    """The weights, shape (k, p), that turn a row in the model's own units into its whitened scores."""
    deviations = np.sqrt(pca._state["eigenvalues"])
    deviations[pca.rank :] = np.inf
    return pca.components / deviations[:, None]


def scorer(pca: PCAResult, weights: FloatArray) -> PCAResult:
    """A stand-in for `pca` whose whitened scores are a row, in the model's own units, times each row of `weights`."""
    pca._scorer  # noqa: B018 (it raises if the model cannot score rows)
    # The size of the weights goes where the extension looks when it decides whether float32 has the range.
    sizes = np.ldexp(1.0, np.frexp(np.abs(weights).max(axis=1))[1])
    return pca._replace(components=weights / sizes[:, None], eigenvalues=sizes**-2, spectrum=None)


def product(left: FloatArray, right: FloatArray) -> FloatArray:
    """`left @ right`, which unlike NumPy's heeds Ctrl-C, and has the same bits on any number of threads."""
    if not left.size:
        return np.zeros((len(left), right.shape[1]))
    return _core.product(np.ascontiguousarray(left), np.ascontiguousarray(right))


def is_flat(cells: object) -> bool:
    """Whether these are a single 1-D row."""
    return getattr(cells, "ndim", 2) == 1


def with_variance(pca: PCAResult) -> PCAResult:
    """The model without its components that whiten to 0, so that a row's step along them counts as a residual."""
    return pca.truncate(pca.rank) if 0 < pca.rank < pca.n_components else pca
