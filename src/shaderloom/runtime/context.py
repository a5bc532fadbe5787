"""The logical device, and the ledger of every Vulkan object made from it."""

import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import DeviceError, DeviceLostError
from shaderloom.core.features import extensions_of, is_promoted
from shaderloom.runtime import statistics
from shaderloom.runtime.adapters import Adapter
from shaderloom.runtime.api import CData
from shaderloom.runtime.features import FeatureChain

_PORTABILITY = "VK_KHR_portability_subset"


@dataclass(frozen=True)
class Stats:
    """What a device has done since it was opened, and what it holds now."""

    dispatches: int
    barriers: int
    submits: int
    handles: Mapping[str, int]
    """Live Vulkan objects by kind, such as `Buffer` and `Pipeline`."""
    device_bytes: int
    """Device memory taken from the driver."""
    used_bytes: int
    """The part of `device_bytes` that is handed out."""
    host_bytes: int
    """Mapped memory taken from the driver, for staging and for `host_memory`."""


class Pin:
    """While one is alive, a NumPy array may point into mapped memory."""


class Context:
    def __init__(
        self, adapter: Adapter, capabilities: Capabilities, wants_statistics: bool
    ) -> None:
        self.adapter, self.capabilities = adapter, capabilities
        self.api = api = adapter.api
        self.lock = threading.RLock()
        self.inherited = False
        """Whether it belongs to the process that this one was forked from."""
        self._dropped: deque[weakref.ref[Any]] = deque()
        self._releases: dict[int, tuple[weakref.ref[Any], Callable[[Any], object], Any]] = {}
        self.exposed: dict[tuple[int, int], tuple[Any, weakref.ref[Any]]] = {}
        """By start and size, the block and the allocation of buffers whose address was taken."""
        self.dispatches = self.barriers = self.submits = 0
        self._refusal: tuple[type[DeviceError], str] | None = None
        self._objects: dict[int, tuple[str, CData]] = {}
        self._pin: weakref.ref[Pin] | None = None

        self.features, hardware = capabilities.features, adapter.capabilities
        """Those that are enabled. Where subgroups could vary, they hold the size steady."""
        if len(hardware.subgroup_sizes) > 1:
            self.features |= hardware.features & {"subgroupSizeControl", "computeFullSubgroups"}
        chain = FeatureChain(api, adapter.version, adapter.extensions, self.features)
        wanted = extensions_of(self.features).union(capabilities.extensions or (), [_PORTABILITY])
        wanted &= adapter.extensions
        extensions = sorted(name for name in wanted if not is_promoted(name, adapter.version))
        self.has_statistics = wants_statistics and statistics.EXTENSION in adapter.extensions
        if self.has_statistics:
            extensions.append(statistics.EXTENSION)
            chain.link(statistics.feature(api))
        queue = api.struct(
            "VkDeviceQueueCreateInfo",
            queueFamilyIndex=adapter.queue_family,
            queueCount=1,
            pQueuePriorities=[1.0],
        )
        info = api.struct(
            "VkDeviceCreateInfo",
            pNext=chain.head,
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=api.strings(extensions),
        )
        device, queues = adapter.instance.device, api.ffi.new("VkQueue *")
        adapter.instance.create("vkCreateDevice", adapter.handle, info, api.null, device)
        api.lib.vkGetDeviceQueue(device[0], adapter.queue_family, 0, queues)
        self.handle, self.queue = device[0], queues[0]

    def check(self) -> None:
        """Raise if the device is closed or lost."""
        if self._refusal:
            raise self._refusal[0](self._refusal[1])

    def refuse(self, error: type[DeviceError], message: str) -> None:
        """Make every later use raise."""
        self._refusal = error, message

    def call(self, name: str, *arguments: Any, function: CData = None) -> int:
        try:
            return self.api.call(name, *arguments, function=function)
        except DeviceLostError as error:
            self.refuse(DeviceLostError, str(error))
            raise

    def call_once(self, result: list[int], name: str, *arguments: Any) -> None:
        """Make a call that must not be repeated, unless `result` shows that it has been made."""

        def once(*arguments: Any) -> int:
            if not result:
                # Calling and noting are one step of the interpreter, which Ctrl-C cannot split.
                result.extend(starmap(getattr(self.api.lib, name), (arguments,)))
            return result[0]

        self.call(name, *arguments, function=once)

    def on_drop(self, owner: object, release: Callable[[Any], object], what: Any) -> None:
        """Have `collect` call `release(what)` once `owner` is gone; again, if that is interrupted.

        A finalizer in Python would run at any moment, and would swallow a Ctrl-C that came then.
        """
        reference = weakref.ref(owner, self._dropped.append)
        self._releases[id(reference)] = reference, release, what

    def collect(self) -> None:
        """Release what has been dropped."""
        dropped, releases = self._dropped, self._releases
        while dropped:
            if entry := releases.get(key := id(dropped[0])):
                entry[1](entry[2])
                del releases[key]
            dropped.popleft()

    def create(self, kind: str, /, **members: Any) -> CData:
        """Make a `Vk<kind>` from these members of its create info."""
        info = self.api.struct(f"Vk{kind}CreateInfo", **members)
        return self.create_with(f"vkCreate{kind}", kind, info)

    def create_with(self, function: str, kind: str, *arguments: Any) -> CData:
        created = self.api.ffi.new(f"Vk{kind} *")
        handle = None
        try:
            self.call(function, self.handle, *arguments, self.api.null, created)
            handle = created[0]
            # By identity, since a driver may give two objects the same handle.
            self._objects[id(handle)] = kind, handle
        except BaseException as error:
            # A Ctrl-C that came while the driver was at work is raised after it has succeeded.
            if created[0] and not isinstance(error, DeviceError):
                handle = handle or created[0]
                self._objects[id(handle)] = kind, handle
                self.destroy(handle)
            raise
        return handle

    def destroy(self, *handles: CData) -> None:
        """Destroy those that are not destroyed yet."""
        for key in map(id, handles):
            if key in self._objects:
                kind, _ = self._objects[key]
                name = "vkFreeMemory" if kind == "DeviceMemory" else f"vkDestroy{kind}"
                # Forgetting and destroying are one step, as in `call_once`.
                forgotten = map(itemgetter(1), map(self._objects.pop, [key]))
                list(map(getattr(self.api.lib, name), [self.handle], forgotten, [self.api.null]))

    def handles(self) -> Counter[str]:
        return Counter(kind for kind, _ in self._objects.values())

    def pin(self) -> Pin:
        pin = (self._pin and self._pin()) or Pin()
        self._pin = weakref.ref(pin)
        return pin

    def close(self, mapped: list[CData]) -> None:
        """Destroy everything. The `mapped` memory stays for as long as an array points into it."""
        if pin := self._pin and self._pin():
            self._destroy_all(but=mapped)
            weakref.finalize(pin, self._finish)
        else:
            self._finish()

    def _destroy_all(self, but: list[CData]) -> None:
        spared = set(map(id, but))
        for key, (_, handle) in reversed(list(self._objects.items())):
            if key not in spared:
                self.destroy(handle)

    def _finish(self) -> None:
        if self.inherited:
            return
        self._destroy_all(but=[])
        self.adapter.instance.close()
