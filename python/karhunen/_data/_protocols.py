"""Objects of any library that hand over their memory by DLPack or by the Arrow C stream interface."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from karhunen._base._types import Array, Data

#: DLPack's numbers for the devices whose memory the CPU reads: itself, and the pinned memory of CUDA and ROCm.
_HOST_DEVICES = (1, 3, 11)
#: DLPack's numbers for two kinds of cells.
_UNSIGNED, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of DLPack's `DLTensor`, with which a `DLManagedTensor` begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _VersionedTensor(ctypes.Structure):
    """The start of DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def described(capsule: object) -> _Tensor | None:
    """Return the description in a DLPack capsule, unless it has a layout that we do not know."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name))
    if name != b"dltensor_versioned":
        return None
    managed = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
    return managed.tensor if managed.version[0] == 1 else None


class _Export:
    """A tensor as NumPy can take it. NumPy lacks bfloat16, so that is described to it as 16-bit integers."""

    def __init__(self, tensor: Data) -> None:
        self._tensor, self.is_bfloat16 = tensor, False

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._tensor.__dlpack__(**options)
        # Each export has a description of its own, so the tensor itself is not changed.
        if (tensor := described(capsule)) is not None and (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def from_dlpack(tensor: Data, name: str) -> tuple[Array, bool] | None:
    """Return the tensor's own memory as an array, and whether its integers are the bits of bfloat16.

    The result is None if the memory cannot be shared, but the tensor can convert itself.
    """
    device = tensor.__dlpack_device__()[0] if hasattr(tensor, "__dlpack_device__") else _HOST_DEVICES[0]
    if device in _HOST_DEVICES:
        try:
            array: Array = np.from_dlpack(export := _Export(tensor))  # type: ignore[arg-type]
            return array, export.is_bfloat16
        except (BufferError, RuntimeError) as error:
            problem = f"cannot be read by DLPack: {error}"
    else:
        problem = "is not in the CPU's memory. Move it there first, as by .cpu() in PyTorch."
    if hasattr(tensor, "__array__"):
        return None
    raise TypeError(f"{name} {problem}")


def arrow_batches(source: Data) -> Data:
    """Return a reader of a stream's record batches. Any other stream is read whole, and gives its chunks."""
    stream = _opened(source)
    return getattr(stream, "chunks", stream)


def from_arrow_stream(source: Data) -> Data:
    """Return all of a stream: record batches as a pyarrow table, and anything else as a column."""
    stream = _opened(source)
    return stream.read_all() if hasattr(stream, "read_all") else stream


def _opened(source: Data) -> Data:
    try:
        import pyarrow as pa
    except ImportError:
        raise ImportError(f"Reading a {type(source).__name__} needs pyarrow. Run pip install pyarrow.") from None
    try:
        return pa.RecordBatchReader.from_stream(source)
    except pa.ArrowInvalid:
        return pa.chunked_array(source)
