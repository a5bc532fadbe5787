"""Traces torch's own decomposition of one call, or keeps torch's tracing from using it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _special_op_to_preserve_cia
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._sympy.symbol import SymT, symbol_is_type

from shaderloom.torch.rules import final_operators

_hiding = threading.RLock()


def decomposer(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, torch._ops.OpOverload):
        return None
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    if op._can_decompose():
        return op.decompose
    return decomposition_table.get(op)


def mutates(module: torch.fx.GraphModule) -> bool:
    schemas = (getattr(node.target, "_schema", None) for node in module.graph.nodes)
    return any(schema and schema.is_mutable for schema in schemas)


def decompose(node: torch.fx.Node) -> tuple[torch.fx.GraphModule, list[Any]] | None:
    """Return a graph that takes `node.all_input_nodes`, and what it assumes of their sizes."""
    if (function := decomposer(node.target)) is None:
        return None
    sources = node.all_input_nodes
    fakes = [each.meta.get("val") for each in sources]
    mode = detect_fake_mode([fakes, node.meta.get("val")]) or FakeTensorMode()

    def call(*values: Any) -> Any:
        given = dict(zip(sources, values, strict=True))
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), given.__getitem__)
        result = function(*args, **kwargs)
        if result is NotImplemented:
            raise NotImplementedError
        # Making a named tuple would be traced as a call.
        return tuple(result) if isinstance(result, tuple) else result

    def trace(traced: Callable[..., Any]) -> torch.fx.GraphModule:
        # A tracer tells its inputs apart by identity.
        own = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, fakes)
        return make_fx(traced)(*own)

    try:
        with mode, torch.no_grad(), enable_python_dispatcher(), without_onednn(), _own_kernels():
            module = trace(call)
            if mutates(module):
                module = trace(torch.func.functionalize(module))
    # A decomposition may refuse its arguments in any way, and then the op counts as unsupported.
    except Exception:
        return None
    module.graph.eliminate_dead_code()
    # torch notes a guard once, so this trace may rest on those of any earlier one.
    shapes = mode.shape_env
    guards = [shapes.replace(guard.expr) for guard in shapes.guards] if shapes else []
    return module, [each for each in guards if not _holds_from_two(each)]


@lru_cache(maxsize=1024)
def _holds_from_two(guard: Any) -> bool:
    """torch traces a size as 2 or more, and notes that only of a program that it has loaded."""
    sizes = [each for each in guard.free_symbols if symbol_is_type(each, SymT.SIZE)]
    from_two = {each: sympy.Dummy(integer=True, nonnegative=True) + 2 for each in sizes}
    return guard.xreplace(from_two) is sympy.true


@contextmanager
def keeping_final() -> Iterator[None]:
    """Keep torch's tracing from decomposing the operators whose rules are final."""
    composite = [op for op in final_operators() if op._can_decompose()]
    kept = dict.fromkeys(composite, _special_op_to_preserve_cia)
    with _own_kernels(), _override_composite_implicit_decomp(kept):
        yield


@contextmanager
def _own_kernels() -> Iterator[None]:
    """Hide the decompositions that stand in for some of those operators whenever torch traces."""
    with _hiding:
        hidden = [op for op in final_operators() if DispatchKey.Autograd in op.py_kernels]
        kernels = [op.py_kernels.pop(DispatchKey.Autograd) for op in hidden]
        for op in hidden:
            op._dispatch_cache.clear()
        try:
            yield
        finally:
            for op, kernel in zip(hidden, kernels, strict=True):
                op.py_impl(DispatchKey.Autograd)(kernel)


@contextmanager
def without_onednn() -> Iterator[None]:
    """With it, an LSTM decomposes into a kernel for the CPU."""
    # torch.backends refuses a change once torch's testing package has been imported.
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(enabled)
