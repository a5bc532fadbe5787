"""The one door to Vulkan: loading it, building its structs and checking its results.

Only the C declarations of the `vulkan` package are used. Its wrappers are ten times slower, free
nested structs too early, and find a loader only on the library path.
"""

import functools
import importlib.util
import operator
import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from shaderloom.core.errors import DeviceError, DeviceLostError, OutOfMemoryError

CData = Any

_NO_MEMORY = ("MEMORY", "FRAGMENT", "TOO_MANY_OBJECTS")


class Api:
    """Vulkan's functions are in `lib`, and its constants in `vk`."""

    def __init__(self, ffi: Any, lib: Any) -> None:
        self.ffi, self.null = ffi, ffi.NULL
        self.lib = self.vk = lib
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
        # The destructor only holds `kept`. One in Python could swallow a Ctrl-C.
        return self.ffi.gc(pointer, functools.partial(operator.is_, kept))


@functools.cache
def load_api() -> Api:
    """Open the Vulkan loader: the one that `SHADERLOOM_VULKAN_LOADER` names, else the system's."""
    ffi = _declarations()
    if chosen := os.environ.get("SHADERLOOM_VULKAN_LOADER"):
        try:
            return _open(ffi, chosen)
        except OSError as error:
            raise DeviceError(
                f"SHADERLOOM_VULKAN_LOADER names a library that cannot be loaded: {error}"
            ) from None
    for name in loader_names():
        with suppress(OSError):
            return _open(ffi, name)
    raise DeviceError(
        f"No Vulkan 1.1 loader was found. {_remedy('libvulkan1', 'libvulkan-loader')} "
        "SHADERLOOM_VULKAN_LOADER names a loader that is not on the library path."
    )


def loader_names() -> list[str]:
    """Where this platform keeps a loader, in the order to try."""
    system = sys.platform
    if system == "win32":
        return ["vulkan-1.dll", str(Path(sys.prefix, "Library", "bin", "vulkan-1.dll"))]
    if system != "darwin":
        return ["libvulkan.so.1", f"{sys.prefix}/lib/libvulkan.so.1", "libvulkan.so"]
    # macOS searches none of these by itself. MoltenVK also works with no loader in front of it.
    roots = (os.environ.get("VULKAN_SDK"), sys.prefix, "/opt/homebrew", "/usr/local")
    folders = ["", *(f"{root}/lib/" for root in roots if root)]
    return [each + name for name in ("libvulkan.1.dylib", "libMoltenVK.dylib") for each in folders]


def _declarations() -> Any:
    """Return the package's `ffi` without importing the package, which would open a loader."""
    package = importlib.util.find_spec("vulkan")
    folders = package and package.submodule_search_locations
    spec = PathFinder.find_spec("_vulkancache", folders) if folders else None
    if spec is None or spec.loader is None:
        raise DeviceError("The vulkan package is missing. Run `pip install vulkan==1.3.275.1`.")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ffi


def _open(ffi: Any, name: str) -> Api:
    lib = ffi.dlopen(name)
    try:
        ffi.addressof(lib, "vkEnumerateInstanceVersion")
    except ffi.error:
        raise OSError(f"{name} is not a loader of Vulkan 1.1 or newer.") from None
    return Api(ffi, lib)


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
