"""The means and covariances of many groups of a stream of rows."""

from __future__ import annotations

from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import frozen
from karhunen._base._messages import show
from karhunen._base._units import times_power
from karhunen._data import _containers, _frames, _input, _keys, _labels
from karhunen._data._keys import _key_types
from karhunen._pca import _gaps, _moments
from karhunen._pca._batch import state as batch_state
from karhunen._pca._request import Request
from karhunen._saving import Saveable
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, Errors, Names, Scale
    from karhunen._pca._batch.result import PCABatch

#: What the extension keeps of each group, and of each of its columns, in its order.
_TALLY = {
    "rows": saved.Field("i", 1, 0),
    "count": saved.VARIANCES,
    "mass": saved.VARIANCES,
    "mass_exponent": saved.EXPONENT._replace(ndim=1),
    "concentration": saved.VARIANCES,
    "spread": saved.Field("f", 1, -saved.LARGE, saved.LARGE),
    "weighted": saved.FLAG._replace(ndim=1),
}
_COLUMN = {
    "reference": saved.Field("f", 2),
    "remainder": saved.Field("f", 2),
    "exponents": saved.EXPONENT._replace(ndim=2),
    "rounding": saved.SHARE._replace(ndim=2),
}
_ARRAYS = {**_TALLY, **_COLUMN, "products": saved.Field("f", 3, -saved.LARGE, saved.LARGE)}


