"""The parts of an open device, and the work that needs several of them."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shaderloom.core.errors import ArgumentError, DeviceError
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.adapters import choose, find_adapters, weaken
from shaderloom.runtime.allocator import Allocator
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.context import Context, Stats
from shaderloom.runtime.descriptors import DescriptorCache
from shaderloom.runtime.faults import Faults
from shaderloom.runtime.host import Array, convert_into, storage_type
from shaderloom.runtime.instance import Instance
from shaderloom.runtime.memory import Memory
from shaderloom.runtime.pipelines import Pipelines
from shaderloom.runtime.ranges import round_up
from shaderloom.runtime.stream import BATCH_BYTES, Stream

_READBACK_BYTES = 8 << 20
_WIDEST_TEXEL = 16

Launched = tuple[Launch, Sequence[Memory]]


class Engine:
    """It does not refer to its `Device`, so it can be closed when that is dropped."""

    def __init__(
        self,
        selector: int | str | None,
        disable: Iterable[str],
        limits: Mapping[str, Any],
        validate: bool,
    ) -> None:
        instance = Instance(validate)
        try:
            adapters = find_adapters(instance)
            adapter = adapters[choose([each.capabilities for each in adapters], selector)]
            self.context = Context(adapter, weaken(adapter.capabilities, disable, limits))
        except BaseException:
            instance.close()
            raise
        self.stream = Stream(self.context)
        self.allocator = Allocator(self.context, self.stream)
        self.pipelines = Pipelines(self.context)
        self.descriptors = DescriptorCache(self.context, self.stream.defer)
        self.watchers: dict[int, list[Kernel]] = {}
        self.launch_watchers: dict[int, list[Launched]] = {}
        self.closed = False
        self._faults: Faults | None = None
        self._process = os.getpid()

    def complete(
        self, launch: Launch, memories: Sequence[Memory], fault_record: int | None = None
    ) -> Sequence[Memory]:
        """Add the memory that the runtime binds itself."""
        binder = launch.binder
        if len(memories) != len(binder.binding_names):
            raise ArgumentError(
                f"{binder.kernel.name} binds {binder.binding_names}, "
                f"and got {len(memories)} memories."
            )
        if (index := binder.fault_index) is None:
            return memories
        self._faults = self._faults or Faults(self.allocator)
        return [*memories[:index], self._faults.record(fault_record), *memories[index:]]

    def launch(self, launch: Launch, memories: Sequence[Memory]) -> None:
        if self.launch_watchers:
            for seen in self.launch_watchers.values():
                seen.append((launch, tuple(memories)))
        stream, slots = self.stream, launch.binder.slots
        if len(memories) != len(slots) or launch.binder.fault_index is not None:
            memories = self.complete(launch, memories)
        stream.encoder().launch(launch, memories)
        stream.recorded()
        if self.watchers and launch.pieces:
            self.announce([launch.kernel])

    def announce(self, kernels: Sequence[Kernel]) -> None:
        for seen in self.watchers.values():
            seen += kernels

    def wait(self) -> None:
        self.stream.drain()
        if self._faults:
            self._faults.check()

    def upload(self, array: Array, spec: TensorSpec, memory: Memory) -> None:
        """Convert and copy in chunks, so that the host never holds a second whole array."""
        itemsize, held = spec.physical.itemsize, storage_type(spec.physical)
        step = BATCH_BYTES // max(itemsize, spec.dtype.itemsize)
        with self.context.lock:
            self.context.check()
            for start in range(0, array.size, step):
                nbytes = min(step, array.size - start) * itemsize
                staging = self.allocator.host(round_up(nbytes, _WIDEST_TEXEL))
                mapped = staging.borrow()
                convert_into(mapped[:nbytes].view(held), array, start, spec.dtype)
                mapped[nbytes:] = 0
                offset = (spec.offset + start) * itemsize
                self.stream.encoder().copy(staging, memory, nbytes, 0, offset)
                self.stream.recorded(nbytes)

    def download(self, spec: TensorSpec, memory: Memory, first: int, stop: int) -> Array:
        """Return elements `first` to `stop` of the memory, in the logical dtype."""
        itemsize, held = spec.physical.itemsize, storage_type(spec.physical)
        step = _READBACK_BYTES // itemsize
        result = np.empty(stop - first, spec.dtype.numpy)
        with self.context.lock:
            self.context.check()
            if not result.size:
                self.wait()
                return result
            staging = self.allocator.host(min(step, result.size) * itemsize, readback=True)
            for start in range(0, result.size, step):
                part = result[start : start + step]
                nbytes = part.size * itemsize
                self.stream.encoder().copy(memory, staging, nbytes, (first + start) * itemsize)
                self.wait()
                convert_into(part, staging.borrow()[:nbytes].view(held), 0, spec.dtype)
        return result

    def stats(self) -> Stats:
        with self.context.lock:
            if not self.closed:
                self.stream.collect()
            heaps = [] if self.closed else self.allocator.heaps
            return Stats(
                *self.stream.counts(),
                submits=self.context.submits,
                handles=self.context.handles(),
                device_bytes=sum(heap.reserved for heap in heaps if not heap.mapped),
                used_bytes=sum(heap.used for heap in heaps if not heap.mapped),
                host_bytes=sum(heap.reserved for heap in heaps if heap.mapped),
            )

    def close(self) -> None:
        # A forked child has the handles, but not the driver's threads.
        if os.getpid() != self._process:
            return
        context = self.context
        with context.lock:
            if self.closed:
                return
            busy = False
            with suppress(DeviceError):
                if not (busy := self.stream.given_up()):
                    self.stream.settle()
            self.closed = True
            self.pipelines.save()
            context.refuse(DeviceError, f"The device {context.capabilities.name} is closed.")
            if not busy:
                self._destroy()
                return
        # Vulkan cannot cancel work. No thread starts at exit, where the system frees it all anyway.
        with suppress(RuntimeError):
            threading.Thread(target=self._destroy, daemon=True).start()

    def _destroy(self) -> None:
        context = self.context
        with suppress(DeviceError):
            context.api.call("vkDeviceWaitIdle", context.handle)
        with context.lock:
            mapped = [heap for heap in self.allocator.heaps if heap.mapped]
            context.close([block.memory for heap in mapped for block in heap.blocks.values()])
