"""The registry: finding a kernel in one or more built libraries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakSet

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, KernelLookupError, did_you_mean
from shaderloom.core.locks import fork_safe_lock
from shaderloom.core.specs import TensorSpec
from shaderloom.registry import overrides, selection, winners
from shaderloom.registry.kernel import AxisValue, Kernel
from shaderloom.registry.launch import LaunchBlock
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.manifest import MANIFEST_NAME, Entry, Manifest


class HasCapabilities(Protocol):
    @property
    def capabilities(self) -> Capabilities: ...


_MAX_COMBINED = 16

_standard: Registry | None = None
_standard_lock = fork_safe_lock()
_registries: WeakSet[Registry] = WeakSet()
_preferences: WeakKeyDictionary[Capabilities, Mapping[winners.Key, Sequence[str]]]
_preferences = WeakKeyDictionary()


def forget_device_lookups() -> None:
    """Make the next lookups read the stored winners again."""
    _preferences.clear()
    for registry in list(_registries):
        registry._found_on.clear()


def needed_extensions() -> set[str]:
    """Those that the libraries now loaded in this process need."""
    manifests = {each for registry in list(_registries) for each in registry.manifests}
    return {name for manifest in manifests for name in manifest.extensions}


class Registry:
    """The kernels of a built library. `a | b` combines two, and `b` overrides `a`."""

    def __init__(self, manifests: Sequence[Manifest] = ()) -> None:
        self.manifests = tuple(manifests)
        self._inherited: dict[Kernel, LaunchBlock] = {}
        for number, manifest in enumerate(self.manifests):
            self._inherited |= overrides.adopt(self.manifests[:number], manifest)
        self._launchers: dict[Kernel, Launcher] = {}
        self._found: dict[object, Any] = {}
        self._combined: dict[Registry, Registry] = {}
        self._found_on: WeakKeyDictionary[Capabilities, dict[object, Any]] = WeakKeyDictionary()
        _registries.add(self)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Registry:
        """Open the library in a folder that `shaderloom build` wrote. No SPIR-V is read yet."""
        folder = Path(path).expanduser().absolute()
        if folder.name == MANIFEST_NAME and folder.is_file():
            folder = folder.parent
        return cls([Manifest.read(folder)])

    @staticmethod
    def standard() -> Registry:
        """The built-in library."""
        global _standard
        with _standard_lock:
            if _standard is None:
                from shaderloom.standard import locate

                _standard = Registry.load(locate())
            return _standard

    def __or__(self, other: Registry) -> Registry:
        if not isinstance(other, Registry):
            return NotImplemented
        return Registry(self.manifests + other.manifests)

    def including(self, other: Registry | None) -> Registry:
        """This registry if it has `other`'s libraries already, or else the two combined."""
        if other is None or all(each in self.manifests for each in other.manifests):
            return self
        if (combined := self._combined.get(other)) is None:
            if len(self._combined) >= _MAX_COMBINED:
                self._combined.clear()
            combined = self._combined[other] = self | other
        return combined

    def lookup(
        self,
        name: str,
        /,
        *,
        device: Capabilities | HasCapabilities | None = None,
        **selectors: Any,
    ) -> Kernel:
        """Find a kernel by its family, axes and constants, or by its variant's name.

        An omitted constant takes its first value. With `device`, axes may be omitted too, and
        the best variant that it can run wins: by priority, then narrowest dtype, then order.
        Omitted constants are then those that `shaderloom tune` found best: here, or else for
        a device of this name, if the library ships its winners.
        """
        values = selectors.values()
        key = (name, *selectors, *values, *map(type, values))
        capabilities: Any = getattr(device, "capabilities", device)
        try:
            found = self._found if device is None else self._found_on[capabilities]
            # 0.0 equals -0.0 and NaN equals nothing, so such values are remembered by their text.
            kernel: Kernel | None = found.get(key) or found.get((name, repr(selectors)))
            if kernel:
                return kernel
        except (KeyError, TypeError):
            pass

        if not isinstance(name, str):
            raise ArgumentError(f"lookup takes the name of a family or a variant, not {name!r}.")
        if device is None:
            found = self._found
        elif isinstance(capabilities, Capabilities):
            found = self._found_on.setdefault(capabilities, {})
        else:
            raise ArgumentError(f"device must be a Device or its capabilities, not {device!r}.")
        kernel = self._select(name, capabilities, selectors)
        found[key if all(map(_equals_only_itself, values)) else (name, repr(selectors))] = kernel
        return kernel

    def launchers(
        self,
        family: str,
        device: Capabilities,
        selectors: Mapping[str, Any],
        operands: Mapping[str, TensorSpec],
    ) -> list[Launcher]:
        """The variants that take operands of these dtypes and that the device can run, best first.

        Those that take them in the storages that they have come before all others.
        """
        found, key = self._found_on.setdefault(device, {}), (Launcher, family, repr(selectors))
        if key not in found:
            kernels: list[Kernel] = []
            for manifest in reversed(self.manifests):
                entries = selection.matching(manifest.entries(family), selectors)
                for entry in selection.ranked(entries):
                    if not device.lacks(manifest.needs(entry)):
                        kernels += _tuned(manifest, entry, entries, device)
            found[key] = list(filter(None, map(self.launcher, dict.fromkeys(kernels))))
        held = (key, *[(name, *spec[1:4]) for name, spec in operands.items()])
        if held not in found:
            found[held] = sorted(
                [each for each in found[key] if each.fits(operands)],
                key=lambda each: [each.storages[k] != spec.storage for k, spec in operands.items()],
            )
        launchers: list[Launcher] = found[held]
        return launchers

    def launcher(self, kernel: Kernel) -> Launcher | None:
        """How one of its kernels is launched, if that is known."""
        if kernel not in self._launchers and (
            block := kernel.launch or self._inherited.get(kernel)
        ):
            self._launchers[kernel] = Launcher(kernel, block)
        return self._launchers.get(kernel)

    def _select(self, name: str, device: Capabilities | None, selectors: dict[str, Any]) -> Kernel:
        family = self._family_of(name)
        unrunnable: list[tuple[Entry, list[str]]] = []
        for manifest in reversed(self.manifests):
            entries = selection.matching(_named(manifest.entries(family), name, family), selectors)
            if device is None and entries:
                _require_one_module(name, entries)
                if len(self.manifests) > 1 and name == family:
                    # A partial override must not settle an axis that the caller left open.
                    axes = entries[0].axes.keys()
                    alike = [e for _, e in self._entries(family) if e.axes.keys() == axes]
                    _require_one_module(name, selection.matching(alike, selectors))
                return manifest.kernel(entries[0])
            if device is not None:
                for entry in selection.ranked(entries):
                    if not (lacking := device.lacks(manifest.needs(entry))):
                        return _tuned(manifest, entry, entries, device)[0]
                    unrunnable.append((entry, lacking))

        if device is not None and unrunnable:
            raise KernelLookupError(self._explain_unrunnable(family, device, unrunnable))
        skipped = {
            skip.entry.name: skip
            for manifest in self.manifests
            for skip in manifest.skipped
            if skip.family == family
        }
        absent = _named([skip.entry for skip in skipped.values()], name, family)
        for entry in selection.matching(absent, selectors):
            raise KernelLookupError(f"{entry.name} was not built: {skipped[entry.name].reason}")
        built = _named([entry for _, entry in self._entries(family)], name, family)
        raise KernelLookupError(selection.explain_miss(name, built or absent, selectors))

    def _family_of(self, name: str) -> str:
        for manifest in reversed(self.manifests):
            if name in manifest.families:
                return name
            if name in manifest.names:
                return manifest.names[name]
        for manifest in self.manifests:
            for skip in manifest.skipped:
                if name in (skip.family, skip.entry.name):
                    return skip.family
        variants = [variant for manifest in self.manifests for variant in manifest.names]
        hint = did_you_mean(name, self.families) or did_you_mean(name, variants)
        if any(name.startswith(f"{family}_") for family in self.families):
            hint = did_you_mean(name, [*self.families, *variants])
        raise KernelLookupError(
            f"There is no family or variant '{name}'.{hint} "
            f"The families are {selection.listed(self.families) or 'none'}."
        )

    def _explain_unrunnable(
        self, family: str, device: Capabilities, unrunnable: list[tuple[Entry, list[str]]]
    ) -> str:
        nearest, lacking = min(unrunnable, key=lambda pair: len(pair[1]))
        runnable = [e for m, e in self._entries(family) if not device.lacks(m.needs(e))]
        runnable.sort(key=lambda e: sum(nearest.axes.get(k) != v for k, v in e.axes.items()))
        instead = f"It can run no variant of {family}."
        if runnable:
            instead = f"It can run {selection.listed(entry.name for entry in runnable[:4])}."
        return f"{device.name} cannot run {nearest.name}: it lacks {', '.join(lacking)}. {instead}"

    def _entries(self, family: str) -> list[tuple[Manifest, Entry]]:
        by_name = {e.name: (m, e) for m in self.manifests for e in m.entries(family)}
        return list(by_name.values())

    @property
    def families(self) -> tuple[str, ...]:
        """The names of the families."""
        return tuple({name: None for manifest in self.manifests for name in manifest.families})

    @property
    def skipped(self) -> Mapping[str, str]:
        """The variants that the compiler or the target had no support for, with the reasons."""
        return {
            skip.entry.name: skip.reason
            for manifest in self.manifests
            for skip in manifest.skipped
            if not any(skip.entry.name in other.names for other in self.manifests)
        }

    def _target_advice(self, device: Capabilities) -> str:
        """What to do, if `--target` dropped the variants of a dtype that this device holds."""
        for skip in (skip for manifest in self.manifests for skip in manifest.skipped):
            dtype = skip.entry.axes.get("dtype")
            if (
                isinstance(dtype, DType)
                and skip.reason.startswith("the target")
                and any(name in skip.reason for name in dtype.features)
                and device.physical_dtype(dtype) is dtype
            ):
                return (
                    " The library was built for a target that holds 16- or 64-bit tensors in 32 "
                    "bits, and this device does not: open it `like` that target."
                )
        return ""

    def kernels(self, family: str | None = None) -> list[Kernel]:
        """Every kernel, or those of one family, in declared order."""
        families = self.families if family is None else [self._family_of(family)]
        return [m.kernel(entry) for name in families for m, entry in self._entries(name)]

    def first(self, family: str) -> Kernel:
        """The first variant of a family in the earliest library that has it, before overrides."""
        manifest = next((each for each in self.manifests if family in each.families), None)
        return manifest.kernel(manifest.entries(family)[0]) if manifest else self.lookup(family)

    def values(self, family: str, axis: str) -> tuple[AxisValue, ...]:
        """The values that an axis or a constant takes, in declared order."""
        entries = [entry for _, entry in self._entries(self._family_of(family))]
        values = selection.values_of(entries, axis)
        if entries and not values:
            raise KernelLookupError(selection.explain_unknown_key(family, axis, entries))
        return tuple(values)

    def __contains__(self, name: object) -> bool:
        """Whether a family or a variant of this name was built."""
        if isinstance(name, Kernel):
            return name.family in self and name in self.kernels(name.family)
        return any(name in m.families or name in m.names for m in self.manifests)

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self.kernels())

    def __len__(self) -> int:
        return len({pair for manifest in self.manifests for pair in manifest.names.items()})

    def __repr__(self) -> str:
        return f"<Registry of {len(self)} variants in {len(self.families)} families>"


