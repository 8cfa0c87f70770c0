"""The models of many fits."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import Immutable, derived, freeze_all, frozen
from karhunen._base._units import times_power
from karhunen._data import _containers, _frames, _input, _keys, _labels, _stacks
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._data._input import Rows
from karhunen._data._numbers import is_single
from karhunen._pca import _scoring
from karhunen._pca._result import PCAResult, _rebuild
from karhunen._saving import Saveable
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from karhunen._base._types import Array, Data, FloatArray, Names

#: The arrays with a row for each problem, and their other axes. The spectrum has q values, from k to p.
#: A solver is its place in `_core.SOLVERS`.
_AXES = {
    "spectrum": "q",
    "components": "kp",
    "reference": "p",
    "remainder": "p",
    "variances": "p",
    "scale": "p",
    "count": "",
    "effective_size": "",
    "exponent": "",
    "residual_variance": "",
    "solver": "",
}
_BY_COMPONENT = ("eigenvalues", "explained_variance_ratio", "cumulative_variance_ratio")
_SCORE_GAPS = "Fill it in, or leave the row out."


class PCABatch(Immutable, Saveable):
    """The principal components of m problems, each with k components of p columns.

    `batch[i]` is one of them as a `PCAResult`, and `key in batch` tells whether one has that key. All arrays are
    read-only. A problem that `errors="mark"` let fail has NaN in all of them, and False in `ok`.

    Attributes
    ----------
    eigenvalues, explained_variance_ratio, cumulative_variance_ratio : ndarray of shape (m, k)
        The variance along each component, its share, and the share of the components up to it.
    components : ndarray of shape (m, k, p)
        Orthonormal rows.
    mean, scale : ndarray of shape (m, p)
        What is subtracted from each column, and what it is then divided by.
    total_variance, residual_variance : ndarray of shape (m,)
        The variance of all components, and of the dropped ones.
    n_samples, ok, keys : ndarray of shape (m,)
        Each problem's rows, whether it could be fitted, and what identifies it.
    n_components, n_features : int
        k and p.
    feature_names, key_names : tuple or None
        The names of the fitted columns, and of the one that held the keys.

    Examples
    --------
    >>> import karhunen as kl
    >>> batch = kl.fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
    >>> len(batch), "a" in batch, batch[0].eigenvalues.tolist()
    (2, True, [2.0])
    """

    #: The arrays of `_AXES` in each model's own units, and `ddof`, `centered`, `standardized`, `single` (whether
    #: the rows were float32), `key_names` and perhaps `keys`. A `scale` that all problems share has the shape (p,).
    _state: dict[str, Any]
    #: The names of the columns, if they came in a table.
    feature_names: Names | None

    def __init__(self, state: Mapping[str, Any], feature_names: Names | None = None) -> None:
        self.__dict__.update(_state=_checked(state, feature_names), feature_names=feature_names)

    @classmethod
    def _unchecked(cls, state: dict[str, Any], feature_names: Names | None) -> PCABatch:
        """A batch that we have just fitted, whose arrays need none of the checks for loading."""
        freeze_all(state)
        batch = cls.__new__(cls)
        batch.__dict__.update(_state=state, feature_names=feature_names)
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        return PCABatch, (dict(self._state), self.feature_names)

    def _true(self, values: FloatArray) -> FloatArray:
        """Variances with a row for each problem, in true units."""
        exponents = self._state["exponent"]
        if not exponents.any():
            return np.ascontiguousarray(values)
        return np.ascontiguousarray(times_power(values.T, 2 * exponents.astype(np.intc)).T)

    @derived
    def _total(self) -> FloatArray:
        total: FloatArray = np.einsum("ij->i", self._state["variances"])
        return total

    @derived
    def _whitening_floors(self) -> FloatArray:
        return _core.whitening_floors(self._state["variances"], self._state["single"])

    @derived
    def _whitener(self) -> dict[str, Any]:
        """The state that whitens scores, in which a dead direction has the eigenvalue 0."""
        values = self._state["spectrum"][:, : self.n_components]
        return self._state | {"spectrum": np.where(values <= self._whitening_floors[:, None], 0, values)}

    def _ridged(self, ridge: float) -> PCABatch:
        """The same batch, but whitening with `ridge` added to every eigenvalue."""
        state, batch = self._state, PCABatch.__new__(PCABatch)
        ridges = times_power(ridge, -2 * state["exponent"].astype(np.intc))
        values = state["spectrum"][:, : self.n_components] + ridges[:, None]
        batch.__dict__.update(self.__dict__, _whitener=state | {"spectrum": values})
        return batch

    @derived
    def eigenvalues(self) -> FloatArray:
        """The variance along each component, descending, shape (m, k)."""
        return self._true(self._state["spectrum"][:, : self.n_components])

    @derived
    def components(self) -> FloatArray:
        """Orthonormal rows for each problem, shape (m, k, p)."""
        components: FloatArray = self._state["components"]
        return components

    @derived
    def mean(self) -> FloatArray:
        """What is subtracted from each column, shape (m, p)."""
        mean: FloatArray = self._state["reference"]
        return mean

    @derived
    def scale(self) -> FloatArray:
        """What each column is then divided by, shape (m, p)."""
        return np.where(self.ok[:, None], self._state["scale"], np.nan)

    @derived
    def total_variance(self) -> FloatArray:
        """The variance of all components, kept or not, shape (m,)."""
        return self._true(self._total)

    @derived
    def residual_variance(self) -> FloatArray:
        """The variance of the dropped components, shape (m,)."""
        return self._true(np.where(self.ok, self._state["residual_variance"], np.nan))

    @derived
    def explained_variance_ratio(self) -> FloatArray:
        """Each component's share of `total_variance`, shape (m, k)."""
        total = np.where(self._total == 0, 1, self._total)
        shares: FloatArray = self._state["spectrum"][:, : self.n_components] / total[:, None]
        return np.minimum(shares, 1)

    @derived
    def cumulative_variance_ratio(self) -> FloatArray:
        """The share of the components up to each, shape (m, k)."""
        shares: FloatArray = np.minimum(self.explained_variance_ratio.cumsum(axis=1), 1)
        return shares

    @derived
    def n_samples(self) -> Array:
        """The rows that had weight, as integers, shape (m,). A problem that failed has 0."""
        counts: Array = self._state["count"].astype(np.int64)
        return counts

    @derived
    def ok(self) -> Array:
        """Whether each problem could be fitted, shape (m,)."""
        fitted: Array = self._state["count"] > 0
        return fitted

    @derived
    def keys(self) -> Array:
        """What identifies each problem, shape (m,): its label, its window's last row, or else its number."""
        keys: Array | None = self._state.get("keys")
        return np.arange(len(self)) if keys is None else keys

    @property
    def key_names(self) -> Names | None:
        """The name of the column that held the keys, in a tuple, or None if `fit_groups` was not given a name."""
        names: Names | None = self._state["key_names"]
        return names

    @derived
    def _directory(self) -> _keys.Directory:
        return _keys.Directory(self.keys, "keys" in self._state, self.key_names)

    @derived
    def _headings(self) -> Sequence[str]:
        return component_names(self.n_components)

    @derived
    def n_components(self) -> int:
        """The number of components, k."""
        return int(self.components.shape[1])

    @derived
    def n_features(self) -> int:
        """The number of columns, p."""
        return int(self.components.shape[2])

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[PCAResult]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, key: Any) -> bool:
        """Whether a problem has this key, even one that failed."""
        hash(key)
        return bool(self._directory.search(_labels.as_array([key]))[1][0])

    def __getitem__(self, index: SupportsIndex) -> PCAResult:
        """The model at this position. For that of a key, see `at`."""
        if not hasattr(index, "__index__") or np.ndim(index):  # type: ignore[arg-type]
            raise TypeError(f"A PCABatch takes a position, not {type(index).__name__}. For a key, use batch.at(key).")
        i, state = operator.index(index), self._state
        if not -len(self) <= i < len(self):
            raise IndexError(f"The batch has {len(self)} problems, so there is none at {i}.")
        if not self.ok[i]:
            raise ValueError(f"Problem {i} could not be fitted, so it has no model. Check batch.ok first.")
        item = {name: state[name] if name == "scale" and state[name].ndim == 1 else state[name][i] for name in _AXES}
        kept, cols, spectrum = self.n_components, self.n_features, item["spectrum"]
        dimensions = min(cols, int(item["count"]) - state["centered"])
        whole = not np.isnan(spectrum[-1])
        item.update(
            {name: state[name] for name in ("ddof", "centered", "standardized")},
            exponent=int(item["exponent"]),
            eigenvalues=spectrum[:kept],
            spectrum=spectrum[: max(kept, dimensions)] if whole else None,
            dimensions=dimensions,
            total_variance=self._total[i],
            whitening_floor=self._whitening_floors[i],
            solver=_core.SOLVERS[int(item["solver"])],
        )
        return _rebuild(item, self.feature_names)

    def at(self, key: Any) -> PCAResult:
        """Return the model of the problem with this key.

        Parameters
        ----------
        key : hashable
            One of `keys`. A time may also be given as text.

        Returns
        -------
        PCAResult
            The model.

        Raises
        ------
        ValueError
            If no problem or several have the key, or its problem could not be fitted.

        Examples
        --------
        >>> import karhunen as kl
        >>> batch = kl.fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
        >>> batch.at("b").eigenvalues.tolist()
        [8.0]
        """
        return self[self._directory.find(_labels.as_array([key]))[0]]

    def transform(self, X: Data, keys: Data = None, *, whiten: bool = False, ridge: float = 0) -> Data:
        """Score rows, each on the model of its own problem. A problem that failed gives NaN.

        Without `keys`, a table's rows find their problems by the column in `key_names`, or else by an index that
        holds keys. Arrays and lists go by position. So does a table, unless its labels put that in doubt.

        Parameters
        ----------
        X : array-like, table, list or dict
            A stack (m, n, p); a list of m tables, or a dict of them by key; one row for each problem, shape (m, p);
            or any rows that have keys, such as a single labelled one.
        keys : array-like of shape (n,), or a name, optional
            The key of each row's problem, or the name of the column of `X` that holds it.
        whiten : bool, default False
            Whether to scale each component's scores to unit variance.
        ridge : float, default 0
            What whitening adds to each eigenvalue, as for `PCAResult.transform`.

        Returns
        -------
        ndarray, table, list or dict
            The form of `X`, with k columns. Scores are float32 for float32 rows.

        Raises
        ------
        ValueError
            If a key is unknown or missing, a row's problem is in doubt, the columns are not the fitted ones, or a
            value is not finite.

        Examples
        --------
        >>> import karhunen as kl
        >>> batch = kl.fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
        >>> batch.transform([[5], [5]], keys=["b", "a"]).tolist()
        [[3.0], [3.0]]
        """
        whiten = whiten is not False and _arguments.flag(whiten, "whiten")
        if (type(ridge) is not int or ridge) and (ridge := _scoring.read_ridge(ridge, whiten)):
            return self._ridged(ridge).transform(X, keys, whiten=True)
        if keys is None and type(X) is np.ndarray and X.ndim == 3:
            return self._transform_stack(X, whiten)
        if keys is None and type(X) is not np.ndarray:
            if self._directory.is_keyed_row(X):
                return self.transform([X], whiten=whiten)[0]
            if isinstance(X, Mapping):
                own = _containers.items(self.keys)
                return dict(zip(own, self._transform_tables(_stacks.by_key(X, own, "X"), whiten), strict=True))
            if _stacks.is_list(X):
                if any(self._directory.key_column(table) is not None for table in X):
                    return [self.transform(table, whiten=whiten) for table in X]
                return self._transform_tables(X, whiten)
            if _containers.depth(X) == 3:
                return self._transform_stack(X, whiten)
        rows, name = _input.read_rows(X, "X", self.feature_names), "keys"
        if keys is None:
            keys, name = self._directory.keys_of(X, rows)
        elif _keys.is_name(keys, X):
            keys = _keys.require_column(X, keys, name)[1]
        places, count = (None, rows.shape[0]) if keys is None else (self._directory.places(keys, name, rows), len(self))
        return rows.wrap(self._score((rows.cells, places), [rows], count, whiten), self._headings)

    def _transform_tables(self, X: Sequence[Data], whiten: bool) -> list[Data]:
        tables = _stacks.read_list(X, "X", self.feature_names)
        scores = self._score([rows.cells for rows in tables], tables, len(tables), whiten)
        parts = np.split(scores, np.cumsum([rows.shape[0] for rows in tables[:-1]], dtype=np.intp))
        return [rows.wrap(part, self._headings) for rows, part in zip(tables, parts, strict=True)]

    def _transform_stack(self, X: Data, whiten: bool) -> Array:
        stack, _ = _stacks.read_array(X, "X", self.feature_names)
        count, size, _ = stack.shape
        if type(X) is not np.ndarray and (keys := self._directory.index_keys(_frames.row_index(X), count)) is not None:
            rows = Rows(stack.reshape(count * size, -1), "X", self.feature_names)
            places = self._directory.find(_labels.as_array(keys), "X").repeat(size)
            return self._score((rows.cells, places), [rows], len(self), whiten).reshape(count, size, self.n_components)
        return self._score(stack, stack, count, whiten).reshape(count, size, self.n_components)

    def _score(self, given: Any, tables: Array | list[Rows], count: int, whiten: bool) -> Array:
        """The scores of all rows of `tables`, end to end. They are for `count` problems."""
        if isinstance(tables, list):
            cols = tables[0].shape[1]
            arrays = [x for rows in tables for x in (rows.cells if isinstance(rows.cells, list) else [rows.cells])]
            single = all(is_single(x.dtype) for x in arrays)
        else:
            cols, single = tables.shape[2], is_single(tables.dtype)
        if cols != self.n_features:
            raise ValueError(f"X has {cols} columns, but the batch was fitted on {self.n_features}. Pass the same.")
        if count != len(self.components):
            what = "rows" if isinstance(given, tuple) else "tables"
            raise ValueError(
                f"X has {count} {what}, but the batch has {len(self)} problems. "
                "Pass one for each, or rows with the keys of their problems."
            )
        try:
            return _core.score_batch(self._whitener if whiten else self._state, given, whiten, single)
        except _core.NotFiniteError as error:
            row, *rest = error.args
            if isinstance(tables, list):
                starts = np.cumsum([0, *(rows.shape[0] for rows in tables)])
                i = int(np.searchsorted(starts, row, "right")) - 1
                rows, row = tables[i], row - starts[i]
            else:
                i, row = divmod(row, tables.shape[1])
                rows = Rows(tables[i], f"X[{i}]", self.feature_names)
            raise rows.not_finite(ValueError(row, *rest), _SCORE_GAPS) from None

    def table(self, name: str = "eigenvalues") -> Table:
        """Return an attribute as a table with a row for each key.

        Parameters
        ----------
        name : str, default "eigenvalues"
            Also "explained_variance_ratio", "cumulative_variance_ratio", "mean", "scale", or "components", which
            has a row for each key and component.

        Returns
        -------
        Table
            The numbers with their labels.

        Raises
        ------
        ValueError
            If `name` is none of those.

        Examples
        --------
        >>> import karhunen as kl
        >>> batch = kl.fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
        >>> batch.table()["b", "PC1"]
        8.0
        """
        values = getattr(self, _arguments.choice(name, "name", (*_BY_COMPONENT, "components", "mean", "scale")))
        components, title = component_names(self.n_components), name.replace("_", " ").capitalize()
        columns = components if name in _BY_COMPONENT else feature_labels(self.feature_names, self.n_features)
        if name != "components":
            return Table(values, self.keys, columns, title, "key")
        labels = [(key, component) for key in self.keys for component in components]
        return Table(values, labels, columns, title, ("key", "component"))

    def summary(self) -> Table:
        """Return each problem's rows, total variance, eigenvalues and kept share of the variance.

        Returns
        -------
        Table
            A row for each key.

        Examples
        --------
        >>> import karhunen as kl
        >>> batch = kl.fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
        >>> batch.summary()["a", "rows"]
        2.0
        """
        values = [self.n_samples, self.total_variance, self.eigenvalues, self.cumulative_variance_ratio[:, -1]]
        headings = ["rows", "total variance", *component_names(self.n_components), "kept share"]
        return Table(
            np.column_stack(values),
            self.keys,
            headings,
            f"Eigenvalues of {len(self):,} fits",
            "key",
            types={"rows": int},
        )

    _SAVED: ClassVar = {
        "reference": saved.Field("f", 2, nan=True),
        "remainder": saved.Field("f", 2, nan=True),
        "scale": saved.Field("f", (1, 2), saved.TINY, nan=True),
        "exponent": saved.Field("f", 1, -1000, 1000, nan=True),
        "components": saved.UNIT_VECTORS._replace(ndim=3, nan=True),
        "spectrum": saved.VARIANCES._replace(ndim=2, nan=True),
        "variances": saved.VARIANCES._replace(ndim=2, nan=True),
        "residual_variance": saved.VARIANCES._replace(nan=True),
        "count": saved.Field("f", 1, 0, 2**62),
        "effective_size": saved.VARIANCES._replace(nan=True),
        "solver": saved.Field("f", 1, 0, 4, since=2),
        "ddof": saved.DDOF,
        "centered": saved.FLAG,
        "standardized": saved.FLAG,
        "keys": saved.Labels(keys=True),
        "key_names": saved.Labels(since=3),
        "single": saved.FLAG._replace(since=3),
        "feature_names": saved.NAMES,
    }

    def _to_saved(self) -> dict[str, Any]:
        return {**self._state, "feature_names": self.feature_names}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> PCABatch:
        if "solver" not in fields:
            # What release 0.1.0, which did not record the solvers, reported: "krylov", "jacobi" or "eigh".
            direct = 1.0 if fields["components"].shape[2] <= 3 else 2.0
            fields["solver"] = np.where(np.isnan(fields["spectrum"][:, -1]), 4.0, direct)
        saved.require(len(fields.get("key_names") or [None]) == 1, "key_names does not have one name.")
        batch = cls(fields, fields["feature_names"])
        fields = fields | {"scale": np.broadcast_to(fields["scale"], batch.mean.shape)}
        fields["spectrum"] = fields["spectrum"][:, : batch.n_components]
        ok = slice(None) if batch.ok.all() else batch.ok
        fitted = {name: x[ok] for name, x in fields.items() if isinstance(x, np.ndarray) and name != "keys"}
        for name, values in fitted.items():
            saved.require(~np.isnan(values), f"{name} has NaN for a problem that was fitted.")
        saved.require(fitted["count"] >= 1 + fields["centered"], "count is too small.")
        saved.require(~np.isnan(fields["exponent"]), "exponent has NaN.")
        saved.check_model(fitted, fitted["spectrum"])
        return batch

    def __repr__(self) -> str:
        failed = len(self) - int(np.count_nonzero(self.ok))
        return (
            f"PCABatch(problems={len(self)}, n_components={self.n_components}, n_features={self.n_features}"
            f"{f', failed={failed}' if failed else ''})"
        )


def _checked(state: Mapping[str, Any], names: Names | None) -> dict[str, Any]:
    """The state with read-only arrays, if their shapes agree. The kernels rely on that."""
    arrays = {name: frozen(_input.floats(state[name], name)) for name in _AXES}
    if state.get("keys") is not None:
        arrays["keys"] = frozen(np.asarray(state["keys"]))
    if agree := arrays["components"].ndim == 3 and arrays["spectrum"].ndim == 2:
        (m, k, p), q = arrays["components"].shape, arrays["spectrum"].shape[1]
        shapes = {"": (m,), "p": (m, p), "q": (m, q), "kp": (m, k, p)}
        wrong = [name for name, array in arrays.items() if array.shape != shapes[_AXES.get(name, "")]]
        agree = m > 0 < k <= q <= p and (names is None or len(names) == p)
        agree = agree and (not wrong or (wrong == ["scale"] and arrays["scale"].shape == (p,)))
    if not agree:
        raise ValueError("The shapes of the batch's arrays do not agree.")
    others = {"ddof": float(state["ddof"]), "key_names": state.get("key_names"), "single": bool(state.get("single"))}
    return arrays | others | {name: bool(state[name]) for name in ("centered", "standardized")}
