"""What every result shares: its attributes cannot be set, and its arrays cannot be written to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar, overload

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

Value = TypeVar("Value")


def frozen(value: Value) -> Value:
    """Makes an array read-only. Anything else is returned as it is."""
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value


class Immutable:
    """A base for results. They set their own fields through `self.__dict__`."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} cannot be changed, so {name} cannot be set.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} cannot be changed, so {name} cannot be deleted.")


class derived(Generic[Value]):
    """A property that is computed when first read, and then kept, read-only.

    Unlike `functools.cached_property` in Python 3.11 it takes no lock, which all instances would share.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Value: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | Value:
        if instance is None:
            return self
        value = instance.__dict__[self._name] = frozen(self._compute(instance))
        return value
