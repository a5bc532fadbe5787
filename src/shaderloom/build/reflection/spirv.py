"""The declarations of a SPIR-V module. Numbers are those of the SPIR-V specification."""

import sys
from array import array
from collections.abc import Container, Iterator
from typing import Final

from shaderloom.core.instructions import HEADER_WORDS, MAGIC, string_of, walk

Words = list[int]


class Op:
    NAME: Final = 5
    MEMBER_NAME: Final = 6
    EXTENSION: Final = 10
    ENTRY_POINT: Final = 15
    EXECUTION_MODE: Final = 16
    CAPABILITY: Final = 17
    TYPE_BOOL: Final = 20
    TYPE_INT: Final = 21
    TYPE_FLOAT: Final = 22
    TYPE_VECTOR: Final = 23
    TYPE_MATRIX: Final = 24
    TYPE_IMAGE: Final = 25
    TYPE_SAMPLER: Final = 26
    TYPE_SAMPLED_IMAGE: Final = 27
    TYPE_ARRAY: Final = 28
    TYPE_RUNTIME_ARRAY: Final = 29
    TYPE_STRUCT: Final = 30
    TYPE_POINTER: Final = 32
    CONSTANT_TRUE: Final = 41
    CONSTANT_FALSE: Final = 42
    CONSTANT: Final = 43
    CONSTANT_COMPOSITE: Final = 44
    CONSTANT_NULL: Final = 46
    SPEC_CONSTANT_TRUE: Final = 48
    SPEC_CONSTANT_FALSE: Final = 49
    SPEC_CONSTANT: Final = 50
    SPEC_CONSTANT_COMPOSITE: Final = 51
    SPEC_CONSTANT_OP: Final = 52
    FUNCTION: Final = 54
    FUNCTION_END: Final = 56
    VARIABLE: Final = 59
    ARRAY_LENGTH: Final = 68
    DECORATE: Final = 71
    MEMBER_DECORATE: Final = 72
    VECTOR_SHUFFLE: Final = 79
    COMPOSITE_EXTRACT: Final = 81
    CONVERT_U_TO_PTR: Final = 120
    BITCAST: Final = 124
    EXECUTION_MODE_ID: Final = 331


class Decoration:
    SPEC_ID: Final = 1
    BLOCK: Final = 2
    BUFFER_BLOCK: Final = 3
    ROW_MAJOR: Final = 4
    ARRAY_STRIDE: Final = 6
    MATRIX_STRIDE: Final = 7
    BUILT_IN: Final = 11
    NON_WRITABLE: Final = 24
    NON_READABLE: Final = 25
    BINDING: Final = 33
    DESCRIPTOR_SET: Final = 34
    OFFSET: Final = 35


class Storage:
    UNIFORM_CONSTANT: Final = 0
    UNIFORM: Final = 2
    WORKGROUP: Final = 4
    PUSH_CONSTANT: Final = 9
    STORAGE_BUFFER: Final = 12


LOCAL_SIZE, LOCAL_SIZE_ID = 17, 38
_GL_COMPUTE = 5
_BFLOAT16_ENCODING = 0


class Spirv:
    """Everything before the first function, indexed by id."""

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._words = words = array("I", code)
        if sys.byteorder == "big":
            words.byteswap()
        if len(words) <= HEADER_WORDS or words[0] != MAGIC:
            raise ValueError("it lacks the magic number")
        if words[-1] != 1 << 16 | Op.FUNCTION_END:
            raise ValueError("it is cut short")

        self.capabilities: set[int] = set()
        self.extensions: set[str] = set()
        self.modes: list[Words] = []
        """Each execution mode, then its operands."""
        self.types: dict[int, tuple[int, Words]] = {}
        self.constants: dict[int, tuple[int, int, Words]] = {}
        """The opcode, the type and the operands."""
        self.variables: list[tuple[int, int, int]] = []
        """The id, the type pointed to and the storage class."""
        self.decorations: dict[int | tuple[int, int], dict[int, int]] = {}
        """By id, or by a struct's id and a member's index."""
        self._names: dict[int | tuple[int, int], tuple[int, int]] = {}
        self._body = self._read_declarations()

    def _read_declarations(self) -> int:
        words, at, is_compute = self._words, HEADER_WORDS, False
        for op, at, end in walk(words):
            if op == Op.FUNCTION:
                break
            if op == Op.NAME:
                self._names[words[at + 1]] = at + 2, end
            elif Op.CONSTANT_TRUE <= op <= Op.SPEC_CONSTANT_OP:
                self.constants[words[at + 2]] = op, words[at + 1], words[at + 3 : end].tolist()
            elif Op.TYPE_BOOL <= op <= Op.TYPE_POINTER:
                self.types[words[at + 1]] = op, words[at + 2 : end].tolist()
            elif op == Op.DECORATE:
                self.decorations.setdefault(words[at + 1], {})[words[at + 2]] = words[end - 1]
            elif op == Op.MEMBER_DECORATE:
                member = words[at + 1], words[at + 2]
                self.decorations.setdefault(member, {})[words[at + 3]] = words[end - 1]
            elif op == Op.MEMBER_NAME:
                self._names[words[at + 1], words[at + 2]] = at + 3, end
            elif op == Op.VARIABLE:
                pointee = self.types[words[at + 1]][1][1]
                self.variables.append((words[at + 2], pointee, words[at + 3]))
            elif op == Op.CAPABILITY:
                self.capabilities.add(words[at + 1])
            elif op == Op.EXTENSION:
                self.extensions.add(string_of(words[at + 1 : end]))
            elif op in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID):
                self.modes.append(words[at + 2 : end].tolist())
            elif op == Op.ENTRY_POINT:
                is_compute = words[at + 1] == _GL_COMPUTE
        if not is_compute:
            raise ValueError("it has no compute entry point")
        return at

    def name(self, target: int | tuple[int, int]) -> str:
        start, end = self._names.get(target, (0, 0))
        return self._code[4 * start : 4 * end].partition(b"\0")[0].decode(errors="replace")

    def decorated(self, target: int | tuple[int, int]) -> dict[int, int]:
        return self.decorations.get(target, {})

    def scalar(self, type_id: int) -> tuple[str, int]:
        """The name of a scalar type, and its bytes."""
        op, operands = self.types[type_id]
        if op == Op.TYPE_BOOL:
            return "bool", 4
        if op == Op.TYPE_POINTER:
            return "uint64", 8
        if op == Op.TYPE_INT:
            kind = "int" if operands[1] else "uint"
        elif op == Op.TYPE_FLOAT:
            kind = "bfloat" if operands[1:] == [_BFLOAT16_ENCODING] else "float"
        else:
            raise ValueError(f"type {type_id} is not a scalar")
        return f"{kind}{operands[0]}", operands[0] // 8

    def measured_variables(self) -> set[int]:
        """The buffers that `length()` is called on. A search for bytes is quicker than a walk."""
        pattern = (5 << 16 | Op.ARRAY_LENGTH).to_bytes(4, "little")
        measured: set[int] = set()
        at = 4 * self._body
        while (at := self._code.find(pattern, at + 1)) >= 0:
            if at % 4 == 0:
                measured.update(self._words[at // 4 + 3 : at // 4 + 4])
        return measured

    def result_types(self, opcodes: Container[int]) -> Iterator[int]:
        """Walk the functions for the result type of each instruction among `opcodes`."""
        words = self._words
        return (words[at + 1] for op, at, _ in walk(words, self._body) if op in opcodes)
