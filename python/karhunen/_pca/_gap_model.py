"""The model of the rows that a fit around gaps rests on."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from karhunen._saving import StoredRecord
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray

NAMES = ("covariance", "factors")


class GapModel(StoredRecord):
    """The estimator that a fit with gaps or cell weights used. Its result fills gaps under this model.

    Attributes
    ----------
    name : {"covariance", "factors"}
        EM for the covariance matrix, or a variational Bayes factor model.
    rank : int
        The number of factors, or of the directions of the covariance. It does not depend on `n_components`.
    ridge : float
        The share of each column's variance that was added in the regressions of "covariance". With 0, that is the
        maximum-likelihood estimate.
    shared_rows : float
        The rows that two columns have in common, as a harmonic mean over the pairs. Tests take it for n.

    Examples
    --------
    >>> import karhunen as kl, numpy as np
    >>> X = np.random.default_rng(0).standard_normal((500, 3))
    >>> X[:100, 0] = np.nan
    >>> kl.fit(X, missing="fit").gap_model
    GapModel(name='covariance', rank=3, ridge=0, shared_rows=428.571)
    """

    name: Literal["covariance", "factors"]
    rank: int
    ridge: float
    shared_rows: float
    #: A normal distribution in the model's own units: the mean, a row of loadings for each factor, and the deviation of
    #: each column's noise. The mean is NaN in a column in which nothing was observed.
    _mean: FloatArray
    _loadings: FloatArray
    _noise: FloatArray

    _SAVED: ClassVar = {
        "name": saved.TEXT,
        "rank": saved.Field("i", 0, 0),
        "ridge": saved.SHARE,
        "shared_rows": saved.VARIANCE,
        "mean": saved.Field("f", 1, -saved.LARGE, saved.LARGE, nan=True),
        "loadings": saved.Field("f", 2, -saved.LARGE, saved.LARGE),
        "noise": saved.VARIANCES,
    }

    def _check_saved(self) -> None:
        saved.require(self.name in NAMES, "gap_model has an unknown name.")
        agree = self._mean.shape == self._noise.shape == self._loadings.shape[1:]
        saved.require(agree, "The shapes of the arrays of gap_model do not agree.")

    def __repr__(self) -> str:
        return self._describe("name", "rank", "ridge", "shared_rows")
