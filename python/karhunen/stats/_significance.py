"""Tests and intervals that need only the model."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis._linear import require_result
from karhunen._base import _arguments
from karhunen._base._immutable import Record
from karhunen._data import _input
from karhunen._data._display import Table, component_names, feature_labels

if TYPE_CHECKING:
    from collections.abc import Iterator

    from karhunen._base._types import FloatArray, Names
    from karhunen._pca._result import PCAResult

#: An eigenvalue of the correlations below this share of the largest is rounding.
_SINGULAR = 1e-14
#: A dropped eigenvalue has a few correct digits only above this share of the largest.
_RESOLVED = 1e-10


class ChiSquared(Record):
    """A test whose `statistic` is χ² with `dof` degrees of freedom, and its `p_value`. It unpacks in that order."""

    statistic: float
    dof: int
    p_value: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.dof, self.p_value))

    def __repr__(self) -> str:
        return self._describe("statistic", "dof", "p_value")


class LoadingTests(Record):
    """A t `statistic` and a two-sided `p_value` for each column and component, shape (p, k), with `dof`."""

    statistic: FloatArray
    dof: float
    p_value: FloatArray
    feature_names: Names | None

    def table(self, name: Literal["p_value", "statistic"] = "p_value") -> Table:
        """The attribute `name`, with labels."""
        values = getattr(self, _arguments.choice(name, "name", ("p_value", "statistic")))
        labels, title = feature_labels(self.feature_names, len(values)), f"Tests of the loadings: {name}"
        return Table(values, labels, component_names(values.shape[1]), title, "feature")

    def __repr__(self) -> str:
        return self._describe("statistic", "dof", "p_value")


class KMO(Record):
    """The sampling adequacy of all columns, `overall`, and of each, `per_feature`, from 0 to 1."""

    overall: float
    per_feature: FloatArray
    feature_names: Names | None

    def table(self) -> Table:
        """`per_feature`, with labels."""
        labels = feature_labels(self.feature_names, len(self.per_feature))
        return Table(
            self.per_feature, labels, ["KMO"], "Sampling adequacy", "feature", [f"Overall: {self.overall:.4f}"]
        )

    def __repr__(self) -> str:
        return self._describe("overall", "per_feature")


def sample_size(pca: PCAResult, purpose: str, above: float) -> float:
    """The n of a fit that a test can be made of. It must exceed `above`."""
    state = require_result(pca)._state
    if math.isnan(state["count"]):
        raise ValueError(f"{purpose} needs the number of rows. Fit with kl.fit_covariance(C, n_samples=...).")
    if math.isnan(size := state["effective_size"]):
        raise ValueError(f"{purpose} does not hold for a pairwise fit, whose terms are dependent. Use kl.fit(X).")
    _require_centered(pca, purpose)
    if size <= above:
        kind = "" if size == state["count"] else "effective "
        raise ValueError(
            f"{purpose} needs more than {above:g} rows, but the fit had {size:g} {kind}rows. Fit more rows."
        )
    return size


def _require_centered(pca: PCAResult, purpose: str) -> None:
    if not pca._state["centered"]:
        raise ValueError(f"{purpose} needs a centred fit. Fit with kl.fit(X, center=True).")


@cache
def _special() -> Any:
    """SciPy's special functions of single numbers, which take a fifth of the time of its ufuncs."""
    from scipy.special import cython_special

    return cython_special


def _chi_squared(statistic: float, dof: int) -> ChiSquared:
    statistic = statistic if statistic > 0 else 0.0
    return ChiSquared({"statistic": statistic, "dof": dof, "p_value": _special().chdtrc(float(dof), statistic)})


def _sum_of_logs(values: FloatArray) -> float:
    return math.fsum(np.log(values).tolist())


