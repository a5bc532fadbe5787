"""Host data: reading what users pass, and converting it to what device memory holds."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shaderloom.core.dtypes import NO_STRUCTS, DType, as_dtype, bfloat16, find_dtype, float32, int64
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.runtime.ranges import boxes

Array = NDArray[Any]

_DLPACK_CPU = 1
_DLPACK_BFLOAT16 = (4, 16, 1)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Foreign:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


def foreign_array(
    address: int,
    dtype: DTypeLike,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    owner: object,
) -> Array:
    """View memory that stays valid while `owner` is alive. The array keeps it so."""
    interface = {"version": 3, "data": (address, False), "shape": shape, "strides": strides}
    return np.asarray(_Foreign(interface | {"typestr": np.dtype(dtype).str}, owner))


def read_host(data: Any) -> tuple[Array, Any]:
    """Return `data` as an array, not copied if it is one, and the dtype that it would be given."""
    typed = hasattr(data, "dtype") or hasattr(data, "__dlpack__")
    if not isinstance(data, np.ndarray) and hasattr(data, "__dlpack__"):
        array = _from_dlpack(data)
    else:
        try:
            array = np.asarray(data)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ArgumentError(f"This {type(data).__name__} is not an array: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype != bfloat16.numpy:
        if array.dtype.names:
            raise ArgumentError(f"{NO_STRUCTS} This one is {array.dtype}.")
        if huge := [each for each in array.flat[:1024] if isinstance(each, int) and each >> 63]:
            _check_range(max(huge, key=abs), int64, int64)
        raise ArgumentError(
            f"A tensor is made of real numbers or booleans, and this {type(data).__name__} "
            f"holds {array.dtype.name}."
        )
    if not typed and array.dtype == np.float64:
        return array, float32
    return array, int64 if not typed and array.dtype == np.uint64 else array.dtype.name


def choose_dtype(wanted: object, float64_as_float32: bool) -> DType:
    if dtype := find_dtype(wanted):
        return dtype
    name = getattr(wanted, "__name__", None) or str(wanted)
    if float64_as_float32 and name.removeprefix("torch.") in ("float64", "double"):
        return float32
    return as_dtype(wanted)


def _from_dlpack(data: Any) -> Array:
    # torch refuses to export a tensor that needs a gradient, and ignores a pending negation.
    for method in ("detach", "resolve_neg"):
        data = getattr(data, method)() if hasattr(data, method) else data
    try:
        if data.__dlpack_device__()[0] != _DLPACK_CPU:
            raise BufferError("it is not in the CPU's memory")
        if find_dtype(getattr(data, "dtype", None)) is not bfloat16:
            try:
                return np.from_dlpack(data)
            except (BufferError, RuntimeError):
                pass
        return _bfloat16_from_capsule(data.__dlpack__())
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"This {type(data).__name__} cannot be read: {error}") from None


def _bfloat16_from_capsule(capsule: object) -> Array:
    """Read the one dtype that NumPy's importer lacks. The capsule, left unclaimed, frees it."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    tensor = _DLTensor.from_address(pointer)
    if (tensor.code, tensor.bits, tensor.lanes) != _DLPACK_BFLOAT16:
        raise BufferError("its dtype is not supported")
    shape = tuple(tensor.shape[dim] for dim in range(tensor.ndim))
    if 0 in shape:
        return np.empty(shape, bfloat16.numpy)
    strides = (
        tuple(2 * tensor.strides[dim] for dim in range(len(shape))) if tensor.strides else None
    )
    address = tensor.data + tensor.byte_offset
    return foreign_array(address, np.uint16, shape, strides, capsule).view(bfloat16.numpy)


def check_fits(array: Array, logical: DType, physical: DType) -> None:
    """Refuse values that an integer tensor would not keep."""
    narrowest = physical if physical.itemsize < logical.itemsize else logical
    if logical.kind in ("int", "uint") and not np.can_cast(array.dtype, narrowest.numpy):
        with np.errstate(invalid="ignore"):
            extremes = (array.min().item(), array.max().item()) if array.size else ()
        for value in extremes:
            _check_range(value, logical, narrowest)


def _check_range(value: float, logical: DType, narrowest: DType) -> None:
    for dtype in (logical, narrowest):
        least, most = dtype.bounds
        if least - 1 < value < most + 1:
            continue
        if dtype is logical:
            raise ArgumentError(f"The value {value} does not fit in {logical}.")
        raise UnsupportedError(
            f"The value {value} does not fit in {dtype}, which holds {logical} on a device "
            f"without {' and '.join(logical.features)}."
        )


def storage_type(physical: DType) -> np.dtype[Any]:
    return np.dtype(np.uint8) if physical.kind == "bool" else physical.numpy


def convert_into(target: Array, source: Array, start: int, logical: DType) -> None:
    """Fill `target` from element `start` of `source` on, in row-major order, through `logical`."""
    stop = start + target.size
    if source.flags.c_contiguous:
        _cast(target, source.reshape(-1)[start:stop], logical)
        return
    done = 0
    for corner, size in boxes(source.shape, start, stop):
        box = tuple(slice(first, first + n) for first, n in zip(corner, size, strict=True))
        count = math.prod(size)
        _cast(target[done : done + count].reshape(size), source[box], logical)
        done += count


def _cast(target: Array, source: Array, logical: DType) -> None:
    if source.dtype == target.dtype == logical.numpy:
        target[...] = source
        return
    if logical.numpy not in (target.dtype, source.dtype):
        _cast(narrowed := np.empty(source.shape, logical.numpy), source, logical)
        source = narrowed
    with np.errstate(all="ignore"):
        np.copyto(target, source, casting="unsafe")
    if source.dtype == np.float32 and target.dtype == bfloat16.numpy:
        # The cast gives every NaN one payload, and `view` may have made another.
        nan = np.isnan(source)
        bits, rounded = source[nan].view(np.uint32), target[nan].view(np.uint16)
        target.view(np.uint16)[nan] = np.where(bits & 0xFFFF, rounded, bits >> 16)


def element_span(shape: Sequence[int], strides: Sequence[int], offset: int) -> tuple[int, int]:
    """Return the first element that a view with any elements reaches, and one past its last."""
    first = last = offset
    for length, stride in zip(shape, strides, strict=True):
        if stride < 0:
            first += (length - 1) * stride
        else:
            last += (length - 1) * stride
    return first, last + 1
