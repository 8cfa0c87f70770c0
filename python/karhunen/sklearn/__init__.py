"""`PCA`, which takes the place of `sklearn.decomposition.PCA`. It needs the extra `sklearn`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted, validate_data

from karhunen._base import _arguments
from karhunen._data import _input
from karhunen._pca._fit import fit
from karhunen._pca._moments import Moments
from karhunen._pca._result import PCAResult
from karhunen.sklearn import _estimator
from karhunen.sklearn._likelihood import Gaussian

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Names, Scale

__all__ = ["PCA"]

_SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_RULES = ("mle", *_arguments.RULES)
#: Up to this many columns all components cost little more than a few, so `fit` finds them for `partial_fit`.
_WHOLE_COLUMNS = 64
_FITTED = (
    "result_",
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "scale_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
)


class _Request(NamedTuple):
    """What the latest `fit` or `partial_fit` was asked for, and the type of its rows."""

    keep: Any
    scale: Scale
    names: Names | None
    dtype: type
    weighted: bool

    @property
    def to_find(self) -> Any:
        """The `n_components` for `karhunen.fit` that covers `keep`."""
        return None if self.keep in (None, "mle") else self.keep or 1


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Principal component analysis, with the parameters, attributes and methods of scikit-learn's.

    Args:
        n_components: None for min(n, p); an int; a share of the variance; "mle"; or a rule of `karhunen.fit`.
        whiten: Whether to scale each component's scores to unit variance.
        scale: True divides each column by its standard deviation. p positive numbers divide by those.
        copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state: They have no
            effect. The rows are never changed, and the fit is always converged and repeatable.

    Attributes:
        result_: The `karhunen.PCAResult`, for loadings, statistics, plots and `save`.
        scale_: What each column is divided by, shape (p,).

    >>> PCA(1).fit([[0, 0], [2, 2], [4, 4]]).explained_variance_.round(9).tolist()
    [8.0]
    """

    result_: PCAResult
    n_features_in_: int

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

    def fit(self, X: Data, y: object = None, sample_weight: Data = None) -> Self:
        """Fit the rows of `X`, shape (n, p), each as often as `sample_weight` says. Earlier rows are forgotten."""
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Data, y: object = None, sample_weight: Data = None) -> Any:
        """Fit the rows of `X`, and return their scores, shape (n, k)."""
        return self._scores(self._fit(X, sample_weight), self.result_)

    def _fit(self, X: Data, sample_weight: Data) -> Data:
        cells, names = _estimator.read(X)
        (n, p), counts = cells.shape, _estimator.read_counts(sample_weight, cells.shape[0])
        request, total = self._request_for(cells, names, counts), n if counts is None else float(counts.sum())
        _estimator.require_samples(total, request.weighted)
        _estimator.require_count(request.keep, min(max(n, int(total)), p))
        keep = request.to_find if p > _WHOLE_COLUMNS else None
        whole = _estimator.on_rows(fit, cells, names, keep, scale=request.scale, counts=counts)
        if request.keep is None and _input.is_sparse(cells) and self.svd_solver in ("auto", "arpack"):
            request = request._replace(keep=max(_estimator.most_components(whole) - 1, 1))
        fitted = _attributes(whole, request)
        self._check_columns(X, p, reset=True)
        seen = whole if p <= _WHOLE_COLUMNS else fitted["result_"]
        self.__dict__.update(fitted, _request=request, _seen=seen, n_samples_seen_=fitted["n_samples_"])
        return cells

    def partial_fit(self, X: Data, y: object = None, sample_weight: Data = None) -> Self:
        """Add any number of rows. The model is that of `fit` on all rows so far, and is solved when next used."""
        cells, names = _estimator.read(X)
        counts, seen = _estimator.read_counts(sample_weight, cells.shape[0]), self.__dict__.get("_seen")
        if seen is not None:
            self._check_columns(X, cells.shape[1], reset=False)
            names = self._request.names
        request = self._request_for(cells, names, counts)
        _estimator.require_count(request.keep, cells.shape[1])
        moments = _estimator.moments_behind(seen, self._request.dtype) if isinstance(seen, PCAResult) else seen
        moments = _estimator.on_rows((moments or Moments()).update, cells, names, counts=counts)
        if seen is None:
            self._check_columns(X, cells.shape[1], reset=True)
        for name in _FITTED:
            self.__dict__.pop(name, None)
        self.__dict__.update(_request=request, _seen=moments, n_samples_seen_=moments.n_samples)
        return self

    def __getattr__(self, name: str) -> Any:
        """Solves what `partial_fit` has summed."""
        fields = self.__dict__
        if name not in _FITTED or "_seen" not in fields or "result_" in fields:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        moments, request = fields["_seen"], fields["_request"]
        try:
            _estimator.require_samples(moments.n_samples, request.weighted)
            fitted = _attributes(moments.fit(request.to_find, scale=request.scale), request)
        except ValueError as error:
            raise NotFittedError(f"The rows given to partial_fit so far cannot be fitted. {error}") from None
        fields.update(fitted | fields)
        return fields[name]

    def _request_for(self, cells: Data, names: Names | None, counts: FloatArray | None) -> _Request:
        keep: Any = self.n_components
        if isinstance(keep, str):
            _arguments.choice(keep, "n_components, as a rule,", _RULES)
        elif isinstance(keep, (int, np.integer)):
            keep = _arguments.integer(keep, "n_components", 0)
        else:
            keep = _arguments.n_components(keep)
        _arguments.flag(self.whiten, "whiten")
        _arguments.choice(self.svd_solver, "svd_solver", _SVD_SOLVERS)
        dtype = _estimator.float_type(cells)
        return _Request(keep, _arguments.scale(self.scale, names), names, dtype, counts is not None)

    def _check_columns(self, X: Data, count: int, *, reset: bool) -> None:
        """Records or compares the columns. Plain arrays skip scikit-learn's check, which outlasts a small fit."""
        if type(X) is np.ndarray and "feature_names_in_" not in self.__dict__:
            if reset:
                self.n_features_in_ = count
            if count == self.n_features_in_:
                return
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _read(self, X: Data) -> Data:
        if "_seen" not in self.__dict__:
            check_is_fitted(self)
        cells, _ = _estimator.read(X)
        self._check_columns(X, cells.shape[1], reset=False)
        return cells

    def _model(self) -> PCAResult:
        """`result_`, with any edits that were made to the attributes: scikit-learn's users flip signs that way."""
        if "_seen" not in self.__dict__:
            check_is_fitted(self)
        pca, dtype, changes = self.result_, self._request.dtype, {}
        for name, given, fitted in (
            ("components", self.components_, pca.components),
            ("reference", self.mean_, pca.mean),
            ("scale", self.scale_, pca.scale),
            ("eigenvalues", self.explained_variance_, pca.eigenvalues),
        ):
            if not np.array_equal(given, _cast(fitted, dtype, copy=False)):
                changes[name] = _input.floats(given, f"The edited {name}")
        if not changes:
            return pca
        # A model has at least one component, so none is a row of zeros.
        components = changes.get("components", pca.components)
        components = components if len(components) else np.zeros((1, pca.n_features))
        values = changes.get("eigenvalues", ())
        values = pca._true(values, -2) if len(values) else pca._state["eigenvalues"]
        return pca._replace(
            **changes | {"components": components, "eigenvalues": values[: len(components)]}, spectrum=None
        )

    def _scores(self, cells: Data, pca: PCAResult) -> Array:
        scores: Array = _estimator.on_rows(pca.transform, cells, pca.feature_names, whiten=self.whiten)
        return scores if len(self.components_) else scores[:, :0]

    def transform(self, X: Data) -> Any:
        """The scores of the rows of `X`, shape (n, k)."""
        return self._scores(self._read(X), self._model())

    def inverse_transform(self, X: Data) -> Array:
        """The rows that have the scores `X`, shape (n, p)."""
        rows: Array = self._model().inverse_transform(_estimator.read(X)[0], whiten=self.whiten)
        return rows

    def _gaussian(self) -> Gaussian:
        pca, noise = self._model(), _noise(self.result_, self.n_components_, 1)
        deviations = np.maximum(pca._true(np.sqrt(pca._state["eigenvalues"]), 1), noise)
        if self.n_components_ == 0:
            pca, deviations = self.result_, np.array([noise])
        elif self.whiten:
            # scikit-learn's whitening stretches the components of this model too.
            deviations = np.hypot(noise, deviations * np.sqrt(deviations**2 - noise**2))
        return Gaussian(pca, deviations, noise)

    def get_covariance(self) -> Array:
        """The covariance of the rows under probabilistic PCA, in the units of X, shape (p, p)."""
        return _cast(self._gaussian().covariance(), self._request.dtype)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return _cast(self._gaussian().precision(), self._request.dtype)

    def score_samples(self, X: Data) -> FloatArray:
        """The log-likelihood of each row under probabilistic PCA, shape (n,)."""
        cells = self._read(X)
        cells = cells.toarray() if _input.is_sparse(cells) else cells
        densities: FloatArray = _estimator.on_rows(self._gaussian().log_density, cells, self._request.names)
        return densities

    def score(self, X: Data, y: object = None, sample_weight: Data = None) -> float:
        """The mean log-likelihood of the rows."""
        densities = self.score_samples(X)
        counts = _estimator.read_counts(sample_weight, len(densities))
        if counts is None:
            return float(densities.mean())
        if not counts.any():
            raise ValueError("sample_weight is zero for every row. Give at least one a weight above 0.")
        return float(np.average(densities[counts > 0], weights=counts[counts > 0]))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


