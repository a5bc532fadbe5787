"""Finds races in shared memory, with a shadow word in a buffer for each of its cells.

A shadow word holds a clock, which counts barriers; a kind of access; and who made it. Each access
takes the atomic maximum, so a word keeps the strongest access since the last barrier. Two accesses
race if they have one clock and different accessors, unless both read or both are atomic. So a
race is found whichever access comes first, and whatever the values.

A workgroup's shadow is a word for comparing the invocations' counts of barriers, and then planes of
a word for each cell: the shadow words, the sites of writes, and perhaps words for whole subgroups.
"""

from collections.abc import Sequence
from functools import cache, partial

from shaderloom.instrumentation.cells import Cells
from shaderloom.instrumentation.findings import NewSite, Notes
from shaderloom.instrumentation.matrices import Footprint
from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import BuiltIn, Op, Scope
from shaderloom.instrumentation.pointers import LOADS, READS, UPDATES, WRITES, Pointer, Pointers
from shaderloom.instrumentation.uses import Uses
from shaderloom.instrumentation.writer import Value, Writer, define

_KIND_SHIFT, _CLOCK_SHIFT = 12, 15
_MAX_CLOCK = 1 << 32 - _CLOCK_SHIFT
_MAX_SITE = (1 << _CLOCK_SHIFT) - 1
_KINDS = {LOADS: 0, READS: 2, UPDATES: 4, WRITES: 6}
_SEVERAL = 1 << _KIND_SHIFT
"""Marks a kind of access that more than one has made."""
_WHO = _SEVERAL - 1
_SUBGROUP = 1 << 11
"""Marks an accessor that is a whole subgroup."""
_SUBGROUP_CLOCK_BITS = 8
_UNTRACKED = 0xFFFFFFFF
_ACQUIRE_RELEASE_BUFFERS, _SHARED_MEMORY = 0x48, 0x100
# An older lavapipe ends a shader's loops after 65,535 iterations, so short ones are written out.
_MAX_UNROLLED = 16


