"""Where values lie in a block, and how much room a shared variable takes."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from shaderloom.build.reflection.expressions import (
    Expression,
    evaluate,
    expression_of,
    size_expression,
)
from shaderloom.build.reflection.spirv import Decoration, Op, Spirv
from shaderloom.core.errors import UnsupportedError
from shaderloom.registry.interface import Binding, Member

_MAX_FIELDS = 4096


def members_of(
    module: Spirv,
    block: int,
    unnamed: str,
    referent: Callable[[int], Binding | None] = lambda _: None,
) -> tuple[Member, ...]:
    """A block as a tree. A member whose name was stripped is called `unnamed` plus its index."""
    counter = itertools.count(1)

    def fields_of(struct: int, unnamed: str) -> tuple[Member, ...]:
        types = module.types[struct][1]
        names = [module.name((struct, n)) or f"{unnamed}{n}" for n in range(len(types))]
        fields = []
        for index, declared in enumerate(types):
            decorations = module.decorated((struct, index))
            type_id, shape, strides = _dimensions(module, declared, decorations)
            op, name = module.types[type_id][0], without_underscore(names[index], names)
            member = Member(name, "", decorations[Decoration.OFFSET], shape, strides)
            if op == Op.TYPE_STRUCT:
                fields.append(replace(member, fields=fields_of(type_id, "member")))
                continue
            if next(counter) > _MAX_FIELDS:
                raise UnsupportedError(f"a block has more than {_MAX_FIELDS} values.")
            target = referent(type_id) if op == Op.TYPE_POINTER else None
            fields.append(replace(member, scalar=module.scalar(type_id)[0], referent=target))
        return tuple(fields)

    return fields_of(block, unnamed)


def flattened(members: Sequence[Member]) -> tuple[Member, ...]:
    """Put each struct's values in its place, as `box.size`."""
    flat = []
    for outer in members:
        flat += [outer] * bool(outer.scalar) + [
            replace(
                each,
                name=f"{outer.name}.{each.name}",
                offset=outer.offset + each.offset,
                shape=outer.shape + each.shape,
                strides=outer.strides + each.strides,
            )
            for each in flattened(outer.fields)
        ]
    return tuple(flat)


def end_of(values: Sequence[Member]) -> int:
    """One past the last byte of flattened values, those in an unsized array aside."""
    return max((each.end for each in values if all(each.shape)), default=0)


def without_underscore(name: str, taken: list[str]) -> str:
    """`out_` is how GLSL must spell `out`."""
    plain = name.removesuffix("_")
    return plain if plain and plain not in taken else name


def _dimensions(
    module: Spirv, type_id: int, decorations: dict[int, int]
) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The struct or the scalar that a member is made of, and their shape and strides."""
    shape, strides = list[int](), list[int]()
    op, operands = module.types[type_id]
    while op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
        if len(shape) > 32:
            raise ValueError("arrays nest without end")
        sized = op == Op.TYPE_ARRAY
        shape.append(evaluate(expression_of(module, operands[1]), {}) if sized else 0)
        strides.append(module.decorated(type_id)[Decoration.ARRAY_STRIDE])
        type_id = operands[0]
        op, operands = module.types[type_id]

    lengths = []
    for composite in (Op.TYPE_MATRIX, Op.TYPE_VECTOR):
        if op == composite:
            type_id, length = operands
            lengths.append(length)
            op, operands = module.types[type_id]
    if lengths:
        size = module.scalar(type_id)[1]
        steps = [decorations[Decoration.MATRIX_STRIDE], size] if len(lengths) == 2 else [size]
        strides += (steps[::-1] if Decoration.ROW_MAJOR in decorations else steps)[: len(lengths)]
    return type_id, (*shape, *lengths), tuple(strides)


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