def _tuned(
    manifest: Manifest, default: Entry, matching: Sequence[Entry], device: Capabilities
) -> list[Kernel]:
    """The default's tuned candidates that match too and that the device can run; then itself."""
    kernel, better = manifest.kernel(default), []
    if len(matching) > 1:
        if (known := _preferences.get(device)) is None:
            known = _preferences[device] = winners.preferences(device)
        key = kernel.digest, kernel.name
        for name in known.get(key) or manifest.preferences(device.name).get(key, ()):
            for other in (manifest.kernel(entry) for entry in matching if entry.name == name):
                is_alike = (other.digest, other.axes) == (kernel.digest, kernel.axes)
                if is_alike and not device.lacks(other.needs):
                    better.append(other)
    return [*better, kernel]


def _equals_only_itself(value: Any) -> bool:
    """Whether no other value of its type is equal to this one, and it can be hashed."""
    if isinstance(value, float):
        return value != 0 and value == value
    return isinstance(value, str | int | type) or "dtype" in type(value).__name__.lower()


def _named(entries: list[Entry], name: str, family: str) -> list[Entry]:
    return entries if name == family else [entry for entry in entries if entry.name == name]


def _require_one_module(name: str, entries: Sequence[Entry]) -> None:
    if axes := selection.open_axes(entries):
        choices = (f"{key} ({selection.listed(selection.values_of(entries, key))})" for key in axes)
        raise KernelLookupError(
            f"{len(entries)} variants of {name} match. Give {' and '.join(choices)}, "
            "or pass device= to get the best that a device can run."
        )
