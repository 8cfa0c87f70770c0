"""Kernel PCA."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, get_args

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._base._messages import brief
from karhunen._base._progress import progress_bar
from karhunen._base._units import times_power
from karhunen._data import _frames
from karhunen._data._display import Table
from karhunen._data._input import Rows, is_sparse, read_rows
from karhunen._data._sparse import read_sparse_rows
from karhunen._embed import _pairs
from karhunen._embed._embedding import EXPONENT, MATRIX, NAMES, NUMBER, TEXT, VECTOR, Embedding, axis_count, optional
from karhunen._pca._options import options
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Data, FloatArray, Names, Scale

Kernel: TypeAlias = Literal["rbf", "laplacian", "poly", "cosine", "linear", "precomputed"]
KERNELS = get_args(Kernel)
#: The power of a length that gamma multiplies, for each kernel that has one.
_GAMMA_POWERS = {"rbf": 2, "laplacian": 1, "poly": 2}
#: Each degree costs a step for every pair. Far below this one, a few rows already make up the whole kernel.
_MAX_DEGREE = 100
#: An exact fit of more rows would take hours, for its time grows as their square.
_MAX_EXACT_ROWS = 1_000_000
_FILL_GAPS = 'Leave the row out, or fill the gaps first, as kl.fit(X, missing="fit").impute(X) does.'


class KernelResult(Embedding):
    """The principal components of rows in the feature space of a kernel, from `fit_kernel`.

    Attributes
    ----------
    scores : ndarray of shape (n, k)
        The fitted rows on the axes. Each axis has its entry of largest magnitude positive.
    eigenvalues : ndarray of shape (k,)
        The variances of the scores: the eigenvalues of the centred kernel matrix over n - 1. An indefinite kernel may
        have negative ones, whose scores are 0.
    explained_variance_ratio : ndarray of shape (k,)
        The eigenvalues over `total_variance`.
    total_variance : float
        The sum of all eigenvalues. With landmarks it may be too large by up to `error_bound`.
    error_bound : float
        No eigenvalue is below the exact one by more than this, and none is above it. It is 0 without landmarks.
    kernel : str
        The name of the kernel.
    gamma : float or None
        As given or as chosen. None for a kernel that has none.
    degree, coef0 : int, float
        Those of the polynomial kernel.
    scale : ndarray of shape (p,) or None
        What each column is divided by. None for a precomputed kernel.
    n_landmarks : int or None
        The landmarks that were used. They are fewer than were asked for if fewer span all rows.
    n_components, n_samples, n_features : int
        k, n and p. For a precomputed kernel p is n.
    feature_names, labels : tuple or None
        The labels of the columns and of the rows, if X had them.

    Examples
    --------
    >>> fit_kernel([[0, 0], [0, 1], [4, 0], [4, 1]], 2, gamma=0.5)
    KernelResult(kernel='rbf', n_components=2, n_samples=4, n_features=2, gamma=0.5)
    """

    _PREFIX = "KPC"

    kernel: Kernel
    degree: int
    coef0: float
    scale: FloatArray | None
    n_landmarks: int | None
    feature_names: Names | None
    #: A row becomes z = (x - reference - remainder) / scale / 2**exponent, and its scores are
    #: k(z, centers) @ coefficients - offsets, for the k of docs/kernels.md. A precomputed one is over 4**exponent.
    _reference: FloatArray | None
    _remainder: FloatArray | None
    _origin: FloatArray | None
    _exponent: int
    _gamma: float
    _centers: FloatArray | None
    _coefficients: FloatArray
    _offsets: FloatArray
    #: Sums of squares in the units of the coordinates: for each axis, in all, and what the landmarks leave.
    _eigenvalues: FloatArray
    _trace: float
    _shortfall: float

    _SAVED: ClassVar = {
        "kernel": TEXT,
        "degree": saved.Field("i", 0, 1, _MAX_DEGREE, since=3),
        "coef0": NUMBER,
        "scale": optional(VECTOR._replace(low=saved.TINY)),
        "n_landmarks": saved.Field("i", 0, 1, optional=True, since=3),
        "feature_names": NAMES,
        "labels": NAMES,
        "reference": optional(VECTOR),
        "remainder": optional(VECTOR),
        "origin": optional(VECTOR),
        "exponent": EXPONENT,
        "gamma": NUMBER._replace(low=saved.TINY),
        "centers": optional(MATRIX),
        "coefficients": MATRIX,
        "offsets": VECTOR,
        "coordinates": MATRIX,
        "eigenvalues": VECTOR,
        "trace": NUMBER,
        "shortfall": NUMBER._replace(low=0),
    }

    def _check_saved(self) -> None:
        super()._check_saved()
        saved.require(self.kernel in KERNELS, "kernel has an unknown name.")
        given = self.kernel == "precomputed"
        frame = {getattr(part, "shape", None) for part in (self._reference, self._remainder, self.scale, self._origin)}
        centers = self.n_samples if self._centers is None else len(self._centers)
        agree = (self._centers is None) == given and frame == {None if given else (self.n_features,)}
        agree &= self._coefficients.shape == (centers, self.n_components)
        agree &= self._offsets.shape == self._eigenvalues.shape == (self.n_components,)
        saved.require(agree, "The shapes of its arrays do not agree.")
        saved.require(not given or 2 * abs(self._exponent) <= _pairs.MAX_EXPONENT, "exponent is out of range.")
        saved.check_names(self.feature_names, self.n_features)

    @property
    def _power(self) -> int:
        return self._exponent if self.kernel in ("linear", "precomputed") else 0

    def _variances(self, squares: Any) -> FloatArray:
        return times_power(squares / (self.n_samples - 1), 2 * self._power)

    @property
    def n_features(self) -> int:
        """The number of columns that `transform` takes."""
        return self.n_samples if self._centers is None else int(self._centers.shape[1])

    @derived
    def scores(self) -> FloatArray:
        """The fitted rows on the axes, shape (n, k)."""
        return self._true(self._coordinates)

    @derived
    def eigenvalues(self) -> FloatArray:
        """The variances of the scores, shape (k,)."""
        return self._variances(self._eigenvalues)

    @derived
    def explained_variance_ratio(self) -> FloatArray:
        """Each axis's share of the variance in the feature space, shape (k,)."""
        has_variance = self._trace > 0 and self._eigenvalues[0] > 0
        return self._eigenvalues / self._trace if has_variance else np.zeros(self.n_components)

    @property
    def total_variance(self) -> float:
        """The variance of the rows in the feature space."""
        return float(self._variances(self._trace))

    @property
    def error_bound(self) -> float:
        """The most that the landmarks can have taken from an eigenvalue."""
        return float(self._variances(self._shortfall))

    @property
    def gamma(self) -> float | None:
        """The kernel's gamma, in the units of the scaled columns."""
        power = _GAMMA_POWERS.get(self.kernel)
        return None if power is None else float(times_power(self._gamma, -power * self._exponent))

    @derived
    def _map(self) -> _core.KernelMap:
        parts: Any = (self._reference, self._remainder, self.scale, self._exponent, self._origin), self._centers
        kernel = (self.kernel, self.coef0, self.degree)
        return _core.KernelMap(kernel, self._gamma, parts[0], parts[1], self._coefficients, self._offsets)

    def transform(self, X: Data) -> Data:
        """Score new rows.

        Parameters
        ----------
        X : array-like, table or sparse matrix, shape (m, p) or (p,)
            Labelled columns are matched by name. For a precomputed kernel, the kernel between the new rows and the n
            fitted ones, without any centring.

        Returns
        -------
        ndarray or table, shape (m, k) or (k,)
            The scores as float64, in the kind of table that X is.

        Raises
        ------
        ValueError
            If X has other columns than the fit, a cell is not finite, or a score overflows.

        Examples
        --------
        >>> model = fit_kernel([[0, 0], [0, 1], [4, 0], [4, 1]], 1, gamma=0.5)
        >>> model.transform([[0, 0.5], [4, 0.5]]).round(3).tolist()
        [[0.696], [-0.696]]
        """
        if self.kernel == "precomputed":
            rows, values = _pairs.read_new(X, "X", self.labels, self.n_samples)
            _pairs.refuse_cells(rows, values, ~np.isfinite(values), "must be finite.")
            unit = 4.0**-self._exponent
            return self._placed(rows, _core.project_pairs(values, unit, False, self._coefficients, self._offsets))
        rows = _read(X, self.feature_names, flat=True)
        if rows.shape[1] != self.n_features:
            raise ValueError(
                f"X has {rows.shape[1]} columns, but {self.n_features} were fitted. Pass the same columns."
            )
        try:
            return self._placed(rows, self._map.project(rows.cells))
        except _core.NotFiniteError as error:
            raise rows.not_finite(error, _FILL_GAPS) from None

    def summary(self) -> Table:
        """Return each axis's eigenvalue and share of the variance in the feature space.

        Returns
        -------
        Table
            A row for each axis.

        Examples
        --------
        >>> fit_kernel([[0, 0], [0, 1], [4, 0], [4, 1]], 2, gamma=0.5).summary()
        Kernel PCA of 4 rows (rbf, gamma = 0.5)
              eigenvalue   share  cumulative
        KPC1      0.5353  0.6711      0.6711
        KPC2      0.1312  0.1645      0.8356
        """
        shares, gamma = self.explained_variance_ratio, "" if self.gamma is None else f", gamma = {self.gamma:.4g}"
        title, values = f"Kernel PCA of {self.n_samples:,} rows ({self.kernel}{gamma})", [self.eigenvalues, shares]
        notes = [f"From {self.n_landmarks} landmarks. No eigenvalue is too small by more than {self.error_bound:.3g}."]
        columns, notes = ["eigenvalue", "share", "cumulative"], notes if self.n_landmarks else []
        return Table(np.column_stack([*values, shares.cumsum()]), self._headings, columns, title, "component", notes)

    def __repr__(self) -> str:
        return self._describe("kernel", "n_components", "n_samples", "n_features", "gamma")


