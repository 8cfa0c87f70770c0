"""Windows that span a time: the times of the rows, the span, and the rows that each window holds."""

from __future__ import annotations

import math
import re
import sys
from contextlib import suppress
from datetime import timedelta
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from karhunen._base._messages import brief, show
from karhunen._data import _frames, _keys, _labels
from karhunen._data._containers import is_instance

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data
    from karhunen._data._input import Rows

#: The nanoseconds in each unit of NumPy's that has a fixed length.
_NANOS = {"W": 604_800 * 10**9, "D": 86_400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9}
_NANOS |= {"ms": 10**6, "us": 10**3, "ns": 1}
#: The units of a span in text, as pandas and polars write them. "m" is left out, for it may mean months.
_UNITS = {unit: unit for unit in _NANOS if unit != "m"} | {"w": "W", "d": "D", "H": "h", "min": "m"}
_WORDS = {"week": "W", "day": "D", "hour": "h", "minute": "m", "second": "s"}
_UNITS |= _WORDS | {f"{word}s": unit for word, unit in _WORDS.items()}
_OFFSET = "pandas.tseries.offsets", "BaseOffset"


def is_span(window: object) -> bool:
    """Whether `window` is meant as a span of time."""
    return isinstance(window, (str, timedelta, np.timedelta64)) or is_instance(window, *_OFFSET)


def read_span(window: Any, name: str) -> Fraction:
    """The nanoseconds in the span of time that the argument `name` gives."""
    span = Fraction(0)
    if isinstance(window, str):
        parts = re.findall(r"(\d{1,30}(?:\.\d{1,30})?)([A-Za-z]+)", text := window.replace(" ", ""))
        if "".join(map("".join, parts)) == text and all(unit in _UNITS for _, unit in parts):
            span += sum(Fraction(number) * _NANOS[_UNITS[unit]] for number, unit in parts)
    elif is_instance(window, *_OFFSET):
        # Only an offset of a fixed length has nanoseconds.
        with suppress(ValueError):
            span += window.nanos
    elif not np.isnat(time := np.timedelta64(getattr(window, "asm8", window))):
        unit, multiple = np.datetime_data(time.dtype)
        span += int(time.astype(np.int64)) * multiple * _NANOS.get(unit, 0)
    if span <= 0:
        raise ValueError(
            f'{name} is {brief(window)}, but must be a number of rows or a span above 0, such as "365D" or "1h30min". '
            "The units are W, D, h, min, s, ms, us and ns. Months and years have no fixed length."
        )
    return span


def read_times(labels: Data, name: str, rows: Rows, *, any_type: bool = False) -> Array:
    """The time of each row, which must not fall. Zoned ones become UTC. With `any_type` they need only be sortable."""
    values = _labels.read(labels, name, rows.shape[0], rows.frame)
    if is_instance(values.dtype, "pandas", "PeriodDtype") and not any_type:
        values = sys.modules["pandas"].PeriodIndex(values).to_timestamp()
    if getattr(values.dtype, "tz", None) is not None:
        values = sys.modules["pandas"].DatetimeIndex(values).tz_convert(None)
    times = _labels.as_array(values, name)
    if times.dtype == object:
        instants = [None if _labels.is_missing(time) else _keys.instant(time) for time in times]
        kinds = {type(time) for time in instants if time is not None}
        if kinds in ({np.datetime64}, {np.timedelta64}):
            times = np.array(instants, "M8" if kinds == {np.datetime64} else "m8")
    if times.dtype.kind not in "mM" and not any_type:
        raise TypeError(
            f"{name} has the type {values.dtype}, but a span of time needs times. "
            "Convert it to dates or times, or pass a number of rows."
        )
    codes, missing, _ = _labels.encode(times, name)
    if missing is not None and missing.any():
        raise ValueError(f"{name} is missing a time at {_place(rows, int(missing.argmax()))}. Drop that row.")
    if (falls := codes[1:] < codes[:-1]).any():
        row = int(falls.argmax()) + 1
        raise ValueError(
            f"{name} is not sorted: {show(times[row])} at {_place(rows, row)} comes after {show(times[row - 1])}. "
            "Sort the rows by time."
        )
    return times


def _place(rows: Rows, row: int) -> str:
    return f"row {row}{_frames.row_note(rows.frame, row)}"


def clock(times: Array, span: Fraction) -> tuple[Array, Fraction]:
    """The ticks of `times` from the first row to each, and those in a `span` of nanoseconds."""
    if np.datetime_data(times.dtype)[0] not in _NANOS:
        # Months and years are counted in days, and anything finer than nanoseconds in those.
        times = times.astype(f"{times.dtype.kind}8[{'D' if np.datetime_data(times.dtype)[0] in 'YM' else 'ns'}]")
    unit, multiple = np.datetime_data(times.dtype)
    ticks = times.astype(np.int64).view(np.uint64)
    return ticks - ticks[0], span / (multiple * _NANOS[unit])


def spans(ages: Array, span: Fraction, least: int | None, step: int) -> tuple[Array, Array]:
    """The first row of each window (t - span, t], and the row after its last, by what `clock` returns.

    Windows of fewer than `least` rows are left out. Without that, the first ends a whole span after the first row.
    """
    length = np.uint64(min(math.ceil(span), 2**64 - 1))
    is_full = ages >= length
    starts = np.where(is_full, ages.searchsorted(ages - length, "right"), 0)
    ends = np.arange(1, len(ages) + 1)
    allowed = is_full if least is None else ends - starts >= least
    if not allowed.any():
        problem = "X covers less time than one window" if least is None else f"No window holds {least} rows"
        raise ValueError(f"{problem}. Pass a {'shorter window, or' if least is None else 'smaller'} min_periods.")
    chosen = np.arange(allowed.argmax(), len(ages), step)
    chosen = chosen[allowed[chosen]]
    return starts[chosen].astype(np.uintp), ends[chosen].astype(np.uintp)
