"""Builds c_timer.c with the C runtime, and talks to it. That file describes the commands."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from shaderloom.bench.case import Array
from shaderloom.build import build_project
from shaderloom.build.compiler import find_compiler
from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.standard import ROOT

Ask = Callable[[str], float]


def build_timer(folder: Path) -> Path:
    """Compile it into a folder, which also gets the library of `shaderloom new`'s kernel."""
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise UnsupportedError(f"There is no C compiler '{compiler[0]}'. Install one, or set CC.")
    command = [*compiler, "-std=c99", "-O2", *shlex.split(os.environ.get("CFLAGS", ""))]
    # The Vulkan SDK has its headers beside its shader compilers.
    command += ["-idirafter", str(find_compiler(None).path.parent.parent / "include")]
    probe = folder / "probe.c"
    probe.write_text("#include <vulkan/vulkan_core.h>\n")
    if "vulkan_core.h" in _complaint([*command, "-fsyntax-only", str(probe)]):
        raise UnsupportedError(
            "The C compiler finds no Vulkan headers. Install them, or put their folder in CPATH."
        )
    build_project(ROOT / "starter/axpy", folder, emit="c")
    runtime, executable = ROOT / "c_runtime", folder / "c_timer"
    sources = [Path(__file__).with_suffix(".c"), folder / "kernels.c", *sorted(runtime.glob("*.c"))]
    command += [f"-I{runtime}", f"-I{folder}", *map(str, sources), f"-o{executable}", "-ldl"]
    if complaint := _complaint(command):
        raise Error(f"The timing program does not compile: {complaint}")
    return executable


def _complaint(command: Sequence[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    lines = [line for line in done.stderr.splitlines() if "error" in line]
    return [*lines, f"its status is {done.returncode}."][0] if done.returncode else ""


def write_calls(folder: Path, calls: Sequence[Sequence[Array]]) -> None:
    parts = [np.array([len(calls), len(calls[0])], np.int64).tobytes()]
    for array in (each for call in calls for each in call):
        words = (array.nbytes + 7) // 8
        parts.append(np.array([array.ndim, words, *array.shape], np.int64).tobytes())
        parts.append(array.tobytes().ljust(8 * words, b"\0"))
    (folder / "calls.bin").write_bytes(b"".join(parts))


@contextmanager
def started(executable: Path, device: str, folder: Path) -> Iterator[Ask]:
    """A new process. Its end writes the folder's pipeline cache."""
    command, pipe = [str(executable), device, "pipelines.cache"], subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, 0, cwd=folder, stdin=pipe, stdout=pipe, stderr=errors) as process,
    ):
        assert process.stdin
        assert process.stdout
        commands, answers = process.stdin, process.stdout

        def failure() -> Error:
            status = process.wait()
            errors.seek(0)
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            return Error(last or f"The timing program ended with status {status}.")

        def ask(line: str) -> float:
            with suppress(BrokenPipeError):
                commands.write(f"{line}\n".encode())
            if not (answer := answers.readline()):
                raise failure()
            return float(answer)

        yield ask
        commands.close()
        if process.wait():
            raise failure()
