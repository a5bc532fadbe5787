"""Checks a structured dtype against the layout that a shader declares."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shaderloom.core.dtypes import bfloat16
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.interface import Binding, Member

Struct = np.dtype[Any]


class _Field(NamedTuple):
    offset: int
    name: str
    dtype: Struct

    def overlaps(self, other: "_Field") -> bool:
        return (
            other.offset - self.dtype.itemsize < self.offset < other.offset + other.dtype.itemsize
        )


class _Reading(NamedTuple):
    """One way in which a tensor may fill a declaration."""

    dtype: Struct
    is_block: bool
    """Whether one element is the whole block, rather than an element of its only member."""
    is_packed: bool
    """Whether its size is settled, by an array's stride or length."""


def check_struct(label: str, binding: Binding, spec: TensorSpec) -> None:
    """Raise unless the elements lie as one of the binding's declarations says."""
    given, problems = spec.dtype.numpy, []
    for reading in (each for layout in binding.layouts for each in _readings(layout, spec)):
        if not (problem := next(_problems(spec, reading), None)):
            return
        problems.append((problem, reading.dtype))
    # Of several declarations, the one that was meant most likely.
    problem, fitting = max(problems, key=lambda each: _likeness(given, each[1]))
    raise ArgumentError(f"{label} {problem} This would fit: np.{fitting!r}")


def _readings(layout: Sequence[Member], spec: TensorSpec) -> Iterator[_Reading]:
    last, given = layout[-1], _fields(spec.dtype.numpy)
    if len(layout) == 1 and last.fields and not last.offset:
        stride = last.strides[-1] if last.shape else 0
        yield _Reading(_struct(last.fields, stride), False, bool(stride))
    # An unsized array is as long as the dtype's last field; or as the tensor, if that is the array.
    tail = given[-1].dtype
    is_whole = spec.size == 1 and tail.shape and bool(tail.base.names) == bool(last.fields)
    length = tail.shape[0] if is_whole else spec.size
    yield _Reading(_struct(layout, 0, length), True, last.shape[:1] == (0,))


def _struct(members: Sequence[Member], itemsize: int, length: int = 0) -> Struct:
    formats = [_format(member, length) for member in members]
    offsets = [member.offset for member in members]
    end = max(offset + each.itemsize for offset, each in zip(offsets, formats, strict=True))
    names = [member.name for member in members]
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": max(itemsize, end)}
    )


def _format(member: Member, length: int) -> Struct:
    """NumPy's fields have no strides, so padding within one shows in its shape."""
    lengths = [each or length for each in member.shape]
    # The sort turns a row-major matrix into rows.
    dimensions = sorted(zip(member.strides, lengths, strict=True), key=lambda each: -each[0])
    if member.fields:
        base = _struct(member.fields, dimensions[-1][0] if dimensions else 0)
    else:
        base = bfloat16.numpy if member.scalar == bfloat16 else np.dtype(member.scalar)
    steps = [stride for stride, _ in dimensions]
    steps += [base.itemsize] * bool(steps and steps[-1] > base.itemsize)
    inner = [outer // step for outer, step in pairwise(steps)]
    return np.dtype((base, (dimensions[0][1], *inner))) if dimensions else base


def _problems(spec: TensorSpec, reading: _Reading) -> Iterator[str]:
    given, wanted = spec.dtype.numpy, reading.dtype
    if reading.is_block and spec.size != 1:
        yield (
            f"is one block of {', '.join(wanted.names or ())}, so it takes one element with those "
            f"fields, and the tensor has {spec.size}."
        )
    yield from _differences(given, wanted, "", 0)
    if reading.is_packed and given.itemsize != wanted.itemsize:
        yield f"has elements of {wanted.itemsize} bytes, and the tensor's have {given.itemsize}."


def _differences(given: Struct, wanted: Struct, path: str, start: int) -> Iterator[str]:
    """Fields pair up by name, and the rest in order. Others may lie in the shader's padding."""
    ours, theirs = _fields(given), _fields(wanted)
    by_name = {each.name.removesuffix("_"): each for each in ours} | {x.name: x for x in ours}
    pairs = {each.name: by_name[each.name] for each in theirs if each.name in by_name}
    rest = [x for x in ours if x not in pairs.values() and any(map(x.overlaps, theirs))]
    for member in theirs:
        name, offset = path + member.name, start + member.offset
        if member.name not in pairs and not rest:
            yield f"has '{name}' at offset {offset}, and the tensor has no field for it."
            return
        field = pairs.get(member.name) or rest.pop(0)
        own = "it" if field.name == member.name else f"its '{path}{field.name}'"
        base, other = field.dtype.base, member.dtype.base
        fits = bool(base.names) if other.names else base == other
        # A vec3 may come with the padding that follows it.
        is_padded = (field.dtype.shape, member.dtype.shape) == ((4,), (3,)) and not (
            other.names or any(field.overlaps(each) for each in theirs if each is not member)
        )
        if field.offset != member.offset:
            at = start + field.offset
            yield f"has '{name}' at offset {offset}, and the tensor has {own} at offset {at}."
        elif not fits or not (field.dtype.shape == member.dtype.shape or is_padded):
            yield (
                f"has '{name}' as {_spelled(member.dtype)} at offset {offset}, "
                f"and the tensor has {own} as {_spelled(field.dtype)}."
            )
        elif other.names:
            yield from _differences(base, other, f"{name}.", offset)
            if member.dtype.shape and base.itemsize != other.itemsize:
                yield (
                    f"has '{name}' in elements of {other.itemsize} bytes, "
                    f"and the tensor has {own} in elements of {base.itemsize}."
                )
    for field in rest:
        at = start + field.offset
        yield f"has no member for the tensor's '{path}{field.name}' at offset {at}."


def _fields(dtype: Struct) -> list[_Field]:
    fields: Any = dtype.fields
    found = [_Field(fields[name][1], name, fields[name][0]) for name in dtype.names or ()]
    return sorted(found, key=lambda each: each.offset)


def _spelled(dtype: Struct) -> str:
    return ("a struct" if dtype.base.names else str(dtype.base)) + "".join(
        f"[{length}]" for length in dtype.shape
    )


def _likeness(given: Struct, wanted: Struct) -> tuple[int, int]:
    """The names that they have in common, and then the fields."""
    ours, theirs = _fields(given), _fields(wanted)
    shared = {each.name for each in ours} & {each.name for each in theirs}
    return len(shared), sum(each in theirs for each in ours)
