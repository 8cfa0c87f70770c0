"""Components as a paper presents them: with the signs and names that their reader chose, and sorted loadings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from karhunen._base import _arguments
from karhunen._base._messages import brief
from karhunen._data._display import Table, component_names
from karhunen._saving import fields as saved

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from karhunen._base._types import FloatArray

#: A table for a paper is shown whole up to this many rows, which is more than a questionnaire has items.
_MOST_ROWS = 500
#: Three decimals suit a column whose largest number is at least this.
_LEAST_FIXED = 0.01


class Named:
    """A base for results whose components can be flipped and renamed."""

    #: The names that `rename` gave.
    _names: tuple[str, ...] | None = None

    if TYPE_CHECKING:

        @property
        def n_components(self) -> int: ...

    def _with_signs(self, signs: FloatArray) -> Self:
        raise NotImplementedError

    def _with_names(self, names: tuple[str, ...]) -> Self:
        raise NotImplementedError

    @property
    def component_names(self) -> tuple[str, ...]:
        """The names that scores, tables and plots give the components: PC1, PC2, ... until they are renamed."""
        return self._names or tuple(component_names(self.n_components))

    def flip(self, components: int | str | Iterable[int | str]) -> Self:
        """Return this result with the signs of some components reversed, and so of their loadings and scores.

        Parameters
        ----------
        components : int, str or a sequence of those
            Their numbers, from 0, or their names.

        Returns
        -------
        PCAResult or Rotation
            A new result.

        Raises
        ------
        ValueError
            If there is no such component.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 8]], 1).flip(0).components.round(9).tolist()
        [[-0.6, -0.8]]
        """
        several: Any = [components] if isinstance(components, str) or not np.iterable(components) else components
        signs = np.ones(self.n_components)
        signs[[self._number(component, "components") for component in several]] = -1
        return self._with_signs(signs)

    def rename(self, names: Sequence[str] | Mapping[int | str, str]) -> Self:
        """Return this result with other names for its components.

        Parameters
        ----------
        names : sequence of str, or mapping
            A name for each component, or the new names of some by their numbers or their old names.

        Returns
        -------
        PCAResult or Rotation
            A new result.

        Raises
        ------
        ValueError
            If the components would not each have a name of their own.
        TypeError
            If a name is no text.

        Examples
        --------
        >>> import karhunen as kl
        >>> kl.fit([[0, 0], [3, 4], [6, 9]]).rename({"PC1": "size"}).component_names
        ('size', 'PC2')
        """
        if isinstance(names, Mapping):
            changes = {self._number(old, "names"): new for old, new in names.items()}
            names = [changes.get(i, name) for i, name in enumerate(self.component_names)]
        elif isinstance(names, (str, set, frozenset)) or not np.iterable(names):
            raise TypeError(f"names must be a list with a name for each component, or a dict, but is {brief(names)}.")
        return self._with_names(checked_names(tuple(names), self.n_components))

    def _number(self, component: object, argument: str) -> int:
        """Return the number of a component that is given by its number or its name."""
        if not isinstance(component, str):
            return _arguments.integer(component, f"A number in {argument}", 0, self.n_components - 1)
        if component not in (names := self.component_names):
            raise ValueError(
                f"{argument} has {brief(component)}, but the components are {brief(names)}. Pass one of those."
            )
        return names.index(component)


def checked_names(names: tuple[Any, ...], count: int) -> tuple[str, ...]:
    """Return `names`, if they are a different text for each of `count` components."""
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"Each of names must be a str, but one is {brief(name)}.")
    if not len(set(names)) == len(names) == count:
        raise ValueError(f"names is {brief(names)}, but must give each of {count} components a name of its own.")
    return tuple(map(str, names))


def saved_names(names: tuple[Any, ...] | None, count: int) -> tuple[str, ...] | None:
    """Return the names that a file has for `count` components, if it has any."""
    valid = names is None or (len(set(names)) == len(names) == count and all(isinstance(name, str) for name in names))
    saved.require(valid, "The components do not have a name each.")
    return names


def from_saved(fields: Mapping[str, Any], count: int) -> tuple[tuple[str, ...] | None, FloatArray | None]:
    """Return the names of `count` components and their robust distances, as far as a file has them."""
    names, distances = saved_names(fields.get("component_names"), count), fields.get("robust_distances")
    saved.require(distances is None or distances.shape == (count, 2, 2), "robust_distances has the wrong shape.")
    return names, distances


def is_for_paper(name: str, sort: object, blank: object) -> bool:
    """Check the options of a table of the attribute `name`, and tell whether any is set."""
    asked = _arguments.flag(sort, "sort") or blank is not None
    if blank is not None:
        _arguments.number(blank, "blank")
    if asked and name not in ("loadings", "correlations", "structure"):
        raise ValueError(f"sort and blank arrange loadings, but name is {name!r}. Leave them out.")
    return asked


def paper_table(
    table: Table,
    communalities: FloatArray,
    variances: FloatArray,
    shares: FloatArray | None,
    sort: bool,
    blank: float | None,
) -> Table:
    """Return a `table` of loadings with the communalities beside it and the variances below it.

    With `sort`, the rows are grouped by the component on which they load most, the largest first. Loadings below
    `blank` in magnitude become NaN, which the table shows as an empty cell.
    """
    sizes = np.abs(table.values)
    order = np.lexsort([-sizes.max(axis=1), sizes.argmax(axis=1)]) if sort else np.arange(len(sizes))
    body = np.column_stack([np.where(sizes < (blank or 0), np.nan, table.values), communalities])[order]
    below = {"variance": variances} | ({} if shares is None else {"share": shares, "cumulative": shares.cumsum()})
    totals = np.column_stack([np.array(list(below.values())), np.full(len(below), np.nan)])
    notes = [f"Loadings below {blank:g} in magnitude are left blank."] if blank else []
    index, columns = [*(table.index[i] for i in order), *below], [*table.columns, "communality"]
    return PaperTable(np.vstack([body, totals]), index, columns, table.title, table.index_name, notes)


class PaperTable(Table):
    """A table that prints all its rows, with NaN as an empty cell and every column to the same decimals."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PaperTable, super().__reduce__()[1]

    def _shown_rows(self) -> list[int | None]:
        return list(range(len(self))) if len(self) <= _MOST_ROWS else super()._shown_rows()

    def _texts(self, values: list[float]) -> list[str]:
        if not _LEAST_FIXED <= np.nanmax(np.abs(values), initial=0) < 1 / _LEAST_FIXED**3:
            known = iter(super()._texts([x for x in values if x == x]))
            return [next(known) if x == x else "" for x in values]
        return [f"{x:z.3f}" if x == x else "" for x in values]
