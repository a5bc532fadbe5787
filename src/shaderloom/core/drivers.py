"""The one table of drivers: what Vulkan does not tell of a device, with the evidence.

A driver that has no row gets the careful defaults. Spills are as `shaderloom inspect` counts them.
"""

from typing import NamedTuple


class Driver(NamedTuple):
    registers: int = 64
    """How many 32-bit registers a tile may plan on for each invocation. Mali has 64."""
    fast_matrices: bool = False
    """Whether its cooperative matrices run on matrix hardware, and are worth taking."""
    subgroup_size: int | None = None
    """The size for kernels that require none, where it is not the one that the driver reports."""
    needs_folding: bool = False
    """Whether modules reach it with their constants folded, and with no hints to unroll."""
    survives_fork: bool = False
    """Whether a forked child can open it, when its parent had it open."""
    vendor_extensions: tuple[str, ...] = ()
    """Those that are enabled even if no library that is loaded needs them yet."""


_MATRIX2 = ("VK_NV_cooperative_matrix2",)

_RDNA3_ON = tuple(f"RADV {chip}" for chip in ("NAVI3", "GFX11", "GFX12", "PHOENIX", "STRIX"))

# By the start of the driver's name, and then any of some parts of the device's. The first row that
# matches holds. scripts/c_tables.py copies the vendor extensions into the C runtime.
DRIVERS: dict[tuple[str, ...], Driver] = {
    # The largest tiles take up to 250 registers on an H100, and are the fastest there.
    ("NVIDIA ", ""): Driver(registers=255, fast_matrices=True, vendor_extensions=_MATRIX2),
    # RADV offers matrices from RDNA3 on. Only the largest float32 tile and longest rows spill.
    ("radv ", *_RDNA3_ON): Driver(registers=192, fast_matrices=True),
    # Intel reports subgroups of 32, but left alone it compiled at 16, which leaves each invocation
    # twice the registers. On Xe2, only the smallest cooperative tile is free of spills.
    ("Intel open-source ", "(LNL", "(BMG", "(PTL"): Driver(
        registers=128, fast_matrices=True, subgroup_size=16
    ),
    # Before Xe2, matrices are emulated (a GEMM took over 100 s to compile on Iris Xe), or spill.
    ("Intel open-source ", ""): Driver(registers=128, subgroup_size=16),
    # The 64 x 64 GEMM tile spills nothing on Adreno 630 and 740 or on an M1. 128 x 128 does.
    ("turnip ", ""): Driver(registers=128),
    ("Honeykrisp ", ""): Driver(registers=128),
    # It takes every path, so that tests reach them. Each device has threads of its own.
    ("", "llvmpipe"): Driver(
        registers=255, fast_matrices=True, survives_fork=True, vendor_extensions=_MATRIX2
    ),
    # It folds too late to drop the branches that constants switch off, and compiles up to thirty
    # times as long. Nested loops that it has unrolled can take it minutes, and gigabytes.
    ("", "SwiftShader"): Driver(needs_folding=True),
}


def find_driver(driver: str, device: str) -> Driver:
    for (start, *parts), row in DRIVERS.items():
        if driver.startswith(start) and any(part in device for part in parts):
            return row
    return Driver()
