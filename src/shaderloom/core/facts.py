"""A device's capabilities as formulas, over the bare facts that the C runtime knows."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shaderloom.core.drivers import DRIVERS, Driver
from shaderloom.core.features import COMPONENT_TYPES, SUBGROUP_BITS

if TYPE_CHECKING:
    from shaderloom.core.descriptions import Description

_COMPUTE_STAGE = 0x20
_COMPONENTS = {name: code % 255 for code, name in COMPONENT_TYPES.items()}


class Question(enum.IntEnum):
    FACT = 0
    """A feature, an extension, a limit or a property, by Vulkan's name. What it lacks is 0."""
    NAME_IS = 1
    NAME_HAS = 2
    DRIVER_STARTS = 3
    HAS_MATRIX = 4


def capability(out: Description, name: str) -> Any:
    """A fact, a subgroup operation, a trait, or the `subgroup_size` that kernels get."""
    if name in SUBGROUP_BITS:
        is_offered = _has_bit(out.ask("supportedOperations"), 1 << SUBGROUP_BITS.index(name))
        return is_offered * _has_bit(out.ask("supportedStages"), _COMPUTE_STAGE)
    if name == "subgroup_size":
        preferred = _trait(out, name)
        return out.select(allows_subgroups(out, preferred), preferred, out.ask("subgroupSize"))
    return _trait(out, name) if name in Driver._fields else out.ask(name)


def allows_subgroups(out: Description, size: Any) -> Any:
    within = out.ask("minSubgroupSize") <= size, out.ask("maxSubgroupSize") >= size
    is_reported = out.equal(out.ask("subgroupSize"), size)
    return out.select(is_reported, 1, out.all([varies_subgroups(out), *within]))


def varies_subgroups(out: Description) -> Any:
    can_pin = _has_bit(out.ask("requiredSubgroupSizeStages"), _COMPUTE_STAGE)
    differ = out.ask("minSubgroupSize") < out.ask("maxSubgroupSize")
    return out.all([out.ask("subgroupSizeControl"), can_pin, differ])


def has_matrix(out: Description, shape: Sequence[int], dtype: str) -> Any:
    """Whether it has cooperative matrices of this M, N and K that sum in float32."""
    if dtype not in _COMPONENTS:
        return 0
    key = int.from_bytes(bytes([*shape, _COMPONENTS[dtype]]), "little")
    return out.ask("", Question.HAS_MATRIX, key) * out.ask("cooperativeMatrix")


def _has_bit(flags: Any, bit: int) -> Any:
    return flags // bit % 2


def _trait(out: Description, name: str) -> Any:
    found = int(getattr(Driver(), name) or 0)
    for (start, *parts), row in reversed(DRIVERS.items()):
        named = sum(out.ask(part, Question.NAME_HAS) for part in parts)
        matches = named * out.ask(start.strip(), Question.DRIVER_STARTS)
        found = out.select(matches, int(getattr(row, name) or 0), found)
    return found
