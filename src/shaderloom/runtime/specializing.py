"""Writes the values of specialization constants into a module, and folds what follows from them.

Drivers can do so themselves, but SwiftShader folds too late to drop the branches that they switch
off, and takes up to thirty times as long to compile.
"""

from array import array
from collections.abc import Mapping

from shaderloom.core.constant_operations import OPERATIONS, wrapped

_HEADER_WORDS = 5
_TYPE_BOOL, _TYPE_INT, _FUNCTION, _DECORATE, _SPEC_ID = 20, 21, 54, 71, 1
_TRUE, _FALSE, _CONSTANT, _COMPOSITE = 41, 42, 43, 44
_SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT, _SPEC_COMPOSITE, _SPEC_OPERATION = 48, 49, 50, 51, 52


def specialized(code: bytes, constants: Mapping[int, bytes]) -> "array[int]":
    """Take the bits of constants by id. The others keep their defaults."""
    words, folder = array("I", code), _Folder(constants)
    result, at = words[:_HEADER_WORDS], _HEADER_WORDS
    while (op := words[at] & 0xFFFF) != _FUNCTION:
        end = at + (words[at] >> 16)
        if op == _DECORATE and words[at + 2] == _SPEC_ID:
            folder.spec_ids[words[at + 1]] = words[at + 3]
        elif op in (_TYPE_BOOL, _TYPE_INT) or _TRUE <= op <= _SPEC_OPERATION:
            op, *operands = folder.rewritten(op, words[at + 1 : end].tolist())
            result.extend([len(operands) + 1 << 16 | op, *operands])
        else:
            result += words[at:end]
        at = end
    return result + words[at:]


class _Folder:
    def __init__(self, constants: Mapping[int, bytes]) -> None:
        self.spec_ids: dict[int, int] = {}
        self._given = constants
        self._scalars: dict[int, str] = {}
        self._values: dict[int, tuple[int, str]] = {}
        self._unfolded: set[int] = set()

    def rewritten(self, op: int, operands: list[int]) -> list[int]:
        if op == _TYPE_BOOL:
            self._scalars[operands[0]] = "bool"
        elif op == _TYPE_INT:
            self._scalars[operands[0]] = f"{'int' if operands[2] else 'uint'}{operands[1]}"
        elif op in (_TRUE, _FALSE, _CONSTANT, _SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT):
            type_id, result, *literal = operands
            bits = self._given.get(self.spec_ids.get(result, -1))
            own = sum(word << 32 * n for n, word in enumerate(literal)) or op in (_TRUE, _SPEC_TRUE)
            value = int(own) if bits is None else int.from_bytes(bits, "little")
            return self._constant(type_id, result, value, len(literal))
        elif op == _SPEC_COMPOSITE and self._unfolded.isdisjoint(operands[2:]):
            return [_COMPOSITE, *operands]
        elif op in (_SPEC_COMPOSITE, _SPEC_OPERATION):
            if op == _SPEC_OPERATION and (folded := self._fold(*operands)):
                return folded
            self._unfolded.add(operands[1])
        return [op, *operands]

    def _fold(self, type_id: int, result: int, operation: int, *operands: int) -> list[int] | None:
        known = type_id in self._scalars and all(each in self._values for each in operands)
        if not known or operation not in OPERATIONS:
            return None
        function, reading = OPERATIONS[operation]
        arguments = [
            wrapped(value, reading + scalar.rpartition("t")[2]) if reading else value
            for value, scalar in map(self._values.__getitem__, operands)
        ]
        try:
            value = function(*arguments)
        except ZeroDivisionError:
            return None
        return self._constant(type_id, result, value, 1 + self._scalars[type_id].endswith("64"))

    def _constant(self, type_id: int, result: int, value: int, length: int) -> list[int]:
        if scalar := self._scalars.get(type_id):
            value = wrapped(value, scalar)
            self._values[result] = value, scalar
        if scalar == "bool":
            return [_TRUE if value else _FALSE, type_id, result]
        return [_CONSTANT, type_id, result, *(value >> 32 * n & 0xFFFFFFFF for n in range(length))]
