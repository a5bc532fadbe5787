"""`shaderloom build`."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

from shaderloom import standard
from shaderloom.build import BuildResult, build_project, prune_cache
from shaderloom.build.project import DEFAULT_PREFIX
from shaderloom.build.watching import changes
from shaderloom.cli._text import counted
from shaderloom.core.errors import Error
from shaderloom.variants.files import JSON_SCHEMA

_MAX_REASONS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "project", metavar="DIR", nargs="?", help="a kernel project (default: the standard library)"
    )
    add("-o", "--out", help="the library's folder (default: DIR/build; with no DIR, the cache)")
    add("-j", "--jobs", metavar="N", type=int, help="compiler processes (default: one a core)")
    add("--only", metavar="GLOB", action="append", help="keep matching families or variants")
    add(
        "--target",
        metavar="PROFILE",
        action="append",
        default=[],
        help="keep what this can run: a name like android-2022, or a file from `devices --json`",
    )
    add("--compiler", metavar="PATH", help="glslc, glslang or glslangValidator")
    add("--validate", action="store_true", help="check every module with spirv-val")
    add("--debug", action="store_true", help="keep source lines, for RenderDoc and Nsight")
    add("--watch", action="store_true", help="build again whenever a source is saved")

    add = parser.add_argument_group("embedding").add_argument
    add("--emit", choices=["c"], help="also write the library as PREFIX.h and PREFIX.c")
    add("--prefix", default=DEFAULT_PREFIX, help="of those files and their functions (%(default)s)")
    add("--depfile", metavar="FILE", help="list the build's inputs for Make or Ninja")

    add = parser.add_argument_group("instead of building").add_argument
    add("--prune-cache", metavar="DAYS", type=float, help="remove cache entries unused for DAYS")
    add("--cmake-dir", action="store_true", help="print the folder of the CMake package")
    add("--runtime-dir", action="store_true", help="print the folder of the C runtime's sources")
    add("--schema", action="store_true", help="print the JSON Schema of variant files")


def run(args: argparse.Namespace) -> int:
    if args.prune_cache is not None:
        print(f"Freed {prune_cache(args.prune_cache) / 1e6:.1f} MB.")
    elif args.cmake_dir:
        print((standard.ROOT / "cmake").as_posix())
    elif args.runtime_dir:
        print((standard.ROOT / "c_runtime").as_posix())
    elif args.schema:
        print(JSON_SCHEMA.read_text(encoding="utf-8"), end="")
    elif args.watch:
        _watch(args)
    else:
        _build(args)
    return 0


def _watch(args: argparse.Namespace) -> None:
    root = Path(args.project or standard.ROOT).expanduser().resolve()
    for _ in changes(root, [*map(Path, args.target)]):
        try:
            _build(args)
        except Error as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
        print(f"Watching {root}. Ctrl-C stops.", flush=True)


def _build(args: argparse.Namespace) -> None:
    started = time.perf_counter()
    result = build_project(
        args.project or standard.ROOT,
        args.out,
        jobs=args.jobs,
        only=args.only,
        target=args.target,
        compiler=args.compiler,
        progress=True,
        validate=args.validate,
        debug=args.debug,
        emit=args.emit,
        prefix=args.prefix,
        depfile=args.depfile,
    )
    _print_sizes(result)
    reasons = Counter(result.skipped.values()).most_common()
    for reason, count in reasons[:_MAX_REASONS]:
        print(f"Skipped {counted(count, 'variant')}: {reason}")
    if others := sum(count for _, count in reasons[_MAX_REASONS:]):
        print(f"Skipped {others} more for other reasons, which a lookup of each one gives.")
    for notice in result.notices:
        print(f"warning: {notice}", file=sys.stderr)
    print(
        f"Built {counted(result.variants, 'variant')} from {counted(result.modules, 'module')} "
        f"({result.compiled} compiled) in {time.perf_counter() - started:.2f} s: {result.out}"
    )


def _print_sizes(result: BuildResult) -> None:
    width = max(map(len, ["family", *result.sizes]))
    print(f"{'family':{width}}  variants  modules        KiB")
    for family, (variants, modules, nbytes) in result.sizes.items():
        print(f"{family:{width}}  {variants:8,}  {modules:7,}  {nbytes / 1024:9,.1f}")
