"""What a device offers, what a kernel needs, and the gap between the two."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from shaderloom.core.drivers import Driver, find_driver
from shaderloom.core.dtypes import DType
from shaderloom.core.features import extensions_of, is_promoted

KINDS = ("other", "integrated", "discrete", "virtual", "cpu")
"""In the order of VkPhysicalDeviceType."""


@dataclass(frozen=True)
class Needs:
    """What one variant asks of a device."""

    vulkan: tuple[int, int] = (1, 1)
    features: tuple[str, ...] = ()
    subgroup_size: int | None = None
    workgroup_size: tuple[int, int, int] = (1, 1, 1)
    shared_bytes: int = 0
    push_bytes: int = 0
    extensions: tuple[str, ...] = ()
    """Device extensions. One that a later Vulkan took in is not needed there."""
    storage_buffers: int = 0
    uniform_buffers: int = 0
    storage_images: int = 0
    sampled_images: int = 0
    descriptor_sets: int = 0
    optional_features: tuple[str, ...] = ()
    """Float controls that the module declares, and that are dropped where a device lacks them."""

    @cached_property
    def limits(self) -> dict[str, int]:
        """The least that each of a device's limits must be."""
        descriptors = {
            "StorageBuffers": self.storage_buffers,
            "UniformBuffers": self.uniform_buffers,
            "StorageImages": self.storage_images,
            "SampledImages": self.sampled_images,
        }
        scopes = ("maxPerStageDescriptor", "maxDescriptorSet")
        return {
            "maxComputeWorkGroupInvocations": math.prod(self.workgroup_size),
            "maxComputeSharedMemorySize": self.shared_bytes,
            "maxPushConstantsSize": self.push_bytes,
            **{scope + kind: count for scope in scopes for kind, count in descriptors.items()},
            **{f"{scope}Samplers": self.sampled_images for scope in scopes},
            "maxPerStageResources": sum(descriptors.values()),
            "maxBoundDescriptorSets": self.descriptor_sets,
        }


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
    """The sizes that a kernel may require. Any other that uses subgroups gets the first."""
    cooperative_matrices: tuple[CooperativeMatrix, ...] = ()
    kind: str = "other"
    """`discrete`, `integrated`, `virtual`, `cpu` or `other`."""
    driver: str = ""
    """Its name and version."""
    extensions: frozenset[str] | None = None
    """Those that it offers; of an open device, those that are enabled. None is not known."""
    idle_extensions: frozenset[str] = frozenset()
    """Those that an open device offers, and that no library needed when it was opened."""
    like: tuple["Capabilities", ...] = ()
    """The profiles that it has been weakened to."""

    @cached_property
    def traits(self) -> Driver:
        """Its row in the table of drivers, made as careful as those of its profiles."""
        own = find_driver(self.driver, self.name)
        rows = [own, *(profile.traits for profile in self.like)]
        return own._replace(
            registers=min(row.registers for row in rows),
            fast_matrices=all(row.fast_matrices for row in rows),
        )

    def has_extension(self, name: str) -> bool:
        return self.extensions is None or name in self.extensions or is_promoted(name, self.vulkan)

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
        if absent := [name for name in needs.extensions if not self.has_extension(name)]:
            idle = self.idle_extensions.intersection(absent)
            lacking += sorted(set(absent) - extensions_of(lacking) - idle)
            lacking += [
                f"{x} (to enable it, load the library before the device)" for x in sorted(idle)
            ]
        if needs.vulkan > self.vulkan:
            lacking.append("Vulkan {}.{} (it has {}.{})".format(*needs.vulkan, *self.vulkan))
        if needs.subgroup_size and needs.subgroup_size not in self.subgroup_sizes:
            sizes = ", ".join(map(str, self.subgroup_sizes))
            lacking.append(f"subgroup size {needs.subgroup_size} (it has {sizes})")

        lacking += [
            f"{limit} of {amount} (it has {self.limits[limit]})"
            for limit, amount in needs.limits.items()
            if amount > self.limits.get(limit, amount)
        ]
        largest = self.limits["maxComputeWorkGroupSize"]
        if any(size > most for size, most in zip(needs.workgroup_size, largest, strict=True)):
            lacking.append(f"maxComputeWorkGroupSize of {needs.workgroup_size} (it has {largest})")
        return lacking
