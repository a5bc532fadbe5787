"""A library as a C99 header and source.

Only the prefix and the names in push structs become identifiers. All others are escaped strings.
"""

import math
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from shaderloom.build.embedding.launches import describe_family
from shaderloom.build.embedding.push_structs import push_structs
from shaderloom.build.publishing import EMITTED_MARK
from shaderloom.core.capabilities import Needs
from shaderloom.core.descriptions import VERSION
from shaderloom.core.dtypes import DType
from shaderloom.core.features import extensions_for
from shaderloom.registry import Kernel
from shaderloom.registry.interface import (
    DESCRIPTOR_TYPES,
    Binding,
    Interface,
    Member,
    SpecializationConstant,
)
from shaderloom.registry.manifest import Manifest

_FLOAT_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}
_UNSAFE_BYTE = re.compile(rb"[^\w .=+-]")
_WORDS_IN_A_LINE = 16
_RANKINGS = """\
static const struct {
    const char *device_name;
    size_t ranked; /* the first of them are best first, and the rest were rejected */
    size_t count;
    const uint32_t *kernels;
} rankings[] = {"""


def emit_c(manifest: Manifest, prefix: str, read: Callable[[str], bytes]) -> dict[str, bytes]:
    """Return both files by name. `read` gives the module that has a digest."""
    writer = _Writer()
    modules = {digest: writer.module(read(digest)) for digest in manifest.digests}
    by_family = {family: manifest.kernels(family) for family in manifest.families}
    kernels = [kernel for own in by_family.values() for kernel in own]
    rows = [writer.kernel(kernel, modules[kernel.digest]) for kernel in kernels]
    places = {kernel.name: place for place, kernel in enumerate(kernels)}
    rankings = [
        writer.ranking(device, [places[name] for name in each.names], len(each.best_first))
        for device, own in manifest.winners.items()
        for each in own
    ]
    extensions = [writer.extensions(kernel.needs) for kernel in kernels]
    families = [writer.family(name, describe_family(manifest, name)) for name in manifest.families]
    library = writer.library(families, modules.values())
    source = [
        f'#include "{prefix}.h"\n\n#include <string.h>\n',
        _fixed_text("library.c", prefix),
        *writer.definitions,
        f"\nstatic const struct shaderloom_library library = {library};",
        "\nstatic const shaderloom_kernel table[] = {",
        *(f"    {row}," for row in rows),
        "    {.name = NULL},\n};\n",
        "static const char *const *const extensions[] = {",
        *(f"    {names}," for names in extensions),
        "    NULL,\n};\n",
        _RANKINGS,
        *(f"    {row}," for row in rankings),
        "    {NULL, 0, 0, NULL},\n};\n",
        _fixed_text("lookup.c", prefix),
    ]
    structs = push_structs(prefix, by_family)
    header = _fixed_text("header.h", prefix).replace("/* STRUCTS */\n", structs)
    texts = {f"{prefix}.h": header, f"{prefix}.c": "\n".join(source)}
    return {name: EMITTED_MARK + text.encode() for name, text in texts.items()}


