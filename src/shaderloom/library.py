"""`sl.load`: a library of kernels as operators."""

from os import PathLike
from pathlib import Path
from typing import Any

from shaderloom.core.errors import ArgumentError, LibraryError, did_you_mean
from shaderloom.core.packages import PREBUILT, editable_project, package_folders
from shaderloom.ops.catalog import library_rows
from shaderloom.ops.families.rows import ROW_FAMILIES, rows_of
from shaderloom.ops.kernels import FamilyOperator
from shaderloom.registry import Registry
from shaderloom.registry.manifest import MANIFEST_NAME


class Library:
    """Each family with a `launch` block is an operator here, and so is each elementwise row.

    `library.NAME` and `library["NAME"]` give one. `registry` has the kernels themselves.
    """

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._operators = library_rows(registry)
        self._families = [
            family
            for family in registry.families
            if any(each.launches(family) for each in registry.manifests)
            and not (family in ROW_FAMILIES and self._operators)
        ]

    def __getitem__(self, name: str) -> Any:
        if name not in self._operators:
            if name not in self._families:
                raise ArgumentError(self._explain_unknown(name))
            self._operators[name] = FamilyOperator(self.registry, name)
        return self._operators[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            # As an attribute it is found at no cost from then on.
            return vars(self).setdefault(name, self[name])
        except ArgumentError as error:
            raise AttributeError(str(error)) from None

    def __dir__(self) -> list[str]:
        return sorted({*self._families, *self._operators})

    def __repr__(self) -> str:
        return f"<Library of {', '.join(dir(self)) or 'no operators'}>"

    def _explain_unknown(self, name: str) -> str:
        if any(name in rows_of(self.registry, family) for family in ROW_FAMILIES):
            return (
                f"'{name}' is internal, or the name of a standard row. To call yours, rename it. "
                "To override the standard one, open a device with "
                "registry=sl.Registry.standard() | library.registry."
            )
        if name in self.registry.families:
            return f"{name} has no `launch` block, so it is no operator. Add one, and build again."
        return (
            f"The library has no operator '{name}'.{did_you_mean(name, dir(self))} "
            f"It has {', '.join(dir(self)) or 'none'}."
        )


def load(source: str | PathLike[str] | Registry) -> Library:
    """Open a kernel project, a built library, or the name of an installed package that is either.

    A project is built first, which is quick when nothing has changed. A package may also be named
    as pip knows it, such as `my-kernels`.
    """
    if isinstance(source, Registry):
        return Library(source)
    if not isinstance(source, str | PathLike):
        raise ArgumentError(f"load takes a folder or a package's name, not {source!r}.")
    path = Path(source).expanduser()
    if path.is_file() or (path / MANIFEST_NAME).is_file():
        return Library(Registry.load(path))
    if (path / "variants").is_dir():
        return Library(_built(path))
    if isinstance(source, str) and (project := editable_project(source)):
        return Library(_built(project))
    for folder in (path, *(package_folders(source) if isinstance(source, str) else ())):
        # A package may be read-only, and its user may have no compiler.
        for built in (folder, folder / PREBUILT, folder / "build"):
            if (built / MANIFEST_NAME).is_file():
                return Library(Registry.load(built))
        if (folder / "variants").is_dir():
            return Library(_built(folder, cached=True))
    raise LibraryError(
        f"'{source}' is not a kernel project (with variants/), a built library (with "
        f"{MANIFEST_NAME}) or an installed package that is one. As a path it is {path.absolute()}."
    )


def _built(project: Path, cached: bool = False) -> Registry:
    from shaderloom.build import build_project
    from shaderloom.build.cache import Cache, key_of

    out = Cache().root / "libraries" / key_of(str(project.resolve()))[:32] if cached else None
    return build_project(project, out, progress=True).registry
