"""Decides from a command line what must be installed for it."""

from pathlib import Path
from typing import NamedTuple

from bootstrap.steps import SetupError

LINTERS = ("ruff", "mypy", "lint-imports")
SUBCOMMAND_EXTRAS = {"test": "test", "bench": "bench"}
# Options that xdist's workers cannot honour.
SERIAL_PYTEST_OPTIONS = {"-s", "--capture=no", "no:xdist", "-pno:xdist"}


class Plan(NamedTuple):
    command: list[str]
    extras: list[str]
    toolchain: bool
    validation: bool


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

    if tool == "pytest":
        extras.append("test")
        if SERIAL_PYTEST_OPTIONS.isdisjoint(rest):
            # In front, so that the user's own -n wins.
            command[start:start] = ["-n", "auto", "--dist", "worksteal"]
    elif tool in LINTERS:
        extras.append("dev")
    elif tool == "shaderloom" and rest and rest[0] in SUBCOMMAND_EXTRAS:
        extras.append(SUBCOMMAND_EXTRAS[rest[0]])
    return Plan(command, extras, toolchain=tool not in LINTERS, validation="test" in extras)
