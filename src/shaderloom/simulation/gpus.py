"""The table of simulated GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass

from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.simulation import host
from shaderloom.simulation.bundles import BACKPORTS, STABLE


@dataclass(frozen=True)
class Driver:
    library: str
    shim: str | None
    """Mesa's stand-in for the kernel driver. Debian has none for Intel, which gets ours."""
    suite: str
    architectures: tuple[str, ...]
    """Those for which the suite has both the driver and the shim."""
    links_llvm: bool = False


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: Driver
    variables: Mapping[str, str]
    """The environment that tells the stub which chip it is."""

    @property
    def architecture(self) -> str:
        offered = self.driver.architectures
        return host.architecture() if host.architecture() in offered else offered[0]

    @property
    def emulated(self) -> bool:
        """Whether the driver runs under qemu here, so that compile times mean little."""
        return self.architecture != host.architecture()


_BOTH = ("amd64", "arm64")
_ANV = Driver("intel", None, STABLE, ("amd64",))
_RADV = Driver("radeon", "amdgpu", STABLE, _BOTH, links_llvm=True)
_V3DV = Driver("broadcom", "v3d", STABLE, ("arm64",))
# Stable has no Honeykrisp, has Turnip for arm64 alone, and has a panvk that reports no statistics.
_HONEYKRISP = Driver("asahi", "asahi", BACKPORTS, _BOTH)
_TURNIP = Driver("freedreno", "freedreno", BACKPORTS, _BOTH)
_PANVK = Driver("panfrost", "panfrost", BACKPORTS, ("arm64",))

GPUS: Mapping[str, Gpu] = {
    gpu.name: gpu
    for gpu in (
        Gpu("adreno-630", _TURNIP, {"FD_GPU_ID": "630"}),
        Gpu("adreno-740", _TURNIP, {"FD_GPU_ID": "740"}),
        Gpu("iris-xe", _ANV, {"I915_STUB_DEVICE": "9a49"}),
        Gpu("arc-a770", _ANV, {"I915_STUB_DEVICE": "56a0", "I915_STUB_LOCAL_GIB": "16"}),
        Gpu("lunar-lake", _ANV, {"I915_STUB_DEVICE": "64a0"}),
        Gpu("radeon-7900", _RADV, {"AMDGPU_GPU_ID": "navi31"}),
        Gpu("apple-m1", _HONEYKRISP, {}),
        Gpu("mali-g610", _PANVK, {"PAN_GPU_ID": "a867"}),
        Gpu("raspberry-pi-5", _V3DV, {"V3D_GPU_ID": "71"}),
    )
}


def find_gpu(name: str) -> Gpu:
    if name not in GPUS:
        raise ArgumentError(
            f"There is no simulated GPU {name!r}.{did_you_mean(name, GPUS)} "
            f"The GPUs are {', '.join(GPUS)}."
        )
    return GPUS[name]
