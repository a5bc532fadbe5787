"""`force_fp16` and `rounding="boundary"`, as rewrites of a graph's dtypes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shaderloom.core.dtypes import DType, bfloat16, float16, float32
from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.graph.float32_regions import (
    FLOAT16_MAX,
    FLOAT32_MAX,
    MOVES,
    WIDE_ARGUMENTS,
    float32_regions,
)
from shaderloom.graph.ir import IR, Node, Options, Ref, map_refs, refs_in, rename
from shaderloom.graph.nodes import NodeMaker
from shaderloom.ops.catalog import defined
from shaderloom.ops.planning.arguments import map_leaves
from shaderloom.ops.planning.draws import DRAW
from shaderloom.ops.planning.operator import Trait
from shaderloom.ops.planning.plan import Plan
from shaderloom.ops.planning.promotion import cast_scalar

_NARROW = (float16, bfloat16)
_WEIGHTS = ("weight", "mat2", "scales")


def apply_precision(ir: IR, options: Options, plan: Plan) -> IR:
    if options.force_fp16:
        ir = _Halving(ir, plan).rewritten()
    if options.rounding == "boundary":
        ir = _Widening(ir, plan).rewritten()
    return ir


def _bit_sources(ir: IR) -> set[Ref]:
    """The results of `view(dtype)`, and all that they come from. No option may round those."""
    sources: set[Ref] = set()
    for node in reversed(ir.nodes):
        reads_bits = node.op == "view" and node.inputs[0].dtype is not node.outputs[0].dtype
        if reads_bits or not sources.isdisjoint(node.outputs):
            sources.update(node.inputs, node.outputs)
    return sources


class _Rewrite:
    """Records a graph again, so that each dtype follows from the operators' own rules."""

    def __init__(self, ir: IR, plan: Plan) -> None:
        self.ir, self._maker = ir, NodeMaker(plan, ir.symbols)
        self._names: dict[Ref, Ref] = {}
        self._nodes: list[Node] = []
        self._label = ""
        self._exact = _bit_sources(ir)

    def outer_dtype(self, dtype: DType) -> DType:
        """The new dtype of an input, a constant, a state or an output."""
        return dtype

    def stored_dtype(self, ref: Ref) -> DType:
        return self.outer_dtype(ref.dtype)

    def operator(self, node: Node, arguments: dict[str, Any]) -> tuple[Ref, ...]:
        raise NotImplementedError

    def rewritten(self) -> IR:
        ir, names = self.ir, self._names
        given = [each.value for each in ir.inputs if isinstance(each.value, Ref)]
        for ref in (*given, *ir.constants, *(state.ref for state in ir.states)):
            dtype = ref.dtype if ref in self._exact else self.stored_dtype(ref)
            names[ref] = self._maker.declare(ref.shape, dtype)
        for node in ir.nodes:
            self._label = node.label
            is_exact = not self._exact.isdisjoint(node.outputs)
            if is_exact or node.callback or node.matches(Trait.FIXED_DTYPES):
                outputs = self._as_recorded(node)
            else:
                outputs = self.operator(node, rename(node.arguments, names))
            names.update(zip(node.outputs, outputs, strict=True))
        self._label = ""
        outputs = self._restored(ir.outputs, outer=True)
        states = tuple(
            state._replace(ref=names[state.ref], final=self._restored(state.final, outer=True))
            for state in ir.states
        )
        return IR(
            ir.symbols,
            tuple(each._replace(value=rename(each.value, names)) for each in ir.inputs),
            {names[ref]: each for ref, each in ir.constants.items()},
            states,
            tuple(self._nodes),
            outputs,
            ir.guards,
            self._restored(ir.reads),
        )

    def call(self, op: Any, arguments: Mapping[str, Any]) -> tuple[Ref, ...]:
        self._nodes.append(self._maker.node(op, arguments, self._label)[0])
        return self._nodes[-1].outputs

    def cast(self, ref: Ref, dtype: DType) -> Ref:
        if ref.dtype is dtype:
            return ref
        arguments = {"input": ref, "dtype": dtype, "non_blocking": False, "copy": False}
        return self.call(defined()["to"], arguments)[0]

    def _restored(self, data: Any, outer: bool = False) -> Any:
        def restore(ref: Ref) -> Ref:
            return self.cast(self._names[ref], self.outer_dtype(ref.dtype) if outer else ref.dtype)

        return map_refs(data, restore)

    def _as_recorded(self, node: Node) -> tuple[Ref, ...]:
        """Users' kernels and callbacks keep the dtypes that they were written for."""
        arguments = self._restored(node.arguments)
        if node.operator:
            return self.call(node.operator, arguments)
        outputs = tuple(self._maker.declare(ref.shape, ref.dtype) for ref in node.outputs)
        self._nodes.append(replace(node, arguments=arguments, outputs=outputs))
        return outputs


