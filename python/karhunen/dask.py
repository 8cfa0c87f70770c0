"""PCA of Dask arrays and frames, which may be far larger than memory. It needs the extra `dask`.

The work runs where Dask sends it: on the current `distributed.Client` if there is one, and otherwise on threads.
"""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import dask.array as da
import numpy as np

from karhunen._data import _input, _stores
from karhunen._pca import _gaps
from karhunen._pca._chunks import Blocks, fit_blocks
from karhunen._pca._moments import Moments
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable

    from karhunen._base._types import Array, Data, Keep, Scale, Solver

__all__ = ["fit", "moments", "transform"]


def fit(
    X: Data,
    n_components: Keep = None,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: Data = None,
    counts: Data = None,
    column_weights: Data = None,
    feature_names: Iterable[Hashable] | None = None,
    ddof: float = 1,
    missing: Literal["raise", "drop"] = "raise",
    solver: Solver = "auto",
    seed: int = 0,
    progress: bool = False,
) -> PCAResult:
    """Find the principal components of a Dask array or frame.

    Tall rows take one pass, and wide ones several in little memory, as in `karhunen.fit_chunks`.

    Parameters
    ----------
    X : Dask array or frame, shape (n, p)
        Real numbers, in any blocks or partitions.
    n_components : int, float or str, optional
        A number of components, a share of the variance or a rule, as for `karhunen.fit`.
    center : bool, default True
        Whether to subtract the mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights, counts : shape (n,), optional
        The rows' masses and frequencies: Dask or NumPy arrays for an array, and Dask series for a frame.
    column_weights : array-like of shape (p,), optional
        As for `karhunen.fit`.
    feature_names : sequence, optional
        As for `karhunen.fit`.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a gap.
    solver : str, default "auto"
        As for `karhunen.fit`.
    seed : int, default 0
        For the random start of an iteration.
    progress : bool, default False
        Whether to show a tqdm bar for each pass.

    Returns
    -------
    PCAResult
        An ordinary model.

    Raises
    ------
    TypeError
        If `X` is not a Dask array or frame, or another argument has the wrong type.
    ValueError
        If an option is not valid, which is checked before the first pass; or a value is not finite, or the weights do
        not match the rows.

    Examples
    --------
    >>> X = da.from_array([[0, 0], [2, 2], [4, 4]], chunks=2)
    >>> fit(X).eigenvalues.round(9).tolist()
    [8.0, 0.0]
    """
    given, X = X, _whole_rows(X)
    limits = {} if _is_frame(X) else _stores.few_at_once(given)
    rowwise = _beside(X, weights, "weights"), _beside(X, counts, "counts")
    n_rows = None if _is_frame(X) or np.isnan(X.shape[0]) else int(X.shape[0])
    return fit_blocks(
        Blocks(lambda work: _total(X, rowwise, work).compute(**limits), _sample(X), n_rows),
        n_components,
        center=center,
        scale=scale,
        column_weights=column_weights,
        feature_names=feature_names,
        ddof=ddof,
        missing=missing,
        solver=solver,
        seed=seed,
        progress=progress,
    )


def moments(X: Data, *, weights: Data = None, counts: Data = None, missing: Literal["raise", "drop"] = "raise") -> Any:
    """Sum the rows of a Dask array or frame, lazily.

    Parameters
    ----------
    X : Dask array or frame, shape (n, p)
        Real numbers, in any blocks or partitions.
    weights, counts : shape (n,), optional
        The rows' masses and frequencies: Dask or NumPy arrays for an array, and Dask series for a frame.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a gap.

    Returns
    -------
    dask.delayed.Delayed
        It computes to the `Moments` of the rows.

    Raises
    ------
    TypeError
        If `X` is not a Dask array or frame, or another argument has the wrong type.
    ValueError
        If the weights do not match the rows.

    Examples
    --------
    >>> X = da.from_array([[0, 0], [2, 2], [4, 4]], chunks=2)
    >>> moments(X).compute().mean.tolist()
    [2.0, 2.0]
    """
    X = _whole_rows(X)
    _gaps.drops_gaps(missing)
    return _total(X, (_beside(X, weights, "weights"), _beside(X, counts, "counts")), partial(_moments_of, missing))


def _moments_of(missing: Literal["raise", "drop"], rows: Data, weights: Data, counts: Data, place: str) -> Moments:
    rows = rows[:] if isinstance(rows, _stores.Slab) else rows
    try:
        return Moments().update(rows, weights, counts, missing=missing) if rows.shape[0] else Moments()
    except ValueError as error:
        raise ValueError(f"In {place}: {error}") from None


def _total(X: Data, rowwise: tuple[Data, Data], work: Callable[..., Any]) -> Any:
    """Return the sum of `work` over the blocks of `X`, lazily. `rowwise` has their weights and counts."""
    # Mapping, unlike `delayed`, is fused with what makes each block, so no block outlives its task.
    if _is_frame(X):
        parts = X.map_partitions(_on_partition, *rowwise, work, meta=(None, object), enforce_metadata=False)
        return _stores.lazy_sum(parts.to_delayed())
    parts = da.map_blocks(_on_block, X, *rowwise, work, chunks=(1, 1), meta=np.empty((0, 0), object))
    return _stores.lazy_sum(list(parts.to_delayed().flat))


