"""What the estimators share whose scores are a linear map of the rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from karhunen._data import _input
from karhunen._data._containers import holds_vectors
from karhunen.sklearn import _edits, _reading

if TYPE_CHECKING:
    from karhunen._base._types import Data, Names
    from karhunen._pca._result import PCAResult
    from karhunen.sklearn._attributes import Request


class LinearEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator that scores with a `PCAResult`, and follows edits to its `components_`."""

    result_: PCAResult
    n_features_in_: int
    _request: Request
    components_ = _edits.Tracked()

    def _model(self) -> PCAResult:
        """Return the model that the attributes describe. Unless they were edited, it is `result_`."""
        raise NotImplementedError

    def _whitening(self) -> dict[str, Any]:
        """Return the options with which the model scores."""
        return {}

    def __getattr__(self, name: str) -> Any:
        """Refuse an attribute that is not set. `Tracked` ones come here too."""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _check_columns(self, X: Data, count: int, *, reset: bool) -> None:
        """Record or compare the columns. Arrays skip scikit-learn's check, which outlasts a small fit."""
        if (type(X) is not np.ndarray or X.ndim == 1) and holds_vectors(X):
            # scikit-learn would see one dimension.
            X = np.empty((0, count))
        if (type(X) is np.ndarray or _input.is_sparse(X)) and "feature_names_in_" not in self.__dict__:
            if reset:
                self.n_features_in_ = count
            if count == self.__dict__.get("n_features_in_", count):
                return
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _read(self, X: Data) -> tuple[Data, Names | None]:
        names = self._request.names if "_request" in self.__dict__ else None
        cells, _ = _reading.read(X, names)
        self._check_columns(X, cells.shape[1], reset=False)
        return cells, names

    @property
    def _n_features_out(self) -> int:
        # Asking for the attribute itself would count as a chance to edit it.
        components = self.__dict__.get("components_")
        return len(self.components_ if components is None else components)

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn that sparse rows are taken, and that float32 is kept."""
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> Any:
        """Count as an access to the arrays, for a shallow copy shares them and can edit them."""
        _edits.tracker(self).accesses += 1
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle."""
        super().__setstate__(state)
        for name in _edits.EDITABLE:
            # An unpickled array may lie in the pickle's buffer, and so could not be known to be the estimator's alone.
            if type(array := state.get(name)) is np.ndarray and not array.flags.owndata:
                self.__dict__[name] = array.copy()
