"""Physical devices: what each offers, and which one to take."""

import os
import re
from contextlib import closing
from typing import Any

from shaderloom.core.capabilities import KINDS, Capabilities, CooperativeMatrix
from shaderloom.core.drivers import find_driver
from shaderloom.core.errors import ArgumentError, DeviceError
from shaderloom.core.features import COMPONENT_TYPES, FLOAT_CONTROLS, SUBGROUP_BITS
from shaderloom.runtime.api import CData, no_driver
from shaderloom.runtime.features import FeatureChain
from shaderloom.runtime.instance import Instance
from shaderloom.runtime.weakening import weaken

_KINDS = dict(enumerate(KINDS))
_PREFERENCE = ("discrete", "integrated", "virtual", "lavapipe", "cpu", "other")


class Adapter:
    """One physical device, with all that it offers."""

    def __init__(self, instance: Instance, handle: CData) -> None:
        self.instance, self.handle = instance, handle
        self.api = api = instance.api
        own = api.struct("VkPhysicalDeviceProperties")
        api.lib.vkGetPhysicalDeviceProperties(handle, own)
        self.properties = own
        self.version = min(
            (own.apiVersion >> 22 & 127, own.apiVersion >> 12 & 1023), instance.version
        )
        self.queue_family, self.timestamp_bits = self._compute_queue()
        self.usable = self.version >= (1, 1) and self.queue_family is not None
        if not self.usable:
            return

        found = api.enumerate(
            "vkEnumerateDeviceExtensionProperties", "VkExtensionProperties", handle, api.null
        )
        self.extensions = {api.text(extension.extensionName) for extension in found}
        self.largest_allocation: int = self._query("Maintenance3").maxMemoryAllocationSize
        if sizes := self._query("Maintenance4", (1, 3), "VK_KHR_maintenance4"):
            self.largest_allocation = min(self.largest_allocation, sizes.maxBufferSize)
        subgroup = self._query("Subgroup")
        features = self._features(subgroup)
        control = self._query("SubgroupSizeControl", (1, 3), "VK_EXT_subgroup_size_control")
        self.sizes_subgroups = "subgroupSizeControl" in features and bool(
            control.requiredSubgroupSizeStages & api.vk.VK_SHADER_STAGE_COMPUTE_BIT
        )
        self.most_subgroups: int = control.maxComputeWorkgroupSubgroups if control else 0

        name, driver = api.text(own.deviceName), self._driver()
        subgroup_sizes = [subgroup.subgroupSize]
        if self.sizes_subgroups:
            least, most = control.minSubgroupSize, control.maxSubgroupSize
            subgroup_sizes += [1 << n for n in range(8) if least <= 1 << n <= most]
            if (preferred := find_driver(driver, name).subgroup_size) in subgroup_sizes:
                subgroup_sizes.insert(0, preferred)
        offered = Capabilities(
            name=name,
            vulkan=self.version,
            features=frozenset(features),
            limits=self._limits(),
            subgroup_sizes=tuple(dict.fromkeys(subgroup_sizes)),
            cooperative_matrices=self._matrices() if "cooperativeMatrix" in features else (),
            kind=_KINDS.get(own.deviceType, "other"),
            driver=driver,
            extensions=frozenset(self.extensions),
        )
        self.capabilities = weaken(offered, (), {})

    def rank(self) -> tuple[int, list[int]]:
        """Sort best first: real GPUs, then lavapipe from the newest on, then the rest."""
        if self.capabilities.name.startswith("llvmpipe"):
            release = re.findall(r"\d+", self.capabilities.driver)[:3]
            return _PREFERENCE.index("lavapipe"), [-int(number) for number in release]
        return _PREFERENCE.index(self.capabilities.kind), []

    def _query(self, what: str, core: tuple[int, int] = (1, 1), extension: str = "") -> CData:
        if self.version < core and extension not in self.extensions:
            return None
        properties = self.api.struct(f"VkPhysicalDevice{what}Properties")
        head = self.api.struct("VkPhysicalDeviceProperties2", pNext=properties)
        self.api.lib.vkGetPhysicalDeviceProperties2(self.handle, head)
        return properties

    def _compute_queue(self) -> tuple[int | None, int]:
        api = self.api
        count = api.ffi.new("uint32_t *")
        api.lib.vkGetPhysicalDeviceQueueFamilyProperties(self.handle, count, api.null)
        families = api.ffi.new("VkQueueFamilyProperties[]", count[0])
        api.lib.vkGetPhysicalDeviceQueueFamilyProperties(self.handle, count, families)
        for index, family in enumerate(families):
            if family.queueFlags & api.vk.VK_QUEUE_COMPUTE_BIT:
                return index, family.timestampValidBits
        return None, 0

    def _features(self, subgroup: CData) -> set[str]:
        vk = self.api.vk
        chain = FeatureChain(self.api, self.version, self.extensions)
        self.api.lib.vkGetPhysicalDeviceFeatures2(self.handle, chain.head)
        features = chain.present()
        if controls := self._query("FloatControls", (1, 2), "VK_KHR_shader_float_controls"):
            features.update(name for name in FLOAT_CONTROLS if getattr(controls, name))
        if subgroup.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
            operations = subgroup.supportedOperations
            features.update(name for name in SUBGROUP_BITS if operations & getattr(vk, name))
        return features

    def _limits(self) -> dict[str, Any]:
        limits = self.properties.limits
        return {
            name: tuple(getattr(limits, name)) if member.kind == "array" else getattr(limits, name)
            for name, member in self.api.members("VkPhysicalDeviceLimits").items()
        }

    def _matrices(self) -> tuple[CooperativeMatrix, ...]:
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        function = self.instance.function(name)
        found = self.api.enumerate(
            name, "VkCooperativeMatrixPropertiesKHR", self.handle, function=function
        )
        matrices = []
        for each in found:
            types = (each.AType, each.BType, each.CType, each.ResultType)
            plain = each.scope == self.api.vk.VK_SCOPE_SUBGROUP_KHR
            if plain and not each.saturatingAccumulation and set(types) <= COMPONENT_TYPES.keys():
                names = (COMPONENT_TYPES[component] for component in types)
                matrices.append(CooperativeMatrix(each.MSize, each.NSize, each.KSize, *names))
        return tuple(dict.fromkeys(matrices))

    def _driver(self) -> str:
        driver = self._query("Driver", (1, 2), "VK_KHR_driver_properties")
        name = self.api.text(driver.driverName) if driver else "unknown"
        number = self.properties.driverVersion
        release = self.api.text(driver.driverInfo) if driver else ""
        return f"{name} {release or f'{number >> 22}.{number >> 12 & 1023}.{number & 4095}'}"


