"""Hatch build hook: a wheel built where a compiler is present carries the standard library."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMPILERS = ("glslc", "glslang", "glslangValidator")
BUILD = "import sys; from shaderloom.build import build_project; build_project(*sys.argv[1:])"


class PrebuiltLibrary(BuildHookInterface):  # type: ignore[type-arg]
    scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # The library would go stale with the first edit.
        if not (os.environ.get("SHADERLOOM_COMPILER") or any(map(shutil.which, COMPILERS))):
            self.app.display_warning(
                "No GLSL compiler on PATH: this wheel will build its standard library on first use."
            )
            return

        # Neither the source tree nor the builder's own cache is written to.
        self.scratch = tempfile.TemporaryDirectory(prefix="shaderloom-wheel-")
        source, out = Path(self.root, "src"), Path(self.scratch.name, "prebuilt")
        # pip's isolated build environment is on PYTHONPATH, which must therefore survive.
        search = filter(None, [str(source), os.environ.get("PYTHONPATH")])
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(search),
            "SHADERLOOM_CACHE": str(Path(self.scratch.name, "cache")),
        }
        command = [sys.executable, "-B", "-c", BUILD, str(source / "shaderloom"), str(out)]
        subprocess.run(command, env=env, check=True)
        build_data["force_include"][str(out)] = "shaderloom/prebuilt"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.scratch is not None:
            self.scratch.cleanup()