class GroupMoments(Saveable):
    """The mean and covariance of each group's rows so far, from which all groups can be fitted at any time.

    It is a `Moments` for each key, in O(m p²) memory. New keys may appear in any update. They add with `+`, `+=` and
    `sum`, and several threads may update one. `key in groups` tells whether a key has been seen, and `len` how many.

    Attributes
    ----------
    keys : ndarray of shape (m,)
        The distinct labels, sorted by value. Those of several columns are tuples.
    n_samples : ndarray of shape (m,)
        The rows of each group that had weight.
    n_features : int or None
        The number of columns, p.
    feature_names, key_names : tuple or None
        The names of the summed columns, and of those that held the keys.

    Examples
    --------
    >>> groups = GroupMoments().update([[0], [1]], ["b", "a"]).update([[4], [3]], ["b", "a"])
    >>> groups.keys.tolist(), groups.fit().eigenvalues.tolist()
    (['a', 'b'], [[2.0], [8.0]])
    """

    __slots__ = ("__weakref__", "_key_names", "_key_parts", "_key_types", "_names", "_places", "_sums")

    def __init__(self) -> None:
        self._sums: _core.GroupSums | None = None
        self._names: Names | None = None
        self._key_names: Names | None = None
        self._key_types: _key_types.KeyTypes = None
        # The keys in the order of the sums, as they arrived, and the place of each. An update reads only its own keys.
        self._key_parts: list[Array] = []
        self._places: dict[Any, int] = {}

    def update(
        self, X: Data, labels: Data = None, weights: Data = None, *, missing: Literal["raise", "drop"] = "raise"
    ) -> Self:
        """Add rows to their groups. An update that is refused or interrupted changes nothing.

        Parameters
        ----------
        X : array-like or table, shape (n, p)
            The first rows fix the number of columns, and the first table their names, by which later ones are matched.
        labels : array-like of shape (n,), a name, or a list of names, optional
            As for `fit_groups`. By default, the columns that an earlier update named.
        weights : array-like of shape (n,), or a name, optional
            The rows' masses. All updates share one unit, in which the default is 1.
        missing : {"raise", "drop"}, default "raise"
            "drop" leaves out each row that has a gap, or no label.

        Returns
        -------
        GroupMoments
            These moments, so that calls can be chained.

        Raises
        ------
        TypeError
            If the labels cannot be sorted together with the earlier ones.
        ValueError
            If the columns are not those of earlier rows, a label is missing, a cell is not finite, or a weight is
            negative.

        Examples
        --------
        >>> rows = [{"site": "a", "flow": 1.0}, {"site": "a", "flow": None}, {"site": "b", "flow": 2.0}]
        >>> GroupMoments().update(rows, "site", missing="drop").n_samples.tolist()
        [1, 1]
        """
        drops = _gaps.drops_gaps(missing)
        if labels is None:
            if self._key_names is None:
                raise TypeError("labels is needed, for no earlier update named the key columns. Pass one for each row.")
            labels = list(self._key_names)
        X = _containers.loaded(X)
        if (isinstance(X, (list, tuple)) or (_frames.is_frame(X) and _frames.loaded_library(X, "X"))) and not len(X):
            # Empty tables often lack their columns, or their types.
            return self
        labels, key_names = _keys.resolve(X, labels, "labels")
        rows, weights = _keys.read_beside(X, _keys.taken(labels, key_names), weights, self._names)
        self._require_columns(rows.shape[1], "X")
        masses = _input.read_weights(weights, "weights", rows)
        if not rows.shape[0]:
            return self
        keys, order, bounds = _labels.group(labels, "labels", rows, skip_missing=drops)
        if not len(keys):
            return self
        try:
            sums = _core.GroupSums.of_rows(
                (rows.cells, order, bounds), _gaps.without_gaps(rows, masses) if drops else masses
            )
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _gaps.DROP) from None
        return self._absorb(sums, keys, rows.names, key_names, _keys.types_of(labels), "X")

    def _require_columns(self, count: int, name: str) -> None:
        if count == 0:
            raise ValueError(f"{name} has no columns.")
        if self.n_features not in (None, count):
            raise ValueError(f"{name} has {count} columns, but earlier rows had {self.n_features}. Pass the same.")

    def _absorb(
        self,
        sums: _core.GroupSums,
        keys: Array,
        names: Names | None,
        key_names: Names | None,
        key_types: _key_types.KeyTypes,
        name: str,
    ) -> Self:
        """Take over `sums`, which nothing else may hold. They are those of the distinct `keys`."""
        wanted = _keys.comparables(keys)
        with _moments._lock:
            self._require_columns(sums.n_features, name)
            if self._names is not None and names is not None and names != self._names:
                sums = _reordered(sums, [*_frames.positions(names, self._names, name)])
            count, places = len(self), np.fromiter(map(self._places.get, wanted, repeat(-1)), np.intp, len(wanted))
            new = np.flatnonzero(places < 0)
            places[new] = np.arange(count, count + len(new))
            if count:
                self._require_alike(keys[new], key_names, name)
                key_types = _key_types.common(self._key_types, key_types)
            added = dict(zip(map(wanted.__getitem__, new.tolist()), places[new].tolist(), strict=True))
            before, parts = (self._names, self._key_names, self._key_types), len(self._key_parts)
            try:
                self._places.update(added)
                self._key_parts += [keys[new]] if added else []
                self._names, self._key_names, self._key_types = before[0] or names, before[1] or key_names, key_types
                if self._sums is None:
                    self._sums = sums
                else:
                    self._sums.absorb(sums, places.view(np.uintp))
            except BaseException:
                # Ctrl-C can arrive between any two steps. The last one is whole, and leaves `sums` empty or ours.
                if len(sums) and self._sums is not sums:
                    self._names, self._key_names, self._key_types = before
                    self._places = {key: place for key, place in self._places.items() if place < count}
                    del self._key_parts[parts:]
                raise
        return self

    def _require_alike(self, new: Array, key_names: Names | None, name: str) -> None:
        """Refuse keys of other columns than the earlier ones, or of a type that does not sort with theirs."""
        if None not in (key_names, self._key_names) and key_names != self._key_names:
            raise ValueError(f"{name} is keyed by {key_names}, but earlier rows by {self._key_names}. Use the same.")
        (first,) = _containers.items(self._key_parts[0][:1])
        for key in _containers.items(new[:1]):
            try:
                # Tuples that differ in their first parts would be sorted without a look at the others.
                pairs = zip(key, first, strict=True) if type(key) is tuple is type(first) else [(key, first)]
                for pair in pairs:
                    _labels.encode(_labels.joined([_labels.as_array([part]) for part in pair]), "labels")
            except (TypeError, ValueError):
                raise TypeError(
                    f"{name} has the key {show(new[0])}, which does not sort with the earlier "
                    f"{show(self._key_parts[0][0])}. Convert the labels to one type."
                ) from None

    def _arrived(self) -> Array:
        """The keys in the order of the sums."""
        if len(self._key_parts) > 1:
            self._key_parts = [_labels.joined(self._key_parts)]
        return self._key_parts[0] if self._key_parts else np.empty(0, object)

    def _sorted(self) -> tuple[Array, Array]:
        """The sorted keys, and the places of their sums."""
        keys = self._arrived()
        order = np.argsort(_labels.encode(keys, "labels")[0])
        return keys[order], order.astype(np.uintp)

    def _snapshot(self) -> tuple[_core.GroupSums, Array, Names | None, Names | None, _key_types.KeyTypes] | None:
        """A copy in the order of the keys, as `_absorb` takes it."""
        with _moments._lock:
            if self._sums is None:
                return None
            keys, order = self._sorted()
            return self._sums.take(order), keys, self._names, self._key_names, self._key_types

    def decay(self, factor: float) -> Self:
        """Multiply the weight of all rows so far, in every group, so that later rows count for more.

        Parameters
        ----------
        factor : float
            From 0 to 1. With 0 the groups keep their keys, and no rows.

        Returns
        -------
        GroupMoments
            These moments, changed in place.

        Raises
        ------
        ValueError
            If `factor` is out of that range.

        Examples
        --------
        >>> groups = GroupMoments().update([[0]], ["a"]).decay(0.25).update([[5]], ["a"])
        >>> groups.at("a").mean.tolist()
        [4.0]
        """
        if (factor := _arguments.number(factor, "factor")) > 1:
            raise ValueError(
                f"factor is {factor:g}, but must be from 0 to 1. It is the share of the weight that stays."
            )
        with _moments._lock:
            if self._sums is not None:
                self._sums.decay(factor)
        return self

    def fit(
        self,
        n_components: int | None = None,
        *,
        center: bool = True,
        scale: Scale = False,
        ddof: float = 1,
        errors: Errors = "raise",
    ) -> PCABatch:
        """Fit each group's rows so far. More rows can be added afterwards.

        Parameters
        ----------
        n_components : int, optional
            By default as many as the largest group can have.
        center : bool, default True
            Whether to subtract each group's mean.
        scale : bool or array-like of shape (p,), default False
            True divides each column by its deviation within the group. Positive numbers divide by those.
        ddof : float, default 1
            Variances are divided by n - ddof.
        errors : {"raise", "mark"}, default "raise"
            "raise" names the first group that has too few rows. "mark" fills such groups with NaN.

        Returns
        -------
        PCABatch
            The models that `fit_groups` gives for all the rows together, in the order of `keys`.

        Raises
        ------
        ValueError
            If there are no groups, or under `errors="raise"` one has too few rows.

        Examples
        --------
        >>> GroupMoments().update([[0], [1], [4]], ["b", "a", "b"]).fit(errors="mark").ok.tolist()
        [False, True]
        """
        if (snapshot := self._snapshot()) is None:
            raise ValueError("These GroupMoments hold no rows. Call update(X, labels) first.")
        sums, keys, names, key_names, key_types = snapshot
        request = Request(sums.n_features, names, n_components, center, scale, ddof, "raise", errors)
        request.weighted, request.key_names, request.key_types = True, key_names, key_types
        # The sums are all that is left of the rows, and a table without any stands for their type.
        rows = _input.Rows(np.empty((0, sums.n_features), np.float32 if sums.single else float))
        return request.batch(sums.fit(request.options, request.mark), keys, "Group", lambda _: rows)

    def at(self, key: Any) -> _moments.Moments:
        """Return the moments of the group with this key.

        Parameters
        ----------
        key : hashable
            One of `keys`.

        Returns
        -------
        Moments
            A copy, which later updates do not change.

        Raises
        ------
        ValueError
            If no group has the key.

        Examples
        --------
        >>> GroupMoments().update([[0], [1], [4]], ["b", "a", "b"]).at("b").covariance().tolist()
        [[8.0]]
        """
        with _moments._lock:
            if self._sums is None or key not in self:
                raise ValueError(f"No group has the key {show(key)}. See the keys.")
            fields = _fields(self._sums.take(np.array([self._places[_keys.comparable(key)]], np.uintp)))
        state = {name: values[0] if values.ndim > 1 else values.item() for name, values in fields.items()}
        return _moments._rebuild(state, self._names)

    def copy(self) -> GroupMoments:
        """Take a checkpoint.

        Returns
        -------
        GroupMoments
            Moments that later updates of these do not change.

        Examples
        --------
        >>> groups = GroupMoments().update([[0]], ["a"])
        >>> checkpoint = groups.copy()
        >>> len(groups.update([[1]], ["b"])), len(checkpoint)
        (2, 1)
        """
        return GroupMoments().__iadd__(self)

    __copy__ = copy

    def __iadd__(self, other: GroupMoments) -> Self:
        if not isinstance(other, GroupMoments):
            return NotImplemented
        return self if (snapshot := other._snapshot()) is None else self._absorb(*snapshot, "The GroupMoments added")

    def __add__(self, other: GroupMoments) -> GroupMoments:
        return self.copy().__iadd__(other)

    def __radd__(self, other: int) -> GroupMoments:
        """`sum` starts from 0."""
        return self.copy() if type(other) is int and other == 0 else NotImplemented

    def __len__(self) -> int:
        return 0 if self._sums is None else len(self._sums)

    def __contains__(self, key: Any) -> bool:
        return _keys.comparable(key) in self._places

    @property
    def keys(self) -> Array:
        """The distinct labels, sorted by value, shape (m,)."""
        with _moments._lock:
            return frozen(self._sorted()[0])

    @property
    def n_samples(self) -> Array:
        """The rows of each group that had weight, as integers in the order of `keys`, shape (m,)."""
        with _moments._lock:
            counts = np.zeros(0) if self._sums is None else self._sums.counts()[self._sorted()[1]]
        return frozen(counts.astype(np.int64))

    @property
    def n_features(self) -> int | None:
        """The number of columns, or None before the first rows."""
        return None if self._sums is None else self._sums.n_features

    @property
    def feature_names(self) -> Names | None:
        """The names of the summed columns, if any rows came in a table."""
        return self._names

    @property
    def key_names(self) -> Names | None:
        """The names of the columns that held the keys, if an update was given them."""
        return self._key_names

    # Before the first rows all of them are None.
    _SAVED: ClassVar = {name: field._replace(optional=True, since=3) for name, field in _ARRAYS.items()} | {
        "keys": saved.Labels(keys=True, since=3),
        "feature_names": saved.Labels(since=3),
        "key_names": saved.Labels(since=3),
        "key_types": saved.Labels(since=3),
    }

    def _to_saved(self) -> dict[str, Any]:
        with _moments._lock:
            if self._sums is None:
                return dict.fromkeys(self._SAVED)
            labels = {"feature_names": self._names, "key_names": self._key_names, "key_types": self._key_types}
            return _fields(self._sums) | labels | {"keys": self._arrived()}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> GroupMoments:
        absent = [fields[name] is None for name in (*_ARRAYS, "keys")]
        if not all(absent):
            saved.require(not any(absent), "Some of its arrays are empty.")
            _check_saved(fields)
        return _rebuild(fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._to_saved(),)

    def __repr__(self) -> str:
        return f"GroupMoments(groups={len(self)}, n_features={self.n_features})"


