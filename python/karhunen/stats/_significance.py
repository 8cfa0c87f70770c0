"""Tests of the correlations that a model holds, and what all tests share: the sample size and the χ² result."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from karhunen import _core
from karhunen._analysis._linear import idle, present, require_result
from karhunen._base import _arguments
from karhunen._base._immutable import Record
from karhunen._data import _input
from karhunen._data._display import Table, feature_labels
from karhunen._pca import _spectrum

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from karhunen._base._types import FloatArray, Names
    from karhunen._pca._result import PCAResult

#: An eigenvalue of the correlations below this share of the largest is rounding.
SINGULAR = 1e-14
#: A dropped eigenvalue has a few correct digits only above this share of the largest.
_RESOLVED = 1e-10
#: A p-value below this rejects at any level that is in use.
_CERTAIN = 1e-12
#: EM fills a gap by a regression on the other columns, whose coefficients cost rows as they do in any regression. For
#: each column and each unit of the share of rows that a pair lacks, simulations of ln|R| lose 1.3 to 1.7 rows. This
#: bound also covers the wider spread of the statistic.
_ROWS_PER_REGRESSOR = 2.0


class ChiSquared(Record):
    """The outcome of a χ² test. It unpacks in the order of its attributes.

    Attributes
    ----------
    statistic : float
        The value that is χ² if the hypothesis holds.
    dof : int or float
        Its degrees of freedom. They are whole, but for `equal_eigenvalues` of standardised columns.
    p_value : float
        The chance of so large a statistic.
    """

    statistic: float
    dof: float
    p_value: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.dof, self.p_value))

    def __repr__(self) -> str:
        return self._describe("statistic", "dof", "p_value")


class LoadingTests(Record):
    """A t test for each of p columns and k components, as `loading_tests` returns them.

    Attributes
    ----------
    statistic : ndarray of shape (p, k)
        The values of t.
    dof : int or float
        Their degrees of freedom.
    p_value : ndarray of shape (p, k)
        The two-sided p-values.
    feature_names : tuple or None
        The names of the columns.
    """

    statistic: FloatArray
    dof: float
    p_value: FloatArray
    feature_names: Names | None
    _names: tuple[str, ...]

    def table(self, name: Literal["p_value", "statistic"] = "p_value") -> Table:
        """Label an attribute with the columns and the components.

        Parameters
        ----------
        name : {"p_value", "statistic"}, default "p_value"
            The attribute.

        Returns
        -------
        Table
            A row for each column.
        """
        values = getattr(self, _arguments.choice(name, "name", ("p_value", "statistic")))
        labels, title = feature_labels(self.feature_names, len(values)), f"Tests of the loadings: {name}"
        return Table(values, labels, self._names, title, "feature")

    def __repr__(self) -> str:
        return self._describe("statistic", "dof", "p_value")


class KMO(Record):
    """The sampling adequacy of p columns, from 0 to 1, as `kmo` returns it.

    Attributes
    ----------
    overall : float
        That of all columns together.
    per_feature : ndarray of shape (p,)
        That of each column, or NaN if nothing was observed in it.
    feature_names : tuple or None
        The names of the columns.
    """

    overall: float
    per_feature: FloatArray
    feature_names: Names | None

    def table(self) -> Table:
        """Label `per_feature` with the columns.

        Returns
        -------
        Table
            A row for each column, with the overall measure below.
        """
        labels = feature_labels(self.feature_names, len(self.per_feature))
        return Table(
            self.per_feature, labels, ["KMO"], "Sampling adequacy", "feature", [f"Overall: {self.overall:.4f}"]
        )

    def __repr__(self) -> str:
        return self._describe("overall", "per_feature")


def sample_size(pca: PCAResult, purpose: str, above: float, *, whole_matrix: bool = False) -> float:
    """The n of a fit that a test can be made of. It must exceed `above`.

    After gaps it is smaller for a statistic of the `whole_matrix`, in which the small errors of all entries add up.
    """
    state = require_result(pca)._state
    if math.isnan(state["count"]):
        raise ValueError(f"{purpose} needs the number of rows. Fit with kl.fit_covariance(C, n_samples=...).")
    if state["kind"] == "pairwise":
        raise ValueError(f"{purpose} does not hold for a pairwise fit, whose terms are dependent. Use kl.fit(X).")
    if state["kind"] == "cell_weights":
        raise ValueError(
            f"{purpose} does not hold after unequal cell_weights, which fit the table less its errors. "
            'Fit without them, or for kl.stats.monitor pass limits="empirical".'
        )
    _require_centered(pca, purpose)
    size = state["effective_size"]
    if (gaps := pca.gap_model) is not None:
        lacking = max(1 - gaps.shared_rows / size, 0) if whole_matrix and gaps.name == "covariance" else 0
        size = max(gaps.shared_rows - _ROWS_PER_REGRESSOR * gaps.rank * lacking, 0.0)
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
def special() -> Any:
    """SciPy's special functions of single numbers, which take a fifth of the time of its ufuncs."""
    from scipy.special import cython_special

    return cython_special


