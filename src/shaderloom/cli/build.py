"""`shaderloom build`."""

import argparse
import time
from collections import Counter

from shaderloom import standard
from shaderloom.build import build_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "project", metavar="DIR", nargs="?", help="a kernel project (default: the standard library)"
    )
    add("-o", "--out", help="the library's folder (default: DIR/build; with no DIR, the cache)")
    add("-j", "--jobs", metavar="N", type=int, help="compiler processes (default: one a core)")
    add("--only", metavar="GLOB", action="append", help="keep matching families or variants")
    add("--compiler", metavar="PATH", help="glslc, glslang or glslangValidator")


def run(args: argparse.Namespace) -> int:
    started = time.perf_counter()
    result = build_project(
        args.project or standard.ROOT,
        args.out,
        jobs=args.jobs,
        only=args.only,
        compiler=args.compiler,
        progress=True,
    )
    for reason, count in Counter(result.skipped.values()).items():
        print(f"Skipped {_counted(count, 'optional variant')}: {reason}")
    print(
        f"Built {_counted(result.variants, 'variant')} from {_counted(result.modules, 'module')} "
        f"({result.compiled} compiled) in {time.perf_counter() - started:.2f} s: {result.out}"
    )
    return 0


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
