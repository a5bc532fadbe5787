"""`torch.compile(model, backend="shaderloom")`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends import registry
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.graph.ir import Options
from shaderloom.torch.aliased import Aliased, shared_storages
from shaderloom.torch.decomposition import keeping_final
from shaderloom.torch.retyping import widen_statistics
from shaderloom.torch.runner import OverlapError, Runner
from shaderloom.torch.served import keeping_served
from shaderloom.torch.sharing import find_overlap
from shaderloom.torch.writes import mend_writes, storage_of, written_storages

NAME = "shaderloom"


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Compile for inference. `options` has the keywords of `shaderloom.torch.compile`."""
    settings = dict(options or {})
    known = [
        "device",
        "fallback",
        *(each.name for each in fields(Options) if each.default is not None),
    ]
    for name in settings.keys() - known:
        raise ArgumentError(f"There is no option '{name}'.{did_you_mean(name, known)}")
    device, fallback = settings.pop("device", None), settings.pop("fallback", False)
    chosen = Options(**settings)

    runner = partial(Runner, device=device, options=chosen, fallback=fallback)
    widen_statistics(module)
    mend_writes(module)
    aliased = Aliased(module, partial(_trace, runner))
    apart = _trace_apart(runner, module, examples)

    @torch.no_grad()
    def run(*args: Any) -> Any:
        if apart:
            with suppress(OverlapError):
                return apart(*args)
        return aliased(*args)

    return run


def register_backend() -> None:
    """An installed package has an entry point too, which imports this."""
    if NAME not in registry.list_backends(exclude_tags=()):
        registry.register_backend(backend, name=NAME)


def _trace(
    runner: Callable[..., Runner],
    module: Any,
    examples: Sequence[Any],
    weights: Sequence[int] = (),
) -> Callable[..., Any]:
    def compile_aten(aten: GraphModule, _: Sequence[Any]) -> Runner:
        metadata = torch._guards.TracingContext.get().fw_metadata
        static = weights or (metadata.static_input_indices if metadata else [])
        return runner(aten, static, metadata.mutated_inp_runtime_indices if metadata else [])

    compiler = aot_autograd(fw_compiler=compile_aten, keep_inference_input_mutations=False)
    with torch.no_grad(), keeping_final(), keeping_served():
        compiled: Callable[..., Any] = compiler(module, examples)
    return compiled


def _trace_apart(
    runner: Callable[..., Runner], module: GraphModule, examples: Sequence[Any]
) -> Callable[..., Any] | None:
    """A function for inputs that do not overlap, unless these examples may."""
    nodes, storages = module.graph.find_nodes(op="placeholder"), written_storages(module)
    given = {node.name: each for node, each in zip(nodes, examples, strict=True)}
    if find_overlap(given, [node.name for node in nodes if storage_of(node) in storages]):
        return None
    # torch also merges inputs that it cannot prove apart.
    counts = []

    def counting(aten: GraphModule, *args: Any) -> Runner:
        counts.append(len(aten.graph.find_nodes(op="placeholder")))
        return runner(aten, *args)

    compiled = _trace(counting, module, examples)
    return None if shared_storages(examples) and counts != [len(examples)] else compiled