def find_adapters(instance: Instance) -> list[Adapter]:
    """Return the devices that can run kernels, best first."""
    try:
        handles = instance.api.enumerate(
            "vkEnumeratePhysicalDevices", "VkPhysicalDevice", instance.handle
        )
    except DeviceError as error:
        if type(error) is not DeviceError:
            raise
        # The loader answers so when drivers are installed but none finds its hardware.
        raise no_driver() from error
    adapters = [Adapter(instance, handle[0]) for handle in handles]
    if usable := [adapter for adapter in adapters if adapter.usable]:
        return sorted(usable, key=Adapter.rank)
    raise no_driver()


def list_devices() -> list[Capabilities]:
    """Describe each device, best first. `Device(index)` opens the one at that index."""
    with closing(Instance(validate=False)) as instance:
        return [adapter.capabilities for adapter in find_adapters(instance)]


def choose(devices: list[Capabilities], selector: int | str | None) -> int:
    """Return the index that `selector` picks, or else that `SHADERLOOM_DEVICE` does."""
    origin = ""
    if selector is None:
        selector, origin = os.environ.get("SHADERLOOM_DEVICE") or 0, " (from SHADERLOOM_DEVICE)"
    if isinstance(selector, bool) or not isinstance(selector, int | str):
        raise ArgumentError(f"A device is chosen by index or by part of a name, not {selector!r}.")
    wanted = str(selector).strip().casefold()
    # A longer number is part of a name, such as 4090.
    is_index = isinstance(selector, int) or (wanted.isdecimal() and len(wanted) < 3)
    for index, device in enumerate(devices):
        alias = " lavapipe" if device.name.startswith("llvmpipe") else ""
        words = f"{device.name} {device.driver}{alias}".casefold()
        if wanted == str(index) if is_index else wanted in words:
            return index
    listing = "; ".join(f"{index}: {device.name}" for index, device in enumerate(devices))
    raise DeviceError(f"No device matches {selector!r}{origin}. The devices are {listing}.")
