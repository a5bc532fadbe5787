"""What a pointer leads into, and what the source calls it."""

from collections.abc import Mapping
from typing import NamedTuple

from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import (
    ACCESS_CHAINS,
    ATOMIC_UPDATES,
    Decoration,
    Op,
    Storage,
)

READS, WRITES, LOADS, UPDATES = "reads", "writes", "atomically reads", "atomically writes"
_COPIES = (Op.LOAD, Op.COPY_OBJECT, Op.IMAGE, Op.SAMPLED_IMAGE)


class Step(NamedTuple):
    """One index of an access chain, as ids."""

    composite: int
    subscript: int


class Pointer(NamedTuple):
    root: int
    """A variable, a parameter, or a pointer that was loaded."""
    steps: tuple[Step, ...] = ()
    valid: int | None = None
    """The id of a boolean that says whether all its indices were within bounds."""


def accesses(each: Instruction) -> list[tuple[int, str]]:
    """The pointers that an instruction goes through, and what it does there."""
    op = each[0]
    if op in (Op.LOAD, Op.COOPERATIVE_MATRIX_LOAD):
        return [(each[3], READS)]
    if op in (Op.STORE, Op.COOPERATIVE_MATRIX_STORE):
        return [(each[1], WRITES)]
    if op in ATOMIC_UPDATES or op == Op.ATOMIC_LOAD:
        return [(each[3], LOADS if op == Op.ATOMIC_LOAD else UPDATES)]
    if op == Op.ATOMIC_STORE:
        return [(each[1], UPDATES)]
    return [(each[2], READS), (each[1], WRITES)] if op == Op.COPY_MEMORY else []


class Pointers:
    def __init__(self, module: Module, operands: Mapping[tuple[int, int], str]) -> None:
        self._module, self._operands = module, operands
        self.known: dict[int, Pointer] = {}
        """The access chains that have been checked."""
        self._verbs: dict[int, str] = {}
        for each in reversed(module.code):
            self._verbs.update(accesses(each))
            if each[0] in ACCESS_CHAINS and each[2] in self._verbs:
                self._verbs[each[3]] = self._verbs[each[2]]

    def __getitem__(self, pointer: int) -> Pointer:
        definition = self._module.values[pointer]
        if definition[0] == Op.COPY_OBJECT:
            return self[definition[3]]
        return self.known.get(pointer) or Pointer(pointer)

    def verb(self, pointer: int) -> str:
        return self._verbs.get(pointer, "accesses")

    def origin(self, value: int) -> Pointer:
        """The variable that a value, such as an image, was loaded from."""
        while (definition := self._module.values[value])[0] in _COPIES:
            value = definition[3]
        return self[value]

    def name(self, pointer: Pointer) -> str:
        """The operand or the variable, and the part of it that the steps have reached."""
        module, root = self._module, pointer.root
        path = module.names.get(root, "")
        for composite, index in pointer.steps:
            if module.types[composite][0] == Op.TYPE_STRUCT:
                member = module.literal(index) or 0
                path += "." + module.names.get((composite, member), f"member{member}")
            else:
                path += "[]"
        path = path.lstrip(".").removesuffix("_")
        set_number = module.decorations.get((root, Decoration.DESCRIPTOR_SET), 0)
        binding = module.decorations.get((root, Decoration.BINDING), -1)
        if operand := self._operands.get((set_number, binding)):
            return f"'{operand}'" if path in (operand, "") else f"'{operand}' (as {path})"
        is_pointer = module.types[module.type_of(root)][0] == Op.TYPE_POINTER
        is_shared = is_pointer and module.storage(root) == Storage.WORKGROUP
        # glslang copies a constant array to `indexable` before it indexes it.
        name = "an unnamed value" if path in ("", "indexable") else f"'{path}'"
        return f"shared {name}" if is_shared else name
