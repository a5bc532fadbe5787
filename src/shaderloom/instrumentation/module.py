"""A SPIR-V module as lists of instructions, which can be added to and assembled again."""

import re
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from shaderloom.core.instructions import BOUND, HEADER_WORDS, string_of, string_words, walk
from shaderloom.instrumentation.opcodes import (
    ACCESS_CHAINS,
    BuiltIn,
    Capability,
    Decoration,
    Op,
    Scope,
    Storage,
)

Instruction = list[int]
"""An opcode, and then its operands."""

_VERSION_WORD = 1
_SPIRV_1_3, _SPIRV_1_4 = 0x10300, 0x10400
_GL_COMPUTE = 5
_PRINTF = "NonSemantic.DebugPrintf"
# The sections before the declarations, in the order that the specification demands.
_SECTIONS: dict[int, int] = {
    Op.CAPABILITY: 0,
    Op.EXTENSION: 1,
    Op.EXT_INST_IMPORT: 2,
    Op.MEMORY_MODEL: 3,
    Op.ENTRY_POINT: 4,
    **dict.fromkeys((Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID), 5),
    **dict.fromkeys((*range(71, 76), 332, 5632, 5633), 6),
}
_PREAMBLE = re.compile(r"\A(// OpModuleProcessed .*\n)+#line 1\n")
"""glslang puts this before the source that it embeds."""
_ONLY_IDS = frozenset((Op.FUNCTION_CALL, *ACCESS_CHAINS, *range(109, 206)))
"""Instructions that have no literal operand."""
_TYPES = frozenset((*range(19, 39), 4456, 4472, 5288, 5341, 5358, 5370, 5371))


class Line(NamedTuple):
    file: str
    number: int
    text: str


