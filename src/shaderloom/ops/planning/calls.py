"""Plans one call of an operator, and gives the key under which that plan can be kept."""

import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.core.dtypes import bfloat16
from shaderloom.core.errors import ArgumentError
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Plan

_float_bits = struct.Struct("d").pack
_PLAIN = frozenset((int, bool, str, type(None), type(...)))


def call_key(argument: Any, tensors: list[Any]) -> Hashable:
    """Stand for an argument exactly, so that 0, 0.0, -0.0 and False differ; and gather tensors."""
    kind: Any = type(argument)
    if isinstance(argument, Operand):
        tensors.append(argument)
        return argument.spec, argument.memory.nbytes
    if kind in _PLAIN:
        return kind, argument
    if kind is float:
        return _float_bits(argument)
    if isinstance(argument, list | tuple):
        return tuple([call_key(each, tensors) for each in argument])
    if kind is slice:
        return kind, call_key((argument.start, argument.stop, argument.step), tensors)
    if isinstance(argument, np.generic):
        return call_key(_python_scalar(argument), tensors)
    return kind, repr(argument)


def _python_scalar(value: np.generic) -> Any:
    return float(value) if value.dtype == bfloat16.numpy else value.item()


def substitute(argument: Any, replace: Callable[[Any], Any]) -> Any:
    """Replace each tensor in an argument, in the order of `call_key`, and unwrap NumPy scalars."""
    if isinstance(argument, Operand):
        return replace(argument)
    if isinstance(argument, list | tuple | range):
        return tuple(substitute(each, replace) for each in argument)
    if isinstance(argument, slice):
        return slice(*substitute((argument.start, argument.stop, argument.step), replace))
    if isinstance(argument, np.generic):
        return _python_scalar(argument)
    if hasattr(argument, "__dlpack__"):
        raise ArgumentError("An array on the host must go to the device first, with tensor().")
    return argument


def plan_call(plan: Plan, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Plan a call on tensors, which become the plan's inputs. Return a value or a tuple of them."""

    def as_input(tensor: Any) -> Any:
        return plan.input(tensor.spec, tensor.memory.nbytes)

    values = substitute(args, as_input)
    named = {k: plan if k == "device" else substitute(v, as_input) for k, v in kwargs.items()}
    return op.checked_call(values, named)
