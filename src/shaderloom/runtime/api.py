"""The one door to Vulkan: loading it, building its structs and checking its results.

Only the raw `lib` and `ffi` of the `vulkan` package are used. Its wrappers are ten times slower,
and free nested structs too early.
"""

import ctypes
import functools
import os
import sys
from typing import Any

from shaderloom.core.errors import DeviceError, DeviceLostError, OutOfMemoryError

CData = Any

_NO_MEMORY = ("MEMORY", "FRAGMENT", "TOO_MANY_OBJECTS")


class Api:
    """Vulkan's functions are in `lib`, and its constants in `vk`."""

    def __init__(self, package: Any) -> None:
        self.vk = package
        self.lib = package.lib
        self.ffi = package.ffi
        self.null = package.ffi.NULL
        self._structure_types: dict[str, int] = {
            name.removeprefix("VK_STRUCTURE_TYPE").replace("_", ""): value
            for name, value in self.ffi.typeof("VkStructureType").relements.items()
        }
        self._members: dict[str, dict[str, Any]] = {}

    def call(self, name: str, *arguments: Any, function: CData = None) -> int:
        """Call a function that returns a `VkResult`, and raise if that is an error."""
        result: int = (function or getattr(self.lib, name))(*arguments)
        if result >= 0:
            return result
        reason = self.ffi.typeof("VkResult").elements.get(result, f"VkResult {result}")
        if reason == "VK_ERROR_DEVICE_LOST":
            raise DeviceLostError(f"The device was lost in {name}. Close it and open a new one.")
        if any(word in reason for word in _NO_MEMORY):
            raise OutOfMemoryError(f"Memory ran out in {name} ({reason}).")
        if reason == "VK_ERROR_INCOMPATIBLE_DRIVER":
            raise no_driver()
        raise DeviceError(f"{name} failed with {reason}.")

    def enumerate(
        self, name: str, item: str, *arguments: Any, function: CData = None
    ) -> list[CData]:
        """Return a pointer to each item that an enumerating function lists."""
        count = self.ffi.new("uint32_t *")
        self.call(name, *arguments, count, self.null, function=function)
        items = self.ffi.new(f"{item}[]", count[0])
        if structure_type := self.structure_type(item):
            for each in items:
                each.sType = structure_type
        if count[0]:
            self.call(name, *arguments, count, items, function=function)
        return [self._keeping(items + index, items) for index in range(count[0])]

    def members(self, name: str) -> dict[str, Any]:
        """Return the C type of each member of a struct."""
        if name not in self._members:
            self._members[name] = {key: field.type for key, field in self.ffi.typeof(name).fields}
        return self._members[name]

    def structure_type(self, name: str) -> int | None:
        return self._structure_types.get(name.removeprefix("Vk").upper())

    def struct(self, name: str, /, **values: Any) -> CData:
        """Return a pointer to a new struct, which keeps alive all that it points to.

        `sType` is filled in. A pointer member takes a list, and a string member takes bytes.
        """
        pointer = self.ffi.new(f"{name} *")
        members = self.members(name)
        if structure_type := self.structure_type(name):
            pointer.sType = structure_type
        kept = list(values.values())
        for key, value in values.items():
            member = members[key]
            if member.kind == "pointer" and isinstance(value, bytes):
                value = self.ffi.new("char[]", value)
            elif member.kind == "pointer" and isinstance(value, list):
                items = [self._by_value(member.item, item) for item in value]
                value = self.ffi.new(self.ffi.getctype(member.item, "[]"), items)
            kept.append(value)
            setattr(pointer, key, self._by_value(member, value))
        return self._keeping(pointer, kept)

    def strings(self, names: list[str]) -> list[CData]:
        return [self.ffi.new("char[]", name.encode()) for name in names]

    def text(self, characters: CData) -> str:
        return str(self.ffi.string(characters), errors="replace")

    def number(self, handle: CData) -> int:
        return int(self.ffi.cast("uint64_t", handle))

    def _by_value(self, wanted: Any, value: Any) -> Any:
        return value[0] if wanted.kind == "struct" and isinstance(value, self.ffi.CData) else value

    def _keeping(self, pointer: CData, kept: object) -> CData:
        return self.ffi.gc(pointer, lambda _: kept)


@functools.cache
def load_api() -> Api:
    """Open the Vulkan loader: the one that `SHADERLOOM_VULKAN_LOADER` names, else the system's."""
    if chosen := os.environ.get("SHADERLOOM_VULKAN_LOADER"):
        try:
            ctypes.CDLL(chosen)
        except OSError as error:
            raise DeviceError(
                f"SHADERLOOM_VULKAN_LOADER names a library that cannot be loaded: {error}"
            ) from None
    try:
        import vulkan
    except ImportError as error:
        raise DeviceError(
            f"The vulkan package cannot be imported ({error}). Run `pip install vulkan`."
        ) from None
    except OSError:
        remedy = _remedy("libvulkan1", "libvulkan-loader")
        raise DeviceError(
            f"No Vulkan loader was found. {remedy} "
            "SHADERLOOM_VULKAN_LOADER names a loader that is not on the library path."
        ) from None
    return Api(vulkan)


def no_driver() -> DeviceError:
    remedy = _remedy("mesa-vulkan-drivers", "mesa-lavapipe")
    overrides = [name for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES") if os.environ.get(name)]
    hint = "".join(f" Check {name}, which is {os.environ[name]}." for name in overrides)
    return DeviceError(f"No Vulkan driver offers a Vulkan 1.1 compute device. {remedy}{hint}")


def _remedy(debian: str, conda: str) -> str:
    return {
        "darwin": "Run `brew install vulkan-loader molten-vk`.",
        "win32": "Install the newest driver for your GPU.",
    }.get(sys.platform, f"Run `apt install {debian}` or `conda install -c conda-forge {conda}`.")
