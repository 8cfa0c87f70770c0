"""The fit of rows that come in blocks. It serves `fit_chunks`, stores, Dask and Spark.

Up to some thousands of columns, one pass sums the covariance. Only if rounding hides some of its eigenvalues do further
passes measure those. For more columns the first pass finds the means and deviations, and each later one multiplies the
covariance with a block of Lanczos vectors, in O(p k) memory.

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
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Literal

import numpy as np

from karhunen import _core
from karhunen._base._arguments import RAISE, flag
from karhunen._base._progress import progress_bar
from karhunen._data import _containers, _frames
from karhunen._data._input import is_sparse
from karhunen._pca import _column_weights, _gaps, _options
from karhunen._pca._blocks import Block, Blocks, Loop, Part, Reader, Work, is_blank, read_block
from karhunen._pca._column_weights import Passive
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

    from karhunen._base._types import Data, FloatArray, Keep, Options, Scale, Solver

__all__ = ["Blocks", "Part", "Work", "fit_blocks", "fit_chunks"]

#: Up to this many columns the covariance is summed. It then takes 128 MB, and the widest usual embeddings are covered.
_ONE_PASS_COLUMNS = 4096
#: The same for rows that are known to be fewer than the columns, whose covariance would be larger than they are.
_ONE_PASS_WIDE_COLUMNS = 1024
#: An iteration for a share of the variance tries this many components, and multiplies that until it has enough.
_FIRST_COUNT, _GROWTH = 24, 3
_START_AGAIN = "Pass a function that returns the chunks anew on each call, or a list of them."


class _OtherRows(ValueError):
    """A later pass did not meet the rows of the first."""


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
        is an array, a table or a sparse matrix of any number of rows. Tables are matched by the names of the first.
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
    return fit_blocks(
        _of_chunks(chunks),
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


def _of_chunks(chunks: Data) -> Blocks:
    """Describe the user's chunks. The one that is read as the sample stays part of the first pass."""

    def start() -> Iterator[tuple[int, Data]]:
        source = chunks() if callable(chunks) else chunks
        is_table = len(getattr(source, "shape", ())) == 2 or (_frames.is_frame(source) and hasattr(source, "columns"))
        if is_table or isinstance(source, (str, bytes)) or not isinstance(source, Iterable):
            raise TypeError(
                "chunks must be an iterable of blocks of rows, or a function that returns one, but gives a "
                f"{type(source).__name__}. For a single table or a store, use kl.fit."
            )
        return enumerate(source)

    def blocks() -> Iterator[Block]:
        for index, chunk in begun.pop() if begun else start():
            yield chunk, None, None, f"chunk {index}"
            del chunk

    rest = start()
    first = next((item for item in rest if not is_blank(item[1])), None)
    if first is None:
        raise ValueError("chunks has no rows. Pass at least two.")
    # The sample is read twice, which a stream does not allow.
    first = first[0], _containers.loaded(first[1])
    begun = [chain([first], rest)]
    return Blocks(Loop(blocks), first[1], None, callable(chunks) or not isinstance(chunks, Iterator), "chunk")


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
    passes = Passes(blocks, Reader(blocks.name, sample.names, count, drop), flag(progress, "progress"))
    if column_weights is None:
        return passes.marked(PCAResult(passes.fit(settings), sample.names))
    weights = _column_weights.read(column_weights, sample.names, count)
    active = _column_weights.active(weights)
    if active is not None and not blocks.repeatable:
        raise ValueError(f"Columns of weight 0 need further passes, but chunks cannot start again. {_START_AGAIN}")
    model = passes.fit(_column_weights.in_scale(settings, weights), active)
    model, _, weighting = _column_weights.widened(
        model, None, weights, None if active is None else passes.regress(model, settings, weights)
    )
    return passes.marked(PCAResult(model, sample.names, None, weighting))


