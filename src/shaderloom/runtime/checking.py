"""A checked device's part: the buffers that instrumented modules use, and what they report."""

import sys
import zlib
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from shaderloom import source_lines
from shaderloom.core.errors import CheckError
from shaderloom.instrumentation import (
    LOG_WORDS,
    RECORD_WORDS,
    Finding,
    Instrumented,
    Line,
    Options,
    trace,
)
from shaderloom.registry.interface import Binding
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.address_table import SPARE_BYTES, TABLE_BYTES, AddressTable
from shaderloom.runtime.context import Context
from shaderloom.runtime.memory import Buffer, HostMemory, Memory
from shaderloom.runtime.specializing import module_for, specialized

_RECORD, _LOG, _SHADOW = "the checks' record", "the printf log", "the shadow of shared memory"
_ADDRESSES = "the table of addresses"
_SHADOW_BYTES = 32 << 20


class Checker:
    def __init__(
        self, context: Context, buffer: Callable[[int], Buffer], host: Callable[..., HostMemory]
    ) -> None:
        self._context, self._buffer, self._host = context, buffer, host
        limit = context.capabilities.limits["maxStorageBufferRange"]
        self._shadow_bytes = min(_SHADOW_BYTES, limit)
        self._bindings: WeakKeyDictionary[Kernel, dict[str, Binding]] = WeakKeyDictionary()
        self._recipes: dict[int, tuple[Kernel, Mapping[int, bytes], Options]] = {}
        """By tag. A module is instrumented again if it reports, which is rare."""
        self._instrumented = lru_cache(4)(self._instrument)
        self._log: Memory | None = None
        self.addresses: AddressTable | None = None
        self.write: Callable[[str], object] = lambda text: sys.stdout.write(text)
        """Takes each line that kernels print."""

    def bindings(self, kernel: Kernel) -> dict[str, Binding]:
        """Those that instrumentation adds, after all of the kernel's own."""
        if kernel not in self._bindings:
            names = [_RECORD]
            names += [_LOG] * (b"NonSemantic.DebugPrintf" in kernel.spirv())
            names += [_SHADOW] * bool(kernel.needs.shared_bytes)
            names += [_ADDRESSES] * ("bufferDeviceAddress" in kernel.needs.features)
            own = [(each.set, each.binding) for each in kernel.interface.bindings]
            last_set, last = max(own, default=(0, -1))
            self._bindings[kernel] = {
                name: Binding(name, last_set, number, "storage_buffer", True, True, stride=4)
                for number, name in enumerate(names, last + 1)
            }
        return self._bindings[kernel]

    def scratch(self, kernel: Kernel) -> list[Memory]:
        """The memories of its added bindings, but for the record, which comes first."""
        names, memories = self.bindings(kernel), list[Memory]()
        if _LOG in names:
            if self._log is None:
                log = self._host(4 * LOG_WORDS, readback=True)
                self._log_words = log.borrow().view(np.uint32)
                self._log_words[:] = 0
                self._log = log
            memories.append(self._log)
        if _SHADOW in names:
            memories.append(self._shadow)
        if _ADDRESSES in names:
            self.addresses = self.addresses or AddressTable(
                self._context, self._host(TABLE_BYTES), self._buffer(SPARE_BYTES)
            )
            memories.append(self.addresses.memory)
        return memories

    @cached_property
    def _shadow(self) -> Memory:
        return self._buffer(self._shadow_bytes)

    def module(
        self, kernel: Kernel, constants: Mapping[int, bytes], workgroup: tuple[int, int, int]
    ) -> "array[int]":
        # A tag that follows from the content lets the driver's cache serve the next process.
        key = kernel.name, kernel.path, kernel.digest, sorted(constants.items())
        tag = zlib.crc32(repr(key).encode()) or 1
        slots = {name: (each.set, each.binding) for name, each in self.bindings(kernel).items()}
        operands = {(each.set, each.binding): each.name for each in kernel.interface.bindings}
        options = Options(
            tag,
            workgroup,
            operands,
            record=slots[_RECORD],
            log=slots.get(_LOG),
            shadow=slots.get(_SHADOW),
            shadow_words=self._shadow_bytes // 4,
            address_table=slots.get(_ADDRESSES),
        )
        self._recipes[tag] = kernel, constants, options
        return self._instrument(tag).words

    def _instrument(self, tag: int) -> Instrumented:
        kernel, constants, options = self._recipes[tag]
        code = module_for(kernel, self._context.capabilities)
        return Instrumented(specialized(code, constants), options)

    def error_of(self, record: Sequence[int]) -> CheckError | None:
        if not (finding := Finding.read(record[:RECORD_WORDS])):
            return None
        kernel, module = self._recipes[finding.tag][0], self._instrumented(finding.tag)
        site, with_lines = module.sites[finding.site], source_lines.module_with_lines(kernel)
        places = trace(site, kernel.spirv(), with_lines)
        lines = [f"{kernel.name} {site.describe(finding.details)}.", *_quoted(kernel, places)]
        lines.append(f"  in {module.invocation(finding)}")
        if other := module.other_site(finding):
            lines += [
                "The other's write is",
                *_quoted(kernel, trace(other, kernel.spirv(), with_lines)),
            ]
        if places and not isinstance(places[0], Line):
            lines.append(source_lines.ADVICE)
        return CheckError("\n".join(lines))

    def print_log(self) -> None:
        """Print and clear what kernels have logged. The device must be idle."""
        if self._log is None or not (used := int(self._log_words[0])):
            return
        words = self._log_words[1 : 1 + used].tolist()
        self._log_words[: 1 + used] = 0
        at = 0
        while at < len(words) and words[at]:
            site = self._instrumented(words[at]).sites[words[at + 1]]
            at += 2 + site.words
            self.write(site.describe(words[at - site.words : at]).removesuffix("\n") + "\n")
        if at < used:
            self.write("(Later prints were dropped: the log holds 1 MiB between two waits.)\n")


def _quoted(kernel: Kernel, places: Sequence[Line | str]) -> Iterator[str]:
    for depth, place in enumerate(places):
        if isinstance(place, str):
            yield f"  {'called from' if depth else 'in'} {place}()"
            continue
        path = source_lines.path_of(kernel, place.file)
        yield f"  {'called from' if depth else 'at'} {path}:{place.number}"
        if place.text:
            yield f"    {place.text}"
