"""`lower`: serves a torch operator with one of ours."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from inspect import Parameter
from typing import Any, TypeVar, overload

import torch
from torch._export.utils import _special_op_to_preserve_cia
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.utils import _pytree as pytree

from shaderloom.core.errors import ArgumentError, Error, UnsupportedError, did_you_mean
from shaderloom.core.sizes import combine, maximum, tracing
from shaderloom.graph.recorder import GraphTensor
from shaderloom.ops.planning.operator import Operator
from shaderloom.torch.mutation import Mutated, inner_operator
from shaderloom.torch.rules import Call

Function = TypeVar("Function", bound=Callable[..., Any])

# By an operator's name and its overload. None stands for all of them.
_SERVED: dict[tuple[str, str | None], Callable[..., Any]] = {}


class MismatchError(ArgumentError):
    """A function does not suit the operator that it serves. No fallback hides this."""


@overload
def lower(op: Any, function: Function) -> Function: ...
@overload
def lower(op: Any) -> Callable[[Function], Function]: ...
def lower(op: Any, function: Any = None) -> Any:
    """Serve a torch operator with a function of tensors, in what is compiled from now on.

    `op` is "mylib::name", "mylib::name.overload" or the operator. `lower(op)` is a decorator.
    """
    name, variant = _key(op)
    if function is None:
        return partial(lower, op)
    if not callable(function) or not isinstance(_signature(function), inspect.Signature):
        raise ArgumentError(f"{name} must be served by a function of tensors, not {function!r}.")
    for key in [key for key in _SERVED if key[0] == name and variant is None]:
        del _SERVED[key]
    _SERVED[name, variant] = function
    return function


def find_served(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, torch._ops.OpOverload):
        return None
    name = op._schema.name
    return _SERVED.get((name, op._overloadname)) or _SERVED.get((name, None))


def explain_unserved(op: Any) -> str:
    """Say how to serve an operator of a user's library; or nothing, for one of torch's."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace in ("aten", "prims"):
        return ""
    unused = [name for name, variant in _SERVED if not _overloads(name, variant)]
    hint = did_you_mean(op._schema.name, unused).replace("Did you mean", "Is it misspelled as")
    return f"Nothing serves it: see shaderloom.torch.lower.{hint}"


def keeping_served() -> AbstractContextManager[Any]:
    """Keep torch's tracing from decomposing a served operator, as it does `aten::linear`."""
    served = [op for key in _SERVED for op in _overloads(*key)]
    composite = [op for op in served if op._can_decompose() and not op._schema.is_mutable]
    kept = dict.fromkeys(composite, _special_op_to_preserve_cia)
    return _override_composite_implicit_decomp(kept) if kept else nullcontext()


