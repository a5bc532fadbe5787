"""Records as JSON data, and back."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from shaderloom.core.capabilities import Needs
from shaderloom.core.dtypes import DTYPES, DType
from shaderloom.registry.interface import Interface


def encode(value: Any) -> Any:
    """Turn values and records into strict JSON data. `$` keys mark what JSON lacks."""
    if type(value) in (str, int, bool):
        return value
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
        fields = ((name, getattr(value, name)) for name in value.__dataclass_fields__)
        return {k: encode(v) for k, v in fields if v != getattr(type(value), k, NotImplemented)}
    if all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: encode(item) for key, item in value.items()}
    return {"$items": encode(list(value.items()))}


def decode(data: Any) -> Any:
    """Undo `encode` for plain values."""
    if not isinstance(data, dict):
        return [decode(item) for item in data] if isinstance(data, list) else data
    if "$dtype" in data:
        return DTYPES[data["$dtype"]]
    if "$float" in data:
        return float(data["$float"])
    if "$items" in data:
        return dict(decode(data["$items"]))
    return {key: decode(item) for key, item in data.items()}


def decode_needs(data: Any) -> Needs:
    needs: Needs = _decoder(Needs)(data)
    return needs


def decode_interface(data: Any) -> Interface:
    interface: Interface = _decoder(Interface)(data)
    return interface


@functools.cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    """Return what decodes a value of this annotation, and raises if the data does not fit it."""
    origin, parts = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        fields = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}
        make: Any = kind
        return lambda data: make(**{name: fields[name](item) for name, item in data.items()})
    if origin is tuple and parts[-1] is ...:
        return lambda data: tuple(map(_decoder(parts[0]), _fitting(data, type(data) is list)))
    if origin is tuple:
        return lambda data: tuple(_decoder(p)(item) for p, item in zip(parts, data, strict=True))
    if origin is Literal:
        return lambda data: _fitting(data, data in parts)
    if parts[1:] == (NoneType,):
        return lambda data: None if data is None else _decoder(parts[0])(data)
    return lambda data: _fitting(value := decode(data), isinstance(value, kind))


def _fitting(value: Any, fits: bool) -> Any:
    if not fits:
        raise TypeError(f"{value!r:.40} is out of place")
    return value
