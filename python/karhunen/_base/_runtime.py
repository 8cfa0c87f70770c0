"""Threads and instruction sets, and the environment variables that set them at import."""

from __future__ import annotations

import os

from karhunen import _core
from karhunen._base import _arguments, _threadpoolctl


def set_threads(n: int) -> None:
    """Set the number of threads that this process uses. Results do not depend on it.

    Parameters
    ----------
    n : int
        From 1 to 1024, the calling thread included.

    Raises
    ------
    TypeError
        If `n` is not an integer.
    ValueError
        If `n` is out of range.

    Examples
    --------
    >>> before = build_info()["threads"]
    >>> set_threads(1)
    >>> build_info()["threads"]
    1
    >>> set_threads(before)
    """
    _core.set_threads(_arguments.integer(n, "n", 1, _core.MAX_THREADS))


def build_info() -> dict[str, str | int]:
    """Describe how karhunen runs in this process.

    Returns
    -------
    dict
        The `version`, the instruction set in use (`simd`) and the number of `threads`.

    Examples
    --------
    >>> sorted(build_info())
    ['simd', 'threads', 'version']
    """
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
