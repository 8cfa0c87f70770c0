"""What scikit-learn's conventions need that ours do not give: for `karhunen.sklearn` alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_array

from karhunen import _core
from karhunen._data import _frames, _input
from karhunen._pca import _moments
from karhunen.sklearn._likelihood import most_likely_count

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Data, FloatArray, Names
    from karhunen._pca._result import PCAResult

#: Weights that were normalised in float32 sum to 1 within this.
_NORMALISED = 1e-6
_NO_NAN = 'PCA does not accept NaN: impute it first, or use karhunen.fit(X, k, missing="fit").'


def read(X: Data) -> tuple[Data, Names | None]:
    """A 2-D array, `Rows` or a sparse matrix, not empty, and its names. Only odd input pays for `check_array`."""
    names = None
    if _frames.is_frame(X) or (isinstance(X, np.ma.MaskedArray) and X.ndim == 2):
        rows = _input.read_rows(X)
        if isinstance(rows.cells, list) and all(rows.shape):
            # Separate columns are read in place. Without their frame they give arrays, as scikit-learn expects.
            return _input.Rows(rows.cells), rows.names
        X, names = rows.array(), rows.names
    elif isinstance(X, (list, tuple)):
        # scikit-learn's conversion drops the masks of rows, and the last digits of long integers.
        X = _input.numbers(X, "X")
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub"):
        given = X
        X = check_array(X, accept_sparse=("csr", "csc"), ensure_all_finite=False, input_name="X", estimator="PCA")
        if type(given) is np.ndarray and given.dtype == object and (np.abs(X) >= 2**53).any():
            X = _input.numbers(given, "X")
    return X, names


def float_type(X: Data) -> type:
    """The type of the fitted arrays for what `read` gave."""
    parts = X.cells if isinstance(X, _input.Rows) else [X]
    return np.float32 if all(part.dtype == np.float32 for part in parts) else np.float64


def on_rows(call: Callable[..., Any], X: Data, names: Names | None, *args: Any, **options: Any) -> Any:
    """`call(X, ...)`, with a remedy for a missing value that an estimator's user can follow."""
    try:
        return call(X, *args, **options)
    except ValueError as error:
        if isinstance(error.__context__, _core.NotFiniteError):
            raise _input.Rows([], "X", names).not_finite(error.__context__, _NO_NAN) from None
        raise


def read_counts(sample_weight: Data, rows: int) -> FloatArray | None:
    if sample_weight is None:
        return None
    counts = _input.finite(_input.floats(sample_weight, "sample_weight"), "sample_weight")
    if counts.ndim and counts.shape != (rows,):
        raise ValueError(
            f"sample_weight has the shape {counts.shape}, but X has {rows} rows. Pass one number for each."
        )
    if counts.min() < 0:
        raise ValueError(f"sample_weight has {counts.min()} at row {counts.argmin()}, but must not be negative.")
    return counts if counts.ndim else np.full(rows, counts)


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
            raise ValueError("n_components='mle' needs at least as many rows as columns. Pass an int or a share.")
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
    rank, p = pca.rank, pca.n_features
    if count <= rank or (count == pca.n_components == p == rank + 1):
        return pca if count == pca.n_components else pca.truncate(count)
    known, extra = pca.components[:rank], np.random.default_rng(0).uniform(-1, 1, (count - rank, p))
    for _ in range(2):
        extra = np.linalg.qr((extra - (extra @ known.T) @ known).T)[0].T
    extra *= np.sign(np.take_along_axis(extra, np.abs(extra).argmax(axis=1)[:, None], axis=1))
    state = pca._state
    values, spectrum = np.pad(state["eigenvalues"][:rank], (0, count - rank)), state["spectrum"]
    if spectrum is not None:
        spectrum = np.pad(spectrum[:rank], (0, max(count, state["dimensions"]) - rank))
    return pca._replace(components=np.vstack([known, extra]), eigenvalues=values, spectrum=spectrum)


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
