"""The passes of a fit over its blocks, and the choice between summing the covariance and iterating."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from karhunen import _core
from karhunen._base._progress import progress_bar
from karhunen._data._input import is_sparse
from karhunen._pca._blocks import Blocks, Loop, Part, Reader
from karhunen._pca._column_weights import Passive
from karhunen._pca._result import PCAResult

if TYPE_CHECKING:
    from collections.abc import Callable

    from karhunen._base._types import Data, FloatArray, Options

#: Up to this many columns the covariance is summed. It then takes 128 MB, and the widest usual embeddings are covered.
_ONE_PASS_COLUMNS = 4096
#: The same for rows that are known to be fewer than the columns, whose covariance would be larger than they are.
_ONE_PASS_WIDE_COLUMNS = 1024
#: An iteration for a share of the variance tries this many components, and multiplies that until it has enough.
_FIRST_COUNT, _GROWTH = 24, 3
#: Once so many rows for each column have been summed, a trial fit adds little to the time so far.
_TRIAL_ROWS = 64
START_AGAIN = "Pass a function that returns the chunks anew on each call, or a list of them."


class OtherRowsError(ValueError):
    """A later pass did not meet the rows of the first."""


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
            raise OtherRowsError(
                f"Pass {self._made} over the chunks met no rows, so they cannot start again. {START_AGAIN}"
            )
        if not _core.are_same_rows(whole, part.sums):
            counts = f"{part.sums.count:,.0f} rows against {whole.count:,.0f}"
            raise OtherRowsError(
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
                f'{START_AGAIN} Or pass solver="eigh", which takes one pass and {24e-9 * count**2:,.1f} GB or more.'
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
        return _core.fit_passes(whole.copy(), settings, partial(self._again, whole, settings, columns))

    def _fit_covariance(self, settings: Options, columns: Data) -> _core.Model:
        may_round = self._blocks.repeatable and isinstance(self._blocks.total, Loop)
        sums = self._first(_QuickCovariance(settings) if may_round else _covariance, columns)
        if self._blocks.repeatable:
            try:
                return _core.fit_passes(sums.copy(), settings, partial(self._again, sums.diagonal(), settings, columns))
            except OtherRowsError:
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
        images = self._again(whole, (None, center, scale, ddof, "auto", 0), None, vectors)
        variances = np.einsum("ij,ij->i", images, vectors)
        variances[(np.arange(len(variances)) >= pca.rank) | (variances <= 0)] = np.inf
        slopes = images[:, is_passive] / variances[:, None] * scale[is_passive]
        return Passive(whole.mean()[is_passive] * center, slopes, deviations)


def _covariance(cells: Data, weights: FloatArray | None, counts: FloatArray | None) -> Part:
    return Part((_core.Moments.of_sparse if is_sparse(cells) else _core.Moments.of_rows)(cells, weights, counts))


class _QuickCovariance:
    """`_covariance` for blocks that come in turn, which sums a long source of float32 in that type, as `fit` does.

    That is twice as quick, but its rounding can hide eigenvalues, which only another pass could measure. So the sums
    begin in float64, and change only if a trial fit of one block needs no such pass.
    """

    def __init__(self, settings: Options) -> None:
        self._settings, self._rows = settings, 0.0
        self._is_single: bool | None = None

    def __call__(self, cells: Data, weights: FloatArray | None, counts: FloatArray | None) -> Part:
        if self._is_single:
            return Part(_core.quick_moments(cells, weights, counts))
        part = _covariance(cells, weights, counts)
        if self._is_single is None and part.sums is not None and not is_sparse(cells):
            if self._rows >= _TRIAL_ROWS * part.sums.n_features:
                self._is_single = _core.suits_single(part.sums, self._settings)
            self._rows += part.sums.count
        return part


def _variances(cells: Data, weights: FloatArray | None, counts: FloatArray | None) -> Part:
    return Part(_core.diagonal_moments(cells, weights, counts))


def _product(
    whole: _core.Moments, settings: Options, vectors: FloatArray, residual: bool, cells: Data, *weighting: Data
) -> Part:
    weights, counts = weighting
    return Part(*_core.pass_part(cells, weights, counts, whole, settings, vectors, residual))
