"""usage: ./run [--with EXTRA]... COMMAND [ARGUMENT]...

Sets up whatever COMMAND needs in .venv, then runs it there.

  ./run shaderloom demo            build a small library and run it
  ./run pytest                     the tests, on all cores, with the validation layer
  ./run ruff check                 likewise mypy and lint-imports
  ./run --with torch python x.py   add an extra: torch, test, dev or bench

SHADERLOOM_SETUP says where the compilers, the Vulkan loader and lavapipe come from: conda
(conda-forge), system (the package manager) or none. The default is conda where there is one.
To start afresh, delete .venv.
"""

import os
import signal
import sys

from bootstrap import conda, python, system
from bootstrap.plan import Plan, plan_for
from bootstrap.steps import ROOT, SetupError, say


def toolchain_source() -> str:
    source = os.environ.get("SHADERLOOM_SETUP") or ("conda" if conda.available() else "system")
    if source not in ("conda", "system", "none"):
        raise SetupError(f"SHADERLOOM_SETUP is {source!r}; it must be conda, system or none")
    return source


def prepare(plan: Plan) -> dict[str, str]:
    """Install what the plan needs, and return the environment to run it in."""
    source = toolchain_source()
    env = dict(os.environ)
    python.ensure(plan.extras)
    if plan.toolchain and source == "conda":
        conda.ensure(validation=plan.validation)
        conda.activate(env)
    elif plan.toolchain and source == "system":
        system.ensure(validation=plan.validation)
    python.activate(env)
    if plan.validation and system.has_validation_layer(env):
        env.setdefault("SHADERLOOM_VALIDATE", "1")
    if plan.parallel:
        # The cores are taken, and torch's and NumPy's threads would spin while they wait for one.
        env.setdefault("OMP_NUM_THREADS", "1")
        # The tests start hundreds of Pythons, each of which would compile shaderloom anew.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
    return env


def print_help(words: list[str]) -> int | None:
    """Most commands can show their help from the sources alone, with nothing installed."""
    sys.path.append(str(ROOT / "src"))
    try:
        from shaderloom import cli

        return cli.main(words)
    except ImportError:
        return None


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    try:
        plan = plan_for(arguments)
        if plan.help_words is not None and (status := print_help(plan.help_words)) is not None:
            return status
        env = prepare(plan)
    except (SetupError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted; the next run carries on from here")
        return 130
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(plan.command[0], plan.command, env)
    except FileNotFoundError:
        say(f"{plan.command[0]}: command not found")
        return 127
    except OSError as error:
        say(f"{plan.command[0]}: {error.strerror}")
        return 126


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