def chi_squared(statistic: float, dof: float) -> ChiSquared:
    """The test of a statistic, which rounding may have made negative."""
    statistic = statistic if statistic > 0 else 0.0
    return ChiSquared({"statistic": statistic, "dof": dof, "p_value": special().chdtrc(float(dof), statistic)})


def sum_of_logs(values: FloatArray) -> float:
    """The logarithm of the product of `values`, which itself may be out of range."""
    return math.fsum(np.log(values).tolist())


def _with_correlations(whole: PCAResult, purpose: str) -> PCAResult:
    """The model of the columns that were observed, unless they plainly have no invertible correlation matrix."""
    pca = present(require_result(whole))
    state, size = pca._state, pca.n_features
    _require_centered(pca, purpose)
    if size < 2:
        raise ValueError(f"{purpose} needs at least 2 columns, but the fit had 1. Fit more columns.")
    if np.count_nonzero(state["variances"]) < size:
        variances = whole._state["variances"] + (0 if (left_out := idle(whole)) is None else left_out)
        column = _input.column_label(int(variances.argmin()), whole.feature_names)
        raise ValueError(f"{purpose} needs correlations, but {column} is constant. Drop it and fit again.")
    if state["dimensions"] < size:
        raise ValueError(
            f"{purpose} needs more rows than the {size} columns, or the correlation matrix is singular. "
            "Fit more rows, or fewer columns."
        )
    return pca


def require_resolved(pca: PCAResult, purpose: str) -> None:
    """Refuses to call a matrix singular if an iteration may have stopped at the rounding of its largest columns."""
    variances = pca._state["variances"]
    if pca.solver in ("power", "krylov") and variances[variances > 0].min(initial=np.inf) < _RESOLVED * variances.sum():
        raise ValueError(
            f"{purpose} needs the small eigenvalues, which the solver {pca.solver!r} did not tell from 0: the columns "
            'differ much in size, or the matrix is singular. Fit with solver="eigh".'
        )


def _refuse_singular(pca: PCAResult, purpose: str) -> NoReturn:
    require_resolved(pca, purpose)
    raise ValueError(
        f"{purpose} needs a correlation matrix that is not singular, but some columns are combinations of others. "
        "Drop those and fit again: they are the ones that load on the last component of kl.fit(X, scale=True)."
    )


def of_whole_spectrum(pca: PCAResult, purpose: str, test: Callable[[FloatArray], ChiSquared]) -> ChiSquared:
    """Make a test whose statistic grows with the spread of all eigenvalues, of which an iteration knows only some.

    The statistic is least if the unknown ones are equal. If the test rejects even then, its verdict is certain, and
    their estimates give its size. They are too coarse to decide a closer case.
    """
    state = pca._state
    is_estimate = state["estimate"] is not None and len(_spectrum.known(state)) < state["dimensions"]
    is_certain = is_estimate and test(_spectrum.completions(state)[0]).p_value < _CERTAIN
    return test(pca._whole_spectrum(purpose, estimate=is_certain))


def _independence(pca: PCAResult, purpose: str, lost_rows: int) -> ChiSquared:
    pca = _with_correlations(pca, purpose)
    state, size = pca._state, pca.n_features
    correction = (2 * size + 5) / 6
    factor = sample_size(pca, purpose, max(size, 1 + correction), whole_matrix=True) - lost_rows - correction
    dof = size * (size - 1) // 2
    if not state["standardized"] and pca.n_components == size:
        # The eigenvalues of columns that differ much in size do not show whether their correlations are singular.
        if (log_determinant := _core.log_determinant(np.ascontiguousarray(pca.correlations), SINGULAR)) is None:
            _refuse_singular(pca, purpose)
        return chi_squared(-factor * log_determinant, dof)

    def test(values: FloatArray) -> ChiSquared:
        if not state["standardized"] and values[-1] <= _RESOLVED * values[0]:
            raise ValueError(
                f"{purpose} needs the smallest eigenvalues, which are too small for this fit to resolve: the matrix is "
                "singular, or its columns differ much in size. Fit with kl.fit(X, scale=True)."
            )
        if values[-1] <= SINGULAR * values[0]:
            _refuse_singular(pca, purpose)
        variances = 0 if state["standardized"] else sum_of_logs(state["variances"])
        return chi_squared(factor * (variances - sum_of_logs(values)), dof)

    return of_whole_spectrum(pca, purpose, test)


