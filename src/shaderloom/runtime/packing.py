"""Python values to the bytes of push constants, uniform blocks and specialization constants."""

import itertools
import math
import numbers
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shaderloom.core.dtypes import bfloat16, find_dtype
from shaderloom.core.errors import ArgumentError
from shaderloom.registry.interface import Member

_CODES = {
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "bool": "I",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
}
_BOUNDS = {
    "bool": (0, 1),
    **{f"int{bits}": (-(1 << bits - 1), (1 << bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, (1 << bits) - 1) for bits in (8, 16, 32, 64)},
}


def pack_scalar(value: Any, scalar: str, label: str) -> bytes:
    return struct.pack("<" + _CODES[scalar], _convert(value, scalar, label))


def _convert(value: Any, scalar: str, label: str) -> int | float:
    """Return the number that `struct` packs as `scalar`, or say why there is none."""
    if getattr(value, "shape", None) == () and not hasattr(value, "spec"):
        value = float(value) if value.dtype == bfloat16.numpy else value.item()
    if scalar.startswith("float"):
        if not isinstance(value, numbers.Real):
            raise ArgumentError(f"{label} takes a number, not {_brief(value)}.")
        try:
            struct.pack("<" + _CODES[scalar], float(value))
        except OverflowError:
            return -math.inf if value < 0 else math.inf
        return float(value)
    if not isinstance(value, int) and (dtype := find_dtype(value)):
        value = dtype.code
    if not isinstance(value, int):
        wanted = "True or False" if scalar == "bool" else f"an integer ({scalar})"
        raise ArgumentError(f"{label} takes {wanted}, not {_brief(value)}.")
    least, most = _BOUNDS[scalar]
    if not least <= value <= most:
        raise ArgumentError(
            f"{label} is {value}, outside the range of {scalar}: {least} to {most}."
        )
    return value


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 40 else f"a {type(value).__name__}"


def _getter(names: Sequence[str]) -> Callable[[Mapping[str, Any]], Sequence[Any]]:
    if len(names) > 1:
        return operator.itemgetter(*names)
    return (lambda values: (values[names[0]],)) if names else (lambda _: ())


class Packer:
    """Packs the members of one block with a single `struct` call."""

    def __init__(self, members: Sequence[Member], size: int, owner: str) -> None:
        self.members = tuple(members)
        self._pick = _getter([member.name for member in members])
        # Last first, so that spreading one out does not move the others.
        self._arrays = [
            (index, member, member.shape[0] if len(member.shape) == 1 else None)
            for index, member in reversed(list(enumerate(members)))
            if member.shape
        ]
        self._leaves: list[tuple[str, str]] = []
        offsets = []
        for member in members:
            for index in itertools.product(*map(range, member.shape)):
                place = "".join(f"[{each}]" for each in index)
                self._leaves.append((member.scalar, f"'{member.name}{place}' of {owner}"))
                offsets.append(member.offset + sum(map(operator.mul, index, member.strides)))
        self._owner = owner

        # Row-major matrices, arrays of structs and explicit offsets put values out of order.
        order = sorted(range(len(offsets)), key=offsets.__getitem__)
        self._order = None if order == list(range(len(order))) else order
        layout, end = "<", 0
        for leaf in order:
            code = _CODES[self._leaves[leaf][0]]
            layout += f"{offsets[leaf] - end}x{code}"
            end = offsets[leaf] + struct.calcsize("<" + code)
        self._pack = struct.Struct(f"{layout}{max(size + -size % 4 - end, 0)}x").pack

    def pack(self, named: Mapping[str, Any]) -> bytes:
        """Take a value for each member. Arrays nest as in GLSL: a matrix by its columns."""
        values = self._pick(named)
        if self._arrays:
            values = [*values]
            for index, member, length in self._arrays:
                value = values[index]
                if (type(value) is not tuple and type(value) is not list) or len(value) != length:
                    value = self._flattened(value, member.shape, member)
                values[index : index + 1] = value
        if self._order is None:
            try:
                return self._pack(*values)
            except (struct.error, OverflowError, TypeError, ValueError):
                pass
        values = [_convert(value, *leaf) for value, leaf in zip(values, self._leaves, strict=True)]
        return self._pack(*(values if self._order is None else [values[n] for n in self._order]))

    def _flattened(self, value: Any, shape: tuple[int, ...], member: Member) -> Sequence[Any]:
        if not isinstance(value, tuple | list | range) and hasattr(value, "__dlpack__"):
            value = value.tolist()
        if not isinstance(value, tuple | list | range) or len(value) != shape[0]:
            raise ArgumentError(
                f"'{member.name}' of {self._owner} takes {' by '.join(map(str, member.shape))} "
                f"values of {member.scalar}, not {_brief(value)}."
            )
        if len(shape) == 1:
            return value
        return [leaf for part in value for leaf in self._flattened(part, shape[1:], member)]
