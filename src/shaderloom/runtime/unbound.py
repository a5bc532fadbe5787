"""The memory that a launch uses besides its bindings: by address, and for its workgroup counts."""

from dataclasses import dataclass, field

from shaderloom.registry.interface import Reach
from shaderloom.runtime.context import Context
from shaderloom.runtime.memory import Buffer, Memory, exposed_buffers
from shaderloom.runtime.ranges import EVERYWHERE, Span

COUNTS_BYTES = 12
"""A `VkDispatchIndirectCommand`."""


@dataclass(slots=True)
class Unbound:
    reach: Reach | None = None
    reads: list[Buffer] = field(default_factory=list)
    writes: list[Buffer] = field(default_factory=list)
    """Those among its arguments, which it keeps alive."""
    counts: Buffer | None = None
    counts_offset: int = 0

    def add_spans(self, reads: list[Span], writes: list[Span], has_exposed: bool) -> None:
        """A shader that finds addresses for itself may use any memory whose address is known."""
        reads += [each.span for each in self.reads]
        writes += [each.span for each in self.writes]
        if self.counts:
            start = self.counts.span[0] + self.counts_offset
            reads.append((start, start + COUNTS_BYTES))
        if has_exposed and self.reach in ("reads_any", "writes_any"):
            (writes if self.reach == "writes_any" else reads).append(EVERYWHERE)

    def memories(self, context: Context) -> tuple[list[Memory], list[Memory]]:
        """Return what it may read, and what it may write, if it runs now."""
        reads: list[Memory] = [*self.reads, *filter(None, [self.counts])]
        writes: list[Memory] = [*self.writes]
        if self.reach in ("reads_any", "writes_any"):
            (writes if self.reach == "writes_any" else reads).extend(exposed_buffers(context))
        return reads, writes
