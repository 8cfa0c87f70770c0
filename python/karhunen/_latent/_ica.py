"""Independent component analysis."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from karhunen import _core
from karhunen._analysis import _linear
from karhunen._base import _arguments
from karhunen._base._immutable import derived
from karhunen._base._messages import brief
from karhunen._base._progress import progress_bar
from karhunen._data._display import Table
from karhunen._data._input import Rows
from karhunen._latent import _whitening
from karhunen._latent._result import NO_GAPS, applied
from karhunen._pca import _gaps, _options
from karhunen._pca._result import PCAResult
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Iterable

    from karhunen._base._types import Array, Data, FloatArray, Keep, Scale


class ICAResult(_whitening.LinearResult):
    """Independent components, as `fit_ica` returns them. n rows of p columns gave k sources.

    The sources of a row x are `unmixing @ (x - mean)`. They have unit variance, and are in order of the variance that
    they add to the columns. In each column of `mixing` the entry of largest magnitude is positive. With `scale`, both
    rules hold for the scaled columns.

    Attributes
    ----------
    unmixing : ndarray, shape (k, p)
        The weights of the columns in each source.
    mixing : ndarray, shape (p, k)
        What each source adds to the columns, in their units.
    mean : ndarray, shape (p,)
        The mean of each column.
    kurtosis : ndarray, shape (k,)
        The excess kurtosis of each source, which is 0 for a normal one.
    identifiable : ndarray of bool, shape (k,)
        False for two or more sources that are so nearly normal that any rotation of them would do as well.
    explained_variance_ratio : ndarray, shape (k,)
        The variance that each source adds to the scaled columns, as a share of their total.
    orthogonal : bool
        Whether the sources were held uncorrelated.
    n_iter : int
        The steps of L-BFGS.
    n_samples, n_features, n_components : int
        n, p and k.
    feature_names : tuple or None
        The names of the columns, if they came in a table.

    Examples
    --------
    >>> sources = np.random.default_rng(0).uniform(size=(2000, 2))
    >>> ica = fit_ica(sources @ [[2, 1], [1, 1]])
    >>> ica.kurtosis.round(1).tolist(), ica.identifiable.tolist()
    ([-1.2, -1.2], [True, True])
    """

    _PREFIX: ClassVar = "IC"

    kurtosis: FloatArray
    identifiable: Array
    explained_variance_ratio: FloatArray
    orthogonal: bool
    n_iter: int
    #: Each row is what a source adds to a row in the own units of the PCA.
    _patterns: FloatArray

    @derived
    def unmixing(self) -> FloatArray:
        """The weights of the columns in each source, shape (k, p)."""
        return _whitening.in_true_units(self._pca, self._weights, -1)

    @derived
    def mixing(self) -> FloatArray:
        """What each source adds to the columns, shape (p, k)."""
        return _whitening.in_true_units(self._pca, self._patterns, 1).T

    @derived
    def _mixer(self) -> _core.Model:
        """A stand-in model whose rows of whitened scores are the mixtures of sources."""
        sizes = np.abs(self._patterns).max(axis=1)
        return self._pca._replace(
            components=self._patterns / sizes[:, None], eigenvalues=sizes**2, spectrum=None
        )._model

    def transform(self, X: Data) -> Data:
        """Return the sources of rows.

        Parameters
        ----------
        X : array-like, table or sparse matrix, shape (n, p) or (p,)
            A table's columns are matched by name.

        Returns
        -------
        ndarray or table, shape (n, k) or (k,)
            float32 for float32 rows, and otherwise float64. A table gives one with the columns IC1, IC2, ...

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or a cell is missing or infinite.

        Examples
        --------
        >>> X = np.random.default_rng(0).laplace(size=(500, 2)) @ [[2, 1], [1, 1]]
        >>> fit_ica(X).transform(X).std(axis=0, ddof=1).round(9).tolist()
        [1.0, 1.0]
        """
        rows, sources = self._project(X)
        return rows.wrap(sources, self._headings)

    def inverse_transform(self, sources: Data) -> Data:
        """Return the rows that are mixed from these sources.

        Parameters
        ----------
        sources : array-like or table, shape (n, k) or (k,)
            As `transform` returns them.

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            Rows in the units of X.

        Raises
        ------
        ValueError
            If there are not k sources in a row, or one is not finite.

        Examples
        --------
        >>> ica = fit_ica(np.random.default_rng(0).laplace(size=(500, 2)) @ [[2, 1], [1, 1]])
        >>> ica.inverse_transform(ica.transform([3, 4])).round(9).tolist()
        [3.0, 4.0]
        """
        rows = self._read_coordinates(sources, "sources")
        return rows.wrap(applied(self._mixer.restore, rows, NO_GAPS, "whitened"), self.feature_names)

    def reconstruct(self, X: Data, exclude: int | str | Iterable[int | str] = ()) -> Data:
        """Return rows as the mixture of their sources, less some, such as the artefacts of a recording.

        Parameters
        ----------
        X : array-like, table or sparse matrix, shape (n, p) or (p,)
            A table's columns are matched by name.
        exclude : int, str or iterable of them, optional
            The sources to leave out: numbers from 0, or names such as "IC1".

        Returns
        -------
        ndarray or table, shape (n, p) or (p,)
            Rows in the units of X. What lies outside the span of the k sources is left out too.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, a cell is missing or infinite, or there is no such source.

        Examples
        --------
        >>> X = np.random.default_rng(0).laplace(size=(500, 2)) @ [[2, 1], [1, 1]]
        >>> ica = fit_ica(X)
        >>> ica.transform(ica.reconstruct(X, exclude=[0])).std(axis=0, ddof=1).round(9).tolist()
        [0.0, 1.0]
        """
        excluded = self._numbers(exclude, "exclude")
        rows, sources = self._project(X)
        sources[..., excluded] = 0
        return rows.wrap(applied(self._mixer.restore, Rows(sources, "sources"), NO_GAPS, "whitened"), rows.names)

    def _numbers(self, sources: object, name: str) -> list[int]:
        """Return the numbers of the `sources` that the argument `name` lists."""
        numbers = []
        for source in sources if np.iterable(sources) and not isinstance(sources, str) else [sources]:
            if not isinstance(source, str):
                numbers.append(_arguments.integer(source, f"Each of {name}", 0, self.n_components - 1))
            elif source in self._headings:
                numbers.append(self._headings.index(source))
            else:
                raise ValueError(f"{name} has {brief(source)}, but the sources are IC1 to {self._headings[-1]}.")
        return numbers

    def summary(self) -> Table:
        """Return each source's share of the variance, its excess kurtosis, and whether it is identifiable.

        Returns
        -------
        Table
            A row for each source.

        Examples
        --------
        >>> fit_ica(np.random.default_rng(0).laplace(size=(500, 2))).summary().columns
        ('share', 'kurtosis', 'identifiable')
        """
        values = np.column_stack([self.explained_variance_ratio, self.kurtosis, self.identifiable])
        marked = self.n_components - int(self.identifiable.sum())
        notes = [f"{marked} sources are too nearly normal to be told apart."] if marked else []
        title = f"ICA of {self._describe_rows()}" + ("" if self.orthogonal else ", by extended Infomax")
        headings = ["share", "kurtosis", "identifiable"]
        return Table(values, self._headings, headings, title, "component", notes, {"identifiable": bool})

    def table(self, name: Literal["mixing", "unmixing", "mean"] = "mixing") -> Table:
        """Return an attribute with the names of the columns.

        Parameters
        ----------
        name : {"mixing", "unmixing", "mean"}, default "mixing"
            The attribute.

        Returns
        -------
        Table
            A row for each column, so `unmixing` is transposed.

        Raises
        ------
        ValueError
            If `name` is none of those.

        Examples
        --------
        >>> fit_ica(np.random.default_rng(0).laplace(size=(500, 2))).table().columns
        ('IC1', 'IC2')
        """
        values = getattr(self, _arguments.choice(name, "name", ("mixing", "unmixing", "mean")))
        return self._by_feature(values.T if name == "unmixing" else values, name)

    _SAVED: ClassVar = {
        "pca": saved.Nested(PCAResult, since=3),
        "weights": _whitening.VECTORS,
        "patterns": _whitening.VECTORS,
        "kurtosis": saved.Field("f", 1, -2 - saved.SLACK, since=3),
        "identifiable": saved.Field("b", 1, since=3),
        "explained_variance_ratio": saved.VARIANCES._replace(since=3),
        "orthogonal": saved.FLAG._replace(since=3),
        "n_iter": saved.Field("i", 0, 0, since=3),
    }

    def _check_saved(self) -> None:
        super()._check_saved()
        lengths = {len(self.kurtosis), len(self.identifiable), len(self.explained_variance_ratio)}
        agree = self._patterns.shape == self._weights.shape and lengths == {self.n_components}
        saved.require(agree, "The shapes of the arrays do not agree.")
        products = (self._weights * self._patterns).sum(axis=1)
        saved.require(np.abs(products - 1) <= saved.SLACK, "patterns is not the inverse of weights.")

    def __repr__(self) -> str:
        return self._describe("n_components", "n_features", "n_samples", "orthogonal")


def fit_ica(
    X: Data,
    n_components: Keep = None,
    *,
    scale: Scale = False,
    orthogonal: bool = True,
    missing: Literal["raise", "drop"] = "raise",
    seed: int = 0,
    progress: bool = False,
) -> ICAResult:
    """Find the independent sources of which the columns of `X` are linear mixtures.

    Parameters
    ----------
    X : array-like, table or sparse matrix, shape (n, p)
        A row for each moment or observation, and a column for each channel.
    n_components : int, float or str, optional
        The number of sources, which lie in the span of as many principal components; or a share of the variance or a
        rule, as for `fit`. By default, the rank of the rows.
    scale : bool or array-like of shape (p,), default False
        As for `fit`. It decides which principal components are kept, and the order and the signs of the sources.
    orthogonal : bool, default True
        True keeps the sources uncorrelated, and has the solutions of FastICA. False is extended Infomax.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out each row that has a gap.
    seed : int, default 0
        For the random start.
    progress : bool, default False
        Whether to show a tqdm bar.

    Returns
    -------
    ICAResult
        It unmixes new rows.

    Raises
    ------
    ValueError
        If a cell is infinite, or missing without leave, or `n_components` is above the rank.
    ConvergenceError
        If the gradient does not fall to 1e-7.

    References
    ----------
    Ablin, Cardoso and Gramfort (2018), "Faster ICA under orthogonal constraint", and "Faster independent component
    analysis by preconditioning with Hessian approximations".

    Examples
    --------
    >>> time = np.arange(20_000)
    >>> sources = np.column_stack([np.sign(np.sin(time / 7.7)), np.sqrt(2) * np.sin(time / 3)])
    >>> fit_ica(sources @ [[3, 1], [1, 2]]).mixing.round(1).tolist()
    [[3.0, 1.0], [1.0, 2.0]]
    """
    rows, keep = _whitening.read(X), _arguments.n_components(n_components)
    scaling, orthogonal = _options.scale(scale, rows.names), _arguments.flag(orthogonal, "orthogonal")
    seed, progress = _arguments.seed(seed), _arguments.flag(progress, "progress")
    # If every direction is kept the units do not matter, and equal ones show the rank best.
    is_whole = scaling is False and (keep is None or (type(keep) is int and keep == rows.shape[1]))
    whitened = _whitening.whiten(rows, keep, is_whole or scaling, ddof=0, drops=_gaps.drops_gaps(missing))
    if type(keep) is int:
        _whitening.require_rank(whitened, keep)
    with progress_bar(progress, "ICA", "step") as advance:
        turn, inverse, kurtosis, identifiable, steps = _core.fit_ica(whitened.rows, orthogonal, seed, advance)
    # The search wants mean(z zᵀ) = I, but a unit variance is one over n - 1.
    pca, factor = whitened.pca, math.sqrt(1 - 1 / len(whitened.rows))
    weights, patterns = _linear.product(turn, whitened.weights), _linear.product(inverse, whitened.patterns)
    # The columns' deviations come last, for their sum of squares is the total variance.
    sizes = np.vstack([patterns, np.sqrt(pca._state["variances"])])
    sizes = _whitening.in_common_units(pca, sizes, int(is_whole))
    variances = np.square(sizes).sum(axis=1)
    order, signs = np.argsort(-variances[:-1], kind="stable"), _whitening.signs(sizes[:-1])
    return ICAResult(
        {
            "_pca": pca.truncate(1),
            "_weights": (signs * weights * factor)[order],
            "_patterns": (signs * patterns / factor)[order],
            "kurtosis": np.array(kurtosis)[order],
            "identifiable": np.array(identifiable)[order],
            "explained_variance_ratio": variances[order] / variances[-1],
            "orthogonal": orthogonal,
            "n_iter": steps,
        }
    )
