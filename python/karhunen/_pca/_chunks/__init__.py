"""The fit of rows that come in blocks. It serves `fit_chunks`, stores, Dask and Spark.

Up to some thousands of columns, one pass sums the covariance. Only if rounding hides some of its eigenvalues do further
passes measure those. For more columns the first pass finds the means and deviations, and each later one multiplies the
covariance with a block of Lanczos vectors, in O(p k) memory. `passes` makes them.

An adapter holds no numerics. It says how a function is mapped over its blocks, and the results are summed::

    def total(work):
        parts = [work(block, weights, counts, f"block {i} of X") for i, block in enumerate(its_blocks)]
        return sum(parts, Part())

    pca = fit_blocks(Blocks(total, sample), n_components, scale=scale, missing=missing)

A block is anything that `Moments.update` takes, and may be empty. `weights` and `counts` have a number for each of its
rows, or are None. `sample` is any block, even one of no rows. `work` and the parts pickle, so they can run and be added
anywhere, in any grouping. A fixed order of the additions gives fixed bits. `total` is called once for each pass.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen._base._arguments import RAISE, flag
from karhunen._data import _containers, _frames, _protocols, _stores
from karhunen._data._vectors import NoLengthError
from karhunen._pca import _column_weights, _gaps, _options
from karhunen._pca._blocks import Block, Blocks, Loop, Part, Reader, Work, is_blank, read_block
from karhunen._pca._chunks.passes import START_AGAIN, Passes
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

    from karhunen._base._types import Data, Keep, Names, Scale, Solver

__all__ = ["Blocks", "Part", "Work", "fit_blocks", "fit_chunks"]


def fit_chunks(
    chunks: Callable[[], Iterable[Data]] | Iterable[Data],
    n_components: Keep = None,
    *,
    center: bool = True,
    scale: Scale = False,
    column_weights: Data = None,
    feature_names: Iterable[Hashable] | None = None,
    ddof: float = 1,
    missing: Literal["raise", "drop"] = "raise",
    solver: Solver = "auto",
    seed: int = 0,
    progress: bool = False,
) -> PCAResult:
    """Find the principal components of rows that come in chunks, without holding more than the first and one other.

    Up to 4,096 columns one pass suffices. Wider rows take several, in memory for some tens of rows per component.

    Parameters
    ----------
    chunks : function or iterable
        A function that returns an iterable of chunks, and is called once for each pass; or the iterable itself. A chunk
        is an array, a table, a sparse matrix or a store, of any length. Tables are matched by the first one's names.
        An Arrow stream, such as a DuckDB relation, is read batch by batch.
    n_components : int, float or str, optional
        A count, a share of the variance or a rule, as for `fit`. For wide rows, give a count or a share.
    center : bool, default True
        Whether to subtract the mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    column_weights : array-like of shape (p,), optional
        As for `fit`. Columns of weight 0 take two more passes.
    feature_names : sequence, optional
        As for `fit`.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a gap.
    solver : {"auto", "jacobi", "eigh", "power", "krylov"}, default "auto"
        "jacobi" and "eigh" sum the covariance in one pass, however many columns there are.
    seed : int, default 0
        For the random start of an iteration.
    progress : bool, default False
        Whether to show a tqdm bar for each pass.

    Returns
    -------
    PCAResult
        The model that `fit` gives for all the rows together.

    Raises
    ------
    ValueError
        If a chunk has other columns than the first, or a cell is missing or infinite; or if several passes are needed,
        and the chunks cannot start again or then give other rows.
    TypeError
        If `chunks` is a single table, or a chunk does not hold real numbers.
    MemoryError
        If the request cannot fit in memory.

    Examples
    --------
    >>> fit_chunks([[[0, 0], [2, 2]], [[4, 4]]]).eigenvalues.round(9).tolist()
    [8.0, 0.0]
    """
    feature_names = _options.feature_names(feature_names)
    return fit_blocks(
        _of_chunks(chunks, feature_names, _gaps.drops_gaps(missing)),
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


def _shows_columns(chunk: Data, names: Names | None) -> bool:
    """Tell whether `chunk` has a vector that is not null in each of its columns of vectors."""
    try:
        if not _stores.is_store(chunk):
            read_block(chunk, "chunk", names)
    except NoLengthError:
        return False
    return True


def _of_chunks(chunks: Data, names: Names | None, drop: bool) -> Blocks:
    """Describe the user's chunks. The one that is read as the sample stays part of the first pass."""

    def start() -> Iterator[tuple[int, Data]]:
        source = chunks() if callable(chunks) else chunks
        if (kind := _containers.kind_of(source)) == "stream" and not isinstance(source, Iterable):
            return enumerate(_protocols.arrow_batches(source))
        is_whole = kind == "arrow" or _frames.is_frame(source) or len(getattr(source, "shape", ())) == 2
        if is_whole or isinstance(source, (str, bytes)) or not isinstance(source, Iterable):
            raise TypeError(
                "chunks must be an iterable of blocks of rows, or a function that returns one, but gives a "
                f"{type(source).__name__}. For a single table or a store, use kl.fit. Of a lazy table, pass the method "
                "that yields its batches, such as dataset.to_batches."
            )
        return enumerate(source)

    def blocks() -> Iterator[Block]:
        for index, chunk in begun.pop() if begun else start():
            yield chunk, None, None, f"chunk {index}"
            del chunk

    rest = start()
    # The sample is read twice, which a stream does not allow.
    loaded = ((index, _containers.loaded(chunk)) for index, chunk in rest if not is_blank(chunk))
    first = next((item for item in loaded if not drop or _shows_columns(item[1], names)), None)
    if first is None:
        raise ValueError("chunks has no rows. Pass at least two.")
    begun = [chain([first], rest)]
    sample = _stores.read(first[1], slice(0, 0)) if _stores.is_store(first[1]) else first[1]
    repeatable = callable(chunks) or not isinstance(chunks, Iterator)
    return Blocks(Loop(blocks), sample, None, repeatable, "chunk", _gaps.DROP)