class _Halving(_Rewrite):
    """A result of a float32 region is rounded where something outside the region reads it."""

    def __init__(self, ir: IR, plan: Plan) -> None:
        super().__init__(ir, plan)
        self._kept, self._kept_constants = float32_regions(ir)
        if any(state.ref in self._exact and state.ref.dtype is float32 for state in ir.states):
            raise UnsupportedError(
                "force_fp16 would round a state whose bits view(dtype) depends on. "
                "Compile without it, or make the state float16."
            )

    def outer_dtype(self, dtype: DType) -> DType:
        return float16 if dtype is float32 else dtype

    def stored_dtype(self, ref: Ref) -> DType:
        return ref.dtype if ref in self._kept_constants else self.outer_dtype(ref.dtype)

    def operator(self, node: Node, arguments: dict[str, Any]) -> tuple[Ref, ...]:
        def halved(leaf: Any) -> Any:
            if isinstance(leaf, Ref):
                return self.cast(leaf, self.outer_dtype(leaf.dtype))
            return _as_half(leaf) if halves and node.matches(Trait.FILLS) else leaf

        if node in self._kept:
            return self.call(node.operator, self._in_float32(node, arguments))
        halves = any(ref.dtype is float32 for ref in node.outputs)
        arguments |= {
            k: map_leaves(v, halved) for k, v in arguments.items() if k not in WIDE_ARGUMENTS
        }
        if halves and "dtype" in arguments:
            arguments["dtype"] = float16
        pairs = zip(self.call(node.operator, arguments), node.outputs, strict=True)
        return tuple(self.cast(new, self.outer_dtype(old.dtype)) for new, old in pairs)

    def _in_float32(self, node: Node, arguments: dict[str, Any]) -> dict[str, Any]:
        """Cast as few operands as will do, since a cast that is shared fuses with no reader."""
        if node.matches(Trait.ACCUMULATES) and "dtype" in arguments:
            return arguments | {"dtype": node.outputs[0].dtype}
        operands = [ref for ref in node.inputs if ref.dtype is float32]
        if node.matches(MOVES) and all(self._names[x].dtype is float16 for x in operands):
            return arguments
        if node.matches(Trait.ELEMENTWISE) and (tensors := [x for x in operands if x.ndim]):
            # One float32 tensor promotes the others.
            wide = [x for x in tensors if self._names[x].dtype is float32]
            operands = (wide or [x for x in tensors if x not in self.ir.constants] or tensors)[:1]
        casts = {self._names[x]: self.cast(self._names[x], float32) for x in operands}
        widened: dict[str, Any] = rename(arguments, casts)
        return widened


def _as_half(leaf: Any) -> Any:
    """A mask's `finfo(float32).min` becomes float16's. Other scalars round, and may overflow."""
    if type(leaf) not in (int, float) or not abs(leaf) > FLOAT16_MAX:
        return leaf
    if abs(leaf) == FLOAT32_MAX:
        return FLOAT16_MAX if leaf > 0 else -FLOAT16_MAX
    return cast_scalar(leaf, float16)


class _Widening(_Rewrite):
    """A 16-bit tensor is widened only where an operator computes on it."""

    def __init__(self, ir: IR, plan: Plan) -> None:
        super().__init__(ir, plan)
        self._stored = {state.final for state in ir.states}
        for node in reversed(ir.nodes):
            if node.op == "index_copy" and node.outputs[0] in self._stored:
                self._stored.add(node.arguments["input"])

    def operator(self, node: Node, arguments: dict[str, Any]) -> tuple[Ref, ...]:
        if node.op == "index_copy" and node.outputs[0] in self._stored:
            # A state is a boundary: what is written to it is rounded.
            arguments["source"] = self.cast(arguments["source"], arguments["input"].dtype)
        floats = {ref.dtype for ref in refs_in(arguments) if ref.dtype.is_floating_point}
        # A wider random number could round to 1.
        if (node.matches(MOVES) and len(floats) < 2) or DRAW in arguments:
            return self.call(node.operator, arguments)

        narrow = any(ref.dtype in _NARROW for ref in node.outputs)
        if node.op == "to":
            if narrow and arguments["input"].dtype is not node.outputs[0].dtype:
                arguments["dtype"] = float32
            return self.call(node.operator, arguments)
        if narrow and "dtype" in arguments:
            arguments["dtype"] = float32

        kept = {name: arguments[name] for name in _WEIGHTS if name in arguments}
        wide = {name: self._widened(each) for name, each in arguments.items() if name not in kept}
        if kept:
            mixed = {"mixed": True} if "mixed" in wide else {}
            with suppress(Error):
                return self.call(node.operator, wide | kept | mixed)
        return self.call(node.operator, wide | self._widened(kept))

    def _widened(self, data: Any) -> Any:
        def widen(leaf: Any) -> Any:
            narrow = isinstance(leaf, Ref) and leaf.dtype in _NARROW
            return self.cast(leaf, float32) if narrow else leaf

        return map_leaves(data, widen)
