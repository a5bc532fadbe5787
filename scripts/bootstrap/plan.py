"""Decides from a command line what must be installed for it."""

import fnmatch
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from bootstrap.steps import ROOT, SetupError

LINTERS = ("ruff", "mypy", "lint-imports")
HELP_OPTIONS = {"-h", "--help", "--version"}
BENCH_SWITCHES = ("--small", "--list", "--no-reference")
SUITES = ROOT / "src" / "shaderloom" / "bench" / "suites"
# Options that xdist's workers cannot honour.
SERIAL_PYTEST_OPTIONS = {"-s", "--capture=no", "no:xdist", "-pno:xdist"}


class Plan(NamedTuple):
    command: list[str]
    extras: list[str]
    toolchain: bool
    validation: bool
    help_words: list[str] | None = None
    """The arguments of a `shaderloom` that only prints its help."""
    parallel: bool = False
    """Whether the command starts a process for each core."""


def plan_for(arguments: list[str]) -> Plan:
    extras = []
    command = list(arguments)
    while command[:1] == ["--with"] and len(command) > 1:
        extras.append(command[1])
        del command[:2]
    if not command or not command[0] or command[0].startswith("-"):
        raise SetupError("expected [--with EXTRA]... COMMAND; see ./run --help")

    is_module = Path(command[0]).name.startswith("python") and command[1:2] == ["-m"]
    start = 3 if is_module and len(command) > 2 else 1
    tool, rest = command[start - 1], command[start:]
    options = set(takewhile("--".__ne__, rest))
    is_help = tool in ("shaderloom", "pytest") and not HELP_OPTIONS.isdisjoint(options)
    parallel = tool == "pytest" and SERIAL_PYTEST_OPTIONS.isdisjoint(rest)

    if tool == "pytest":
        extras.append("test")
        if parallel:
            # In front, so that the user's own -n wins.
            command[start:start] = ["-n", "auto", "--dist", "worksteal"]
    elif tool in LINTERS:
        extras.append("dev")
    elif tool == "shaderloom" and (is_help or not rest):
        # The version is that of the installed package.
        return Plan(command, extras, False, False, None if "--version" in options else rest)
    elif tool == "shaderloom" and rest[0] == "test":
        extras.append("test")
    elif tool == "shaderloom" and rest[0] == "bench":
        extras += _bench_extras(rest[1:])
    toolchain = tool not in LINTERS and not is_help
    return Plan(command, extras, toolchain, toolchain and "test" in extras, parallel=parallel)


def _bench_extras(words: list[str]) -> list[str]:
    """The suites need their peers, and a chart matplotlib. A user's project needs neither."""
    options = {word.partition("=")[0] for word in words if word.startswith("--")}
    names = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not word.startswith("-")
        and (not before.startswith("--") or "=" in before or before in BENCH_SWITCHES)
    ]
    suites = [path.stem for path in SUITES.glob("*.py")]
    names_suite = any(fnmatch.filter(suites, name.partition("/")[0]) for name in names)
    runs_suites = (names_suite or not names) and not options & {"--list", "--from", "--against"}
    if runs_suites or options & {"--chart", "--executorch"}:
        return ["bench"]
    return ["torch"] * ("--against" in options)
