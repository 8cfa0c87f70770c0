"""Bottleneck networks, or nonlinear PCA."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._base._progress import progress_bar
from karhunen._data._display import Table
from karhunen._data._input import Rows, read_rows, read_weights
from karhunen._latent._result import NO_GAPS, LatentResult, applied, some_rows
from karhunen._pca import _gaps, _scoring
from karhunen._pca._fit import fit
from karhunen._pca._result import PCAResult
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data, FloatArray, Missing, Scale

#: By default each half has this many hidden units, or the second number for each code if that is more.
_HIDDEN, _HIDDEN_PER_CODE = 32, 8
#: A weight in a file is refused beyond this, so that no sum of products overflows.
_LARGEST_WEIGHT = 1e60
_LAYERS = ("encoder_inner", "encoder_outer", "decoder_inner", "decoder_outer")


class BottleneckResult(LatentResult):
    """A bottleneck network, as `fit_bottleneck` returns it. n rows of p columns gave k codes.

    On the fitted rows the codes have the mean 0, no correlation and descending variance, and each agrees in sign with
    the same principal component. A step of 1 in a code moves the scaled reconstruction by 1, in the mean square.

    Attributes
    ----------
    explained_variance_ratio : float
        The share of the variance that `reconstruct` keeps of the fitted rows.
    linear_variance_ratio : float
        The share that as many principal components keep, which is never more.
    pca : PCAResult
        Those components, from which the network started.
    hidden : int
        The hidden units of each half.
    mean, scale : ndarray, shape (p,)
        What is subtracted from each column, and what it is then divided by.
    n_samples, n_features, n_components : int
        n, p and k.
    feature_names : tuple or None
        The names of the columns, if they came in a table.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 300)
    >>> network = fit_bottleneck(np.column_stack([x, x**2]), 1)
    >>> round(network.linear_variance_ratio, 2), round(network.explained_variance_ratio, 2)
    (0.79, 1.0)
    """

    _PREFIX: ClassVar = "NC"

    explained_variance_ratio: float
    linear_variance_ratio: float
    #: Each half maps a row u to [tanh([u, 1] @ inner), u, 1] @ outer. The encoder takes a row in the own units of the
    #: PCA, divided by the root of its total variance.
    _encoder_inner: FloatArray
    _encoder_outer: FloatArray
    _decoder_inner: FloatArray
    _decoder_outer: FloatArray

    @property
    def pca(self) -> PCAResult:
        """The principal components from which the network started."""
        return self._pca

    @property
    def scale(self) -> FloatArray:
        """What each column is divided by, shape (p,)."""
        return self._pca.scale

    @property
    def hidden(self) -> int:
        """The hidden units of each half."""
        return int(self._encoder_inner.shape[1])

    @derived
    def _network(self) -> _core.Bottleneck:
        return _core.Bottleneck(self._pca._scorer, [getattr(self, f"_{name}") for name in _LAYERS])

    def _run(self, X: Data, task: str, missing: Missing) -> tuple[Rows, Array]:
        rows = _scoring.read_features(self._pca, X)
        guessed, gaps = _guessed(self._pca, rows) if _gaps.allows_gaps(missing) else (rows, None)
        return rows, applied(self._network.apply, guessed, _gaps.FILL, gaps, task)

    def _as_rows(self, rows: Rows, values: Array, names: tuple[object, ...] | None) -> Data:
        if self._pca._absent is not None:
            values[..., self._pca._absent] = np.nan
        return rows.wrap(values, names)

    def transform(self, X: Data, *, missing: Missing = "raise") -> Data:
        """Return the codes of rows.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" gives a row with gaps the codes that reconstruct its other cells best.

        Returns
        -------
        ndarray or table, shape (n, k) or (k,)
            float32 for float32 rows, and otherwise float64. A table gives one with the columns NC1, NC2, ...

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is infinite, or missing without leave.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 300)
        >>> fit_bottleneck(np.column_stack([x, x**2]), 1).transform([[0.5, 0.25], [0, 0]]).shape
        (2, 1)
        """
        rows, codes = self._run(X, "encode", missing)
        return rows.wrap(codes, self._headings)

    def inverse_transform(self, codes: Data) -> Data:
        """Return the rows that have these codes.

        Parameters
        ----------
        codes : array-like or table, shape (n, k) or (k,)
            As `transform` returns them.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            Rows in the units of X.

        Raises
        ------
        ValueError
            If there are not k codes in a row, or one is not finite.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 300)
        >>> network = fit_bottleneck(np.column_stack([x, x**2]), 1)
        >>> network.inverse_transform(network.transform([0.8, 0.64])).round(2).tolist()
        [0.8, 0.64]
        """
        rows = self._read_coordinates(codes, "codes")
        return self._as_rows(rows, applied(self._network.apply, rows, NO_GAPS, None, "decode"), self.feature_names)

    def reconstruct(self, X: Data, *, missing: Missing = "raise") -> Data:
        """Return the point of the curve or surface that each row is mapped to.

        Parameters
        ----------
        X : array-like or table, shape (n, p) or (p,)
            A table's columns are matched by name.
        missing : {"raise", "fit"}, default "raise"
            "fit" places a row with gaps by its other cells, and so estimates the missing ones.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            Rows in the units of X.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is infinite, or missing without leave.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 300)
        >>> fit_bottleneck(np.column_stack([x, x**2]), 1).reconstruct([0.7, None], missing="fit").round(1).tolist()
        [0.7, 0.5]
        """
        rows, values = self._run(X, "reconstruct", missing)
        return self._as_rows(rows, values, rows.names)

    def summary(self) -> Table:
        """Return the share of the variance that the network keeps, beside that of PCA.

        Returns
        -------
        Table
            A row for each of the two.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 300)
        >>> fit_bottleneck(np.column_stack([x, x**2]), 1).summary()["share"].round(2).tolist()
        [1.0, 0.79]
        """
        shares = np.array([self.explained_variance_ratio, self.linear_variance_ratio])
        sizes = (self.n_features, self.hidden, self.n_components, self.hidden, self.n_features)
        title = f"Bottleneck network {'-'.join(map(str, sizes))} of {self.n_samples:,} rows"
        return Table(np.column_stack([shares, 1 - shares]), ["network", "PCA"], ["share", "left"], title, "model")

    def table(self, name: Literal["slopes", "mean", "scale"] = "slopes") -> Table:
        """Return a number or k numbers for each column, with the names of the columns.

        Parameters
        ----------
        name : {"slopes", "mean", "scale"}, default "slopes"
            "slopes" is how fast each column changes with each code, where all codes are 0. On a straight cloud those
            are the principal components, in the units of X.

        Returns
        -------
        Table
            A row for each column.

        Raises
        ------
        ValueError
            If `name` is none of those.

        Examples
        --------
        >>> np.asarray(fit_bottleneck([[0, 0], [3, 4], [6, 8]], 1).table()).round(9).tolist()
        [[0.6], [0.8]]
        """
        if _arguments.choice(name, "name", ("slopes", "mean", "scale")) != "slopes":
            return self._by_feature(getattr(self, name), name)
        inner, outer = self._decoder_inner, self._decoder_outer
        paths = np.hstack([inner[:-1] * (1 - np.tanh(inner[-1]) ** 2), np.eye(self.n_components)])
        return self._by_feature((_core.product(paths, outer[:-1]) * self.scale).T, name)

    _SAVED: ClassVar = {
        "pca": saved.Nested(PCAResult, since=3),
        **dict.fromkeys(_LAYERS, saved.Field("f", 2, -_LARGEST_WEIGHT, _LARGEST_WEIGHT, since=3)),
        "explained_variance_ratio": saved.Field("f", 0, high=1, since=3),
        "linear_variance_ratio": saved.Field("f", 0, high=1, since=3),
    }

    def _check_saved(self) -> None:
        self._network  # noqa: B018 (it raises if the shapes do not agree)

    def __repr__(self) -> str:
        return self._describe("n_components", "n_features", "n_samples", "hidden", "explained_variance_ratio")


def _guessed(pca: PCAResult, rows: Rows) -> tuple[Rows, Array | None]:
    """Return the rows with their expected values under `pca` in their gaps, and a byte that marks each of those."""
    filled, gaps = _scoring.filled(pca, rows)
    return filled, None if gaps is None else np.ascontiguousarray(gaps).view(np.uint8)


def fit_bottleneck(
    X: Data,
    n_components: int,
    *,
    hidden: int | None = None,
    scale: Scale = False,
    weights: Data = None,
    missing: Literal["raise", "fit", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> BottleneckResult:
    """Fit a curve or a surface of k dimensions, by a network that squeezes each row through k codes.

    The network starts as the PCA, and stays so unless it does clearly better on held-out rows.

    Parameters
    ----------
    X : array-like or table, shape (n, p)
        The rows.
    n_components : int
        The number of codes, k.
    hidden : int, optional
        The tanh units of the encoder, and of the decoder. By default 32, or 8 k if that is more.
    scale : bool or array-like of shape (p,), default False
        True divides each column by its standard deviation. Positive numbers divide by those.
    weights : array-like of shape (n,), optional
        The weight of each row's error.
    missing : {"raise", "fit", "drop"}, default "raise"
        "fit" fits the observed cells. "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the first weights, the held-out rows and the order of the others.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    BottleneckResult
        The network, which encodes new rows.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, or if `n_components` is more than `fit` would allow.
    MemoryError
        If the network cannot fit in memory.

    References
    ----------
    Kramer (1991), "Nonlinear principal component analysis using autoassociative neural networks".

    Examples
    --------
    >>> angle = np.linspace(0, np.pi, 300)
    >>> round(fit_bottleneck(np.column_stack([np.cos(angle), np.sin(angle)]), 1).explained_variance_ratio, 3)
    1.0
    """
    count, seed = _arguments.integer(n_components, "n_components", 1), _arguments.seed(seed)
    units = max(_HIDDEN, _HIDDEN_PER_CODE * count) if hidden is None else _arguments.integer(hidden, "hidden", 1)
    rows = read_rows(X)
    _core.require_memory(8.0 * rows.shape[0] * (count + 2), "A fit holds the codes of all rows. Pass fewer.")
    masses = read_weights(weights, "weights", rows)
    pca = fit(rows, count, scale=scale, weights=masses, missing=missing, seed=seed, progress=progress)
    if missing == "drop":
        masses = _gaps.without_gaps(rows, masses)
    if masses is not None:
        masses = masses / masses.max()
        rows, masses = some_rows(rows, masses > 0), masses[masses > 0]
    rows, gaps = _guessed(pca, rows) if missing == "fit" else (rows, None)
    with progress_bar(progress, "bottleneck", "round") as advance:
        layers, (share, linear) = _core.fit_bottleneck(pca._scorer, rows.cells, gaps, masses, units, seed, advance)
    fields = {f"_{name}": layer for name, layer in zip(_LAYERS, layers, strict=True)}
    return BottleneckResult({"_pca": pca, **fields, "explained_variance_ratio": share, "linear_variance_ratio": linear})