def _require_correlations(pca: PCAResult, purpose: str) -> None:
    """Refuses a fit whose columns plainly have no invertible correlation matrix."""
    state, size = require_result(pca)._state, pca.n_features
    _require_centered(pca, purpose)
    if size < 2:
        raise ValueError(f"{purpose} needs at least 2 columns, but the fit had 1. Fit more columns.")
    if np.count_nonzero(state["variances"]) < size:
        column = _input.column_label(int(state["variances"].argmin()), pca.feature_names)
        raise ValueError(f"{purpose} needs correlations, but {column} is constant. Drop it and fit again.")
    if state["dimensions"] < size:
        raise ValueError(
            f"{purpose} needs more rows than the {size} columns, or the correlation matrix is singular. "
            "Fit more rows, or fewer columns."
        )


def _require_resolved(pca: PCAResult, purpose: str) -> None:
    """Refuses to call a matrix singular if an iteration may have stopped at the rounding of its largest columns."""
    variances = pca._state["variances"]
    if pca.solver in ("power", "krylov") and variances[variances > 0].min(initial=np.inf) < _RESOLVED * variances.sum():
        raise ValueError(
            f"{purpose} needs the small eigenvalues, which the solver {pca.solver!r} did not tell from 0: the columns "
            'differ much in size, or the matrix is singular. Fit with solver="eigh".'
        )


def _require_regular(pca: PCAResult, values: FloatArray, purpose: str) -> FloatArray:
    if values[-1] <= _SINGULAR * values[0]:
        _require_resolved(pca, purpose)
        raise ValueError(
            f"{purpose} needs a correlation matrix that is not singular, but some columns are combinations of others. "
            "Drop those and fit again: they are the ones that load on the last component of kl.fit(X, scale=True)."
        )
    return values