def _fields(sums: _core.GroupSums) -> dict[str, Any]:
    """The arrays of `_ARRAYS`."""
    tallies, columns, products = sums.state()
    fields = dict(zip(_TALLY, tallies.T, strict=True)) | dict(zip(_COLUMN, np.moveaxis(columns, 2, 0), strict=True))
    types = {"f": np.float64, "i": np.int64, "b": np.bool_}
    return {name: x.astype(types[_ARRAYS[name].kind], "C") for name, x in fields.items()} | {"products": products}


def _reordered(sums: _core.GroupSums, order: list[int]) -> _core.GroupSums:
    tallies, columns, products = sums.state()
    return _core.GroupSums(tallies, columns.take(order, 1), products.take(order, 1).take(order, 2))


def _rebuild(fields: dict[str, Any]) -> GroupMoments:
    if fields["keys"] is None:
        return GroupMoments()
    tallies, columns = (np.stack([fields[name] for name in part], -1, dtype=float) for part in (_TALLY, _COLUMN))
    labels = fields["keys"], fields["feature_names"], fields["key_names"], fields["key_types"]
    sums = _core.GroupSums(tallies, columns, np.ascontiguousarray(fields["products"]))
    return GroupMoments()._absorb(sums, *labels, "The saved GroupMoments")


