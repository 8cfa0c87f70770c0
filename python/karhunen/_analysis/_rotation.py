"""Rotations of loadings towards simple structure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._base import _arguments
from karhunen._base._immutable import checked_fields, derived
from karhunen._base._units import times_power
from karhunen._data import _frames, _input
from karhunen._data._display import Table, feature_labels
from karhunen._pca import _gaps, _scoring
from karhunen._pca._result import PCAResult, naming
from karhunen._saving import Result
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import Data, FloatArray, Names

_OBLIQUE = ("promax", "oblimin")
#: The γ of each orthomax criterion. Promax starts from varimax, and oblimin has none.
_GAMMAS = {"varimax": 1.0, "quartimax": 0.0, "promax": 1.0, "oblimin": None}
_PROMAX_POWER = 4
#: Loadings below this share of their column's deviation are rounding, which normalising must not blow up.
_ROUNDING = 1e-14
#: Oblique factors are taken to be dependent beyond this condition number, where their correlations round to 1.
_MOST_CONDITION = 1e7
#: A tall matrix is factorised about this many cells at a time, for Ctrl-C cannot interrupt LAPACK.
_BLOCK_CELLS = 1 << 17


class Rotation(naming.Named, Result):
    """Rotated loadings, as `rotate` returns them, for p columns and k factors in order of variance.

    Attributes
    ----------
    matrix : ndarray of shape (k, k)
        The unrotated loadings times it are `loadings`.
    unrotated : ndarray of shape (p, k), or None
        The loadings that were rotated, if they were given without a model.
    pca : PCAResult or None
        The model that was rotated.
    method : str
        As given to `rotate`.
    normalize : bool
        As given to `rotate`.
    feature_names : tuple or None
        The names of the columns.
    component_names : tuple of str
        PC1, PC2, ..., or those that `rename` gave.
    """

    matrix: FloatArray
    unrotated: FloatArray | None
    pca: PCAResult | None
    method: str
    normalize: bool
    feature_names: Names | None

    def __init__(self, fields: Mapping[str, Any]) -> None:
        pca = fields.get("pca")
        has_model = isinstance(pca, PCAResult)
        source = pca.components.T if isinstance(pca, PCAResult) else np.atleast_2d(fields.get("unrotated", ()))
        size, count = source.shape[:2]
        kinds = {
            "pca": PCAResult | None,
            "unrotated": type(None) if has_model else [max(size, 1), max(count, 1)],
            "matrix": [count, count],
            "method": str,
            "normalize": bool,
            "feature_names": tuple | None,
            "_names": tuple | None,
        }
        super().__init__(checked_fields(fields, kinds, "Rotation"))
        _arguments.choice(self.method, "method", _GAMMAS)
        _input.finite(self.matrix, "matrix")
        if self.feature_names is not None and len(self.feature_names) != size:
            raise ValueError(f"A Rotation of {size} columns cannot have {len(self.feature_names)} feature_names.")
        if self._names is not None:
            naming.checked_names(self._names, count)

    def _with_signs(self, signs: FloatArray) -> Rotation:
        return Rotation({**self.__dict__, "matrix": self.matrix * signs + 0.0})

    def _with_names(self, names: tuple[str, ...]) -> Rotation:
        return Rotation({**self.__dict__, "_names": names})

    @derived
    def _own(self) -> tuple[FloatArray, FloatArray, int]:
        """The loadings and the structure over 2**exponent, where their squares are in range, and that exponent."""
        unrotated, exponent = _in_range(self.unrotated if self.pca is None else self.pca)
        return *_pattern_and_structure(unrotated, self.matrix, self.method), exponent

    @derived
    def _variances(self) -> FloatArray:
        return _variances(*self._own[:2])

    @derived
    def loadings(self) -> FloatArray:
        """The weight of each factor in each column (the pattern matrix), shape (p, k)."""
        return times_power(self._own[0], self._own[2])

    @derived
    def structure(self) -> FloatArray:
        """The covariance of each scaled column with each factor, shape (p, k). Unless oblique, it is `loadings`."""
        return times_power(self._own[1], self._own[2])

    @derived
    def correlations(self) -> FloatArray:
        """Of each column with each factor, shape (p, k). Loadings without a model are taken to be correlations."""
        if self.pca is None:
            return self.structure
        return np.clip(_pattern_and_structure(self.pca.correlations, self.matrix, self.method)[1], -1, 1)

    @derived
    def communalities(self) -> FloatArray:
        """The share of each column's variance that the factors keep, shape (p,). No rotation changes it."""
        if self.pca is not None:
            return self.pca.communalities
        return times_power(np.einsum("ij,ij->i", *self._own[:2]), 2 * self._own[2])

    @derived
    def factor_correlations(self) -> FloatArray:
        """The correlations of the rotated scores, shape (k, k): the identity unless the rotation is oblique."""
        if self.method not in _OBLIQUE:
            return np.eye(len(self.matrix))
        axes = np.linalg.inv(self.matrix)
        correlations: FloatArray = np.clip(axes @ axes.T, -1, 1)
        np.fill_diagonal(correlations, 1)
        return correlations

    @derived
    def variances(self) -> FloatArray:
        """The variance that each factor accounts for, descending, shape (k,). They sum to the kept eigenvalues."""
        return times_power(self._variances, 2 * self._own[2])

    @property
    def _shares(self) -> FloatArray:
        """Each factor's share of the model's total variance."""
        kept = self._model("A share").cumulative_variance_ratio[-1]
        shares: FloatArray = self._variances * (kept / (self._variances.sum() or 1))
        return shares

    @property
    def n_components(self) -> int:
        """The number of factors, k."""
        return len(self.matrix)

    def _model(self, purpose: str) -> PCAResult:
        if self.pca is None:
            raise ValueError(f"{purpose} needs a model, but only loadings were rotated. Use kl.rotate(kl.fit(X, k)).")
        return self.pca

    @derived
    def _scorer(self) -> PCAResult:
        """A stand-in model whose whitened scores are the rotated ones."""
        pca = self._model("Scoring rows")
        weights: Any = np.linalg.solve(self.matrix, _linear.whitening(pca))
        return _linear.scorer(pca, weights)._annotated(self.component_names, None)

    def transform(self, X: Data, *, missing: Literal["raise", "fit"] = "raise") -> Data:
        """Score rows on the rotated factors, which have unit variance on the rows that were fitted.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n, p), or one row
            The rows.
        missing : {"raise", "fit"}, default "raise"
            "fit" fills gaps as the model's `impute` does.

        Returns
        -------
        ndarray or table of shape (n, k)
            The scores. A table gives a table with the columns `component_names`.

        Raises
        ------
        ValueError
            If only loadings were rotated, or `X` has other columns than the model or a gap without leave.

        Examples
        --------
        >>> import karhunen as kl
        >>> X = np.random.default_rng(0).standard_normal((50, 4))
        >>> rotate(kl.fit(X, 2)).transform(X).std(axis=0, ddof=1).round(9).tolist()
        [1.0, 1.0]
        """
        if missing != "raise" and _gaps.allows_gaps(missing):
            # The stand-in has other components, so the model itself must fill the gaps.
            pca = self._model("Scoring rows")
            rows, gaps = _scoring.filled(pca, _scoring.read_features(pca, X, sparse=True))
            if gaps is not None:
                return rows.wrap(self._scorer.transform(rows.cells, whiten=True), self.component_names)
        return self._scorer.transform(X, whiten=True)

    def table(
        self,
        name: Literal["loadings", "structure", "correlations", "factor_correlations", "matrix"] = "loadings",
        *,
        sort: bool = False,
        blank: float | None = None,
    ) -> Table:
        """Label an attribute with the columns and the factors.

        Parameters
        ----------
        name : {"loadings", "structure", "correlations", "factor_correlations", "matrix"}, default "loadings"
            The attribute.
        sort : bool, default False
            Whether to group the columns by the factor on which they load most.
        blank : float, optional
            Entries below this magnitude are left empty, as NaN.

        Returns
        -------
        Table
            A column for each factor. With `sort` or `blank` it is a table for a paper, with the communalities beside it
            and the variances below.

        Raises
        ------
        ValueError
            If `name` is none of those, or a square table is to be sorted or blanked.

        Examples
        --------
        >>> rotate([[0.1, 0.7], [0.9, 0.0], [0.8, 0.0]]).table(sort=True, blank=0.3).index
        (1, 2, 0, 'variance')
        """
        _arguments.choice(name, "name", ("loadings", "structure", "correlations", "factor_correlations", "matrix"))
        for_paper = naming.is_for_paper(name, sort, blank)
        factors, values = self.component_names, getattr(self, name)
        title = f"{name.replace('_', ' ').capitalize()} after {self.method} rotation"
        if name in ("factor_correlations", "matrix"):
            return Table(values, factors, factors, title, "component")
        table = Table(values, feature_labels(self.feature_names, len(values)), factors, title, "feature")
        if not for_paper:
            return table
        shares = None if self.pca is None else self._shares
        return naming.paper_table(table, self.communalities, self.variances, shares, sort, blank)

    def summary(self) -> Table:
        """List the loadings.

        Returns
        -------
        Table
            A row for each column, with the factors' variances below.
        """
        table, shown = self.table(), self.n_components <= 12
        lines = {"Variances": [f"{x:.4g}" for x in self.variances]}
        if self.pca is not None:
            lines["Shares"] = [f"{x:.1%}" for x in self._shares]
        notes = [f"{name}: {', '.join(texts if shown else [*texts[:10], '...'])}" for name, texts in lines.items()]
        title = table.title + " with Kaiser normalisation" * self.normalize
        return Table(table.values, table.index, table.columns, title, table.index_name, notes)

    _SAVED: ClassVar = {
        "pca": saved.Nested(PCAResult, optional=True),
        "matrix": saved.Field("f", 2, -1e100, 1e100),
        "unrotated": saved.Field("f", 2, optional=True),
        "method": saved.TEXT,
        "normalize": saved.FLAG,
        "feature_names": saved.NAMES,
        "names": saved.NAMES._replace(since=3),
    }

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Rotation:
        rotation = cls(fields | {"_names": naming.saved_names(fields.get("names"), len(fields["matrix"]))})
        lengths = np.linalg.norm(np.linalg.inv(rotation.matrix), axis=1)
        saved.require(np.abs(lengths - 1) <= saved.SLACK, "matrix does not give factors of unit variance.")
        return rotation

    def __repr__(self) -> str:
        return self._describe("method", "normalize", "n_components", "loadings")


