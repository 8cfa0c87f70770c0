"""A labelled table of numbers that prints well in a terminal and in a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._immutable import Immutable, frozen

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from karhunen._types import FloatArray, Names


def component_names(count: int) -> list[str]:
    return [f"PC{i + 1}" for i in range(count)]


class Table(Immutable):
    """Numbers with the labels of their `index` (the rows) and `columns`, and a `title`."""

    values: FloatArray
    index: Names
    columns: Names
    title: str

    def __init__(self, values: ArrayLike, index: Sequence[Any], columns: Sequence[Any], title: str) -> None:
        array = frozen(np.array(values, np.float64))
        self.__dict__.update(values=array, index=tuple(index), columns=tuple(columns), title=title)

    def _cells(self) -> list[list[str]]:
        body = ([str(label), *(f"{x:.5g}" for x in row)] for label, row in zip(self.index, self.values, strict=True))
        return [["", *map(str, self.columns)], *body]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)
        return "\n".join([self.title, *lines])

    def _repr_html_(self) -> str:
        from html import escape

        head, *body = ([escape(cell) for cell in row] for row in self._cells())
        rows = "".join(f"<tr><th>{row[0]}</th><td>{'</td><td>'.join(row[1:])}</td></tr>" for row in body)
        return f"<table><caption>{escape(self.title)}</caption><thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{rows}</tbody></table>"
