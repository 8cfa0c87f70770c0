"""`TruncatedSVD`, which takes the place of `sklearn.decomposition.TruncatedSVD`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from karhunen import _core
from karhunen._base import _arguments
from karhunen._pca._blocks import read_block
from karhunen._pca._fit import fit
from karhunen._pca._result import PCAResult
from karhunen.sklearn import _attributes, _edits, _reading
from karhunen.sklearn._estimator import LinearEstimator

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray

_EDITABLE = {"components_": "components"}


class TruncatedSVD(LinearEstimator):
    """The leading singular vectors of rows that are not centred, with the interface of scikit-learn's.

    Parameters
    ----------
    n_components : int, default 2
        How many to keep, at most p. With fewer rows than that, n are kept.
    algorithm : {"randomized", "arpack"}, default "randomized"
        It chooses no method.
    n_iter, n_oversamples, power_iteration_normalizer, random_state, tol : object
        They have no effect, for the fit is always converged and repeatable.

    Attributes
    ----------
    components_ : ndarray of shape (k, p)
        The right singular vectors, as orthonormal rows.
    singular_values_ : ndarray of shape (k,)
        The singular values, descending.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (k,)
        The variance of each component's scores about their mean, divided by n, and its share of that of all columns.
    n_features_in_ : int
        p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the columns, if they are all text.
    result_ : karhunen.PCAResult
        The model of `karhunen.fit(X, k, center=False, ddof=0)`. Edits to `components_` do not change it.

    References
    ----------
    Deerwester, Dumais, Furnas, Landauer and Harshman (1990), "Indexing by latent semantic analysis".

    Examples
    --------
    >>> TruncatedSVD(1).fit([[3, 0], [4, 0], [0, 1]]).singular_values_.round(9).tolist()
    [5.0]
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol

    def fit(self, X: Data, y: object = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            The rows.
        y : object, optional
            Ignored.

        Returns
        -------
        TruncatedSVD
            This estimator.

        Raises
        ------
        ValueError
            If a parameter is not valid, or a cell is missing or infinite.

        Examples
        --------
        >>> TruncatedSVD(1).fit([[3, 4], [6, 8]]).components_.round(9).tolist()
        [[0.6, 0.8]]
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Data, y: object = None) -> Any:
        """Fit the model, and project the same rows on it.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            The rows.
        y : object, optional
            Ignored.

        Returns
        -------
        ndarray of shape (n, k)
            The scores, or a table of them after `set_output`.

        Raises
        ------
        ValueError
            If a parameter is not valid, or a cell is missing or infinite.

        Examples
        --------
        >>> TruncatedSVD(1).fit_transform([[3, 4], [6, 8]]).round(9).tolist()
        [[5.0], [10.0]]
        """
        return self._fit(X)

    def _fit(self, X: Data) -> Array:
        """Fit the model, and return the scores, whose variances are among its attributes."""
        keep = _arguments.integer(self.n_components, "n_components", 1)
        _arguments.choice(self.algorithm, "algorithm", ("randomized", "arpack"))
        cells, names = _reading.read(X)
        (n, p), dtype = cells.shape, _reading.float_type(cells)
        if keep > p:
            raise ValueError(f"n_components({keep}) must be <= n_features({p}).")
        keep = min(keep, n)
        whole = _reading.on_rows(fit, cells, names, keep, center=False, ddof=0)
        pca = PCAResult(_attributes.with_count(whole, keep)._model, names)
        scores: Array = pca.transform(cells)
        deviations, total = _deviations(scores), np.hypot.reduce(_deviations(cells))
        with np.errstate(over="ignore"):
            fitted = {
                "components_": pca.components,
                "singular_values_": pca._true(np.sqrt(pca._state["eigenvalues"] * n), 1),
                "explained_variance_": deviations**2,
                "explained_variance_ratio_": (deviations / (total or np.inf)) ** 2,
            }
        self._check_columns(X, p, reset=True)
        self.__dict__.update({name: _attributes.cast(values, dtype) for name, values in fitted.items()})
        self.__dict__.update(result_=pca, _request=_attributes.Request(keep, False, names, dtype, False))
        return scores

    def _model(self) -> PCAResult:
        if self.__dict__.get("components_") is None:
            raise NotFittedError("This TruncatedSVD instance is not fitted yet. Call fit, or set components_.")
        return _edits.tracker(self).model(self.__dict__, _EDITABLE)

    def transform(self, X: Data) -> Any:
        """Project rows on the components.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            Rows with the columns of the fit, in the same order.

        Returns
        -------
        ndarray of shape (n, k)
            The scores, or a table of them after `set_output`.

        Raises
        ------
        NotFittedError
            If there is no model yet.
        ValueError
            If the columns are not those of the fit, or a cell is missing or infinite.

        Examples
        --------
        >>> TruncatedSVD(1).fit([[3, 4], [6, 8]]).transform([[9, 12]]).round(9).tolist()
        [[15.0]]
        """
        return _reading.on_rows(self._model().transform, *self._read(X))

    def inverse_transform(self, X: Data) -> Array:
        """Map scores back to rows.

        Parameters
        ----------
        X : array-like or table of shape (n, k)
            Scores, as `transform` returns them.

        Returns
        -------
        ndarray of shape (n, p)
            The rows that have these scores, which are dense.

        Raises
        ------
        NotFittedError
            If there is no model yet.
        ValueError
            If there are not k scores in a row, or one is missing or infinite.

        Examples
        --------
        >>> TruncatedSVD(1).fit([[3, 4], [6, 8]]).inverse_transform([[15]]).round(9).tolist()
        [[9.0, 12.0]]
        """
        rows: Array = self._model().inverse_transform(_reading.read(X)[0])
        return rows


def _deviations(cells: Data) -> FloatArray:
    """The standard deviation of each column. The model knows only sums of squares about 0."""
    return _core.diagonal_moments(read_block(cells, "X", None).in_place, None, None).deviations(True, 0)
