"""Commands that are recorded once and replayed with one submit."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import ceil_div
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.api import CData
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.bundle import Bundle
from shaderloom.runtime.encoder import Encoder, checked_copy_size
from shaderloom.runtime.engine import Engine
from shaderloom.runtime.memory import Memory
from shaderloom.runtime.ranges import Hazards
from shaderloom.runtime.stream import MAX_PARTS
from shaderloom.runtime.timing import Timestamps

_OPEN, _FINISHED, _CLOSED = "not finished", "already finished", "closed"
# From this many launches on, recording takes long enough that the device should not wait for it.
_LONG = 192


class Recording:
    """Add launches and copies, `finish()`, then `run()` as often as you like."""

    def __init__(self, device: object, engine: Engine, profile: bool) -> None:
        self._device, self._engine, self._context = device, engine, engine.context
        self._held: list[Memory | Bundle] = []
        self._kernels: list[Kernel] = []
        self._state, self._has_run = _OPEN, False
        self._timestamps = timestamps = Timestamps(engine.context) if profile else None
        self._buffers: list[CData] = []
        """The finished command buffers."""
        self._deferred: list[list[Callable[[], None]]] = []
        """The commands of each one after the first, which the first run records."""
        self._stamp = timestamps.write if timestamps else None
        self._encoder = encoder = Encoder(engine.context, Hazards())

        def destroy() -> None:
            encoder.destroy()
            if timestamps:
                timestamps.destroy()

        drop = engine.context.dropped.append
        self._release = weakref.finalize(self, drop, (engine.stream.defer, destroy))
        encoder.begin(engine.context.api.vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        # What runs before and after a replay is unknown, so it starts and ends with a barrier.
        encoder.barrier()

    def launch(self, launch: Launch, memories: Sequence[Memory]) -> None:
        """Add a launch, with one memory for each of `launch.binding_names`."""
        with self._context.lock:
            self._expect(_OPEN)
            memories = self._engine.complete(launch, memories)
            self._add(partial(self._encoder.launch, launch, memories, self._stamp))
            self._held += memories
            if launch.pieces:
                self._kernels.append(launch.kernel)

    def bundle(self) -> Bundle:
        """Start a bundle, with which any recording of this device can be extended."""
        return Bundle(self._engine)

    def extend(self, bundle: Bundle, launches: Sequence[Launch], lazily: bool = False) -> None:
        """With `lazily`, the first run records most of a long bundle while the device works."""
        with self._context.lock:
            self._expect(_OPEN)
            steps, encoder = bundle.steps, self._encoder
            splits = lazily and len(steps) >= _LONG and not (self._deferred or self._stamp)
            length = ceil_div(len(steps), MAX_PARTS if splits else 1)
            for start in range(0, len(steps), length or 1):
                part = steps[start : start + length]
                if start:
                    # The command buffer before it ends with a barrier.
                    part[0] = (*part[0][:2], False)
                    self._deferred.append([])
                self._add(partial(encoder.bundle, launches, part, bundle.hazards, self._stamp))
            self._held.append(bundle)
            self._kernels += [launches[index].kernel for index, _, _ in steps]

    def copy(self, src: Memory, dst: Memory, nbytes: int | None = None) -> None:
        """Add a copy of the first `nbytes`; by default, of all that both memories have."""
        with self._context.lock:
            self._expect(_OPEN)
            nbytes = checked_copy_size(self._context, src, dst, nbytes)
            self._add(partial(self._encoder.copy, src, dst, nbytes))
            self._held += src, dst

    def finish(self) -> Self:
        with self._context.lock:
            self._expect(_OPEN)
            try:
                self._end_buffer()
            except BaseException:
                self.close()
                raise
            self._state = _FINISHED
        return self

    def run(self) -> None:
        """Submit the commands after all earlier work. `device.wait()` waits for them."""
        with self._context.lock:
            self._expect(_FINISHED)
            stream, encoder, submitted = self._engine.stream, self._encoder, 0
            # An interrupted run leaves its last command buffer unused, and the next starts it anew.
            for commands in self._deferred[len(self._buffers) - 1 :]:
                stream.replay(self._buffers[submitted:])
                submitted = len(self._buffers)
                encoder.begin_another()
                for command in commands:
                    command()
                self._end_buffer()
            stream.replay(self._buffers[submitted:])
            self._context.dispatches += encoder.dispatches
            self._context.barriers += encoder.barriers
            self._engine.announce(self._kernels)
            self._has_run = True

    def profile(self) -> list[tuple[Kernel, float, float]]:
        """Wait, and return the last run's launches: kernel, start and duration in seconds."""
        with self._context.lock:
            self._expect(_FINISHED)
            if not (self._timestamps and self._has_run):
                raise ArgumentError("A profile needs device.recording(profile=True), and a run.")
            self._engine.wait()
            times = self._timestamps.read()
        return [
            (kernel, start, end - start)
            for kernel, start, end in zip(self._kernels, times[::2], times[1::2], strict=True)
        ]

    def close(self) -> None:
        """Let go of the commands and their memories. A run in flight finishes first."""
        with self._context.lock:
            self._state = _CLOSED
            self._release()
            self._held.clear()
            self._deferred.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, command: Callable[[], None]) -> None:
        if self._deferred:
            self._deferred[-1].append(command)
        else:
            command()

    def _end_buffer(self) -> None:
        self._encoder.barrier()
        self._encoder.end(to_host=len(self._buffers) == len(self._deferred))
        self._buffers.append(self._encoder.handle)

    def _expect(self, state: str) -> None:
        self._context.check()
        if self._state is not state:
            raise ArgumentError(f"The recording is {self._state}.")
