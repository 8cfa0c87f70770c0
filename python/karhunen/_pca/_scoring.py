"""Matches new rows with a model, and hands them to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._data import _frames, _stores
from karhunen._data._containers import holds_vectors
from karhunen._data._display import component_names
from karhunen._data._input import Rows, is_sparse, read_rows
from karhunen._data._numbers import is_single
from karhunen._data._sparse import SparseRows, read_sparse_rows
from karhunen._data._vectors import NoLengthError
from karhunen._pca import _gaps

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray
    from karhunen._pca._result import PCAResult

Restored = Literal["scores", "whitened", "reconstruction", "residuals"]

#: Up to this many scores, `out` is filled from a copy, which is quicker than checking the rows first.
_COPIED_SCORES = 1 << 16


def read_features(pca: PCAResult, X: Data, name: str = "X", *, sparse: bool = False, whole: bool = False) -> Rows:
    """Rows with the columns that the model was fitted on. `sparse` allows `SparseRows`.

    Gaps in a column in which the fit observed nothing do no harm. They become 0, unless the rows stay `whole`.
    """
    if sparse and type(X) is not np.ndarray and is_sparse(X):
        rows = read_sparse_rows(X, name, flat=True)
    else:
        try:
            rows = read_rows(X, name, pca.feature_names, flat=True)
        except NoLengthError:
            if _frames.is_frame(X):
                raise
            rows = _all_gaps(pca, X, name)
    if rows.shape[1] != pca.n_features:
        if rows.shape == (0, 0) and holds_vectors(X):
            return _all_gaps(pca, X, name)
        raise ValueError(
            f"{name} has {rows.shape[1]} columns, but the model was fitted on {pca.n_features}. Pass the same columns."
        )
    return rows if whole or pca._absent is None or isinstance(rows, SparseRows) else _zeroed(rows, pca._absent)


def _all_gaps(pca: PCAResult, X: Data, name: str) -> Rows:
    """Return the rows of a column in which no vector shows its length."""
    frame = None if _frames.row_index(X) is None else X
    return Rows(np.full((len(X), pca.n_features), np.nan), name, pca.feature_names, frame)


def _zeroed(rows: Rows, absent: Array) -> Rows:
    """Return `rows` without gaps in the `absent` columns."""
    given = rows.cells
    if isinstance(given, list):
        cells: Data = [np.zeros_like(x) if is_absent else x for x, is_absent in zip(given, absent, strict=True)]
    else:
        cells = np.where(absent, given.dtype.type(0), given) if np.isnan(given[..., absent]).any() else given
    return Rows(cells, rows.name, rows.names, rows.frame)


def read_scores(scores: Data, count: int, names: tuple[str, ...] | None = None) -> Rows:
    """Rows with `count` scores. Columns named as `transform` names them are matched by name."""
    rows, names = read_rows(scores, "scores", flat=True), names or tuple(component_names(count))
    if rows.names is not None and rows.names != names and set(names) <= set(rows.names):
        rows = read_rows(scores, "scores", names)
    if rows.shape[1] != count:
        raise ValueError(
            f"scores has {rows.shape[1]} columns, but the model has {count} components. "
            "For fewer, pass 0 as the other scores, or truncate a PCAResult."
        )
    return rows


def read_ridge(ridge: object, whiten: object) -> float:
    """A valid `ridge`, which only whitening can have."""
    value = _arguments.number(ridge, "ridge")
    if value and not _arguments.flag(whiten, "whiten"):
        raise ValueError(
            f"ridge={value:g} is added to the eigenvalues that whitening divides by. Pass whiten=True too."
        )
    return value


def transform(
    pca: PCAResult,
    X: Data,
    whiten: bool,
    out: Array | None,
    gaps: bool = False,
    cell_weights: Data = None,
    units: FloatArray | None = None,
) -> Data:
    """Return the scores of `X`, each component's times its entry of `units`, in the form that `X` or `out` has."""
    if _stores.is_store(X):
        return _transform_store(pca, _stores.sized(X), whiten, out, gaps, cell_weights, units)
    model, rows = pca._scorer, read_features(pca, X, sparse=True, whole=gaps)
    directly = out is not None and _takes_scores_directly(out, rows, pca.n_components) and units is None
    try:
        if cell_weights is not None:
            weights = _gaps.read_cell_weights(cell_weights, rows, getattr(rows.cells, "shape", rows.shape), gaps)
            scores: Array | None = _gaps.fill(model, pca.gap_model, rows, whiten, weights, gaps)
        elif directly:
            _core.check_finite(rows.cells)
            return model.project(rows.cells, whiten, out)
        elif isinstance(rows, SparseRows):
            scores = model.project_sparse(rows.cells, whiten)
        else:
            scores = model.project(rows.in_place, whiten, None)
    except _core.NotFiniteError as error:
        if not gaps:
            raise rows.not_finite(error, _gaps.FILL) from None
        scores = _gaps.fill(model, pca.gap_model, rows, whiten)
    assert scores is not None
    if units is not None:
        scores *= units
    if out is None:
        return scores if rows.frame is None else rows.wrap(scores, pca.component_names)
    out[...] = scores
    return out


