"""Finds races in shared memory, with a shadow word in a buffer for each of its cells.

A shadow word holds a clock, which counts barriers; a kind of access; and who made it. Each access
takes the atomic maximum, so a word keeps the strongest access since the last barrier. Two accesses
race if they have one clock and different makers, unless both read or both are atomic. So a race is
found whichever access comes first, and whatever the values.
"""

from collections.abc import Sequence
from functools import cache, partial

from shaderloom.instrumentation.findings import NewSite, Notes
from shaderloom.instrumentation.matrices import Footprint
from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import ACCESS_CHAINS, BuiltIn, Op, Scope, Storage
from shaderloom.instrumentation.pointers import READS, UPDATES, WRITES, Pointer, Pointers
from shaderloom.instrumentation.writer import Value, Writer, define

_KIND_SHIFT, _CLOCK_SHIFT = 12, 15
_MAX_CLOCK = 1 << 32 - _CLOCK_SHIFT
_KINDS = {READS: 0, UPDATES: 2, WRITES: 4}
_SEVERAL = 1 << _KIND_SHIFT
"""Marks reads, or atomics, that more than one has made."""
_WHO = _SEVERAL - 1
_SUBGROUP = 1 << 11
"""Marks a maker that is a whole subgroup."""
_SUBGROUP_CLOCK_BITS = 8
_UNTRACKED = 0xFFFFFFFF
_ACQUIRE_RELEASE_BUFFERS = 0x48
# lavapipe ends a shader's loops after 65,535 iterations in all, so short ones are written out.
_MAX_UNROLLED = 16


