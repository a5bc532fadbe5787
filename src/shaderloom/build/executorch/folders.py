"""The files of the input folders as they were at one moment."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shaderloom.build.cache import key_of
from shaderloom.core.errors import ArgumentError
from shaderloom.variants.files import decode, read_files

NEWEST_ARITY = 12

_SOURCE = re.compile(r"\.glsl|\.hlsl|\.h$")
_BY_PRODUCTS = ("~", ".orig", ".rej", ".bak", ".spv")
_CONSTRUCTOR = re.compile(rb"explicit ShaderInfo\(\s*std::string([^)]*)\)")


class File(NamedTuple):
    folder: Path
    """The input folder that it was found in."""
    name: str
    content: bytes

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def stem(self) -> str:
        return self.name.rpartition("/")[2].partition(".")[0]

    @property
    def extension(self) -> str:
        return self.name.rpartition(".")[2]

    def text(self) -> str:
        return decode(self.content, self.path)


class Folders:
    def __init__(self, inputs: Sequence[Path], ignored: Sequence[Path]) -> None:
        """`ignored` are the build's own folders, which may lie inside an input."""
        self.sources: list[File] = []
        self.variant_files: list[File] = []
        skipped = [folder.resolve() for folder in ignored]
        seen: set[str] = set()
        for folder in inputs:
            if not folder.is_dir():
                raise ArgumentError(f"The input {folder} is not a folder.")
            root = folder.resolve()
            for name, content in read_files(folder, _is_wanted, skipped).items():
                if f"{root}/{name}" in seen:
                    continue
                seen.add(f"{root}/{name}")
                file = File(folder, name, content)
                # Other tools' settings are often in .yml files, which ExecuTorch never reads.
                if file.extension == "yaml" or (
                    file.extension == "yml" and b"shader_variants" in content
                ):
                    self.variant_files.append(file)
                elif file.extension != "yml":
                    self.sources.append(file)
        self.arity = _runtime_arity(inputs)
        """How many arguments the runtime's `ShaderInfo` takes."""

    @property
    def key(self) -> str:
        files = (*self.sources, *self.variant_files)
        parts = (part for file in files for part in (str(file.folder), file.name, file.content))
        return key_of(str(self.arity), *parts)


def _is_wanted(name: str) -> bool:
    name = name.rpartition("/")[2]
    is_source = _SOURCE.search(name) and not name.endswith(_BY_PRODUCTS)
    return bool(is_source) or name.endswith((".yaml", ".yml"))


def _runtime_arity(inputs: Sequence[Path]) -> int:
    """Older runtimes take only the first few arguments. Sources in a checkout tell which."""
    for folder in inputs:
        for parent in folder.resolve().parents[:4]:
            for header in ("vk_api/Shader.h", "runtime/vk_api/Shader.h"):
                try:
                    match = _CONSTRUCTOR.search((parent / header).read_bytes())
                except OSError:
                    continue
                if match:
                    return min(match[1].count(b",") + 1, NEWEST_ARITY)
    return NEWEST_ARITY