def transform(pca: PCAResult, X: Data, **options: Any) -> Data:
    """Score the rows of a Dask array or frame, lazily.

    Parameters
    ----------
    pca : PCAResult
        The model.
    X : Dask array or frame, shape (n, p)
        Real numbers, in any blocks or partitions.
    **options
        They go to `pca.transform`, but for `out`.

    Returns
    -------
    Dask array or frame, shape (n, k)
        The kind of `X`, with its blocks of rows.

    Raises
    ------
    TypeError
        If `X` is not a Dask array or frame, or another argument has the wrong type.
    ValueError
        If the columns are not the fitted ones.

    Examples
    --------
    >>> X = da.from_array([[0, 0], [2, 2], [4, 4]], chunks=2)
    >>> transform(fit(X, 1), X, whiten=True).compute().round(9).tolist()
    [[-1.0], [0.0], [1.0]]
    """
    if not isinstance(pca, PCAResult):
        raise TypeError(f"pca must be a PCAResult, but is a {type(pca).__name__}.")
    if "out" in options:
        raise TypeError("Lazy scores cannot be written to out. Use dask.array.store on the result.")
    X = _whole_rows(X)
    meta, score = pca.transform(_no_rows(X), **options), partial(pca.transform, **options)
    if _is_frame(X):
        return X.map_partitions(score, meta=meta)
    return da.map_blocks(score, X, chunks=(X.chunks[0], (pca.n_components,)), meta=meta)


def _is_frame(X: object, kind: str = "DataFrame") -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(X, getattr(frames, kind))


def _whole_rows(X: Data) -> Data:
    """`X` in blocks that span all its columns."""
    if _is_frame(X):
        return X
    if not isinstance(X, da.Array):
        raise TypeError(f"X must be a Dask array or frame, but is a {type(X).__name__}. In memory, use karhunen.fit.")
    if X.ndim != 2 or np.isnan(X.shape[1]):
        raise ValueError(f"X must have 2 dimensions and a known number of columns, but has the shape {X.shape}.")
    # Whole rows of tall, narrow blocks could be all of X.
    is_tall = np.max(X.chunks[0]) * X.shape[1] * X.dtype.itemsize > _stores.MOST_BYTES
    return _stores.in_slabs(X, _stores.row_slices(X) if is_tall and X.numblocks[1] > 1 else None)


def _sample(X: Data) -> Data:
    """Return a block that shows the columns of `X`. Only rows show the length of a column of vectors."""
    if _is_frame(X) and any(dtype.kind == "O" for dtype in X.dtypes):
        heads = (X.partitions[i].compute() for i in range(X.npartitions))
        return next((head for head in heads if len(head)), X._meta)
    return _no_rows(X)


def _no_rows(X: Data) -> Data:
    return X._meta if _is_frame(X) else np.empty((0, X.shape[1]), X.dtype)


def _beside(X: Data, values: Data, name: str) -> Data:
    """A number for each row of `X`, cut into the same blocks."""
    if values is None:
        return None
    if _is_frame(X):
        if not _is_frame(values, "Series"):
            raise TypeError(f"{name} must be a Dask series for a Dask frame, but is a {type(values).__name__}.")
        return _in_partitions_of(X, values, name)
    values = values if isinstance(values, da.Array) else da.from_array(_input.floats(values, name), chunks=-1)
    if values.ndim == 1 and values.shape[0] == X.shape[0]:
        return values.rechunk(X.chunks[:1])[:, None]
    if values.ndim == 1 and np.isnan([values.shape[0], X.shape[0]]).all() and values.numblocks[0] == X.numblocks[0]:
        return values[:, None]
    raise ValueError(
        f"{name} has the shape {values.shape}, but X has {X.shape[0]} rows. Pass one number for each, "
        "after compute_chunk_sizes() if either size is unknown."
    )


def _in_partitions_of(X: Data, series: Data, name: str) -> Data:
    """`series` with a partition for each of those of `X`. Each task then checks that their indexes are equal.

    Left to itself, Dask hands a series of one partition to every partition of `X`.
    """
    if X.known_divisions and series.known_divisions:
        if (X.divisions[0], X.divisions[-1]) == (series.divisions[0], series.divisions[-1]):
            return series if series.divisions == X.divisions else series.repartition(divisions=X.divisions)
        problem = "The index of {} covers another range than that of X"
    elif series.npartitions == X.npartitions:
        return series
    else:
        problem = f"{{}} has {series.npartitions} partitions, but X has {X.npartitions}"
    raise ValueError(f"{problem.format(name)}. Pass one number for each row, such as a column of the same frame.")


def _on_block(
    rows: Data, weights: Data, counts: Data, work: Callable[..., Any], block_id: tuple[int, int] = (0, 0)
) -> Array:
    weights, counts = (None if column is None else column[:, 0] for column in (weights, counts))
    return _stores.boxed(work(rows, weights, counts, f"block {block_id[0]} of X"))


def _on_partition(
    rows: Data, weights: Data, counts: Data, work: Callable[..., Any], partition_info: Any = None
) -> Array:
    return _stores.boxed(work(rows, weights, counts, f"partition {partition_info['number']} of X"))
