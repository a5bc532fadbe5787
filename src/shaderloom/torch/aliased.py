"""Runs a graph of Dynamo's on inputs that share a storage.

torch would merge them itself, and then keep the first call's offsets for every later call.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from shaderloom.torch.sharing import is_strided

_MAX_LAYOUTS = 64

Trace = Callable[[torch.nn.Module, Sequence[Any], Sequence[int]], Callable[..., Any]]
"""Compiles a module for examples, of which those at some places are weights."""


class _View(NamedTuple):
    """An argument, in terms of the input at `base`. Without an offset it is that input."""

    base: int
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int | None


class Aliased:
    """Passes each shared storage whole, to a program that is made for the views' layout."""

    def __init__(self, module: GraphModule, trace: Trace) -> None:
        self._module, self._trace = module, trace
        self._slot: Callable[[Hashable], list[Any]] = lru_cache(_MAX_LAYOUTS)(lambda _: [])

    def __call__(self, *args: Any) -> Any:
        inputs, views = _rebased(args)
        slot = self._slot((*views, *[each.shape for each in inputs]))
        if not slot:
            mode = FakeTensorMode(shape_env=ShapeEnv())
            fakes = [mode.from_tensor(each, static_shapes=True) for each in inputs]
            weights = [n for n, x in enumerate(inputs) if isinstance(x, torch.nn.Parameter)]
            with tracing(TracingContext(mode)):
                slot.append(self._trace(_OnViews(self._module, views), fakes, weights))
        return slot[0](*inputs)


def shared_storages(args: Sequence[Any]) -> list[torch.UntypedStorage]:
    counts = Counter(each.untyped_storage() for each in args if is_strided(each))
    return [storage for storage, count in counts.items() if count > 1]


class _OnViews(torch.nn.Module):
    def __init__(self, module: GraphModule, views: Sequence[Any]) -> None:
        super().__init__()
        self._module, self._views = module, views

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._module(*[_argument(view, inputs) for view in self._views])


def _rebased(args: Sequence[Any]) -> tuple[list[torch.Tensor], list[Any]]:
    """Tensors that share no storage, and a view of one for each argument. Numbers stay."""
    shared, places = shared_storages(args), dict[torch.UntypedStorage, int]()
    inputs, views = list[torch.Tensor](), list[Any]()
    for x in args:
        if not isinstance(x, torch.Tensor):
            views.append(x)
        elif is_strided(x) and (storage := x.untyped_storage()) in shared:
            if storage not in places:
                places[storage] = len(inputs)
                inputs.append(x.new_empty(0).set_(storage))
            offset = int(x.storage_offset())
            views.append(_View(places[storage], x.dtype, x.shape, x.stride(), offset))
        else:
            views.append(_View(len(inputs), x.dtype, x.shape, x.stride(), None))
            inputs.append(x)
    return inputs, views


def _argument(view: Any, inputs: Sequence[torch.Tensor]) -> Any:
    if not isinstance(view, _View):
        return view
    base = inputs[view.base]
    if view.offset is None:
        return base
    typed = base if base.dtype is view.dtype else base.view(view.dtype)
    return typed.as_strided(view.shape, view.strides, view.offset)