def rotate(
    pca_or_loadings: PCAResult | Data,
    method: Literal["varimax", "quartimax", "promax", "oblimin"] = "varimax",
    *,
    normalize: bool = True,
) -> Rotation:
    """Turn the kept components so that each column loads on few of them.

    The criteria have local optima, so the search takes several paths and keeps the best. Among them are the iterations
    of R's `varimax` and GPArotation. Components without variance stay as they are, and a fit's constant columns have no
    say.

    Parameters
    ----------
    pca_or_loadings : PCAResult, or array or table of shape (p, k)
        A model, or loadings. Only the rotation of a model can score rows.
    method : {"varimax", "quartimax", "promax", "oblimin"}, default "varimax"
        The first two keep the factors uncorrelated. Promax (power 4) and oblimin (γ = 0) let them correlate.
    normalize : bool, default True
        Kaiser normalisation: every column counts alike, whatever its communality.

    Returns
    -------
    Rotation
        The factors, in the order of their variances.

    Raises
    ------
    ValueError
        If the loadings are not finite, or correlated factors would depend on each other.
    ConvergenceError
        If no path settles at an optimum.

    References
    ----------
    Kaiser (1958), "The varimax criterion for analytic rotation in factor analysis".
    Hendrickson and White (1964), "Promax: a quick method for rotation to oblique simple structure".
    Jennrich and Sampson (1966), "Rotation for simple loadings".

    Examples
    --------
    >>> rotate([[0.6, 0.6], [0.5, -0.5]]).loadings.round(4).tolist()[0][0]
    0.8485
    """
    method, normalize = _arguments.choice(method, "method", _GAMMAS), _arguments.flag(normalize, "normalize")
    fields: dict[str, Any] = {"method": method, "normalize": normalize}
    if isinstance(pca := pca_or_loadings, PCAResult):
        fields |= {"pca": pca, "feature_names": pca.feature_names}
        varying = pca._state["variances"] > 0
        loadings, exponent = _in_range(pca)
        loadings = loadings[varying]
        loadings[:, pca.rank :] = 0
        deviations = times_power(np.sqrt(pca._state["variances"][varying]), pca._state["exponent"] - exponent)
    else:
        fields["unrotated"], fields["feature_names"] = _read_loadings(pca_or_loadings)
        loadings, deviations = _in_range(fields["unrotated"])[0], np.ones(1)
    matrix, active = np.eye(loadings.shape[1]), np.flatnonzero(loadings.any(axis=0))
    if len(active) > 1:
        matrix[np.ix_(active, active)] = _solve(loadings[:, active], deviations, method, normalize)
    if len(active):
        matrix = _ordered_and_signed(loadings, matrix, method)
    return Rotation(fields | {"matrix": matrix})


