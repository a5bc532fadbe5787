"""Keeps checked loops rolled, and finds out whether the driver cut a loop short."""

from collections.abc import Sequence

from shaderloom.instrumentation.findings import Notes, Site
from shaderloom.instrumentation.module import Instruction
from shaderloom.instrumentation.opcodes import BuiltIn, Op
from shaderloom.instrumentation.writer import Value, Writer

_DONT_UNROLL = 2
_PROBE_ITERATIONS = 3

CUT_SHORT = Site(
    (),
    lambda _: (
        "was cut short: an older lavapipe ends a shader's loops after 65,535 iterations in all. "
        "Loops that touch shared memory are not unrolled under checks, so they count too"
    ),
)


class Loops:
    """Those of one function. Unrolling the race checks would take lavapipe many minutes."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = sites
        self._open: dict[int, tuple[Instruction, int]] = {}
        """By the label that ends it: a loop's merge instruction, and the sites before it."""

    def follow(self, each: Instruction) -> None:
        """Take each instruction as it is written."""
        if each[0] == Op.LOOP_MERGE:
            self._open[each[1]] = each, len(self._sites)
        elif each[0] == Op.LABEL and each[1] in self._open:
            merge, before = self._open.pop(each[1])
            if any(site.is_race for site in self._sites[before:]):
                merge[3:] = [_DONT_UNROLL]


def probe(writer: Writer, notes: Notes, site: Value) -> None:
    """Run one more loop, whose length the compiler cannot know, and see whether it finishes."""
    count = writer.module.private()
    wanted = writer.built_in(BuiltIn.NUM_WORKGROUPS)[0] % 2 + _PROBE_ITERATIONS
    with writer.loop(0, wanted, 1):
        writer.store(count, writer.load(count) + 1)
    notes.replace(writer, writer.load(count) < wanted, site)
