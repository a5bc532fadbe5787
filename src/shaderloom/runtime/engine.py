"""The parts of an open device, and the work that needs several of them."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import DeviceError
from shaderloom.core.locks import take_over
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.kernel import Kernel
from shaderloom.registry.registry import needed_extensions
from shaderloom.runtime import forks
from shaderloom.runtime.adapters import choose, find_adapters
from shaderloom.runtime.allocator import Allocator
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.checking import Checker
from shaderloom.runtime.context import Context, Stats
from shaderloom.runtime.descriptors import DescriptorCache
from shaderloom.runtime.faults import Faults
from shaderloom.runtime.host import Array, convert_into, storage_type
from shaderloom.runtime.instance import NEWEST_VULKAN, Instance
from shaderloom.runtime.memory import Buffer, Memory
from shaderloom.runtime.pipelines import Pipelines
from shaderloom.runtime.ranges import round_up
from shaderloom.runtime.stream import BATCH_BYTES, Stream
from shaderloom.runtime.weakening import as_used, weaken, weaken_to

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
        checked: bool,
        like: Sequence[Capabilities],
        statistics: bool,
    ) -> None:
        instance = Instance(validate, max(min([NEWEST_VULKAN, *(x.vulkan for x in like)]), (1, 1)))
        try:
            adapters = find_adapters(instance)
            adapter = adapters[choose([each.capabilities for each in adapters], selector)]
            forks.check_can_open(adapter.capabilities)
            capabilities = reduce(weaken_to, like, weaken(adapter.capabilities, disable, limits))
            self.context = Context(adapter, as_used(capabilities, needed_extensions()), statistics)
            self.stream = Stream(self.context)
            self.allocator = Allocator(self.context, self.stream)
            allocate = self.allocator.buffer, self.allocator.host
            self.checker = Checker(self.context, *allocate) if checked else None
            self.pipelines = Pipelines(self.context, self.stream.defer, self.checker, statistics)
            self.descriptors = DescriptorCache(self.context, self.stream.defer)
            self.faults = Faults(self.allocator, self.stream.drain, self.checker)
            self.watchers: dict[int, list[Kernel]] = {}
            self.launch_watchers: dict[int, list[Launched]] = {}
            self.closed, self.hardware = False, adapter.capabilities
            forks.owners[instance] = self
        except BaseException:
            instance.close()
            raise

    def launch(self, launch: Launch, memories: Sequence[Memory]) -> None:
        if self.launch_watchers:
            for seen in self.launch_watchers.values():
                seen.append((launch, tuple(memories)))
        binder, faults = launch.binder, self.faults
        bound, fault = memories, None
        if binder.reports:
            if launch.unbound:
                self.list_addresses(launch.addressed)
            fault, record = faults.of_launch()
            bound = binder.complete(memories, record)
        elif len(memories) != len(binder.slots):
            binder.complete(memories, None)
        self.stream.encoder().launch(launch, bound)
        if faults.spreading:
            written: Sequence[int] = binder.written
            if launch.unbound:
                reads, writes = launch.unbound.memories(self.context)
                written = [*written, *range(len(memories), len(memories) + len(writes))]
                memories = [*memories, *writes, *reads]
            faults.spread(memories, written, fault)
        self.stream.recorded()
        if self.watchers and launch.pieces:
            self.announce([launch.kernel])

    def list_addresses(self, given: Sequence[Buffer] = ()) -> None:
        """Tell a checked device's kernels of all that they may reach by address."""
        if self.checker and (table := self.checker.addresses):
            table.add(given)
            table.update(self.stream.drain)

    def copy(self, source: Memory, target: Memory, nbytes: int) -> None:
        self.stream.encoder().copy(source, target, nbytes)
        if self.faults.spreading:
            self.faults.spread((source, target), (1,))
        self.stream.recorded()

    def announce(self, kernels: Sequence[Kernel]) -> None:
        for seen in self.watchers.values():
            seen += kernels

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
            if array.size * itemsize >= memory.nbytes and not memory.is_window:
                memory.allocation.faults = ()

    def download(self, spec: TensorSpec, memory: Memory, first: int, stop: int) -> Array:
        """Return elements `first` to `stop` of the memory, in the logical dtype."""
        itemsize, held = spec.physical.itemsize, storage_type(spec.physical)
        step = _READBACK_BYTES // itemsize
        result = np.empty(stop - first, spec.dtype.numpy)
        with self.context.lock:
            self.context.check()
            if not result.size:
                self._wait_to_read(memory)
                return result
            staging = self.allocator.host(min(step, result.size) * itemsize, readback=True)
            for start in range(0, result.size, step):
                part = result[start : start + step]
                nbytes = part.size * itemsize
                self.stream.encoder().copy(memory, staging, nbytes, (first + start) * itemsize)
                self._wait_to_read(memory)
                convert_into(part, staging.borrow()[:nbytes].view(held), 0, spec.dtype)
        return result

    def raise_faults(self, memory: Memory) -> None:
        """Raise what reading the memory would. This waits only if it may carry a fault."""
        with self.context.lock:
            self.context.check()
            if any(each.live for each in memory.allocation.faults):
                self._wait_to_read(memory)

    def _wait_to_read(self, memory: Memory) -> None:
        self.faults.wait()
        if memory.allocation.faults:
            self.faults.raise_carried(memory.allocation)

    def stats(self) -> Stats:
        with self.context.lock:
            if not self.closed:
                self.context.collect()
            heaps = [] if self.closed else self.allocator.heaps
            return Stats(
                *self.stream.counts(),
                submits=self.context.submits,
                handles=self.context.handles(),
                device_bytes=sum(heap.reserved for heap in heaps if not heap.mapped),
                used_bytes=sum(heap.used for heap in heaps if not heap.mapped),
                host_bytes=sum(heap.reserved for heap in heaps if heap.mapped),
            )

    def retire_finished(self) -> None:
        """Before a fork: find out what is still in flight, without waiting."""
        if self.context.lock.acquire(blocking=False):
            try:
                with suppress(DeviceError):
                    self.context.check()
                    self.stream.retire_finished()
            finally:
                self.context.lock.release()

    def disown(self, remedy: str) -> bool:
        """In a forked child: refuse all use. Return whether the driver was at work."""
        context = self.context
        self.closed = context.inherited = True
        context.refuse(
            DeviceError,
            f"The device {self.hardware.name} and its tensors and programs belong to the parent "
            f"of this forked process. {remedy}",
        )
        return take_over(context.lock) or not self.stream.is_idle()

    def close(self) -> None:
        context = self.context
        with context.lock:
            if self.closed:
                return
            busy = False
            with suppress(DeviceError):
                if not (busy := self.stream.given_up()):
                    self.stream.settle()
                    if self.checker:
                        self.faults.wait()  # For what is still to be printed.
            self.pipelines.save()
            context.refuse(DeviceError, f"The device {context.capabilities.name} is closed.")
            self.closed = True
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
