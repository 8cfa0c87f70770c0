"""Turns fields into rows and back. Dimensions are matched by their names, and points by their coordinates."""

from __future__ import annotations

import math
import re
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from karhunen._base._messages import brief, show
from karhunen._data._input import floats

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator

    from karhunen._base._types import Array, Data, FloatArray

#: The dimension of the results that runs over the components.
COMPONENT = "component"
#: The cosine of a pole's latitude is 0 within this share of the largest weight. In float32 it is negative.
_POLE_ROUNDING = 2e-7
#: By the CF conventions, these attributes name the variables that describe a grid.
_DESCRIPTIONS = ("bounds", "climatology", "grid_mapping")


class Axes(NamedTuple):
    """Some dimensions of a field, which are flattened in C order, and the coordinates along them."""

    dims: list[Hashable]
    shape: tuple[int, ...]
    coords: Any

    @classmethod
    def of(cls, field: Any, dims: list[Hashable], *, scalars: bool = True) -> Axes:
        """Describe these dimensions of `field`, in memory of their own. `scalars` keeps coordinates that have none."""
        others = [name for name, x in field.coords.items() if not (set(x.dims) <= set(dims) and (x.dims or scalars))]
        coords = field.coords.to_dataset().drop_vars(others).compute().copy(deep=True).coords
        return cls(dims, tuple(field.sizes[dim] for dim in dims), coords)

    def select(self, array: xr.DataArray, name: str) -> xr.DataArray:
        """Return `array` at these coordinates, in their order. A dimension without coordinates goes by position."""
        for dim, size in zip(self.dims, self.shape, strict=True):
            if dim not in array.dims:
                continue
            ours, theirs = self.coords.indexes.get(dim), array.indexes.get(dim)
            if ours is None or theirs is None or ours.equals(theirs):
                if array.sizes[dim] != size:
                    raise ValueError(f"{name} has {array.sizes[dim]} points along {show(dim)}, but needs {size}.")
                continue
            if not (ours.is_unique and theirs.is_unique):
                raise ValueError(
                    f"The coordinate {show(dim)} repeats a value, so {name} must have it in the same order."
                )
            if {ours.dtype, theirs.dtype} == {np.dtype(np.float32), np.dtype(np.float64)}:
                # Files often round the coordinates of one grid to float32.
                ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
            if ((places := theirs.get_indexer(ours)) < 0).any():
                raise ValueError(
                    f"{name} lacks {dim}={show(ours[places.argmin()])}. Interpolate it to the coordinates of the fit."
                )
            array = array.isel({dim: places})
        return array

    def broadcast(self, values: Any, name: str) -> FloatArray:
        """Return a number for each point, from an array that has some or all of these dimensions."""
        if not isinstance(values, xr.DataArray):
            if np.ndim(values) and (len(self.dims) != 1 or np.shape(values) != self.shape):
                raise TypeError(
                    f"{name} must be a DataArray along some of {brief(self.dims)}, but is a {type(values).__name__}."
                )
            values = xr.DataArray(floats(values, name), dims=self.dims[: np.ndim(values)])
        if others := [dim for dim in values.dims if dim not in self.dims]:
            raise ValueError(f"{name} has the dimension {show(others[0])}, but may have only {brief(self.dims)}.")
        variable: Any = self.select(values, name).variable
        spread = variable.set_dims(dict(zip(self.dims, self.shape, strict=True)))
        return floats(spread.transpose(*self.dims).values, name).ravel()

    def place(self, index: int) -> list[str]:
        """Return the coordinates of the point with this flat index, in words."""
        indexes, places = self.coords.indexes, zip(self.dims, np.unravel_index(index, self.shape), strict=True)
        return [f"{dim}={show(indexes[dim][i] if dim in indexes else i)}" for dim, i in places]


