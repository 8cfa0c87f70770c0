"""`PCA`, which takes the place of `sklearn.decomposition.PCA`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from karhunen._base import _arguments
from karhunen._data import _input
from karhunen._pca import _options
from karhunen._pca._fit import fit
from karhunen._pca._result import PCAResult
from karhunen.sklearn import _attributes, _edits, _reading
from karhunen.sklearn._attributes import Request
from karhunen.sklearn._estimator import LinearEstimator
from karhunen.sklearn._history import History
from karhunen.sklearn._likelihood import Gaussian

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Names, Scale

_SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_RULES = ("mle", *_arguments.RULES)
#: Up to this many columns all components cost little more than a few, so `fit` finds them for `partial_fit`.
_WHOLE_COLUMNS = 64


class PCA(LinearEstimator):
    """Principal component analysis, with the parameters, attributes and methods of scikit-learn's.

    Parameters
    ----------
    n_components : int, float or str, optional
        A count; a share of the variance to exceed; "mle"; or a rule of `karhunen.fit`. By default, min(n, p).
    copy : bool, default True
        It has no effect, for the rows are never changed.
    whiten : bool, default False
        Whether to scale each component's scores to unit variance.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default "auto"
        It chooses no method. As in scikit-learn, `fit` keeps min(n, p) - 1 components by default with "arpack", which
        "auto" means for sparse rows.
    tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state : object
        They have no effect, for the fit is always converged and repeatable.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. p positive numbers divide by those.
    ridge : float, default 0
        Whitening divides by sqrt(explained_variance_ + ridge). It has no effect without `whiten`.

    Attributes
    ----------
    components_ : ndarray of shape (k, p)
        The principal axes, as orthonormal rows.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (k,)
        The variance along each, its share of the total, and the singular values of the centred rows.
    mean_, scale_ : ndarray of shape (p,)
        What is subtracted from each column, and what it is then divided by.
    noise_variance_ : float
        The mean variance of the dropped components.
    n_components_, n_features_in_ : int
        k and p.
    n_samples_, n_samples_seen_ : int or float
        The rows so far, each as often as its `sample_weight`.
    feature_names_in_ : ndarray of shape (p,)
        The names of the columns, if they are all text.
    result_ : karhunen.PCAResult
        The model as fitted, for loadings, statistics, plots and `save`. Edits to the attributes do not change it.

    References
    ----------
    Tipping and Bishop (1999), "Probabilistic principal component analysis".
    Minka (2000), "Automatic choice of dimensionality for PCA".

    Examples
    --------
    >>> PCA(1).fit([[0, 0], [2, 2], [4, 4]]).explained_variance_.round(9).tolist()
    [8.0]
    """

    mean_, scale_, explained_variance_ = (_edits.Tracked() for _ in range(3))
    #: The attributes that `partial_fit` leaves to be solved for.
    _FITTED: ClassVar[tuple[str, ...]] = _attributes.FITTED
    # scikit-learn's PCA takes no weights, so those meant for another step of a pipeline pass by unless requested.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    __metadata_request__partial_fit: ClassVar = {"sample_weight": False}
    __metadata_request__score: ClassVar = {"sample_weight": False}

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        scale: Scale = False,
        ridge: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.scale = scale
        self.ridge = ridge

    def fit(self, X: Data, y: object = None, sample_weight: Data = None) -> Self:
        """Fit the model. Earlier rows are forgotten.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            The rows, at least two.
        y : object, optional
            Ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row counts.

        Returns
        -------
        PCA
            This estimator.

        Raises
        ------
        ValueError
            If a parameter is not valid, a cell is missing or infinite, or there are too few rows.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_.round(9).tolist()
        [[0.6, 0.8]]
        """
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Data, y: object = None, sample_weight: Data = None) -> Any:
        """Fit the model, and project the same rows on it.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            The rows, at least two.
        y : object, optional
            Ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row counts.

        Returns
        -------
        ndarray of shape (n, k)
            The scores, or a table of them after `set_output`.

        Raises
        ------
        ValueError
            If a parameter is not valid, a cell is missing or infinite, or there are too few rows.

        Examples
        --------
        >>> PCA(1).fit_transform([[0, 0], [6, 8]]).round(9).tolist()
        [[-5.0], [5.0]]
        """
        cells = self._fit(X, sample_weight)
        return self._scores(self.result_, cells, self._request.names)

    def _fit(self, X: Data, sample_weight: Data) -> Data:
        cells, names = _reading.read(X)
        (n, p), counts = cells.shape, _reading.read_counts(sample_weight, cells.shape[0])
        request, total = self._request_for(cells, names, counts), n if counts is None else float(counts.sum())
        _attributes.require_samples(total, request.weighted)
        _attributes.require_count(request.keep, min(max(n, int(total)), p))
        keep = request.to_find if p > _WHOLE_COLUMNS else None
        whole = _reading.on_rows(fit, cells, names, keep, scale=request.scale, counts=counts)
        is_arpack = self.svd_solver == "arpack" or (self.svd_solver == "auto" and _input.is_sparse(cells))
        if request.keep is None and is_arpack:
            request = request._replace(keep=max(_attributes.most_components(whole) - 1, 1))
        fitted = _attributes.of_model(whole, request)
        self._check_columns(X, p, reset=True)
        seen = whole if p <= _WHOLE_COLUMNS else fitted["result_"]
        self.__dict__.update(fitted, _request=request, _seen=seen, n_samples_seen_=fitted["n_samples_"])
        return cells

    def partial_fit(self, X: Data, y: object = None, sample_weight: Data = None) -> Self:
        """Add rows. The model is that of all rows so far, and is solved when it is next used.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            One row or more, with the columns of the earlier ones.
        y : object, optional
            Ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row counts.

        Returns
        -------
        PCA
            This estimator.

        Raises
        ------
        ValueError
            If the rows are not valid, or an earlier `fit` of over 64 columns dropped components.

        Examples
        --------
        >>> PCA(1).partial_fit([[0, 0]]).partial_fit([[6, 8]]).components_.round(9).tolist()
        [[0.6, 0.8]]
        """
        self._add(X, sample_weight, self.__dict__.get("_seen"))
        return self

    def _add(self, X: Data, sample_weight: Data, seen: Any) -> Data:
        """Add rows to those that were `seen`, and return their cells."""
        cells, names = _reading.read(X, None if seen is None else self._request.names)
        counts = _reading.read_counts(sample_weight, cells.shape[0])
        if seen is not None:
            self._check_columns(X, cells.shape[1], reset=False)
            names = self._request.names
        request = self._request_for(cells, names, counts)
        _attributes.require_count(request.keep, cells.shape[1])
        if isinstance(seen, PCAResult):
            seen = _attributes.moments_behind(seen, self._request.dtype)
        history = _reading.on_rows((seen or History()).update, cells, names, counts=counts)
        if seen is None:
            self._check_columns(X, cells.shape[1], reset=True)
        for name in self._FITTED:
            self.__dict__.pop(name, None)
        self.__dict__.update(_request=request, _seen=history, n_samples_seen_=history.n_samples)
        return cells

    def _solve(self, history: History, request: Request) -> dict[str, Any]:
        """Return the values of `_FITTED` for the rows so far."""
        _attributes.require_samples(history.n_samples, request.weighted)
        return _attributes.of_model(history.fit(request.to_find, scale=request.scale), request)

    def __getattr__(self, name: str) -> Any:
        """Solve what `partial_fit` has summed."""
        fields = self.__dict__
        if name not in self._FITTED or "_seen" not in fields or "result_" in fields:
            return super().__getattr__(name)
        try:
            fitted = self._solve(fields["_seen"], fields["_request"])
        except ValueError as error:
            raise NotFittedError(f"The rows given to partial_fit so far cannot be fitted. {error}") from None
        fields.update(fitted | fields)
        return fields[name]

    def _request_for(self, cells: Data, names: Names | None, counts: FloatArray | None) -> Request:
        keep: Any = self.n_components
        if isinstance(keep, str):
            _arguments.choice(keep, "n_components, as a rule,", _RULES)
        elif isinstance(keep, (int, np.integer)):
            keep = _arguments.integer(keep, "n_components", 0)
        else:
            keep = _arguments.n_components(keep)
        _arguments.flag(self.whiten, "whiten")
        _arguments.choice(self.svd_solver, "svd_solver", _SVD_SOLVERS)
        _arguments.number(self.ridge, "ridge")
        dtype = _reading.float_type(cells)
        keep = _attributes.share_to_exceed(keep, dtype) if isinstance(keep, float) else keep
        return Request(keep, _options.scale(self.scale, names), names, dtype, counts is not None)

    def _model(self) -> PCAResult:
        """Return the model that the attributes describe. Unless they were edited, it is `result_`."""
        fields = self.__dict__
        if "_seen" in fields:
            _ = self.result_  # This solves what `partial_fit` has summed.
        elif fields.get("components_") is None or fields.get("mean_") is None:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call fit, or set components_ and mean_."
            )
        return _edits.tracker(self).model(fields, _edits.EDITABLE)

    def _require_variances(self) -> None:
        count, variances = self._n_features_out, len(self.__dict__.get("explained_variance_", ()))
        if variances < count:
            raise ValueError(f"explained_variance_ has {variances} values, but there are {count} components. Set it.")

    def _whitening(self) -> dict[str, Any]:
        """Return the options with which the model scores."""
        if not _arguments.flag(self.whiten, "whiten"):
            return {}
        self._require_variances()
        return {"whiten": True, "ridge": self.ridge} if self.ridge else {"whiten": True}

    def _scores(self, pca: PCAResult, cells: Data, names: Names | None) -> Array:
        scores: Array = _reading.on_rows(pca.transform, cells, names, **self._whitening())
        return scores if self._n_features_out else scores[:, :0]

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
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]]).round(9).tolist()
        [[10.0]]
        """
        pca = self._model()
        return self._scores(pca, *self._read(X))

    def inverse_transform(self, X: Data) -> Array:
        """Map scores back to rows.

        Parameters
        ----------
        X : array-like or table of shape (n, k)
            Scores, as `transform` returns them.

        Returns
        -------
        ndarray of shape (n, p)
            The rows that have these scores.

        Raises
        ------
        NotFittedError
            If there is no model yet.
        ValueError
            If there are not k scores in a row, or one is missing or infinite.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).inverse_transform([[10]]).round(9).tolist()
        [[9.0, 12.0]]
        """
        rows: Array = self._model().inverse_transform(_reading.read(X)[0], **self._whitening())
        return rows

    def _noise(self) -> float:
        """Return the root of `noise_variance_`, which the model knows even where the variance is out of range."""
        if (fitted := self.__dict__.get("result_")) is not None:
            count = fitted.n_components if self._n_features_out else 0
            if self.noise_variance_ == _attributes.noise(fitted, count, 2):
                return _attributes.noise(fitted, count, 1)
        return math.sqrt(_arguments.number(self.noise_variance_, "noise_variance_"))

    def _gaussian(self) -> Gaussian:
        pca, noise = self._model(), self._noise()
        self._require_variances()
        variances = pca._state["eigenvalues"] * (self._n_features_out > 0)
        deviations = np.maximum(pca._true(np.sqrt(variances), 1), noise)
        signal = np.sqrt(deviations - noise) * np.sqrt(deviations + noise)
        if self.whiten:
            # scikit-learn's whitening stretches the components of this model too.
            signal *= deviations
            deviations = np.hypot(signal, noise)
        is_edited = pca is not self.__dict__.get("result_")
        return Gaussian.of_loadings(pca, signal, noise) if is_edited else Gaussian(pca, deviations, noise)

    def _like_components(self, matrix: FloatArray) -> Array:
        return _attributes.cast(matrix, _reading.float_type(np.asarray(self.components_)), copy=False)

    def get_covariance(self) -> Array:
        """Compute the covariance of the rows under probabilistic PCA.

        Returns
        -------
        ndarray of shape (p, p)
            In the units of X, whatever `scale` is.

        Raises
        ------
        NotFittedError
            If there is no model yet.

        Examples
        --------
        >>> pca = PCA(1).fit([[2, 0], [-2, 0], [0, 1], [0, -1], [0, 0]])
        >>> pca.get_covariance().diagonal().round(9).tolist()
        [2.0, 0.5]
        """
        return self._like_components(self._gaussian().covariance())

    def get_precision(self) -> Array:
        """Compute the inverse of `get_covariance()`.

        Returns
        -------
        ndarray of shape (p, p)
            In the units of X, whatever `scale` is.

        Raises
        ------
        NotFittedError
            If there is no model yet.
        numpy.linalg.LinAlgError
            If the covariance is singular.

        Examples
        --------
        >>> pca = PCA(1).fit([[2, 0], [-2, 0], [0, 1], [0, -1], [0, 0]])
        >>> pca.get_precision().diagonal().round(9).tolist()
        [0.5, 2.0]
        """
        return self._like_components(self._gaussian().precision())

    def score_samples(self, X: Data) -> FloatArray:
        """Compute the log-likelihood of each row under probabilistic PCA.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            Rows with the columns of the fit, in the same order.

        Returns
        -------
        ndarray of shape (n,)
            It is -inf if the model's covariance is singular.

        Raises
        ------
        NotFittedError
            If there is no model yet.
        ValueError
            If the columns are not those of the fit, or a cell is missing or infinite.

        Examples
        --------
        >>> pca = PCA(1).fit([[2, 0], [-2, 0], [0, 1], [0, -1], [0, 0]])
        >>> pca.score_samples([[0, 0], [2, 0]]).round(4).tolist()
        [-1.8379, -2.8379]
        """
        densities: FloatArray = _reading.on_rows(self._gaussian().log_density, *self._read(X))
        return densities

    def score(self, X: Data, y: object = None, sample_weight: Data = None) -> float:
        """Compute the mean log-likelihood of the rows under probabilistic PCA.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            Rows with the columns of the fit, in the same order.
        y : object, optional
            Ignored.
        sample_weight : array-like of shape (n,), optional
            How often each row counts.

        Returns
        -------
        float
            The weighted mean of `score_samples(X)`.

        Raises
        ------
        NotFittedError
            If there is no model yet.
        ValueError
            If the columns are not those of the fit, a cell is missing or infinite, or all weights are 0.

        Examples
        --------
        >>> pca = PCA(1).fit([[2, 0], [-2, 0], [0, 1], [0, -1], [0, 0]])
        >>> round(pca.score([[0, 0], [2, 0]]), 4)
        -2.3379
        """
        densities = self.score_samples(X)
        counts = _reading.read_counts(sample_weight, len(densities))
        if counts is None:
            return float(densities.mean())
        if not counts.any():
            raise ValueError("sample_weight is zero for every row. Give at least one a weight above 0.")
        return float(np.average(densities[counts > 0], weights=counts[counts > 0]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle, which may be of a release that had no `ridge`."""
        super().__setstate__({"ridge": 0.0} | state)
