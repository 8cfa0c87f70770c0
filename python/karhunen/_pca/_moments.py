"""The mean and covariance of a stream of rows."""

from __future__ import annotations

import os
from threading import RLock
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import frozen
from karhunen._base._units import times_power
from karhunen._data import _frames
from karhunen._data._input import Rows, is_sparse, read_rows, read_rowwise
from karhunen._data._sparse import read_sparse_rows
from karhunen._data._vectors import NoLengthError
from karhunen._pca import _gaps, _options
from karhunen._pca._blocks import DROP_GAPS, is_blank
from karhunen._pca._result import PCAResult
from karhunen._saving import Saveable
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Sequence

    from karhunen._base._types import Data, FloatArray, Keep, Names, Scale, Solver

# It keeps the sums of a `Moments` and their names in step. One serves all instances, so that a fork can wait for it.
# That costs no parallelism: what runs under it holds the GIL anyway, and rows are summed and models fitted outside it.
_lock = RLock()


def _renew_lock() -> None:
    """Give the child of a fork a lock for which none of the parent's threads is waiting."""
    global _lock
    _lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_renew_lock
    )


class Moments(Saveable):
    """The mean and covariance of all rows seen so far, in O(p²) memory, from which a PCA can be fitted at any time.

    Moments add with `+`, `+=` and `sum`, so threads, processes and machines can each sum a share of the rows. Several
    threads may also update one. The child of a fork sees each chunk either whole or not at all.

    Attributes
    ----------
    n_samples : int or float
        The rows that had weight, each as often as its count.
    n_features : int or None
        The number of columns, p.
    feature_names : tuple or None
        The names of the columns.
    mean : ndarray of shape (p,)
        The weighted mean of each column.

    References
    ----------
    Chan, Golub and LeVeque (1979), "Updating formulae and a pairwise algorithm for computing sample variances".

    Examples
    --------
    >>> moments = Moments().update([[0, 0], [2, 2]]) + Moments().update([[4, 4]])
    >>> moments.n_samples, moments.fit().eigenvalues.round(9).tolist()
    (3, [8.0, 0.0])
    """

    __slots__ = ("__weakref__", "_names", "_sums")

    def __init__(self) -> None:
        self._sums: _core.Moments | None = None
        self._names: Names | None = None

    def update(
        self, chunk: Data, weights: Data = None, counts: Data = None, *, missing: Literal["raise", "drop"] = "raise"
    ) -> Self:
        """Add rows. A chunk that is refused or interrupted leaves the moments as they were.

        Parameters
        ----------
        chunk : array-like, table or sparse matrix of shape (n, p)
            Any number of rows, or one as a 1-D array. The first chunk fixes the number of columns, and the first table
            their names, by which later tables are matched.
        weights : array-like of shape (n,), optional
            The rows' masses. All chunks share one unit, in which the default is 1.
        counts : array-like of shape (n,), optional
            The rows' frequencies.
        missing : {"raise", "drop"}, default "raise"
            "drop" leaves out each row that has a gap.

        Returns
        -------
        Moments
            These moments, so that calls can be chained.

        Raises
        ------
        ValueError
            If the columns are not those of earlier rows, a cell is missing or infinite, or a weight is negative.

        Examples
        --------
        >>> Moments().update([[0.0], [3.0]], counts=[2, 1]).mean.round(9).tolist()
        [1.0]
        """
        drop = missing != "raise" and _gaps.drops_gaps(missing)
        if weights is None and counts is None and is_blank(chunk):
            return self
        if is_sparse(chunk):
            rows, add_up = read_sparse_rows(chunk, "chunk"), _core.Moments.of_sparse
        else:
            try:
                rows, add_up = read_rows(chunk, "chunk", self._names, flat=True), _core.Moments.of_rows
            except NoLengthError:
                if drop:
                    return self
                raise
        self._require_columns(rows.shape[1], "chunk")
        if weights is not None or counts is not None:
            weights, counts = read_rowwise(weights, "weights", rows), read_rowwise(counts, "counts", rows)
        if drop:
            counts = _gaps.without_gaps(rows, counts)
        try:
            sums = add_up(rows.in_place, weights, counts)
        except _core.NotFiniteError as error:
            raise Rows.not_finite(rows, error, DROP_GAPS) from None
        return self._absorb(sums, rows.names, "chunk")

    def decay(self, factor: float) -> Self:
        """Multiply the weight of all rows so far, so that later rows count for more.

        Parameters
        ----------
        factor : float
            From 0, which forgets every row, to 1, which changes nothing.

        Returns
        -------
        Moments
            These moments, so that calls can be chained.

        Raises
        ------
        ValueError
            If `factor` is out of that range.

        Examples
        --------
        >>> Moments().update([[0.0]]).decay(0.5).update([[3.0]]).mean.round(9).tolist()
        [2.0]
        """
        if (factor := _arguments.number(factor, "factor")) > 1:
            raise ValueError(
                f"factor is {factor:g}, but must be from 0 to 1. It is the share of the weight that stays."
            )
        with _lock:
            if self._sums is not None:
                self._sums.decay(factor)
        return self

    def _require_columns(self, count: int, name: str) -> None:
        if count == 0:
            raise ValueError(f"{name} has no columns.")
        if self._sums is not None and count != self._sums.n_features:
            raise ValueError(
                f"{name} has {count} columns, but earlier rows had {self.n_features}. Pass the same columns."
            )

    def _absorb(self, sums: _core.Moments | None, names: Names | None, name: str) -> Self:
        """Take over `sums`, which nothing else may hold."""
        if sums is None:
            return self
        with _lock:
            self._require_columns(sums.n_features, name)
            if self._names is not None:
                if names is not None and names != self._names:
                    sums = _reordered(sums, [*_frames.positions(names, self._names, name)])
                names = self._names
            if self._sums is None:
                self._sums, self._names = sums, names
            else:
                self._names = names
                self._sums.absorb(sums)
        return self

    def _snapshot(self) -> tuple[_core.Moments | None, Names | None]:
        with _lock:
            return None if self._sums is None else self._sums.copy(), self._names

    def copy(self) -> Moments:
        """Take a checkpoint.

        Returns
        -------
        Moments
            Moments that later updates of these do not change.

        Examples
        --------
        >>> moments = Moments().update([[0, 0], [2, 2]])
        >>> checkpoint = moments.copy()
        >>> moments.update([4, 4]).n_samples, checkpoint.n_samples
        (3, 2)
        """
        return Moments().__iadd__(self)

    __copy__ = copy

    def __iadd__(self, other: Moments) -> Self:
        if not isinstance(other, Moments):
            return NotImplemented
        return self._absorb(*other._snapshot(), "The Moments added")

    def __add__(self, other: Moments) -> Moments:
        return self.copy().__iadd__(other)

    def __radd__(self, other: int) -> Moments:
        """`sum` starts from 0."""
        return self.copy() if type(other) is int and other == 0 else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        with _lock:
            return _rebuild, (None if self._sums is None else self._sums.state(), self._names)

    @property
    def n_samples(self) -> int | float:
        """The rows that had weight, each as often as its count."""
        count = 0.0 if self._sums is None else self._sums.count
        return int(count) if count.is_integer() else count

    @property
    def n_features(self) -> int | None:
        """The number of columns, or None before the first chunk."""
        return None if self._sums is None else self._sums.n_features

    @property
    def feature_names(self) -> Names | None:
        """The names of the columns, if any chunk was a table."""
        return self._names

    def _filled(self) -> _core.Moments:
        if self._sums is None or self._sums.count == 0:
            raise ValueError("These Moments hold no rows, or only rows of weight 0. Call update(chunk) first.")
        return self._sums

    @property
    def mean(self) -> FloatArray:
        """The weighted mean of each column, shape (p,)."""
        with _lock:
            return frozen(self._filled().mean())

    def covariance(self, ddof: float = 1, *, center: bool = True) -> FloatArray:
        """Compute the covariance of the columns.

        Parameters
        ----------
        ddof : float, default 1
            The sums of products are divided by n - ddof.
        center : bool, default True
            Whether to subtract the mean.

        Returns
        -------
        ndarray of shape (p, p)
            A new array.

        Raises
        ------
        ValueError
            If there are no more than `ddof` rows.

        Examples
        --------
        >>> Moments().update([[0, 0], [2, 4]]).covariance().tolist()
        [[2.0, 4.0], [4.0, 8.0]]
        """
        center, ddof = _arguments.flag(center, "center"), _arguments.number(ddof, "ddof")
        with _lock:
            return self._filled().covariance(center, ddof)

    def fit(
        self,
        n_components: Keep = None,
        *,
        center: bool = True,
        scale: Scale = False,
        ddof: float = 1,
        solver: Solver = "auto",
        seed: int = 0,
    ) -> PCAResult:
        """Find the principal components of the rows so far. More rows can be added afterwards.

        Parameters
        ----------
        n_components : int, float or str, optional
            How many to keep: a count, a share of the variance, or a rule of `karhunen.fit`. By default, all.
        center : bool, default True
            Whether to subtract the mean.
        scale : bool or array-like of shape (p,), default False
            True divides each column by its standard deviation. p positive numbers divide by those.
        ddof : float, default 1
            Variances are divided by n - ddof.
        solver : {"auto", "jacobi", "eigh", "power", "krylov"}, default "auto"
            It changes the time, not what is estimated.
        seed : int, default 0
            For the random start of an iteration.

        Returns
        -------
        PCAResult
            The model that `karhunen.fit` gives for all the rows together.

        Raises
        ------
        ValueError
            If there are too few rows for `ddof` or for `n_components`.

        Examples
        --------
        >>> Moments().update([[0, 0], [2, 2], [4, 4]]).fit(1).eigenvalues.round(9).tolist()
        [8.0]
        """
        with _lock:
            sums, names = self._filled().copy(), self._names
        return PCAResult(sums.fit(_options.options(n_components, center, scale, ddof, solver, seed, names)), names)

    # Before the first chunk all of them are None.
    _SAVED: ClassVar = {
        name: field._replace(optional=True)
        for name, field in {
            "reference": saved.VECTOR,
            "remainder": saved.VECTOR,
            "rounding": saved.SHARE._replace(ndim=1),
            "exponents": saved.EXPONENT._replace(ndim=1),
            "products": saved.Field("f", 2, -saved.LARGE, saved.LARGE),
            "rows": saved.Field("i", 0, 0),
            "count": saved.VARIANCE,
            "mass": saved.VARIANCE,
            "mass_exponent": saved.EXPONENT,
            "concentration": saved.VARIANCE,
            "spread": saved.Field("f", 0, -saved.LARGE, saved.LARGE),
            "weighted": saved.FLAG,
        }.items()
    } | {"feature_names": saved.NAMES}

    def _to_saved(self) -> dict[str, Any]:
        state, names = self.__reduce__()[1]
        return {**(state or {}), "feature_names": names}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Moments:
        absent = [value is None for name, value in fields.items() if name != "feature_names"]
        if all(absent):
            return cls()
        saved.require(not any(absent), "Some of its arrays are empty.")
        moments, products = _rebuild(fields, fields["feature_names"]), fields["products"]
        saved.require(
            [(fields[name] > 0) == (fields["rows"] > 0) for name in ("count", "mass")], "Its totals do not agree."
        )
        # A variance may have underflowed where a product with a larger column has not.
        deviations = np.sqrt(np.maximum(products.diagonal(), np.finfo(float).tiny))
        bounded = np.abs(products) <= (1 + saved.SLACK) * np.outer(deviations, deviations)
        saved.require(bounded & (products == products.T), "products is not a covariance matrix.")
        saved.require(
            np.isfinite(times_power(fields["reference"], -fields["exponents"])), "exponents does not suit the mean."
        )
        saved.check_mean(fields)
        saved.check_names(moments.feature_names, moments.n_features)
        return moments

    def __repr__(self) -> str:
        return f"Moments(n_samples={self.n_samples}, n_features={self.n_features})"


def _reordered(sums: _core.Moments, order: Sequence[int]) -> _core.Moments:
    state = sums.state()
    arrays = {name: x[np.ix_(*[order] * x.ndim)] for name, x in state.items() if isinstance(x, np.ndarray)}
    return _core.Moments(state | arrays)


def _rebuild(state: dict[str, Any] | None, feature_names: Names | None) -> Moments:
    return Moments()._absorb(None if state is None else _core.Moments(state), feature_names, "The saved Moments")
