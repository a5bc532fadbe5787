"""The spine: two kernels at full speed, and what a dispatch and a lookup cost the host."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any

import numpy as np

import shaderloom as sl
from shaderloom.bench.case import Case, Input, Peer, Runner
from shaderloom.bench.method import HOST_CALLS
from shaderloom.bench.session import Session
from shaderloom.bench.sides import Host, sample_tensor
from shaderloom.bench.suites._matrices import Matrices, op
from shaderloom.bench.wgpu_peer import WgpuAdd
from shaderloom.registry.kernel import Kernel

_PAIRS = [(Input((64,), seed=2 * index), Input((64,), seed=2 * index + 1)) for index in range(16)]
_BUFFER = ("buffer",)


def cases(small: bool) -> Iterator[Case]:
    single, half = Matrices("float32", small), Matrices("float16", small)
    for each in (single, half):
        yield from each.cases("add", op("add"), each.x, each.y, target=0.95, storages=_BUFFER)
    yield from half.cases("pow", op("pow", 2.5), half.positive, target=1.0, storages=_BUFFER)
    yield Case("dispatch", _Dispatch(), {"wgpu": Peer(WgpuAdd(_PAIRS), 2.0)}, clock="host")
    yield Case("lookup", Host(_lookup), clock="host", target_seconds=5e-6)


class _Dispatch:
    """`Device.dispatch` of the standard add, with other tensors each time."""

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        device = session.device
        calls = [_add_as_dispatch(session, *pair) for pair in _PAIRS]

        def time_once() -> float:
            start = time.perf_counter()
            for kernel, arguments, _ in islice(cycle(calls), HOST_CALLS):
                device.dispatch(kernel, **arguments)
            device.flush()
            seconds = time.perf_counter() - start
            device.wait()
            return seconds / HOST_CALLS

        time_once()
        yield Runner(time_once, sample_tensor(calls[-1][2]))


def _add_as_dispatch(session: Session, *pair: Input) -> tuple[Kernel, dict[str, Any], sl.Tensor]:
    """Learn from the operator what to dispatch, and return its output, cleared."""
    inputs = [session.tensor(each) for each in pair]
    with session.device.capture() as capture:
        output = sl.ops.add(*inputs)
    output.write(np.zeros(output.shape, np.float32))
    ((launch, memories),) = capture.launches
    groups, values = session.device.arguments_of(launch)
    by_memory = {id(tensor.memory): tensor for tensor in (*inputs, output)}
    tensors = [by_memory.get(id(memory), memory) for memory in memories]
    bindings = dict(zip(launch.binding_names, tensors, strict=True))
    return launch.kernel, {"groups": groups, **values, **bindings}, output


def _lookup(session: Session) -> Callable[[], object]:
    registry = sl.Registry.standard()
    kernel, _, _ = _add_as_dispatch(session, *_PAIRS[0])
    family = kernel.family
    selectors: dict[str, Any] = {**kernel.axes, **kernel.constants}
    return lambda: registry.lookup(family, **selectors)
