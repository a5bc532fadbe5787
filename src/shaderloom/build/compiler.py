"""Finding a GLSL compiler, and speaking its command line."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from shaderloom.build.cache import key_of
from shaderloom.core.errors import BuildError

COMPILER_NAMES = ("glslc", "glslang", "glslangValidator")
_HOW_TO_GET_ONE = (
    "Install one with `apt install glslc`, `conda install -c conda-forge shaderc` or "
    "`brew install shaderc`, or name one with --compiler or SHADERLOOM_COMPILER."
)
_GLSLC_MESSAGE = re.compile(r"(?P<file>\S+?):(?:(?P<line>\d+):)? (?P<level>error|warning): (.*)")
_GLSLANG_MESSAGE = re.compile(r"(?P<level>ERROR|WARNING): (?:(?P<file>\S+?):(?P<line>\d+): )?(.*)")
_SUMMARY = re.compile(r"compilation terminated|compilation errors?\. +No code generated")


@dataclass(frozen=True)
class Diagnostic:
    message: str
    line: int | None = None
    is_error: bool = True
    file: str | None = None


@dataclass(frozen=True)
class Compiler:
    path: Path
    is_glslc: bool
    """glslc takes many sources in one process. glslang takes one."""
    version: str
    identity: str
    """Changes when the compiler does, and not when it moves."""

    def __str__(self) -> str:
        return f"{self.path.name} ({self.version})" if self.version else self.path.name

    def target_flags(self, vulkan: tuple[int, int]) -> tuple[str, ...]:
        target = "vulkan{}.{}".format(*vulkan)
        return (f"--target-env={target}",) if self.is_glslc else ("--target-env", target)

    def command(self, flags: Sequence[str], files: Sequence[str]) -> list[str]:
        """The command that compiles each `NAME.comp` of its folder to `NAME.comp.spv`."""
        if self.is_glslc:
            # Unless it is told the stage, glslc preprocesses each source twice to look for one.
            return [str(self.path), "-c", "-fshader-stage=compute", *flags, *files]
        (file,) = files
        return [str(self.path), "-V", *flags, "-o", f"{file}.spv", file]

    def diagnostics(self, output: str) -> list[Diagnostic]:
        pattern = _GLSLC_MESSAGE if self.is_glslc else _GLSLANG_MESSAGE
        return [
            Diagnostic(
                message=" ".join(match[4].removeprefix("'' :").split()),
                line=int(match["line"]) if match["line"] else None,
                is_error=match["level"].lower() == "error",
                file=match["file"],
            )
            for match in map(pattern.match, output.splitlines())
            if match and not _SUMMARY.search(match[4])
        ]


def find_compiler(choice: str | PathLike[str] | None = None) -> Compiler:
    """Return `choice`, else `SHADERLOOM_COMPILER`, else the first usual compiler on PATH."""
    choice = choice or os.environ.get("SHADERLOOM_COMPILER")
    names = [Path(choice).expanduser() if os.fspath(choice)[0] == "~" else choice] if choice else []
    found = next(filter(None, (shutil.which(os.fspath(n)) for n in names or COMPILER_NAMES)), None)
    if found is None and choice:
        raise BuildError(f"The compiler '{choice}' does not exist, or is not executable.")
    if found is None:
        raise BuildError(f"PATH has none of {', '.join(COMPILER_NAMES)}. {_HOW_TO_GET_ONE}")

    path = Path(found).absolute()
    try:
        reply = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=60,
        ).stdout
        identity = key_of(reply, path.read_bytes(), *_libraries_beside(path))
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"The compiler {path} cannot be run: {error}") from None
    is_glslang = "Glslang Version" in reply or ("shaderc" not in reply and "glslang" in path.name)
    return Compiler(path, not is_glslang, reply.partition("\n")[0].strip()[:40].strip(), identity)


def _libraries_beside(path: Path) -> list[str]:
    """A dynamically linked compiler can change while its program and its --version do not."""
    folder = path.resolve().parent.parent / "lib"
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return []
    return sorted(
        f"{entry.name}:{entry.stat().st_size}"
        for entry in entries
        if entry.name.startswith(("libglslang", "libshaderc", "libSPIRV")) and entry.is_file()
    )
