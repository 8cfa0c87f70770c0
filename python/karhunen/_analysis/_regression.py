"""Least squares on the scores of a model or of its rotation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._base._immutable import Record, checked_fields, derived
from karhunen._base._units import times_power
from karhunen._data import _frames, _input
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._pca import _scoring
from karhunen._pca._result import PCAResult
from karhunen._saving import Saveable
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import Data, FloatArray


class Regression(Record, Saveable):
    """y = intercept + a coefficient times each of k unit-variance scores, as `regress` returns it.

    Attributes:
        coefficients, standard_errors: Shape (k + 1,), with the intercept first. So are `t` and `p_values`.
        betas: The coefficients of the standardised scores for the standardised y, shape (k,).
        r2: The share of the variance of y that is explained.
        f: The statistic of the test that all coefficients but the intercept are 0.
        residual_error: The standard deviation of the residuals, with `dof` degrees of freedom.
        n_samples: The number of rows that were regressed.
        pca: The model behind the scores.
    """

    coefficients: FloatArray
    standard_errors: FloatArray
    betas: FloatArray
    r2: float
    f: float
    residual_error: float
    n_samples: int
    pca: PCAResult
    #: The coefficients of the model's whitened scores, which differ from `coefficients` after a rotation.
    _slopes: FloatArray
    #: The method of the rotation, if there was one.
    rotation: str | None

    def __init__(self, fields: Mapping[str, Any]) -> None:
        count = checked_fields(fields, {"pca": PCAResult}, "Regression")["pca"].n_components
        kinds: dict[str, Any] = {"pca": PCAResult, "rotation": str | None, "n_samples": int}
        kinds |= {"coefficients": [count + 1], "standard_errors": [count + 1], "betas": [count], "_slopes": [count]}
        super().__init__(
            checked_fields(fields, kinds | dict.fromkeys(("r2", "f", "residual_error"), float), "Regression")
        )
        if self.dof < 1 or not 0 <= self.r2 <= 1:
            raise ValueError("The fields 'n_samples' and 'r2' of a Regression are out of range.")

    @property
    def dof(self) -> int:
        """The degrees of freedom of the residuals, n - k - 1."""
        return self.n_samples - len(self.coefficients)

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
        return 1 - (1 - self.r2) * (self.n_samples - 1) / self.dof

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

    def predict(self, X: Data) -> Data:
        """The predicted y of rows, shape (n,), or a float for a 1-D row. A table gives a column of its library."""
        model, factor, offset = self._predictor
        if type(X) is np.ndarray:
            try:
                if (values := model.predict(X, factor, offset)) is not None:
                    return values if X.ndim == 2 else values[0]
            except _core.NotFiniteError:
                pass
        rows = _scoring.read_features(self.pca, X, sparse=True)
        try:
            values = model.predict(rows.in_place, factor, offset)
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _linear.FILL_GAPS) from None
        assert values is not None
        return values[0] if _linear.is_flat(rows.in_place) else _frames.column_like(rows.frame, values, "prediction")

    def table(self, name: Literal["coefficients", "feature_coefficients"] = "coefficients") -> Table:
        """The equation with labels: in the scores, as `summary` gives it, or in the columns of X."""
        if _arguments.choice(name, "name", ("coefficients", "feature_coefficients")) == "coefficients":
            return self.summary()
        labels = ["intercept", *feature_labels(self.pca.feature_names, self.pca.n_features)]
        values = np.append(self.feature_intercept, self.feature_coefficients)
        return Table(values, labels, ["coefficient"], "The regression in the units of X", "term")

    def summary(self) -> Table:
        """Each coefficient with its test, and below them the fit as a whole. The intercept's beta is 0."""
        count = len(self.betas)
        columns = [self.coefficients, self.standard_errors, np.append(0, self.betas), self.t, self.p_values]
        kind = f"{self.rotation} " if self.rotation else ""
        notes = [
            f"R = {self.r:.4f}, R² = {self.r2:.4f}, adjusted R² = {self.adjusted_r2:.4f}",
            f"F({count}, {self.dof}) = {self.f:.5g}, p = {self.f_p_value:.3g}",
            f"Residual error = {self.residual_error:.6g}",
        ]
        return Table(
            np.column_stack(columns),
            ["intercept", *component_names(count)],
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
        "n_samples": saved.Field("i", 0, 3),
        "rotation": saved.TEXT._replace(optional=True),
    }

    def _to_saved(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._fields}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Regression:
        return cls(fields | {"_slopes": fields["slopes"]})

    def __repr__(self) -> str:
        return self._describe("coefficients", "n_samples", "r2", "residual_error")


def regress(pca_or_rotation: PCAResult | Rotation, X: Data, y: Data) -> Regression:
    """Regress `y` on the unit-variance scores of the rows of `X`, by least squares with an intercept.

    The rows need not be those that the model was fitted on. All count alike, even if the fit had weights.

    >>> import karhunen as kl
    >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
    >>> regress(kl.fit(X, 1), X, [1, 3, 5, 7]).feature_coefficients.round(9).tolist()
    [1.0, 1.0]
    """
    if isinstance(pca_or_rotation, Rotation):
        rotation, pca = pca_or_rotation, pca_or_rotation._model("A regression")
    else:
        rotation, pca = None, _linear.require_result(pca_or_rotation, "pca_or_rotation")
    rows, count = _scoring.read_features(pca, X, sparse=True), pca.n_components
    if pca.rank < count:
        remedy = f"Pass pca.truncate({pca.rank})." if pca.rank else "Fit rows that differ."
        raise ValueError(f"Only {pca.rank} of the model's {count} components have any variance. {remedy}")
    if (size := rows.shape[0]) < count + 2:
        raise ValueError(
            f"A regression on {count} components needs at least {count + 2} rows, but X has {size}. "
            "Pass more rows, or keep fewer components."
        )
    target, offset = _read_target(y, rows)
    fields = _core.regress(_linear.whitened(rotation._scorer if rotation else pca, rows), target, offset)
    slopes = np.linalg.solve(rotation.matrix.T, fields["coefficients"][1:]) if rotation else fields["coefficients"][1:]
    fields.update(pca=pca, rotation=rotation and rotation.method, n_samples=size, _slopes=slopes)
    return Regression._unchecked(fields)


def _read_target(y: Data, rows: _input.Rows) -> tuple[FloatArray, float]:
    """y less an offset, and that offset."""
    _frames.check_index(y, "y", rows.frame)
    values = _input.read_rows(y, "y").array() if _frames.is_frame(y) else _input.numbers(y, "y")
    values = values[:, 0] if values.shape[1:] == (1,) else values
    floats = _input.read_rowwise(values, "y", rows)
    assert floats is not None
    if (row := _core.first_not_finite(floats)) is not None:
        raise ValueError(f"y has {values[row]} at row {row}, but must be finite. Leave that row out of X and y.")
    target, offset = _input.without_offset(values)
    if not np.count_nonzero(target):
        raise ValueError(f"y is {offset} in every row, so there is nothing to explain. Pass a y that varies.")
    return target, offset
