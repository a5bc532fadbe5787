"""Makes nodes. Their outputs' dtypes and shapes come from planning their operators."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from shaderloom.core.dtypes import DType, int32
from shaderloom.core.errors import Error
from shaderloom.core.sizes import Evaluator, Symbol, tracing
from shaderloom.core.specs import STORAGES, dense_spec
from shaderloom.graph.calls import Traced, View, trace
from shaderloom.graph.ir import Node, Ref, arguments_key, map_refs, refs_in
from shaderloom.ops.planning.draws import DRAW, STATE_SHAPE
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Plan


def named_arguments(
    plan: Plan, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Spell a call as a node holds it: by name, with defaults, and with dtypes as `DType`."""
    bound = op.bind(args, kwargs)
    storage = bound.arguments.get("storage")
    bound.apply_defaults()
    named = {k: v for k, v in bound.arguments.items() if k not in ("device", "storage")}
    if named.get("_fused", True) is None:
        # Only fusion gives it, so a saved program need not hold it.
        del named["_fused"]
    for name, parameter in op.signature.parameters.items():
        named |= named.pop(name) if parameter.kind is parameter.VAR_KEYWORD else {}
    dtype = named.get("dtype")
    if isinstance(dtype, str) and dtype in STORAGES:
        named["dtype"], storage = None, dtype
    elif dtype is not None:
        named["dtype"] = dtype.dtype if isinstance(dtype, Ref | Operand) else plan.dtype(dtype)
    return named if storage is None else named | {"storage": storage}


class NodeMaker:
    """Plans each operator over the symbols themselves, with guards answered at their examples."""

    def __init__(self, plan: Plan, symbols: Sequence[Symbol] = ()) -> None:
        self.plan = plan
        self.symbols = {symbol.name: symbol for symbol in symbols}
        self.examples = Evaluator({symbol.name: symbol.example for symbol in symbols})
        self.views: dict[Ref, View] = {}
        """Each tensor's layout at the examples, where every tensor is in a buffer."""
        self.generator: Ref | None = None
        """What random nodes read. `with_generator` makes it a state, and numbers their draws."""
        self._traces: dict[Hashable, Traced] = {}
        self._sometimes_copies: dict[Plan, bool] = {}

    def declare(self, shape: Sequence[Any], dtype: DType) -> Ref:
        """Make the reference of a dense tensor."""
        sizes, capabilities = tuple(shape), self.plan.capabilities
        spec, _ = tracing(self.examples, lambda: dense_spec(sizes, dtype, "buffer", capabilities))
        self.views[ref := Ref(dtype, spec.shape)] = View(None, spec, spec.nbytes)
        return ref

    def node(self, op: Operator, arguments: Mapping[str, Any], label: str) -> tuple[Node, Traced]:
        """An error at the examples is raised."""
        self.plan.registry = self.plan.registry.including(op.rows)
        if DRAW in arguments and arguments[DRAW] is None:
            self.generator = self.generator or self.declare(STATE_SHAPE, int32)
            arguments = {**arguments, DRAW: (self.generator, 0)}
        key = (op, arguments_key(arguments), *[self.views[ref] for ref in refs_in(arguments)])
        if key not in self._traces:
            viewed = map_refs(arguments, self.views.__getitem__)
            self._traces[key] = trace(self.plan, op, viewed, self.examples)
        traced = self._traces[key]
        outputs = tuple(Ref(each.dtype, each.shape) for each in traced.results)
        for ref, each in zip(outputs, traced.results, strict=True):
            self.views[ref] = View(None, each.slot_spec, traced.plan.slot_bytes[each.slot])
        return Node(op.name, arguments, outputs, op, label=label), traced

    def sometimes_copies(self, node: Node, traced: Traced) -> bool:
        """Whether a call such as `reshape` gives a view at some sizes, and a copy at others."""
        if traced.plan in self._sometimes_copies:
            return self._sometimes_copies[traced.plan]
        found, viewed = set(), map_refs(node.arguments, self.views.__getitem__)
        for symbol, value in product(self.symbols.values(), (1, 2, 3, 2**31)):
            value = max(symbol.min, min(value, symbol.max or symbol.example + 4))
            sizes = Evaluator(self.examples.binding | {symbol.name: value})
            with suppress(Error):
                if node.operator and sizes(node.outputs[0].size):
                    found.add(not trace(self.plan, node.operator, viewed, sizes).plan.dispatches)
        return self._sometimes_copies.setdefault(traced.plan, len(found) > 1)
