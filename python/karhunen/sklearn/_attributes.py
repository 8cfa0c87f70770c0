"""The fitted attributes of a model, by scikit-learn's conventions for how many components it has."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karhunen import _core
from karhunen._pca import _moments
from karhunen._pca._result import PCAResult
from karhunen.sklearn._likelihood import most_likely_count

if TYPE_CHECKING:
    from karhunen._base._types import Array, Names, Scale

#: Weights that were normalised in float32 sum to 1 within this.
_NORMALISED = 1e-6
#: Shares of the variance that are this close, by the type of the attributes, differ only by rounding.
_SAME_SHARE: dict[type, float] = {np.float64: 1e-12, np.float32: 5e-7}
FITTED = (
    "result_",
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "scale_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
)


class Request(NamedTuple):
    """What the latest `fit` or `partial_fit` was asked for, and the type of its rows."""

    keep: Any
    scale: Scale
    names: Names | None
    dtype: type
    weighted: bool

    @property
    def to_find(self) -> Any:
        """The `n_components` for `karhunen.fit` that covers `keep`."""
        return None if self.keep in (None, "mle") else self.keep or 1


def share_to_exceed(share: float, dtype: type) -> float:
    """The share for `karhunen.fit` to reach. scikit-learn keeps one more component if a share is reached exactly."""
    return min(share + _SAME_SHARE[dtype], 1.0)


def require_samples(total: float, weighted: bool) -> None:
    if total > 1 + _NORMALISED:
        return
    if not weighted:
        raise ValueError("X has 1 sample, so it has no variance. Pass at least two.")
    raise ValueError(
        f"sample_weight sums to {f'{total:g}' if total else 'zero'}, but it counts rows, so its total must be above 1. "
        "For relative weights, use karhunen.fit(X, weights=...)."
    )


def most_components(pca: PCAResult) -> int:
    """min(n, p)."""
    return min(pca._state["dimensions"] + 1, pca.n_features)


def count_components(pca: PCAResult, keep: Any) -> int:
    """How many components `keep` means in scikit-learn."""
    if keep is None:
        return most_components(pca)
    if keep == "mle":
        if most_components(pca) < pca.n_features:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features. Pass an int or a share.")
        spectrum = pca._whole_spectrum("n_components='mle'")
        return most_likely_count(np.pad(spectrum, (0, pca.n_features - len(spectrum))), pca._state["count"])
    if not isinstance(keep, int):
        return min(max(pca._count_by_rule(keep), 1), pca.n_components)
    require_count(keep, most_components(pca))
    return keep


def require_count(keep: Any, most: int) -> None:
    if isinstance(keep, int) and keep > most:
        raise ValueError(f"n_components={keep} must be between 0 and min(n_samples, n_features)={most}.")


def with_count(pca: PCAResult, count: int) -> PCAResult:
    """The model with `count` components.

    Those without variance could be any basis of the space that is left. Here they depend on that space alone, so that
    counts, repeated rows and chunks all give new rows the same scores.
    """
    state, p = pca._state, pca.n_features
    rank = int(np.count_nonzero(state["eigenvalues"]))
    if count <= rank or (count == pca.n_components == p == rank + 1):
        return pca if count == pca.n_components else pca.truncate(count)
    known, extra = pca.components[:rank], np.random.default_rng(0).uniform(-1, 1, (count - rank, p))
    for _ in range(2):
        extra = np.linalg.qr((extra - (extra @ known.T) @ known).T)[0].T
    extra *= np.sign(np.take_along_axis(extra, np.abs(extra).argmax(axis=1)[:, None], axis=1))
    values, spectrum = np.pad(state["eigenvalues"][:rank], (0, count - rank)), state["spectrum"]
    if spectrum is not None:
        spectrum = np.pad(spectrum[:rank], (0, max(count, state["dimensions"]) - rank))
    components, floor = np.vstack([known, extra]), state["whitening_floor"]
    return pca._replace(components=components, eigenvalues=values, spectrum=spectrum, whitening_floor=floor)


def moments_behind(pca: PCAResult, dtype: Any) -> _moments.Moments:
    """The moments of the rows, of `dtype`, that a centred model was fitted on with `ddof=1` and no masses."""
    state = pca._state
    if state["residual_variance"] > 0:
        raise ValueError(
            "partial_fit cannot go on from this fit, which did not keep the variance of the dropped components. "
            "Pass the first rows to partial_fit too, on a new or cloned estimator."
        )
    count, (mantissas, exponents) = state["count"], np.frexp(pca.scale)
    loadings = pca._loadings * mantissas[:, None]
    sums = _core.Moments.of_rows(np.zeros(pca.n_features, dtype), None, None).state() | {
        "reference": state["reference"],
        "remainder": state["remainder"],
        "exponents": exponents + state["exponent"],
        "products": loadings @ loadings.T * ((count - 1) / count),
        "rows": state["dimensions"] + 1,
        "count": count,
        "mass": count,
        "concentration": 1 / count,
        "spread": 1 - 1 / count,
    }
    return _moments._rebuild(sums, None)


def cast(values: Array, dtype: type, *, copy: bool = True) -> Array:
    """`values` in the type of the attributes."""
    if dtype is np.float64:
        return values.copy() if copy else values
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def noise(pca: PCAResult, count: int, power: int) -> float:
    """The mean variance of the dropped components, or with `power=1` its root."""
    state, dropped = pca._state, most_components(pca) - count
    variance = state["residual_variance" if count else "total_variance"] / dropped if dropped > 0 else 0.0
    return float(pca._true(variance if power == 2 else math.sqrt(variance), power))


def of_model(whole: PCAResult, request: Request) -> dict[str, Any]:
    """The values of `FITTED`, as arrays that may be written to."""
    count = count_components(whole, request.keep)
    pca = with_count(whole, max(count, 1))
    if request.names is not None:
        pca = PCAResult(pca._model, request.names)
    state, dtype = pca._state, request.dtype
    variances = state["eigenvalues"][:count]
    return {
        "result_": pca,
        "components_": cast(state["components"][:count], dtype),
        "explained_variance_": cast(pca._true(variances), dtype),
        "explained_variance_ratio_": cast(pca.explained_variance_ratio[:count], dtype),
        "singular_values_": cast(pca._true(np.sqrt(variances * (state["count"] - 1)), 1), dtype, copy=False),
        "mean_": cast(state["reference"], dtype),
        "scale_": cast(state["scale"], dtype),
        "noise_variance_": noise(pca, count, 2),
        "n_components_": count,
        "n_samples_": pca.n_samples,
    }
