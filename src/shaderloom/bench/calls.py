"""`sl.benchmark`: one call of a user's, by the method of the suites."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shaderloom.bench.against import Against, Arguments
from shaderloom.bench.capture import capture
from shaderloom.bench.case import Case
from shaderloom.bench.runner import Bench
from shaderloom.bench.session import Session
from shaderloom.bench.sides import Replay, sample_tensor
from shaderloom.bench.table import duration, gigabytes
from shaderloom.bench.traffic import bytes_moved, traffic
from shaderloom.core.errors import ArgumentError, Error
from shaderloom.eager import Device, Tensor
from shaderloom.eager.device import current_device
from shaderloom.ops.kernels import FamilyOperator
from shaderloom.ops.planning.arguments import leaves, map_leaves
from shaderloom.ops.planning.operator import Operator
from shaderloom.registry import Kernel
from shaderloom.runtime.memory import Memory
from shaderloom.testing.operands import tensor_bindings
from shaderloom.tuning.stopwatch import require_unchecked


@dataclass(frozen=True, repr=False)
class Benchmark:
    name: str
    device: str
    kernels: tuple[Kernel, ...]
    """Those that one call launches."""
    seconds: float
    """The median time of a call on the device."""
    spread: tuple[float, ...]
    """The fastest timing and the slowest."""
    nbytes: int
    """What a call reads, and its results. Intermediates do not count."""
    torch_seconds: float | None = None
    torch_device: str | None = None

    @property
    def gb_per_second(self) -> float:
        return self.nbytes / self.seconds / 1e9

    @property
    def ratio(self) -> float | None:
        """Our speed over torch's."""
        return None if self.torch_seconds is None else self.torch_seconds / self.seconds

    def __repr__(self) -> str:
        spread = " to ".join(map(duration, self.spread))
        text = f"{self.name} on {self.device}: {duration(self.seconds)} ({spread}), "
        text += gigabytes(self.nbytes, self.seconds)
        if self.torch_seconds is None:
            return f"{text}; output not checked"
        return (
            f"{text}\ntorch on {self.torch_device}: {duration(self.torch_seconds)}, "
            f"{gigabytes(self.nbytes, self.torch_seconds)}; the outputs agree, "
            f"and ours is {self.ratio:.2f}x as fast"
        )