class Variable(NamedTuple):
    """The grid of one variable."""

    name: Hashable
    axes: Axes
    #: The flat indexes of the points that take part.
    present: Array
    attrs: dict[Any, Any]

    @property
    def size(self) -> int:
        """The number of all points."""
        return math.prod(self.axes.shape)


class Grid(NamedTuple):
    """The points of a field that take part, which are the columns of its rows, one variable after another."""

    variables: list[Variable]
    is_dataset: bool

    @classmethod
    def of(cls, field: Any, dims: list[Hashable]) -> Grid:
        """Find the points at which `field` has a value in any of its samples, which lie along `dims`."""
        if not isinstance(field, (xr.DataArray, xr.Dataset)):
            raise TypeError(f"field must be a DataArray or a Dataset, but is a {type(field).__name__}.")
        if not dims or len(set(dims)) < len(dims):
            raise ValueError(f"dim must name distinct dimensions, but is {brief(dims)}.")
        if COMPONENT in field.dims or COMPONENT in field.coords:
            raise ValueError(f"field has the dimension or coordinate {COMPONENT!r}, which the results need. Rename it.")
        is_dataset, variables = isinstance(field, xr.Dataset), []
        arrays: Any = _measured(field) if isinstance(field, xr.Dataset) else [field]
        for array in arrays:
            label, remedy = (f"field[{show(array.name)}]", ", or leave it out") if is_dataset else ("field", "")
            if not set(dims) <= set(array.dims):
                raise ValueError(f"{label} has the dimensions {array.dims}. Name its samples with dim={remedy}.")
            if array.dtype.kind in "mMcUS":
                raise TypeError(f"{label} holds {array.dtype}. Convert it to real numbers{remedy}.")
            if not array.size:
                raise ValueError(f"{label} is empty: its sizes are {dict(array.sizes)}.")
            axes = Axes.of(array, [dim for dim in array.dims if dim not in dims], scalars=False)
            # Only a point that is missing in the first sample can be missing in all.
            present = array.isel(dict.fromkeys(dims, 0)).notnull().values
            present = present if present.all() else array.notnull().any(dims).values
            variables.append(Variable(array.name, axes, np.flatnonzero(present), dict(array.attrs)))
        if not any(len(variable.present) for variable in variables):
            raise ValueError("field has no values: every point is missing in every sample.")
        return cls(variables, is_dataset)

    def arrays(self, field: Any, name: str = "field") -> list[xr.DataArray]:
        """Return the array of each variable."""
        if not isinstance(field, kind := xr.Dataset if self.is_dataset else xr.DataArray):
            raise TypeError(
                f"{name} must be a {kind.__name__}, like the fitted field, but is a {type(field).__name__}."
            )
        if isinstance(field, xr.DataArray):
            return [field]
        if absent := [variable.name for variable in self.variables if variable.name not in field.data_vars]:
            raise ValueError(f"{name} lacks the variable {show(absent[0])}. Pass all those of the fit.")
        return [field[variable.name] for variable in self.variables]

    def sample_dims(self, field: Any) -> list[Hashable]:
        """Return the dimensions of `field` that are not those of the grid."""
        return [dim for dim in self.arrays(field)[0].dims if dim not in self.variables[0].axes.dims]

    def rows(self, field: Any, dims: list[Hashable]) -> Data:
        """Return a row for each sample along `dims`. Those of a Dask array are lazy."""
        parts = []
        for variable, array in zip(self.variables, self.arrays(field), strict=True):
            if set(array.dims) != set(order := [*dims, *variable.axes.dims]):
                raise ValueError(f"field has the dimensions {array.dims}, but needs {tuple(order)}, in any order.")
            array = variable.axes.select(array, "field").transpose(*order)
            if array.chunks is not None and len(order) > 1:
                # A block then holds whole rows, and stays one block when it is flattened.
                whole = dict.fromkeys(order[1:], -1)
                is_cut = any(len(sizes) > 1 for sizes in array.chunks[1:])
                array = array.chunk(whole | {order[0]: "auto"}) if is_cut else array
            cells = array.data.reshape(math.prod(array.shape[: len(dims)]), variable.size)
            parts.append(cells if len(variable.present) == variable.size else _columns(cells, variable.present))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def broadcast(self, values: Any, name: str) -> FloatArray:
        """Return a number for each column, from one array for all variables or a Dataset with one for each."""
        return np.concatenate(self._by_variable(values, name))

    def _by_variable(self, values: Any, name: str) -> list[FloatArray]:
        given = self.arrays(values, name) if isinstance(values, xr.Dataset) else [values] * len(self.variables)
        parts = []
        for variable, array in zip(self.variables, given, strict=True):
            parts.append(part := variable.axes.broadcast(array, name)[variable.present])
            if (bad := ~np.isfinite(part) | (part < -_POLE_ROUNDING * np.fmax.reduce(part, initial=0))).any():
                place = ", ".join(variable.axes.place(variable.present[bad.argmax()]))
                raise ValueError(f"{name} is {part[bad.argmax()]} at {place}, but must be finite and not negative.")
        return parts

    def weights(self, values: Any) -> FloatArray:
        """Return the weight of each column. One that rounding has made negative is 0."""
        return np.maximum(self.broadcast(values, "column_weights"), 0)

    def field(self, rows: Data, leading: Axes, *, has_units: bool) -> Any:
        """Return `rows` on the grid, with NaN at the points that took no part. The rows lie along `leading`."""
        arrays, start = [], 0
        for variable in self.variables:
            axes, stop = variable.axes, start + len(variable.present)
            cells = rows[:, start:stop]
            if stop - start < variable.size:
                # The absent points read a last column of NaN.
                sources = np.full(variable.size, stop - start)
                sources[variable.present] = np.arange(stop - start)
                cells = _columns(np.concatenate([cells, np.full_like(rows[:, :1], np.nan)], axis=1), sources)
            array = xr.DataArray(cells.reshape(leading.shape + axes.shape), dims=leading.dims + axes.dims)
            array = array.assign_coords(leading.coords).assign_coords(axes.coords).rename(variable.name)
            arrays.append(array.assign_attrs(variable.attrs if has_units else {}))
            start = stop
        return xr.Dataset({array.name: array for array in arrays}) if self.is_dataset else arrays[0]


