"""What an open device has of all that its hardware offers."""

import dataclasses
import operator
from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.features import (
    EXTENSIONS,
    KNOWN_FEATURES,
    PLAIN_EXTENSIONS,
    extensions_of,
    is_promoted,
    without,
)

_COMPONENT_FEATURES = {
    "float16": "shaderFloat16",
    "float64": "shaderFloat64",
    "bfloat16": "shaderBFloat16CooperativeMatrix",
    **{f"{sign}int{bits}": f"shaderInt{bits}" for sign in ("", "u") for bits in (8, 16, 64)},
}


def as_used(offered: Capabilities, needed: Collection[str]) -> Capabilities:
    """Keep the extensions that kernels can use. A vendor's must be `needed`, by a loaded library.

    Merely enabling VK_NV_cooperative_matrix2 makes our matrices fail validation on Intel.
    """
    usable = extensions_of(offered.features).union(PLAIN_EXTENSIONS)
    used = {name for name in usable if name.startswith(("VK_KHR_", "VK_EXT_"))}
    used.update(needed, offered.traits.vendor_extensions)
    unused = (offered.extensions or frozenset()) - used
    idle = frozenset(name for name in unused if not is_promoted(name, offered.vulkan))
    return dataclasses.replace(_without(offered, idle), idle_extensions=idle)


def weaken_to(full: Capabilities, profile: Capabilities) -> Capabilities:
    """Return what both have. The subgroup size stays the hardware's."""
    limits = dict(full.limits)
    for name in limits.keys() & profile.limits.keys():
        own, other = limits[name], profile.limits[name]
        if name.startswith("max") and isinstance(own, tuple) is isinstance(other, tuple):
            limits[name] = (
                tuple(map(min, own, other)) if isinstance(own, tuple) else min(own, other)
            )
        elif name.endswith("OffsetAlignment"):
            limits[name] = max(own, other)
    first, *others = full.subgroup_sizes
    shared = dataclasses.replace(
        full,
        limits=MappingProxyType(limits),
        subgroup_sizes=(first, *(size for size in others if size in profile.subgroup_sizes)),
        cooperative_matrices=tuple(
            each for each in full.cooperative_matrices if each in profile.cooperative_matrices
        ),
        extensions=frozenset(filter(profile.has_extension, full.extensions or ())),
        like=(*full.like, profile),
    )
    return _without(shared, full.features - profile.features)


def weaken(full: Capabilities, disable: Iterable[str], limits: Mapping[str, Any]) -> Capabilities:
    """Return `full` without some features or extensions, and with some limits lowered."""
    disabled = [disable] if isinstance(disable, str) else list(disable)
    known = KNOWN_FEATURES | extensions_of(KNOWN_FEATURES) | {*PLAIN_EXTENSIONS}
    for name in disabled:
        if name not in known:
            hint = did_you_mean(name, known)
            raise ArgumentError(f"'{name}' is not a feature that can be disabled.{hint}")
    lowered = {name: _lowered(name, value, full.limits) for name, value in limits.items()}
    weaker = _without(full, disabled)
    return dataclasses.replace(weaker, limits=MappingProxyType({**full.limits, **lowered}))


def _without(full: Capabilities, names: Collection[str]) -> Capabilities:
    brought = [feature for feature, extension in EXTENSIONS.items() if extension in names]
    features = without(full.features, [*names, *brought])
    matrices = tuple(
        matrix
        for matrix in full.cooperative_matrices
        if {"cooperativeMatrix", *map(_COMPONENT_FEATURES.get, matrix[3:])} - {None} <= features
    )
    return dataclasses.replace(
        full,
        features=features,
        subgroup_sizes=full.subgroup_sizes[: None if "subgroupSizeControl" in features else 1],
        cooperative_matrices=matrices,
        extensions=(full.extensions or frozenset()).difference(names),
    )


def _lowered(name: str, value: Any, limits: Mapping[str, Any]) -> int | tuple[int, ...]:
    maxima = [key for key in limits if key.startswith("max")]
    if name not in maxima:
        hint = did_you_mean(name, maxima) if name not in limits else ""
        raise ArgumentError(f"'{name}' is not a limit that can be lowered.{hint}")
    real = limits[name]
    bounds = real if isinstance(real, tuple) else (real,)
    values = value if isinstance(value, tuple | list) else [value] * len(bounds)
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        numbers = ()
    if len(numbers) != len(bounds) or min(numbers) < 1:
        raise ArgumentError(f"{name} takes positive integers, like {real}, not {value!r}.")
    if any(map(operator.gt, numbers, bounds)):
        raise ArgumentError(f"{name} cannot be raised to {value}: the device's own is {real}.")
    return numbers if isinstance(real, tuple) else numbers[0]