class Module:
    """Debug instructions are read, and left out of what is assembled."""

    def __init__(self, code: "bytes | array[int]") -> None:
        words = array("I", code)
        self._header = words[:HEADER_WORDS]
        self._sections: list[list[Instruction]] = [[] for _ in range(7)]
        self._declarations: list[Instruction] = []
        self._declared: dict[tuple[int, ...], int] = {}
        self.types: dict[int, Instruction] = {}
        """The opcode and the operands, without the id."""
        self.values: dict[int, Instruction] = {}
        """The instruction that defines each value."""
        self.names: dict[int | tuple[int, int], str] = {}
        self.strings: dict[int, str] = {}
        self.decorations: dict[tuple[int, int], int] = {}
        self.code: list[Instruction] = []
        """All functions. An index into this is a position, which debug lines do not move."""
        self.functions: dict[int, range] = {}
        self.added: list[Instruction] = []
        """The functions to assemble."""
        self.printf_set = 0
        self._ignored_sets: set[int] = set()
        self._sources: dict[int, str] = {}
        self._lines: list[Sequence[int]] = []
        self._read(words)
        entries = [each for each in self._sections[4] if each[1] == _GL_COMPUTE]
        self._entry = next((each for each in entries if string_of(each[3:]) == "main"), entries[0])
        self.main = self._entry[2]
        self.void, self.boolean = self.type(Op.TYPE_VOID), self.type(Op.TYPE_BOOL)
        self.uint = self.type(Op.TYPE_INT, 32, 0)

    def _read(self, words: "array[int]") -> None:
        line: Sequence[int] = ()
        start = source = 0
        for op, at, end in walk(words):
            each = [op, *words[at + 1 : end]]
            if op in (Op.LINE, Op.NO_LINE):
                line = each[1:]
            elif op == Op.EXT_INST and each[3] in self._ignored_sets:
                continue
            elif self.code or op == Op.FUNCTION:
                if op == Op.FUNCTION:
                    start = len(self.code)
                self.code.append(each)
                self._lines.append(line)
                if len(each) > 2 and each[1] in self.types:
                    self.values[each[2]] = each
                elif op == Op.FUNCTION_END:
                    self.functions[self.code[start][2]] = range(start, len(self.code))
            elif op == Op.SOURCE and len(each) > 4:
                self._sources[source := each[3]] = string_of(each[4:])
            elif op == Op.SOURCE_CONTINUED and source:
                self._sources[source] += string_of(each[1:])
            elif op == Op.STRING:
                self.strings[each[1]] = string_of(each[2:])
            elif op == Op.NAME:
                self.names[each[1]] = string_of(each[2:])
            elif op == Op.MEMBER_NAME:
                self.names[each[1], each[2]] = string_of(each[3:])
            elif op == Op.EXT_INST_IMPORT and string_of(each[2:]) == _PRINTF:
                self.printf_set = each[1]
            elif op == Op.EXT_INST_IMPORT and string_of(each[2:]).startswith("NonSemantic."):
                self._ignored_sets.add(each[1])
            elif op not in (Op.SOURCE, Op.SOURCE_EXTENSION, Op.MODULE_PROCESSED):
                self.add(each)

    def add(self, each: Instruction) -> None:
        """Put an instruction that is outside the functions at the end of its section."""
        op = each[0]
        if op in _SECTIONS:
            self._sections[_SECTIONS[op]].append(each)
            if op == Op.DECORATE:
                self.decorations[each[1], each[2]] = each[-1]
            return
        self._declarations.append(each)
        if op in _TYPES:
            self.types[each[1]] = [op, *each[2:]]
            self._declared.setdefault((op, *each[2:]), each[1])
        elif each[1] in self.types:
            self.values[each[2]] = each
            self._declared.setdefault((op, each[1], *each[3:]), each[2])

    def new_id(self) -> int:
        self._header[BOUND] += 1
        return self._header[BOUND] - 1

    def type(self, op: int, *operands: int) -> int:
        if (op, *operands) not in self._declared:
            self.add([op, self.new_id(), *operands])
        return self._declared[op, *operands]

    def constant(self, op: int, type_id: int, *operands: int) -> int:
        if (op, type_id, *operands) not in self._declared:
            self.add([op, type_id, self.new_id(), *operands])
        return self._declared[op, type_id, *operands]

    def number(self, value: int) -> int:
        return self.constant(Op.CONSTANT, self.uint, value)

    def literal(self, value: int) -> int | None:
        """The number that an id stands for, if it is a constant."""
        each = self.values[value]
        if each[0] == Op.CONSTANT:
            return sum(word << 32 * n for n, word in enumerate(each[3:]))
        return 0 if each[0] == Op.CONSTANT_NULL else None

    def type_of(self, value: int) -> int:
        return self.values[value][1]

    def pointee(self, pointer: int) -> int:
        return self.types[self.type_of(pointer)][2]

    def storage(self, pointer: int) -> int:
        return self.types[self.type_of(pointer)][1]

    def part(self, type_id: int, index: int) -> int:
        """The type that an index, given as an id, picks from a composite."""
        op, *operands = self.types[type_id]
        return operands[self.literal(index) or 0] if op == Op.TYPE_STRUCT else operands[0]

    def require(self, capability: Capability) -> None:
        if not self.has(capability):
            self.add([Op.CAPABILITY, capability])

    def has(self, capability: Capability) -> bool:
        return [Op.CAPABILITY, capability] in self._sections[0]

    @property
    def widest_scope(self) -> int:
        # Under Vulkan's memory model, device scope is a feature of its own.
        return Scope.QUEUE_FAMILY if self.has(Capability.VULKAN_MEMORY_MODEL) else Scope.DEVICE

    def variable(self, type_id: int, storage: Storage, *initializer: int) -> int:
        pointer = self.type(Op.TYPE_POINTER, storage, type_id)
        self.add([Op.VARIABLE, pointer, variable := self.new_id(), storage, *initializer])
        self._list_in_interface(variable)
        return variable

    def private(self, initial: int = 0) -> int:
        return self.variable(self.uint, Storage.PRIVATE, self.number(initial))

    def built_in(self, which: BuiltIn) -> int:
        for (target, decoration), value in self.decorations.items():
            if (decoration, value) == (Decoration.BUILT_IN, which):
                self._list_in_interface(target)
                return target
        if which >= BuiltIn.SUBGROUP_SIZE:
            self.require(Capability.GROUP_NON_UNIFORM)
        is_vector = which in (BuiltIn.NUM_WORKGROUPS, BuiltIn.WORKGROUP_ID)
        type_id = self.type(Op.TYPE_VECTOR, self.uint, 3) if is_vector else self.uint
        variable = self.variable(type_id, Storage.INPUT)
        self.add([Op.DECORATE, variable, Decoration.BUILT_IN, which])
        return variable

    def word_buffer(self, set_number: int, binding: int) -> int:
        """Declare a storage buffer that is an unsized array of `uint`."""
        extension = [Op.EXTENSION, *string_words("SPV_KHR_storage_buffer_storage_class")]
        if self._header[_VERSION_WORD] < _SPIRV_1_3 and extension not in self._sections[1]:
            self.add(extension)
        self.add([Op.TYPE_RUNTIME_ARRAY, words := self.new_id(), self.uint])
        self.add([Op.TYPE_STRUCT, block := self.new_id(), words])
        variable = self.variable(block, Storage.STORAGE_BUFFER)
        self.add([Op.DECORATE, words, Decoration.ARRAY_STRIDE, 4])
        self.add([Op.DECORATE, block, Decoration.BLOCK])
        self.add([Op.MEMBER_DECORATE, block, 0, Decoration.OFFSET, 0])
        self.add([Op.DECORATE, variable, Decoration.DESCRIPTOR_SET, set_number])
        self.add([Op.DECORATE, variable, Decoration.BINDING, binding])
        return variable

    def _list_in_interface(self, variable: int) -> None:
        entry = self._entry
        interface = entry[3 + len(string_of(entry[3:]).encode()) // 4 + 1 :]
        lists_all = self._header[_VERSION_WORD] >= _SPIRV_1_4
        if variable not in interface and (lists_all or self.storage(variable) == Storage.INPUT):
            entry.append(variable)

    def line(self, position: int) -> Line | None:
        """Where an instruction came from, if the module keeps lines."""
        if not (line := self._lines[position]):
            return None
        source = _PREAMBLE.sub("", self._sources.get(line[0], ""))
        text = source.split("\n")[line[1] - 1 : line[1]]
        return Line(self.strings[line[0]], line[1], "".join(text).strip())

    def outline(self) -> list[tuple[object, ...]]:
        """Its code in a form that does not depend on ids, as far as that is simple to tell."""

        def meaning(word: int) -> object:
            each = self.values.get(word)
            return each[3:] if each and each[0] == Op.CONSTANT else self.names.get(word)

        return [
            (each[0], *map(meaning, each[1:])) if each[0] in _ONLY_IDS else (each[0],)
            for each in self.code
        ]

    def function_name(self, position: int) -> str:
        function = next(key for key, span in self.functions.items() if position in span)
        return self.names.get(function, f"%{function}").partition("(")[0]

    def assemble(self, entry: int) -> "array[int]":
        """Return the module with the `added` functions, of which `entry` replaces `main`."""
        self._entry[2] = entry
        self._sections[4] = [self._entry]
        modes = (each for each in self._sections[5] if each[1] == self.main)
        self._sections[5] = [[each[0], entry, *each[2:]] for each in modes]
        # A decoration of an id that has gone would be invalid.
        kept = {each[2] for each in self.added if len(each) > 2}
        gone = {each[2] for each in self.code if len(each) > 2 and each[1] in self.types} - kept
        self._sections[6] = [each for each in self._sections[6] if each[1] not in gone]
        words = array("I", self._header)
        for section in (*self._sections, self._declarations, self.added):
            for each in section:
                words.append(len(each) << 16 | each[0])
                words.extend(each[1:])
        return words
