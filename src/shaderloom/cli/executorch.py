"""`shaderloom executorch`."""

import argparse
import sys
import time
from pathlib import Path

from shaderloom.build.executorch import Options, generate
from shaderloom.cli._text import counted
from shaderloom.core.errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Templates of this format are Python programs: build only sources you trust."
    add = parser.add_argument
    add("-i", "--glsl-paths", metavar="DIR", nargs="+", default=["."], help="the source folders")
    add("-c", "--glslc-path", metavar="PATH", help="the compiler (default: glslc on PATH)")
    add("-t", "--tmp-dir-path", metavar="DIR", help="the cache (default: shaderloom's own)")
    add("-o", "--output-path", metavar="DIR", required=True, help="the output folder")
    add("--env", metavar="KEY=VALUE", nargs="*", action="extend", help="variables for templates")
    add("--nthreads", metavar="N", type=int, default=-1, help="compiler processes (-1: one a core)")
    add("-f", "--force-rebuild", action="store_true", help="compile everything again")
    for flag, meaning in {
        "--replace-u16vecn": "replace 16-bit unsigned integers with int",
        "--auto-use-mediump": "use mediump where every dtype is half",
        "--optimize": "compile with -O",
        "--optimize_size": "compile with -Os, even if --optimize is given",
        "--spv_debug": "compile with -g",
        "--validate": "check every module with spirv-val",
    }.items():
        add(flag, action="store_true", help=meaning)


def run(args: argparse.Namespace) -> int:
    started = time.perf_counter()
    options = Options(
        inputs=[Path(folder) for folder in args.glsl_paths],
        out=Path(args.output_path),
        cache=Path(args.tmp_dir_path) if args.tmp_dir_path else None,
        compiler=args.glslc_path,
        optimization="-Os" if args.optimize_size else "-O" if args.optimize else None,
        debug=args.spv_debug,
        replace_u16vecn=args.replace_u16vecn,
        auto_use_mediump=args.auto_use_mediump,
        env=dict(map(_pair, args.env or ())),
        force=args.force_rebuild,
        jobs=None if args.nthreads == -1 else args.nthreads,
        validate=args.validate,
    )
    result = generate(options, progress=True)
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(
        f"Built {counted(result.shaders, 'shader')} ({result.compiled} compiled) "
        f"in {time.perf_counter() - started:.2f} s: {args.output_path}"
    )
    return 0


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ArgumentError(f"--env takes KEY=VALUE, not '{text}'.")
    return key.strip(), value.strip()
