"""Where a schedule's slots lie, and the device memory that every size of a program shares.

Each slot gets the room that it needs at any size seen. So a new size moves nothing, and finds its
memories and descriptors ready.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shaderloom.core.sizes import Evaluator
from shaderloom.core.specs import TensorSpec
from shaderloom.graph import memory
from shaderloom.graph.calls import Call, Region
from shaderloom.graph.memory import Lifetime, aligned
from shaderloom.graph.schedule import Choices, Schedule
from shaderloom.runtime import Device, Memory

Texture = tuple[str, str, int]
"""A storage, an image format, and a number among those."""


@dataclass
class Demand:
    """The bytes of the one buffer, of mapped memory in and out, and the textures."""

    buffer: int = 0
    upload: int = 0
    download: int = 0
    textures: dict[Texture, TensorSpec] = field(default_factory=dict)

    @property
    def device_bytes(self) -> int:
        return self.buffer + sum(aligned(spec.nbytes) for spec in self.textures.values())

    def need_texture(self, texture: Texture, spec: TensorSpec) -> None:
        if texture not in self.textures or self.textures[texture].nbytes < spec.nbytes:
            self.textures[texture] = spec


def covering(demands: Iterable[Demand]) -> Demand:
    """The least that meets each of these."""
    total = Demand()
    for each in demands:
        total.buffer = max(total.buffer, each.buffer)
        total.upload = max(total.upload, each.upload)
        total.download = max(total.download, each.download)
        for texture, spec in each.textures.items():
            total.need_texture(texture, spec)
    return total


class Placement(NamedTuple):
    places: dict[Hashable, tuple[int | Texture, int]]
    """By slot: an offset in the buffer or a texture, and its bytes."""
    demand: Demand
    live_bytes: int


@dataclass(frozen=True)
class Reservations:
    """The largest tensor that each region of each call has been asked to hold."""

    _regions: Mapping[Call, Mapping[Region, tuple[int, TensorSpec]]] = field(default_factory=dict)
    _mapped: tuple[int, ...] = (0, 0)

    def including(self, schedule: Schedule, choices: Choices, sizes: Evaluator) -> "Reservations":
        """These reservations if they have room for these sizes, or else larger ones."""
        grown: dict[Call, Any] = {}
        for call, alternative in choices.items():
            held = self._regions.get(call, {})
            for region, spec, nbytes in alternative.needs:
                if region not in held or held[region][0] < sizes(nbytes):
                    grown[call] = held = {**held, region: (sizes(nbytes), spec.at(sizes))}
        mapped = [0, 0]
        for view, to_host in schedule.transfers:
            mapped[to_host] += aligned(view.spec.at(sizes).nbytes)
        most = tuple(map(max, self._mapped, mapped))
        is_enough = not grown and most == self._mapped
        return self if is_enough else Reservations({**self._regions, **grown}, most)

    def place(self, schedule: Schedule) -> Placement:
        lives: dict[Hashable, Lifetime] = {}
        specs: dict[Hashable, TensorSpec] = {}
        for step, (action, slots, _) in enumerate(schedule.steps):
            for slot in filter(lives.__contains__, slots):
                lives[slot] = lives[slot]._replace(last=step)
            regions = self._regions.get(action, {}) if type(action) is Call else {}
            for region, (nbytes, spec) in regions.items():
                lives[step, region], specs[step, region] = Lifetime(nbytes, step, step), spec

        demand = Demand(0, self._mapped[False], self._mapped[True])
        buffers = [slot for slot, spec in specs.items() if spec.storage == "buffer"]
        offsets, demand.buffer = memory.place([lives[slot] for slot in buffers])
        found: dict[Hashable, int | Texture] = dict(zip(buffers, offsets, strict=True))
        kinds = {
            k: (s.storage, s.physical.image_format) for k, s in specs.items() if k not in found
        }
        numbers = memory.share([lives[slot] for slot in kinds], list(kinds.values()))
        for (slot, kind), number in zip(kinds.items(), numbers, strict=True):
            found[slot] = texture = (*kind, number)
            demand.need_texture(texture, specs[slot])
        places = {slot: (place, lives[slot].nbytes) for slot, place in found.items()}
        return Placement(places, demand, memory.largest_live_set(list(lives.values())))


class Bound(NamedTuple):
    """A schedule in an arena."""

    memories: list[list[Any]]
    """For each step: those of its slots, then those of its call's regions."""
    oversized: bool
    """Whether some slot has more room than one binding can reach."""
    bundled: dict[Hashable, Any]
    """What replays have worked out over these memories."""


class Arena:
    def __init__(self, device: Device, demand: Demand) -> None:
        self.demand, self._limit = demand, device.capabilities.limits["maxStorageBufferRange"]
        self._device = device
        self._mapped = (
            device.host_memory(demand.upload),
            device.host_memory(demand.download, readback=True),
        )
        self._staging: dict[bool, Memory] = {}
        self.fault_records = device.fault_records()
        self._buffer = device.device_memory(demand.buffer)
        # Kernels number texels row by row, so a texture serves any tensor that is no larger.
        self._textures = {
            key: device.allocate(spec).memory for key, spec in demand.textures.items()
        }

    @property
    def device_bytes(self) -> int:
        return self.demand.device_bytes + sum(each.nbytes for each in self._staging.values())

    def ports(self, outward: bool, on_device: bool) -> Memory:
        """What tensors enter or leave through. That on the device is made when first needed."""
        if on_device and outward not in self._staging:
            self._staging[outward] = self._device.device_memory(self._mapped[outward].nbytes)
        return self._staging[outward] if on_device else self._mapped[outward]

    def holds(self, demand: Demand) -> bool:
        return covering([self.demand, demand]) == self.demand

    def bind(
        self, schedule: Schedule, placement: Placement, persistent: Mapping[Any, Memory]
    ) -> Bound:
        distinct = {
            (place, nbytes): self._buffer.window(place, nbytes)
            if isinstance(place, int)
            else self._textures[place]
            for place, nbytes in set(placement.places.values())
        }
        held: dict[Any, Any] = {
            **persistent,
            **{slot: distinct[each] for slot, each in placement.places.items()},
        }
        memories = [
            [held[slot] for slot in slots]
            + [held.get((step, region)) for region in getattr(action, "regions", ())]
            for step, (action, slots, _) in enumerate(schedule.steps)
        ]
        return Bound(memories, any(nbytes > self._limit for _, nbytes in distinct), {})
