"""Least squares on the scores of a model or of its rotation."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear, _observations
from karhunen._analysis._rotation import Rotation
from karhunen._base import _arguments
from karhunen._base._immutable import checked_fields, derived
from karhunen._base._units import times_power
from karhunen._data import _containers, _frames, _input
from karhunen._data._display import Table, component_names, feature_labels
from karhunen._pca import _gaps, _scoring
from karhunen._pca._result import PCAResult
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import Array, Data, FloatArray, Missing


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

    def __init__(self, fields: Mapping[str, Any]) -> None:
        count = checked_fields(fields, {"pca": PCAResult}, "Regression")["pca"].n_components
        kinds: dict[str, Any] = {"pca": PCAResult, "rotation": str | None, "n_samples": int}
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
        >>> regress(kl.fit(X, 1), X, [1, 3, 5, 7]).predict([[4, 4]]).round(9).tolist()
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
        "n_samples": saved.Field("i", 0, 2),
        "effective_size": saved.Field("f", 0, 2, since=3),
        "rotation": saved.TEXT._replace(optional=True),
    }

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Regression:
        return cls({"effective_size": float(fields["n_samples"])} | fields | {"_slopes": fields["slopes"]})

    def __repr__(self) -> str:
        return self._describe("coefficients", "n_samples", "r2", "residual_error")


def regress(
    pca_or_rotation: PCAResult | Rotation,
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    counts: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
) -> Regression:
    """Regress `y` on the unit-variance scores of the rows of `X`, by least squares with an intercept.

    Parameters
    ----------
    pca_or_rotation : PCAResult or Rotation
        What scores the rows.
    X : array, table or sparse matrix of shape (n, p)
        The rows, which need not be those that were fitted.
    y : array or series of shape (n,)
        The value to explain.
    weights, counts : array of shape (n,), optional
        As for `fit`. A model that was fitted with them needs them. Counts repeat rows. Weights give the coefficients
        of weighted least squares, with the errors of (Σw)² / Σw² rows.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" takes the expected scores of a row with gaps. Such rows are predicted less well, so each standard error
        is then the larger of the usual one and one that allows for unequal residuals (HC3), and a row counts only by
        its share of observed cells. "drop" leaves those rows out. Both leave out the rows in which `y` is missing.

    Returns
    -------
    Regression
        The coefficients, their tests, and the fit as a whole.

    Raises
    ------
    ValueError
        If a row with weight has a gap without leave, there are too few rows, `y` is constant, the scores depend on each
        other, or weights are absent or not valid.

    Examples
    --------
    >>> import karhunen as kl
    >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
    >>> regress(kl.fit(X, 1), X, [1, 3, 5, 7]).feature_coefficients.round(9).tolist()
    [1.0, 1.0]
    """
    if isinstance(pca_or_rotation, Rotation):
        rotation, pca = pca_or_rotation, pca_or_rotation._model("A regression")
    else:
        rotation, pca = None, _linear.require_result(pca_or_rotation, "pca_or_rotation")
    _observations.require_weights(pca, weights, counts, "regress")
    rows, count = _scoring.read_features(pca, X, sparse=True), pca.n_components
    values, floats = _read_target(y, rows)
    if _arguments.choice(missing, "missing", ("raise", "fit", "drop")) != "raise":
        if pca._absent is not None and missing == "drop" and not _input.is_sparse(rows.cells):
            # A column that takes no part costs no row.
            rows = _input.Rows(np.where(pca._absent, 0, rows.array()), rows.name, rows.names, rows.frame)
        dropped = np.isnan(floats) | (_gaps.has_gap(rows) if missing == "drop" else False)
        if dropped.any():
            counts = _input.read_weights(counts, "counts", rows)
            counts = np.where(dropped, 0.0, 1.0 if counts is None else counts)
            if missing == "fit" and not counts.any():
                raise ValueError("y is missing in every row that has weight. Pass rows in which it is known.")
            _gaps.require_complete_rows(counts, "X and y", 'Pass missing="fit".')
    seen = _observations.weigh(rows, weights, counts)
    seen = seen.filled(pca) if missing == "fit" else seen
    if pca.rank < count:
        remedy = f"Pass pca.truncate({pca.rank})." if pca.rank else "Fit rows that differ."
        raise ValueError(f"Only {pca.rank} of the model's {count} components have any variance. {remedy}")
    live = slice(None) if seen.weights is None else np.flatnonzero(seen.weights)
    masses = None if seen.weights is None else seen.weights[live] / seen.weights[live].mean()
    size, distinct = float(seen.effective_size), seen.rows.shape[0] if masses is None else len(masses)
    if size <= count + 1 or distinct <= count:
        has = f"X has {distinct}" if masses is None else f"the weights and counts leave {min(size, distinct):.3g}"
        raise ValueError(
            f"A regression on {count} components needs at least {count + 2} rows, but {has}. "
            "Pass more rows, or keep fewer components."
        )
    target, offset = _live_target(values, floats, seen.rows, live)
    scores = _observations.whitened(rotation._scorer if rotation else pca, seen.rows, _gaps.FIT_OR_DROP)[live]
    fields = _core.regress(scores, target, offset, masses, size)
    if seen.gaps is not None:
        gaps = (seen.gaps if pca._absent is None else seen.gaps[:, ~pca._absent])[live]
        if lacking := np.average(gaps.mean(axis=1), weights=masses):
            # The model that filled the gaps is itself an estimate, so a row counts by its observed share.
            widening = _widening(scores, target, masses, size, fields) / math.sqrt(1 - lacking)
            fields["standard_errors"] = fields["standard_errors"] * widening
    slopes = np.linalg.solve(rotation.matrix.T, fields["coefficients"][1:]) if rotation else fields["coefficients"][1:]
    fields.update(pca=pca, rotation=rotation and rotation.method, _slopes=slopes)
    fields.update(n_samples=min(round(seen.n_samples), sys.maxsize), effective_size=size)
    return Regression._unchecked(fields)


def _widening(
    scores: FloatArray, target: FloatArray, masses: FloatArray | None, size: float, fields: dict[str, Any]
) -> FloatArray:
    """Each coefficient's HC3 standard error (MacKinnon and White, 1985) over its usual one, and at least 1."""
    if not (error := fields["residual_error"]):
        return np.ones(scores.shape[1] + 1)
    masses = np.ones(len(scores)) if masses is None else masses
    residuals = (target - np.einsum("ij,j->i", scores, fields["coefficients"][1:])) / error
    residuals -= np.average(residuals, weights=masses)
    design = np.column_stack([np.ones(len(scores)), scores])
    # A coefficient is the sum of each row's mass times its influence times its y.
    inverse: Any = np.linalg.pinv(_linear.product(design.T * masses, design), hermitian=True)
    influences = _linear.product(design, inverse)
    leverages = np.einsum("ij,ij->i", influences, design) * (len(scores) / size)
    squares = np.square(residuals / np.maximum(1 - leverages, 1 / size))
    robust, usual = (np.einsum("i,ij,ij->j", w, influences, influences) for w in (masses * squares, masses))
    widening: FloatArray = np.sqrt(np.maximum(robust / usual, 1))
    return widening


def _read_target(y: Data, rows: _input.Rows) -> tuple[Array, FloatArray]:
    """The y of each row in its own type, and as float64."""
    _frames.check_index(y := _containers.loaded(y), "y", rows.frame)
    values = _input.read_rows(y, "y").array() if _frames.is_frame(y) else _input.numbers(y, "y")
    values = values[:, 0] if values.shape[1:] == (1,) else values
    floats = _input.read_rowwise(values, "y", rows)
    assert floats is not None
    return values, floats


def _live_target(values: Array, floats: FloatArray, rows: _input.Rows, live: Any) -> tuple[FloatArray, float]:
    """The `live` entries of y less an offset, and that offset."""
    if (index := _core.first_not_finite(floats[live])) is not None:
        row = np.arange(len(floats))[live][index]
        place = f"row {row}{_frames.row_note(rows.frame, row)}"
        remedy = _gaps.DROP if np.isnan(floats[row]) else "Leave that row out of X and y."
        raise ValueError(f"y has {values[row]} at {place}, but must be finite. {remedy}")
    target, offset = _input.without_offset(values[live])
    if not np.count_nonzero(target):
        raise ValueError(f"y is {offset} in every row, so there is nothing to explain. Pass a y that varies.")
    return target, offset
