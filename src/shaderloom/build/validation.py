"""Checking a library's modules with spirv-val."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from shaderloom.build.batches import default_jobs
from shaderloom.build.cache import Cache, key_of
from shaderloom.build.problems import Problems
from shaderloom.build.spirv_tools import missing_tool, run_tool
from shaderloom.registry.manifest import Manifest

# Block layouts that a module may use only if its variant requires the feature.
_LAYOUT_FLAGS = {
    "scalarBlockLayout": "--scalar-block-layout",
    "uniformBufferStandardLayout": "--uniform-buffer-standard-layout",
}


def check_of(digest: str, vulkan: tuple[int, int], features: Iterable[str]) -> tuple[str, ...]:
    """A module's digest, then the flags that it is checked with."""
    layouts = [_LAYOUT_FLAGS[feature] for feature in features if feature in _LAYOUT_FLAGS]
    return digest, "--target-env", "vulkan{}.{}".format(*vulkan), *layouts


class Validator:
    def __init__(self, path: str, cache: Cache) -> None:
        self._path, self._cache = path, cache
        self._identity = key_of(run_tool([path, "--version"]).stdout)

    @classmethod
    def find(cls, cache: Cache) -> Self | None:
        path = shutil.which("spirv-val")
        return None if path is None else cls(path, cache)

    def complaint(self, check: tuple[str, ...]) -> str | None:
        """What is wrong with a module of the cache, if anything."""
        key = key_of(self._identity, *check)
        if self._cache.get("validated", key):
            return None
        result = run_tool([self._path, *check[1:], str(self._cache.module_path(check[0]))])
        if result.returncode:
            return (result.stderr + result.stdout).strip() or f"status {result.returncode}"
        self._cache.put("validated", key, True)
        return None


def validate(manifest: Manifest, cache: Cache, jobs: int | None = None) -> None:
    """Raise one error that names every invalid module. The modules must be in `cache`."""
    from concurrent.futures import ThreadPoolExecutor

    validator = Validator.find(cache)
    if validator is None:
        raise missing_tool("spirv-val")
    checks: dict[tuple[str, ...], list[str]] = {}
    for family in manifest.families:
        for kernel in map(manifest.kernel, manifest.entries(family)):
            check = check_of(kernel.digest, kernel.needs.vulkan, kernel.needs.features)
            checks.setdefault(check, []).append(kernel.name)

    problems = Problems()
    with ThreadPoolExecutor(jobs or default_jobs()) as pool:
        complaints = pool.map(validator.complaint, checks)
        for names, message in zip(checks.values(), complaints, strict=True):
            if message:
                problems.add(message, Path("spirv-val"), None, names)
    problems.raise_any()
