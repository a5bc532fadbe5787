"""Running the compiler on many sources at once.

There are no threads: the caller renders between polls, and a thread that waited on the
interpreter lock for each file operation would hold the compilers up.
"""

import math
import os
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from shaderloom.build.compiler import Compiler, Diagnostic

# A compiler process takes as long to start as to compile some twenty sources.
_SMALLEST_BATCH, _LARGEST_BATCH = 40, 200
_TIMEOUT_SECONDS = 600

Result = tuple[str, bytes | list[Diagnostic]]


@dataclass
class _Batch:
    flags: tuple[str, ...]
    files: dict[str, str] = field(default_factory=dict)
    """The key of each source file."""
    started: float = 0


def default_jobs() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class BatchRunner:
    """Compiles about `expected` sources in up to `jobs` processes. Leaving it stops them."""

    def __init__(self, compiler: Compiler, jobs: int, expected: int) -> None:
        self._compiler = compiler
        self._jobs = jobs
        self._expected = expected
        self._filling: dict[tuple[str, ...], _Batch] = {}
        self._waiting: deque[_Batch] = deque()
        self._running: dict[subprocess.Popen[bytes], _Batch] = {}
        self._count = 0

    def __enter__(self) -> Self:
        self._temporary = tempfile.TemporaryDirectory(prefix="shaderloom-")
        self._folder = Path(self._temporary.name)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running:
            process.kill()
            process.wait()
        self._temporary.cleanup()

    def add(self, key: str, text: str, flags: tuple[str, ...]) -> None:
        self._count += 1
        file = f"m{self._count}.comp"
        (self._folder / file).write_bytes(text.encode(errors="replace"))
        batch = self._filling.setdefault(flags, _Batch(flags))
        batch.files[file] = key
        if len(batch.files) >= self._batch_size(self._count - len(batch.files)):
            self._waiting.append(self._filling.pop(flags))

    def _batch_size(self, before: int) -> int:
        """The first and last batches are small, so that no core waits long at either end."""
        share = min(3 * before, self._expected - before) / self._jobs
        size = min(max(math.ceil(share), _SMALLEST_BATCH), _LARGEST_BATCH)
        return size if self._compiler.is_glslc else 1

    def poll(self) -> Iterator[Result]:
        """Yield what has finished, and keep the compilers busy."""
        for process, batch in self._running.items():
            if time.monotonic() - batch.started > _TIMEOUT_SECONDS:
                process.kill()
        ended = [(p.returncode, self._running.pop(p)) for p in list(self._running) if _ended(p)]
        while self._waiting and len(self._running) < self._jobs:
            self._start(self._waiting.popleft())
        for status, batch in ended:
            yield from self._collect(batch, status)

    def drain(self) -> Iterator[Result]:
        self._waiting.extend(self._filling.values())
        self._filling.clear()
        while self._waiting or self._running:
            yield from self.poll()
            time.sleep(0.002)

    def _log(self, batch: _Batch) -> Path:
        return self._folder / f"{next(iter(batch.files))}.log"

    def _start(self, batch: _Batch) -> None:
        command = self._compiler.command(batch.flags, list(batch.files))
        with self._log(batch).open("wb") as log:
            process = subprocess.Popen(
                command, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        batch.started = time.monotonic()
        self._running[process] = batch

    def _collect(self, batch: _Batch, status: int) -> Iterator[Result]:
        output = self._log(batch).read_text(encoding="utf-8", errors="replace")
        diagnostics = self._compiler.diagnostics(output)
        alone = len(batch.files) == 1
        # A failure that no source is blamed for may have spoiled any of the outputs.
        explained = status == 1 and any(d.is_error and d.file in batch.files for d in diagnostics)
        # glslc names no source when its optimizer fails, but writes nothing for that one.
        explained |= status == 1 and "failed to optimize" in output
        for file, key in batch.files.items():
            own = [d for d in diagnostics if alone or d.file == file]
            module = self._folder / f"{file}.spv"
            try:
                code = module.read_bytes()
                module.unlink()
            except FileNotFoundError:
                code = b""
            if status and any(diagnostic.is_error for diagnostic in own):
                yield key, own
            elif code and (status == 0 or explained):
                yield key, code
            elif alone:
                yield key, [Diagnostic(self._describe(status, output))]
            else:
                self._waiting.append(_Batch(batch.flags, {file: key}))
                continue
            (self._folder / file).unlink(missing_ok=True)

    def _describe(self, status: int, output: str) -> str:
        ending = (
            f"was stopped by signal {-status}" if status < 0 else f"exited with status {status}"
        )
        said = f"It said: {output.strip()[:500]}" if output.strip() else "It gave no message."
        outcome = "" if status else " but wrote no SPIR-V"
        return f"the compiler {self._compiler.path} {ending}{outcome}. {said}"


def _ended(process: subprocess.Popen[bytes]) -> bool:
    return process.poll() is not None
