"""The one table of drivers: what Vulkan does not tell of a device, with the evidence.

A driver that has no row gets the careful defaults. Spills are as `shaderloom inspect` counts them.
"""

import re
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

# By a pattern for the start of "DRIVER: DEVICE". The first row that matches holds.
_DRIVERS = {
    # The largest tiles take up to 250 registers on an H100, and are the fastest there.
    "NVIDIA ": Driver(registers=255, fast_matrices=True, vendor_extensions=_MATRIX2),
    # RADV offers matrices from RDNA3 on. Only the largest float32 tile and longest rows spill.
    "radv .*: .*RADV (NAVI3|GFX1[12]|PHOENIX|STRIX)": Driver(registers=192, fast_matrices=True),
    # Intel reports subgroups of 32, but left alone it compiled at 16, which leaves each invocation
    # twice the registers. On Xe2, only the smallest cooperative tile is free of spills.
    "Intel open-source .*: .*[(](LNL|BMG|PTL)": Driver(
        registers=128, fast_matrices=True, subgroup_size=16
    ),
    # Before Xe2, matrices are emulated (a GEMM took over 100 s to compile on Iris Xe), or spill.
    "Intel open-source ": Driver(registers=128, subgroup_size=16),
    # The 64 x 64 GEMM tile spills nothing on Adreno 630 and 740 or on an M1. 128 x 128 does.
    "turnip |Honeykrisp ": Driver(registers=128),
    # It takes every path, so that tests reach them. Each device has threads of its own.
    ".*: llvmpipe": Driver(
        registers=255, fast_matrices=True, survives_fork=True, vendor_extensions=_MATRIX2
    ),
    # It folds too late to drop the branches that constants switch off, and compiles up to thirty
    # times as long. Nested loops that it has unrolled can take it minutes, and gigabytes.
    ".*: SwiftShader": Driver(needs_folding=True),
}


def find_driver(driver: str, device: str) -> Driver:
    text = f"{driver}: {device}"
    return next((row for pattern, row in _DRIVERS.items() if re.match(pattern, text)), Driver())
