"""Writes and reads the arrays that a result declares."""

from __future__ import annotations

import os
from contextlib import nullcontext
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._saving import Stored, archive, labels
from karhunen._saving.fields import TEXT, Field, Labels, Nested, Numbered, require

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import Array, File

_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_, "U": np.str_}
#: Every load asks for the version of every kind.
_VERSIONS: dict[type[Stored], int] = {}


def version_of(kind: type[Stored]) -> int:
    """The oldest format version that holds this kind. It is saved in that one, which the most releases can read."""
    if kind not in _VERSIONS:
        nested = [version_of(field.kind) for field in kind._SAVED.values() if isinstance(field, Nested)]
        _VERSIONS[kind] = max([*nested, *(field.since for field in kind._SAVED.values())])
    return _VERSIONS[kind]


def save(result: Stored, path: File) -> None:
    kind = next(base for base in type(result).__mro__ if "_SAVED" in vars(base))
    arrays = {"format_version": np.array(version_of(kind), np.int64), "kind": np.array(kind.__name__)}
    archive.write(path if hasattr(path, "write") else _name(path), arrays | _store(result, ""))


def load(path: File, kinds: Mapping[str, type[Stored]]) -> Stored:
    """The result in a file, which must be of one of these kinds."""
    name = None if hasattr(path, "read") else _name(path)
    with nullcontext(path) if name is None else open(name, "rb") as file:
        try:
            return _read(archive.Reader(file), kinds)
        except ValueError as error:
            raise ValueError(f"{'The file' if name is None else repr(name)} cannot be loaded. {error}") from None


def _name(path: Any) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"path must be a file's name or an open binary file, but is a {type(path).__name__}.")
    return os.fsdecode(path)


def _store(result: Stored, prefix: str) -> dict[str, Array]:
    values = result._to_saved()
    arrays: dict[str, Array] = {}
    assert values.keys() <= result._SAVED.keys(), f"The file format lacks {values.keys() - result._SAVED.keys()}."
    for name, field in result._SAVED.items():
        value: Any = values.get(name)
        if isinstance(field, Nested):
            arrays |= {} if value is None else _store(value, f"{prefix}{name}.")
        elif isinstance(field, Numbered):
            arrays |= {f"{prefix}{name}{i}": _array(part, field.field) for i, part in enumerate(value)}
        else:
            arrays[prefix + name] = _array(value, field)
    return arrays


def _array(value: Any, field: Field | Labels) -> Array:
    if isinstance(field, Field):
        return np.asarray(() if value is None else value, _TYPES[field.kind], order="C")
    if isinstance(value, np.ndarray) and archive.is_plain(value.dtype):
        return value
    return np.empty(0) if value is None else np.array(labels.dumps(value))


def _read(arrays: archive.Reader, kinds: Mapping[str, type[Stored]]) -> Stored:
    if not {"format_version", "kind"} <= arrays.unread.keys():
        raise ValueError("It is not a file that karhunen saved: it lacks format_version or kind.")
    version, newest = _numbers(arrays, "format_version", Field("i", 0, 1)), max(map(version_of, kinds.values()))
    if version > newest:
        raise ValueError(
            f"It has the newer format version {version}, but karhunen {_core.VERSION} reads only up to {newest}. "
            "Upgrade karhunen."
        )
    kind = _numbers(arrays, "kind", TEXT)
    if kind not in kinds:
        raise ValueError(f"It holds the unknown kind {kind[:40]!r}. A newer karhunen may read it.")
    try:
        # A product of values that are each in range can still overflow, and then fails its check.
        with np.errstate(all="ignore"):
            result = _restore(kinds[kind], arrays, "", version)
        if arrays.unread:
            raise ValueError(f"It has the unknown array {next(iter(arrays.unread))!r}.")
    except ValueError as error:
        raise ValueError(f"Its {kind} is damaged or inconsistent. {error} Save it again from its source.") from None
    return result


def _restore(kind: type[Stored], arrays: archive.Reader, prefix: str, version: int) -> Stored:
    fields: dict[str, Any] = {}
    for name, field in kind._SAVED.items():
        if field.since > version:
            continue
        full = prefix + name
        if isinstance(field, Nested):
            absent = field.optional and not any(key.startswith(f"{full}.") for key in arrays.unread)
            fields[name] = None if absent else _restore(field.kind, arrays, f"{full}.", version)
        elif isinstance(field, Numbered):
            names = takewhile(arrays.unread.__contains__, (f"{full}{i}" for i in count()))
            fields[name] = [_numbers(arrays, each, field.field) for each in names]
        else:
            fields[name] = _labels(arrays, full, field) if isinstance(field, Labels) else _numbers(arrays, full, field)
    return kind._from_saved(fields)


def _numbers(arrays: archive.Reader, name: str, field: Field) -> Any:
    array = arrays.take(name)
    if field.optional and array.shape == (0,):
        return None
    right = array.dtype == np.float64 if field.kind == "f" else array.dtype.kind == field.kind
    sized = array.size or field.empty
    if not (right and sized and array.ndim in (field.ndim if isinstance(field.ndim, tuple) else (field.ndim,))):
        raise ValueError(f"{name} cannot have the type {array.dtype} and the shape {array.shape}.")
    value = array if array.ndim else array.item()
    if field.kind in "fi" and array.size:
        # NaN shows in both extremes, and fails this test.
        least, most = (array.min(), array.max()) if array.ndim else (value, value)
        if field.low <= least and most <= field.high:
            return value
        wrong = (array < field.low) | (array > field.high) | (False if field.nan else np.isnan(array))
        if wrong.any():
            raise ValueError(f"{name} cannot hold {array[wrong][0]}.")
    return value


def _labels(arrays: archive.Reader, name: str, field: Labels) -> Any:
    array = arrays.take(name)
    if array.ndim == 0 and array.dtype.kind == "S":
        values = labels.loads(array.item())
        return np.fromiter(values, object, len(values)) if field.keys else values
    require(array.shape == (0,) or (field.keys and array.ndim == 1), f"{name} is not a list of labels.")
    return array if array.size else None
