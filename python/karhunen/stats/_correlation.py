"""What the sampling theory of a correlation fit needs to know of its correlation matrix R.

Standardising divides by deviations that are themselves estimates. Their errors have covariances in proportion to the
squared correlations, R∘R, so those enter every variance. A model that dropped components no longer holds all of R. It
still knows the dropped part's diagonal, its sum of squares, and that it is orthogonal to the kept components. The
matrix here has those properties, and is R itself if the dropped eigenvalues are equal or none was dropped.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from karhunen._analysis._linear import product

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray
    from karhunen._pca._result import PCAResult

#: Columns that were standardised in float32 have variances this close to each other. No others do.
_EQUAL_VARIANCES = 1e-5
#: A column with less than this share of its length outside the kept components has nothing there but rounding.
_OUTSIDE = 1e-12
#: R is formed about this many cells at a time.
_BLOCK_CELLS = 1 << 21


def common_variance(pca: PCAResult) -> float | None:
    """The variance of every column that varies, if they were standardised by the fit or before it. Otherwise None."""
    state = pca._state
    variances = state["variances"]
    largest = float(variances.max())
    if not largest or state["standardized"]:
        return largest or None
    # Standardising with another ddof than the fit's leaves n / (n - 1), or its inverse.
    if state["exponent"] or abs(largest - 1) > 1 / (state["effective_size"] - 1) + _EQUAL_VARIANCES:
        return None
    varying = variances[variances > 0]
    return largest if len(varying) > 1 and varying.min() > largest * (1 - _EQUAL_VARIANCES) else None


class Correlations(NamedTuple):
    """R = diag(`diagonal`) + `left` @ `right`, whose squared entries lack the outer product of `unseen` with itself."""

    diagonal: FloatArray
    left: FloatArray
    right: FloatArray
    unseen: FloatArray

    @classmethod
    def of(cls, pca: PCAResult, eigenvalues: FloatArray, unit: float) -> Correlations:
        """The matrix with the components of `pca` and these eigenvalues. `unit` is the variance of its columns."""
        vectors, nothing = pca.components, np.zeros(pca.n_features)
        if not pca._state["residual_variance"] or pca.n_components == pca.n_features:
            return cls(nothing, vectors.T * eigenvalues, vectors, nothing)
        # The dropped part is taken as P Ψ P, where P projects off the kept components and Ψ is diagonal.
        squares = np.square(vectors)
        unique = (
            np.maximum(pca._state["variances"] - np.einsum("i,ij->j", pca._state["eigenvalues"], squares), 0) / unit
        )
        diagonal = unique / np.maximum(1 - squares.sum(axis=0), _OUTSIDE)
        scaled = vectors * diagonal
        core = product(scaled, vectors.T) + np.diag(eigenvalues)
        left, right = np.vstack([vectors, scaled]).T, np.vstack([product(core, vectors) - scaled, -vectors])
        # What that leaves of the dropped part's sum of squares, if it is known, is spread as the unique variances are.
        if pca._state["spectrum"] is None and pca._state["estimate"] is None:
            return cls(diagonal, left, right, nothing)
        total, shares, _ = pca._dropped_powers("The sampling error of a correlation fit")
        lacking = max(shares * (total / unit) ** 2 - (diagonal * unique).sum(), 0)
        return cls(diagonal, left, right, unique * (np.sqrt(lacking) / (unique.sum() or 1)))

    def squares(self, rows: slice) -> FloatArray:
        """These rows of R∘R."""
        block = product(self.left[rows], self.right)
        block[np.arange(len(block)), np.arange(len(self.diagonal))[rows]] += self.diagonal[rows]
        return np.square(block, out=block) + np.outer(self.unseen[rows], self.unseen)

    def bilinear_forms(self, weights: FloatArray) -> FloatArray:
        """The matrix W (R∘R) Wᵀ, for W = `weights`."""
        size, rank = self.left.shape
        if size * (rank + len(weights)) < rank * rank * len(weights):
            step = max(_BLOCK_CELLS // size, 1)
            blocks = (slice(start, start + step) for start in range(0, size, step))
            return product(sum(product(weights[:, rows], self.squares(rows)) for rows in blocks), weights.T)  # type: ignore[arg-type]
        # With few components it is quicker to take the trace of diag(w) R diag(u) R from the factors of R.
        small = np.array([product(self.right * w, self.left) for w in weights])
        crossed = self.diagonal * (self.diagonal + 2 * np.einsum("ij,ji->i", self.left, self.right))
        unseen = np.einsum("ij,j->i", weights, self.unseen)
        forms: FloatArray = np.einsum("aij,bji->ab", small, small)
        forms += product(weights * crossed, weights.T) + np.outer(unseen, unseen)
        return forms

    def quadratic_forms(self, weights: FloatArray) -> FloatArray:
        """The value of wᵀ (R∘R) w for each row w of `weights`."""
        size, rank = self.left.shape
        forms = np.zeros(len(weights))
        if size * (rank + len(weights)) < rank * rank * len(weights):
            step = max(_BLOCK_CELLS // size, 1)
            for rows in (slice(start, start + step) for start in range(0, size, step)):
                forms += np.einsum("ij,ij->i", product(weights[:, rows], self.squares(rows)), weights)
            return forms
        # With few components it is quicker to take the trace of (diag(w) R)² from the factors of R.
        for i, w in enumerate(weights):
            small = product(self.right * w, self.left)
            forms[i] = np.einsum("ij,ji->", small, small)
        crossed = self.diagonal * (self.diagonal + 2 * np.einsum("ij,ji->i", self.left, self.right))
        forms += np.einsum("ij,ij,j->i", weights, weights, crossed) + np.einsum("ij,j->i", weights, self.unseen) ** 2
        return forms
