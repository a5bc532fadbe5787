"""The table of simulated GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass

from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.simulation import host
from shaderloom.simulation.bundles import BACKPORTS, STABLE


@dataclass(frozen=True)
class Driver:
    library: str
    kernel: str
    """The kernel driver under it."""
    suite: str
    architectures: tuple[str, ...]
    """Those for which the suite has the driver, and the shim if it takes one."""
    own_stub: bool = False
    """Whether the kernel's stand-in is ours, from `stubs/`, or else Mesa's shim."""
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


def _intel(pci_id: int, *, subslices: int, units: int, local_gib: int = 0) -> dict[str, str]:
    return {
        "STUB_PCI_ID": hex(pci_id),
        "STUB_SUBSLICES": str(subslices),
        "STUB_UNITS_PER_SUBSLICE": str(units),
        "STUB_LOCAL_GIB": str(local_gib),
    }


_BOTH = ("amd64", "arm64")
_ANV = Driver("intel", "i915", STABLE, ("amd64",), own_stub=True)
_RADV = Driver("radeon", "amdgpu", STABLE, _BOTH, links_llvm=True)
_V3DV = Driver("broadcom", "v3d", STABLE, ("arm64",), own_stub=True)
# Stable has no Honeykrisp, has Turnip for arm64 alone, and has a panvk that is still experimental.
_HONEYKRISP = Driver("asahi", "asahi", BACKPORTS, _BOTH)
_TURNIP = Driver("freedreno", "freedreno", BACKPORTS, _BOTH)
_PANVK = Driver("panfrost", "panfrost", BACKPORTS, ("arm64",))

GPUS: Mapping[str, Gpu] = {
    gpu.name: gpu
    for gpu in (
        Gpu("adreno-630", _TURNIP, {"FD_GPU_ID": "630"}),
        Gpu("adreno-740", _TURNIP, {"FD_GPU_ID": "740"}),
        Gpu("iris-xe", _ANV, _intel(0x9A49, subslices=6, units=16)),
        Gpu("arc-a770", _ANV, _intel(0x56A0, subslices=32, units=16, local_gib=16)),
        Gpu("lunar-lake", _ANV, _intel(0x64A0, subslices=8, units=8)),
        Gpu("radeon-7900", _RADV, {"AMDGPU_GPU_ID": "navi31"}),
        Gpu("apple-m1", _HONEYKRISP, {}),
        Gpu("mali-g610", _PANVK, {"PAN_GPU_ID": "a867"}),
        Gpu("raspberry-pi-4", _V3DV, {"STUB_V3D_VERSION": "42"}),
        Gpu("raspberry-pi-5", _V3DV, {"STUB_V3D_VERSION": "71"}),
    )
}


def find_gpu(name: str) -> Gpu:
    if name not in GPUS:
        raise ArgumentError(
            f"There is no simulated GPU {name!r}.{did_you_mean(name, GPUS)} "
            f"The GPUs are {', '.join(GPUS)}."
        )
    return GPUS[name]
