"""Depfiles, which tell Make and Ninja when to run a build again."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from shaderloom.build.sources import Sources
from shaderloom.core.errors import BuildError
from shaderloom.core.files import write_atomically
from shaderloom.variants.files import STANDARD_ROOT


def write_depfile(
    path: Path, product: Path, sources: Sources, others: Iterable[Path], started_ns: int
) -> None:
    """Write a rule for `product`, and date that at the moment when the build read its sources.

    A product that did not change would otherwise stay older than the edit for ever.
    """
    files = sources.paths
    # A folder changes when a file appears in it.
    roots = {sources.root, STANDARD_ROOT}
    tops = {root / name for root in roots for name in ("variants", "shader_templates")}
    folders = {p for file in files for p in file.parents if not tops.isdisjoint((p, *p.parents))}
    for name, digest in sources.named.digests.items():
        named = sources.named.path(name)
        if digest:
            files.append(named)
            continue
        # It would be used if it appeared. A folder that this build writes to is never up to date.
        folder = next(filter(os.path.isdir, named.parents))
        if folder.resolve() not in (path.parent.resolve(), product.parent.resolve()):
            folders.add(folder)
    inputs = [_escaped(each) for each in sorted({*files, *folders, *others})]
    rule = " \\\n  ".join([f"{_escaped(product)}:", *inputs])
    # The empty rules let Make carry on when an input has been deleted.
    text = "\n".join([rule, *(f"{each}:" for each in inputs), ""])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, os.fsencode(text))
        os.utime(product, ns=(started_ns, started_ns))
    except OSError as error:
        raise BuildError(f"The depfile {path} cannot be written ({error.strerror}).") from None


def _escaped(path: Path) -> str:
    text = path.absolute().as_posix()
    if re.search(r"[\r\n\t]", text):
        raise BuildError(f"A depfile cannot name {text!r}. Rename it.")
    return re.sub(r"([ #])", r"\\\1", text).replace("$", "$$")
