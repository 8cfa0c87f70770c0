"""A fitted model, and all that follows from it. `saving` holds its file format."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, overload

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._arguments import RAISE
from karhunen._base._immutable import Immutable, derived
from karhunen._base._units import times_power
from karhunen._data import _input
from karhunen._data._display import Table, feature_labels
from karhunen._pca import _gaps, _scoring, _spectrum
from karhunen._pca._result import naming, saving
from karhunen._saving import Saveable

if TYPE_CHECKING:
    from karhunen._base._types import (
        Array,
        ByFeature,
        Data,
        FloatArray,
        Floats,
        Frame,
        Keep,
        Missing,
        Names,
        Numbers,
        State,
    )
    from karhunen._pca._column_weights import ColumnWeighting
    from karhunen._pca._gap_model import GapModel

_BY_FEATURE = ("loadings", "correlations", "contributions", "components", "communalities", "mean", "scale")
#: The default of `ridge`. Testing for this very object spares a usual call the check.
_NO_RIDGE: Final = 0.0
#: A ridge stays within this power of two in a model's own units, so that its inverse root is far from underflow.
_RIDGE_EXPONENT = 200


class PCAResult(naming.Named, Immutable, Saveable):
    """Principal components, as `fit` returns them. n rows of p columns gave k components.

    The model sees a row x as z = (x - mean) / scale. All arrays are read-only float64.

    Attributes
    ----------
    eigenvalues, explained_variance_ratio, cumulative_variance_ratio : ndarray, shape (k,)
        The variance along each component, its share of the total, and the sum of the shares so far.
    components : ndarray, shape (k, p)
        Orthonormal rows.
    mean, scale : ndarray, shape (p,)
        What is subtracted from each column, and what it is then divided by.
    column_weights : ndarray of shape (p,) or None
        The weights of the columns, if they had any. `scale` has been divided by their roots.
    loadings, correlations, contributions : ndarray, shape (p, k)
        How the columns make up the components.
    communalities : ndarray, shape (p,)
        The share of each column's variance that is kept.
    total_variance, residual_variance, relative_error : float
        The variance of all components, that of the dropped ones, and the root of their ratio.
    spectrum : ndarray or None
        Every eigenvalue, if the solver found them all.
    n_samples, n_features, n_components, rank : int
        n, p, k, and how many of the k have variance.
    feature_names : tuple or None
        The names of the columns, if they came in a table.
    component_names : tuple of str
        PC1, PC2, ..., or those that `rename` gave.
    solver : str
        The solver that ran.
    gap_model : GapModel or None
        The estimator that ran, if the table had gaps or cell weights.

    Examples
    --------
    >>> import karhunen as kl
    >>> pca = kl.fit([[0, 0], [3, 4], [6, 8]], 1)
    >>> pca.components.round(9).tolist(), pca.eigenvalues.round(9).tolist()
    ([[0.6, 0.8]], [25.0])
    """

    _model: _core.Model
    #: The names of the columns, if they came in a table.
    feature_names: Names | None
    #: The estimator that ran, if the table had gaps or cell weights.
    gap_model: GapModel | None = None
    #: Of a robust fit: for each number of components, the centre and spread of Q^(1/3) in new and in fitted rows.
    _distances: FloatArray | None = None
    _weighting: ColumnWeighting | None = None

    def __init__(
        self,
        model: _core.Model,
        feature_names: Names | None = None,
        gap_model: GapModel | None = None,
        weighting: ColumnWeighting | None = None,
    ):
        fields = self.__dict__
        fields["_model"], fields["feature_names"] = model, feature_names
        if gap_model is not None:
            fields["gap_model"] = gap_model
        if weighting is not None:
            fields["_weighting"] = weighting

    @derived
    def _state(self) -> State:
        return self._model.state()

    def _replace(self, **changes: Any) -> PCAResult:
        """A model with these fields changed. What was known of the old eigenvalues does not pass to new ones."""
        outdated = {"estimate": None, "whitening_floor": 0.0} if "eigenvalues" in changes else {}
        pca = _rebuild({**self._state, **outdated, **changes}, self.feature_names, self.gap_model, self._weighting)
        return pca._annotated(self._names, self._distances)

    def _annotated(self, names: tuple[str, ...] | None, distances: FloatArray | None) -> PCAResult:
        """Give a model that was just made as many of these names and robust distances as it has components."""
        for field, values in (("_names", names), ("_distances", distances)):
            if values is not None and len(values) >= self.n_components:
                self.__dict__[field] = values[: self.n_components]
        return self

    def _with_signs(self, signs: FloatArray) -> PCAResult:
        return self.align(self._replace(components=self.components * signs[:, None]))

    def _with_names(self, names: tuple[str, ...]) -> PCAResult:
        return self._replace()._annotated(names, None)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**self._state, "components": np.ascontiguousarray(self.components)}
        annotations = {name: self.__dict__[name] for name in ("_names", "_distances") if name in self.__dict__}
        return _rebuild, (state, self.feature_names, self.gap_model, self._weighting), annotations or None

    def _true(self, values: Any, power: int = 2) -> Any:
        """Variances, or with `power=1` deviations, in true units. The model's own stay in range when these do not."""
        if not (exponent := self._state["exponent"]):
            return values
        return times_power(values, power * exponent)

    def _whole_spectrum(self, purpose: str, *, estimate: bool = False) -> FloatArray:
        """Every eigenvalue that can be above 0, in the model's own units.

        After an iteration that is an error, or if `estimate` allows it an estimate with a warning.
        """
        spectrum = _spectrum.whole(self._state, purpose, estimate=estimate)
        if len(_spectrum.known(self._state)) < len(spectrum):
            _spectrum.warn_of_estimate(self._state, purpose)
        return spectrum

    def _dropped_powers(self, purpose: str) -> tuple[float, float, float]:
        """The sum of the dropped eigenvalues in the model's own units, and the sums of their shares' squares and cubes.

        All three are 0 if nothing was dropped. After Lanczos iteration the last two are estimates.
        """
        dropped = _spectrum.whole(self._state, purpose, estimate=True)[self.n_components :]
        if not math.isclose(total := self._state["residual_variance"], dropped.sum(), rel_tol=0.5):
            # Only their sum was large enough to be measured.
            dropped = np.ones(len(dropped))
        shares = dropped / (dropped.sum() or 1)
        return total, float(shares @ shares), float(shares**2 @ shares)

    @derived
    def eigenvalues(self) -> FloatArray:
        """The variance along each component, descending, shape (k,)."""
        return self._model.eigenvalues()

    @derived
    def components(self) -> FloatArray:
        """Orthonormal rows, shape (k, p). In each, the entry of largest magnitude is positive."""
        return self._model.components()

    @derived
    def mean(self) -> FloatArray:
        """What is subtracted from each column, shape (p,). It is NaN for a column in which nothing was observed."""
        return (
            self._state["reference"]
            if self._absent is None
            else np.where(self._absent, np.nan, self._state["reference"])
        )

    @derived
    def _absent(self) -> Array | None:
        """Whether nothing was observed in each column, if there are any such. The extension takes their mean for 0."""
        if self.gap_model is None and self._passive is None:
            return None
        absent = np.zeros(self.n_features, bool) if self.gap_model is None else np.isnan(self.gap_model._mean)
        if self._passive is not None and self._passive.deviations is not None:
            absent[self._passive.passive] = np.isnan(self._passive.deviations)
        return absent if absent.any() else None

    @derived
    def _passive(self) -> ColumnWeighting | None:
        """The weighting of the columns, if any has the weight 0."""
        return None if self._weighting is None or self._weighting.slopes is None else self._weighting

    @property
    def column_weights(self) -> FloatArray | None:
        """The weights of the columns, shape (p,), if they had any."""
        return None if self._weighting is None else self._weighting.weights

    @derived
    def scale(self) -> FloatArray:
        """What each column is then divided by, shape (p,). That includes one over the root of a positive weight."""
        return self._state["scale"]

    @derived
    def spectrum(self) -> FloatArray | None:
        """Every eigenvalue that can be above 0, kept or not. None after a solver that finds only the first k."""
        spectrum = self._state["spectrum"]
        return None if spectrum is None else self._true(spectrum)

    @property
    def total_variance(self) -> float:
        """The variance of all components, kept or not."""
        return float(self._true(self._state["total_variance"]))

    @property
    def residual_variance(self) -> float:
        """The variance of the dropped components."""
        return float(self._true(self._state["residual_variance"]))

    @property
    def relative_error(self) -> float:
        """The root of `residual_variance / total_variance`."""
        return math.sqrt(self._state["residual_variance"] / (self._state["total_variance"] or 1))

    @derived
    def explained_variance_ratio(self) -> FloatArray:
        """Each component's share of `total_variance`, shape (k,)."""
        return np.minimum(self._state["eigenvalues"] / (self._state["total_variance"] or 1), 1)

    @derived
    def cumulative_variance_ratio(self) -> FloatArray:
        """The share of the components up to each, shape (k,)."""
        shares: FloatArray = np.minimum(self.explained_variance_ratio.cumsum(), 1)
        return shares

    @derived
    def _loadings(self) -> FloatArray:
        return self.components.T * np.sqrt(self._state["eigenvalues"])

    @derived
    def loadings(self) -> FloatArray:
        """Components scaled by their standard deviations, shape (p, k)."""
        loadings: FloatArray = self._true(self._loadings, 1)
        return loadings

    @derived
    def correlations(self) -> FloatArray:
        """Of each column with each component, shape (p, k). A constant column has 0."""
        deviations = np.sqrt(self._state["variances"])
        values = self._loadings / np.where(deviations > 0, deviations, np.inf)[:, None]
        if (known := self._passive) is not None and known.deviations is not None:
            steps = known.explained(np.diag(self._true(np.sqrt(self._state["eigenvalues"]), 1)))
            values[known.passive] = (steps / np.where(known.deviations > 0, known.deviations, np.inf)).T
        return np.clip(values, -1, 1)

    @derived
    def communalities(self) -> FloatArray:
        """The share of each column's variance that the components keep, shape (p,)."""
        shares: FloatArray = np.square(self.correlations).sum(axis=1)
        return np.minimum(shares, 1)

    @derived
    def contributions(self) -> FloatArray:
        """The per cent of each component that each column makes, shape (p, k)."""
        return 100 * np.square(self.components.T)

    @derived
    def rank(self) -> int:
        """How many kept components have variance, and so whitened scores that are not 0."""
        return int(np.count_nonzero(self._state["eigenvalues"] > self._state["whitening_floor"]))

    @property
    def n_samples(self) -> int | float | None:
        """The rows that had weight, each as often as its count. None if `fit_covariance` was not told."""
        count = self._state["count"]
        return None if math.isnan(count) else int(count) if count.is_integer() else count

    @derived
    def n_features(self) -> int:
        """The number of columns, p."""
        return self._model.shape[1]

    @derived
    def n_components(self) -> int:
        """The number of kept components, k."""
        return self._model.shape[0]

    @property
    def solver(self) -> str:
        """The solver that ran."""
        return self._state["solver"]

    @derived
    def _units(self) -> FloatArray | None:
        """What takes each column from the model's own units to those of X, unless that is 1 for all.

        It is infinite for a column of weight 0, whose residual adds nothing to a distance.
        """
        if self._passive is not None:
            return np.where(self._passive.weights > 0, self._true(self.scale, 1), np.inf)
        return self._true(self.scale, 1) if self._state["exponent"] or (self.scale != 1).any() else None

    @derived
    def _scorer(self) -> _core.Model:
        """The model, if it knows enough to score rows."""
        for name, values in (("mean", self._state["reference"]), ("std", self.scale)):
            if math.isnan(values[0]):
                raise ValueError(
                    f"This model cannot score rows, for it lacks their {name}. "
                    f"Fit it with kl.fit_covariance(C, {name}=...)."
                )
        return self._model

    def _ridged(self, ridge: float, whiten: bool) -> PCAResult:
        """Return the model with `ridge` added to every eigenvalue. The last one is kept, for its packed components."""
        if (ridge := _scoring.read_ridge(ridge, whiten)) == 0:
            return self
        if (last := self.__dict__.get("_last_ridged")) is None or last[0] != ridge:
            state = self._state
            exponent = max(state["exponent"], (math.frexp(ridge)[1] - _RIDGE_EXPONENT) // 2)
            change = 2 * (state["exponent"] - exponent)
            model = self._replace(
                eigenvalues=times_power(state["eigenvalues"], change) + math.ldexp(ridge, -2 * exponent),
                variances=times_power(state["variances"], change),
                exponent=exponent,
                spectrum=None,
            )
            last = self.__dict__["_last_ridged"] = ridge, model
        return last[1]

    @overload
    def transform(
        self,
        X: object,
        *,
        whiten: bool = ...,
        ridge: float = ...,
        missing: Missing = ...,
        cell_weights: object = ...,
        out: Array,
    ) -> Floats: ...
    @overload
    def transform(
        self,
        X: Numbers,
        *,
        whiten: bool = ...,
        ridge: float = ...,
        missing: Missing = ...,
        cell_weights: object = ...,
        out: None = ...,
    ) -> Floats: ...
    @overload
    def transform(
        self,
        X: Frame,
        *,
        whiten: bool = ...,
        ridge: float = ...,
        missing: Missing = ...,
        cell_weights: object = ...,
        out: None = ...,
    ) -> Frame: ...
    @overload
    def transform(
        self,
        X: object,
        *,
        whiten: bool = ...,
        ridge: float = ...,
        missing: Missing = ...,
        cell_weights: object = ...,
        out: None = ...,
    ) -> Any: ...
    def transform(
        self,
        X: Data,
        *,
        whiten: bool = False,
        ridge: float = _NO_RIDGE,
        missing: Missing = RAISE,
        cell_weights: Data = None,
        out: Array | None = None,
    ) -> Data:
        """Return the scores of rows.

        Parameters
        ----------
        X : array-like, table or sparse matrix, shape (n, p) or (p,)
            A table's columns are matched by name. A store or a Dask array is read a block at a time.
        whiten : bool, default False
            Whether to scale each component's scores to unit variance. Components after the first `rank` get 0.
        ridge : float, default 0
            Whitening then divides by sqrt(eigenvalue + ridge) on every component, like faiss's `epsilon`.
        missing : {"raise", "fit"}, default "raise"
            "fit" scores a row with gaps as `impute` fills it.
        cell_weights : array-like or table, optional
            One over the variance of each cell's error. The scores are then those of weighted least squares. A cell of
            weight 0 is a gap.
        out : ndarray, optional
            An array of the scores' shape and type to write them to.

        Returns
        -------
        ndarray or table, shape (n, k) or (k,)
            float32 for float32 rows, and otherwise float64. A table gives one with the columns PC1, PC2, ...

        Raises
        ------
        ValueError
            If the columns are not those of the fit, a cell is missing or infinite, or `ridge` comes without `whiten`.

        Examples
        --------
        >>> import karhunen as kl
        >>> pca = kl.fit([[0, 0], [3, 4], [6, 8]], 1)
        >>> pca.transform([9, 12]).round(9), pca.transform([9, 12], whiten=True, ridge=75).round(9)
        (array([10.]), array([1.]))
        """
        if ridge is not _NO_RIDGE and _scoring.read_ridge(ridge, whiten):
            if missing is RAISE and cell_weights is None:
                return self._ridged(ridge, whiten).transform(X, whiten=True, out=out)
            # Gaps are filled by the model as it was fitted.
            units = 1 / np.hypot(self._true(np.sqrt(self._state["eigenvalues"]), 1), math.sqrt(ridge))
            return _scoring.transform(self, X, False, out, _gaps.allows_gaps(missing), cell_weights, units)
        if type(X) is list and not _input.is_records(X):
            X = _input.numbers(X, "X")
        if type(X) is np.ndarray and missing is RAISE and cell_weights is None and (whiten is False or whiten is True):
            try:
                if out is None:
                    if (scores := self._scorer.project(X, whiten, None)) is not None:
                        return scores
                elif _scoring.fills_small(out, self._scorer, X, whiten):
                    return out
            except _core.NotFiniteError:
                pass
        return _scoring.transform(
            self, X, _arguments.flag(whiten, "whiten"), out, _gaps.allows_gaps(missing), cell_weights
        )

    @overload
    def impute(self, X: Numbers) -> Floats: ...
    @overload
    def impute(self, X: Frame) -> Frame: ...
    @overload
    def impute(self, X: object) -> Any: ...
    def impute(self, X: Data) -> Data:
        """Fill each gap with its expected value, given the other cells of its row.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            Rows with NaN, nulls or masked cells as gaps.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            A copy, whose other cells are as they were. Gaps stay NaN in a column in which the fit observed nothing.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is infinite.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 8]], 1).impute([9, np.nan]).round(6)
        array([ 9., 12.])
        """
        rows = _scoring.read_features(self, X, whole=True)
        return rows.wrap(_scoring.imputed(self, rows), rows.names)

    @overload
    def inverse_transform(self, scores: Numbers, *, whiten: bool = ..., ridge: float = ...) -> Floats: ...
    @overload
    def inverse_transform(self, scores: Frame, *, whiten: bool = ..., ridge: float = ...) -> Frame: ...
    @overload
    def inverse_transform(self, scores: object, *, whiten: bool = ..., ridge: float = ...) -> Any: ...
    def inverse_transform(self, scores: Data, *, whiten: bool = False, ridge: float = _NO_RIDGE) -> Data:
        """Return the rows that have these scores.

        Parameters
        ----------
        scores : array-like or table, shape (n, k) or (k,)
            As `transform` returns them.
        whiten : bool, default False
            As it was for `transform`.
        ridge : float, default 0
            As it was for `transform`.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            Rows in the units of X.

        Raises
        ------
        ValueError
            If there are not k scores in a row, one is not finite, or `ridge` comes without `whiten`.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 8]], 1).inverse_transform([10]).round(9)
        array([ 9., 12.])
        """
        whiten = whiten is not False and _arguments.flag(whiten, "whiten")
        pca = self if ridge is _NO_RIDGE else self._ridged(ridge, whiten)
        return _scoring.restore(pca, scores, "whitened" if whiten else "scores")

    @overload
    def reconstruct(self, X: Numbers, *, missing: Missing = ...) -> Floats: ...
    @overload
    def reconstruct(self, X: Frame, *, missing: Missing = ...) -> Frame: ...
    @overload
    def reconstruct(self, X: object, *, missing: Missing = ...) -> Any: ...
    def reconstruct(self, X: Data, *, missing: Missing = RAISE) -> Data:
        """Return the part of each row that the components explain.

        Parameters
        ----------
        X : array-like, table or sparse matrix, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" reconstructs a row with gaps as `impute` fills it.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            That part plus the mean, in the units of X.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is missing or infinite.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 8]], 1).reconstruct([7, 1]).round(9)
        array([3., 4.])
        """
        return _scoring.restore(self, X, "reconstruction", missing is not RAISE and _gaps.allows_gaps(missing))

    @overload
    def residuals(self, X: Numbers, *, missing: Missing = ...) -> Floats: ...
    @overload
    def residuals(self, X: Frame, *, missing: Missing = ...) -> Frame: ...
    @overload
    def residuals(self, X: object, *, missing: Missing = ...) -> Any: ...
    def residuals(self, X: Data, *, missing: Missing = RAISE) -> Data:
        """Return the part of each row that the components do not explain.

        Parameters
        ----------
        X : array-like, table or sparse matrix, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" takes a row with gaps as `impute` fills it. The residual of a gap is NaN.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            X less its reconstruction, in the units of X.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is missing or infinite.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 8]], 1).residuals([7, 1]).round(9)
        array([ 4., -3.])
        """
        return _scoring.restore(self, X, "residuals", missing is not RAISE and _gaps.allows_gaps(missing))

    def reproduced(self, component: int | None = None) -> FloatArray:
        """Return the covariance of z that the kept components give.

        Parameters
        ----------
        component : int, optional
            The only component to use, numbered from 0.

        Returns
        -------
        ndarray, shape (p, p)
            The loadings times their transpose.

        Raises
        ------
        ValueError
            If the model has no such component.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 8]], 1).reproduced().round(9).tolist()
        [[9.0, 12.0], [12.0, 16.0]]
        """
        loadings = self._loadings
        if component is not None:
            loadings = loadings[:, [_arguments.integer(component, "component", 0, self.n_components - 1)]]
        matrix: FloatArray = self._true(loadings @ loadings.T)
        return matrix

    def truncate(self, n_components: Keep) -> PCAResult:
        """Return the model of the first components.

        Parameters
        ----------
        n_components : int, float, str or None
            A count, a share of the variance, or a rule, as for `fit`.

        Returns
        -------
        PCAResult
            The others count towards its `residual_variance`.

        Raises
        ------
        ValueError
            If that takes more components than this model kept.

        Warns
        -----
        RuntimeWarning
            If the count depends on eigenvalues that an iterative solver only estimated.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 9]]).truncate(0.99).n_components
        1
        """
        keep, state = _arguments.n_components(n_components), self._state
        if keep is None or isinstance(keep, int):
            count = keep or self.n_components
        else:
            count = max(self._count_by_rule(keep, self.n_components), 1)
        if count > self.n_components:
            exact = isinstance(keep, int) or state["spectrum"] is not None
            raise ValueError(
                f"n_components={n_components!r} needs {count if exact else 'more'} components, but the model kept "
                f"{self.n_components}. Fit again with it."
            )
        values = state["eigenvalues"]
        residual = state["residual_variance"] + float(values[count:].sum())
        spectrum = None if state["spectrum"] is None else state["spectrum"][: max(count, state["dimensions"])]
        return self._replace(
            eigenvalues=values[:count],
            components=self.components[:count],
            spectrum=spectrum,
            residual_variance=residual,
            whitening_floor=state["whitening_floor"],
            **_spectrum.before_truncation(state),
        )

    def _count_by_rule(self, rule: str | float, most: int | None = None) -> int:
        if (spectrum := self._state["spectrum"]) is not None:
            return _core.count_by_rule(spectrum[: self._state["dimensions"]], rule)
        return _spectrum.count_by_rule(self._state, rule, most)

    def align(self, reference: PCAResult) -> PCAResult:
        """Return this model with each component's sign chosen to follow the same component of another.

        Parameters
        ----------
        reference : PCAResult
            A model of the same columns, such as yesterday's.

        Returns
        -------
        PCAResult
            Components that `reference` lacks keep their signs.

        Raises
        ------
        ValueError
            If the two have different columns.

        Examples
        --------
        >>> import karhunen as kl
        >>> old, new = kl.fit([[0, 0], [4, -3]]), kl.fit([[0, 0], [3, -4]])
        >>> new.components.round(9).tolist(), new.align(old).components.round(9).tolist()
        ([[-0.6, 0.8]], [[0.6, -0.8]])
        """
        model = self._model.aligned(_scoring.matched_components(self, reference))
        weighting = self._weighting
        if weighting is not None:
            weighting = weighting.with_signs(np.sign(np.einsum("ij,ij->i", model.components(), self.components)))
        return PCAResult(model, self.feature_names, self.gap_model, weighting)._annotated(self._names, self._distances)

    def affine(self, whiten: bool = False, *, ridge: float = _NO_RIDGE) -> tuple[FloatArray, FloatArray]:
        """Return W and b such that the scores are `X @ W + b`, for use in other software.

        That formula cancels where the mean is far larger than the spread. `transform` does not.

        Parameters
        ----------
        whiten : bool, default False
            As for `transform`.
        ridge : float, default 0
            As for `transform`.

        Returns
        -------
        W : ndarray, shape (p, k)
            The weights of the columns.
        b : ndarray, shape (k,)
            The offsets.

        Raises
        ------
        ValueError
            If the model lacks the mean, or `ridge` comes without `whiten`.

        Examples
        --------
        >>> import karhunen as kl
        >>> W, b = kl.fit([[0, 0], [3, 4], [6, 8]], 1).affine()
        >>> ([9, 12] @ W + b).round(9)
        array([10.])
        """
        whiten = whiten is not False and _arguments.flag(whiten, "whiten")
        return (self if ridge is _NO_RIDGE else self._ridged(ridge, whiten))._scorer.affine(whiten)

    def summary(self) -> Table:
        """Return each component's eigenvalue, standard deviation and share of the variance.

        Returns
        -------
        Table
            A row for each component.

        Examples
        --------
        >>> import karhunen as kl
        >>> np.asarray(kl.fit([[0, 0], [3, 4], [6, 8]], 1).summary()).round(9).tolist()
        [[25.0, 5.0, 1.0, 1.0]]
        """
        deviations = self._true(np.sqrt(self._state["eigenvalues"]), 1)
        columns = [self.eigenvalues, deviations, self.explained_variance_ratio, self.cumulative_variance_ratio]
        rows = "" if self.n_samples is None else f"{self.n_samples:,} rows and "
        title = f"PCA of {rows}{self.n_features:,} {'standardised ' if self._state['standardized'] else ''}columns"
        headings = ["eigenvalue", "std dev", "share", "cumulative"]
        return Table(np.column_stack(columns), self.component_names, headings, title, "component")

    def table(self, name: ByFeature = "loadings", *, sort: bool = False, blank: float | None = None) -> Table:
        """Return an attribute with the names of the columns.

        Parameters
        ----------
        name : str, default "loadings"
            Or "correlations", "contributions", "components", "communalities", "mean" or "scale".
        sort : bool, default False
            Whether to group the columns by the component on which they load most.
        blank : float, optional
            Loadings or correlations below this magnitude are left empty, as NaN.

        Returns
        -------
        Table
            A row for each column, so `components` is transposed. With `sort` or `blank` it is a table for a paper, with
            the communalities beside it and the variances below.

        Raises
        ------
        ValueError
            If `name` is none of those.

        Examples
        --------
        >>> import karhunen as kl
        >>> np.asarray(kl.fit([[0, 0], [3, 4], [6, 8]], 1).table("loadings")).round(9).tolist()
        [[3.0], [4.0]]
        """
        values = getattr(self, _arguments.choice(name, "name", _BY_FEATURE))
        headings = [name] if values.ndim == 1 else self.component_names
        labels = feature_labels(self.feature_names, self.n_features)
        table = Table(values.T if name == "components" else values, labels, headings, name.capitalize(), "feature")
        if not naming.is_for_paper(name, sort, blank):
            return table
        shares = self.explained_variance_ratio
        return naming.paper_table(table, self.communalities, self.eigenvalues, shares, sort, blank)

    _SAVED: ClassVar = saving.FIELDS

    def _to_saved(self) -> dict[str, Any]:
        fields: dict[str, Any] = {**self._state, "feature_names": self.feature_names}
        fields["fit_kind"] = fields.pop("kind")
        fields.update(component_names=self._names, robust_distances=self._distances)
        return fields | {"gap_model": self.gap_model, "column_weighting": self._weighting}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> PCAResult:
        if "fit_kind" in fields:
            fields["kind"] = fields.pop("fit_kind")
        pca = _rebuild(fields, fields["feature_names"], fields.get("gap_model"), fields.get("column_weighting"))
        saving.check(fields)
        return pca._annotated(*naming.from_saved(fields, pca.n_components))

    def __repr__(self) -> str:
        return (
            f"PCAResult(n_components={self.n_components}, n_features={self.n_features}, n_samples={self.n_samples}, "
            f"explained={self.cumulative_variance_ratio[-1]:.1%}, solver={self.solver!r})"
        )


def _rebuild(
    state: dict[str, Any],
    feature_names: Names | None,
    gap_model: GapModel | None = None,
    weighting: ColumnWeighting | None = None,
) -> PCAResult:
    """Return the result that has this state. Pickles name this function."""
    return PCAResult(saving.model(state), feature_names, gap_model, weighting)
