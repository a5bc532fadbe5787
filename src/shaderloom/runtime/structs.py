"""Dtypes that only users' shaders take: NumPy's structured ones, and uint64 for addresses."""

from typing import Any

import numpy as np

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError
from shaderloom.runtime.host import Array, check_fits


class RawType(DType):
    """Every device holds such elements byte for byte as NumPy does."""

    image_format, features = "", ()

    def read(self, data: Any) -> Array:
        """Return host data in this dtype."""
        raise NotImplementedError


class _Uint64(RawType):
    kind, itemsize, scalar = "uint", 8, "uint64"

    def read(self, data: Any) -> Array:
        try:
            if not hasattr(data, "dtype"):
                # Left to itself, NumPy makes floats of large and small integers together.
                return np.array(data, np.uint64)
            check_fits(array := np.asarray(data), self, self)
            return array.astype(np.uint64, copy=False)
        except (ValueError, TypeError, OverflowError) as error:
            raise ArgumentError(f"The data does not fit in uint64: {error}") from None


class _Struct(RawType):
    kind, scalar = "struct", ""

    def read(self, data: Any) -> Array:
        """Take tuples, or a structured array with these fields at any offsets."""
        if not hasattr(data, "dtype"):
            data = self._from_tuples(data)
        array = np.asarray(data)
        if array.dtype == self.numpy:
            return array
        # NumPy itself would go by the order of the fields, whatever their names.
        converted = np.zeros(array.shape, self.numpy)
        _assign(converted, array, "The data")
        return converted

    def _from_tuples(self, data: Any) -> Array:
        first = data
        while isinstance(first, list) and first:
            first = first[0]
        try:
            if not isinstance(first, tuple | list | np.void):
                # NumPy would give each field that number.
                raise TypeError("each element must be a tuple")
            array = np.array(data, self.numpy)
        except (ValueError, TypeError, OverflowError) as error:
            raise ArgumentError(f"The data does not fit the dtype {self}: {error}") from None
        return array


_UINT64 = _Uint64("uint64")
_UINT64_SPELLINGS = {"uint64", np.uint64, np.dtype(np.uint64)}


def find_raw(dtype: Any) -> RawType | None:
    """Return the dtype that `dtype` is or spells, if it is one of these."""
    if isinstance(dtype, RawType):
        return dtype
    if isinstance(dtype, (list, dict)) or getattr(dtype, "names", None) is not None:
        return _struct_of(dtype)
    return _UINT64 if dtype.__hash__ and dtype in _UINT64_SPELLINGS else None


def _struct_of(spelled: Any) -> RawType:
    try:
        dtype = np.dtype(spelled)
    except (TypeError, ValueError, KeyError) as error:
        raise ArgumentError(f"{spelled!r} is not a structured dtype: {error}") from None
    if dtype.hasobject or not dtype.itemsize:
        problem = "holds Python objects" if dtype.hasobject else "is empty"
        raise ArgumentError(f"The dtype {dtype} {problem}, so a device cannot hold it.")
    struct = _Struct(dtype)
    struct.numpy, struct.itemsize = dtype, dtype.itemsize
    return struct


def as_bytes(array: Array) -> Array:
    if not array.flags.c_contiguous:
        # A copy leaves the padding as it finds it.
        source, array = array, np.zeros(array.shape, array.dtype)
        array[...] = source
    return array.reshape(-1).view(np.uint8)


def _assign(target: Array, source: Array, label: str) -> None:
    names, given = target.dtype.names, source.dtype.names
    if names:
        if set(given or ()) != set(names):
            has = f"the fields {', '.join(given)}" if given else f"no fields, being {source.dtype}"
            raise ArgumentError(f"{label} has {has}, and the tensor has {', '.join(names)}.")
        for name in names:
            _assign(target[name], source[name], f"The field '{name}'")
        return
    rounds = source.dtype.kind == target.dtype.kind == "f"
    if source.shape != target.shape or not (rounds or np.can_cast(source.dtype, target.dtype)):
        raise ArgumentError(
            f"{label} is {source.shape} of {source.dtype} in the data, "
            f"and {target.shape} of {target.dtype} in the tensor."
        )
    with np.errstate(over="ignore"):
        target[...] = source