def _check_saved(fields: dict[str, Any]) -> None:
    """Raise `ValueError` if the arrays of a file hold what no rows could have made."""
    products, keys = fields["products"], fields["keys"]
    count, cols, _ = products.shape
    shapes = [fields[name].shape == (count, cols, cols)[: fields[name].ndim] for name in (*_ARRAYS, "keys")]
    saved.require(shapes, "The shapes of its arrays do not agree.")
    for name in ("count", "mass"):
        saved.require((fields[name] > 0) == (fields["rows"] > 0), "Its totals do not agree.")
    # A variance may have underflowed where a product with a larger column has not.
    deviations = np.sqrt(np.maximum(products.diagonal(0, 1, 2), np.finfo(float).tiny))
    bounded = np.abs(products) <= (1 + saved.SLACK) * deviations[:, None] * deviations[..., None]
    saved.require(bounded & (products == products.swapaxes(1, 2)), "products does not hold covariance matrices.")
    saved.require(
        np.isfinite(times_power(fields["reference"], -fields["exponents"])), "exponents does not suit a mean."
    )
    saved.check_mean(fields)
    saved.check_names(fields["feature_names"], cols)
    batch_state.check_key_columns(fields)
    is_missing = any(map(_labels.is_missing, _containers.items(keys)))
    saved.require(not is_missing and len(set(_keys.comparables(keys))) == count, "The keys are not distinct.")