def fit_kernel(
    X: Data,
    n_components: int,
    *,
    kernel: Kernel = "rbf",
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    scale: Scale = False,
    landmarks: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> KernelResult:
    """Find the principal components of the rows of `X` in the feature space of a kernel.

    The result is exact unless `landmarks` is given. Time grows as n squared. Beyond 11,000 rows, part of the kernel
    matrix is rebuilt in each pass, so that memory grows only as n. Beyond a million, `landmarks` is needed.

    Parameters
    ----------
    X : array-like, table or sparse matrix, shape (n, p)
        The rows. With `kernel="precomputed"`, their symmetric kernel matrix, which may be indefinite.
    n_components : int
        The number of axes, k. Those beyond the kernel's rank have scores of 0.
    kernel : {"rbf", "laplacian", "poly", "cosine", "linear", "precomputed"}, default "rbf"
        "rbf" is `exp(-gamma * sum((x - y)**2))`, "laplacian" `exp(-gamma * sum(abs(x - y)))`, and "poly"
        `(gamma * x @ y + coef0)**degree`.
    gamma : float, optional
        By default 1 over the median squared distance between distinct rows, or for "laplacian" over the median of the
        sums of absolute differences. Of more than 1,000 rows, a fixed sample gives the median.
    degree : int, default 3
        That of "poly", up to 100.
    coef0 : float, default 1.0
        The constant of "poly".
    scale : bool or array-like of shape (p,), default False
        True standardises each column to a mean of 0 and a deviation of 1. Numbers only divide the columns.
    landmarks : int, optional
        Approximate the kernel from up to this many rows, in time that grows as n. The result reports its
        `error_bound`. "linear" and "cosine" are exact in such time, and so use none.
    seed : int, default 0
        It draws the landmarks, and the start of the iteration.
    progress : bool, default False
        Whether to count the passes over the kernel matrix, or the landmarks, on a tqdm bar.

    Returns
    -------
    KernelResult
        The scores and eigenvalues, with `transform` for new rows.

    Raises
    ------
    ValueError
        If X has a gap or fewer than two rows, a precomputed kernel is not symmetric, or an option is out of range.
    TypeError
        If X does not hold numbers, or an option has the wrong type.
    MemoryError
        If the axes or the landmarks do not fit in memory.

    References
    ----------
    Schölkopf, Smola and Müller (1998). Nonlinear component analysis as a kernel eigenvalue problem.

    Chen, Epperly, Tropp and Webber (2022). Randomly pivoted Cholesky.

    Examples
    --------
    >>> fit_kernel([[0, 0], [0, 1], [4, 0], [4, 1]], 1, gamma=0.5).scores.round(3).tolist()
    [[0.634], [0.634], [-0.634], [-0.634]]
    """
    kernel = _arguments.choice(kernel, "kernel", KERNELS)
    gamma = None if gamma is None else _arguments.number(gamma, "gamma", positive=True)
    degree, coef0 = _arguments.integer(degree, "degree", 1, _MAX_DEGREE), _constant(coef0)
    landmarks = None if landmarks is None else _arguments.integer(landmarks, "landmarks", 1)
    fields: dict[str, Any] = dict.fromkeys(("scale", "n_landmarks", "_reference", "_remainder", "_origin", "_centers"))
    fields |= {"kernel": kernel, "degree": degree, "coef0": coef0}
    if kernel == "precomputed":
        if landmarks is not None or not (isinstance(scale, (bool, np.bool_)) and not scale):
            raise ValueError(
                'kernel="precomputed" has no rows to scale or to draw landmarks from. Leave out those options.'
            )
        return KernelResult(fields | _fit_gram(X, n_components, _arguments.seed(seed), progress))
    rows = _read(X)
    rows.require_cells()
    if rows.shape[0] < 2:
        raise ValueError("X has 1 row. Pass at least two.")
    count = axis_count(n_components, rows.shape[0])
    if landmarks is not None and landmarks < count:
        raise ValueError(f"landmarks is {landmarks}, but must be at least n_components, which is {count}.")
    if landmarks is not None and kernel == "poly" and coef0 < 0:
        raise ValueError("landmarks need a positive semi-definite kernel. Pass a coef0 of at least 0, or no landmarks.")
    if landmarks is None and kernel in _GAMMA_POWERS and rows.shape[0] > _MAX_EXACT_ROWS:
        raise ValueError(
            f"X has {rows.shape[0]:,} rows, but an exact fit takes at most {_MAX_EXACT_ROWS:,}. Pass landmarks=1000."
        )
    settings = options(count, True, scale, 1, "auto", seed, rows.names)
    try:
        with progress_bar(progress, "Kernel PCA", "pass" if landmarks is None else "landmark") as advance:
            fields |= _core.fit_kernel(rows.cells, settings, (kernel, coef0, degree), gamma, landmarks, advance)
    except _core.NotFiniteError as error:
        raise rows.not_finite(error, _FILL_GAPS) from None
    if landmarks is not None and kernel in _GAMMA_POWERS:
        fields["n_landmarks"] = len(fields["_centers"])
    index = _frames.row_index(rows.frame)
    labels = None if _frames.is_default(index) else tuple(index.tolist())
    return KernelResult(fields | {"feature_names": rows.names, "labels": labels})


def _read(X: Data, names: Names | None = None, *, flat: bool = False) -> Rows:
    """Read rows. Sparse ones become dense, as they must anyway once they are measured from their centre."""
    if type(X) is np.ndarray or not is_sparse(X):
        return read_rows(X, "X", names, flat=flat)
    cells: Data = read_sparse_rows(X, flat=flat).cells
    _core.require_memory(8.0 * math.prod(cells.shape), "A kernel needs dense rows. Pass their scores from kl.fit.")
    return Rows(cells.toarray() if is_sparse(cells) else cells)


def _constant(coef0: object) -> float:
    if isinstance(coef0, bool) or not isinstance(coef0, Real):
        raise TypeError(f"coef0 must be a number, but is {brief(coef0)}.")
    if not math.isfinite(coef0):
        raise ValueError(f"coef0 must be finite, but is {coef0}.")
    return float(coef0)


def _fit_gram(X: Data, n_components: object, seed: int, progress: bool) -> dict[str, Any]:
    pairs, largest = _pairs.read_gram(X)
    exponent = _pairs.exponent_of(largest) // 2
    with progress_bar(progress, "Kernel PCA", "pass") as advance:
        fields = _core.fit_gram(pairs.values, 4.0**-exponent, axis_count(n_components, pairs.size), seed, advance)
    names = {"feature_names": pairs.labels, "labels": pairs.labels}
    return fields | names | {"_exponent": exponent, "_gamma": 1.0, "_shortfall": 0.0}
