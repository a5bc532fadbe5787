"""`shaderloom test`."""

import argparse
import os
from pathlib import Path

from shaderloom import standard
from shaderloom.core.cache import cache_root
from shaderloom.core.errors import ArgumentError, Error

_HELP = """\
usage: shaderloom test [DIR] [OPTION...]

Run one test for each variant of the kernel project in DIR (default: the standard library).

options:
  --variant GLOB         only the variants whose name or family matches; may be repeated
  --variant-seed N       seed of the inputs (default: 0)
  --variant-report FILE  write the outcomes, for `shaderloom coverage`
  --variant-device-kind KIND
                         what launch blocks read as device.kind, such as discrete

Each variant runs twice: checked for bounds and shared-memory races, and then as it ships.
SHADERLOOM_CHECKED=0 leaves out the first. SHADERLOOM_LIKE=android-2022 weakens the device.

Any other option goes to pytest, such as -x, -v, -k EXPRESSION, or -n 4 with pytest-xdist."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # With a prefix that no word has, argparse takes pytest's options for positional arguments.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs="*")


def run(args: argparse.Namespace) -> int:
    words: list[str] = args.words
    if "-h" in words or "--help" in words:
        print(_HELP)
        return 0
    try:
        import pytest
    except ImportError:
        raise Error("`shaderloom test` needs pytest. Install it: pip install pytest") from None

    folder, options = _split(words)
    root = Path(folder).expanduser().resolve() if folder else standard.ROOT
    if not root.is_dir():
        raise ArgumentError(f"{folder} is not a folder.")
    if not (root / "variants").is_dir():
        raise ArgumentError(
            f"{root} is not a kernel project: it has no variants/. "
            "`shaderloom new NAME` writes one."
        )

    # The project may be read-only, or lie inside one whose pytest settings are not meant for it.
    state = cache_root() / "pytest" / root.name
    isolation = ["-c", os.devnull, f"--rootdir={root}", f"--confcutdir={root}"]
    isolation += ["-o", f"cache_dir={state}", "-o", "norecursedirs=.*"]
    plugin = ["-p", "shaderloom.testing.plugin"]
    # pytest wants to rewrite the asserts of an installed plugin's package, which is running by now.
    plugin += ["-W", "ignore:Module already imported:pytest.PytestAssertRewriteWarning"]
    return int(pytest.main([*plugin, *isolation, "-ra", str(root / "variants"), *options]))


def _split(words: list[str]) -> tuple[str | None, list[str]]:
    """Take DIR from the front; or from anywhere, if it is plainly a kernel project."""
    for position, word in enumerate(words):
        if not word.startswith("-") and (position == 0 or Path(word, "variants").is_dir()):
            if position and words[position - 1] in ("-k", "--variant"):
                continue
            return word, words[:position] + words[position + 1 :]
    return None, words
