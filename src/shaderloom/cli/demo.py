"""`shaderloom demo`."""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

import shaderloom as sl
from shaderloom import standard
from shaderloom.build import build_project
from shaderloom.build.compiler import find_compiler
from shaderloom.core.dtypes import bfloat16, float16, float32
from shaderloom.core.errors import BuildError
from shaderloom.testing.compare import Array, describe_mismatch

_STARTER = standard.ROOT / "starter"
_PROJECTS = ("axpy", "demo")
_POWERS = (
    (2.0, 10.0),
    (-2.0, 3.0),
    (-2.0, 2.0),
    (-2.0, 2.5),
    (0.0, 0.0),
    (-0.0, 3.0),
    (-0.0, -1.0),
    (-1.0, math.inf),
    (-math.inf, 3.0),
    (math.nan, 3.0),
    (math.nan, 0.0),
    (1.0, math.nan),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    console = Console(highlight=False)
    with tempfile.TemporaryDirectory() as folder, sl.Device() as device:
        console.print(Text.assemble(("shaderloom", "bold"), f" on {device.name}"))
        _heading(console, "1. Build a small library")
        registry = _build(console, Path(folder))
        _heading(console, "2. Call its kernels")
        is_right = _run_axpy(console, device, registry)
        _heading(console, "3. pow on special values")
        is_right &= _compare_pow(console, device, registry)
    if not is_right:
        raise sl.Error(f"shaderloom gave a wrong answer on {device.name}: see the tables.")
    console.print("\nNext: [bold]shaderloom new NAME[/] writes a project like this one.")
    return 0


def _heading(console: Console, title: str) -> None:
    console.print()
    console.rule(Text(title, "bold cyan"), align="left", style="cyan")


def _build(console: Console, folder: Path) -> sl.Registry | None:
    """Return the demo's library, or None where there is only the prebuilt standard one."""
    try:
        compiler = find_compiler()
    except BuildError as error:
        if not (standard.ROOT / "prebuilt").is_dir():
            raise
        console.print(Text(f"Skipped: there is no compiler. {error}", "yellow"))
        console.print("The rest runs on the standard library, which came compiled.")
        return None

    lines = (_STARTER / "axpy" / "variants" / "axpy.yaml").read_text().splitlines()
    family = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    console.print(Syntax(family, "yaml", theme="ansi_dark", padding=(1, 2)))
    started = time.perf_counter()
    axpy, powers = (build_project(_STARTER / name, folder / name) for name in _PROJECTS)
    console.print(
        f"With a pow family, that makes {axpy.variants + powers.variants} variants from "
        f"{axpy.modules + powers.modules} SPIR-V modules, "
        f"built with {compiler.path.name} in {time.perf_counter() - started:.2f} s.",
        markup=False,
    )
    return axpy.registry | powers.registry


def _run_axpy(console: Console, device: sl.Device, registry: sl.Registry | None) -> bool:
    table = _table("variant", "2 * [1 2 3] + 0.5")
    library = None if registry is None else sl.load(registry)
    is_right = True
    for dtype in (float32, float16, bfloat16):
        for storage in ("buffer", "texture"):
            x = device.tensor(np.array([1, 2, 3], dtype.numpy), storage)
            y = device.tensor(np.full(3, 0.5, dtype.numpy), storage)
            with device.watch_kernels() as launched:
                if library is None:
                    out = sl.ops.add(y, x, alpha=2.0)
                else:
                    out = library.axpy(x, y, alpha=2.0)
            actual = out.numpy().astype(np.float32)
            matches = _matches(actual, 2 * np.array([1, 2, 3], np.float32) + 0.5)
            table.add_row(launched[-1].name, _marked(str(actual), matches))
            is_right &= matches
    console.print(table)
    return is_right


def _compare_pow(console: Console, device: sl.Device, registry: sl.Registry | None) -> bool:
    bases, exponents = np.array(_POWERS, np.float32).T
    with np.errstate(all="ignore"):
        expected = np.power(bases, exponents)
    x, y = device.tensor(bases), device.tensor(exponents)
    answers = {}
    if registry is None:
        answers["shaderloom"] = sl.ops.pow(x, y).numpy()
    else:
        for title, source in (("GLSL's pow", "glsl"), ("shaderloom", "shaderloom")):
            out = device.empty(x.shape)
            kernel = registry.lookup("pow", source=source)
            device.dispatch(kernel, groups=1, x=x, y=y, out=out, n=x.size)
            answers[title] = out.numpy()

    right = {title: list(map(_matches, values, expected)) for title, values in answers.items()}
    table = _table("", "right answer", *answers)
    for row, (base, exponent) in enumerate(_POWERS):
        cells = [_marked(str(answers[title][row]), right[title][row]) for title in answers]
        table.add_row(f"pow({base}, {exponent})", str(expected[row]), *cells)
    table.add_section()
    table.add_row("", "", *(f"{sum(marks)} of {len(marks)} right" for marks in right.values()))
    console.print(table)
    console.print("GLSL leaves most of these to the driver. shaderloom's math library does not.")
    if registry is None:
        console.print("With a compiler, this table also has GLSL's own pow.")
    return all(right["shaderloom"])


def _matches(actual: Array, expected: Array) -> bool:
    pair = np.asarray(actual), np.asarray(expected)
    return describe_mismatch(*pair, ulp=4, rtol=0, atol=0, accept=(), inputs={}) is None


def _marked(text: str, is_right: bool) -> Text:
    return Text(text, "green") if is_right else Text(f"{text} (wrong)", "bold red")


def _table(*titles: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(Text(title), overflow="fold")
    return table
