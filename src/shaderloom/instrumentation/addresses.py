"""Checks of accesses by device address, against a table of the tensors that have one.

An access must start in the tensor that its reference points into. One that does not goes to a
spare buffer instead.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from shaderloom.core.constant_operations import wrapped
from shaderloom.instrumentation.findings import NewSite, Notes
from shaderloom.instrumentation.module import Module
from shaderloom.instrumentation.opcodes import Op
from shaderloom.instrumentation.pointers import Pointers
from shaderloom.instrumentation.writer import Value, Writer, define


def address_table(ranges: Iterable[tuple[int, int]], spare: int) -> list[int]:
    """64-bit words: the steps of a binary search, the spare address, and the sorted ranges.

    The first range is empty, and takes the addresses below all others.
    """
    entries, end = [(0, 0)], 0
    for start, stop in sorted(ranges):
        # A window may lie inside a tensor that goes on beyond it.
        end = max(end, stop)
        entries.append((start, end))
    steps = (len(entries) - 1).bit_length()
    entries += [entries[-1]] * ((1 << steps) - len(entries))
    return [steps, spare, *(bound for entry in entries for bound in entry)]


class Addresses:
    def __init__(self, module: Module, pointers: Pointers, notes: Notes, table: int) -> None:
        self._module, self._pointers, self._notes, self._table = module, pointers, notes, table
        self._pair = pair = module.type(Op.TYPE_VECTOR, module.uint, 2)
        self._check = define(module, self._checked, [module.uint, pair, pair], pair)

    def access(self, writer: Writer, new_site: NewSite, pointer: int, verb: str) -> int:
        """Return the pointer to use in its place."""
        root = self._pointers[pointer].root
        root = self._computed_from(root) or root
        site = new_site(partial(self._describe, verb, root))
        pairs = (writer.value(Op.BITCAST, self._pair, each) for each in (root, pointer))
        safe = writer.call(self._check, site, *pairs)
        return writer.value(Op.BITCAST, self._module.type_of(pointer), safe.id).id

    def _computed_from(self, value: int) -> int | None:
        """The reference that an expression such as `a[i]` or `a + i` starts from."""
        op, _, _, *operands = self._module.values[value]
        if op == Op.CONVERT_PTR_TO_U:
            return self._computed_from(operands[0]) or operands[0]
        if op in (Op.CONVERT_U_TO_PTR, Op.BITCAST, Op.I_ADD, Op.I_SUB):
            terms = operands if op == Op.I_ADD else operands[:1]
            return next(filter(None, map(self._computed_from, terms)), None)
        return None

    def _checked(self, writer: Writer, site: Value, root: Value, address: Value) -> Value:
        def wide(index: Value) -> list[Value]:
            return [writer.load(writer.word(self._table, index * 2 + half)) for half in (0, 1)]

        base, at = writer.components(root), writer.components(address)
        found = self._module.private()
        steps = wide(writer.number(0))[0]
        writer.store(found, 0)
        with writer.loop(0, steps, 1) as step:
            entry = writer.load(found) + (writer.number(1) << steps - step - 1)
            is_beyond = _less(base, wide(entry * 2 + 2))
            writer.store(found, is_beyond.select(writer.load(found), entry))
        start, end = (wide(writer.load(found) * 2 + index) for index in (2, 3))
        valid = ~_less(at, start) & _less(at, end)
        details = at[0] - start[0], end[0] - start[0], _less(base, end).select(1, 0), *at
        self._notes.note(writer, ~valid, site, *details)
        halves = map(valid.select, at, wide(writer.number(1)))
        return writer.value(Op.COMPOSITE_CONSTRUCT, self._pair, *[each.id for each in halves])

    def _describe(self, verb: str, root: int, words: Sequence[int]) -> str:
        offset, size, is_in_a_tensor, low, high = words[:5]
        name = self._pointers.name(self._pointers.origin(root))
        if not is_in_a_tensor:
            return f"{verb} {name} out of bounds: no tensor has the address {high << 32 | low:#x}"
        offset = wrapped(offset, "int32")
        return f"{verb} {name} out of bounds: the offset is {offset} bytes, and the size is {size}"


def _less(first: Sequence[Value], second: Sequence[Value]) -> Value:
    """Of 64-bit numbers, each as its low and its high word."""
    return (first[1] < second[1]) | (first[1].equals(second[1]) & (first[0] < second[0]))
