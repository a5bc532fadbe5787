"""The arguments of a call: mapping over them, and the key under which their plan can be kept."""

import struct
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from shaderloom.core.dtypes import bfloat16
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import Size
from shaderloom.ops.planning.operand import Operand

_float_bits = struct.Struct("d").pack
_PLAIN = frozenset((int, bool, str, type(None), type(...), Size))
_NESTS = (tuple, list, dict, slice)


def exact_key(argument: Any, tensors: list[Any] | None = None) -> Hashable:
    """Stand for an argument exactly, so that 0, 0.0, -0.0 and False differ; and gather tensors."""
    kind: Any = type(argument)
    if tensors is not None and isinstance(argument, Operand):
        tensors.append(argument)
        return argument.spec, argument.memory.nbytes
    if kind in _PLAIN:
        return kind, argument
    if kind is float:
        return _float_bits(argument)
    if isinstance(argument, list | tuple):
        return tuple([exact_key(each, tensors) for each in argument])
    if kind is dict:
        return kind, *argument, exact_key(tuple(argument.values()), tensors)
    if kind is slice:
        return kind, exact_key((argument.start, argument.stop, argument.step), tensors)
    if isinstance(argument, np.generic):
        return exact_key(_python_scalar(argument), tensors)
    return kind, repr(argument)


def map_leaves(data: Any, change: Callable[[Any], Any], lists: type = list) -> Any:
    """Rebuild nested tuples, lists, dicts and slices around changed leaves."""
    if not isinstance(data, _NESTS):
        return change(data)
    if isinstance(data, dict):
        return {key: map_leaves(each, change, lists) for key, each in data.items()}
    if isinstance(data, slice):
        return slice(*map_leaves((data.start, data.stop, data.step), change, lists))
    items = [map_leaves(each, change, lists) for each in data]
    return lists(items) if isinstance(data, list) else tuple(items)


def leaves(data: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(data, found.append)
    return found


def normalized(arguments: Any, replace: Callable[[Any], Any]) -> Any:
    """Replace each tensor, in the order of `exact_key`. Make lists tuples, and unwrap scalars."""

    def change(leaf: Any) -> Any:
        if isinstance(leaf, Operand):
            return replace(leaf)
        if isinstance(leaf, np.generic):
            return _python_scalar(leaf)
        if hasattr(leaf, "__dlpack__"):
            raise ArgumentError("An array on the host must go to the device first, with tensor().")
        return tuple(leaf) if isinstance(leaf, range) else leaf

    return map_leaves(arguments, change, tuple)


def _python_scalar(value: np.generic) -> Any:
    return float(value) if value.dtype == bfloat16.numpy else value.item()
