"""What one process's variant tests share: the device, each project's library, the outcomes."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shaderloom import standard
from shaderloom.build import build_project
from shaderloom.core.cache import cache_root
from shaderloom.ops.planning import current
from shaderloom.registry import Registry
from shaderloom.registry.kernel import Kernel
from shaderloom.testing.report import write_report
from shaderloom.variants import Variant, load_project

if TYPE_CHECKING:
    from shaderloom.runtime import Device


class Subject:
    """A kernel project under test."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.is_standard = root == standard.ROOT
        self.is_broken = False
        """Whether a test has already reported that it cannot be read or built."""
        self._kernels: dict[str, Kernel] = {}

    @cached_property
    def variants_by_file(self) -> dict[Path, list[Variant]]:
        by_file: dict[Path, list[Variant]] = {}
        for variant in load_project(self.root).variants:
            by_file.setdefault(variant.path, []).append(variant)
        return {path.resolve(): variants for path, variants in by_file.items()}

    @cached_property
    def registry(self) -> Registry:
        if self.is_standard:
            return Registry.standard()
        folder = hashlib.sha256(bytes(self.root)).hexdigest()[:32]
        return build_project(self.root, cache_root() / "tests" / folder).registry

    @cached_property
    def skipped(self) -> Mapping[str, str]:
        return self.registry.skipped

    def kernel(self, variant: Variant) -> Kernel:
        if variant.name not in self._kernels and variant.family in self.registry:
            self._kernels |= {k.name: k for k in self.registry.kernels(variant.family)}
        # A library that lacks it explains why.
        return self._kernels.get(variant.name) or self.registry.lookup(variant.name)


class Session:
    def __init__(self, seed: int, kind: str | None = None) -> None:
        self.seed, self.kind = seed, kind
        self.outcomes: dict[str, dict[str, Any]] = {}
        self.lacks_device = False
        """Whether a test has already reported that no device opens."""
        self._subjects: dict[Path, Subject] = {}
        self._device: Device | None = None
        self._checked_device: Device | None = None
        self._description: dict[str, Any] | None = None

    def subject(self, root: Path) -> Subject:
        root = root.resolve()
        return self._subjects.setdefault(root, Subject(root))

    @property
    def device(self) -> Device:
        if self._device is None:
            self._device = self._open(checked=False)
            capabilities = self._device.capabilities
            self._description = {
                "name": capabilities.name,
                "vulkan": "{}.{}".format(*capabilities.vulkan),
                "features": sorted(capabilities.features),
            }
        return self._device

    @property
    def checked_device(self) -> Device:
        if self._checked_device is None:
            self._checked_device = self._open(checked=True)
            # A user's own tests must not find it as the device that was opened last.
            current.note_opened(self.device)
        return self._checked_device

    def _open(self, checked: bool) -> Device:
        from shaderloom.testing.validation import open_device

        device = open_device(checked=checked)
        if self.kind:
            device.capabilities = replace(device.capabilities, kind=self.kind)
        return device

    def close(self) -> None:
        """Close the devices. A later test opens others."""
        devices = self._device, self._checked_device
        self._device = self._checked_device = None
        for device in filter(None, devices):
            device.close()

    def record(self, variant: Variant, outcome: str, **details: Any) -> None:
        kept = {key: value for key, value in details.items() if value}
        self.outcomes[variant.name] = {"family": variant.family, "outcome": outcome, **kept}

    def results(self) -> tuple[dict[str, Any] | None, dict[str, dict[str, Any]]]:
        return self._description, self.outcomes

    def merge(self, device: dict[str, Any] | None, outcomes: dict[str, dict[str, Any]]) -> None:
        """Add another process's `results`."""
        self._description = self._description or device
        for name, entry in outcomes.items():
            if entry["outcome"] != "not run" or name not in self.outcomes:
                self.outcomes[name] = entry

    def write_report(self, path: Path) -> None:
        write_report(path, self._description, self.seed, self.outcomes)