def bartlett(pca: PCAResult) -> ChiSquared:
    """Test that the columns are uncorrelated, in which case PCA has nothing to find (Bartlett's test of sphericity).

    The statistic is -(n - 1 - (2p + 5)/6) ln|R|, with R the correlation matrix however the fit was scaled. For normal
    rows it is χ² with p(p - 1)/2 degrees of freedom.

    Parameters
    ----------
    pca : PCAResult
        A centred fit of more rows than columns. If an iteration found only its first components, the statistic is an
        estimate, with a warning, and is given only if the test is sure to reject.

    Returns
    -------
    ChiSquared
        The statistic, its degrees of freedom and its p-value.

    Raises
    ------
    ValueError
        If R is singular, a column is constant, or the fit has no sample size.

    References
    ----------
    Bartlett (1950), "Tests of significance in factor analysis".

    Examples
    --------
    >>> import karhunen as kl
    >>> bartlett(kl.fit_covariance([[1, 0.6], [0.6, 1]], n_samples=30))
    ChiSquared(statistic=12.2729, dof=1, p_value=0.000459585)
    """
    return _independence(pca, "Bartlett's test", 1)


def wilks(pca: PCAResult) -> ChiSquared:
    """Test that the columns are uncorrelated, by Wilks's form of `bartlett`: -(n - (2p + 5)/6) ln|R|.

    Parameters
    ----------
    pca : PCAResult
        A centred fit of more rows than columns. If an iteration found only its first components, the statistic is an
        estimate, with a warning, and is given only if the test is sure to reject.

    Returns
    -------
    ChiSquared
        The statistic, its degrees of freedom and its p-value.

    Raises
    ------
    ValueError
        If R is singular, a column is constant, or the fit has no sample size.

    Examples
    --------
    >>> import karhunen as kl
    >>> round(wilks(kl.fit_covariance([[1, 0.6], [0.6, 1]], n_samples=30)).statistic, 2)
    12.72
    """
    return _independence(pca, "Wilks's test", 0)


def kmo(pca: PCAResult) -> KMO:
    """Measure how much of the correlation many columns share, and not just pairs (Kaiser, Meyer and Olkin).

    The measure is Σr² / (Σr² + Σ partial r²). Below 0.5 is poor, and above 0.8 good. A column that correlates with no
    other has 0.5, the limit of weak correlations.

    Parameters
    ----------
    pca : PCAResult
        A centred fit that kept every component. Its scaling does not matter.

    Returns
    -------
    KMO
        The measure of all columns, and of each.

    Raises
    ------
    ValueError
        If the fit dropped components, a column is constant, or the correlation matrix is singular.

    References
    ----------
    Kaiser and Rice (1974), "Little Jiffy, Mark IV".

    Examples
    --------
    >>> import karhunen as kl
    >>> round(kmo(kl.fit_covariance((np.eye(3) + 1) / 2)).overall, 4)
    0.6923
    """
    whole, pca = pca, _with_correlations(pca, "KMO")
    if pca.n_components < pca.n_features:
        raise ValueError(
            f"KMO needs all {pca.n_features} components, but the fit kept {pca.n_components}. "
            "Pass kl.fit(X, scale=True), with n_components=None."
        )
    if (sums := _core.correlation_squares(np.ascontiguousarray(pca.correlations), SINGULAR)) is None:
        _refuse_singular(pca, "KMO")
    plain, partial = sums
    overall, each = _adequacy(math.fsum(plain), math.fsum(partial)), np.array(list(map(_adequacy, plain, partial)))
    if (left_out := idle(whole)) is not None:
        each, observed = np.full(whole.n_features, np.nan), each
        each[~left_out] = observed
    return KMO({"overall": overall, "per_feature": each, "feature_names": whole.feature_names})


def _adequacy(plain: float, partial: float) -> float:
    return 0.5 if plain < SINGULAR**2 else plain / (plain + partial)