def _transform_store(
    pca: PCAResult, store: Data, whiten: bool, out: Array | None, gaps: bool, cell_weights: Data, units: Data
) -> Array:
    """As `transform`, a block at a time. A block that is refused leaves the earlier ones written to `out`."""
    shape = (store.shape[0], pca.n_components)
    if out is not None and getattr(out, "shape", shape) != shape:
        raise ValueError(f"out must be a writeable array of the shape {shape}, but has the shape {out.shape}.")
    if cell_weights is not None and np.shape(cell_weights) != tuple(store.shape):
        raise ValueError(
            f"cell_weights has the shape {np.shape(cell_weights)}, but X has the shape {store.shape}. "
            "Pass one weight for each cell."
        )

    def score(cells: Data, rows: slice) -> Data:
        with _stores.counting_from(rows.start):
            # A block of a Dask array can be a store itself. Any other gives an array, whatever its kind.
            block = cells if isinstance(cells, _stores.Slab) else read_features(pca, cells, sparse=True)
            return transform(
                pca, block, whiten, None, gaps, None if cell_weights is None else cell_weights[rows], units
            )

    slices, graph = _stores.row_slices(store), _stores.graph_of(store, pca.feature_names)[0]
    in_turn = (score(_stores.read(store, rows), rows) for rows in slices)
    parts = in_turn if graph is None else _stores.map_blocks(graph, slices, score).compute().flat
    for rows, scores in zip(slices, parts, strict=True):
        if out is None:
            out = np.empty(shape, scores.dtype)
        elif not isinstance(out, np.ndarray) or out.dtype.kind != "f":
            raise TypeError(f"out must be a NumPy array of {scores.dtype}, but is {getattr(out, 'dtype', type(out))}.")
        out[rows] = scores
    assert out is not None
    return out


def imputed(pca: PCAResult, rows: Rows) -> Array:
    """Return the cells of `rows` with their gaps filled. A column of weight 0 is filled by its reconstruction."""
    cells = _gaps.fill(pca._scorer, pca.gap_model, rows)
    if (known := pca._passive) is not None:
        expected = pca.mean[known.passive] + known.explained(_gaps.fill(pca._scorer, pca.gap_model, rows, False))
        is_gap = np.isnan(rows.array()[:, known.passive]).reshape(expected.shape)
        cells[..., known.passive] = np.where(is_gap, expected, cells[..., known.passive])
    return cells


def filled(pca: PCAResult, rows: Rows) -> tuple[Rows, Array | None]:
    """Return the rows with their gaps filled, and where those were, or None if there were none.

    A column in which the fit observed nothing is set to 0, which is where the extension takes its mean to be.
    """
    if not _gaps.has_gap(rows).any():
        return rows, None
    cells = imputed(pca, rows)
    if pca._absent is not None:
        cells[..., pca._absent] = 0
    return Rows(cells, rows.name, rows.names, rows.frame), np.isnan(rows.array()).reshape(cells.shape)


