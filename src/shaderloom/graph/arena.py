"""Where a schedule's slots lie, and the device memory that every binding of a program shares."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from shaderloom.core.specs import TensorSpec
from shaderloom.graph import memory
from shaderloom.graph.memory import Lifetime, aligned
from shaderloom.graph.schedule import Schedule, Transfer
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
    places: dict[int, int | Texture]
    """By slot: an offset in the buffer, or a texture."""
    demand: Demand
    live_bytes: int


def lay_out(schedule: Schedule) -> Placement:
    demand, first, last = Demand(), dict[int, int](), dict[int, int]()
    for position, (action, slots, _) in enumerate(schedule.steps):
        for slot in slots:
            first.setdefault(slot, position)
            last[slot] = position
        if isinstance(action, Transfer):
            nbytes = aligned(action.view.spec.nbytes)
            demand.download += nbytes * action.to_host
            demand.upload += nbytes * (not action.to_host)

    specs = {n: schedule.slots[n].spec for n in first if schedule.slots[n].persistent is None}
    lives = {slot: Lifetime(spec.nbytes, first[slot], last[slot]) for slot, spec in specs.items()}
    buffers = [slot for slot, spec in specs.items() if spec.storage == "buffer"]
    offsets, demand.buffer = memory.place([lives[slot] for slot in buffers])
    places: dict[int, int | Texture] = dict(zip(buffers, offsets, strict=True))

    kinds = {n: (s.storage, s.physical.image_format) for n, s in specs.items() if n not in places}
    numbers = memory.share([lives[slot] for slot in kinds], list(kinds.values()))
    for (slot, kind), number in zip(kinds.items(), numbers, strict=True):
        places[slot] = texture = (*kind, number)
        demand.need_texture(texture, specs[slot])
    return Placement(places, demand, memory.largest_live_set(list(lives.values())))


class Arena:
    def __init__(self, device: Device, demand: Demand) -> None:
        self.demand = demand
        self.upload = device.host_memory(demand.upload)
        self.download = device.host_memory(demand.download, readback=True)
        self._buffer = device.device_memory(demand.buffer)
        # Kernels number texels row by row, so a texture serves any tensor that is no larger.
        self._textures = {
            key: device.allocate(spec).memory for key, spec in demand.textures.items()
        }

    def holds(self, demand: Demand) -> bool:
        return covering([self.demand, demand]) == self.demand

    def memory(self, place: int | Texture, nbytes: int) -> Memory:
        return (
            self._buffer.window(place, nbytes) if isinstance(place, int) else self._textures[place]
        )
