"""Launches whose descriptor sets and barriers are worked out once, and recorded many times."""

from collections.abc import Sequence
from functools import partial

from shaderloom.runtime.binder import Launch
from shaderloom.runtime.descriptors import DescriptorSets
from shaderloom.runtime.encoder import Step
from shaderloom.runtime.engine import Engine
from shaderloom.runtime.faults import Records
from shaderloom.runtime.memory import Memory
from shaderloom.runtime.ranges import Hazards


class Bundle:
    """Steps that each name a launch by its index in a list, and that have their memories.

    It can be recorded with any list whose launches have work and the same `Binder.signature`s. So a
    program at a new size only passes other pipelines, grids and push constants to Vulkan.
    """

    def __init__(self, engine: Engine, records: Records) -> None:
        self.steps: list[Step] = []
        self.hazards = Hazards()
        """What it leaves unfinished, when it starts after a barrier."""
        self._engine, self.records, self.faulting = engine, records, 0
        self._held: list[DescriptorSets] = []

    def add(self, index: int, launch: Launch, memories: Sequence[Memory]) -> None:
        engine, barriers = self._engine, list[bool]()
        assert not launch.unbound, "Graphs refuse addresses and indirect dispatches."
        with engine.context.lock:
            # Bundles take fault records in the same order, so that they can share sets.
            reports = launch.binder.reports
            record = self.records.window(self.faulting) if reports else None
            memories = launch.binder.complete(memories, record)
            self._held.append(held := engine.descriptors.sets(launch, memories))
        self.faulting += reports
        self.hazards.admit(held.reads, held.writes, partial(barriers.append, True))
        self.steps.append((index, held.sets, bool(barriers)))
