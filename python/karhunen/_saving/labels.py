"""Column names and batch keys as JSON.

None, bool, int, str and finite floats are themselves, and a tuple is a list. Anything else is `{tag: value}`.
"""

from __future__ import annotations

import datetime as dt
import json
import math
import sys
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import TYPE_CHECKING, Any
from uuid import UUID

import numpy as np

from karhunen._saving.archive import is_plain

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable


def dumps(labels: Iterable[Any]) -> bytes:
    return json.dumps([_encode(label) for label in labels], separators=(",", ":")).encode("ascii")


def loads(text: bytes) -> tuple[Any, ...]:
    try:
        labels = _decode(json.loads(text))
        hash(labels)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"A label cannot be read ({type(error).__name__}: {str(error)[:100]}).") from None
    if not isinstance(labels, tuple):
        raise ValueError("The labels are not a list.")
    return labels


def _encode(label: Any) -> Any:
    if label is None or isinstance(label, (str, int)):
        return label
    if isinstance(label, np.generic) and label.dtype.kind != "S" and is_plain(label.dtype):
        value = np.asarray(label, label.dtype.newbyteorder("<"))
        return {"numpy": [value.dtype.str, value.tobytes().hex()]}
    if type(label).__name__ in ("NAType", "NaTType"):
        return {"pandas": type(label).__name__.removesuffix("Type")}
    if isinstance(label, float):
        return label if math.isfinite(label) else {"float": repr(float(label))}
    if isinstance(label, tuple):
        return [_encode(part) for part in label]
    # pandas comes first, for some of its types extend those of `datetime`.
    pandas = sys.modules.get("pandas")
    for tag, (kind, take_apart, _) in _TAGS.items():
        if isinstance(label, getattr(pandas, kind, ()) if isinstance(kind, str) else kind):
            return {tag: _encode(take_apart(label))}
    raise TypeError(
        f"The label {label!r} cannot be saved, for it is a {type(label).__name__}. "
        "Fit with names or keys that are text, numbers, dates or tuples of those, or use pickle."
    )


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    parts = _decode(content)
    return _TAGS[tag][2](*parts) if isinstance(parts, tuple) else _TAGS[tag][2](parts)


def _numpy_scalar(code: str, digits: str) -> Any:
    dtype = np.dtype(str(code))
    if not is_plain(dtype) or dtype.kind in "SU":
        raise ValueError(f"the type {dtype} is not allowed")
    (value,) = np.frombuffer(bytes.fromhex(digits), dtype)
    return value


def _zone_name(moment: dt.datetime) -> str | None:
    """That of a zone from zoneinfo or pytz."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _in_zone(moment: dt.datetime, name: str | None) -> dt.datetime:
    """A machine that does not know the zone keeps the offset, which gives the same instant."""
    if name is not None:
        with suppress(KeyError, OSError):
            return moment.astimezone(import_module("zoneinfo").ZoneInfo(name))
    return moment


def _timestamp(instant: np.datetime64, offset: dt.timedelta | None, zone: str | None) -> Any:
    moment = _pandas("Timestamp")(np.datetime64(instant))
    return moment if offset is None else _in_zone(moment.tz_localize("UTC").tz_convert(dt.timezone(offset)), zone)


def _pandas(name: str) -> Any:
    try:
        return getattr(import_module("pandas"), name)
    except ImportError:
        raise ImportError(f"The file has a label that is a pandas.{name}. Install pandas to load it.") from None


#: For each tag: the type, or its name in pandas; what is stored of a value; and the way back. The first three
#: have no type, for `_encode` writes them itself.
_TAGS: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "float": ((), repr, float),
    "numpy": ((), repr, _numpy_scalar),
    "pandas": ((), repr, lambda name: _pandas({"NA": "NA", "NaT": "NaT"}[name])),
    "pandas.Timestamp": ("Timestamp", lambda x: (x.to_datetime64(), x.utcoffset(), _zone_name(x)), _timestamp),
    "pandas.Timedelta": ("Timedelta", lambda x: x.to_timedelta64(), lambda x: _pandas("Timedelta")(x)),
    "pandas.Period": ("Period", lambda x: (x.ordinal, x.freqstr), lambda n, f: _pandas("Period")(ordinal=n, freq=f)),
    "pandas.Interval": ("Interval", lambda x: (x.left, x.right, x.closed), lambda *x: _pandas("Interval")(*x)),
    "datetime": (
        dt.datetime,
        lambda x: (x.isoformat(), _zone_name(x)),
        lambda text, zone: _in_zone(dt.datetime.fromisoformat(text), zone),
    ),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": (dt.timedelta, lambda x: (x.days, x.seconds, x.microseconds), dt.timedelta),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, Fraction.as_integer_ratio, lambda above, below: Fraction(int(above), int(below))),
    "uuid": (UUID, str, UUID),
}
