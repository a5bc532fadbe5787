"""The `shaderloom` command.

Each command is a module of this package with `add_arguments(parser)` and `run(args) -> int`.
Only the one that is asked for is imported. Importing `list` hides the built-in in this file.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from shaderloom.core.errors import Error, did_you_mean

COMMANDS = {
    "new": "write a working kernel project",
    "build": "compile a kernel project into a library",
    "test": "run one test for each variant",
    "coverage": "show which variants ran on which device",
    "list": "list the variants of a library",
    "show": "show one variant's GLSL, interface and needs",
    "inspect": "show registers, spills and compile times, here or on simulated GPUs",
    "demo": "build a small library and run it",
    "devices": "list the Vulkan devices",
    "ops": "list the operators, or what an exported model would be refused for",
    "bench": "measure speed",
    "tune": "find the fastest constants for this device",
    "executorch": "build ExecuTorch's shader sources, with its generator's flags",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _run(arguments: Sequence[str]) -> int:
    name = arguments[0] if arguments else ""
    if name not in COMMANDS:
        return _run_without_command(arguments)
    command = importlib.import_module(f"{__name__}.{name}")
    summary = COMMANDS[name]
    parser = argparse.ArgumentParser(
        prog=f"shaderloom {name}", description=f"{summary[0].upper()}{summary[1:]}."
    )
    command.add_arguments(parser)
    status: int = command.run(parser.parse_args(arguments[1:]))
    return status


def _run_without_command(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="shaderloom", description="Build, test and run Vulkan compute kernels."
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if arguments and not arguments[0].startswith("-"):
        parser.error(
            f"there is no command '{arguments[0]}'.{did_you_mean(arguments[0], COMMANDS)} "
            f"The commands are {', '.join(COMMANDS)}."
        )
    if parser.parse_args(arguments).version:
        print(f"shaderloom {_version()}")
    else:
        parser.print_help()
    return 0


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("shaderloom")
    except metadata.PackageNotFoundError:
        return "(not installed)"