class Passes:
    """The passes of one fit over its blocks."""

    def __init__(self, blocks: Blocks, reader: Reader, progress: bool = False) -> None:
        self._blocks, self._reader, self._progress = blocks, reader, progress
        self._made, self._is_weighted = 0, False

    def marked(self, pca: PCAResult) -> PCAResult:
        """Return `pca`, marked as weighted if the rows were. Their moments do not show counts that are all 0 or 1."""
        return pca._replace(weighted=True) if self._is_weighted and not pca._state["weighted"] else pca

    def _sum(self, task: Callable[..., Part], columns: Data) -> Part:
        """Make a pass that sums `task` over these columns of the blocks."""
        total, work = self._blocks.total, partial(self._reader._replace(columns=columns).work, task)
        self._made += 1
        with progress_bar(self._progress, f"pass {self._made}", "row", self._blocks.n_rows) as advance:
            if advance is None:
                return total(work)

            def reported(part: Part) -> Part:
                advance(0 if part.sums is None else round(part.sums.count))
                return part

            # Only blocks that are read here can report one by one.
            return total(lambda *block: reported(work(*block))) if isinstance(total, Loop) else reported(total(work))

    def _first(self, task: Callable[..., Part], columns: Data) -> _core.Moments:
        """Make a pass that sums moments."""
        part = self._sum(task, columns)
        sums, self._is_weighted = part.sums, part.is_weighted
        if sums is None or not sums.count:
            gaps = ", or with gaps" if self._reader.drop else ""
            raise ValueError(f"X has no rows, or only rows of weight 0{gaps}. Pass at least two.")
        return sums

    def _again(
        self, whole: _core.Moments, settings: Options, columns: Data, vectors: FloatArray, residual: bool = False
    ) -> FloatArray:
        """Make a pass that multiplies the covariance with `vectors`, or measures the variance that they leave."""
        part = self._sum(partial(_product, whole, settings, vectors, residual), columns)
        if part.sums is None or part.values is None:
            raise _OtherRows(
                f"Pass {self._made} over the chunks met no rows, so they cannot start again. {_START_AGAIN}"
            )
        if not _core.are_same_rows(whole, part.sums):
            counts = f"{part.sums.count:,.0f} rows against {whole.count:,.0f}"
            raise _OtherRows(
                f"Pass {self._made} over the chunks met other rows than the first "
                f"({'as many, but with other values' if part.sums.count == whole.count else counts}). "
                "Give the same rows on every pass, in any order: seed what is random, and let nothing write to them."
            )
        return part.values

    def fit(self, settings: Options, columns: Data = None) -> _core.Model:
        """Fit these columns, or all, by the route that suits their number."""
        keep, _, _, _, solver, _ = settings
        count, rows = self._reader.n_features if columns is None else len(columns), self._blocks.n_rows
        limit = _ONE_PASS_WIDE_COLUMNS if rows is not None and rows < count else _ONE_PASS_COLUMNS
        if count <= limit or solver in ("jacobi", "eigh"):
            return self._fit_covariance(settings, columns)
        if not self._blocks.repeatable:
            raise ValueError(
                f"Rows of {count:,} columns need several passes, but chunks is an iterator, which cannot start again. "
                f'{_START_AGAIN} Or pass solver="eigh", which takes one pass and {24e-9 * count**2:,.1f} GB or more.'
            )
        whole = self._first(_variances, columns)
        rank = min(int(whole.count) - 1, count)
        if isinstance(keep, float):
            tried = _FIRST_COUNT
            while tried * _GROWTH < rank:
                pca = PCAResult(self._iterate(whole, (tried, *settings[1:]), columns))
                if pca.cumulative_variance_ratio[-1] >= keep or not pca.relative_error:
                    return pca.truncate(keep)._model
                tried *= _GROWTH
        if rank == count and not isinstance(keep, int):
            # All components are as large as the covariance.
            return self._fit_covariance(settings, columns)
        return self._iterate(whole, settings, columns)

    def _iterate(self, whole: _core.Moments, settings: Options, columns: Data) -> _core.Model:
        try:
            return _core.fit_passes(whole.copy(), settings, partial(self._again, whole, settings, columns))
        except _OtherRows as error:
            raise ValueError(*error.args) from None

    def _fit_covariance(self, settings: Options, columns: Data) -> _core.Model:
        sums = self._first(_covariance, columns)
        if self._blocks.repeatable:
            try:
                return _core.fit_passes(sums.copy(), settings, partial(self._again, sums.diagonal(), settings, columns))
            except _OtherRows:
                # The rows of the first pass still have their fit, with the accuracy of a stream.
                pass
        return sums.fit(settings)

    def regress(self, model: _core.Model, settings: Options, weights: FloatArray) -> Passive:
        """Regress the columns of weight 0 on the scores of `model`, which was fitted to the others.

        The components times the covariance of all columns are the covariances of the scores with each column.
        """
        _, center, _, ddof, *_ = settings
        whole, pca, is_passive = self._first(_variances, None), PCAResult(model), weights == 0
        deviations = whole.deviations(center, ddof)[is_passive]
        # The passive columns are brought to the size of the first scores, so that the products stay in range.
        size = pca._true(np.sqrt(pca._state["eigenvalues"][0]), 1) or 1.0
        scale, vectors = np.empty(len(weights)), np.zeros((pca.n_components, len(weights)))
        scale[is_passive], scale[~is_passive] = np.where(deviations > 0, deviations / size, 1), pca.scale
        vectors[:, ~is_passive] = pca.components
        try:
            images = self._again(whole, (None, center, scale, ddof, "auto", 0), None, vectors)
        except _OtherRows as error:
            raise ValueError(*error.args) from None
        variances = np.einsum("ij,ij->i", images, vectors)
        variances[(np.arange(len(variances)) >= pca.rank) | (variances <= 0)] = np.inf
        slopes = images[:, is_passive] / variances[:, None] * scale[is_passive]
        return Passive(whole.mean()[is_passive] * center, slopes, deviations)


def _covariance(cells: Data, weights: FloatArray | None, counts: FloatArray | None) -> Part:
    return Part((_core.Moments.of_sparse if is_sparse(cells) else _core.Moments.of_rows)(cells, weights, counts))


def _variances(cells: Data, weights: FloatArray | None, counts: FloatArray | None) -> Part:
    return Part(_core.diagonal_moments(cells, weights, counts))


def _product(
    whole: _core.Moments, settings: Options, vectors: FloatArray, residual: bool, cells: Data, *weighting: Data
) -> Part:
    weights, counts = weighting
    return Part(*_core.pass_part(cells, weights, counts, whole, settings, vectors, residual))
