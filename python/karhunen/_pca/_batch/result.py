"""The models of many fits."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex, overload

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._arguments import RAISE
from karhunen._base._immutable import Immutable, derived, freeze_all
from karhunen._base._units import times_power
from karhunen._data import _keys, _labels
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._data._keys._key_types import KeyedTable
from karhunen._pca import _gaps, _scoring
from karhunen._pca._batch import placing
from karhunen._pca._batch import state as batch_state
from karhunen._pca._result import PCAResult, _rebuild
from karhunen._saving import Saveable

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    from karhunen._base._types import Array, Data, Errors, FloatArray, Missing, Names

_BY_COMPONENT = ("eigenvalues", "explained_variance_ratio", "cumulative_variance_ratio")


class PCABatch(Immutable, Saveable):
    """The principal components of m problems, each with k components of p columns.

    `batch[i]` is one of them as a `PCAResult`. A slice, a mask or a list of positions gives a smaller batch, and
    `key in batch` tells whether one has that key. All arrays are read-only.
    A problem that `errors="mark"` let fail has NaN in all of them, and False in `ok`.

    Attributes
    ----------
    eigenvalues, explained_variance_ratio, cumulative_variance_ratio : ndarray of shape (m, k)
        The variance along each component, its share, and the share of the components up to it.
    components : ndarray of shape (m, k, p)
        Orthonormal rows.
    loadings : ndarray of shape (m, p, k)
        The components, scaled by their standard deviations.
    mean, scale : ndarray of shape (m, p)
        What is subtracted from each column, and what it is then divided by.
    total_variance, residual_variance : ndarray of shape (m,)
        The variance of all components, and of the dropped ones.
    n_samples, ok, keys : ndarray of shape (m,)
        Each problem's rows, whether it could be fitted, and what identifies it.
    n_components, n_features : int
        k and p.
    feature_names, key_names : tuple or None
        The names of the fitted columns, and of those that held the keys.

    Examples
    --------
    >>> import karhunen as kl
    >>> batch = kl.fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
    >>> len(batch), "a" in batch, batch[0].eigenvalues.tolist()
    (2, True, [2.0])
    """

    #: As `batch_state` describes it.
    _state: dict[str, Any]
    #: The names of the columns, if they came in a table.
    feature_names: Names | None

    def __init__(self, state: Mapping[str, Any], feature_names: Names | None = None) -> None:
        self.__dict__.update(_state=batch_state.checked(state, feature_names), feature_names=feature_names)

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

    def _ridged(self, ridge: float) -> dict[str, Any]:
        """The state that whitens scores with `ridge` added to every eigenvalue."""
        ridges = times_power(ridge, -2 * self._state["exponent"].astype(np.intc))
        return self._state | {"spectrum": self._state["spectrum"][:, : self.n_components] + ridges[:, None]}

    @derived
    def _line_bounds(self) -> Array:
        return batch_state.line_bounds(self._state)

    @derived
    def _absent(self) -> Array | None:
        """A byte for each problem and column that is 1 if nothing was observed there, unless there is no such."""
        if "gap_normals" not in self._state:
            return None
        means = self._state["gap_normals"].take(self._line_bounds[:-1].view(np.intp), axis=0, mode="clip")
        absent = np.isnan(means) & (batch_state.fact(self._state, "lines") > 0)[:, None]
        return absent.view(np.uint8) if absent.any() else None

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
    def loadings(self) -> FloatArray:
        """Components scaled by their standard deviations, shape (m, p, k)."""
        deviations = np.sqrt(self._state["spectrum"][:, : self.n_components])
        deviations = times_power(deviations, self._state["exponent"].astype(np.intc)[:, None])
        loadings: FloatArray = self.components.swapaxes(1, 2) * deviations[:, None]
        return loadings

    @derived
    def mean(self) -> FloatArray:
        """What is subtracted from each column, shape (m, p). It is NaN where a problem observed nothing."""
        mean: FloatArray = self._state["reference"]
        return mean if self._absent is None else np.where(self._absent, np.nan, mean)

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
        """The names of the columns that held the keys, or None if the fit was not given them by name."""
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
        return map(self._model, range(len(self)))

    def __contains__(self, key: Any) -> bool:
        """Whether a problem has this key, even one that failed."""
        hash(key)
        return bool(self._directory.search(_labels.as_array([key]))[1][0])

    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> PCABatch: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, index: SupportsIndex) -> PCAResult: ...
    def __getitem__(self, index: Any) -> PCAResult | PCABatch:
        """The model at a position, or the batch of a slice, a mask or some positions. For a key, see `at`."""
        if hasattr(index, "__index__") and not np.ndim(index):
            return self._model(operator.index(index))
        if not isinstance(index, slice):
            given, index = (
                index,
                None if isinstance(index, tuple) or _keys.is_name(index, None) else _labels.as_array(index),
            )
            if index is None or index.ndim != 1 or (index.size and index.dtype.kind not in "biu"):
                raise TypeError(
                    f"A PCABatch takes a position, a slice, a mask or a list of positions, not {type(given).__name__}. "
                    "For a key, use batch.at(key)."
                )
        if (isinstance(index, np.ndarray) and not index.size) or not len(places := np.arange(len(self))[index]):
            raise ValueError("The selection holds no problem, and a batch cannot be empty. Check the mask with any().")
        return PCABatch._unchecked(batch_state.take(self._state, places), self.feature_names)

    @staticmethod
    def concat(batches: Iterable[PCABatch]) -> PCABatch:
        """Join batches, such as those of the shards of a table.

        Parameters
        ----------
        batches : iterable of PCABatch
            Fitted with the same options and key columns. Named columns may come in any order.

        Returns
        -------
        PCABatch
            All their problems in the order given, with their keys. If none has keys, they are numbered afresh.

        Raises
        ------
        TypeError
            If an item is not a batch.
        ValueError
            If there is none, or their columns, numbers of components or options differ.

        Examples
        --------
        >>> import karhunen as kl
        >>> old, new = kl.fit_groups([[0], [2]], ["a", "a"]), kl.fit_groups([[0], [4]], ["b", "b"])
        >>> kl.PCABatch.concat([old, new]).keys.tolist()
        ['a', 'b']
        """
        if not (batches := [batches] if isinstance(batches, PCABatch) else list(batches)):
            raise ValueError("batches is empty. Pass at least one PCABatch.")
        for i, batch in enumerate(batches):
            if not isinstance(batch, PCABatch):
                raise TypeError(f"batches[{i}] must be a PCABatch, but is a {type(batch).__name__}.")
        return PCABatch(*batch_state.concat([x._state for x in batches], [x.feature_names for x in batches]))

    def _model(self, i: int) -> PCAResult:
        state = self._state
        if not -len(self) <= i < len(self):
            raise IndexError(f"The batch has {len(self)} problems, so there is none at {i}.")
        if not self.ok[i]:
            raise ValueError(f"Problem {i} could not be fitted, so it has no model. Check batch.ok first.")
        item = {
            name: state[name] if name == "scale" and state[name].ndim == 1 else state[name][i]
            for name in batch_state.AXES
        }
        kept, cols, spectrum = self.n_components, self.n_features, item["spectrum"]
        dimensions, gap_model = min(cols, int(item["count"]) - state["centered"]), None
        if "gap_facts" in state and (facts := state["gap_facts"][i])[0]:
            lines = state["gap_normals"][self._line_bounds[:-1][i] : self._line_bounds[1:][i]]
            dimensions, gap_model = int(facts[-1]), batch_state.gap_model(facts, lines)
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
        model = _rebuild(item, self.feature_names, gap_model)
        return model if gap_model is None else model._replace(kind="gaps")

    def at(self, key: Any) -> PCAResult:
        """Return the model of the problem with this key.

        Parameters
        ----------
        key : hashable
            One of `keys`, which is a tuple for several key columns. A time may also be given as text.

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
        return self._model(int(self._directory.find(_labels.as_array([key]))[0]))

    def transform(
        self,
        X: Data,
        keys: Data = None,
        *,
        whiten: bool = False,
        ridge: float = 0,
        missing: Missing = RAISE,
        errors: Errors = RAISE,
    ) -> Data:
        """Score rows, each on the model of its own problem. A problem that failed gives NaN.

        Without `keys`, a table's rows find their problems by the columns in `key_names`, or else by an index that
        holds keys. Arrays and lists go by position. So does a table, unless its labels put that in doubt.

        Parameters
        ----------
        X : array-like, table, list or dict
            A stack (m, n, p); a list of m tables, or a dict of them by key; one row for each problem, shape (m, p);
            or any rows that have keys, such as a single labelled one.
        keys : array-like of shape (n,), a name, or a list of names, optional
            The key of each row's problem, or the names of the columns of `X` that hold it.
        whiten : bool, default False
            Whether to scale each component's scores to unit variance.
        ridge : float, default 0
            What whitening adds to each eigenvalue, as for `PCAResult.transform`.
        missing : {"raise", "fit"}, default "raise"
            "fit" first fills each gap with its expected value under the row's model.
        errors : {"raise", "mark"}, default "raise"
            "mark" gives NaN for a row whose key is unknown or missing, or that has a value that cannot be used.

        Returns
        -------
        ndarray, table, list or dict
            The form of `X`, with k columns. Scores are float32 for float32 rows.

        Raises
        ------
        ValueError
            If a row's problem is in doubt or the columns are not the fitted ones, or under `errors="raise"` if a key
            is unknown or missing, or a value is not finite.

        Examples
        --------
        >>> import karhunen as kl
        >>> batch = kl.fit_groups([[0], [1], [4], [3]], ["b", "a", "b", "a"])
        >>> batch.transform([[5], [5]], keys=["b", "a"]).tolist()
        [[3.0], [3.0]]
        >>> batch.transform([[5], [5]], keys=["b", "new"], errors="mark").tolist()
        [[3.0], [nan]]
        """
        whiten, state = whiten is not False and _arguments.flag(whiten, "whiten"), None
        if (type(ridge) is not int or ridge) and (ridge := _scoring.read_ridge(ridge, whiten)):
            state = self._ridged(ridge)
        return self._apply(X, keys, "whitened" if whiten else "scores", missing, errors, state)

    def reconstruct(self, X: Data, keys: Data = None, *, missing: Missing = RAISE, errors: Errors = RAISE) -> Data:
        """Return the part of each row that the components of its own problem explain.

        Parameters
        ----------
        X : array-like, table, list or dict
            As for `transform`.
        keys : array-like of shape (n,), a name, or a list of names, optional
            As for `transform`.
        missing : {"raise", "fit"}, default "raise"
            "fit" first fills each gap with its expected value under the row's model.
        errors : {"raise", "mark"}, default "raise"
            "mark" gives NaN for a row whose key is unknown or missing, or that has a value that cannot be used.

        Returns
        -------
        ndarray, table, list or dict
            The form and the units of `X`. A column in which the problem observed nothing is NaN.

        Raises
        ------
        ValueError
            As for `transform`.

        Examples
        --------
        >>> import karhunen as kl
        >>> batch = kl.fit_groups([[0, 1], [2, 1], [5, 0], [5, 4]], ["a", "a", "b", "b"], 1)
        >>> batch.reconstruct([[3, 3], [3, 3]], keys=["a", "b"]).tolist()
        [[3.0, 1.0], [5.0, 3.0]]
        """
        return self._apply(X, keys, "reconstruction", missing, errors)

    def residuals(self, X: Data, keys: Data = None, *, missing: Missing = RAISE, errors: Errors = RAISE) -> Data:
        """Return the part of each row that the components of its own problem do not explain.

        Parameters
        ----------
        X : array-like, table, list or dict
            As for `transform`.
        keys : array-like of shape (n,), a name, or a list of names, optional
            As for `transform`.
        missing : {"raise", "fit"}, default "raise"
            "fit" first fills each gap with its expected value under the row's model.
        errors : {"raise", "mark"}, default "raise"
            "mark" gives NaN for a row whose key is unknown or missing, or that has a value that cannot be used.

        Returns
        -------
        ndarray, table, list or dict
            The form and the units of `X`. A gap is NaN, and so is a column in which the problem observed nothing.

        Raises
        ------
        ValueError
            As for `transform`.

        Examples
        --------
        >>> import karhunen as kl
        >>> batch = kl.fit_groups([[0, 1], [2, 1], [5, 0], [5, 4]], ["a", "a", "b", "b"], 1)
        >>> batch.residuals([[3, 3], [3, 3]], keys=["a", "b"]).tolist()
        [[0.0, 2.0], [-2.0, 0.0]]
        """
        return self._apply(X, keys, "residuals", missing, errors)

    def _apply(
        self, X: Data, keys: Data, what: placing.Product, missing: Missing, errors: Errors, state: Any = None
    ) -> Data:
        fills = missing is not RAISE and _gaps.allows_gaps(missing)
        mark = errors is not RAISE and _arguments.choice(errors, "errors", ("raise", "mark")) == "mark"
        placed = placing.place(self, X, keys, mark)
        headings = self._headings if what in ("scores", "whitened") else None
        return placed.wrap(placed.compute(what, fills, mark, state), headings)

    def _keyed(self, values: Array, columns: Sequence[Any], title: str, types: Any = None, inner: Any = None) -> Table:
        """A table with a row for each key, or for each key and each of the `inner` components."""
        levels, labels = self.key_names or ("key",), self.keys
        if inner is not None:
            keys = labels if len(levels) > 1 else zip(labels)
            levels, labels = (*levels, "component"), [(*key, label) for key in keys for label in inner]  # type: ignore[assignment]
        name = levels[0] if len(levels) == 1 and isinstance(levels[0], str) else levels
        return KeyedTable(self._state["key_types"], values, labels, columns, title, name, (), types)

    def table(self, name: str = "eigenvalues") -> Table:
        """Return an attribute as a table with a row for each key.

        Parameters
        ----------
        name : str, default "eigenvalues"
            Also "explained_variance_ratio", "cumulative_variance_ratio", "mean", "scale"; or "components" or
            "loadings", which have a row for each key and component.

        Returns
        -------
        Table
            The numbers with their labels. It converts to a frame with the key columns and their types.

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
        values = getattr(
            self, _arguments.choice(name, "name", (*_BY_COMPONENT, "components", "loadings", "mean", "scale"))
        )
        components, title = component_names(self.n_components), name.replace("_", " ").capitalize()
        columns = components if name in _BY_COMPONENT else feature_labels(self.feature_names, self.n_features)
        values = values.swapaxes(1, 2) if name == "loadings" else values
        return self._keyed(values, columns, title, inner=components if values.ndim == 3 else None)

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
        return self._keyed(np.column_stack(values), headings, f"Eigenvalues of {len(self):,} fits", {"rows": int})

    _SAVED: ClassVar = batch_state.SAVED

    def _to_saved(self) -> dict[str, Any]:
        return {**self._state, "feature_names": self.feature_names}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> PCABatch:
        if "solver" not in fields:
            # What release 0.1.0, which did not record the solvers, reported: "krylov", "jacobi" or "eigh".
            direct = 1.0 if fields["components"].shape[2] <= 3 else 2.0
            fields["solver"] = np.where(np.isnan(fields["spectrum"][:, -1]), 4.0, direct)
        batch = cls(fields, fields["feature_names"])
        batch_state.check_saved(batch._state)
        return batch

    def __repr__(self) -> str:
        failed = len(self) - int(np.count_nonzero(self.ok))
        return (
            f"PCABatch(problems={len(self)}, n_components={self.n_components}, n_features={self.n_features}"
            f"{f', failed={failed}' if failed else ''})"
        )
