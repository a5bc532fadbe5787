"""How an ATen call finds its rule: one that is written out, or else the operator of its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from inspect import Parameter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch

from shaderloom.core.errors import UnsupportedError
from shaderloom.graph.recorder import Graph
from shaderloom.ops.catalog import operators_of
from shaderloom.ops.planning.operator import Operator

if TYPE_CHECKING:
    from shaderloom.torch.lowering import Lowering

Function = TypeVar("Function", bound=Callable[..., Any])
Rule = Callable[["Call", Sequence[Any], Mapping[str, Any]], Any]

_RULES: dict[str, Callable[..., Any]] = {}
_FINAL: set[str] = set()

# Operators that take the arguments of one of ours, under another name.
_SYNONYMS = {
    "index": "_unsafe_index",
    "split": "split_with_sizes unsafe_split unsafe_split_with_sizes",
    "pad": "constant_pad_nd",
    "cat": "concat concatenate",
    "clamp": "clamp_min clamp_max clip",
    "softmax": "_softmax",
    "log_softmax": "_log_softmax",
    "rms_norm": "_fused_rms_norm",
    "adaptive_avg_pool2d": "_adaptive_avg_pool2d",
    "bitwise_and": "__and__",
    "bitwise_or": "__or__",
    "bitwise_xor": "__xor__",
    "div": "true_divide divide",
    "mul": "multiply",
    "sub": "subtract",
}
_OUR_NAMES = {theirs: ours for ours, names in _SYNONYMS.items() for theirs in names.split()}
# Arguments that change no value.
_IDLE = {"device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit"}
_IDLE |= {"cudnn_enable", "cudnn_enabled"}


class Call(NamedTuple):
    """What a rule knows of a call, beside its arguments."""

    lowering: Lowering
    node: torch.fx.Node
    sources: Sequence[Any] = ()
    """The value of each of `node.all_input_nodes`."""

    @property
    def _fake(self) -> Any:
        fake = self.node.meta["val"]
        return fake[0] if isinstance(fake, tuple | list) else fake

    @property
    def fakes(self) -> list[Any]:
        """What describes each of `sources`."""
        return [each.meta.get("val") for each in self.node.all_input_nodes]

    @property
    def dtype(self) -> Any:
        """That of the first result."""
        return self.lowering.held_dtype(self._fake)

    @property
    def shape(self) -> list[Any]:
        """That of the first result."""
        return [self.lowering.symbols.value(size) for size in self._fake.shape]

    @property
    def argument_sizes(self) -> list[tuple[Any, Any]]:
        """Each size of the tensors that it reads: as the graph has it, and as torch does."""
        return [
            (ours, self.lowering.symbols.value(theirs))
            for tensor, fake in zip(self.sources, self.fakes, strict=True)
            if isinstance(fake, torch.Tensor)
            for ours, theirs in zip(tensor.shape, fake.shape, strict=True)
        ]

    @property
    def used(self) -> set[Any]:
        """Which of several results are read."""
        users = self.node.users
        if all(user.op == "call_function" for user in users):
            return {user.args[1] for user in users if user.users}
        return set(range(len(self.node.meta["val"])))


def lowers(*names: str, final: bool = False) -> Callable[[Function], Function]:
    """Make a function the rule of operators: "max", one overload "max.dim", or "space::name".

    It gets a `Call`, every positional argument of the schema, and the keywords that were given.
    If it raises an `sl.Error`, torch's decomposition is tried, unless the rule is `final`. Say so
    where the decomposition differs from eager: tracing then keeps the operator whole, too.
    """

    def register(function: Function) -> Function:
        full = [name if "::" in name else f"aten::{name}" for name in names]
        _RULES.update(dict.fromkeys(full, function))
        _FINAL.update(full if final else ())
        return function

    return register


def is_final(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return False
    return not _FINAL.isdisjoint([op._schema.name, f"{op._schema.name}.{op._overloadname}"])


@cache
def final_operators() -> list[Any]:
    names = sorted({name.removeprefix("aten::").partition(".")[0] for name in _FINAL})
    packets = [getattr(torch.ops.aten, name) for name in names if hasattr(torch.ops.aten, name)]
    return [op for each in packets for n in each.overloads() if is_final(op := getattr(each, n))]


def find_rule(op: Any, graph: Graph) -> Rule | None:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    full = op._schema.name
    if torch.Tag.view_copy in op.tags:
        full = full.removesuffix("_copy")
    if written := _RULES.get(f"{full}.{op._overloadname}") or _RULES.get(full):
        return partial(by_position, written, op._schema.arguments)
    name = full.partition("::")[2].removeprefix("special_")
    ours = operators_of(graph.registry).get(_OUR_NAMES.get(name, name))
    if ours and op.namespace in ("aten", "shaderloom"):
        return partial(_by_name, ours, op._schema.arguments)
    return None


def by_position(
    rule: Callable[..., Any],
    schema: Sequence[Any],
    call: Call,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    named = {name: value for name, value in kwargs.items() if name not in _IDLE}
    rest = [each for each in schema[len(args) :] if not each.kwarg_only]
    return rule(call, *args, *[named.pop(each.name, each.default_value) for each in rest], **named)


def _by_name(
    ours: Operator,
    schema: Sequence[Any],
    call: Call,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Arguments go to the parameter of their name, or else to the next one that needs a value."""
    given = dict(zip([each.name for each in schema], args, strict=False)) | dict(kwargs)
    parameters = ours.signature.parameters
    waiting = [n for n, p in parameters.items() if p.default is Parameter.empty and n not in given]
    named = {}
    for each in schema:
        if each.name not in given or each.name in _IDLE:
            continue
        value = given[each.name]
        if each.name in parameters:
            named[each.name] = value
        elif waiting:
            named[waiting.pop(0)] = value
        elif not _asks_nothing(each, value):
            raise UnsupportedError(f"It does not take {each.name}={value!r}.")
    # The default dtype is torch's at the time of tracing.
    if "dtype" in parameters and ("device" in parameters or named.get("dtype")):
        named["dtype"] = call.dtype
    return ours(**named)


def _asks_nothing(argument: Any, value: Any) -> bool:
    usual = argument.default_value if argument.has_default_value() else False
    return value is None or (isinstance(value, int | float | str) and value == usual)
