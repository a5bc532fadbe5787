"""Notes what a device is asked to run, so that it can be replayed with no host cost."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import shaderloom as sl
from shaderloom.core.errors import ArgumentError
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.device import Groups
from shaderloom.runtime.engine import Launched


@contextmanager
def capture(device: sl.Device) -> Iterator[list[Launched]]:
    """Run the block's launches as usual, and list them too."""
    with device.watch_kernels() as kernels, device.watch_launches() as launches:
        yield launches
    if len(kernels) > len(launches):
        raise ArgumentError(
            "The call runs a program or a recording, whose launches cannot be replayed. "
            "`program.profile()` times those of a program."
        )
    if not kernels:
        raise ArgumentError(f"The call launched nothing on {device!r}, so there is no time.")


class CapturingDevice(sl.Device):
    """It remembers what each launch was prepared with."""

    def __init__(self) -> None:
        super().__init__(checked=False)
        self._prepared: dict[int, tuple[Launch, Groups, dict[str, Any]]] = {}

    def arguments_of(self, launch: Launch) -> tuple[Groups, dict[str, Any]]:
        """Return the workgroups and the constants that a launch was prepared with."""
        return self._prepared[id(launch)][1:]

    def prepare(
        self, kernel: Kernel, groups: Groups, values: Mapping[str, Any] | None = None
    ) -> Launch:
        launch = super().prepare(kernel, groups, values)
        self._prepared[id(launch)] = launch, groups, dict(values or {})
        return launch