def _read_loadings(data: Data) -> tuple[FloatArray, Names | None]:
    if isinstance(data, Result):
        raise TypeError(f"A {type(data).__name__} cannot be rotated. Pass a PCAResult, or a table of loadings.")
    if isinstance(data, Table):
        data, labels = data.values, data.index
    else:
        labels = _frames.row_labels(data, 0)
    rows = _input.read_rows(data, "loadings")
    rows.require_cells()
    unnamed = isinstance(labels, range) or type(labels).__name__ == "RangeIndex"
    return _input.finite(np.array(rows.array(), np.float64, order="C"), "loadings"), None if unnamed else tuple(labels)


def _in_range(source: Any) -> tuple[FloatArray, int]:
    """The loadings of a model, or these, over the power of two that brings the largest near 1, and its exponent."""
    loadings, own = (source._loadings, source._state["exponent"]) if isinstance(source, PCAResult) else (source, 0)
    exponent = int(np.frexp(np.abs(loadings).max())[1])
    return times_power(loadings, -exponent), own + exponent


def _solve(loadings: FloatArray, deviations: FloatArray, method: str, normalize: bool) -> FloatArray:
    """The rotation matrix, in no particular order."""
    scaled = loadings
    if normalize:
        lengths = np.hypot.reduce(loadings, axis=1)
        scaled = loadings / np.where(lengths > _ROUNDING * deviations, lengths, np.inf)[:, None]
    if method in _OBLIQUE:
        _require_independent(scaled, method)
    matrix = _core.rotate(np.ascontiguousarray(scaled.T), _GAMMAS[method]).T
    # As in R's stats::promax, the target is made of the varimax loadings with their normalisation undone.
    return matrix @ _promax(loadings @ matrix) if method == "promax" else matrix


