"""Compute pipelines, from their first use to their last, and the driver's cache of them on disk."""

import dataclasses
import hashlib
import math
import weakref
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from shaderloom.core.cache import cache_root
from shaderloom.core.errors import DeviceError, UnsupportedError
from shaderloom.core.features import USES_SUBGROUPS
from shaderloom.core.files import write_atomically
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime import statistics
from shaderloom.runtime.api import Api, CData
from shaderloom.runtime.checking import Checker
from shaderloom.runtime.context import Context
from shaderloom.runtime.layouts import Layout, Layouts
from shaderloom.runtime.specializing import drop_unroll_hints, module_for, specialized

_MAGIC = b"shaderloom pipelines 1\n"
_LARGEST_FILE = 64 << 20
_MAX_FILES = 8
_REQUIRE_FULL_SUBGROUPS = 2  # A stage flag that the `vulkan` package does not name.
# Those that nothing holds are kept as in the 2Q cache (Johnson and Shasha, 1994): a few of the
# newest, and more of those that were wanted again after their release. One may take megabytes.
_KEPT_NEW, _KEPT_RECURRING, _REMEMBERED = 16, 256, 1024
_MEASURE_EVERY = 256


@dataclasses.dataclass(slots=True, weakref_slot=True, eq=False)
class Pipeline:
    """It is destroyed once it has been dropped, and the work recorded until then has ended."""

    handle: CData
    layout: Layout
    constants: Mapping[int, bytes]
    """The bits of the specialization constants that were given, by id."""