class Samples(NamedTuple):
    """Where the rows and the columns of a field lie."""

    axes: Axes
    grid: Grid

    @contextmanager
    def naming_places(self) -> Iterator[None]:
        """Make an error about a cell of the rows name it by its coordinates."""
        try:
            yield
        except ValueError as error:
            if not (found := re.match(r"X (.*) at row (\d+), column (\d+)(.*)", str(error))):
                raise
            column = int(found[3])
            for variable in self.grid.variables:
                if column < len(variable.present):
                    break
                column -= len(variable.present)
            name = f"field[{show(variable.name)}]" if self.grid.is_dataset else "field"
            place = ", ".join(self.axes.place(int(found[2])) + variable.axes.place(variable.present[column]))
            raise ValueError(f"{name} {found[1]} at {place}{found[4]}") from None


def _measured(field: xr.Dataset) -> list[xr.DataArray]:
    """Return the variables, but for those that only describe others, such as the bounds of the times."""
    notes = (x.attrs.get(key, x.encoding.get(key, "")) for x in field.variables.values() for key in _DESCRIPTIONS)
    describing = {word.rstrip(":") for note in notes for word in str(note).split()}
    return [array for name, array in field.data_vars.items() if name not in describing]


def _columns(cells: Data, places: Array) -> Data:
    """Return these columns. Dask's own indexing would cut the blocks into many, and takes long to plan it."""
    if not hasattr(cells, "map_blocks"):
        return np.take(cells, places, axis=1)
    return cells.rechunk({1: -1}).map_blocks(
        np.take, places, axis=1, chunks=(cells.chunks[0], (len(places),)), meta=np.empty((0, 0), cells.dtype)
    )
