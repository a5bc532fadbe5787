"""`shaderloom devices`."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

from shaderloom.cli._text import print_table
from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import OPERATOR_DTYPES
from shaderloom.core.profiles import format_profiles
from shaderloom.runtime import list_devices
from shaderloom.runtime.adapters import choose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="write device profiles, with every feature and limit"
    )


def run(args: argparse.Namespace) -> int:
    devices = list_devices()
    if args.json:
        print(format_profiles(devices))
        return 0
    for index, device in enumerate(devices):
        print_table(f"{index}: {device.name}", _rows(device))
    print(f"Device {choose(devices, None)} is the default. SHADERLOOM_DEVICE picks another.")
    return 0


def _rows(device: Capabilities) -> Iterator[tuple[str, str]]:
    limits = device.limits
    yield "kind", device.kind
    yield "driver", device.driver
    yield "Vulkan", "{}.{}".format(*device.vulkan)
    held = {dtype: device.physical_dtype(dtype) for dtype in OPERATOR_DTYPES}
    yield "dtypes", ", ".join(dtype for dtype in held if held[dtype] is dtype)
    if widened := [f"{dtype} as {held[dtype]}" for dtype in held if held[dtype] is not dtype]:
        yield "widened", ", ".join(widened)
    yield "subgroup sizes", ", ".join(map(str, device.subgroup_sizes))
    inputs: dict[str, dict[str, None]] = defaultdict(dict)
    for matrix in device.cooperative_matrices:
        inputs[f"{matrix.m}x{matrix.n}x{matrix.k}"][matrix.a] = None
    shapes = [f"{shape} ({', '.join(dtypes)})" for shape, dtypes in inputs.items()]
    yield "cooperative matrices", ", ".join(shapes) or "none"
    yield "shared memory", f"{limits['maxComputeSharedMemorySize'] / 2**10:,.0f} KiB"
    yield "largest bound buffer", f"{limits['maxStorageBufferRange'] / 2**20:,.0f} MiB"
    sides = limits["maxImageDimension3D"], limits["maxImageDimension2D"]
    yield "longest texture side", "{:,} texels in 3D, {:,} in 2D".format(*sides)
