"""The kernel libraries inside a saved program, with which it needs no compiler."""

import hashlib
import json
import lzma
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import LibraryError
from shaderloom.registry import Kernel, Registry
from shaderloom.registry.manifest import Manifest, Record, winners_of, write_manifest

_MAX_BYTES, _STEP = 1 << 29, 1 << 20
_OPERATORS_AND_KERNELS = ("ops", "graph/fusion", "variants", "shader_templates")
_compress = lru_cache(maxsize=2)(partial(lzma.compress, preset=2))


@cache
def release_digest() -> str:
    """Names the operators and the standard kernels, which work only with each other."""
    digest = hashlib.sha256()
    for folder in _OPERATORS_AND_KERNELS:
        for path in sorted((Path(__file__).parents[1] / folder).rglob("*"), key=Path.as_posix):
            if path.suffix in (".py", ".yaml", ".glsl"):
                digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class _EmbeddedKernel(Kernel):
    @property
    def code(self) -> bytes | None:
        code: bytes | None = self.library.code.get(self.digest)
        return code

    def spirv(self) -> bytes:
        if self.code is None and self.library.standard:
            # This device needs a family that the one which saved the program did not.
            installed = Registry.standard().lookup(self.name)
            if installed.interface == self.interface:
                return installed.spirv()
        if self.code is None or hashlib.sha256(self.code).hexdigest() != self.digest:
            raise LibraryError(f"The module of {self.name} in {self.path} is missing or damaged.")
        return self.code


class EmbeddedLibrary(Manifest):
    """Unpacks what `pack` made, in memory: the modules in `meanwhile`, if that is given."""

    def __init__(
        self, path: Path, packed: bytes, standard: bool = False, meanwhile: Executor | None = None
    ) -> None:
        self.standard = standard
        unpacker = lzma.LZMADecompressor(memlimit=_MAX_BYTES)
        head = bytearray(unpacker.decompress(packed, _STEP))
        while not (unpacker.eof or unpacker.needs_input) and head.count(b"\n") < 2:
            if len(head) >= _MAX_BYTES:
                raise ValueError("a library is too large")
            head += unpacker.decompress(b"", len(head))
        index, manifest, first = bytes(head).split(b"\n", 2)

        def modules() -> Mapping[str, bytes]:
            content = first if unpacker.eof else first + unpacker.decompress(b"", _MAX_BYTES)
            if not unpacker.eof:
                raise ValueError("a library is cut short, or too large")
            return {name: content[start:end] for name, (start, end) in json.loads(index).items()}

        # They are most of the bytes, and planning needs only the manifest.
        self._modules = meanwhile.submit(modules).result if meanwhile else cache(modules)
        if not meanwhile:
            self._modules()
        super().__init__(path, manifest)

    @property
    def code(self) -> Mapping[str, bytes]:
        """The modules by digest. This waits for them, and raises if they are damaged."""
        return self._modules()

    def _located(self, kernel: Kernel) -> Kernel:
        own: dict[str, Any] = vars(kernel) | {"path": self.folder}
        return _EmbeddedKernel(**own)


def pack(kernels: Sequence[Kernel], registry: Registry, whole: Collection[Kernel]) -> bytes:
    """An xz stream: a line that locates the modules, a line of manifest, and the modules.

    Only those in `whole` get their modules. A kernel keeps the launch block that it inherits.
    """
    records, index, modules = [], {}, bytearray()
    for kernel in kernels:
        launcher = registry.launcher(kernel) if kernel.launch is None else None
        records.append(
            replace(Record.of(kernel), launch=launcher.block if launcher else kernel.launch)
        )
        if kernel in whole and kernel.digest not in index:
            code = kernel.spirv()
            index[kernel.digest] = len(modules), len(modules) + len(code)
            modules += code
    manifest = write_manifest(records, winners_of(kernels))
    content = b"%s\n%s%s" % (json.dumps(index).encode(), manifest, modules)
    return _compress(content)


def pack_library(
    library: Manifest, registry: Registry, used: Collection[str], device: Capabilities
) -> bytes:
    """Every variant's record, from which operators are planned, and the modules of those used."""
    kernels = [kernel for family in library.families for kernel in library.kernels(family)]
    merging = {each.parameters.get("merged_by") for each in kernels if each.family in used}
    whole = {each for each in kernels if each.family in used or each.family in merging}
    buffers = max((each.needs.storage_buffers for each in whole), default=0)
    if is_standard(library) and buffers <= device.limits["maxPerStageDescriptorStorageBuffers"]:
        # These are a third of a GEMM's bytes, and only a weaker device takes them.
        whole = {each for each in whole if each.axes.get("storage") != "mixed"}
    # Saving a loaded program again keeps every module that its file had.
    whole.update(each for each in kernels if getattr(each, "code", None))
    return pack(kernels, registry, whole)


def is_standard(library: Manifest) -> bool:
    if isinstance(library, EmbeddedLibrary):
        return library.standard
    return library.folder == Registry.standard().manifests[0].folder
