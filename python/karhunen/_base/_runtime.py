"""Threads and instruction sets, and the environment variables that set them at import."""

from __future__ import annotations

import os

from karhunen import _core
from karhunen._base import _arguments, _threadpoolctl


def set_threads(n: int) -> None:
    """Use `n` threads in this process, the calling one included. Results do not depend on it."""
    _core.set_threads(_arguments.integer(n, "n", 1, _core.MAX_THREADS))


def build_info() -> dict[str, str | int]:
    """The `version`, the instruction set in use (`simd`) and the number of `threads`."""
    return {"version": _core.VERSION, "simd": _core.simd(), "threads": _core.threads()}


def _read_environment() -> None:
    simd = os.environ.get("KARHUNEN_SIMD", "").strip()
    if simd and not _core.cap_simd(simd.lower()):
        raise ValueError(f"KARHUNEN_SIMD is {simd!r}. Set it to baseline, avx2 or avx512, or unset it.")
    ours = os.environ.get("KARHUNEN_NUM_THREADS", "").strip()
    # OpenMP takes a list, one count for each level of nesting. A value that it would ignore is not ours to refuse.
    text = ours or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if text.isdecimal() and int(text) > 0:
        _core.set_threads(min(int(text), _core.MAX_THREADS))
    elif ours:
        raise ValueError(f"KARHUNEN_NUM_THREADS is {ours!r}. Set it to a whole number above 0, or unset it.")


_read_environment()
_threadpoolctl.install()
