"""`shaderloom executorch` against ExecuTorch's generator, on a copy of any source folder."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shaderloom.build.batches import default_jobs
from shaderloom.build.compiler import find_compiler
from shaderloom.core.errors import ArgumentError, BuildError

_NO_OP_RUNS = 3
_COLUMNS = "{:<10}{:>10}{:>10}{:>8}{:>13}{:>11}{:>8}{:>10}"


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    cpu_seconds: float
    """Of the process and its compilers."""
    compiled: int | None


@dataclass
class Comparison:
    compiler: str
    cores: int
    flags: list[str]
    runs: dict[str, dict[str, Run]] = field(default_factory=dict)
    edited: str = ""
    shaders: int = 0
    different: list[str] = field(default_factory=list)
    """The modules that only one side wrote, or whose bytes differ."""

    def to_json(self) -> bytes:
        data = {"format": "shaderloom-build-bench", "version": 1, **asdict(self)}
        return json.dumps(data, indent=1).encode()

    def line(self, step: str) -> str:
        theirs, ours = self.runs[step]["theirs"], self.runs[step]["ours"]
        cells = []
        for slow, fast in ((theirs.seconds, ours.seconds), (theirs.cpu_seconds, ours.cpu_seconds)):
            cells += [f"{slow:.2f} s", f"{fast:.2f} s", f"{slow / fast:.1f}x" if fast else "-"]
        return _COLUMNS.format(step, *cells, str(ours.compiled))


def compare_builds(
    sources: Path, generator: Path, flags: Sequence[str], say: Callable[[str], None]
) -> Comparison:
    """Time a cold build, one with nothing to do, and one after a template's edit."""
    templates = sorted(sources.rglob("*.glsl"))
    if not templates:
        raise ArgumentError(f"{sources} is not a folder with .glsl templates.")
    if not generator.is_file():
        raise ArgumentError(f"{generator} is not a file. Name ExecuTorch's gen_vulkan_spv.py.")
    compiler = find_compiler()
    result = Comparison(str(compiler), default_jobs(), list(flags))
    result.edited = templates[len(templates) // 2].relative_to(sources).as_posix()
    programs = {"theirs": [str(generator.absolute())], "ours": ["-m", "shaderloom", "executorch"]}
    say(f"{sources} with {' '.join([result.compiler, *flags])} on {result.cores} cores")
    say(
        _COLUMNS.format(
            "", "theirs", "ours", "ratio", "theirs, CPU", "ours, CPU", "ratio", "compiled"
        )
    )

    with tempfile.TemporaryDirectory(prefix="shaderloom-") as name:
        work = Path(name)
        shutil.copytree(sources, work / "sources", copy_function=shutil.copyfile)

        def run(side: str) -> Run:
            # Both write to one path, since debug information holds it.
            kept = work / f"out-{side}"
            kept.mkdir(exist_ok=True)
            (work / "out").unlink(missing_ok=True)
            (work / "out").symlink_to(kept)
            paths = {"-i": "sources", "-t": f"cache-{side}", "-o": "out"}
            options = [part for flag, path in paths.items() for part in (flag, str(work / path))]
            return _timed([*programs[side], *options, "-c", str(compiler.path), *flags])

        def measure(step: str, repeats: int = 1) -> None:
            result.runs[step] = {side: min(run(side) for _ in range(repeats)) for side in programs}
            say(result.line(step))
            theirs, ours = (_modules(work / f"out-{side}") for side in programs)
            unequal = {name for name in theirs | ours if theirs.get(name) != ours.get(name)}
            result.shaders, result.different = len(theirs), sorted({*result.different, *unequal})

        measure("cold")
        measure("no-op", _NO_OP_RUNS)
        with (work / "sources" / result.edited).open("a") as template:
            template.write("\n#define EDITED 1\n")
        measure("one edit")

    say(f"The edit was to {result.edited}. A no-op is the best of {_NO_OP_RUNS} runs.")
    if result.different:
        say(f"{len(result.different):,} modules differ: {', '.join(result.different[:10])}")
    else:
        say(f"All {result.shaders:,} modules have the same names and the same bytes.")
    return result


def _modules(out: Path) -> dict[str, bytes]:
    paths = (path for path in out.rglob("*.spv") if path.parent != out / "spirv")
    return {path.name: path.read_bytes() for path in paths}


def _timed(arguments: list[str]) -> Run:
    command = [sys.executable, *arguments]
    before, started = os.times(), time.perf_counter()
    reply = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    seconds, after = time.perf_counter() - started, os.times()
    if reply.returncode:
        raise BuildError(f"`{' '.join(command)}` failed:\n{reply.stderr.strip()[-2000:]}")
    cpu = after.children_user + after.children_system
    cpu -= before.children_user + before.children_system
    compiled = re.search(r"\((\d+) compiled\)", reply.stdout)
    return Run(seconds, cpu, int(compiled[1]) if compiled else None)
