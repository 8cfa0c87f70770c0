"""Results as .npz files, in the format that docs/saving.md promises to every later release.

`archive` reads and writes arrays, `labels` turns names and keys into JSON, and `schema` lists each kind's arrays.
"""

from __future__ import annotations

import os
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen import _core
from karhunen._saving import archive, schema

if TYPE_CHECKING:
    from karhunen._base._types import File

VERSION = max(schema.VERSIONS.values())


def save(result: object, path: File) -> None:
    kind = next(base.__name__ for base in type(result).__mro__ if base.__name__ in schema.KINDS)
    version = np.array(schema.VERSIONS[kind], np.int64)
    arrays = {"format_version": version, "kind": np.array(kind), **schema.store(kind, result)}
    archive.write(path if hasattr(path, "write") else _name(path), arrays)


def load(path: File) -> Any:
    """Read a `PCAResult`, `PCABatch`, `TensorResult`, `Rotation`, `Regression` or `Moments` that `save` wrote.

    `path` is a file's name or an open binary file. Nothing in the file is run. One that is damaged, foreign,
    inconsistent or from a newer format is a `ValueError`.

    >>> import io, karhunen as kl
    >>> kl.fit([[0, 0], [2, 2], [4, 4]], 1).save(file := io.BytesIO())
    >>> load(file).eigenvalues.round(9).tolist()
    [8.0]
    """
    name = None if hasattr(path, "read") else _name(path)
    with nullcontext(path) if name is None else open(name, "rb") as file:
        try:
            return _read(archive.Reader(file))
        except ValueError as error:
            raise ValueError(f"{'The file' if name is None else repr(name)} cannot be loaded. {error}") from None


def _name(path: Any) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"path must be a file's name or an open binary file, but is a {type(path).__name__}.")
    return os.fsdecode(path)


def _read(arrays: archive.Reader) -> Any:
    if not {"format_version", "kind"} <= arrays.unread.keys():
        raise ValueError("It is not a file that karhunen saved: it lacks format_version or kind.")
    version = schema.Field("i", 0, 1).read(arrays, "format_version")
    if version > VERSION:
        raise ValueError(
            f"It has the newer format version {version}, but karhunen {_core.VERSION} reads only up to {VERSION}. "
            "Upgrade karhunen."
        )
    kind = schema.TEXT.read(arrays, "kind")
    if kind not in schema.KINDS:
        raise ValueError(f"It holds the unknown kind {kind[:40]!r}. A newer karhunen may read it.")
    try:
        result = schema.restore(kind, arrays, version=version)
        if arrays.unread:
            raise ValueError(f"It has the unknown array {next(iter(arrays.unread))!r}.")
    except ValueError as error:
        raise ValueError(f"Its {kind} is damaged or inconsistent. {error} Save it again from its source.") from None
    return result
