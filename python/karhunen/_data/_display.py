"""A labelled table of numbers that prints well in a terminal and in a notebook."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._immutable import Immutable, frozen
from karhunen._base._messages import brief

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator, Mapping, Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from karhunen._base._types import Array, Data, FloatArray, Names

#: A longer table shows only its first and last `_END_ROWS`.
_MOST_ROWS = 40
_END_ROWS = 10
_MOST_COLUMNS = 20
_LINE_WIDTH = 120
_LABEL_WIDTH = 32
_DIGITS = 4
_GAP = "..."


def component_names(count: int, prefix: str = "PC") -> list[str]:
    return [f"{prefix}{i + 1}" for i in range(count)]


def feature_labels(names: Names | None, count: int) -> Sequence[Any]:
    """The names of the columns, or else their numbers."""
    return range(count) if names is None else names


class Table(Immutable):
    """Numbers with labels, which convert to pandas, polars and pyarrow.

    `table[column]` is a column, `table[row, column]` a cell, and `np.asarray(table)` all the numbers. A long or wide
    table prints only its ends. Each parameter is also an attribute.

    Parameters
    ----------
    values : array-like of shape (rows, columns)
        The numbers, which are kept as float64.
    index, columns : sequence
        The labels of the rows and of the columns.
    title : str
        The line above the numbers.
    index_name : str or tuple of str, default "label"
        What the rows are, such as "feature"; or a tuple, if their labels have several parts.
    notes : sequence of str, optional
        The lines below the numbers.
    types : mapping, optional
        `int` or `bool` for each column that converts to that type, and not to float.

    Examples
    --------
    >>> Table([[0.5, 20], [0.25, 3]], ["a", "b"], ["share", "count"], "Two rows")
    Two rows
        share  count
    a  0.5000     20
    b  0.2500      3
    """

    values: FloatArray
    index: Sequence[Any]
    columns: Names
    title: str
    index_name: str | tuple[str, ...]
    notes: tuple[str, ...]
    types: Mapping[Hashable, type]

    def __init__(
        self,
        values: ArrayLike,
        index: Sequence[Any] | Array,
        columns: Sequence[Any],
        title: str,
        index_name: str | tuple[str, ...] = "label",
        notes: Sequence[str] = (),
        types: Mapping[Hashable, type] | None = None,
    ) -> None:
        array = frozen(np.array(values, np.float64).reshape(len(index), len(columns)))
        # There may be millions of labels, so they stay in the form in which they came.
        labels = (
            frozen(index.copy()) if isinstance(index, np.ndarray) else tuple(index) if type(index) is list else index
        )
        self.__dict__.update(
            values=array, index=labels, columns=tuple(columns), title=title, index_name=index_name, notes=tuple(notes)
        )
        self.__dict__["types"] = dict(types or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.values, self.index, self.columns, self.title, self.index_name, self.notes, self.types)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.index), len(self.columns)

    def __len__(self) -> int:
        return len(self.index)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.columns)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    def __getitem__(self, key: Hashable) -> Any:
        if key in self.columns:
            return self.values[:, self.columns.index(key)]
        if isinstance(key, tuple) and len(key) == 2 and key[1] in self.columns and key[0] in (labels := [*self.index]):
            return float(self[key[1]][labels.index(key[0])])
        raise KeyError(f"The table has no column, nor pair of a row and a column, {brief(key)}.")

    @property
    def _levels(self) -> tuple[str, ...]:
        return (self.index_name,) if isinstance(self.index_name, str) else self.index_name

    def _export(self, target: str) -> Data:
        from karhunen._data._export import labelled

        return labelled(target, self.values, self.index, self.columns, self._levels, self.types)

    def to_pandas(self) -> Data:
        """Convert to pandas.

        Returns
        -------
        pandas.DataFrame
            A copy, with the labels of the rows as its index.

        Examples
        --------
        >>> table = Table([[0.5], [0.25]], ["a", "b"], ["share"], "Two rows")
        >>> table.to_pandas().index.tolist()
        ['a', 'b']
        """
        return self._export("pandas")

    def to_polars(self) -> Data:
        """Convert to polars.

        Returns
        -------
        polars.DataFrame
            A copy, with the labels of the rows as its first column. Tuples become structs.

        Examples
        --------
        >>> table = Table([[0.5], [0.25]], ["a", "b"], ["share"], "Two rows")
        >>> table.to_polars().rows()
        [('a', 0.5), ('b', 0.25)]
        """
        return self._export("polars")

    def to_arrow(self) -> Data:
        """Convert to pyarrow.

        Returns
        -------
        pyarrow.Table
            A copy, with the labels of the rows as its first column. Tuples become structs.

        Examples
        --------
        >>> table = Table([[0.5], [0.25]], ["a", "b"], ["share"], "Two rows")
        >>> table.to_arrow().column_names
        ['label', 'share']
        """
        return self._export("pyarrow")

    def _shown_rows(self) -> list[int | None]:
        return _ends(len(self), _MOST_ROWS, _END_ROWS)

    def _texts(self, values: list[float]) -> list[str]:
        return _numbers(values)

    def _columns(self, most: int) -> list[list[str]]:
        """The text of the labels and of up to `most` columns, each under its heading."""
        rows = self._shown_rows()
        shown = [i for i in rows if i is not None]

        def column(heading: object, cells: list[str]) -> list[str]:
            remaining = iter(cells)
            return [_label(heading), *(_GAP if i is None else next(remaining) for i in rows)]

        return [column("", [_label(self.index[i]) for i in shown])] + [
            [_GAP] * (len(rows) + 1)
            if j is None
            else column(self.columns[j], self._texts(self.values[shown, j].tolist()))
            for j in _ends(len(self.columns), most, most // 2)
        ]

    def _footer(self, most: int) -> list[str]:
        cut = None in self._shown_rows() or len(self.columns) > most
        return [f"[{len(self):,} rows, {len(self.columns):,} columns: to_pandas() has them all]"] * cut + [*self.notes]

    def __repr__(self) -> str:
        for most in range(_MOST_COLUMNS, 0, -2):
            columns = self._columns(most)
            widths = [max(map(_width, column)) for column in columns]
            if sum(widths) + 2 * len(widths[1:]) <= _LINE_WIDTH:
                break
        lines = []
        for row in zip(*columns, strict=True):
            pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
            lines.append("  ".join([row[0] + pads[0], *map(str.__add__, pads[1:], row[1:])]))
        return "\n".join([self.title, *lines, *self._footer(most)])

    def _repr_html_(self) -> str:
        from html import escape

        def cells(tag: str, texts: Sequence[str]) -> str:
            # Notebooks would typeset what lies between two dollar signs.
            return "".join(f"<{tag}>{escape(text).replace('$', '<span>$</span>')}</{tag}>" for text in texts)

        head, *body = zip(*self._columns(_MOST_COLUMNS), strict=True)
        rows = "".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in body)
        table = f"{cells('caption', [self.title])}<thead><tr>{cells('th', head)}</tr></thead><tbody>{rows}</tbody>"
        return f"<table>{table}</table>{cells('p', self._footer(_MOST_COLUMNS))}"


def _ends(count: int, most: int, end: int) -> list[int | None]:
    """The places to show, with None for those left out."""
    return [*range(count)] if count <= most else [*range(end), None, *range(count - end, count)]


def _label(label: object) -> str:
    text = " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    half = (_LABEL_WIDTH - len(_GAP)) // 2
    return text if len(text) <= _LABEL_WIDTH else text[:half] + _GAP + text[-half:]


def _width(text: str) -> int:
    """The cells of a terminal that `text` takes."""
    if text.isascii():
        return len(text)
    import unicodedata

    return sum(1 + (unicodedata.east_asian_width(x) in "WF") for x in text if not unicodedata.combining(x))


def _numbers(values: list[float]) -> list[str]:
    """One column, with its decimal points aligned. A number that would show as 0, or very long, gets an exponent."""
    sizes = [abs(x) for x in values if math.isfinite(x) and x]
    if all(size.is_integer() and size < 1e9 for size in sizes):
        return [f"{x + 0:.0f}" for x in values]
    decimals = min(max(_DIGITS - 1 - math.floor(math.log10(min(sizes))), 1), _DIGITS)
    return [
        f"{x + 0:.{decimals}f}" if x == 0 or 10**-_DIGITS <= abs(x) < 1e9 else f"{x:.{_DIGITS - 1}e}" for x in values
    ]
