"""`Transformer`, which makes an estimator of any function that fits rows."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from karhunen._base._messages import brief
from karhunen._data import _frames, _input
from karhunen._pca._fit import fit
from karhunen.sklearn import _reading

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from karhunen._base._types import Array, Data

_SPARSE_FITS = ("fit", "fit_ica", "fit_kernel", "fit_pursuit")


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A fit of rows as a scikit-learn estimator, whose parameters are the fit's options.

    Parameters
    ----------
    function : callable, default karhunen.fit
        It takes the rows and returns a result that has `transform`.
    **options
        They go to `function`. `set_params`, and so a grid search, can also set those that are not given here.

    Attributes
    ----------
    result_ : object
        What `function` returned.
    n_features_in_ : int
        p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the columns, if they are all text.

    Examples
    --------
    >>> import karhunen as kl
    >>> step = Transformer(kl.fit, n_components=1, missing="fit")
    >>> step.fit([[0, 0], [3, 4], [6, 8]]).transform([[9, np.nan]]).round(6).tolist()
    [[10.0]]
    """

    def __init__(self, function: Callable[..., Any] = fit, **options: Any) -> None:
        self.function = function
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the function and the options that were given.

        Parameters
        ----------
        deep : bool, default True
            It has no effect, for no parameter is an estimator.

        Returns
        -------
        dict
            The value of each parameter.

        Examples
        --------
        >>> sorted(Transformer(scale=True).get_params())
        ['function', 'scale']
        """
        return {"function": self.function, **self._options}

    def set_params(self, **params: Any) -> Self:
        """Set the function, or any option that it has.

        Parameters
        ----------
        **params
            The new values.

        Returns
        -------
        Transformer
            This estimator.

        Raises
        ------
        ValueError
            If the function has no such option.

        Examples
        --------
        >>> Transformer().set_params(n_components=3).n_components
        3
        """
        function = params.pop("function", self.function)
        if unknown := [name for name in params if name not in self._options and not _takes(function, name)]:
            raise ValueError(f"Invalid parameter {unknown[0]!r} for {self}: its function has no such option.")
        self.function, self._options = function, self._options | params
        return self

    def __getattr__(self, name: str) -> Any:
        """Show the options as attributes, as scikit-learn does all parameters."""
        if name not in self.__dict__.get("_options", ()):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._options[name]

    def __setattr__(self, name: str, value: Any) -> None:
        """Let an assignment set an option."""
        if "_options" in self.__dict__ and (name in self._options or name in _parameters(self.function)):
            name, value = "_options", self._options | {name: value}
        super().__setattr__(name, value)

    def fit(self, X: Data, y: object = None, **rowwise: Any) -> Self:
        """Call the function on the rows.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n, p)
            At least two rows. A table reaches the function as it is.
        y : object, optional
            Ignored.
        **rowwise
            Options of the function that have a value for each row, such as `weights`.

        Returns
        -------
        Transformer
            This estimator.

        Raises
        ------
        TypeError
            If the function lacks an option, or its result cannot score rows.
        ValueError
            If the function refuses the rows or an option.

        Examples
        --------
        >>> Transformer().fit([[0], [3], [9]], counts=[2, 1, 0]).result_.mean.round(9).tolist()
        [1.0]
        """
        if not callable(self.function):
            raise TypeError(f"function must be a fit, such as karhunen.fit, but is {brief(self.function)}.")
        rows = self._read(X, least=2)
        result = self.function(rows, **self._options, **rowwise)
        if not hasattr(result, "transform"):
            raise TypeError(f"function returned a {type(result).__name__}, which has no transform. Pass a fit of rows.")
        fills = self._options.get("missing") == "fit" and _takes(result.transform, "missing")
        scoring = {"missing": "fit"} if fills else {}
        if self._options.get("missing") == "drop":
            # Any row may have a gap, so one of zeros stands in to show how many scores there are.
            sample = np.zeros((1, rows.shape[1]))
        else:
            sample = _safe_indexing(rows.tocsr() if _input.is_sparse(rows) else rows, slice(0, 1))
        count = np.shape(result.transform(sample, **scoring))[1]
        validate_data(self, rows, skip_check_array=True)
        self.result_, self._scoring, self._n_features_out = result, scoring, count
        return self

    def _read(self, X: Data, least: int) -> Data:
        """Return a table as it is, for a fit may use its categories, and anything else as checked numbers."""
        if _frames.is_frame(X):
            return X
        tags = self.__sklearn_tags__().input_tags
        return check_array(
            _reading.read(X)[0],
            accept_sparse=tags.sparse,
            ensure_all_finite="allow-nan" if tags.allow_nan else True,
            ensure_min_samples=least,
            input_name="X",
        )

    def transform(self, X: Data) -> Any:
        """Score rows with the result. After a fit with `missing="fit"` they may have gaps too.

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
            If there is no result yet.
        ValueError
            If the columns are not those of the fit, or the result refuses the rows.

        Examples
        --------
        >>> Transformer(n_components=1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]]).round(9).tolist()
        [[10.0]]
        """
        check_is_fitted(self)
        rows = self._read(X, least=1)
        validate_data(self, rows, reset=False, skip_check_array=True)
        return _as_array(self.result_.transform(rows, **self._scoring))

    @available_if(lambda self: not hasattr(self, "result_") or hasattr(self.result_, "inverse_transform"))  # type: ignore[untyped-decorator]
    def inverse_transform(self, X: Data) -> Array:
        """Map scores back to rows. A fitted estimator has this method only if its result does.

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
            If there is no result yet.
        ValueError
            If there are not k scores in a row, or one is missing or infinite.

        Examples
        --------
        >>> Transformer(n_components=1).fit([[0, 0], [3, 4], [6, 8]]).inverse_transform([[10]]).round(9).tolist()
        [[9.0, 12.0]]
        """
        check_is_fitted(self)
        return _as_array(self.result_.inverse_transform(_as_array(X)))

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn whether gaps and sparse rows are taken, and whether a search must split the columns too."""
        tags, missing = super().__sklearn_tags__(), self._options.get("missing")
        name = getattr(self.function, "__name__", None)
        tags.input_tags.pairwise = name == "fit_mds" or self._options.get("kernel") == "precomputed"
        tags.input_tags.allow_nan = name == "fit_mds" or missing in ("fit", "drop")
        tags.input_tags.sparse = name in _SPARSE_FITS and not (tags.input_tags.allow_nan or tags.input_tags.pairwise)
        return tags


def _as_array(rows: Data) -> Array:
    return _input.read_rows(rows).array()


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters if callable(function) else {}


def _takes(function: Any, name: str) -> bool:
    """Whether `function` can be called with an option of this name."""
    parameters = _parameters(function)
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
