"""`shaderloom list`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shaderloom import standard
from shaderloom.cli._text import counted, print_table
from shaderloom.core.dtypes import DType
from shaderloom.core.packages import PREBUILT, package_folders
from shaderloom.registry import Kernel, Registry
from shaderloom.registry.encoding import encode
from shaderloom.registry.manifest import MANIFEST_NAME


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "library",
        metavar="OUT",
        nargs="?",
        help="a built library, its project, or an installed package (default: the standard one)",
    )
    add("--family", metavar="NAME", help="list only this family")
    add("--json", action="store_true", help="print an array, with one object for each variant")


def open_library(folder: str | None) -> Registry:
    """Open a library, a project's or an installed package's; by default the standard one."""
    if folder is None:
        return Registry.load(standard.locate())
    path = Path(folder).expanduser()
    for built in (path, path / "build", path / PREBUILT):
        if (built / MANIFEST_NAME).exists():
            return Registry.load(built)
    if (path / "variants").is_dir():
        return Registry.load(path / "build")
    if not path.is_file() and package_folders(folder):
        from shaderloom.library import load

        return load(folder).registry
    return Registry.load(path)


def run(args: argparse.Namespace) -> int:
    registry = open_library(args.library)
    if args.json:
        lines = (json.dumps(_described(kernel)) for kernel in registry.kernels(args.family))
        print("[\n" + ",\n".join(lines) + "\n]")
        return 0

    for family in [args.family] if args.family else registry.families:
        kernels = registry.kernels(family)
        values = [{**kernel.axes, **kernel.constants} for kernel in kernels]
        keys = list({key: None for row in values for key in row})
        rows = [
            [kernel.name, *(row.get(key, "") for key in keys), " ".join(kernel.needs.features)]
            for kernel, row in zip(kernels, values, strict=True)
        ]
        modules = len({kernel.digest for kernel in kernels})
        title = f"{family}: {counted(len(kernels), 'variant')}, {counted(modules, 'module')}"
        print_table(title, [["variant", *keys, "features"], *rows])
    if registry.skipped and not args.family:
        print_table("Skipped", registry.skipped.items())
    return 0


def _described(kernel: Kernel) -> dict[str, Any]:
    def plain(values: Any) -> dict[str, Any]:
        return {k: v.name if isinstance(v, DType) else encode(v) for k, v in values.items()}

    return {
        "name": kernel.name,
        "family": kernel.family,
        "axes": plain(kernel.axes),
        "constants": plain(kernel.constants),
        "needs": asdict(kernel.needs),
        "digest": kernel.digest,
        "path": str(kernel.path),
    }
