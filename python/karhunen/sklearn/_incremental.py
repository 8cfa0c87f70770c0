"""`IncrementalPCA`, which takes the place of `sklearn.decomposition.IncrementalPCA`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import UNUSED

from karhunen._base import _arguments
from karhunen.sklearn import _attributes
from karhunen.sklearn._pca import PCA

if TYPE_CHECKING:
    from karhunen._base._types import Data, Scale
    from karhunen.sklearn._attributes import Request
    from karhunen.sklearn._history import History

#: scikit-learn's batches have this many rows for each column by default.
_BATCH_ROWS_PER_COLUMN = 5


class IncrementalPCA(PCA):
    """PCA of rows that come in batches, with the parameters, attributes and methods of scikit-learn's.

    Nothing is truncated between batches, so the model is that of `PCA` for all rows so far, in any order and batches.

    Parameters
    ----------
    n_components : int, float or str, optional
        As for `PCA`. By default, as many as the first batch has rows, and at most p.
    whiten : bool, default False
        Whether to scale each component's scores to unit variance.
    copy : bool, default True
        It has no effect, for the rows are never changed.
    batch_size : int, optional
        The rows of a batch of `fit`, by default 5 p. It decides the default of `n_components`, and nothing else.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. p positive numbers divide by those.
    ridge : float, default 0
        Whitening divides by sqrt(explained_variance_ + ridge). It has no effect without `whiten`.

    Attributes
    ----------
    var_ : ndarray of shape (p,)
        The variance of each column, divided by n. The estimator also has all attributes of `PCA`.
    batch_size_ : int
        The batch size of the latest `fit`.

    Examples
    --------
    >>> pca = IncrementalPCA(1).partial_fit([[0, 0], [2, 2]]).partial_fit([[4, 4]])
    >>> pca.explained_variance_.round(9).tolist(), pca.n_samples_seen_
    ([8.0], 3)
    """

    svd_solver = "full"
    _first_rows: float
    _FITTED: ClassVar = (*_attributes.FITTED, "var_")
    __metadata_request__partial_fit: ClassVar = {"check_input": UNUSED}

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        scale: Scale = False,
        ridge: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.scale = scale
        self.ridge = ridge

    def _fit(self, X: Data, sample_weight: Data) -> Data:
        batch = None if self.batch_size is None else _arguments.integer(self.batch_size, "batch_size", 1)
        # The rows go to a new estimator, so that this one stays as it was if they cannot be fitted.
        fresh = IncrementalPCA(self.n_components, whiten=self.whiten, scale=self.scale, ridge=self.ridge)
        cells = fresh._add(X, sample_weight, None)
        fresh._first_rows = batch = batch or _BATCH_ROWS_PER_COLUMN * cells.shape[1]
        fitted = fresh._solve(fresh._seen, fresh._request)
        self._check_columns(X, cells.shape[1], reset=True)
        self.__dict__.update(fitted, _request=fresh._request, _seen=fresh._seen, n_samples_seen_=fitted["n_samples_"])
        self.batch_size_, self._first_rows = batch, min(batch, fitted["n_samples_"])
        return cells

    def partial_fit(  # type: ignore[override]
        self, X: Data, y: object = None, check_input: bool = True, sample_weight: Data = None
    ) -> Self:
        """Add rows. The model is that of all rows so far, and is solved when it is next used.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            One row or more, with the columns of the earlier ones.
        y : object, optional
            Ignored.
        check_input : bool, default True
            It has no effect, for the rows are checked while they are summed.
        sample_weight : array-like of shape (n,), optional
            How often each row counts.

        Returns
        -------
        IncrementalPCA
            This estimator.

        Raises
        ------
        ValueError
            If a parameter is not valid, the columns are not the earlier ones, or a cell is missing or infinite.

        Examples
        --------
        >>> IncrementalPCA(1).partial_fit([[0, 0]]).partial_fit([[6, 8]]).components_.round(9).tolist()
        [[0.6, 0.8]]
        """
        self._add(X, sample_weight, self.__dict__.get("_seen"))
        self._first_rows = self.__dict__.get("_first_rows") or self.n_samples_seen_
        return self

    def _solve(self, history: History, request: Request) -> dict[str, Any]:
        if request.keep is None and self._first_rows < min(history.n_features, history.n_samples):
            # As in scikit-learn, later batches do not make the scores wider.
            request = request._replace(keep=max(int(self._first_rows), 1))
        fitted = super()._solve(history, request)
        pca = fitted["result_"]
        deviations = pca._true(np.sqrt(pca._state["variances"] * (1 - 1 / pca.n_samples)), 1) * pca.scale
        with np.errstate(over="ignore"):
            return fitted | {"var_": np.square(deviations)}