def serve(call: Call, args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Record the function that serves a call. Its results must be what torch expects."""
    op = inner_operator(call.node)
    function = find_served(op)
    assert function
    name = getattr(function, "name", None) or getattr(function, "__name__", repr(function))
    lead = f"{op.name()} is served by {name.removeprefix('kernel::')}"
    try:
        return _served(call, op, function, args, kwargs)
    except MismatchError as error:
        raise MismatchError(f"{lead}, {error} (at {call.lowering.graph.label}).") from None
    except Error as error:
        raise UnsupportedError(f"{lead}, which refuses the call. {error}") from None


def _served(call: Call, op: Any, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    graph, symbols = call.lowering.graph, call.lowering.symbols
    # A write gives a tensor a new value, which its other readers must not see.
    args, kwargs = torch.fx.node.map_aggregate(
        (args, kwargs), lambda x: GraphTensor(graph, x.ref) if isinstance(x, GraphTensor) else x
    )
    fakes = call.node.meta.get("val")
    mutated = None if op is call.node.target else Mutated(call, kwargs)
    if mutated:
        args, kwargs, fakes = (), mutated.arguments, mutated.own_results(fakes)
    bound = _bound(op, _signature(function), args, kwargs)
    examples = None if isinstance(function, Operator) else symbols.examples
    returned, guards = tracing(examples, lambda: function(*bound.args, **bound.kwargs))
    for size, value in guards.items():
        is_truth = size.op in ("<", "<=", "==", "!=")
        graph._require(size if is_truth and value else combine("==", size, int(value)))

    results = [each for each in pytree.tree_leaves(returned) if each is not None]
    if mutated:
        if not mutated.any_written():
            raise MismatchError(f"which does not write {mutated.names} in place")
        # An in-place kernel also returns what it wrote.
        results = [each for each in results if not any(each is x for x in mutated.tensors)]
    wanted, spec = pytree.tree_flatten(fakes)
    if len(results) != (count := sum(each is not None for each in wanted)):
        plural = "s" * (len(results) != 1)
        raise MismatchError(f"which gives {len(results)} result{plural} where torch has {count}")
    for number, fake in enumerate(each for each in wanted if each is not None):
        _require_like(call, fake, results[number], f"result {number}" if count > 1 else "result")
    nest = pytree.tree_unflatten([x if x is None else results.pop(0) for x in wanted], spec)
    return [*nest, *mutated.new_values()] if mutated else nest


def _bound(
    op: Any, signature: inspect.Signature, args: Any, kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    """Arguments go to the parameter of their name, and the others to what is left, in order."""
    schema, parameters = op._schema.arguments, signature.parameters
    given = {each.name: each.default_value for each in schema}
    given |= dict(zip(given, args, strict=False)) | dict(kwargs)
    starred = {
        p.kind: n for n, p in parameters.items() if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    named = [n for n in parameters if n not in starred.values()]
    # Elementwise rows have torch.nn.functional's `inplace`, which no schema does.
    free = [n for n in named if n not in (*given, "inplace")]
    free = [n for n in free if parameters[n].kind is not Parameter.KEYWORD_ONLY]
    values: dict[str, Any] = {}
    for each in schema:
        value = given[each.name]
        value = list(value) if isinstance(value, list) else value
        is_usual = op.namespace == "aten" and repr(value) == repr(each.default_value)
        if each.name in named:
            values[each.name] = value
        elif free:
            values[free.pop(0)] = value
        elif Parameter.VAR_POSITIONAL in starred and not each.kwarg_only:
            values.setdefault(starred[Parameter.VAR_POSITIONAL], []).append(value)
        elif Parameter.VAR_KEYWORD in starred:
            values.setdefault(starred[Parameter.VAR_KEYWORD], {})[each.name] = value
        elif value is not None and not is_usual:
            raise MismatchError(f"which has no parameter for '{each.name}': it takes {named}")
    for name in named:
        if name not in values and parameters[name].default is Parameter.empty:
            raise MismatchError(f"whose parameter '{name}' gets none of {list(given)}")
    bound = inspect.BoundArguments(signature, values)
    bound.apply_defaults()
    return bound


def _require_like(call: Call, fake: Any, result: Any, which: str) -> None:
    if not isinstance(fake, torch.Tensor):
        return
    if not isinstance(result, GraphTensor):
        raise MismatchError(f"whose {which} is a {type(result).__name__}, and no graph's tensor")
    lowering, symbols = call.lowering, call.lowering.symbols
    if result.dtype is not (dtype := lowering.held_dtype(fake)):
        raise MismatchError(f"whose {which} is {result.dtype} where torch has {dtype}")
    shape = tuple(map(symbols.value, fake.shape))
    if symbols.examples(result.shape) != symbols.examples(shape):
        raise MismatchError(f"whose {which} has the shape {result.shape} where torch has {shape}")
    # They must agree at other sizes too, unless torch is wrong about an argument there: it takes
    # x[:2] to have 2 rows even if x may have none.
    excuses = [combine("!=", ours, theirs) for ours, theirs in call.argument_sizes]
    for ours, theirs in zip(result.shape, shape, strict=True):
        lowering.graph._require(maximum(combine("==", ours, theirs), *excuses))


def _key(op: Any) -> tuple[str, str | None]:
    op = getattr(op, "_opoverload", op)
    text = op
    if isinstance(op, torch._ops.OpOverload):
        text = f"{op._schema.name}.{op._overloadname}"
    elif isinstance(op, torch._ops.OpOverloadPacket):
        text = op._qualified_op_name
    # Errors and `fallbacks` spell it with a dot, as torch prints it.
    parts = isinstance(text, str) and re.fullmatch(r"(\w+)(?:::|\.)(\w+)(?:\.(\w+))?", text)
    if not parts:
        raise ArgumentError(f"lower takes a torch operator or a name like 'mylib::op', not {op!r}.")
    name, variant = f"{parts[1]}::{parts[2]}", parts[3]
    found = _overloads(name, variant)
    if parts[1] == "aten" and all(each._schema.is_mutable for each in found):
        problem = "writes in place: lower its functional form" if found else "is no operator"
        raise ArgumentError(f"{text} {problem}.")
    return name, variant


def _overloads(name: str, variant: str | None) -> list[Any]:
    """Those that are defined by now."""
    space, _, own = name.partition("::")
    packet = getattr(getattr(torch.ops, space), own, None)
    names = packet.overloads() if packet else []
    return [getattr(packet, each) for each in names if variant in (None, each)]


def _signature(function: Any) -> Any:
    with suppress(ValueError):
        return function.signature if isinstance(function, Operator) else inspect.signature(function)
