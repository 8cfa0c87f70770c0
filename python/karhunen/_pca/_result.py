"""A fitted model, and all that follows from it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._arguments import RAISE
from karhunen._base._immutable import Immutable, derived, freeze_all
from karhunen._base._units import times_power
from karhunen._data import _input
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._pca import _gaps, _scoring
from karhunen._saving import Saveable
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Array, ByFeature, Data, FloatArray, Keep, Missing, Names, State

_BY_FEATURE = ("loadings", "correlations", "contributions", "components", "communalities", "mean", "scale")


class PCAResult(Immutable, Saveable):
    """Principal components, as `fit` returns them. n rows of p columns gave k components.

    The model sees a row x as z = (x - mean) / scale. All arrays are read-only float64.
    """

    _model: _core.Model
    #: The names of the columns, if they came in a table.
    feature_names: Names | None

    def __init__(self, model: _core.Model, feature_names: Names | None = None) -> None:
        fields = self.__dict__
        fields["_model"], fields["feature_names"] = model, feature_names

    @derived
    def _state(self) -> State:
        state = self._model.state()
        freeze_all(state)
        return state

    def _replace(self, **changes: Any) -> PCAResult:
        """A model with these fields changed. What was known of the old eigenvalues does not pass to new ones."""
        outdated = {"estimate": None, "whitening_floor": 0.0} if "eigenvalues" in changes else {}
        return _rebuild({**self._state, **outdated, **changes}, self.feature_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, ({**self._state, "components": np.ascontiguousarray(self.components)}, self.feature_names)

    def _true(self, values: Any, power: int = 2) -> Any:
        """Variances, or with `power=1` deviations, in true units. The model's own stay in range when these do not."""
        if not (exponent := self._state["exponent"]):
            return values
        return times_power(values, power * exponent)

    def _whole_spectrum(self, purpose: str) -> FloatArray:
        """Every eigenvalue that can be above 0, in the model's own units."""
        state = self._state
        spectrum = state["spectrum"]
        if spectrum is None and self.n_components >= state["dimensions"] and state["kind"] != "cell_weights":
            spectrum = state["eigenvalues"]
        if spectrum is None:
            option = 'missing="fit"' if (by_cells := state["kind"] == "cell_weights") else 'solver="eigh"'
            raise ValueError(
                f"{purpose} needs every eigenvalue, but the solver {self.solver!r} found only the first "
                f"{self.n_components}. Fit with kl.fit(X, {self.n_components}, {option})"
                f"{', without cell_weights' * by_cells}."
            )
        return spectrum[: state["dimensions"]]

    def _dropped_powers(self, purpose: str) -> tuple[float, float, float]:
        """The sum of the dropped eigenvalues in the model's own units, and the sums of their shares' squares and cubes.

        All three are 0 if nothing was dropped.
        """
        dropped = self._whole_spectrum(purpose)[self.n_components :]
        shares = dropped / ((total := float(dropped.sum())) or 1)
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
        """What is subtracted from each column, shape (p,)."""
        return self._state["reference"]

    @derived
    def scale(self) -> FloatArray:
        """What each column is then divided by, shape (p,)."""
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
        return np.clip(self._loadings / np.where(deviations > 0, deviations, np.inf)[:, None], -1, 1)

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
        """p."""
        return self._model.shape[1]

    @derived
    def n_components(self) -> int:
        """k."""
        return self._model.shape[0]

    @property
    def solver(self) -> str:
        """The solver that ran."""
        return self._state["solver"]

    @derived
    def _units(self) -> FloatArray | None:
        """What takes each column from the model's own units to those of X, unless that is 1 for all."""
        return self._true(self.scale, 1) if self._state["exponent"] or (self.scale != 1).any() else None

    @derived
    def _scorer(self) -> _core.Model:
        """The model, if it knows enough to score rows."""
        for name, values in (("mean", self.mean), ("std", self.scale)):
            if math.isnan(values[0]):
                raise ValueError(
                    f"This model cannot score rows, for it lacks their {name}. "
                    f"Fit it with kl.fit_covariance(C, {name}=...)."
                )
        return self._model

    def transform(self, X: Data, *, whiten: bool = False, missing: Missing = RAISE, out: Array | None = None) -> Data:
        """The scores of rows, shape (n, k), or (k,) for a 1-D row. They are float32 for float32 rows.

        `whiten` scales each component's scores to unit variance. `out` is an array to write them to. A table gives a
        table with the columns PC1, PC2, ... `missing="fit"` scores a row with gaps as `impute` fills it.
        """
        if type(X) is list:
            X = _input.numbers(X, "X")
        if type(X) is np.ndarray and missing is RAISE and (whiten is False or whiten is True):
            try:
                if out is None:
                    if (scores := self._scorer.project(X, whiten, None)) is not None:
                        return scores
                elif _scoring.fills_small(out, self._scorer, X, whiten):
                    return out
            except _core.NotFiniteError:
                pass
        return _scoring.transform(self, X, _arguments.flag(whiten, "whiten"), out, _gaps.allows_gaps(missing))

    def impute(self, X: Data) -> Data:
        """X with each gap filled by its expected value, given the row's other cells. Those stay as they are."""
        rows = _scoring.read_features(self, X)
        return rows.wrap(_gaps.fill(self._scorer, rows), rows.names)

    def inverse_transform(self, scores: Data, *, whiten: bool = False) -> Data:
        """The rows that have these scores, in the units of X, shape (n, p)."""
        whiten = whiten is not False and _arguments.flag(whiten, "whiten")
        return _scoring.restore(self, scores, "whitened" if whiten else "scores")

    def reconstruct(self, X: Data) -> Data:
        """The part of each row that the components explain, with the mean, in the units of X."""
        return _scoring.restore(self, X, "reconstruction")

    def residuals(self, X: Data) -> Data:
        """X less its reconstruction, in the units of X."""
        return _scoring.restore(self, X, "residuals")

    def reproduced(self, component: int | None = None) -> FloatArray:
        """The covariance of z that the kept components give, or the one numbered `component` from 0, shape (p, p)."""
        loadings = self._loadings
        if component is not None:
            loadings = loadings[:, [_arguments.integer(component, "component", 0, self.n_components - 1)]]
        matrix: FloatArray = self._true(loadings @ loadings.T)
        return matrix

    def truncate(self, n_components: Keep) -> PCAResult:
        """The model of the first components: an int, a share of the variance, or a rule, as for `fit`."""
        keep, state = _arguments.n_components(n_components), self._state
        if keep is None or isinstance(keep, int):
            count = keep or self.n_components
        else:
            count = max(self._count_by_rule(keep), 1)
        if count > self.n_components:
            raise ValueError(
                f"n_components={n_components!r} needs {count} components, but the model kept {self.n_components}. "
                "Fit again with it."
            )
        values = state["eigenvalues"]
        residual = state["residual_variance"] + float(values[count:].sum())
        spectrum = None if state["spectrum"] is None else state["spectrum"][: max(count, state["dimensions"])]
        return self._replace(
            eigenvalues=values[:count],
            components=self.components[:count],
            spectrum=spectrum,
            residual_variance=residual,
            estimate=state["estimate"],
            whitening_floor=state["whitening_floor"],
        )

    def _count_by_rule(self, rule: str | float) -> int:
        state = self._state
        if state["spectrum"] is None and isinstance(rule, float):
            # A share that the kept components reach needs only the sum of the others.
            count = _core.count_by_rule(np.append(state["eigenvalues"], state["residual_variance"]), rule)
            if count <= self.n_components:
                return count
        purpose = f"The rule {rule!r}" if isinstance(rule, str) else f"A share of {rule}"
        return _core.count_by_rule(self._whole_spectrum(purpose), rule)

    def align(self, reference: PCAResult) -> PCAResult:
        """This model, with each component's sign chosen to follow the same component of `reference`."""
        return PCAResult(self._model.aligned(_scoring.matched_components(self, reference)), self.feature_names)

    def affine(self, whiten: bool = False) -> tuple[FloatArray, FloatArray]:
        """(W, b), of shapes (p, k) and (k,), such that the scores are `X @ W + b`.

        That formula cancels where the mean is far larger than the spread. `transform` does not.
        """
        return self._scorer.affine(whiten is not False and _arguments.flag(whiten, "whiten"))

    def summary(self) -> Table:
        """Each component's eigenvalue, standard deviation and share of the variance, as a table."""
        deviations = self._true(np.sqrt(self._state["eigenvalues"]), 1)
        columns = [self.eigenvalues, deviations, self.explained_variance_ratio, self.cumulative_variance_ratio]
        rows = "" if self.n_samples is None else f"{self.n_samples:,} rows and "
        title = f"PCA of {rows}{self.n_features:,} {'standardised ' if self._state['standardized'] else ''}columns"
        headings = ["eigenvalue", "std dev", "share", "cumulative"]
        return Table(np.column_stack(columns), component_names(self.n_components), headings, title, "component")

    def table(self, name: ByFeature = "loadings") -> Table:
        """The attribute `name`, with the names of the columns. It has a row for each, so `components` is transposed."""
        values = getattr(self, _arguments.choice(name, "name", _BY_FEATURE))
        headings = [name] if values.ndim == 1 else component_names(self.n_components)
        labels = feature_labels(self.feature_names, self.n_features)
        return Table(values.T if name == "components" else values, labels, headings, name.capitalize(), "feature")

    _SAVED: ClassVar = {
        "reference": saved.VECTOR._replace(nan=True),
        "remainder": saved.VECTOR,
        "scale": saved.Field("f", 1, saved.TINY, nan=True),
        "exponent": saved.EXPONENT,
        "eigenvalues": saved.VARIANCES,
        "components": saved.UNIT_VECTORS,
        "spectrum": saved.VARIANCES._replace(optional=True),
        "variances": saved.VARIANCES,
        "total_variance": saved.VARIANCE,
        "residual_variance": saved.VARIANCE,
        "count": saved.Field("f", 0, saved.TINY, saved.LARGE, nan=True),
        "effective_size": saved.Field("f", 0, 0, saved.LARGE, nan=True),
        "dimensions": saved.Field("i", 0, 1),
        "ddof": saved.DDOF,
        "centered": saved.FLAG,
        "standardized": saved.FLAG,
        "solver": saved.TEXT,
        "feature_names": saved.NAMES,
        # In a file, "kind" names the class.
        "fit_kind": saved.TEXT._replace(since=3),
        "weighted": saved.FLAG._replace(since=3),
        "whitening_floor": saved.VARIANCE._replace(since=3),
        "estimate": saved.VARIANCES._replace(optional=True, since=3),
        "known": saved.Field("i", 0, 1, optional=True, since=3),
        "ceiling": saved.VARIANCE._replace(optional=True, since=3),
    }

    def _to_saved(self) -> dict[str, Any]:
        fields: dict[str, Any] = {**self._state, "feature_names": self.feature_names}
        fields["fit_kind"] = fields.pop("kind")
        return fields

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> PCAResult:
        if "fit_kind" in fields:
            fields["kind"] = fields.pop("fit_kind")
        pca, values, spectrum = _rebuild(fields, fields["feature_names"]), fields["eigenvalues"], fields["spectrum"]
        saved.check_model(fields, values if spectrum is None else spectrum)
        saved.check_names(pca.feature_names, pca.n_features)
        begins = spectrum is None or spectrum[: len(values)] == values
        saved.require(begins, "spectrum does not begin with the eigenvalues.")
        largest = max(values[0], fields["residual_variance"])
        saved.require(largest <= 2 * fields["total_variance"], "total_variance is too small.")
        for name in ("reference", "scale"):
            unknown = np.isnan(fields[name])
            saved.require(unknown == unknown[0], f"{name} is partly NaN.")
        return pca

    def __repr__(self) -> str:
        return (
            f"PCAResult(n_components={self.n_components}, n_features={self.n_features}, n_samples={self.n_samples}, "
            f"explained={self.cumulative_variance_ratio[-1]:.1%}, solver={self.solver!r})"
        )


def _rebuild(state: dict[str, Any], feature_names: Names | None) -> PCAResult:
    """The result that has this state, which may be of a batch, or from a file or a pickle of an earlier release."""
    return PCAResult(_core.Model(state if "kind" in state else {**_inferred(state), **state}), feature_names)


def _inferred(state: dict[str, Any]) -> dict[str, Any]:
    """The fields that format version 3 added, as far as the others tell them. A fit with gaps reads as ordinary."""
    count, size = state["count"], state["effective_size"]
    pairwise = math.isnan(size) and not math.isnan(count)
    return {
        "kind": "pairwise" if pairwise else "cell_weights" if state["solver"] == "als" else "ordinary",
        "weighted": not math.isnan(size) and bool(size != count),
        "whitening_floor": _core.whitening_floors(state["variances"], False)[0],
        "estimate": None,
    }
