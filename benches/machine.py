"""What this machine is, and the most that it can do."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from timeit import repeat

import numpy as np

from .case import Call, Case

# Several times any last-level cache.
STREAM_BYTES = 2**29
# Large enough for a matrix product to reach its peak rate.
PRODUCT_SIZE = 2048
LIBRARIES = ("numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "jax", "statsmodels", "tensorly")
SETTING_PREFIXES = ("KARHUNEN_", "OMP_", "OPENBLAS_", "MKL_")


@dataclass(frozen=True)
class Limits:
    """Bytes read from memory and arithmetic done per second, by NumPy's BLAS on all cores."""

    bandwidth: float
    flops: dict[np.dtype, float]

    @classmethod
    def measure(cls) -> "Limits":
        return cls(_bandwidth(), {np.dtype(dtype): _flops(dtype) for dtype in (np.float64, np.float32)})

    def floor(self, case: Case) -> tuple[float, str]:
        """The least time that the job can take, and the limit that sets it. Data held in cache can beat it."""
        arithmetic = case.flops / self.flops[np.dtype(case.dtype)]
        return max((case.bytes / self.bandwidth, "bandwidth"), (arithmetic, "arithmetic"))

    def __str__(self) -> str:
        rates = (f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in self.flops.items())
        return ", ".join([f"{self.bandwidth / 1e9:.1f} GB/s", *rates])


def _best_seconds(call: Call) -> float:
    return min(repeat(call, number=1, repeat=4))


def _bandwidth() -> float:
    A = np.ones((STREAM_BYTES // (8 * PRODUCT_SIZE), PRODUCT_SIZE))
    return A.nbytes / _best_seconds(lambda: A @ A[0])


def _flops(dtype) -> float:
    A, B, product = np.ones((3, PRODUCT_SIZE, PRODUCT_SIZE), dtype)
    return 2 * PRODUCT_SIZE**3 / _best_seconds(lambda: np.matmul(A, B, out=product))


def hardware() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = model[1]
    return f"{name}, {os.cpu_count()} logical cores, {platform.system()}"


def software() -> str:
    """Library versions, and any environment variable that changes their speed."""
    parts = [f"Python {platform.python_version()}"]
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            parts.append(f"{library} {version(library)}")
    parts += [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(SETTING_PREFIXES)]
    return ", ".join(parts)
