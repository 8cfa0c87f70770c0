"""An .npz file that is written whole or not at all, and read without trusting the sizes that it declares."""

from __future__ import annotations

import errno
import io
import math
import os
import stat
import zipfile
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy

if TYPE_CHECKING:
    from collections.abc import Iterator

    from karhunen._base._types import Array

#: `save` does not compress. A file that someone has compressed may unpack to this many times its size, plus this.
_MOST_EXPANSION, _FREE_BYTES = 32, 1 << 24
#: Bytes that are read at a time, which stay in the cache from their checksum to their copy.
_CHUNK_BYTES = 1 << 18
_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
#: Parsing an array's header takes longer than the rest of a small array, and few headers differ.
_CACHED_HEADERS = 256


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` holds no pointers and means the same on every platform."""
    return (dtype.kind in "biufmM" and dtype.itemsize <= 8) or (dtype.kind in "SU" and dtype.itemsize > 0)


def write(target: Any, arrays: dict[str, Any]) -> None:
    """Writes to an open file, or replaces the named one in a single step."""
    if not isinstance(target, str):
        np.savez(target, **arrays)
        return
    mode = os.stat(target).st_mode if os.path.exists(target) else None
    if mode is not None and not stat.S_ISREG(mode):
        # A pipe or a device must not be replaced.
        with open(target, "wb") as file:
            np.savez(file, **arrays)
        return
    if mode is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)
    final = os.path.realpath(target) if os.path.islink(target) else target
    folder = os.path.dirname(final) or os.curdir
    temporary = os.path.join(folder, f".karhunen-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                # Some file systems have no permissions to set.
                with suppress(OSError):
                    os.chmod(temporary, stat.S_IMODE(mode))
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, final)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            raise OSError(error.errno, error.strerror, target) from None
        raise


@contextmanager
def _parsing(problem: str) -> Iterator[None]:
    """zipfile, zlib and NumPy's header parser report damage through a dozen kinds of exception."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{problem} ({str(error)[:200] or type(error).__name__}).") from None


@lru_cache(_CACHED_HEADERS)
def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the type."""
    stream = io.BytesIO(header)
    shape, by_columns, dtype = _HEADERS[npy.read_magic(stream)](stream)
    if not is_plain(dtype):
        raise ValueError(f"the type {dtype} is not allowed")
    return shape, by_columns, dtype


def _read_header(stream: Any) -> bytes:
    """The magic string, the version, the length of the rest in two bytes (version 1) or four, and that rest."""
    start: bytes = stream.read(12)
    end = 10 if start[6] == 1 else 12
    rest: bytes = stream.read(max(end + int.from_bytes(start[8:end], "little") - 12, 0))
    return start + rest


def _rest(stream: Any, size: int) -> Array:
    """The last `size` bytes of a member. zipfile verifies the checksum when it reaches their end."""
    cells = np.empty(size, np.uint8)
    for start in range(0, size, _CHUNK_BYTES):
        cells[start : start + _CHUNK_BYTES].data[:] = stream.read(_CHUNK_BYTES)
    return cells


class Reader:
    """Hands out each array of an archive once. `unread` has those that are left."""

    def __init__(self, file: Any) -> None:
        size = file.seek(0, os.SEEK_END)
        with _parsing("It is truncated, or not an .npz file"):
            self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        self.unread = {member.filename.removesuffix(".npy"): member for member in members}
        if len(self.unread) != len(members):
            raise ValueError("It has two arrays of one name.")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("It is compressed by a method that NumPy does not use.")
        declared = sum(member.file_size for member in members)
        if declared > _MOST_EXPANSION * size + _FREE_BYTES or any(member.compress_size > size for member in members):
            raise ValueError(f"It declares more data than its {size:,} bytes may hold.")

    def take(self, name: str) -> Array:
        """The array, in C order and native byte order, once its checksum has been verified."""
        if name not in self.unread:
            raise ValueError(f"It lacks the array {name!r}.")
        member = self.unread.pop(name)
        with _parsing(f"Its array {name!r} cannot be read"), self._zip.open(member) as stream:
            shape, by_columns, dtype = _layout(header := _read_header(stream))
            size = member.file_size - len(header)
            if math.prod(shape) * dtype.itemsize != size or not all(0 <= axis <= member.file_size for axis in shape):
                raise ValueError(f"the shape {shape} does not match its {member.file_size:,} bytes")
            stored = np.ndarray(shape, dtype, _rest(stream, size), order="F" if by_columns else "C")
            array = np.asarray(stored, dtype.newbyteorder("="), order="C")
            if dtype.kind == "U" and array.reshape(-1).view(np.uint32).max(initial=0) > 0x10FFFF:
                raise ValueError("its text is not Unicode")
        return array
