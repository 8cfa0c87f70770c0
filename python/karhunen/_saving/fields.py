"""The types with which a result declares its saved arrays, and the checks that several results share."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from karhunen._base._types import FloatArray
    from karhunen._saving import Stored

TINY = 5e-324
#: No fit makes a variance in its own units, or a count, this large. Sums of smaller ones stay finite.
LARGE = 1e250
#: The relative error that is allowed in an identity. Fits of float32 rows stay well within it.
SLACK = 1e-3


class Field(NamedTuple):
    """An array with `ndim` axes and values from `low` to `high`. None is saved as an empty array."""

    #: NumPy's letter for the type: "f", "i", "b" or "U".
    kind: str
    ndim: int | tuple[int, ...]
    low: float = -sys.float_info.max
    high: float = sys.float_info.max
    nan: bool = False
    optional: bool = False
    #: The first format version that has it.
    since: int = 1
    #: Whether it may have no entries.
    empty: bool = False


class Labels(NamedTuple):
    """Names or keys: JSON as one string of bytes, unless they are `keys` in a NumPy array of a plain type."""

    keys: bool = False
    since: int = 1


class Numbered(NamedTuple):
    """A list of arrays, whose names end in 0, 1, ..."""

    field: Field
    since: int = 1


class Nested(NamedTuple):
    """Another result, whose arrays have this name and a dot as their prefix."""

    kind: type[Stored]
    optional: bool = False
    since: int = 1


Declaration: TypeAlias = Field | Labels | Numbered | Nested

TEXT, FLAG, NAMES = Field("U", 0), Field("b", 0), Labels()
EXPONENT, DDOF, SHARE = Field("i", 0, -2200, 2200), Field("f", 0, 0), Field("f", 0, 0, 1)
VARIANCE, VARIANCES, VECTOR = Field("f", 0, 0, LARGE), Field("f", 1, 0, LARGE), Field("f", 1)
UNIT_VECTORS = Field("f", 2, -1 - SLACK, 1 + SLACK)


def require(condition: Any, problem: str) -> None:
    """An array or a list must be true throughout. Anything else counts as it does in `if`."""
    if not (np.all(condition) if isinstance(condition, (np.ndarray, list)) else condition):
        raise ValueError(problem)


def check_model(fields: dict[str, Any], eigenvalues: FloatArray) -> None:
    """Checks one model, or a stack of them. An irregular vector shows in O(k p) whether rows are orthonormal."""
    components = fields["components"]
    probe = 1.5 + np.sin(np.arange(components.shape[-2]) ** 2.0) / 2
    image = np.einsum("...kp,...p->...k", components, np.einsum("...kp,k->...p", components, probe))
    require(np.abs(image - probe) <= SLACK, "components is not orthonormal.")
    require(np.diff(eigenvalues) <= SLACK * eigenvalues[..., :1], "The eigenvalues do not descend.")
    check_mean(fields)


def check_mean(fields: dict[str, Any]) -> None:
    require(~(np.abs(fields["remainder"]) > SLACK * np.abs(fields["reference"]) + TINY), "remainder is too large.")


def check_names(names: Any, count: int | None) -> None:
    distinct = names is None or len(names) == len(set(names)) == count
    require(distinct, "feature_names does not have one name for each column.")
