"""The array elements that a cooperative matrix is loaded from or stored to."""

from typing import NamedTuple

from shaderloom.core.specs import ceil_div
from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import Op
from shaderloom.instrumentation.pointers import READS, WRITES, Pointer, Pointers
from shaderloom.instrumentation.writer import Value, Writer

_ROW_MAJOR, _COLUMN_MAJOR = 0, 1


class Footprint(NamedTuple):
    """`lines` rows or columns, each `width` elements long and `stride` after the last."""

    verb: str
    pointer: Pointer
    lines: int
    width: int
    stride: Value
    pointer_word: int
    stride_word: int


def footprint_of(writer: Writer, pointers: Pointers, each: Instruction) -> Footprint | None:
    """None for a vendor's own layout, or a pointer that cannot be traced to its array."""
    module, loads = writer.module, each[0] == Op.COOPERATIVE_MATRIX_LOAD
    pointer_word, layout_word, stride_word = (3, 4, 5) if loads else (1, 3, 4)
    pointer, layout = pointers[each[pointer_word]], module.literal(each[layout_word])
    _, scalar, _, *shape, _ = module.types[each[1] if loads else module.type_of(each[2])]
    rows, columns = map(module.literal, shape)
    if not (rows and columns and pointer.steps and len(each) > stride_word):
        return None
    if layout not in (_ROW_MAJOR, _COLUMN_MAJOR):
        return None
    lines, length = (rows, columns) if layout == _ROW_MAJOR else (columns, rows)
    element = module.pointee(each[pointer_word])
    width = ceil_div(length * _bits(module, scalar), _bits(module, element))
    stride = writer.as_uint(writer.existing(each[stride_word]))
    verb = READS if loads else WRITES
    return Footprint(verb, pointer, lines, width, stride, pointer_word, stride_word)


def _bits(module: Module, type_id: int) -> int:
    op, *operands = module.types[type_id]
    return operands[1] * _bits(module, operands[0]) if op == Op.TYPE_VECTOR else operands[0]
