"""Running the programs of SPIRV-Tools."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from shaderloom.core.errors import BuildError


def missing_tool(name: str) -> BuildError:
    return BuildError(
        f"PATH has no {name}. Install it with `apt install spirv-tools`, "
        "`conda install -c conda-forge spirv-tools` or `brew install spirv-tools`."
    )


def run_tool(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", timeout=600
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{command[0]} cannot be run: {error}") from None


def disassembly(code: bytes) -> str:
    if (tool := shutil.which("spirv-dis")) is None:
        raise missing_tool("spirv-dis")
    with tempfile.TemporaryDirectory(prefix="shaderloom-") as folder:
        (path := Path(folder, "module.spv")).write_bytes(code)
        result = run_tool([tool, str(path)])
    if result.returncode:
        raise BuildError(f"{tool} cannot read the module, and may be too old: {result.stderr}")
    return result.stdout
