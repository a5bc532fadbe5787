"""A Hatch build hook: the wheel of a kernel project carries its built library."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

from shaderloom.core.errors import BuildError, did_you_mean
from shaderloom.core.packages import HOOK_NAME, PREBUILT

_OPTIONS = ("package", "project", "include")
# Hatch's own, which every hook takes.
_HATCH_OPTIONS = ("dependencies", "enable-by-default", "require-runtime-dependencies")


class PrebuiltLibrary(BuildHookInterface):  # type: ignore[type-arg]
    PLUGIN_NAME = HOOK_NAME
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install has no library, which would go stale. `sl.load` builds its project.
        if self.target_name == "wheel" and version != "editable":
            build_data["force_include"].update(self.files())

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch is not None:
            self._scratch.cleanup()

    def files(self) -> dict[str, str]:
        """Where each file or folder goes in the wheel."""
        package, project, patterns = self._options()
        # Tuning needs the sources, and so do the reports of a checked device.
        sources = [project / name for name in ("variants", "shader_templates")]
        for pattern in patterns:
            if not (found := sorted(project.glob(pattern))):
                raise _refusal(f"`include` has '{pattern}', which matches nothing in {project}.")
            sources += found
        prebuilt = self.prebuilt(project)
        sources += [x for x in _shader_files(project) if set(sources).isdisjoint(x.parents)]
        folder = package.replace(".", "/")
        files = {
            str(path): f"{folder}/{path.relative_to(project).as_posix()}"
            for path in sources
            if path.exists()
        }
        return files | {prebuilt: f"{folder}/{PREBUILT}"}

    def prebuilt(self, project: Path) -> str:
        """Build a project, writing neither to its folder nor to the builder's own cache."""
        self._scratch = tempfile.TemporaryDirectory(prefix="shaderloom-wheel-")
        out = Path(self._scratch.name, PREBUILT)
        # pip's isolated build environment is on PYTHONPATH, which must therefore survive.
        search = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(search),
            "SHADERLOOM_CACHE": str(Path(self._scratch.name, "cache")),
        }
        command = [sys.executable, "-BP", "-m", "shaderloom", "build", f"--out={out}", str(project)]
        if subprocess.run(command, env=env).returncode:
            self._scratch.cleanup()
            raise BuildError(
                f"The kernels of {project} could not be built, for the reason above. "
                "No wheel is made, since it would have no SPIR-V."
            )
        for lock in out.glob(".*.lock"):
            lock.unlink()
        return str(out)

    def _options(self) -> tuple[str, Path, list[str]]:
        for key in self.config.keys() - {*_OPTIONS, *_HATCH_OPTIONS, "require-runtime-features"}:
            hint = did_you_mean(key, _OPTIONS)
            raise _refusal(f"there is no option '{key}'.{hint} There are {', '.join(_OPTIONS)}.")
        package, project = self.config.get("package"), self.config.get("project", ".")
        patterns = self.config.get("include", [])
        if not (isinstance(package, str) and all(map(str.isidentifier, package.split(".")))):
            raise _refusal(f"`package` must be a name that Python imports, not {package!r}.")
        if not isinstance(project, str):
            raise _refusal(f"`project` must be the path of a folder, not {project!r}.")
        if not isinstance(patterns, list) or not all(map(_is_inside, patterns)):
            raise _refusal(f"`include` must list globs inside the project, not {patterns!r}.")
        return package, Path(self.root, project), patterns


def _shader_files(project: Path) -> list[Path]:
    """The plain GLSL, headers and ready modules that the build read, as far as they can ship."""
    # Imported late, since Hatch loads this module for any project.
    from shaderloom.build.plain import read_shader_files
    from shaderloom.build.sources import NamedFiles
    from shaderloom.variants.project import load_project

    files = NamedFiles(project.resolve())
    read_shader_files(files, load_project(project).variants)
    names = [name for name, digest in files.digests.items() if digest]
    if outside := [name for name in names if not _is_inside(name)]:
        print(
            f"warning: The wheel lacks {', '.join(outside)}: it takes only files inside {project}, "
            "named by relative paths. Its kernels will run, but `shaderloom test` and "
            "`shaderloom tune` will fail on the installed package.",
            file=sys.stderr,
        )
    return [project / name for name in names if _is_inside(name)]


def _is_inside(glob: object) -> bool:
    parts = Path(glob).parts if isinstance(glob, str) else ()
    return bool(parts) and ".." not in parts and not Path(*parts).is_absolute()


def _refusal(problem: str) -> BuildError:
    return BuildError(f"In pyproject.toml, under hooks.{HOOK_NAME}: {problem}")


@hookimpl
def hatch_register_build_hook() -> type[PrebuiltLibrary]:
    return PrebuiltLibrary
