"""Where values lie in a block, and how much room a shared variable takes."""

from collections.abc import Iterator
from typing import NamedTuple

from shaderloom.build.reflection.expressions import (
    Expression,
    evaluate,
    expression_of,
    size_expression,
)
from shaderloom.build.reflection.spirv import Decoration, Op, Spirv
from shaderloom.core.errors import UnsupportedError
from shaderloom.registry.interface import Member

_MAX_FIELDS = 4096


class Field(NamedTuple):
    member: Member
    end: int | None
    """One past its last byte; None inside an unsized array."""


def fields_of(module: Spirv, block: int, unnamed: str) -> list[Field]:
    """Flatten a block. A member whose name was stripped is called `unnamed` plus its index."""
    fields = []
    for field in _struct_fields(module, block, unnamed, Member("", "", 0)):
        fields.append(field)
        if len(fields) > _MAX_FIELDS:
            raise UnsupportedError(f"a block has more than {_MAX_FIELDS} values.")
    return fields


def without_underscore(name: str, taken: list[str]) -> str:
    """`out_` is how GLSL must spell `out`."""
    plain = name.removesuffix("_")
    return plain if plain and plain not in taken else name


def _struct_fields(module: Spirv, struct: int, unnamed: str, outer: Member) -> Iterator[Field]:
    types = module.types[struct][1]
    names = [module.name((struct, index)) or f"{unnamed}{index}" for index in range(len(types))]
    for index, type_id in enumerate(types):
        decorations = module.decorated((struct, index))
        shape, strides = list(outer.shape), list(outer.strides)
        op, operands = module.types[type_id]
        while op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            if len(shape) > 32:
                raise ValueError("arrays nest without end")
            sized = op == Op.TYPE_ARRAY
            shape.append(evaluate(expression_of(module, operands[1]), {}) if sized else 0)
            strides.append(module.decorated(type_id)[Decoration.ARRAY_STRIDE])
            type_id = operands[0]
            op, operands = module.types[type_id]

        name = without_underscore(names[index], names)
        name = f"{outer.name}.{name}" if outer.name else name
        offset = outer.offset + decorations[Decoration.OFFSET]
        if op == Op.TYPE_STRUCT:
            inner = Member(name, "", offset, tuple(shape), tuple(strides))
            yield from _struct_fields(module, type_id, "member", inner)
            continue

        lengths = []
        for composite in (Op.TYPE_MATRIX, Op.TYPE_VECTOR):
            if op == composite:
                type_id, length = operands
                lengths.append(length)
                op, operands = module.types[type_id]
        scalar, size = module.scalar(type_id)
        steps = [decorations[Decoration.MATRIX_STRIDE], size] if len(lengths) == 2 else [size]
        shape += lengths
        strides += (steps[::-1] if Decoration.ROW_MAJOR in decorations else steps)[: len(lengths)]
        last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        member = Member(name, scalar, offset, tuple(shape), tuple(strides))
        yield Field(member, offset + last + size if all(shape) else None)


def shared_layout(module: Spirv, type_id: int) -> tuple[int, Expression]:
    """A type's alignment and size by the std430 rules, Vulkan's bound on shared memory."""
    op, operands = module.types[type_id]
    if op == Op.TYPE_STRUCT:
        members = [shared_layout(module, member) for member in operands]
        alignment = max(alignment for alignment, _ in members)
        flat = [part for member in members for part in member]
        return alignment, size_expression("layout", *flat, alignment, 0)
    if op == Op.TYPE_VECTOR:
        size = module.scalar(operands[0])[1]
        return size * (4 if operands[1] == 3 else operands[1]), size * operands[1]
    if op in (Op.TYPE_ARRAY, Op.TYPE_MATRIX):
        alignment, element = shared_layout(module, operands[0])
        stride = size_expression("layout", alignment, element, alignment, 0)
        count = expression_of(module, operands[1]) if op == Op.TYPE_ARRAY else operands[1]
        return alignment, size_expression("repeat", stride, count)
    size = module.scalar(type_id)[1]
    return size, size
