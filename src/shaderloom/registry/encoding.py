"""Records as JSON data, and back."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shaderloom.core.capabilities import Needs
from shaderloom.core.dtypes import DTYPES, DType
from shaderloom.registry.interface import Binding, Interface, Member, SpecializationConstant


def encode(value: Any) -> Any:
    """Turn values and records into strict JSON data. `$` keys mark what JSON lacks."""
    if isinstance(value, DType):
        return {"$dtype": value.name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if not isinstance(value, Mapping):
        # A dataclass. Its defaults are attributes of the class, and are left out.
        fields = vars(value).items()
        return {k: encode(v) for k, v in fields if v != getattr(type(value), k, NotImplemented)}
    if all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: encode(item) for key, item in value.items()}
    return {"$items": encode(list(value.items()))}


def decode(data: Any) -> Any:
    """Undo `encode` for plain values."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$dtype" in data:
        return DTYPES[data["$dtype"]]
    if "$float" in data:
        return float(data["$float"])
    if "$items" in data:
        return dict(decode(data["$items"]))
    return {key: decode(item) for key, item in data.items()}


def _fields(data: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else decode(v) for k, v in data.items()}


def _members(data: Any) -> tuple[Member, ...]:
    return tuple(Member(**_fields(member)) for member in data)


def decode_needs(data: dict[str, Any]) -> Needs:
    return Needs(**_fields(data))


def decode_interface(data: dict[str, Any]) -> Interface:
    fields = _fields(data)
    fields["bindings"] = tuple(
        replace(Binding(**_fields(binding)), members=_members(binding.get("members", ())))
        for binding in data.get("bindings", ())
    )
    fields["push_constants"] = _members(data.get("push_constants", ()))
    fields["constants"] = tuple(
        SpecializationConstant(**_fields(constant)) for constant in data.get("constants", ())
    )
    return Interface(**fields)
