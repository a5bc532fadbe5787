"""The kernel libraries that a saved program carries, so that it needs no compiler."""

import hashlib
import json
import lzma
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from shaderloom.core.errors import LibraryError
from shaderloom.registry import Kernel, Registry
from shaderloom.registry.manifest import Entry, Manifest, Record, write_manifest

_MAX_BYTES = 1 << 29
_LAUNCHERS_AND_KERNELS = ("ops", "graph/fusion", "variants", "shader_templates")


@cache
def release_digest() -> str:
    """Names the operators and the standard kernels, which work only with each other."""
    digest = hashlib.sha256()
    for folder in _LAUNCHERS_AND_KERNELS:
        for path in sorted((Path(__file__).parents[1] / folder).rglob("*"), key=Path.as_posix):
            if path.suffix in (".py", ".yaml", ".glsl"):
                digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class _EmbeddedKernel(Kernel):
    code: bytes = field(default=b"", repr=False)

    def spirv(self) -> bytes:
        if hashlib.sha256(self.code).hexdigest() != self.digest:
            raise LibraryError(f"The module of {self.name} in {self.path} is damaged.")
        return self.code


class EmbeddedLibrary(Manifest):
    """Unpacks what `pack` made, in memory."""

    def __init__(self, path: Path, packed: bytes, standard: bool = False) -> None:
        self.packed, self.standard = packed, standard
        unpacker = lzma.LZMADecompressor(memlimit=_MAX_BYTES)
        content = unpacker.decompress(packed, _MAX_BYTES)
        if not unpacker.eof:
            raise ValueError("a library is cut short, or too large")
        index, manifest, modules = content.split(b"\n", 2)
        self._modules: Mapping[str, bytes] = {
            digest: modules[start:end] for digest, (start, end) in json.loads(index).items()
        }
        self._embedded: dict[str, Kernel] = {}
        super().__init__(path, manifest)

    def kernel(self, entry: Entry) -> Kernel:
        if entry.name not in self._embedded:
            plain = super().kernel(entry)
            given: dict[str, Any] = vars(plain) | {"path": self.folder}
            code = self._modules.get(plain.digest, b"")
            self._embedded[entry.name] = _EmbeddedKernel(**given, code=code)
        return self._embedded[entry.name]


def pack(kernels: Iterable[tuple[Kernel, int]]) -> bytes:
    """An xz stream: a line that locates the modules, a line of manifest, and the modules."""
    records, index, modules = [], {}, bytearray()
    names = [each.name for each in fields(Record) if each.name not in ("priority", "skipped")]
    for kernel, priority in kernels:
        records.append(Record(**{name: getattr(kernel, name) for name in names}, priority=priority))
        if kernel.digest not in index:
            code = kernel.spirv()
            index[kernel.digest] = len(modules), len(modules) + len(code)
            modules += code
    content = b"%s\n%s%s" % (json.dumps(index).encode(), write_manifest(records), modules)
    return lzma.compress(content, preset=1)


@lru_cache(maxsize=4)
def pack_library(library: Manifest) -> bytes:
    if isinstance(library, EmbeddedLibrary):
        return library.packed
    entries = [entry for family in library.families for entry in library.entries(family)]
    return pack((library.kernel(entry), entry.priority) for entry in entries)


def is_standard(library: Manifest) -> bool:
    if isinstance(library, EmbeddedLibrary):
        return library.standard
    return library.folder == Registry.standard().manifests[0].folder