def _fixed_text(name: str, prefix: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8").replace("PREFIX", prefix)


def _string(text: str | None) -> str:
    if text is None:
        return "NULL"
    content = text.encode(errors="replace")
    return '"{}"'.format(_UNSAFE_BYTE.sub(lambda m: b"\\%03o" % m[0][0], content).decode())


def _braced(*fields: object) -> str:
    return "{" + ", ".join(str(int(f) if isinstance(f, bool) else f) for f in fields) + "}"


def _selector(key: str, value: object) -> str:
    return f"{key}={str(value).lower() if isinstance(value, bool) else value}"


def _float_bits(number: float, scalar: str) -> int:
    if scalar == "bfloat16":
        bits = _float_bits(number, "float32")
        return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    try:
        return int.from_bytes(struct.pack(_FLOAT_FORMATS[scalar], number), "little")
    except OverflowError:
        return _float_bits(math.inf if number > 0 else -math.inf, scalar)


def _constant(constant: SpecializationConstant, value: Any) -> str:
    number, scalar = value.code if isinstance(value, DType) else value, constant.scalar
    width = 32 if scalar == "bool" else int(scalar.rpartition("t")[2])
    bits = _float_bits(float(number), scalar) if "float" in scalar else int(number) % (1 << width)
    held = f"{{.u{width} = {bits:#x}u}}"
    return _braced(_string(constant.name), _string(scalar), constant.id, width // 8, held)


class _Writer:
    """Collects the arrays that the table of kernels points to. Equal ones are defined once."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._interfaces: dict[int, str] = {}

    def _define(self, element: str, body: str) -> str:
        name = f"data{len(self.definitions)}"
        self.definitions.append(f"static const {element} {name}[] = {{{body}}};")
        return name

    def _array(self, element: str, items: Iterable[object]) -> str:
        key = element, ", ".join(map(str, items))
        if key[1] and key not in self._names:
            self._names[key] = self._define(*key)
        return self._names.get(key, "NULL")

    def _counted(self, element: str, items: Sequence[str]) -> str:
        return f"{len(items)}, {self._array(element, items)}"

    def _strings(self, texts: Iterable[str]) -> str:
        return self._array("char *const", [*map(_string, texts), "NULL"])

    def _words(self, code: bytes) -> str:
        words = list(map(str, struct.unpack(f"<{len(code) // 4}I", code)))
        starts = range(0, len(words), _WORDS_IN_A_LINE)
        lines = "".join(f"\n{','.join(words[at : at + _WORDS_IN_A_LINE])}," for at in starts)
        return self._define("uint32_t", lines + "\n")

    def module(self, code: bytes) -> str:
        name = self._words(code)
        return f"{name}, sizeof {name}"

    def family(self, name: str, description: bytes) -> str:
        words = self._words(description) if description else "NULL"
        return _braced(_string(name), words, len(description) // 4)

    def library(self, families: Sequence[str], modules: Iterable[str]) -> str:
        return _braced(
            VERSION,
            self._counted("struct shaderloom_family", families),
            self._counted("struct shaderloom_module", [*map(_braced, modules)]),
        )

    def _members(self, members: Sequence[Member]) -> str:
        rows = [
            _braced(
                _string(member.name),
                _string(member.scalar),
                member.offset,
                len(member.shape),
                self._array("uint32_t", member.shape),
                self._array("uint32_t", member.strides),
            )
            for member in members
        ]
        return self._counted("shaderloom_member", rows)

    def _binding(self, binding: Binding) -> str:
        return _braced(
            _string(binding.name),
            binding.set,
            binding.binding,
            DESCRIPTOR_TYPES[binding.kind],
            binding.reads,
            binding.writes,
            binding.size,
            binding.stride,
            binding.dimensions,
            _string(binding.image_format),
            self._members(binding.members),
        )

    def _interface(self, interface: Interface) -> str:
        if id(interface) not in self._interfaces:
            defaults = [_constant(constant, constant.default) for constant in interface.constants]
            row = _braced(
                self._counted("shaderloom_binding", [*map(self._binding, interface.bindings)]),
                interface.push_bytes,
                self._members(interface.push_constants),
                self._counted("shaderloom_constant", defaults),
            )
            self._interfaces[id(interface)] = self._array("shaderloom_interface", [row])
        return self._interfaces[id(interface)]

    def extensions(self, needs: Needs) -> str:
        names = (*needs.extensions, *needs.optional_features)
        return self._strings(extensions_for(names, needs.vulkan))

    def ranking(self, device: str, places: Sequence[int], ranked: int) -> str:
        return _braced(_string(device), ranked, self._counted("uint32_t", [*map(str, places)]))

    def kernel(self, kernel: Kernel, module: str) -> str:
        needs, values = kernel.needs, kernel.constants
        constants = [
            _constant(constant, values[constant.name])
            for constant in kernel.interface.constants
            if constant.name in values
        ]
        return _braced(
            _string(kernel.name),
            _string(kernel.family),
            self._strings(_selector(*item) for item in {**kernel.axes, **values}.items()),
            kernel.priority,
            module,
            self._interface(kernel.interface),
            self._counted("shaderloom_constant", constants),
            _braced(*needs.workgroup_size),
            needs.shared_bytes,
            needs.subgroup_size or 0,
            needs.vulkan[0] << 22 | needs.vulkan[1] << 12,
            self._strings(sorted((*needs.features, *needs.optional_features))),
        )