def _promax(varimax: FloatArray) -> FloatArray:
    """The matrix that brings these loadings closest to their powers, and leaves the factors with unit variance."""
    sizes, count = np.abs(varimax).max(axis=0), varimax.shape[1]
    unit = varimax / sizes
    both = _condensed(np.hstack([unit, unit * np.abs(unit) ** (_PROMAX_POWER - 1)]))
    oblique: Any = np.linalg.lstsq(both[:, :count], both[:, count:], rcond=None)[0]
    _require_independent(oblique, "promax")
    result: FloatArray = oblique / sizes[:, None] * np.linalg.norm(np.linalg.inv(oblique) * sizes, axis=1)
    return result


def _condensed(matrix: FloatArray) -> FloatArray:
    """A short matrix whose columns have the same inner products, and so the same least squares and singular values."""
    step = max(_BLOCK_CELLS // matrix.shape[1], matrix.shape[1])
    short: Any = matrix[:step]
    for start in range(step, len(matrix), step):
        short = np.linalg.qr(np.vstack([short, matrix[start : start + step]]), mode="r")
    return np.asarray(short)


def _require_independent(matrix: FloatArray, method: str) -> None:
    unit = matrix / np.maximum(np.abs(matrix).max(axis=0), np.finfo(float).tiny)
    values = np.linalg.svd(_condensed(unit), compute_uv=False)
    if len(values) < matrix.shape[1] or values[-1] * _MOST_CONDITION <= values[0]:
        raise ValueError(
            f"These loadings have no {method} rotation, for its factors would depend on each other. "
            'Rotate fewer components or those of kl.fit(X, scale=True), or pass method="varimax".'
        )


def _pattern_and_structure(unrotated: FloatArray, matrix: FloatArray, method: str) -> tuple[FloatArray, FloatArray]:
    """The structure is the pattern times the factors' correlations, but that product cancels where they near 1."""
    pattern = unrotated @ matrix
    return pattern, unrotated @ np.linalg.inv(matrix).T if method in _OBLIQUE else pattern


def _variances(pattern: FloatArray, structure: FloatArray) -> FloatArray:
    variances: FloatArray = np.einsum("ij,ij->j", pattern, structure)
    return variances


def _ordered_and_signed(loadings: FloatArray, matrix: FloatArray, method: str) -> FloatArray:
    rotated, structure = _pattern_and_structure(loadings, matrix, method)
    signs = _core.signs(np.ascontiguousarray(rotated))
    order = np.argsort(-_variances(rotated, structure), kind="stable")
    return np.ascontiguousarray((matrix * signs + 0.0)[:, order])
