"""PCA of Spark data frames. It needs the extra `spark`, and karhunen and pyarrow on every executor.

The executors read their rows as Arrow batches and sum them, so that only sums reach the driver. `_columns` chooses the
columns, and turns a batch of them into rows.
"""

from __future__ import annotations

import pickle
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions

from karhunen._analysis._linear import require_result
from karhunen._base._messages import brief
from karhunen._data import _input
from karhunen._data._display import component_names
from karhunen._pca._blocks import Blocks, Part, Work
from karhunen._pca._chunks import fit_blocks
from karhunen.spark import _columns

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from pyspark.sql import DataFrame

    from karhunen._base._types import Data, Keep, Names, Scale, Solver
    from karhunen._pca._result import PCAResult

__all__ = ["fit", "transform"]

#: This many tasks merge the partitions' sums. The driver gets theirs, which for 4,096 columns stay within the 1 GB that
#: Spark allows a result by default.
_MERGERS = 4
#: Up to this many columns a sum is at most 2 MB, and one task merges hundreds while others would be starting.
_ONE_MERGER_COLUMNS = 512
_SUMS = "partition int, sums binary"
#: A batch of this many cells stays in the cache. Spark takes twice as long to write wide rows in its usual batches.
_BATCH_CELLS = 1 << 17
_BATCH_SETTING, _SPARK_BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch", 10_000


def fit(
    frame: DataFrame,
    n_components: Keep = None,
    *,
    columns: str | Sequence[str] | None = None,
    center: bool = True,
    scale: Scale = False,
    weights: str | None = None,
    counts: str | None = None,
    column_weights: Data = None,
    ddof: float = 1,
    missing: Literal["raise", "drop"] = "raise",
    solver: Solver = "auto",
    seed: int = 0,
    progress: bool = False,
) -> PCAResult:
    """Find the principal components of a Spark frame, without bringing its rows to the driver.

    Up to 4,096 columns one pass usually suffices. Wider rows take several, so cache a frame that is costly to compute.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        The rows, in any partitions.
    n_components : int, float or str, optional
        A count, a share of the variance or a rule, as for `karhunen.fit`.
    columns : str or sequence of str, optional
        The columns to fit: numbers, arrays of numbers or ML vectors. By default, all but `weights` and `counts`.
    center : bool, default True
        Whether to subtract the mean.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights, counts : str, optional
        The columns that hold the rows' masses and frequencies.
    column_weights : array-like of shape (p,), optional
        As for `karhunen.fit`.
    ddof : float, default 1
        Variances are divided by n - ddof.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a null or a NaN.
    solver : str, default "auto"
        As for `karhunen.fit_chunks`.
    seed : int, default 0
        For the random start of an iteration.
    progress : bool, default False
        Whether to show a tqdm bar for each pass.

    Returns
    -------
    PCAResult
        An ordinary model. The entries of a column of vectors x are named "x[0]", "x[1]", ...

    Raises
    ------
    TypeError
        If `frame` is not a Spark frame, or a column does not hold numbers.
    ValueError
        If an option is not valid, which is checked before the first pass; or a value is missing or infinite, vectors
        differ in length, or a later pass that is needed meets other rows.

    Examples
    --------
    >>> frame = spark.createDataFrame([(0, 0), (2, 2), (4, 4)], ["a", "b"])
    >>> fit(frame).eigenvalues.round(9).tolist()
    [8.0, 0.0]
    """
    _columns.require_frame(frame)
    rowwise = [_columns.rowwise(frame, weights, "weights"), _columns.rowwise(frame, counts, "counts")]
    if columns is None:
        columns = [name for name in frame.columns if name not in (weights, counts)]
    features, expressions = _columns.choose(frame, columns)
    selected = frame.select(*expressions, *(column for column in rowwise if column is not None))
    sample = features.sample(frame)
    count = _input.read_rows(sample).shape[1]
    return fit_blocks(
        Blocks(partial(_total, selected, features, count), sample, name="frame"),
        n_components,
        center=center,
        scale=scale,
        column_weights=column_weights,
        ddof=ddof,
        missing=missing,
        solver=solver,
        seed=seed,
        progress=progress,
    )


