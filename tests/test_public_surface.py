"""What programs are written against. A line may be added to the record, but never removed."""

import argparse
import inspect
import os
import re
from importlib import import_module
from pathlib import Path

import shaderloom as sl
from shaderloom.cli import COMMANDS
from shaderloom.ops.catalog import operators
from shaderloom.variants.schema import FAMILY_KEYS

RECORD = Path(__file__).with_name("public_surface.txt")
MODULES = (
    "",
    ".build",
    ".build.executorch",
    ".generation",
    ".testing",
    ".torch",
    ".torch.generation",
    ".torch.quantization",
    ".tuning",
    ".variants",
)


def parameters(name, function):
    """One line for each, so that a new parameter is a new line."""
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name in ("self", "cls") or each.name.startswith("_"):
            continue
        where = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
        simple = isinstance(each.default, bool | int | float | str | tuple | None)
        default = f"={each.default!r}" if simple else ""
        yield f"{name}({each.name}{default}){where}"


def members(name, thing):
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
        return
    yield name
    if inspect.isclass(thing) and not issubclass(thing, Exception):
        manual = "".join(p.read_text("utf-8") for p in RECORD.parents[1].glob("docs/*.md"))
        for key, member in inspect.getmembers(thing):
            owner = next((each for each in thing.__mro__ if key in vars(each)), thing)
            if owner.__module__.startswith("torch.nn"):
                continue
            described = not key.startswith("_") and re.search(rf"[`.]{key}\b", manual)
            if described or (key == "__init__" and f"{thing.__name__}(" in manual):
                member = getattr(member, "__func__", member)
                plain = not inspect.isfunction(member)
                yield from [f"{name}.{key}"] if plain else parameters(f"{name}.{key}", member)


def surface():
    for module in (import_module(f"shaderloom{each}") for each in MODULES):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    for name, op in operators().items():
        yield from parameters(f"shaderloom.ops.{name}", op.definition)
    for name in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"shaderloom.cli.{name}").add_arguments(parser)
        yield f"command {name}"
        yield from (f"command {name} {flag}" for flag in parser._option_string_actions)
    yield from (f"family key {key}" for key in FAMILY_KEYS)
    macros = (Path(sl.__file__).parent / "shader_templates/lib/sl.glsl").read_text("utf-8")
    yield from (f"macro {each}" for each in re.findall(r"macro (?!check)(\w+\(.*\))", macros))


def test_nothing_was_removed_and_additions_are_recorded():
    current, recorded = set(surface()), set(RECORD.read_text("utf-8").splitlines())
    assert sorted(recorded - current) == [], "These are promised to users."
    if os.environ.get("RECORD_PUBLIC_SURFACE"):
        RECORD.write_text("".join(f"{line}\n" for line in sorted(current)), "utf-8")
    else:
        assert sorted(current - recorded) == [], "To promise these, set RECORD_PUBLIC_SURFACE=1."
