"""What a device offers, what a kernel needs, and the gap between the two."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shaderloom.core.dtypes import DType

KINDS = ("other", "integrated", "discrete", "virtual", "cpu")
"""In the order of VkPhysicalDeviceType."""
# In the order of SPIR-V's GroupNonUniform capabilities.
SUBGROUP_BITS = tuple(
    f"VK_SUBGROUP_FEATURE_{name}_BIT"
    for name in (
        "BASIC",
        "VOTE",
        "ARITHMETIC",
        "BALLOT",
        "SHUFFLE",
        "SHUFFLE_RELATIVE",
        "CLUSTERED",
        "QUAD",
    )
)


@dataclass(frozen=True)
class Needs:
    """What one variant asks of a device."""

    vulkan: tuple[int, int] = (1, 1)
    features: tuple[str, ...] = ()
    subgroup_size: int | None = None
    workgroup_size: tuple[int, int, int] = (1, 1, 1)
    shared_bytes: int = 0
    push_bytes: int = 0


class CooperativeMatrix(NamedTuple):
    """A product that one subgroup computes: result = A (m by k) times B (k by n), plus C."""

    m: int
    n: int
    k: int
    a: str
    b: str
    c: str
    result: str


@dataclass(frozen=True, eq=False)
class Capabilities:
    """A device as the registry and the operators see it. All names are Vulkan's own.

    `features` holds feature members (`shaderInt64`), boolean float-control properties
    (`shaderRoundingModeRTEFloat16`) and subgroup bits (`VK_SUBGROUP_FEATURE_ARITHMETIC_BIT`).
    `limits` holds members of `VkPhysicalDeviceLimits`; arrays are tuples.
    """

    name: str
    vulkan: tuple[int, int]
    features: frozenset[str]
    limits: Mapping[str, Any]
    subgroup_sizes: tuple[int, ...]
    """The sizes that a kernel may require. The first is the one it gets otherwise."""
    cooperative_matrices: tuple[CooperativeMatrix, ...] = ()
    kind: str = "other"
    """`discrete`, `integrated`, `virtual`, `cpu` or `other`."""
    driver: str = ""
    """Its name and version."""

    def physical_dtype(self, logical: DType) -> DType:
        """Return the dtype in which this device's memory holds `logical`."""
        return logical if self.features.issuperset(logical.features) else logical.widened

    def matrix_shape(self, dtype: DType) -> tuple[int, int, int]:
        """M, N and K of the largest matrices of `dtype` that sum in float32; or else zeros.

        Only sizes of 8 and 16 count, of which every tile can be made.
        """
        shapes = [
            (each.m, each.n, each.k)
            for each in self.cooperative_matrices
            if (each.a, each.b, each.c, each.result) == (dtype, dtype, "float32", "float32")
            and {each.m, each.n, each.k} <= {8, 16}
            and self.subgroup_sizes[0] % each.m == 0
            and self.physical_dtype(dtype) is dtype
        ]
        return max(shapes, key=math.prod, default=(0, 0, 0))

    def lacks(self, needs: Needs) -> list[str]:
        """Name each need that this device does not meet."""
        lacking = [feature for feature in needs.features if feature not in self.features]
        if needs.vulkan > self.vulkan:
            lacking.append("Vulkan {}.{} (it has {}.{})".format(*needs.vulkan, *self.vulkan))
        if needs.subgroup_size and needs.subgroup_size not in self.subgroup_sizes:
            sizes = ", ".join(map(str, self.subgroup_sizes))
            lacking.append(f"subgroup size {needs.subgroup_size} (it has {sizes})")

        x, y, z = needs.workgroup_size
        amounts = {
            "maxComputeWorkGroupInvocations": x * y * z,
            "maxComputeSharedMemorySize": needs.shared_bytes,
            "maxPushConstantsSize": needs.push_bytes,
        }
        lacking += [
            f"{limit} of {amount} (it has {self.limits[limit]})"
            for limit, amount in amounts.items()
            if amount > self.limits[limit]
        ]
        largest = self.limits["maxComputeWorkGroupSize"]
        if any(size > most for size, most in zip(needs.workgroup_size, largest, strict=True)):
            lacking.append(f"maxComputeWorkGroupSize of {needs.workgroup_size} (it has {largest})")
        return lacking
