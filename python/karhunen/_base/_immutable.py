"""What every result shares: its attributes cannot be set, and its arrays cannot be written to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar, overload

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

Value = TypeVar("Value")


def frozen(value: Value) -> Value:
    """Makes an array read-only. Anything else is returned as it is."""
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value


def freeze_all(fields: Mapping[str, Any]) -> None:
    """Makes the arrays among `fields` read-only."""
    for value in fields.values():
        if isinstance(value, np.ndarray):
            value.setflags(write=False)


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


class Record(Immutable):
    """A result that is no more than its fields, which it pickles as a plain dict."""

    _fields: tuple[str, ...]

    def __init__(self, fields: Mapping[str, Any]) -> None:
        freeze_all(fields)
        own = self.__dict__
        own.update(fields)
        own["_fields"] = tuple(fields)

    @classmethod
    def _unchecked(cls, fields: Mapping[str, Any]) -> Self:
        """One of fields that we have just computed. They need none of a subclass's checks, which are for loading."""
        record = cls.__new__(cls)
        Record.__init__(record, fields)
        return record

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ({name: self.__dict__[name] for name in self._fields},)

    def _describe(self, *names: str) -> str:
        """A repr that shows these attributes, and of an array only its shape."""

        def brief(value: object) -> str:
            if isinstance(value, np.ndarray):
                return f"<array {value.shape}>"
            return f"{value:.6g}" if isinstance(value, float) else repr(value)

        return f"{type(self).__name__}({', '.join(f'{name}={brief(getattr(self, name))}' for name in names)})"


def checked_fields(fields: Mapping[str, Any], kinds: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The fields that `kinds` names, each of which must have its type, or be float64 of its shape (a list)."""
    for name, kind in kinds.items():
        value = fields.get(name)
        if isinstance(kind, list):
            valid = isinstance(value, np.ndarray) and value.dtype == np.float64 and [*value.shape] == kind
        else:
            valid = isinstance(value, kind)
        if not valid:
            wanted = f"an array of float64 with the shape {tuple(kind)}" if isinstance(kind, list) else kind
            raise ValueError(f"The field {name!r} of a {owner} must be {wanted}.")
    return {name: fields.get(name) for name in kinds}
