"""Empirical orthogonal functions: PCA of fields that are held in xarray. It needs the extra `xarray`.

`_grid` turns a field into rows and back, by its coordinates. `_result` is what `fit` returns.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from karhunen._pca._fit import fit as fit_rows
from karhunen.xarray._grid import Axes, Grid, Samples
from karhunen.xarray._result import FieldResult

if TYPE_CHECKING:
    from collections.abc import Hashable, Sequence

    from karhunen._base._types import Keep

__all__ = ["FieldResult", "fit"]


def fit(
    field: xr.DataArray | xr.Dataset,
    n_components: Keep = None,
    *,
    dim: Hashable | Sequence[Hashable] = "time",
    scale: Any = False,
    column_weights: Any = None,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    **options: Any,
) -> FieldResult:
    """Find the principal components of a field, whose samples lie along `dim` and whose other dimensions span a grid.

    Points that are missing in every sample, such as land in a field of the sea, take no part.

    Parameters
    ----------
    field : DataArray or Dataset
        Real numbers. The variables of a Dataset are fitted together, and each may have its own grid. Those that only
        describe a grid, such as its bounds, are left out. Dask arrays are read a block of samples at a time.
    n_components : int, float or str, optional
        A count, a share of the variance or a rule, as for `karhunen.fit`.
    dim : str or sequence of str, default "time"
        The dimensions of the samples.
    scale : bool, DataArray or Dataset, default False
        True divides each point by its standard deviation. Positive numbers divide by those.
    column_weights : DataArray or Dataset, optional
        What each point's squares are multiplied by, such as the cosine of its latitude. It is matched with the grid by
        its coordinates, and repeated along the dimensions that it lacks. A Dataset has the weights of each variable.
    weights, counts : DataArray, optional
        The samples' masses and frequencies, matched in the same way.
    missing : {"raise", "fit", "drop"}, default "raise"
        For points that are missing in only some samples. "fit" fits around the gaps, in memory. "drop" leaves out each
        sample that has one.
    **options
        `center`, `ddof`, `gap_model`, `solver`, `seed` and `progress` go to `karhunen.fit`.

    Returns
    -------
    FieldResult
        The components and the scores, on the field's coordinates.

    Raises
    ------
    TypeError
        If `field` or a weight is not of xarray, or does not hold real numbers.
    ValueError
        If a variable lacks `dim`, the weights do not cover the grid, or a value is infinite, or missing without leave.

    References
    ----------
    Hannachi, Jolliffe and Stephenson (2007), "Empirical orthogonal functions and related techniques in atmospheric
    science: a review".

    Examples
    --------
    >>> field = xr.DataArray([[0, 0, np.nan], [3, 4, np.nan], [6, 8, np.nan]], dims=["time", "x"])
    >>> fit(field, 1).components.values.round(9).tolist()
    [[0.6, 0.8, nan]]
    """
    dims = list(dim) if isinstance(dim, (list, tuple)) else [dim]
    grid = Grid.of(field, dims)
    samples = Samples(Axes.of(field, dims), grid)
    rows = grid.rows(field, dims)
    if column_weights is not None:
        options["column_weights"] = grid.weights(column_weights)
    for name, values in (("weights", weights), ("counts", counts)):
        if values is not None:
            options[name] = samples.axes.broadcast(values, name)
    options["scale"] = scale if isinstance(scale, (bool, np.bool_)) else grid.broadcast(scale, "scale")
    with samples.naming_places():
        pca = fit_rows(rows, n_components, missing=missing, **options)  # type: ignore[arg-type]
    return FieldResult(pca, samples, rows, missing)
