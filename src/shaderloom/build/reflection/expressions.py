"""Sizes that depend on specialization constants, kept as JSON data until a variant gives them.

An expression is a number, `["constant", id, default]`, or `[operation, type, *operands]`.
"""

import struct
from collections.abc import Mapping
from typing import Any

from shaderloom.build.reflection.spirv import Decoration, Op, Spirv
from shaderloom.core.constant_operations import OPERATIONS, wrapped
from shaderloom.core.errors import BuildError, UnsupportedError

Expression = int | list[Any]

_MAX_STEPS = 10_000


def literal(module: Spirv, constant: int) -> bool | int | float:
    """The value of a scalar constant, or the default of a specialization constant."""
    op, type_id, words = module.constants[constant]
    scalar, size = module.scalar(type_id)
    if scalar == "bool":
        return op in (Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_TRUE)
    bits = sum(word << 32 * index for index, word in enumerate(words[:2]))
    if scalar == "bfloat16":
        bits, size = bits << 16, 4
    if "float" in scalar:
        code = {2: "<e", 4: "<f", 8: "<d"}[size]
        return float(struct.unpack(code, bits.to_bytes(8, "little")[:size])[0])
    return wrapped(bits, scalar)


def expression_of(module: Spirv, constant: int, path: tuple[int, ...] = ()) -> Expression:
    """The expression of an integer constant, or of the part of a composite that `path` picks."""
    steps = 0

    def visit(constant: int, path: tuple[int, ...]) -> Expression:
        nonlocal steps
        if (steps := steps + 1) > _MAX_STEPS:
            raise UnsupportedError(f"a size takes over {_MAX_STEPS} operations on constants.")
        op, type_id, words = module.constants[constant]
        if op in (Op.CONSTANT_COMPOSITE, Op.SPEC_CONSTANT_COMPOSITE):
            return visit(words[path[0]], path[1:])
        if op == Op.CONSTANT_NULL:
            return 0
        if op != Op.SPEC_CONSTANT_OP:
            value = int(literal(module, constant))
            spec_id = module.decorated(constant).get(Decoration.SPEC_ID)
            return value if spec_id is None else ["constant", spec_id, value]

        operation, *operands = words
        if operation == Op.COMPOSITE_EXTRACT:
            return visit(operands[0], (*operands[1:], *path))
        if operation == Op.VECTOR_SHUFFLE:
            first_size = module.types[module.constants[operands[0]][1]][1][1]
            index = operands[2 + path[0]]
            is_second = index >= first_size
            return visit(operands[is_second], (index - first_size * is_second,))
        if operation not in _OPERATIONS:
            raise UnsupportedError(f"a size uses SPIR-V operation {operation} on constants.")
        reading = _OPERATIONS[operation][1]
        arguments = []
        for operand in operands:
            operand_type = module.constants[operand][1]
            is_vector = module.types[operand_type][0] == Op.TYPE_VECTOR
            argument = visit(operand, path if is_vector else ())
            if reading:
                bits = 8 * module.scalar(_component(module, operand_type))[1]
                argument = ["cast", f"{reading}{bits}", argument]
            arguments.append(argument)
        return [operation, module.scalar(_component(module, type_id))[0], *arguments]

    return visit(constant, path)


def _component(module: Spirv, type_id: int) -> int:
    op, operands = module.types[type_id]
    return operands[0] if op == Op.TYPE_VECTOR else type_id


def _repeat(size: int, count: int) -> int:
    if count < 1:
        raise BuildError(f"its constants give a shared array the length {count}.")
    return size * count


def _laid_out(*fields: int) -> int:
    """The end of fields given as alignment, size, alignment, size and so on."""
    end = 0
    for alignment, size in zip(fields[0::2], fields[1::2], strict=True):
        end += -end % alignment + size
    return end


_OPERATIONS = dict(OPERATIONS)
_OPERATIONS |= {"cast": (int, ""), "repeat": (_repeat, ""), "layout": (_laid_out, "")}


def size_expression(operation: str, *operands: Expression) -> Expression:
    """`repeat` or `layout` of these operands, worked out now if none depends on a constant."""
    expression = [operation, "uint64", *operands]
    return evaluate(expression, {}) if all(isinstance(o, int) for o in operands) else expression


def evaluate(expression: Expression, constants: Mapping[int, int | float]) -> int:
    if isinstance(expression, int):
        return expression
    operation, scalar, *operands = expression
    if operation == "constant":
        return int(constants.get(scalar, operands[0]))
    arguments = [evaluate(operand, constants) for operand in operands]
    try:
        return wrapped(_OPERATIONS[operation][0](*arguments), scalar)
    except ZeroDivisionError:
        raise BuildError("its constants make a size divide by zero.") from None