def fills_small(out: Array, model: _core.Model, X: Array, whiten: bool) -> bool:
    """Writes the scores to a small `out` and says so, if both arrays are as they should be."""
    if type(out) is not np.ndarray or out.size > _COPIED_SCORES or not out.flags.writeable:
        return False
    scores = model.project(X, whiten, None)
    if scores is None or scores.shape != out.shape or scores.dtype != out.dtype:
        return False
    out[...] = scores
    return True


def _takes_scores_directly(out: Array, rows: Rows, count: int) -> bool:
    """Checks `out`, and tells whether the extension should write to it."""
    arrays = rows.cells if isinstance(rows.cells, list) else [rows.cells]
    shape = (count,) if arrays[0] is rows.cells and arrays[0].ndim == 1 else (rows.shape[0], count)
    dtype = np.dtype(np.float32 if all(is_single(array.dtype) for array in arrays) else np.float64)
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        raise TypeError(
            f"out must be a NumPy array of {dtype} for these rows, but is {getattr(out, 'dtype', type(out))}."
        )
    if out.shape != shape or not out.flags.writeable:
        problem = f"has the shape {out.shape}" if out.flags.writeable else "is read-only"
        raise ValueError(f"out must be a writeable array of the shape {shape}, but {problem}.")
    plain = out.size > _COPIED_SCORES and out.flags.c_contiguous and out.flags.aligned
    return plain and not is_sparse(rows.cells) and not any(np.may_share_memory(out, array) for array in arrays)


def restored(pca: PCAResult, rows: Rows, what: Restored) -> Array:
    if isinstance(rows, SparseRows):
        return rows.map_blocks(lambda block: restored(pca, Rows(block), what))
    values = pca._scorer.restore(rows.in_place, what)
    assert values is not None
    if (known := pca._passive) is not None:
        values[..., known.passive] += known.explained(_scores(pca, rows, what)) * (-1 if what == "residuals" else 1)
    return values


def _scores(pca: PCAResult, rows: Rows, what: Restored) -> Data:
    """Return the plain scores that `rows` hold or have, with the dimensions of those rows."""
    if what in ("reconstruction", "residuals"):
        return pca._scorer.project(rows.in_place, False, None)
    scores = rows.array() if isinstance(rows.cells, list) else rows.cells
    deviations = pca._true(np.sqrt(pca._state["eigenvalues"]), 1) * (np.arange(pca.n_components) < pca.rank)
    return scores * deviations if what == "whitened" else scores


def restore(pca: PCAResult, data: Data, what: Restored, fills: bool = False) -> Data:
    """Return rows in the units of X, from scores or from rows, whose gaps are filled first if it `fills`."""
    if type(data) is np.ndarray and pca._absent is None and pca._passive is None:
        try:
            if (values := pca._scorer.restore(data, what)) is not None:
                return values
        except _core.NotFiniteError:
            pass
    from_scores = what in ("scores", "whitened")
    rows = read_scores(data, pca.n_components, pca._names) if from_scores else read_features(pca, data, sparse=True)
    rows, gaps = filled(pca, rows) if fills else (rows, None)
    try:
        values = restored(pca, rows, what)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, "Use 0 for an unknown score." if from_scores else _gaps.FILL) from None
    if pca._absent is not None:
        values[..., pca._absent] = np.nan
    if gaps is not None and what == "residuals":
        values[gaps] = np.nan
    return rows.wrap(values, pca.feature_names if from_scores else rows.names)


def matched_components(pca: PCAResult, reference: PCAResult) -> FloatArray:
    """The components of `reference`, with their columns in the order of those of `pca`."""
    if not isinstance(reference, type(pca)):
        raise TypeError(f"reference must be a PCAResult, but is a {type(reference).__name__}.")
    if pca.feature_names is not None and reference.feature_names is not None:
        return reference.components[:, _frames.positions(reference.feature_names, pca.feature_names, "reference")]
    if reference.n_features != pca.n_features:
        raise ValueError(
            f"reference has {reference.n_features} columns, but this model has {pca.n_features}. Fit both on the same."
        )
    return reference.components
