"""The descriptors that bind a launch's memories, and the written sets that bundles share."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from weakref import ref

from shaderloom.core.errors import ArgumentError
from shaderloom.runtime.api import CData
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.context import Context
from shaderloom.runtime.layouts import DescriptorSet, Layout
from shaderloom.runtime.memory import Memory
from shaderloom.runtime.ranges import Span

TakenSet = tuple[list[DescriptorSet], DescriptorSet]
"""The list of spare sets that a set goes back to, and the set."""
BoundSets = Sequence[tuple[int, CData]]
"""The number of each written set, and a pointer to it."""
Deferrer = Callable[[Callable[[], None]], None]


def describe(
    context: Context, launch: Launch, memories: Sequence[Memory]
) -> tuple[bytes, list[Span], list[Span]]:
    """Check one memory for each slot. Return their descriptors, and what is read and written."""
    binder = launch.binder
    if binder.context is not context:
        raise ArgumentError(f"This launch of {binder.name} is for another device.")
    descriptors = b""
    reads: list[Span] = []
    writes: list[Span] = []
    for index, slot in enumerate(binder.slots):
        memory = memories[index]
        if not isinstance(memory, Memory):
            kind = type(memory).__name__
            raise ArgumentError(f"{slot.label} takes a memory, like tensor.memory, not a {kind}.")
        if memory.fit is not slot.fit:
            memory.describe(slot.fit, slot.label)
        descriptors += memory.descriptor
        if slot.writes:
            writes.append(memory.span)
        else:
            reads.append(memory.span)
    return descriptors, reads, writes


def write_sets(
    context: Context, layout: Layout, descriptors: bytes, taken: list[TakenSet]
) -> BoundSets:
    """Fill spare sets, and add them to `taken`."""
    written = []
    for number, set_layout, part in layout.sets:
        spare = set_layout.spare
        descriptor_set = spare.pop() if spare else set_layout.grow()
        taken.append((spare, descriptor_set))
        context.api.lib.vkUpdateDescriptorSetWithTemplate(
            context.handle, descriptor_set[0], set_layout.template, descriptors[part]
        )
        written.append((number, descriptor_set[1]))
    return written


def give_back(sets: list[TakenSet]) -> None:
    while sets:
        spare, descriptor_set = sets.pop()
        spare.append(descriptor_set)


class DescriptorSets:
    """A launch's sets, written for its memories, and what it reads and writes."""

    __slots__ = ("__weakref__", "reads", "sets", "writes")

    def __init__(
        self, context: Context, launch: Launch, memories: Sequence[Memory], defer: Deferrer
    ) -> None:
        taken: list[TakenSet] = []
        context.on_drop(self, defer, partial(give_back, taken))
        descriptors, self.reads, self.writes = describe(context, launch, memories)
        assert launch.pipeline is not None
        self.sets = write_sets(context, launch.pipeline.layout, descriptors, taken)


class DescriptorCache:
    """Bundles that bind the same memories share their sets, for as long as one of them lives.

    A program's bundles differ in a few launches, and allocating and writing all their sets again
    would be most of the work of making one.
    """

    def __init__(self, context: Context, defer: Deferrer) -> None:
        self._context, self._defer = context, defer
        # A key keeps its memories alive until its sets go.
        self._sets: dict[Hashable, ref[DescriptorSets]] = {}

    def sets(self, launch: Launch, memories: Sequence[Memory]) -> DescriptorSets:
        key, known = (launch.binder.signature, *memories), self._sets
        if not (found := known.get(key, lambda: None)()):
            found = DescriptorSets(self._context, launch, memories, self._defer)
            known[key] = ref(found, partial(known.pop, key))
        return found
