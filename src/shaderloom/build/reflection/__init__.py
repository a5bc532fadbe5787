"""Reading a module's interface and needs from its SPIR-V."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from shaderloom.build.reflection.expressions import Expression, evaluate
from shaderloom.build.reflection.features import extensions_in, features_of, optional_features_of
from shaderloom.build.reflection.interface import interface_of, shared_bytes_of, workgroup_of
from shaderloom.build.reflection.spirv import Spirv
from shaderloom.core.capabilities import Needs
from shaderloom.core.errors import BuildError
from shaderloom.core.features import extensions_for, is_extension
from shaderloom.registry.encoding import decode_interface, encode
from shaderloom.registry.interface import Interface, descriptor_counts

__all__ = ["Reflection", "reflect"]


@dataclass(frozen=True)
class Reflection:
    interface: Interface
    features: tuple[str, ...]
    shared_bytes: Expression
    workgroup_size: list[Expression]
    extensions: tuple[str, ...]
    optional_features: tuple[str, ...]

    def needs(
        self,
        constants: Mapping[int, int | float],
        vulkan: tuple[int, int],
        requires: Iterable[str] = (),
        subgroup_size: int | None = None,
    ) -> Needs:
        """What the module asks of a device, given specialization constants by id."""
        x, y, z = (evaluate(size, constants) for size in self.workgroup_size)
        if min(x, y, z) < 1:
            raise BuildError(f"its constants make the workgroup size {x} by {y} by {z}.")
        names = {*self.features, *self.extensions}.difference(self.optional_features).union(
            requires
        )
        return Needs(
            vulkan=vulkan,
            features=tuple(sorted(name for name in names if not is_extension(name))),
            subgroup_size=subgroup_size,
            workgroup_size=(x, y, z),
            shared_bytes=evaluate(self.shared_bytes, constants),
            push_bytes=self.interface.push_bytes,
            extensions=extensions_for(names, vulkan),
            optional_features=tuple(name for name in self.optional_features if name not in names),
            **descriptor_counts(self.interface.bindings),
        )

    def encode(self) -> list[Any]:
        return [
            _canonical(self.interface)[1],
            self.features,
            self.shared_bytes,
            self.workgroup_size,
            self.extensions,
            self.optional_features,
        ]

    @classmethod
    def decode(cls, data: list[Any]) -> Reflection:
        interface = _shared_interface(json.dumps(data[0]))
        return cls(interface, tuple(data[1]), data[2], data[3], tuple(data[4]), tuple(data[5]))


@functools.lru_cache(maxsize=1024)
def _shared_interface(text: str) -> Interface:
    """Most modules have the interface of another. One object is decoded, and later encoded."""
    return decode_interface(json.loads(text))


def _canonical(interface: Interface) -> tuple[Interface, Any]:
    """The first equal interface that was seen, and its encoding."""
    # 0.0 and -0.0 are equal, and are different defaults.
    return _encoded(interface, repr([constant.default for constant in interface.constants]))


@functools.lru_cache(maxsize=1024)
def _encoded(interface: Interface, defaults: str) -> tuple[Interface, Any]:
    return interface, encode(interface)


def reflect(code: bytes, source: str = "") -> Reflection:
    """Reflect a compute module.

    SPIR-V does not keep the order of declarations, so `source`, the GLSL, settles which of
    several names for one binding came first.
    """
    try:
        module = Spirv(code)
        workgroup = workgroup_of(module)
        return Reflection(
            _canonical(interface_of(module, workgroup, source))[0],
            features_of(module),
            shared_bytes_of(module),
            workgroup,
            extensions_in(module),
            optional_features_of(module, source),
        )
    except (LookupError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise BuildError(f"the compiler's output is not valid SPIR-V ({error}).") from None