class Races:
    def __init__(self, module: Module, pointers: Pointers, notes: Notes, shadow: int) -> None:
        self._module, self._pointers, self._notes, self._shadow = module, pointers, notes, shadow
        self._uses = Uses(module)
        self._cells = Cells(module, self._uses)
        self._has_fences = any(
            each[0] == Op.MEMORY_BARRIER and self._orders(each) for each in module.code
        )
        # A subgroup's barrier orders only its own accesses, so races between subgroups need a word.
        self._has_subgroup_barriers = any(
            each[0] == Op.CONTROL_BARRIER and module.literal(each[1]) == Scope.SUBGROUP
            for each in module.code
        )
        self._base, self._last_barrier = module.private(_UNTRACKED), module.private()
        self._clock, self._subgroup_clock = module.private(1), module.private()
        self._touch = cache(self._define_touch)

    def start(self, writer: Writer, invocations: int, shadow_words: int) -> None:
        """Clear this workgroup's shadow. The first and the last of a large grid share the room."""
        words = 1 + self._cells.count * (2 + self._has_subgroup_barriers)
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

    def finish(self, writer: Writer) -> None:
        """All invocations must have passed as many barriers. Name the last of one that had more."""
        base, clock, site = map(writer.load, (self._base, self._clock, self._last_barrier))
        with writer.when(~base.equals(_UNTRACKED) & (clock < _MAX_CLOCK) & (site < _MAX_SITE)):
            mine = clock << _CLOCK_SHIFT | site
            earlier = writer.atomic(Op.ATOMIC_U_MAX, writer.word(self._shadow, base), mine)
            other = earlier >> _CLOCK_SHIFT
            site = (earlier < mine).select(mine, earlier) & _MAX_SITE
            differs = ~other.equals(0) & ~other.equals(clock)
            self._notes.note(writer, differs, site, clock - 1, other - 1)

    def barrier(self, writer: Writer, new_site: NewSite, each: Instruction) -> None:
        if not (self._orders(each) or self._has_fences):
            return
        if self._module.literal(each[1]) == Scope.SUBGROUP:
            writer.store(self._subgroup_clock, writer.load(self._subgroup_clock) + 1)
        else:
            writer.store(self._clock, writer.load(self._clock) + 1)
            writer.store(self._subgroup_clock, 0)
            writer.store(self._last_barrier, new_site(_describe_barrier))

    def _orders(self, barrier: Instruction) -> bool:
        return bool((self._module.literal(barrier[-1]) or 0) & _SHARED_MEMORY)

    def access(
        self, writer: Writer, new_site: NewSite, each: Instruction, address: int, verb: str
    ) -> None:
        pointer, cells = self._pointers[address], self._cells
        if pointer.root not in cells.starts:
            return
        site = new_site(partial(self._describe, verb, pointer.root), is_race=True)
        valid = writer.existing(pointer.valid) if pointer.valid else writer.true
        offsets: Sequence[int] = range(cells.size(pointer.root, self._module.pointee(address)))
        if each[0] == Op.LOAD:
            offsets = self._uses.components.get(each[2], offsets)
            if needed := self._uses.condition(each[2]):
                condition = writer.existing(needed[0])
                valid &= condition if needed[1] else ~condition
        writer.call(self._touch(verb, offsets), site, cells.first(writer, pointer), valid)

    def matrix(self, writer: Writer, new_site: NewSite, footprint: Footprint, valid: Value) -> None:
        (verb, pointer, lines, width, stride, *_), cells = footprint, self._cells
        if pointer.root in cells.starts:
            site = new_site(partial(self._describe, verb, pointer.root), is_race=True)
            element = cells.size(pointer.root, self._module.part(*pointer.steps[-1]))
            touch = self._touch(verb, range(width * element), lines)
            writer.call(touch, site, cells.first(writer, pointer), valid, stride * element)

    def _define_touch(self, verb: str, offsets: Sequence[int], lines: int = 0) -> int:
        """A function for some cells; or for `lines` runs of them, which a subgroup shares out."""
        count = len(offsets)

        def body(writer: Writer, site: Value, first: Value, valid: Value, *stride: Value) -> None:
            with writer.when(valid & ~writer.load(self._base).equals(_UNTRACKED)):
                if lines:
                    (lane,) = writer.built_in(BuiltIn.SUBGROUP_LOCAL_INVOCATION_ID)
                    (lanes,) = writer.built_in(BuiltIn.SUBGROUP_SIZE)
                    with writer.loop(lane, lines * count, lanes) as n:
                        cell = first + n // count * stride[0] + n % count
                        self._mark(writer, site, cell, verb, _subgroup(writer))
                    return
                (who,) = writer.built_in(BuiltIn.LOCAL_INVOCATION_INDEX)
                if count > _MAX_UNROLLED:
                    with writer.loop(first, first + count, 1) as cell:
                        self._mark(writer, site, cell, verb, who)
                else:
                    for offset in offsets:
                        self._mark(writer, site, first + offset, verb, who)

        uint = self._module.uint
        return define(self._module, body, [uint, uint, self._module.boolean, *[uint] * bool(lines)])

    def _mark(self, writer: Writer, site: Value, cell: Value, verb: str, who: Value) -> None:
        word, epoch = writer.load(self._base) + cell + 1, writer.load(self._clock)
        site_word = word + self._cells.count
        levels = [(word, epoch, epoch < _MAX_CLOCK, who)]
        if self._has_subgroup_barriers:
            minor, bits = writer.load(self._subgroup_clock), _SUBGROUP_CLOCK_BITS
            counts = (epoch < _MAX_CLOCK >> bits) & (minor < 1 << bits)
            levels = [
                (word, epoch << bits | minor, counts, who),
                (site_word + self._cells.count, epoch, epoch < _MAX_CLOCK, _subgroup(writer)),
            ]

        def raise_to(word: Value, value: Value) -> Value:
            return writer.atomic(Op.ATOMIC_U_MAX, writer.word(self._shadow, word), value)

        if verb == WRITES:
            written = raise_to(
                site_word, epoch << _CLOCK_SHIFT | (site < _MAX_SITE).select(site + 1, 0)
            )
        for word, clock, counts, who in levels:
            # Once a clock has overflowed, nothing more is found.
            mine = counts.select(clock << _CLOCK_SHIFT | who | _KINDS[verb] << _KIND_SHIFT, 0)
            earlier = raise_to(word, mine)
            is_recent = counts & (earlier >> _CLOCK_SHIFT).equals(clock)
            is_own = (earlier & (_SEVERAL | _WHO)).equals(who)
            clashes = is_recent & ~is_own
            if verb != WRITES:
                kind = earlier >> _KIND_SHIFT & 6
                is_opposite = kind.equals(
                    _KINDS[{READS: UPDATES, UPDATES: READS}.get(verb, WRITES)]
                )
                is_shared = clashes & kind.equals(_KINDS[verb])
                clashes &= is_opposite | kind.equals(_KINDS[WRITES])
                # One that both reads and updates a cell clashes with all others, as a write does.
                is_mixed = is_recent & is_own & is_opposite
                merged = is_mixed.select(
                    mine | _KINDS[WRITES] << _KIND_SHIFT,
                    is_shared.select((earlier < mine).select(earlier, mine) | _SEVERAL, 0),
                )
                # Each atomic is slow to compile, so this one also serves to read a write's site.
                written = raise_to(clashes.select(site_word, word), merged)
            was_written = (earlier >> _KIND_SHIFT & 6).equals(_KINDS[WRITES])
            is_known = was_written & (written >> _CLOCK_SHIFT).equals(epoch)
            other_site = is_known.select(written & _MAX_SITE, 0)
            self._notes.note(writer, clashes, site, other_site, cell, earlier, who)

    def _describe(self, verb: str, root: int, words: Sequence[int]) -> str:
        _, cell, earlier, who = words[:4]
        other = earlier & _WHO
        accessor = f"subgroup {other - _SUBGROUP}" if other & _SUBGROUP else f"invocation {other}"
        other_verb = next(k for k, kind in _KINDS.items() if kind == earlier >> _KIND_SHIFT & 6)
        return (
            f"has a race in {self._pointers.name(Pointer(root))}: it {verb} "
            f"{self._cells.name(root, cell)}, which "
            f"{'another invocation' if other == who else accessor} of its workgroup {other_verb} "
            "with no barrier() between the two"
        )


def _subgroup(writer: Writer) -> Value:
    return writer.built_in(BuiltIn.SUBGROUP_ID)[0] | _SUBGROUP


def _describe_barrier(words: Sequence[int]) -> str:
    return (
        "has a barrier() that not every invocation reaches: this one passed "
        f"{words[0]}, and another of its workgroup passed {words[1]}"
    )
