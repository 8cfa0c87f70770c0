"""Peak memory of a call, as the Linux kernel counts it."""

import ctypes
import re
from pathlib import Path

from .case import Call

PROCESS = Path("/proc/self")
RESET_PEAK = "5"


def _peak_resident_bytes() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", (PROCESS / "status").read_text())[1])


def peak_bytes(call: Call) -> int | None:
    """How far resident memory rises during the call, its result included. None without Linux and glibc."""
    if not PROCESS.exists():
        return None
    try:
        # Memory that the allocator holds from earlier calls would be reused without being counted.
        ctypes.CDLL(None).malloc_trim(0)
        (PROCESS / "clear_refs").write_text(RESET_PEAK)
    except (AttributeError, OSError):
        return None
    before = _peak_resident_bytes()
    result = call()
    peak = _peak_resident_bytes()
    del result
    return max(0, peak - before)
