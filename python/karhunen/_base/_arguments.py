"""Checks of the arguments that are not data. Each returns the value in the form that the extension takes."""

from __future__ import annotations

import math
import sys
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Final, TypeVar

import numpy as np

from karhunen._base._messages import brief

if TYPE_CHECKING:
    from collections.abc import Collection

    from karhunen._base._types import Keep

Choice = TypeVar("Choice", bound=str)

RULES = ("kaiser", "broken-stick", "scree")
#: The default of `missing`. Testing for this very object spares a usual call the check.
RAISE: Final = "raise"
_MAX_SEED = 2**64 - 1


def flag(value: object, name: str) -> bool:
    if value is True or value is False or isinstance(value, np.bool_):
        return bool(value)
    raise TypeError(f"{name} must be True or False, but is {brief(value)}.")


def integer(value: object, name: str, least: int, most: int = sys.maxsize) -> int:
    if type(value) is int and least <= value <= most:
        return value
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be an int, but is {brief(value)}.")
    if not least <= int(value) <= most:
        limits = f"at least {least}" if most == sys.maxsize and int(value) < least else f"from {least} to {most}"
        raise ValueError(f"{name} must be {limits}, but is {value}.")
    return int(value)


def number(value: object, name: str, *, positive: bool = False) -> float:
    """A finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, (int, float, Real)):
        raise TypeError(f"{name} must be a number, but is {brief(value)}.")
    if not (0 <= float(value) < math.inf) or (positive and value == 0):
        raise ValueError(f"{name} must be finite and {'above' if positive else 'at least'} 0, but is {value}.")
    return float(value)


def share(value: object, name: str, *, whole: bool = False) -> float:
    """A number between 0 and 1, or 1 itself if `whole`."""
    if type(value) is float and 0 < value < 1:
        return value
    result = number(value, name, positive=True)
    if result > 1 or (result == 1 and not whole):
        raise ValueError(f"{name} must be above 0 and {'at most' if whole else 'below'} 1, but is {value}.")
    return result


def choice(value: Choice, name: str, choices: Collection[str]) -> Choice:
    if isinstance(value, str) and value in choices:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}, but is {brief(value)}.")


def seed(value: object) -> int:
    return integer(value, "seed", 0, _MAX_SEED)


def n_components(value: Any) -> Keep:
    """None, a count, a share of the variance, or the name of a rule."""
    if value is None:
        return None
    if isinstance(value, str):
        rule: Any = choice(value, "n_components, as a rule,", RULES)
        return rule  # type: ignore[no-any-return]
    if isinstance(value, (float, np.floating)):
        if not 0 < value <= 1:
            raise ValueError(
                f"n_components is the float {value}, but a share of the variance must be above 0 and at most 1. "
                "For a number of components, pass an int."
            )
        return float(value)
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"n_components must be None, an int, a share or one of {RULES}, but is {brief(value)}.")
    return integer(value, "n_components", 1)