def benchmark(
    function: Callable[..., Any] | Kernel,
    /,
    *args: Any,
    against: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> Benchmark:
    """Time the launches of `function(*args, **kwargs)` by the device's clock.

    `function` is an operator, any function that launches kernels, or a `Kernel` with the arguments
    of `Device.dispatch`. `against` is a torch function of the same arguments. It is timed too, once
    its output has agreed with ours within `rtol` and `atol`.
    """
    if not (callable(function) or isinstance(function, Kernel)):
        raise ArgumentError(f"benchmark takes an operator or a kernel first, not {function!r}.")
    _check_options(function, {"rtol": rtol, "atol": atol}, against)
    peer = None if against is None else Against(against, rtol, atol)
    given = _tensors((args, kwargs))
    device = _device_of(function, given, kwargs)
    session = Session(device, small=False)
    # Before the call, which may write them.
    arguments = _arguments(function, args, kwargs) if peer else None

    call = partial(device.dispatch, function) if isinstance(function, Kernel) else function
    with device.own_faults(), capture(device) as launches:
        returned = call(*args, **kwargs)
    read, written = traffic(launches)
    changed = {memory.allocation for memory in written}
    outputs = _tensors(returned) or _written_arguments(function, args, kwargs, read, written)

    name = _name_of(function)
    case = Case(name, Replay(launches, list(map(sample_tensor, outputs)) if peer else None))
    if peer and arguments:
        peers = {"torch": peer.peer(arguments)}
        case = replace(case, peers=peers, tolerance=peer.tolerance(arguments))
    works_in_place = any(memory.allocation in changed for memory in read)
    with _restored(device, written if works_in_place else []):
        result = Bench(session).measure(case)
    if result.seconds is None or result.spread is None:
        raise Error(f"{name} was not timed, since its output is wrong: {result.note}.")

    kernels = tuple(launch.kernel for launch, _ in launches)
    nbytes = bytes_moved(launches, given, _tensors(returned))
    found = Benchmark(name, device.name, kernels, result.seconds, tuple(result.spread), nbytes)
    if not peer:
        return found
    return replace(found, torch_seconds=result.peers[0].seconds, torch_device=session.torch_name)


def _check_options(function: Any, options: Mapping[str, Any], against: object) -> None:
    for name in (name for name, value in options.items() if value is not None):
        if name in _parameters(function):
            raise ArgumentError(
                f"Both benchmark and {_name_of(function)} take {name}. To give it to the "
                "latter, wrap the call in a lambda."
            )
        if against is None:
            raise ArgumentError(f"{name} bounds the difference from torch, and needs against=.")


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    with suppress(TypeError, ValueError):
        own = function.definition if isinstance(function, Operator) else function
        return inspect.signature(own).parameters
    return {}


def _name_of(function: Any) -> str:
    if isinstance(function, Kernel):
        return function.name
    return str(getattr(function, "__name__", type(function).__name__))


def _tensors(data: Any) -> list[Tensor]:
    return [each for each in leaves(data) if isinstance(each, Tensor)]


def _device_of(function: Any, tensors: Sequence[Tensor], kwargs: Mapping[str, Any]) -> Device:
    named = [kwargs.get("device"), getattr(function, "__self__", None)]
    named += [getattr(function, "device", None), current_device()]
    for device in (*(each.device for each in tensors), *named):
        if isinstance(device, Device):
            require_unchecked(device)
            return device
    raise ArgumentError("benchmark needs tensors of an open Device, made with device.tensor().")


def _arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    args, kwargs = map_leaves((args, dict(kwargs)), _on_host)
    if isinstance(function, Kernel):
        bound = {b.name: b for b in function.interface.bindings}
        bound |= {alias: b for b in function.interface.bindings for alias in b.aliases}
        arrays = [name for name, each in kwargs.items() if isinstance(each, np.ndarray)]
        read = [name for name in arrays if name not in bound or bound[name].reads]
        output = _likeliest_output(function, arrays)
        inputs = [name for name in read if name != output] or read
        return Arguments([(name, kwargs[name]) for name in inputs], {}, kwargs)
    names = [p.name for p in _parameters(function).values() if p.kind < p.VAR_POSITIONAL]
    positional = list(zip([*names, *[None] * len(args)], args, strict=False))
    ours = {"device", "storage"}
    if isinstance(function, FamilyOperator):
        kernels = function.registry.kernels(function.family)
        ours |= {key for each in kernels for key in (*each.axes, *each.constants)}
        # Its inputs come first in order, however they were given.
        rest = names[len(args) :]
        while rest and isinstance(kwargs.get(rest[0]), np.ndarray):
            positional.append((rest[0], kwargs.pop(rest.pop(0))))
    return Arguments(positional, {k: x for k, x in kwargs.items() if k not in ours}, kwargs)


def _written_arguments(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    read: Sequence[Memory],
    written: Sequence[Memory],
) -> list[Tensor]:
    """The outputs of a call that returns none: those only written, or else the likeliest."""
    reads, writes = ({each.allocation for each in memories} for memories in (read, written))
    found = [x for x in _tensors((args, kwargs)) if x.memory.allocation in writes]
    likeliest = found[-1:]
    if isinstance(function, Kernel):
        name = _likeliest_output(function, [k for k, x in kwargs.items() if isinstance(x, Tensor)])
        likeliest = _tensors(kwargs.get(name)) or likeliest
    return [x for x in found if x.memory.allocation not in reads] or likeliest


def _likeliest_output(kernel: Kernel, tensors: Sequence[str]) -> str:
    """As a test takes it; or, where the kernel writes only by address, the last tensor."""
    if not any(each.writes for each in kernel.interface.bindings):
        return tensors[-1] if tensors else ""
    output = tensor_bindings(kernel)[-1]
    return next((name for name in tensors if name in (output.name, *output.aliases)), "")


def _on_host(leaf: Any) -> Any:
    """An array whose dimensions lie in memory in the order of the tensor's."""
    if not isinstance(leaf, Tensor):
        return leaf
    order = sorted(range(leaf.ndim), key=lambda axis: -abs(leaf.spec.strides[axis]) or -math.inf)
    return leaf.numpy().transpose(order).copy().transpose(np.argsort(order).tolist())


@contextmanager
def _restored(device: Device, memories: Sequence[Memory]) -> Iterator[None]:
    """Undo the replays of a call that works in place."""
    saved = [(memory, device.device_memory(memory.nbytes)) for memory in memories]
    for memory, copy in saved:
        device.copy(memory, copy)
    try:
        yield
    finally:
        for memory, copy in saved:
            device.copy(copy, memory)
