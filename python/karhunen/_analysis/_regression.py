"""The equation that least squares finds on the scores of a model or of its rotation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._base import _arguments
from karhunen._base._immutable import checked_fields, derived
from karhunen._base._units import times_power
from karhunen._data import _frames
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._pca import _gaps, _scoring
from karhunen._pca._result import PCAResult, naming
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import Data, FloatArray, Missing


class Regression(Result):
    """The equation y = intercept + a coefficient times each of k unit-variance scores, as `regress` returns it.

    Attributes
    ----------
    coefficients, standard_errors : ndarray of shape (k + 1,)
        With the intercept first, as in `t` and `p_values`.
    betas : ndarray of shape (k,)
        The coefficients of the standardised scores for the standardised y.
    r2 : float
        The share of the variance of y that is explained.
    f : float
        The statistic of the test that all coefficients but the intercept are 0.
    residual_error : float
        The standard deviation of the residuals, with `dof` degrees of freedom.
    n_samples : int
        The rows that had weight, each as often as its count, to the nearest whole number.
    effective_size : float
        The n of the errors and tests: (Σw)² / Σw² with weights, and otherwise the number of rows.
    pca : PCAResult
        The model behind the scores.
    rotation : str or None
        The method of the rotation, if there was one.
    """

    coefficients: FloatArray
    standard_errors: FloatArray
    betas: FloatArray
    r2: float
    f: float
    residual_error: float
    n_samples: int
    effective_size: float
    pca: PCAResult
    #: The coefficients of the model's whitened scores, which differ from `coefficients` after a rotation.
    _slopes: FloatArray
    rotation: str | None
    #: The names of the scores, if they were renamed.
    _names: tuple[str, ...] | None

    def __init__(self, fields: Mapping[str, Any]) -> None:
        count = checked_fields(fields, {"pca": PCAResult}, "Regression")["pca"].n_components
        kinds: dict[str, Any] = {"pca": PCAResult, "rotation": str | None, "n_samples": int, "_names": tuple | None}
        kinds |= {"coefficients": [count + 1], "standard_errors": [count + 1], "betas": [count], "_slopes": [count]}
        kinds |= dict.fromkeys(("r2", "f", "residual_error", "effective_size"), float)
        super().__init__(checked_fields(fields, kinds, "Regression"))
        if not (self.dof > 0 and 0 <= self.r2 <= 1):
            raise ValueError("The fields 'n_samples', 'effective_size' and 'r2' of a Regression are out of range.")

    @property
    def dof(self) -> float:
        """The degrees of freedom of the residuals, n - k - 1. They are an int unless weights make n fractional."""
        dof = self.effective_size - len(self.coefficients)
        return int(dof) if dof.is_integer() else dof

    @derived
    def t(self) -> FloatArray:
        """Each coefficient over its standard error, shape (k + 1,)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.coefficients == 0, 0.0, self.coefficients / self.standard_errors)

    @derived
    def p_values(self) -> FloatArray:
        """Of the two-sided test that each coefficient is 0, shape (k + 1,)."""
        from scipy.special import stdtr

        p_values: FloatArray = 2 * stdtr(self.dof, -np.abs(self.t))
        return p_values

    @property
    def r(self) -> float:
        """The correlation of y with its prediction."""
        return math.sqrt(self.r2)

    @property
    def adjusted_r2(self) -> float:
        """`r2`, less what k useless scores would explain by chance."""
        return 1 - (1 - self.r2) * (self.effective_size - 1) / self.dof

    @property
    def f_p_value(self) -> float:
        """The p-value of `f`."""
        from scipy.special import fdtrc

        return float(fdtrc(len(self.betas), self.dof, self.f))

    @derived
    def _equation(self) -> tuple[FloatArray, int]:
        """The coefficients of a row in the model's own units, over 2**exponent, and that exponent."""
        exponent = math.frexp(np.abs(self._slopes).max())[1] - 1
        return np.ldexp(self._slopes, -exponent) @ _linear.whitening(self.pca), exponent

    @derived
    def feature_coefficients(self) -> FloatArray:
        """The same equation in the units of X, shape (p,): y = `X @ feature_coefficients + feature_intercept`."""
        (weights, exponent), (fractions, powers) = self._equation, np.frexp(self.pca.scale)
        return times_power(weights / fractions, exponent - self.pca._state["exponent"] - powers)

    @derived
    def feature_intercept(self) -> float:
        """The prediction for a row of zeros."""
        return float(self.predict(np.zeros(self.pca.n_features)))

    @derived
    def _predictor(self) -> tuple[_core.Model, float, float]:
        """A model whose whitened score, times the first number plus the second, is the prediction."""
        weights, exponent = self._equation
        return _linear.scorer(self.pca, weights[None])._model, 2.0**exponent, float(self.coefficients[0])

    def predict(self, X: Data, *, missing: Missing = _arguments.RAISE) -> Data:
        """Predict y.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n, p), or one row
            The rows.
        missing : {"raise", "fit"}, default "raise"
            "fit" predicts from the observed cells, by filling gaps as the model's `impute` does.

        Returns
        -------
        ndarray of shape (n,), or float
            A number for each row. A table gives a column of its library.

        Raises
        ------
        ValueError
            If `X` has other columns than the model, or a gap without leave.

        Examples
        --------
        >>> import karhunen as kl
        >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
        >>> kl.regress(kl.fit(X, 1), X, [1, 3, 5, 7]).predict([[4, 4]]).round(9).tolist()
        [9.0]
        """
        model, factor, offset = self._predictor
        if type(X) is np.ndarray and missing is _arguments.RAISE:
            try:
                if (values := model.predict(X, factor, offset)) is not None:
                    return values if X.ndim == 2 else values[0]
            except _core.NotFiniteError:
                pass
        rows = _scoring.read_features(self.pca, X, sparse=True)
        rows = _scoring.filled(self.pca, rows)[0] if _gaps.allows_gaps(missing) else rows
        try:
            values = model.predict(rows.in_place, factor, offset)
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _gaps.FILL) from None
        assert values is not None
        return values[0] if _linear.is_flat(rows.in_place) else _frames.column_like(rows.frame, values, "prediction")

    def table(self, name: Literal["coefficients", "feature_coefficients"] = "coefficients") -> Table:
        """Label the equation: in the scores, as `summary` does, or in the columns of X.

        Parameters
        ----------
        name : {"coefficients", "feature_coefficients"}, default "coefficients"
            The attribute.

        Returns
        -------
        Table
            A row for each term.
        """
        if _arguments.choice(name, "name", ("coefficients", "feature_coefficients")) == "coefficients":
            return self.summary()
        labels = ["intercept", *feature_labels(self.pca.feature_names, self.pca.n_features)]
        values = np.append(self.feature_intercept, self.feature_coefficients)
        return Table(values, labels, ["coefficient"], "The regression in the units of X", "term")

    def summary(self) -> Table:
        """List each coefficient with its test.

        Returns
        -------
        Table
            A row for each term, and below them the fit as a whole. The intercept's beta is 0.
        """
        count = len(self.betas)
        columns = [self.coefficients, self.standard_errors, np.append(0, self.betas), self.t, self.p_values]
        kind = f"{self.rotation} " if self.rotation else ""
        notes = [
            f"R = {self.r:.4f}, R² = {self.r2:.4f}, adjusted R² = {self.adjusted_r2:.4f}",
            f"F({count}, {round(self.dof, 1)}) = {self.f:.5g}, p = {self.f_p_value:.3g}",
            f"Residual error = {self.residual_error:.6g}",
        ]
        return Table(
            np.column_stack(columns),
            ["intercept", *(self._names or component_names(count))],
            ["coefficient", "std error", "beta", "t", "p value"],
            f"Regression of {self.n_samples:,} rows on {count} {kind}score{'s' * (count > 1)}",
            "term",
            notes,
        )

    _SAVED: ClassVar = {
        "pca": saved.Nested(PCAResult),
        "coefficients": saved.Field("f", 1, -np.inf, np.inf),
        "standard_errors": saved.Field("f", 1, 0, np.inf),
        "betas": saved.VECTOR,
        "slopes": saved.Field("f", 1, -np.inf, np.inf),
        "r2": saved.SHARE,
        "f": saved.Field("f", 0, 0, np.inf),
        "residual_error": saved.Field("f", 0, 0, np.inf),
        "n_samples": saved.Field("i", 0, 2),
        "effective_size": saved.Field("f", 0, 2, since=3),
        "rotation": saved.TEXT._replace(optional=True),
        "names": saved.NAMES._replace(since=3),
    }

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Regression:
        own = {"_slopes": fields["slopes"], "_names": naming.saved_names(fields.get("names"), len(fields["betas"]))}
        return cls({"effective_size": float(fields["n_samples"])} | fields | own)

    def __repr__(self) -> str:
        return self._describe("coefficients", "n_samples", "r2", "residual_error")
