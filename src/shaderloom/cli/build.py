"""`shaderloom build`."""

import argparse
import time
from collections import Counter

from shaderloom import standard
from shaderloom.build import build_project, prune_cache
from shaderloom.cli._text import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "project", metavar="DIR", nargs="?", help="a kernel project (default: the standard library)"
    )
    add("-o", "--out", help="the library's folder (default: DIR/build; with no DIR, the cache)")
    add("-j", "--jobs", metavar="N", type=int, help="compiler processes (default: one a core)")
    add("--only", metavar="GLOB", action="append", help="keep matching families or variants")
    add("--compiler", metavar="PATH", help="glslc, glslang or glslangValidator")
    add("--validate", action="store_true", help="check every module with spirv-val")
    add(
        "--prune-cache",
        metavar="DAYS",
        type=float,
        help="instead of building, remove cache entries unused for DAYS",
    )


def run(args: argparse.Namespace) -> int:
    if args.prune_cache is not None:
        print(f"Freed {prune_cache(args.prune_cache) / 1e6:.1f} MB.")
        return 0
    started = time.perf_counter()
    result = build_project(
        args.project or standard.ROOT,
        args.out,
        jobs=args.jobs,
        only=args.only,
        compiler=args.compiler,
        progress=True,
        validate=args.validate,
    )
    for reason, count in Counter(result.skipped.values()).items():
        print(f"Skipped {counted(count, 'optional variant')}: {reason}")
    print(
        f"Built {counted(result.variants, 'variant')} from {counted(result.modules, 'module')} "
        f"({result.compiled} compiled) in {time.perf_counter() - started:.2f} s: {result.out}"
    )
    return 0
