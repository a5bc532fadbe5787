"""A device that notes what it is asked to run, so that it can be replayed with no host cost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import shaderloom as sl
from shaderloom.core.errors import Error
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.device import Groups
from shaderloom.runtime.memory import Memory
from shaderloom.runtime.recording import Recording


class Capture:
    """The work of one call."""

    def __init__(self) -> None:
        self.launches: list[tuple[Launch, Sequence[Memory]]] = []
        self.commands: list[Callable[[Recording], None]] = []


class CapturingDevice(sl.Device):
    def __init__(self) -> None:
        super().__init__()
        self._capture: Capture | None = None
        self._prepared: dict[int, tuple[Launch, Groups, dict[str, Any]]] = {}

    @contextmanager
    def capture(self) -> Iterator[Capture]:
        """Run the block's launches and copies as usual, and note them too."""
        self._capture = capture = Capture()
        try:
            with self.watch_kernels() as kernels:
                yield capture
        finally:
            self._capture = None
        if len(kernels) > len(capture.launches):
            raise Error("Some kernels ran without `Device.launch`, so they cannot be replayed.")
        if not capture.commands:
            raise Error("The call gave the device no work, so there is nothing to time.")

    def arguments_of(self, launch: Launch) -> tuple[Groups, dict[str, Any]]:
        """Return the workgroups and the constants that a launch was prepared with."""
        return self._prepared[id(launch)][1:]

    def prepare(
        self, kernel: Kernel, groups: Groups, values: Mapping[str, Any] | None = None
    ) -> Launch:
        launch = super().prepare(kernel, groups, values)
        self._prepared[id(launch)] = launch, groups, dict(values or {})
        return launch

    def launch(self, launch: Launch, memories: Sequence[Memory]) -> None:
        super().launch(launch, memories)
        if self._capture:
            held = tuple(memories)
            self._capture.launches.append((launch, held))
            self._capture.commands.append(lambda recording: recording.launch(launch, held))

    def copy(self, src: Memory, dst: Memory, nbytes: int | None = None) -> None:
        super().copy(src, dst, nbytes)
        if self._capture:
            self._capture.commands.append(lambda recording: recording.copy(src, dst, nbytes))
