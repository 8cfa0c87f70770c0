"""Multidimensional scaling."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, get_args

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._base._progress import progress_bar
from karhunen._base._units import times_power
from karhunen._data import _frames
from karhunen._data._display import Table
from karhunen._embed import _pairs
from karhunen._embed._embedding import EXPONENT, MATRIX, NAMES, NUMBER, TEXT, VECTOR, Embedding, axis_count, optional
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray
    from karhunen._data._input import Rows

Method: TypeAlias = Literal["classical", "metric", "nonmetric"]
METHODS = get_args(Method)
TITLES = {"classical": "Classical scaling", "metric": "Metric scaling", "nonmetric": "Non-metric scaling"}
_NO_WEIGHTS = 'Classical scaling weighs all pairs alike. For pair_weights, fit with method="metric" or "nonmetric".'


class MDSResult(Embedding):
    """Points whose distances match given dissimilarities, from `fit_mds`.

    Attributes
    ----------
    coordinates : ndarray of shape (n, k)
        In the units of D, centred and on their principal axes. Each axis has its entry of largest magnitude positive.
        After non-metric scaling, their distances have the same weighted sum of squares as the dissimilarities.
    stress : float
        Stress-1: the root of the weighted squared misfit of the distances, over the weighted squares of the
        dissimilarities or, after non-metric scaling, of the distances.
    eigenvalues : ndarray of shape (k,) or None
        Those of classical scaling, not divided by n - 1. An axis whose eigenvalue is not above 0 has coordinates of 0.
    converged : bool
        False if the stress was still falling after 10,000 steps, as it may when few pairs are known.
    method : {"classical", "metric", "nonmetric"}
        The kind of scaling.
    n_components, n_samples : int
        k and n.
    labels : tuple or None
        Those of the points, if D had them.

    Examples
    --------
    >>> fit_mds([3, 4, 5], 1)
    MDSResult(method='classical', n_components=1, n_samples=3, stress=0.225889)
    """

    _PREFIX = "MDS"

    method: Method
    stress: float
    converged: bool
    #: The other fields are for D / 2**exponent.
    _exponent: int
    #: Of classical scaling, in which a new point lands at (-d**2 / 2) @ coefficients - offsets.
    _eigenvalues: FloatArray | None
    _coefficients: FloatArray | None
    _offsets: FloatArray | None
    #: Of non-metric scaling: a row of ascending dissimilarities, and one of the distances that were fitted to them.
    _curve: FloatArray | None

    _SAVED: ClassVar = {
        "method": TEXT,
        "stress": NUMBER._replace(low=0),
        "converged": saved.FLAG._replace(since=3),
        "labels": NAMES,
        "exponent": EXPONENT._replace(low=-_pairs.MAX_EXPONENT, high=_pairs.MAX_EXPONENT),
        "coordinates": MATRIX,
        "eigenvalues": optional(VECTOR),
        "coefficients": optional(MATRIX),
        "offsets": optional(VECTOR),
        "curve": optional(MATRIX._replace(low=0)),
    }

    def _check_saved(self) -> None:
        super()._check_saved()
        saved.require(self.method in METHODS, "method has an unknown name.")
        shapes = [getattr(part, "shape", None) for part in (self._eigenvalues, self._offsets, self._coefficients)]
        classical = [(self.n_components,), (self.n_components,), self._coordinates.shape]
        saved.require(shapes == (classical if self.method == "classical" else [None] * 3), "Its shapes do not agree.")
        if self._curve is not None:
            saved.require(self.method == "nonmetric" and len(self._curve) == 2, "curve does not belong to it.")
            saved.require(self.stress < 1, "stress is too large.")
            saved.require(np.diff(self._curve) >= 0, "curve does not ascend.")
        saved.check_names(self.labels, self.n_samples)

    @property
    def _power(self) -> int:
        return self._exponent

    @derived
    def coordinates(self) -> FloatArray:
        """The fitted points, shape (n, k)."""
        return self._true(self._coordinates)

    @derived
    def eigenvalues(self) -> FloatArray | None:
        """The eigenvalues of classical scaling, shape (k,). None for the other methods."""
        return None if self._eigenvalues is None else times_power(self._eigenvalues, 2 * self._exponent)

    def transform(self, D_new: Data, *, pair_weights: Data = None) -> Data:
        """Place new points among the fitted ones, which stay where they are.

        Classical scaling uses Gower's formula. The other methods minimise each new point's own stress, non-metric
        scaling after it has mapped the dissimilarities by the fitted monotone curve.

        Parameters
        ----------
        D_new : array-like or table, shape (m, n) or (n,)
            The dissimilarities between the new points and the fitted ones, whose labels are matched with the names of
            the columns. Except in classical scaling, NaN marks an unknown pair.
        pair_weights : array-like or table, optional
            A weight for each of those. Classical scaling takes none.

        Returns
        -------
        ndarray or table, shape (m, k) or (k,)
            The coordinates as float64, in the kind of table that `D_new` is.

        Raises
        ------
        ValueError
            If a dissimilarity or weight is negative or infinite, or a new point has no known pair.

        References
        ----------
        Gower (1968). Adding a point to vector diagrams in multivariate analysis.

        Examples
        --------
        >>> line = fit_mds([[0, 1, 5], [1, 0, 4], [5, 4, 0]], 1)
        >>> line.coordinates.round(9).tolist(), line.transform([3, 2, 2]).round(9).tolist()
        ([[-2.0], [-1.0], [3.0]], [1.0])
        """
        rows, values = _pairs.read_new(D_new, "D_new", self.labels, self.n_samples)
        unit = 2.0**-self._exponent
        has_unknown = _pairs.has_unknown(rows, values, 1 / unit)
        if self._coefficients is not None and self._offsets is not None:
            if pair_weights is not None:
                raise ValueError(_NO_WEIGHTS)
            if has_unknown:
                rule = 'classical scaling needs every pair. For unknown pairs, fit with method="metric".'
                _pairs.refuse_cells(rows, values, np.isnan(values), rule)
            return self._placed(rows, _core.project_pairs(values, unit, True, self._coefficients, self._offsets))
        known = ~np.isnan(values)
        weights = None if pair_weights is None else self._read_weights(pair_weights, rows, known)
        if not (joined := (known if weights is None else weights > 0).any(axis=1)).all():
            row = int(joined.argmin())
            raise ValueError(
                f"Row {row} of D_new{_frames.row_note(rows.frame, row)} has no known pair that weighs more than 0, so "
                "nothing says where it lies. Leave it out."
            )
        # Kruskal's stress is least where the distances match their fit over 1 - stress**2.
        curve = None if self._curve is None else self._curve / np.array([[1], [1 - self.stress**2]], np.float64)
        return self._placed(rows, _core.place_points((values, unit), weights, self._coordinates, curve))

    def _read_weights(self, pair_weights: Data, new: Rows, known: Any) -> FloatArray:
        rows, weights = _pairs.read_new(pair_weights, "pair_weights", self.labels, self.n_samples)
        if rows.shape != new.shape:
            raise ValueError(f"pair_weights has {len(weights)} rows, but D_new has {len(known)}. Pass one for each.")
        index, own = _frames.row_index(new.frame), _frames.row_index(rows.frame)
        if index is not None and own is not None and not own.equals(index):
            raise ValueError(
                "The index of pair_weights differs from that of D_new. Pass pair_weights.loc[D_new.index]."
            )
        weights = np.where(known, weights, 0.0)
        _pairs.refuse_cells(rows, weights, ~((weights >= 0) & (weights < np.inf)), "must be finite and not negative.")
        return weights

    def summary(self) -> Table:
        """Return the spread of the points along each axis, and the stress.

        Returns
        -------
        Table
            A row for each axis, with its standard deviation and, after classical scaling, its eigenvalue.

        Examples
        --------
        >>> fit_mds([3, 4, 5], 1).summary()
        Classical scaling of 3 points
              eigenvalue  std dev
        MDS1       12.96    2.546
        Stress-1 is 0.2259.
        """
        columns = {} if self.eigenvalues is None else {"eigenvalue": self.eigenvalues}
        columns["std dev"] = self._true(self._coordinates.std(axis=0, ddof=1))
        notes = [f"Stress-1 is {self.stress:.4g}{'' if self.converged else ', and was still falling'}."]
        title = f"{TITLES[self.method]} of {self.n_samples:,} points"
        return Table(np.column_stack([*columns.values()]), self._headings, [*columns], title, "axis", notes)

    def __repr__(self) -> str:
        return self._describe("method", "n_components", "n_samples", "stress")


def fit_mds(
    D: Data,
    n_components: int = 2,
    *,
    method: Method = "classical",
    pair_weights: Data = None,
    seed: int = 0,
    progress: bool = False,
) -> MDSResult:
    """Find points whose distances match the dissimilarities `D`.

    Parameters
    ----------
    D : array-like or table, shape (n, n) or (n (n - 1) / 2,)
        Symmetric and not negative, with a diagonal of 0; or condensed, as from `scipy.spatial.distance.pdist`. A
        dissimilarity of 0 is data. Except in classical scaling, NaN marks an unknown pair.
    n_components : int, default 2
        The number of axes, k.
    method : {"classical", "metric", "nonmetric"}, default "classical"
        Classical scaling (principal coordinates) takes the leading eigenvectors of the doubly centred squares. Metric
        scaling minimises the squared differences between distances and dissimilarities. Non-metric scaling matches
        only their order, and lets tied dissimilarities have different distances.
    pair_weights : array-like or table, optional
        A weight for each pair, in either form of D. A weight of 0 leaves its pair out. Classical scaling takes none.
    seed : int, default 0
        It draws the starts. The stress has local minima, so another seed may give a slightly different one.
    progress : bool, default False
        Whether to count the steps on a tqdm bar.

    Returns
    -------
    MDSResult
        The coordinates and their stress, with `transform` for new points.

    Raises
    ------
    ValueError
        If D is not square, symmetric and without negative entries, or the known pairs do not join all points.
    TypeError
        If D does not hold numbers, or an option has the wrong type.
    MemoryError
        If the pairs do not fit in memory.

    References
    ----------
    Torgerson (1952). Multidimensional scaling: I. Theory and method.

    Kruskal (1964). Multidimensional scaling by optimizing goodness of fit to a nonmetric hypothesis.

    de Leeuw (1977). Applications of convex analysis to multidimensional scaling.

    Examples
    --------
    >>> fit_mds([[0, 1, 5], [1, 0, 4], [5, 4, 0]], 1).coordinates.round(9).tolist()
    [[-2.0], [-1.0], [3.0]]
    >>> fit_mds([[0, 1, None], [1, 0, 4], [None, 4, 0]], 1, method="metric").coordinates.round(9).tolist()
    [[-2.0], [-1.0], [3.0]]
    """
    method, seed = _arguments.choice(method, "method", METHODS), _arguments.seed(seed)
    if method == "classical" and pair_weights is not None:
        raise ValueError(_NO_WEIGHTS)
    pairs = _pairs.read_dissimilarities(D)
    count = axis_count(n_components, pairs.size)
    if method == "classical" and pairs.has_unknown:
        raise ValueError(
            f"D has {pairs.entry(*pairs.first(np.isnan(pairs.square())))}, but classical scaling needs every pair. "
            'Pass method="metric" to fit around unknown pairs.'
        )
    weights = None
    if pair_weights is not None:
        pairs, masses = _pairs.weigh(pairs, pair_weights)
        weights = masses.values, 2.0 ** -_pairs.exponent_of(masses.greatest)
    exponent = _pairs.exponent_of(pairs.greatest)
    with progress_bar(progress, "Scaling", "step") as advance:
        found = _core.fit_mds((pairs.values, 2.0**-exponent), weights, method, count, seed, advance)
    if "apart" in found:
        first, second = map(pairs.point, found["apart"])
        raise ValueError(
            f"The known pairs of D are disconnected: no chain of them{' with weights above 0' * (weights is not None)} "
            f"joins {first} and {second}. Add a pair between the groups, or scale each group alone."
        )
    found.pop("_trace", None)
    fields: dict[str, Any] = dict.fromkeys(("_eigenvalues", "_coefficients", "_offsets", "_curve"))
    return MDSResult(
        fields | {"method": method, "converged": True, "labels": pairs.labels, "_exponent": exponent} | found
    )
