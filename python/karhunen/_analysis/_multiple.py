"""Regressions of several responses on the same scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen._analysis import _linear, _observations
from karhunen._analysis._regression import Regression
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._base._messages import brief
from karhunen._data._display import Table
from karhunen._pca import _gaps, _scoring
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from karhunen._base._types import Array, Data, FloatArray, Missing, Names
    from karhunen._pca._result import PCAResult

#: The fields that all responses share. Each other field of a `Regression` gains a last axis.
_SHARED = ("pca", "rotation", "names")


def _stacked(name: str) -> Any:
    """Return a property that holds this attribute of every response's regression, along its last axis."""

    def stack(self: MultiRegression) -> Array:
        return np.stack([getattr(regression, name) for regression in self], axis=-1)

    stack.__name__, stack.__doc__ = name, f"`Regression.{name}`, with a last axis over the responses."
    return derived(stack)


class MultiRegression(Result):
    """The regressions of m responses on k unit-variance scores, as `regress` returns them for a table y.

    `result[name]` or `result[number]` is the `Regression` of one response.

    Attributes
    ----------
    responses : tuple
        The names of the columns of y, or their numbers.
    coefficients, standard_errors, t, p_values : ndarray of shape (k + 1, m)
        With the intercept first.
    betas : ndarray of shape (k, m)
        The coefficients of the standardised scores for the standardised responses.
    feature_coefficients : ndarray of shape (p, m)
        The same equations in the units of X: y = `X @ feature_coefficients + feature_intercept`.
    feature_intercept, r2, adjusted_r2, f, f_p_value, residual_error, n_samples, effective_size : ndarray of shape (m,)
        As in `Regression`.
    pca : PCAResult
        The model behind the scores.
    rotation : str or None
        The method of the rotation, if there was one.

    Examples
    --------
    >>> import karhunen as kl
    >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
    >>> kl.regress(kl.fit(X, 1), X, [[1, 0], [3, 1], [5, 0], [7, 1]]).r2.round(9).tolist()
    [1.0, 0.2]
    """

    responses: Names
    coefficients: FloatArray
    standard_errors: FloatArray
    betas: FloatArray
    r2: FloatArray
    f: FloatArray
    residual_error: FloatArray
    n_samples: Array
    effective_size: FloatArray
    pca: PCAResult
    rotation: str | None
    _slopes: FloatArray
    _names: tuple[str, ...] | None

    t, p_values = _stacked("t"), _stacked("p_values")
    feature_coefficients, feature_intercept = _stacked("feature_coefficients"), _stacked("feature_intercept")
    adjusted_r2, f_p_value = _stacked("adjusted_r2"), _stacked("f_p_value")

    @classmethod
    def _of(cls, regressions: Sequence[Regression], names: Names | None) -> MultiRegression:
        fields: dict[str, Any] = {"responses": names or tuple(range(len(regressions)))}
        for name in regressions[0]._fields:
            values = [getattr(regression, name) for regression in regressions]
            fields[name] = values[0] if name.lstrip("_") in _SHARED else np.stack(values, axis=-1)
        return cls(fields)

    @derived
    def _regressions(self) -> tuple[Regression, ...]:
        def part(name: str, j: int) -> Any:
            value = getattr(self, name)
            return value if name.lstrip("_") in _SHARED else value[:, j].copy() if value.ndim == 2 else value[j].item()

        names = [name for name in self._fields if name != "responses"]
        return tuple(Regression({name: part(name, j) for name in names}) for j in range(len(self.responses)))

    def __len__(self) -> int:
        return len(self.responses)

    def __iter__(self) -> Iterator[Regression]:
        return iter(self._regressions)

    def __getitem__(self, response: Any) -> Regression:
        if response in self.responses:
            return self._regressions[self.responses.index(response)]
        if isinstance(response, (int, np.integer)) and -len(self) <= response < len(self):
            return self._regressions[response]
        raise KeyError(f"There is no response {brief(response)}. Pass one of {brief(self.responses)}.")

    def predict(self, X: Data, *, missing: Missing = "raise") -> Data:
        """Predict every response.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n, p), or one row
            The rows.
        missing : {"raise", "fit"}, default "raise"
            "fit" fills gaps as the model's `impute` does.

        Returns
        -------
        ndarray or table of shape (n, m) or (m,)
            A table gives one with a column for each response.

        Raises
        ------
        ValueError
            If `X` has other columns than the model, or a gap without leave.

        Examples
        --------
        >>> import karhunen as kl
        >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
        >>> kl.regress(kl.fit(X, 1), X, [[1, 0], [3, 1], [5, 2], [7, 3]]).predict([4, 4]).round(9).tolist()
        [9.0, 4.0]
        """
        rows = _scoring.read_features(self.pca, X, sparse=True)
        rows = _scoring.filled(self.pca, rows)[0] if _gaps.allows_gaps(missing) else rows
        values = _linear.product(_observations.whitened(self.pca, rows), self._slopes) + self.coefficients[0]
        return values[0] if _linear.is_flat(rows.in_place) else rows.wrap(values, self.responses)

    def table(self, name: Literal["coefficients", "feature_coefficients"] = "coefficients") -> Table:
        """Label the equations: in the scores, or in the columns of X.

        Parameters
        ----------
        name : {"coefficients", "feature_coefficients"}, default "coefficients"
            The attribute.

        Returns
        -------
        Table
            A row for each term, and a column for each response.

        Examples
        --------
        >>> import karhunen as kl
        >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
        >>> kl.regress(kl.fit(X, 1), X, [[1, 0], [3, 1], [5, 0], [7, 1]]).table().index
        ('intercept', 'PC1')
        """
        _arguments.choice(name, "name", ("coefficients", "feature_coefficients"))
        tables = [regression.table(name) for regression in self]
        values = np.column_stack([table["coefficient"] for table in tables])
        return Table(values, tables[0].index, self.responses, name.replace("_", " ").capitalize(), "term")

    def summary(self) -> Table:
        """List how well each response is explained.

        Returns
        -------
        Table
            A row for each response.

        Examples
        --------
        >>> import karhunen as kl
        >>> X = [[0, 0], [1, 1], [2, 2], [3, 3]]
        >>> kl.regress(kl.fit(X, 1), X, [[1, 0], [3, 1], [5, 0], [7, 1]]).summary().shape
        (2, 6)
        """
        columns = [self.n_samples, self.r2, self.adjusted_r2, self.residual_error, self.f, self.f_p_value]
        headings = ["rows", "R²", "adjusted R²", "residual error", "F", "p value"]
        title = f"Regressions on {len(self.betas)} score{'s' * (len(self.betas) > 1)}"
        return Table(np.column_stack(columns), self.responses, headings, title, "response", types={"rows": int})

    _SAVED: ClassVar = {"responses": saved.NAMES._replace(since=3)} | {
        name: field._replace(since=3) if name in _SHARED else field._replace(ndim=field.ndim + 1, since=3)  # type: ignore[union-attr, operator, call-arg]
        for name, field in Regression._SAVED.items()
    }

    def _check_saved(self) -> None:
        own = [getattr(self, name) for name in self._fields if name.lstrip("_") not in (*_SHARED, "responses")]
        agree = self.responses and all(array.shape[-1] == len(self.responses) for array in own)
        saved.require(agree and self._regressions, "The shapes of the arrays do not agree.")

    def __repr__(self) -> str:
        return self._describe("responses", "coefficients", "r2")
