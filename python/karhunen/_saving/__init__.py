"""Results as .npz files, in the format that docs/saving.md promises to every later release.

A result class derives from `Saveable` and declares its arrays with the types of `fields`. `files` writes and reads
whatever is declared, `archive` handles the .npz file, and `labels` turns names and keys into JSON. The last three are
imported on first use. This folder imports only `_base`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

from karhunen._base._immutable import Record

if TYPE_CHECKING:
    from collections.abc import Mapping

    from karhunen._base._types import File
    from karhunen._saving.fields import Declaration


class Stored:
    """A result, or a part of one, that declares its arrays."""

    __slots__ = ()

    #: The arrays of the file. A new one takes a new format version, as its `since`.
    _SAVED: ClassVar[Mapping[str, Declaration]]

    def _to_saved(self) -> Mapping[str, Any]:
        """A value for each name in `_SAVED`. One that is left out is None."""
        raise NotImplementedError

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `_to_saved`. It raises `ValueError` for values that no fit could have made.

        `fields` lacks those that are newer than the file.
        """
        raise NotImplementedError


class Saveable(Stored):
    """A result that `save` writes and `karhunen.load` reads. The file names its kind by the name of the class."""

    __slots__ = ()

    def save(self, path: File) -> None:
        """Write this to an .npz file without pickles, which `karhunen.load` reads in this and every later release.

        Parameters
        ----------
        path : str, path-like or binary file
            A name is used as given. A failed save leaves an old file whole.

        Raises
        ------
        TypeError
            If a column's name or a key has a type that the format lacks.

        Examples
        --------
        >>> import io, karhunen as kl
        >>> kl.fit([[0, 0], [2, 2], [4, 4]], 1).save(file := io.BytesIO())
        >>> kl.load(file).n_components
        1
        """
        from karhunen._saving.files import save

        save(self, path)


class StoredRecord(Record, Stored):
    """A record whose fields are its saved arrays. A private field is saved without its underscore."""

    def _to_saved(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._fields}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        from inspect import get_annotations

        private = {name for base in cls.__mro__ for name in get_annotations(base)}
        record = cls({"_" * (f"_{name}" in private) + name: value for name, value in fields.items()})
        record._check_saved()
        return record

    def _check_saved(self) -> None:
        """Raise `ValueError` if the fields, each of which is valid alone, do not fit together."""


class Result(StoredRecord, Saveable):
    """The base of a new method's result: immutable, and pickled and saved as the fields that it declares."""