def _independence(pca: PCAResult, purpose: str, lost_rows: int) -> ChiSquared:
    _require_correlations(pca, purpose)
    state, size = pca._state, pca.n_features
    factor = sample_size(pca, purpose, max(size, 1 + (2 * size + 5) / 6)) - lost_rows - (2 * size + 5) / 6
    if not state["standardized"] and pca.n_components == size:
        values = np.linalg.svd(pca.correlations, compute_uv=False) ** 2
        log_determinant = _sum_of_logs(_require_regular(pca, values, purpose))
    else:
        values = pca._whole_spectrum(purpose)
        if not state["standardized"] and values[-1] <= _RESOLVED * values[0]:
            raise ValueError(
                f"{purpose} needs the smallest eigenvalues, which are too small for this fit to resolve: the matrix is "
                "singular, or its columns differ much in size. Fit with kl.fit(X, scale=True)."
            )
        log_determinant = _sum_of_logs(_require_regular(pca, values, purpose))
        if not state["standardized"]:
            log_determinant -= _sum_of_logs(state["variances"])
    return _chi_squared(-factor * log_determinant, size * (size - 1) // 2)


def bartlett(pca: PCAResult) -> ChiSquared:
    """Bartlett's test of sphericity: that the columns are uncorrelated, in which case PCA has nothing to find.

    The statistic is -(n - 1 - (2p + 5)/6) ln|R|, with R the correlation matrix however the fit was scaled.

    >>> import karhunen as kl
    >>> bartlett(kl.fit_covariance([[1, 0.6], [0.6, 1]], n_samples=30))
    ChiSquared(statistic=12.2729, dof=1, p_value=0.000459585)
    """
    return _independence(pca, "Bartlett's test", 1)


def wilks(pca: PCAResult) -> ChiSquared:
    """Wilks's form of `bartlett`, whose statistic is -(n - (2p + 5)/6) ln|R|."""
    return _independence(pca, "Wilks's test", 0)


def equal_eigenvalues(pca: PCAResult, start: int = 0, stop: int | None = None) -> ChiSquared:
    """Anderson's test that the eigenvalues `[start:stop]`, kept or not, are equal. None stops after the last.

    If they are, their components have no direction of their own. The test assumes normal data and a covariance fit.
    Otherwise use `bootstrap`.
    """
    purpose, state = "The test of equal eigenvalues", require_result(pca)._state
    if (most := state["dimensions"]) < 2:
        raise ValueError(f"{purpose} needs at least 2 eigenvalues, but the fit has 1. Fit more rows or columns.")
    start = _arguments.integer(start, "start", 0, most - 2)
    stop = most if stop is None else _arguments.integer(stop, "stop", start + 2, most)
    count = stop - start
    correction = 1 + (2 * count**2 + count + 2) / (6 * count)
    factor = sample_size(pca, purpose, max(pca.n_features, correction)) - correction
    kept = stop <= pca.n_components
    spectrum = state["eigenvalues"] if kept else pca._whole_spectrum(purpose)
    if spectrum[stop - 1] <= (0 if kept else _SINGULAR * spectrum[0]):
        _require_resolved(pca, purpose)
        raise ValueError(
            f"{purpose} needs them above 0, but eigenvalue {stop - 1} is 0 to within rounding: the matrix is singular. "
            "Lower stop, or drop the columns that depend on others."
        )
    values = spectrum[start:stop]
    return _chi_squared(
        -factor * _sum_of_logs(values / (math.fsum(values.tolist()) / count)), count * (count + 1) // 2 - 1
    )


def eigenvalue_intervals(pca: PCAResult, level: float = 0.95) -> FloatArray:
    """A confidence interval for each kept eigenvalue, shape (k, 2). With few rows the upper end is infinite.

    They assume normal data, a covariance fit and eigenvalues that differ. Otherwise use `bootstrap`.
    """
    size, level = sample_size(pca, "An interval", 1), _arguments.share(level, "level")
    margin, values = -_special().ndtri((1 - level) / 2) * math.sqrt(2 / (size - 1)), pca._state["eigenvalues"]
    ends = values[:, None] / (1 + margin, 1 - margin if margin < 1 else 1)
    if margin >= 1:
        ends[:, 1] = np.inf
    intervals: FloatArray = pca._true(ends)
    return intervals


def loading_tests(pca: PCAResult) -> LoadingTests:
    """Tests that each column is uncorrelated with each component: t = r √(n - 2) / √(1 - r²).

    They are descriptive, for they ignore that the components are made of the same columns. `bootstrap` does not.
    """
    from scipy.special import stdtr

    dof, r = sample_size(pca, "The test of loadings", 2) - 2, pca.correlations
    with np.errstate(divide="ignore"):
        t = r * np.sqrt(dof / ((1 - r) * (1 + r)))
    fields = {"statistic": t, "dof": int(dof) if dof.is_integer() else dof, "p_value": 2 * stdtr(dof, -np.abs(t))}
    return LoadingTests(fields | {"feature_names": pca.feature_names})


def kmo(pca: PCAResult) -> KMO:
    """The Kaiser-Meyer-Olkin measure: how much of the correlation is shared by many columns, not just by pairs.

    Below 0.5 is poor, and above 0.8 good. A column that correlates with no other has 0.5, the limit of weak
    correlations. The fit must have kept every component.
    """
    _require_correlations(pca, "KMO")
    if pca.n_components < pca.n_features:
        raise ValueError(
            f"KMO needs all {pca.n_features} components, but the fit kept {pca.n_components}. "
            "Pass kl.fit(X, scale=True), with n_components=None."
        )
    if pca._state["standardized"]:
        vectors, singular = pca.components.T, np.sqrt(pca._state["eigenvalues"])
    else:
        vectors, singular, _ = np.linalg.svd(pca.correlations)
    _require_regular(pca, singular**2, "KMO")
    inverse_root = vectors / singular
    inverse_root /= np.sqrt(_core.squared_lengths(inverse_root))[:, None]
    plain, partial = _squares_off_diagonal(pca.correlations), _squares_off_diagonal(inverse_root)
    overall, each = _adequacy(math.fsum(plain), math.fsum(partial)), np.array(list(map(_adequacy, plain, partial)))
    return KMO({"overall": overall, "per_feature": each, "feature_names": pca.feature_names})


def _squares_off_diagonal(root: FloatArray) -> list[float]:
    """For each row of `root` times its transpose."""
    matrix = root.dot(root.T)
    matrix.ravel()[:: len(matrix) + 1] = 0
    sums: list[float] = _core.squared_lengths(matrix).tolist()
    return sums


def _adequacy(plain: float, partial: float) -> float:
    return 0.5 if plain < _SINGULAR**2 else plain / (plain + partial)
