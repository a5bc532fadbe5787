"""`shaderloom bench`."""

import argparse
import re
from pathlib import Path
from typing import Any

from shaderloom.bench.suites import DEFAULT_SUITES, SUITES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites = " ".join(f"{name}: {about}." for name, about in SUITES.items())
    parser.epilog = f"The suites. {suites} The status is 1 if a benchmark is wrong or fails."
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="DIR_OR_SUITE",
        help="a kernel project; or else suites and globs, such as core or '*/softmax/*' "
        f"(default: {' '.join(DEFAULT_SUITES)})",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, .svg or .png")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--small", action="store_true", help="tiny sizes, against torch on the CPU")
    mode.add_argument("--list", action="store_true", help="name the benchmarks, and run none")
    mode.add_argument(
        "--from", dest="saved", type=Path, metavar="FILE", help="show saved results; measure none"
    )
    mode.add_argument(
        "--executorch",
        nargs=2,
        type=Path,
        metavar=("SOURCES", "GENERATOR"),
        help="time builds of a shader folder against ExecuTorch's gen_vulkan_spv.py",
    )
    parser.add_argument(
        "--build-flags", default="", metavar="FLAGS", help="for both sides of --executorch"
    )

    add = parser.add_argument_group("for a kernel project").add_argument
    add("--only", metavar="GLOB", action="append", help="matching families or variants")
    add("--library", metavar="OUT", help="time this build of DIR (default: build it in the cache)")
    add(
        "--shape",
        type=_shape,
        action="append",
        metavar="[INPUT=]AxB",
        help="of the first input, or of a named one (default: the tuning workload)",
    )
    add("--size", type=_size, action="append", metavar="NAME=N,...", help="of the launch block")
    add("--argument", type=_numbers, action="append", metavar="NAME=X,...", help="of the call")
    add(
        "--no-reference",
        action="store_true",
        default=None,
        help="skip the test's reference, which is slow at large sizes",
    )
    add("--against", metavar="FUNCTION", help="time torch too: file.py:function, or torch.add")
    add("--rtol", type=float, help="how far the outputs may differ (default: by their dtype)")
    add("--atol", type=float, help="likewise (default: rtol times a typical value)")


def run(args: argparse.Namespace) -> int:
    # Imported late, so that help needs nothing installed.
    from shaderloom.bench import command

    return command.run(args)


def _shape(text: str) -> tuple[str, list[int]]:
    name, _, value = text.rpartition("=")
    sizes = re.split(r"\s*[xX,\N{MULTIPLICATION SIGN}]\s*", value.strip(" []()").rstrip(","))
    if not all(re.fullmatch("[1-9][0-9_]*(?<!_)", size) for size in sizes):
        raise argparse.ArgumentTypeError(f"'{text}' is not a shape such as 64x1024 or x=64x1024")
    return name.strip(), [int(size.replace("_", "")) for size in sizes]


def _size(text: str) -> tuple[str, list[int]]:
    name, values = _numbers(text)
    if not all(type(value) is int and value > 0 for value in values):
        raise argparse.ArgumentTypeError(f"the sizes in '{text}' must be positive integers")
    return name, values


def _numbers(text: str) -> tuple[str, list[Any]]:
    name, _, values = map(str.strip, text.partition("="))
    try:
        return name, [_number(each.strip().lower()) for each in values.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a name and its values, such as n=4096 or n=64,4096"
        ) from None


def _number(word: str) -> float:
    if word in ("true", "false"):
        return word == "true"
    if re.match("0[0-9]", word):
        raise ValueError  # Part of a number such as 65,536,000.
    return int(word) if re.fullmatch("[-+]?[0-9_]+", word) else float(word)
