"""Timing launches by the device's own clock."""

import math
import time
from collections.abc import Sequence

from shaderloom.core.errors import ArgumentError
from shaderloom.runtime import Device
from shaderloom.runtime.engine import Launched
from shaderloom.runtime.recording import Recording

_TIMINGS = 9
_LEAST_TIMING = 2e-3
_MAX_REPEATS = 100
# A GPU lowers its clock while the host checks outputs.
_GPU_WARM_UP = 0.5


def require_unchecked(device: Device) -> None:
    if device.checked:
        raise ArgumentError(
            f"{device!r} is checked, which makes its kernels many times slower. To time them, "
            "open one with Device(checked=False), which also overrides SHADERLOOM_CHECKED."
        )


def seconds_of(device: Device, launches: Sequence[Launched]) -> float:
    """Return the least time of the launches, since disturbances only add to it."""
    warm_up = 0.0 if device.capabilities.kind == "cpu" else _GPU_WARM_UP
    with _recorded(device, launches) as once:
        repeats = min(math.ceil(_LEAST_TIMING / max(_time(device, once), 1e-9)), _MAX_REPEATS)
    with _recorded(device, [*launches] * repeats) as repeated:
        start = time.perf_counter()
        while time.perf_counter() - start < warm_up:
            _time(device, repeated)
        return min(_time(device, repeated) for _ in range(_TIMINGS)) / repeats


def _recorded(device: Device, launches: Sequence[Launched]) -> Recording:
    recording = device.recording()
    for launch, memories in launches:
        recording.launch(launch, memories)
    return recording.finish()


def _time(device: Device, recording: Recording) -> float:
    if device.capabilities.kind != "cpu":
        recording.run()  # Keeps the GPU busy while the host submits the timed run.
    with device.timed() as timing:
        recording.run()
    return timing.seconds
