"""Users' values as error messages show them."""

from __future__ import annotations

import numpy as np

#: A message shows no more characters of one value than this.
_LONGEST = 80


def cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def brief(value: object) -> str:
    """A value as it is typed, or only its type if that would be long."""
    if isinstance(value, (str, bytes)):
        return cut(repr(value[:_LONGEST]))
    few = not isinstance(value, (list, tuple, dict, set)) or len(value) <= _LONGEST
    return text if few and len(text := repr(value)) <= _LONGEST and "\n" not in text else f"a {type(value).__name__}"


def show(label: object) -> str:
    """A key, or the label of a row or a column, without the name of NumPy's or pandas' type."""
    if isinstance(label, tuple):
        return cut(f"({', '.join(map(show, label))}{',' * (len(label) == 1)})")
    if isinstance(label, (np.datetime64, np.timedelta64)) or hasattr(label, "isoformat"):
        return str(label)
    return cut(repr(label.item() if isinstance(label, np.generic) else label))
