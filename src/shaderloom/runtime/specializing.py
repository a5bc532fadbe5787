"""Writes the values of specialization constants into a module, and folds what follows from them.

Only SwiftShader and checked devices get this: other drivers do it themselves. Vectors are folded
too, since the validation layer's own folding breaks on a module that is half done.
"""

from array import array
from collections.abc import Mapping

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.constant_operations import OPERATIONS, wrapped
from shaderloom.core.float_controls import without_modes
from shaderloom.core.instructions import BOUND, HEADER_WORDS, walk
from shaderloom.registry.kernel import Kernel

_TYPE_BOOL, _TYPE_INT, _TYPE_VECTOR, _FUNCTION, _DECORATE, _SPEC_ID = 20, 21, 23, 54, 71, 1
_TRUE, _FALSE, _CONSTANT, _COMPOSITE = 41, 42, 43, 44
_SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT, _SPEC_COMPOSITE, _SPEC_OPERATION = 48, 49, 50, 51, 52
_LOOP_MERGE, _UNROLL = 246, 1
_SHUFFLE, _EXTRACT, _SELECT = 79, 81, 169


def module_for(kernel: Kernel, device: Capabilities) -> bytes:
    """The module as it was built, but for optional float controls that the device lacks."""
    absent = set(kernel.needs.optional_features) - device.features
    return without_modes(kernel.spirv(), absent) if absent else kernel.spirv()


def specialized(code: bytes, constants: Mapping[int, bytes]) -> "array[int]":
    """Take the bits of constants by id. The others keep their defaults."""
    words = array("I", code)
    folder = _Folder(words[:HEADER_WORDS], constants)
    for op, at, end in walk(words):
        if op == _FUNCTION:
            break
        if op == _DECORATE and words[at + 2] == _SPEC_ID:
            folder.spec_ids[words[at + 1]] = words[at + 3]
        elif op in (_TYPE_BOOL, _TYPE_INT, _TYPE_VECTOR):
            folder.declare_type(op, *words[at + 1 : end])
        elif _TRUE <= op <= _SPEC_OPERATION:
            folder.declare_constant(op, *words[at + 1 : end])
        else:
            folder.words += words[at:end]
    return folder.words + words[at:]


def drop_unroll_hints(words: "array[int]") -> None:
    for op, at, _ in walk(words):
        if op == _LOOP_MERGE:
            words[at + 3] &= ~_UNROLL


class _Folder:
    def __init__(self, header: "array[int]", constants: Mapping[int, bytes]) -> None:
        self.words = header
        self.spec_ids: dict[int, int] = {}
        self._given = constants
        self._scalars: dict[int, str] = {}
        self._lane_types: dict[int, int] = {}
        # The opcode and operands of each fixed constant, and the value of each integer or boolean.
        self._fixed: dict[int, tuple[int, ...]] = {}
        self._values: dict[int, tuple[int, str]] = {}
        self._unfolded: set[int] = set()

    def declare_type(self, op: int, result: int, *operands: int) -> None:
        if op == _TYPE_BOOL:
            self._scalars[result] = "bool"
        elif op == _TYPE_INT:
            self._scalars[result] = f"{'int' if operands[1] else 'uint'}{operands[0]}"
        else:
            self._lane_types[result] = operands[0]
        self._write(op, result, *operands)

    def declare_constant(self, op: int, type_id: int, result: int, *operands: int) -> None:
        if op in (_TRUE, _FALSE, _CONSTANT, _SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT):
            own = sum(word << 32 * n for n, word in enumerate(operands))
            bits = self._given.get(self.spec_ids.get(result, -1))
            default = own or int(op in (_TRUE, _SPEC_TRUE))
            value = default if bits is None else int.from_bytes(bits, "little")
            self._scalar(type_id, result, value, len(operands))
        elif op in (_COMPOSITE, _SPEC_COMPOSITE) and self._unfolded.isdisjoint(operands):
            self._fix(type_id, result, _COMPOSITE, *operands)
        elif op != _SPEC_OPERATION or not self._fold(type_id, result, *operands):
            if op in (_SPEC_COMPOSITE, _SPEC_OPERATION):
                self._unfolded.add(result)
            self._write(op, type_id, result, *operands)

    def _fold(self, type_id: int, result: int, operation: int, *operands: int) -> bool:
        """Declare the result of an operation, or return False to leave it to the driver."""
        if operation == _EXTRACT:
            source, *path = operands
            for index in path:
                source = dict(enumerate(self._parts(source))).get(index, 0)
            return self._copy(type_id, result, source)
        if operation == _SELECT and operands[0] in self._values:
            return self._copy(type_id, result, operands[1 if self._values[operands[0]][0] else 2])
        if operation == _SHUFFLE:
            first, second = map(self._parts, operands[:2])
            if not (first and second) or max(operands[2:]) >= len(first + second):
                return False
            self._fix(type_id, result, _COMPOSITE, *((first + second)[n] for n in operands[2:]))
            return True
        if operation not in OPERATIONS:
            return False
        if type_id in self._lane_types:
            return self._fold_lanes(type_id, result, operation, *operands)
        if type_id not in self._scalars or any(each not in self._values for each in operands):
            return False
        function, reading = OPERATIONS[operation]
        arguments = [
            wrapped(value, reading + scalar.rpartition("t")[2]) if reading else value
            for value, scalar in map(self._values.__getitem__, operands)
        ]
        try:
            value = function(*arguments)
        except ZeroDivisionError:
            return False
        self._scalar(type_id, result, value, 1 + self._scalars[type_id].endswith("64"))
        return True

    def _fold_lanes(self, type_id: int, result: int, operation: int, *operands: int) -> bool:
        lanes = []
        for parts in zip(*map(self._parts, operands), strict=False):
            lanes.append(self.words[BOUND])
            self.words[BOUND] += 1
            if not self._fold(self._lane_types[type_id], lanes[-1], operation, *parts):
                return False
        if lanes:
            self._fix(type_id, result, _COMPOSITE, *lanes)
        return bool(lanes)

    def _parts(self, constant: int) -> list[int]:
        op, *operands = self._fixed.get(constant, (0,))
        return operands if op == _COMPOSITE else []

    def _copy(self, type_id: int, result: int, source: int) -> bool:
        if source in self._values:
            self._values[result] = self._values[source]
        if source in self._fixed:
            self._fix(type_id, result, *self._fixed[source])
        return source in self._fixed

    def _scalar(self, type_id: int, result: int, value: int, length: int) -> None:
        if scalar := self._scalars.get(type_id):
            value = wrapped(value, scalar)
            self._values[result] = value, scalar
        if scalar == "bool":
            self._fix(type_id, result, _TRUE if value else _FALSE)
        else:
            literal = (value >> 32 * n & 0xFFFFFFFF for n in range(length))
            self._fix(type_id, result, _CONSTANT, *literal)

    def _fix(self, type_id: int, result: int, op: int, *operands: int) -> None:
        self._fixed[result] = op, *operands
        self._write(op, type_id, result, *operands)

    def _write(self, op: int, *operands: int) -> None:
        self.words.extend([len(operands) + 1 << 16 | op, *operands])
