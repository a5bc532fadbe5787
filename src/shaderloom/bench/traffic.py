"""The bytes that a call must move, from which its rate follows."""

import math
from collections.abc import Sequence

from shaderloom.runtime import Tensor
from shaderloom.runtime.engine import Launched
from shaderloom.runtime.memory import PADDING, Memory


def traffic(launches: Sequence[Launched]) -> tuple[list[Memory], list[Memory]]:
    """The memories that are read before anything writes them, and those that are written."""
    read: dict[object, Memory] = {}
    written: dict[Memory, None] = {}
    for launch, memories in launches:
        slots = list(zip(launch.binder.open_slots, memories, strict=False))
        reads = [m for s, m in slots if s.binding.reads and s.binding.kind != "uniform_buffer"]
        writes = [memory for slot, memory in slots if slot.writes]
        if launch.unbound:
            by_address, changed = launch.unbound.memories(launch.binder.context)
            # A reference that may be written may be read too.
            reads, writes = [*reads, *by_address, *changed], [*writes, *changed]
        made = {memory.allocation for memory in written}
        read = {m.allocation: m for m in reads if m.allocation not in made} | read
        written |= dict.fromkeys(writes)
    return list(read.values()), list(written)


def _bytes_of(tensors: Sequence[Tensor]) -> int:
    """A view counts what it covers, and a broadcast element counts once."""
    specs = [spec for _, spec in {(each.memory, each.spec) for each in tensors}]
    return sum(
        spec.physical.itemsize
        * math.prod(size for size, stride in zip(spec.shape, spec.strides, strict=True) if stride)
        for spec in specs
    )


def _bytes_in(memories: Sequence[Memory], given: Sequence[Tensor]) -> int:
    total = 0
    for allocation, memory in {each.allocation: each for each in memories}.items():
        if views := [each for each in given if each.memory.allocation is allocation]:
            total += _bytes_of(views)
        elif memory.nbytes > PADDING:
            # The function holds this tensor itself. A tiny one is a dummy binding.
            total += memory.nbytes
    return total


def bytes_moved(
    launches: Sequence[Launched], given: Sequence[Tensor], results: Sequence[Tensor]
) -> int:
    """What the launches read, and their results. `given` says how much of a memory counts."""
    read, written = traffic(launches)
    if not results:
        # A buffer that is declared with no qualifier may not be both read and written.
        return _bytes_in([*read, *written], given)
    fresh = {x.memory.allocation for x in results} - {x.memory.allocation for x in given}
    return _bytes_in([m for m in read if m.allocation not in fresh], given) + _bytes_of(results)