def _cast(values: Array, dtype: type, *, copy: bool = True) -> Array:
    if dtype is np.float64:
        return values.copy() if copy else values
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _noise(pca: PCAResult, count: int, power: int) -> float:
    """The mean variance of the dropped components, or with `power=1` its root."""
    state, dropped = pca._state, _estimator.most_components(pca) - count
    variance = state["residual_variance" if count else "total_variance"] / dropped if dropped > 0 else 0.0
    return float(pca._true(variance if power == 2 else math.sqrt(variance), power))


def _attributes(whole: PCAResult, request: _Request) -> dict[str, Any]:
    """The values of `_FITTED`, as arrays that may be written to."""
    count = _estimator.count_components(whole, request.keep)
    pca = _estimator.with_count(whole, max(count, 1))
    if request.names is not None:
        pca = PCAResult(pca._model, request.names)
    state = pca._state
    singular_values = pca._true(np.sqrt(state["eigenvalues"] * (state["count"] - 1)), 1)
    kept = (pca.components, pca.eigenvalues, pca.explained_variance_ratio, singular_values)
    arrays = (_cast(values, request.dtype) for values in (*(x[:count] for x in kept), pca.mean, pca.scale))
    return dict(zip(_FITTED, (pca, *arrays, _noise(pca, count, 2), count, pca.n_samples), strict=True))
