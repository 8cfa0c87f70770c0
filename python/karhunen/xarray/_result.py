"""A model of a field, which takes and returns arrays on its coordinates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from karhunen._base import _arguments
from karhunen._base._immutable import Immutable, derived
from karhunen._data._display import component_names
from karhunen.xarray._grid import COMPONENT, Axes, Samples

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data
    from karhunen._data._display import Table
    from karhunen._pca._result import PCAResult
    from karhunen.xarray._grid import Grid


class FieldResult(Immutable):
    """The principal components of a field, as `karhunen.xarray.fit` returns them. It pickles.

    The dimension "component" has the labels PC1, PC2, ... Maps are NaN at the points that took no part, and are
    Datasets if the field was one. Each access makes a new array.

    Attributes
    ----------
    pca : PCAResult
        The model of the points that took part, in the C order of the grid, one variable after another.
    components : DataArray or Dataset
        A map for each component. They are orthonormal in the scaled and weighted points.
    patterns : DataArray or Dataset
        The maps in the units of the field: how much each point rises with one standard deviation of the scores.
    mean : DataArray or Dataset
        What is subtracted from each point.
    scores : DataArray
        Those of the fitted samples. A sample that was dropped for a gap has NaN.
    eigenvalues, explained_variance_ratio : DataArray
        The variance along each component, and its share of the total.
    """

    pca: PCAResult
    _grid: Grid
    _scores: xr.DataArray

    def __init__(self, pca: PCAResult, samples: Samples, rows: Data, missing: str) -> None:
        self.__dict__.update(pca=pca, _grid=samples.grid)
        self.__dict__["_scores"] = self._labelled(self._score(samples, rows, False, missing), samples.axes)

    @derived
    def _components(self) -> Axes:
        count = self.pca.n_components
        return Axes([COMPONENT], (count,), xr.Coordinates({COMPONENT: list(component_names(count))}))

    def _labelled(self, values: Array, samples: Axes) -> xr.DataArray:
        array = xr.DataArray(values.reshape(*samples.shape, self.pca.n_components), dims=[*samples.dims, COMPONENT])
        return array.assign_coords(samples.coords).assign_coords(self._components.coords).rename("scores")

    @property
    def scores(self) -> xr.DataArray:
        """The scores of the fitted samples."""
        return self._scores.copy()

    @property
    def components(self) -> Any:
        """A map for each component. They are orthonormal in the scaled and weighted points."""
        return self._grid.field(self.pca.components.copy(), self._components, has_units=False)

    @property
    def patterns(self) -> Any:
        """How much each point rises with one standard deviation of each component's scores."""
        return self._grid.field(self._patterns(), self._components, has_units=True)

    def _patterns(self) -> Array:
        pca = self.pca
        patterns = pca.loadings.T * pca.scale
        if pca._passive is not None:
            deviations = pca._true(np.sqrt(pca._state["eigenvalues"]), 1)
            patterns[:, pca._passive.passive] = pca._passive.explained(np.diag(deviations))
        return patterns

    @property
    def mean(self) -> Any:
        """What is subtracted from each point."""
        return self._grid.field(self.pca.mean[None].copy(), Axes([], (), {}), has_units=True)

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The variance along each component."""
        return xr.DataArray(self.pca.eigenvalues.copy(), self._components.coords, name="eigenvalues")

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        """Each component's share of the total variance."""
        shares = self.pca.explained_variance_ratio.copy()
        return xr.DataArray(shares, self._components.coords, name="explained_variance_ratio")

    def _score(self, samples: Samples, rows: Data, whiten: bool, missing: str) -> Array:
        _arguments.choice(missing, "missing", ("raise", "fit", "drop"))
        with samples.naming_places():
            scores: Array = self.pca.transform(rows, whiten=whiten, missing="raise" if missing == "raise" else "fit")
        if missing == "drop":
            scores[np.asarray(np.isnan(rows).any(axis=1))] = np.nan
        return scores

    def transform(self, field: Any, *, whiten: bool = False, missing: str = "raise") -> xr.DataArray:
        """Return the scores of a field.

        Parameters
        ----------
        field : DataArray or Dataset
            It covers the fitted grid, with dimensions and coordinates in any order. Its other dimensions, if it has
            any, hold the samples.
        whiten : bool, default False
            Whether to scale each component's scores to unit variance.
        missing : {"raise", "fit", "drop"}, default "raise"
            For gaps at points that took part. "fit" fills them from the model. "drop" gives the sample NaN.

        Returns
        -------
        DataArray
            It has the dimensions of the samples, and "component". It is in memory, whatever the field is.

        Raises
        ------
        ValueError
            If the field lacks a part of the grid, or a value is infinite, or missing without leave.

        Examples
        --------
        >>> from karhunen.xarray import fit
        >>> field = xr.DataArray([[0, 0], [3, 4], [6, 8]], dims=["time", "x"], coords={"x": [10, 20]})
        >>> fit(field, 1).transform(xr.DataArray([12, 9], {"x": [20, 10]})).values.round(9).tolist()
        [10.0]
        """
        dims = self._grid.sample_dims(field)
        rows, samples = self._grid.rows(field, dims), Samples(Axes.of(field, dims), self._grid)
        return self._labelled(self._score(samples, rows, whiten, missing), samples.axes)

    def inverse_transform(self, scores: xr.DataArray, *, whiten: bool = False) -> Any:
        """Return the field that has these scores.

        Parameters
        ----------
        scores : DataArray
            As `transform` returns them. Components that it lacks count as 0, so a selection of them gives their part.
        whiten : bool, default False
            As it was for `transform`.

        Returns
        -------
        DataArray or Dataset
            On the fitted grid. It is NaN where a sample's scores are, and lazy if they are.

        Raises
        ------
        ValueError
            If `scores` lacks the dimension "component", or has a component that the model lacks.

        Examples
        --------
        >>> from karhunen.xarray import fit
        >>> eofs = fit(xr.DataArray([[0, 0], [3, 4], [6, 8]], dims=["time", "x"]))
        >>> eofs.inverse_transform(eofs.scores.sel(component="PC1")[2]).values.round(9).tolist()
        [6.0, 8.0]
        """
        if not isinstance(scores, xr.DataArray):
            raise TypeError(f"scores must be a DataArray, but is a {type(scores).__name__}.")
        if COMPONENT not in scores.coords:
            raise ValueError(f"scores lacks the coordinate {COMPONENT!r}. Pass what transform returns.")
        scores = scores if COMPONENT in scores.dims else scores.expand_dims(COMPONENT)
        names, whiten = self._components.coords.indexes[COMPONENT], _arguments.flag(whiten, "whiten")
        if len(unknown := scores.indexes[COMPONENT].difference(names)):
            raise ValueError(f"scores has the component {unknown[0]!r}, but the model has {names[0]} to {names[-1]}.")
        scores = scores.reindex({COMPONENT: names}, fill_value=0).transpose(..., COMPONENT)
        rows = scores.data.reshape(-1, len(names))
        if scores.chunks is None:
            cells = _restore(rows, self.pca, whiten)
        else:
            meta = _restore(np.zeros((1, len(names)), rows.dtype), self.pca, whiten)[:0, :0]
            chunks = (rows.chunks[0], (self.pca.n_features,))
            cells = rows.rechunk({1: -1}).map_blocks(_restore, self.pca, whiten, chunks=chunks, meta=meta)
        return self._grid.field(cells, Axes.of(scores, list(scores.dims[:-1])), has_units=True)

    def reconstruct(self, field: Any, *, missing: str = "raise") -> Any:
        """Return the part of a field that the components explain.

        Parameters
        ----------
        field : DataArray or Dataset
            As for `transform`.
        missing : {"raise", "fit", "drop"}, default "raise"
            As for `transform`. With "fit" the result has values in the gaps.

        Returns
        -------
        DataArray or Dataset
            That part plus the mean, with the dimensions and coordinates of `field`. It is lazy for a Dask array.

        Raises
        ------
        ValueError
            If the field lacks a part of the grid, or a value is infinite, or missing without leave.

        Examples
        --------
        >>> from karhunen.xarray import fit
        >>> eofs = fit(xr.DataArray([[0, 0], [3, 4], [6, 8]], dims=["time", "x"]), 1)
        >>> eofs.reconstruct(xr.DataArray([7, 1], dims="x")).values.round(9).tolist()
        [3.0, 4.0]
        """
        scores, arrays = self.transform(field, missing=missing), self._grid.arrays(field)
        if arrays[0].chunks is not None and scores.ndim > 1:
            scores = scores.chunk({scores.dims[0]: arrays[0].chunksizes[scores.dims[0]]})
        restored = self._grid.arrays(self.inverse_transform(scores))
        parts = [_laid_out_like(array, like) for array, like in zip(restored, arrays, strict=True)]
        return xr.Dataset({part.name: part for part in parts}) if self._grid.is_dataset else parts[0]

    def summary(self) -> Table:
        """Return each component's eigenvalue, standard deviation and share of the variance.

        Returns
        -------
        Table
            A row for each component.

        Examples
        --------
        >>> from karhunen.xarray import fit
        >>> np.asarray(fit(xr.DataArray([[0, 0], [3, 4], [6, 8]], dims=["time", "x"]), 1).summary()).round(9).tolist()
        [[25.0, 5.0, 1.0, 1.0]]
        """
        return self.pca.summary()

    def __repr__(self) -> str:
        return repr(self.pca).replace("PCAResult", "FieldResult", 1)


def _restore(scores: Array, pca: PCAResult, whiten: bool) -> Array:
    unknown: Any = np.isnan(scores).any(axis=1)
    rows: Array = pca.inverse_transform(np.where(unknown[:, None], 0, scores), whiten=whiten)
    rows[unknown] = np.nan
    return rows


def _laid_out_like(array: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Return `array` with the dimensions and coordinates of `like`, which has all its points and may have more."""
    for dim, ours in array.indexes.items():
        if dim in array.dims and (theirs := like.indexes.get(dim)) is not None and not ours.equals(theirs):
            matched = Axes.of(array, [dim]).select(like[dim], "field")
            array = array.assign_coords(matched.coords).reindex_like(like[dim])
    return array.transpose(*like.dims).assign_coords(like.coords)
