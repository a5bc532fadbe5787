"""A project's files as they were at one moment, so that cache keys and output always agree."""

import functools
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from shaderloom.build.cache import digest_of, key_of
from shaderloom.core.errors import SourceError
from shaderloom.variants.files import STANDARD_ROOT, decode, read_folder, read_variant_files

MAX_RENDERED_CHARACTERS = 16 << 20


class NamedFiles:
    """The plain GLSL and SPIR-V files that variant files name, and those that they include.

    They may lie anywhere, so each is read when it is first asked for, and only then.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._contents: dict[str, bytes | None] = {}
        self.digests: dict[str, str | None] = {}
        """Of each name that was asked for. It is None where there was no such file."""

    def path(self, name: str) -> Path:
        path = self._root / name
        return Path(os.path.normpath(path)) if name == posixpath.normpath(name) else path

    def shortened(self, name: str) -> str:
        """The name with no `..` inside it, which after a symbolic link is not the way back."""
        short = posixpath.normpath(name)
        if ".." not in name:
            return short
        real = os.path.realpath(self._root / name)
        if real == os.path.realpath(self._root / short):
            return short
        return Path(os.path.relpath(real, self._root)).as_posix()

    def read(self, name: str) -> bytes | None:
        if name not in self._contents:
            path = self.path(name)
            try:
                content = path.read_bytes() if path.is_file() else None
            except OSError as error:
                raise SourceError(f"cannot be read ({error.strerror}).", path) from None
            self._contents[name] = content
            self.digests[name] = None if content is None else digest_of(content)
        return self._contents[name]

    def digest(self, name: str) -> str | None:
        self.read(name)
        return self.digests[name]

    def recall(self, digests: Mapping[str, str | None]) -> bool:
        """Whether the files of an earlier build are unchanged. If so, they count as read."""
        now = NamedFiles(self._root)
        if any(now.digest(name) != digest for name, digest in digests.items()):
            return False
        self._contents |= now._contents
        self.digests |= now.digests
        return True


class Sources:
    """The files of a project, over those of the standard library."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.named = NamedFiles(root)
        self.variant_files = {
            folder: read_variant_files(folder) for folder in {root, STANDARD_ROOT}
        }
        self._templates = {
            name: (folder, content)
            for folder in dict.fromkeys((STANDARD_ROOT, root))
            for name, content in read_folder(folder / "shader_templates").items()
        }
        self._digests = {name: digest_of(file[1]) for name, file in self._templates.items()}

    @property
    def key(self) -> str:
        parts: list[str | bytes] = [repr(self._digests)]
        for folder in (self.root, STANDARD_ROOT):
            parts += [repr(list(self.variant_files[folder])), *self.variant_files[folder].values()]
        return key_of(*parts)

    @property
    def names(self) -> list[str]:
        return list(self._templates)

    @functools.cached_property
    def own_names(self) -> list[str]:
        return [name for name in self._templates if not self.is_standard(name)]

    def digest(self, name: str) -> str | None:
        """The digest of a template or an include, or None where there is no such file."""
        return self._digests.get(name)

    def is_standard(self, name: str | None) -> bool:
        return name is not None and self._templates[name][0] is STANDARD_ROOT

    @property
    def paths(self) -> list[Path]:
        """Every file that was read."""
        variants = [
            folder / "variants" / name
            for folder, files in self.variant_files.items()
            for name in files
        ]
        return [*variants, *map(self.path, self._templates)]

    def path(self, name: str) -> Path:
        return self._templates[name][0] / "shader_templates" / name

    def debug_name(self, name: str) -> str:
        """A file's name in debug information, which is the same in every checkout."""
        return f"{'shaderloom/' * self.is_standard(name)}shader_templates/{name}"

    def text(self, name: str) -> str:
        return decode(self._templates[name][1], self.path(name))


def normalized(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))
