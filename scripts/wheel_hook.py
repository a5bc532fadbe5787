"""Hatch build hook: a wheel built where a compiler is present carries the standard library."""

import os
import shutil
import sys
from pathlib import Path


def get_build_hook() -> type:
    # shaderloom is not installed yet, and its source tree is not to be written to.
    sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
    sys.dont_write_bytecode = True
    from shaderloom import standard
    from shaderloom.build.compiler import COMPILER_NAMES
    from shaderloom.build.wheels import PrebuiltLibrary

    class StandardLibrary(PrebuiltLibrary):
        def files(self) -> dict[str, str]:
            if os.environ.get("SHADERLOOM_COMPILER") or any(map(shutil.which, COMPILER_NAMES)):
                return {self.prebuilt(standard.ROOT): "shaderloom/prebuilt"}
            self.app.display_warning(
                "No GLSL compiler on PATH: this wheel will build its standard library on first use."
            )
            return {}

    return StandardLibrary
