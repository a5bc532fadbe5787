"""Choosing the variant that serves a call: by dtypes, storages, needs, priority and `when`."""

from collections.abc import Mapping
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import int32, int64
from shaderloom.core.errors import ArgumentError, Error, KernelLookupError
from shaderloom.core.expressions import names_in, spelled
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.registry import Registry
from shaderloom.registry.scope import WORKGROUP, Scope
from shaderloom.registry.selection import listed


def choose(
    registry: Registry,
    device: Capabilities,
    family: str,
    selectors: Mapping[str, Any],
    operands: Mapping[str, TensorSpec],
    arguments: Mapping[str, Any],
) -> Scope:
    """Evaluate the launch block of the best variant, for operands as that variant takes them."""
    declined: list[Scope] = []
    problems: list[Error] = []
    for launcher in registry.launchers(family, device, selectors, operands):
        try:
            launcher.check_arguments(arguments)
            specs = {name: launcher.as_bound(name, spec) for name, spec in operands.items()}
            scope = Scope(launcher, device, specs, arguments)
        except ArgumentError as error:
            problems.append(error)
            continue
        if scope.applies():
            return scope
        declined.append(scope)
    if declined:
        raise KernelLookupError(_explain_declined(family, declined))
    raise problems[0] if problems else _misfit(registry, device, family, selectors, operands)


def _explain_declined(family: str, scopes: list[Scope]) -> str:
    reasons = {}
    for scope in scopes:
        when = scope.launcher.block.when
        found = [
            f"{name} = {scope[name]}" for name in dict.fromkeys(names_in(when)) if name in scope
        ]
        reason = f"`{spelled(when)}`" + f", and {listed(found)}" * bool(found)
        if scope.launcher.condition(scope):
            reason = f"a workgroup of {scope[WORKGROUP]}, or a texture, beyond this device's limits"
        reasons[reason] = f"{scope.launcher.kernel.name} needs {reason}."
    return f"No variant of {family} serves this call. {' '.join(list(reasons.values())[:4])}"


def _misfit(
    registry: Registry,
    device: Capabilities,
    family: str,
    selectors: Mapping[str, Any],
    operands: Mapping[str, TensorSpec],
) -> Error:
    # A lookup says best what is wrong with a selector, or what the device lacks.
    registry.lookup(family, device=device, **selectors)
    launchers = list(filter(None, map(registry.launcher, registry.kernels(family))))
    for each in launchers:
        if each.fits(operands) and (lacking := device.lacks(each.kernel.needs)):
            return KernelLookupError(
                f"{device.name} cannot run {each.kernel.name}: it lacks {', '.join(lacking)}."
            )

    def taken(launcher: Launcher) -> str:
        dtypes = {name: launcher.logical_dtype(name) for name in launcher.block.inputs}
        for name in dtypes.keys() & launcher.images.keys():
            dtypes[name] = f"a {launcher.bindings[name].dimensions}D {launcher.images[name]} image"
        return f"({', '.join(f'{name}: {dtype}' for name, dtype in dtypes.items())})"

    given = ", ".join(
        f"{name}: {spec.dtype}" + f" held as {spec.physical}" * (spec.physical is not spec.dtype)
        for name, spec in operands.items()
    )
    # A stand-in for int64 serves only a device that lacks it.
    usable = [
        each
        for each in launchers
        if (each.logical, each.fixed.get("dtype")) != (device.physical_dtype(int64), int32)
        or each.logical is int32
    ]
    options = listed(dict.fromkeys(map(taken, usable)))
    narrowed = "".join(f" with {key}={value}" for key, value in selectors.items())
    return ArgumentError(f"No variant{narrowed} takes ({given}). There are variants for {options}.")