def _total(selected: DataFrame, features: _columns.Features, count: int, work: Work) -> Part:
    """Make a pass over `count` columns. The partitions' numbers order the additions, so the bits are repeatable."""
    mergers = 1 if count <= _ONE_MERGER_COLUMNS else _MERGERS
    sums = selected.mapInArrow(partial(_sum_partition, features, work), _SUMS)
    merged = sums.repartition(mergers, "partition").sortWithinPartitions("partition").mapInArrow(_merge, _SUMS)
    # Adding a batch's covariance takes p² steps, which p rows make up for.
    with _in_batches(selected, max(_BATCH_CELLS // count, count)):
        results = merged.collect()
    total = _add(pickle.loads(row.sums) for row in sorted(results, key=lambda row: row.partition))
    if isinstance(total, Exception):
        raise total
    return total


@contextmanager
def _in_batches(frame: DataFrame, rows: int) -> Iterator[None]:
    """Make Arrow's batches this short for a while, unless the user has set their length.

    Spark has this setting only for a whole session.
    """
    settings = frame.sparkSession.conf
    if rows >= _SPARK_BATCH_ROWS or settings.get(_BATCH_SETTING, None) is not None:
        yield
        return
    settings.set(_BATCH_SETTING, rows)
    try:
        yield
    finally:
        settings.unset(_BATCH_SETTING)


def _add(parts: Iterable[Part | Exception]) -> Part | Exception:
    """Return the sum of the parts, or the first error among them."""
    total = Part()
    for part in parts:
        if isinstance(part, Exception):
            return part
        total.absorb(part)
    return total


def _sum_partition(features: _columns.Features, work: Work, batches: Iterable[Any]) -> Iterator[Any]:
    """Sum one partition. A refusal travels like a sum: raised here, it would be retried, and buried in Java's trace."""
    context = TaskContext.get()
    assert context is not None
    partition = context.partitionId()

    def part_of(index: int, batch: Any) -> Part | Exception:
        place = f"batch {index} of partition {partition}"
        weights, counts = (batch[name] if name in batch.schema.names else None for name in ("weights", "counts"))
        try:
            block = features.block(batch.columns)
        except ValueError as error:
            return ValueError(f"In {place}: {error}")
        try:
            return work(block, weights, counts, place)
        except (ValueError, TypeError) as error:
            return error

    yield _as_batch(partition, _add(part_of(*item) for item in enumerate(batches)))


def _merge(batches: Iterable[Any]) -> Iterator[Any]:
    partitions = []

    def parts() -> Iterator[Part | Exception]:
        for batch in batches:
            partitions.extend(batch["partition"].to_pylist())
            yield from (pickle.loads(sums.as_buffer()) for sums in batch["sums"])

    total = _add(parts())
    if partitions:
        yield _as_batch(partitions[0], total)


def _as_batch(partition: int, total: Part | Exception) -> Any:
    return pa.record_batch({"partition": pa.array([partition], pa.int32()), "sums": [pickle.dumps(total)]})


def transform(
    pca: PCAResult,
    frame: DataFrame,
    *,
    columns: str | Sequence[str] | None = None,
    output: str | None = None,
    whiten: bool = False,
    ridge: float = 0.0,
    missing: Literal["raise", "fit"] = "raise",
) -> DataFrame:
    """Add the scores of its rows to a Spark frame, lazily.

    Parameters
    ----------
    pca : PCAResult
        The model, wherever it was fitted.
    frame : pyspark.sql.DataFrame
        The rows. It may have other columns too.
    columns : str or sequence of str, optional
        The columns to score, in the order of the fit. By default those that the model names, or all if it has no names.
    output : str, optional
        The name of a column of ML vectors for the scores. By default they are the columns PC1, PC2, ...
    whiten, ridge, missing : optional
        As for `PCAResult.transform`.

    Returns
    -------
    pyspark.sql.DataFrame
        The columns of `frame`, and the scores as doubles.

    Raises
    ------
    TypeError
        If `frame` is not a Spark frame, or a column does not hold numbers.
    ValueError
        If the columns are not the fitted ones, or `frame` already has those of the scores.

    Examples
    --------
    >>> frame = spark.createDataFrame([(0, 0), (2, 2), (4, 4)], ["a", "b"])
    >>> transform(fit(frame, 1), frame).columns
    ['a', 'b', 'PC1']
    """
    require_result(pca)
    _columns.require_frame(frame)
    names = list(component_names(pca.n_components)) if output is None else [output]
    if taken := [name for name in frame.columns if name.lower() in map(str.lower, names)]:
        raise ValueError(f"frame already has the column {brief(taken[0])}. Drop it, or name another with output=.")
    options: dict[str, Any] = {"whiten": whiten, "ridge": ridge, "missing": missing}
    pca.transform(np.zeros((0, pca.n_features)), **options)  # This checks the options now.
    features, expressions = _columns.choose(frame, _columns.of_model(pca, frame, columns))
    entries = features.entries(pca)

    def score(cells: pa.Array) -> pa.Array:
        scores = np.asarray(_scores(pca, features.block(cells.flatten()), entries, options), np.float64)
        return pa.ListArray.from_arrays(np.arange(0, scores.size + 1, scores.shape[1], dtype=np.int32), scores.ravel())

    scores = functions.arrow_udf(score, "array<double>")(functions.struct(*expressions))  # type: ignore[attr-defined]
    if output is not None:
        return frame.withColumn(output, array_to_vector(scores))
    return frame.select("*", *(scores[i].alias(name) for i, name in enumerate(names)))


def _scores(pca: PCAResult, block: Data, names: Names | None, options: dict[str, Any]) -> Any:
    if not _input.is_sparse(block):
        rows = _input.read_rows(block, "frame", names)
        # Without their table the rows give an array.
        return pca.transform(_input.Rows(rows.cells, rows.name, rows.names), **options)
    if options["missing"] != "fit":
        return pca.transform(block, **options)
    # Only dense rows can have their gaps filled.
    has_gap, scores = np.isnan(block.sum(axis=1)), np.empty((block.shape[0], pca.n_components))
    scores[has_gap] = pca.transform(block[has_gap].toarray(), **options)
    scores[~has_gap] = pca.transform(block[~has_gap], **options)
    return scores