class Pipelines:
    def __init__(
        self,
        context: Context,
        defer: Callable[[Callable[[], None]], None],
        checker: Checker | None,
        gathers_statistics: bool,
    ) -> None:
        self.statistics: list[tuple[Kernel, statistics.Statistics]] | None
        self.statistics = [] if gathers_statistics else None
        self._context, self._defer, self.checker = context, defer, checker
        self.layouts = Layouts(context, checker)
        self._live: dict[Hashable, weakref.ref[Pipeline]] = {}
        self._new: deque[Pipeline] = deque(maxlen=_KEPT_NEW)
        self._recurring: deque[Pipeline] = deque(maxlen=_KEPT_RECURRING)
        self._released: deque[int] = deque(maxlen=_REMEMBERED)
        """The hashes of their keys."""
        self._made = 0
        self._cache: CData = None
        self._loaded = b""
        own = context.adapter.properties
        identity = (own.vendorID, own.deviceID, own.driverVersion, bytes(own.pipelineCacheUUID))
        self._identity = repr((*identity, context.capabilities.driver)).encode()
        # A checked device beside an ordinary one must not replace its file.
        name = hashlib.sha256(self._identity + b"checked" * bool(checker)).hexdigest()[:32]
        self._path = cache_root() / "pipelines" / f"{name}.bin"

    def get(self, kernel: Kernel, constants: Mapping[int, bytes]) -> Pipeline:
        """Return the pipeline for these exact bits of the specialization constants, by id."""
        key: tuple[Hashable, ...] = (
            kernel.digest,
            kernel.needs.subgroup_size,
            *sorted(constants.items()),
        )
        if self.checker:
            # Kernels that happen to have one module must each be reported under their own name.
            key += (kernel.name, kernel.path)
        if (known := self._live.get(key)) and (pipeline := known()):
            return pipeline
        recurs = key in self._live or hash(key) in self._released
        self._context.collect()
        pipeline = Pipeline(*self._create(kernel, constants), constants)
        self._context.on_drop(pipeline, partial(self._release, key), pipeline.handle)
        self._live[key] = weakref.ref(pipeline)
        (self._recurring if recurs else self._new).append(pipeline)
        return pipeline

    def _release(self, key: Hashable, handle: CData) -> None:
        self._defer(partial(self._context.destroy, handle))
        if (known := self._live.get(key)) and known() is None:
            del self._live[key]
            self._released.append(hash(key))

    def save(self) -> None:
        """Write the driver's cache if it has grown. A failure only costs time later."""
        if self._cache is None:
            return
        context, ffi = self._context, self._context.api.ffi
        with suppress(OSError, DeviceError):
            size = ffi.new("size_t *", self._cache_bytes())
            if size[0] > _LARGEST_FILE:
                # Entries cannot be evicted one by one, so start again.
                self._path.unlink(missing_ok=True)
            elif size[0] != len(self._loaded):
                space = ffi.new("char[]", size[0])
                context.call("vkGetPipelineCacheData", context.handle, self._cache, size, space)
                data = ffi.buffer(space, size[0])[:]
                self._path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self._path, self._header(data) + data)
                _prune(self._path.parent)

    def _header(self, data: bytes) -> bytes:
        return _MAGIC + hashlib.sha256(self._identity + data).digest()

    def _cache_bytes(self) -> int:
        context, ffi = self._context, self._context.api.ffi
        size = ffi.new("size_t *")
        context.call("vkGetPipelineCacheData", context.handle, self._cache, size, ffi.NULL)
        return int(size[0])

    def _open_cache(self) -> CData:
        self._made += 1
        measures = self._cache is not None and self._made % _MEASURE_EVERY == 0
        if measures and self._cache_bytes() > _LARGEST_FILE:
            # The driver keeps every pipeline's code in it, released or not.
            full, self._cache = self._cache, self._context.create("PipelineCache")
            self._context.destroy(full)
        if self._cache is None:
            length = len(self._header(b""))
            with suppress(OSError), self._path.open("rb") as file:
                # `read` allocates all that it is asked for.
                size = min(self._path.stat().st_size, _LARGEST_FILE)
                header, data = file.read(length), file.read(size)
                self._loaded = data if header == self._header(data) else b""
            self._cache = self._context.create(
                "PipelineCache", initialDataSize=len(self._loaded), pInitialData=self._loaded
            )
        return self._cache

    def _create(self, kernel: Kernel, constants: Mapping[int, bytes]) -> tuple[CData, Layout]:
        context, api = self._context, self._context.api
        workgroup = self._workgroup(kernel, constants)
        flags, chain = self._subgroups(kernel, workgroup)
        layout = self.layouts.layout(kernel)
        # A pipeline that came from the cache would not show how long it takes to compile.
        cache = self._open_cache() if self.statistics is None else api.null
        code, specialization = self._specialize(kernel, constants, workgroup)
        words = api.ffi.from_buffer("uint32_t[]", code)
        module = context.create("ShaderModule", codeSize=4 * len(words), pCode=words)
        try:
            stage = api.struct(
                "VkPipelineShaderStageCreateInfo",
                pNext=chain,
                flags=flags,
                stage=api.vk.VK_SHADER_STAGE_COMPUTE_BIT,
                module=module,
                pName=b"main",
                pSpecializationInfo=specialization,
            )
            info = api.struct(
                "VkComputePipelineCreateInfo",
                flags=statistics.CAPTURE if context.has_statistics else 0,
                stage=stage,
                layout=layout.handle,
            )
            handle = context.create_with("vkCreateComputePipelines", "Pipeline", cache, 1, info)
        except DeviceError as error:
            raise type(error)(f"The driver could not compile {kernel.name}. {error}") from None
        finally:
            context.destroy(module)
        if self.statistics is not None:
            instance = context.adapter.instance
            read = context.has_statistics and statistics.read(instance, context.handle, handle)
            self.statistics.append((kernel, read or {}))
        return handle, layout

    def _specialize(
        self, kernel: Kernel, constants: Mapping[int, bytes], workgroup: tuple[int, int, int]
    ) -> tuple["array[int]", CData]:
        """Return the module for the driver, and the constants that are left for it to set."""
        api, device = self._context.api, self._context.capabilities
        if self.checker:
            code = self.checker.module(kernel, constants, workgroup)
        elif device.traits.needs_folding:
            code = specialized(module_for(kernel, device), constants)
        else:
            return array("I", module_for(kernel, device)), _specialization_info(api, constants)
        if device.traits.needs_folding:
            drop_unroll_hints(code)
        return code, api.null

    def _workgroup(self, kernel: Kernel, constants: Mapping[int, bytes]) -> tuple[int, int, int]:
        """Return the workgroup size under these constants, if the device can run it."""
        interface = kernel.interface
        x, y, z = (
            int.from_bytes(constants[id], "little") if id is not None and id in constants else size
            for id, size in zip(interface.workgroup_size_ids, interface.workgroup_size, strict=True)
        )
        if x * y * z == 0:
            raise UnsupportedError(f"{kernel.name} cannot have the workgroup size {(x, y, z)}.")
        require(self._context, kernel, workgroup_size=(x, y, z))
        return x, y, z

    def _subgroups(self, kernel: Kernel, workgroup: tuple[int, int, int]) -> tuple[int, CData]:
        """Return the stage's flags and its `pNext`."""
        api, adapter, features = self._context.api, self._context.adapter, self._context.features
        required = kernel.needs.subgroup_size
        if not required and USES_SUBGROUPS.isdisjoint(kernel.needs.features):
            return 0, api.null
        size = required or self._context.capabilities.subgroup_sizes[0]
        is_whole = "computeFullSubgroups" in features and workgroup[0] % size == 0
        flags = _REQUIRE_FULL_SUBGROUPS if is_whole else 0
        # Left alone, Intel's driver reports 32 and may run 8 or 16.
        varies = len(adapter.capabilities.subgroup_sizes) > 1
        if not (varies and adapter.sizes_subgroups):
            return flags, api.null
        if math.prod(workgroup) > size * adapter.most_subgroups:
            if not required:
                return 0, api.null
            raise UnsupportedError(
                f"The workgroup of {kernel.name} has more subgroups of {size} than the "
                f"device's maxComputeWorkgroupSubgroups, {adapter.most_subgroups}."
            )
        return flags, api.struct(
            "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=size
        )


def _specialization_info(api: Api, constants: Mapping[int, bytes]) -> CData:
    if not constants:
        return api.null
    entries = [(id, 8 * n, len(bits)) for n, (id, bits) in enumerate(constants.items())]
    data = b"".join(bits.ljust(8, b"\0") for bits in constants.values())
    return api.struct(
        "VkSpecializationInfo",
        mapEntryCount=len(entries),
        pMapEntries=entries,
        dataSize=len(data),
        pData=data,
    )


def require(
    context: Context, kernel: Kernel, workgroup_size: tuple[int, int, int] | None = None
) -> None:
    """Raise unless the device can run the kernel, with its own workgroup size or this one."""
    size = workgroup_size or kernel.needs.workgroup_size
    if lacking := context.capabilities.lacks(
        dataclasses.replace(kernel.needs, workgroup_size=size)
    ):
        raise UnsupportedError(
            f"{kernel.name} cannot run on {context.capabilities.name}, "
            f"which lacks {', '.join(lacking)}."
        )


def _prune(folder: Path) -> None:
    """Drop the caches of devices and drivers that have not been seen for longest."""
    ours = folder.glob("[0-9a-f]" * 32 + ".bin")
    for path in sorted(ours, key=lambda path: path.stat().st_mtime)[:-_MAX_FILES]:
        path.unlink(missing_ok=True)
