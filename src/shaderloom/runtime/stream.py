"""The device's one stream of work: batches that are recorded, submitted and retired in order.

Ctrl-C may end any method at any point. So each step leaves a state that the next can go on from.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence

from shaderloom.core.errors import DeviceError, DeviceLostError
from shaderloom.runtime.api import CData
from shaderloom.runtime.context import Context
from shaderloom.runtime.encoder import Encoder
from shaderloom.runtime.ranges import Hazards

BATCH_COMMANDS = 64
BATCH_BYTES = 2 << 20
"""Of staging and new images. With `_MAX_IN_FLIGHT`, this bounds the memory awaiting release."""

MAX_PARTS = 4
"""The command buffers of one recording."""

_MAX_IN_FLIGHT = 4
_WAIT_SLICE_NS = 50_000_000
# Waking from a blocking wait takes about 0.1 ms, so a short wait polls instead.
_POLLING_SECONDS = 0.003


class _Batch:
    def __init__(self, context: Context, hazards: Hazards) -> None:
        self.encoder = Encoder(context, hazards)
        try:
            self.fence = context.create("Fence")
        except BaseException:
            self.encoder.destroy()
            raise
        self.fences = context.api.ffi.new("VkFence[]", [self.fence])
        self.afterwards: deque[Callable[[], None]] = deque()
        self.commands = self.nbytes = 0
        self.buffers: Sequence[CData] = ()
        self.submitted: list[int] = []


class Stream:
    def __init__(self, context: Context) -> None:
        self._context = context
        # Barriers reach back into earlier submissions, so one record serves all batches.
        self._hazards = Hazards()
        self._open: _Batch | None = None
        self._sealed: _Batch | None = None
        """Takes no more commands, and is not yet known to be in flight."""
        self._in_flight: deque[_Batch] = deque()
        self._batches: list[_Batch] = []
        self.replayed = 0
        """How many command buffers `replay` has taken."""
        self._interrupted = False
        # A software driver needs the core that polling would take.
        self._polling = 0.0 if context.capabilities.kind == "cpu" else _POLLING_SECONDS
        self._buffers = context.api.ffi.new("VkCommandBuffer[]", MAX_PARTS + 1)
        self._submission = context.api.struct("VkSubmitInfo", pCommandBuffers=self._buffers)

    def encoder(self) -> Encoder:
        """Return where the next command goes. Call `recorded` after writing it."""
        return (self._open or self._begin()).encoder

    def recorded(self, nbytes: int = 0) -> None:
        batch = self._open
        assert batch is not None
        batch.commands += 1
        batch.nbytes += nbytes
        if batch.commands >= BATCH_COMMANDS or batch.nbytes >= BATCH_BYTES:
            self.flush()

    def counts(self) -> tuple[int, int]:
        """Return the dispatches and barriers so far, submitted or not."""
        dispatches, barriers = self._context.dispatches, self._context.barriers
        if batch := self._open:
            return dispatches + batch.encoder.dispatches, barriers + batch.encoder.barriers
        return dispatches, barriers

    def flush(self) -> None:
        if self._open:
            self._seal(self._open, ())
        if self._sealed:
            self._submit(self._sealed)

    def replay(self, recorded: Sequence[CData]) -> None:
        """Submit what is pending, and then command buffers that begin and end with a barrier."""
        self._seal(batch := self._open or self._vacant(), recorded)
        self._submit(batch)
        self._hazards.clear()

    def drain(self) -> None:
        """Wait until the device has finished all work."""
        self.flush()
        self.settle()
        self._hazards.clear()
        self._context.collect()

    def is_idle(self) -> bool:
        return not self._in_flight

    def retire_finished(self) -> None:
        while self._in_flight and self._retire(0):
            pass

    def settle(self, most: int = 0) -> None:
        """Wait for the work that has been submitted, but for the last `most` batches."""
        deadline = time.perf_counter() + self._polling
        try:
            while len(self._in_flight) > most:
                self._retire(0 if time.perf_counter() < deadline else _WAIT_SLICE_NS)
        except KeyboardInterrupt:
            self._interrupted = True
            raise

    def given_up(self) -> bool:
        """Whether Ctrl-C ended a wait for work that is still running."""
        while self._interrupted and self._in_flight:
            if not self._retire(_WAIT_SLICE_NS):
                return True
        return False

    def defer(self, action: Callable[[], None]) -> None:
        """Do something once the work recorded so far has ended; again, if that is interrupted."""
        if batch := self._open or self._sealed or (self._in_flight and self._in_flight[-1]):
            batch.afterwards.append(action)
        else:
            action()

    def _vacant(self) -> _Batch:
        if self._sealed:
            self._submit(self._sealed)
        self._context.collect()
        if self._in_flight:
            self.retire_finished()
            self.settle(_MAX_IN_FLIGHT - 1)
        for batch in self._batches:
            if batch not in self._in_flight:
                break
        else:
            self._batches.append(batch := _Batch(self._context, self._hazards))
        batch.commands = batch.nbytes = 0
        batch.submitted.clear()
        return batch

    def _begin(self) -> _Batch:
        batch = self._vacant()
        batch.encoder.begin(self._context.api.vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._open = batch
        return batch

    def _seal(self, batch: _Batch, recorded: Sequence[CData]) -> None:
        context, encoder, was_open = self._context, batch.encoder, self._open
        batch.buffers = (encoder.handle, *recorded) if was_open else recorded
        self._sealed, self.replayed, self._open = batch, self.replayed + len(recorded), None
        if was_open:
            context.dispatches += encoder.dispatches
            context.barriers += encoder.barriers
        context.submits += 1

    def _submit(self, batch: _Batch) -> None:
        context, buffers = self._context, batch.buffers
        self._buffers[0 : len(buffers)] = buffers
        self._submission.commandBufferCount = len(buffers)
        try:
            if buffers[0] is batch.encoder.handle:
                batch.encoder.end()
            if not batch.submitted:
                context.call("vkResetFences", context.handle, 1, batch.fences)
            arguments = context.queue, 1, self._submission, batch.fence
            context.call_once(batch.submitted, "vkQueueSubmit", *arguments)
        except DeviceError as error:
            # Tensors that this work should have written would read as garbage.
            context.refuse(DeviceLostError, f"Work was lost, so the device is unusable: {error}")
            raise
        if batch not in self._in_flight:
            self._in_flight.append(batch)
        self._sealed = None

    def _retire(self, timeout_ns: int) -> bool:
        """Retire the oldest batch if it ends in time. Short waits let Python see Ctrl-C."""
        context, batch = self._context, self._in_flight[0]
        if context.call("vkWaitForFences", context.handle, 1, batch.fences, 1, timeout_ns):
            return False
        batch.encoder.recycle()
        while batch.afterwards:
            batch.afterwards[0]()
            batch.afterwards.popleft()
        if batch is self._sealed:
            self._sealed = None
        self._in_flight.popleft()
        if not self._in_flight:
            self._interrupted = False
        return True
