"""Mixed tables with gaps. Their indicators are formed, so that the estimators for numbers can fit and fill them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._data._input import Rows
from karhunen._pca import _gaps
from karhunen._pca._fit import fit

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from karhunen._base._types import Array, FloatArray
    from karhunen._data._mixed import Categories
    from karhunen._pca._result import PCAResult

#: The estimator of the covariance takes this many columns, however few the rows.
_COVARIANCE_COLUMNS = 4096
#: Rows are filled in blocks of about this many cells.
_BLOCK_CELLS = 1 << 20


def unknown(column: Categories) -> Array:
    """Tell for each row whether its category is missing."""
    return np.asarray(column.codes == len(column.levels) - (column.levels[-1:] == [None]))


def incomplete(rows: Rows, categorical: Iterable[Categories]) -> Array:
    """Tell for each row whether it lacks a number or a category."""
    found = _gaps.has_gap(rows)
    for column in categorical:
        found |= unknown(column)
    return found


def covariance(rows: Rows, categorical: Sequence[Categories], masses: FloatArray | None, ddof: float) -> dict[str, Any]:
    """Return what `_core.mixed_covariance` would for the complete table, as a fit around the gaps estimates it."""
    size, cols = rows.shape
    width = cols + sum(len(column.levels) for column in categorical)
    _core.require_memory(8.0 * size * width, 'missing="fit" forms the indicators. Pass fewer rows or categories.')
    cells = list(rows.cells if isinstance(rows.cells, list) else rows.array().T)
    plans = [_indicators(column, masses, cells) for column in categorical]
    names = (*(rows.names or ()), *(object() for _ in cells[cols:]))
    if not cells:
        raise ValueError("No column of table has two different values, so it has no variance. Pass rows that differ.")
    # A few factors cannot describe indicators, and would shrink what those share with the numbers.
    estimator: Any = "covariance" if cols < len(cells) <= _COVARIANCE_COLUMNS else "auto"
    table = Rows(cells, rows.name, names, rows.frame)
    joint = fit(table, scale=True, weights=masses, ddof=ddof, missing="fit", gap_model=estimator)
    loadings, shares = [joint.loadings[:cols]], []
    for observed, formed, first in plans:
        places, share = slice(first, first + len(formed)), observed / observed.sum()
        own = np.zeros((len(observed), joint.n_components))
        # A linear fill can be negative, but a category has at least the rows in which it was seen.
        share[formed] = np.maximum(joint.mean[places], observed[formed])
        shares.append(share := share / share.sum())
        own[formed] = joint.loadings[places] * joint.scale[places, None]
        # True indicators sum to 1, but an estimator with a ridge leaves their sum some variance.
        own -= np.outer(share, own.sum(axis=0))
        loadings.append(own / np.sqrt(np.where(share > 0, share, 1))[:, None])
    root, state = np.vstack(loadings), joint._state
    return {
        "matrix": _linear.product(root, root.T),
        "shares": np.concatenate([np.zeros(0), *shares]),
        "divisor": 1 - ddof / state["effective_size"],
        **{name: state[name][:cols] for name in ("reference", "remainder", "scale")},
    }


def _indicators(column: Categories, masses: FloatArray | None, cells: list[Array]) -> tuple[FloatArray, Array, int]:
    """Append the indicators of a column's categories to `cells`, unless it has only one.

    Return each category's share of all rows, those that have an indicator, and the place of the first.
    """
    observed = np.bincount(column.codes, None if masses is None else masses / masses.max(), len(column.levels))
    observed, gaps = observed / observed.sum(), unknown(column)
    # A column in which nothing is known keeps its one category, and so is constant.
    if (has_gaps := gaps.any()) and observed[:-1].any():
        observed[-1] = 0
    formed, first = np.flatnonzero(observed * (np.count_nonzero(observed) > 1)), len(cells)
    for code in formed:
        marks = column.codes == code
        cells.append(np.where(gaps, np.nan, marks) if has_gaps else marks.view(np.uint8))
    return observed, formed, first


def expected_scores(pca: PCAResult, numbers: Array, terms: Sequence[tuple[Array, FloatArray]]) -> FloatArray:
    """Return the scores of rows with gaps, under the `pca` of their `numbers` and indicators.

    Each categorical column has the rows' codes in `terms`, with its categories' shares. The code after the last
    category is one that the fit did not see, and the next is a gap.
    """
    scores, step = np.empty((len(numbers), pca.n_components)), max(_BLOCK_CELLS // pca.n_features, 1)
    for block in (slice(start, start + step) for start in range(0, len(numbers), step)):
        parts = [numbers[block]]
        for codes, shares in terms:
            code = codes[block, None]
            marks = np.where(code == len(shares), shares, code == np.arange(len(shares)))
            parts.append(np.where(code > len(shares), np.nan, marks))
        scores[block] = pca.transform(np.hstack(parts, dtype=np.float64), missing="fit")
    return scores
