"""Checking a library's modules with spirv-val."""

import shutil
import subprocess
from pathlib import Path

from shaderloom.build.batches import default_jobs
from shaderloom.build.cache import Cache, key_of
from shaderloom.build.problems import Problems
from shaderloom.core.errors import BuildError
from shaderloom.registry.manifest import Manifest

# Block layouts that a module may use only if its variant requires the feature.
_LAYOUT_FLAGS = {
    "scalarBlockLayout": "--scalar-block-layout",
    "uniformBufferStandardLayout": "--uniform-buffer-standard-layout",
}


def validate(manifest: Manifest, cache: Cache, jobs: int | None = None) -> None:
    """Raise one error that names every invalid module. The modules must be in `cache`."""
    from concurrent.futures import ThreadPoolExecutor

    validator = shutil.which("spirv-val")
    if validator is None:
        raise BuildError(
            "PATH has no spirv-val. Install it with `apt install spirv-tools` or "
            "`conda install -c conda-forge spirv-tools`."
        )
    checks: dict[tuple[str, ...], list[str]] = {}
    for family in manifest.families:
        for kernel in map(manifest.kernel, manifest.entries(family)):
            target = "vulkan{}.{}".format(*kernel.needs.vulkan)
            layouts = [_LAYOUT_FLAGS[f] for f in kernel.needs.features if f in _LAYOUT_FLAGS]
            check = (kernel.digest, "--target-env", target, *layouts)
            checks.setdefault(check, []).append(kernel.name)
    identity = key_of(_run([validator, "--version"]).stdout)

    def complaint(check: tuple[str, ...]) -> str | None:
        key = key_of(identity, *check)
        if cache.get("validated", key):
            return None
        result = _run([validator, *check[1:], str(cache.module_path(check[0]))])
        if result.returncode:
            return (result.stderr + result.stdout).strip() or f"status {result.returncode}"
        cache.put("validated", key, True)
        return None

    problems = Problems()
    with ThreadPoolExecutor(jobs or default_jobs()) as pool:
        for names, message in zip(checks.values(), pool.map(complaint, checks), strict=True):
            if message:
                problems.add(message, Path("spirv-val"), None, names)
    problems.raise_any()


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", timeout=600
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{command[0]} cannot be run: {error}") from None