def fit_blocks(
    blocks: Blocks,
    n_components: Keep = None,
    *,
    center: bool = True,
    scale: Scale = False,
    column_weights: Data = None,
    feature_names: Iterable[Hashable] | None = None,
    ddof: float = 1,
    missing: str = RAISE,
    solver: Solver = "auto",
    seed: int = 0,
    progress: bool = False,
) -> PCAResult:
    """Fit `blocks` with the options of `fit_chunks`. All are checked before the first pass, which can take hours."""
    names = _options.feature_names(feature_names)
    sample = read_block(blocks.sample, blocks.name, names)
    count, drop = sample.shape[1], _gaps.drops_gaps(missing)
    _options.require_names(sample.names, count)
    settings = keep, _, scaling, *_ = _options.options(n_components, center, scale, ddof, solver, seed, sample.names)
    if not count:
        raise ValueError(f"{blocks.name} has no columns. Pass at least one.")
    if isinstance(keep, int) and keep > count:
        raise ValueError(f"n_components is {keep}, but X has only {count} columns. Ask for 1 to {count}.")
    if isinstance(scaling, np.ndarray) and len(scaling) != count:
        raise ValueError(f"scale has {len(scaling)} values, but X has {count} columns. Pass one for each.")
    passes = Passes(blocks, Reader(blocks.name, sample.names, count, drop, blocks.remedy), flag(progress, "progress"))
    if column_weights is None:
        return passes.marked(PCAResult(passes.fit(settings), sample.names))
    weights = _column_weights.read(column_weights, sample.names, count)
    active = _column_weights.active(weights)
    if active is not None and not blocks.repeatable:
        raise ValueError(f"Columns of weight 0 need further passes, but chunks cannot start again. {START_AGAIN}")
    model = passes.fit(_column_weights.in_scale(settings, weights), active)
    model, _, weighting = _column_weights.widened(
        model, None, weights, None if active is None else passes.regress(model, settings, weights)
    )
    return passes.marked(PCAResult(model, sample.names, None, weighting))
