"""Finds a node's operator, and calls it on the values of a plan."""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, TypeVar

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.specs import STORAGES
from shaderloom.graph.ir import Ref, map_leaves
from shaderloom.graph.sizes import Size, evaluate
from shaderloom.ops.catalog import defined, explain_unknown, row_operators
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.registry import Registry

Definition = TypeVar("Definition", bound=Callable[..., Any])

_INTERNAL: dict[str, Operator] = {}


def internal_operator(definition: Definition) -> Definition:
    """Let the nodes that a pass makes name a definition which is not in `sl.ops`."""
    _INTERNAL[definition.__name__] = Operator(definition)
    return definition


def find_operator(name: str, registry: Registry) -> Operator:
    if op := _INTERNAL.get(name) or defined().get(name) or row_operators(registry).get(name):
        return op
    raise UnsupportedError(f"There is no operator '{name}'.{explain_unknown(name)}")


def named_arguments(
    plan: Plan, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Spell a call as a node holds it: by name, with defaults, and with dtypes as `DType`."""
    try:
        bound = op.signature.bind(*args, **op._own_names(kwargs))
    except TypeError as problem:
        takes = ", ".join(op.signature.parameters)
        raise ArgumentError(f"{op.name}({takes}): {problem}.") from None
    storage = bound.arguments.get("storage")
    bound.apply_defaults()
    named = {k: v for k, v in bound.arguments.items() if k not in ("device", "storage")}
    dtype = named.get("dtype")
    if isinstance(dtype, str) and dtype in STORAGES:
        named["dtype"], storage = None, dtype
    elif dtype is not None:
        named["dtype"] = dtype.dtype if isinstance(dtype, Ref) else plan.dtype(dtype)
    return named if storage is None else named | {"storage": storage}


def concrete(data: Any, binding: Mapping[str, int], tensors: Mapping[Ref, Any]) -> Any:
    """Put tensors in place of references, and integers in place of sizes."""

    def resolve(leaf: Any) -> Any:
        if isinstance(leaf, Ref):
            return tensors[leaf]
        return evaluate(leaf, binding, tensors) if isinstance(leaf, Size) else leaf

    return map_leaves(data, resolve)


def split_listed(op: Operator, arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return a node's arguments as a call takes them: `zeros(*sizes)` has no name for its sizes."""
    first, named = next(iter(op.signature.parameters.values())), dict(arguments)
    return named.pop(first.name, ()) if first.kind is Parameter.VAR_POSITIONAL else (), named


def blank(like: Plan) -> Plan:
    """An empty plan for the same device and registry."""
    return Plan(like.capabilities, like.registry, like.float64_as_float32)


def new_plan(device: Any, registry: Registry) -> Plan:
    return Plan(device.capabilities, registry, device.float64_as_float32)


def call_operator(
    plan: Plan, op: Operator, arguments: Mapping[str, Any], storage: str = "buffer"
) -> Value | tuple[Value, ...]:
    """Plan a node's concrete arguments. A tensor made from nothing goes to `storage`."""
    parameters, (listed, named) = op.signature.parameters, split_listed(op, arguments)
    if "device" in parameters and "input" not in parameters:
        named = {"device": plan, "storage": storage} | named
    result: Value | tuple[Value, ...] = op.checked_call(listed, named)
    return result