class Races:
    def __init__(self, module: Module, pointers: Pointers, notes: Notes, shadow: int) -> None:
        self._module, self._pointers, self._notes, self._shadow = module, pointers, notes, shadow
        self._by_component = self._accessed_by_component()
        self._starts: dict[int, int] = {}
        self._cells = 0
        for key, each in module.values.items():
            if each[0] == Op.VARIABLE and each[3] == Storage.WORKGROUP:
                self._starts[key] = self._cells
                self._cells += self._size(key, module.pointee(key))
        # A subgroup's barrier orders only its own accesses, so a second word tracks those.
        self._has_subgroup_barriers = any(
            each[0] == Op.CONTROL_BARRIER and module.literal(each[1]) == Scope.SUBGROUP
            for each in module.code
        )
        self._base = module.private(_UNTRACKED)
        self._clock, self._subgroup_clock = module.private(1), module.private()
        self._touch = cache(self._define_touch)

    def start(self, writer: Writer, invocations: int, shadow_words: int) -> None:
        """Clear this workgroup's shadow. The first and the last of a large grid share the room."""
        words = max(self._cells * (1 + self._has_subgroup_barriers), 1)
        half = shadow_words // words // 2
        x, y, z = writer.built_in(BuiltIn.WORKGROUP_ID)
        width, height, depth = writer.built_in(BuiltIn.NUM_WORKGROUPS)
        forward = x + width * (y + height * z)
        backward = width * height * depth - forward - 1
        with writer.when((forward < half) | (backward < half)):
            base = (forward < half).select(forward, backward + half) * words
            writer.store(self._base, base)
            (first,) = writer.built_in(BuiltIn.LOCAL_INVOCATION_INDEX)
            with writer.loop(first, words, invocations) as word:
                writer.atomic_store(writer.word(self._shadow, base + word), 0)
        operands = Scope.WORKGROUP, Scope.WORKGROUP, _ACQUIRE_RELEASE_BUFFERS
        writer.do(Op.CONTROL_BARRIER, *map(writer.id_of, operands))

    def barrier(self, writer: Writer, each: Instruction) -> None:
        if self._module.literal(each[1]) == Scope.SUBGROUP:
            writer.store(self._subgroup_clock, writer.load(self._subgroup_clock) + 1)
        else:
            writer.store(self._clock, writer.load(self._clock) + 1)
            writer.store(self._subgroup_clock, 0)

    def access(self, writer: Writer, new_site: NewSite, address: int, verb: str) -> None:
        pointer = self._pointers[address]
        if pointer.root in self._starts:
            site = new_site(partial(self._describe, verb, pointer.root), is_race=True)
            valid = writer.existing(pointer.valid) if pointer.valid else writer.true
            count = self._size(pointer.root, self._module.pointee(address))
            writer.call(self._touch(verb, count), site, self._cell(writer, pointer), valid)

    def matrix(self, writer: Writer, new_site: NewSite, footprint: Footprint, valid: Value) -> None:
        verb, pointer, lines, width, stride, *_ = footprint
        if pointer.root in self._starts:
            site = new_site(partial(self._describe, verb, pointer.root), is_race=True)
            element = self._size(pointer.root, self._module.part(*pointer.steps[-1]))
            touch = self._touch(verb, width * element, lines)
            writer.call(touch, site, self._cell(writer, pointer), valid, stride * element)

    def _define_touch(self, verb: str, count: int, lines: int = 0) -> int:
        """A function for `count` cells; or for `lines` such runs, which a subgroup shares out."""

        def body(writer: Writer, site: Value, first: Value, valid: Value, *stride: Value) -> None:
            with writer.when(valid & ~writer.load(self._base).equals(_UNTRACKED)):
                if lines:
                    (lane,) = writer.built_in(BuiltIn.SUBGROUP_LOCAL_INVOCATION_ID)
                    (lanes,) = writer.built_in(BuiltIn.SUBGROUP_SIZE)
                    with writer.loop(lane, lines * count, lanes) as n:
                        cell = first + n // count * stride[0] + n % count
                        self._mark(writer, site, cell, verb, by_subgroup=True)
                elif count > _MAX_UNROLLED:
                    with writer.loop(first, first + count, 1) as cell:
                        self._mark(writer, site, cell, verb)
                else:
                    for offset in range(count):
                        self._mark(writer, site, first + offset, verb)

        uint = self._module.uint
        return define(self._module, body, [uint, uint, self._module.boolean, *[uint] * bool(lines)])

    def _mark(
        self, writer: Writer, site: Value, cell: Value, verb: str, by_subgroup: bool = False
    ) -> None:
        def subgroup() -> Value:
            return writer.built_in(BuiltIn.SUBGROUP_ID)[0] | _SUBGROUP

        who = subgroup() if by_subgroup else writer.built_in(BuiltIn.LOCAL_INVOCATION_INDEX)[0]
        word, clock = writer.load(self._base) + cell, writer.load(self._clock)
        levels = [(word, clock, clock < _MAX_CLOCK, who)]
        if self._has_subgroup_barriers:
            minor, bits = writer.load(self._subgroup_clock), _SUBGROUP_CLOCK_BITS
            counts = (clock < _MAX_CLOCK >> bits) & (minor < 1 << bits)
            levels = [
                (word + self._cells, clock << bits | minor, counts, who),
                (word, clock, clock < _MAX_CLOCK, subgroup()),
            ]
        kind = _KINDS[verb]
        for word, clock, counts, who in levels:
            shadow = writer.word(self._shadow, word)
            # Once a clock has overflowed, nothing more is found.
            mine = counts.select(clock << _CLOCK_SHIFT | who | kind << _KIND_SHIFT, 0)
            earlier = writer.atomic(Op.ATOMIC_U_MAX, shadow, mine)
            clashes = counts & (earlier >> _CLOCK_SHIFT).equals(clock)
            clashes &= ~(earlier & (_SEVERAL | _WHO)).equals(who)
            if verb != WRITES:
                earlier_kind = earlier >> _KIND_SHIFT & 7
                with writer.when(clashes & earlier_kind.equals(kind)):
                    least = (earlier < mine).select(earlier, mine)
                    writer.atomic(Op.ATOMIC_U_MAX, shadow, least | _SEVERAL)
                clashes &= ~(earlier_kind & 6).equals(kind)
            self._notes.note(writer, clashes, site, cell, earlier, who)

    def _accessed_by_component(self) -> set[int]:
        """The variables whose cells must be scalars. In the others a whole vector is one cell."""
        module, roots, found = self._module, dict[int, int](), set()
        for each in module.code:
            if each[0] in (*ACCESS_CHAINS, Op.COPY_OBJECT):
                roots[each[2]] = roots.get(each[3], each[3])
            if each[0] in ACCESS_CHAINS and module.storage(each[3]) == Storage.WORKGROUP:
                composite = module.pointee(each[3])
                for index in each[4:]:
                    if module.types[composite][0] == Op.TYPE_VECTOR:
                        found.add(roots[each[2]])
                    composite = module.part(composite, index)
        return found

    def _size(self, root: int, type_id: int) -> int:
        op, *operands = self._module.types[type_id]
        if op == Op.TYPE_STRUCT:
            return sum(self._size(root, member) for member in operands)
        if op == Op.TYPE_ARRAY:
            return (self._module.literal(operands[1]) or 1) * self._size(root, operands[0])
        if op == Op.TYPE_MATRIX or (op == Op.TYPE_VECTOR and root in self._by_component):
            return operands[1] * self._size(root, operands[0])
        return 1

    def _cell(self, writer: Writer, pointer: Pointer) -> Value:
        module, root = self._module, pointer.root
        cell = writer.number(self._starts[root])
        for composite, index in pointer.steps:
            op, *operands = module.types[composite]
            if op == Op.TYPE_STRUCT:
                cell += sum(self._size(root, each) for each in operands[: module.literal(index)])
            else:
                cell += writer.as_uint(writer.existing(index)) * self._size(root, operands[0])
        return cell

    def _path(self, root: int, type_id: int, cell: int) -> str:
        """A cell as GLSL would reach it, such as `[3].sum`."""
        op, *operands = self._module.types[type_id]
        if op == Op.TYPE_STRUCT:
            for member, each in enumerate(operands):
                if cell < self._size(root, each):
                    name = self._module.names.get((type_id, member), f"member{member}")
                    return f".{name}{self._path(root, each, cell)}"
                cell -= self._size(root, each)
        if op != Op.TYPE_ARRAY and self._size(root, type_id) == 1:
            return ""
        index, within = divmod(cell, self._size(root, operands[0]))
        return f"[{index}]{self._path(root, operands[0], within)}"

    def _describe(self, verb: str, root: int, words: Sequence[int]) -> str:
        cell, earlier, who = words[:3]
        path = self._path(root, self._module.pointee(root), cell - self._starts[root])
        other = earlier & _WHO
        maker = f"subgroup {other - _SUBGROUP}" if other & _SUBGROUP else f"invocation {other}"
        other_verb = next(k for k, kind in _KINDS.items() if kind == earlier >> _KIND_SHIFT & 6)
        return (
            f"has a race in {self._pointers.name(Pointer(root))}: it {verb} "
            f"{self._module.names.get(root, '')}{path}, which "
            f"{'another invocation' if other == who else maker} of its workgroup {other_verb} "
            "with no barrier() between the two"
        )
