"""Chooses among a user's variants, for a caller who thinks in logical dtypes."""

from collections.abc import Mapping
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType, float32
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.choosing import choose
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.registry import Registry
from shaderloom.registry.selection import listed

Specs = Mapping[str, TensorSpec]


class FamilyChooser:
    def __init__(self, registry: Registry, family: str) -> None:
        self._registry, self._family = registry, family
        self.launchers = list(filter(None, map(registry.launcher, registry.kernels(family))))
        kernels = [each.kernel for each in self.launchers]
        self.selectors = {key: None for each in kernels for key in (*each.axes, *each.constants)}
        self.untyped = {k for x in self.launchers for k in x.block.outputs if k not in x.typed}
        """The outputs whose dtype does not follow the `dtype` axis."""
        self._ops = registry.values(family, "op") if "op" in self.selectors else ()

    def choose(
        self,
        device: Capabilities,
        selectors: Mapping[str, Any],
        operands: Specs,
        arguments: Mapping[str, Any],
    ) -> tuple[Launcher, Specs]:
        """Return the variant, and the operands in the dtypes in which it takes them."""
        if len(self._ops) > 1 and "op" not in selectors:
            raise ArgumentError(f"Give op=, which is one of {listed(self._ops)}.")
        for name, value in arguments.items():
            self._check_scalar(name, value)
        held = self._widened(device, selectors, operands)
        selectors = {**selectors, **self._output_dtypes(device, selectors, held)}
        launcher = choose(self._registry, device, self._family, selectors, held, arguments).launcher
        wide: Any = launcher.fixed.get("dtype")
        others = map(launcher.physical.get, self.untyped)
        if launcher.logical in (None, wide) or wide not in others:
            return launcher, held
        # This variant would round its float32 outputs too. Take the plain one, and cast after it.
        held = {k: x._replace(dtype=wide) if k in launcher.typed else x for k, x in held.items()}
        scope = choose(self._registry, device, self._family, selectors, held, arguments)
        return scope.launcher, held

    def _check_scalar(self, name: str, value: Any) -> None:
        """Before an expression reads it, and fails in Python's words."""
        scalars = [each.members[name].scalar for each in self.launchers if name in each.members]
        whole = all("int" in each for each in scalars)
        if scalars and (hasattr(value, "spec") or isinstance(value, str | float if whole else str)):
            got = "a tensor" if hasattr(value, "spec") else repr(value)
            wanted = "an integer" if whole else "a number"
            raise ArgumentError(f"'{name}' of {self._family} takes {wanted}, not {got}.")

    def _fitting(self, device: Capabilities, selectors: Any, operands: Specs) -> list[Launcher]:
        return self._registry.launchers(self._family, device, selectors, operands)

    def _widened(self, device: Capabilities, selectors: Any, operands: Specs) -> Specs:
        """Hold operands in 32 bits, if only a variant that does so takes their dtype."""
        for launcher in () if self._fitting(device, selectors, operands) else self.launchers:
            if (logical := launcher.logical) and logical.itemsize < logical.widened.itemsize:
                widened = {
                    name: spec._replace(physical=logical.widened)
                    if name in launcher.typed and spec.physical is logical
                    else spec
                    for name, spec in operands.items()
                }
                if launcher in self._fitting(device, selectors, widened):
                    return widened
        return operands

    def _output_dtypes(
        self, device: Capabilities, selectors: Any, operands: Specs
    ) -> dict[str, DType]:
        """Settle each axis that gives an output's dtype and that the inputs leave open.

        It takes the first input's dtype, or float32 if there is no input. The narrowest, which a
        lookup would take, would lose values unasked.
        """
        launchers = self._fitting(device, selectors, operands)
        usual, found = next((each.physical for each in operands.values()), float32), {}
        for key in dict.fromkeys(key for each in launchers for key in each.kernel.axes):
            options = list(dict.fromkeys(each.kernel.axes.get(key) for each in launchers))
            gives_output = all(
                each.kernel.axes.get(key, "") in [each.physical[k] for k in each.block.outputs]
                for each in launchers
            )
            if len(options) > 1 and gives_output:
                if usual not in options:
                    raise ArgumentError(f"Give {key}=, which is one of {listed(options)}.")
                found[key] = usual
        return found
