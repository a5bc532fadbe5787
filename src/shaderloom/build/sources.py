"""A project's files as they were at one moment, so that cache keys and output always agree."""

import posixpath
from pathlib import Path

from shaderloom.build.cache import digest_of, key_of
from shaderloom.variants.files import STANDARD_ROOT, decode, read_folder, read_variant_files


class Sources:
    """The files of a project, over those of the standard library."""

    def __init__(self, root: Path) -> None:
        self.root = root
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

    def text(self, name: str) -> str:
        return decode(self._templates[name][1], self.path(name))


def normalized(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))
